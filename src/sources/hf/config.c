/* config.c: from config.json to a decoder's config. Each key is followed, known to be harmless, or
 * refused by name. */
#include "base/list.h"
#include "base/text.h"
#include "formats/quote.h"
#include "sources/hf/text_model.h"

#include <math.h>
#include <string.h>

enum { MOST_LAYERS = 1024, MOST_HEADS = 4096, LARGEST_HEAD = 4096, LARGEST_DIM = 1 << 24 };

/* They are for loading, for pre-training, for other heads, or for generation.c. */
#define HARMLESS                                                                                   \
    "_*|*_version|*_token_id|model_type|architectures|auto_map|dtype|torch_dtype|torchscript|"     \
    "use_bfloat16|tf_legacy_loss|transformers.js_config|unsloth_*|is_llama_config|name_or_path|"   \
    "tokenizer_class|max_sequence_length|attn_implementation|use_cache|cache_implementation|"      \
    "initializer_range|pretraining_tp|gradient_checkpointing|chunk_size_feed_forward|is_decoder|"  \
    "output_*|return_dict*|id2label|label2id|num_labels|problem_type|finetuning_task|"             \
    "task_specific_params|do_sample|temperature|top_[kp]|typical_p|*_penalty|m??_length|"          \
    "num_beam*|num_return_sequences|early_stopping|*no_repeat_ngram_size|bad_words_ids|"           \
    "*suppress_tokens|remove_invalid_values"
#define HARMLESS_IF_OFF                                                                            \
    "is_encoder_decoder|add_cross_attention|tie_encoder_decoder|pruned_heads|rope_interleaved|"    \
    "use_mrope|use_bidirectional_attention|*_bias|*_pdrop|*_dropout"

#define ACTIVATIONS "silu|swish|gelu|gelu_new|gelu_fast|gelu_pytorch_tanh|relu"
static const sc_activation activations[] = {SC_SILU,      SC_SILU,      SC_GELU, SC_GELU_TANH,
                                            SC_GELU_TANH, SC_GELU_TANH, SC_RELU};

/* ---- The family ---- */

const char *sc_hf_architecture(const sc_hf_keys *keys) {
    return json_string_value(json_array_get(json_object_get(keys->given, "architectures"), 0));
}

sc_activation sc_hf_activation(sc_hf_keys *keys, const char *key) {
    return activations[sc_hf_choice(keys, key, -1, ACTIVATIONS)];
}

scull_status sc_hf_follow_keys(sc_hf_keys *keys, const char *defaults, const char *harmless) {
    sc_text text = {.host = keys->host};
    const char *value;
    for (sc_entry key; sc_next_pair(&defaults, &key, &value);)
        sc_text_add(&text, "%s\"%s\":%s", text.length ? "," : "{", key.chars, value);
    sc_text_add(&text, "}");
    scull_status status = sc_text_chars(&text) ? sc_json_load(keys->host, text.chars, text.length,
                                                              0, NULL, &keys->defaults)
                                               : SCULL_ERR_MEMORY;
    sc_text_clear(&text);
    SC_TRY(status);
    sc_hf_refuse_other_keys(keys, sc_path_format(HARMLESS "|%s", harmless ? harmless : "").chars,
                            HARMLESS_IF_OFF);
    return keys->status;
}

/* ---- The model as a whole ---- */

static void read_sizes(sc_decoder_config *c, sc_hf_keys *keys) {
    c->vocab_size = sc_hf_integer(keys, "vocab_size", 0, 1, LARGEST_DIM);
    c->max_positions = sc_hf_integer(keys, "max_position_embeddings", 0, 1, SC_HF_MOST_POSITIONS);
    c->hidden_size = sc_hf_integer(keys, "hidden_size", 0, 1, LARGEST_DIM);
    c->intermediate_size =
        sc_hf_integer(keys, "intermediate_size", 4 * c->hidden_size, 1, LARGEST_DIM);
    c->layer_count = sc_hf_integer(keys, "num_hidden_layers", 0, 1, MOST_LAYERS);
    c->heads = sc_hf_integer(keys, "num_attention_heads", 0, 1, MOST_HEADS);
    c->kv_heads = sc_hf_integer(keys, "num_key_value_heads", c->heads, 1, MOST_HEADS);
    c->head_dim = sc_hf_integer(keys, "head_dim", c->hidden_size / c->heads, 1, LARGEST_HEAD);
    if (c->heads % c->kv_heads)
        sc_hf_refuse(keys, SCULL_ERR_DATA, "num_key_value_heads",
                     "is %" PRId64 ", but must divide the %" PRId64 " attention heads", c->kv_heads,
                     c->heads);
    c->padding_id = -1;
    if (sc_hf_value(keys, "pad_token_id")) { /* as in Python, -1 is the last */
        int64_t id = sc_hf_integer(keys, "pad_token_id", 0, -c->vocab_size, c->vocab_size - 1);
        c->padding_id = id < 0 ? id + c->vocab_size : id;
    }
}

