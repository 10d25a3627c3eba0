/* A job ends when its tasks are done, not when every worker has seen it, so a worker that the
 * system has put aside holds nobody up unless it is inside a task. */
#include "base/pool.h"

#include "base/os.h"

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

enum { SPINS_PER_YIELD = 256, MOST_ESTIMATED_THREADS = 64 };
#define BARRIER_SECONDS                                                                            \
    0.25e-6                 /* assumed for each further thread: its range changes caches twice */
#define SPIN_SECONDS 300e-6 /* longer than the gaps within a step */

typedef struct worker {
    alignas(SC_ALIGNMENT) _Atomic uint64_t range; /* unclaimed tasks: end << 32 | next */
    sc_thread thread;
    sc_pool *pool;
    int index;
} worker;

struct sc_pool {
    const scull_host *host;
    int threads;
    sc_pool_estimate *estimate; /* or NULL */
    sc_monitor monitor;
    /* Read only after claiming a task, which keeps the job from ending. */
    sc_pool_task *run;
    void *job;
    alignas(SC_ALIGNMENT) _Atomic uint64_t jobs_posted;
    atomic_int sleepers;
    atomic_bool closing;
    alignas(SC_ALIGNMENT) _Atomic int64_t unfinished;
    worker workers[]; /* [threads]; the first is the caller */
};

/* Owners claim from the front and helpers from the back. Returns -1 when nothing is left. */
static int64_t claim(worker *owner, bool from_front) {
    uint64_t range = atomic_load(&owner->range);
    while ((uint32_t)range < range >> 32) {
        uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&owner->range, &range, rest))
            return from_front ? (uint32_t)range : (int64_t)(rest >> 32);
    }
    return -1;
}

static void work(sc_pool *pool, int self) {
    int64_t done = 0, task;
    for (int i = 0; i < pool->threads; i++)
        for (; (task = claim(&pool->workers[(self + i) % pool->threads], i == 0)) >= 0; done++)
            pool->run(pool->job, task, self);
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(sc_pool *pool, uint64_t seen) {
    for (double end = sc_seconds() + SPIN_SECONDS; sc_seconds() < end; sc_thread_yield())
        for (int i = 0; i < SPINS_PER_YIELD; i++, sc_spin())
            if (atomic_load(&pool->jobs_posted) != seen) return;
    sc_monitor_lock(&pool->monitor);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->jobs_posted) == seen) sc_monitor_wait(&pool->monitor);
    atomic_fetch_sub(&pool->sleepers, 1);
    sc_monitor_unlock(&pool->monitor);
}

static void worker_main(void *argument) {
    worker *self = argument;
    for (uint64_t seen = 0;;) {
        await_job(self->pool, seen);
        seen = atomic_load(&self->pool->jobs_posted);
        if (atomic_load(&self->pool->closing)) return;
        work(self->pool, self->index);
    }
}

static void post(sc_pool *pool) {
    atomic_fetch_add(&pool->jobs_posted, 1);
    /* In a forked child there are no workers, and the caller runs every task. */
    if (!atomic_load(&pool->sleepers) || sc_monitor_is_inherited(&pool->monitor)) return;
    sc_monitor_lock(&pool->monitor);
    sc_monitor_wake_all(&pool->monitor);
    sc_monitor_unlock(&pool->monitor);
}

sc_pool *sc_pool_new(const scull_host *host, int threads) {
    sc_pool *pool = sc_alloc(host, 1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool) return NULL;
    pool->host = host;
    sc_monitor_init(&pool->monitor);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        worker *w = &pool->workers[pool->threads];
        w->pool = pool;
        w->index = pool->threads;
        if (sc_thread_start(&w->thread, worker_main, w)) continue;
        sc_notice(host, "only %d of %d threads could start; results are the same", pool->threads,
                  threads);
        break;
    }
    return pool;
}

void sc_pool_free(sc_pool *pool) {
    if (!pool) return;
    atomic_store(&pool->closing, true);
    post(pool);
    for (int i = 1; i < pool->threads; i++) sc_thread_join(&pool->workers[i].thread);
    sc_monitor_destroy(&pool->monitor);
    sc_free(pool->host, pool);
}

int sc_pool_threads(const sc_pool *pool) { return pool->threads; }

int sc_pool_sharers(const sc_pool *pool) {
    return pool->estimate ? pool->estimate->threads : pool->threads;
}

void sc_pool_set_estimate(sc_pool *pool, sc_pool_estimate *estimate) { pool->estimate = estimate; }

/* Since threads help each other, each task counts for the one that is free first. */
static void run_for_estimate(sc_pool_estimate *e, sc_pool_task *run, void *job, int64_t count) {
    double busy[MOST_ESTIMATED_THREADS] = {0}, longest = 0, start = sc_seconds();
    assert(e->threads <= MOST_ESTIMATED_THREADS);
    for (int64_t task = 0, range = 1; range <= e->threads; range++) {
        e->begin_range(e->user);
        for (; task < count * range / e->threads; task++) {
            double *idlest = busy;
            for (int i = 1; i < e->threads; i++)
                if (busy[i] < *idlest) idlest = &busy[i];
            double before = sc_seconds();
            run(job, task, 0);
            *idlest += sc_seconds() - before;
            if (*idlest > longest) longest = *idlest;
        }
    }
    e->saved_seconds += sc_seconds() - start - longest - (e->threads - 1) * BARRIER_SECONDS;
}

void sc_pool_run(sc_pool *pool, sc_pool_task *run, void *job, int64_t count) {
    assert(count <= UINT32_MAX);
    if (pool->estimate && count > 1) {
        run_for_estimate(pool->estimate, run, job, count);
        return;
    }
    if (count <= 1 || pool->threads == 1) {
        for (int64_t task = 0; task < count; task++) run(job, task, 0);
        return;
    }
    pool->run = run;
    pool->job = job;
    atomic_store(&pool->unfinished, count);
    for (int i = 0; i < pool->threads; i++) {
        uint64_t first = (uint64_t)(count * i / pool->threads);
        uint64_t end = (uint64_t)(count * (i + 1) / pool->threads);
        atomic_store(&pool->workers[i].range, end << 32 | first);
    }
    post(pool);
    work(pool, 0);
    for (unsigned spins = 1; atomic_load(&pool->unfinished); spins++)
        if (spins % SPINS_PER_YIELD)
            sc_spin();
        else
            sc_thread_yield();
}
