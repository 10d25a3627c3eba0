/* reduce.c: sums, means, extremes and running sums. */
#include "graph/ops/ops.h"

static uint32_t axes_of(const sc_node *n) { return (uint32_t)n->attrs.ints[0]; }

uint32_t sc_checked_axes(scull_graph *g, const char *op, const sc_node *x, int64_t count,
                         const int32_t *axes) {
    if (!axes) return sc_all_axes(x);
    uint32_t bits = 0;
    if (count < 0) sc_refuse(g, SCULL_ERR_USAGE, "%s: the number of axes is negative", op);
    for (int64_t i = 0; i < count && !sc_failed(g); i++) {
        uint32_t bit = 1u << sc_checked_axis(g, op, x, axes[i]);
        if (bits & bit)
            sc_refuse(g, SCULL_ERR_SHAPE, "%s: axis %d is named twice; name each once", op,
                      axes[i]);
        bits |= bit;
    }
    return bits;
}

int64_t sc_count_over(const scull_operand *t, uint32_t axes) {
    int64_t count = 1;
    for (int32_t i = 0; i < t->rank; i++)
        if (axes >> i & 1) count *= t->shape[i];
    return count;
}

sc_node *sc_drop_axes(scull_graph *g, sc_node *x, uint32_t axes) {
    scull_operand rest = {.dtype = x->type.dtype};
    for (int32_t i = 0; i < x->type.rank; i++)
        if (!(axes >> i & 1)) rest.shape[rest.rank++] = x->type.shape[i];
    return sc_reshape_as(g, x, &rest);
}

static void reduce_shape(scull_graph *g, sc_node *n) {
    (void)g;
    for (int32_t i = 0; i < n->type.rank; i++)
        if (axes_of(n) >> i & 1) n->type.shape[i] = 1;
}

static void sum_shape(scull_graph *g, sc_node *n) {
    sc_number_input(g, n);
    reduce_shape(g, n);
}

static sc_node *reduce_simplify(scull_graph *g, const sc_node *n) {
    (void)g;
    return sc_same_shape(&n->type, &n->in[0]->type) ? n->in[0] : NULL;
}

static void sum_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_broadcast_to(g, dy, &n->in[0]->type);
}

static void extreme_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *is_extreme = scull_equal(g, n->in[0], n);
    sc_node *ties = sc_sum_over(g, scull_cast(g, is_extreme, n->type.dtype), axes_of(n));
    dx[0] = sc_zero_unless(g, is_extreme, scull_div(g, dy, ties));
}

static const sc_op sum_op = {.name = "sum",
                             .kind = SC_REDUCE,
                             .opcode = SCULL_OP_STORE_SUM,
                             .shape = sum_shape,
                             .gradient = sum_gradient,
                             .simplify = reduce_simplify};
static const sc_op max_op = {.name = "max",
                             .kind = SC_REDUCE,
                             .opcode = SCULL_OP_STORE_MAX,
                             .shape = reduce_shape,
                             .gradient = extreme_gradient,
                             .simplify = reduce_simplify};
static const sc_op min_op = {.name = "min",
                             .kind = SC_REDUCE,
                             .opcode = SCULL_OP_STORE_MIN,
                             .shape = reduce_shape,
                             .gradient = extreme_gradient,
                             .simplify = reduce_simplify};

static void mean_shape(scull_graph *g, sc_node *n) {
    sc_need_float(g, n, n->in[0]);
    reduce_shape(g, n);
}

static sc_node *mean_decompose(scull_graph *g, const sc_node *n) {
    sc_node *sum = sc_sum_over(g, sc_widen(g, n->in[0]), axes_of(n));
    double count = (double)sc_count_over(&n->in[0]->type, axes_of(n));
    return scull_cast(g, scull_div(g, sum, sc_like(g, sum, count)), n->type.dtype);
}

static const sc_op mean_op = {
    .name = "mean", .kind = SC_MACRO, .shape = mean_shape, .decompose = mean_decompose};

/* An extreme is found again by comparing, so it must not be rounded where its input is not. */
static sc_node *over(scull_graph *g, const sc_op *op, sc_node *x, uint32_t axes) {
    if (op->gradient == extreme_gradient && sc_is_half(x->type.dtype))
        return scull_cast(g, over(g, op, sc_widen(g, x), axes), x->type.dtype);
    return sc_add(g, op, {x}, .attrs.ints = {axes});
}

sc_node *sc_sum_over(scull_graph *g, sc_node *x, uint32_t axes) {
    return over(g, &sum_op, x, axes);
}
sc_node *sc_max_over(scull_graph *g, sc_node *x, uint32_t axes) {
    return over(g, &max_op, x, axes);
}
sc_node *sc_min_over(scull_graph *g, sc_node *x, uint32_t axes) {
    return over(g, &min_op, x, axes);
}
sc_node *sc_mean_over(scull_graph *g, sc_node *x, uint32_t axes) {
    return over(g, &mean_op, x, axes);
}

sc_node *sc_sum_to(scull_graph *g, sc_node *x, const scull_operand *t) {
    uint32_t axes = 0;
    for (int32_t i = 0, old = t->rank - x->type.rank; i < x->type.rank; i++, old++)
        if (x->type.shape[i] != (old < 0 ? 1 : t->shape[old])) axes |= 1u << i;
    return sc_reshape_as(g, axes ? sc_sum_over(g, x, axes) : x, t);
}

static sc_node *reduce(scull_graph *g, const sc_op *op, sc_node *x, int32_t count,
                       const int32_t *axes, bool keep) {
    x = sc_checked(g, op->name, x);
    uint32_t bits = sc_checked_axes(g, op->name, x, count, axes);
    return sc_drop_axes(g, over(g, op, x, bits), keep ? 0 : bits);
}

scull_value *scull_sum(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep) {
    return reduce(g, &sum_op, x, count, axes, keep);
}

scull_value *scull_mean(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                        bool keep) {
    return reduce(g, &mean_op, x, count, axes, keep);
}

scull_value *scull_max(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep) {
    return reduce(g, &max_op, x, count, axes, keep);
}

scull_value *scull_min(scull_graph *g, scull_value *x, int32_t count, const int32_t *axes,
                       bool keep) {
    return reduce(g, &min_op, x, count, axes, keep);
}

scull_value *scull_argmax(scull_graph *g, scull_value *x, int32_t axis) {
    x = sc_widen(g, sc_checked(g, "argmax", x));
    axis = sc_checked_axis(g, "argmax", x, axis);
    sc_node *is_top = scull_equal(g, x, sc_max_over(g, x, 1u << axis));
    sc_node *is_nan = scull_not(g, scull_equal(g, x, x));
    sc_node *wins = scull_maximum(g, is_top, is_nan);
    sc_node *index = sc_index_along(g, &x->type, axis);
    sc_node *candidates = scull_where(g, wins, index, sc_integer(g, INT64_MAX));
    return sc_drop_axes(g, sc_min_over(g, candidates, 1u << axis), 1u << axis);
}

static void cumsum_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    int32_t axis = (int32_t)n->attrs.ints[0];
    dx[0] = sc_reversed(g, scull_cumsum(g, sc_reversed(g, dy, axis), axis), axis);
}

static const sc_op cumsum_op = {
    .name = "cumsum", .shape = sc_number_input, .gradient = cumsum_gradient};

scull_value *scull_cumsum(scull_graph *g, scull_value *x, int32_t axis) {
    x = sc_checked(g, "cumsum", x);
    return sc_add(g, &cumsum_op, {x}, .attrs.ints = {sc_checked_axis(g, "cumsum", x, axis)});
}
