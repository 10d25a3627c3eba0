/* peaks.h: the most that this machine does on a context's threads, to hold kernels against. */
#ifndef SC_PEAKS_H
#define SC_PEAKS_H

#include "base/pool.h"

typedef struct sc_peaks {
    double gflop_s; /* of fused multiply-adds in f32, on the widest vectors, all in registers */
    double gb_s;    /* read and written by memcpy, far beyond the caches */
} sc_peaks;
scull_status sc_measure_peaks(scull_context *context, sc_peaks *peaks);

/* A new pool with as many threads as the context has; NULL when there is no memory. */
sc_pool *sc_pool_like(scull_context *context);
/* By memcpy, on all of the pool. */
double sc_seconds_to_copy(sc_pool *pool, void *to, const void *from, int64_t bytes);

/* Of timings, which it sorts. count >= 1. */
double sc_median(double *values, int64_t count);

#endif
