#include "base/number.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool sc_parse_integer(const char *text, int64_t *value) {
    if (!is_digit(text[*text == '-' || *text == '+'])) return false;
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return !*end && !errno;
}

/* digits * 10^exponent, correctly rounded. digits: [capacity], with the first `count` set. */
static double scaled(char *digits, int count, size_t capacity, int64_t exponent) {
    if (count > 15 || llabs(exponent) > 22) {
        /* With no decimal point in it, the text reads alike in every locale. */
        snprintf(digits + count, capacity - (size_t)count, "e%lld", (long long)exponent);
        return strtod(digits, NULL);
    }
    double whole = 0, power = 1; /* both stay exact */
    for (int i = 0; i < count; i++) whole = whole * 10 + (digits[i] - '0');
    for (int64_t i = llabs(exponent); i > 0; i--) power *= 10;
    return exponent < 0 ? whole / power : whole * power;
}

bool sc_parse_real(const char *text, double *value) {
    enum { MOST_DIGITS = 64, LARGEST_EXPONENT = 9999 };
    char digits[MOST_DIGITS + 24];
    int count = 0;
    int64_t exponent = 0, stated = 0;
    bool negative = *text == '-', point = false;
    for (text += negative || *text == '+'; is_digit(*text) || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        if (count == MOST_DIGITS) return false;
        digits[count++] = *text;
        exponent -= point;
    }
    if (*text && ((*text != 'e' && *text != 'E') || !sc_parse_integer(text + 1, &stated)))
        return false;
    if (!count || stated > LARGEST_EXPONENT || stated < -LARGEST_EXPONENT) return false;
    double magnitude = scaled(digits, count, sizeof digits, exponent + stated);
    *value = negative ? -magnitude : magnitude;
    return isfinite(magnitude);
}

sc_digits sc_rounded_text(double value, int digits) {
    sc_digits text;
    snprintf(text.chars, sizeof text.chars, "%.*g", digits, value);
    char *point = text.chars + strspn(text.chars, "-0123456789");
    if (!isfinite(value) || !*point || *point == 'e') return text;
    const char *fraction = point + strcspn(point, "0123456789"); /* a locale's point may be long */
    *point = '.';
    memmove(point + 1, fraction, strlen(fraction) + 1);
    return text;
}

sc_digits sc_exact_text(double value) {
    for (int digits = 15; digits < 17; digits++) {
        sc_digits text = sc_rounded_text(value, digits);
        double back;
        if (sc_parse_real(text.chars, &back) && back == value) return text;
    }
    return sc_rounded_text(value, 17);
}
