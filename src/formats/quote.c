#include "formats/quote.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

/* The bytes in the first character; negative if they are not UTF-8. */
static int first_character(const char *text, utf8proc_int32_t *code) {
    return (int)utf8proc_iterate((const utf8proc_uint8_t *)text, (int)strnlen(text, 4), code);
}

sc_character sc_next_printable(const char **text) {
    sc_character out = {{0}};
    utf8proc_int32_t code;
    int length = first_character(*text, &code);
    if (length <= 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
        snprintf(out.chars, sizeof out.chars, "\\x%02x", (unsigned char)*(*text)++);
    } else {
        memcpy(out.chars, *text, (size_t)length);
        *text += length;
    }
    return out;
}

sc_printable sc_printable_of(const char *text) {
    sc_printable out = {{0}};
    char *at = out.chars;
    while (*text && at < out.chars + sizeof out.chars - sizeof(sc_character) - sizeof "...")
        at += sprintf(at, "%s", sc_next_printable(&text).chars);
    if (*text) memcpy(at, "...", sizeof "...");
    return out;
}

bool sc_is_utf8(const char *text) {
    utf8proc_int32_t code;
    for (int length; *text; text += length)
        if ((length = first_character(text, &code)) < 0) return false;
    return true;
}
