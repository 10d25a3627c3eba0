/* rows.c: row-sparse values. They are no kind of their own: one is a scatter-add of rows into
 * zeros. Whoever wants the rows takes them from that node, and the zeros are never made. */
#include "graph/ops/ops.h"

sc_rows sc_rows_of(scull_graph *g, sc_node *x) {
    if (x->op == &sc_op_cast && sc_is_half(x->type.dtype)) x = x->in[0];
    if (x->op != &sc_op_scatter_add || x->attrs.ints[0] != 0 || !sc_is_filled_with(x->in[0], 0))
        return (sc_rows){0};
    scull_operand rows = x->type;
    rows.shape[0] = sc_elements(&x->in[1]->type);
    sc_node *ids = sc_reshape(g, x->in[1], rows.shape[0]);
    return (sc_rows){ids, sc_reshape_as(g, x->in[2], &rows)};
}

sc_node *sc_add_keeping_rows(scull_graph *g, sc_node *a, sc_node *b) {
    sc_rows first = sc_rows_of(g, a), second = sc_rows_of(g, b);
    if (first.ids && second.ids) {
        sc_node *ids = scull_concat(g, 2, (sc_node *[]){first.ids, second.ids}, 0);
        sc_node *values = scull_concat(g, 2, (sc_node *[]){first.values, second.values}, 0);
        return sc_scatter_add(g, sc_fill(g, &a->type, 0), ids, values, 0);
    }
    if (first.ids) return sc_scatter_add(g, b, first.ids, first.values, 0);
    if (second.ids) return sc_scatter_add(g, a, second.ids, second.values, 0);
    sc_node *whole = sc_interlock(g, a, b);
    return whole ? whole : scull_add(g, a, b);
}

static const sc_op first_places_op = {.name = "first_places"};

/* For each id, where it first comes; -1 for -1. */
static sc_node *first_places(scull_graph *g, sc_node *ids) {
    sc_node *none = sc_integer(g, -1), *first = sc_add(g, &first_places_op, {ids});
    return scull_where(g, scull_equal(g, ids, none), none, first);
}

static sc_node *ids_at_first(scull_graph *g, sc_node *ids, sc_node *first) {
    sc_node *is_first = scull_equal(g, first, scull_iota(g, ids->type.shape[0]));
    return scull_where(g, is_first, ids, sc_integer(g, -1));
}

static sc_node *sums_at_first(scull_graph *g, sc_node *values, sc_node *first) {
    values = sc_widen(g, values);
    return sc_scatter_add(g, sc_fill(g, &values->type, 0), first, values, 0);
}

sc_rows sc_merge_rows(scull_graph *g, sc_rows rows) {
    sc_node *first = first_places(g, rows.ids), *ids = ids_at_first(g, rows.ids, first);
    return (sc_rows){ids, sums_at_first(g, rows.values, first)};
}

/* ---- In the order of the ids, on a device that sorts them ---- */

static const sc_op sort_op = {.name = "sort_ids"}, sum_runs_op = {.name = "sum_runs"};

static sc_node *sorted(scull_graph *g, sc_node *ids) {
    scull_operand type = sc_dense(SCULL_I64, 2, (int64_t[]){2, ids->type.shape[0]});
    return sc_add(g, &sort_op, {ids}, .type = &type);
}

static sc_node *merged_ids_decompose(scull_graph *g, const sc_node *n) {
    if (!g->sorts_ids) return ids_at_first(g, n->in[0], first_places(g, n->in[0]));
    sc_node *ids = sc_reshape_as(g, scull_slice(g, sorted(g, n->in[0]), 0, 0, 1, 1), &n->type);
    sc_node *place = scull_iota(g, n->type.shape[0]), *none = sc_integer(g, -1);
    sc_node *before = sc_gather(g, ids, scull_add(g, place, none), 0);
    sc_node *repeats =
        scull_minimum(g, scull_equal(g, ids, before), scull_cast(g, place, SCULL_BOOL));
    return scull_where(g, repeats, none, ids);
}

/* x before any widening of 16 bits, which the kernel does as it reads. */
static sc_node *unwidened(scull_graph *g, sc_node *x) {
    if (x->op == &sc_op_cast && x->type.dtype == SCULL_F32 && sc_is_half(x->in[0]->type.dtype))
        return x->in[0];
    sc_node *inner = x->op->kind == SC_VIEW ? unwidened(g, x->in[0]) : NULL;
    if (!inner || inner == x->in[0]) return x;
    return sc_add(g, x->op, {inner}, .attrs = x->attrs,
                  .type = x->type_requested ? &x->type : NULL);
}

static sc_node *merged_values_decompose(scull_graph *g, const sc_node *n) {
    if (!g->sorts_ids) return sums_at_first(g, n->in[1], first_places(g, n->in[0]));
    return sc_add(g, &sum_runs_op, {sorted(g, n->in[0]), unwidened(g, n->in[1])}, .type = &n->type);
}

static const sc_op merged_ids_op = {.name = "merged_ids", .decompose = merged_ids_decompose},
                   merged_values_op = {.name = "merged_values",
                                       .decompose = merged_values_decompose};

sc_rows sc_merge_rows_anyhow(scull_graph *g, sc_rows rows) {
    sc_node *ids = sc_add(g, &merged_ids_op, {rows.ids}), *values = sc_widen(g, rows.values);
    return (sc_rows){ids, sc_add(g, &merged_values_op, {rows.ids, values}, .type = &values->type)};
}

bool sc_are_merged(sc_rows rows) { return rows.ids->op == &merged_ids_op; }
