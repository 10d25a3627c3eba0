/* scaling.h: how a step on the CPU would scale over more threads than the machine has. It is an
 * estimate: it knows the tasks and the barriers, but not the memory that the threads would share.
 */
#ifndef SC_SCALING_H
#define SC_SCALING_H

#include "run/setup.h"

#include "data/loader.h"

bool sc_can_estimate_scaling(const sc_setup *s);
/* Takes steps on that batch, and adds the speed-ups on 16 and 64 threads to the results. */
scull_status sc_report_scaling(const sc_setup *s, const sc_batch *batch);

#endif
