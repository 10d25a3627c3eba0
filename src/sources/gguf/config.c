/* config.c: from a file's metadata to a decoder's config. Each key of its architecture is followed,
 * known to be harmless, or refused by name. */
#include "base/math.h"
#include "formats/quote.h"
#include "sources/gguf/gguf.h"
#include "sources/hf/read.h"

#define FOLLOWED                                                                                   \
    "context_length|embedding_length|block_count|feed_forward_length|vocab_size|"                  \
    "attn_logit_softcapping|final_logit_softcapping|attention.head_count|attention.head_count_kv|" \
    "attention.key_length|attention.value_length|attention.layer_norm_*epsilon|attention.causal|"  \
    "attention.sliding_window|attention.sliding_window_pattern|attention.rope_pattern|"            \
    "rope.dimension_count|rope.freq_base|rope.freq_base_swa|rope.scale_linear|rope.scaling.type|"  \
    "rope.scaling.factor|rope.scaling.attn_factor|rope.scaling.original_context_length|"           \
    "rope.scaling.yarn_beta_fast|rope.scaling.yarn_beta_slow|rope.scaling.finetuned"
#define LARGEST 1e15

enum { MOST_LAYERS = 1024, MOST_HEADS = 4096, LARGEST_HEAD = 4096, LARGEST_DIM = 1 << 24 };

typedef struct reader {
    sc_hf_model *hf;
    sc_decoder_config *config;
    const sc_gguf_architecture *architecture;
    sc_hf_keys keys;
} reader;

#define KEY(r, key) sc_path_format("%s.%s", (r)->architecture->name, key).chars

static int64_t integer(reader *r, const char *key, int64_t otherwise, int64_t least, int64_t most) {
    return sc_hf_integer(&r->keys, KEY(r, key), otherwise, least, most);
}

static double real(reader *r, const char *key, double otherwise, double least) {
    return sc_hf_real(&r->keys, KEY(r, key), otherwise, least, LARGEST);
}

static void refuse_other_keys(reader *r) {
    const char *name = r->architecture->name, *key;
    json_t *value;
    json_object_foreach(r->keys.given, key, value) {
        if (strncmp(key, name, strlen(name)) != 0 || key[strlen(name)] != '.') continue;
        if (!sc_hf_matches(FOLLOWED, key + strlen(name) + 1) &&
            (json_is_array(value) || !sc_hf_is_off(value)))
            sc_hf_refuse(&r->keys, SCULL_ERR_UNSUPPORTED, key,
                         "may change what the model computes, and Scull does not follow it");
    }
    if (!sc_hf_flag(&r->keys, KEY(r, "attention.causal"), true))
        sc_hf_refuse(&r->keys, SCULL_ERR_UNSUPPORTED, KEY(r, "attention.causal"),
                     "is false, so the model does not generate text");
}

static void read_sizes(reader *r) {
    sc_decoder_config *c = r->config;
    const sc_array *tokens = sc_hf_tensor_named(r->hf, "token_embd.weight");
    c->vocab_size = tokens ? sc_min(tokens->layout.shape[0], LARGEST_DIM) : 1;
    c->max_positions = integer(r, "context_length", 0, 1, SC_HF_MOST_POSITIONS);
    c->hidden_size = integer(r, "embedding_length", 0, 1, LARGEST_DIM);
    c->intermediate_size = integer(r, "feed_forward_length", 0, 1, LARGEST_DIM);
    c->layer_count = integer(r, "block_count", 0, 1, MOST_LAYERS);
    c->heads = integer(r, "attention.head_count", 0, 1, MOST_HEADS);
    c->kv_heads = integer(r, "attention.head_count_kv", c->heads, 1, MOST_HEADS);
    c->head_dim = integer(r, "attention.key_length", c->hidden_size / c->heads, 1, LARGEST_HEAD);
    integer(r, "attention.value_length", c->hidden_size / c->heads, c->head_dim, c->head_dim);
    if (c->heads % c->kv_heads)
        sc_hf_refuse(&r->keys, SCULL_ERR_DATA, KEY(r, "attention.head_count_kv"),
                     "must divide the %" PRId64 " attention heads", c->heads);
}

