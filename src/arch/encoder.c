#include "arch/encoder.h"

#include "base/file.h"
#include "base/float_mode.h"
#include "graph/ops/ops.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define HIDDEN_SCORE (-1e35) /* finite, since padding beyond a window's reach sees no key */

typedef struct encoder {
    scull_graph *g;
    const sc_encoder_config *config;
    const sc_text_inputs *inputs;
    int64_t batch, length;
    sc_node *positions; /* [1, length] */
    sc_node *is_token;  /* [batch, length, 1] */
    sc_node *key_mask;  /* to add to the scores: [batch, 1 or heads, 1 or length, length] */
    int64_t layer;      /* the one being built, or -1 outside the layers */
    bool is_first_alone;
} encoder;

/* Such as "bert.encoder.layer.3.output.dense". */
static sc_path name_of(const encoder *e, const char *module) {
    const sc_encoder_modules *m = &e->config->modules;
    if (e->layer < 0) return sc_path_format("%s%s", m->prefix, module);
    return sc_path_format("%s%s.%" PRId64 ".%s", m->prefix, m->layers, e->layer, module);
}

static sc_node *table(const encoder *e, const char *module, int64_t rows, int64_t columns) {
    return sc_matrix_named(e->g, name_of(e, module).chars, rows, columns, SC_USUAL_DEVIATION);
}

/* The padding is made 0, so that the product and its gradients pass over it. */
static sc_node *linear(const encoder *e, const char *module, sc_node *x, int64_t out,
                       bool has_bias) {
    scull_graph *g = e->g;
    sc_node *weights = sc_flipped(g, table(e, module, out, scull_extent_of(g, x, -1)));
    sc_node *y = scull_extent_of(g, x, 1) == e->length
                     ? sc_padded_matmul(g, sc_zero_unless(g, e->is_token, x), weights)
                     : scull_matmul(g, x, weights);
    return has_bias ? sc_add_bias(g, name_of(e, module).chars, y, 0) : y;
}

static sc_node *norm(const encoder *e, const char *module, sc_node *x) {
    return sc_layer_norm(e->g, name_of(e, module).chars, x, e->config->norm_epsilon,
                         e->config->has_norm_bias);
}

static sc_node *dropout(const encoder *e, const char *place, sc_node *x, double p) {
    return sc_text_dropout(e->g, e->inputs, name_of(e, place).chars, x, p);
}

static sc_node *first_token(const encoder *e, sc_node *x, int32_t axis) {
    return scull_slice(e->g, x, axis, 0, 1, 1);
}

/* ---- Masks ---- */

/* [length, length]: how far each key lies after each query. */
static sc_node *distances(const encoder *e) {
    return scull_sub(e->g, e->positions, sc_reshape(e->g, e->positions, e->length, 1));
}

/* T5's buckets: one for each distance below 8, then two for each doubling up to 128. */
static sc_node *relative_bias(const encoder *e) {
    enum { EXACT = SC_RELATIVE_BUCKETS / 4, FARTHEST = 128 };
    scull_graph *g = e->g;
    int64_t buckets[2 * FARTHEST + 1], count = SC_COUNT(buckets);
    for (int64_t i = 0; i < count; i++) {
        int64_t far = llabs(i - FARTHEST), bucket = sc_min(far, EXACT);
        while (bucket >= EXACT && bucket < 2 * EXACT - 1 &&
               far * far >= (int64_t)EXACT * EXACT << (bucket - EXACT + 1))
            bucket++;
        buckets[i] = bucket + (i > FARTHEST ? 2 * EXACT : 0);
    }
    sc_node *place = scull_maximum(g, sc_plus(g, distances(e), FARTHEST), sc_integer(g, 0));
    place = scull_minimum(g, place, sc_integer(g, count - 1));
    scull_tensor all = {buckets, .rank = 1, .dtype = SCULL_I64, .shape = &count};
    sc_node *biases =
        table(e, e->config->modules.relative_bias, SC_RELATIVE_BUCKETS, e->config->heads);
    sc_node *bias = scull_gather(g, biases, scull_gather(g, scull_constant(g, &all), place, 0), 0);
    return scull_permute(g, bias, (int32_t[]){2, 0, 1});
}

static sc_node *hiding(scull_graph *g, sc_node *is_seen, sc_node *mask) {
    return scull_where(g, is_seen, mask, sc_like(g, mask, HIDDEN_SCORE));
}

static sc_node *mask_of_layer(const encoder *e) {
    int64_t reach = e->config->layers[e->layer].reach;
    if (reach < 0) return e->key_mask;
    sc_node *is_near =
        scull_less_equal(e->g, scull_abs(e->g, distances(e)), sc_integer(e->g, reach));
    return hiding(e->g, is_near, e->key_mask);
}

/* ---- A layer ---- */

/* The fused op has no place for dropout between its two products. */
static sc_node *attention(const encoder *e, sc_node *const *parts, sc_node *mask) {
    scull_graph *g = e->g;
    sc_node *fused = scull_attention(g, parts[0], parts[1], parts[2], mask, NULL);
    if (e->config->attention_dropout == 0) return fused;
    sc_node *scores = sc_widen(g, scull_matmul(g, parts[0], sc_flipped(g, parts[1])));
    scores = sc_times(g, scores, 1 / sqrt((double)scull_extent_of(g, parts[0], -1)));
    sc_node *weights = scull_softmax(g, scull_add(g, scores, mask), -1);
    weights = dropout(e, "scores", weights, e->config->attention_dropout);
    return scull_if_training(g, scull_matmul(g, weights, parts[2]), fused);
}

