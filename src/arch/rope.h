/* rope.h: rotary position embeddings (Su et al., 2021), and the ways to stretch them past the
 * sequence length of pre-training. Element i of a head is paired with element i + dims / 2. */
#ifndef SC_ROPE_H
#define SC_ROPE_H

#include <scull/scull.h>

typedef enum sc_rope_type {
    SC_ROPE_DEFAULT,
    SC_ROPE_LINEAR,  /* every frequency is divided by the factor */
    SC_ROPE_LLAMA3,  /* the low ones are, with a blend by wavelength */
    SC_ROPE_YARN,    /* likewise, with a blend by index (Peng et al., 2023) */
    SC_ROPE_LONGROPE /* each has a factor of its own (Ding et al., 2024) */
} sc_rope_type;

typedef struct sc_rope_config {
    sc_rope_type type;
    int64_t dims; /* the first of a head's, which are rotated; even */
    double theta, factor;
    double attention_factor;                  /* scales the cosines and sines */
    int64_t original_positions;               /* the sequence length of pre-training */
    double low_freq_factor, high_freq_factor; /* Llama 3 */
    double beta_fast, beta_slow;              /* YaRN */
    bool truncates;                           /* YaRN's blend starts and ends at whole indexes */
    /* [dims / 2], which divide the frequencies. Any type may have the first; LongRoPE has both. */
    const double *short_factors, *long_factors;
} sc_rope_config;

/* What the scaling multiplies that pair's frequency by, before those factors. */
double sc_rope_slowing(const sc_rope_config *config, int64_t pair);

/* Each is [batch or 1, length, 1, 1, dims / 2]. All layers with one config share them. */
typedef struct sc_rope {
    scull_value *cosines, *sines;
} sc_rope;

/* positions: i64 [batch or 1, length]. LongRoPE takes its long factors for a row of them that goes
 * past original_positions. */
sc_rope sc_rope_at(scull_graph *g, const sc_rope_config *config, scull_value *positions);
/* x and the result: [batch, length, heads, head_dim]. */
scull_value *sc_rope_apply(scull_graph *g, sc_rope rope, scull_value *x);

#endif
