/* setup.h: from a command's options to its config, its data and its model. Every command comes
 * through here, in this order, and what it gets back is const:
 *
 *   1. The options become a draft, and take in those of a stored run.
 *   2. The source is opened, and the data is scanned.
 *   3. The task is chosen, and fits the schema unless a run has supplied it.
 *   4. The data is encoded, and the last defaults follow from it.
 *   5. The draft becomes the config.
 *   6. The graph is built, and fitted to --memory, which a run that is too large sets itself.
 *   7. A run that is used gives the model its weights. Training loads its own. */
#ifndef SC_SETUP_H
#define SC_SETUP_H

#include "run/invocation.h"
#include "run/stored_run.h"
#include "tasks/task.h"

typedef struct sc_setup_request {
    sc_phase phase;
    const sc_config *options; /* in the place of the user's; or NULL */
    const char *run;          /* a stored run's folder; or NULL */
    sc_run_use run_use;
    bool needs_data;      /* otherwise there is data only if an option names some */
    bool is_training_run; /* it has the test data too, and a number of steps */
    bool loads_weights;   /* the run's, if there is one */
    bool stops_at_data;   /* after step 5, so there is no model */
    bool stops_at_source; /* as soon as it is known what a model reads */
} sc_setup_request;

/* How a batch was fitted in --memory. */
typedef struct sc_memory_fit {
    int64_t bytes;      /* the least --memory that would do; 0 without the option */
    int64_t batch_size; /* of one replica */
    double recomputed;  /* the fraction of the forward pass that runs twice */
    bool is_automatic;  /* the machine has set --memory */
} sc_memory_fit;

typedef struct sc_setup {
    const sc_invocation *call;
    scull_context *context; /* this and the next four are the call's */
    const scull_host *host;
    sc_results *results;
    int64_t replica, replicas;

    const sc_config *config;
    const sc_stored_run *stored; /* its folder is NULL if there is none */
    sc_model_source *source;
    const sc_task *task;
    const sc_schema *schema;
    const sc_dataset *data; /* it has no samples if there is none */
    scull_model *model;
    int64_t micro_batch_size; /* the most samples that the model takes at a time */
    sc_memory_fit memory;
    bool trains_head;    /* with --lora, a classifier's head is trained whole */
    bool has_other_base; /* a run that is used has frozen weights of its own */

    /* Of a whole run. */
    sc_split test, validation; /* the data of each is NULL if there is none */
    uint64_t data_checksum;
    int64_t steps_per_epoch, total_steps;
} sc_setup;

/* *setup must be torn down, whatever failed. */
scull_status sc_set_up(const sc_invocation *call, sc_setup_request request, const sc_setup **setup);
void sc_tear_down(const sc_setup *setup);
/* Both around `use`. Its result counts only if no file that it has read from has changed. */
scull_status sc_with_setup(const sc_invocation *call, sc_setup_request request,
                           scull_status (*use)(const sc_setup *setup));

/* For a command whose MODEL is a run, or a model that comes with weights. */
sc_setup_request sc_request_trained_model(const sc_invocation *call, sc_phase phase);

/* Whether that MODEL classifies, tags, embeds or ranks texts. */
scull_status sc_reads_whole_texts(const sc_invocation *call, bool *does_so);

/* Calls the host, and then checks the model's files. */
scull_status sc_report_progress(const sc_setup *s, scull_progress progress);

/* The samples of the largest shard of a batch of that size. */
static inline int64_t sc_largest_shard(const sc_setup *s, int64_t batch_size) {
    return sc_ceil_div(batch_size, s->replicas);
}

#endif
