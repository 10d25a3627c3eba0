/* gradient.c: the reverse walk. Each op's rule builds more graph, which later passes optimize. */
#include "passes/passes.h"

static void accumulate(scull_graph *g, sc_node **sum, sc_node *term) {
    *sum = *sum ? sc_add_keeping_rows(g, *sum, term) : term;
}

static void pass_back(scull_graph *g, sc_node *n, const bool *varies, sc_node **sums) {
    sc_node *dx[SC_MAX_INPUTS] = {0};
    if (!n->op->gradient) {
        sc_refuse(g, SCULL_ERR_UNSUPPORTED,
                  "%s has no gradient, but lies between the loss and a parameter; freeze that "
                  "parameter, or use scull_detach",
                  n->op->name);
        return;
    }
    n->op->gradient(g, n, sums[n->id], dx);
    for (int32_t i = 0; i < n->input_count; i++)
        if (dx[i] && varies[n->in[i]->id])
            accumulate(g, &sums[n->in[i]->id], sc_sum_to(g, dx[i], &n->in[i]->type));
}

void sc_differentiate(scull_graph *g, sc_node *y, sc_node *dy, int64_t slot_count,
                      const bool *wanted, sc_node **gradients) {
    bool *varies = sc_graph_alloc(g, y->id + 1, sizeof(bool)); /* with something wanted */
    sc_node **sums = sc_graph_alloc(g, y->id + 1, sizeof(sc_node *));
    if (sc_failed(g)) return;
    for (int32_t id = 0; id <= y->id; id++) {
        const sc_node *n = g->nodes.items[id];
        if (n->op->kind == SC_VARIABLE)
            varies[id] = sc_slot_of(n) < slot_count && wanted[sc_slot_of(n)];
        for (int32_t i = 0; i < n->input_count && sc_is_float(n->type.dtype); i++)
            varies[id] = varies[id] || varies[n->in[i]->id];
    }
    sums[y->id] = dy;
    g->forward_count = y->id + 1;
    for (int32_t id = y->id; id >= 0 && !sc_failed(g); id--) {
        sc_node *n = g->nodes.items[id];
        if (!sums[id] || !varies[id]) continue;
        if (n->op->kind == SC_VARIABLE)
            accumulate(g, &gradients[sc_slot_of(n)], sums[id]);
        else
            pass_back(g, n, varies, sums);
    }
}
