/* checkpoint.h: the files that a run resumes from: its checkpoints, and beside them the frozen
 * weights, which they leave out. docs/reference/formats.md describes both. */
#ifndef SC_CHECKPOINT_H
#define SC_CHECKPOINT_H

#include "base/run_files.h"
#include "weights/tensor_file.h"
#include "weights/weights.h"

/* A checkpoint with no parts is of version 1. */
enum { SC_CHECKPOINT_VERSION = 2, SC_MOST_METRICS = 8 };

typedef struct sc_best {
    int64_t step; /* of the best evaluation; 0 if there is none */
    int64_t evaluations_since;
    /* Of the test and the validation, by place in the task's list; NaN if unknown. */
    double metrics[SC_MOST_METRICS], validation[SC_MOST_METRICS];
} sc_best;

/* What a checkpoint holds besides the model's tensors. */
typedef struct sc_position {
    int64_t step;
    int64_t evaluated;     /* the step of the last evaluation in metrics.jsonl */
    int64_t metrics_bytes; /* the length of that file */
    int64_t run;           /* from the data and the config: tells this run's from another's */
    int64_t frozen;        /* from the bytes of SC_FROZEN_FILE; 0 if there is none */
    sc_best best;
} sc_position;

bool sc_has_frozen_weights(scull_model *model);
/* Writes them to `folder`, but for those in `base`, which may be NULL, and sets position->frozen.
 * With no folder it only sets that. */
scull_status sc_save_frozen_weights(const scull_host *host, scull_model *model,
                                    sc_base_weights *base, const char *folder,
                                    sc_position *position);
/* The file that was at `path` gets the name `previous`. Collective for a sharded model. */
scull_status sc_save_checkpoint(const scull_host *host, scull_model *model, sc_position position,
                                const char *path, const char *previous);
/* position->run says which run it must belong to, and position->frozen which frozen weights the
 * model has already. SCULL_ERR_DATA for a damaged file. With no model it only checks the file. */
scull_status sc_load_checkpoint(sc_weights_file file, scull_model *model, sc_position *position);

/* Its position's `run`, unchecked; -1 if that cannot be read. */
scull_status sc_run_of_checkpoint(const scull_host *host, const char *path, int64_t *run);

/* For a file that was given as weights: whether its arrays are a checkpoint's, and if so, loading
 * the weights alone from it. */
bool sc_is_checkpoint(const sc_arrays *arrays);
scull_status sc_load_checkpoints_weights(sc_loading *in);

/* Refuses a version beyond the newest that this library knows. */
scull_status sc_check_run_version(const scull_host *host, const char *path, int64_t version,
                                  int newest);

#endif
