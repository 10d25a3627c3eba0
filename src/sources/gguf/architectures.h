/* architectures.h: the decoder families as llama.cpp has them, and its names for their weights. */
#ifndef SC_GGUF_ARCHITECTURES_H
#define SC_GGUF_ARCHITECTURES_H

#include "base/file.h"
#include "base/quantized.h"
#include "sources/hf/families.h"

#define SC_GGUF_ARCHITECTURE_NAMES "llama, qwen2, qwen3, smollm3, gemma2, gemma3, phi3 and gpt2"
#define SC_ROPE_DIVISORS "rope_freqs.weight"
#define SC_ROPE_SHORT "rope_factors_short.weight"
#define SC_ROPE_LONG "rope_factors_long.weight"

/* What a file does not say, since llama.cpp knows it by the name. */
typedef struct sc_gguf_architecture {
    const char *name;
    const char *model_types; /* Transformers', with '|' between them. A file is read as the first */
    sc_activation activation;
    bool interleaves;       /* the rows of each query and key head, for its RoPE */
    int64_t window_period;  /* every so many layers see all keys; 0 if it has no windows */
    int64_t no_rope_period; /* and every so many have no RoPE; or 0 */
    int64_t layers_of_27b;  /* that size scales its scores by hidden_size / heads; or 0 */
    double sliding_theta;   /* of the layers with a window, if they have a RoPE of their own */
    int64_t window;         /* this and the caps: where there is no key */
    double score_cap, logit_cap;
} sc_gguf_architecture;

/* Each gives NULL for one that it lacks. */
const sc_gguf_architecture *sc_gguf_architecture_named(const char *name);
const sc_gguf_architecture *sc_gguf_architecture_for(const char *model_type);
const sc_hf_family *sc_gguf_family_of(const sc_gguf_architecture *architecture);

double sc_gguf_score_scale(const sc_gguf_architecture *architecture, const sc_decoder_config *c);
static inline bool sc_is_in_period(int64_t layer, int64_t period) {
    return !period || (layer + 1) % period;
}

/* A weight of a decoder, in llama.cpp's terms. */
typedef struct sc_gguf_weight {
    sc_path name;       /* such as "blk.3.attn_q.weight" */
    const char *module; /* such as "attn_q" */
    int64_t layer;      /* or -1 */
    bool is_scale;      /* a norm's */
    bool is_rotated;    /* it makes queries or keys */
} sc_gguf_weight;
/* name: as the decoder has it. */
sc_gguf_weight sc_gguf_weight_of(const sc_decoder_config *config, const char *name);

/* In each head, GGUF's row 2i is Transformers' row i, and row 2i + 1 its row i + head_dim / 2. */
void sc_interleave_rows(void *to, const void *from, int64_t rows, int64_t row_bytes,
                        int64_t head_dim, bool undoes);

/* In the order of SC_EXPORT_TYPE_NAMES. */
typedef enum sc_mix { SC_MIX_Q8_0, SC_MIX_Q4_0, SC_MIX_Q4_K_M, SC_MIX_F16, SC_MIX_F32 } sc_mix;
/* The blocks that a mix has for a matrix with rows of that length, if any. */
sc_quantized_type sc_type_in_mix(sc_mix mix, const sc_decoder_config *config,
                                 const sc_gguf_weight *weight, int64_t row_length);

#endif
