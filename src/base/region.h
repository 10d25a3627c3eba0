/* region.h: many small allocations that are freed together. */
#ifndef SC_REGION_H
#define SC_REGION_H

#include "base/host.h"

/* Start as {.host = host}. */
typedef struct sc_region {
    const scull_host *host;
    struct sc_region_block *newest;
    size_t used, capacity; /* bytes, of the newest block */
} sc_region;

/* Each returns NULL, with the host's message set, when there is no memory. */
void *sc_region_alloc(sc_region *region, size_t count, size_t size); /* zeroed */
void *sc_region_copy(sc_region *region, const void *items, size_t count, size_t size);
char *sc_region_format(sc_region *region, const char *format, ...) SC_PRINTF(2, 3);

void sc_region_free(sc_region *region);

#endif
