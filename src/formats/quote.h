/* quote.h: text from users' files, in a message or on a terminal. */
#ifndef SC_QUOTE_H
#define SC_QUOTE_H

#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"

/* Escaped, and cut if it is long. */
typedef struct sc_printable {
    char chars[96];
} sc_printable;
sc_printable sc_printable_of(const char *text);

/* Escaped, and whole. */
sc_path sc_printable_path(const char *path);

static inline bool sc_is_tab_or_line_end(const char *at) {
    return *at == '\t' || *at == '\n' || (at[0] == '\r' && at[1] == '\n');
}
/* Escaped, but for tabs and the ends of lines. The bytes need no closing zero. */
void sc_add_harmless_text(sc_text *text, const char *bytes, int64_t size);

bool sc_is_utf8(const char *text);

#endif
