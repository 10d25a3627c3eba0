/* pool.c: the maximum and the mean of each window. */
#include "graph/ops/ops.h"

#include <math.h>

enum { TAP_AXES = 1 << 2 | 1 << 3 }; /* of unfolded patches */

static sc_node *max_pool_decompose(scull_graph *g, const sc_node *n) {
    sc_node *patches = sc_unfold(g, n->in[0], &n->attrs, -INFINITY);
    return sc_drop_axes(g, sc_max_over(g, patches, TAP_AXES), TAP_AXES);
}

static sc_node *max_pool_gradient_decompose(scull_graph *g, const sc_node *n) {
    const int64_t *out = n->in[1]->type.shape;
    sc_node *patches = sc_unfold(g, n->in[0], &n->attrs, -INFINITY);
    scull_operand unfolded = patches->type;
    patches =
        sc_reshape(g, patches, out[0], out[1], sc_dim_product(&unfolded, 2, 4), out[2], out[3]);
    sc_node *winner = sc_reshape(g, scull_argmax(g, patches, 2), out[0], out[1], 1, out[2], out[3]);
    sc_node *won = scull_equal(g, sc_index_along(g, &patches->type, 2), winner);
    sc_node *routed = sc_zero_unless(g, won, sc_reshape_as(g, n->in[1], &winner->type));
    return sc_fold(g, sc_reshape_as(g, routed, &unfolded), &n->attrs, &n->type);
}

static const sc_op max_pool_gradient_op = {.name = "max_pool_gradient",
                                           .decompose = max_pool_gradient_decompose};

static void max_pool_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_add(g, &max_pool_gradient_op, {n->in[0], dy}, .attrs = n->attrs);
}

static const sc_op max_pool_op = {.name = "max_pool",
                                  .precision = SC_FOLLOWS,
                                  .shape = sc_window_shape,
                                  .gradient = max_pool_gradient,
                                  .decompose = max_pool_decompose};

static sc_node *average_pool_decompose(scull_graph *g, const sc_node *n) {
    return sc_drop_axes(g, sc_mean_over(g, sc_unfold(g, n->in[0], &n->attrs, 0), TAP_AXES),
                        TAP_AXES);
}

static const sc_op average_pool_op = {.name = "average_pool",
                                      .kind = SC_MACRO,
                                      .precision = SC_FOLLOWS,
                                      .shape = sc_window_shape,
                                      .decompose = average_pool_decompose};

static sc_node *pool(scull_graph *g, const sc_op *op, sc_node *x, const scull_window *window) {
    x = sc_checked(g, op->name, x);
    return sc_add(g, op, {x}, .attrs = sc_checked_window(g, op->name, window, NULL));
}

scull_value *scull_max_pool(scull_graph *g, scull_value *x, const scull_window *window) {
    return pool(g, &max_pool_op, x, window);
}

scull_value *scull_average_pool(scull_graph *g, scull_value *x, const scull_window *window) {
    return pool(g, &average_pool_op, x, window);
}
