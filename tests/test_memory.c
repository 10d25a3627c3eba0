/* What a step keeps in memory, and that fitting it in a limit changes no result. */
#include "support/fixture.h"

#include <stdlib.h>

static scull_plan_info plan_of(scull_plan_kind kind) {
    scull_plan_info plan = {.size = sizeof plan};
    OK(scull_compile(model, kind, &plan));
    return plan;
}

static int64_t peak_of(scull_plan_kind kind) {
    scull_plan_info plan = plan_of(kind);
    return plan.arena_bytes + plan.tensor_bytes;
}

enum { HEADS = 2, WIDTH = 24, LENGTH = 11, VOCABULARY = 10 };

static scull_value *transformer_layer(int layer, scull_value *x, scull_value *positions) {
    enum { NORM1, Q, K, V, DROP1, NORM2, UP, DOWN, DROP2, NAMES };
    char names[NAMES][32];
    for (int i = 0; i < NAMES; i++) snprintf(names[i], sizeof *names, "%d.%d", layer, i);
    int64_t by_head[] = {scull_extent_of(g, x, 0), scull_extent_of(g, x, 1), HEADS, WIDTH / HEADS};
    scull_value *y = scull_layer_norm(g, names[NORM1], x, 1e-5), *parts[V + 1];
    for (int i = Q; i <= V; i++) {
        parts[i] = scull_reshape(g, scull_linear(g, names[i], y, WIDTH, false), 4, by_head);
        parts[i] = scull_transpose(g, parts[i], 1, 2);
        if (i != V) parts[i] = scull_rotary(g, parts[i], positions, 10000, false);
    }
    scull_attention_options options = {.size = sizeof options, .causal = true};
    y = scull_attention(g, parts[Q], parts[K], parts[V], NULL, &options);
    y = scull_flatten(g, scull_transpose(g, y, 1, 2), 2);
    x = scull_add(g, x, scull_dropout(g, names[DROP1], y, 0.1, NULL, NULL));
    y = scull_linear(g, names[UP], scull_rms_norm(g, names[NORM2], x, 1e-5), 4 * WIDTH, true);
    y = scull_linear(g, names[DOWN], (layer % 2 ? scull_silu : scull_gelu_tanh)(g, y), WIDTH, true);
    return scull_add(g, x, scull_dropout(g, names[DROP2], y, 0.1, NULL, NULL));
}

static void add_transformer(int64_t batch, int layers) {
    scull_value *ids = scull_input(g, "input", SCULL_I32, SHAPE(batch, LENGTH));
    scull_value *x = scull_embedding(g, "table", ids, VOCABULARY, WIDTH, NULL);
    for (int layer = 0; layer < layers; layer++)
        x = transformer_layer(layer, x, scull_iota(g, LENGTH));
    scull_value *logits = scull_linear(g, "head", x, VOCABULARY, false);
    scull_value *target = scull_input(g, "target", SCULL_I64, SHAPE(batch, LENGTH));
    scull_minimize(g, scull_cross_entropy(g, logits, target, -1), NULL);
}

static snapshot after_steps(int64_t memory_limit) {
    NEW_MODEL(.rate = 0.05, .momentum = 0.9, .memory_limit = memory_limit);
    for (uint64_t step = 0; step < 3; step++) {
        feed(step, VOCABULARY);
        OK(scull_step(model, &result));
        assert_false(result.skipped);
    }
    return weights_now(true);
}

static void check_within_three_fifths(void) {
    snapshot wanted = after_steps(0);
    assert_true(plan_of(SCULL_PLAN_STEP).recomputed == 0);
    int64_t limit = peak_of(SCULL_PLAN_STEP) * 3 / 5;
    assert_alike(after_steps(limit), wanted, 1e-5);
    assert_in_range(peak_of(SCULL_PLAN_STEP), 1, limit);
    assert_true(plan_of(SCULL_PLAN_STEP).recomputed > 0);
}

TEST(a_transformer_with_dropout_fits_in_three_fifths) {
    add_transformer(37, 5);
    check_within_three_fifths();
}

TEST(elementwise_values_are_the_first_to_be_computed_again) {
    add_transformer(37, 5);
    snapshot wanted = after_steps(0);
    int64_t limit = peak_of(SCULL_PLAN_STEP) * 4 / 5;
    assert_alike(after_steps(limit), wanted, 1e-5);
    assert_in_range(peak_of(SCULL_PLAN_STEP), 1, limit);
    assert_true(plan_of(SCULL_PLAN_STEP).recomputed == 0);
}

TEST(tokens_that_the_loss_does_not_use_take_no_memory) {
    enum { TOKENS = 512, INNER = 1024 };
    scull_value *x = scull_input(g, "input", SCULL_F32, SHAPE(2, TOKENS, WIDTH));
    scull_value *y = scull_linear(g, "up", scull_layer_norm(g, "norm", x, 1e-5), INNER, true);
    y = scull_add(g, x, scull_linear(g, "down", scull_gelu(g, y), WIDTH, true));
    scull_minimize(g, scull_slice(g, y, 1, 0, 1, 1), NULL);
    NEW_MODEL();
    assert_in_range(plan_of(SCULL_PLAN_STEP).arena_bytes, 1,
                    (int64_t)sizeof(float) * TOKENS * INNER / 4);
}

