#include "base/escape.h"

#include <stdio.h>
#include <string.h>

/* The bytes in the first character; 0 if that is a control character or not UTF-8. */
static size_t printable_size(const unsigned char *text) {
    static const unsigned least[] = {[2] = 0xa0, 0x800, 0x10000}; /* by size; past C1 */
    if (*text < 0x80) return *text >= ' ' && *text != 0x7f;
    size_t size = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
    unsigned code = *text & (0xffu >> size); /* a bit too many makes it too large */
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fu);
    }
    if (*text < 0xc0 || code < least[size] || code > 0x10ffff) return 0;
    return code >= 0xd800 && code <= 0xdfff ? 0 : size;
}

sc_character sc_next_printable(const char **text) {
    sc_character out = {{0}};
    size_t size = printable_size((const unsigned char *)*text);
    memcpy(out.chars, *text, size);
    if (!size) snprintf(out.chars, sizeof out.chars, "\\x%02x", (unsigned char)**text);
    *text += size ? size : 1;
    return out;
}

const char *sc_escape(char *to, size_t size, const char *text) {
    char *end = to + size - 1;
    for (const char *rest = text; *rest; text = rest) {
        sc_character next = sc_next_printable(&rest);
        if (strlen(next.chars) > (size_t)(end - to)) break;
        for (const char *c = next.chars; *c; c++) *to++ = *c;
    }
    *to = 0;
    return text;
}
