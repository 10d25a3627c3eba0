/* weights.h: files of a model's weights alone, such as a run's model.safetensors. Those that Scull
 * writes have a checksum in their metadata, and a file that has one must match it. */
#ifndef SC_WEIGHTS_H
#define SC_WEIGHTS_H

#include "base/host.h"

scull_status sc_save_weights(const scull_host *host, scull_model *model, const char *path);
/* Whether the file is what sc_save_weights would write now. */
scull_status sc_weights_are_saved(const scull_host *host, scull_model *model, const char *path,
                                  bool *are_saved);
/* From any file of arrays. Every weight must be there; other arrays are ignored. A checkpoint will
 * do too, for a model that is made from its run's files. With no model it only checks the file. */
scull_status sc_load_weights(const scull_host *host, scull_model *model, const char *path);
/* Also refuses a weight that is not finite, from which nothing can be learnt. Those that
 * `skipped` names, up to a NULL, stay as they are. */
scull_status sc_load_initial_weights(const scull_host *host, scull_model *model, const char *path,
                                     const char *const *skipped);

#endif