static void read_options(reader *r, const sc_hf_family *family) {
    sc_decoder_config *c = r->config;
    const sc_hf_model *hf = r->hf;
    c->norm_epsilon = real(r,
                           c->norm == SC_LAYER_NORM ? "attention.layer_norm_epsilon"
                                                    : "attention.layer_norm_rms_epsilon",
                           -1, 0);
    c->activation = r->architecture->activation;
    c->has_qkv_bias =
        sc_hf_tensor_named(hf, c->modules.query ? "blk.0.attn_q.bias" : "blk.0.attn_qkv.bias");
    c->has_attention_output_bias = sc_hf_tensor_named(hf, "blk.0.attn_output.bias");
    c->has_mlp_bias = sc_hf_tensor_named(hf, "blk.0.ffn_down.bias");
    c->has_in_out_matrices = false;
    c->has_tied_head = !sc_hf_tensor_named(hf, "output.weight");
    c->padding_id = -1;
    c->embedding_scale = family->scales_embedding ? sqrt((double)c->hidden_size) : 1;
    c->score_cap = real(r, "attn_logit_softcapping", r->architecture->score_cap, 0);
    c->logit_cap = real(r, "final_logit_softcapping", r->architecture->logit_cap, 0);
}

/* ---- RoPE ---- */

/* NULL if there is no such tensor, or after an error. */
static const double *factors_in(reader *r, const char *name, int64_t count) {
    const sc_array *tensor = sc_hf_tensor_named(r->hf, name);
    if (!tensor || r->keys.status) return NULL;
    double *factors = sc_region_alloc(&r->hf->tensors.region, (size_t)count, sizeof *factors);
    bool is_sound = !tensor->element.quantization && sc_elements(&tensor->layout) == count;
    if (!factors) r->keys.status = SCULL_ERR_MEMORY;
    if (factors && is_sound) sc_array_read(tensor, 0, count, SCULL_F64, factors);
    for (int64_t i = 0; factors && i < count; i++)
        if (!(factors[i] > 0))
            sc_hf_refuse(&r->keys, SCULL_ERR_DATA, name, "must be %" PRId64 " numbers above 0",
                         count);
    return factors;
}

static sc_rope_config read_rope(reader *r) {
    enum { NONE, LINEAR, YARN, LONGROPE };
    const sc_decoder_config *c = r->config;
    sc_rope_config rope = {.theta = real(r, "rope.freq_base", 1e4, 2), .truncates = true};
    rope.dims = integer(r, "rope.dimension_count", c->head_dim, 2, sc_max(c->head_dim, 2));
    if (rope.dims % 2 || (r->architecture->interleaves && rope.dims != c->head_dim))
        sc_hf_refuse(&r->keys, SCULL_ERR_UNSUPPORTED, KEY(r, "rope.dimension_count"), "must be %s",
                     rope.dims % 2 ? "even" : "the size of a head");
    int type =
        sc_hf_choice(&r->keys, KEY(r, "rope.scaling.type"), LINEAR, "none|linear|yarn|longrope");
    double factor = real(r, "rope.scaling.factor", real(r, "rope.scale_linear", 0, 0), 0);
    rope.factor = factor > 0 && type != NONE ? factor : 1;
    rope.type = type == YARN ? SC_ROPE_YARN : SC_ROPE_LINEAR;
    rope.original_positions = integer(r, "rope.scaling.original_context_length",
                                      sc_max(c->max_positions, 2), 2, SC_HF_MOST_POSITIONS);
    rope.beta_fast = real(r, "rope.scaling.yarn_beta_fast", 32, 1 / LARGEST);
    rope.beta_slow = real(r, "rope.scaling.yarn_beta_slow", 1, 1 / LARGEST);
    rope.attention_factor = real(r, "rope.scaling.attn_factor", 1, 0);
    if (type == YARN && rope.factor > 1) rope.attention_factor *= 1 + 0.1 * sc_log_f64(rope.factor);

    rope.short_factors = factors_in(r, SC_ROPE_DIVISORS, rope.dims / 2);
    const double *shorts = factors_in(r, SC_ROPE_SHORT, rope.dims / 2);
    rope.long_factors = factors_in(r, SC_ROPE_LONG, rope.dims / 2);
    if (!shorts && !rope.long_factors && type != LONGROPE) return rope;
    if (!shorts || !rope.long_factors || rope.short_factors || rope.factor != 1)
        sc_hf_refuse(&r->keys, SCULL_ERR_DATA, SC_ROPE_LONG,
                     "must come with " SC_ROPE_SHORT ", and with no other scaling");
    rope.type = SC_ROPE_LONGROPE;
    rope.short_factors = shorts;
    return rope;
}

