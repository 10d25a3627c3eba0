/* quote.h: text from users' files, made harmless for a message or a terminal. */
#ifndef SC_QUOTE_H
#define SC_QUOTE_H

#include <stdbool.h>

/* Takes one character off the text. A control character, zero too, or a byte that is not UTF-8, is
 * escaped as \xNN. */
typedef struct sc_character {
    char chars[5];
} sc_character;
sc_character sc_next_printable(const char **text);

/* The same for a whole text, which is cut if it is long. */
typedef struct sc_printable {
    char chars[96];
} sc_printable;
sc_printable sc_printable_of(const char *text);

bool sc_is_utf8(const char *text);

#endif
