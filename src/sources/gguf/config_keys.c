/* config_keys.c: from a decoder's config to a file's metadata. */
#include "base/list.h"
#include "base/math.h"
#include "sources/gguf/gguf.h"

typedef struct writer {
    sc_region *region;
    const sc_decoder_config *config;
    const sc_gguf_architecture *architecture;
    json_t *values;
    bool failed;       /* for want of memory */
    const char *fault; /* the key of config.json that llama.cpp cannot follow; or NULL */
} writer;

static void put(writer *w, const char *key, json_t *value) {
    sc_path name = sc_path_format("%s.%s", w->architecture->name, key);
    w->failed |= json_object_set_new(w->values, name.chars, value) != 0;
}

static void require(writer *w, bool holds, const char *key) {
    if (!holds && !w->fault) w->fault = key;
}

static bool is_among(const writer *w, const char *names) {
    return sc_index_in(names, w->architecture->name) >= 0;
}

static void put_sizes(writer *w) {
    const sc_decoder_config *c = w->config;
    put(w, "vocab_size", json_integer(c->vocab_size));
    put(w, "context_length", json_integer(c->max_positions));
    put(w, "embedding_length", json_integer(c->hidden_size));
    put(w, "block_count", json_integer(c->layer_count));
    put(w, "feed_forward_length", json_integer(c->intermediate_size));
    put(w, "attention.head_count", json_integer(c->heads));
    put(w, "attention.head_count_kv", json_integer(c->kv_heads));
    put(w, "attention.key_length", json_integer(c->head_dim));
    put(w, "attention.value_length", json_integer(c->head_dim));
    require(w, c->heads * c->head_dim == c->hidden_size || !is_among(w, "qwen2|phi3|gpt2"),
            "head_dim");
}

static void put_options(writer *w) {
    const sc_decoder_config *c = w->config;
    bool is_gemma = is_among(w, "gemma2|gemma3");
    put(w,
        c->norm == SC_LAYER_NORM ? "attention.layer_norm_epsilon"
                                 : "attention.layer_norm_rms_epsilon",
        json_real(c->norm_epsilon));
    if (c->score_cap > 0) put(w, "attn_logit_softcapping", json_real(c->score_cap));
    if (c->logit_cap > 0) put(w, "final_logit_softcapping", json_real(c->logit_cap));
    require(w, (c->score_cap > 0) == (w->architecture->score_cap > 0), "attn_logit_softcapping");
    require(w, c->logit_cap > 0 || !(w->architecture->logit_cap > 0), "final_logit_softcapping");
    require(w, c->activation == w->architecture->activation, "hidden_act");
    require(w, !c->has_attention_output_bias || is_among(w, "llama|gpt2"), "attention_bias");
    require(w, !c->has_mlp_bias || is_among(w, "llama|gpt2"), "mlp_bias");
    require(w, c->has_tied_head || !is_gemma, "tie_word_embeddings");
    for (int64_t i = 0; i < c->layer_count; i++) {
        require(w, c->layers[i].score_scale == sc_gguf_score_scale(w->architecture, c),
                is_gemma ? "query_pre_attn_scalar" : "scale_attn_*");
        require(w,
                c->modules.positions ||
                    !c->layers[i].rope == !sc_is_in_period(i, w->architecture->no_rope_period),
                "no_rope_layers");
    }
}

/* ---- Windows ---- */

static bool slides_in_period(const sc_decoder_config *c, int64_t period) {
    for (int64_t i = 0; i < c->layer_count; i++)
        if (!c->layers[i].window == sc_is_in_period(i, period)) return false;
    return true;
}

/* 0 if there is none. */
static int64_t period_of(const sc_decoder_config *c) {
    for (int64_t period = 2; period <= c->layer_count + 1; period++)
        if (slides_in_period(c, period)) return period;
    return 0;
}

static json_t *pattern_of(const sc_decoder_config *c) {
    if (period_of(c)) return json_integer(period_of(c));
    json_t *list = json_array();
    for (int64_t i = 0; i < c->layer_count; i++)
        if (json_array_append_new(list, json_boolean(c->layers[i].window)))
            return json_decref(list), NULL;
    return list;
}

