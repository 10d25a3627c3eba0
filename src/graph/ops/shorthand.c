/* shorthand.c: small builders that are each a few ops. */
#include "graph/ops/ops.h"

sc_node *sc_as(scull_graph *g, sc_node *x, scull_dtype dtype) {
    return x->type.dtype == dtype ? x : scull_cast(g, x, dtype);
}

sc_node *sc_part_of(scull_graph *g, sc_node *x, int32_t axis, int64_t start, int64_t count) {
    return scull_slice(g, x, axis, start, start + count, 1);
}

sc_node *sc_insert_axis(scull_graph *g, sc_node *x, int32_t axis) {
    int64_t shape[SCULL_MAX_RANK + 1];
    for (int32_t i = 0; i <= x->type.rank; i++)
        shape[i] =
            i == axis || !x->type.rank ? 1 : x->type.shape[i - (i > axis || i == x->type.rank)];
    return scull_reshape(g, x, x->type.rank + 1, shape);
}

sc_node *sc_along(scull_graph *g, sc_node *vector, int32_t axis, int32_t rank) {
    int64_t shape[SCULL_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    shape[axis] = sc_elements(&vector->type);
    return scull_reshape(g, vector, rank, shape);
}

sc_node *sc_pad(scull_graph *g, sc_node *x, int32_t axis, int64_t before, int64_t after,
                sc_node *value) {
    int64_t dim = x->type.shape[axis], count = 0;
    if (before <= 0 && after <= 0)
        return before || after ? sc_part_of(g, x, axis, -before, dim + before + after) : x;
    sc_node *parts[3];
    for (int side = 0; side < 2; side++) {
        scull_operand margin = x->type;
        margin.shape[axis] = side ? after : before;
        if (side) parts[count++] = x;
        if (margin.shape[axis] > 0) parts[count++] = sc_broadcast_to(g, value, &margin);
    }
    return sc_pad(g, scull_concat(g, count, parts, axis), axis, sc_min(before, 0), sc_min(after, 0),
                  value);
}

sc_node *sc_repeat(scull_graph *g, sc_node *x, int32_t axis, int64_t times, bool each_element) {
    if (times == 1 || sc_failed(g)) return x;
    scull_operand type = x->type;
    if (type.rank == SCULL_MAX_RANK) /* no axis is to spare */
        x = sc_reshape(g, x, sc_dim_product(&type, 0, axis), type.shape[axis],
                       sc_dim_product(&type, axis + 1, type.rank));
    int32_t spare = (type.rank == SCULL_MAX_RANK ? 1 : axis) + each_element;
    x = sc_insert_axis(g, x, spare);
    scull_operand copies = x->type;
    copies.shape[spare] = times;
    x = sc_broadcast_to(g, x, &copies);
    if (!sc_failed(g)) type.shape[axis] *= times;
    return sc_reshape_as(g, x, &type);
}

/* At a bound the gradient is 0, as in PyTorch's hard activations. */
sc_node *sc_clamp(scull_graph *g, sc_node *x, double low, double high) {
    sc_node *least = sc_like(g, x, low), *most = sc_like(g, x, high);
    x = scull_where(g, scull_less_equal(g, x, least), least, x);
    return scull_where(g, scull_less_equal(g, most, x), most, x);
}

sc_node *sc_ceil(scull_graph *g, sc_node *x) {
    return scull_neg(g, scull_floor(g, scull_neg(g, x)));
}

/* By halves, so that the gradient needs no division. */
sc_node *sc_product_over(scull_graph *g, sc_node *x, uint32_t axes) {
    for (int32_t axis = 0; axis < x->type.rank; axis++)
        while (axes >> axis & 1 && x->type.shape[axis] != 1 && !sc_failed(g)) {
            int64_t dim = x->type.shape[axis], half = sc_max(sc_ceil_div(dim, 2), 1);
            x = sc_pad(g, x, axis, 0, 2 * half - dim, sc_like(g, x, 1));
            sc_node *first = sc_part_of(g, x, axis, 0, half);
            x = scull_mul(g, first, sc_part_of(g, x, axis, half, half));
        }
    return x;
}

sc_node *sc_from_start(scull_graph *g, sc_node *ids, int64_t dim) {
    ids = sc_checked_integers(g, "indexing", "indices", ids);
    sc_node *moved = scull_add(g, ids, sc_integer(g, dim));
    return scull_where(g, scull_less(g, ids, sc_integer(g, 0)), moved, ids);
}
