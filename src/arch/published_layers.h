/* published_layers.h: the small layers of published Transformers. Each takes MODULE.weight or
 * MODULE.bias from the graph, and makes one that is not there yet as Transformers would. */
#ifndef SC_ARCH_PUBLISHED_LAYERS_H
#define SC_ARCH_PUBLISHED_LAYERS_H

#include "arch/decoder.h"

#define SC_USUAL_DEVIATION 0.02

scull_value *sc_matrix_named(scull_graph *g, const char *module, int64_t rows, int64_t columns,
                             double deviation);
scull_value *sc_add_bias(scull_graph *g, const char *module, scull_value *x, double initial);
scull_value *sc_layer_norm(scull_graph *g, const char *module, scull_value *x, double epsilon,
                           bool has_bias);
scull_value *sc_activated(scull_graph *g, sc_activation activation, scull_value *x);

#endif
