/* vector.h: all that differs between instruction sets. `floats` and `words` are native vectors;
 * the kernels work on structs of them, whose width is the same everywhere. */
#ifndef SC_VECTOR_H
#define SC_VECTOR_H

#include "base/shape.h"
#include "devices/cpu/isa.h"

#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#ifdef SC_ISA_IS_scalar /* each product is a call there, so unrolling would only add bytes */
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
/* A loop over a panel that stays a loop, which is what gets it vectorized. */
#define EACH_LANE _Pragma("GCC unroll 1") for (int i = 0; i < SC_PANEL; i++)
/* Hides how a value came about, so that the compiler keeps it in a register as it is. */
#define OPAQUE(x) __asm__("" : "+r"(x))
/* An output may be an input too, but only element for element. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#if defined(SC_ISA_IS_avx512)
#ifdef SC_EMULATE_AVX512
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#else
#include <immintrin.h>
#endif
enum { LANES = 16, TILE_PANELS = 4 };
#elif defined(SC_ISA_IS_avx2)
#include <immintrin.h>
enum { LANES = 8, TILE_PANELS = 1 };
#elif defined(SC_ISA_IS_neon)
#include <arm_neon.h>
enum { LANES = 4, TILE_PANELS = 1 };
#else
enum { LANES = 4, TILE_PANELS = 1 };
#endif

/* The build sets SC_ISA to the set's name, which ends the name of each table. */
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#define OF_THIS_SET(name) JOINED(name, SC_ISA)
#define SC_MAPS OF_THIS_SET(sc_maps_)
#define SC_MOVES OF_THIS_SET(sc_moves_)
#define SC_TILES OF_THIS_SET(sc_tiles_)
#define SC_THINS OF_THIS_SET(sc_thins_)
#define SC_SOFTMAXES OF_THIS_SET(sc_softmaxes_)
#define SC_WINOGRADS OF_THIS_SET(sc_winograds_)
#define SC_LARGE_SQUARES OF_THIS_SET(sc_large_squares_)
#define SC_WINDOWS OF_THIS_SET(sc_windows_)
#define SC_CELLS OF_THIS_SET(sc_cells_)
#define SC_CHAINS OF_THIS_SET(sc_chains_)
#define SC_RANDOMS OF_THIS_SET(sc_randoms_)
#define SC_UNPACKINGS OF_THIS_SET(sc_unpackings_)
#define SC_QUANTIZED_DOTS OF_THIS_SET(sc_quantized_dots_)
extern const sc_maps SC_MAPS;
extern const sc_moves SC_MOVES;
extern const sc_tiles SC_TILES;
extern const sc_thins SC_THINS;
extern const sc_softmaxes SC_SOFTMAXES;
extern const sc_winograds SC_WINOGRADS;
extern const sc_square_transforms SC_LARGE_SQUARES;
extern const sc_windows SC_WINDOWS;
extern const sc_cells SC_CELLS;
extern const sc_chains SC_CHAINS;
extern const sc_randoms SC_RANDOMS;
extern const sc_unpackings SC_UNPACKINGS;
extern const sc_quantized_dots SC_QUANTIZED_DOTS;

typedef float floats __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef uint64_t words __attribute__((vector_size(LANES * 4), aligned(2), may_alias));
typedef uint32_t uints __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
enum { WORD_LANES = LANES / 2, HAS_PAIRS = LANES == 16 };

/* For each set:
 *   splat(x)            x in every lane
 *   fused(a, b, c)      a * b + c, rounded once
 *   low_product(a, m)   the low 32 bits of each lane of a, times m
 *   even_pairs(a, b)    a[0], b[0], a[2], b[2], ...; odd_pairs likewise from 1
 *   widen_f16, narrow_f16   on 8 values
 *   transpose_block     to[j][i] = from[i][j] for i, j < BLOCK */
