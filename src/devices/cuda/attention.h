/* attention.h: attention's tensors as cuDNN gets them, and its two graphs. */
#ifndef SC_CUDA_ATTENTION_H
#define SC_CUDA_ATTENTION_H

#include "devices/cuda/dnn.h"

/* Every tensor is [items, heads, positions, width], whatever its strides. */
typedef struct sc_attention {
    sc_placed q, k, v, y;
    sc_placed log_sums; /* f32, of width 1: the log of each row's sum of powers */
    sc_placed mask;     /* [items or 1, heads or 1, positions, key positions] */
    bool is_causal, has_mask;
    float scale;
    /* For the gradient, in which k and v have as many heads as q. */
    sc_placed dy, dq, dk, dv;
    sc_placed dots; /* scratch, like log_sums */
} sc_attention;

/* Writes y and log_sums. */
void sc_write_attention(sc_dnn_graph *g, const sc_attention *a);
/* Reads those, and writes dq, dk and dv. */
void sc_write_attention_gradient(sc_dnn_graph *g, const sc_attention *a);

#endif
