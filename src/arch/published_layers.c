#include "arch/published_layers.h"

#include "base/file.h"
#include "graph/ops/ops.h"

scull_value *sc_matrix_named(scull_graph *g, const char *module, int64_t rows, int64_t columns,
                             double deviation) {
    sc_path name = sc_path_format("%s.weight", module);
    sc_node *known = scull_lookup(g, name.chars);
    if (known) return known;
    return scull_parameter(
        g, name.chars,
        scull_normal(g, name.chars, SCULL_F32, 2, (int64_t[]){rows, columns}, 0, deviation));
}

/* With a value for each of x's last axis. */
static sc_node *vector_for(scull_graph *g, const char *module, const char *member, sc_node *x,
                           double initial) {
    sc_path name = sc_path_format("%s.%s", module, member);
    sc_node *known = scull_lookup(g, name.chars);
    int64_t size = scull_extent_of(g, x, -1);
    return known ? known
                 : scull_parameter(g, name.chars, scull_full(g, SCULL_F32, 1, &size, initial));
}

scull_value *sc_add_bias(scull_graph *g, const char *module, scull_value *x, double initial) {
    return scull_add(g, x, vector_for(g, module, "bias", x, initial));
}

scull_value *sc_layer_norm(scull_graph *g, const char *module, scull_value *x, double epsilon,
                           bool has_bias) {
    sc_node *scale = vector_for(g, module, "weight", x, 1);
    x = scull_mul(g, sc_normalize(g, x, true, epsilon), scale);
    return has_bias ? sc_add_bias(g, module, x, 0) : x;
}

scull_value *sc_activated(scull_graph *g, sc_activation activation, scull_value *x) {
    static scull_value *(*const functions[])(scull_graph *,
                                             scull_value *) = {[SC_SILU] = scull_silu,
                                                               [SC_GELU] = scull_gelu,
                                                               [SC_GELU_TANH] = scull_gelu_tanh,
                                                               [SC_RELU] = scull_relu};
    return functions[activation](g, x);
}