static void put_windows(writer *w) {
    const sc_decoder_config *c = w->config;
    int64_t window = 0, period = w->architecture->window_period;
    for (int64_t i = 0; i < c->layer_count; i++) window = sc_max(window, c->layers[i].window);
    if (window || w->architecture->window)
        put(w, "attention.sliding_window", json_integer(window ? window : c->max_positions));
    if (window && !slides_in_period(c, period))
        put(w, "attention.sliding_window_pattern", pattern_of(c));
    require(w, !window || !period || period_of(c), "layer_types"); /* it may ignore a list */
    if (window && !period && !w->fault)
        sc_notice(w->region->host,
                  "llama.cpp has no sliding window for %s, so it follows this model for the first "
                  "%" PRId64 " tokens of a text",
                  w->architecture->name, window);
}

/* ---- RoPE ---- */

/* With no factors, it has those that the RoPE's own scaling comes to. */
static sc_rope_tensor tensor_of(writer *w, const char *name, const sc_rope_config *rope,
                                const double *factors) {
    int64_t count = rope->dims / 2;
    float *values = sc_region_alloc(w->region, (size_t)count, sizeof *values);
    w->failed |= !values;
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (float)(factors ? factors[i] : 1 / sc_rope_slowing(rope, i));
    return (sc_rope_tensor){name, values, count};
}

static void put_scaling(writer *w, const sc_rope_config *rope, sc_rope_tensor *tensors) {
    static const char *const names[] = {
        [SC_ROPE_LINEAR] = "linear", [SC_ROPE_YARN] = "yarn", [SC_ROPE_LONGROPE] = "longrope"};
    double own_factor = 1; /* that llama.cpp scales the cosines by */
    if (names[rope->type]) put(w, "rope.scaling.type", json_string(names[rope->type]));
    if (rope->type == SC_ROPE_LINEAR || rope->type == SC_ROPE_YARN)
        put(w, "rope.scaling.factor", json_real(rope->factor));
    if (rope->type >= SC_ROPE_YARN)
        put(w, "rope.scaling.original_context_length", json_integer(rope->original_positions));
    if (rope->type == SC_ROPE_YARN) {
        require(w, rope->beta_fast == 32 && rope->beta_slow == 1 && rope->truncates,
                "rope_scaling");
        if (rope->factor > 1) own_factor += 0.1 * sc_log_f64(rope->factor);
    } else if (rope->type == SC_ROPE_LLAMA3) {
        require(w, is_among(w, "llama"), "rope_scaling");
        tensors[0] = tensor_of(w, SC_ROPE_DIVISORS, rope, NULL);
    } else if (rope->type == SC_ROPE_LONGROPE) {
        require(w, is_among(w, "llama|phi3"), "rope_scaling");
        tensors[0] = tensor_of(w, SC_ROPE_LONG, rope, rope->long_factors);
        tensors[1] = tensor_of(w, SC_ROPE_SHORT, rope, rope->short_factors);
    }
    if ((float)(rope->attention_factor / own_factor) != 1)
        put(w, "rope.scaling.attn_factor", json_real(rope->attention_factor / own_factor));
}

static void put_rope(writer *w, sc_rope_tensor *tensors) {
    const sc_decoder_config *c = w->config;
    const sc_rope_config *ropes[2] = {NULL,
                                      NULL}; /* of most layers, and of Gemma 3's sliding ones */
    for (const sc_decoder_layer *layer = c->layers; layer < c->layers + c->layer_count; layer++) {
        const sc_rope_config **kept = &ropes[layer->window && w->architecture->sliding_theta > 0];
        if (!*kept) *kept = layer->rope;
        require(w, !layer->rope || layer->rope == *kept, "sliding_window");
    }
    const sc_rope_config *rope = ropes[0] ? ropes[0] : ropes[1];
    if (!rope) return;
    put(w, "rope.dimension_count", json_integer(rope->dims));
    put(w, "rope.freq_base", json_real(rope->theta));
    put_scaling(w, rope, tensors);
    if (!ropes[1]) return;
    put(w, "rope.freq_base_swa", json_real(ropes[1]->theta));
    require(w, ropes[1]->type == SC_ROPE_DEFAULT, "rope_parameters");
}

scull_status sc_gguf_add_config(sc_region *region, const sc_hf_model *hf, json_t *values,
                                sc_rope_tensor *ropes) {
    writer w = {region, &hf->config, sc_gguf_architecture_for(hf->model_type), .values = values};
    put_sizes(&w);
    put_options(&w);
    put_rope(&w, ropes);
    put_windows(&w);
    if (w.fault)
        return sc_fail(region->host, SCULL_ERR_UNSUPPORTED,
                       "llama.cpp's %s cannot follow the '%s' of this model's config.json, so it "
                       "would compute something else; give --hf",
                       w.architecture->name, w.fault);
    return w.failed ? sc_json_out_of_memory(region->host) : SCULL_OK;
}
