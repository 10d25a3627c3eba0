/* The model's tensors, its plans, and saving and loading it. */
#include "support/fixture.h"
#include "support/networks.h"

#include <stdlib.h>

static scull_tensor_info describe(scull_role role, const char *name) {
    scull_tensor_info info = {.size = sizeof info};
    OK(scull_describe(model, role, scull_find(model, role, name), &info));
    assert_string_equal(info.name, name);
    return info;
}

TEST(tensors_are_listed_by_role) {
    networks[NETWORK_RESNET].build(g, scull_unknown(g, "batch"));
    scull_set_parameters(g, "stem.*", SCULL_PARAMETER_TRAINED, 0);
    NEW_MODEL(.seed = 0);
    assert_int_equal(scull_count(model, SCULL_INPUT), 2);
    assert_int_equal(scull_count(model, SCULL_OUTPUT), 1);
    assert_int_equal(scull_count(model, SCULL_WEIGHT), 4 * 5 + 2);
    assert_int_equal(scull_count(model, SCULL_GRADIENT), 4 * 3 + 2 - 1);
    assert_int_equal(scull_find(model, SCULL_WEIGHT, "input"), -1);

    scull_tensor_info info = describe(SCULL_INPUT, "input");
    assert_true(info.dtype == SCULL_F32 && info.rank == 4 && info.shape[0] == -1);
    info = describe(SCULL_WEIGHT, "a.weight");
    assert_memory_equal(info.shape, ((int64_t[]){24, 16, 3, 3}), 4 * sizeof(int64_t));
    assert_true(info.is_parameter && info.is_trained);
    info = describe(SCULL_WEIGHT, "stem.weight");
    assert_true(info.is_parameter && !info.is_trained);
    assert_false(describe(SCULL_WEIGHT, "a_norm.running_var").is_parameter);
}

TEST(reads_and_writes_follow_strides_and_convert) {
    scull_output(g, "y", scull_input(g, "x", SCULL_F32, SHAPE(2, 3)));
    NEW_MODEL(.seed = 0);
    int32_t columns[] = {-1, 1, 4, 2, 5, 3, 6};
    scull_tensor from = {.data = columns,
                         .rank = 2,
                         .dtype = SCULL_I32,
                         .shape = (int64_t[]){2, 3},
                         .strides = (int64_t[]){1, 2},
                         .byte_offset = sizeof(int32_t)};
    OK(scull_write(model, SCULL_INPUT, "x", &from));
    columns[1] = 0; /* the model has a copy */
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 1, 2, 3, 4, 5, 6);

    double mirrored[8] = {0};
    scull_tensor to = {.data = &mirrored[2],
                       .rank = 2,
                       .dtype = SCULL_F64,
                       .shape = from.shape,
                       .strides = (int64_t[]){4, -1}};
    OK(scull_read(model, SCULL_OUTPUT, "y", &to));
    assert_memory_equal(mirrored, ((double[]){3, 2, 1, 0, 6, 5, 4, 0}), sizeof mirrored);
}

TEST(a_program_can_run_its_own_update) {
    sample_graph(SCULL_F32, 3);
    scull_want_gradient(g, scull_lookup(g, "x"));
    NEW_MODEL(.rate = 0.5);
    SAMPLES(1, 7);
    OK(scull_backward(model, &result));
    EXACTLY(SCULL_OUTPUT, "losses", 3, 21);
    EXACTLY(SCULL_GRADIENT, "w", 4);
    EXACTLY(SCULL_GRADIENT, "x", 1.5, 1.5);
    EXACTLY(SCULL_WEIGHT, "w", 3);

    put(SCULL_WEIGHT, "w", NOTHING, VALUES(10));
    OK(scull_backward(model, &result));
    assert_true(result.loss == 40);
    put(SCULL_GRADIENT, "w", NOTHING, VALUES(-2));
    OK(scull_update(model, &result));
    EXACTLY(SCULL_WEIGHT, "w", 11);
    assert_true(result.grad_norm == 2);
}

TEST(evaluating_between_backward_and_update_disturbs_nothing) {
    networks[NETWORK_RESNET].build(g, 2);
    snapshot runs[2];
    for (int evaluating = 0; evaluating < 2; evaluating++) {
        NEW_MODEL(.rate = 0.1);
        feed(1, NETWORK_CLASSES);
        OK(scull_backward(model, NULL));
        feed(2, NETWORK_CLASSES);
        if (evaluating) OK(scull_evaluate(model, NULL));
        OK(scull_update(model, &result));
        runs[evaluating] = weights_now(true);
        snapshot_add_number(&runs[evaluating], "loss", result.loss);
    }
    assert_alike(runs[1], runs[0], 0);
}

