/* test_batches.c: what a batch in parts leaves behind, and values at the edges of their types. */
#include "support/fixture.h"

#include <stdlib.h>

/* The gradient of x under sum(dropout(x)) is the mask, up to a factor. */
static void masks(bool time_major, int parts, bool kept[4][6]) {
    new_graph();
    scull_value *weights = scull_input(g, "weights", SCULL_F32, SHAPE(3));
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(scull_unknown(g, "batch"), 6));
    scull_want_gradient(g, x);
    scull_value *y =
        scull_dropout(g, "drop", time_major ? scull_transpose(g, x, 0, 1) : x, 0.5, NULL, NULL);
    scull_minimize(g, scull_mul(g, y, scull_sum(g, weights, 0, NULL, false)), NULL);
    NEW_MODEL(.seed = 3);
    put(SCULL_INPUT, "weights", SHAPE(3), VALUES(1, 1, 1));
    const double zeros[4 * 6] = {0};
    for (int part = 0, samples = 4 / parts; part < parts; part++) {
        put(SCULL_INPUT, "x", SHAPE(samples, 6), samples * 6, zeros);
        OK(scull_accumulate(model, NULL));
        array gradient = get(SCULL_GRADIENT, "x");
        for (int i = 0; i < samples * 6; i++)
            kept[part * samples + i / 6][i % 6] = gradient.values[i] != 0;
        free(gradient.values);
    }
}

TEST(dropout_finds_the_samples_on_any_axis) {
    bool whole[4][6], split[4][6];
    masks(false, 1, whole);
    assert_memory_not_equal(whole[0], whole[2], 2 * sizeof *whole);
    for (int time_major = 0; time_major < 2; time_major++) {
        masks(time_major, 2, split);
        assert_memory_equal(whole, split, sizeof whole);
    }
}

static void table_graph(scull_dtype id_type, double factor) {
    scull_value *table = scull_parameter(g, "table", scull_full(g, SCULL_F32, SHAPE(2), 10));
    if (factor != 1) table = scull_mul(g, table, scull_scalar(g, SCULL_F32, factor));
    scull_minimize(g, scull_gather(g, table, scull_input(g, "ids", id_type, SHAPE(2)), 0), NULL);
}

TEST(a_failed_part_is_never_applied) {
    table_graph(SCULL_I64, 1);
    NEW_MODEL(.rate = 1);
    put(SCULL_INPUT, "ids", SHAPE(2), VALUES(0, 7));
    REFUSED(scull_backward(model, NULL), SCULL_ERR_DATA, "7");
    REFUSED(scull_step(model, NULL), SCULL_ERR_DATA, "7");
    REFUSED(scull_update(model, NULL), SCULL_ERR_USAGE, "scull_backward");
    EXACTLY(SCULL_WEIGHT, "table", 10, 10);
}

TEST(an_id_does_not_wrap_into_range) {
    table_graph(SCULL_I32, 1);
    NEW_MODEL(.rate = 1);
    int64_t ids[] = {0, 4294967297};
    scull_tensor tensor = {.data = ids, .rank = 1, .dtype = SCULL_I64, .shape = (int64_t[]){2}};
    REFUSED(scull_write(model, SCULL_INPUT, "ids", &tensor), SCULL_ERR_DATA, "4294967297");
}

TEST(only_a_table_that_is_looked_up_can_be_lazy) {
    table_graph(SCULL_I64, 2);
    scull_set_parameters(g, "table", SCULL_PARAMETER_LAZY, 1);
    NEW_MODEL(.rate = 1, .weight_decay = 0.125);
    put(SCULL_INPUT, "ids", SHAPE(2), VALUES(0, 0));
    REFUSED(scull_step(model, NULL), SCULL_ERR_USAGE, "'table'", "lazy");
}

TEST(a_step_and_a_load_drop_the_open_batch) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    saved_run start = save_run();
    SAMPLES(100);
    OK(scull_backward(model, NULL));
    OK(scull_step(model, NULL));
    REFUSED(scull_update(model, NULL), SCULL_ERR_USAGE, "no gradients");
    OK(scull_accumulate(model, NULL));
    load_run(start);
    SAMPLES(2);
    OK(scull_accumulate(model, NULL));
    OK(scull_update(model, NULL));
    EXACTLY(SCULL_WEIGHT, "w", -1);
}

TEST(a_refused_backward_keeps_the_gradients) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    SAMPLES(2);
    OK(scull_backward(model, NULL));
    OK(scull_write(model, SCULL_INPUT, "x",
                   &(scull_tensor){.rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){3}}));
    REFUSED(scull_backward(model, NULL), SCULL_ERR_USAGE, "'x'");
    EXACTLY(SCULL_GRADIENT, "w", 2);
}

