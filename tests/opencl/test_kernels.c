/* The generated kernels in the forms that a GPU gets, at sizes that the case table lacks, against
 * the CPU. An argument selects tests. Without one, those named "long ..." are left out. */
#include "support/fixture.h"
#include "support/random_graph.h"

#include <inttypes.h>
#include <stdlib.h>

#ifndef DEVICE
#define DEVICE "opencl"
#endif

static scull_context *cpu;

/* The prior state is the limits. */
static int setup(void **state) {
    setenv("SCULL_OPENCL_LIMITS", *state, 1);
    scull_options options = {sizeof options, DEVICE, .no_fallback = true};
    OK(scull_open(&options, &context));
    cpu = open_device("cpu", 1);
    new_graph();
    return 0;
}

static int teardown(void **state) {
    scull_close(cpu);
    return fixture_teardown(state);
}

/* Makes a model, runs it, and adds what it shows to the snapshot. */
typedef void scenario(trial *t, snapshot *s);

static snapshot play(scenario *run, scull_context *device) {
    report r = {0};
    snapshot s = {0};
    trial t = {device, NULL, &r};
    run(&t, &s);
    scull_model_free(t.model);
    assert_passed(&r);
    return s;
}

static void assert_follows_the_cpu(scenario *run, double tolerance) {
    assert_alike(play(run, context), play(run, cpu), tolerance);
    assert_alike(play(run, context), play(run, context), 0);
}

static void start(trial *t, scull_graph *graph, scull_model_options options, int64_t id_limit) {
    (void)TRY(t, scull_model_new(graph, &options, &t->model));
    scull_graph_free(graph);
    trial_feed(t, &(test_rng){1}, id_limit);
}

/* ---- Dropout ---- */

static scull_tensor view_of(void *data, scull_dtype dtype, const int64_t *shape) {
    return (scull_tensor){.data = data, .rank = 2, .dtype = dtype, .shape = shape};
}

/* Rows of odd length start at every place in a block of eight draws, and at every alignment. */
TEST(dropout_masks_equal_the_cpus) {
    enum { ROWS = 24, COLUMNS = 1001 };
    static uint8_t masks[2][ROWS * COLUMNS];
    static float values[2][ROWS * COLUMNS];
    const int64_t shape[] = {ROWS, COLUMNS};
    for (int64_t first_sample = 0; first_sample < 10; first_sample++) {
        for (int side = 0; side < 2; side++) {
            scull_context *device = side ? context : cpu;
            scull_tensor *room, *mask, host = view_of(values[side], SCULL_F32, shape);
            scull_tensor host_mask = view_of(masks[side], SCULL_U8, shape);
            OK(scull_tensor_new(device, SCULL_F32, SHAPE(ROWS + 1, COLUMNS), &room));
            OK(scull_tensor_new(device, SCULL_U8, 2, shape, &mask));
            scull_tensor x = *room;
            x.shape = shape, x.byte_offset = (uint64_t)first_sample * sizeof(float);
            for (int i = 0; i < ROWS * COLUMNS; i++) values[side][i] = (float)i;
            scull_dropout_call call = {sizeof call,
                                       0.3,
                                       .step = 7,
                                       .mask = mask,
                                       .first_item = first_sample + (first_sample / 8 << 33),
                                       .seed = &(uint64_t){0x0123456789abcdef}};
            OK(scull_tensor_copy(device, &x, &host));
            OK(scull_tensor_dropout(device, &x, &x, &call));
            OK(scull_tensor_copy(device, &host, &x));
            OK(scull_tensor_copy(device, &host_mask, mask));
            scull_tensor_free(device, room);
            scull_tensor_free(device, mask);
        }
        assert_non_null(memchr(masks[1], 0, COLUMNS));
        assert_memory_equal(masks[0], masks[1], sizeof *masks);
        assert_memory_equal(values[0], values[1], sizeof *values);
    }
}

/* ---- Reductions ---- */

