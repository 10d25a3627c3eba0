/* Values worked out apart from Scull. All devices share the decompositions and gradient rules, so
 * comparing them with each other cannot show a fault in those. */
#include "support/fixture.h"

#include <stdlib.h>

/* An f32 parameter, which no pass can fold away. */
#define GIVEN(name, ...) scull_parameter(g, name, constant(SCULL_F32, __VA_ARGS__))
#define LIST(dtype, ...)                                                                           \
    constant(dtype, SHAPE(COUNT(((double[]){__VA_ARGS__}))), VALUES(__VA_ARGS__))
#define A(...) scull_parameter(g, "a", LIST(SCULL_F32, __VA_ARGS__))
#define B(...) scull_parameter(g, "b", LIST(SCULL_F32, __VA_ARGS__))
#define IDS(...) LIST(SCULL_I64, __VA_ARGS__)
#define TWO_BY_THREE GIVEN("a", SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6))
#define IMAGE GIVEN("a", SHAPE(1, 1, 3, 3), VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9))
#define WINDOW(...) (&(scull_window){.size = sizeof(scull_window), __VA_ARGS__})

/* Each of these two uses up the graph. */
#define GIVES(y, ...) (evaluate(y), ABOUT(SCULL_OUTPUT, "y", __VA_ARGS__))
#define SLOPES(y, ...) (differentiate_sum(y), ABOUT(SCULL_GRADIENT, "a", __VA_ARGS__))

static void evaluate(scull_value *y) {
    scull_output(g, "y", y);
    NEW_MODEL(.seed = 0);
    OK(scull_forward(model));
    new_graph();
}

static void differentiate_sum(scull_value *y) {
    scull_output(g, "y", y);
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
    NEW_MODEL(.seed = 0);
    OK(scull_backward(model, &result));
    new_graph();
}

TEST(unary_ops) {
    GIVES(scull_neg(g, A(1, -2)), -1, 2);
    GIVES(scull_abs(g, A(1, -2)), 1, 2);
    GIVES(scull_sqrt(g, A(4, 0, -1)), 2, 0, NAN);
    GIVES(scull_exp(g, A(0, 1, -INFINITY)), 1, M_E, 0);
    GIVES(scull_log(g, A(2, 0)), M_LN2, -INFINITY);
    GIVES(scull_log1p(g, A(1, -1)), M_LN2, -INFINITY);
    GIVES(scull_tanh(g, A(0.5, -100)), tanh(0.5), -1);
    GIVES(scull_erf(g, A(0.5, 9)), erf(0.5), 1);
    GIVES(scull_sin(g, A(1)), sin(1));
    GIVES(scull_cos(g, A(1)), cos(1));
    GIVES(scull_floor(g, A(1.5, -1.5)), 1, -2);
    GIVES(scull_relu(g, A(2, -2, NAN)), 2, 0, NAN);
    GIVES(scull_sigmoid(g, A(0, 1, 200, -200)), 0.5, 1 / (1 + exp(-1)), 1, 0);
    GIVES(scull_not(g, LIST(SCULL_BOOL, 0, 1)), 1, 0);
}

