#include "arch/text_heads.h"

#include "base/file.h"
#include "base/float_mode.h"
#include "graph/ops/ops.h"

#include <math.h>

scull_value *sc_is_token(scull_graph *g, const sc_text_inputs *inputs) {
    const int64_t *shape = inputs->mask->type.shape;
    return sc_reshape(g, scull_less(g, sc_integer(g, 0), inputs->mask), shape[0], shape[1], 1);
}

scull_value *sc_text_dropout(scull_graph *g, const sc_text_inputs *inputs, const char *place,
                             scull_value *x, double p) {
    if (p == 0) return x;
    return scull_dropout(g, sc_path_format("%s.dropout.%d", place, inputs->index).chars, x, p, NULL,
                         NULL);
}

static sc_node *sum_of_tokens(scull_graph *g, sc_node *x) {
    return scull_sum(g, x, 1, (int32_t[]){1}, false);
}

scull_value *sc_pooled(scull_graph *g, const sc_text_inputs *inputs, sc_pooling pooling,
                       scull_value *hidden) {
    SC_USE_OUR_FLOAT_MODE();
    if (pooling == SC_EACH_TOKEN) return hidden;
    if (pooling == SC_FIRST_TOKEN)
        return sc_drop_axes(g, scull_slice(g, hidden, 1, 0, 1, 1), 1u << 1);
    sc_node *x = sc_widen(g, hidden), *counts = sc_is_token(g, inputs);
    if (pooling == SC_MAX_OF_TOKENS)
        return scull_max(g, scull_where(g, counts, x, sc_like(g, x, -INFINITY)), 1, (int32_t[]){1},
                         false);
    int64_t length = inputs->mask->type.shape[1];
    sc_node *place = sc_plus(g, sc_reshape(g, scull_iota(g, length), length, 1), 1); /* from 1 */
    if (pooling == SC_LAST_TOKEN)
        counts = scull_equal(
            g, place, scull_sum(g, scull_cast(g, counts, SCULL_I64), 1, (int32_t[]){1}, true));
    sc_node *weights = scull_cast(g, counts, SCULL_F32);
    if (pooling == SC_WEIGHTED_MEAN) {
        weights = scull_mul(g, weights, scull_cast(g, place, SCULL_F32));
        x = scull_mul(g, x, weights);
    }
    sc_node *total = scull_maximum(g, sum_of_tokens(g, weights), sc_like(g, weights, 1));
    return scull_div(g, sum_of_tokens(g, sc_zero_unless(g, counts, x)),
                     pooling == SC_SUM_OVER_ROOT ? scull_sqrt(g, total) : total);
}

scull_value *sc_unit_vectors(scull_graph *g, scull_value *x) {
    x = sc_widen(g, x);
    sc_node *square = scull_sum(g, scull_mul(g, x, x), 1, (int32_t[]){-1}, true);
    return scull_div(g, x, scull_sqrt(g, scull_maximum(g, square, sc_like(g, square, 1e-24))));
}

static sc_node *product(scull_graph *g, const char *module, sc_node *x, int64_t out, double scale) {
    sc_node *weights =
        sc_matrix_named(g, module, out, scull_extent_of(g, x, -1), SC_USUAL_DEVIATION * scale);
    return scull_matmul(g, x, sc_flipped(g, weights));
}

scull_value *sc_classifier_logits(scull_graph *g, const sc_classifier_config *c,
                                  const sc_text_inputs *inputs, scull_value *hidden) {
    SC_USE_OUR_FLOAT_MODE();
    sc_node *x = sc_pooled(g, inputs, c->pooling, hidden);
    if (c->dense) {
        x = sc_text_dropout(g, inputs, c->dense, x, c->input_dropout);
        x = product(g, c->dense, x, scull_extent_of(g, x, -1), 1);
        if (c->has_dense_bias) x = sc_add_bias(g, c->dense, x, 0);
        x = c->uses_tanh ? scull_tanh(g, x) : sc_activated(g, c->activation, x);
        if (c->norm) x = sc_layer_norm(g, c->norm, x, c->norm_epsilon, c->has_norm_bias);
    }
    x = sc_text_dropout(g, inputs, c->output, x, c->output_dropout);
    x = product(g, c->output, x, c->outputs, c->deviation);
    return c->has_output_bias ? sc_add_bias(g, c->output, x, c->mean) : x;
}
