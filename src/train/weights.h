/* weights.h: a model's tensors to and from safetensors files: the weights alone, or a checkpoint.
 */
#ifndef SC_WEIGHTS_H
#define SC_WEIGHTS_H

#include "base/host.h"

enum { SC_RUN_VERSION = 1 }; /* of run.json and the checkpoint */

scull_status sc_save_weights(const scull_host *host, scull_model *model, const char *path);
/* From any file of arrays. Every weight must be there; other arrays are ignored. */
scull_status sc_load_weights(const scull_host *host, scull_model *model, const char *path);
/* Also refuses a weight that is not finite, from which nothing can be learnt. */
scull_status sc_load_initial_weights(const scull_host *host, scull_model *model, const char *path);

/* What a checkpoint holds besides the model's tensors. */
typedef struct sc_position {
    int64_t step;
    int64_t evaluated;     /* the step of the last evaluation in metrics.jsonl */
    int64_t metrics_bytes; /* the length of that file */
    int64_t run;           /* from the data and the settings: tells this run's from another's */
} sc_position;

/* The file that was at `path` is renamed to `previous`. */
scull_status sc_save_checkpoint(const scull_host *host, scull_model *model, sc_position position,
                                const char *path, const char *previous);
/* position->run says which run it must belong to. SCULL_ERR_DATA for a damaged file. */
scull_status sc_load_checkpoint(const scull_host *host, scull_model *model, sc_position *position,
                                const char *path);

/* Refuses a version that this library does not know. */
scull_status sc_check_run_version(const scull_host *host, const char *path, int64_t version);

#endif
