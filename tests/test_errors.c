/* A wrong shape, type, label or option is refused, with a message that names it. */
#include "support/fixture.h"
#include "support/networks.h"

#define TYPED(dtype, ...) scull_full(g, dtype, SHAPE(__VA_ARGS__), 1)
#define X(...) TYPED(SCULL_F32, __VA_ARGS__)
#define WINDOW(...) (&(scull_window){.size = sizeof(scull_window), __VA_ARGS__})
/* The call fails the graph, which is then replaced. */
#define BAD(call, status, ...)                                                                     \
    ((void)(call), REFUSED(scull_graph_status(g), SCULL_ERR_##status, __VA_ARGS__), new_graph())

TEST(wrong_shapes) {
    BAD(scull_add(g, X(2, 3), X(4)), SHAPE, "add", "[2,3]", "[4]");
    BAD(scull_add(g, X(0), X(2)), SHAPE, "add", "[0]", "[2]");
    BAD(scull_matmul(g, X(2, 3), X(4, 5)), SHAPE, "matmul", "[2,3]", "[4,5]");
    BAD(scull_matmul(g, X(3), X(3, 5)), SHAPE, "matmul", "[3]");
    BAD(scull_reshape(g, X(2, 3), SHAPE(4, SCULL_INFER)), SHAPE, "reshape", "[2,3]");
    BAD(scull_reshape(g, X(2, 3), SHAPE(7)), SHAPE, "reshape", "[2,3]", "7");
    BAD(scull_broadcast(g, X(2, 3), SHAPE(2, 5)), SHAPE, "broadcast", "[2,3]", "[2,5]");
    BAD(scull_concat(g, 2, (scull_value *[]){X(2, 3), X(4, 5)}, 0), SHAPE, "concat", "[4,5]");
    BAD(scull_softmax(g, X(2, 3), 7), SHAPE, "softmax", "7");
    BAD(scull_sum(g, X(2, 3), AXES(-3), false), SHAPE, "sum", "-3");
    BAD(scull_conv(g, X(1, 3, 8, 8), X(4, 5, 3, 3), NULL), SHAPE, "conv", "[4,5,3,3]");
    BAD(scull_conv(g, X(1, 3, 2, 2), X(4, 3, 3, 3), NULL), SHAPE, "conv", "[1,3,2,2]");
    BAD(scull_max_pool(g, X(8, 8), WINDOW(.kernel = {2, 2})), SHAPE, "max_pool", "[8,8]");
    BAD(scull_cross_entropy(g, X(4, 3), TYPED(SCULL_I64, 5), 1), SHAPE, "cross_entropy", "[5]");
    BAD(scull_squared_error(g, X(4, 3), X(3)), SHAPE, "squared_error", "[4,3]", "[3]");
    BAD(scull_scatter_add(g, X(4, 3), TYPED(SCULL_I64, 2), X(2, 5), 0), SHAPE, "scatter_add",
        "[2,5]");
    BAD(X(1, 1, 1, 1, 1, 1, 1, 1, 1), SHAPE, "9", "8");
    BAD(X(1 << 30, 1 << 30, 1 << 30), SHAPE, "elements");
}

TEST(arithmetic_on_an_unknown_is_never_taken_for_another) {
    for (int i = 0; i < 5; i++) {
        int64_t batch = scull_unknown(g, "batch"), h = scull_unknown(g, "h");
        for (char name[] = "a"; *name <= 'z'; ++*name) scull_unknown(g, name);
        scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(batch, h, 2));
        int64_t computed[] = {2 * h, h + 1, h - 1, h / 2, h + batch};
        BAD(scull_reshape(g, x, SHAPE(batch, computed[i])), SHAPE, "reshape", "axis 1",
            i ? "unknown until" : "the dimension 'h'", "SCULL_INFER");
    }
    BAD(scull_linear(g, "fc", X(2, 3), 2 * scull_unknown(g, "h"), true), SHAPE, "'fc'",
        "features depends on an unknown");
    BAD(scull_slice(g, X(9, 3), 0, 0, scull_unknown(g, "length"), 1), SHAPE, "slice",
        "the stop is an unknown", "scull_iota");
}

TEST(a_message_names_the_layers_that_values_come_from) {
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(scull_unknown(g, "batch"), 4));
    scull_value *wide = scull_relu(g, scull_linear(g, "fc1", x, 16, true));
    scull_value *narrow = scull_tanh(g, scull_linear(g, "fc2", wide, 8, false));
    BAD(scull_add(g, wide, narrow), SHAPE, "f32[batch,16] from 'fc1'", "f32[batch,8] from 'fc2'");
}

