/* math.h: elementary functions that give the same bits on every CPU, which libm's do not.
 *
 * They use only operations that IEEE 754 rounds exactly, and have no branches, so that a plain loop
 * over them vectorizes. Each is within 2 ulp, but for pow in f64, which is off by about 2 ulp more
 * for each 50 in |b log a|. scripts/fit_polynomials.py gives the coefficients. */
#ifndef SC_MATH_H
#define SC_MATH_H

#include "base/dtype.h"

#include <math.h>

/* A loop vectorizes only if all of this is inlined into it. */
#define SC_MATH static inline __attribute__((always_inline))

/* Adding one of these rounds to an integer, which then stands in the sum's low bits. */
#define SC_ROUNDER_F32 0x1.8p23f
#define SC_ROUNDER_F64 0x1.8p52
#define SC_LN2_HIGH_F32 0x1.62e43p-1f
#define SC_LN2_LOW_F32 (-0x1.05c61p-29f)
#define SC_LN2_HIGH_F64 0x1.62e42fefa39efp-1
#define SC_LN2_LOW_F64 0x1.abc9e3b39803fp-56

/* c[0] + c[1] x + c[2] x^2 + ..., for an array c. */
#define SC_POLYNOMIAL_F32(c, x) sc_horner_f32(c, (int)(sizeof(c) / sizeof *(c)), x)
#define SC_POLYNOMIAL_F64(c, x) sc_horner_f64(c, (int)(sizeof(c) / sizeof *(c)), x)

SC_MATH float sc_horner_f32(const float *c, int terms, float x) {
    float sum = c[terms - 1];
#pragma GCC unroll 16
    for (int i = terms - 2; i >= 0; i--) sum = fmaf(sum, x, c[i]);
    return sum;
}

SC_MATH double sc_horner_f64(const double *c, int terms, double x) {
    double sum = c[terms - 1];
#pragma GCC unroll 16
    for (int i = terms - 2; i >= 0; i--) sum = fma(sum, x, c[i]);
    return sum;
}

/* ---- f64 ----------------------------------------------------------------------------------- */

/* high + low, where low is far the smaller. */
typedef struct sc_pair_f64 {
    double high, low;
} sc_pair_f64;

/* e^x = 2^n e^r, with |r| <= log(2) / 2. */
SC_MATH double sc_exp_of_pair(sc_pair_f64 x) {
    static const double c[] = {0.5,
                               0.16666666666666685,
                               0.041666666666666713,
                               0.0083333333333161612,
                               0.0013888888888863415,
                               0.00019841269898311558,
                               2.4801587364264999e-05,
                               2.7557233106852579e-06,
                               2.7557241156858678e-07,
                               2.5112603063983946e-08,
                               2.0924618104908531e-09};
    double high = x.high < -746 ? -746 : x.high > 710 ? 710 : x.high;
    double rounded = fma(high, 0x1.71547652b82fep+0, SC_ROUNDER_F64), n = rounded - SC_ROUNDER_F64;
    double r = fma(n, -SC_LN2_HIGH_F64, high);
    double r_low = fma(n, -SC_LN2_LOW_F64, high == x.high ? x.low : 0);
    double head = 1 + r, rest = fma(r * r, SC_POLYNOMIAL_F64(c, r), (1 - head) + r);
    double y = head + fma(head + rest, r_low, rest);
    /* 2^n may be out of range, but its two halves are not. */
    uint64_t biased = sc_f64_bits(rounded) - sc_f64_bits(SC_ROUNDER_F64) + 2046, half = biased / 2;
    return y * sc_f64_from_bits(half << 52) * sc_f64_from_bits((biased - half) << 52);
}

SC_MATH double sc_exp_f64(double x) { return sc_exp_of_pair((sc_pair_f64){x, 0}); }

