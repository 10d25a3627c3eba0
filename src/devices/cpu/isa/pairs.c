/* pairs.c: packs bf16 factors two to a word, for AVX512-BF16's dot product. That adds the high
 * halves' product first, so the earlier factor goes there. */
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

#ifdef SC_ISA_IS_avx512

enum { HALVES = 2 * LANES };
typedef uint16_t halves __attribute__((vector_size(HALVES * 2), aligned(2), may_alias));

#ifdef SC_EMULATE_AVX512
INLINE halves load_some(const void *from, int64_t count) {
    halves x = {0};
    memcpy(&x, from, (size_t)count * sizeof x[0]);
    return x;
}
INLINE void store_some(void *to, uints x, int64_t count) {
    memcpy(to, &x, (size_t)count * sizeof x[0]);
}
INLINE halves narrowed(floats first, floats second) {
    halves x;
    for (int i = 0; i < HALVES; i++) x[i] = sc_f32_to_bf16((i < LANES ? first : second)[i % LANES]);
    return x;
}
#else
INLINE halves load_some(const void *from, int64_t count) {
    return (halves)_mm512_maskz_loadu_epi16((__mmask32)((1ull << count) - 1), from);
}
INLINE void store_some(void *to, uints x, int64_t count) {
    _mm512_mask_storeu_epi32(to, (__mmask16)((1u << count) - 1), (__m512i)x);
}
INLINE halves narrowed(floats first, floats second) {
    halves x;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(x) : "v"(first), "v"(second));
    return x;
}
#endif

/* Up to HALVES factors from an array of bf16 or f32, and then zeros. */
INLINE halves factors_at(const void *array, int64_t at, int64_t count, scull_dtype dtype) {
    halves x;
    if (dtype == SCULL_BF16) {
        const uint16_t *from = (const uint16_t *)array + at;
        x = count == HALVES ? *(const halves *)from : load_some(from, count);
    } else {
        const floats *from = (const floats *)((const float *)array + at);
        x = count == HALVES ? narrowed(from[0], from[1])
            : count > LANES ? narrowed(from[0], (floats)load_some(from + 1, 2 * (count - LANES)))
                            : narrowed((floats)load_some(from, 2 * count), splat(0));
    }
    return x & (halves)((x & INT16_MAX) >= SC_LEAST_FACTOR >> 16);
}

INLINE uints neighbours(halves x) { return (uints)x << 16 | (uints)x >> 16; }

INLINE void pair_rows(uint32_t *to, const void *from, const sc_patch p, scull_dtype dtype) {
    for (int64_t row = 0; row < p.rows; row++, to += p.pitch) {
        int64_t at = 0, first = row * p.row_stride;
        for (; at + HALVES <= p.columns; at += HALVES)
            *(uints *)(to + at / 2) = neighbours(factors_at(from, first + at, HALVES, dtype));
        if (at < p.columns)
            store_some(to + at / 2, neighbours(factors_at(from, first + at, p.columns - at, dtype)),
                       (p.columns - at + 1) / 2);
    }
}

static void across(uint32_t *to, const void *from, scull_dtype dtype, const sc_patch *patch) {
    sc_patch p = *patch;
    if (p.row_stride == p.columns && 2 * p.pitch == p.columns) p.columns *= p.rows, p.rows = 1;
    if (dtype == SCULL_BF16)
        pair_rows(to, from, p, SCULL_BF16);
    else
        pair_rows(to, from, p, SCULL_F32);
}

#define LANE_NUMBERS ((uints){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

/* The words of one half of the columns. */
INLINE uints interleaved(halves earlier, halves later, uint32_t half) {
    uints column = LANE_NUMBERS + half * LANES;
    return (uints)_mm512_permutex2var_epi16(
        (__m512i)earlier, (__m512i)(column << 16 | (column + HALVES)), (__m512i)later);
}

