/* bytes.h: what differs between instruction sets in reading quantized blocks. */
#ifndef SC_BYTES_H
#define SC_BYTES_H

#include "devices/cpu/isa/vector.h"

#if defined(SC_ISA_IS_avx512) && !defined(SC_EMULATE_AVX512)
#define HAS_AVX512_BYTES
#endif

enum { VECTOR_BYTES = LANES * 4 };
typedef int8_t bytes __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

INLINE uints lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const uints *)numbers;
}

INLINE float half_at(const uint8_t *from) {
#if defined(HAS_AVX512_BYTES) || defined(SC_ISA_IS_avx2)
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(sc_half_at(from))));
#else
    return sc_f16_to_f32(sc_half_at(from));
#endif
}

/* One to a lane. */
INLINE uints widened_bytes(const uint8_t *from) {
#if defined(HAS_AVX512_BYTES)
    return (uints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
#elif defined(SC_ISA_IS_avx2)
    return (uints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
#else
    uints x;
    for (int i = 0; i < LANES; i++) x[i] = from[i];
    return x;
#endif
}

/* `count` bytes, 16 or more, over and over. From the 32nd place on they come from `second`. */
INLINE uints repeated_bytes(const uint8_t *first, const uint8_t *second, int count) {
    if (count >= VECTOR_BYTES) return (uints) * (const bytes *)first;
#if defined(HAS_AVX512_BYTES)
    if (count == 16)
        return (uints)_mm512_mask_broadcast_i32x4(
            _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)first)), 0xff00,
            _mm_loadu_si128((const void *)second));
    __m256i half = _mm256_loadu_si256((const void *)first);
    if (__builtin_constant_p(first == second) && first == second)
        return (uints)_mm512_broadcast_i64x4(half);
    return (uints)_mm512_inserti64x4(_mm512_castsi256_si512(half),
                                     _mm256_loadu_si256((const void *)second), 1);
#elif defined(SC_ISA_IS_avx2)
    (void)second;
    return (uints)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)first));
#else
    bytes x;
    for (int i = 0; i < VECTOR_BYTES; i++) x[i] = (int8_t)(i < 32 ? first : second)[i % count];
    return (uints)x;
#endif
}

/* A byte for each bit, from bit `start` of a word on, and then of a second word: `value` or 0. */
INLINE uints spread_bits(const uint8_t *first, const uint8_t *second, unsigned start, int value) {
    uint32_t low, high;
    memcpy(&low, first, sizeof low);
    memcpy(&high, second, sizeof high);
#if defined(HAS_AVX512_BYTES)
    (void)start;
    return (uints)_mm512_maskz_mov_epi8((uint64_t)high << 32 | low, _mm512_set1_epi8((char)value));
#else
    uints lanes = lane_numbers(), is_first = (uints)(lanes < 8);
    uints nibbles = ((is_first & low) | (~is_first & high)) >> (lanes % 8 * 4 + start) & 15;
    return (nibbles * 0x00204081 & 0x01010101) * (uint32_t)value;
#endif
}

INLINE uints levels_of(uints codes) {
    static const int8_t levels[] = {SC_IQ4_LEVELS};
#if defined(HAS_AVX512_BYTES)
    __m512i table = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)levels));
    return (uints)_mm512_shuffle_epi8(table, (__m512i)codes);
#elif defined(SC_ISA_IS_avx2)
    __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)levels));
    return (uints)_mm256_shuffle_epi8(table, (__m256i)codes);
#elif defined(SC_ISA_IS_neon)
    return (uints)vqtbl1q_s8(vld1q_s8(levels), (uint8x16_t)codes);
#else
    bytes x = (bytes)codes;
    for (int i = 0; i < VECTOR_BYTES; i++) x[i] = levels[x[i]];
    return (uints)x;
#endif
}

/* In each lane, the sum of its four bytes' products. No byte of x is -128. Unless the codes are
 * signed, each is below 128. */
INLINE uints dots_of_four(uints codes, bytes x, bool are_signed) {
#if defined(HAS_AVX512_BYTES)
    __m512i a = (__m512i)codes, b = (__m512i)x;
    if (are_signed) {
        b = _mm512_mask_sub_epi8(b, _mm512_movepi8_mask(a), _mm512_setzero_si512(), b);
        a = _mm512_abs_epi8(a);
    }
    return (uints)_mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1));
#elif defined(SC_ISA_IS_avx2)
    __m256i a = (__m256i)codes, b = (__m256i)x;
    if (are_signed) b = _mm256_sign_epi8(b, a), a = _mm256_abs_epi8(a);
    return (uints)_mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1));
#elif defined(SC_ISA_IS_neon)
    (void)are_signed;
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)x;
    return (uints)vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                             vpaddlq_s16(vmull_high_s8(a, b)));
#else
    (void)are_signed;
    bytes a = (bytes)codes;
    uints sums = {0};
    for (int i = 0; i < VECTOR_BYTES; i++) sums[i / 4] += (uint32_t)(a[i] * x[i]);
    return sums;
#endif
}

/* Each of the row's values from `first` on, in four lanes. */
INLINE floats each_four_times(const panel_row *row, int first) {
#if defined(HAS_AVX512_BYTES)
    return _mm512_permutexvar_ps((__m512i)(lane_numbers() / 4 + (uint32_t)first), row->part[0]);
#elif defined(SC_ISA_IS_avx2)
    return _mm256_permutevar8x32_ps(row->part[first / LANES],
                                    (__m256i)(lane_numbers() / 4 + (uint32_t)first));
#else
    floats x;
    for (int i = 0, at = first; i < LANES; at += ++i % 4 == 0)
        x[i] = row->part[at / LANES][at % LANES];
    return x;
#endif
}

/* Each of SC_PANEL / 2 bytes, in two lanes of a row; this gives one part of that row. */
INLINE uints each_twice(uint64_t eight, int part) {
#if defined(HAS_AVX512_BYTES) || defined(SC_ISA_IS_avx2)
    __m128i x = _mm_cvtsi64_si128((int64_t)(eight >> 32 * part));
    uint8_t doubled[16];
    _mm_storeu_si128((void *)doubled, _mm_unpacklo_epi8(x, x));
    return widened_bytes(doubled);
#else
    uints x;
    for (int i = 0; i < LANES; i++) x[i] = eight >> (part * LANES + i) / 2 * 8 & UINT8_MAX;
    return x;
#endif
}

#endif
