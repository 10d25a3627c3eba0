/* Optimizers, schedules and accumulation, against values worked out by hand. */
#include "step/optim/optim.h"
#include "support/fixture.h"
#include "support/networks.h"

TEST(sgd) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 0.5);
    STEP_ON(1, 5);
    EXACTLY(SCULL_WEIGHT, "w", -0.5);
    assert_true(result.loss == 3 && result.counted == 2 && result.grad_norm == 3);
    assert_true(result.step == 1 && result.updates == 1 && result.rate == 0.5 && !result.skipped);
    OK(scull_set_rate(model, 2));
    STEP_ON(1);
    EXACTLY(SCULL_WEIGHT, "w", -2.5);
}

TEST(a_rate_that_is_left_out_is_the_optimizers_default) {
    static const double rates[] = {
        [SCULL_SGD] = 0.01, [SCULL_ADAMW] = 0.001, [SCULL_ADAGRAD] = 0.01};
    sample_graph(SCULL_F32, 1);
    for (scull_optimizer optimizer = SCULL_SGD; optimizer <= SCULL_ADAGRAD; optimizer++) {
        NEW_MODEL(.optimizer = optimizer);
        STEP_ON(1);
        ABOUT(SCULL_WEIGHT, "w", 1 - rates[optimizer]);
        OK(scull_set_rate(model, 0));
        STEP_ON(1);
        ABOUT(SCULL_WEIGHT, "w", 1 - rates[optimizer]);
    }
}

TEST(the_optimizers_names_agree_with_their_table) {
    char names[256] = "";
    size_t length = 0;
    for (scull_optimizer i = SCULL_SGD; sc_optimizer_of(i); i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? "|" : "",
                                   sc_optimizer_of(i)->name);
    assert_string_equal(names, SC_OPTIMIZER_NAMES);
    assert_null(sc_optimizer_of((scull_optimizer)-1));
}

/* Two steps from w = 1, with the gradients 2 and -4. */
static void step_twice(scull_model_options options) {
    sample_graph(SCULL_F32, 1);
    OK(try_model(options));
    STEP_ON(2);
    STEP_ON(-4);
}

TEST(momentum) {
    step_twice(OPTIONS(.rate = 0.5, .momentum = 0.5)); /* the velocity is 2, then -3 */
    EXACTLY(SCULL_WEIGHT, "w", 1 - 0.5 * 2 + 0.5 * 3);
    step_twice(OPTIONS(.rate = 0.5, .momentum = 0.5, .nesterov = true));
    EXACTLY(SCULL_WEIGHT, "w", 1 - 0.5 * (2 + 1) + 0.5 * (4 + 1.5));
}

TEST(sgd_adds_decay_to_the_gradient) {
    step_twice(OPTIONS(.rate = 0.5, .momentum = 0.5, .weight_decay = 1)); /* w is -0.5 midway */
    EXACTLY(SCULL_WEIGHT, "w", -0.5 - 0.5 * (0.5 * 3 - 4.5));
}

TEST(adamw) {
    step_twice(OPTIONS(.optimizer = SCULL_ADAMW, .rate = 0.5));
    double mean = (0.9 * 0.2 - 0.4) / 0.19, square = (0.999 * 0.004 + 0.016) / 0.001999;
    ABOUT(SCULL_WEIGHT, "w", 0.5 - 0.5 * mean / sqrt(square));

    step_twice(OPTIONS(.optimizer = SCULL_ADAMW, .rate = 0.5, .betas = (double[]){0.5, 0.75},
                       .epsilon = 2, .weight_decay = 0.5));
    double midway = 0.75 - 0.5 * 2 / (2 + 2);
    ABOUT(SCULL_WEIGHT, "w", 0.75 * midway + 0.5 * (1.5 / 0.75) / (sqrt(4.75 / 0.4375) + 2));
}

