/* source.h: where a model comes from: a built-in name, an ONNX file, a Hugging Face folder, the
 * Hub, a GGUF file or a program's own graph. The folders above see only a source's signature and
 * its functions. A kind of source is one sc_source_type, and a row in source.c. */
#ifndef SC_MODEL_SOURCE_H
#define SC_MODEL_SOURCE_H

#include "config/draft.h"
#include "data/reader.h"
#include "formats/results.h"
#include "nn/kv_cache.h"
#include "nn/packing.h"

enum { SC_LONGEST_SEQUENCE = 1 << 20 };

typedef struct sc_commit {
    char chars[41]; /* of a repository on the Hub; or "" */
} sc_commit;

/* How to train where the user does not say. */
typedef struct sc_defaults {
    const char *options; /* "name=value,..."; or NULL */
    int64_t epochs;      /* 0 to leave the length to others */
    int64_t least_steps; /* on little data, more epochs give these */
} sc_defaults;

typedef struct sc_signature {
    const char *name; /* for messages */
    sc_defaults defaults;
    int64_t fixed_batch;         /* the one batch size that it takes; else 0 */
    bool may_mix_samples;        /* in other ways than by a batch norm */
    const char *head_weights[7]; /* of a new head, then NULL. Known once the graph is built */

    bool is_language_model; /* and nothing else, whatever the data */
    /* The rest is for a model that reads tokens. */
    int64_t fixed_length;  /* the one sequence length that it takes; else 0 */
    int64_t max_positions; /* 0 if it does not say */
    bool takes_packs;
    bool holds_scores; /* of its attention, which grow with the square of a pack's length */
    bool has_kv_cache;
    bool caches_one_token; /* at a time */
    bool caches_batches;   /* of samples that are each at a position of their own */
    const char *chat;      /* that it was trained with, as the JSON of a schema's `chat`; or NULL */
    const char *published; /* a file that its config.json lies beside; or NULL */
    const sc_text_model *text; /* if it can classify whole texts; else NULL */
} sc_signature;

/* What a task needs of the model's output. */
typedef struct sc_model_head {
    sc_loss loss;
    scull_operand shape; /* for one sample */
    int32_t class_axis;  /* within that, for cross-entropy */
} sc_model_head;

typedef struct sc_model_file {
    const char *name; /* that a run knows it by */
    const char *path;
    const sc_blob *bytes; /* as they were read; or NULL */
    uint64_t checksum;    /* 0 until it is needed */
} sc_model_file;

/* What a folder for Transformers takes from the run, and not from its base. */
typedef struct sc_hf_extras {
    const char *tokenizer;       /* a tokenizer.json */
    const char *first_tokenizer; /* the file that it is a copy of, which may be gone */
    json_t *chat;                /* as a schema's, with --system in its templates */
    const char *mark;            /* by which the run knows the export for its own */
    const int64_t *end_tokens;   /* [end_token_count], at which the run stops */
    int64_t end_token_count;
} sc_hf_extras;

typedef struct sc_gguf_export {
    const char *path;
    bool is_adapter;
    bool is_untrained;   /* there is no run, so the weights are the source's */
    int mix;             /* the place in SC_EXPORT_TYPE_NAMES; -1 for the default */
    bool has_other_base; /* --init has replaced frozen weights of the source's */
    scull_tokenizer *tokenizer;
    sc_hf_extras extras;
} sc_gguf_export;

/* The model that adapters are for, as PEFT names it. */
typedef struct sc_published_name {
    sc_path name; /* ORG/NAME or a folder; "" if it is not known */
    sc_commit commit;
} sc_published_name;

/* The head of an adapter that --init names. All zeros if there is none, or under --new-head. */
typedef struct sc_initial_head {
    sc_model_labels labels; /* the outputs' numbers, unless it has names */
    bool has_names;
    bool is_new; /* it took the place of the model's own */
} sc_initial_head;

/* As scull_job_set_graph was given it. */
typedef struct sc_graph_builder {
    scull_value *(*build)(void *user, scull_graph *g); /* or NULL */
    void *user;
} sc_graph_builder;

typedef struct sc_model_source {
    const struct sc_source_type *type;
    scull_context *context;
    const scull_host *host;
    const sc_config *config;
    const sc_schema *schema;
    const char *path;        /* to read the model from: its name, or a run's copy */
    const sc_config *stored; /* of the run that is used, resumed or started from; or NULL */
    bool uses_run;           /* as it stands, without training it further */
    sc_graph_builder builder;
    sc_initial_head initial_head;
    bool is_previewed; /* no graph will be built, so no weight is needed */

    /* Hears of a download, in bytes. Any status but SCULL_OK cancels it. */
    scull_status (*on_download)(const void *user, const char *file, int64_t done, int64_t total);
    const void *user;
    sc_commit commit; /* the one that a run needs, if any; and once it is open, the one in use */

    /* From here on: set by the type. */
    sc_signature signature;
    sc_model_file *files;
    int64_t file_count;
    const sc_arrays *mapped; /* files that must not change under it; or NULL */
    sc_names weights;        /* those that its files give the model */
    sc_region region;
    void *state;
} sc_model_source;

/* Set-up calls the functions from `resolve_name` to `forward` in this order. Those that take a
 * draft or a schema may add to it. All but `open` may be NULL. */
