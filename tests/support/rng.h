/* rng.h: the library's seeded numbers for test data, by short names. */
#ifndef TEST_RNG_H
#define TEST_RNG_H

#include "check/rng.h"

typedef sc_rng test_rng;
#define rng_bits sc_rng_bits
#define rng_real sc_rng_real
#define rng_below sc_rng_below
#define rng_one_in sc_rng_one_in

#endif
