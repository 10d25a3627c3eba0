/* scaling.c: the loss scale: where it enters, how it is taken out and checked, and how it moves. */
#include "step/step.h"

static sc_node *by_way_of(scull_graph *g, sc_node *x, scull_dtype dtype) {
    return scull_cast(g, scull_cast(g, x, dtype), SCULL_F64);
}

/* The 16-bit number nearest to an f64. A cast goes by way of f32, which may round to a tie that is
 * then broken the wrong way, as for 1 / 8283 in f16. So the tie's other end is tried too. */
static sc_node *nearest_half(scull_graph *g, sc_node *x, scull_dtype dtype) {
    sc_node *cast = by_way_of(g, x, dtype), *tie = by_way_of(g, x, SCULL_F32);
    sc_node *other = by_way_of(g, scull_sub(g, sc_times(g, tie, 2), cast), dtype);
    sc_node *is_nearer =
        scull_less(g, scull_abs(g, scull_sub(g, other, x)), scull_abs(g, scull_sub(g, cast, x)));
    return scull_where(g, is_nearer, other, cast);
}

sc_node *sc_loss_gradient(scull_graph *g, scull_dtype dtype, sc_node *count, sc_node *scale) {
    scale = scull_cast(g, scale, SCULL_F64);
    sc_node *factor = scull_div(g, scale, scull_cast(g, count, SCULL_F64));
    return scull_cast(g, sc_is_half(dtype) ? nearest_half(g, factor, dtype) : factor, dtype);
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
