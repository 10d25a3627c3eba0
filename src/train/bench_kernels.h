/* bench_kernels.h: the workload "kernels", or "kernels:elements=N". */
#ifndef SC_BENCH_KERNELS_H
#define SC_BENCH_KERNELS_H

#include "train/session.h"

/* sizes: what follows the colon, or "". */
scull_status sc_bench_kernels(sc_session *s, const char *sizes);

/* Sorts the values. count >= 1. */
double sc_median(double *values, int64_t count);

#endif
