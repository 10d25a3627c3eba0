/* replicas.h: one replica for each name in --device, or for each rank of mpirun. */
#ifndef CLI_REPLICAS_H
#define CLI_REPLICAS_H

#include <scull/scull.h>

enum { DONE = 0, FAILED = 1, WRONG_USAGE = 2 }; /* exit statuses */

/* Opens a context with the options, does the work, closes it, and gives the exit status. */
typedef int replica_work(void *user, const scull_options *options);

/* Runs the work on each replica of this process, the first on the calling thread. */
int run_replicas(const scull_options *options, double timeout, replica_work *work, void *user);

bool is_one_of_several_ranks(void);

/* What is wrong with a replica's arguments, if its status is not 0. */
typedef struct complaint {
    scull_status status;
    char text[1024];
} complaint;

/* Collective. Each replica gets the first complaint that any has. This is also where the first
 * replica hears of one whose device did not open. */
scull_status share_complaints(scull_context *context, complaint *own);

#endif