TEST(forward_needs_only_the_inputs_of_the_outputs) {
    networks[NETWORK_TABLE].build(g, scull_unknown(g, "batch"));
    NEW_MODEL(.seed = 0);
    put(SCULL_INPUT, "input", SHAPE(1, 5), VALUES(0, 1, 2, 3, 4));
    OK(scull_forward(model));
    assert_int_equal(describe(SCULL_OUTPUT, "logits").shape[0], 1);
    REFUSED(scull_evaluate(model, NULL), SCULL_ERR_USAGE, "target");
}

TEST(weights_follow_the_seed_and_the_name_alone) {
    array drawn[3];
    for (int i = 0; i < 3; i++, new_graph()) {
        scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(1, 8));
        if (i == 1) scull_output(g, "other", scull_linear(g, "other", x, 8, true));
        scull_output(g, "y", scull_linear(g, "layer", x, 8, true));
        NEW_MODEL(.seed = i == 2 ? (uint64_t)1 << 32 : 0);
        drawn[i] = get(SCULL_WEIGHT, "layer.weight");
    }
    assert_memory_equal(drawn[0].values, drawn[1].values, 64 * sizeof(double));
    assert_memory_not_equal(drawn[0].values, drawn[2].values, 64 * sizeof(double));
    for (int i = 0; i < 3; i++) free(drawn[i].values);
}

TEST(plans_are_right_for_more_shapes_than_are_cached) {
    enum { LONGEST = 150 };
    double x[LONGEST], w = 0;
    for (int i = 0; i < LONGEST; i++) x[i] = 2 * i + 1; /* the mean of the first n is n */
    sample_graph(SCULL_F64, w);
    NEW_MODEL(.rate = 1);
    test_rng rng = {1};
    for (int step = 0; step < 400; step++) {
        int n = 1 + rng_below(&rng, step % 2 ? 3 : LONGEST);
        put(SCULL_INPUT, "x", SHAPE(n), n, x);
        OK(step % 3 ? scull_step(model, &result) : scull_evaluate(model, &result));
        assert_int_equal(result.counted, n);
        assert_near(result.loss, w * n, 1e-6);
        if (step % 3) w -= n;
    }
}

static scull_plan_info plan_for(uint32_t flags, int64_t batch) {
    NEW_MODEL(.flags = flags, .rate = 0.1, .momentum = 0.9);
    int64_t shape[] = {batch, 301};
    OK(scull_write(model, SCULL_INPUT, "input",
                   &(scull_tensor){.rank = 2, .dtype = SCULL_F32, .shape = shape}));
    OK(scull_write(model, SCULL_INPUT, "target",
                   &(scull_tensor){.rank = 1, .dtype = SCULL_I64, .shape = shape}));
    scull_plan_info info = {.size = sizeof info};
    OK(scull_compile(model, SCULL_PLAN_STEP, &info));
    return info;
}

TEST(optimizing_saves_kernels_and_memory) {
    networks[NETWORK_MLP].build(g, scull_unknown(g, "batch"));
    assert_mentions(scull_graph_text(g), "first.weight");
    scull_plan_info plain = plan_for(SCULL_NO_OPTIMIZATION, 1000), fused = plan_for(0, 1000);
    assert_mentions(fused.text, "matmul");
    assert_in_range(fused.kernels, 1, plain.kernels / 2);
    assert_in_range(fused.arena_bytes, 1000 * 131 * 4, plain.arena_bytes * 2 / 3);
    /* A plan far beyond any memory can still be looked at. */
    assert_true(plan_for(0, (int64_t)1 << 33).tensor_bytes > (int64_t)301 * 4 << 33);
}

static void steps(uint64_t first, uint64_t end) {
    for (uint64_t step = first; step < end; step++) {
        feed(step, NETWORK_CLASSES);
        OK(scull_step(model, &result));
    }
}