#if defined(SC_ISA_IS_avx512)
INLINE floats splat(float x) { return (floats)_mm512_set1_ps(x); }
INLINE floats fused(floats a, floats b, floats c) {
    return (floats)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
}
INLINE words low_product(words a, uint32_t m) {
    return (words)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(m));
}
INLINE words even_pairs(words a, words b) {
    return (words)_mm512_unpacklo_epi64((__m512i)a, (__m512i)b);
}
INLINE words odd_pairs(words a, words b) {
    return (words)_mm512_unpackhi_epi64((__m512i)a, (__m512i)b);
}
#elif defined(SC_ISA_IS_avx2)
INLINE floats splat(float x) { return _mm256_set1_ps(x); }
INLINE floats fused(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE words low_product(words a, uint32_t m) {
    return (words)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(m));
}
INLINE words even_pairs(words a, words b) {
    return (words)_mm256_unpacklo_epi64((__m256i)a, (__m256i)b);
}
INLINE words odd_pairs(words a, words b) {
    return (words)_mm256_unpackhi_epi64((__m256i)a, (__m256i)b);
}
#else
INLINE floats splat(float x) { return (floats){x, x, x, x}; }
INLINE words even_pairs(words a, words b) { return (words){a[0], b[0]}; }
INLINE words odd_pairs(words a, words b) { return (words){a[1], b[1]}; }
#ifdef SC_ISA_IS_neon
INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE words low_product(words a, uint32_t m) { return vmull_n_u32(vmovn_u64(a), m); }
#else
INLINE floats fused(floats a, floats b, floats c) {
    for (int i = 0; i < LANES; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}
INLINE words low_product(words a, uint32_t m) { return (a & UINT32_MAX) * m; }
#endif
#endif

/* The high 32 bits of each lane, in its low half. A shuffle leaves the shifters to the multiplies.
 */
INLINE words high_half(words a) {
#if defined(SC_ISA_IS_avx2)
    return (words)_mm256_shuffle_epi32((__m256i)a, 0xf5);
#else
    return a >> 32;
#endif
}

enum { PARTS = SC_PANEL / LANES };
typedef struct panel_row {
    floats part[PARTS];
} panel_row;

typedef float four_floats __attribute__((vector_size(16)));

/* The lanes' sum, by halves: lane i meets lane i + 8, then i + 4, and so on. */
INLINE float total_of(panel_row row) {
    four_floats x[4];
    memcpy(x, &row, sizeof x);
    four_floats sum = (x[0] + x[2]) + (x[1] + x[3]);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* sums += *x * row. With 15 of AVX2's 16 registers in use, gcc would spend a tenth of the tile's
 * instructions on moving values between them. */
INLINE void add_multiple(panel_row *sums, const float *x, const panel_row *row) {
#if defined(SC_ISA_IS_avx2)
    __asm__ volatile("vbroadcastss %2, %%ymm15\n\t"
                     "vfmadd231ps %%ymm15, %3, %0\n\t"
                     "vfmadd231ps %%ymm15, %4, %1"
                     : "+x"(sums->part[0]), "+x"(sums->part[1])
                     : "m"(*x), "x"(row->part[0]), "x"(row->part[1])
                     : "xmm15");
#else
    UNROLLED for (int j = 0; j < PARTS; j++) sums->part[j] =
        fused(splat(*x), row->part[j], sums->part[j]);
#endif
}

/* The same where each word is a pair of bf16. It is assembly, so that the set's other code needs no
 * AVX512-BF16. is_only: no other panel takes this x. */
INLINE void add_pairs(panel_row *sums, const float *x, const panel_row *row, bool is_only) {
#if defined(SC_ISA_IS_avx512) && !defined(SC_EMULATE_AVX512)
    if (is_only)
        __asm__("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums->part[0]) : "v"(row->part[0]), "m"(*x));
    else
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums->part[0]) : "v"(row->part[0]), "v"(splat(*x)));
#else
    (void)is_only;
    for (int j = 0; j < PARTS; j++) {
        uints a = (uints)splat(*x), b = (uints)row->part[j];
        floats first = fused((floats)(a >> 16 << 16), (floats)(b >> 16 << 16), sums->part[j]);
        sums->part[j] = fused((floats)(a << 16), (floats)(b << 16), first);
    }
#endif
}

INLINE void store_high_halves(uint16_t *to, uints x) {
#if defined(SC_ISA_IS_avx512) && !defined(SC_EMULATE_AVX512)
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)(x >> 16)));
#elif defined(SC_ISA_IS_avx2)
    __m256i low = (__m256i)(x >> 16);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128(low),
                                                  _mm256_extracti128_si256(low, 1)));
#else
    for (int i = 0; i < LANES; i++) to[i] = (uint16_t)(x[i] >> 16);
#endif
}

/* The same as LANES / 2 pairs. */
INLINE void store_as_pairs(void *to, uints x) {
#if defined(SC_ISA_IS_avx512) && !defined(SC_EMULATE_AVX512)
    uints word = {0, 1, 2, 3, 4, 5, 6, 7}, halves = (4 * word + 1) << 16 | (4 * word + 3);
    _mm256_storeu_si256(
        to, _mm512_castsi512_si256(_mm512_permutexvar_epi16((__m512i)halves, (__m512i)x)));
#else
    for (int i = 0; i < LANES; i += 2) ((uint32_t *)to)[i / 2] = x[i] >> 16 << 16 | x[i + 1] >> 16;
#endif
}

