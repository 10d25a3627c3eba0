#include "data/utf8_file.h"

#include "formats/stream.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
enum { CHUNK = 1 << 14 };

typedef struct conversion {
    sc_stream stream;
    sc_writer out;
    const char *encoding;
    int64_t line;
    char previous; /* the last byte that came; 0 before the first */
} conversion;

int64_t sc_line_at(const char *start, const char *at) {
    int64_t line = 1;
    while (start < at) line += *start++ == '\n';
    return line;
}

/* False at a zero, which no text has. */
static bool put(conversion *c, char *text, const char *end) {
    const char *from = text;
    char *to = text;
    if (!c->previous && end - from >= 3 && !memcmp(from, BYTE_ORDER_MARK, 3)) from += 3;
    for (; from < end && *from; from++) {
        char byte = *from;
        if (byte != '\n' || c->previous != '\r') *to++ = (char)(byte == '\r' ? '\n' : byte);
        c->previous = byte;
    }
    c->line += sc_line_at(text, to) - 1;
    sc_writer_put(&c->out, text, to - text);
    return from == end;
}

static scull_status convert(conversion *c, iconv_t decoder) {
    char raw[CHUNK], text[CHUNK];
    size_t waiting = 0; /* bytes in raw */
    for (int got = 1; (got || waiting) && !c->out.status;) {
        SC_TRY(sc_stream_read(&c->stream, raw + waiting, (int)(sizeof raw - waiting), &got));
        waiting += (size_t)got;
        char *in = raw, *out = text;
        size_t room = sizeof text;
        int fault = iconv(decoder, &in, &waiting, &out, &room) == (size_t)-1 ? errno : 0;
        if (!got && !waiting) iconv(decoder, NULL, NULL, &out, &room); /* what it held back */
        memmove(raw, in, waiting);
        if (!put(c, text, out) || fault == EILSEQ || (fault == EINVAL && !got))
            return sc_fail(c->stream.host, SCULL_ERR_DATA,
                           "%s: line %" PRId64 ": the bytes are no text in %s; give the file's "
                           "encoding, as in --encoding windows-1252 or --encoding utf-16",
                           c->stream.path, c->line, c->encoding);
    }
    return c->out.status;
}

scull_status sc_read_as_utf8(const scull_host *host, const char *path, const char *encoding,
                             sc_blob *text) {
    conversion c = {.encoding = encoding ? encoding : "UTF-8", .line = 1};
    iconv_t decoder = iconv_open("UTF-8", c.encoding);
    if ((intptr_t)decoder == -1)
        return sc_fail(host, errno == EINVAL ? SCULL_ERR_USAGE : SCULL_ERR_MEMORY,
                       "--encoding %s cannot be read; 'iconv -l' lists the names", c.encoding);
    sc_writer_spool(&c.out, host, SC_TEXT_IN_MEMORY);
    if (!c.out.status) c.out.status = sc_stream_open(&c.stream, host, path);
    if (!c.out.status) c.out.status = convert(&c, decoder);
    sc_stream_close(&c.stream);
    iconv_close(decoder);
    return sc_writer_finish_spool(&c.out, text);
}
