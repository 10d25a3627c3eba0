#include "data/crew.h"

#include "base/shape.h"

#include <stdio.h>
#include <string.h>

static void note_failure(sc_crew *crew, const sc_worker *w, scull_status status, int64_t task) {
    sc_monitor_lock(&crew->monitor);
    if (!crew->status || w->rank < crew->failed_rank ||
        (w->rank == crew->failed_rank && task < crew->failed_task)) {
        crew->status = status, crew->failed_rank = w->rank, crew->failed_task = task;
        memcpy(crew->message, w->message, sizeof crew->message);
    }
    sc_monitor_unlock(&crew->monitor);
}

/* Called with the lock, which it gives up meanwhile. Many tasks are small ones. */
static void take_tasks(sc_crew *crew, sc_worker *w) {
    while (crew->taken < crew->count && !crew->is_closing) {
        int64_t first = crew->taken, end = sc_min(first + 1 + crew->count / 64, crew->count);
        crew->taken = end;
        sc_monitor_unlock(&crew->monitor);
        for (int64_t task = first; task < end; task++) {
            w->rank = 0;
            scull_status status = crew->run(crew->job, task, w);
            if (status) note_failure(crew, w, status, task);
        }
        sc_monitor_lock(&crew->monitor);
        if ((crew->done += end - first) == crew->count) sc_monitor_wake_all(&crew->monitor);
    }
}

static void work(void *worker) {
    sc_crew *crew = ((sc_worker *)worker)->crew;
    sc_monitor_lock(&crew->monitor);
    for (take_tasks(crew, worker); !crew->is_closing; take_tasks(crew, worker))
        sc_monitor_wait(&crew->monitor);
    sc_monitor_unlock(&crew->monitor);
}

void sc_crew_open(sc_crew *crew, const scull_host *host) {
    *crew = (sc_crew){host, .size = 1};
    sc_monitor_init(&crew->monitor);
    for (int i = 0; i < SC_LARGEST_CREW; i++) {
        sc_worker *w = &crew->workers[i];
        w->crew = crew, w->index = i, w->host = *host;
        w->host.message = w->message, w->host.message_size = sizeof w->message;
    }
}

void sc_crew_hire(sc_crew *crew, int64_t size) {
    for (; crew->size < sc_min(size, SC_LARGEST_CREW); crew->size++)
        if (!sc_thread_start(&crew->workers[crew->size].thread, work, &crew->workers[crew->size]))
            return;
}

void sc_crew_close(sc_crew *crew) {
    if (!crew->size) return;
    sc_monitor_lock(&crew->monitor);
    crew->is_closing = true;
    sc_monitor_wake_all(&crew->monitor);
    sc_monitor_unlock(&crew->monitor);
    while (--crew->size) sc_thread_join(&crew->workers[crew->size].thread);
    sc_monitor_destroy(&crew->monitor);
}

void sc_crew_start(sc_crew *crew, sc_crew_task *run, void *job, int64_t count) {
    sc_monitor_lock(&crew->monitor);
    crew->run = run, crew->job = job, crew->count = count, crew->taken = crew->done = 0;
    sc_monitor_wake_all(&crew->monitor);
    sc_monitor_unlock(&crew->monitor);
}

scull_status sc_crew_finish(sc_crew *crew) {
    sc_monitor_lock(&crew->monitor);
    take_tasks(crew, &crew->workers[0]);
    while (crew->done < crew->count) sc_monitor_wait(&crew->monitor);
    scull_status status = crew->status;
    crew->status = SCULL_OK;
    sc_monitor_unlock(&crew->monitor);
    if (status) snprintf(crew->host->message, crew->host->message_size, "%s", crew->message);
    return status;
}
