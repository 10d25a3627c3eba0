/* Mixed precision, the loss scale and the skipped step. */
#include "support/fixture.h"

TEST(f16_starts_with_a_loss_scale_and_the_others_with_none) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.precision = SCULL_F16, .rate = 1);
    STEP_ON(0.25);
    assert_true(result.loss_scale == 65536 && result.loss == 0.25 && result.grad_norm == 0.25);
    EXACTLY(SCULL_WEIGHT, "w", 0.75);
    NEW_MODEL(.precision = SCULL_BF16, .rate = 1);
    STEP_ON(0.25);
    assert_true(result.loss_scale == 1);
}

static void check_scales(double sample, int count, const double *scales) {
    for (int k = 0; k < count; k++) {
        STEP_ON(sample);
        assert_near(result.loss_scale, scales[k], 0);
        assert_int_equal(result.skipped, !isfinite(sample));
    }
}

TEST(the_scale_grows_after_good_steps_in_a_row) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.loss_scale = 8, .loss_scale_every = 3);
    check_scales(1, VALUES(8, 8, 8, 16, 16));
    check_scales(INFINITY, VALUES(16));
    check_scales(1, VALUES(8, 8, 8, 16));

    NEW_MODEL(.loss_scale = 8, .loss_scale_every = 1, .loss_scale_growth = 4,
              .loss_scale_backoff = 0.125, .loss_scale_min = 2, .loss_scale_max = 64);
    check_scales(1, VALUES(8, 32, 64, 64));
    check_scales(NAN, VALUES(64, 8, 2, 2));

    NEW_MODEL(.loss_scale = 8, .loss_scale_every = -1);
    check_scales(1, VALUES(8, 8));
    check_scales(NAN, VALUES(8, 8));
}

TEST(a_scale_that_only_grows_stops_at_the_cap) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.precision = SCULL_F16, .loss_scale_every = 1);
    for (int k = 0; k < 200; k++) STEP_ON(0);
    assert_true(result.loss_scale == 0x1p24 && result.updates == 200);
}

TEST(a_scale_that_only_shrinks_ends_in_an_error) {
    sample_graph(SCULL_F32, 3);
    NEW_MODEL(.rate = 1, .loss_scale = 4);
    check_scales(NAN, VALUES(4, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1));
    REFUSED(scull_step(model, NULL), SCULL_ERR_DIVERGED, "'w'");
    EXACTLY(SCULL_WEIGHT, "w", 3);
}

TEST(with_no_scale_ten_skips_in_a_row_are_an_error) {
    sample_graph(SCULL_F32, 3);
    NEW_MODEL(.rate = 1);
    for (int k = 0; k < 9; k++) STEP_ON(INFINITY);
    STEP_ON(0);
    for (int k = 0; k < 9; k++) STEP_ON(INFINITY);
    REFUSED(scull_step(model, NULL), SCULL_ERR_DIVERGED, "'w'");
}

TEST(an_overflow_by_scaling_is_skipped) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 0x1p-127, .loss_scale = 2);
    STEP_ON(0x1p127);
    assert_true(result.skipped);
    EXACTLY(SCULL_WEIGHT, "w", 1);
}

TEST(a_gradient_whose_square_overflows_is_still_finite) {
    sample_graph(SCULL_F32, 3);
    NEW_MODEL(.rate = 0x1p-80);
    STEP_ON(0x1p80);
    assert_false(result.skipped);
    EXACTLY(SCULL_WEIGHT, "w", 2);
}

/* With a bad step in the middle, a run ends as it does without it. */
static snapshot run_around(bool bad_step) {
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.1, .weight_decay = 0.1, .schedule = SCULL_LINEAR,
              .total_steps = 4);
    for (uint64_t k = 0; k < 3; k++) {
        if (bad_step && k == 1) {
            put(SCULL_INPUT, "x", SHAPE(2, 2), VALUES(1, NAN, 2, 3));
            OK(scull_step(model, &result));
            assert_true(result.skipped && result.step == 2 && result.updates == 1);
        }
        feed(k, 1);
        OK(scull_step(model, &result));
    }
    return weights_now(false);
}

TEST(a_skipped_step_leaves_weights_statistics_state_and_schedule) {
    scull_value *x =
        scull_batch_norm(g, "norm", scull_input(g, "x", SCULL_F32, SHAPE(2, 2)), 0.1, 1);
    scull_minimize(g, scull_sin(g, scull_linear(g, "layer", x, 3, true)), NULL);
    snapshot plain = run_around(false);
    assert_alike(run_around(true), plain, 0);
}

