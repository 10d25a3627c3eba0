/* view.c: ops that move no data where strides can express them. */
#include "base/unknowns.h"
#include "graph/ops/ops.h"

#include <inttypes.h>

/* A view of a fill is a fill. A view that keeps the shape changes nothing, if `order_kept`. */
static sc_node *view_simplify(scull_graph *g, const sc_node *n, bool order_kept) {
    sc_node *x = n->in[0];
    if (x->op == &sc_op_fill) return sc_add(g, &sc_op_fill, .attrs = x->attrs, .type = &n->type);
    return order_kept && sc_same_shape(&x->type, &n->type) ? x : NULL;
}

/* ---- reshape ---- */

static void reshape_shape(scull_graph *g, sc_node *n) {
    const scull_operand *from = &n->in[0]->type;
    scull_operand rest = n->type;
    int32_t inferred = -1, inferred_count = 0;
    n->type.dtype = rest.dtype = from->dtype;
    for (int32_t i = 0; i < rest.rank; i++)
        if (rest.shape[i] == SCULL_INFER) rest.shape[inferred = i] = 1, inferred_count++;
    if (inferred_count > 1)
        sc_refuse(g, SCULL_ERR_SHAPE, "reshape: %d dimensions are SCULL_INFER, but only one may be",
                  inferred_count);

    /* An unknown on both sides cancels, so that [batch,4,4] to [batch,-1] is known to give 16. */
    scull_operand have = *from;
    for (int32_t i = 0; i < have.rank; i++)
        for (int32_t j = 0; j < rest.rank && have.shape[i] < 0; j++)
            if (have.shape[i] == rest.shape[j]) have.shape[i] = rest.shape[j] = 1;
    if (!sc_shape_is_known(&have) || !sc_shape_is_known(&rest)) return;

    int64_t elements = sc_elements(&have), placed = sc_elements(&rest);
    if (inferred >= 0 && placed && elements % placed == 0)
        n->type.shape[inferred] = elements / placed;
    else if (inferred >= 0 || elements != placed)
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "reshape: %s cannot become %s; the numbers of elements must be equal",
                  sc_describe(n->in[0]).chars, sc_describe(n).chars);
}

static void reshape_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_reshape_as(g, dy, &n->in[0]->type);
}

static sc_node *reshape_simplify(scull_graph *g, const sc_node *n) {
    if (n->in[0]->op == n->op) return sc_reshape_as(g, n->in[0]->in[0], &n->type);
    return view_simplify(g, n, true);
}

/* Each new axis must lie within a run of old axes that follow one another in memory. */
static bool reshape_view(const sc_node *n, const scull_operand *in, int64_t *strides,
                         int64_t *offset) {
    (void)offset;
    int32_t old = in->rank - 1;
    int64_t left = 1,
            stride = 1; /* the run's dimension that no new axis has taken, and its stride */
    if (sc_elements(in) == 0) old = -1;
    for (int32_t i = n->type.rank - 1; i >= 0; i--) {
        int64_t dim = sc_max(n->type.shape[i], 1);
        for (; left % dim && old >= 0; left *= in->shape[old--]) {
            if (in->shape[old] == 1) continue;
            if (left == 1) stride = in->strides[old];
            if (in->strides[old] != stride * left) return false;
        }
        strides[i] = stride;
        stride *= dim;
        left = sc_max(left / dim, 1);
    }
    return true;
}

static bool reshape_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    const scull_operand *from = &n->in[0]->type;
    for (int32_t i = 0; i < from->rank; i++)
        if (from->shape[i] == n->type.shape[axis] &&
            sc_dim_product(from, 0, i) == sc_dim_product(&n->type, 0, axis))
            axes[0] = i;
    return axes[0] >= 0;
}

const sc_op sc_op_reshape = {.name = "reshape",
                             .commutes = reshape_commutes,
                             .kind = SC_VIEW,
                             .precision = SC_FOLLOWS,
                             .shape = reshape_shape,
                             .gradient = reshape_gradient,
                             .simplify = reshape_simplify,
                             .view = reshape_view};

sc_node *sc_reshape_as(scull_graph *g, sc_node *x, const scull_operand *t) {
    return sc_same_shape(&x->type, t) ? x : sc_add(g, &sc_op_reshape, {x}, .type = t);
}

scull_value *scull_reshape(scull_graph *g, scull_value *x, int32_t rank, const int64_t *shape) {
    x = sc_checked(g, "reshape", x);
    scull_operand type = sc_checked_type(g, "reshape", x->type.dtype, rank, shape, true);
    return sc_reshape_as(g, x, &type);
}

/* An op of its own, since SCULL_INFER is ambiguous beside an empty axis. ints[0] is the axis. */
static void flatten_shape(scull_graph *g, sc_node *n) {
    (void)g;
    int32_t axis = (int32_t)n->attrs.ints[0];
    for (; n->type.rank > axis + 1; n->type.rank--) {
        int64_t *into = &n->type.shape[axis], dim = n->type.shape[n->type.rank - 1];
        *into = *into < 0 || dim < 0 ? SCULL_INFER : *into * dim;
    }
}

