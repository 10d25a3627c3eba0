/* Work that the compiler and the CPU leave out or rearrange only for certain shapes and values.
 * Each case must give the outputs and gradients of the plain plan in f64, which takes no shortcut.
 */
#include "support/fixture.h"

static scull_value *weight(const char *name, int32_t rank, const int64_t *shape) {
    return scull_parameter(g, name, scull_uniform(g, name, SCULL_F32, rank, shape, -0.5, 0.5));
}

/* True below `count`. */
static scull_value *first_of(int64_t dim, int64_t count) {
    return scull_less(g, scull_iota(g, dim), scull_scalar(g, SCULL_I64, (double)count));
}

static snapshot results_of(scull_dtype precision, uint32_t flags) {
    report r = {0};
    snapshot s = {0};
    NEW_MODEL(.precision = precision, .flags = flags);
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

TEST(a_permutation_that_changes_nothing_is_no_transpose) {
    scull_value *w = weight("w", SHAPE(8, 8)), *h = weight("h", SHAPE(8, 1));
    for (int step = 0; step < 2; step++)
        h = scull_matmul(g, scull_permute(g, w, (int32_t[]){0, 1}), h);
    check_against_plain(h);
}

TEST(rows_without_a_gradient_are_passed_over) {
    scull_value *y = scull_linear(g, "layer", weight("x", SHAPE(3, 110, 330)), 250, true);
    y = scull_matmul(g, y, weight("w", SHAPE(250, 330)));
    scull_value *counts = scull_reshape(g, first_of(110, 37), SHAPE(110, 1));
    check_against_plain(scull_where(g, counts, y, scull_scalar(g, SCULL_F32, 0)));
}

TEST(padded_keys_are_passed_over) {
    scull_value *q = weight("q", SHAPE(3, 2, 50, 8)), *k = weight("k", SHAPE(3, 2, 50, 8));
    scull_value *lengths = constant(SCULL_I64, SHAPE(3, 1, 1, 1), VALUES(19, 50, 0));
    scull_value *mask = scull_less(g, scull_iota(g, 50), lengths), *y = q;
    for (int causal = 0; causal < 2; causal++) {
        scull_attention_options options = {sizeof options, .causal = causal};
        y = scull_attention(g, y, k, q, mask, &options);
    }
    check_against_plain(y);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(one_token_of_a_layer_is_used, "cpu"),
        ON_DEVICE(one_weight_serves_every_step, "cpu"),
        ON_DEVICE(a_permutation_that_changes_nothing_is_no_transpose, "cpu"),
        ON_DEVICE(rows_without_a_gradient_are_passed_over, "cpu"),
        ON_DEVICE(padded_keys_are_passed_over, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
