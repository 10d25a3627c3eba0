/* builders.h: the `build` functions of the case table, for ops with further arguments. */
#ifndef SC_BUILDERS_H
#define SC_BUILDERS_H

#include "check/cases.h"
#include "graph/ops/ops.h"

/* ---- From nothing. ints: the shape ---- */

static scull_value *full(const case_call *c) {
    return scull_full(c->g, c->dtype, c->row->count, c->row->ints, c->row->real);
}
static scull_value *uniform(const case_call *c) {
    return scull_uniform(c->g, "u", c->dtype, c->row->count, c->row->ints, -3, 5);
}
static scull_value *normal(const case_call *c) {
    return scull_normal(c->g, "n", c->dtype, c->row->count, c->row->ints, 1, 2);
}
static scull_value *plus_constants(const case_call *c) {
    int32_t values[] = {1, 2, 3};
    scull_tensor tensor = {.data = values, .rank = 1, .dtype = SCULL_I32, .shape = (int64_t[]){3}};
    scull_value *row = scull_cast(c->g, scull_constant(c->g, &tensor), c->dtype);
    return scull_add(c->g, scull_add(c->g, c->in[0], row), scull_scalar(c->g, c->dtype, 5));
}
static scull_value *iota_times_dim(const case_call *c) {
    int64_t dim = scull_extent_of(c->g, c->in[0], 0);
    scull_value *y = scull_mul(c->g, scull_iota(c->g, dim), scull_extent_value(c->g, dim));
    return scull_add(c->g, c->in[0], scull_cast(c->g, y, c->dtype));
}

/* ---- Element by element ---- */

static scull_value *cast_from(const case_call *c) { return scull_cast(c->g, c->in[0], c->dtype); }
static scull_value *where(const case_call *c) {
    return scull_where(c->g, c->in[0], c->in[1], c->in[2]);
}
static scull_value *times_itself(scull_graph *g, scull_value *x) { return scull_mul(g, x, x); }
/* More instructions and operands than one kernel holds. */
static scull_value *long_chain(const case_call *c) {
    scull_value *y = c->in[0];
    for (int i = 0; i < 70; i++) {
        scull_value *column = scull_slice(c->g, c->in[1], -1, i, i + 1, 1);
        y = scull_add(c->g, scull_sin(c->g, y), column);
    }
    return y;
}
/* real: p; ints: the axes, if any; flag: the other mode; the second input, if any: the seed. */
static scull_value *dropout(const case_call *c) {
    int32_t axes[] = {(int32_t)c->row->ints[0], (int32_t)c->row->ints[1]};
    scull_dropout_options options = {sizeof options, c->row->flag ? "downscale_in_infer" : NULL,
                                     c->row->count ? axes : NULL, c->row->count};
    return scull_dropout(c->g, "drop", c->in[0], c->row->real, c->in[1], &options);
}

/* ---- Shapes. ints: the shape, the order, or start, stop and step ---- */

static scull_value *reshape(const case_call *c) {
    return scull_reshape(c->g, c->in[0], c->row->count, c->row->ints);
}
static scull_value *broadcast(const case_call *c) {
    return scull_broadcast(c->g, c->in[0], c->row->count, c->row->ints);
}
static scull_value *permute(const case_call *c) {
    int32_t order[SCULL_MAX_RANK];
    for (int32_t i = 0; i < c->row->count; i++) order[i] = (int32_t)c->row->ints[i];
    return scull_permute(c->g, c->in[0], order);
}
static scull_value *swap_with_last(scull_graph *g, scull_value *x, int32_t axis) {
    return scull_transpose(g, x, axis, -1);
}
static scull_value *slice(const case_call *c) {
    const int64_t *ints = c->row->ints;
    return scull_slice(c->g, c->in[0], c->row->axis, ints[0], ints[1], ints[2]);
}
static scull_value *concat(const case_call *c) {
    return scull_concat(c->g, c->in[2] ? 3 : c->in[1] ? 2 : 1, c->in, c->row->axis);
}
/* More parts than a kernel has operands. */
static scull_value *concat_many(const case_call *c) {
    scull_value *parts[75];
    for (int i = 0; i < SC_COUNT(parts); i++) parts[i] = c->in[i % 2];
    return scull_concat(c->g, SC_COUNT(parts), parts, c->row->axis);
}
static scull_value *gather(const case_call *c) {
    return scull_gather(c->g, c->in[0], c->in[1], c->row->axis);
}
static scull_value *take_along_axis(const case_call *c) {
    return scull_take_along_axis(c->g, c->in[0], c->in[1], c->row->axis);
}
static scull_value *scatter_add(const case_call *c) {
    return scull_scatter_add(c->g, c->in[0], c->in[1], c->in[2], c->row->axis);
}

