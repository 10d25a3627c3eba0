/* divergence.h: whether training has ruined the model. A step's loss comes before its update, so
 * no step shows what the last one did. */
#ifndef SC_DIVERGENCE_H
#define SC_DIVERGENCE_H

#include "run/setup.h"

/* Whether none of the first few batches has a finite loss. It is not collective, and gives
 * every replica the same answer. False if --memory has no room for an evaluation. */
scull_status sc_has_diverged(const sc_setup *s, sc_split training, bool *has_diverged);

#endif