TEST(wrong_types) {
    BAD(scull_add(g, X(2), TYPED(SCULL_I32, 2)), TYPE, "add", "f32", "i32", "scull_cast");
    BAD(scull_exp(g, TYPED(SCULL_I64, 2)), TYPE, "exp", "i64");
    BAD(scull_neg(g, TYPED(SCULL_BOOL, 2)), TYPE, "neg", "bool");
    BAD(scull_where(g, X(2), X(2), X(2)), TYPE, "where", "bool");
    BAD(scull_matmul(g, TYPED(SCULL_I32, 2, 2), TYPED(SCULL_I32, 2, 2)), TYPE, "matmul", "i32");
    BAD(scull_gather(g, X(2), X(2), 0), TYPE, "gather", "f32");
    BAD(scull_cross_entropy(g, X(4, 3), X(4), 1), TYPE, "cross_entropy", "f32");
    BAD(scull_cast(g, X(2), (scull_dtype)77), TYPE, "cast");
    BAD(scull_minimize(g, TYPED(SCULL_I64, 2), NULL), TYPE, "minimize", "i64");
}

TEST(wrong_arguments) {
    BAD(scull_slice(g, X(4), 0, 0, 4, 0), USAGE, "slice", "step");
    BAD(scull_exp(g, NULL), USAGE, "exp", "NULL");
    BAD(scull_conv(g, X(1, 1, 4, 4), X(1, 1, 1, 1), WINDOW(.stride = {-1, 1})), USAGE, "stride");
    BAD((scull_parameter(g, "twice", X(1)), scull_input(g, "twice", SCULL_F32, SHAPE(1))), USAGE,
        "twice");
    BAD(scull_parameter(g, "w", scull_input(g, "x", SCULL_F32, SHAPE(1))), USAGE, "'w'");
    BAD(scull_set_parameters(g, "nothing.*", SCULL_PARAMETER_TRAINED, 0), USAGE, "nothing.*");

    scull_graph *other = scull_graph_new(context);
    BAD(scull_exp(g, scull_scalar(other, SCULL_F32, 1)), USAGE, "exp", "graph");
    scull_graph_free(other);
}

TEST(a_graph_keeps_its_first_error) {
    scull_value *y = scull_matmul(g, X(2, 3), X(4, 5));
    y = scull_batch_norm(g, "norm", scull_linear(g, "layer", scull_relu(g, y), 3, true), 0.1, 1e-5);
    scull_minimize(g, scull_exp(g, scull_cast(g, y, SCULL_I32)), NULL);
    REFUSED(try_model(OPTIONS(.seed = 0)), SCULL_ERR_SHAPE, "matmul", "[2,3]");
    assert_null(model);
}

TEST(a_null_graph_is_harmless) {
    scull_value *x = scull_input(NULL, "x", SCULL_F32, 1, (int64_t[]){scull_unknown(NULL, "n")});
    scull_minimize(NULL, scull_linear(NULL, "layer", scull_softmax(NULL, x, 0), 1, true), NULL);
    assert_int_equal(scull_graph_status(NULL), SCULL_ERR_MEMORY);
    assert_int_equal(scull_model_new(NULL, NULL, &model), SCULL_ERR_MEMORY);
    scull_graph_free(NULL);
    scull_model_free(NULL);
    scull_close(NULL);
}

#define BAD_OPTIONS(named, ...) REFUSED(try_model(OPTIONS(__VA_ARGS__)), SCULL_ERR_USAGE, named)

TEST(wrong_options) {
    sample_graph(SCULL_F32, 1);
    BAD_OPTIONS("rate", .rate = -1);
    BAD_OPTIONS("rate", .rate = NAN);
    BAD_OPTIONS("momentum", .momentum = -0.5);
    BAD_OPTIONS("momentum", .optimizer = SCULL_ADAMW, .momentum = 0.9);
    BAD_OPTIONS("momentum", .nesterov = true);
    BAD_OPTIONS("betas", .optimizer = SCULL_ADAMW, .betas = (double[]){0.9, 1});
    BAD_OPTIONS("optimizer", .optimizer = (scull_optimizer)9);
    BAD_OPTIONS("total_steps", .schedule = SCULL_COSINE);
    BAD_OPTIONS("clip_norm", .clip_norm = -1);
    BAD_OPTIONS("loss_scale", .loss_scale = -1);
    BAD_OPTIONS("precision", .precision = SCULL_I32);
    REFUSED(try_model((scull_model_options){.rate = 1}), SCULL_ERR_USAGE, "size");
    NEW_MODEL(.rate = 1);
    REFUSED(scull_set_rate(model, -1), SCULL_ERR_USAGE, "rate");
}

TEST(options_may_be_older_or_newer_than_the_library) {
    sample_graph(SCULL_F32, 1);
    scull_model_options older = {.size = offsetof(scull_model_options, total_steps),
                                 .rate = 1,
                                 .weight_decay = 100}; /* beyond its size */
    OK(try_model(older));
    STEP_ON(1);
    EXACTLY(SCULL_WEIGHT, "w", 0);

    struct {
        scull_model_options known;
        int64_t novelty;
    } newer = {{.size = sizeof newer}, 0};
    scull_model *other = NULL;
    OK(scull_model_new(g, &newer.known, &other));
    scull_model_free(other);
    newer.novelty = 1;
    assert_int_not_equal(scull_model_new(g, &newer.known, &other), SCULL_OK);
    assert_mentions(scull_error(context), "scull_model_options");
}

