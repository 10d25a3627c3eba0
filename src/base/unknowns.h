/* unknowns.h: the negative numbers that stand for unknown extents. */
#ifndef SC_UNKNOWNS_H
#define SC_UNKNOWNS_H

#include <stdint.h>

/* index: among the graph's unknowns. */
static inline int64_t sc_unknown_extent(int64_t index) { return -2 - index; }
static inline int64_t sc_unknown_index(int64_t extent) { return -2 - extent; }

#endif
