/* number.h: numbers to and from text, with a decimal point whatever the host's locale is. */
#ifndef SC_NUMBER_H
#define SC_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Each takes the whole of `text`, in decimal, and refuses what is out of range or not finite. */
bool sc_parse_integer(const char *text, int64_t *value);
bool sc_parse_real(const char *text, double *value);

enum { SC_MOST_DECIMALS = 22 };
/* digits / 10^decimals, correctly rounded. */
double sc_decimal_value(uint64_t digits, int decimals);
uint64_t sc_power_of_ten(int exponent); /* up to 19 */

typedef struct sc_digits {
    char chars[40];
} sc_digits;
/* As "%.*g" gives it. */
sc_digits sc_rounded_text(double value, int digits);
/* Short, and reads back as the same double. */
sc_digits sc_exact_text(double value);

#endif