/* ---- Windows, losses and layers. ints[0]: features or channels; flag: a bias ---- */

static scull_value *conv(const case_call *c) {
    return scull_conv(c->g, c->in[0], c->in[1], &c->row->window);
}
static scull_value *conv_transpose(const case_call *c) {
    return scull_conv_transpose(c->g, c->in[0], c->in[1], &c->row->window);
}
/* axis: the mode; real: the scale, or else the second input has the size; flag: align the corners.
 */
static scull_value *resize(const case_call *c) {
    static const char *const modes[] = {"nearest", "bilinear", "bicubic"};
    scull_resize_options options = {sizeof options, .scale = c->row->real,
                                    .mode = modes[c->row->axis], .align_corners = c->row->flag};
    if (!c->in[1]) return scull_resize(c->g, c->in[0], &options);
    options.height = scull_extent_of(c->g, c->in[1], 0);
    options.width = scull_extent_of(c->g, c->in[1], 1);
    return scull_add(c->g, scull_resize(c->g, c->in[0], &options), c->in[1]);
}
static scull_value *max_pool(const case_call *c) {
    return scull_max_pool(c->g, c->in[0], &c->row->window);
}
/* Of [samples, height, width, channels]. */
static scull_value *max_pool_by_pixel(const case_call *c) {
    scull_value *x = scull_permute(c->g, c->in[0], (int32_t[]){0, 3, 1, 2});
    return scull_max_pool(c->g, x, &c->row->window);
}
static scull_value *average_pool(const case_call *c) {
    return scull_average_pool(c->g, c->in[0], &c->row->window);
}
/* A label below 0 is ignored, or with the flag the label 2. */
static scull_value *cross_entropy(const case_call *c) {
    scull_dtype type = scull_dtype_of(c->g, c->in[1]);
    scull_value *labels = c->row->flag ? scull_ignore_label(c->g, c->in[1], 2) : c->in[1];
    if (c->row->inputs[1]->low < 0)
        labels = scull_where(c->g, scull_less(c->g, labels, scull_scalar(c->g, type, 0)),
                             scull_scalar(c->g, type, SCULL_IGNORED_LABEL), labels);
    return scull_cross_entropy(c->g, c->in[0], labels, c->row->axis);
}
static scull_value *linear(const case_call *c) {
    return scull_linear(c->g, "layer", c->in[0], c->row->ints[0], c->row->flag);
}
static scull_value *linear_twice(const case_call *c) {
    return scull_linear(c->g, "layer", scull_tanh(c->g, linear(c)), c->row->ints[0], c->row->flag);
}
/* A tall matrix, a wide one and a head. */
static scull_value *three_layers(const case_call *c) {
    scull_value *y = scull_linear(c->g, "middle", scull_tanh(c->g, linear(c)), 5, true);
    return scull_linear(c->g, "head", scull_tanh(c->g, y), 3, true);
}
static scull_value *recurrence(const case_call *c) {
    case_call step = *c;
    for (int i = 0; i < 5; i++) step.in[0] = scull_tanh(c->g, linear(&step));
    return step.in[0];
}
/* The second input chooses rows. Its layer's weights lie the other way round from the first's. */
static scull_value *padded_layers(const case_call *c) {
    scull_value *y = scull_matmul(c->g, scull_silu(c->g, linear(c)), c->in[2]);
    return scull_where(c->g, c->in[1], y, scull_scalar(c->g, scull_dtype_of(c->g, y), 0));
}
/* What a device may apply to a tile before it leaves the cache. */
static scull_value *linear_block(const case_call *c) {
    scull_value *y = scull_dropout(c->g, "drop", scull_tanh(c->g, linear(c)), 0.25, NULL, NULL);
    return scull_add(c->g, y, c->in[1]);
}
/* With the flag, the ReLU has a second reader. */
static scull_value *relu_dropout(const case_call *c) {
    scull_value *x = scull_relu(c->g, c->in[0]);
    scull_value *y = scull_dropout(c->g, "drop", x, c->row->real, NULL, NULL);
    return c->row->flag ? scull_add(c->g, y, x) : y;
}
static scull_value *conv_layer(const case_call *c) {
    return scull_conv_layer(c->g, "layer", c->in[0], c->row->ints[0], &c->row->window,
                            c->row->flag);
}
static scull_value *conv_transpose_layer(const case_call *c) {
    return scull_conv_transpose_layer(c->g, "layer", c->in[0], c->row->ints[0], &c->row->window,
                                      c->row->flag);
}
/* ints: the width and the layers; flag: bidirectional; real: the dropout. After x, the inputs are
 * the lengths and the first states, and with those the last states count too. */
