#include "base/list.h"
#include "base/number.h"
#include "base/windows/wide.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

/* Windows numbers these, but does not convert them. Each is little-endian, and the next is big. */
enum { UTF16 = 1200, UTF32 = 12000 };
enum { INVALID = -1, INCOMPLETE = -2 };

struct sc_converter {
    UINT page;
    int longest;     /* character, in bytes */
    bool seeks_mark; /* of the bytes' order */
};

/* name: in lower case, with no punctuation. 0 if it is not known. */
static UINT code_page_of(const char *name) {
    static const struct {
        const char *names;
        UINT page;
    } pages[] = {{"utf8", CP_UTF8},      {"utf16|utf16le", UTF16},
                 {"utf16be", UTF16 + 1}, {"utf32|utf32le", UTF32},
                 {"utf32be", UTF32 + 1}, {"latin1", 28591},
                 {"latin2", 28592},      {"latin9", 28605},
                 {"macintosh", 10000},   {"koi8r", 20866},
                 {"koi8u", 21866},       {"shiftjis|sjis", 932},
                 {"eucjp", 20932},       {"euckr", 949},
                 {"gbk|gb2312", 936},    {"gb18030", 54936},
                 {"big5", 950},          {"ascii|usascii", 20127}};
    static const struct {
        const char *prefix;
        UINT first_page;
    } families[] = {{"windows", 0}, {"cp", 0}, {"ibm", 0}, {"iso8859", 28590}};
    int64_t number;
    for (int i = 0; i < SC_COUNT(pages); i++)
        if (sc_index_in(pages[i].names, name) >= 0) return pages[i].page;
    for (int i = 0; i < SC_COUNT(families); i++) {
        size_t length = strlen(families[i].prefix);
        if (!strncmp(name, families[i].prefix, length) &&
            sc_parse_integer(name + length, &number) && number > 0 &&
            number < (families[i].first_page ? 16 : 1259))
            return families[i].first_page + (UINT)number;
    }
    return 0;
}

static int unit_of(UINT page) { return (page & ~1u) == UTF16 ? 2 : (page & ~1u) == UTF32 ? 4 : 1; }

iconv_t iconv_open(const char *to, const char *from) {
    sc_entry name = {""};
    for (size_t length = 0; *from && length < sizeof name.chars - 1; from++)
        if (!strchr("-_ ", *from)) name.chars[length++] = sc_ascii_lower(*from);
    UINT page = code_page_of(name.chars);
    CPINFO about = {.MaxCharSize = 4};
    if (strcmp(to, "UTF-8") != 0 || page <= CP_THREAD_ACP ||
        (unit_of(page) == 1 && !GetCPInfo(page, &about)))
        return errno = EINVAL, (iconv_t)-1;
    iconv_t converter = malloc(sizeof *converter);
    if (!converter) return errno = ENOMEM, (iconv_t)-1;
    *converter = (struct sc_converter){page, (int)about.MaxCharSize,
                                       sc_index_in("utf16|utf32", name.chars) >= 0};
    return converter;
}

int iconv_close(iconv_t converter) {
    free(converter);
    return 0;
}

static uint32_t unit_at(const unsigned char *bytes, UINT page) {
    uint32_t code = 0;
    for (int i = 0, size = unit_of(page); i < size; i++)
        code = code << 8 | bytes[page & 1 ? i : size - 1 - i];
    return code;
}

/* These two read a character into `wide`, and give its size in bytes, INVALID or INCOMPLETE. */
static int read_units(iconv_t c, const unsigned char *bytes, int size, wchar_t wide[2]) {
    int unit = unit_of(c->page);
    if (size < unit) return INCOMPLETE;
    if (c->seeks_mark && unit_at(bytes, c->page + 1) == 0xfeff) c->page++;
    c->seeks_mark = false;
    uint32_t code = unit_at(bytes, c->page);
    if (code > 0x10ffff) return INVALID;
    wide[0] = (wchar_t)(code > 0xffff ? 0xd7c0 + (code >> 10) : code);
    if (code > 0xffff) wide[1] = (wchar_t)(0xdc00 | (code & 0x3ff));
    if (unit == 4 || !IS_HIGH_SURROGATE(code)) return unit;
    if (size < 4) return INCOMPLETE;
    wide[1] = (wchar_t)unit_at(bytes + 2, c->page);
    return 4;
}

static int read_bytes(iconv_t c, const unsigned char *bytes, int size, wchar_t wide[2]) {
    if (c->page == 20127 && *bytes > 127) return INVALID; /* Windows would drop the top bit */
    for (int length = 1; length <= size; length++)
        if (MultiByteToWideChar(c->page, MB_ERR_INVALID_CHARS, (const char *)bytes, length, wide,
                                2))
            return length;
    return size < c->longest ? INCOMPLETE : INVALID;
}

size_t iconv(iconv_t c, char **in, size_t *in_size, char **out, size_t *out_size) {
    bool keeps_ascii = unit_of(c->page) == 1 && c->page > 1200; /* some below are EBCDIC */
    while (in && *in_size) {
        const unsigned char *bytes = (const unsigned char *)*in;
        char text[8] = {**in};
        int taken = 1, given = 1;
        if (!keeps_ascii || *bytes > 127) {
            wchar_t wide[2] = {0};
            int size = *in_size < (size_t)c->longest ? (int)*in_size : c->longest;
            taken = (unit_of(c->page) > 1 ? read_units : read_bytes)(c, bytes, size, wide);
            if (taken == INCOMPLETE) return errno = EINVAL, (size_t)-1;
            given = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, wide[1] ? 2 : 1, text,
                                        sizeof text, NULL, NULL);
            if (taken == INVALID || !given) return errno = EILSEQ, (size_t)-1;
        }
        if (*out_size < (size_t)given) return errno = E2BIG, (size_t)-1;
        memcpy(*out, text, (size_t)given);
        *in += taken, *in_size -= (size_t)taken;
        *out += given, *out_size -= (size_t)given;
    }
    return 0;
}