TEST(binary_ops) {
    GIVES(scull_add(g, TWO_BY_THREE, B(10, 20, 30)), 11, 22, 33, 14, 25, 36);
    GIVES(scull_sub(g, A(1, 2), B(5)), -4, -3);
    GIVES(scull_mul(g, A(0, 2, 0), B(INFINITY, 3, NAN)), NAN, 6, NAN);
    GIVES(scull_div(g, A(1, 1, 0), B(4, 0, 0)), 0.25, INFINITY, NAN);
    GIVES(scull_div(g, IDS(7, -7, 7), IDS(2, 2, 0)), 3, -3, 0);
    GIVES(scull_pow(g, A(2, -2, 0), B(0.5, 3, 0)), M_SQRT2, -8, 1);
    GIVES(scull_maximum(g, A(1, NAN, 1), B(2, 1, NAN)), 2, NAN, NAN);
    GIVES(scull_minimum(g, A(1, NAN, 1), B(2, 1, NAN)), 1, NAN, NAN);
    GIVES(scull_maximum(g, LIST(SCULL_BOOL, 0, 0, 1), LIST(SCULL_BOOL, 0, 1, 1)), 0, 1, 1);
    GIVES(scull_equal(g, A(1, 2, NAN), B(1, 1, NAN)), 1, 0, 0);
    GIVES(scull_less(g, A(0, 1, 2, NAN), B(1)), 1, 0, 0, 0);
    GIVES(scull_less_equal(g, A(0, 1, 2, NAN), B(1)), 1, 1, 0, 0);
    GIVES(scull_where(g, LIST(SCULL_BOOL, 1, 0), A(1, NAN), B(NAN, 4)), 1, 4);
    GIVES(scull_if_training(g, A(1), B(2)), 2);
}

TEST(casts_round_truncate_and_wrap) {
    GIVES(scull_cast(g, A(1.9, -1.9, NAN), SCULL_I32), 1, -1, 0);
    GIVES(scull_cast(g, A(INFINITY, -1e30), SCULL_I64), 0x1p63, -0x1p63);
    GIVES(scull_cast(g, A(257, -1), SCULL_U8), 1, 255);
    GIVES(scull_cast(g, A(0, 0.25, NAN), SCULL_BOOL), 0, 1, 1);
    GIVES(scull_cast(g, A(2049, 2051, 65520), SCULL_F16), 2048, 2052, INFINITY);
    GIVES(scull_cast(g, scull_cast(g, A(257, 259), SCULL_BF16), SCULL_F32), 256, 260);
    GIVES(scull_cast(g, scull_cast(g, A(2.5), SCULL_I32), SCULL_F32), 2);
}

TEST(algebra_that_is_false_for_floats_is_left_alone) {
    scull_value *a = A(0, INFINITY, 2);
    GIVES(scull_div(g, a, a), NAN, NAN, 1);
    a = A(NAN, INFINITY, 2);
    GIVES(scull_sub(g, a, a), NAN, NAN, 0);
    GIVES(scull_mul(g, A(NAN, INFINITY, 2), scull_scalar(g, SCULL_F32, 0)), NAN, NAN, 0);
    GIVES(scull_exp(g, scull_log(g, A(-1))), NAN);
}

TEST(values_from_nothing) {
    GIVES(scull_iota(g, 3), 0, 1, 2);
    GIVES(scull_full(g, SCULL_I32, SHAPE(2), -7), -7, -7);
    GIVES(scull_extent_value(g, 5), 5);
}

/* The mean of x^power over many draws. */
static double moment(scull_value *x, int power) {
    evaluate(x);
    array a = get(SCULL_OUTPUT, "y");
    double sum = 0;
    for (int64_t i = 0; i < a.count; i++) sum += pow(a.values[i], power);
    free(a.values);
    return sum / (double)a.count;
}

/* Each bound is about five standard errors. */
TEST(random_values_have_their_moments) {
    assert_near(moment(scull_uniform(g, "u", SCULL_F32, SHAPE(100000), 1, 3), 1), 2, 0.01);
    assert_near(moment(scull_uniform(g, "u", SCULL_F32, SHAPE(100000), -1, 1), 2), 1 / 3.0, 0.005);
    assert_near(moment(scull_normal(g, "n", SCULL_F32, SHAPE(100000), 3, 2), 1), 3, 0.03);
    assert_near(moment(scull_normal(g, "n", SCULL_F32, SHAPE(100000), 0, 2), 2), 4, 0.09);
    assert_near(moment(scull_normal(g, "n", SCULL_F64, SHAPE(100000), 0, 1), 4), 3, 0.16);
    scull_value *u = scull_uniform(g, "u", SCULL_F32, SHAPE(100000), -1, 1);
    scull_value *v = scull_uniform(g, "v", SCULL_F32, SHAPE(100000), -1, 1);
    assert_near(moment(scull_mul(g, u, v), 1), 0, 0.005);
}

