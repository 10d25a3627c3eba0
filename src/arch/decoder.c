#include "arch/decoder.h"

#include "base/float_mode.h"
#include "graph/ops/ops.h"

#include <inttypes.h>
#include <math.h>

#define INITIAL_DEVIATION 0.02

typedef struct decoder {
    scull_graph *g;
    const sc_decoder_config *config;
    const sc_kv_cache *cache;  /* or NULL */
    const sc_packing *packing; /* or NULL */
    int64_t batch, length;
    sc_node *positions; /* [batch or 1, length] */
    int64_t layer;      /* the one being built, or -1 outside the layers */
    /* What layers share, as each is first needed. */
    sc_rope *ropes;  /* [layer_count] */
    sc_node **masks; /* [layer_count] */
} decoder;

/* ---- Parameters ---- */

/* Such as "model.layers.3.mlp.up_proj.weight". */
static const char *name_of(const decoder *d, const char *module, const char *member) {
    if (sc_failed(d->g)) return "";
    const char *name = d->layer < 0
                           ? sc_region_format(&d->g->region, "%s.%s", module, member)
                           : sc_region_format(&d->g->region, "%s.%" PRId64 ".%s.%s",
                                              d->config->modules.layers, d->layer, module, member);
    return sc_adopt(d->g, name ? SCULL_OK : SCULL_ERR_MEMORY) ? name : "";
}

static sc_node *matrix(const decoder *d, const char *module, int64_t rows, int64_t columns) {
    const char *name = name_of(d, module, "weight");
    sc_node *known = scull_lookup(d->g, name);
    if (known) return known;
    return scull_parameter(
        d->g, name,
        scull_normal(d->g, name, SCULL_F32, 2, (int64_t[]){rows, columns}, 0, INITIAL_DEVIATION));
}

static sc_node *vector(const decoder *d, const char *module, const char *member, int64_t size,
                       double initial) {
    const char *name = name_of(d, module, member);
    sc_node *known = scull_lookup(d->g, name);
    if (known) return known;
    return scull_parameter(d->g, name, scull_full(d->g, SCULL_F32, 1, &size, initial));
}

/* ---- Small layers ---- */

static sc_node *product(const decoder *d, sc_node *x, sc_node *weights) {
    return (d->packing ? sc_padded_matmul : scull_matmul)(d->g, x, weights);
}

static sc_node *linear(const decoder *d, const char *module, sc_node *x, int64_t out,
                       bool has_bias) {
    scull_graph *g = d->g;
    int64_t in = scull_extent_of(g, x, -1);
    sc_node *y =
        product(d, x,
                d->config->has_in_out_matrices ? matrix(d, module, in, out)
                                               : sc_flipped(g, matrix(d, module, out, in)));
    return has_bias ? scull_add(g, y, vector(d, module, "bias", out, 0)) : y;
}

static sc_node *norm(const decoder *d, const char *module, sc_node *x) {
    if (!module) return x;
    scull_graph *g = d->g;
    sc_norm_type type = d->config->norm;
    int64_t size = scull_extent_of(g, x, -1);
    sc_node *scale = vector(d, module, "weight", size, type != SC_RMS_NORM_PLUS_ONE);
    if (type == SC_RMS_NORM_PLUS_ONE) scale = sc_plus(g, scale, 1);
    x = scull_mul(g, sc_normalize(g, x, type == SC_LAYER_NORM, d->config->norm_epsilon), scale);
    return type == SC_LAYER_NORM ? scull_add(g, x, vector(d, module, "bias", size, 0)) : x;
}

static sc_node *dropout(const decoder *d, const char *place, sc_node *x, double p) {
    return p > 0 && !d->packing
               ? scull_dropout(d->g, name_of(d, place, "dropout"), x, p, NULL, NULL)
               : x;
}

static sc_node *capped(scull_graph *g, sc_node *x, double cap) {
    return cap > 0 ? sc_times(g, scull_tanh(g, sc_times(g, x, 1 / cap)), cap) : x;
}

