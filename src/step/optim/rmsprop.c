/* rmsprop.c: RMSprop, which divides a gradient by the root of a moving average of its squares. */
#include "step/optim/optim.h"

enum { SQUARES, VELOCITY };

static sc_optimizer_state state(const scull_model_options *options) {
    return (sc_optimizer_state){
        {[SQUARES] = "square_avg", [VELOCITY] = options->momentum != 0 ? "momentum" : NULL}};
}

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    scull_graph *g = u->g;
    const scull_model_options *o = &u->spec->options;
    gradient = sc_add_weight_decay(u, gradient);
    sc_node *squares =
        sc_update_state(u, SQUARES, o->alpha, 1 - o->alpha, scull_mul(g, gradient, gradient));
    sc_node *scaled = scull_div(g, gradient, sc_plus(g, scull_sqrt(g, squares), o->epsilon));
    return o->momentum == 0 ? scaled : sc_update_state(u, VELOCITY, o->momentum, 1, scaled);
}

const sc_optimizer_type sc_optimizer_rmsprop = {
    .name = "rmsprop",
    .learning_rate = 1e-2,
    .epsilon = 1e-8,
    .alpha = 0.99,
    .uses_momentum = true,
    .steps_like_adamw = true,
    .state = state,
    .direction = direction,
};
