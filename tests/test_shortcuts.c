/* Work that the compiler and the CPU leave out or rearrange only for certain shapes and values.
 * Each case must give the outputs and gradients of the plain plan in f64, which takes no shortcut.
 */
#include "support/fixture.h"

#include <stdlib.h>

static scull_value *weight(const char *name, int32_t rank, const int64_t *shape) {
    return scull_parameter(g, name, scull_uniform(g, name, SCULL_F32, rank, shape, -0.5, 0.5));
}

/* True below `count`. */
static scull_value *first_of(int64_t dim, int64_t count) {
    return scull_less(g, scull_iota(g, dim), scull_scalar(g, SCULL_I64, (double)count));
}

/* Adds NaN to x where `is_read` is false, but not in the plain plan. The results of the two plans
 * then agree only if the shortcut is taken, since 0 times NaN is NaN. */
static scull_value *poisoned(scull_value *x, scull_value *is_read) {
    scull_value *poison = scull_input(g, "poison", SCULL_F32, SHAPE(1));
    return scull_add(g, x, scull_where(g, is_read, scull_scalar(g, SCULL_F32, 0), poison));
}

static snapshot results_of(scull_dtype precision, uint32_t flags) {
    report r = {0};
    snapshot s = {0};
    NEW_MODEL(.precision = precision, .flags = flags);
    if (scull_find(model, SCULL_INPUT, "poison") >= 0)
        put(SCULL_INPUT, "poison", SHAPE(1), VALUES(flags & SCULL_NO_OPTIMIZATION ? 0 : NAN));
    OK(scull_backward(model, &result));
    snapshot_take(&s, &(trial){context, model, &r}, SCULL_GRADIENT);
    snapshot_add_number(&s, "loss", result.loss);
    assert_passed(&r);
    for (int64_t i = 0; i < s.count; i++) s.arrays[i].dtype = SCULL_F64;
    return s;
}

static void check_against_plain(scull_value *y) {
    scull_minimize(g, scull_sum(g, scull_mul(g, y, y), 0, NULL, false), NULL);
    snapshot plain = results_of(SCULL_F64, SCULL_NO_OPTIMIZATION);
    assert_alike(results_of(SCULL_F32, 0), plain, 1e-4);
}

static const char *plan_text(void) {
    scull_plan_info info = {.size = sizeof info};
    OK(scull_compile(model, SCULL_PLAN_BACKWARD, &info));
    return info.text;
}

TEST(one_token_of_a_layer_is_used) {
    scull_value *x = scull_layer_norm(g, "before", weight("x", SHAPE(2, 7, 12)), 1e-5);
    scull_value *heads[3];
    for (int i = 0; i < 3; i++) {
        heads[i] = scull_linear(g, (const char *[]){"q", "k", "v"}[i], x, 12, true);
        heads[i] = scull_transpose(g, scull_reshape(g, heads[i], SHAPE(2, 7, 3, 4)), 1, 2);
    }
    scull_value *y =
        scull_attention(g, heads[0], heads[1], heads[2], weight("bias", SHAPE(3, 7, 7)), NULL);
    y = scull_add(g, x, scull_reshape(g, scull_transpose(g, y, 1, 2), SHAPE(2, 7, 12)));
    y = scull_gelu(g, scull_linear(g, "last", scull_layer_norm(g, "after", y, 1e-5), 7, true));
    check_against_plain(scull_slice(g, scull_slice(g, y, 1, -3, -2, 1), 2, 1, 4, 1));
    assert_mentions(plan_text(), "f32[2,1,3,4]");
}

TEST(one_weight_serves_every_step) {
    scull_value *w = weight("w", SHAPE(48, 48)), *h = weight("h", SHAPE(5, 48));
    for (int step = 0; step < 6; step++) h = scull_tanh(g, scull_matmul(g, h, w));
    check_against_plain(h);
    assert_mentions(plan_text(), "matmul_by_panels");
}

/* More samples than one task takes, a width that is no whole panel, and all first and last states.
 */
