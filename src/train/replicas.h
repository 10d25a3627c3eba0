/* replicas.h: what the replicas of a job settle among themselves. With one, each does nothing. */
#ifndef SC_REPLICAS_H
#define SC_REPLICAS_H

#include "train/session.h"

/* The items of the largest share of that many. */
static inline int64_t sc_largest_share(const sc_session *s, int64_t items) {
    return sc_ceil_div(items, s->replicas);
}

/* Refuses, by name, what differs between them: a setting, the data, the step or the weights. */
scull_status sc_compare_replicas(sc_session *s, int64_t step);
/* Refuses weights that differ. `when` ends the message. */
scull_status sc_compare_weights(sc_session *s, const char *when);
/* Sets each replica's choice to the first one's. */
scull_status sc_follow_first_replica(sc_session *s, bool *choice);

/* Tells how many there are and where. */
void sc_describe_replicas(sc_session *s);

#endif
