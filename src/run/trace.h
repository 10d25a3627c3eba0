/* trace.h: --trace, a few steps and their kernels in Chrome's trace format. */
#ifndef SC_TRACE_H
#define SC_TRACE_H

#include "run/setup.h"

/* A zeroed tracer may be closed. */
typedef struct sc_tracer {
    const sc_setup *setup;
    sc_writer file;
    int steps_left; /* to record; 0 without --trace */
    int flights;    /* of the step at hand */
    int64_t events;
    double origin; /* sc_seconds */
} sc_tracer;

scull_status sc_tracer_open(sc_tracer *tracer, const sc_setup *s);
/* sc_update, recorded while there are steps left. The file appears after the last of them. */
scull_status sc_traced_update(sc_tracer *tracer, const sc_batch *batch, scull_result *result);
/* Writes the file now, if there were too few steps for that. */
scull_status sc_tracer_finish(sc_tracer *tracer);
void sc_tracer_close(sc_tracer *tracer);

#endif