static void check_open_fails(scull_options options, const char *named, const char *remedy) {
    scull_context *failed;
    options.size = sizeof options;
    assert_int_not_equal(scull_open(&options, &failed), SCULL_OK);
    assert_mentions(scull_error(failed), named);
    assert_mentions(scull_error(failed), remedy);
    scull_close(failed);
}

TEST(wrong_devices) {
    check_open_fails((scull_options){.device = "abacus"}, "abacus", "cpu");
    check_open_fails((scull_options){.isa = "mmx"}, "mmx", "scalar");
    check_open_fails((scull_options){.threads = -2}, "-2", "threads");
}

#define TENSOR(type, ...)                                                                          \
    (&(scull_tensor){.data = (int64_t[64]){0},                                                     \
                     .dtype = (type),                                                              \
                     .rank = COUNT(((int64_t[]){__VA_ARGS__})),                                    \
                     .shape = (int64_t[]){__VA_ARGS__}})

TEST(wrong_tensors) {
    networks[NETWORK_TABLE].build(g, scull_unknown(g, "batch"));
    NEW_MODEL(.rate = 1);
    REFUSED(scull_write(model, SCULL_INPUT, "imput", TENSOR(SCULL_I32, 2, 5)), SCULL_ERR_USAGE,
            "imput");
    REFUSED(scull_write(model, SCULL_INPUT, "input", TENSOR(SCULL_I32, 2, 6)), SCULL_ERR_SHAPE,
            "input", "[2,6]", ",5]");
    REFUSED(scull_write(model, SCULL_INPUT, "input", TENSOR(SCULL_F32, 2, 5)), SCULL_ERR_TYPE,
            "input", "f32", "i32");
    REFUSED(scull_write(model, SCULL_WEIGHT, "head.bias", TENSOR(SCULL_F32, 9)), SCULL_ERR_SHAPE,
            "head.bias", "[9]", "[10]");
    REFUSED(scull_write(model, SCULL_INPUT, "input", NULL), SCULL_ERR_USAGE, "NULL");
    REFUSED(scull_write(model, SCULL_OUTPUT, "logits", TENSOR(SCULL_F32, 2, 10)), SCULL_ERR_USAGE,
            "logits");
    REFUSED(scull_read(model, SCULL_OUTPUT, "logits", TENSOR(SCULL_F32, 2, 10)), SCULL_ERR_USAGE,
            "logits");
    REFUSED(scull_describe(model, SCULL_INPUT, 2,
                           &(scull_tensor_info){.size = sizeof(scull_tensor_info)}),
            SCULL_ERR_USAGE, "2");

    OK(scull_write(model, SCULL_INPUT, "input", TENSOR(SCULL_I32, 2, 5)));
    OK(scull_write(model, SCULL_INPUT, "target", TENSOR(SCULL_I64, 3)));
    REFUSED(scull_step(model, NULL), SCULL_ERR_SHAPE, "batch", "2", "3");
}

TEST(calls_out_of_order) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    REFUSED(scull_step(model, NULL), SCULL_ERR_USAGE, "'x'");
    SAMPLES(1);
    REFUSED(scull_update(model, NULL), SCULL_ERR_USAGE, "scull_backward");

    new_graph();
    scull_output(g, "y", X(1));
    NEW_MODEL(.rate = 1);
    REFUSED(scull_step(model, NULL), SCULL_ERR_USAGE, "scull_minimize");
}

TEST(a_bad_label_is_named_and_changes_nothing) {
    networks[NETWORK_RESNET].build(g, 2);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 1);
    feed(1, NETWORK_CLASSES);
    snapshot before = weights_now(true);
    put(SCULL_INPUT, "target", SHAPE(2), VALUES(3, 17));
    REFUSED(scull_step(model, NULL), SCULL_ERR_DATA, "label", "17");
    put(SCULL_INPUT, "target", SHAPE(2), VALUES(-1, 3));
    REFUSED(scull_step(model, NULL), SCULL_ERR_DATA, "label", "-1");
    REFUSED(scull_evaluate(model, NULL), SCULL_ERR_DATA, "label", "-1");
    assert_alike(weights_now(true), before, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(wrong_shapes, "ref"),
        ON_DEVICE(arithmetic_on_an_unknown_is_never_taken_for_another, "ref"),
        ON_DEVICE(a_message_names_the_layers_that_values_come_from, "ref"),
        ON_DEVICE(wrong_types, "ref"),
        ON_DEVICE(wrong_arguments, "ref"),
        ON_DEVICE(a_graph_keeps_its_first_error, "ref"),
        ON_DEVICE(a_null_graph_is_harmless, "ref"),
        ON_DEVICE(wrong_options, "ref"),
        ON_DEVICE(options_may_be_older_or_newer_than_the_library, "ref"),
        ON_DEVICE(wrong_devices, "ref"),
        ON_DEVICE(wrong_tensors, "ref"),
        ON_DEVICE(calls_out_of_order, "ref"),
        ON_BOTH(a_bad_label_is_named_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
