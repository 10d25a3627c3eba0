/* ref.h: the parts of the reference device, with which every other device is compared.
 * It holds each number in 64 bits, sums in f64, and is meant to be right by reading. */
#ifndef SC_REF_H
#define SC_REF_H

#include "base/dtype.h"
#include "base/shape.h"

/* `real` for a float type, else `integer`. All bits zero is 0 in both. */
typedef union sc_number {
    double real;
    int64_t integer;
} sc_number;

static inline sc_number sc_number_load(scull_dtype dtype, const void *element) {
    return sc_is_float(dtype) ? (sc_number){.real = sc_load_real(dtype, element)}
                              : (sc_number){.integer = sc_load_integer(dtype, element)};
}

static inline void sc_number_store(scull_dtype to, void *element, scull_dtype from, sc_number x) {
    if (sc_is_float(from))
        sc_store_real(to, element, x.real);
    else
        sc_store_integer(to, element, x.integer);
}

static inline sc_number sc_number_add(scull_dtype dtype, sc_number a, sc_number b) {
    if (sc_is_float(dtype)) return (sc_number){.real = a.real + b.real};
    return (sc_number){.integer = (int64_t)((uint64_t)a.integer + (uint64_t)b.integer)};
}

void sc_ref_run_program(const scull_kernel *kernel, const scull_memory *operands);

/* An anchor op. Each input is dense and row-major. So is `out`, which starts as zeros and has the
 * shape of the kernel's space. */
typedef void sc_ref_anchor(const scull_kernel *kernel, sc_number *const *in, sc_number *out);

sc_ref_anchor sc_ref_matmul, sc_ref_concat, sc_ref_cumsum, sc_ref_gather, sc_ref_scatter_add,
    sc_ref_scatter, sc_ref_first_places;
sc_ref_anchor sc_ref_unfold, sc_ref_fold, sc_ref_conv, sc_ref_conv_input_gradient,
    sc_ref_conv_weight_gradient, sc_ref_max_pool, sc_ref_max_pool_gradient;

#endif
