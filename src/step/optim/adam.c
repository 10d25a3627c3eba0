/* adam.c: Adam, whose weight decay is a part of the gradient. */
#include "step/optim/optim.h"

static sc_node *direction(const sc_parameter_update *u, sc_node *gradient) {
    return sc_adam_direction(u, sc_add_weight_decay(u, gradient));
}

const sc_optimizer_type sc_optimizer_adam = {
    .name = "adam",
    .learning_rate = 1e-3,
    .epsilon = 1e-8,
    .uses_betas = true,
    .steps_like_adamw = true,
    .state = sc_adam_state,
    .direction = direction,
};
