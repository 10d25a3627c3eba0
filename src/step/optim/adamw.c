/* adamw.c: Adam with decoupled weight decay, which is added to the direction and so never enters
 * the moving averages. */
#include "step/optim/optim.h"

enum { MEAN, SQUARES };

sc_optimizer_state sc_adam_state(const scull_model_options *options) {
    (void)options;
    return (sc_optimizer_state){{[MEAN] = "exp_avg", [SQUARES] = "exp_avg_sq"}};
}

/* 1 - beta^t, for the update being made. */
static sc_node *bias_correction(scull_graph *g, double beta) {
    sc_node *t = sc_plus(g, sc_updates_made(g), 1);
    return sc_plus(g, scull_neg(g, scull_pow(g, sc_like(g, t, beta), t)), 1);
}

sc_node *sc_adam_direction(const sc_parameter_update *u, sc_node *gradient) {
    scull_graph *g = u->g;
    const double *betas = u->spec->betas;
    scull_dtype dtype = gradient->type.dtype;
    sc_node *mean = sc_update_state(u, MEAN, betas[0], 1 - betas[0], gradient);
    sc_node *squares =
        sc_update_state(u, SQUARES, betas[1], 1 - betas[1], scull_mul(g, gradient, gradient));
    /* (mean / c1) / (sqrt(squares / c2) + epsilon), with the scalars gathered. */
    sc_node *c1 = bias_correction(g, betas[0]);
    sc_node *root_c2 = scull_sqrt(g, bias_correction(g, betas[1]));
    sc_node *gain = scull_cast(g, scull_div(g, c1, root_c2), dtype);
    sc_node *least = scull_cast(g, sc_times(g, c1, u->spec->options.epsilon), dtype);
    sc_node *divisor = scull_add(g, scull_mul(g, scull_sqrt(g, squares), gain), least);
    return scull_div(g, mean, divisor);
}

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    return sc_add_weight_decay(u, sc_adam_direction(u, gradient));
}

const sc_optimizer_type sc_optimizer_adamw = {
    .name = "adamw",
    .learning_rate = 1e-3,
    .epsilon = 1e-8,
    .uses_betas = true,
    .steps_like_adamw = true,
    .state = sc_adam_state,
    .direction = direction,
};
