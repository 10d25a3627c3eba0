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

/* rope.c: for the layers with a sliding window, or those without. NULL after an error. */
const sc_rope_config *sc_hf_read_rope(sc_hf_model *hf, sc_hf_keys *keys, const sc_hf_family *family,
                                      bool is_for_sliding);
/* tensors.c: sets hf->tensors. */
scull_status sc_hf_read_tensors(sc_hf_model *hf);
/* Adds those of one more file in the folder. */
scull_status sc_hf_read_shard(sc_hf_model *hf, const char *name);

/* How a model's names meet those in its files. Patterns have '|' between them. Each may be NULL. */
typedef struct sc_hf_pairing {
    const char *prefix;   /* such as "bert.", which a model that was saved with no head lacks */
    const char *unused;   /* patterns of tensors that need no place */
    const char *optional; /* of weights that need no tensor, and are then drawn */
    const char *fresh;    /* of weights that are drawn, even if there is a tensor for them */
    const sc_array *first_weight; /* where it has no tensor of its own */
} sc_hf_pairing;
/* Sets hf->weights, for the parameters and statistics of `outline`, which it frees. Nothing may be
 * missing, and nothing left over. */
scull_status sc_hf_pair_weights(sc_hf_model *hf, scull_graph *outline, const sc_hf_pairing *rules);
scull_status sc_hf_pair_decoder(sc_hf_model *hf);
/* The tensor for a weight, with or without `prefix`; or NULL. */
const sc_array *sc_hf_tensor_for(const sc_hf_model *hf, const char *prefix, const char *name);
/* Refuses a name that comes twice, in the model at that place. The next then finds one, or NULL. */
scull_status sc_hf_sort_tensors(sc_hf_model *hf, const char *place);
const sc_array *sc_hf_tensor_named(const sc_hf_model *hf, const char *name);
/* The file of hf->tensors that the tensor lies in. */
sc_blob sc_hf_file_of(const sc_hf_model *hf, const sc_array *tensor);

#endif