static sc_node *columns(scull_graph *g, sc_node *x, int64_t first, int64_t count) {
    return scull_slice(g, x, -1, first, first + count, 1);
}

/* ---- Attention ---- */

static sc_rope rope_of_layer(const decoder *d) {
    const sc_decoder_layer *layers = d->config->layers;
    int64_t first = 0;
    while (layers[first].rope != layers[d->layer].rope) first++;
    if (!d->ropes[first].cosines)
        d->ropes[first] = sc_rope_at(d->g, layers[first].rope, d->positions);
    return d->ropes[first];
}

/* To add to the scores: 0 where a query sees a key. [batch or 1, 1, length, keys]. For packed
 * samples, the ranges of those keys. */
static sc_node *mask_of_layer(const decoder *d) {
    scull_graph *g = d->g;
    int64_t window = d->config->layers[d->layer].window, first = 0;
    while (d->config->layers[first].window != window) first++;
    if (d->masks[first]) return d->masks[first];
    if (d->packing) return d->masks[first] = sc_packing_key_ranges(g, d->packing, window);
    sc_node *queries = sc_reshape(g, d->positions, d->positions->type.shape[0], 1, d->length, 1);
    sc_node *keys = scull_iota(g, d->cache ? d->cache->span : d->length);
    sc_node *is_seen = scull_less_equal(g, keys, queries);
    if (window)
        is_seen =
            scull_minimum(g, is_seen, scull_less(g, sc_plus(g, queries, -(double)window), keys));
    sc_node *zero = scull_scalar(g, SCULL_F32, 0);
    return d->masks[first] = scull_where(g, is_seen, zero, sc_like(g, zero, -INFINITY));
}

/* These two take and give what scull_attention does. */
static sc_node *fused_attention(const decoder *d, sc_node *q, sc_node *k, sc_node *v) {
    const sc_decoder_layer *layer = &d->config->layers[d->layer];
    if (d->packing)
        return sc_attention_in_ranges(d->g, q, k, v, mask_of_layer(d), layer->score_scale);
    scull_attention_options options = {sizeof options, layer->score_scale, .causal = !d->cache};
    return scull_attention(d->g, q, k, v, d->cache || layer->window ? mask_of_layer(d) : NULL,
                           &options);
}

/* For a cap or dropout between the two products, which the fused op has no place for. */
static sc_node *attention_in_steps(const decoder *d, sc_node *q, sc_node *k, sc_node *v) {
    scull_graph *g = d->g;
    const sc_decoder_config *c = d->config;
    int64_t keys = scull_extent_of(g, k, 2);
    /* The queries of the heads that share a key head become the rows of one product. */
    sc_node *grid = scull_full(g, SCULL_BOOL, 2, (int64_t[]){c->heads / c->kv_heads, d->length}, 0);
    int64_t rows = scull_extent_of(g, scull_flatten(g, grid, 0), 0); /* also with no samples */
    q = sc_reshape(g, q, d->batch, c->kv_heads, rows, c->head_dim);
    sc_node *scores = scull_matmul(g, q, sc_flipped(g, k));
    scores = sc_reshape(g, scores, d->batch, c->heads, d->length, keys);
    scores = sc_times(g, sc_widen(g, scores), c->layers[d->layer].score_scale);
    sc_node *mask = mask_of_layer(d);
    if (d->packing) /* the padding sees all keys, so that its softmax is finite */
        mask = sc_packing_zero_padding(g, d->packing, sc_mask_of_ranges(g, mask, keys, SCULL_F32));
    scores = scull_add(g, capped(g, scores, c->score_cap), mask);
    sc_node *weights = dropout(d, "scores", scull_softmax(g, scores, -1), c->attention_dropout);
    sc_node *y = scull_matmul(g, sc_reshape(g, weights, d->batch, c->kv_heads, rows, keys), v);
    return sc_reshape(g, y, d->batch, c->heads, d->length, c->head_dim);
}

