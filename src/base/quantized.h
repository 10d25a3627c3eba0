/* quantized.h: the block types of GGUF, described by one table that every reader of them follows.
 *
 * A block holds 32 or 256 neighbouring values of a row, each as a code of a few bits:
 *
 *     value = scale * (code - zero) - offset
 *
 * A small block has one scale, in f16. In a large one, each group of 16 or 32 values has a scale
 * and an offset of its own, as integer multiples of the block's. Every product is exact in f32, so
 * a value is rounded at most once, however it is computed. */
#ifndef SC_QUANTIZED_H
#define SC_QUANTIZED_H

#include "base/dtype.h"
#include "base/host.h"

/* With GGUF's numbers. */
typedef enum sc_quantized_type {
    SC_NOT_QUANTIZED = 0,
    SC_Q4_0 = 2,
    SC_Q4_1 = 3,
    SC_Q5_0 = 6,
    SC_Q5_1 = 7,
    SC_Q8_0 = 8,
    SC_Q2_K = 10,
    SC_Q3_K = 11,
    SC_Q4_K = 12,
    SC_Q5_K = 13,
    SC_Q6_K = 14,
    SC_IQ4_NL = 20
} sc_quantized_type;

#define SC_EACH_QUANTIZED_TYPE(X)                                                                  \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL)

enum { SC_SMALL_BLOCK = 32, SC_LARGE_BLOCK = 256 }; /* values */

/* Numbers of `width` bits. `run` of them lie in the lowest bits of as many bytes, the next `run` in
 * the next bits of those bytes, and so on until the bytes are full. */
typedef struct sc_bit_field {
    int start, width, run;
} sc_bit_field;

typedef enum sc_code_kind { SC_UNSIGNED_CODES, SC_SIGNED_CODES, SC_CODES_OF_LEVELS } sc_code_kind;

/* How the groups' multiples are stored. */
typedef enum sc_group_scales {
    SC_NO_GROUPS,
    SC_GROUPS_IN_NIBBLES,    /* a byte each: the scale, and above it the offset */
    SC_GROUPS_IN_TWO_FIELDS, /* scales of 4 and 2 bits, less 32 */
    SC_GROUPS_IN_SIX_BITS,   /* 8 scales and 8 offsets in 12 bytes */
    SC_GROUPS_IN_BYTES       /* signed scales */
} sc_group_scales;

typedef struct sc_block_layout {
    int values, bytes;
    sc_bit_field low, high; /* of each code. The second's width may be 0 */
    int zero;
    int scale_at, offset_at; /* bytes. An offset_at of 0 means none */
    int group, groups_at;
    sc_group_scales groups;
    sc_code_kind codes;
} sc_block_layout;

/* What the codes of IQ4_NL stand for. */
#define SC_IQ4_LEVELS -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113

#define SC_ALWAYS_INLINE static inline __attribute__((always_inline))

/* It has no values for a number that is no such type. */
SC_ALWAYS_INLINE sc_block_layout sc_layout_of(int64_t type) {
    typedef sc_block_layout l;
    switch (type) {
    case SC_Q4_0: return (l){32, 18, {2, 4, 16}, .zero = 8, .group = 32};
    case SC_Q4_1: return (l){32, 20, {4, 4, 16}, .offset_at = 2, .group = 32};
    case SC_Q5_0: return (l){32, 22, {6, 4, 16}, {2, 1, 1}, .zero = 16, .group = 32};
    case SC_Q5_1: return (l){32, 24, {8, 4, 16}, {4, 1, 1}, .offset_at = 2, .group = 32};
    case SC_Q8_0: return (l){32, 34, {2, 8, 32}, .group = 32, .codes = SC_SIGNED_CODES};
    case SC_IQ4_NL: return (l){32, 18, {2, 4, 16}, .group = 32, .codes = SC_CODES_OF_LEVELS};
    case SC_Q2_K:
        return (l){256, 84, {16, 2, 32}, {0}, 0, 80, 82, 16, 0, .groups = SC_GROUPS_IN_NIBBLES};
    case SC_Q3_K:
        return (l){256, 110, {32, 2, 32}, {0, 1, 32}, 4,
                   108, 0,   16,          96,         .groups = SC_GROUPS_IN_TWO_FIELDS};
    case SC_Q4_K:
        return (l){256, 144, {16, 4, 32}, {0}, 0, 0, 2, 32, 4, .groups = SC_GROUPS_IN_SIX_BITS};
    case SC_Q5_K:
        return (l){256, 176, {48, 4, 32}, {16, 1, 32}, 0,
                   0,   2,   32,          4,           .groups = SC_GROUPS_IN_SIX_BITS};
    case SC_Q6_K:
        return (l){256, 210, {0, 4, 64}, {128, 2, 32}, 32,
                   208, 0,   16,         192,          .groups = SC_GROUPS_IN_BYTES};
    default: return (l){0};
    }
}