TEST(convolutions_with_batch_norm_fit_in_three_fifths) {
    scull_window window = {.size = sizeof window, .kernel = {3, 3}, .padding = {1, 1, 1, 1}};
    scull_value *x = scull_input(g, "input", SCULL_F32, SHAPE(19, 8, 13, 13));
    for (char conv[] = "conv a", norm[] = "norm a"; conv[5] < 'm'; conv[5]++, norm[5]++) {
        scull_value *y = scull_conv_layer(g, conv, x, 8, &window, false);
        x = scull_add(g, x, scull_tanh(g, scull_batch_norm(g, norm, y, 0.1, 1e-5)));
    }
    scull_value *target = scull_input(g, "target", SCULL_F32, SHAPE(19, 8));
    scull_minimize(g, scull_squared_error(g, scull_mean(g, x, AXES(2, 3), false), target), NULL);
    check_within_three_fifths();
}

/* Dropout comes first in a long chain, so it is among what is computed again. The rest keeps each
 * element apart, and so leaves a gradient just where dropout kept one. */
TEST(recomputed_dropout_keeps_its_mask) {
    enum { SAMPLES = 4099, LINKS = 16 };
    scull_value *x =
        scull_parameter(g, "x", scull_uniform(g, "x", SCULL_F32, SHAPE(SAMPLES, 4), 1, 4));
    scull_value *y = scull_dropout(g, "drop", x, 0.5, NULL, NULL);
    scull_value *identity =
        constant(SCULL_F32, SHAPE(4, 4), VALUES(1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1));
    scull_output(g, "y", y);
    for (char name[] = "a"; *name < 'a' + LINKS; ++*name)
        y = scull_matmul(g, y, scull_parameter(g, name, identity));
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
    NEW_MODEL();
    int64_t limit = peak_of(SCULL_PLAN_BACKWARD) * 2 / 3;
    NEW_MODEL(.memory_limit = limit);
    OK(scull_backward(model, NULL));
    assert_true(plan_of(SCULL_PLAN_BACKWARD).recomputed > 0);

    array xs = get(SCULL_WEIGHT, "x"), ys = get(SCULL_OUTPUT, "y");
    double sums[4][4] = {{0}}; /* the first link's gradient, which is made from the repeated y */
    for (int64_t i = 0; i < xs.count; i++) {
        for (int column = 0; column < 4; column++) sums[i % 4][column] += ys.values[i];
        xs.values[i] = ys.values[i] / xs.values[i];
    }
    check_values(HERE, SCULL_GRADIENT, "x", 0, (int)xs.count, xs.values);
    check_values(HERE, SCULL_GRADIENT, "a", 1e-5, 16, (const double *)sums);
    free(xs.values);
    free(ys.values);
}

TEST(a_limit_that_nothing_fits_is_named_and_changes_nothing) {
    add_transformer(5, 2);
    NEW_MODEL(.rate = 1, .memory_limit = 1 << 10);
    feed(1, VOCABULARY);
    snapshot before = weights_now(true);
    REFUSED(scull_step(model, &result), SCULL_ERR_MEMORY, "needs", "MiB", "fewer samples");
    assert_alike(weights_now(true), before, 0);

    int64_t least = peak_of(SCULL_PLAN_STEP);
    NEW_MODEL(.rate = 1, .memory_limit = least);
    feed(1, VOCABULARY);
    OK(scull_step(model, &result));
}

TEST(logits_and_their_gradient_are_never_both_held) {
    enum { TOKENS = 2048, FEATURES = 16, CLASSES = 50304 };
    scull_value *x = scull_normal(g, "x", SCULL_F32, SHAPE(4, TOKENS / 4, FEATURES), 0, 1);
    scull_value *logits = scull_linear(g, "head", scull_parameter(g, "x", x), CLASSES, false);
    scull_value *target = scull_input(g, "target", SCULL_I64, SHAPE(4, TOKENS / 4));
    scull_minimize(g, scull_cross_entropy(g, logits, target, -1), NULL);
    NEW_MODEL();
    feed(1, CLASSES);
    int64_t logits_bytes = (int64_t)sizeof(float) * TOKENS * CLASSES;
    assert_in_range(plan_of(SCULL_PLAN_STEP).arena_bytes, 1, logits_bytes + logits_bytes / 8);
    NEW_MODEL(.precision = SCULL_BF16);
    feed(1, CLASSES);
    assert_in_range(plan_of(SCULL_PLAN_STEP).arena_bytes, 1, logits_bytes / 2 + logits_bytes / 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_transformer_with_dropout_fits_in_three_fifths, "cpu"),
        ON_DEVICE(elementwise_values_are_the_first_to_be_computed_again, "cpu"),
        ON_DEVICE(tokens_that_the_loss_does_not_use_take_no_memory, "cpu"),
        ON_DEVICE(convolutions_with_batch_norm_fit_in_three_fifths, "cpu"),
        ON_BOTH(recomputed_dropout_keeps_its_mask),
        ON_DEVICE(logits_and_their_gradient_are_never_both_held, "cpu"),
        ON_DEVICE(a_limit_that_nothing_fits_is_named_and_changes_nothing, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