TEST(an_overflow_in_one_micro_batch_skips_the_batch) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1, .loss_scale = 8);
    SAMPLES(INFINITY);
    OK(scull_backward(model, NULL));
    SAMPLES(1);
    OK(scull_accumulate(model, NULL));
    OK(scull_update(model, &result));
    assert_true(result.skipped);
    EXACTLY(SCULL_WEIGHT, "w", 1);
    check_scales(1, VALUES(4));
}

/* The loss is factor * w * x, by way of a matmul. */
static void product_graph(double w, double factor) {
    scull_value *x = scull_input(g, "x", SCULL_F32, 1, (int64_t[]){scull_unknown(g, "samples")});
    scull_value *y =
        scull_matmul(g, scull_reshape(g, x, SHAPE(SCULL_INFER, 1)),
                     scull_parameter(g, "w", scull_full(g, SCULL_F32, SHAPE(1, 1), w)));
    scull_output(g, "y", y);
    scull_minimize(g, scull_mul(g, y, scull_scalar(g, SCULL_F32, factor)), NULL);
}

TEST(precision_sets_the_operands_of_a_product) {
    const double x = 1 + 0x1p-9 + 0x1p-12 + 0x1p-30;
    const scull_dtype precisions[] = {SCULL_BF16, SCULL_F16, SCULL_F32, SCULL_F64};
    const double seen[] = {1, 1 + 0x1p-9, 1 + 0x1p-9 + 0x1p-12, x};
    product_graph(1, 1);
    for (int i = 0; i < COUNT(precisions); i++) {
        NEW_MODEL(.precision = precisions[i]);
        SAMPLES(x);
        OK(scull_forward(model));
        EXACTLY(SCULL_OUTPUT, "y", seen[i]);
    }
}

TEST(the_scale_keeps_a_gradient_that_f16_would_lose) {
    product_graph(0, 0x1p-26);
    NEW_MODEL(.precision = SCULL_F16, .rate = 1);
    SAMPLES(1, 1, 1, 1);
    OK(scull_backward(model, NULL));
    EXACTLY(SCULL_GRADIENT, "w", 0x1p-26);
    OK(scull_step(model, NULL));
    EXACTLY(SCULL_WEIGHT, "w", -0x1p-26);
}

TEST(a_scale_that_is_far_too_high_comes_down) {
    product_graph(1, 1);
    NEW_MODEL(.precision = SCULL_F16, .rate = 1, .loss_scale = 0x1p24);
    for (int k = 0; k < 10; k++) STEP_ON(1);
    assert_true(result.loss_scale == 32768 && result.updates == 1);
    EXACTLY(SCULL_WEIGHT, "w", 0);
}

TEST(small_updates_add_up_in_the_master) {
    product_graph(256, 1);
    NEW_MODEL(.precision = SCULL_BF16, .rate = 1);
    for (int k = 0; k < 4; k++) STEP_ON(-1);
    EXACTLY(SCULL_WEIGHT, "w", 260);
}

TEST(a_bf16_parameter_has_a_master_too) {
    sample_graph(SCULL_BF16, 256);
    NEW_MODEL(.rate = 1);
    for (int k = 0; k < 4; k++) STEP_ON(-1);
    EXACTLY(SCULL_WEIGHT, "w", 260);
}

TEST(masters_last_across_a_resume) {
    product_graph(1, 1);
    NEW_MODEL(.precision = SCULL_BF16, .rate = 0x1p-10);
    STEP_ON(1);
    saved_run saved = save_run();
    NEW_MODEL(.precision = SCULL_BF16, .rate = 0x1p-10);
    load_run(saved);
    STEP_ON(1);
    STEP_ON(1);
    EXACTLY(SCULL_WEIGHT, "w", 0.9970703125);
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 0.99609375);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(f16_starts_with_a_loss_scale_and_the_others_with_none),
        ON_BOTH(the_scale_grows_after_good_steps_in_a_row),
        ON_BOTH(a_scale_that_only_grows_stops_at_the_cap),
        ON_BOTH(a_scale_that_only_shrinks_ends_in_an_error),
        ON_BOTH(with_no_scale_ten_skips_in_a_row_are_an_error),
        ON_BOTH(an_overflow_by_scaling_is_skipped),
        ON_BOTH(a_gradient_whose_square_overflows_is_still_finite),
        ON_BOTH(a_skipped_step_leaves_weights_statistics_state_and_schedule),
        ON_BOTH(an_overflow_in_one_micro_batch_skips_the_batch),
        ON_BOTH(precision_sets_the_operands_of_a_product),
        ON_BOTH(the_scale_keeps_a_gradient_that_f16_would_lose),
        ON_BOTH(a_scale_that_is_far_too_high_comes_down),
        ON_BOTH(small_updates_add_up_in_the_master),
        ON_BOTH(a_bf16_parameter_has_a_master_too),
        ON_BOTH(masters_last_across_a_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
