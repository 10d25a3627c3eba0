/* gpt.c: gpt-mini and gpt2, decoders in the manner of GPT-2 whose head is their table of
 * tokens. The parameters' names are those of Gpt in bench/peers/workloads.py. */
#include "arch/builtin.h"

#include <inttypes.h>
#include <stdio.h>

#define NORM_EPSILON 1e-5
#define TABLE_DEVIATION 0.02

typedef struct block {
    scull_graph *g;
    const sc_model_spec *spec;
    int64_t number;
    char name[48];
} block;

/* Lasts until the next call. */
static const char *named(block *b, const char *layer) {
    snprintf(b->name, sizeof b->name, "blocks.%" PRId64 ".%s", b->number, layer);
    return b->name;
}

/* x and the result: [N, T, width]. */
static scull_value *attend(block *b, scull_value *x) {
    scull_graph *g = b->g;
    int64_t width = b->spec->width, heads = b->spec->heads;
    int64_t shape[] = {scull_extent_of(g, x, 0), scull_extent_of(g, x, 1), heads, width / heads};
    scull_value *all = scull_linear(g, named(b, "qkv"), x, 3 * width, true), *qkv[3];
    for (int64_t i = 0; i < 3; i++) {
        scull_value *part = scull_slice(g, all, 2, i * width, (i + 1) * width, 1);
        qkv[i] = scull_transpose(g, scull_reshape(g, part, 4, shape), 1, 2);
    }
    scull_attention_options options = {.size = sizeof options, .causal = true};
    scull_value *y = scull_attention(g, qkv[0], qkv[1], qkv[2], NULL, &options);
    y = scull_flatten(g, scull_transpose(g, y, 1, 2), 2);
    return scull_linear(g, named(b, "out"), y, width, true);
}

static scull_value *feed_forward(block *b, scull_value *x) {
    x = scull_gelu_tanh(b->g, scull_linear(b->g, named(b, "up"), x, 4 * b->spec->width, true));
    return scull_linear(b->g, named(b, "down"), x, b->spec->width, true);
}

static scull_value *residual(block *b, scull_value *x, const char *norm,
                             scull_value *(*branch)(block *, scull_value *), const char *dropout) {
    scull_value *y = branch(b, scull_layer_norm(b->g, named(b, norm), x, NORM_EPSILON));
    if (b->spec->dropout > 0)
        y = scull_dropout(b->g, named(b, dropout), y, b->spec->dropout, NULL, NULL);
    return scull_add(b->g, x, y);
}

static scull_value *gpt(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                        int64_t vocabulary, int64_t outputs) {
    (void)outputs;
    scull_value *tokens = scull_lookup(g, SC_INPUT_NAME);
    if (!tokens) tokens = scull_lookup(g, SC_TOKEN_IDS);
    int64_t length = scull_extent_of(g, tokens, -1);
    int64_t most = spec->positions ? spec->positions : length;
    if (length > most) {
        sc_set_message(host,
                       "%s has %" PRId64 " positions, but a sample has %" PRId64 " tokens; raise "
                       "the model's context=N, or leave it out",
                       spec->model->name, most, length);
        return NULL;
    }
    scull_embedding_options table = {.size = sizeof table, .deviation = TABLE_DEVIATION};
    scull_value *x = scull_embedding(g, "tok", tokens, vocabulary, spec->width, &table);
    scull_value *positions =
        scull_parameter(g, "pos.weight",
                        scull_normal(g, "pos.weight", SCULL_F32, 2, (int64_t[]){most, spec->width},
                                     0, TABLE_DEVIATION));
    x = scull_add(g, x, scull_slice(g, positions, 0, 0, length, 1));
    for (block b = {.g = g, .spec = spec}; b.number < spec->layers; b.number++) {
        x = residual(&b, x, "ln1", attend, "dropout1");
        x = residual(&b, x, "ln2", feed_forward, "dropout2");
    }
    x = scull_layer_norm(g, "ln", x, NORM_EPSILON);
    return scull_matmul(g, x, scull_transpose(g, scull_lookup(g, "tok.weight"), 0, 1));
}

const sc_builtin sc_model_gpt_mini = {
    .name = "gpt-mini",
    .sizes = "dropout=0.1,layers=4,width=256,heads=4,context=0,vocab=0",
    .sequence_length = 128,
    .build = gpt,
    .defaults = "optimizer=adamw,lr=0.001,clip=1,schedule=cosine,batch=8",
    .epochs = 1,
    .least_steps = 500,
};

const sc_builtin sc_model_gpt2 = {
    .name = "gpt2",
    .sizes = "dropout=0,layers=12,width=768,heads=12,context=0,vocab=0",
    .sequence_length = 1024,
    .build = gpt,
    .defaults = "optimizer=adamw,lr=0.0003,clip=1,schedule=cosine,batch=16",
    .epochs = 1,
    .least_steps = 500,
};
