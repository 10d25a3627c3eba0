/* factors.h: how the operands of a product are copied for the tile.
 *
 * Most are held as f32 or f64, one to a word. Those in bf16 are held so too, or in pairs where the
 * processor multiplies those faster. Both ways give the same bits, so each kernel may choose. */
#ifndef SC_FACTORS_H
#define SC_FACTORS_H

#include "devices/cpu/cpu.h"

typedef struct sc_factors {
    const sc_isa *isa;
    scull_dtype dtype; /* of the product */
    bool in_pairs;
} sc_factors;

/* Pairs are only made from memory of which this holds. */
static inline bool sc_has_unit_stride(int64_t row_stride, int64_t column_stride) {
    return row_stride == 1 || column_stride == 1;
}

static inline sc_factors sc_factors_of(const sc_cpu *cpu, scull_dtype dtype, bool may_pair) {
    return (sc_factors){&cpu->isa, dtype, may_pair && dtype == SCULL_BF16 && cpu->isa.pairs};
}

/* The words that hold so many steps of a sum. */
static inline int64_t sc_words(const sc_factors *f, int64_t depth) {
    return (depth + f->in_pairs) >> f->in_pairs;
}

static inline void sc_multiply(const sc_factors *f, const sc_product *p) {
    const sc_tiles *tiles = f->isa->tiles;
    (f->in_pairs ? tiles->multiply_pairs : tiles->multiply[sc_class_of(f->dtype)])(p);
}

/* Each patch's pitch is in words. For pairs, the columns of these two must be adjacent. */
/* [rows][depth], as the tile's a. */
void sc_copy_by_rows(const sc_factors *f, void *to, const void *from, const sc_patch *patch);
/* [depth][rows], likewise. It may write up to the end of a panel. */
void sc_copy_by_steps(const sc_factors *f, void *to, const void *from, const sc_patch *patch);
/* [depth][columns] of that type, as the tile's b. The pitch is between panels. */
void sc_pack_panels(const sc_factors *f, void *panels, const void *from, scull_dtype dtype,
                    const sc_patch *patch);
/* Makes such factors, in place, of f32 panels. */
void sc_narrow_panels(const sc_factors *f, float *panels, int64_t count, int64_t depth,
                      int64_t pitch);

#endif
