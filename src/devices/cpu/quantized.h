/* quantized.h: a matrix in blocks, as the b of a product. */
#ifndef SC_CPU_QUANTIZED_H
#define SC_CPU_QUANTIZED_H

#include "devices/cpu/factors.h"

typedef struct sc_quantized_rows {
    sc_quantized_type type;
    int64_t length, stride; /* values in a row, and bytes between rows */
} sc_quantized_rows;

/* Each takes the patch that starts at element `first` of the unpacked matrix, which is row-major.
 * The patch runs along that matrix's rows or down them. */

/* As sc_pack_panels would for the values in the product's type. */
void sc_pack_quantized(const sc_factors *f, void *panels, const uint8_t *blocks,
                       const sc_quantized_rows *rows, int64_t first, const sc_patch *patch);
void sc_look_at_quantized(sc_ahead *ahead, const uint8_t *blocks, const sc_quantized_rows *rows,
                          int64_t first, sc_patch patch);

/* Whole rows, dense and in the product's type. `to` has room for twice as many f32. Gives where
 * they are. */
const void *sc_unpack_rows(const sc_factors *f, float *to, const uint8_t *blocks,
                           const sc_quantized_rows *rows, int64_t count);

#endif
