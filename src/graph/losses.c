/* losses.c: what a graph minimises. Several losses become one list, in which each is scaled so that
 * the mean of the list is the weighted sum of their means. A step then knows only one. */
#include "base/float_mode.h"
#include "graph/ops/ops.h"

#include <math.h>

sc_loss_term sc_checked_loss(scull_graph *g, const char *op, sc_node *losses, sc_node *counted) {
    losses = sc_checked(g, op, losses);
    counted = counted ? sc_checked(g, op, counted) : sc_labels_counted(g, losses);
    if (!sc_is_float(losses->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "%s: the losses are %s, but a float type is needed", op,
                  sc_describe(losses).chars);
    if (counted &&
        (counted->type.dtype != SCULL_BOOL || !sc_shapes_fit(&counted->type, &losses->type)))
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: `counted` is %s, but must be a bool shaped as %s", op,
                  sc_describe(counted).chars, sc_describe(losses).chars);
    return (sc_loss_term){losses, counted, .weight = 1};
}

static sc_node *as_list(scull_graph *g, sc_node *x) {
    return x->type.rank ? scull_flatten(g, x, 0) : sc_reshape(g, x, 1);
}

static sc_node *counted_list(scull_graph *g, const sc_loss_term *term) {
    const scull_operand *type = &term->losses->type;
    return as_list(g, term->counted ? term->counted
                                    : scull_full(g, SCULL_BOOL, type->rank, type->shape, 1));
}

static sc_node *count_of(scull_graph *g, sc_node *counted) {
    return scull_cast(g, scull_sum(g, scull_cast(g, counted, SCULL_I64), 0, NULL, false),
                      SCULL_F64);
}

static void join(scull_graph *g) {
    int64_t count = g->loss_terms.count;
    sc_loss_term *terms = g->loss_terms.items;
    sc_node **losses = sc_graph_alloc(g, 2 * count, sizeof(sc_node *));
    if (!losses) return;
    sc_node **counted = losses + count;
    scull_dtype dtype = SCULL_F32;
    for (int64_t i = 0; i < count; i++) {
        counted[i] = counted_list(g, &terms[i]);
        if (terms[i].losses->type.dtype == SCULL_F64) dtype = SCULL_F64;
    }
    g->counted = scull_concat(g, count, counted, 0);
    sc_node *all = count_of(g, g->counted), *one = sc_like(g, all, 1);
    for (int64_t i = 0; i < count; i++) {
        sc_node *own = count_of(g, counted[i]);
        if (!terms[i].ratio) terms[i].ratio = sc_loss_ratio(g, own);
        sc_node *ratio = scull_div(g, all, scull_maximum(g, own, one));
        ratio = scull_where(g, scull_not(g, terms[i].ratio), ratio, terms[i].ratio);
        sc_node *factor = scull_cast(g, sc_times(g, ratio, terms[i].weight), dtype);
        losses[i] = sc_as(g, sc_widen(g, as_list(g, terms[i].losses)), dtype);
        losses[i] = scull_mul(g, losses[i], factor);
    }
    g->losses = scull_concat(g, count, losses, 0);
}

static void add_term(scull_graph *g, sc_loss_term term) {
    if (!SC_APPEND(g, g->loss_terms, term)) return;
    g->losses = term.weight == 1 ? term.losses : sc_times(g, term.losses, term.weight);
    g->counted = term.counted;
    if (g->loss_terms.count > 1) join(g);
}

void scull_minimize(scull_graph *g, scull_value *losses, scull_value *counted) {
    sc_loss_term term = sc_checked_loss(g, "minimize", losses, counted);
    if (!sc_failed(g) && g->losses)
        sc_refuse(g, SCULL_ERR_USAGE,
                  "minimize: the graph has a loss already; give more with scull_add_loss");
    if (!sc_failed(g)) add_term(g, term);
}

void scull_add_loss(scull_graph *g, scull_value *losses, scull_value *counted, double weight) {
    SC_USE_OUR_FLOAT_MODE();
    sc_loss_term term = sc_checked_loss(g, "add_loss", losses, counted);
    term.weight = weight;
    if (!isfinite(weight))
        sc_refuse(g, SCULL_ERR_USAGE, "add_loss: the weight is %g, but must be finite", weight);
    if (!sc_failed(g)) add_term(g, term);
}
