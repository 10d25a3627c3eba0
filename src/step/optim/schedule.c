/* schedule.c: the learning rate of a step, after warm-up and decay. */
#include "step/optim/optim.h"

#include <math.h>

sc_node *sc_scheduled_learning_rate(scull_graph *g, const scull_model_options *options) {
    sc_node *k = sc_updates_made(g), *one = sc_like(g, k, 1), *factor = one;
    double warmup = (double)options->warmup_steps;
    if (options->schedule != SCULL_CONSTANT) {
        double length = (double)sc_max(options->total_steps - options->warmup_steps, 1);
        sc_node *since = sc_plus(g, k, -warmup);
        sc_node *done = scull_minimum(g, scull_div(g, since, sc_like(g, k, length)), one);
        factor = options->schedule == SCULL_LINEAR
                     ? scull_sub(g, one, done)
                     : sc_times(g, sc_plus(g, scull_cos(g, sc_times(g, done, M_PI)), 1), 0.5);
    }
    if (warmup > 0) {
        sc_node *length = sc_like(g, k, warmup), *rising = scull_div(g, sc_plus(g, k, 1), length);
        factor = scull_where(g, scull_less(g, k, length), rising, factor);
    }
    return scull_mul(g, sc_control_variable(g, SC_BASE_LEARNING_RATE), factor);
}