TEST(a_resumed_run_has_the_same_bits) {
    const scull_model_options options[NETWORKS] = {
        OPTIONS(.precision = SCULL_F16, .rate = 0.1, .momentum = 0.9, .loss_scale = 64,
                .loss_scale_every = 2),
        OPTIONS(.optimizer = SCULL_ADAMW, .rate = 0.01, .schedule = SCULL_COSINE, .total_steps = 6),
        OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.1, .warmup_steps = 5)};
    for (int i = 0; i < NETWORKS; i++, new_graph()) {
        networks[i].build(g, 2);
        OK(try_model(options[i]));
        steps(0, 3);
        saved_run saved = save_run();
        steps(3, 6);
        snapshot unbroken = weights_now(true);
        OK(try_model(options[i]));
        load_run(saved);
        steps(3, 6);
        assert_int_equal(result.step, 6);
        assert_alike(weights_now(true), unbroken, 0);
    }
}

TEST(a_load_that_fails_changes_nothing) {
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1, .momentum = 0.5);
    STEP_ON(1);
    saved_run saved = save_run();
    size_t needed = 0;
    REFUSED(scull_save(model, saved.bytes, saved.size - 1, &needed), SCULL_ERR_USAGE, "bytes");
    assert_int_equal(needed, saved.size);
    OK(scull_save(model, saved.bytes, saved.size, &needed));

    STEP_ON(2);
    snapshot before = weights_now(true);
    for (size_t size = 0; size < saved.size; size++) {
        char *cut = test_alloc(size, 1); /* so that a sanitizer sees a read past its end */
        memcpy(cut, saved.bytes, size);
        REFUSED(scull_load(model, cut, size), SCULL_ERR_DATA, "load");
        free(cut);
    }
    assert_alike(weights_now(true), before, 0);

    new_graph();
    networks[NETWORK_TABLE].build(g, 1);
    NEW_MODEL(.rate = 1, .momentum = 0.5);
    before = weights_now(true);
    assert_int_not_equal(scull_load(model, saved.bytes, saved.size), SCULL_OK);
    assert_alike(weights_now(true), before, 0);
    free(saved.bytes);
}

/* As docs/reference/library.md gives them. Every later Scull must load these bytes. */
TEST(version_1_loads_and_a_newer_one_is_refused) {
    static const struct {
        const char *name;
        scull_dtype dtype;
        double value;
    } tensors[] = {{"w", SCULL_F64, 0.25},       {"step", SCULL_I64, 7},
                   {"updates", SCULL_I64, 6},    {"loss_scale", SCULL_F64, 1},
                   {"good_steps", SCULL_I64, 0}, {"bad_steps", SCULL_I64, 0}};
    char bytes[1024] = "SCULLMEM", *at = bytes + 8;
    at = mempcpy(at, (int64_t[]){1, COUNT(tensors)}, 16);
    for (int i = 0; i < COUNT(tensors); i++) {
        size_t length = strlen(tensors[i].name);
        int64_t record[12] = {i ? SCULL_STATE : SCULL_WEIGHT,
                              tensors[i].dtype, [11] = (int64_t)length};
        int64_t whole = (int64_t)tensors[i].value;
        at = mempcpy(mempcpy(at, record, sizeof record), tensors[i].name, length);
        at = mempcpy(at, tensors[i].dtype == SCULL_I64 ? (const void *)&whole : &tensors[i].value,
                     8);
    }
    uint64_t hash = 14695981039346656037u;
    for (const char *c = bytes; c < at; c++) hash = (hash ^ (uint8_t)*c) * 1099511628211u;
    at = mempcpy(at, &hash, sizeof hash);

    sample_graph(SCULL_F64, 1);
    NEW_MODEL(.rate = 1);
    OK(scull_load(model, bytes, (size_t)(at - bytes)));
    STEP_ON(2);
    assert_true(result.step == 8 && result.updates == 7 && result.loss == 0.5);
    bytes[8] = 2;
    REFUSED(scull_load(model, bytes, (size_t)(at - bytes)), SCULL_ERR_UNSUPPORTED, "version is 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(tensors_are_listed_by_role),
        ON_BOTH(reads_and_writes_follow_strides_and_convert),
        ON_BOTH(a_program_can_run_its_own_update),
        ON_BOTH(evaluating_between_backward_and_update_disturbs_nothing),
        ON_BOTH(forward_needs_only_the_inputs_of_the_outputs),
        ON_BOTH(weights_follow_the_seed_and_the_name_alone),
        ON_BOTH(plans_are_right_for_more_shapes_than_are_cached),
        ON_DEVICE(optimizing_saves_kernels_and_memory, "cpu"),
        ON_BOTH(a_resumed_run_has_the_same_bits),
        ON_BOTH(a_load_that_fails_changes_nothing),
        ON_DEVICE(version_1_loads_and_a_newer_one_is_refused, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
