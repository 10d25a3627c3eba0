/* scaling.c: the loss scale: where it enters, how it is taken out and checked, and how it moves. */
#include "nn/step.h"

sc_node *sc_loss_gradient(scull_graph *g, scull_dtype dtype, int64_t count, sc_node *scale) {
    scale = scale ? scull_cast(g, scale, SCULL_F64) : scull_scalar(g, SCULL_F64, 1);
    return scull_cast(g, scull_div(g, scale, sc_like(g, scale, (double)count)), dtype);
}

/* x * 0 is NaN for just those x that are not finite, and a sum keeps it. An input that is not
 * finite gives such a product too, so the products alone need checking. */
sc_scaled sc_scale_and_check(scull_graph *g, sc_node *x, sc_node *scale, scull_dtype dtype) {
    x = sc_widen(g, x);
    if (scale) x = scull_mul(g, x, scull_cast(g, scale, x->type.dtype));
    x = scull_cast(g, x, dtype);
    return (sc_scaled){x, scull_sum(g, sc_times(g, sc_widen(g, x), 0), 0, NULL, false)};
}

sc_node *sc_is_nan(scull_graph *g, sc_node *x) { return scull_not(g, scull_equal(g, x, x)); }

sc_loss_scale sc_next_loss_scale(scull_graph *g, const scull_model_options *options,
                                 sc_loss_scale now, sc_node *is_bad) {
    sc_node *bad_steps = sc_zero_unless(g, is_bad, sc_plus(g, now.bad_steps, 1));
    if (options->loss_scale_every < 0) return (sc_loss_scale){now.scale, now.good_steps, bad_steps};
    sc_node *scale = now.scale, *good_steps = sc_plus(g, now.good_steps, 1);
    sc_node *grows =
        scull_less_equal(g, sc_like(g, good_steps, (double)options->loss_scale_every), good_steps);
    sc_node *grown = sc_times(g, scale, options->loss_scale_growth);
    sc_node *shrunk = sc_times(g, scale, options->loss_scale_backoff);
    scale = scull_where(g, is_bad, shrunk, scull_where(g, grows, grown, scale));
    scale = scull_maximum(g, scale, sc_like(g, scale, options->loss_scale_min));
    scale = scull_minimum(g, scale, sc_like(g, scale, options->loss_scale_max));
    sc_node *counts_on = scull_not(g, scull_maximum(g, is_bad, grows));
    bad_steps = sc_zero_unless(g, scull_less_equal(g, now.scale, scale), bad_steps);
    return (sc_loss_scale){scale, sc_zero_unless(g, counts_on, good_steps), bad_steps};
}
