#include "data/buckets.h"

scull_status sc_length_counts_new(sc_region *region, int64_t longest, sc_length_counts *c) {
    c->longest = longest;
    c->steps = sc_ceil_div(longest, SC_LENGTH_STEP) + 1;
    c->samples = sc_region_alloc(region, (size_t)c->steps, sizeof *c->samples);
    c->is_bucket = sc_region_alloc(region, (size_t)c->steps, sizeof *c->is_bucket);
    return c->samples && c->is_bucket ? SCULL_OK : SCULL_ERR_MEMORY;
}

/* The padded length of all samples together, in steps. */
static int64_t padded_total(const sc_length_counts *c) {
    int64_t total = 0;
    for (int64_t step = c->steps - 1, bucket = step; step > 0; step--) {
        if (c->is_bucket[step]) bucket = step;
        total += bucket * c->samples[step];
    }
    return total;
}

/* After the longest, each is the one that saves most, if that is 2%. */
void sc_choose_buckets(sc_length_counts *c, sc_lengths *lengths) {
    while (!c->samples[c->steps - 1]) c->steps--;
    c->is_bucket[c->steps - 1] = true;
    for (int count = 1; count < SC_MOST_BUCKETS; count++) {
        int64_t least = padded_total(c) * 49 / 50, best = 0;
        for (int64_t step = 1; step < c->steps; step++) {
            if (c->is_bucket[step] || !c->samples[step]) continue;
            c->is_bucket[step] = true;
            int64_t total = padded_total(c);
            c->is_bucket[step] = false;
            if (total < least) least = total, best = step;
        }
        c->is_bucket[best] = true;
    }
    for (int64_t step = 1; step < c->steps; step++)
        if (c->is_bucket[step])
            lengths->buckets[lengths->bucket_count++] = sc_min(step * SC_LENGTH_STEP, c->longest);
}
