/* precompute.h: the pass over the data that a task may ask for, with the weights that a run begins
 * with. For any other task, each of these does nothing. */
#ifndef SC_PRECOMPUTE_H
#define SC_PRECOMPUTE_H

#include "run/setup.h"

/* For the data and the test data, while the model has those weights. */
scull_status sc_precompute(const sc_setup *s);
/* The same for a stored run, before the model gets the run's own weights. */
scull_status sc_precompute_for_run(const sc_setup *s);

#endif
