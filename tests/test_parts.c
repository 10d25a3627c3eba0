/* Several losses, several optimizers, and weights that follow another model's. */
#include "support/fixture.h"

/* The mean of w x, plus 10 times the mean of w x over the samples above 4. */
static void two_losses(void) {
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(scull_unknown(g, "batch")));
    scull_value *y = scull_mul(g, scull_parameter(g, "w", scull_scalar(g, SCULL_F32, 1)), x);
    scull_minimize(g, y, NULL);
    scull_add_loss(g, y, scull_less(g, scull_scalar(g, SCULL_F32, 4), x), 10);
    NEW_MODEL(.rate = 1);
}

TEST(each_loss_has_its_own_count) {
    two_losses();
    STEP_ON(1, 2, 5, 8);
    assert_near(result.loss, 4 + 65, 1e-6);
    assert_int_equal(result.counted, 6);
    ABOUT(SCULL_WEIGHT, "w", 1 - 69);
    STEP_ON(1, 3); /* the second has nothing to count */
    ABOUT(SCULL_WEIGHT, "w", 1 - 69 - 2);
}

TEST(micro_batches_are_counted_first) {
    two_losses();
    SAMPLES(1, 2, 5), OK(scull_backward(model, NULL));
    SAMPLES(8), REFUSED(scull_accumulate(model, NULL), SCULL_ERR_USAGE, "scull_count_losses");

    OK(scull_count_losses(model));
    SAMPLES(1, 2, 5), OK(scull_count_losses(model));
    OK(scull_backward(model, NULL));
    OK(scull_evaluate(model, &result));
    assert_near(result.loss, 8.0 / 3 + 50, 1e-5);
    SAMPLES(8), OK(scull_conclude(model, &result));
    assert_near(result.loss, 69, 2e-5);
    ABOUT(SCULL_WEIGHT, "w", 1 - 69);

    /* In equal proportions they need not be. */
    SAMPLES(1, 5), OK(scull_backward(model, NULL));
    SAMPLES(2, 4, 6, 12), OK(scull_conclude(model, NULL));
    ABOUT(SCULL_WEIGHT, "w", 1 - 69 - (5 + 10 * 23.0 / 3));
    STEP_ON(0, 6);
    ABOUT(SCULL_WEIGHT, "w", 1 - 69 - (5 + 10 * 23.0 / 3) - 63);
}

TEST(parts_train_their_own_weights_in_place) {
    scull_value *a = scull_parameter(g, "a.w", scull_scalar(g, SCULL_F32, 2));
    scull_value *b = scull_parameter(g, "b.w", scull_scalar(g, SCULL_F32, 3));
    scull_value *product = scull_mul(g, a, b), *opposite = scull_neg(g, product);
    NEW_MODEL(.seed = 0);
    scull_model *first, *second;
    OK(scull_part_new(model, "a.*", product, NULL, &OPTIONS(.rate = 1), &first));
    OK(scull_part_new(model, "b.*", opposite, NULL, &OPTIONS(.rate = 2, .momentum = 0.5), &second));
    OK(scull_step(first, NULL));
    OK(scull_step(second, NULL));
    EXACTLY(SCULL_WEIGHT, "a.w", -1);
    EXACTLY(SCULL_WEIGHT, "b.w", 1);
    assert_int_equal(scull_find(second, SCULL_STATE, "momentum/a.w"), -1);

    char saved[1024];
    size_t bytes;
    OK(scull_save(second, saved, sizeof saved, &bytes));
    put(SCULL_WEIGHT, "b.w", 0, NULL, VALUES(7));
    OK(scull_step(first, NULL));
    EXACTLY(SCULL_WEIGHT, "a.w", -8);
    OK(scull_load(second, saved, bytes));
    OK(scull_step(second, NULL));
    EXACTLY(SCULL_WEIGHT, "b.w", 1 - 2 * 1.5);

    REFUSED(scull_share_weights(model, first, NULL), SCULL_ERR_USAGE, "has parts");
    scull_model_free(first);
    REFUSED(scull_part_new(model, "c.*", product, NULL, NULL, &first), SCULL_ERR_USAGE, "'c.*'");
    REFUSED(scull_part_new(model, "a.*", scull_neg(g, a), NULL, NULL, &first), SCULL_ERR_USAGE,
            "before the model");
    scull_model_free(second);
}

