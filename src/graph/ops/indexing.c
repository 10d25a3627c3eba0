/* indexing.c: joining tensors, and reading or writing them at ids. */
#include "graph/ops/ops.h"

/* ---- concat: ints[0] is the axis ---- */

static void concat_shape(scull_graph *g, sc_node *n) {
    int64_t axis = n->attrs.ints[0], *total = &n->type.shape[axis];
    for (int32_t i = 1; i < n->input_count; i++) {
        scull_operand part = n->in[i]->type;
        int64_t dim = part.shape[axis];
        part.shape[axis] = *total;
        sc_need_equal_types(g, n, n->in[0], n->in[i]);
        if (!sc_shapes_fit(&n->type, &part))
            sc_refuse(g, SCULL_ERR_SHAPE, "concat: it got %s and %s, but only axis %d may differ",
                      sc_describe(n->in[0]).chars, sc_describe(n->in[i]).chars, (int)axis);
        *total = *total < 0 || dim < 0 ? SCULL_INFER : *total + dim;
    }
}

static void concat_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    int32_t axis = (int32_t)n->attrs.ints[0];
    for (int64_t i = 0, start = 0; i < n->input_count; start += n->in[i++]->type.shape[axis])
        dx[i] = scull_slice(g, dy, axis, start, start + n->in[i]->type.shape[axis], 1);
}

/* The value that the parts are slices of, in order, each perhaps reshaped; or NULL. */
static sc_node *cut_from(const sc_node *n) {
    int64_t outer = sc_dim_product(&n->type, 0, (int32_t)n->attrs.ints[0]), end = 0;
    sc_node *whole = NULL;
    for (int32_t i = 0, axis = 0; i < n->input_count; i++) {
        const sc_node *part = n->in[i]->op == &sc_op_reshape ? n->in[i]->in[0] : n->in[i];
        sc_slice slice = sc_slice_of(part);
        if (slice.axis < 0) return NULL;
        if (!i) whole = part->in[0], axis = slice.axis;
        if (part->in[0] != whole || slice.axis != axis || slice.start != end ||
            sc_dim_product(&whole->type, 0, axis) != outer)
            return NULL;
        end += slice.count;
    }
    return whole && sc_elements(&whole->type) == sc_elements(&n->type) ? whole : NULL;
}

static sc_node *concat_simplify(scull_graph *g, const sc_node *n) {
    for (int32_t i = 0; i < n->input_count; i++)
        if (sc_same_shape(&n->in[i]->type, &n->type)) return n->in[i];
    sc_node *whole = cut_from(n);
    return whole ? sc_reshape_as(g, whole, &n->type) : NULL;
}

const sc_op sc_op_concat = {.name = "concat",
                            .precision = SC_MIXES,
                            .shape = concat_shape,
                            .gradient = concat_gradient,
                            .simplify = concat_simplify};

scull_value *scull_concat(scull_graph *g, int64_t count, scull_value *const *parts, int32_t axis) {
    if (count < 1 || !parts)
        return sc_refuse(g, SCULL_ERR_USAGE, "concat: it got no parts, but needs one or more");
    sc_request request = {.op = &sc_op_concat};
    /* A long list becomes a tree. */
    int64_t each = sc_ceil_div(count, SC_MAX_INPUTS);
    for (int64_t first = 0; first < count; first += each)
        request.in[first / each] =
            each == 1 ? sc_checked(g, "concat", parts[first])
                      : scull_concat(g, sc_min(each, count - first), parts + first, axis);
    request.attrs.ints[0] = sc_checked_axis(g, "concat", request.in[0], axis);
    return count == 1 ? request.in[0] : sc_add_request(g, &request);
}

/* The next part of a concat that is not zeros, from input *at, which begins at *start. */
static sc_node *next_part(const sc_node *n, int32_t *at, int64_t *start) {
    for (; *at < n->input_count && sc_is_filled_with(n->in[*at], 0); ++*at)
        *start += n->in[*at]->type.shape[n->attrs.ints[0]];
    return *at < n->input_count ? n->in[*at] : NULL;
}

