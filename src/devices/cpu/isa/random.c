/* random.c: Philox on vectors of counters, and the two steps that use it. */
#include "base/random.h"
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

/* Several vectors at once hide the multiplier's latency. */
enum { STREAMS = 2, BLOCKS = STREAMS * WORD_LANES, BATCH = 8 * BLOCKS };

/* Each 32-bit word has a 64-bit lane, of which only the low half matters. */
typedef struct generator {
    words keys[SC_PHILOX_ROUNDS][2], blocks, step, stream;
} generator;

INLINE void start(generator *r, const sc_random_key *key, uint64_t block) {
    words zero = {0};
    for (uint64_t round = 0; round < SC_PHILOX_ROUNDS; round++) {
        r->keys[round][0] = zero + (uint32_t)(key->seed + round * SC_PHILOX_KEY_STEP_0);
        r->keys[round][1] = zero + (uint32_t)((key->seed >> 32) + round * SC_PHILOX_KEY_STEP_1);
    }
    /* In the order that pairing the lanes undoes. */
    for (uint64_t i = 0; i < WORD_LANES; i++)
        r->blocks[i] = block + i / 2 + i % 2 * (WORD_LANES / 2);
    r->step = zero + key->step;
    r->stream = zero + key->stream;
}

/* As sc_philox, for the next BLOCKS counters. bits: [BATCH]. */
INLINE void next_batch(generator *r, uint16_t *bits) {
    words x[STREAMS][4];
    UNROLLED for (int s = 0; s < STREAMS; s++, r->blocks += WORD_LANES)
        x[s][0] = r->blocks,
        x[s][1] = r->blocks >> 32, x[s][2] = r->step, x[s][3] = r->stream;
    UNROLLED for (int round = 0; round < SC_PHILOX_ROUNDS; round++)
        UNROLLED for (int s = 0; s < STREAMS; s++) {
        words p0 = low_product(x[s][0], SC_PHILOX_MULTIPLIER_0);
        words p1 = low_product(x[s][2], SC_PHILOX_MULTIPLIER_1);
        x[s][0] = high_half(p1) ^ (x[s][1] ^ r->keys[round][0]), x[s][1] = p1;
        x[s][2] = high_half(p0) ^ (x[s][3] ^ r->keys[round][1]), x[s][3] = p0;
    }
    UNROLLED for (int64_t s = 0; s < STREAMS; s++) {
        words low = (x[s][0] & UINT32_MAX) | x[s][1] << 32,
              high = (x[s][2] & UINT32_MAX) | x[s][3] << 32;
        ((words *)bits)[2 * s] = even_pairs(low, high);
        ((words *)bits)[2 * s + 1] = odd_pairs(low, high);
    }
}

/* Calls USE(at, bits, n) for chunks that cover [0, count). Most have the constant length BATCH.
 */
#define WITH_BITS(key, first, count, USE)                                                          \
    generator r;                                                                                   \
    uint16_t bits[BATCH];                                                                          \
    start(&r, key, (first) / 8);                                                                   \
    for (int64_t at = 0, skipped = (int64_t)((first) % 8), n; at < (count);                        \
         at += n, skipped = 0) {                                                                   \
        next_batch(&r, bits);                                                                      \
        n = sc_min(BATCH - skipped, (count)-at);                                                   \
        if (n == BATCH)                                                                            \
            USE(at, bits, BATCH);                                                                  \
        else                                                                                       \
            USE(at, bits + skipped, n);                                                            \
    }

INLINE void to_fractions(float *restrict out, const uint16_t *bits, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = (float)bits[i] * 0x1p-16f;
}

#define DRAW(at, bits, n) to_fractions(out + (at), bits, n)
static void draw(float *out, const sc_random_key *key, uint64_t first, int64_t count) {
    WITH_BITS(key, first, count, DRAW);
}

/* Drawing takes as long as memory does, so the two should overlap. */
INLINE void prefetch_ahead(const void *out, const void *x, int64_t bytes) {
    enum { AHEAD = 1536 };
    for (int64_t at = AHEAD; at < AHEAD + bytes; at += SC_ALIGNMENT) {
        __builtin_prefetch((const char *)x + at);
        __builtin_prefetch((const char *)out + at);
    }
}

INLINE void keep_f32(float *out, const float *x, const uint16_t *bits, sc_drop rule,
                     int64_t count) {
    prefetch_ahead(out, x, BATCH * sizeof *x);
    INDEPENDENT for (int64_t i = 0; i < count; i++) out[i] = sc_f32_from_bits(
        sc_f32_bits(x[i] * rule.factor) & -(uint32_t)(bits[i] >= (int32_t)rule.threshold));
}

INLINE void keep_f16(uint16_t *out, const uint16_t *x, const uint16_t *bits, sc_drop rule,
                     int64_t count) {
    uint16_t scaled[BATCH];
    int64_t i = 0;
    prefetch_ahead(out, x, BATCH * sizeof *x);
    for (; i + 8 <= count; i += 8) {
        float wide[8];
        widen_f16(wide, x + i);
        for (int j = 0; j < 8; j++) wide[j] *= rule.factor;
        narrow_f16(scaled + i, wide);
    }
    for (; i < count; i++) scaled[i] = sc_f32_to_f16(sc_f16_to_f32(x[i]) * rule.factor);
    for (i = 0; i < count; i++) out[i] = bits[i] >= rule.threshold ? scaled[i] : 0;
}

INLINE void keep_bf16(uint16_t *out, const uint16_t *x, const uint16_t *bits, sc_drop rule,
                      int64_t count) {
    prefetch_ahead(out, x, BATCH * sizeof *x);
    INDEPENDENT for (int64_t i = 0; i < count; i++) {
        /* The product of a bf16 NaN has a low half of 0, so rounding leaves it as it is. */
        uint32_t product = sc_f32_bits(sc_bf16_to_f32(x[i]) * rule.factor);
        uint16_t scaled = (uint16_t)((product + 0x7fff + (product >> 16 & 1)) >> 16);
        out[i] = bits[i] >= rule.threshold ? scaled : 0;
    }
}

#define DROP(name, type, keep)                                                                     \
    static void name(void *to, const void *from, sc_drop rule, const sc_random_key *key,           \
                     uint64_t first, int64_t count) {                                              \
        type *out = to;                                                                            \
        const type *x = from;                                                                      \
        WITH_BITS(key, first, count, keep)                                                         \
    }
#define KEEP_F32(at, bits, n) keep_f32(out + (at), x + (at), bits, rule, n)
#define KEEP_F16(at, bits, n) keep_f16(out + (at), x + (at), bits, rule, n)
#define KEEP_BF16(at, bits, n) keep_bf16(out + (at), x + (at), bits, rule, n)
DROP(drop_f32, float, KEEP_F32)
DROP(drop_f16, uint16_t, KEEP_F16)
DROP(drop_bf16, uint16_t, KEEP_BF16)

const sc_randoms SC_RANDOMS = {
    draw, {[SC_F32] = drop_f32, [SC_STORED_F16] = drop_f16, [SC_STORED_BF16] = drop_bf16}};