/* For x = 2^e m, with m near 1: e log(2) + 2 atanh(s), where s = (m - 1) / (m + 1). */
SC_MATH sc_pair_f64 sc_log_as_pair(double x) {
    static const double c[] = {0.33333333333333331,  0.20000000000003182,  0.1428571428452837,
                               0.11111111325186408,  0.090908877115989425, 0.07693549991626869,
                               0.066249665692237975, 0.066264249097288647};
    const uint64_t root_half = 0x3fe6a09e667f3bcd, fraction = ((uint64_t)1 << 52) - 1;
    bool subnormal = x < 0x1p-1022;
    uint64_t bits = sc_f64_bits(x * (subnormal ? 0x1p54 : 1)) + (sc_f64_bits(1) - root_half);
    double e = sc_f64_from_bits(sc_f64_bits(0x1p52) | bits >> 52) -
               (subnormal ? 0x1p52 + 1023 + 54 : 0x1p52 + 1023);
    double f = sc_f64_from_bits((bits & fraction) + root_half) - 1;
    double s = f / (f + 2), z = s * s;
    double s_low = fma(-s, f, fma(-2, s, f)) / (f + 2);
    double tail = 2 * fma(s * z, SC_POLYNOMIAL_F64(c, z), fma(s_low, z, s_low));

    double octaves = e * SC_LN2_HIGH_F64, head = octaves + 2 * s;
    double octaves_low = fma(e, SC_LN2_LOW_F64, fma(e, SC_LN2_HIGH_F64, -octaves));
    double rest = tail + (((octaves - head) + 2 * s) + octaves_low);
    double high = head + rest, low = (head - high) + rest;
    high = x < INFINITY ? high : x;
    high = x == 0 ? -INFINITY : high;
    return (sc_pair_f64){x < 0 ? NAN : high, low};
}

SC_MATH double sc_log_f64(double x) { return sc_log_as_pair(x).high; }

/* log(1 + x), plus what rounding that sum lost. */
SC_MATH double sc_log1p_f64(double x) {
    double sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return copysign(sc_log_f64(sum) + (lost == lost ? lost : 0), x);
}

SC_MATH double sc_tanh_f64(double x) {
    static const double c[] = {
        -0.33333333333333315,   0.13333333333329714,     -0.053968253966051434,
        0.021869488468642211,   -0.0088632343127021552,  0.0035921140093540288,
        -0.0014557260452763823, 0.00058945232167665305,  -0.00023701341144398124,
        9.1561664306045949e-05, -3.0190720436126914e-05, 6.0440812639110117e-06};
    double a = fabs(x), z = a * a;
    double near = fma(a * z, SC_POLYNOMIAL_F64(c, z), a), far = 1 - 2 / (sc_exp_f64(2 * a) + 1);
    return copysign(a < 0.625 ? near : far, x);
}

SC_MATH double sc_erf_f64(double x) {
    static const double c[] = {
        0.12837916709551256,     -0.37612638903183543,    0.1128379167094513,
        -0.026866170643256995,   0.0052239776072699456,   -0.00085483259825432252,
        0.00012055295112667001,  -1.4924740785377576e-05, 1.6447471190594618e-06,
        -1.6208829856810202e-07, 1.3721520406351094e-08,  -7.7985438505499473e-10};
    static const double scaled_erfc[] = {
        0.427583576155807,      -0.8196360443516939,    0.5697080079951482,
        -0.1800761010492887,    -0.025632378996959061,  0.027561000259059509,
        0.0064251253295822524,  -0.0044266901340980257, -0.002555812273949121,
        0.00030152478481828882, 0.00057598376821750747, 0.00056815105128677596,
        -0.00039949514083301678};
    double a = fabs(x) > 6 ? 6 : fabs(x), z = a * a, t = (a - 1) / (a + 2);
    double near = fma(a, SC_POLYNOMIAL_F64(c, z), a);
    double far = fma(-sc_exp_f64(-z), SC_POLYNOMIAL_F64(scaled_erfc, t), 1);
    return copysign(a < 1 ? near : far, x);
}