/* The gradients of the slices of one tensor are such. */
sc_node *sc_interlock(scull_graph *g, sc_node *a, sc_node *b) {
    if (a->op != &sc_op_concat || b->op != &sc_op_concat || a->attrs.ints[0] != b->attrs.ints[0])
        return NULL;
    int32_t axis = (int32_t)a->attrs.ints[0], at[2] = {0, 0}, count = 0;
    int64_t starts[2] = {0, 0}, end = 0;
    sc_node *parts[4 * SC_MAX_INPUTS + 1];
    for (scull_operand gap = a->type;;) {
        sc_node *next[2] = {next_part(a, &at[0], &starts[0]), next_part(b, &at[1], &starts[1])};
        int first = !next[0] || (next[1] && starts[1] < starts[0]);
        gap.shape[axis] = starts[first] - end;
        if (gap.shape[axis] < 0) return NULL;
        if (gap.shape[axis]) parts[count++] = sc_fill(g, &gap, 0);
        if (!next[first]) return count ? scull_concat(g, count, parts, axis) : NULL;
        parts[count++] = next[first];
        end = starts[first] += next[first]->type.shape[axis];
        at[first]++;
    }
}

/* ---- gather and scatter ---- */

enum { AXIS, IDS_ARE_CHECKED, PADDING_ID_PLUS_1 };

static scull_operand gathered_type(scull_graph *g, const sc_node *n) {
    const scull_operand *x = &n->in[0]->type, *ids = &n->in[1]->type;
    scull_operand type = {.dtype = x->dtype};
    if (x->rank - 1 + ids->rank > SCULL_MAX_RANK) {
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: %s at the ids %s would have more than %d axes",
                  n->op->name, sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars,
                  SCULL_MAX_RANK);
        return type;
    }
    for (int32_t i = 0; i < x->rank; i++)
        if (i != n->attrs.ints[AXIS])
            type.shape[type.rank++] = x->shape[i];
        else
            for (int32_t j = 0; j < ids->rank; j++) type.shape[type.rank++] = ids->shape[j];
    return type;
}

static void gather_shape(scull_graph *g, sc_node *n) { n->type = gathered_type(g, n); }

static void scatter_shape(scull_graph *g, sc_node *n) {
    scull_operand wanted = gathered_type(g, n);
    sc_need_equal_types(g, n, n->in[0], n->in[2]);
    if (!sc_shapes_fit(&wanted, &n->in[2]->type))
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: the values are %s, but these ids need %s", n->op->name,
                  sc_describe(n->in[2]).chars, sc_text_of(&wanted).chars);
}

static sc_range_check ids_range(const sc_node *n) {
    if (!n->attrs.ints[IDS_ARE_CHECKED]) return (sc_range_check){0};
    return (sc_range_check){
        .ids = n->in[1], .table = n->in[0], .limit = n->in[0]->type.shape[n->attrs.ints[AXIS]]};
}

static void gather_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *ids = n->in[1];
    if (n->attrs.ints[PADDING_ID_PLUS_1]) {
        sc_node *is_padding =
            scull_equal(g, ids, sc_integer(g, n->attrs.ints[PADDING_ID_PLUS_1] - 1));
        ids = scull_where(g, is_padding, sc_integer(g, -1), ids);
    }
    dx[0] =
        sc_scatter_add(g, sc_fill(g, &n->in[0]->type, 0), ids, dy, (int32_t)n->attrs.ints[AXIS]);
}

static void scatter_add_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = dy;
    dx[2] = sc_gather(g, dy, n->in[1], (int32_t)n->attrs.ints[AXIS]);
}

const sc_op sc_op_gather = {.name = "gather",
                            .precision = SC_FOLLOWS,
                            .shape = gather_shape,
                            .gradient = gather_gradient,
                            .range = ids_range};
static const sc_op scatter_op = {.name = "scatter", .in_place = true, .shape = scatter_shape};
const sc_op sc_op_scatter_add = {.name = "scatter_add",
                                 .in_place = true,
                                 .shape = scatter_shape,
                                 .gradient = scatter_add_gradient,
                                 .range = ids_range};

sc_node *sc_gather(scull_graph *g, sc_node *x, sc_node *ids, int32_t axis) {
    return sc_add(g, &sc_op_gather, {x, ids}, .attrs.ints = {axis});
}

sc_node *sc_scatter(scull_graph *g, sc_node *x, sc_node *ids, sc_node *values, int32_t axis) {
    return sc_add(g, &scatter_op, {x, ids, values}, .attrs.ints = {axis});
}

