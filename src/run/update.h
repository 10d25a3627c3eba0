/* update.h: one training step on a batch. */
#ifndef SC_UPDATE_H
#define SC_UPDATE_H

#include "run/setup.h"

/* On the replica's shard, with gradient accumulation if that is larger than a micro-batch.
 * `result` may be NULL. */
scull_status sc_update(const sc_setup *s, const sc_batch *batch, scull_result *result);
/* Whether a replica's batch may be several micro-batches. */
bool sc_accumulates(const sc_setup *s, int64_t batch_size, int64_t micro_batch_size);

/* For this replica's shards of the training data, in the file's order and with no end yet. */
sc_loader_options sc_training_loader_options(const sc_setup *s);
/* Opens such a loader of batch 0 alone. */
scull_status sc_load_first_batch(const sc_setup *s, sc_loader *loader);

#endif
