#include "support/digests.h"

#include "support/bf16_cases.h"
#include "support/cases.h"
#include "support/networks.h"
#include "support/quantized_digests.h"
#include "support/random_graph.h"

#include <stdio.h>

static const scull_dtype precisions[] = {SCULL_F32, SCULL_F64, SCULL_F16, SCULL_BF16};
enum { NETWORK_RUNS = NETWORKS * COUNT(precisions), RANDOM_GRAPHS = 24 };

static int graph_count(void) {
    return NETWORK_RUNS + RANDOM_GRAPHS + sc_case_count + bf16_case_count;
}
int digest_count(void) { return graph_count() + quantized_digest_count; }

digest digest_of(int index, scull_context *context, report *r) {
    if (index >= graph_count()) return quantized_digest(index - graph_count(), context);
    digest d;
    scull_dtype precision = precisions[index % COUNT(precisions)];
    if (index < NETWORK_RUNS) {
        const network *n = &networks[index / COUNT(precisions)];
        snprintf(d.name, sizeof d.name, "network %s in %s", n->name, scull_dtype_name(precision));
        d.value = network_digest(n, context, precision, r);
    } else if (index < NETWORK_RUNS + RANDOM_GRAPHS) {
        random_run run = {.graph_seed = (uint64_t)index, .precision = precision};
        snapshot s = random_graph_train(context, &run, r);
        snprintf(d.name, sizeof d.name, "random graph %d in %s", index,
                 scull_dtype_name(precision));
        d.value = snapshot_digest(&s, 0);
        snapshot_free(&s);
    } else {
        int at = index - NETWORK_RUNS - RANDOM_GRAPHS;
        const sc_case *row = at < sc_case_count ? &sc_cases[at] : &bf16_cases[at - sc_case_count];
        snprintf(d.name, sizeof d.name, "case %s", row->name);
        d.value = case_digest(row, context, r);
    }
    return d;
}
