#include "replicas.h"

#include "system.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SECONDS_TO_END = 3 };

typedef struct worker {
    thread *thread;
    scull_options options;
    scull_replica_options place;
    replica_work *work;
    void *user;
    int status;
    atomic_bool is_done;
} worker;

static void work_on_thread(void *self) {
    worker *w = self;
    w->status = w->work(w->user, &w->options);
    w->is_done = true;
}

/* After a failure a thread may be stalled, and only the end of the process ends it. */
static int join_all(worker *workers, int64_t count) {
    int status = workers->status;
    double deadline = seconds_now() + SECONDS_TO_END;
    for (worker *w = workers + 1; w < workers + count; w++) {
        while (status && !w->is_done) {
            if (seconds_now() > deadline) _Exit(FAILED);
            sleep_briefly();
        }
        join_thread(w->thread);
        if (!status) status = w->status;
    }
    return status;
}

/* Any that did start are waiting for the rest, so the process ends here. */
static _Noreturn void give_up(int64_t count) {
    fprintf(stderr, "scull: cannot start %lld replicas; name fewer devices\n", (long long)count);
    _Exit(FAILED);
}

/* names: the list, which this cuts up. */
static int run_team(worker model, char *names, worker *workers, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        worker *w = &workers[i];
        *w = model;
        w->place.index = i;
        w->options.replicas = &w->place;
        w->options.device = names;
        names += strcspn(names, ",");
        *names++ = 0;
        if (i && !(w->thread = start_thread(work_on_thread, w))) give_up(count);
    }
    work_on_thread(workers);
    return join_all(workers, count);
}

bool is_one_of_several_ranks(void) {
    const char *ranks = getenv("OMPI_COMM_WORLD_SIZE");
    if (!ranks) ranks = getenv("PMI_SIZE");
    if (!ranks && getenv("PMIX_RANK")) ranks = getenv("SLURM_STEP_NUM_TASKS");
    return ranks && strtol(ranks, NULL, 10) > 1;
}

scull_status share_complaints(scull_context *context, complaint *own) {
    int64_t count = scull_replica_count(context), first = 0;
    complaint *all = calloc((size_t)count, sizeof *all);
    scull_status status =
        all ? scull_gather_bytes(context, own, all, sizeof *all) : SCULL_ERR_MEMORY;
    while (!status && first < count && !all[first].status) first++;
    if (!status && first < count) {
        *own = all[first];
        if (first)
            snprintf(own->text, sizeof own->text, "replica %d: %.990s", (int)first,
                     all[first].text);
    }
    free(all);
    return status;
}

int run_replicas(const scull_options *options, double timeout, replica_work *work, void *user) {
    worker model = {.options = *options,
                    .place = {.size = sizeof model.place, .timeout = timeout, .may_abort = true},
                    .work = work,
                    .user = user};
    int64_t count = 1;
    for (const char *at = options->device; at && *at; at++) count += *at == ',';
    model.options.replicas = &model.place;
    if (count == 1) return work(user, &model.options);

    model.place.link = SCULL_LINK_THREADS;
    model.place.team = scull_team_new(options, count);
    char *names = strdup(options->device);
    worker *workers = calloc((size_t)count, sizeof *workers);
    if (!model.place.team || !names || !workers) give_up(count);
    int status = run_team(model, names, workers, count);
    scull_team_free(model.place.team);
    free(workers);
    free(names);
    return status;
}