/* sin(x + quarters * pi / 2). A finite x beyond 2^45 counts as 0. */
SC_MATH double sc_shifted_sine(double x, uint64_t quarters) {
    static const double sine[] = {-0.16666666666666621,    0.0083333333333199741,
                                  -0.00019841269827846223, 2.7557313006235786e-06,
                                  -2.5050649883655073e-08, 1.5890474147290154e-10};
    static const double cosine[] = {-0.5,
                                    0.041666666666666442,
                                    -0.0013888888888858471,
                                    2.4801587282217339e-05,
                                    -2.7557312617303717e-07,
                                    2.0875517207530107e-09,
                                    -1.1350011432897223e-11};
    x = fabs(x) > 0x1p45 ? x - x : x;
    double rounded = fma(x, 0x1.45f306dc9c883p-1, SC_ROUNDER_F64), n = rounded - SC_ROUNDER_F64;
    double r = fma(n, -0x1.921fb54442d18p+0, x);
    r = fma(n, 0x1.f1976b7ed8fbcp-110, fma(n, -0x1.1a62633145c07p-54, r));
    double z = r * r;
    uint64_t odd = sc_f64_bits(fma(r * z, SC_POLYNOMIAL_F64(sine, z), r));
    uint64_t even = sc_f64_bits(fma(z, SC_POLYNOMIAL_F64(cosine, z), 1));
    uint64_t quadrant = sc_f64_bits(rounded) + quarters, takes_even = 0 - (quadrant & 1);
    return sc_f64_from_bits(((even & takes_even) | (odd & ~takes_even)) ^ (quadrant & 2) << 62);
}

SC_MATH double sc_sin_f64(double x) {
    double y = sc_shifted_sine(x, 0);
    return x == 0 ? x : y;
}

SC_MATH double sc_cos_f64(double x) { return sc_shifted_sine(x, 1); }

/* Special values are as in C's pow. */
SC_MATH double sc_pow_f64(double a, double b) {
    sc_pair_f64 log_a = sc_log_as_pair(fabs(a));
    double high = b * log_a.high;
    double y = sc_exp_of_pair((sc_pair_f64){high, fma(b, log_a.low, fma(b, log_a.high, -high))});
    y = fabs(a) == 1 && fabs(b) == INFINITY ? 1 : y;
    bool whole = floor(b) == b, odd = whole && floor(b / 2) != b / 2;
    y = odd ? copysign(y, a) : y;
    y = a < 0 && a > -INFINITY && !whole ? NAN : y;
    return a == 1 || b == 0 ? 1 : y;
}

/* ---- f32 ----------------------------------------------------------------------------------- */

/* e^x = 2^n e^r. Gives e^r, and n in the low bits of *n_bits. */
SC_MATH float sc_reduced_exp_f32(float x, uint32_t *n_bits) {
    static const float c[] = {0.500000008f, 0.166665152f, 0.0416662611f, 0.00836924006f,
                              0.00139465885f};
    float rounded = fmaf(x, 0x1.715476p+0f, SC_ROUNDER_F32), n = rounded - SC_ROUNDER_F32;
    float r = fmaf(n, -SC_LN2_LOW_F32, fmaf(n, -SC_LN2_HIGH_F32, x));
    *n_bits = sc_f32_bits(rounded);
    return 1 + fmaf(r * r, SC_POLYNOMIAL_F32(c, r), r);
}

SC_MATH float sc_exp_f32(float x) {
    uint32_t n_bits;
    float y = sc_reduced_exp_f32(fabsf(x) > 104 ? copysignf(104, x) : x, &n_bits);
    uint32_t biased = n_bits - sc_f32_bits(SC_ROUNDER_F32) + 254, half = biased / 2;
    return y * sc_f32_from_bits(half << 23) * sc_f32_from_bits((biased - half) << 23);
}

