/* sgd.c: the step down a gradient, dense or row-sparse, unless a flag says to skip it. */
#include "graph/ops/ops.h"

static sc_node *descend(scull_graph *g, sc_node *p, sc_node *gradient, sc_node *learning_rate) {
    scull_dtype wide = sc_wide(p->type.dtype);
    gradient = scull_cast(g, gradient, wide);
    sc_node *change = scull_mul(g, scull_cast(g, learning_rate, wide), gradient);
    return scull_cast(g, scull_sub(g, scull_cast(g, p, wide), change), p->type.dtype);
}

static sc_node *sgd_decompose(scull_graph *g, const sc_node *n) {
    return scull_where(g, n->in[3], n->in[0], descend(g, n->in[0], n->in[1], n->in[2]));
}

static const sc_op sgd_op = {.name = "sgd", .in_place = true, .decompose = sgd_decompose};

sc_node *sc_sgd(scull_graph *g, sc_node *p, sc_node *gradient, sc_node *learning_rate,
                sc_node *skip) {
    return sc_add(g, &sgd_op, {p, gradient, learning_rate, skip});
}

sc_node *sc_ids_unless(scull_graph *g, sc_node *skip, sc_node *ids) {
    return scull_where(g, skip, sc_integer(g, -1), ids);
}

/* Merging first makes a 16-bit row round once, however often its id comes. */
static sc_node *sparse_sgd_decompose(scull_graph *g, const sc_node *n) {
    sc_node *p = n->in[0];
    sc_rows merged = sc_merge_rows(g, (sc_rows){n->in[1], n->in[2]});
    sc_node *rows = descend(g, sc_gather(g, p, merged.ids, 0), merged.values, n->in[3]);
    return sc_scatter(g, p, sc_ids_unless(g, n->in[4], merged.ids), rows, 0);
}

static const sc_op sparse_sgd_op = {
    .name = "sparse_sgd", .in_place = true, .decompose = sparse_sgd_decompose};

sc_node *sc_sparse_sgd(scull_graph *g, sc_node *p, sc_rows gradient, sc_node *learning_rate,
                       sc_node *skip) {
    return sc_add(g, &sparse_sgd_op, {p, gradient.ids, gradient.values, learning_rate, skip},
                  .attrs.ints = {sc_are_merged(gradient)});
}
