/* packs.h: the micro-batches of samples that are packed, as nn/packing.h lays them out.
 *
 * A data set has few shapes of pack, since each costs a plan. The rest of one is padding. */
#ifndef SC_PACKS_H
#define SC_PACKS_H

#include "data/loader.h"

/* Enough rows for a CPU's products at full speed. More would only take more memory. */
enum { SC_USUAL_PACK_TOKENS = 384 };

#define SC_PACKED_REFERENCES                                                                       \
    "references" /* [1, SC_MOST_PACKED_PAIRS]: each one's precomputed value */

/* The tokens that a pair takes in a pack, and its labels. Those that both answers begin with cancel
 * in the loss, and are left out. Each sequence has `lengths` + 1 tokens. */
typedef struct sc_pack_shape {
    int64_t tokens, labels;
} sc_pack_shape;
sc_pack_shape sc_size_of_pair(const uint32_t *const tokens[2], const int64_t lengths[2]);
/* The larger of the two. */
int64_t sc_length_of_pair(const sc_dataset *data, int64_t index);

/* Whether that many samples may need more than one pack. */
bool sc_may_need_packs(const sc_dataset *data, int64_t samples);
/* How many of the batch's samples, from number `first` on, go in one pack. */
int64_t sc_samples_in_pack(const sc_batch *batch, int64_t first);
scull_status sc_write_packed_samples(const sc_batch *batch, scull_model *model, int64_t first,
                                     int64_t count);
/* Gives the inputs the shapes of the largest pack, and no data. `longest`: of a sample. */
scull_status sc_write_packed_shapes(const sc_dataset *data, int64_t micro_batch_size,
                                    int64_t longest, scull_model *model);

#endif