TEST(an_lstm_is_one_kernel) {
    scull_value *last[2];
    scull_recurrent_options options = {.size = sizeof options,
                                       .bidirectional = true,
                                       .hidden = weight("h", SHAPE(2, 101, 21)),
                                       .cell = weight("c", SHAPE(2, 101, 21)),
                                       .last_hidden = &last[0],
                                       .last_cell = &last[1]};
    scull_value *y = scull_lstm(g, "lstm", weight("x", SHAPE(101, 6, 3)), 21, &options);
    y = scull_reshape(g, y, SHAPE(12, 101, 21));
    scull_output(g, "y", y);
    check_against_plain(scull_concat(g, 3, (scull_value *[]){y, last[0], last[1]}, 0));
    assert_mentions(plan_text(), "lstm_gradient");
    scull_plan_info forward = {.size = sizeof forward};
    OK(scull_compile(model, SCULL_PLAN_FORWARD, &forward));
    assert_mentions(forward.text, "lstm f32[14847]"); /* 101 x 7 x 21: the states alone */
}

TEST(a_sequence_is_not_read_past_its_length) {
    scull_value *is_read = scull_reshape(g, first_of(6, 4), SHAPE(6, 1));
    scull_value *x = poisoned(weight("x", SHAPE(2, 6, 3)), is_read);
    scull_recurrent_options options = {.size = sizeof options,
                                       .lengths = constant(SCULL_I64, SHAPE(2), VALUES(4, 2))};
    check_against_plain(
        scull_add(g, scull_lstm(g, "lstm", x, 5, &options), scull_gru(g, "gru", x, 5, &options)));
}

/* Here the gradient of the product is itself such a matrix, and some of its rows are 0. */
TEST(f32_matrices_are_rounded_as_they_are_packed) {
    enum { ROWS = 150, COLUMNS = 300 };
    static float values[ROWS * COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++) values[i] = i / COLUMNS % 3 ? (float)(i % 7) / 3 : 0;
    scull_tensor dy = {
        .data = values, .dtype = SCULL_F32, .rank = 2, .shape = (int64_t[]){ROWS, COLUMNS}};
    scull_value *y =
        scull_matmul(g, weight("x", SHAPE(ROWS, 641)), weight("w", SHAPE(641, COLUMNS)));
    scull_minimize(g, scull_sum(g, scull_mul(g, y, scull_constant(g, &dy)), 0, NULL, false), NULL);
    snapshot plain = results_of(SCULL_BF16, SCULL_NO_OPTIMIZATION);
    assert_alike(results_of(SCULL_BF16, 0), plain, 1e-2);
    assert_mentions(plan_text(), "from bf16[150,641], f32[641,300]");
    assert_mentions(plan_text(), "from bf16[641,150], f32[150,300]");
}

TEST(a_permutation_that_changes_nothing_is_no_transpose) {
    scull_value *w = weight("w", SHAPE(8, 8)), *h = weight("h", SHAPE(8, 1));
    for (int step = 0; step < 2; step++)
        h = scull_matmul(g, scull_permute(g, w, (int32_t[]){0, 1}), h);
    check_against_plain(h);
}

TEST(rows_without_a_gradient_are_passed_over) {
    scull_value *counts = scull_reshape(g, first_of(110, 37), SHAPE(110, 1));
    scull_value *y = poisoned(weight("x", SHAPE(3, 110, 330)), counts);
    y = scull_matmul(g, scull_linear(g, "layer", y, 250, true), weight("w", SHAPE(250, 330)));
    check_against_plain(scull_where(g, counts, y, scull_scalar(g, SCULL_F32, 0)));
    assert_alike(results_of(SCULL_BF16, 0), results_of(SCULL_F64, SCULL_NO_OPTIMIZATION), 3e-2);
}