TEST(adagrad) {
    step_twice(OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.5));
    ABOUT(SCULL_WEIGHT, "w", 0.5 + 0.5 * 4 / sqrt(20));
    step_twice(OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 2, .epsilon = 3, .weight_decay = 1));
    ABOUT(SCULL_WEIGHT, "w", 0 + 2 * 4 / (sqrt(9 + 16) + 3));
}

TEST(adam_adds_decay_to_the_gradient) {
    step_twice(OPTIONS(.optimizer = SCULL_ADAM, .rate = 0.5, .betas = (double[]){0.5, 0.75},
                       .weight_decay = 2)); /* the gradients are 4, then -3 */
    ABOUT(SCULL_WEIGHT, "w", 0.5 + 0.5 * (0.5 / 0.75) / sqrt(5.25 / 0.4375));
}

TEST(rmsprop) {
    step_twice(OPTIONS(.optimizer = SCULL_RMSPROP, .rate = 0.5, .alpha = 0.75));
    ABOUT(SCULL_WEIGHT, "w", 1 - 0.5 * 2 + 0.5 * 4 / sqrt(4.75));
    step_twice(OPTIONS(.optimizer = SCULL_RMSPROP, .rate = 0.5, .alpha = 0.75, .momentum = 0.5));
    ABOUT(SCULL_WEIGHT, "w", 1 - 0.5 * 2 - 0.5 * (1 - 4 / sqrt(4.75)));
    REFUSED(try_model(OPTIONS(.alpha = 0.5)), SCULL_ERR_USAGE, "sgd takes no alpha");
}

TEST(muon_takes_hidden_matrices_alone) {
    scull_value *x =
        scull_embedding(g, "table", constant(SCULL_I64, SHAPE(2), VALUES(0, 1)), 2, 2, NULL);
    scull_value *y = scull_linear(g, "head", scull_linear(g, "hidden", x, 2, true), 2, false);
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
    NEW_MODEL(.optimizer = SCULL_MUON, .rate = 1);
    const char *states[] = {"exp_avg/table.weight", "momentum/hidden.weight", "exp_avg/hidden.bias",
                            "exp_avg/head.weight"};
    for (int i = 0; i < COUNT(states); i++)
        assert_true(scull_find(model, SCULL_STATE, states[i]) >= 0);
    assert_int_equal(scull_find(model, SCULL_STATE, "exp_avg_sq/hidden.weight"), -1);

    /* On a diagonal matrix, the iterations act on each value by itself. */
    double moved[] = {0.6, -0.8};
    for (int i = 0; i < 10; i++) {
        double *s = &moved[i % 2], square = *s * *s;
        *s *= 3.4445 - 4.7750 * square + 2.0315 * square * square;
    }
    put(SCULL_WEIGHT, "hidden.weight", SHAPE(2, 2), VALUES(0, 0, 0, 0));
    put(SCULL_GRADIENT, "hidden.weight", SHAPE(2, 2), VALUES(3, 0, 0, -4));
    OK(scull_update(model, NULL));
    check_values(HERE, SCULL_WEIGHT, "hidden.weight", 1e-4,
                 VALUES(-0.2 * M_SQRT2 * moved[0], 0, 0, -0.2 * M_SQRT2 * moved[1]));
}

TEST(the_loss_weight_scales_gradients_alone) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1, .loss_weight = 0.25);
    STEP_ON(8);
    EXACTLY(SCULL_WEIGHT, "w", -1);
    assert_true(result.loss == 8);
}

/* Two weights, which start at 1 and have the gradients 3 and 4. */
static void two_weights(void) {
    new_graph();
    scull_value *one = scull_scalar(g, SCULL_F32, 1);
    scull_value *a = scull_mul(g, scull_parameter(g, "body.a", one), scull_scalar(g, SCULL_F32, 3));
    scull_value *b = scull_mul(g, scull_parameter(g, "head.b", one), scull_scalar(g, SCULL_F32, 4));
    scull_minimize(g, scull_add(g, a, b), NULL);
}

