/* bench.h: the measurements of `scull bench`. Each adds to the call's results. */
#ifndef SC_BENCH_H
#define SC_BENCH_H

#include "run/setup.h"

/* step.c. started_at: by sc_seconds, for the time to the first step. */
scull_status sc_bench_step(const sc_setup *s, double started_at);
/* kernels.c: the workload "kernels", or "kernels:elements=N". sizes: what follows the colon. */
scull_status sc_bench_kernels(const sc_invocation *call, const char *sizes);
/* profile.c: takes more steps on that batch, for the time and speed of each kernel. The model must
 * have taken one already, so that every step runs the same kernels. */
scull_status sc_profile(const sc_setup *s, const sc_batch *batch, double seconds);

static inline double sc_seconds_to_time(const sc_config *config, double usual) {
    return sc_is_set(config, SC_OPTION_SECONDS) ? config->bench.seconds : usual;
}

#endif