static sc_node *self_attention(const decoder *d, sc_node *x) {
    enum { Q, K, V, PARTS };
    scull_graph *g = d->g;
    const sc_decoder_config *c = d->config;
    const sc_decoder_modules *m = &c->modules;
    const char *const projections[PARTS] = {m->query, m->key, m->value};
    const char *const norms[PARTS] = {m->query_norm, m->key_norm, NULL};
    const int64_t heads[PARTS] = {c->heads, c->kv_heads, c->kv_heads};

    sc_node *all = NULL, *parts[PARTS];
    if (m->query_key_value)
        all = linear(d, m->query_key_value, x, (c->heads + 2 * c->kv_heads) * c->head_dim,
                     c->has_qkv_bias);
    for (int64_t i = Q, first = 0; i < PARTS; first += heads[i++] * c->head_dim) {
        int64_t width = heads[i] * c->head_dim;
        sc_node *part = all ? columns(g, all, first, width)
                            : linear(d, projections[i], x, width, c->has_qkv_bias);
        part = norm(d, norms[i], sc_reshape(g, part, d->batch, d->length, heads[i], c->head_dim));
        if (i != V && c->layers[d->layer].rope) part = sc_rope_apply(g, rope_of_layer(d), part);
        parts[i] = scull_transpose(g, part, 1, 2);
        if (i != Q && d->cache)
            parts[i] = sc_kv_cache_append(
                g, d->cache, name_of(d, "cache", i == K ? "keys" : "values"), parts[i]);
    }

    sc_node *y =
        (c->score_cap > 0 ? attention_in_steps : fused_attention)(d, parts[Q], parts[K], parts[V]);
    if (c->attention_dropout > 0 && !(c->score_cap > 0) && !d->packing)
        y = scull_if_training(g, attention_in_steps(d, parts[Q], parts[K], parts[V]), y);
    y = sc_reshape(g, scull_transpose(g, y, 1, 2), d->batch, d->length, c->heads * c->head_dim);
    if (d->packing && c->score_cap > 0) y = sc_packing_zero_padding(g, d->packing, y);
    return linear(d, m->attention_output, y, c->hidden_size, c->has_attention_output_bias);
}

/* ---- The model ---- */

static sc_node *activated(const decoder *d, sc_node *x) {
    static scull_value *(*const functions[])(scull_graph *,
                                             scull_value *) = {[SC_SILU] = scull_silu,
                                                               [SC_GELU] = scull_gelu,
                                                               [SC_GELU_TANH] = scull_gelu_tanh,
                                                               [SC_RELU] = scull_relu};
    return functions[d->config->activation](d->g, x);
}

static sc_node *mlp(const decoder *d, sc_node *x) {
    const sc_decoder_config *c = d->config;
    const sc_decoder_modules *m = &c->modules;
    int64_t width = c->intermediate_size;
    sc_node *gate = NULL, *up;
    if (m->gate_up) {
        sc_node *both = linear(d, m->gate_up, x, 2 * width, c->has_mlp_bias);
        gate = columns(d->g, both, 0, width);
        up = columns(d->g, both, width, width);
    } else {
        if (m->gate) gate = linear(d, m->gate, x, width, c->has_mlp_bias);
        up = linear(d, m->up, x, width, c->has_mlp_bias);
    }
    x = gate ? scull_mul(d->g, activated(d, gate), up) : activated(d, up);
    return linear(d, m->down, x, c->hidden_size, c->has_mlp_bias);
}

static sc_node *layer(const decoder *d, sc_node *x) {
    const sc_decoder_modules *m = &d->config->modules;
    double p = d->config->residual_dropout;
    sc_node *y =
        norm(d, m->attention_output_norm, self_attention(d, norm(d, m->attention_norm, x)));
    x = scull_add(d->g, x, dropout(d, "attention", y, p));
    if (d->packing && d->layer == d->config->layer_count - 1)
        x = sc_packing_learnt_rows(d->g, d->packing, x);
    y = norm(d, m->mlp_output_norm, mlp(d, norm(d, m->mlp_norm, x)));
    return scull_add(d->g, x, dropout(d, "mlp", y, p));
}