/* The batch's statistics give 1 for the larger sample, and the running ones give 5. */
static scull_value *normalized(void) {
    new_graph();
    scull_value *x = constant(SCULL_F32, SHAPE(2, 1), VALUES(3, 5));
    scull_value *y = scull_max(g, scull_batch_norm(g, "norm", x, 0.5, 0), 0, NULL, false);
    y = scull_mul(g, y, scull_parameter(g, "other", scull_scalar(g, SCULL_F32, 1)));
    scull_minimize(g, y, NULL);
    return y;
}

TEST(a_batch_norms_mode_is_apart_from_freezing) {
    for (int trained = 0; trained < 2; trained++) {
        normalized();
        scull_set_parameters(g, "norm.*", SCULL_PARAMETER_TRAINED, trained);
        scull_set_parameters(g, "norm.*", SCULL_PARAMETER_BATCH_STATISTICS, !trained);
        NEW_MODEL(.rate = 1);
        OK(scull_step(model, &result));
        assert_near(result.loss, trained ? 5 : 1, 1e-6);
        ABOUT(SCULL_WEIGHT, "norm.running_mean", trained ? 0 : 2);
        ABOUT(SCULL_WEIGHT, "norm.weight", trained ? -4 : 1);
    }
    scull_value *y = normalized();
    scull_model *part;
    NEW_MODEL(.seed = 0);
    OK(scull_part_new(model, "other", y, NULL, NULL, &part));
    OK(scull_step(part, &result));
    assert_near(result.loss, 1, 1e-6);
    EXACTLY(SCULL_WEIGHT, "norm.running_mean", 0);
    scull_model_free(part);
}

TEST(weights_are_copied_and_averaged) {
    scull_parameter(g, "w", scull_full(g, SCULL_F32, SHAPE(2), 8));
    scull_statistic(g, "count", scull_scalar(g, SCULL_I64, 5));
    NEW_MODEL(.seed = 0);
    scull_model *source = model;
    NEW_MODEL(.seed = 0);
    put(SCULL_WEIGHT, "w", SHAPE(2), VALUES(0, 16));
    put(SCULL_WEIGHT, "count", 0, NULL, VALUES(1));
    OK(scull_average_weights(model, source, "w", 0.75));
    EXACTLY(SCULL_WEIGHT, "w", 2, 14);
    EXACTLY(SCULL_WEIGHT, "count", 1);
    OK(scull_average_weights(model, source, NULL, 0.5));
    EXACTLY(SCULL_WEIGHT, "w", 5, 11);
    EXACTLY(SCULL_WEIGHT, "count", 5);
    put(SCULL_WEIGHT, "w", SHAPE(2), VALUES(NAN, 1e30));
    OK(scull_average_weights(model, source, NULL, 0));
    EXACTLY(SCULL_WEIGHT, "w", 8, 8);
    REFUSED(scull_average_weights(model, source, NULL, 1.5), SCULL_ERR_USAGE, "from 0 to 1");
    OK(scull_share_weights(model, source, NULL));
    REFUSED(scull_average_weights(model, source, NULL, 0), SCULL_ERR_USAGE, "is shared");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(each_loss_has_its_own_count),
        ON_BOTH(micro_batches_are_counted_first),
        ON_BOTH(parts_train_their_own_weights_in_place),
        ON_BOTH(a_batch_norms_mode_is_apart_from_freezing),
        ON_BOTH(weights_are_copied_and_averaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