TEST(layers_start_as_in_pytorch) {
    scull_linear(g, "layer", scull_full(g, SCULL_F32, SHAPE(1, 400), 0), 250, true);
    assert_near(moment(scull_lookup(g, "layer.weight"), 2) * 400, 1 / 3.0, 0.005);
    scull_linear(g, "layer", scull_full(g, SCULL_F32, SHAPE(1, 4), 0), 100000, true);
    assert_near(moment(scull_lookup(g, "layer.bias"), 2) * 4, 1 / 3.0, 0.005);
    scull_conv_layer(g, "layer", scull_full(g, SCULL_F32, SHAPE(1, 100, 3, 3), 0), 224,
                     WINDOW(.kernel = {3, 3}, .groups = 2), false);
    assert_near(moment(scull_lookup(g, "layer.weight"), 2) * 50 * 9, 1 / 3.0, 0.005);
    scull_embedding(g, "table", IDS(0), 1000, 100, NULL);
    assert_near(moment(scull_lookup(g, "table.weight"), 2), 1, 0.025);
}

TEST(shapes) {
    GIVES(scull_transpose(g, TWO_BY_THREE, 0, 1), 1, 4, 2, 5, 3, 6);
    GIVES(scull_flatten(g, scull_transpose(g, TWO_BY_THREE, 0, 1), 0), 1, 4, 2, 5, 3, 6);
    scull_value *cube = GIVEN("a", SHAPE(2, 2, 2), VALUES(0, 1, 2, 3, 4, 5, 6, 7));
    GIVES(scull_permute(g, cube, (int32_t[]){1, 2, 0}), 0, 4, 1, 5, 2, 6, 3, 7);
    GIVES(scull_broadcast(g, GIVEN("a", SHAPE(2, 1), VALUES(1, 2)), SHAPE(2, 2)), 1, 1, 2, 2);
    GIVES(scull_slice(g, A(0, 1, 2, 3, 4), 0, 1, -1, 2), 1, 3);
    GIVES(scull_slice(g, A(0, 1, 2, 3, 4), 0, INT64_MAX, INT64_MIN, -2), 4, 2, 0);
    GIVES(scull_slice(g, A(0, 1, 2, 3, 4), 0, -2, 0, -1), 3, 2, 1);
    GIVES(scull_slice(g, A(0, 1, 2), 0, -9, 9, 1), 0, 1, 2);
    scull_value *parts[] = {TWO_BY_THREE, GIVEN("b", SHAPE(2, 1), VALUES(7, 8))};
    GIVES(scull_concat(g, 2, parts, -1), 1, 2, 3, 7, 4, 5, 6, 8);
    GIVES(scull_gather(g, TWO_BY_THREE, IDS(2, 0), 1), 3, 1, 6, 4);
    GIVES(scull_scatter_add(g, A(1, 2, 3), IDS(2, 0, 2), B(10, 20, 30), 0), 21, 2, 43);
}

TEST(reductions) {
    GIVES(scull_sum(g, TWO_BY_THREE, AXES(0), false), 5, 7, 9);
    GIVES(scull_sum(g, TWO_BY_THREE, 0, NULL, false), 21);
    GIVES(scull_sum(g, scull_full(g, SCULL_F32, SHAPE(2, 0), 1), AXES(1), false), 0, 0);
    GIVES(scull_mean(g, TWO_BY_THREE, AXES(-1), true), 2, 5);
    GIVES(scull_max(g, TWO_BY_THREE, AXES(1), false), 3, 6);
    GIVES(scull_max(g, A(1, NAN, 3), 0, NULL, false), NAN);
    GIVES(scull_min(g, TWO_BY_THREE, AXES(1), false), 1, 4);
    GIVES(scull_argmax(g, A(1, 5, 5, 2), 0), 1);
    GIVES(scull_cumsum(g, TWO_BY_THREE, 1), 1, 3, 6, 4, 9, 15);
    GIVES(scull_softmax(g, A(0, log(3), -INFINITY), 0), 0.25, 0.75, 0);
    GIVES(scull_log_softmax(g, A(1000, 1000), 0), -M_LN2, -M_LN2);
}

