/* Digests of what a CPU's path makes of random quantized blocks: their values, and dot products. */
#ifndef TEST_QUANTIZED_DIGESTS_H
#define TEST_QUANTIZED_DIGESTS_H

#include "support/digests.h"

extern const int quantized_digest_count;
digest quantized_digest(int index, const scull_context *cpu);

#endif
