/* hoist.c: moves the start of each exchange, and the packing before it, up into the backward pass:
 * to just after the last gradient that it needs. */
#include "graph/ops/exchange.h"
#include "passes/passes.h"

#include <stdlib.h>

typedef struct timed {
    int32_t time; /* the id of the node that it is, or comes after */
    sc_node *node;
} timed;

static int by_time(const void *first, const void *second) {
    const timed *a = first, *b = second;
    return a->time != b->time ? a->time - b->time : a->node->id - b->node->id;
}

void sc_hoist(scull_graph *g, int32_t first, int32_t end) {
    timed *order = sc_graph_alloc(g, end, sizeof *order);
    if (!order) return;
    int32_t earliest = g->forward_count - 1, last_start = earliest;
    for (int32_t id = 0; id < end; id++) {
        sc_node *n = g->nodes.items[id];
        int32_t time = id < first ? id : sc_starts_exchange(n) ? last_start : earliest;
        for (int32_t i = 0; i < n->input_count; i++)
            time = (int32_t)sc_max(time, order[n->in[i]->id].time);
        if (sc_starts_exchange(n)) last_start = time;
        order[id] = (timed){time, n};
    }
    qsort(order, (size_t)end, sizeof *order, by_time);
    for (int32_t id = 0; id < end; id++) (g->nodes.items[id] = order[id].node)->id = id;
    g->optimizes = g->merges = false; /* the table of twins goes by the old ids */
}
