/* batch_norm.c: normalising by a batch's own statistics. The rule below needs two sums over x,
 * where differentiating the parts would need four. */
#include "graph/ops/ops.h"

enum { X, MEAN, INVERSE_DEVIATION, SCALE, BIAS };

static sc_node *centred(scull_graph *g, const sc_node *n) {
    return scull_sub(g, sc_widen(g, n->in[X]), n->in[MEAN]);
}

static sc_node *gain(scull_graph *g, const sc_node *n) {
    return scull_mul(g, n->in[INVERSE_DEVIATION], n->in[SCALE]);
}

static sc_node *batch_norm_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = centred(g, n);
    return scull_cast(g, scull_add(g, scull_mul(g, x, gain(g, n)), n->in[BIAS]), n->type.dtype);
}

static void batch_norm_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    uint32_t axes = sc_all_axes(n) & ~2u;
    double share = 1 / (double)sc_max(sc_count_over(&n->type, axes), 1);
    sc_node *x = centred(g, n), *inverse_deviation = n->in[INVERSE_DEVIATION];
    dy = sc_widen(g, dy);
    dx[BIAS] = sc_sum_over(g, dy, axes);
    dx[SCALE] = scull_mul(g, sc_sum_over(g, scull_mul(g, dy, x), axes), inverse_deviation);
    sc_node *slope = sc_times(g, scull_mul(g, dx[SCALE], inverse_deviation), share);
    sc_node *rest = scull_sub(g, dy, sc_times(g, dx[BIAS], share));
    rest = scull_sub(g, rest, scull_mul(g, x, slope));
    dx[X] = scull_cast(g, scull_mul(g, rest, gain(g, n)), n->type.dtype);
}

static const sc_op batch_norm_op = {.name = "batch_norm",
                                    .precision = SC_FOLLOWS,
                                    .gradient = batch_norm_gradient,
                                    .decompose = batch_norm_decompose};

sc_node *sc_batch_norm(scull_graph *g, sc_node *x, sc_node *mean, sc_node *inverse_deviation,
                       sc_node *scale, sc_node *bias) {
    return sc_add(g, &batch_norm_op, {x, mean, inverse_deviation, scale, bias});
}
