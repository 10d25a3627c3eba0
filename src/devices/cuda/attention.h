/* attention.h: attention's two graphs for cuDNN. There `sums` holds the log of each row's sum of
 * powers, the mask has a row for each query, and the gradient's k and v a head for each of q's. */
#ifndef SC_CUDA_ATTENTION_H
#define SC_CUDA_ATTENTION_H

#include "devices/cuda/dnn.h"
#include "devices/generate/attention.h"

/* Writes y and sums. */
void sc_write_attention(sc_dnn_graph *g, const sc_attention *a);
/* Reads those, and writes dq, dk and dv. */
void sc_write_attention_gradient(sc_dnn_graph *g, const sc_attention *a);

#endif