/* Where number i of a field is. */
SC_ALWAYS_INLINE unsigned sc_byte_of(sc_bit_field f, unsigned i) {
    return (unsigned)f.start + i / (unsigned)(f.run * 8 / f.width) * (unsigned)f.run +
           i % (unsigned)f.run;
}
SC_ALWAYS_INLINE unsigned sc_shift_of(sc_bit_field f, unsigned i) {
    return i / (unsigned)f.run * (unsigned)f.width % 8;
}
SC_ALWAYS_INLINE int sc_field_at(const uint8_t *block, sc_bit_field f, unsigned i) {
    return block[sc_byte_of(f, i)] >> sc_shift_of(f, i) & ((1 << f.width) - 1);
}

/* The two fields of SC_GROUPS_IN_TWO_FIELDS. */
SC_ALWAYS_INLINE sc_bit_field sc_field_of_scales(sc_block_layout l, bool is_high) {
    return is_high ? (sc_bit_field){l.groups_at + 8, 2, 4} : (sc_bit_field){l.groups_at, 4, 8};
}

typedef struct sc_multiples {
    int scale, offset;
} sc_multiples;

/* A small block's offset is stored to be added. */
SC_ALWAYS_INLINE sc_multiples sc_multiples_of(const uint8_t *block, sc_block_layout l,
                                              unsigned group) {
    const uint8_t *at = block + l.groups_at + group;
    switch (l.groups) {
    case SC_GROUPS_IN_NIBBLES: return (sc_multiples){*at & 15, *at >> 4};
    case SC_GROUPS_IN_TWO_FIELDS:
        return (sc_multiples){sc_field_at(block, sc_field_of_scales(l, false), group) +
                                  16 * sc_field_at(block, sc_field_of_scales(l, true), group) - 32,
                              0};
    case SC_GROUPS_IN_SIX_BITS:
        if (group < 4) return (sc_multiples){at[0] & 63, at[4] & 63};
        return (sc_multiples){(at[4] & 15) + 16 * (at[-4] >> 6), (at[4] >> 4) + 16 * (at[0] >> 6)};
    case SC_GROUPS_IN_BYTES: return (sc_multiples){(int8_t)*at, 0};
    default: return (sc_multiples){1, -1};
    }
}

SC_ALWAYS_INLINE uint16_t sc_half_at(const uint8_t *bytes) {
    uint16_t bits;
    memcpy(&bits, bytes, sizeof bits);
    return bits;
}

/* Of that many values, which are whole blocks. */
static inline int64_t sc_quantized_bytes(sc_quantized_type type, int64_t values) {
    sc_block_layout l = sc_layout_of(type);
    return l.values ? values / l.values * l.bytes : 0;
}

/* ---- quantized.c ---- */

const char *sc_quantized_name(sc_quantized_type type); /* such as "Q4_K" */
/* The bytes of a matrix of that shape, as u8 [rows, bytes in a row]. */
scull_operand sc_quantized_matrix(sc_quantized_type type, const scull_operand *matrix);
/* `count` values, which are whole blocks. */
void sc_dequantize(sc_quantized_type type, const void *blocks, int64_t count, float *values);

/* ---- quantize.c ---- */

/* The other way, to Q4_0, Q5_0, Q8_0, Q4_K or Q6_K. A stored run makes its frozen weights again
 * with this, so its results must never change. */
scull_status sc_quantize(const scull_host *host, int64_t threads, sc_quantized_type type,
                         const float *values, int64_t count, void *blocks);

#endif
