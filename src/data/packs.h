/* packs.h: the micro-batches of samples that are packed, as nn/packing.h lays them out.
 *
 * A data set has few shapes of pack, since each costs a plan. The rest of one is padding. */
#ifndef SC_PACKS_H
#define SC_PACKS_H

#include "data/loader.h"

/* Enough rows for a CPU's products at full speed. More would only take more memory. */
enum { SC_USUAL_PACK_TOKENS = 384 };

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
