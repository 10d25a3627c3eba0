/* escape.h: text that is harmless on a terminal, whatever it came from. */
#ifndef SC_ESCAPE_H
#define SC_ESCAPE_H

#include <stddef.h>

/* Takes one character off the text. A control character, zero too, or a byte that is not UTF-8, is
 * escaped as \xNN. */
typedef struct sc_character {
    char chars[5];
} sc_character;
sc_character sc_next_printable(const char **text);

/* Writes as much of the text as fits in `size` bytes with a closing zero, and gives the rest. */
const char *sc_escape(char *to, size_t size, const char *text);

#endif