static void reduce_every_way(trial *t, snapshot *s) {
    static const struct {
        int64_t shape[3];
        int32_t axis_count, axes[3];
        scull_dtype dtype;
    } ways[] = {{{1, 1, 300007}, 3, {0, 1, 2}, SCULL_F32}, {{3, 1, 70001}, 1, {2}, SCULL_F32},
                {{5, 400, 10}, 1, {2}, SCULL_F32},         {{1, 9001, 77}, 1, {1}, SCULL_F32},
                {{300, 7, 64}, 2, {0, 2}, SCULL_F32},      {{3, 5000, 16}, 1, {1}, SCULL_U8},
                {{1, 33, 5}, 1, {1}, SCULL_F32},           {{1, 5, 33}, 1, {2}, SCULL_F32}};
    scull_graph *graph = scull_graph_new(t->context);
    for (int i = 0; i < COUNT(ways); i++) {
        char name[] = {'x', (char)('0' + i), 0};
        scull_value *x = scull_input(graph, name, ways[i].dtype, 3, ways[i].shape);
        x = scull_cast(graph, x, SCULL_F32);
        *name = 's';
        scull_output(
            graph, name,
            scull_sum(graph, scull_abs(graph, x), ways[i].axis_count, ways[i].axes, false));
        *name = 'm';
        scull_output(graph, name, scull_min(graph, x, ways[i].axis_count, ways[i].axes, false));
    }
    start(t, graph, OPTIONS(), 200);
    if (TRY(t, scull_forward(t->model))) snapshot_take(s, t, SCULL_OUTPUT);
}

TEST(reductions_agree_and_repeat) { assert_follows_the_cpu(reduce_every_way, 1e-6); }

TEST(indexes_reach_past_32_bits) {
    const int64_t count = ((int64_t)1 << 32) + 5;
    scull_value *x =
        scull_maximum(g, scull_input(g, "x", SCULL_I64, SHAPE(1)), scull_iota(g, count));
    scull_output(g, "y", scull_max(g, x, 0, NULL, false));
    NEW_MODEL();
    put(SCULL_INPUT, "x", SHAPE(1), VALUES(3));
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", (double)(count - 1));
}

/* ---- Lists ---- */

static void update_many_tensors(trial *t, snapshot *s) {
    scull_graph *graph = scull_graph_new(t->context);
    scull_value *loss = scull_scalar(graph, SCULL_F32, 0);
    for (int i = 0; i < 11; i++) {
        char name[] = {'w', (char)('a' + i), 0};
        int64_t count = i % 2 ? 100 * i + 1 : 17000 + 9001 * i;
        scull_value *w =
            scull_parameter(graph, name, scull_uniform(graph, name, SCULL_F32, 1, &count, 1, 2));
        loss = scull_add(graph, loss, scull_sum(graph, scull_mul(graph, w, w), 0, NULL, false));
    }
    scull_minimize(graph, loss, NULL);
    start(t, graph, OPTIONS(.optimizer = SCULL_ADAMW, .rate = 0.1), 1);
    for (int step = 0; step < 2; step++) {
        scull_result outcome = {.size = sizeof outcome};
        (void)TRY(t, scull_accumulate(t->model, NULL));
        (void)TRY(t, scull_update(t->model, &outcome));
        snapshot_add_number(s, "norm", outcome.grad_norm);
    }
    snapshot_take(s, t, SCULL_WEIGHT);
}

TEST(lists_update_every_tensor) { assert_follows_the_cpu(update_many_tensors, 1e-5); }

/* ---- Sparse rows ---- */

enum { IDS = 400000, HEIGHT = 50000 };

/* One in sixteen is 0, and most rows come a few times or never. */
static double skewed_id(test_rng *rng) {
    double share = (double)rng_below(rng, 1 << 20) / (1 << 20);
    return floor(pow(HEIGHT, share) - 1);
}

/* Small whole numbers add exactly in any order, so one lost or doubled row shows. */
static void train_a_table(trial *t, snapshot *s) {
    scull_graph *graph = scull_graph_new(t->context);
    scull_value *table =
        scull_parameter(graph, "table", scull_full(graph, SCULL_F32, SHAPE(HEIGHT, 2), 1));
    scull_value *rows =
        scull_gather(graph, table, scull_input(graph, "ids", SCULL_I64, SHAPE(IDS)), 0);
    scull_value *weights =
        scull_cast(graph, scull_input(graph, "weights", SCULL_I64, SHAPE(IDS, 2)), SCULL_F32);
    scull_minimize(graph, scull_sum(graph, scull_mul(graph, rows, weights), 0, NULL, false), NULL);
    start(t, graph, OPTIONS(.rate = 1), 9);
    array ids = array_new("ids", SCULL_I64, SHAPE(IDS));
    test_rng rng = {2};
    for (int i = 0; i < IDS; i++) ids.values[i] = skewed_id(&rng);
    sc_trial_write(t, SCULL_INPUT, &ids);
    free(ids.values);
    if (TRY(t, scull_step(t->model, NULL))) snapshot_take(s, t, SCULL_WEIGHT);
}

