/* maps.c: one instruction over a strip of held values. These are plain loops, which the compiler
 * vectorizes: no element depends on another, so the width cannot change a result. */
#include "base/math.h"
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

#define MAP(name, out_type, a_type, bc_type, expression)                                           \
    static void name(void *out, const void *first, const void *second, const void *third,          \
                     int64_t count) {                                                              \
        const a_type *a = first;                                                                   \
        const bc_type *b = second, *c = third;                                                     \
        (void)b, (void)c;                                                                          \
        INDEPENDENT _Pragma("GCC unroll 2") for (int64_t i = 0; i < count;                         \
                                                 i++)((out_type *)out)[i] = (expression);          \
    }
#define SAME(name, type, expression) MAP(name, type, type, type, expression)
#define TEST(name, type, expression) MAP(name, int32_t, type, type, expression)

/* Both are read first, so that a choice is no branch. */
INLINE float pick_f32(bool first, float a, float b) { return first ? a : b; }
INLINE double pick_f64(bool first, double a, double b) { return first ? a : b; }
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define SUM(a, b) ((a) + (b))
#define WRAPPED(a, op, b) ((int64_t)((uint64_t)(a)op(uint64_t)(b)))
#define WRAPPED_SUM(a, b) WRAPPED(a, +, b)

SAME(neg_f32, float, -a[i])
SAME(abs_f32, float, fabsf(a[i]))
SAME(sqrt_f32, float, sqrtf(a[i]))
SAME(any_exp_f32, float, sc_exp_f32(a[i]))
SAME(moderate_exp_f32, float, sc_moderate_exp_f32(a[i]))
SAME(log_f32, float, sc_log_f32(a[i]))
SAME(log1p_f32, float, sc_log1p_f32(a[i]))
SAME(tanh_exponent_f32, float, sc_tanh_exponent_f32(a[i]))
SAME(finish_tanh_f32, float, sc_finish_tanh_f32(a[i], b[i]))
SAME(erf_exponent_f32, float, sc_erf_exponent_f32(a[i]))
SAME(finish_erf_f32, float, sc_finish_erf_f32(a[i], b[i]))
SAME(sin_f32, float, sc_sin_f32(a[i]))
SAME(cos_f32, float, sc_cos_f32(a[i]))
SAME(floor_f32, float, floorf(a[i]))
SAME(add_f32, float, a[i] + b[i])
SAME(sub_f32, float, a[i] - b[i])
SAME(mul_f32, float, a[i] * b[i])
SAME(div_f32, float, a[i] / b[i])
SAME(pow_f32, float, sc_pow_f32(a[i], b[i]))
SAME(shrink_f32, float, pick_f32(fabsf(a[i]) < b[i], 0, a[i]))
SAME(maximum_f32, float, pick_f32((a[i] > b[i]) | (a[i] != a[i]), a[i], b[i]))
SAME(minimum_f32, float, pick_f32((a[i] < b[i]) | (a[i] != a[i]), a[i], b[i]))
TEST(equal_f32, float, a[i] == b[i])
TEST(less_f32, float, a[i] < b[i])
TEST(less_equal_f32, float, a[i] <= b[i])
MAP(select_f32, float, int32_t, float, pick_f32(a[i], b[i], c[i]))
SAME(multiply_add_f32, float, fmaf(a[i], b[i], c[i]))
SAME(multiply_subtract_f32, float, fmaf(a[i], b[i], -c[i]))
SAME(subtract_product_f32, float, fmaf(-a[i], b[i], c[i]))
SAME(if_less_f32, float, pick_f32(a[i] < b[i], c[i], 0))

static void exp_f32(void *out, const void *a, const void *b, const void *c, int64_t count) {
    uint32_t most = 0; /* a NaN's bits are larger than any number's */
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = sc_f32_bits(fabsf(((const float *)a)[i]));
        most = bits > most ? bits : most;
    }
    (most < sc_f32_bits(SC_MODERATE_F32) ? moderate_exp_f32 : any_exp_f32)(out, a, b, c, count);
}

#define THROUGH_EXP(name, exponent, finish)                                                        \
    static void name(void *out, const void *a, const void *b, const void *c, int64_t count) {      \
        float powers[512];                                                                         \
        for (int64_t at = 0, each; at < count; at += each) {                                       \
            each = sc_min(count - at, SC_COUNT(powers));                                           \
            exponent(powers, (const float *)a + at, b, c, each);                                   \
            moderate_exp_f32(powers, powers, b, c, each);                                          \
            finish((float *)out + at, (const float *)a + at, powers, c, each);                     \
        }                                                                                          \
    }
THROUGH_EXP(tanh_f32, tanh_exponent_f32, finish_tanh_f32)
THROUGH_EXP(erf_f32, erf_exponent_f32, finish_erf_f32)