typedef struct sc_source_type {
    bool (*recognizes)(const scull_host *host, const char *model);
    unsigned option_groups; /* that apply to no other kind */
    /* It comes with weights. A run keeps a copy of its files, with the main one
     * under `copy_name`; or with NULL there, only their checksums. */
    bool has_files;
    const char *copy_name;

    /* Gives the option "model" its one spelling. */
    scull_status (*resolve_name)(sc_draft *draft);
    scull_status (*open)(sc_model_source *source, sc_draft *draft);
    /* Before a scan: what the model reads. */
    scull_status (*request_data)(sc_model_source *source, sc_data_request *request,
                                 sc_schema *schema);
    /* After the scan that a schema is fitted to: the rules for images, and what the model's own
     * head says of the target. */
    scull_status (*fit_data)(sc_model_source *source, const sc_summary *summary,
                             sc_data_request *request, sc_draft *draft, sc_schema *schema);
    /* In the place of those two, with no data and no tokenizer. */
    scull_status (*declare_schema)(sc_model_source *source, sc_schema *schema);
    /* Once the schema is whole. */
    scull_status (*fit_head)(sc_model_source *source, const sc_model_head *head, sc_draft *draft,
                             sc_schema *schema);
    /* Declares the schema's inputs. *output: [batch, ...head->shape]. */
    scull_status (*forward)(sc_model_source *source, scull_graph *g, const sc_model_head *head,
                            scull_value **output);
    /* For ids [batch, length], *logits is [batch, length, vocabulary]. With a cache, it is
     * [batch, vocabulary], for what follows each sample's last token. */
    scull_status (*token_logits)(sc_model_source *source, scull_graph *g, scull_value *ids,
                                 const sc_kv_cache *cache, scull_value **logits);
    /* If the signature takes packs: [1, labels, vocabulary]. */
    scull_value *(*packed_logits)(sc_model_source *source, scull_graph *g,
                                  const sc_packing *packing);

    /* Whether a sample's `cached` tokens may stay in the cache when it grows to that length. */
    bool (*keeps_cache)(const sc_model_source *source, int64_t cached, int64_t length);

    /* A second name of a weight, which patterns match too; or NULL. */
    const char *(*alias_of)(sc_model_source *source, const char *weight);
    /* Whether the published model keeps a module's matrix, with that many inputs, as [in, out]. */
    bool (*is_in_out)(sc_model_source *source, const char *module, int64_t inputs);
    /* For an adapter's config. *published starts empty. */
    scull_status (*find_published_name)(sc_model_source *source, sc_published_name *published);
    /* Writes the model, with its adapters added in, as Transformers saves one. */
    scull_status (*save_folder)(sc_model_source *source, scull_model *model, sc_hf_extras extras,
                                const char *folder);
    /* The same, or the adapters alone, as a file for llama.cpp. */
    scull_status (*save_gguf)(sc_model_source *source, scull_model *model,
                              const sc_gguf_export *request, sc_results *results);
    /* For `inspect`, once a step is planned. */
    void (*describe)(sc_model_source *source, sc_results *results);
    /* For `predict`, in the place of all else: runs the model once if the data is whole arrays. */
    scull_status (*run_on_arrays)(scull_context *context, const sc_config *config,
                                  sc_results *results, bool *has_run);
    void (*close)(sc_model_source *source);
} sc_source_type;

extern const sc_source_type sc_onnx_source, sc_hf_source, sc_hub_source, sc_gguf_source,
    sc_builtin_source, sc_own_graph_source;

/* A built-in name wins, then a path that exists, then a name on the Hub. What no type recognizes
 * is taken for a built-in name too. */
const sc_source_type *sc_source_type_of(const scull_host *host, const char *model);

/* Refuses options for other kinds of source, and resolves the name. */
scull_status sc_choose_source(sc_draft *draft, const sc_source_type **type);
/* The fields above `signature` are set. It must be closed, whatever failed. */
scull_status sc_open_source(sc_model_source *source, sc_draft *draft);
void sc_close_source(sc_model_source *source);
/* An error if one of its mapped files has changed. */
scull_status sc_check_source_files(const sc_model_source *source);

/* The name that the published model has for a weight. */
const char *sc_published_weight_name(sc_model_source *source, const char *weight);
/* Whether the weight is one that --new-head has put in an imported model. */
bool sc_is_new_head_weight(sc_model_source *source, const char *weight);
/* The same, or one of what Transformers adds to make a model a classifier. */
bool sc_is_head_weight(sc_model_source *source, const char *weight);

static inline bool sc_wants_new_head(const sc_model_source *source) {
    return source->config->model.has_new_head || source->initial_head.is_new;
}
/* Of a classifier's outputs, whether a sample has one or several. */
static inline const sc_names *sc_output_labels(const sc_schema *schema) {
    return schema->text.labels.count ? &schema->text.labels : &schema->classes;
}

/* Whether the data goes through a tokenizer. */
static inline bool sc_is_tokenized(const sc_config *config, const sc_schema *schema) {
    return config->language.tokenizer || schema->has_tokenizer;
}
/* An input of the graph that holds a batch of the field. */
scull_value *sc_declare_field(scull_graph *g, const sc_field *field);

#endif