#if defined(SC_ISA_IS_avx512) || defined(SC_ISA_IS_avx2)
enum { BLOCK = 8 };
INLINE void widen_f16(float *to, const uint16_t *from) {
    _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)));
}
INLINE void narrow_f16(uint16_t *to, const float *from) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}
/* Loading halves puts rows i and i + 4 in one vector, which leaves two 4x4 transposes. */
INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    UNROLLED for (int64_t j = 0; j < BLOCK; j += 4) {
        __m256 r[4];
        UNROLLED for (int64_t i = 0; i < 4; i++) r[i] =
            _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + i * from_stride + j)),
                                 _mm_loadu_ps(from + (i + 4) * from_stride + j), 1);
        __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
        __m256 low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
        _mm256_storeu_ps(to + j * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
        _mm256_storeu_ps(to + (j + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
        _mm256_storeu_ps(to + (j + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
        _mm256_storeu_ps(to + (j + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
    }
}
#elif defined(SC_ISA_IS_neon)
enum { BLOCK = 4 };
INLINE void widen_f16(float *to, const uint16_t *from) {
    for (int i = 0; i < 8; i += 4)
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
}
INLINE void narrow_f16(uint16_t *to, const float *from) {
    for (int i = 0; i < 8; i += 4)
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
}
INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    float32x4x2_t upper = vtrnq_f32(vld1q_f32(from), vld1q_f32(from + from_stride));
    float32x4x2_t lower =
        vtrnq_f32(vld1q_f32(from + 2 * from_stride), vld1q_f32(from + 3 * from_stride));
    UNROLLED for (int64_t j = 0; j < 2; j++) {
        vst1q_f32(to + j * to_stride,
                  vcombine_f32(vget_low_f32(upper.val[j]), vget_low_f32(lower.val[j])));
        vst1q_f32(to + (j + 2) * to_stride,
                  vcombine_f32(vget_high_f32(upper.val[j]), vget_high_f32(lower.val[j])));
    }
}
#else
enum { BLOCK = 4 };
INLINE void widen_f16(float *to, const uint16_t *from) {
    for (int i = 0; i < 8; i++) to[i] = sc_f16_to_f32(from[i]);
}
INLINE void narrow_f16(uint16_t *to, const float *from) {
    for (int i = 0; i < 8; i++) to[i] = sc_f32_to_f16(from[i]);
}
INLINE void transpose_block(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    for (int64_t i = 0; i < BLOCK; i++)
        for (int64_t j = 0; j < BLOCK; j++) to[j * to_stride + i] = from[i * from_stride + j];
}
#endif

INLINE void fetch_ahead(sc_ahead *ahead, int64_t lines) {
    for (; lines > 0 && ahead->part_count;) {
        struct sc_ahead_rows *part = &ahead->parts[ahead->part_count - 1];
        int64_t at = ahead->done, end = sc_min(at + lines * SC_ALIGNMENT, part->bytes);
        for (; at < end; at += SC_ALIGNMENT, lines--) __builtin_prefetch(part->start + at, 0, 2);
        ahead->done = at;
        if (at < part->bytes) return;
        ahead->done = 0;
        part->start += part->stride;
        if (!--part->count) ahead->part_count--;
    }
}

/* Rows of a weight are too short for the processor to fetch ahead by itself. `at` may be past the
 * end of the array. */
INLINE void fetch_bytes_soon(const void *array, int64_t at) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not be taken past the end */
    __builtin_prefetch((const void *)((uintptr_t)array + (uintptr_t)at), 0, 2);
}

/* The same for an element of f32, f16 or bf16. */
INLINE void fetch_soon(const void *array, int64_t at, scull_dtype dtype) {
    fetch_bytes_soon(array, at * (dtype == SCULL_F32 ? 4 : 2));
}

/* LANES elements of an array of f32, f16 or bf16, from that one on. */
INLINE floats floats_at(const void *array, int64_t at, scull_dtype dtype) {
    if (dtype == SCULL_F32) return *(const floats *)((const float *)array + at);
    const uint16_t *from = (const uint16_t *)array + at;
#if defined(SC_ISA_IS_avx512) && !defined(SC_EMULATE_AVX512)
    __m256i bits = _mm256_loadu_si256((const void *)from);
    return dtype == SCULL_F16 ? (floats)_mm512_cvtph_ps(bits)
                              : (floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
#elif defined(SC_ISA_IS_avx2)
    __m128i bits = _mm_loadu_si128((const void *)from);
    return dtype == SCULL_F16 ? (floats)_mm256_cvtph_ps(bits)
                              : (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
#elif defined(SC_ISA_IS_neon)
    uint16x4_t bits = vld1_u16(from);
    return dtype == SCULL_F16 ? vcvt_f32_f16(vreinterpret_f16_u16(bits))
                              : vreinterpretq_f32_u32(vshll_n_u16(bits, 16));
#else
    floats wide = {0};
    for (int i = 0; i < LANES; i++)
        wide[i] = dtype == SCULL_F16 ? sc_f16_to_f32(from[i]) : sc_bf16_to_f32(from[i]);
    return wide;
#endif
}

#endif
