/* quantized_dots.c: a quantized matrix times a vector in 8 bits, with no value ever unpacked.
 *
 * A step takes 64 values. Each of a panel's lanes sums four neighbouring products as integers,
 * which is exact, and adds that sum times its scale to a sum of its own. So every instruction set
 * gives the same bits. Each `type` below is a constant, and so is its layout. */
#include "devices/cpu/isa/bytes.h"

enum { STEP = 4 * SC_PANEL, STEPS = SC_LARGE_BLOCK / STEP, BYTES_AHEAD = 4096 };

typedef int32_t ints __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

#define EACH_PART UNROLLED for (int part = 0; part < PARTS; part++)
#define FLOATS_AT(array) (((const floats *)(array))[part])

INLINE floats as_floats(ints x) { return (floats) __builtin_convertvector(x, floats); }

static void round_block(const float *x, int zero, sc_rounded *to, int first) {
    uint32_t largest = 0; /* as bits, so that NaN wins */
    for (int i = 0; i < SC_SMALL_BLOCK; i++) {
        uint32_t magnitude = sc_f32_bits(x[i]) & INT32_MAX;
        largest = magnitude > largest ? magnitude : largest;
    }
    float top = sc_f32_from_bits(largest), scale = top / INT8_MAX;
    float factor = top > 0x1p-100f ? INT8_MAX / top : 0;
    int32_t codes[SC_SMALL_BLOCK], fours[SC_SMALL_BLOCK / 4];
    for (int i = 0; i < SC_SMALL_BLOCK; i++) {
        codes[i] = (int32_t)(int8_t)sc_f32_bits(x[i] * factor + 0x1.8p23f);
        to->codes[first + i] = (int8_t)codes[i];
    }
    for (int64_t i = 0; i < SC_SMALL_BLOCK / 4; i++) {
        fours[i] = codes[4 * i] + codes[4 * i + 1] + codes[4 * i + 2] + codes[4 * i + 3];
        to->corrections[first / 4 + i] = -zero * fours[i];
        to->lane_scales[first / 4 + i] = scale;
        to->lane_sums[first / 4 + i] = scale * (float)fours[i];
    }
    for (int64_t i = 0; i < 2; i++) {
        const int32_t *own = fours + 4 * i;
        to->scales[first / 16 + i] = scale;
        to->sums[first / 16 + i] = scale * (float)(own[0] + own[1] + own[2] + own[3]);
    }
}

static void round_vector(sc_rounded *to, const float *x, int64_t count, sc_quantized_type type) {
    static const float zeros[SC_SMALL_BLOCK];
    int zero = sc_layout_of(type).zero;
    for (int64_t at = 0; at < sc_round_up(count, STEP); at += SC_SMALL_BLOCK)
        round_block(at < count ? x + at : zeros, zero, to + at / SC_LARGE_BLOCK,
                    (int)(at % SC_LARGE_BLOCK));
}

/* A vector of a field's numbers, a byte each, times 2^up. Number i is counted over the whole step,
 * which in a small type goes on in the block `next`. */
INLINE uints field_at(const uint8_t *block, const uint8_t *next, sc_block_layout l, sc_bit_field f,
                      unsigned i, int up) {
    const uint8_t *first = i >= (unsigned)l.values ? next : block;
    const uint8_t *second = l.values == SC_SMALL_BLOCK ? next : block;
    i &= (unsigned)l.values - 1;
    if (f.run == 1) return spread_bits(first + f.start, second + f.start, i, 1 << up);
    uints x = repeated_bytes(first + sc_byte_of(f, i), second + sc_byte_of(f, i), f.run);
    if (f.width == 8) return x;
    uints shifts = (lane_numbers() * 4 + i) / (uint32_t)f.run * (uint32_t)f.width % 8;
    return (x >> shifts & ((1u << f.width) - 1) * 0x01010101u) << up;
}

INLINE floats products_at(const uint8_t *block, const uint8_t *next, sc_block_layout l, unsigned i,
                          const sc_rounded *x, int at) {
    uints codes = field_at(block, next, l, l.low, i, 0);
    if (l.high.width) codes |= field_at(block, next, l, l.high, i, l.low.width);
    if (l.codes == SC_CODES_OF_LEVELS) codes = levels_of(codes);
    ints sums =
        (ints)dots_of_four(codes, *(const bytes *)(x->codes + at), l.codes != SC_UNSIGNED_CODES);
    if (l.zero) sums += *(const ints *)(x->corrections + at / 4);
    return as_floats(sums);
}

/* The f16 of two blocks, in the lanes of each. */
INLINE floats halves_of(const uint8_t *block, const uint8_t *next, int part) {
#if defined(HAS_AVX512_BYTES)
    (void)part;
    return _mm512_cvtph_ps(_mm256_blend_epi32(_mm256_set1_epi16((int16_t)sc_half_at(block)),
                                              _mm256_set1_epi16((int16_t)sc_half_at(next)), 0xf0));
#elif defined(SC_ISA_IS_avx2)
    return _mm256_cvtph_ps(_mm_set1_epi16((int16_t)sc_half_at(part ? next : block)));
#else
    floats x;
    for (int i = 0; i < LANES; i++) x[i] = half_at(part * LANES + i < SC_PANEL / 2 ? block : next);
    return x;
#endif
}

