/* model.h: a model in the folder that Transformers saved it in. For a decoder:
 *
 *     sc_hf_open(context, folder, &hf);
 *     sc_hf_declare_weights(hf, g);
 *     logits = sc_decoder_logits(g, &hf->config, hf->forward(g, &hf->config, ids, NULL));
 *
 * A model of that graph takes each weight from the files when it first needs it. */
#ifndef SC_HF_MODEL_H
#define SC_HF_MODEL_H

#include "arch/decoder.h"
#include "formats/array.h"
#include "formats/gguf.h"
#include "sources/source.h"

#include <jansson.h>

typedef struct sc_hf_file {
    const char *name, *path; /* within the folder, and whole */
} sc_hf_file;

typedef struct sc_hf_weight {
    const char *name;               /* the parameter's */
    const sc_array *tensor;         /* its name may lack the first part of that */
    sc_quantized_type quantization; /* that it is held in while it is frozen */
    bool is_statistic;
} sc_hf_weight;

typedef struct sc_hf_model {
    scull_context *context;
    const char *folder, *model_type;
    const struct sc_hf_kind *kind;
    sc_decoder_config config; /* this and the next: of a decoder */
    sc_architecture *forward;
    void *details;     /* its kind's, in the region of `tensors` */
    sc_hf_file *files; /* all that were read */
    int64_t file_count, file_capacity;
    sc_hf_weight *weights; /* in the order of the model */
    int64_t weight_count, parameter_count;
    json_t *json;      /* config.json */
    json_t *prompts;   /* of sentence-transformers; or NULL */
    sc_gguf gguf;      /* in the place of that and of the folder, for a model from such a file */
    sc_arrays tensors; /* its region holds the rest too */
} sc_hf_model;

/* Checks the config and, of a decoder, the name, type and shape of each tensor. It reads no weight,
 * except to compare a stored head with the embedding that the config ties it to. */
scull_status sc_hf_open(scull_context *context, const char *folder, sc_hf_model **hf);
/* The same for the configs alone, so the folder need have no weights. */
scull_status sc_hf_open_configs(scull_context *context, const char *folder, sc_hf_model **hf);
/* Only after the graphs and models that have its weights are freed. */
void sc_hf_close(sc_hf_model *hf);

/* Has its matrices that are not in blocks held in those of an sc_mix, once they are frozen. */
void sc_hf_quantize(sc_hf_model *hf, int mix);
/* Adds all its weights to the graph as f32 parameters. Those that the model is made with frozen
 * stay in the 16 bits or the blocks that they were published in, until they are written. */
void sc_hf_declare_weights(const sc_hf_model *hf, scull_graph *g);
bool sc_hf_has_weight(const sc_hf_model *hf, const char *name);
/* An error if a mapped file has been written to since it was opened. */
scull_status sc_hf_check_files(const sc_hf_model *hf);

/* save.c: writes the model, with its adapters added in, as Transformers saves one. It is in f32,
 * since 16 bits would round away much of what fine-tuning has changed. With no tokenizer
 * among the extras, it takes the model's own. */
scull_status sc_hf_save(const sc_hf_model *hf, scull_model *model, sc_hf_extras extras,
                        const char *folder);

#endif