TEST(products_and_windows) {
    GIVES(scull_matmul(g, TWO_BY_THREE, GIVEN("b", SHAPE(3, 2), VALUES(1, 0, 0, 1, 2, -1))), 7, -1,
          16, -1);
    GIVES(scull_conv(g, IMAGE, GIVEN("b", SHAPE(1, 1, 2, 2), VALUES(1, 10, 100, 1000)), NULL), 5421,
          6532, 8754, 9865);
    GIVES(scull_conv(g, IMAGE, GIVEN("b", SHAPE(1, 1, 1, 2), VALUES(1, 10)),
                     WINDOW(.stride = {2, 1}, .dilation = {1, 2}, .padding = {1, 0, 0, 1})),
          0, 0, 64, 5);
    GIVES(scull_conv(g, GIVEN("a", SHAPE(1, 2, 1, 1), VALUES(1, 10)),
                     GIVEN("b", SHAPE(4, 1, 1, 1), VALUES(1, 2, 3, 4)), WINDOW(.groups = 2)),
          1, 2, 30, 40);
    GIVES(scull_max_pool(g, IMAGE, WINDOW(.kernel = {2, 2})), 5, 6, 8, 9);
    const scull_window *padded =
        WINDOW(.kernel = {2, 2}, .stride = {2, 2}, .padding = {1, 1, 0, 0});
    GIVES(scull_max_pool(g, scull_neg(g, IMAGE), padded), -1, -2, -4, -5);
    GIVES(scull_average_pool(g, IMAGE, padded), 0.25, 1.25, 2.75, 7);
}

TEST(losses) {
    scull_value *logits = GIVEN("a", SHAPE(3, 2), VALUES(0, log(3), 7, 7, 1000, 0));
    GIVES(scull_cross_entropy(g, logits, IDS(0, IGNORED, 1), 1), log(4), 0, 1000);
    SLOPES(scull_cross_entropy(g, GIVEN("a", SHAPE(1, 3), VALUES(0, -INFINITY, 0)), IDS(0), 1),
           -0.5, 0, 0.5);
    ABOUT(SCULL_OUTPUT, "y", M_LN2);
    GIVES(scull_squared_error(g, A(1, 5), IDS(3, 2)), 4, 9);
    GIVES(scull_binary_cross_entropy(g, A(0, log(3), 200, -200), B(1, 0, 0, 0)), M_LN2, log(4), 200,
          0);
    SLOPES(scull_binary_cross_entropy(g, A(0, 0, 200), B(1, 0, 0)), -0.5, 0.5, 1);
}

TEST(gradients_where_differences_cannot_tell) {
    SLOPES(scull_relu(g, A(-1, 0, 1)), 0, 0, 1);
    SLOPES(scull_abs(g, A(-1, 0, 1)), -1, 0, 1);
    SLOPES(scull_maximum(g, A(0, 1, 2), B(1)), 0, 0.5, 1);
    SLOPES(scull_minimum(g, A(0, 1, 2), B(1)), 1, 0.5, 0);
    SLOPES(scull_max(g, A(3, 1, 3), 0, NULL, false), 0.5, 0, 0.5);
    SLOPES(scull_min(g, A(1, 1, 3, 1, 1), 0, NULL, false), 0.25, 0.25, 0, 0.25, 0.25);
    SLOPES(scull_max_pool(g, GIVEN("a", SHAPE(1, 1, 2, 2), VALUES(1, 2, 2, 2)),
                          WINDOW(.kernel = {2, 2})),
           0, 1, 0, 0);
    SLOPES(scull_pow(g, A(0, -3, 0), B(2, 2, 0)), 0, -6, 0);
    SLOPES(scull_sigmoid(g, A(-200, 200)), 0, 0);
    scull_value *a = A(3);
    SLOPES(scull_mul(g, a, scull_detach(g, a)), 3);
}

