/* activation.c: activations. Each has a gradient rule of its own, which keeps one tensor alive
 * where differentiating its parts would keep several. */
#include "graph/ops/ops.h"

#include <math.h>

static sc_node *one_minus(scull_graph *g, sc_node *x) { return scull_sub(g, sc_like(g, x, 1), x); }

/* The forward pass has half worked the slope out, so that is kept in place of x. slope_at takes and
 * gives a wide value. */
static sc_node *times_slope(scull_graph *g, sc_node *n, sc_node *dy,
                            sc_node *(*slope_at)(scull_graph *, const sc_node *, sc_node *)) {
    sc_node *slope = scull_cast(g, slope_at(g, n, sc_widen(g, n->in[0])), n->type.dtype);
    slope = sc_widen(g, sc_add(g, &sc_op_kept, {slope}));
    return scull_cast(g, scull_mul(g, sc_widen(g, dy), slope), n->type.dtype);
}

/* ---- relu ---- */

sc_node *sc_where_positive(scull_graph *g, sc_node *test, sc_node *x) {
    return sc_zero_unless(g, scull_less(g, sc_like(g, test, 0), test), x);
}

/* Whether dy is sc_where_positive of a dropout of n, and so is 0 already where n is. */
static bool is_gated_by_dropout(const sc_node *dy, const sc_node *n) {
    if (dy->op->opcode != SCULL_OP_SELECT || !sc_is_filled_with(dy->in[2], 0)) return false;
    const sc_node *test = dy->in[0];
    return test->op->opcode == SCULL_OP_LESS && sc_is_filled_with(test->in[0], 0) &&
           test->in[1]->op == &sc_op_dropout && test->in[1]->in[0] == n;
}

static void relu_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = is_gated_by_dropout(dy, n) ? dy : sc_where_positive(g, n, dy);
}

static sc_node *relu_decompose(scull_graph *g, const sc_node *n) {
    return scull_maximum(g, n->in[0], sc_like(g, n, 0));
}

const sc_op sc_op_relu = {.name = "relu",
                          .precision = SC_FOLLOWS,
                          .commutes = sc_elementwise,
                          .shape = sc_number_input,
                          .gradient = relu_gradient,
                          .decompose = relu_decompose};

scull_value *scull_relu(scull_graph *g, scull_value *x) { return sc_unary(g, &sc_op_relu, x); }

/* ---- sigmoid ---- */

static sc_node *sigmoid_of_minus(scull_graph *g, sc_node *x) {
    sc_node *one = sc_like(g, x, 1);
    return scull_div(g, one, sc_plus(g, scull_exp(g, x), 1));
}

static void sigmoid_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = scull_mul(g, dy, scull_mul(g, n, one_minus(g, n)));
}

static sc_node *sigmoid_decompose(scull_graph *g, const sc_node *n) {
    return scull_cast(g, sigmoid_of_minus(g, scull_neg(g, sc_widen(g, n->in[0]))), n->type.dtype);
}

static const sc_op sigmoid_op = {.name = "sigmoid",
                                 .precision = SC_FOLLOWS,
                                 .commutes = sc_elementwise,
                                 .shape = sc_float_input,
                                 .gradient = sigmoid_gradient,
                                 .decompose = sigmoid_decompose};

scull_value *scull_sigmoid(scull_graph *g, scull_value *x) { return sc_unary(g, &sigmoid_op, x); }

/* ---- x * sigmoid(u(x)): SiLU, and GELU's tanh form, since (1 + tanh(v)) / 2 = sigmoid(2v) ---- */

#define GELU_LINEAR (M_2_SQRTPI * M_SQRT2) /* 2 sqrt(2 / pi) */
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

static const sc_op silu_op;

static sc_node *minus_u(scull_graph *g, const sc_node *n, sc_node *x) {
    if (n->op == &silu_op) return scull_neg(g, x);
    return scull_mul(g, x, sc_plus(g, sc_times(g, scull_mul(g, x, x), -GELU_CUBIC), -GELU_LINEAR));
}

static sc_node *gate(scull_graph *g, const sc_node *n, sc_node *x) {
    return sigmoid_of_minus(g, minus_u(g, n, x));
}

static sc_node *gated_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = sc_widen(g, n->in[0]);
    return scull_cast(g, scull_mul(g, x, gate(g, n, x)), n->type.dtype);
}

/* With s the sigmoid: s + x u'(x) s (1 - s). */
static sc_node *gated_slope(scull_graph *g, const sc_node *n, sc_node *x) {
    sc_node *s = gate(g, n, x), *rise = scull_mul(g, x, scull_sub(g, s, scull_mul(g, s, s)));
    if (n->op != &silu_op)
        rise = scull_mul(g, rise,
                         sc_plus(g, sc_times(g, scull_mul(g, x, x), 3 * GELU_CUBIC), GELU_LINEAR));
    return scull_add(g, rise, s);
}

static void gated_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = times_slope(g, n, dy, gated_slope);
}

static const sc_op silu_op = {.name = "silu",
                              .precision = SC_FOLLOWS,
                              .commutes = sc_elementwise,
                              .shape = sc_float_input,
                              .gradient = gated_gradient,
                              .decompose = gated_decompose};
static const sc_op gelu_tanh_op = {.name = "gelu_tanh",
                                   .precision = SC_FOLLOWS,
                                   .commutes = sc_elementwise,
                                   .shape = sc_float_input,
                                   .gradient = gated_gradient,
                                   .decompose = gated_decompose};

scull_value *scull_silu(scull_graph *g, scull_value *x) { return sc_unary(g, &silu_op, x); }
scull_value *scull_gelu_tanh(scull_graph *g, scull_value *x) {
    return sc_unary(g, &gelu_tanh_op, x);
}

/* ---- GELU ---- */

static sc_node *normal_cdf(scull_graph *g, sc_node *x) {
    return sc_plus(g, sc_times(g, scull_erf(g, sc_times(g, x, M_SQRT1_2)), 0.5), 0.5);
}

static sc_node *gelu_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = sc_widen(g, n->in[0]);
    return scull_cast(g, scull_mul(g, x, normal_cdf(g, x)), n->type.dtype);
}

static sc_node *gelu_slope(scull_graph *g, const sc_node *n, sc_node *x) {
    (void)n;
    sc_node *bell = scull_exp(g, sc_times(g, scull_mul(g, x, x), -0.5));
    sc_node *rise = sc_times(g, scull_mul(g, x, bell), M_2_SQRTPI * M_SQRT1_2 / 2);
    return scull_add(g, rise, normal_cdf(g, x));
}

static void gelu_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = times_slope(g, n, dy, gelu_slope);
}

static const sc_op gelu_op = {.name = "gelu",
                              .precision = SC_FOLLOWS,
                              .commutes = sc_elementwise,
                              .shape = sc_float_input,
                              .gradient = gelu_gradient,
                              .decompose = gelu_decompose};

scull_value *scull_gelu(scull_graph *g, scull_value *x) { return sc_unary(g, &gelu_op, x); }