static sc_node *embed(const decoder *d, sc_node *ids) {
    scull_graph *g = d->g;
    const sc_decoder_config *c = d->config;
    sc_node *tokens = matrix(d, c->modules.tokens, c->vocab_size, c->hidden_size);
    sc_node *x = sc_look_up_rows(g, tokens, ids, c->padding_id);
    if (c->embedding_scale != 1) x = sc_times(g, x, c->embedding_scale);
    if (c->modules.positions) {
        sc_node *table = matrix(d, c->modules.positions, c->max_positions, c->hidden_size);
        x = scull_add(g, x, sc_look_up_rows(g, table, d->positions, -1));
    }
    if (d->packing) x = sc_packing_zero_padding(g, d->packing, x);
    return dropout(d, "embedding", x, c->embedding_dropout);
}

/* d: has its positions. */
static sc_node *hidden_states(decoder d, sc_node *ids) {
    const sc_decoder_config *c = d.config;
    d.batch = ids->type.shape[0], d.length = ids->type.shape[1];
    d.ropes = sc_graph_alloc(d.g, c->layer_count, sizeof *d.ropes);
    d.masks = sc_graph_alloc(d.g, c->layer_count, sizeof(sc_node *));

    sc_node *x = embed(&d, ids);
    for (d.layer = 0; d.layer < c->layer_count && !sc_failed(d.g); d.layer++) x = layer(&d, x);
    d.layer = -1;
    return norm(&d, c->modules.final_norm, x);
}

static sc_node *logits(const decoder *d, sc_node *hidden) {
    const sc_decoder_config *c = d->config;
    const char *module = c->has_tied_head ? c->modules.tokens : c->modules.head;
    sc_node *head = matrix(d, module, c->vocab_size, c->hidden_size);
    return capped(d->g, product(d, hidden, sc_flipped(d->g, head)), c->logit_cap);
}

scull_value *sc_decoder_forward(scull_graph *g, const sc_decoder_config *config, scull_value *ids,
                                const sc_kv_cache *cache) {
    SC_USE_OUR_FLOAT_MODE();
    ids = sc_checked(g, "decoder", ids);
    if (ids->type.rank != 2)
        sc_refuse(g, SCULL_ERR_SHAPE, "decoder: the ids are %s, but must be [batch, length]",
                  sc_describe(ids).chars);
    int64_t length = ids->type.shape[1];
    sc_node *positions = cache ? cache->positions : sc_reshape(g, scull_iota(g, length), 1, length);
    return hidden_states((decoder){g, config, cache, .positions = positions, .layer = -1}, ids);
}

scull_value *sc_decoder_logits(scull_graph *g, const sc_decoder_config *config,
                               scull_value *hidden) {
    SC_USE_OUR_FLOAT_MODE();
    return logits(&(decoder){g, config, .layer = -1}, hidden);
}

scull_value *sc_decoder_packed_logits(scull_graph *g, const sc_decoder_config *config,
                                      const sc_packing *packing) {
    SC_USE_OUR_FLOAT_MODE();
    decoder d = {g, config, .packing = packing, .positions = packing->positions, .layer = -1};
    return logits(&d, hidden_states(d, packing->ids));
}

bool sc_decoder_takes_packs(const sc_decoder_config *c) {
    for (int64_t i = 0; i < c->layer_count; i++)
        if (c->layers[i].rope && c->layers[i].rope->type == SC_ROPE_LONGROPE) return false;
    return !(c->embedding_dropout > 0 || c->attention_dropout > 0 || c->residual_dropout > 0);
}

bool sc_decoder_keeps_cache(const sc_decoder_config *config, int64_t cached, int64_t length) {
    for (int64_t i = 0; i < config->layer_count; i++) {
        const sc_rope_config *rope = config->layers[i].rope;
        if (rope && rope->type == SC_ROPE_LONGROPE &&
            (cached > rope->original_positions) != (length > rope->original_positions))
            return false;
    }
    return true;
}
