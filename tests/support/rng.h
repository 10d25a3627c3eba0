/* rng.h: seeded random numbers for tests, the same on every CPU (SplitMix64). */
#ifndef TEST_RNG_H
#define TEST_RNG_H

#include <stdbool.h>
#include <stdint.h>

typedef struct test_rng {
    uint64_t state;
} test_rng;

static inline uint64_t rng_bits(test_rng *rng) {
    uint64_t z = rng->state += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

static inline double rng_real(test_rng *rng, double low, double high) {
    return low + (high - low) * ((double)(rng_bits(rng) >> 11) * 0x1p-53);
}

/* From 0 to count - 1. */
static inline int rng_below(test_rng *rng, int64_t count) {
    return (int)(rng_bits(rng) % (uint64_t)count);
}

static inline bool rng_one_in(test_rng *rng, int count) { return rng_below(rng, count) == 0; }

#endif
