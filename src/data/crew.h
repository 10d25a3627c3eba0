/* crew.h: threads that work on a round of tasks while the caller goes on, until it joins in. Unlike
 * those of base/pool.h, a task may fail, and the round's error is the one that the caller would
 * have met alone. */
#ifndef SC_CREW_H
#define SC_CREW_H

#include "base/host.h"
#include "base/os.h"

enum { SC_LARGEST_CREW = 8 };

typedef struct sc_worker {
    struct sc_crew *crew;
    int index;
    scull_host host; /* with its own message */
    char message[SC_MESSAGE_SIZE];
    int64_t rank; /* a task that fails may set this. The lowest wins, and then the first task */
    sc_thread thread;
} sc_worker;

typedef scull_status sc_crew_task(void *job, int64_t task, sc_worker *worker);

typedef struct sc_crew {
    const scull_host *host;
    sc_worker workers[SC_LARGEST_CREW]; /* the caller is the first */
    int size;
    sc_monitor monitor;
    sc_crew_task *run;
    void *job;
    int64_t count, taken, done;
    bool is_closing;
    scull_status status;
    int64_t failed_rank, failed_task;
    char message[SC_MESSAGE_SIZE];
} sc_crew;

/* Of the caller alone. It may not move afterwards. */
void sc_crew_open(sc_crew *crew, const scull_host *host);
/* Grows it towards that size, as far as threads can be had. */
void sc_crew_hire(sc_crew *crew, int64_t size);
/* Abandons the tasks that have not begun. It may be all zeros, or closed already. */
void sc_crew_close(sc_crew *crew);

/* Each round must be finished before the next starts. With none, that does nothing. */
void sc_crew_start(sc_crew *crew, sc_crew_task *run, void *job, int64_t count);
scull_status sc_crew_finish(sc_crew *crew);

#endif
