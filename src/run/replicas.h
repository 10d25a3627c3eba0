/* replicas.h: what the replicas of a job agree on among themselves. With one, each does nothing. */
#ifndef SC_REPLICAS_H
#define SC_REPLICAS_H

#include "run/setup.h"

/* Refuses, by name, what differs between them: an option, the data, the step or the weights. */
scull_status sc_compare_replicas(const sc_setup *s, int64_t step);
/* Refuses weights that differ. `when` ends the message. */
scull_status sc_compare_weights(const sc_setup *s, const char *when);
scull_status sc_are_replicas_alike(const sc_setup *s, int64_t value, bool *are_alike);
/* Sets each replica's choice to the first one's. */
scull_status sc_follow_first_replica(const sc_setup *s, bool *choice);
scull_status sc_copy_from_first_replica(const sc_setup *s, void *bytes, int64_t size);
/* A sharded run is saved by all together. So between steps they follow the first in whether to
 * save, and give SCULL_ERR_CANCELLED if any has been asked to stop. */
scull_status sc_agree_between_steps(const sc_setup *s, bool *saves);

/* Tells how many there are and where. */
void sc_describe_replicas(const sc_setup *s);

#endif