TEST(broadcast_gradients) {
    SLOPES(scull_mul(g, GIVEN("a", NOTHING, VALUES(1)), B(2, 3)), 5);
    array gradient = get(SCULL_GRADIENT, "a");
    free(gradient.values);
    assert_int_equal(gradient.rank, 0);

    SLOPES(scull_broadcast(g, GIVEN("a", SHAPE(1, 3), VALUES(1, 2, 3)), SHAPE(0, 3)), 0, 0, 0);
    put(SCULL_GRADIENT, "a", SHAPE(1, 3), VALUES(7, 7, 7));
    OK(scull_backward(model, NULL));
    EXACTLY(SCULL_GRADIENT, "a", 0, 0, 0);

    /* In f16, 2048 + 1 is 2048. */
    SLOPES(scull_broadcast(g, scull_cast(g, A(1), SCULL_F16), SHAPE(4096)), 4096);
}

TEST(a_view_may_be_longer_than_32_bits) {
    const int64_t length = 2147483649;
    scull_value *x = scull_broadcast(g, GIVEN("a", SHAPE(2, 1), VALUES(1, 2)), SHAPE(2, length));
    GIVES(scull_slice(g, x, 1, length - 1, length, 1), 1, 2);
}

TEST(linear_layer) {
    scull_value *x = constant(SCULL_F32, SHAPE(1, 3), VALUES(1, 10, 100));
    evaluate(scull_linear(g, "layer", x, 2, true));
    put(SCULL_WEIGHT, "layer.weight", SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
    put(SCULL_WEIGHT, "layer.bias", SHAPE(2), VALUES(0.5, 0.25));
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 321.5, 654.25);
}

/* The batch is normalized by its own variance, 1; the running one follows the unbiased one, 2. */
TEST(batch_norm_layer) {
    differentiate_sum(scull_batch_norm(g, "norm", GIVEN("a", SHAPE(2, 1), VALUES(1, 3)), 0.25, 3));
    ABOUT(SCULL_OUTPUT, "y", -0.5, 0.5);
    EXACTLY(SCULL_WEIGHT, "norm.running_mean", 0);
    OK(scull_set_rate(model, 0));
    OK(scull_update(model, NULL));
    ABOUT(SCULL_WEIGHT, "norm.running_mean", 0.5);
    ABOUT(SCULL_WEIGHT, "norm.running_var", 1.25);
    OK(scull_forward(model));
    ABOUT(SCULL_OUTPUT, "y", 0.5 / sqrt(4.25), 2.5 / sqrt(4.25));
}

TEST(batch_norm_of_one_value_gives_its_bias) {
    differentiate_sum(scull_batch_norm(g, "norm", GIVEN("a", SHAPE(1, 1), VALUES(5)), 0.1, 1e-5));
    put(SCULL_WEIGHT, "norm.weight", SHAPE(1), VALUES(2));
    put(SCULL_WEIGHT, "norm.bias", SHAPE(1), VALUES(3));
    OK(scull_backward(model, NULL));
    EXACTLY(SCULL_OUTPUT, "y", 3);
    EXACTLY(SCULL_GRADIENT, "a", 0);
    OK(scull_update(model, NULL));
    ABOUT(SCULL_WEIGHT, "norm.running_mean", 0.5);
    EXACTLY(SCULL_WEIGHT, "norm.running_var", 1);
}

