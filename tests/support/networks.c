#include "support/networks.h"

static void classify(scull_graph *g, scull_value *features, int64_t batch) {
    scull_value *logits = scull_linear(g, "head", features, NETWORK_CLASSES, true);
    scull_value *target = scull_input(g, "target", SCULL_I64, SHAPE(batch));
    scull_output(g, "logits", logits);
    scull_minimize(g, scull_cross_entropy(g, logits, target, -1), NULL);
}

static void mlp(scull_graph *g, int64_t batch) {
    scull_value *x = scull_input(g, "input", SCULL_F32, SHAPE(batch, 301));
    x = scull_relu(g, scull_linear(g, "first", x, 131, true));
    x = scull_dropout(g, "dropout", x, 0.2, NULL, NULL);
    classify(g, scull_tanh(g, scull_linear(g, "second", x, 67, true)), batch);
}

static scull_value *conv_norm(scull_graph *g, const char *conv, const char *norm, scull_value *x,
                              int64_t channels, int64_t kernel, int64_t stride) {
    int64_t pad = kernel / 2;
    scull_window window = {.size = sizeof window,
                           .kernel = {kernel, kernel},
                           .stride = {stride, stride},
                           .padding = {pad, pad, pad, pad}};
    x = scull_conv_layer(g, conv, x, channels, &window, false);
    return scull_batch_norm(g, norm, x, 0.1, 1e-5);
}

static void resnet(scull_graph *g, int64_t batch) {
    scull_window pool = {.size = sizeof pool, .kernel = {2, 2}, .stride = {2, 2}};
    scull_value *x = scull_input(g, "input", SCULL_F32, SHAPE(batch, 3, 14, 12));
    x = scull_max_pool(g, scull_relu(g, conv_norm(g, "stem", "stem_norm", x, 16, 3, 1)), &pool);
    scull_value *y = scull_relu(g, conv_norm(g, "a", "a_norm", x, 24, 3, 2));
    y = conv_norm(g, "b", "b_norm", y, 24, 3, 1);
    y = scull_relu(g, scull_add(g, y, conv_norm(g, "skip", "skip_norm", x, 24, 1, 2)));
    classify(g, scull_mean(g, y, AXES(2, 3), false), batch);
}

static void table(scull_graph *g, int64_t batch) {
    scull_value *ids = scull_input(g, "input", SCULL_I32, SHAPE(batch, 5));
    scull_value *x = scull_embedding(g, "table", ids, 2 * NETWORK_CLASSES, 19, NULL);
    classify(g, scull_sigmoid(g, scull_flatten(g, x, 1)), batch);
}

const network networks[NETWORKS] = {{"mlp", mlp}, {"resnet", resnet}, {"table", table}};

uint64_t network_digest(const network *n, scull_context *context, scull_dtype precision,
                        report *r) {
    scull_model_options options = {.size = sizeof options,
                                   .precision = precision,
                                   .optimizer = SCULL_ADAMW,
                                   .schedule = SCULL_COSINE,
                                   .rate = 0.01,
                                   .total_steps = 5,
                                   .warmup_steps = 1,
                                   .weight_decay = 0.01,
                                   .clip_norm = 1,
                                   .loss_scale = precision == SCULL_F16 ? 256 : 0};
    trial t = {context, NULL, r};
    scull_graph *g = scull_graph_new(context);
    n->build(g, 19);
    (void)TRY(&t, scull_model_new(g, &options, &t.model));
    scull_graph_free(g);

    snapshot s = {0};
    test_rng rng = {1};
    scull_result result = {.size = sizeof result};
    for (int step = 0; step < 4; step++) {
        trial_feed(&t, &rng, NETWORK_CLASSES);
        if (TRY(&t, scull_step(t.model, &result)) && result.skipped)
            report_failure(r, "step %d was skipped", step);
        snapshot_add_number(&s, "loss", result.loss);
    }
    snapshot_take(&s, &t, SCULL_WEIGHT);
    snapshot_take(&s, &t, SCULL_STATE);
    report_during(r, "network '%s' in %s", n->name, scull_dtype_name(precision));
    uint64_t digest = snapshot_digest(&s, 0);
    snapshot_free(&s);
    scull_model_free(t.model);
    return digest;
}
