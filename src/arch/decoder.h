/* decoder.h: the decoder-only Transformer of Llama (Touvron et al., 2023), with the options that
 * make it GPT-2, Mistral, Qwen, SmolLM3, Gemma or Phi-3.
 *
 * It takes each parameter from the graph by name, and draws one that is not there yet. So whoever
 * has weights declares them first. Names and layouts are those of Transformers. */
#ifndef SC_ARCH_DECODER_H
#define SC_ARCH_DECODER_H

#include "arch/rope.h"
#include "nn/kv_cache.h"
#include "nn/packing.h"

/* A module that a model lacks is NULL. Those from attention_norm on are within a layer. */
typedef struct sc_decoder_modules {
    const char *tokens, *positions; /* embeddings */
    const char *layers, *final_norm, *head;
    const char *attention_norm, *attention_output_norm, *mlp_norm, *mlp_output_norm;
    const char *query, *key, *value, *query_key_value; /* three matrices, or one */
    const char *query_norm, *key_norm, *attention_output;
    const char *gate, *up, *gate_up, *down; /* a plain MLP has only `up` and `down` */
} sc_decoder_modules;

typedef enum sc_norm_type {
    SC_RMS_NORM,
    SC_RMS_NORM_PLUS_ONE, /* scales by 1 + weight */
    SC_LAYER_NORM
} sc_norm_type;

typedef enum sc_activation { SC_SILU, SC_GELU, SC_GELU_TANH, SC_RELU } sc_activation;

typedef struct sc_decoder_layer {
    int64_t window;             /* keys that a query sees, its own included; 0 for all */
    const sc_rope_config *rope; /* or NULL */
    double score_scale;
} sc_decoder_layer;

typedef struct sc_decoder_config {
    sc_decoder_modules modules;
    int64_t vocab_size, max_positions;
    int64_t hidden_size, intermediate_size;
    int64_t heads, kv_heads, head_dim;
    int64_t layer_count;
    const sc_decoder_layer *layers; /* [layer_count] */

    sc_norm_type norm;
    double norm_epsilon;
    sc_activation activation;
    bool has_qkv_bias, has_attention_output_bias, has_mlp_bias;
    bool has_in_out_matrices; /* within a layer; else they are [out, in] */
    bool has_tied_head;       /* the head's matrix is the tokens' embedding */
    int64_t padding_id;       /* its row gets no gradient from the lookup; -1 for none */
    double embedding_scale;
    double score_cap, logit_cap; /* x becomes cap * tanh(x / cap); 0 for none */
    double embedding_dropout, attention_dropout, residual_dropout;
} sc_decoder_config;

/* The last hidden states, [batch, length, hidden_size], for ids [batch, length] that are padded on
 * the right. Both dims may be unknown. With a cache, which is NULL in training, pass cache->ids. */
typedef scull_value *sc_architecture(scull_graph *g, const sc_decoder_config *config,
                                     scull_value *ids, const sc_kv_cache *cache);
sc_architecture sc_decoder_forward;
/* [..., hidden_size] to [..., vocab_size]. */
scull_value *sc_decoder_logits(scull_graph *g, const sc_decoder_config *config,
                               scull_value *hidden);

/* Both at once for packed samples, and only where they have labels: [1, labels, vocab_size].
 * It has no dropout. */
scull_value *sc_decoder_packed_logits(scull_graph *g, const sc_decoder_config *config,
                                      const sc_packing *packing);
/* False where packing would change the result: dropout is drawn by a token's place in the batch,
 * and LongRoPE looks at the length of a whole row. */
bool sc_decoder_takes_packs(const sc_decoder_config *config);

/* Whether a sample that has `cached` tokens in the cache may keep them at a new total length. With
 * LongRoPE all keys change as the length crosses a limit, so the sample is then read again. */
bool sc_decoder_keeps_cache(const sc_decoder_config *config, int64_t cached, int64_t length);

#endif
