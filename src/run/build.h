/* build.h: a set-up's model: the task's graph, the parameters that are trained, and the optimizer.
 */
#ifndef SC_BUILD_H
#define SC_BUILD_H

#include "run/setup.h"

scull_status sc_build_model(const sc_setup *s, sc_phase phase, scull_model **model);

typedef struct sc_parameter_counts {
    int64_t all, trained;
    int64_t weight_bytes; /* with running statistics */
} sc_parameter_counts;
scull_status sc_count_parameters(scull_model *model, sc_parameter_counts *counts);
/* Refuses a model in which training would change nothing. */
scull_status sc_need_trained_parameters(const sc_setup *s);

#endif
