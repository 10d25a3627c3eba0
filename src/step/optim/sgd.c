/* sgd.c: stochastic gradient descent, with optional momentum, plain or Nesterov's. */
#include "step/optim/optim.h"

enum { VELOCITY };

static sc_optimizer_state state(const scull_model_options *options) {
    return (sc_optimizer_state){{[VELOCITY] = options->momentum != 0 ? "momentum" : NULL}};
}

static bool keeps_rows_sparse(const scull_model_options *options) { return options->momentum == 0; }

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    const scull_model_options *o = &u->spec->options;
    gradient = sc_add_weight_decay(u, gradient);
    if (o->momentum == 0) return gradient;
    sc_node *velocity = sc_update_state(u, VELOCITY, o->momentum, 1, gradient);
    if (!o->nesterov) return velocity;
    return scull_add(u->g, gradient, sc_times(u->g, velocity, o->momentum));
}

const sc_optimizer_type sc_optimizer_sgd = {
    .name = "sgd",
    .learning_rate = 1e-2,
    .uses_momentum = true,
    .uses_nesterov = true,
    .state = state,
    .keeps_rows_sparse = keeps_rows_sparse,
    .direction = direction,
};
