/* access.h: what the jobs need of a model beyond scull.h. Mostly that is a weight or a piece of
 * state, a chunk of its elements at a time, so that it can go to or from a file with no whole
 * copy. `index` is within the role. */
#ifndef SC_ACCESS_H
#define SC_ACCESS_H

#include "base/quantized.h"
#include "base/sharding.h"

const scull_host *sc_host_of_model(const scull_model *model);
scull_context *sc_context_of_model(const scull_model *model);

typedef struct sc_chunk {
    scull_role role;
    int64_t index, first, count;
    scull_dtype dtype; /* of `data` */
    void *data;        /* [count] */
} sc_chunk;

/* A weight that is read in the type of its master copy is read from that. Of a quantized
 * one, a chunk is whole blocks, and u8 gives their bytes. */
scull_status sc_read_chunk(scull_model *model, sc_chunk chunk);
/* The caller must write every chunk of the tensor. */
scull_status sc_write_chunk(scull_model *model, sc_chunk chunk);

/* The most of a sharded tensor that one round of messages fetches. */
enum { SC_SHARDED_CHUNK_BYTES = 16 << 20 };
bool sc_is_sharded(const scull_model *model);
bool sc_has_sharded_tables(const scull_model *model);
/* How the replicas share the saving of a tensor. That goes for a trained weight too, though each
 * has all of it. */
sc_sharding sc_sharding_to_save(const scull_model *model, scull_role role, int64_t index);
/* A chunk of this replica's part of that, in the tensor's own type. No other replica is asked. */
scull_status sc_read_own_chunk(scull_model *model, sc_chunk chunk);
/* What a replica keeps of a tensor that is written. It is whole if it keeps any whole copy. */
sc_sharding sc_sharding_to_load(const scull_model *model, scull_role role, int64_t index);
/* A chunk of its part of that, which may be empty. */
scull_status sc_write_own_chunk(scull_model *model, sc_chunk chunk);

/* The type of the weight's master copy, or with none the type that it was declared in. */
scull_dtype sc_master_dtype(const scull_model *model, int64_t index);

/* The blocks that the weight is held in, if any. */
sc_quantized_type sc_quantization_of(const scull_model *model, int64_t index);

/* In a model with adapters: whether matmuls take the weight as [in, out]. */
bool sc_is_in_out_matrix(const scull_model *model, int64_t index);

/* Once the inputs have shapes, with the samples on their first axes: whether, in a batch of that
 * size, one sample's loss may depend on the others. With no loss, the outputs are looked at.
 * is_fixed: the model takes no other size. */
scull_status sc_find_mixing(const scull_model *model, bool training, int64_t batch, bool is_fixed,
                            bool *does_mix);

bool sc_has_several_losses(const scull_model *model);
/* The outputs that scull_backward would give, and nothing else. */
scull_status sc_forward_in_training(scull_model *model);

#endif