INLINE void pair_two_rows(uint32_t *to, int64_t panel_pitch, const void *from, int64_t earlier,
                          int64_t later, int64_t columns, bool has_later, scull_dtype dtype) {
    int64_t at = 0;
    for (; at + HALVES <= columns; at += HALVES, to += 2 * panel_pitch) {
        halves a = factors_at(from, earlier + at, HALVES, dtype),
               b = has_later ? factors_at(from, later + at, HALVES, dtype) : (halves){0};
        *(uints *)to = interleaved(a, b, 0);
        *(uints *)(to + panel_pitch) = interleaved(a, b, 1);
    }
    if (at == columns) return;
    halves a = factors_at(from, earlier + at, columns - at, dtype),
           b = has_later ? factors_at(from, later + at, columns - at, dtype) : (halves){0};
    *(uints *)to = interleaved(a, b, 0);
    if (columns - at > LANES) *(uints *)(to + panel_pitch) = interleaved(a, b, 1);
}

INLINE void pair_columns(uint32_t *to, int64_t panel_pitch, const void *from, const sc_patch p,
                         const int32_t *rows, scull_dtype dtype) {
    int64_t k = 0;
    for (; k + 1 < p.rows; k += 2, to += p.pitch)
        pair_two_rows(to, panel_pitch, from, rows ? rows[k] : k * p.row_stride,
                      rows ? rows[k + 1] : (k + 1) * p.row_stride, p.columns, true, dtype);
    if (k < p.rows)
        pair_two_rows(to, panel_pitch, from, rows ? rows[k] : k * p.row_stride, 0, p.columns, false,
                      dtype);
}

static void down(uint32_t *to, int64_t panel_pitch, const void *from, scull_dtype dtype,
                 const sc_patch *patch, const int32_t *rows) {
    if (dtype == SCULL_BF16)
        pair_columns(to, panel_pitch, from, *patch, rows, SCULL_BF16);
    else
        pair_columns(to, panel_pitch, from, *patch, rows, SCULL_F32);
}

/* Four perfect shuffles of all 256 words. */
INLINE void transpose_words(uints x[LANES]) {
    uints low = LANE_NUMBERS / 2 + LANE_NUMBERS % 2 * LANES, high = low + LANES / 2;
    UNROLLED for (int round = 0; round < 4; round++) {
        uints y[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) y[i] = (uints)_mm512_permutex2var_epi32(
            (__m512i)x[i / 2], (__m512i)(i % 2 ? high : low), (__m512i)x[i / 2 + LANES / 2]);
        UNROLLED for (int i = 0; i < LANES; i++) x[i] = y[i];
    }
}

/* A panel's worth of columns. Meanwhile it fetches the same rows of the next panel. */
INLINE void transpose_block_of_pairs(uint32_t *to, const void *from, int64_t first, int64_t stride,
                                     int64_t rows, int64_t columns, scull_dtype dtype) {
    uints x[LANES];
    UNROLLED for (int64_t i = 0; i < LANES; i++) {
        fetch_soon(from, first + (i + SC_PANEL) * stride, dtype);
        if (dtype == SCULL_F32) fetch_soon(from, first + (i + SC_PANEL) * stride + LANES, dtype);
        x[i] = i < columns ? neighbours(factors_at(from, first + i * stride, rows, dtype))
                           : (uints){0};
    }
    transpose_words(x);
    UNROLLED for (int64_t i = 0; i < LANES; i++) if (2 * i < rows)((uints *)to)[i] = x[i];
}

INLINE void transpose_pairs(uint32_t *panels, const void *from, const sc_patch p,
                            scull_dtype dtype) {
    for (int64_t column = 0; column < p.columns; column += SC_PANEL, panels += p.pitch)
        for (int64_t row = 0; row < p.rows; row += HALVES) {
            int64_t first = column * p.column_stride + row;
            uint32_t *to = panels + row / 2 * SC_PANEL;
            if (p.rows - row >= HALVES && p.columns - column >= SC_PANEL)
                transpose_block_of_pairs(to, from, first, p.column_stride, HALVES, SC_PANEL, dtype);
            else
                transpose_block_of_pairs(to, from, first, p.column_stride,
                                         sc_min(p.rows - row, HALVES), p.columns - column, dtype);
        }
}

static void transposed(uint32_t *panels, const void *from, scull_dtype dtype,
                       const sc_patch *patch) {
    if (dtype == SCULL_BF16)
        transpose_pairs(panels, from, *patch, SCULL_BF16);
    else
        transpose_pairs(panels, from, *patch, SCULL_F32);
}

const sc_pairs sc_pairs_avx512 = {across, down, transposed};

#endif