/* The same bits in half the time, for |x| below this. */
#define SC_MODERATE_F32 87
SC_MATH float sc_moderate_exp_f32(float x) {
    uint32_t n_bits;
    float y = sc_reduced_exp_f32(x, &n_bits);
    return sc_f32_from_bits(sc_f32_bits(y) + (n_bits << 23));
}

/* For x = 2^e (1 + f), with f near 0. */
SC_MATH float sc_log_f32(float x) {
    static const float c[] = {-0.499999865f, 0.333339654f, -0.250020959f, 0.199617763f,
                              -0.165638556f, 0.14914981f,  -0.143475797f, 0.0878752039f};
    const uint32_t root_half = 0x3f3504f3, fraction = (1u << 23) - 1;
    bool subnormal = x < 0x1p-126f;
    uint32_t bits = sc_f32_bits(x * (subnormal ? 0x1p24f : 1)) + (sc_f32_bits(1) - root_half);
    float e = (float)(int32_t)(bits >> 23) - (subnormal ? 127.0f + 24 : 127.0f);
    float f = sc_f32_from_bits((bits & fraction) + root_half) - 1;
    float y = fmaf(f * f, SC_POLYNOMIAL_F32(c, f), f);
    y = fmaf(e, SC_LN2_HIGH_F32, fmaf(e, SC_LN2_LOW_F32, y));
    y = x < INFINITY ? y : x;
    y = x == 0 ? -INFINITY : y;
    return x < 0 ? NAN : y;
}

SC_MATH float sc_log1p_f32(float x) {
    float sum = 1 + x, lost = (x - (sum - 1)) / sum;
    return copysignf(sc_log_f32(sum) + (lost == lost ? lost : 0), x);
}

/* These two are each finish(x, exp(exponent(x))). A core overlaps more of three short loops than of
 * one long one. */
SC_MATH float sc_tanh_exponent_f32(float x) { return fabsf(x) < 10 ? 2 * fabsf(x) : 20; }

SC_MATH float sc_finish_tanh_f32(float x, float power) {
    static const float c[] = {-0.333332813f, 0.133314318f, -0.0537391565f, 0.0206378615f,
                              -0.00570404252f};
    float a = fabsf(x), z = a * a;
    float near = fmaf(a * z, SC_POLYNOMIAL_F32(c, z), a), far = 1 - 2 / (power + 1);
    return copysignf(a >= 0.625f ? far : near, x);
}

SC_MATH float sc_erf_exponent_f32(float x) {
    static const float log_erfc[] = {-1.84960561f,   -2.63895871f,   -0.843224846f,
                                     -0.0410336494f, 0.00903638132f, -0.0011548763f};
    return SC_POLYNOMIAL_F32(log_erfc, (fabsf(x) < 4 ? fabsf(x) : 4) - 1);
}

SC_MATH float sc_finish_erf_f32(float x, float power) {
    static const float c[] = {0.128379166f,   -0.376126269f,    0.112835975f,   -0.0268543288f,
                              0.00518931194f, -0.000801885499f, 7.88249711e-05f};
    float a = fabsf(x), near = fmaf(a, SC_POLYNOMIAL_F32(c, a * a), a);
    return copysignf(a >= 1 ? 1 - power : near, x);
}

SC_MATH float sc_tanh_f32(float x) {
    return sc_finish_tanh_f32(x, sc_moderate_exp_f32(sc_tanh_exponent_f32(x)));
}

SC_MATH float sc_erf_f32(float x) {
    return sc_finish_erf_f32(x, sc_moderate_exp_f32(sc_erf_exponent_f32(x)));
}

/* These need more than f32's digits on the way. */
SC_MATH float sc_sin_f32(float x) { return (float)sc_sin_f64(x); }
SC_MATH float sc_cos_f32(float x) { return (float)sc_cos_f64(x); }
SC_MATH float sc_pow_f32(float a, float b) { return (float)sc_pow_f64(a, b); }

#endif