/* ---- Each layer ---- */

/* A key may give a flag for each layer, or the period of those that it is false for. */
static scull_status read_pattern(reader *r, const char *key, int64_t period, bool *flags) {
    json_t *list = NULL;
    if (json_is_array(sc_hf_value(&r->keys, KEY(r, key))))
        SC_TRY(sc_gguf_list(&r->hf->gguf, KEY(r, key), &list));
    else
        period = integer(r, key, period, 0, MOST_LAYERS);
    if (list && (int64_t)json_array_size(list) != r->config->layer_count)
        sc_hf_refuse(&r->keys, SCULL_ERR_DATA, KEY(r, key), "must have a value for each layer");
    for (int64_t i = 0; i < r->config->layer_count; i++)
        flags[i] =
            list ? !sc_hf_is_off(json_array_get(list, (size_t)i)) : sc_is_in_period(i, period);
    json_decref(list);
    return r->keys.status;
}

static scull_status read_layers(reader *r) {
    sc_decoder_config *c = r->config;
    const sc_gguf_architecture *a = r->architecture;
    sc_region *region = &r->hf->tensors.region;
    sc_decoder_layer *layers = sc_region_alloc(region, (size_t)c->layer_count, sizeof *layers);
    sc_rope_config *ropes = sc_region_alloc(region, 2, sizeof *ropes), *sliding_rope = ropes;
    if (!layers || !ropes) return SCULL_ERR_MEMORY;
    if (!c->modules.positions) ropes[0] = ropes[1] = read_rope(r);
    if (a->sliding_theta > 0)
        ropes[1] = (sc_rope_config){.dims = ropes->dims, a->sliding_theta, 1, 1};
    ropes[1].theta = real(r, "rope.freq_base_swa", ropes[1].theta, c->modules.positions ? 0 : 2);
    if (a->sliding_theta > 0 || ropes[1].theta != ropes->theta) sliding_rope++;

    int64_t window = integer(r, "attention.sliding_window", a->window, 0, SC_HF_MOST_POSITIONS);
    bool slides[MOST_LAYERS], rotates[MOST_LAYERS];
    SC_TRY(read_pattern(r, "attention.sliding_window_pattern", a->window_period, slides));
    SC_TRY(read_pattern(r, "attention.rope_pattern", a->no_rope_period, rotates));
    for (int64_t i = 0; i < c->layer_count; i++) {
        if (slides[i] && window < c->max_positions) layers[i].window = window;
        if (rotates[i] && !c->modules.positions)
            layers[i].rope = slides[i] && window ? sliding_rope : ropes;
        layers[i].score_scale = sc_gguf_score_scale(a, c);
    }
    c->layers = layers;
    return SCULL_OK;
}

scull_status sc_gguf_read_config(sc_hf_model *hf, const sc_gguf_architecture *architecture) {
    const sc_hf_family *family = sc_gguf_family_of(architecture);
    reader r = {hf,
                &hf->config,
                architecture,
                {hf->tensors.region.host, hf->gguf.path, .given = hf->gguf.values}};
    hf->model_type = family->model_type;
    hf->config = family->fixed;
    hf->forward = sc_decoder_forward;
    refuse_other_keys(&r);
    read_sizes(&r);
    read_options(&r, family);
    return r.keys.status ? r.keys.status : read_layers(&r);
}