/* 16-bit values add up in f32, and round once. */
static sc_node *scatter_add(scull_graph *g, sc_node *x, sc_node *ids, sc_node *values, int32_t axis,
                            bool checked) {
    sc_node *start = sc_widen(g, x);
    if (sc_is_filled_with(x, 0)) start = sc_fill(g, &start->type, 0); /* as sc_rows_of expects */
    sc_node *sums = sc_add(g, &sc_op_scatter_add, {start, ids, sc_widen(g, values)},
                           .attrs.ints = {axis, checked});
    return scull_cast(g, sums, x->type.dtype);
}

sc_node *sc_scatter_add(scull_graph *g, sc_node *x, sc_node *ids, sc_node *values, int32_t axis) {
    return scatter_add(g, x, ids, values, axis, false);
}

sc_node *sc_checked_integers(scull_graph *g, const char *op, const char *what, sc_node *ids) {
    ids = sc_checked(g, op, ids);
    if (!sc_is_integer(ids->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE,
                  "%s: the %s are %s, but must be integers; convert them with scull_cast", op, what,
                  sc_describe(ids).chars);
    return scull_cast(g, ids, SCULL_I64);
}

sc_node *sc_look_up_rows(scull_graph *g, sc_node *table, sc_node *ids, int64_t padding_id) {
    ids = sc_checked_integers(g, "embedding", "ids", ids);
    return sc_add(g, &sc_op_gather, {table, ids}, .attrs.ints = {0, true, padding_id + 1});
}

scull_value *scull_gather(scull_graph *g, scull_value *x, scull_value *ids, int32_t axis) {
    x = sc_checked(g, "gather", x);
    ids = sc_checked_integers(g, "gather", "ids", ids);
    return sc_add(g, &sc_op_gather, {x, ids},
                  .attrs.ints = {sc_checked_axis(g, "gather", x, axis), true});
}

scull_value *scull_scatter_add(scull_graph *g, scull_value *x, scull_value *ids,
                               scull_value *values, int32_t axis) {
    x = sc_checked(g, "scatter_add", x);
    ids = sc_checked_integers(g, "scatter_add", "ids", ids);
    values = sc_checked(g, "scatter_add", values);
    if (x->type.dtype == SCULL_BOOL)
        sc_refuse(g, SCULL_ERR_TYPE, "scatter_add: it got %s, but needs numbers; use scull_cast",
                  sc_describe(x).chars);
    return scatter_add(g, x, ids, values, sc_checked_axis(g, "scatter_add", x, axis), true);
}

/* ---- take_along_axis: ints[0] is the axis ---- */

sc_node *sc_place_within(scull_graph *g, sc_node *place, sc_node *ids, int64_t dim) {
    ids = scull_gather(g, scull_iota(g, dim), ids, 0);
    return scull_add(g, scull_mul(g, place, sc_integer(g, dim)), ids);
}

sc_node *sc_places_along(scull_graph *g, const scull_operand *x, sc_node *ids, int32_t axis) {
    sc_node *place = sc_integer(g, 0);
    for (int32_t i = 0; i < x->rank; i++) {
        if (i == axis) {
            place = sc_place_within(g, place, ids, x->shape[i]);
        } else {
            place = scull_mul(g, place, sc_integer(g, x->shape[i]));
            place = scull_add(g, place, sc_index_along(g, &ids->type, i));
        }
    }
    return place;
}

static void take_shape(scull_graph *g, sc_node *n) {
    int64_t axis = n->attrs.ints[AXIS];
    n->type.shape[axis] = n->in[1]->type.shape[axis];
    if (!sc_shapes_fit(&n->type, &n->in[1]->type))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "take_along_axis: it got %s and the ids %s, but only axis %d may differ",
                  sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars, (int)axis);
}

static sc_node *take_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = n->in[0];
    sc_node *places = sc_places_along(g, &x->type, n->in[1], (int32_t)n->attrs.ints[AXIS]);
    return sc_gather(g, sc_reshape(g, x, sc_elements(&x->type)), places, 0);
}

static const sc_op take_op = {.name = "take_along_axis",
                              .kind = SC_COMPOSITE,
                              .shape = take_shape,
                              .decompose = take_decompose};

scull_value *scull_take_along_axis(scull_graph *g, scull_value *x, scull_value *ids, int32_t axis) {
    x = sc_checked(g, "take_along_axis", x);
    ids = sc_checked_integers(g, "take_along_axis", "ids", ids);
    return sc_add(g, &take_op, {x, ids},
                  .attrs.ints = {sc_checked_axis(g, "take_along_axis", x, axis)});
}