static sc_node *flatten_decompose(scull_graph *g, const sc_node *n) {
    return sc_reshape_as(g, n->in[0], &n->type);
}

static const sc_op flatten_op = {.name = "flatten",
                                 .kind = SC_MACRO,
                                 .precision = SC_FOLLOWS,
                                 .shape = flatten_shape,
                                 .decompose = flatten_decompose};

scull_value *scull_flatten(scull_graph *g, scull_value *x, int32_t axis) {
    x = sc_checked(g, "flatten", x);
    return sc_add(g, &flatten_op, {x}, .attrs.ints = {sc_checked_axis(g, "flatten", x, axis)});
}

/* ---- permute: ints is the order ---- */

static void permute_shape(scull_graph *g, sc_node *n) {
    (void)g;
    for (int32_t i = 0; i < n->type.rank; i++)
        n->type.shape[i] = n->in[0]->type.shape[n->attrs.ints[i]];
}

static void permute_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_attributes inverse = {0};
    for (int32_t i = 0; i < n->type.rank; i++) inverse.ints[n->attrs.ints[i]] = i;
    dx[0] = sc_add(g, &sc_op_permute, {dy}, .attrs = inverse);
}

static sc_node *permute_simplify(scull_graph *g, const sc_node *n) {
    sc_node *x = n->in[0];
    sc_attributes both = {0};
    bool order_kept = true;
    for (int32_t i = 0; i < n->type.rank; i++) {
        order_kept = order_kept && n->attrs.ints[i] == i;
        both.ints[i] = x->attrs.ints[n->attrs.ints[i]];
    }
    if (x->op == n->op) return sc_add(g, n->op, {x->in[0]}, .attrs = both);
    return view_simplify(g, n, order_kept);
}

static bool permute_view(const sc_node *n, const scull_operand *in, int64_t *strides,
                         int64_t *offset) {
    (void)offset;
    for (int32_t i = 0; i < in->rank; i++) strides[i] = in->strides[n->attrs.ints[i]];
    return true;
}

static bool permute_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    axes[0] = (int32_t)n->attrs.ints[axis];
    return true;
}

const sc_op sc_op_permute = {.name = "permute",
                             .commutes = permute_commutes,
                             .kind = SC_VIEW,
                             .precision = SC_FOLLOWS,
                             .shape = permute_shape,
                             .gradient = permute_gradient,
                             .simplify = permute_simplify,
                             .view = permute_view};

scull_value *scull_permute(scull_graph *g, scull_value *x, const int32_t *order) {
    x = sc_checked(g, "permute", x);
    if (x->type.rank && !order) return sc_refuse(g, SCULL_ERR_USAGE, "permute: the order is NULL");
    sc_attributes attrs = {0};
    sc_checked_axes(g, "permute", x, x->type.rank, order);
    for (int32_t i = 0; i < x->type.rank; i++)
        attrs.ints[i] = sc_checked_axis(g, "permute", x, order[i]);
    return sc_add(g, &sc_op_permute, {x}, .attrs = attrs);
}

scull_value *scull_transpose(scull_graph *g, scull_value *x, int32_t axis1, int32_t axis2) {
    x = sc_checked(g, "transpose", x);
    axis1 = sc_checked_axis(g, "transpose", x, axis1);
    axis2 = sc_checked_axis(g, "transpose", x, axis2);
    int32_t order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    order[axis1] = axis2;
    order[axis2] = axis1;
    return scull_permute(g, x, order);
}

/* ---- broadcast ---- */

static void broadcast_shape(scull_graph *g, sc_node *n) {
    scull_operand both = n->type;
    n->type.dtype = n->in[0]->type.dtype;
    if (!sc_broadcast_shapes(&both, &n->in[0]->type) || !sc_shapes_fit(&both, &n->type))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "broadcast: %s cannot become %s; counted from the last axis, each dimension must "
                  "be the new one or 1",
                  sc_describe(n->in[0]).chars, sc_describe(n).chars);
}

static void broadcast_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_sum_to(g, dy, &n->in[0]->type);
}

static sc_node *broadcast_simplify(scull_graph *g, const sc_node *n) {
    return view_simplify(g, n, true);
}

static bool broadcast_view(const sc_node *n, const scull_operand *in, int64_t *strides,
                           int64_t *offset) {
    (void)offset;
    for (int32_t i = 0, old = in->rank - n->type.rank; i < n->type.rank; i++, old++)
        strides[i] = old >= 0 && in->shape[old] != 1 ? in->strides[old] : 0;
    return true;
}

static const sc_op broadcast_op = {.name = "broadcast",
                                   .kind = SC_VIEW,
                                   .precision = SC_FOLLOWS,
                                   .shape = broadcast_shape,
                                   .gradient = broadcast_gradient,
                                   .simplify = broadcast_simplify,
                                   .view = broadcast_view};

