/* vit.h: the Vision Transformer (Dosovitskiy et al., 2020), with the options that make it DINOv2.
 *
 * It takes each parameter from the graph by name, and draws one that is not there yet. Names and
 * layouts are those in the files that Transformers saves. */
#ifndef SC_ARCH_VIT_H
#define SC_ARCH_VIT_H

#include "scull/scull.h"

#define SC_VIT_POSITIONS "embeddings.position_embeddings"

/* Within a layer. A module that a model lacks is NULL. */
typedef struct sc_vit_modules {
    const char *attention_norm, *attention_scale, *mlp_norm, *mlp_scale;
    const char *up, *gate_up, *down; /* an MLP has one of the first two */
} sc_vit_modules;

typedef struct sc_vit_config {
    const char *prefix; /* of every name, such as "vit." */
    sc_vit_modules modules;
    int64_t patch[2]; /* pairs are (height, width) */
    int64_t grid[2];  /* of the patches that have positions; for other images those are resized */
    int64_t hidden_size, intermediate_size, heads, head_dim, layer_count;
    double norm_epsilon;
    scull_value *(*activation)(scull_graph *g, scull_value *x);
    bool has_qkv_bias;
    double hidden_dropout, attention_dropout, drop_path;
    bool drops_branches; /* hidden_dropout is also for those, and not just for the embeddings */
} sc_vit_config;

/* From images [batch, channels, height, width] to the last hidden states, [batch, 1 + patches,
 * hidden_size]. The class token is first. Only the batch may be unknown. */
scull_value *sc_vit_forward(scull_graph *g, const sc_vit_config *config, scull_value *images);

/* Positions [1, 1 + patches, hidden_size] for another grid of patches, as PyTorch's bicubic
 * interpolation gives them. */
scull_value *sc_vit_resize_positions(scull_graph *g, scull_value *positions, const int64_t *from,
                                     const int64_t *to);

#endif
