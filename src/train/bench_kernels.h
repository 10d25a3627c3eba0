/* bench_kernels.h: the workload "kernels", or "kernels:elements=N". */
#ifndef SC_BENCH_KERNELS_H
#define SC_BENCH_KERNELS_H

#include "train/session.h"

/* sizes: what follows the colon, or "". */
scull_status sc_bench_kernels(sc_session *s, const char *sizes);

#endif
