/* resnet.c: resnet8 and resnet18, with the parameter names of torchvision. */
#include "arch/builtin.h"

#include <stdio.h>

typedef struct design {
    int64_t width; /* of the stem and the first stage; each later stage doubles it */
    int stages, blocks_per_stage;
    bool shrinking_stem; /* 7x7 with stride 2, then pooling, for large images */
} design;

static scull_window square(int64_t kernel, int64_t stride) {
    int64_t pad = kernel / 2;
    return (scull_window){.size = sizeof(scull_window),
                          .kernel = {kernel, kernel},
                          .stride = {stride, stride},
                          .padding = {pad, pad, pad, pad}};
}

static scull_value *conv_norm(scull_graph *g, const char *prefix, const char *conv,
                              const char *norm, scull_value *x, int64_t channels,
                              scull_window window) {
    char name[64];
    snprintf(name, sizeof name, "%s%s", prefix, conv);
    x = scull_conv_layer(g, name, x, channels, &window, false);
    snprintf(name, sizeof name, "%s%s", prefix, norm);
    return scull_batch_norm(g, name, x, 0.1, 1e-5);
}

static scull_value *residual(scull_graph *g, const char *prefix, scull_value *x, int64_t channels,
                             int64_t stride) {
    scull_value *y = conv_norm(g, prefix, "conv1", "bn1", x, channels, square(3, stride));
    y = conv_norm(g, prefix, "conv2", "bn2", scull_relu(g, y), channels, square(3, 1));
    if (stride > 1)
        x = conv_norm(g, prefix, "downsample.0", "downsample.1", x, channels, square(1, stride));
    return scull_relu(g, scull_add(g, y, x));
}

/* [N, C, H, W], from that or from [N, H, W]. NULL, with the message set, for any other input. */
static scull_value *images(const scull_host *host, scull_graph *g, const char *model) {
    scull_value *x = scull_lookup(g, SC_INPUT_NAME);
    int32_t rank = x ? scull_rank_of(g, x) : 0;
    if (rank != 3 && rank != 4) {
        sc_set_message(host,
                       "%s needs images, [N,H,W] or [N,C,H,W], but the input has %d axes; reshape "
                       "it, or use mlp",
                       model, rank);
        return NULL;
    }
    int64_t shape[] = {scull_extent_of(g, x, 0), rank == 4 ? scull_extent_of(g, x, 1) : 1,
                       scull_extent_of(g, x, -2), scull_extent_of(g, x, -1)};
    if (shape[3] <= 4 && shape[1] > 4)
        sc_notice(host,
                  "the input looks like [N,H,W,C], but %s reads it as [N,C,H,W]; if so, save it "
                  "with transpose(0, 3, 1, 2)",
                  model);
    return rank == 4 ? x : scull_reshape(g, x, 4, shape);
}

static scull_value *resnet(scull_graph *g, scull_value *x, design d, int64_t outputs) {
    if (!x) return NULL;
    scull_window stem = d.shrinking_stem ? square(7, 2) : square(3, 1), pool = square(3, 2);
    x = scull_relu(g, conv_norm(g, "", "conv1", "bn1", x, d.width, stem));
    if (d.shrinking_stem) x = scull_max_pool(g, x, &pool);
    for (int stage = 0; stage < d.stages; stage++) {
        for (int block = 0; block < d.blocks_per_stage; block++) {
            char prefix[32];
            snprintf(prefix, sizeof prefix, "layer%d.%d.", stage + 1, block);
            x = residual(g, prefix, x, d.width << stage, stage > 0 && block == 0 ? 2 : 1);
        }
    }
    return scull_linear(g, "fc", scull_mean(g, x, 2, (int32_t[]){2, 3}, false), outputs, true);
}

static scull_value *resnet8(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                            int64_t id_rows, int64_t outputs) {
    (void)id_rows;
    return resnet(g, images(host, g, spec->model->name), (design){16, 3, 1, false}, outputs);
}

static scull_value *resnet18(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                             int64_t id_rows, int64_t outputs) {
    (void)id_rows;
    return resnet(g, images(host, g, spec->model->name), (design){64, 4, 2, true}, outputs);
}

const sc_builtin sc_model_resnet8 = {
    .name = "resnet8",
    .sizes = "classes=0",
    .build = resnet8,
    .defaults = "optimizer=sgd,lr=0.1,momentum=0.9,schedule=cosine,batch=64",
    .epochs = 3,
    .least_steps = 100,
};

const sc_builtin sc_model_resnet18 = {
    .name = "resnet18",
    .sizes = "classes=0",
    .build = resnet18,
    .image_size = 224,
    .defaults = "optimizer=sgd,lr=0.05,momentum=0.9,schedule=cosine,batch=128",
    .epochs = 10,
    .least_steps = 100,
};