SAME(neg_f64, double, -a[i])
SAME(abs_f64, double, fabs(a[i]))
SAME(sqrt_f64, double, sqrt(a[i]))
SAME(exp_f64, double, sc_exp_f64(a[i]))
SAME(log_f64, double, sc_log_f64(a[i]))
SAME(log1p_f64, double, sc_log1p_f64(a[i]))
SAME(tanh_f64, double, sc_tanh_f64(a[i]))
SAME(erf_f64, double, sc_erf_f64(a[i]))
SAME(sin_f64, double, sc_sin_f64(a[i]))
SAME(cos_f64, double, sc_cos_f64(a[i]))
SAME(floor_f64, double, floor(a[i]))
SAME(add_f64, double, a[i] + b[i])
SAME(sub_f64, double, a[i] - b[i])
SAME(mul_f64, double, a[i] * b[i])
SAME(div_f64, double, a[i] / b[i])
SAME(pow_f64, double, sc_pow_f64(a[i], b[i]))
SAME(shrink_f64, double, pick_f64(fabs(a[i]) < b[i], 0, a[i]))
SAME(maximum_f64, double, pick_f64((a[i] > b[i]) | (a[i] != a[i]), a[i], b[i]))
SAME(minimum_f64, double, pick_f64((a[i] < b[i]) | (a[i] != a[i]), a[i], b[i]))
TEST(equal_f64, double, a[i] == b[i])
TEST(less_f64, double, a[i] < b[i])
TEST(less_equal_f64, double, a[i] <= b[i])
MAP(select_f64, double, int32_t, double, pick_f64(a[i], b[i], c[i]))

SAME(neg_i64, int64_t, WRAPPED(0, -, a[i]))
SAME(abs_i64, int64_t, a[i] < 0 ? WRAPPED(0, -, a[i]) : a[i])
SAME(add_i64, int64_t, WRAPPED(a[i], +, b[i]))
SAME(sub_i64, int64_t, WRAPPED(a[i], -, b[i]))
SAME(mul_i64, int64_t, WRAPPED(a[i], *, b[i]))
SAME(div_i64, int64_t, b[i] == 0 ? 0 : b[i] == -1 ? WRAPPED(0, -, a[i]) : a[i] / b[i])
SAME(maximum_i64, int64_t, sc_max(a[i], b[i]))
SAME(minimum_i64, int64_t, sc_min(a[i], b[i]))
TEST(equal_i64, int64_t, a[i] == b[i])
TEST(less_i64, int64_t, a[i] < b[i])
TEST(less_equal_i64, int64_t, a[i] <= b[i])
MAP(select_i64, int64_t, int32_t, int64_t, (b[i] & -(int64_t)a[i]) | (c[i] & (a[i] - 1)))

SAME(maximum_bool, int32_t, a[i] | b[i])
SAME(minimum_bool, int32_t, a[i] & b[i])
TEST(equal_bool, int32_t, a[i] == b[i])
TEST(less_bool, int32_t, a[i] < b[i])
TEST(less_equal_bool, int32_t, a[i] <= b[i])
SAME(select_bool, int32_t, (b[i] & a[i]) | (c[i] & ~a[i]))

#define CAST(name, to, from, expression) MAP(name, to, from, from, expression)
CAST(f32_to_f64, double, float, a[i])
CAST(f32_to_i64, int64_t, float, sc_real_to_integer(a[i]))
CAST(f32_to_bool, int32_t, float, a[i] != 0)
CAST(f32_to_bf16, float, float, sc_bf16_to_f32(sc_f32_to_bf16(a[i])))
CAST(widen_bf16, float, uint16_t, sc_bf16_to_f32(a[i]))
CAST(narrow_bf16, uint16_t, float, (uint16_t)(sc_f32_bits(a[i]) >> 16))
CAST(f64_to_f32, float, double, (float)a[i])
CAST(f64_to_i64, int64_t, double, sc_real_to_integer(a[i]))
CAST(f64_to_bool, int32_t, double, a[i] != 0)
CAST(i64_to_f32, float, int64_t, (float)a[i])
CAST(i64_to_f64, double, int64_t, (double)a[i])
CAST(i64_to_bool, int32_t, int64_t, a[i] != 0)
CAST(i64_to_i32, int64_t, int64_t, (int32_t)a[i])
CAST(i64_to_u8, int64_t, int64_t, (uint8_t)a[i])
CAST(bool_to_f32, float, int32_t, (float)a[i])
CAST(bool_to_f64, double, int32_t, a[i])
CAST(bool_to_i64, int64_t, int32_t, a[i])

static void f32_to_f16(void *out, const void *a, const void *b, const void *c, int64_t count) {
    (void)b, (void)c;
    int64_t i = 0;
    for (uint16_t narrow[8]; i + 8 <= count; i += 8) {
        narrow_f16(narrow, (const float *)a + i);
        widen_f16((float *)out + i, narrow);
    }
    for (; i < count; i++) ((float *)out)[i] = sc_f16_to_f32(sc_f32_to_f16(((const float *)a)[i]));
}

/* Whole groups of 16 are combined lane by lane, then the lanes by halves, then the rest in order.
 */