TEST(clipping_takes_the_norm_of_all_gradients) {
    two_weights();
    NEW_MODEL(.rate = 1, .clip_norm = 2.5);
    OK(scull_step(model, &result));
    assert_near(result.grad_norm, 5, 1e-6);
    ABOUT(SCULL_WEIGHT, "body.a", -0.5);
    ABOUT(SCULL_WEIGHT, "head.b", -1);
    NEW_MODEL(.rate = 1, .clip_norm = 6);
    OK(scull_step(model, &result));
    EXACTLY(SCULL_WEIGHT, "head.b", -3);
}

TEST(parameter_groups) {
    two_weights();
    scull_set_parameters(g, "body.*", SCULL_PARAMETER_RATE_FACTOR, 0.5);
    scull_set_parameters(g, "*.b", SCULL_PARAMETER_DECAY, 0);
    NEW_MODEL(.rate = 1, .weight_decay = 1);
    OK(scull_step(model, NULL));
    EXACTLY(SCULL_WEIGHT, "body.a", -1);
    EXACTLY(SCULL_WEIGHT, "head.b", -3);

    scull_set_parameters(g, "body.*", SCULL_PARAMETER_TRAINED, 0);
    NEW_MODEL(.rate = 1, .weight_decay = 1);
    OK(scull_step(model, &result));
    EXACTLY(SCULL_WEIGHT, "body.a", 1);
    assert_near(result.grad_norm, 4, 1e-6);
    assert_int_equal(scull_find(model, SCULL_GRADIENT, "body.a"), -1);
}

static void check_rates(scull_model_options options, int count, const double *rates) {
    sample_graph(SCULL_F32, 0);
    OK(try_model(options));
    double w = 0;
    for (int k = 0; k < count; k++) {
        STEP_ON(-1);
        assert_near(result.rate, rates[k], 1e-6);
        w += rates[k];
        ABOUT(SCULL_WEIGHT, "w", w);
    }
}

TEST(schedules) {
    check_rates(OPTIONS(.rate = 2), VALUES(2, 2));
    check_rates(OPTIONS(.rate = 2, .schedule = SCULL_LINEAR, .total_steps = 4),
                VALUES(2, 1.5, 1, 0.5, 0, 0));
    check_rates(OPTIONS(.rate = 2, .schedule = SCULL_COSINE, .total_steps = 3),
                VALUES(2, 1.5, 0.5, 0, 0));
    check_rates(OPTIONS(.rate = 3, .warmup_steps = 3), VALUES(1, 2, 3, 3));
    check_rates(OPTIONS(.rate = 2, .schedule = SCULL_COSINE, .total_steps = 5, .warmup_steps = 2),
                VALUES(1, 2, 2, 1.5, 0.5));
}

TEST(micro_batches_weigh_by_their_samples) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    SAMPLES(4);
    OK(scull_backward(model, &result));
    SAMPLES(0, 0, 0);
    OK(scull_accumulate(model, &result));
    EXACTLY(SCULL_GRADIENT, "w", 1);
    assert_true(result.loss == 1 && result.counted == 4);

    SAMPLES(10, IGNORED, IGNORED);
    OK(scull_backward(model, &result));
    SAMPLES(IGNORED);
    OK(scull_accumulate(model, &result));
    SAMPLES(1, 2, 3);
    OK(scull_accumulate(model, &result));
    ABOUT(SCULL_GRADIENT, "w", 4);
    OK(scull_update(model, &result));
    ABOUT(SCULL_WEIGHT, "w", -3);
    assert_true(result.counted == 4 && result.step == 1);
}

TEST(a_short_last_batch_has_its_own_mean) {
    sample_graph(SCULL_F32, 0);
    NEW_MODEL(.rate = 1);
    STEP_ON(0, 0, 0, 0);
    SAMPLES(2);
    OK(scull_accumulate(model, NULL)); /* with no batch open, it starts one */
    SAMPLES(6);
    OK(scull_accumulate(model, NULL));
    OK(scull_update(model, NULL));
    EXACTLY(SCULL_WEIGHT, "w", -4);
}

