/* workloads.h: the built-in models at their standard sizes, for when there is no data. */
#ifndef SC_WORKLOADS_H
#define SC_WORKLOADS_H

#include "train/session.h"

/* The setting "model" names a workload, with optional sizes. This makes it name the model, and sets
 * the session's spec, its schema and, unless one is given, the batch. */
scull_status sc_use_workload(sc_session *s);

#endif
