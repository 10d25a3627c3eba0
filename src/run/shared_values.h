/* shared_values.h: the cached gradient (Gao et al., 2021), for a loss that compares the samples of
 * a batch with each other. A first pass gives every sample's SC_SHARED_VALUES, and keeps nothing
 * else. Each micro-batch is then trained with those of all the others, on every replica, as
 * constants. */
#ifndef SC_SHARED_VALUES_H
#define SC_SHARED_VALUES_H

#include "run/setup.h"

/* Start zeroed. For any other loss, each of these does nothing. */
typedef struct sc_shared_values {
    double *all, *others; /* [the whole batch's samples, width] */
    int64_t width;
} sc_shared_values;

/* It must be freed, whatever failed. */
scull_status sc_share_values(const sc_setup *s, const sc_batch *batch, sc_shared_values *values);
/* For the micro-batch of `count` samples from number `first` on. */
scull_status sc_write_other_samples(const sc_setup *s, const sc_batch *batch,
                                    const sc_shared_values *values, int64_t first, int64_t count);
void sc_free_shared_values(const sc_setup *s, sc_shared_values *values);

/* Gives that input its shape, and no data. */
scull_status sc_shape_other_samples(const sc_setup *s, int64_t others);

#endif