/* The weight is NaN, so a row of the input's gradient is 0 only if it was not multiplied. */
TEST(rows_without_a_gradient_give_the_input_none) {
    scull_value *w = scull_parameter(g, "w", scull_full(g, SCULL_F32, SHAPE(250, 330), NAN));
    scull_value *y = scull_matmul(g, weight("x", SHAPE(330, 250)), w);
    scull_value *counts = scull_reshape(g, first_of(330, 37), SHAPE(330, 1));
    y = scull_where(g, counts, y, scull_scalar(g, SCULL_F32, 0));
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
    for (int in_bf16 = 0; in_bf16 < 2; in_bf16++) {
        NEW_MODEL(.precision = in_bf16 ? SCULL_BF16 : SCULL_F32);
        OK(scull_backward(model, &result));
        array dx = get(SCULL_GRADIENT, "x");
        for (int64_t i = 0; i < dx.count; i++)
            assert_true(i / 250 < 37 ? isnan(dx.values[i]) : dx.values[i] == 0);
        free(dx.values);
    }
}

TEST(padded_keys_are_passed_over) {
    scull_value *q = weight("q", SHAPE(3, 2, 50, 8)), *k = weight("k", SHAPE(3, 2, 50, 8));
    scull_value *lengths = constant(SCULL_I64, SHAPE(3, 1, 1, 1), VALUES(19, 50, 0));
    scull_value *mask = scull_less(g, scull_iota(g, 50), lengths), *y = q;
    /* Keys are read in whole panels, so only the first sample's last one is sure to be unread. */
    scull_value *v =
        poisoned(q, scull_less(g, scull_reshape(g, scull_iota(g, 50), SHAPE(50, 1)),
                               constant(SCULL_I64, SHAPE(3, 1, 1, 1), VALUES(49, 50, 50))));
    for (int causal = 0; causal < 2; causal++) {
        scull_attention_options options = {sizeof options, .causal = causal};
        y = scull_attention(g, y, k, v, mask, &options);
    }
    check_against_plain(y);
}

TEST(tiny_factors_in_bf16_count_as_zero) {
    scull_value *a = constant(SCULL_BF16, SHAPE(2, 2), VALUES(0x1p-56, 0, 0x1.fep-57, 0));
    scull_value *b = constant(SCULL_BF16, SHAPE(2, 2), VALUES(0x1p56, 0x1p-56, 0, 0));
    scull_output(g, "y", scull_matmul(g, a, b));
    NEW_MODEL(.precision = SCULL_F32);
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 1, 0x1p-112, 0, 0);
}

/* The slice is copied in bf16, and its chain must read all of that before it takes the space. */
TEST(a_chain_widens_rows_that_lie_apart) {
    scull_value *rows = scull_input(g, "rows", SCULL_BF16, SHAPE(8, 100));
    scull_value *x = scull_cast(g, scull_slice(g, rows, 1, 0, 64, 1), SCULL_F32);
    scull_output(g, "y", scull_abs(g, scull_neg(g, x)));
    NEW_MODEL(.precision = SCULL_F32);
    double values[800];
    for (int i = 0; i < COUNT(values); i++) values[i] = i % 251;
    put(SCULL_INPUT, "rows", SHAPE(8, 100), COUNT(values), values);
    OK(scull_forward(model));
    array y = get(SCULL_OUTPUT, "y");
    for (int64_t i = 0; i < y.count; i++)
        assert_near(y.values[i], values[i / 64 * 100 + i % 64], 0);
    free(y.values);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(one_token_of_a_layer_is_used, "cpu"),
        ON_DEVICE(one_weight_serves_every_step, "cpu"),
        ON_DEVICE(an_lstm_is_one_kernel, "cpu"),
        ON_DEVICE(a_sequence_is_not_read_past_its_length, "cpu"),
        ON_DEVICE(f32_matrices_are_rounded_as_they_are_packed, "cpu"),
        ON_DEVICE(a_permutation_that_changes_nothing_is_no_transpose, "cpu"),
        ON_DEVICE(rows_without_a_gradient_are_passed_over, "cpu"),
        ON_DEVICE(rows_without_a_gradient_give_the_input_none, "cpu"),
        ON_DEVICE(padded_keys_are_passed_over, "cpu"),
        ON_DEVICE(tiny_factors_in_bf16_count_as_zero, "cpu"),
        ON_DEVICE(a_chain_widens_rows_that_lie_apart, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
