/* buckets.h: the few lengths that a data set's samples are padded to, each of which costs a plan.
 */
#ifndef SC_BUCKETS_H
#define SC_BUCKETS_H

#include "data/dataset.h"

enum { SC_LENGTH_STEP = 8 }; /* between the lengths that a bucket may have */

/* How many samples need each multiple of SC_LENGTH_STEP. */
typedef struct sc_length_counts {
    int64_t longest; /* that a sample may be */
    int64_t steps, *samples;
    bool *is_bucket;
} sc_length_counts;

scull_status sc_length_counts_new(sc_region *region, int64_t longest, sc_length_counts *counts);
static inline void sc_count_length(sc_length_counts *counts, int64_t length) {
    counts->samples[sc_ceil_div(length, SC_LENGTH_STEP)]++;
}
/* There is at least one sample. */
void sc_choose_buckets(sc_length_counts *counts, sc_lengths *lengths);

#endif
