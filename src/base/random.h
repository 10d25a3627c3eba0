/* random.h: random numbers as a function of a counter, so that no order of work changes them. */
#ifndef SC_RANDOM_H
#define SC_RANDOM_H

#include <stddef.h>
#include <stdint.h>

#define SC_PHILOX_MULTIPLIER_0 0xD2511F53u
#define SC_PHILOX_MULTIPLIER_1 0xCD9E8D57u
#define SC_PHILOX_KEY_STEP_0 0x9E3779B9u
#define SC_PHILOX_KEY_STEP_1 0xBB67AE85u
#define SC_PHILOX_ROUNDS 10

typedef struct sc_random_words {
    uint32_t word[4];
} sc_random_words;

/* Philox4x32-10 (Salmon et al., 2011), with the counter (block, block >> 32, step, stream). */
static inline sc_random_words sc_philox(uint64_t seed, uint64_t block, uint32_t step,
                                        uint32_t stream) {
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    sc_random_words x = {{(uint32_t)block, (uint32_t)(block >> 32), step, stream}};
    for (int round = 0; round < SC_PHILOX_ROUNDS; round++) {
        uint64_t p0 = (uint64_t)SC_PHILOX_MULTIPLIER_0 * x.word[0];
        uint64_t p1 = (uint64_t)SC_PHILOX_MULTIPLIER_1 * x.word[2];
        x = (sc_random_words){{(uint32_t)(p1 >> 32) ^ x.word[1] ^ key0, (uint32_t)p1,
                               (uint32_t)(p0 >> 32) ^ x.word[3] ^ key1, (uint32_t)p0}};
        key0 += SC_PHILOX_KEY_STEP_0;
        key1 += SC_PHILOX_KEY_STEP_1;
    }
    return x;
}

/* The 16 bits behind SCULL_OP_RANDOM. */
static inline uint16_t sc_random_bits(uint64_t seed, uint64_t index, uint32_t step,
                                      uint32_t stream) {
    return (uint16_t)(sc_philox(seed, index / 8, step, stream).word[index % 8 / 2] >>
                      (index % 2 * 16));
}

/* The stream of a name: its 32-bit FNV-1a hash. Stored runs depend on it, so it never changes. */
static inline uint32_t sc_stream_of(const char *name) {
    uint32_t hash = 2166136261u;
    for (; *name; name++) hash = (hash ^ (uint8_t)*name) * 16777619u;
    return hash;
}

/* For hash tables alone: mixes one more word into a hash. */
static inline uint64_t sc_hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

#endif
