/* dtype.h: element types, and exact conversions between them that are the same on every CPU. */
#ifndef SC_DTYPE_H
#define SC_DTYPE_H

#include <scull/scull.h>
#include <string.h>

static inline int64_t sc_dtype_bytes(scull_dtype dtype) { return (dtype >> 8 & 0xff) / 8; }
static inline bool sc_is_half(scull_dtype t) { return t == SCULL_F16 || t == SCULL_BF16; }
static inline bool sc_is_float(scull_dtype t) {
    return sc_is_half(t) || t == SCULL_F32 || t == SCULL_F64;
}
static inline bool sc_is_integer(scull_dtype t) {
    return t == SCULL_U8 || t == SCULL_I32 || t == SCULL_I64;
}
/* The type that arithmetic on `t` is done in: f32, f64, i64 or bool. */
static inline scull_dtype sc_wide(scull_dtype t) {
    return sc_is_half(t) ? SCULL_F32 : sc_is_integer(t) ? SCULL_I64 : t;
}

static inline uint32_t sc_f32_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}
static inline float sc_f32_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}
static inline uint64_t sc_f64_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}
static inline double sc_f64_from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float sc_bf16_to_f32(uint16_t h) { return sc_f32_from_bits((uint32_t)h << 16); }
static inline uint16_t sc_f32_to_bf16(float x) {
    uint32_t bits = sc_f32_bits(x);
    uint32_t rounded = x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(rounded >> 16);
}

/* NaNs become quiet and keep their upper bits, as in the x86 and Arm instructions. */
static inline float sc_f16_to_f32(uint16_t h) {
    uint32_t sign = (uint32_t)(h & 0x8000) << 16, rest = h & 0x7fffu;
    uint32_t bits = rest > 0x7c00    ? rest << 13 | 0x7fc00000
                    : rest == 0x7c00 ? 0x7f800000
                    : rest >= 0x400  ? (rest << 13) + (112u << 23)
                                     : sc_f32_bits((float)rest * 0x1p-24f);
    return sc_f32_from_bits(sign | bits);
}
static inline uint16_t sc_f32_to_f16(float x) {
    uint32_t sign = sc_f32_bits(x) >> 16 & 0x8000, rest = sc_f32_bits(x) & 0x7fffffff;
    /* Adding 0.5 rounds to a multiple of 2^-24, the step between subnormal f16 values. */
    uint32_t subnormal = sc_f32_bits(sc_f32_from_bits(rest) + 0.5f) - sc_f32_bits(0.5f);
    uint32_t normal = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    return (uint16_t)(sign | (rest > 0x7f800000    ? (rest >> 13 & 0x3ff) | 0x7e00
                              : rest >= 0x47800000 ? 0x7c00
                              : rest >= 0x38800000 ? normal
                                                   : subnormal));
}

/* Truncates and saturates; NaN gives 0. */
static inline int64_t sc_real_to_integer(double x) {
    return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

/* One element of any type at any alignment, converted as SCULL_OP_CAST does. */
double sc_load_real(scull_dtype dtype, const void *element);
int64_t sc_load_integer(scull_dtype dtype, const void *element);
void sc_store_real(scull_dtype dtype, void *element, double value);
void sc_store_integer(scull_dtype dtype, void *element, int64_t value);

#endif
