/* The functions of base/math.h against libm's long double ones. */
#include "base/math.h"
#include "support/check.h"
#include "support/rng.h"

#ifdef __MINGW32__ /* whose own reduce a large angle by too few digits of pi */
#include <quadmath.h>
static long double exact_sin(long double x) { return (long double)sinq(x); }
static long double exact_cos(long double x) { return (long double)cosq(x); }
#define sinl exact_sin
#define cosl exact_cos
#endif

typedef struct function {
    const char *name;
    float (*f32)(float);
    double (*f64)(double);
    long double (*exact)(long double);
    double limit; /* accuracy is promised up to this magnitude */
} function;

#define FUNCTION(name, limit)                                                                      \
    { #name, sc_##name##_f32, sc_##name##_f64, name##l, limit }
static const function functions[] = {FUNCTION(exp, INFINITY),   FUNCTION(log, INFINITY),
                                     FUNCTION(log1p, INFINITY), FUNCTION(tanh, INFINITY),
                                     FUNCTION(erf, INFINITY),   FUNCTION(sin, 0x1p45),
                                     FUNCTION(cos, 0x1p45)};

static const double specials[] = {
    0,        1,         2,        3,    0.5,  2.5,   1e-5,  1e5,   1e30,  1e300,    0x1p-1074,
    0x1p-149, 0x1p-1022, 0x1p-126, 88.7, 88.8, 103.9, 709.7, 709.8, 745.1, INFINITY, NAN};
enum { SPECIALS = 2 * sizeof specials / sizeof *specials, SAMPLES = 100000 };

static double special(int i) { return i % 2 ? -specials[i / 2] : specials[i / 2]; }

/* Infinite where a NaN, an infinity or a sign is wrong. */
static double ulps(scull_dtype dtype, double got, long double exact) {
    double rounded = dtype == SCULL_F32 ? (float)exact : (double)exact;
    if (isnan(rounded)) return isnan(got) ? 0 : INFINITY;
    if (isnan(got) || !signbit(got) != !signbit(rounded)) return INFINITY;
    if (isinf(rounded) || exact == 0) return got == rounded ? 0 : INFINITY;
    long double ulp = dtype == SCULL_F32 ? fmaxl(ldexpl(1, ilogbl(exact) - 23), 0x1p-149)
                                         : fmaxl(ldexpl(1, ilogbl(exact) - 52), 0x1p-1074);
    return (double)(fabsl(got - exact) / ulp);
}

static void check_at(const function *f, double x) {
    float narrow = (float)x;
    if (isfinite(x) && fabs(x) > f->limit) {
        assert_true(fabs(f->f64(x)) <= 1);
        return;
    }
    double off32 = ulps(SCULL_F32, f->f32(narrow), f->exact(narrow));
    double off64 = ulps(SCULL_F64, f->f64(x), f->exact(x));
    if (off32 > 2 || off64 > 2)
        fail_msg("%s(%a) is off by %g ulp in f32 and %g in f64", f->name, x, off32, off64);
}

static void unary_functions_are_within_2_ulp(void **state) {
    (void)state;
    for (size_t k = 0; k < sizeof functions / sizeof *functions; k++) {
        test_rng rng = {k};
        for (int i = 0; i < SPECIALS; i++) check_at(&functions[k], special(i));
        for (int i = 0; i < SAMPLES; i++) {
            check_at(&functions[k], rng_real(&rng, -2, 2));
            check_at(&functions[k], rng_real(&rng, -1, 1) * (i % 2 ? 8 : 750));
            check_at(&functions[k], i % 2 ? sc_f64_from_bits(rng_bits(&rng))
                                          : sc_f32_from_bits((uint32_t)rng_bits(&rng)));
        }
    }
}

static void check_pow(double a, double b) {
    float a32 = (float)a, b32 = (float)b;
    double off32 = ulps(SCULL_F32, sc_pow_f32(a32, b32), powl(a32, b32));
    double off64 = ulps(SCULL_F64, sc_pow_f64(a, b), powl(a, b));
    if (off32 > 1 || off64 > 2 + fmin(fabs(b * log(fabs(a))), 750) / 25)
        fail_msg("pow(%a, %a) is off by %g ulp in f32 and %g in f64", a, b, off32, off64);
}

static void pow_is_close_and_has_the_special_values_of_c(void **state) {
    (void)state;
    test_rng rng = {1};
    for (int i = 0; i < SPECIALS; i++)
        for (int j = 0; j < SPECIALS; j++) check_pow(special(i), special(j));
    for (int i = 0; i < SAMPLES; i++) {
        check_pow(rng_real(&rng, 0, 10), rng_real(&rng, -10, 10));
        check_pow(rng_real(&rng, -2, 2), floor(rng_real(&rng, -2000, 2000)));
        check_pow(sc_f64_from_bits(rng_bits(&rng)), rng_real(&rng, -1, 1));
    }
}

static void small_whole_powers_are_exact(void **state) {
    (void)state;
    for (int base = -20; base <= 20; base++) {
        double product = 1;
        for (int n = 0; n <= 6; n++, product *= base) assert_true(sc_pow_f64(base, n) == product);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unary_functions_are_within_2_ulp),
        cmocka_unit_test(pow_is_close_and_has_the_special_values_of_c),
        cmocka_unit_test(small_whole_powers_are_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