TEST(a_huge_gradient_is_clipped) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 0.5, .clip_norm = 1);
    STEP_ON(1e20);
    ABOUT(SCULL_WEIGHT, "w", 0.5);
}

TEST(running_statistics_stay_finite) {
    scull_minimize(
        g, scull_batch_norm(g, "norm", scull_input(g, "x", SCULL_F32, SHAPE(2, 1)), 0.1, 1e-5),
        NULL);
    NEW_MODEL(.rate = 1);
    put(SCULL_INPUT, "x", SHAPE(2, 1), VALUES(1e20, -1e20));
    OK(scull_step(model, NULL));
    EXACTLY(SCULL_WEIGHT, "norm.running_var", 1);
}

TEST(the_mean_of_many_16_bit_losses_has_its_gradient) {
    scull_value *w = scull_parameter(g, "w", scull_scalar(g, SCULL_F16, 1));
    scull_minimize(g, scull_broadcast(g, w, SHAPE(2000000)), NULL);
    NEW_MODEL(.rate = 1);
    OK(scull_backward(model, NULL));
    check_values(HERE, SCULL_GRADIENT, "w", 0x1p-10, VALUES(1));
}

TEST(a_loss_of_ones_own_is_computed_in_f32) {
    scull_value *w = scull_parameter(g, "w", scull_full(g, SCULL_F32, SHAPE(1, 1), 300));
    scull_value *y = scull_matmul(g, scull_full(g, SCULL_F32, SHAPE(1, 1), 1), w);
    scull_minimize(g, scull_mul(g, y, y), NULL);
    NEW_MODEL(.precision = SCULL_F16, .loss_scale = 1);
    OK(scull_step(model, &result));
    assert_near(result.loss, 90000, 0);
}

TEST(weighted_losses_still_leave_out_ignored_labels) {
    scull_value *logits = scull_parameter(g, "logits", scull_full(g, SCULL_F32, SHAPE(2, 2), 0));
    scull_value *losses =
        scull_cross_entropy(g, logits, scull_input(g, "labels", SCULL_I64, SHAPE(2)), 1);
    scull_minimize(g, scull_mul(g, losses, scull_scalar(g, SCULL_F32, 3)), NULL);
    NEW_MODEL(.rate = 1);
    put(SCULL_INPUT, "labels", SHAPE(2), VALUES(0, IGNORED));
    OK(scull_evaluate(model, &result));
    assert_near(result.loss, 3 * log(2), 1e-6);
}

TEST(a_missing_target_that_does_not_count_is_harmless) {
    scull_value *w = scull_parameter(g, "w", scull_full(g, SCULL_F32, SHAPE(2), 1));
    scull_value *target = scull_input(g, "target", SCULL_F32, SHAPE(2));
    scull_minimize(g, scull_squared_error(g, w, target), scull_equal(g, target, target));
    NEW_MODEL(.rate = 0.25);
    put(SCULL_INPUT, "target", SHAPE(2), VALUES(3, NAN));
    OK(scull_step(model, NULL));
    EXACTLY(SCULL_WEIGHT, "w", 2, 1);
}

TEST(an_empty_part_adds_nothing_and_an_update_is_made_once) {
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(scull_unknown(g, "batch"), 1));
    scull_minimize(g, scull_batch_norm(g, "norm", x, 0.1, 0), NULL);
    NEW_MODEL(.rate = 1);
    put(SCULL_INPUT, "x", SHAPE(2, 1), VALUES(1, 3));
    OK(scull_backward(model, NULL));
    put(SCULL_INPUT, "x", SHAPE(0, 1), NOTHING);
    OK(scull_accumulate(model, NULL));
    OK(scull_update(model, NULL));
    REFUSED(scull_update(model, NULL), SCULL_ERR_USAGE, "applied");
    EXACTLY(SCULL_WEIGHT, "norm.weight", 1);
    EXACTLY(SCULL_WEIGHT, "norm.bias", -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(dropout_finds_the_samples_on_any_axis),
        ON_BOTH(a_failed_part_is_never_applied),
        ON_BOTH(an_id_does_not_wrap_into_range),
        ON_BOTH(only_a_table_that_is_looked_up_can_be_lazy),
        ON_BOTH(a_step_and_a_load_drop_the_open_batch),
        ON_BOTH(a_refused_backward_keeps_the_gradients),
        ON_BOTH(a_huge_gradient_is_clipped),
        ON_BOTH(weighted_losses_still_leave_out_ignored_labels),
        ON_BOTH(a_missing_target_that_does_not_count_is_harmless),
        ON_BOTH(an_empty_part_adds_nothing_and_an_update_is_made_once),
        ON_BOTH(running_statistics_stay_finite),
        ON_DEVICE(the_mean_of_many_16_bit_losses_has_its_gradient, "cpu"),
        ON_BOTH(a_loss_of_ones_own_is_computed_in_f32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