INLINE void add_small_step(panel_row *sums, const uint8_t *block, const uint8_t *next,
                           sc_block_layout l, const sc_rounded *x, int at) {
    EACH_PART {
        floats scales = halves_of(block, next, part) * FLOATS_AT(x->lane_scales + at / 4);
        floats products = products_at(block, next, l, (unsigned)(part * VECTOR_BYTES), x,
                                      at + part * VECTOR_BYTES);
        sums->part[part] = fused(products, scales, sums->part[part]);
        if (l.offset_at)
            sums->part[part] = fused(halves_of(block + l.offset_at, next + l.offset_at, part),
                                     FLOATS_AT(x->lane_sums + at / 4), sums->part[part]);
    }
}

/* As sc_multiples_of, for each 16 values of a block. */
INLINE ints multiples_of(const uint8_t *block, sc_block_layout l, int part, bool of_offsets) {
    const uint8_t *at = block + l.groups_at;
    uint32_t word[3];
    if (l.groups == SC_GROUPS_IN_BYTES)
        return (ints)(widened_bytes(at + (ptrdiff_t)part * LANES) ^ 128) - 128;
    if (l.groups == SC_GROUPS_IN_NIBBLES)
        return (ints)(widened_bytes(at + (ptrdiff_t)part * LANES) >> 4 * of_offsets & 15);
    UNROLLED for (ptrdiff_t i = 0; i < 3; i++) memcpy(&word[i], at + 4 * i, sizeof *word);
    if (l.groups == SC_GROUPS_IN_SIX_BITS) {
        uint64_t own = word[of_offsets];
        uint64_t last = (word[2] >> 4 * of_offsets & 0x0f0f0f0f) | (own >> 2 & 0x30303030);
        return (ints)each_twice(last << 32 | (own & 0x3f3f3f3f), part);
    }
    uint32_t all[4];
    UNROLLED for (int i = 0; i < 4; i++) all[i] =
        (word[i % 2] >> i / 2 * 4 & 0x0f0f0f0f) | (word[2] >> 2 * i & 0x03030303) << 4;
    return (ints)widened_bytes((const uint8_t *)all + (ptrdiff_t)part * LANES) - 32;
}

INLINE void add_large_block(panel_row sums[2], const uint8_t *block, sc_block_layout l,
                            const sc_rounded *x) {
    panel_row scales;
    EACH_PART {
        scales.part[part] = as_floats(multiples_of(block, l, part, false)) *
                            half_at(block + l.scale_at) * FLOATS_AT(x->scales);
        if (l.offset_at)
            sums[1].part[part] =
                fused(as_floats(multiples_of(block, l, part, true)) * -half_at(block + l.offset_at),
                      FLOATS_AT(x->sums), sums[1].part[part]);
    }
    UNROLLED for (int step = 0; step < STEPS; step++) EACH_PART {
        int at = step * STEP + part * VECTOR_BYTES;
        sums[step % 2].part[part] =
            fused(products_at(block, block, l, (unsigned)at, x, at),
                  each_four_times(&scales, at / 16), sums[step % 2].part[part]);
    }
}

INLINE float dot(const uint8_t *block, const sc_rounded *x, int64_t depth, int type) {
    const sc_block_layout l = sc_layout_of(type);
    const ptrdiff_t size = l.bytes, per_piece = SC_LARGE_BLOCK / l.values * size;
    panel_row sums[2] = {0};
    for (; depth >= SC_LARGE_BLOCK; depth -= SC_LARGE_BLOCK, block += per_piece, x++) {
        UNROLLED for (int64_t at = 0; at < per_piece; at += SC_ALIGNMENT)
            fetch_bytes_soon(block, BYTES_AHEAD + at);
        if (l.values == SC_LARGE_BLOCK) {
            add_large_block(sums, block, l, x);
            continue;
        }
        UNROLLED for (int step = 0; step < STEPS; step++)
            add_small_step(&sums[step % 2], block + 2 * size * step, block + size * (2 * step + 1),
                           l, x, step * STEP);
    }
    /* A last block by itself is taken twice, the second time with the vector's zeros. */
    for (int at = 0; at < depth && l.values == SC_SMALL_BLOCK; at += STEP, block += 2 * size) {
        fetch_bytes_soon(block, BYTES_AHEAD);
        add_small_step(sums, block, depth - at > SC_SMALL_BLOCK ? block + size : block, l, x, at);
    }
    EACH_PART sums[0].part[part] += sums[1].part[part];
    return total_of(sums[0]);
}

static void dots(float *result, const uint8_t *rows, sc_quantized_type type, const sc_rounded *x,
                 const sc_patch *patch) {
    const sc_patch p = *patch;
    switch (type) {
#define CASE(name)                                                                                 \
    case SC_##name:                                                                                \
        for (int64_t i = 0; i < p.rows; i++)                                                       \
            result[i] = dot(rows + i * p.row_stride, x, p.columns, SC_##name);                     \
        break;
        SC_EACH_QUANTIZED_TYPE(CASE)
    default: break;
    }
}

const sc_quantized_dots SC_QUANTIZED_DOTS = {round_vector, dots};
