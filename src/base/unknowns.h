/* unknowns.h: the negative numbers that stand for unknown dimensions. They lie far apart, so that a
 * caller's 2 * h or h + 1 is refused, and not taken for another unknown. */
#ifndef SC_UNKNOWNS_H
#define SC_UNKNOWNS_H

#include <stdbool.h>
#include <stdint.h>

enum { SC_UNKNOWNS_APART = 1009 };

/* index: among the graph's unknowns. */
static inline int64_t sc_unknown_dim(int64_t index) { return -1 - SC_UNKNOWNS_APART * (index + 1); }
static inline int64_t sc_unknown_index(int64_t dim) { return (-1 - dim) / SC_UNKNOWNS_APART - 1; }
/* Whether it stands for one of the first `count`. */
static inline bool sc_is_unknown(int64_t dim, int64_t count) {
    return dim < -1 && (-1 - dim) % SC_UNKNOWNS_APART == 0 && sc_unknown_index(dim) < count;
}

#endif
