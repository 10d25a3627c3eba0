/* precompute.h: the pass over the data that a task may ask for, with the weights that a run begins
 * with. For any other task, each of these does nothing.
 *
 * A run keeps the values, so that a resume need not make them again. For other data it needs those
 * weights, and so it keeps them too if they came from --init, which may change or go. */
#ifndef SC_PRECOMPUTE_H
#define SC_PRECOMPUTE_H

#include "run/setup.h"
#include "weights/base.h"

/* For the data and the test data, while the model has those weights. */
scull_status sc_precompute(const sc_setup *s);
/* The same for a stored run, before the model gets the run's own weights. */
scull_status sc_precompute_for_run(const sc_setup *s);

scull_status sc_keep_precomputed(const sc_setup *s, const char *folder);
/* While the model has them. */
scull_status sc_keep_initial_weights(const sc_setup *s, const char *folder, sc_base_weights *base);

#endif
