#include "sources/gguf/architectures.h"

#include "base/list.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const sc_gguf_architecture architectures[] = {
    {"llama", "llama|mistral", .interleaves = true},
    {"qwen2", "qwen2", .activation = SC_SILU},
    {"qwen3", "qwen3", .activation = SC_SILU},
    {"smollm3", "smollm3", .interleaves = true, .no_rope_period = 4},
    {"gemma2", "gemma2", SC_GELU_TANH, .window_period = 2, .layers_of_27b = 46, .window = 4096,
     .score_cap = 50, .logit_cap = 30},
    {"gemma3", "gemma3_text", SC_GELU_TANH, .window_period = 6, .layers_of_27b = 62,
     .sliding_theta = 1e4},
    {"phi3", "phi3", .activation = SC_SILU},
    {"gpt2", "gpt2", .activation = SC_GELU_TANH}};

const sc_gguf_architecture *sc_gguf_architecture_named(const char *name) {
    for (int i = 0; name && i < SC_COUNT(architectures); i++)
        if (!strcmp(architectures[i].name, name)) return &architectures[i];
    return NULL;
}

const sc_gguf_architecture *sc_gguf_architecture_for(const char *model_type) {
    for (int i = 0; i < SC_COUNT(architectures); i++)
        if (sc_index_in(architectures[i].model_types, model_type) >= 0) return &architectures[i];
    return NULL;
}

const sc_hf_family *sc_gguf_family_of(const sc_gguf_architecture *architecture) {
    int i = 0;
    while (sc_index_in(architecture->model_types, sc_hf_family_at(i)->model_type) != 0) i++;
    return sc_hf_family_at(i);
}

double sc_gguf_score_scale(const sc_gguf_architecture *architecture, const sc_decoder_config *c) {
    int64_t width = c->hidden_size / c->heads;
    return 1 / sqrt((double)(c->layer_count == architecture->layers_of_27b && width ? width
                                                                                    : c->head_dim));
}

/* ---- Weights ---- */

static bool is_weight_of(const char *name, const char *module) {
    return module && !strncmp(name, module, strlen(module)) &&
           name + strlen(module) == strrchr(name, '.');
}

sc_gguf_weight sc_gguf_weight_of(const sc_decoder_config *config, const char *name) {
    const sc_decoder_modules *m = &config->modules;
    const char *const modules[][2] = {{m->tokens, "token_embd"},
                                      {m->positions, "position_embd"},
                                      {m->final_norm, "output_norm"},
                                      {m->head, "output"},
                                      {m->attention_norm, "attn_norm"},
                                      {m->attention_output_norm, "post_attention_norm"},
                                      {m->mlp_norm, "ffn_norm"},
                                      {m->mlp_output_norm, "post_ffw_norm"},
                                      {m->query, "attn_q"},
                                      {m->key, "attn_k"},
                                      {m->value, "attn_v"},
                                      {m->query_key_value, "attn_qkv"},
                                      {m->query_norm, "attn_q_norm"},
                                      {m->key_norm, "attn_k_norm"},
                                      {m->attention_output, "attn_output"},
                                      {m->gate, "ffn_gate"},
                                      {m->up, "ffn_up"},
                                      {m->gate_up, "ffn_up"},
                                      {m->down, "ffn_down"}};
    sc_gguf_weight w = {.module = "", .layer = -1};
    if (!strncmp(name, m->layers, strlen(m->layers))) {
        char *end;
        w.layer = strtoll(name + strlen(m->layers) + 1, &end, 10);
        name = end + 1;
    }
    for (int i = 0; i < SC_COUNT(modules); i++)
        if (is_weight_of(name, modules[i][0])) w.module = modules[i][1];
    const char *member = strrchr(name, '.');
    w.name = w.layer < 0 ? sc_path_format("%s%s", w.module, member)
                         : sc_path_format("blk.%" PRId64 ".%s%s", w.layer, w.module, member);
    w.is_scale = sc_path_ends_with(w.name.chars, "_norm.weight");
    w.is_rotated = sc_index_in("attn_q|attn_k", w.module) >= 0;
    return w;
}

void sc_interleave_rows(void *to, const void *from, int64_t rows, int64_t row_bytes,
                        int64_t head_dim, bool undoes) {
    for (int64_t row = 0; row < rows; row++) {
        int64_t i = row % head_dim, theirs = row - i + i / 2 + i % 2 * (head_dim / 2);
        memcpy((char *)to + (undoes ? theirs : row) * row_bytes,
               (const char *)from + (undoes ? row : theirs) * row_bytes, (size_t)row_bytes);
    }
}

/* ---- Mixes, as llama-quantize has them. Stored runs depend on them, so they never change ---- */

/* The first and last eighth, and every third between. */
static bool is_delicate(int64_t layer, int64_t count) {
    return layer < count / 8 || layer >= 7 * count / 8 || (layer - count / 8) % 3 == 2;
}

sc_quantized_type sc_type_in_mix(sc_mix mix, const sc_decoder_config *config,
                                 const sc_gguf_weight *weight, int64_t row_length) {
    if (mix >= SC_MIX_F16 || row_length % SC_SMALL_BLOCK ||
        !strcmp(weight->module, "position_embd"))
        return SC_NOT_QUANTIZED;
    if (mix == SC_MIX_Q8_0) return SC_Q8_0;
    bool has_large_blocks = row_length % SC_LARGE_BLOCK == 0;
    bool is_fine = !strcmp(weight->module, config->has_tied_head ? "token_embd" : "output") ||
                   (mix == SC_MIX_Q4_K_M && is_delicate(weight->layer, config->layer_count) &&
                    sc_index_in("attn_v|attn_qkv|ffn_down", weight->module) >= 0);
    if (is_fine) return has_large_blocks ? SC_Q6_K : SC_Q8_0;
    if (mix == SC_MIX_Q4_0) return SC_Q4_0;
    return has_large_blocks ? SC_Q4_K : SC_Q5_0;
}