TEST(layers_of_images_and_sequences) {
    scull_value *ids = constant(SCULL_I64, SHAPE(2, 2), VALUES(2, 0, 1, 1));
    GIVES(scull_take_along_axis(g, TWO_BY_THREE, ids, 1), 3, 1, 5, 5);
    GIVES(scull_ignore_label(g, IDS(255, 3), 255), SCULL_IGNORED_LABEL, 3);
#define ROW GIVEN("a", SHAPE(1, 1, 1, 2), VALUES(1, 5))
    GIVES(scull_conv_transpose(g, ROW, GIVEN("b", SHAPE(1, 1, 1, 3), VALUES(1, 10, 100)),
                               WINDOW(.stride = {1, 2}, .output_padding = {0, 1})),
          1, 10, 105, 50, 500, 0);
#define RESIZED(...)                                                                               \
    scull_resize(g, ROW, &(scull_resize_options){sizeof(scull_resize_options), __VA_ARGS__})
    GIVES(RESIZED(1, .width = 4), 1, 1, 5, 5);
    GIVES(RESIZED(1, 4, .mode = "bilinear"), 1, 2, 4, 5);
    GIVES(RESIZED(1, 3, .mode = "bilinear", .align_corners = true), 1, 3, 5);
    GIVES(scull_group_norm(g, "norm", GIVEN("a", SHAPE(1, 4), VALUES(1, 3, 20, 10)), 2, 0), -1, 1,
          1, -1);

    /* One unit and two steps. Each gate sees its own multiple of x, and half of h. */
    for (int64_t gates = 3; gates <= 4; gates++) {
        double h = 0, c = 0, wanted[2], multiples[] = {1, 2, 3, 4};
        for (int t = 0; t < 2; t++) {
            double x = t ? -0.5 : 0.25, s[4];
            for (int i = 0; i < 4; i++) s[i] = 1 / (1 + exp(-multiples[i] * x - h / 2));
            c = s[1] * c + s[0] * tanh(3 * x + h / 2);
            h = gates == 4 ? s[3] * tanh(c) : (1 - s[1]) * tanh(3 * x + s[0] * h / 2) + s[1] * h;
            wanted[t] = h;
        }
        scull_value *column =
            scull_cast(g, scull_reshape(g, scull_iota(g, gates), SHAPE(gates, 1)), SCULL_F32);
        scull_parameter(g, "r.weight_ih_l0", scull_add(g, column, scull_scalar(g, SCULL_F32, 1)));
        scull_parameter(g, "r.weight_hh_l0", scull_full(g, SCULL_F32, SHAPE(gates, 1), 0.5));
        scull_parameter(g, "r.bias_ih_l0", scull_full(g, SCULL_F32, SHAPE(gates), 0));
        scull_parameter(g, "r.bias_hh_l0", scull_full(g, SCULL_F32, SHAPE(gates), 0));
        scull_value *x = GIVEN("a", SHAPE(1, 2, 1), VALUES(0.25, -0.5));
        GIVES((gates == 4 ? scull_lstm : scull_gru)(g, "r", x, 1, NULL), wanted[0], wanted[1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(unary_ops),
        ON_BOTH(binary_ops),
        ON_BOTH(casts_round_truncate_and_wrap),
        ON_BOTH(algebra_that_is_false_for_floats_is_left_alone),
        ON_BOTH(values_from_nothing),
        ON_BOTH(random_values_have_their_moments),
        ON_BOTH(layers_start_as_in_pytorch),
        ON_BOTH(shapes),
        ON_BOTH(reductions),
        ON_BOTH(products_and_windows),
        ON_BOTH(losses),
        ON_BOTH(gradients_where_differences_cannot_tell),
        ON_BOTH(broadcast_gradients),
        ON_BOTH(a_view_may_be_longer_than_32_bits),
        ON_BOTH(linear_layer),
        ON_BOTH(layers_of_images_and_sequences),
        ON_BOTH(batch_norm_layer),
        ON_BOTH(batch_norm_of_one_value_gives_its_bias),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
