/* encoder.h: the Transformer encoder of BERT (Devlin et al., 2019), with the options that make it
 * DistilBERT, RoBERTa, MPNet or ModernBERT.
 *
 * It takes each parameter from the graph by name, and draws one that is not there yet. Names and
 * layouts are those of Transformers. */
#ifndef SC_ARCH_ENCODER_H
#define SC_ARCH_ENCODER_H

#include "arch/text_heads.h"

enum { SC_RELATIVE_BUCKETS = 32 };

/* A module that a model lacks is NULL. Those from `query` on are within a layer. */
typedef struct sc_encoder_modules {
    const char *prefix; /* of them all, such as "bert." */
    const char *tokens, *positions, *token_types, *embedding_norm, *relative_bias;
    const char *layers, *final_norm; /* with the second, each norm comes before its block */
    const char *query, *key, *value, *query_key_value; /* three matrices, or one */
    const char *attention_output, *attention_norm;
    const char *up, *gate_up, *down, *mlp_norm;
} sc_encoder_modules;

typedef struct sc_encoder_layer {
    int64_t reach;              /* how far a query sees each way; -1 for no limit */
    const sc_rope_config *rope; /* or NULL */
} sc_encoder_layer;

typedef struct sc_encoder_config {
    sc_encoder_modules modules;
    int64_t vocab_size, position_count, token_type_count;
    int64_t hidden_size, intermediate_size, heads, layer_count;
    const sc_encoder_layer *layers; /* [layer_count] */
    int64_t padding_id;             /* its row gets no gradient from the lookup; -1 for none */
    int64_t first_position;         /* the row of a text's first token */
    sc_activation activation;
    double norm_epsilon;
    bool has_attention_bias, has_mlp_bias, has_norm_bias;
    double embedding_dropout, attention_dropout;
    double attention_output_dropout, activation_dropout, mlp_output_dropout;
} sc_encoder_config;

/* The last hidden states, [batch, length, hidden_size]. With `is_first_alone` the length is 1, and
 * the last layer computes no more than that. */
scull_value *sc_encoder_forward(scull_graph *g, const sc_encoder_config *config,
                                const sc_text_inputs *inputs, bool is_first_alone);

#endif
