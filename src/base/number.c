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

uint64_t sc_power_of_ten(int exponent) {
    static const uint64_t small[] = {1, 10, 100, 1000, 10000};
    static const uint64_t large[] = {1, 100000, 10000000000, 1000000000000000};
    return small[exponent % 5] * large[exponent / 5];
}

static double power_of_two(int exponent) {
    uint64_t bits = (uint64_t)(1023 + exponent) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    return power;
}

/* Digits that a double cannot hold are divided by the power of 5 as integers. The quotient has 62
 * bits or more, and its last one says whether anything remains, so it rounds only once. */
double sc_decimal_value(uint64_t digits, int decimals) {
    __extension__ typedef unsigned __int128 wide;
    /* Doubles hold these exactly. */
    static const double powers[SC_MOST_DECIMALS + 1] = {
        1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
        1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (digits <= UINT64_C(1) << 53) return (double)(int64_t)digits / powers[decimals];
    uint64_t divisor = (uint64_t)(int64_t)(powers[decimals] * power_of_two(-decimals));
    int up = __builtin_clzll(digits), down = __builtin_clzll(divisor);
    wide dividend = (wide)(digits << up) << 62;
    uint64_t quotient = (uint64_t)(dividend / (divisor <<= down));
    quotient |= (wide)quotient * divisor != dividend;
    return (double)(int64_t)quotient * power_of_two(down - up - decimals - 62);
}

bool sc_parse_real(const char *text, double *value) {
    enum { MOST_DIGITS = 64, LARGEST_EXPONENT = 9999 };
    char digits[MOST_DIGITS + 24];
    int count = 0;
    int64_t exponent = 0, stated = 0;
    uint64_t whole = 0;
    bool negative = *text == '-', point = false, fits = true;
    for (text += negative || *text == '+'; is_digit(*text) || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        if (count == MOST_DIGITS) return false;
        digits[count++] = *text;
        exponent -= point;
        fits = fits && whole < UINT64_MAX / 10;
        whole = 10 * whole + (uint64_t)(*text - '0');
    }
    if (*text && ((*text != 'e' && *text != 'E') || !sc_parse_integer(text + 1, &stated)))
        return false;
    if (!count || stated > LARGEST_EXPONENT || stated < -LARGEST_EXPONENT) return false;
    exponent += stated;
    if (fits && exponent <= 0 && exponent >= -SC_MOST_DECIMALS) {
        *value = sc_decimal_value(whole, (int)-exponent);
    } else {
        /* With no decimal point in it, the text reads alike in every locale. */
        snprintf(digits + count, sizeof digits - (size_t)count, "e%lld", (long long)exponent);
        *value = strtod(digits, NULL);
    }
    if (negative) *value = -*value;
    return isfinite(*value);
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
