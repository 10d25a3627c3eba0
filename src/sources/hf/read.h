/* read.h: the parts of sc_hf_open. */
#ifndef SC_HF_READ_H
#define SC_HF_READ_H

#include "sources/hf/families.h"
#include "sources/hf/keys.h"
#include "sources/hf/model.h"

#define SC_HF_CONFIG "config.json"
#define SC_HF_GENERATION_CONFIG "generation_config.json"
#define SC_HF_WEIGHTS "model.safetensors"

enum { SC_HF_MOST_POSITIONS = 1 << 30 };

/* model.c. Each gives NULL when there is no memory. */
sc_hf_model *sc_hf_new(scull_context *context);
/* These add a file to those that were read, and give its path. The second is in the folder. */
const char *sc_hf_add_path(sc_hf_model *hf, const char *name, const char *path);
const char *sc_hf_add_file(sc_hf_model *hf, const char *name);
/* A graph that has the parameters of hf->config, and no weights. */
scull_graph *sc_hf_outline(const sc_hf_model *hf);

/* config.c: sets hf->config. It leaves the family's defaults in `keys`, for the caller to release.
 */
scull_status sc_hf_read_config(sc_hf_model *hf, sc_hf_keys *keys);
/* rope.c: for the layers with a sliding window, or those without. NULL after an error. */
const sc_rope_config *sc_hf_read_rope(sc_hf_model *hf, sc_hf_keys *keys, const sc_hf_family *family,
                                      bool is_for_sliding);
/* tensors.c: sets hf->tensors and hf->weights. */
scull_status sc_hf_read_tensors(sc_hf_model *hf);
/* Refuses a name that comes twice, in the model at that place. The next then finds one, or NULL. */
scull_status sc_hf_sort_tensors(sc_hf_model *hf, const char *place);
const sc_array *sc_hf_tensor_named(const sc_hf_model *hf, const char *name);
/* The file of hf->tensors that the tensor lies in. */
sc_blob sc_hf_file_of(const sc_hf_model *hf, const sc_array *tensor);

#endif