sc_node *sc_broadcast_to(scull_graph *g, sc_node *x, const scull_operand *t) {
    return sc_same_shape(&x->type, t) ? x : sc_add(g, &broadcast_op, {x}, .type = t);
}

scull_value *scull_broadcast(scull_graph *g, scull_value *x, int32_t rank, const int64_t *shape) {
    x = sc_checked(g, "broadcast", x);
    scull_operand type = sc_checked_type(g, "broadcast", x->type.dtype, rank, shape, false);
    return sc_broadcast_to(g, x, &type);
}

/* ---- slice ---- */

enum { SLICE_AXIS, SLICE_START, SLICE_STOP, SLICE_STEP };

static int64_t slice_bound(const sc_node *n, int which) {
    int64_t dim = n->in[0]->type.shape[n->attrs.ints[SLICE_AXIS]], at = n->attrs.ints[which];
    int64_t lowest = n->attrs.ints[SLICE_STEP] < 0 ? -1 : 0;
    return sc_min(sc_max(at < 0 ? at + dim : at, lowest), dim + lowest);
}

static void slice_shape(scull_graph *g, sc_node *n) {
    (void)g;
    int64_t *dim = &n->type.shape[n->attrs.ints[SLICE_AXIS]], step = n->attrs.ints[SLICE_STEP];
    if (*dim < 0) {
        *dim = SCULL_INFER;
        return;
    }
    int64_t span = slice_bound(n, SLICE_STOP) - slice_bound(n, SLICE_START);
    *dim = sc_max(0, step < 0 ? sc_ceil_div(-span, -step) : sc_ceil_div(span, sc_max(step, 1)));
}

static void slice_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    int32_t axis = (int32_t)n->attrs.ints[SLICE_AXIS];
    int64_t start = slice_bound(n, SLICE_START), count = n->type.shape[axis];
    scull_operand before = n->in[0]->type, after = before;
    if (n->attrs.ints[SLICE_STEP] == 1) {
        before.shape[axis] = start;
        after.shape[axis] -= start + count;
        sc_node *parts[] = {sc_fill(g, &before, 0), dy, NULL};
        parts[2] = sc_fill(g, &after, 0);
        dx[0] = scull_concat(g, 3, parts, axis);
        return;
    }
    sc_node *ids = scull_iota(g, count);
    ids = scull_mul(g, ids, sc_integer(g, n->attrs.ints[SLICE_STEP]));
    ids = scull_add(g, ids, sc_integer(g, start));
    dx[0] = sc_scatter(g, sc_fill(g, &before, 0), ids, dy, axis);
}

static sc_node *slice_simplify(scull_graph *g, const sc_node *n) {
    return view_simplify(g, n, n->attrs.ints[SLICE_STEP] > 0);
}

static bool slice_view(const sc_node *n, const scull_operand *in, int64_t *strides,
                       int64_t *offset) {
    int64_t axis = n->attrs.ints[SLICE_AXIS];
    memcpy(strides, in->strides, sizeof in->strides);
    if (n->type.shape[axis] > 1) strides[axis] *= n->attrs.ints[SLICE_STEP];
    if (sc_elements(&n->type)) *offset += slice_bound(n, SLICE_START) * in->strides[axis];
    return true;
}

static const sc_op slice_op = {.name = "slice",
                               .kind = SC_VIEW,
                               .precision = SC_FOLLOWS,
                               .shape = slice_shape,
                               .gradient = slice_gradient,
                               .simplify = slice_simplify,
                               .view = slice_view};

sc_slice sc_slice_of(const sc_node *n) {
    if (n->op != &slice_op || n->attrs.ints[SLICE_STEP] != 1 || !sc_elements(&n->type))
        return (sc_slice){.axis = -1};
    int32_t axis = (int32_t)n->attrs.ints[SLICE_AXIS];
    return (sc_slice){axis, slice_bound(n, SLICE_START), n->type.shape[axis]};
}

scull_value *scull_slice(scull_graph *g, scull_value *x, int32_t axis, int64_t start, int64_t stop,
                         int64_t step) {
    x = sc_checked(g, "slice", x);
    axis = sc_checked_axis(g, "slice", x, axis);
    if (!step) sc_refuse(g, SCULL_ERR_USAGE, "slice: the step is 0; use 1 for every element");
    for (int i = 0; i < 2 && !sc_failed(g); i++)
        if (sc_is_unknown(i ? stop : start, g->unknowns.count))
            sc_refuse(
                g, SCULL_ERR_SHAPE,
                "slice: the %s is an unknown dimension, but must be a number; for that many rows, "
                "use scull_gather with scull_iota. If you do mean %" PRId64 ", cut in two steps",
                i ? "stop" : "start", i ? stop : start);
    step = sc_min(sc_max(step, -SC_MAX_ELEMENTS), SC_MAX_ELEMENTS);
    return sc_add(g, &slice_op, {x}, .attrs.ints = {axis, start, stop, step});
}

sc_node *sc_reversed(scull_graph *g, sc_node *x, int32_t axis) {
    return scull_slice(g, x, axis, INT64_MAX, INT64_MIN, -1);
}
