/* thin.c: a matrix times a vector. No element of the matrix is used twice, so it is not packed. */
#include "devices/cpu/isa/vector.h"

enum { TOGETHER = 4 }; /* panels of sums, which do not wait for one another */

/* Whole panels are summed lane by lane, then the lanes by halves, then the rest in order. */
INLINE void some_dots(const sc_thin *t, int64_t first, const int count) {
    const float *matrix = t->matrix + first * t->stride;
    panel_row sums[TOGETHER] = {0};
    int64_t k = 0;
    for (; k + SC_PANEL <= t->depth; k += SC_PANEL)
        UNROLLED for (int i = 0; i < count * PARTS; i++) {
            int64_t at = k + (int64_t)(i % PARTS) * LANES;
            floats *sum = &sums[i / PARTS].part[i % PARTS];
            *sum = fused(*(const floats *)(matrix + i / PARTS * t->stride + at),
                         *(const floats *)(t->vector + at), *sum);
        }
    UNROLLED for (int64_t i = 0; i < count; i++) {
        float total = total_of(sums[i]);
        for (int64_t rest = k; rest < t->depth; rest++)
            total = fmaf(matrix[i * t->stride + rest], t->vector[rest], total);
        t->result[(first + i) * t->result_stride] = total;
    }
}

static void dots(const sc_thin *given) {
    const sc_thin t = *given;
    int64_t at = 0;
    for (; at + TOGETHER <= t.count; at += TOGETHER) some_dots(&t, at, TOGETHER);
    for (; at < t.count; at++) some_dots(&t, at, 1);
}

INLINE void weigh_panels(const sc_thin *t, int64_t first, const int count) {
    panel_row sums[TOGETHER] = {0};
    for (int64_t k = 0; k < t->depth; k++) UNROLLED for (int i = 0; i < count * PARTS; i++) {
            floats *sum = &sums[i / PARTS].part[i % PARTS];
            *sum = fused(splat(t->vector[k]),
                         ((const floats *)(t->matrix + k * t->stride + first))[i], *sum);
        }
    floats *result = (floats *)(t->result + first);
    UNROLLED for (int i = 0; i < count * PARTS; i++) result[i] = sums[i / PARTS].part[i % PARTS];
}

static void weighted_rows(const sc_thin *t) {
    enum { WIDE = TOGETHER * SC_PANEL };
    int64_t at = 0;
    for (; at + WIDE <= t->count; at += WIDE) weigh_panels(t, at, TOGETHER);
    for (; at + SC_PANEL <= t->count; at += SC_PANEL) weigh_panels(t, at, 1);
    for (int64_t i = at; i < t->count; i++) t->result[i] = 0;
    for (int64_t k = 0; k < t->depth && at < t->count; k++)
        for (int64_t i = at; i < t->count; i++)
            t->result[i] = fmaf(t->vector[k], t->matrix[k * t->stride + i], t->result[i]);
}

const sc_thins SC_THINS = {dots, weighted_rows};
