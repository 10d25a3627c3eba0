/* adagrad.c: Adagrad, which divides a gradient by the root of the sum of its squares so far. */
#include "step/optim/optim.h"

enum { SQUARES };

static sc_optimizer_state state(const scull_model_options *options) {
    (void)options;
    return (sc_optimizer_state){{[SQUARES] = "sum_sq"}};
}

static bool keeps_rows_sparse(const scull_model_options *options) {
    (void)options;
    return true;
}

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    scull_graph *g = u->g;
    gradient = sc_add_weight_decay(u, gradient);
    sc_node *squares = sc_update_state(u, SQUARES, 1, 1, scull_mul(g, gradient, gradient));
    return scull_div(g, gradient, sc_plus(g, scull_sqrt(g, squares), u->spec->options.epsilon));
}

const sc_optimizer_type sc_optimizer_adagrad = {
    .name = "adagrad",
    .learning_rate = 1e-2,
    .epsilon = 1e-10,
    .state = state,
    .keeps_rows_sparse = keeps_rows_sparse,
    .direction = direction,
};
