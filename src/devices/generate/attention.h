/* attention.h: attention and its gradient as generated kernels, in CUDA C. They hold no scores in
 * memory, and take any strides. */
#ifndef SC_GENERATE_ATTENTION_H
#define SC_GENERATE_ATTENTION_H

#include "devices/generate/generate.h"

enum { SC_WIDEST_HEAD = 256 };

/* Every tensor is [samples, heads, positions, width], whatever its strides. */
typedef struct sc_attention {
    sc_placed q, k, v, y;
    sc_placed sums; /* f32, of width 1 and dense, with room for a second after it */
    sc_placed mask; /* [samples or 1, heads or 1, positions or 1, key positions or 1] */
    bool is_causal, has_mask;
    bool has_ranges;       /* `mask` is i64 [positions, 4], as for attention_in_ranges */
    bool has_tensor_cores; /* for its type, if that has 16 bits */
    float scale;
    /* For the gradient. dk and dv have as many heads as q. */
    sc_placed dy, dq, dk, dv;
    sc_placed dots; /* scratch, like sums */
} sc_attention;

/* Writes y, each row's highest score in `sums`, and after them the inverse of its sum of powers. */
void sc_generate_attention(sc_stages *stages, const sc_attention *a);
/* Reads those, and writes dq, dk and dv. */
void sc_generate_attention_gradient(sc_stages *stages, const sc_attention *a);

/* The form that sc_generate_attention takes for a single query, if this gives true. */
bool sc_generate_one_query(sc_stages *stages, const sc_attention *a);

#endif
