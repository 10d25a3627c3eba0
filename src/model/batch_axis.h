/* batch_axis.h: follows the samples of a batch through a graph of primitives. */
#ifndef SC_BATCH_AXIS_H
#define SC_BATCH_AXIS_H

#include "graph/graph.h"

typedef struct sc_batch_size {
    int64_t samples;
    /* Then a dimension that it divides is taken to be the batch, merged with other axes. */
    bool is_prime;
} sc_batch_size;

typedef enum sc_dependence {
    SC_SHARED,     /* the same for every sample, as a weight is */
    SC_PER_SAMPLE, /* each element depends on one sample */
    SC_MIXED       /* on several, or on a sample's place in the batch; or nothing is known */
} sc_dependence;

typedef struct sc_batch_axis {
    sc_dependence dependence;
    /* Element i along `axis` belongs to the sample i / run % samples. */
    int32_t axis;
    int64_t run;
    /* An index such as arange(N) * T + t is slope * sample + offset, plus a part that does not
     * depend on the sample's place. It can pick each sample's own elements, and nothing else. */
    int64_t slope, offset;
    bool is_false; /* it tests whether such an index is negative */
    /* A hash of the ops and the constants that give it, without shapes. It changes with the batch
     * size just where the value is computed from that size. */
    uint64_t formula;
} sc_batch_axis;

/* axes: [g's nodes], filled in for the nodes before n. */
sc_batch_axis sc_follow_batch_axis(const sc_node *n, const sc_batch_axis *axes, sc_batch_size size);

#endif