static sc_node *self_attention(const encoder *e, sc_node *x, bool is_first_alone) {
    enum { Q, K, V, PARTS };
    scull_graph *g = e->g;
    const sc_encoder_config *c = e->config;
    const sc_encoder_modules *m = &c->modules;
    const sc_rope_config *rope = c->layers[e->layer].rope;
    const char *const projections[PARTS] = {m->query, m->key, m->value};
    int64_t width = c->hidden_size;

    sc_node *all = NULL, *parts[PARTS], *mask = mask_of_layer(e);
    if (m->query_key_value)
        all = linear(e, m->query_key_value, x, PARTS * width, c->has_attention_bias);
    for (int64_t i = Q; i < PARTS; i++) {
        bool is_cut = i == Q && is_first_alone; /* RoPE does not turn position 0 */
        sc_node *part = all ? scull_slice(g, all, -1, i * width, (i + 1) * width, 1) : x;
        if (is_cut) part = first_token(e, part, 1);
        if (!all) part = linear(e, projections[i], part, width, c->has_attention_bias);
        part = sc_reshape(g, part, e->batch, is_cut ? 1 : e->length, c->heads, width / c->heads);
        if (rope && i != V && !is_cut)
            part = sc_rope_apply(g, sc_rope_at(g, rope, e->positions), part);
        parts[i] = scull_transpose(g, part, 1, 2);
    }
    sc_node *y = attention(e, parts, is_first_alone ? first_token(e, mask, 2) : mask);
    y = sc_reshape(g, scull_transpose(g, y, 1, 2), e->batch, is_first_alone ? 1 : e->length, width);
    y = linear(e, m->attention_output, y, width, c->has_attention_bias);
    return dropout(e, "attention", y, c->attention_output_dropout);
}

static sc_node *mlp(const encoder *e, sc_node *x) {
    scull_graph *g = e->g;
    const sc_encoder_config *c = e->config;
    const sc_encoder_modules *m = &c->modules;
    int64_t width = c->intermediate_size;
    if (m->gate_up) {
        x = linear(e, m->gate_up, x, 2 * width, c->has_mlp_bias);
        sc_node *gate = sc_activated(g, c->activation, scull_slice(g, x, -1, 0, width, 1));
        x = scull_mul(g, gate, scull_slice(g, x, -1, width, 2 * width, 1));
    } else {
        x = sc_activated(g, c->activation, linear(e, m->up, x, width, c->has_mlp_bias));
    }
    x = dropout(e, "activation", x, c->activation_dropout);
    x = linear(e, m->down, x, c->hidden_size, c->has_mlp_bias);
    return dropout(e, "mlp", x, c->mlp_output_dropout);
}

static sc_node *layer(const encoder *e, sc_node *x) {
    const sc_encoder_modules *m = &e->config->modules;
    bool is_pre_norm = m->final_norm;
    bool is_first_alone = e->is_first_alone && e->layer == e->config->layer_count - 1;
    /* The embedding's norm serves the first layer. */
    sc_node *y = is_pre_norm && e->layer ? norm(e, m->attention_norm, x) : x;
    y = self_attention(e, y, is_first_alone);
    x = scull_add(e->g, is_first_alone ? first_token(e, x, 1) : x, y);
    if (is_pre_norm) return scull_add(e->g, x, mlp(e, norm(e, m->mlp_norm, x)));
    x = norm(e, m->attention_norm, x);
    return norm(e, m->mlp_norm, scull_add(e->g, x, mlp(e, x)));
}

/* ---- The model ---- */

static sc_node *embed(const encoder *e) {
    scull_graph *g = e->g;
    const sc_encoder_config *c = e->config;
    const sc_encoder_modules *m = &c->modules;
    sc_node *rows = table(e, m->tokens, c->vocab_size, c->hidden_size);
    sc_node *x = sc_look_up_rows(g, rows, e->inputs->ids, c->padding_id);
    if (m->token_types) {
        rows = table(e, m->token_types, c->token_type_count, c->hidden_size);
        x = scull_add(g, x,
                      e->inputs->types ? sc_look_up_rows(g, rows, e->inputs->types, -1)
                                       : first_token(e, rows, 0));
    }
    if (m->positions) {
        rows = table(e, m->positions, c->position_count, c->hidden_size);
        sc_node *places = sc_plus(g, e->positions, (double)c->first_position);
        x = scull_add(g, x, sc_look_up_rows(g, rows, places, -1));
    }
    return dropout(e, "embedding", norm(e, m->embedding_norm, x), c->embedding_dropout);
}

scull_value *sc_encoder_forward(scull_graph *g, const sc_encoder_config *config,
                                const sc_text_inputs *inputs, bool is_first_alone) {
    SC_USE_OUR_FLOAT_MODE();
    const int64_t *shape = inputs->ids->type.shape;
    encoder e = {g, config, inputs, shape[0], shape[1], .layer = -1, is_first_alone};
    e.positions = sc_reshape(g, scull_iota(g, e.length), 1, e.length);
    e.is_token = sc_is_token(g, inputs);
    sc_node *x = embed(&e);
    sc_node *bias =
        config->modules.relative_bias ? relative_bias(&e) : scull_scalar(g, SCULL_F32, 0);
    e.key_mask = hiding(g, sc_reshape(g, e.is_token, e.batch, 1, 1, e.length), bias);
    for (e.layer = 0; e.layer < config->layer_count && !sc_failed(g); e.layer++) x = layer(&e, x);
    e.layer = -1;
    return config->modules.final_norm ? norm(&e, config->modules.final_norm, x) : x;
}
