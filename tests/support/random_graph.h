/* random_graph.h: seeded random models, trained for a few steps. Needs no cmocka. */
#ifndef TEST_RANDOM_GRAPH_H
#define TEST_RANDOM_GRAPH_H

#include "support/snapshot.h"

typedef struct random_run {
    uint64_t graph_seed, data_seed;
    scull_dtype precision; /* at 16 bits the graph has no kinks, which rounding would cross */
    uint32_t flags;
} random_run;

/* Integer inputs may have any values that are not negative. */
scull_graph *random_graph(scull_context *context, const random_run *run);
/* All that the model shows along the way: outputs, losses, gradients and weights. */
snapshot random_graph_train(scull_context *context, const random_run *run, report *r);

#endif
