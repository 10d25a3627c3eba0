#include "formats/quote.h"

#include <string.h>
#include <utf8proc.h>

sc_printable sc_printable_of(const char *text) {
    sc_printable out = {{0}};
    if (*sc_escape(out.chars, sizeof out.chars - strlen("..."), text))
        memcpy(out.chars + strlen(out.chars), "...", sizeof "...");
    return out;
}

sc_path sc_printable_path(const char *path) {
    sc_path out;
    sc_escape(out.chars, sizeof out.chars, path);
    return out;
}

bool sc_is_utf8(const char *text) {
    utf8proc_int32_t code;
    for (utf8proc_ssize_t length; *text; text += length) {
        length = utf8proc_iterate((const utf8proc_uint8_t *)text, (int)strnlen(text, 4), &code);
        if (length < 0) return false;
    }
    return true;
}

void sc_add_harmless_text(sc_text *text, const char *bytes, int64_t size) {
    for (int64_t done = 0; done < size;) {
        char next[5] = "";
        const char *at = next;
        memcpy(next, bytes + done, size - done < 4 ? (size_t)(size - done) : 4);
        if (sc_is_tab_or_line_end(at))
            sc_text_add(text, "%c", *at++);
        else
            sc_text_add(text, "%s", sc_next_printable(&at).chars);
        done += at - next;
    }
}
