/* invocation.h: one call of a command: who made it, with which options, and where its results go.
 */
#ifndef SC_INVOCATION_H
#define SC_INVOCATION_H

#include "base/guard.h"
#include "config/config.h"
#include "formats/results.h"
#include "sources/source.h"

typedef struct sc_invocation {
    sc_command command;
    const sc_config *given; /* by the user */
    scull_context *context;
    const scull_host *host;
    sc_guard *guard; /* the host's */
    int64_t process; /* that began the job */
    scull_job_options options;
    int64_t replica, replicas; /* this one's index among those that share each batch */
    sc_results *results;
    bool *deferred_stop;          /* if it is not NULL, a request to stop only sets it */
    const sc_arrays *data, *test; /* the program's own; or NULL */
    sc_graph_builder builder;
} sc_invocation;

/* Whether this is a child that the host has forked from a callback. It must write nothing. */
bool sc_is_forked(const sc_invocation *call);
#define SC_CANCELLED_TEXT "stopped, as asked"
/* SCULL_ERR_CANCELLED if the host asks to stop. */
scull_status sc_call_back(const sc_invocation *call, scull_progress progress);

#endif