static scull_value *recurrent(const case_call *c, bool is_lstm) {
    scull_value *last[2] = {0};
    scull_recurrent_options options = {sizeof options,
                                       c->row->ints[1],
                                       c->row->flag,
                                       c->row->real,
                                       c->in[1],
                                       c->in[2],
                                       c->in[3],
                                       c->in[2] ? &last[0] : NULL,
                                       c->in[3] ? &last[1] : NULL};
    scull_value *y =
        (is_lstm ? scull_lstm : scull_gru)(c->g, "rnn", c->in[0], c->row->ints[0], &options);
    for (int i = 0; i < 2 && last[i]; i++)
        y = scull_add(c->g, y, scull_mean(c->g, last[i], 0, NULL, false));
    return y;
}
static scull_value *lstm(const case_call *c) { return recurrent(c, true); }
static scull_value *gru(const case_call *c) { return recurrent(c, false); }
static scull_value *group_norm(const case_call *c) {
    return scull_group_norm(c->g, "norm", c->in[0], c->row->ints[0], 1e-5);
}
static scull_value *batch_norm(const case_call *c) {
    return scull_batch_norm(c->g, "norm", c->in[0], 0.1, 1e-5);
}
static scull_value *residual_block(const case_call *c) {
    scull_value *y = scull_batch_norm(c->g, "norm", conv_layer(c), 0.1, 1e-5);
    return scull_tanh(c->g, scull_add(c->g, y, c->in[0]));
}
/* ints: rows and width. */
static scull_value *embedding(const case_call *c) {
    return scull_embedding(c->g, "table", c->in[0], c->row->ints[0], c->row->ints[1], NULL);
}
static scull_value *layer_norm(const case_call *c) {
    return scull_layer_norm(c->g, "norm", c->in[0], 1e-5);
}
static scull_value *rms_norm(const case_call *c) {
    return scull_rms_norm(c->g, "norm", c->in[0], 1e-5);
}

/* The inputs are x, a weight, and its adapter's two factors. flag: the weights are transposed. */
static scull_value *adapted_matmul(const case_call *c) {
    scull_value *m[3];
    for (int i = 0; i < 3; i++) m[i] = c->row->flag ? sc_flipped(c->g, c->in[i + 1]) : c->in[i + 1];
    return sc_adapted_matmul(c->g, c->in[0], m[0], m[1], m[2], c->row->real);
}

/* ---- Attention. The inputs are queries, keys, values and a mask; flag: causal; real: the scale */

