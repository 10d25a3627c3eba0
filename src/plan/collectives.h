/* collectives.h: where plans meet the communicator. */
#ifndef SC_COLLECTIVES_H
#define SC_COLLECTIVES_H

#include "comm/comm.h"
#include "plan/plan.h"

/* For a plan that exchanges. sc_comm_get_ready must come before it runs. */
void sc_add_collectives(scull_context *context, sc_target *target);
/* Tells the context's tracer, if it has one, of a request that has been awaited. */
void sc_trace_exchange(const scull_context *context, const sc_comm_request *request,
                       const scull_operand *result);

#endif
