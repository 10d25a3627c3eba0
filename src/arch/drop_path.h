/* drop_path.h: stochastic depth (Huang et al., 2016). */
#ifndef SC_ARCH_DROP_PATH_H
#define SC_ARCH_DROP_PATH_H

#include "scull/scull.h"

/* Drops a residual branch for whole samples. */
static inline scull_value *sc_drop_path(scull_graph *g, const char *name, scull_value *branch,
                                        double p) {
    scull_dropout_options by_sample = {sizeof by_sample, .axes = (int32_t[]){0}, .axis_count = 1};
    return p > 0 ? scull_dropout(g, name, branch, p, NULL, &by_sample) : branch;
}

#endif
