/* Dropout in a graph: its modes, its rate, and what its mask depends on. */
#include "base/random.h"
#include "support/fixture.h"

#include <stdlib.h>

#define MODE(name) (&(scull_dropout_options){.size = sizeof(scull_dropout_options), .mode = (name)})

/* y = dropout(x), under the loss sum(y). */
static void drop(scull_value *x, double p, const scull_dropout_options *options) {
    scull_value *y = scull_dropout(g, "drop", scull_parameter(g, "x", x), p, NULL, options);
    scull_output(g, "y", y);
    scull_minimize(g, scull_sum(g, scull_cast(g, y, SCULL_F32), 0, NULL, false), NULL);
    NEW_MODEL(.seed = 5);
    OK(scull_backward(model, NULL));
    new_graph();
}

static scull_value *ones(scull_dtype dtype, int64_t count) {
    return scull_full(g, dtype, SHAPE(count), 1);
}

static int count_equal(scull_role role, const char *name, double value) {
    array a = get(role, name);
    int count = 0;
    for (int64_t i = 0; i < a.count; i++) count += a.values[i] == value;
    free(a.values);
    return count;
}

/* Frees both. */
static int agreements(array a, array b) {
    int count = 0;
    for (int64_t i = 0; i < a.count; i++) count += a.values[i] == b.values[i];
    free(a.values);
    free(b.values);
    return count;
}

TEST(a_rate_of_1_drops_all) {
    drop(constant(SCULL_F32, SHAPE(3), VALUES(1, -2, 3)), 1, NULL);
    EXACTLY(SCULL_OUTPUT, "y", 0, 0, 0);
    EXACTLY(SCULL_GRADIENT, "x", 0, 0, 0);
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 1, -2, 3);
}

TEST(the_modes_scale_in_training_or_in_evaluation) {
    const char *modes[] = {"upscale_in_train", "downscale_in_infer", "downgrade_in_infer"};
    for (int i = 0; i < COUNT(modes); i++) {
        drop(ones(SCULL_F32, 4096), 0.75, MODE(modes[i]));
        int kept = count_equal(SCULL_OUTPUT, "y", i ? 1 : 4);
        assert_in_range(kept, 1024 - 140, 1024 + 140);
        assert_int_equal(count_equal(SCULL_OUTPUT, "y", 0), 4096 - kept);
        assert_int_equal(agreements(get(SCULL_OUTPUT, "y"), get(SCULL_GRADIENT, "x")), 4096);
        OK(scull_forward(model));
        assert_int_equal(count_equal(SCULL_OUTPUT, "y", i ? 0.25 : 1), 4096);
    }
}

TEST(small_rates_are_honoured_in_bf16) {
    drop(ones(SCULL_BF16, 1 << 20), 0, NULL);
    assert_int_equal(count_equal(SCULL_OUTPUT, "y", 0), 0);
    drop(ones(SCULL_BF16, 1 << 20), 0x1p-10, NULL);
    assert_in_range(count_equal(SCULL_OUTPUT, "y", 0), 864, 1184);
}

TEST(bad_rates_modes_and_names_are_refused) {
    const double rates[] = {-0.1, NAN, 1.5};
    const char *texts[] = {"-0.1", "nan", "1.5"};
    for (int i = 0; i < COUNT(rates); i++, new_graph()) {
        scull_dropout(g, "drop", ones(SCULL_F32, 3), rates[i], NULL, NULL);
        REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "dropout", texts[i]);
    }
    scull_dropout(g, "drop", ones(SCULL_F32, 3), 0.5, NULL, MODE("sideways"));
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "sideways", "upscale_in_train");
}

TEST(the_mask_is_the_documented_philox_stream) {
    drop(scull_full(g, SCULL_F32, SHAPE(3, 7), 1), 0.5, NULL);
    OK(scull_set_rate(model, 0));
    for (uint32_t step = 0; step < 3; step++) {
        double wanted[21];
        for (uint64_t i = 0; i < 21; i++)
            wanted[i] = sc_random_bits(5, i, step, sc_stream_of("drop")) < 32768 ? 0 : 2;
        OK(scull_backward(model, NULL));
        check_values(HERE, SCULL_OUTPUT, "y", 0, 21, wanted);
        OK(scull_update(model, NULL));
    }
}

