/* quote.h: text from users' files, in a message or on a terminal. */
#ifndef SC_QUOTE_H
#define SC_QUOTE_H

#include "base/escape.h"
#include "base/file.h"

/* Escaped, and cut if it is long. */
typedef struct sc_printable {
    char chars[96];
} sc_printable;
sc_printable sc_printable_of(const char *text);

/* Escaped, and whole. */
sc_path sc_printable_path(const char *path);

bool sc_is_utf8(const char *text);

#endif
