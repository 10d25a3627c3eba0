#include "arch/resnet.h"

#include "arch/drop_path.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Names ---- */

typedef struct name {
    char chars[96];
} name;

/* Of a convolution and the batch norm after it. */
typedef struct modules {
    const char *conv, *norm;
} modules;

typedef struct naming {
    const char *stem_prefix, *stage_prefix, *block_prefix;
    int first_stage;
    modules stem, layers[3], shortcut;
} naming;

static const naming namings[] = {
    [SC_TORCHVISION_NAMES] = {"",
                              "layer",
                              ".",
                              1,
                              {"conv1", "bn1"},
                              {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
                              {"downsample.0", "downsample.1"}},
    [SC_TRANSFORMERS_NAMES] = {"resnet.embedder.embedder.",
                               "resnet.encoder.stages.",
                               ".layers.",
                               0,
                               {"convolution", "normalization"},
                               {{"layer.0.convolution", "layer.0.normalization"},
                                {"layer.1.convolution", "layer.1.normalization"},
                                {"layer.2.convolution", "layer.2.normalization"}},
                               {"shortcut.convolution", "shortcut.normalization"}}};
static const modules deep_stem[] = {
    {"conv1.0", "conv1.1"}, {"conv1.3", "conv1.4"}, {"conv1.6", "bn1"}};
static const modules pooled_shortcut = {"downsample.1", "downsample.2"};

/* ---- Layers ---- */

typedef struct resnet {
    scull_graph *g;
    const sc_resnet_config *config;
    const naming *names;
    name prefix; /* of the block that is being built */
} resnet;

static name name_of(const resnet *r, const char *module) {
    name whole;
    snprintf(whole.chars, sizeof whole.chars, "%.64s%s", r->prefix.chars, module);
    return whole;
}

static scull_window square(int64_t kernel, int64_t stride) {
    int64_t pad = kernel / 2;
    return (scull_window){.size = sizeof(scull_window),
                          .kernel = {kernel, kernel},
                          .stride = {stride, stride},
                          .padding = {pad, pad, pad, pad}};
}

static scull_value *conv_norm(const resnet *r, modules m, scull_value *x, int64_t channels,
                              scull_window window) {
    x = scull_conv_layer(r->g, name_of(r, m.conv).chars, x, channels, &window, false);
    return scull_batch_norm(r->g, name_of(r, m.norm).chars, x, 0.1, 1e-5);
}

static scull_value *conv_norm_relu(const resnet *r, modules m, scull_value *x, int64_t channels,
                                   scull_window window) {
    return scull_relu(r->g, conv_norm(r, m, x, channels, window));
}

static scull_value *stem(const resnet *r, scull_value *x) {
    const sc_resnet_config *c = r->config;
    scull_window pool = square(3, 2);
    if (c->stem == SC_SMALL_STEM)
        return conv_norm_relu(r, r->names->stem, x, c->stem_channels, square(3, 1));
    if (c->stem == SC_PLAIN_STEM)
        x = conv_norm_relu(r, r->names->stem, x, c->stem_channels, square(7, 2));
    for (int i = 0; i < 3 && c->stem == SC_DEEP_STEM; i++)
        x = conv_norm_relu(r, deep_stem[i], x, i < 2 ? c->deep_stem_channels[i] : c->stem_channels,
                           square(3, i ? 1 : 2));
    return scull_max_pool(r->g, x, &pool);
}

/* The mean of each 2x2 square, or of the part of it that is within an odd side. */
static scull_value *halved(scull_graph *g, scull_value *x) {
    int64_t sides[] = {1, 1, scull_extent_of(g, x, 2), scull_extent_of(g, x, 3)};
    scull_window window = {sizeof window, .kernel = {2, 2}, .stride = {2, 2},
                           .padding = {0, 0, sides[2] % 2, sides[3] % 2}};
    x = scull_average_pool(g, x, &window);
    if (sides[2] % 2 == 0 && sides[3] % 2 == 0) return x;
    return scull_div(g, x, scull_average_pool(g, scull_full(g, SCULL_F32, 4, sides, 1), &window));
}

static scull_value *shortcut(const resnet *r, scull_value *x, int64_t channels, int64_t stride) {
    if (stride == 1 && scull_extent_of(r->g, x, 1) == channels) return x;
    if (!r->config->pools_shortcut)
        return conv_norm(r, r->names->shortcut, x, channels, square(1, stride));
    return conv_norm(r, pooled_shortcut, stride > 1 ? halved(r->g, x) : x, channels, square(1, 1));
}

static scull_value *branch(const resnet *r, const sc_resnet_stage *stage, scull_value *x,
                           int64_t stride) {
    const modules *layers = r->names->layers;
    if (!stage->bottleneck) {
        x = conv_norm_relu(r, layers[0], x, stage->channels, square(3, stride));
        return conv_norm(r, layers[1], x, stage->channels, square(3, 1));
    }
    bool is_first = r->config->strides_first;
    scull_window middle = square(3, is_first ? 1 : stride);
    middle.groups = r->config->groups;
    x = conv_norm_relu(r, layers[0], x, stage->bottleneck, square(1, is_first ? stride : 1));
    x = conv_norm_relu(r, layers[1], x, stage->bottleneck, middle);
    return conv_norm(r, layers[2], x, stage->channels, square(1, 1));
}

scull_value *sc_resnet_features(scull_graph *g, const sc_resnet_config *c, scull_value *images) {
    resnet r = {g, c, .names = &namings[c->names]};
    int64_t blocks = 0, depth = 0;
    for (int i = 0; i < c->stage_count; i++) blocks += c->stages[i].blocks;
    snprintf(r.prefix.chars, sizeof r.prefix.chars, "%s", r.names->stem_prefix);
    scull_value *x = stem(&r, images);
    for (int i = 0; i < c->stage_count; i++) {
        const sc_resnet_stage *stage = &c->stages[i];
        for (int64_t block = 0; block < stage->blocks; block++, depth++) {
            int64_t stride = block ? 1 : stage->stride;
            double p = depth ? c->drop_path * (double)depth / (double)(blocks - 1) : 0;
            snprintf(r.prefix.chars, sizeof r.prefix.chars, "%s%d%s%" PRId64 ".",
                     r.names->stage_prefix, r.names->first_stage + i, r.names->block_prefix, block);
            scull_value *y =
                sc_drop_path(g, name_of(&r, "drop_path").chars, branch(&r, stage, x, stride), p);
            x = scull_relu(g, scull_add(g, y, shortcut(&r, x, stage->channels, stride)));
        }
    }
    x = scull_mean(g, x, 2, (int32_t[]){2, 3}, false);
    return c->dropout > 0 ? scull_dropout(g, "dropout", x, c->dropout, NULL, NULL) : x;
}
