/* thin.c: a matrix times a vector. No element of the matrix is used twice, so it is not packed, and
 * a 16-bit one is widened in registers. Each `dtype` below is the matrix's, and a constant. */
#include "devices/cpu/isa/vector.h"

enum { TOGETHER = 4 }; /* panels of sums, which do not wait for one another */
enum { ROWS_AHEAD = 2 * TOGETHER };

INLINE float element_at(const void *matrix, int64_t at, scull_dtype dtype) {
    if (dtype == SCULL_F32) return ((const float *)matrix)[at];
    uint16_t bits = ((const uint16_t *)matrix)[at];
    return dtype == SCULL_F16 ? sc_f16_to_f32(bits) : sc_bf16_to_f32(bits);
}

/* Whole panels are summed lane by lane, then the lanes by halves, then the rest in order. */
INLINE void some_dots(const sc_thin *t, int64_t first, const int count, scull_dtype dtype) {
    panel_row sums[TOGETHER] = {0};
    int64_t k = 0;
    for (; k + SC_PANEL <= t->depth; k += SC_PANEL)
        UNROLLED for (int i = 0; i < count * PARTS; i++) {
            int64_t at = k + (int64_t)(i % PARTS) * LANES;
            int64_t element = (first + i / PARTS) * t->stride + at;
            floats *sum = &sums[i / PARTS].part[i % PARTS];
            if (i % PARTS == 0) fetch_soon(t->matrix, element + ROWS_AHEAD * t->stride, dtype);
            *sum = fused(floats_at(t->matrix, element, dtype), *(const floats *)(t->vector + at),
                         *sum);
        }
    UNROLLED for (int64_t i = 0; i < count; i++) {
        float total = total_of(sums[i]);
        for (int64_t rest = k; rest < t->depth; rest++)
            total = fmaf(element_at(t->matrix, (first + i) * t->stride + rest, dtype),
                         t->vector[rest], total);
        t->result[(first + i) * t->result_stride] = total;
    }
}

INLINE void all_dots(const sc_thin t, scull_dtype dtype) {
    int64_t at = 0;
    for (; at + TOGETHER <= t.count; at += TOGETHER) some_dots(&t, at, TOGETHER, dtype);
    for (; at < t.count; at++) some_dots(&t, at, 1, dtype);
}

static void dots(const sc_thin *t) {
    switch (t->dtype) {
    case SCULL_F16: all_dots(*t, SCULL_F16); break;
    case SCULL_BF16: all_dots(*t, SCULL_BF16); break;
    default: all_dots(*t, SCULL_F32);
    }
}

INLINE void weigh_panels(const sc_thin *t, int64_t first, const int count, scull_dtype dtype) {
    panel_row sums[TOGETHER] = {0};
    for (int64_t k = 0; k < t->depth; k++) UNROLLED for (int i = 0; i < count * PARTS; i++) {
            floats *sum = &sums[i / PARTS].part[i % PARTS];
            *sum = fused(splat(t->vector[k]),
                         floats_at(t->matrix, k * t->stride + first + (int64_t)i * LANES, dtype),
                         *sum);
        }
    floats *result = (floats *)(t->result + first);
    UNROLLED for (int i = 0; i < count * PARTS; i++) result[i] = sums[i / PARTS].part[i % PARTS];
}

INLINE void weigh_all(const sc_thin *t, scull_dtype dtype) {
    enum { WIDE = TOGETHER * SC_PANEL };
    int64_t at = 0;
    for (; at + WIDE <= t->count; at += WIDE) weigh_panels(t, at, TOGETHER, dtype);
    for (; at + SC_PANEL <= t->count; at += SC_PANEL) weigh_panels(t, at, 1, dtype);
    for (int64_t i = at; i < t->count; i++) t->result[i] = 0;
    for (int64_t k = 0; k < t->depth && at < t->count; k++)
        for (int64_t i = at; i < t->count; i++)
            t->result[i] =
                fmaf(t->vector[k], element_at(t->matrix, k * t->stride + i, dtype), t->result[i]);
}

static void weighted_rows(const sc_thin *t) {
    switch (t->dtype) {
    case SCULL_F16: weigh_all(t, SCULL_F16); break;
    case SCULL_BF16: weigh_all(t, SCULL_BF16); break;
    default: weigh_all(t, SCULL_F32);
    }
}

const sc_thins SC_THINS = {dots, weighted_rows};
