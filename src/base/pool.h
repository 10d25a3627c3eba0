/* pool.h: a small pool of threads that runs numbered tasks. */
#ifndef SC_POOL_H
#define SC_POOL_H

#include "base/host.h"

typedef struct sc_pool sc_pool;
/* `thread` is below sc_pool_threads, and no two tasks run with the same one at once. */
typedef void sc_pool_task(void *job, int64_t task, int thread);

/* `threads` counts the caller. If some cannot start, the pool is smaller and says so. */
sc_pool *sc_pool_new(const scull_host *host, int threads);
void sc_pool_free(sc_pool *pool);
int sc_pool_threads(const sc_pool *pool);
/* How many will share the next job: those, or an estimate's. */
int sc_pool_sharers(const sc_pool *pool);

/* Runs tasks 0 to count - 1, count < 2^32, and returns when all are done. Each thread starts on
 * its own range of them, so that it meets the same data from job to job, then helps the rest. */
void sc_pool_run(sc_pool *pool, sc_pool_task *run, void *job, int64_t count);

/* For estimates of scaling, the caller alone runs and times the tasks of up to 64 threads. */
typedef struct sc_pool_estimate {
    int threads;
    void (*begin_range)(void *user); /* before each thread's own tasks */
    void *user;
    double saved_seconds; /* by those threads so far, after the cost of their barriers */
} sc_pool_estimate;
/* NULL goes back to the pool's own threads. */
void sc_pool_set_estimate(sc_pool *pool, sc_pool_estimate *estimate);

#endif
