/* text_heads.h: what follows a Transformer's hidden states, where it classifies or embeds texts. */
#ifndef SC_ARCH_TEXT_HEADS_H
#define SC_ARCH_TEXT_HEADS_H

#include "arch/decoder.h"
#include "arch/published_layers.h"

/* Each is i64 [batch, length], and padded on the right. */
typedef struct sc_text_inputs {
    scull_value *ids, *mask;
    scull_value *types; /* NULL for all 0 */
    int index;          /* among the texts of one sample, which each draw their own dropout */
} sc_text_inputs;

/* bool [batch, length, 1]. */
scull_value *sc_is_token(scull_graph *g, const sc_text_inputs *inputs);
scull_value *sc_text_dropout(scull_graph *g, const sc_text_inputs *inputs, const char *place,
                             scull_value *x, double p);

/* In the order of SC_POOLING_NAMES, which are those of sentence-transformers. */
typedef enum sc_pooling {
    SC_FIRST_TOKEN,
    SC_MAX_OF_TOKENS,
    SC_MEAN_OF_TOKENS,
    SC_SUM_OVER_ROOT,
    SC_WEIGHTED_MEAN,
    SC_LAST_TOKEN,
    SC_EACH_TOKEN
} sc_pooling;
#define SC_POOLING_NAMES "cls|max|mean|mean_sqrt_len_tokens|weightedmean|lasttoken"

/* [batch, length, width] to [batch, width]; for SC_EACH_TOKEN it stays as it is. */
scull_value *sc_pooled(scull_graph *g, const sc_text_inputs *inputs, sc_pooling pooling,
                       scull_value *hidden);
/* Along the last axis, to length 1. */
scull_value *sc_unit_vectors(scull_graph *g, scull_value *x);

/* pooling, [dropout, dense, activation, [norm]], dropout, output. */
typedef struct sc_classifier_config {
    sc_pooling pooling;
    const char *dense, *norm, *output; /* modules; the first two may be NULL */
    sc_activation activation;
    bool uses_tanh; /* in its place */
    bool has_dense_bias, has_norm_bias, has_output_bias;
    double input_dropout, output_dropout, norm_epsilon;
    int64_t outputs;
    double mean, deviation; /* a new output starts at the first, and in units of the second */
} sc_classifier_config;

/* [batch, outputs], or [batch, length, outputs]. */
scull_value *sc_classifier_logits(scull_graph *g, const sc_classifier_config *config,
                                  const sc_text_inputs *inputs, scull_value *hidden);

#endif