TEST(ignored_samples_do_not_count_in_a_whole_step) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    STEP_ON(10, IGNORED, IGNORED, 1, 2, 3);
    ABOUT(SCULL_WEIGHT, "w", -3);
    assert_true(result.counted == 4 && result.loss == 4);
    OK(scull_evaluate(model, &result));
    assert_int_equal(result.counted, 4);
    assert_near(result.loss, -12, 1e-5);
}

TEST(a_batch_with_every_label_ignored_makes_no_update) {
    scull_value *logits = scull_parameter(g, "logits", scull_full(g, SCULL_F32, SHAPE(2, 2), 1));
    scull_minimize(g, scull_cross_entropy(g, logits, scull_input(g, "y", SCULL_I64, SHAPE(2)), 1),
                   NULL);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 1, .weight_decay = 0.5);
    put(SCULL_INPUT, "y", SHAPE(2), VALUES(IGNORED, IGNORED));
    for (int i = 0; i < 12; i++) OK(scull_step(model, &result)); /* this is no divergence */
    assert_true(result.loss == 0 && result.counted == 0 && result.skipped && result.updates == 0);
    EXACTLY(SCULL_WEIGHT, "logits", 1, 1, 1, 1);
    put(SCULL_INPUT, "y", SHAPE(2), VALUES(IGNORED, 0));
    OK(scull_step(model, &result));
    assert_int_equal(result.counted, 1);
    assert_near(result.loss, M_LN2, 1e-6);
}

static snapshot train_network(scull_model_options options, bool in_parts) {
    OK(try_model(options));
    for (uint64_t step = 0; step < 3; step++) {
        feed(step, NETWORK_CLASSES);
        if (in_parts) OK(scull_backward(model, NULL));
        OK(in_parts ? scull_update(model, &result) : scull_step(model, &result));
    }
    snapshot s = weights_now(false);
    snapshot_add_number(&s, "loss", result.loss);
    snapshot_add_number(&s, "norm", result.grad_norm);
    return s;
}

TEST(backward_and_update_equal_a_step) {
    scull_model_options options =
        OPTIONS(.precision = SCULL_F64, .rate = 0.1, .momentum = 0.9, .clip_norm = 1);
    for (int i = 0; i < NETWORKS; i++) {
        new_graph();
        networks[i].build(g, 3);
        snapshot whole = train_network(options, false);
        assert_alike(train_network(options, true), whole, 1e-12);
    }
}

TEST(a_network_learns_its_batch) {
    networks[NETWORK_RESNET].build(g, 6);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.01);
    feed(1, NETWORK_CLASSES);
    OK(scull_step(model, &result));
    assert_true(result.loss > 1.5);
    for (int step = 0; step < 15; step++) OK(scull_step(model, &result));
    assert_true(result.loss < 0.75);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(sgd),
        ON_BOTH(a_rate_that_is_left_out_is_the_optimizers_default),
        cmocka_unit_test(the_optimizers_names_agree_with_their_table),
        ON_BOTH(momentum),
        ON_BOTH(sgd_adds_decay_to_the_gradient),
        ON_BOTH(adamw),
        ON_BOTH(adagrad),
        ON_BOTH(adam_adds_decay_to_the_gradient),
        ON_BOTH(rmsprop),
        ON_BOTH(muon_takes_hidden_matrices_alone),
        ON_BOTH(the_loss_weight_scales_gradients_alone),
        ON_BOTH(clipping_takes_the_norm_of_all_gradients),
        ON_BOTH(parameter_groups),
        ON_BOTH(schedules),
        ON_BOTH(micro_batches_weigh_by_their_samples),
        ON_BOTH(a_short_last_batch_has_its_own_mean),
        ON_BOTH(ignored_samples_do_not_count_in_a_whole_step),
        ON_BOTH(a_batch_with_every_label_ignored_makes_no_update),
        ON_BOTH(backward_and_update_equal_a_step),
        ON_DEVICE(a_network_learns_its_batch, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
