/* routes.c: the CPU time that one thread takes for each id of a batch of ctr-large, to find the
 * distinct ones and their owners among 64 replicas. many_gpus.py assumes it. */
#include "model/distinct_ids.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FIELDS = 26, ROWS = 1000000, COUNT = FIELDS * 16384, REPLICAS = 64, CALLS = 25 };

static int64_t ids[COUNT], rows[COUNT], places[COUNT], starts[REPLICAS + 1];

int main(void) {
    void *scratch = malloc((size_t)sc_routing_bytes(COUNT));
    if (!scratch) return 1;
    double least = INFINITY;
    for (int call = 0; call < CALLS; call++) {
        for (int64_t i = 0; i < COUNT; i++)
            ids[i] = i % FIELDS * ROWS + (int64_t)pow(ROWS, drand48());
        clock_t start = clock();
        sc_route_ids((sc_id_routing){ids, COUNT, (int64_t)FIELDS * ROWS, REPLICAS, scratch, rows,
                                     starts, places});
        least = fmin(least, (double)(clock() - start) / CLOCKS_PER_SEC);
    }
    printf("{\"ids\": %d, \"distinct\": %ld, \"ns_an_id\": %.2f}\n", COUNT, (long)starts[REPLICAS],
           1e9 * least / COUNT);
    free(scratch);
    return 0;
}
