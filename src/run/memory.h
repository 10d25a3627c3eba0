/* memory.h: the plan for a batch, and how that batch is fitted in --memory. */
#ifndef SC_MEMORY_H
#define SC_MEMORY_H

#include "run/setup.h"

/* The plan that takes a micro-batch of a batch of that size. */
scull_status sc_plan_batch(const sc_setup *s, sc_phase phase, int64_t batch_size,
                           int64_t micro_batch_size, scull_plan_info *plan);

/* The model recomputes what it must by itself. Where that is not enough, this lowers
 * *micro_batch_size. It fails with what would be needed. */
scull_status sc_fit_memory(const sc_setup *s, sc_phase phase, int64_t batch_size,
                           int64_t *micro_batch_size, sc_memory_fit *fit);
/* For a run with no --memory: the value that it needs on this machine; 0 if its step fits. */
scull_status sc_find_memory_limit(const sc_setup *s, int64_t batch_size, int64_t *limit);
/* Says what has been chosen. */
void sc_describe_memory(const sc_setup *s);

/* Whether the batch is split, or may have been before a resume, in a model whose training that
 * changes: one with a batch norm that is not frozen, or any other op across samples. */
scull_status sc_mixes_samples(const sc_setup *s, bool *does_mix);

static inline double sc_mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

/* The part of --memory that a plan may take; 0 for no limit. */
int64_t sc_plan_limit(const sc_config *config);

#endif
