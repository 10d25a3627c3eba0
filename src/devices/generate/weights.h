/* weights.h: stages that read a weight as it is held: in 16 bits, or in quantized blocks. */
#ifndef SC_GENERATE_WEIGHTS_H
#define SC_GENERATE_WEIGHTS_H

#include "base/quantized.h"
#include "devices/generate/generate.h"

/* Both are dense. The values are those of the op `dequantize`, cast to `to`'s type. */
void sc_generate_unpacking(sc_stages *stages, const sc_placed *to, const sc_placed *blocks,
                           sc_quantized_type type);

/* A product of few rows, as in generation, takes as long as reading its weight. So each warp reads
 * one row of the weight, and takes its dot product with every row of a. CUDA C only. */
typedef struct sc_dots {
    sc_placed a, result;    /* [..., M, K] and [..., M, N] */
    sc_placed weight;       /* [N, K] in 16 bits, or N rows of blocks */
    sc_quantized_type type; /* of those blocks */
    bool has_adapter;       /* whose product is added */
    sc_placed thin, right;  /* [..., M, rank] and [rank, N] */
} sc_dots;

/* Whether a has few rows, and they and the weight's are contiguous. It reads no other field. */
bool sc_suits_dots(const sc_dots *dots);
void sc_generate_dots(sc_stages *stages, const sc_dots *dots);

#endif
