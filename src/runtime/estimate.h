/* estimate.h: has the device `cpu` time its tasks as if it had more threads. */
#ifndef SC_ESTIMATE_H
#define SC_ESTIMATE_H

#include "base/pool.h"

bool sc_is_cpu(const scull_context *context);
/* Between these, one thread runs each task, and `estimate` adds up what the others would save. */
void sc_start_estimating(scull_context *context, sc_pool_estimate *estimate, int threads);
void sc_stop_estimating(scull_context *context);

#endif
