#include "formats/text_decoder.h"

#include "base/list.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Python, R and Excel have names of their own for some encodings. */
static scull_status unknown_encoding(const scull_host *host, const char *encoding) {
    static const struct {
        const char *others, *name;
    } names[] = {
        {"latin1|iso88591", "latin1 (ISO-8859-1)"},
        {"utf8|utf8sig|utf8bom|cp65001|65001", "utf-8 (UTF-8), which may have a byte-order mark"},
        {"utf16|utf16bom|unicodetext", "UTF-16"},
        {"utf16le", "UTF-16LE"},
        {"utf16be", "UTF-16BE"},
        {"ansi|1252|win1252|windows1252", "windows-1252, or your own code page"},
        {"macroman", "MACINTOSH"},
        {"shiftjis", "SHIFT_JIS"},
        {"eucjp", "EUC-JP"},
        {"euckr", "EUC-KR"},
        {"koi8r", "KOI8-R"}};
    sc_entry plain = {""};
    char *to = plain.chars;
    for (const char *at = encoding; *at && to < plain.chars + sizeof plain.chars - 1; at++)
        if (!strchr("-_ ", *at)) *to++ = sc_ascii_lower(*at);
    const char *name = NULL;
    for (int i = 0; i < SC_COUNT(names); i++)
        if (sc_index_in(names[i].others, plain.chars) >= 0) name = names[i].name;
    if (!name && *plain.chars) {
        iconv_t converter = iconv_open("UTF-8", plain.chars);
        if ((intptr_t)converter != -1) name = plain.chars, iconv_close(converter);
    }
    return sc_fail(host, SCULL_ERR_USAGE, "--encoding %s is no name of iconv's; %s%s", encoding,
                   name ? "give --encoding " : "'iconv -l' lists them", name ? name : "");
}

scull_status sc_text_decoder_open(sc_text_decoder *d, const scull_host *host, const char *path,
                                  const char *encoding) {
    *d = (sc_text_decoder){.encoding = encoding ? encoding : "UTF-8"};
    d->is_utf8 = !strcasecmp(d->encoding, "UTF-8");
    iconv_t converter = *d->encoding ? iconv_open("UTF-8", d->encoding) : NULL;
    if ((intptr_t)converter == -1 && errno != EINVAL)
        return sc_fail(host, SCULL_ERR_MEMORY, "%s: out of memory for decoding it", path);
    if ((intptr_t)converter == -1) return unknown_encoding(host, d->encoding);
    d->converter = converter;
    return sc_stream_open(&d->stream, host, path);
}

static unsigned char highest_byte(const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned char highest = 0;
    for (size_t i = 0; i < size; i++) highest = bytes[i] > highest ? bytes[i] : highest;
    return highest;
}

static void convert(sc_text_decoder *d, bool is_at_end) {
    char *in = d->raw, *out = d->text;
    size_t capacity = sizeof d->text;
    int fault = iconv(d->converter, &in, &d->waiting, &out, &capacity) == (size_t)-1 ? errno : 0;
    if (is_at_end && !d->waiting) iconv(d->converter, NULL, NULL, &out, &capacity); /* held back */
    memmove(d->raw, in, d->waiting);
    d->size = (size_t)(out - d->text);
    d->is_stuck = fault == EILSEQ || (fault == EINVAL && is_at_end);
    /* glibc passes codes beyond Unicode's last, which are no UTF-8 to anyone else. */
    const unsigned char *text = (const unsigned char *)d->text;
    unsigned char highest = highest_byte(d->text, d->size); /* which mostly spares this loop */
    for (size_t i = 0; highest >= 0xf4 && i + 1 < d->size; i++)
        if (text[i] > 0xf4 || (text[i] == 0xf4 && text[i + 1] > 0x8f))
            d->size = i, d->is_stuck = true;
}

scull_status sc_text_decoder_next(sc_text_decoder *d) {
    int got;
    bool may_be_as_it_is = !d->converter || (d->is_utf8 && !d->waiting);
    SC_TRY(sc_stream_read(&d->stream, may_be_as_it_is ? d->text : d->raw + d->waiting,
                          (int)(sizeof d->raw - d->waiting), &got));
    d->size = (size_t)got;
    if (d->converter && !(may_be_as_it_is && highest_byte(d->text, d->size) < 0x80)) {
        if (may_be_as_it_is) memcpy(d->raw, d->text, d->size);
        d->waiting += (size_t)got;
        convert(d, !got);
    }
    if (!d->has_begun && d->size >= 3 && !memcmp(d->text, BYTE_ORDER_MARK, 3))
        memmove(d->text, d->text + 3, d->size -= 3);
    d->has_begun = true;
    d->is_over = !got && !d->waiting;
    return SCULL_OK;
}

scull_status sc_text_decoder_fault(const sc_text_decoder *d, int64_t line) {
    return sc_fail(d->stream.host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": the bytes are no text in %s; give the file's encoding, "
                   "as in --encoding windows-1252 or --encoding utf-16",
                   d->stream.path, line, *d->encoding ? d->encoding : "UTF-8");
}

void sc_text_decoder_close(sc_text_decoder *d) {
    sc_stream_close(&d->stream);
    if (d->converter) iconv_close(d->converter);
}
