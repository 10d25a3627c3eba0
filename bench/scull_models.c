#include "scull_models.h"

#include <stdio.h>
#include <string.h>

#define EPSILON 1e-5

typedef struct name {
    char chars[32];
} name;

static name numbered(const char *layer, int number) {
    name n;
    snprintf(n.chars, sizeof n.chars, "%s%d", layer, number);
    return n;
}

static scull_value *conv(scull_graph *g, name layer, scull_value *x, int64_t channels, int64_t size,
                         int64_t stride, int64_t groups, bool bias) {
    int64_t pad = size / 2;
    scull_window window = {.size = sizeof window,
                           .kernel = {size, size},
                           .stride = {stride, stride},
                           .padding = {pad, pad, pad, pad},
                           .groups = groups};
    return scull_conv_layer(g, layer.chars, x, channels, &window, bias);
}

static scull_value *conv_and_norm(scull_graph *g, int number, scull_value *x, int64_t channels,
                                  int64_t size, int64_t stride, int64_t groups) {
    x = conv(g, numbered("conv", number), x, channels, size, stride, groups, false);
    return scull_batch_norm(g, numbered("norm", number).chars, x, 0.1, EPSILON);
}

/* MobileNetV2's inverted residuals: widen by 4, a depthwise 3x3, narrow. */
static scull_value *mobilenet(scull_graph *g, scull_value *x, int64_t classes) {
    static const int64_t widths[] = {24, 24, 40, 40, 80, 80};
    x = scull_relu(g, conv_and_norm(g, 0, x, 16, 3, 2, 1));
    for (int i = 0; i < 6; i++) {
        int64_t wide = 4 * scull_extent_of(g, x, 1), stride = i % 2 ? 1 : 2;
        scull_value *y = scull_relu(g, conv_and_norm(g, 3 * i + 1, x, wide, 1, 1, 1));
        y = scull_relu(g, conv_and_norm(g, 3 * i + 2, y, wide, 3, stride, wide));
        y = conv_and_norm(g, 3 * i + 3, y, widths[i], 1, 1, 1);
        x = stride == 1 ? scull_add(g, x, y) : y;
    }
    return scull_linear(g, "head", scull_mean(g, x, 2, (int32_t[]){2, 3}, false), classes, true);
}

static scull_value *vgg(scull_graph *g, scull_value *x, int64_t classes) {
    scull_window pool = {.size = sizeof pool, .kernel = {2, 2}, .stride = {2, 2}};
    for (int i = 0; i < 6; i++) {
        x = scull_relu(g, conv(g, numbered("conv", i), x, 32 << i / 2, 3, 1, 1, true));
        if (i % 2) x = scull_max_pool(g, x, &pool);
    }
    x = scull_relu(g, scull_linear(g, "hidden", scull_flatten(g, x, 1), 256, true));
    return scull_linear(g, "head", x, classes, true);
}

enum { LLAMA_WIDTH = 288, LLAMA_HEAD = 48, LLAMA_HIDDEN = 768 };

/* From [N, T, width] to [N, count, T, LLAMA_HEAD]. */
static scull_value *heads(scull_graph *g, name layer, scull_value *x, int64_t count) {
    int64_t shape[] = {scull_extent_of(g, x, 0), scull_extent_of(g, x, 1), count, LLAMA_HEAD};
    x = scull_linear(g, layer.chars, x, count * LLAMA_HEAD, false);
    return scull_transpose(g, scull_reshape(g, x, 4, shape), 1, 2);
}

static scull_value *llama(scull_graph *g, scull_value *ids, int64_t classes) {
    scull_attention_options causal = {.size = sizeof causal, .causal = true};
    scull_value *positions = scull_iota(g, scull_extent_of(g, ids, 1));
    scull_value *x = scull_embedding(g, "tokens", ids, classes, LLAMA_WIDTH, NULL);
    for (int i = 0; i < 2; i++) {
        scull_value *y = scull_rms_norm(g, numbered("norm", 2 * i).chars, x, EPSILON);
        scull_value *q = scull_rotary(g, heads(g, numbered("q", i), y, 6), positions, 1e4, false);
        scull_value *k = scull_rotary(g, heads(g, numbered("k", i), y, 2), positions, 1e4, false);
        y = scull_attention(g, q, k, heads(g, numbered("v", i), y, 2), NULL, &causal);
        y = scull_flatten(g, scull_transpose(g, y, 1, 2), 2);
        x = scull_add(g, x, scull_linear(g, numbered("out", i).chars, y, LLAMA_WIDTH, false));

        y = scull_rms_norm(g, numbered("norm", 2 * i + 1).chars, x, EPSILON);
        scull_value *gate = scull_linear(g, numbered("gate", i).chars, y, LLAMA_HIDDEN, false);
        y = scull_linear(g, numbered("up", i).chars, y, LLAMA_HIDDEN, false);
        y = scull_mul(g, scull_silu(g, gate), y);
        x = scull_add(g, x, scull_linear(g, numbered("down", i).chars, y, LLAMA_WIDTH, false));
    }
    return scull_linear(g, "head", scull_rms_norm(g, "norm", x, EPSILON), classes, false);
}

static scull_value *wide_mlp(scull_graph *g, scull_value *x, int64_t classes) {
    for (int i = 0; i < 3; i++) {
        x = scull_linear(g, numbered("hidden", i).chars, x, 1000, true);
        x = scull_gelu(g, scull_layer_norm(g, numbered("norm", i).chars, x, EPSILON));
    }
    return scull_linear(g, "head", x, classes, true);
}

static const bench_model models[] = {
    {"mobilenet", mobilenet, SCULL_F32, 4, {32, 3, 64, 64}, 100, SCULL_SGD},
    {"vgg", vgg, SCULL_F32, 4, {32, 3, 32, 32}, 10, SCULL_SGD},
    {"llama", llama, SCULL_I64, 2, {3, 256}, 2000, SCULL_ADAMW},
    {"wide-mlp", wide_mlp, SCULL_F32, 2, {203, 600}, 37, SCULL_ADAMW},
};

const bench_model *find_model(const char *wanted) {
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (!strcmp(models[i].name, wanted)) return &models[i];
    return NULL;
}
