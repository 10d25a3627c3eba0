/* softmax.c: softmax and its logarithm along ints[0], computed in f32 or wider. */
#include "graph/ops/ops.h"

static int32_t axis_of(const sc_node *n) { return (int32_t)n->attrs.ints[0]; }

sc_softmax_parts sc_softmax_parts_of(scull_graph *g, sc_node *x, int32_t axis) {
    sc_softmax_parts parts;
    x = sc_widen(g, x);
    parts.top = sc_max_over(g, x, 1u << axis);
    parts.shifted = scull_sub(g, x, parts.top);
    parts.powers = scull_exp(g, parts.shifted);
    parts.total = sc_sum_over(g, parts.powers, 1u << axis);
    return parts;
}

static sc_node *softmax_decompose(scull_graph *g, const sc_node *n) {
    sc_softmax_parts parts = sc_softmax_parts_of(g, n->in[0], axis_of(n));
    return scull_cast(g, scull_div(g, parts.powers, parts.total), n->type.dtype);
}

static void softmax_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *y = sc_widen(g, n);
    dy = sc_widen(g, dy);
    sc_node *dot = sc_sum_over(g, scull_mul(g, dy, y), 1u << axis_of(n));
    dx[0] = scull_cast(g, scull_mul(g, y, scull_sub(g, dy, dot)), n->type.dtype);
}

/* The top's own power, 1, is kept out of the sum, so that a result near 0 keeps its digits. */
static sc_node *log_softmax_decompose(scull_graph *g, const sc_node *n) {
    sc_softmax_parts parts = sc_softmax_parts_of(g, n->in[0], axis_of(n));
    sc_node *is_lower = scull_cast(g, parts.shifted, SCULL_BOOL);
    sc_node *tops = scull_cast(g, scull_not(g, is_lower), parts.powers->type.dtype);
    sc_node *rest = sc_sum_over(g, sc_zero_unless(g, is_lower, parts.powers), 1u << axis_of(n));
    rest = scull_add(g, rest, sc_plus(g, sc_sum_over(g, tops, 1u << axis_of(n)), -1));
    return scull_cast(g, scull_sub(g, parts.shifted, scull_log1p(g, rest)), n->type.dtype);
}

static void log_softmax_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dy = sc_widen(g, dy);
    sc_node *total = sc_sum_over(g, dy, 1u << axis_of(n));
    sc_node *taken = scull_mul(g, scull_exp(g, sc_widen(g, n)), total);
    dx[0] = scull_cast(g, scull_sub(g, dy, taken), n->type.dtype);
}

static const sc_op softmax_op = {.name = "softmax",
                                 .shape = sc_float_input,
                                 .gradient = softmax_gradient,
                                 .decompose = softmax_decompose};
static const sc_op log_softmax_op = {.name = "log_softmax",
                                     .shape = sc_float_input,
                                     .gradient = log_softmax_gradient,
                                     .decompose = log_softmax_decompose};

static sc_node *along(scull_graph *g, const sc_op *op, sc_node *x, int32_t axis) {
    x = sc_checked(g, op->name, x);
    return sc_add(g, op, {x}, .attrs.ints = {sc_checked_axis(g, op->name, x, axis)});
}

scull_value *scull_softmax(scull_graph *g, scull_value *x, int32_t axis) {
    return along(g, &softmax_op, x, axis);
}

scull_value *scull_log_softmax(scull_graph *g, scull_value *x, int32_t axis) {
    return along(g, &log_softmax_op, x, axis);
}