TEST(many_skewed_ids_add_exactly) {
    assert_alike(play(train_a_table, context), play(train_a_table, cpu), 0);
}

/* About 30 terms for each row, which round otherwise in another order. */
static void add_in_order(trial *t, snapshot *s) {
    scull_graph *graph = scull_graph_new(t->context);
    scull_value *ids = scull_input(graph, "ids", SCULL_I64, SHAPE(3000));
    scull_value *values = scull_input(graph, "values", SCULL_F32, SHAPE(2, 3000, 32));
    scull_value *table = scull_input(graph, "table", SCULL_F32, SHAPE(2, 100, 32));
    scull_output(graph, "y", scull_scatter_add(graph, table, ids, values, 1));
    start(t, graph, OPTIONS(), 100);
    if (TRY(t, scull_forward(t->model))) snapshot_take(s, t, SCULL_OUTPUT);
}

TEST(rows_add_in_the_ids_order) { assert_follows_the_cpu(add_in_order, 0); }

/* ---- Products ---- */

/* Whole tiles at an offset, with an operand that the batch shares: CLBlast's way for large products
 * reads the wrong memory for these. */
static void multiply_at_an_offset(trial *t, snapshot *s) {
    scull_graph *graph = scull_graph_new(t->context);
    scull_value *a = scull_input(graph, "a", SCULL_F32, SHAPE(3, 1024, 1024));
    scull_value *b = scull_input(graph, "b", SCULL_F32, SHAPE(3, 1024, 1024));
    a = scull_transpose(graph, scull_slice(graph, a, 0, 2, 3, 1), 1, 2);
    scull_output(graph, "y", scull_matmul(graph, a, scull_slice(graph, b, 0, 1, 3, 1)));
    start(t, graph, OPTIONS(), 1);
    if (TRY(t, scull_forward(t->model))) snapshot_take(s, t, SCULL_OUTPUT);
}

TEST(large_products_heed_offsets) {
    assert_alike(play(multiply_at_an_offset, context), play(multiply_at_an_offset, cpu), 1e-5);
}

/* ---- Random graphs, in f64 so that no kink tells the devices apart ---- */

TEST(random_graphs_train_alike) {
    uint64_t first = number_in_environment("SCULL_TEST_SEED", 0);
    for (uint64_t seed = first; seed < first + number_in_environment("SCULL_TEST_GRAPHS", 4);
         seed++) {
        random_run run = {.graph_seed = seed, .data_seed = seed, .precision = SCULL_F64};
        report r = {0};
        snapshot got = random_graph_train(context, &run, &r);
        report_during(&r, "graph %" PRIu64, seed);
        assert_passed(&r);
        snapshot wanted = random_graph_train(cpu, &run, &r);
        snapshot_compare(&got, &wanted, 1e-10, &r);
        snapshot_free(&got), snapshot_free(&wanted);
        report_during(&r, "graph %" PRIu64, seed);
        assert_passed(&r);
    }
}

#define WITH(prefix, name, limits)                                                                 \
    { prefix #name " with " limits, name, setup, teardown, limits }

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        WITH("", dropout_masks_equal_the_cpus, "cpu=0"),
        WITH("", reductions_agree_and_repeat, "cpu=0"),
        WITH("", lists_update_every_tensor, "cpu=0"),
        WITH("", many_skewed_ids_add_exactly, "cpu=0"),
        WITH("", rows_add_in_the_ids_order, "cpu=0"),
        WITH("long ", reductions_agree_and_repeat, "cpu=0,group=8"),
        WITH("long ", indexes_reach_past_32_bits, "cpu=0"),
        WITH("long ", large_products_heed_offsets, "cpu=0"),
        WITH("long ", random_graphs_train_alike, "cpu=0,small=0,group=32")};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    if (argc < 2) cmocka_set_skip_filter("long *");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
