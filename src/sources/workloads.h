/* workloads.h: the built-in models at their standard sizes, for when there is no data. */
#ifndef SC_WORKLOADS_H
#define SC_WORKLOADS_H

#include "arch/builtin.h"
#include "config/draft.h"

/* The option "model" names a workload, with optional sizes. This makes it name the model, and gives
 * the workload's batch size as a default. */
scull_status sc_expand_workload(sc_draft *draft);
/* The same, with the optimizer that the benchmark's peers have. */
scull_status sc_expand_timed_workload(sc_draft *draft);

/* The inputs and the target of a model's workload. */
scull_status sc_workload_schema(const sc_model_spec *spec, const sc_config *config,
                                int64_t sequence_length, sc_schema *schema);

#endif
