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

sc_rows sc_merge_rows(scull_graph *g, sc_rows rows) {
    sc_node *none = sc_integer(g, -1), *first = sc_add(g, &first_places_op, {rows.ids});
    first = scull_where(g, scull_equal(g, rows.ids, none), none, first);
    sc_node *is_first = scull_equal(g, first, scull_iota(g, rows.ids->type.shape[0]));
    sc_node *ids = scull_where(g, is_first, rows.ids, none);
    sc_node *values = sc_widen(g, rows.values);
    return (sc_rows){ids, sc_scatter_add(g, sc_fill(g, &values->type, 0), first, values, 0)};
}
