/* distinct_ids.h: from a list of a sharded table's ids to the distinct ones, by their owners. */
#ifndef SC_DISTINCT_IDS_H
#define SC_DISTINCT_IDS_H

#include <stdint.h>

#define SC_MOST_ROUTED_IDS INT32_MAX

typedef struct sc_id_routing {
    const int64_t *ids; /* [count] */
    int64_t count, height, replicas;
    void *scratch; /* [sc_routing_bytes] */

    int64_t *rows;   /* [count]: within their owners' parts; each owner's as they first come */
    int64_t *starts; /* [replicas + 1]: of each owner's among those */
    int64_t *places; /* [count]: of each id among them; -1 for one outside the table */
} sc_id_routing;

int64_t sc_routing_bytes(int64_t count);
void sc_route_ids(sc_id_routing r);

#endif