static void read_options(sc_decoder_config *c, sc_hf_keys *keys, const sc_hf_family *family) {
    c->norm_epsilon = sc_hf_real(keys, "rms_norm_eps", -1, 0, 1);
    c->activation = sc_hf_activation(keys, "hidden_act");
    c->has_qkv_bias = sc_hf_flag(keys, "attention_bias", c->has_qkv_bias);
    c->has_attention_output_bias = sc_hf_flag(keys, "attention_bias", c->has_attention_output_bias);
    c->has_mlp_bias = sc_hf_flag(keys, "mlp_bias", c->has_mlp_bias);
    c->has_tied_head = sc_hf_flag(keys, "tie_word_embeddings", false);
    c->embedding_scale = family->scales_embedding ? sqrt((double)c->hidden_size) : 1;
    c->score_cap = sc_hf_real(keys, "attn_logit_softcapping", 0, 0, 1e9);
    c->logit_cap = sc_hf_real(keys, "final_logit_softcapping", 0, 0, 1e9);
    c->embedding_dropout = sc_hf_real(keys, "embd_pdrop", 0, 0, 1);
    c->attention_dropout = sc_hf_real(keys, "attention_dropout", 0, 0, 1);
    c->residual_dropout = sc_hf_real(keys, "resid_pdrop", 0, 0, 1);
}

/* ---- Each layer ---- */

static bool has_rope(const sc_decoder_config *c, sc_hf_keys *keys, int64_t layer) {
    const json_t *flags = sc_hf_list(keys, "no_rope_layers", c->layer_count); /* 1: it has RoPE */
    int64_t interval = sc_hf_integer(keys, "no_rope_layer_interval", LARGEST_DIM, 1, LARGEST_DIM);
    if (c->modules.positions) return false;
    return flags ? !sc_hf_is_off(json_array_get(flags, (size_t)layer)) : (layer + 1) % interval;
}

static bool is_sliding(const sc_decoder_config *c, sc_hf_keys *keys, int64_t layer,
                       int64_t window) {
    const json_t *types = sc_hf_list(keys, "layer_types", c->layer_count);
    if (types) {
        int type = sc_index_in("full_attention|sliding_attention",
                               json_string_value(json_array_get(types, (size_t)layer)));
        if (type < 0)
            sc_hf_refuse(keys, SCULL_ERR_UNSUPPORTED, "layer_types",
                         "may have only full_attention and sliding_attention");
        if (type == 1 && !window)
            sc_hf_refuse(keys, SCULL_ERR_DATA, "layer_types",
                         "has sliding_attention, but no sliding_window is in use; set one");
        return type == 1;
    }
    if (!window) return false;
    if (sc_hf_value(keys, "no_rope_layer_interval")) return !has_rope(c, keys, layer);
    return layer >= sc_hf_integer(keys, "max_window_layers", 0, 0, LARGEST_DIM) &&
           (layer + 1) % sc_hf_integer(keys, "sliding_window_pattern", LARGEST_DIM, 1, LARGEST_DIM);
}

static double score_scale(const sc_decoder_config *c, sc_hf_keys *keys, int64_t layer) {
    double scale = 1 / sqrt(sc_hf_real(keys, "query_pre_attn_scalar", (double)c->head_dim, 1, 1e9));
    if (!sc_hf_flag(keys, "scale_attn_weights", true)) scale = 1;
    return sc_hf_flag(keys, "scale_attn_by_inverse_layer_idx", false) ? scale / (double)(layer + 1)
                                                                      : scale;
}

static scull_status read_layers(sc_hf_model *hf, sc_hf_keys *keys, const sc_hf_family *family) {
    sc_decoder_config *c = &hf->config;
    sc_decoder_layer *layers =
        sc_region_alloc(&hf->tensors.region, (size_t)c->layer_count, sizeof *layers);
    if (!layers) return SCULL_ERR_MEMORY;
    c->layers = layers;
    const sc_rope_config *rope = NULL, *sliding_rope = NULL;
    if (!c->modules.positions) rope = sliding_rope = sc_hf_read_rope(hf, keys, family, false);
    if (sc_hf_value(keys, "rope_local_base_freq"))
        sliding_rope = sc_hf_read_rope(hf, keys, family, true);
    int64_t window = sc_hf_flag(keys, "use_sliding_window", true)
                         ? sc_hf_integer(keys, "sliding_window", 0, 0, SC_HF_MOST_POSITIONS)
                         : 0;
    for (int64_t i = 0; i < c->layer_count; i++) {
        bool slides = is_sliding(c, keys, i, window);
        if (slides && window < c->max_positions) layers[i].window = window;
        if (has_rope(c, keys, i)) layers[i].rope = slides ? sliding_rope : rope;
        layers[i].score_scale = score_scale(c, keys, i);
    }
    return keys->status;
}

static scull_status read_config(sc_hf_model *hf, sc_hf_keys *keys) {
    const sc_hf_family *family = sc_hf_family_at(0);
    while (strcmp(family->model_type, json_string_value(sc_hf_value(keys, "model_type"))) != 0)
        family++;
    if (!sc_hf_new_text(hf, keys, family->architecture)) return keys->status;
    keys->renamed = family->renamed;
    SC_TRY(sc_hf_follow_keys(keys, family->keys, family->harmless));
    hf->model_type = family->model_type;
    hf->config = family->fixed;
    hf->forward = family->forward ? family->forward : sc_decoder_forward;
    read_sizes(&hf->config, keys);
    read_options(&hf->config, keys, family);
    sc_hf_offer_decoders_head(hf);
    return keys->status ? keys->status : read_layers(hf, keys, family);
}

static const char *model_type_at(int index) {
    return sc_hf_family_at(index) ? sc_hf_family_at(index)->model_type : NULL;
}

const sc_hf_kind sc_hf_decoder_kind = {model_type_at, .layout = &sc_hub_language_model,
                                       .read_config = read_config};
