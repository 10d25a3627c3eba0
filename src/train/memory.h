/* memory.h: the plan for a batch, and how that batch is fitted in --memory. */
#ifndef SC_MEMORY_H
#define SC_MEMORY_H

#include "train/session.h"

/* The plan that takes sc_items_at_a_time of a batch of `batch` items. */
scull_status sc_plan_batch(sc_session *s, sc_data_use use, int64_t batch, scull_plan_info *plan);

/* The model recomputes what it must by itself. Where that is not enough, this lowers
 * sc_items_at_a_time. It says what was chosen, or fails with what would be needed. */
scull_status sc_fit_memory(sc_session *s, sc_data_use use, int64_t batch);

/* Whether the batch is split, or may have been before a resume, in a model whose training that
 * changes: one with a batch norm that is not frozen, or any other op across samples. */
scull_status sc_mixes_items(sc_session *s, bool *does_mix);

static inline double sc_mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

/* The share of --memory that a plan may take; 0 for no limit. */
int64_t sc_plan_limit(const sc_session *s);

#endif
