/* norm.c: normalising by a tensor's own statistics. The gradient rules need two sums over x, where
 * differentiating the parts would need four. */
#include "graph/ops/ops.h"

sc_node *sc_inverse_deviation(scull_graph *g, sc_node *variance, double epsilon) {
    sc_node *deviation = scull_sqrt(g, sc_plus(g, variance, epsilon));
    return scull_div(g, sc_like(g, variance, 1), deviation);
}

/* The mean of squares less the squared mean takes one pass, but cancels. Only bf16 has lost more
 * than that already, in its own rounding. */
static sc_node *variance_decompose(scull_graph *g, const sc_node *n) {
    uint32_t axes = (uint32_t)n->attrs.ints[0];
    sc_node *x = sc_widen(g, n->in[0]), *mean = n->in[1];
    bool takes_one_pass = n->in[0]->type.dtype == SCULL_BF16;
    if (!takes_one_pass) x = scull_sub(g, x, mean);
    sc_node *squares = sc_mean_over(g, scull_mul(g, x, x), axes);
    if (!takes_one_pass) return squares;
    return scull_maximum(g, scull_sub(g, squares, scull_mul(g, mean, mean)), sc_like(g, mean, 0));
}

static void variance_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type = n->in[1]->type;
}

static const sc_op variance_op = {.name = "variance",
                                  .kind = SC_MACRO,
                                  .precision = SC_FOLLOWS,
                                  .shape = variance_shape,
                                  .decompose = variance_decompose};

sc_node *sc_variance_over(scull_graph *g, sc_node *x, sc_node *mean, uint32_t axes) {
    return sc_add(g, &variance_op, {x, mean}, .attrs.ints = {axes});
}

/* ---- within each sample; `real` is epsilon ---- */

enum { CENTRES, AXES, GROUPS };

/* With groups, neighbouring channels share their mean. Summing over the pixels first suits an image
 * whose channels are last. */
static sc_node *own_mean(scull_graph *g, const sc_node *n, sc_node *x) {
    int64_t groups = n->attrs.ints[GROUPS];
    uint32_t axes = (uint32_t)n->attrs.ints[AXES];
    sc_node *mean = sc_mean_over(g, x, groups ? axes & ~2u : axes);
    if (!groups) return mean;
    sc_node *grouped = sc_reshape(g, mean, n->type.shape[0], groups, n->type.shape[1] / groups);
    sc_node *shared = sc_broadcast_to(g, sc_mean_over(g, grouped, 1u << 2), &grouped->type);
    return sc_reshape_as(g, shared, &mean->type);
}

static sc_node *normalized(scull_graph *g, const sc_node *n, sc_node **inverse_deviation) {
    sc_node *x = sc_widen(g, n->in[0]);
    if (n->attrs.ints[CENTRES]) x = scull_sub(g, x, own_mean(g, n, x));
    *inverse_deviation = sc_inverse_deviation(g, own_mean(g, n, scull_mul(g, x, x)), n->attrs.real);
    return scull_mul(g, x, *inverse_deviation);
}

static sc_node *normalize_decompose(scull_graph *g, const sc_node *n) {
    sc_node *inverse_deviation;
    return scull_cast(g, normalized(g, n, &inverse_deviation), n->type.dtype);
}

static void normalize_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *inverse_deviation, *y = normalized(g, n, &inverse_deviation),
                                *rest = dy = sc_widen(g, dy);
    if (sc_is_half(n->type.dtype) && !n->attrs.ints[CENTRES]) { /* x is half as much to keep */
        g->repeats = true;
        y = scull_mul(g, sc_widen(g, n->in[0]), inverse_deviation);
        g->repeats = false;
    }
    sc_node *slope = own_mean(g, n, scull_mul(g, dy, y));
    if (n->attrs.ints[CENTRES]) rest = scull_sub(g, dy, own_mean(g, n, dy));
    rest = scull_sub(g, rest, scull_mul(g, y, slope));
    dx[0] = scull_cast(g, scull_mul(g, rest, inverse_deviation), n->type.dtype);
}

static bool normalize_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    axes[0] = axis;
    return !((uint32_t)n->attrs.ints[AXES] >> axis & 1);
}

static const sc_op normalize_op = {.name = "normalize",
                                   .commutes = normalize_commutes,
                                   .gradient = normalize_gradient,
                                   .decompose = normalize_decompose};

sc_node *sc_normalize(scull_graph *g, sc_node *x, bool centres, double epsilon) {
    return sc_add(g, &normalize_op, {x}, .attrs = {{centres, (sc_all_axes(x) + 1) / 2}, epsilon});
}

bool sc_is_rms_norm(const sc_node *n) { return n->op == &normalize_op && !n->attrs.ints[CENTRES]; }

sc_node *sc_normalize_groups(scull_graph *g, sc_node *x, int64_t groups, double epsilon) {
    return sc_add(g, &normalize_op, {x}, .attrs = {{true, sc_all_axes(x) & ~1u, groups}, epsilon});
}

/* ---- over a batch ---- */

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
    if (!sc_elements(&n->type)) dx[SCALE] = dx[BIAS]; /* zeros, where the statistics are NaN */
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