TEST(masks_differ_by_name_and_by_seed) {
    scull_value *x = scull_parameter(g, "x", ones(SCULL_F32, 4096));
    scull_value *seed = scull_input(g, "seed", SCULL_I64, NOTHING);
    scull_output(g, "a", scull_dropout(g, "a", x, 0.5, NULL, NULL));
    scull_output(g, "b", scull_dropout(g, "b", x, 0.5, NULL, NULL));
    scull_output(g, "c", scull_dropout(g, "c", x, 0.5, seed, NULL));
    scull_minimize(g, x, NULL);
    array a[2], c[3];
    for (int i = 0; i < 3; i++) {
        NEW_MODEL(.seed = (uint64_t)i);
        put(SCULL_INPUT, "seed", NOTHING, VALUES(i < 2 ? 7 : 8));
        OK(scull_backward(model, NULL));
        if (i < 2) a[i] = get(SCULL_OUTPUT, "a");
        c[i] = get(SCULL_OUTPUT, "c");
    }
    assert_in_range(agreements(get(SCULL_OUTPUT, "a"), get(SCULL_OUTPUT, "b")), 1888, 2208);
    assert_in_range(agreements(a[0], a[1]), 1888, 2208);
    assert_memory_equal(c[0].values, c[1].values, 4096 * sizeof(double));
    assert_in_range(agreements(c[1], c[2]), 1888, 2208);
    free(c[0].values);
}

TEST(a_mask_varies_only_along_its_axes) {
    scull_dropout_options by_row = {sizeof by_row, NULL, (int32_t[]){0}, 1};
    drop(scull_full(g, SCULL_F32, SHAPE(64, 3), 1), 0.5, &by_row);
    assert_in_range(count_equal(SCULL_OUTPUT, "y", 0), 3 * 12, 3 * 52);
    array y = get(SCULL_OUTPUT, "y");
    for (int i = 0; i < y.count; i++) assert_true(y.values[i] == y.values[i - i % 3]);
    free(y.values);
}

TEST(splitting_a_batch_keeps_its_masks) {
    int64_t shape[] = {scull_unknown(g, "samples"), 37};
    scull_value *w = scull_parameter(g, "w", ones(SCULL_F32, 37));
    scull_value *y = scull_mul(g, scull_input(g, "x", SCULL_F32, 2, shape), w);
    scull_minimize(g, scull_dropout(g, "drop", y, 0.5, NULL, NULL), NULL);
    NEW_MODEL(.seed = 1);
    double x[5 * 37];
    for (int i = 0; i < COUNT(x); i++) x[i] = i;
    put(SCULL_INPUT, "x", SHAPE(5, 37), 5 * 37, x);
    OK(scull_backward(model, NULL));
    array whole = get(SCULL_GRADIENT, "w");
    put(SCULL_INPUT, "x", SHAPE(2, 37), 2 * 37, x);
    OK(scull_backward(model, NULL));
    put(SCULL_INPUT, "x", SHAPE(3, 37), 3 * 37, &x[74]);
    OK(scull_accumulate(model, NULL));
    check_values(HERE, SCULL_GRADIENT, "w", 1e-6, 37, whole.values);
    free(whole.values);

    /* The next whole batch starts from its own first sample again. */
    OK(scull_update(model, NULL));
    saved_run after_parts = save_run();
    OK(scull_step(model, &result));
    double loss = result.loss;
    load_run(after_parts);
    OK(scull_step(model, &result));
    assert_near(result.loss, loss, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_rate_of_1_drops_all),
        ON_BOTH(the_modes_scale_in_training_or_in_evaluation),
        ON_DEVICE(small_rates_are_honoured_in_bf16, "cpu"),
        ON_BOTH(bad_rates_modes_and_names_are_refused),
        ON_BOTH(the_mask_is_the_documented_philox_stream),
        ON_BOTH(masks_differ_by_name_and_by_seed),
        ON_BOTH(a_mask_varies_only_along_its_axes),
        ON_BOTH(splitting_a_batch_keeps_its_masks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
