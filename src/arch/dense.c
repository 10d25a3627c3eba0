/* dense.c: mlp and ctr, which are linear layers on each sample's numbers and categories. */
#include "arch/builtin.h"

#include <stdio.h>

/* [N, fields * width + numbers]: the embedding of each id, then the flattened input. */
static scull_value *features(scull_graph *g, int64_t id_rows, int64_t width) {
    scull_value *ids = scull_lookup(g, SC_IDS), *input = scull_lookup(g, SC_INPUT_NAME), *parts[2];
    int64_t count = 0;
    if (ids) {
        scull_embedding_options options = {.size = sizeof options, .deviation = 0.01};
        scull_value *rows = scull_embedding(g, SC_EMBEDDING_TABLE, ids, id_rows, width, &options);
        parts[count++] = scull_flatten(g, rows, 1);
    }
    if (input && scull_rank_of(g, input) == 1)
        parts[count++] = scull_reshape(g, input, 2, (int64_t[]){scull_extent_of(g, input, 0), 1});
    else if (input)
        parts[count++] = scull_flatten(g, input, 1);
    return count == 1 ? parts[0] : scull_concat(g, count, parts, 1);
}

/* Layer i is called `prefix`, then the number first + i * step. */
static scull_value *layers(scull_graph *g, const sc_model_spec *spec, scull_value *x,
                           int64_t outputs, const char *prefix, int first, int step) {
    char name[32];
    for (int i = 0;; i++) {
        snprintf(name, sizeof name, "%s%d", prefix, first + i * step);
        if (i == spec->hidden_count) return scull_linear(g, name, x, outputs, true);
        x = scull_relu(g, scull_linear(g, name, x, spec->hidden[i], true));
        snprintf(name, sizeof name, "dropout%d", i + 1);
        if (spec->dropout > 0) x = scull_dropout(g, name, x, spec->dropout, NULL, NULL);
    }
}

static scull_value *mlp(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                        int64_t id_rows, int64_t outputs) {
    enum { CATEGORY_WIDTH = 16 };
    (void)host;
    return layers(g, spec, features(g, id_rows, CATEGORY_WIDTH), outputs, "fc", 1, 1);
}

/* top.0, top.2, ...: the names in a PyTorch Sequential with a ReLU between layers. */
static scull_value *ctr(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                        int64_t id_rows, int64_t outputs) {
    (void)host;
    return layers(g, spec, features(g, id_rows, spec->width), outputs, "top.", 0, 2);
}

const sc_builtin sc_model_mlp = {
    .name = "mlp",
    .sizes = "hidden=512x256,dropout=0.2,classes=0",
    .build = mlp,
    .defaults = "optimizer=sgd,lr=0.05,momentum=0.9,schedule=cosine,batch=128",
    .epochs = 10,
    .least_steps = 300,
};

const sc_builtin sc_model_ctr = {
    .name = "ctr",
    .sizes = "hidden=256x128,dropout=0,width=16,rows=0,classes=0",
    .reads_ids = true,
    .build = ctr,
    .defaults = "optimizer=adamw,lr=0.002,schedule=cosine,batch=128",
    .has_lazy_table = true,
    .epochs = 3,
    .least_steps = 200,
};
