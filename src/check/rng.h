/* rng.h: seeded random numbers for test data, the same on every CPU (SplitMix64). */
#ifndef SC_RNG_H
#define SC_RNG_H

#include <stdbool.h>
#include <stdint.h>

typedef struct sc_rng {
    uint64_t state;
} sc_rng;

static inline uint64_t sc_rng_bits(sc_rng *rng) {
    uint64_t z = rng->state += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

static inline double sc_rng_real(sc_rng *rng, double low, double high) {
    return low + (high - low) * ((double)(sc_rng_bits(rng) >> 11) * 0x1p-53);
}

/* From 0 to count - 1. */
static inline int sc_rng_below(sc_rng *rng, int64_t count) {
    return (int)(sc_rng_bits(rng) % (uint64_t)count);
}

static inline bool sc_rng_one_in(sc_rng *rng, int count) { return sc_rng_below(rng, count) == 0; }

#endif
