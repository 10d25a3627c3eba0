/* text.h: a growing string, which remembers a failed allocation so that appends need no checks. */
#ifndef SC_TEXT_H
#define SC_TEXT_H

#include "base/host.h"

/* Start as {.host = host}. */
typedef struct sc_text {
    const scull_host *host;
    char *chars;
    int64_t length, capacity;
    bool failed;
} sc_text;

void sc_text_add(sc_text *text, const char *format, ...) SC_PRINTF(2, 3);
/* NULL if an append failed. */
const char *sc_text_chars(const sc_text *text);
/* Frees it, and leaves it empty and ready for use. */
void sc_text_clear(sc_text *text);

#endif
