/* run.h: what the scull command does, as calls. */
#ifndef SCULL_RUN_H
#define SCULL_RUN_H

#include "scull.h"

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* ---- Jobs ---------------------------------------------------------------------------------- */

/* One of the commands "train", "eval", "predict", "inspect" and "bench", with its settings and its
 * results. Jobs work on files, so a minimal build lacks them. What the command line prints as it
 * goes, such as the settings in effect, reaches the context's notice callback, a line at a time. */
typedef struct scull_job scull_job;

typedef struct scull_setting {
    size_t size;
    const char *name;  /* the command line's option without its dashes, such as "micro-batch" */
    const char *value; /* what it takes, such as "N"; NULL for a switch */
    const char *help;
} scull_setting;
/* Each setting of a command, from index 0; NULL past the last. The first is always "model": a
 * built-in model, a run's folder or a workload, as the command needs. */
const scull_setting *scull_setting_of(const char *command, int64_t index);

/* Free a job before its context. */
scull_status scull_job_new(scull_context *context, const char *command, scull_job **job);
void scull_job_free(scull_job *job);
/* The value is spelt as on the command line, whatever the locale; NULL turns a switch on. A second
 * value replaces the first, but for a setting that is a list, where it is added. */
scull_status scull_job_set(scull_job *job, const char *name, const char *value);

typedef struct scull_progress {
    size_t size;
    const char *phase;   /* "train", "eval", "predict" or "bench" */
    int64_t done, total; /* batches; a resumed run counts its earlier ones. 0 for no known total */
    int64_t items;       /* in the batch just done; 0 in the call that comes before the first */
    int64_t epoch, epochs; /* from 1, in training */
    double loss;           /* of the batch just done; NaN where there is none */
    const char *metrics;   /* the line that metrics.jsonl has just gained, or NULL */
} scull_progress;

typedef struct scull_job_options {
    size_t size;
    /* Called on the caller's thread after each batch. Returning false cancels the job; training
     * saves first, so that it can be resumed. */
    bool (*progress)(void *user, const scull_progress *progress);
    void *user;
    double startup_seconds; /* spent before this call; bench adds them to first_step_s */
} scull_job_options;
/* A job may be run again, with other settings or the same. */
scull_status scull_job_run(scull_job *job, const scull_job_options *options);

/* The results of the last scull_job_run, if it succeeded or was cancelled: as one JSON object, and
 * as lines for people. Each is otherwise empty, and lasts until the job is run again or freed. */
const char *scull_job_json(const scull_job *job);
const char *scull_job_text(const scull_job *job);
/* One number of that object, such as "test_accuracy"; NaN if it has none of that name. */
double scull_job_number(const scull_job *job, const char *name);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
