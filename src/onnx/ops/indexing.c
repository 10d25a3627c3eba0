/* indexing.c: reading and writing at indices. All come down to the rows of one flat axis. */
#include "onnx/translate.h"

static sc_node *gather(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0], *ids = c->in[1];
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", 0), x->type.rank);
    int64_t dim = x->type.shape[axis], id = ids->attrs.ints[0];
    if (c->node->has_padding_row && !axis && c->node->padding_row < dim)
        return sc_look_up_rows(g, x, sc_from_start(g, ids, dim), c->node->padding_row);
    if (ids->op == &sc_op_fill && sc_is_integer(ids->type.dtype) && !ids->type.rank && id >= -dim &&
        id < dim)
        return sc_drop_axes(g, sc_part_of(g, x, axis, id < 0 ? id + dim : id, 1), 1u << axis);
    return scull_gather(g, x, sc_from_start(g, ids, dim), axis);
}

/* The data as [rows, width], the row for each index, and the shape of what those rows hold. */
typedef struct places {
    sc_node *rows, *ids;
    scull_operand shape;
} places;

enum { ELEMENTS, SLICES };

static places element_places(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type, *ids = &c->in[1]->type;
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", 0), x->rank);
    for (int32_t i = 0; i < x->rank; i++)
        sc_onnx_need(c, ids->rank == x->rank && (i == axis || ids->shape[i] <= x->shape[i]),
                     "its indices, %s, do not fit %s", sc_text_of(ids).chars, sc_text_of(x).chars);
    sc_node *place = sc_places_along(g, x, sc_from_start(g, c->in[1], x->shape[axis]), axis);
    return (places){sc_reshape(g, c->in[0], sc_elements(x), 1), place, *ids};
}

static places slice_places(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type, *ids = &c->in[1]->type;
    int32_t last = ids->rank - 1;
    int64_t batch = sc_onnx_int(c, "batch_dims", 0), depth = last < 0 ? 0 : ids->shape[last];
    if (!sc_onnx_need(c,
                      batch >= 0 && batch <= last && batch + depth <= x->rank &&
                          last + x->rank - batch - depth <= SCULL_MAX_RANK &&
                          !memcmp(x->shape, ids->shape, (size_t)batch * sizeof *x->shape),
                      "its indices, %s, do not fit %s", sc_text_of(ids).chars, sc_text_of(x).chars))
        return (places){c->in[0], c->in[1], *x};
    int32_t end = (int32_t)(batch + depth);
    scull_operand shape = *ids, samples = *ids;
    for (int32_t i = (int32_t)batch; i <= last; i++) samples.shape[i] = 1;
    sc_node *place = sc_reshape_as(g, scull_iota(g, sc_elements(&samples)), &samples);
    shape.shape[last] = 1;
    place = sc_broadcast_to(g, place, &shape);
    for (int64_t i = 0; i < depth; i++) {
        sc_node *own = sc_from_start(g, sc_part_of(g, c->in[1], last, i, 1), x->shape[batch + i]);
        place = sc_place_within(g, place, own, x->shape[batch + i]);
    }
    shape.rank--;
    for (int32_t i = end; i < x->rank; i++) shape.shape[shape.rank++] = x->shape[i];
    return (places){
        sc_reshape(g, c->in[0], sc_dim_product(x, 0, end), sc_dim_product(x, end, x->rank)), place,
        shape};
}

static places places_of(scull_graph *g, sc_onnx_call *c) {
    places at = (c->op->variant == ELEMENTS ? element_places : slice_places)(g, c);
    at.ids = sc_reshape(g, at.ids, sc_elements(&at.ids->type));
    return at;
}

static sc_node *gather_at(scull_graph *g, sc_onnx_call *c) {
    places at = places_of(g, c);
    return sc_reshape_as(g, sc_gather(g, at.rows, at.ids, 0), &at.shape);
}

enum { NONE, ADD, MUL, MAX, MIN, MEAN };
#define REDUCTIONS "none|add|mul|max|min|mean"

/* Each row's last update, or else the row of `rest`. */
static sc_node *replaced(scull_graph *g, sc_node *rest, sc_node *ids, sc_node *updates) {
    int64_t count = ids->type.shape[0];
    sc_node *backwards = sc_reversed(g, ids, 0);
    sc_node *numbers = sc_reversed(g, scull_iota(g, count), 0);
    sc_node *once = sc_merge_rows(g, (sc_rows){backwards, numbers}).ids;
    sc_node *source = scull_full(g, SCULL_I64, 1, rest->type.shape, -1);
    source = sc_scatter(g, source, once, numbers, 0);
    sc_node *is_kept = sc_insert_axis(g, scull_less(g, source, sc_integer(g, 0)), 1);
    return scull_where(g, is_kept, rest, sc_gather(g, updates, source, 0));
}