#define FOLD(name, type, COMBINE)                                                                  \
    static void name(void *values, int64_t rows, int64_t columns) {                                \
        for (int64_t row = 0; row < rows; row++) {                                                 \
            const type *x = (type *)values + row * columns;                                        \
            type lanes[16], result = x[0];                                                         \
            int64_t at = 1;                                                                        \
            if (columns >= 16) {                                                                   \
                memcpy(lanes, x, sizeof lanes);                                                    \
                for (at = 16; at + 16 <= columns; at += 16)                                        \
                    _Pragma("GCC unroll 1") for (int i = 0; i < 16; i++) lanes[i] =                \
                        COMBINE(lanes[i], x[at + i]);                                              \
                UNROLLED for (int half = 8; half; half /= 2) for (int i = 0; i < half; i++)        \
                    lanes[i] = COMBINE(lanes[i], lanes[i + half]);                                 \
                result = lanes[0];                                                                 \
            }                                                                                      \
            for (; at < columns; at++) result = COMBINE(result, x[at]);                            \
            ((type *)values)[row] = result;                                                        \
        }                                                                                          \
    }
#define LARGER_F32(a, b) pick_f32(((a) > (b)) | ((a) != (a)), a, b)
FOLD(fold_sum_f32, float, SUM)
FOLD(fold_max_f32, float, LARGER_F32)
FOLD(fold_min_f32, float, SMALLER)
FOLD(fold_sum_f64, double, SUM)
FOLD(fold_max_f64, double, LARGER)
FOLD(fold_min_f64, double, SMALLER)
FOLD(fold_sum_i64, int64_t, WRAPPED_SUM)
FOLD(fold_max_i64, int64_t, sc_max)
FOLD(fold_min_i64, int64_t, sc_min)
FOLD(fold_max_bool, int32_t, (int32_t)sc_max)
FOLD(fold_min_bool, int32_t, (int32_t)sc_min)

static void add_scaled_f32(void *to, const void *from, double factor, int64_t count) {
    INDEPENDENT for (int64_t i = 0; i < count; i++)((float *)to)[i] =
        fmaf((float)factor, ((const float *)from)[i], ((float *)to)[i]);
}

static void add_scaled_f64(void *to, const void *from, double factor, int64_t count) {
    INDEPENDENT for (int64_t i = 0; i < count; i++)((double *)to)[i] =
        fma(factor, ((const double *)from)[i], ((double *)to)[i]);
}

/* clang-format off */
const sc_maps SC_MAPS = {
    .maps = {
        [SC_F32] = {
            [SCULL_OP_NEG] = neg_f32, abs_f32, sqrt_f32, exp_f32, log_f32, log1p_f32, tanh_f32,
            erf_f32, sin_f32, cos_f32, floor_f32,
            [SCULL_OP_ADD] = add_f32, sub_f32, mul_f32, div_f32, pow_f32, shrink_f32,
            [SCULL_OP_MAXIMUM] = maximum_f32, minimum_f32, equal_f32, less_f32, less_equal_f32,
            select_f32,
            [SC_MULTIPLY_ADD] = multiply_add_f32, multiply_subtract_f32, subtract_product_f32,
            if_less_f32, f32_to_bf16, widen_bf16, narrow_bf16},
        [SC_F64] = {
            [SCULL_OP_NEG] = neg_f64, abs_f64, sqrt_f64, exp_f64, log_f64, log1p_f64, tanh_f64,
            erf_f64, sin_f64, cos_f64, floor_f64,
            [SCULL_OP_ADD] = add_f64, sub_f64, mul_f64, div_f64, pow_f64, shrink_f64,
            [SCULL_OP_MAXIMUM] = maximum_f64, minimum_f64, equal_f64, less_f64, less_equal_f64,
            select_f64},
        [SC_I64] = {
            [SCULL_OP_NEG] = neg_i64, abs_i64,
            [SCULL_OP_ADD] = add_i64, sub_i64, mul_i64, div_i64,
            [SCULL_OP_MAXIMUM] = maximum_i64, minimum_i64, equal_i64, less_i64, less_equal_i64,
            select_i64},
        [SC_BOOL] = {
            [SCULL_OP_MAXIMUM] = maximum_bool, minimum_bool, equal_bool, less_bool,
            less_equal_bool, select_bool}},
    .casts = {
        [SC_F32] = {NULL, f32_to_f64, f32_to_i64, f32_to_bool, f32_to_f16, f32_to_bf16},
        [SC_F64] = {f64_to_f32, NULL, f64_to_i64, f64_to_bool},
        [SC_I64] = {i64_to_f32, i64_to_f64, NULL, i64_to_bool, NULL, NULL, i64_to_i32, i64_to_u8},
        [SC_BOOL] = {bool_to_f32, bool_to_f64, bool_to_i64}},
    .folds = {
        [SC_F32] = {fold_sum_f32, fold_max_f32, fold_min_f32},
        [SC_F64] = {fold_sum_f64, fold_max_f64, fold_min_f64},
        [SC_I64] = {fold_sum_i64, fold_max_i64, fold_min_i64},
        [SC_BOOL] = {NULL, fold_max_bool, fold_min_bool}},
    .add_scaled = {add_scaled_f32, add_scaled_f64}};
/* clang-format on */
