/* number.h: numbers to and from text, with a decimal point whatever the host's locale is. */
#ifndef SC_NUMBER_H
#define SC_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Each takes the whole of `text`, in decimal, and refuses what is out of range or not finite. */
bool sc_parse_integer(const char *text, int64_t *value);
bool sc_parse_real(const char *text, double *value);

typedef struct sc_digits {
    char chars[40];
} sc_digits;
/* As "%.*g" gives it. */
sc_digits sc_rounded_text(double value, int digits);
/* Short, and reads back as the same double. */
sc_digits sc_exact_text(double value);

#endif
