/* transformer.h: what a published model shares with scull_multi_head_attention. */
#ifndef SC_NN_TRANSFORMER_H
#define SC_NN_TRANSFORMER_H

#include "graph/ops/ops.h"

/* scull_attention's result in training, with that dropout between its two products, where the fused
 * op has no place for it. qkv have equal heads. The mask is NULL, or a float that leaves each query
 * a key to see. */
sc_node *sc_attention_with_dropout(scull_graph *g, const char *name, sc_node *const qkv[3],
                                   sc_node *mask, double p);

#endif
