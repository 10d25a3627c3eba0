/* replicas.h: one replica for each name in --device, or for each rank of mpirun. */
#ifndef CLI_REPLICAS_H
#define CLI_REPLICAS_H

#include <scull/scull.h>

enum { DONE = 0, FAILED = 1, WRONG_USAGE = 2 }; /* exit statuses */

/* Opens a context with the options, does the work, closes it, and gives the exit status. */
typedef int replica_work(void *user, const scull_options *options);

/* Runs the work on each replica of this process, the first on the calling thread. */
int run_replicas(const scull_options *options, double timeout, replica_work *work, void *user);

#endif
