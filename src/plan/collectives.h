/* collectives.h: where a context and its plans meet the communicator. */
#ifndef SC_COLLECTIVES_H
#define SC_COLLECTIVES_H

#include "comm/comm.h"
#include "plan/plan.h"

/* Sets context->comm, if the options ask for replicas. */
scull_status sc_join_replicas(scull_context *context, const scull_options *options);
/* Once the device is found: chooses the threads and the card, where the user has not. */
void sc_take_share_of_machine(scull_context *context, scull_options *options);

/* For a plan that exchanges. sc_comm_get_ready must come before it runs. */
void sc_add_collectives(scull_context *context, sc_target *target);

#endif
