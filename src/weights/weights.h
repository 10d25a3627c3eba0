/* weights.h: files of a model's weights alone, such as a run's model.safetensors. Those that Scull
 * writes have a checksum in their metadata, and a file that has one must match it. */
#ifndef SC_WEIGHTS_H
#define SC_WEIGHTS_H

#include "weights/base.h"

typedef struct sc_weights_file {
    const scull_host *host;
    const char *path;
    /* Or NULL. The frozen weights that it gives are not saved, and a file that was saved so is
     * loaded only over the same base. */
    sc_base_weights *base;
    /* Or NULL. For a checkpoint that all its replicas load now: they share the checking. */
    scull_context *together;
} sc_weights_file;

scull_status sc_save_weights(sc_weights_file file, scull_model *model);
/* Whether the file is what sc_save_weights would write now. */
scull_status sc_weights_are_saved(sc_weights_file file, scull_model *model, bool *are_saved);
/* The checksum that such a file would state. */
scull_status sc_checksum_of_weights(sc_weights_file file, scull_model *model, uint64_t *sum);
/* From any file of arrays. Every weight must be there; other arrays are ignored. A checkpoint will
 * do too, for a model that is made from its run's files. With no model it only checks the file. */
scull_status sc_load_weights(sc_weights_file file, scull_model *model);
/* Also refuses a weight that is not finite, from which nothing can be learnt. Those that
 * `skipped` names, up to a NULL, stay as they are. */
scull_status sc_load_initial_weights(sc_weights_file file, scull_model *model,
                                     const char *const *skipped);

#endif
