/* fma.c: MinGW's fma and fmaf round twice, which would give the portable path other bits. These
 * take their place. A wider type holds the product exactly. Its sum is rounded to odd, after which
 * the last rounding is right. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __MINGW32__

#define DEFINE_FMA(name, narrow, wide, wide_bits)                                                  \
    __extension__ narrow name(narrow a, narrow b, narrow c) {                                      \
        wide product = (wide)a * b, sum = product + c, part = sum - product;                       \
        wide error = (product - (sum - part)) + (c - part); /* NaN if the sum is not finite */     \
        wide_bits bits;                                                                            \
        memcpy(&bits, &sum, sizeof bits);                                                          \
        if ((error > 0 || error < 0) && !(bits & 1))                                               \
            bits = (error > 0) == (sum > 0) ? bits + 1 : bits - 1;                                 \
        memcpy(&sum, &bits, sizeof sum);                                                           \
        return (narrow)sum;                                                                        \
    }

DEFINE_FMA(fmaf, float, double, uint64_t)
DEFINE_FMA(fma, double, __float128, unsigned __int128)

#endif
