/* exchange.h: values on their way between replicas. Each is given by its address, and
 * sc_exchange_await replaces it there. */
#ifndef SC_EXCHANGE_H
#define SC_EXCHANGE_H

#include "graph/ops/ops.h"

typedef struct sc_parcel {
    sc_node **value;
    int64_t request; /* -1 while its bucket is open */
    int64_t start;   /* in the bucket; -1 for one that travels alone */
} sc_parcel;

typedef struct sc_exchange {
    scull_graph *g;
    int64_t replicas, bucket_bytes;
    int64_t replica; /* this one, for sc_exchange_sum_parts */
    sc_parcel *parcels;
    sc_node **requests, **bucket;
    const sc_op *bucket_op;
    int64_t parcel_count, request_count, bucket_count, bucket_elements;
} sc_exchange;

sc_exchange sc_exchange_begin(scull_graph *g, int64_t replicas, int64_t bucket_bytes,
                              int64_t most_values);
/* The sum over the replicas, of f32, f64 or i64. A value as large as a bucket is summed where it
 * lies. Smaller ones are copied into a bucket, which leaves when it is full. */
void sc_exchange_sum(sc_exchange *e, sc_node **x);
/* Likewise, for x [replicas, n], of which each replica gets the sum of its own part, [n]. */
void sc_exchange_sum_parts(sc_exchange *e, sc_node **x);
/* Likewise, for this replica's part [n], which becomes all of them, [replicas, n]. */
void sc_exchange_join_parts(sc_exchange *e, sc_node **x);
/* The open bucket leaves now. */
void sc_exchange_flush(sc_exchange *e);
/* Every replica's, joined along axis 0. */
void sc_exchange_gather(sc_exchange *e, sc_node **x);
/* Every replica's rows, each padded with holes to `capacity`. They count as two values. */
void sc_exchange_rows(sc_exchange *e, sc_rows *rows, int64_t capacity);
/* Each row goes to one replica, as the communicator's planned rows of that number say. x becomes
 * `capacity` rows, of which those after the received ones hold anything. */
void sc_exchange_to_owners(sc_exchange *e, sc_node **x, int64_t number, int64_t capacity);
enum { SC_EXCHANGE_NUMBER = 2 }; /* its place in the kernel's ints */
void sc_exchange_await(sc_exchange *e);

/* x with `filler` after its own rows, if it has fewer. */
sc_node *sc_padded_rows(scull_graph *g, sc_node *x, int64_t rows, double filler);

bool sc_starts_exchange(const sc_node *n);

#endif
