/* builtin_resnets.c: the built-in resnet8 and resnet18. */
#include "arch/builtin.h"
#include "arch/resnet.h"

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

static scull_value *classifier(scull_graph *g, const sc_resnet_config *config, scull_value *x,
                               int64_t outputs) {
    return x ? scull_linear(g, "fc", sc_resnet_features(g, config, x), outputs, true) : NULL;
}

static scull_value *resnet8(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                            int64_t id_rows, int64_t outputs) {
    static const sc_resnet_config config = {
        .stem = SC_SMALL_STEM,
        .stem_channels = 16,
        .stage_count = 3,
        .stages = {{1, 1, 16, 0}, {1, 2, 32, 0}, {1, 2, 64, 0}}};
    (void)id_rows;
    return classifier(g, &config, images(host, g, spec->model->name), outputs);
}

static scull_value *resnet18(const scull_host *host, scull_graph *g, const sc_model_spec *spec,
                             int64_t id_rows, int64_t outputs) {
    static const sc_resnet_config config = {
        .stem_channels = 64,
        .stage_count = 4,
        .stages = {{2, 1, 64, 0}, {2, 2, 128, 0}, {2, 2, 256, 0}, {2, 2, 512, 0}}};
    (void)id_rows;
    return classifier(g, &config, images(host, g, spec->model->name), outputs);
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