static scull_value *attend(const case_call *c, scull_value *mask) {
    scull_attention_options options = {sizeof options, c->row->real, c->row->flag};
    return scull_attention(c->g, c->in[0], c->in[1], c->in[2], mask, &options);
}
static scull_value *attention(const case_call *c) { return attend(c, c->in[3]); }
/* The last input is each sample's count of keys. */
static scull_value *padded_attention(const case_call *c) {
    scull_value *key = scull_iota(c->g, scull_extent_of(c->g, c->in[1], 2));
    return attend(c, scull_less(c->g, key, c->in[3]));
}
/* The last input is each sample's count of hidden keys. The others' scores are far below 0. */
static scull_value *attention_padded_first(const case_call *c) {
    scull_value *key = scull_iota(c->g, scull_extent_of(c->g, c->in[1], 2));
    return attend(c, scull_where(c->g, scull_less(c->g, key, c->in[3]),
                                 scull_scalar(c->g, SCULL_F32, -1e38),
                                 scull_scalar(c->g, SCULL_F32, -100)));
}
static scull_value *attention_in_ranges(const case_call *c) {
    return sc_attention_in_ranges(c->g, c->in[0], c->in[1], c->in[2], c->in[3], c->row->real);
}
/* As for packed samples. ints: the length of a prefix that all see, of each sample, and of all. */
static scull_value *packed_attention(const case_call *c) {
    scull_graph *g = c->g;
    const int64_t *ints = c->row->ints, length = scull_extent_of(g, c->in[0], 2);
    scull_value *places = sc_reshape(g, scull_iota(g, length), length, 1),
                *end = sc_plus(g, places, 1);
    scull_value *each = sc_integer(g, ints[1]), *zero = scull_sub(g, places, places);
    scull_value *bounds[] = {zero, scull_minimum(g, end, sc_integer(g, ints[0])),
                             scull_mul(g, scull_div(g, places, each), each), end};
    case_call all = *c;
    all.in[3] = sc_zero_unless(g, scull_less(g, places, sc_integer(g, ints[2])),
                               scull_concat(g, 4, bounds, 1));
    return attention_in_ranges(&all);
}
/* As in a transformer: the three are slices of one projection. ints: the heads and their width. */
static scull_value *self_attention(const case_call *c) {
    int64_t heads = c->row->ints[0], width = c->row->ints[1];
    int64_t shape[] = {scull_extent_of(c->g, c->in[0], 0), scull_extent_of(c->g, c->in[0], 1),
                       3 * heads, width};
    scull_value *all = scull_linear(c->g, "qkv", c->in[0], 3 * heads * width, true);
    all = scull_transpose(c->g, scull_reshape(c->g, all, 4, shape), 1, 2);
    case_call split = *c;
    for (int64_t i = 0; i < 3; i++)
        split.in[i] = scull_slice(c->g, all, 1, i * heads, (i + 1) * heads, 1);
    return scull_flatten(c->g, scull_transpose(c->g, attend(&split, NULL), 1, 2), 2);
}
/* A block of a transformer, of which one token is used. */
static scull_value *one_token(const case_call *c) {
    scull_value *x = scull_layer_norm(c->g, "norm", self_attention(c), 1e-5);
    scull_value *y = scull_gelu(c->g, scull_linear(c->g, "up", x, 9, true));
    y = scull_linear(c->g, "down", y, scull_extent_of(c->g, x, 2), true);
    return scull_slice(c->g, scull_add(c->g, x, y), 1, 2, 3, 1);
}
/* The inputs are x, a mask and the memory. ints: the heads; flag: causal; real: the dropout. */
static scull_value *multi_head_attention(const case_call *c) {
    scull_transformer_options options = {sizeof options, c->in[1], c->row->flag,
                                         .dropout = c->row->real};
    return scull_multi_head_attention(c->g, "attention", c->in[0], c->in[2], c->row->ints[0],
                                      &options);
}
/* With the flag it is also GPT's kind: GELU, and the norms first. */
static scull_value *transformer_block(const case_call *c) {
    bool flag = c->row->flag;
    scull_transformer_options options = {sizeof options,    c->in[1],          flag,
                                         c->row->real,      .feed_forward = 7, .gelu = flag,
                                         .norm_first = flag};
    return scull_transformer_block(c->g, "block", c->in[0], c->row->ints[0], &options);
}
/* flag: interleaved; real: the base. */
static scull_value *rotary(const case_call *c) {
    return scull_rotary(c->g, c->in[0], c->in[1], c->row->real, c->row->flag);
}

#endif
