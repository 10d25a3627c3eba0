/* gguf.h: a language model in a GGUF file, or in the parts of a split one.
 *
 * It opens as a folder's model does: the weights have the names and the order of rows that
 * Transformers gives them. */
#ifndef SC_SOURCES_GGUF_H
#define SC_SOURCES_GGUF_H

#include "sources/gguf/architectures.h"
#include "sources/hf/keys.h"
#include "sources/hf/model.h"

/* ---- open.c ---- */

/* sc_hf_close closes it. */
scull_status sc_gguf_open(scull_context *context, const char *path, sc_hf_model **hf);

/* ---- config.c ---- */

/* Sets hf->config, once hf has its header and its tensors. */
scull_status sc_gguf_read_config(sc_hf_model *hf, const sc_gguf_architecture *architecture);

/* ---- generation.c ---- */

/* Adds the file's end tokens and its defaults for sampling to a schema's `chat`. */
scull_status sc_gguf_read_generation(const scull_host *host, const char *path, json_t *chat);
/* The other way, for the sampling. */
scull_status sc_gguf_add_sampling(const scull_host *host, json_t *chat, json_t *values);

/* ---- config_keys.c ---- */

typedef struct sc_rope_tensor {
    const char *name; /* NULL ends a list of them */
    float *values;
    int64_t count;
} sc_rope_tensor;
/* Adds the keys of a folder's model, or refuses one that llama.cpp would compute otherwise.
 * ropes: [2], which the region keeps. */
scull_status sc_gguf_add_config(sc_region *region, const sc_hf_model *hf, json_t *values,
                                sc_rope_tensor *ropes);

/* ---- metadata.c ---- */

/* All the metadata of a whole model. is_copied: for each entry of hf's own file, if any. */
scull_status sc_gguf_describe(sc_model_source *source, const sc_gguf_export *request,
                              json_t *values, bool *is_copied);

/* ---- save.c ---- */

scull_status sc_gguf_save(sc_model_source *source, scull_model *model,
                          const sc_gguf_export *request, sc_results *results);

#endif
