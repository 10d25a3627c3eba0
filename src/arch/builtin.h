/* builtin.h: the built-in models, and the text that names one, such as "mlp:hidden=256x64". */
#ifndef SC_BUILTIN_H
#define SC_BUILTIN_H

#include "base/text.h"
#include "data/schema.h"

#define SC_EMBEDDING_TABLE "table"

enum { SC_MOST_HIDDEN_LAYERS = 64 };

typedef struct sc_model_spec sc_model_spec;

typedef struct sc_builtin {
    const char *name;
    const char *sizes;       /* those that it takes, with their defaults; 0 means "from the data" */
    bool reads_ids;          /* from a file of arrays; a table's categories reach any dense model */
    int64_t sequence_length; /* the usual one; 0 unless it is a language model */
    /* Gives N samples of `outputs` elements, or NULL with the message set if the inputs do not
     * match it. */
    scull_value *(*build)(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                          int64_t id_rows, int64_t outputs);
    int64_t image_size; /* what it resizes images to, unless told; 0 for the usual small one */

    const char *defaults; /* options that train it well, as "name=value,..." */
    bool has_lazy_table;  /* with those */
    int64_t epochs;       /* the usual length */
    int64_t least_steps;  /* on little data, more epochs give these */
} sc_builtin;

struct sc_model_spec {
    const sc_builtin *model;
    int64_t hidden[SC_MOST_HIDDEN_LAYERS], hidden_count;
    double dropout;
    int64_t width;   /* of an embedding, or of a transformer */
    int64_t rows;    /* of the embedding table, for each field */
    int64_t classes; /* labels are then 0 to classes - 1, and are not renumbered */
    int64_t layers, heads;
    int64_t positions; /* the size "context" */
    int64_t vocab;
};

/* Whether it starts with a built-in model's name, whatever the sizes after that. */
bool sc_is_builtin_name(const char *text);
scull_status sc_parse_model(const scull_host *host, const char *text, sc_model_spec *spec);
/* The same text for equal specs, with every size that is set. */
void sc_describe_model(const sc_model_spec *spec, sc_text *text);

extern const sc_builtin sc_model_mlp, sc_model_ctr, sc_model_resnet8, sc_model_resnet18,
    sc_model_gpt_mini, sc_model_gpt2;

#endif