/* For each update, its row with all that row's updates combined into it. */
static sc_node *combined(scull_graph *g, const places *at, sc_node *updates, int reduction) {
    sc_node *old = sc_gather(g, at->rows, at->ids, 0), *own = sc_along(g, at->ids, 0, 3);
    sc_node *is_same = scull_equal(g, own, sc_along(g, at->ids, 1, 3));
    bool are_bools = old->type.dtype == SCULL_BOOL;
    if (are_bools) reduction = reduction == MUL ? MIN : reduction == ADD ? MAX : reduction;
    sc_node *neutral = reduction == MUL ? sc_like(g, old, 1) : sc_insert_axis(g, old, 1);
    sc_node *all = scull_where(g, is_same, sc_insert_axis(g, updates, 0), neutral);
    all = (reduction == MUL   ? sc_product_over
           : reduction == MAX ? sc_max_over
                              : sc_min_over)(g, all, 1u << 1);
    return (reduction == MUL   ? scull_mul
            : reduction == MAX ? scull_maximum
                               : scull_minimum)(g, old, sc_drop_axes(g, all, 1u << 1));
}

/* Of each row and its updates. Integers round down. */
static sc_node *averaged(scull_graph *g, const places *at, sc_node *updates) {
    scull_dtype wide = sc_is_float(updates->type.dtype) ? SCULL_F64 : SCULL_I64;
    sc_node *rows = sc_as(g, at->rows, wide), *ones = sc_fill(g, &rows->type, 1);
    updates = sc_as(g, updates, wide);
    sc_node *counts = sc_scatter_add(g, ones, at->ids, sc_fill(g, &updates->type, 1), 0);
    sc_node *sums = sc_scatter_add(g, rows, at->ids, updates, 0),
            *means = scull_div(g, sums, counts);
    if (wide == SCULL_I64)
        means =
            scull_sub(g, means, sc_as(g, scull_less(g, sums, scull_mul(g, means, counts)), wide));
    return sc_as(g, means, at->rows->type.dtype);
}

static sc_node *scatter_at(scull_graph *g, sc_onnx_call *c) {
    places at = places_of(g, c);
    int reduction = sc_index_in(REDUCTIONS, sc_onnx_text(c, "reduction", "none"));
    at.shape.dtype = c->in[0]->type.dtype;
    if (!sc_onnx_need(
            c, sc_same_shape(&at.shape, &c->in[2]->type) && at.shape.dtype == c->in[2]->type.dtype,
            "its updates are %s, but its indices need %s", sc_text_of(&c->in[2]->type).chars,
            sc_text_of(&at.shape).chars) ||
        !sc_elements(&at.shape))
        return c->in[0];
    sc_node *updates = sc_reshape(g, c->in[2], at.ids->type.shape[0], at.rows->type.shape[1]);
    if (reduction == ADD && at.shape.dtype != SCULL_BOOL)
        return sc_reshape_as(g, sc_scatter_add(g, at.rows, at.ids, updates, 0), &c->in[0]->type);
    if (reduction == MEAN) return sc_reshape_as(g, averaged(g, &at, updates), &c->in[0]->type);
    if (reduction != NONE) updates = combined(g, &at, updates, reduction);
    return sc_reshape_as(g, replaced(g, at.rows, at.ids, updates), &c->in[0]->type);
}

static sc_node *one_hot(scull_graph *g, sc_onnx_call *c) {
    int64_t depth = sc_real_to_integer(sc_onnx_element(c, 1, 0));
    int32_t rank = c->in[0]->type.rank + 1,
            axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", -1), rank);
    if (!sc_onnx_need(c, depth > 0 && rank <= SCULL_MAX_RANK && sc_elements(&c->in[2]->type) == 2,
                      "it needs a depth above 0, two values, and at most %d axes in its result",
                      SCULL_MAX_RANK))
        return sc_onnx_failed(c);
    sc_node *ids = sc_insert_axis(g, sc_from_start(g, sc_as(g, c->in[0], SCULL_I64), depth), axis);
    sc_node *is_hot = scull_equal(g, ids, sc_along(g, scull_iota(g, depth), axis, rank));
    sc_node *values = sc_reshape(g, c->in[2], 2), *off = sc_part_of(g, values, 0, 0, 1);
    return scull_where(g, is_hot, sc_part_of(g, values, 0, 1, 1), off);
}

const sc_onnx_op sc_onnx_indexing[] = {
    {"Gather", 2, 2, "axis", .rule = gather},
    {"GatherElements", 2, 2, "axis", .rule = gather_at, .variant = ELEMENTS},
    {"GatherND", 2, 2, "batch_dims", .rule = gather_at, .variant = SLICES},
    {"ScatterElements", 3, 3, "axis,reduction=" REDUCTIONS, .rule = scatter_at,
     .variant = ELEMENTS},
    {"ScatterND", 3, 3, "reduction=" REDUCTIONS, .rule = scatter_at, .variant = SLICES},
    {"OneHot", 3, 3, "axis", .rule = one_hot},
    {0}};
