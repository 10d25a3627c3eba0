/* stored_run.h: run.json, which docs/reference/formats.md describes, and how it joins a command's
 * options. */
#ifndef SC_STORED_RUN_H
#define SC_STORED_RUN_H

#include "config/draft.h"
#include "sources/source.h"
#include "weights/checksum.h"

/* Version 2 has rules for the data and the model that a reader of 1 would pass over. */
enum { SC_RUN_VERSION = 2 };

/* What run.json says besides the options, the schema and the files. */
typedef struct sc_run_facts {
    int64_t version; /* a resume keeps it, as it keeps the run's rules */
    sc_checksum_text data_checksum;
    sc_checksum_text test_checksum; /* or "", where no evaluation is compared with another */
    int64_t total_steps;
    /* With the config, these decide the bits. A run that does not say has "" and 0. */
    char device_kind[64], device[128];
    int64_t replicas, micro_batch_size;
    sc_commit base_commit;
    bool trains_head; /* beside its adapters */
} sc_run_facts;

/* The checksums of files, by their names, as in kept_files.h. Each may be NULL. */
typedef struct sc_run_files {
    json_t *copies; /* in the run's folder */
    json_t *base;   /* of a model that stays where it is */
} sc_run_files;

typedef struct sc_stored_run {
    const char *folder;
    sc_draft options;
    sc_run_facts facts;
    sc_run_files files;
    bool has_moved_base; /* a resume has named it anew */
} sc_stored_run;

sc_stored_run sc_stored_run_empty(const scull_host *host);
void sc_stored_run_free(sc_stored_run *run);

/* Whether it has a run.json. `folder` may be NULL. */
bool sc_is_run_folder(const scull_host *host, const char *folder);
/* Into an empty run and an empty schema. */
scull_status sc_read_run(const char *folder, sc_stored_run *run, sc_schema *schema);
/* settings: taken over. */
scull_status sc_write_run(const char *folder, json_t *settings, const sc_run_facts *facts,
                          sc_run_files files, const sc_schema *schema);
/* The run's model.safetensors, or while it has none, its best or newest checkpoint. */
sc_path sc_weights_of_run(const scull_host *host, const char *folder);

/* ---- merge.c ---- */

typedef enum sc_run_use {
    SC_START_FROM_RUN, /* a new run takes its model, its adapters and its chat format */
    SC_USE_RUN,        /* its model is given other data, or none */
    SC_RESUME_RUN,     /* all is as it was, and an option that would change the result is refused */
    SC_REPLAY_RUN      /* all is as it was, to be measured */
} sc_run_use;

scull_status sc_merge_stored_run(sc_stored_run *run, sc_run_use use, sc_draft *draft,
                                 sc_schema *schema);
/* For a resume: refuses other data than the run's. */
scull_status sc_match_stored_data(const sc_stored_run *run, uint64_t data_checksum,
                                  int64_t fixed_batch, sc_draft *draft);
/* What a run's checkpoints carry, to tell them from another's. */
int64_t sc_mark_of_run(const sc_config *config, uint64_t data_checksum, sc_run_files files);

#endif
