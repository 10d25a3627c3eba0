/* The CUDA device, on whichever driver loads: a card's, or the simulation. The tests that count or
 * break the driver's calls are skipped on a card. An argument selects tests. */
#include "base/os.h"
#include "devices/cuda/libraries.h"
#include "simulation/simulation.h"
#include "support/fixture.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static simulation *simulated; /* NULL on a card */
static sc_driver_api driver;
static scull_context *cpu;
static char cache[4096];

static atomic_long allocations, failing_allocation, live_allocations;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    if (++allocations == failing_allocation) return NULL;
    live_allocations++;
    return sc_system_allocate(user, bytes, alignment);
}

static void release(void *user, void *memory) {
    live_allocations--;
    sc_system_release(user, memory);
}

static scull_status open_card(scull_options options) {
    options.size = sizeof options;
    options.device = "cuda";
    options.no_fallback = true;
    options.allocate = allocate, options.release = release;
    scull_close(context);
    return scull_open(&options, &context);
}

/* Nothing is left, and no context of ours has stayed current. */
static void close_card(void) {
    scull_close(context);
    context = NULL;
    assert_int_equal(live_allocations, 0);
    if (simulated) assert_int_equal(simulated->objects, 0);
    assert_int_not_equal(driver.cuCtxPopCurrent_v2(&(void *){NULL}), 0);
}

static int setup(__attribute__((unused)) void **state) {
    if (simulated) *simulated = (simulation){.memory = (size_t)1 << 32};
    OK(open_card((scull_options){.cache_folder = sc_environment("SCULL_CACHE")}));
    return 0;
}

static int teardown(__attribute__((unused)) void **state) {
    close_card();
    return 0;
}

/* ---- Models ---- */

typedef struct scenario {
    scull_value *(*build)(scull_graph *graph);
    scull_dtype precision;
    int steps;
} scenario;

static snapshot try_playing(scenario s, scull_context *device, report *r) {
    snapshot taken = {0};
    trial t = {device, NULL, r};
    scull_graph *graph = scull_graph_new(device);
    scull_value *y = s.build(graph);
    scull_output(graph, "y", y);
    y = scull_cast(graph, y, SCULL_F32);
    scull_minimize(graph, scull_mean(graph, scull_mul(graph, y, y), 0, NULL, false), NULL);
    (void)TRY(&t,
              scull_model_new(graph, &OPTIONS(.precision = s.precision, .rate = 0.1), &t.model));
    scull_graph_free(graph);
    for (int step = 0; step < s.steps; step++) {
        trial_feed(&t, &(test_rng){(uint64_t)step}, 1);
        (void)TRY(&t, scull_step(t.model, NULL));
    }
    trial_feed(&t, &(test_rng){99}, 1);
    if (TRY(&t, scull_forward(t.model))) snapshot_take(&taken, &t, SCULL_OUTPUT);
    if (s.steps && passed(r)) snapshot_take(&taken, &t, SCULL_WEIGHT);
    scull_model_free(t.model);
    return taken;
}

static snapshot play(scenario s, scull_context *device) {
    report r = {0};
    snapshot taken = try_playing(s, device, &r);
    assert_passed(&r);
    return taken;
}

static void assert_follows_the_cpu(scenario s) {
    assert_alike(play(s, context), play(s, cpu), s.precision == SCULL_BF16 ? 3e-2 : 2e-5);
}

static scull_value *input(scull_graph *graph, const char *name, int32_t rank,
                          const int64_t *shape) {
    return scull_input(graph, name, SCULL_F32, rank, shape);
}

/* A convolution, a product with a bias, and attention. */
static scull_value *each_library(scull_graph *graph) {
    scull_value *w =
        scull_parameter(graph, "w", scull_normal(graph, "w", SCULL_F32, SHAPE(2, 3, 1, 1), 0, 1));
    scull_value *x = scull_conv(graph, input(graph, "x", SHAPE(2, 3, 4, 5)), w, NULL);
    x = scull_linear(graph, "linear", x, 8, true);
    return scull_attention(graph, x, x, x, NULL, NULL);
}

TEST(a_step_is_one_graph_launch_and_repeats_its_bits) {
    scenario s = {each_library, SCULL_BF16, 6};
    assert_follows_the_cpu(s);
    if (simulated) assert_int_equal(simulated->graph_launches, s.steps - 1);
    if (simulated) assert_true(simulated->dnn_calls && simulated->branches);
    assert_alike(play(s, context), play(s, context), 0);
}

TEST(f32_means_f32_unless_tf32_is_asked_for) {
    scenario s = {each_library, SCULL_F32, 1};
    assert_follows_the_cpu(s);
    if (simulated) assert_int_equal(simulated->tf32_calls, 0);
    if (simulated) simulated->products = simulated->dnn_calls = 0;
    OK(open_card((scull_options){.tf32 = true}));
    assert_alike(play(s, context), play(s, cpu), 1e-2);
    if (simulated)
        assert_int_equal(simulated->tf32_calls, simulated->products + simulated->dnn_calls);
}

static scull_value *odd_layer(scull_graph *graph) {
    return scull_linear(graph, "odd", input(graph, "x", SHAPE(3, 217, 643)), 645, true);
}

TEST(large_products_of_odd_sizes_are_padded) {
    assert_follows_the_cpu((scenario){odd_layer, SCULL_BF16, simulated ? 0 : 2});
    if (simulated) assert_int_equal(simulated->products, 1);
    if (simulated) assert_int_equal(simulated->slow_products, 0);
}

static scull_value *plain_layer(scull_graph *graph) {
    return scull_linear(graph, "plain", input(graph, "x", SHAPE(3, 50, 16)), 32, true);
}

TEST(a_layer_over_a_batch_is_one_product_with_its_bias) {
    assert_follows_the_cpu((scenario){plain_layer, SCULL_F32, 0});
    if (simulated) assert_int_equal(simulated->products, 1);
    if (simulated) assert_int_equal(simulated->products_with_bias, 1);
}

static scull_value *many_products(scull_graph *graph) {
    return scull_matmul(graph, input(graph, "a", SHAPE(65537, 2, 3)),
                        input(graph, "b", SHAPE(65537, 3, 1)));
}

TEST(a_batch_too_long_for_a_grid_takes_several_calls) {
    assert_follows_the_cpu((scenario){many_products, SCULL_F32, 0});
    if (simulated) assert_int_equal(simulated->products, 2);
}

static void ignore_event(void *user, const scull_kernel_event *event) { (void)user, (void)event; }

/* The steps of a recurrence, whose kernels span several stretches of hazards. */
static scull_value *long_chain(scull_graph *graph) {
    scull_value *x = input(graph, "x", SHAPE(2, 4));
    for (int i = 0; i < 400; i++)
        x = scull_tanh(graph, scull_add(graph, x, scull_linear(graph, "cell", x, 4, true)));
    return x;
}

TEST(a_graph_of_many_kernels_keeps_their_order) {
    scenario s = {long_chain, SCULL_F32, 3};
    snapshot in_a_graph = play(s, context);
    scull_trace(context, ignore_event, NULL); /* which launches them one by one */
    assert_alike(play(s, context), in_a_graph, 0);
}

static int64_t row_count, row_length;

static scull_value *norms_of_rows(scull_graph *graph) {
    scull_value *x = input(graph, "x", SHAPE(row_count, row_length));
    x = scull_add(graph, x, scull_layer_norm(graph, "first", x, 1e-5));
    return scull_log_softmax(graph, scull_layer_norm(graph, "second", scull_gelu(graph, x), 1e-5),
                             -1);
}

/* Rows within a warp, of several, and too long for registers; and more rows than run at once. */
TEST(programs_by_rows_take_any_length) {
    static const int64_t shapes[][2] = {{37, 3},  {530, 24},   {5, 768},     {2, 8191},
                                        {1, 100}, {4100, 768}, {1031, 4096}, {65, 8200}};
    for (int i = 0; i < COUNT(shapes); i++) {
        row_count = shapes[i][0], row_length = shapes[i][1];
        if (simulated && row_count * row_length > 1 << 14) continue;
        assert_follows_the_cpu((scenario){norms_of_rows, SCULL_F32, 2});
    }
}

static const char *step_of(scull_value *(*build)(scull_graph *), scull_dtype precision,
                           scull_model **made) {
    scull_graph *graph = scull_graph_new(context);
    scull_minimize(graph, build(graph), NULL);
    OK(scull_model_new(graph, &OPTIONS(.precision = precision, .rate = 0.1), made));
    scull_graph_free(graph);
    scull_plan_info plan = {.size = sizeof plan};
    OK(scull_compile(*made, SCULL_PLAN_STEP, &plan));
    return plan.text;
}

static int count_of(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

static scull_value *classifier(scull_graph *graph) {
    scull_value *x = scull_linear(graph, "hidden", input(graph, "x", SHAPE(300, 8)), 264, true);
    x = scull_linear(graph, "head", scull_layer_norm(graph, "norm", x, 1e-5), 1000, false);
    return scull_cross_entropy(graph, x, scull_input(graph, "label", SCULL_I64, SHAPE(300)), -1);
}

TEST(a_norm_and_a_loss_need_no_kernel_beside_their_products) {
    scull_model *made;
    const char *plan = step_of(classifier, SCULL_BF16, &made);
    assert_int_equal(count_of(plan, "matmul bf16[300,264]"), 2);
    assert_int_equal(
        count_of(plan, "program f32[300,264]") + count_of(plan, "program bf16[300,264]"), 0);
    assert_int_equal(count_of(plan, "[300,1000]:"), 0);
    scull_model_free(made);
}

/* The view is dense, but starts one element into its memory. */
static scull_value *misaligned_views(scull_graph *graph) {
    scull_value *all = scull_input(graph, "x", SCULL_BF16, SHAPE(1 + 2 * 2 * 6 * 8));
    scull_value *x =
        scull_reshape(graph, scull_slice(graph, all, 0, 1, INT64_MAX, 1), SHAPE(2, 2, 6, 8));
    scull_value *scores = scull_matmul(graph, x, scull_transpose(graph, x, 2, 3));
    return scull_attention(graph, x, x, x, scores, NULL);
}

TEST(views_may_be_misaligned) {
    assert_follows_the_cpu((scenario){misaligned_views, SCULL_BF16, 0});
    if (simulated) assert_int_equal(simulated->dnn_calls, 1);
}

static scull_value *misaligned_packs(scull_graph *graph) {
    scull_value *x =
        scull_slice(graph, input(graph, "x", SHAPE(1 + 130 * 128)), 0, 1, INT64_MAX, 1);
    return scull_layer_norm(graph, "norm", scull_reshape(graph, x, SHAPE(130, 128)), 1e-5);
}

TEST(a_kernel_that_meets_a_misaligned_view_is_compiled_again) {
    assert_follows_the_cpu((scenario){misaligned_packs, SCULL_F32, 3});
}

/* So many scores that the gradient takes the samples in two parts. */
static scull_value *long_attention(scull_graph *graph) {
    scull_value *x = scull_linear(graph, "long", input(graph, "x", SHAPE(4, 2, 8192, 8)), 8, false);
    return scull_attention(graph, x, x, x, NULL, NULL);
}

TEST(a_long_attention_takes_its_samples_in_parts) {
    if (simulated) skip(); /* it would take hours */
    assert_follows_the_cpu((scenario){long_attention, SCULL_BF16, 1});
}

/* ---- A caller's stream ---- */

#define CU(call, ...) assert_int_equal(driver.call(__VA_ARGS__), 0)
enum { LENGTH = 1000, GLOBAL_MODE = 0 };

static void read_floats(const scull_tensor *from, float *values) {
    scull_tensor to = {values, .rank = 1, .dtype = SCULL_F32, .shape = from->shape};
    OK(scull_tensor_copy(context, &to, from));
}

/* y = dropout(x), then x -= y / 2. */
static void call_directly(scull_context *device, scull_tensor *const *t) {
    scull_dropout_call drop = {sizeof drop, 0.5, .seed = &(uint64_t){7}};
    scull_sgd_call sgd = {sizeof sgd, .parameter = t[0], .gradient = t[1], .rate = t[2]};
    OK(scull_tensor_dropout(device, t[1], t[0], &drop));
    OK(scull_tensor_sgd(device, &sgd));
}

static void make_tensors(scull_context *device, scull_tensor **t) {
    static float values[LENGTH];
    for (int i = 0; i < LENGTH; i++) values[i] = 0.25f + (float)i;
    for (int i = 0; i < 3; i++) {
        OK(scull_tensor_new(device, SCULL_F32, SHAPE(i < 2 ? LENGTH : 1), &t[i]));
        scull_tensor from = {values, .rank = 1, .dtype = SCULL_F32, .shape = t[i]->shape};
        OK(scull_tensor_copy(device, t[i], &from));
    }
}

TEST(direct_calls_run_on_the_callers_stream_and_in_its_graph) {
    enum { REPLAYS = 3 };
    void *primary, *stream, *graph, *executable, *current;
    scull_tensor *ours[3], *theirs[3];
    float got[LENGTH];
    CU(cuDevicePrimaryCtxRetain, &primary, 0);
    CU(cuCtxPushCurrent_v2, primary);
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    make_tensors(context, ours);
    make_tensors(cpu, theirs);
    call_directly(context, ours);
    OK(scull_use_stream(context, stream)); /* which follows that call */
    long waits = simulated ? simulated->host_waits : 0;
    call_directly(context, ours);
    if (simulated) assert_int_equal(simulated->host_waits, waits);

    CU(cuStreamBeginCapture_v2, stream, GLOBAL_MODE);
    call_directly(context, ours);
    REFUSED(scull_wait(context), SCULL_ERR_USAGE, "captured");
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
    for (int i = 0; i < REPLAYS; i++) CU(cuGraphLaunch, executable, stream);
    OK(scull_use_stream(context, NULL));
    read_floats(ours[0], got);
    for (int i = 0; i < 2 + REPLAYS; i++) call_directly(cpu, theirs);
    assert_memory_equal(got, theirs[0]->data, sizeof got);

    for (int i = 0; i < 3; i++)
        scull_tensor_free(context, ours[i]), scull_tensor_free(cpu, theirs[i]);
    CU(cuGraphExecDestroy, executable);
    CU(cuGraphDestroy, graph);
    CU(cuStreamDestroy_v2, stream);
    CU(cuCtxPopCurrent_v2, &current);
    assert_ptr_equal(current, primary);
    CU(cuDevicePrimaryCtxRelease_v2, 0);
}

TEST(calls_go_from_the_legacy_stream_into_a_capture) {
    void *primary, *stream, *graph;
    scull_tensor *tensors[3];
    CU(cuDevicePrimaryCtxRetain, &primary, 0);
    CU(cuCtxPushCurrent_v2, primary);
    CU(cuStreamCreate, &stream, 0); /* which the legacy stream waits for */
    OK(scull_use_stream(context, LEGACY_STREAM));
    assert_follows_the_cpu((scenario){plain_layer, SCULL_F32, 3});
    make_tensors(context, tensors);
    call_directly(context, tensors);

    CU(cuStreamBeginCapture_v2, stream, GLOBAL_MODE);
    REFUSED(scull_wait(context), SCULL_ERR_USAGE, "captured");
    OK(scull_use_stream(context, stream));
    call_directly(context, tensors);
    CU(cuStreamEndCapture, stream, &graph);

    OK(scull_use_stream(context, NULL));
    for (int i = 0; i < 3; i++) scull_tensor_free(context, tensors[i]);
    CU(cuGraphDestroy, graph);
    CU(cuStreamDestroy_v2, stream);
    CU(cuCtxPopCurrent_v2, &primary);
    CU(cuDevicePrimaryCtxRelease_v2, 0);
}

static void count_all_reduces(void *count, const scull_kernel_event *event) {
    *(int *)count += !strcmp(event->call, "exchange") && !strcmp(event->op, "all_reduce");
}

/* One rank is all that one card allows. It still puts NCCL's calls on the exchange stream. */
TEST(a_step_goes_through_nccl) {
    const char *reason;
    void *primary, *communicator;
    if (simulated) skip();
    void *nccl = sc_library_open("libnccl.so.2", &reason);
    if (!nccl) fail_msg("%s", reason);
    int (*start)(void **, int, const int *) =
        (int (*)(void **, int, const int *))sc_library_function(nccl, "ncclCommInitAll");
    int (*destroy)(void *) = (int (*)(void *))sc_library_function(nccl, "ncclCommDestroy");
    CU(cuDevicePrimaryCtxRetain, &primary, 0);
    CU(cuCtxPushCurrent_v2, primary);
    assert_int_equal(start(&communicator, 1, NULL), 0);
    scull_replica_options replicas = {sizeof replicas, SCULL_LINK_NCCL, .handle = communicator};
    OK(open_card((scull_options){.replicas = &replicas}));
    assert_follows_the_cpu((scenario){each_library, SCULL_F32, 5});
    int all_reduces = 0;
    scull_trace(context, count_all_reduces, &all_reduces);
    assert_follows_the_cpu((scenario){each_library, SCULL_F32, 2});
    assert_true(all_reduces >= 2);
    OK(open_card((scull_options){0}));
    assert_int_equal(destroy(communicator), 0);
    CU(cuCtxPopCurrent_v2, &primary);
    CU(cuDevicePrimaryCtxRelease_v2, 0);
}

/* ---- Caches and failures ---- */

static void count_notices(void *count, const char *text) {
    *(int *)count += strstr(text, "one by one") != NULL;
}

TEST(a_step_whose_capture_fails_is_launched_plainly) {
    if (!simulated) skip();
    scenario s = {each_library, SCULL_BF16, 6};
    snapshot wanted = play(s, context);
    int notices = 0;
    OK(open_card((scull_options){.notice = count_notices, .user = &notices}));
    simulated->spoils_captures = true, simulated->graph_launches = 0;
    assert_alike(play(s, context), wanted, 0);
    assert_int_equal(simulated->graph_launches, 0);
    assert_int_equal(notices, 1);
}

static atomic_bool keeps_waiting;

static void *wait_for_the_card(void *primary) {
    const char *reason;
    void *library = sc_library_open("libcuda.so.1", &reason);
    int (*synchronize)(void) = (int (*)(void))sc_library_function(library, "cuCtxSynchronize");
    if (driver.cuCtxPushCurrent_v2(primary)) return NULL;
    while (keeps_waiting) (void)synchronize();
    (void)driver.cuCtxPopCurrent_v2(&(void *){NULL});
    return primary;
}

TEST(another_thread_may_wait_for_the_card_during_a_capture) {
    if (simulated) skip();
    scenario s = {each_library, SCULL_BF16, 6};
    snapshot wanted = play(s, context);
    void *primary, *returned;
    pthread_t thread;
    CU(cuDevicePrimaryCtxRetain, &primary, 0);
    keeps_waiting = true;
    assert_int_equal(pthread_create(&thread, NULL, wait_for_the_card, primary), 0);
    report r = {0};
    snapshot got = try_playing(s, context, &r);
    keeps_waiting = false;
    assert_int_equal(pthread_join(thread, &returned), 0);
    CU(cuDevicePrimaryCtxRelease_v2, 0);
    assert_non_null(returned);
    assert_passed(&r);
    assert_alike(got, wanted, 0);
}

TEST(a_second_context_compiles_nothing) {
    scenario s = {each_library, SCULL_BF16, 1};
    OK(open_card((scull_options){.cache_folder = cache}));
    snapshot first = play(s, context);
    simulation before = simulated ? *simulated : (simulation){0};
    OK(open_card((scull_options){.cache_folder = cache}));
    assert_alike(play(s, context), first, 0);
    if (!simulated) return;
    assert_true(before.compilations && before.plans_built);
    assert_int_equal(simulated->compilations, before.compilations);
    assert_int_equal(simulated->plans_built, before.plans_built);
    assert_int_equal(simulated->plans_loaded, before.plans_built);
}

TEST(running_out_of_memory_names_the_size_and_can_be_survived) {
    scull_tensor *vast;
    REFUSED(scull_tensor_new(context, SCULL_F32, SHAPE((int64_t)1 << 38), &vast), SCULL_ERR_MEMORY,
            "1048576.0 MiB", "smaller");
    assert_follows_the_cpu((scenario){plain_layer, SCULL_F32, 1});
}

/* Fails `which` at one count after another. The run must say so, or else be right, and leave
 * nothing behind. SCULL_TEST_LONG takes every count, and not one in `stride`. */
static void fail_in_turn(long *(*which)(long count), long stride) {
    scenario s = {each_library, SCULL_BF16, 2};
    long errors = 0, total = 0;
    for (long count = 0; count <= total; count += sc_environment("SCULL_TEST_LONG") ? 1 : stride) {
        report r = {0};
        snapshot got = {0};
        close_card();
        long *made = which(count);
        if (open_card((scull_options){.threads = 1}))
            report_failure(&r, "%s", scull_error(context));
        else
            got = try_playing(s, context, &r);
        if (!count) total = made ? *made : allocations;
        which(0);
        errors += !passed(&r);
        if (passed(&r))
            assert_alike(got, play(s, cpu), 3e-2);
        else
            snapshot_free(&got);
        if (!passed(&r) && !strstr(r.text, "simulated failure") && !strstr(r.text, "nvrtcVersion"))
            assert_mentions(r.text, "memory");
    }
    print_message("%ld errors from failures among %ld\n", errors, total);
    assert_true(errors > total / stride / 4);
}

static long *fail_call(long count) {
    simulated->calls = 0;
    simulated->failing_call = count;
    return &simulated->calls;
}

static long *fail_allocation(long count) {
    allocations = 0;
    failing_allocation = count;
    return NULL;
}

TEST(each_call_to_a_library_may_fail) {
    if (!simulated) skip();
    fail_in_turn(fail_call, 7);
}

TEST(each_allocation_may_fail) {
    if (!simulated) skip();
    fail_in_turn(fail_allocation, 7);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        CASE(a_step_is_one_graph_launch_and_repeats_its_bits),
        CASE(f32_means_f32_unless_tf32_is_asked_for),
        CASE(large_products_of_odd_sizes_are_padded),
        CASE(a_layer_over_a_batch_is_one_product_with_its_bias),
        CASE(a_batch_too_long_for_a_grid_takes_several_calls),
        CASE(a_graph_of_many_kernels_keeps_their_order),
        CASE(programs_by_rows_take_any_length),
        CASE(a_norm_and_a_loss_need_no_kernel_beside_their_products),
        CASE(views_may_be_misaligned),
        CASE(a_kernel_that_meets_a_misaligned_view_is_compiled_again),
        CASE(a_long_attention_takes_its_samples_in_parts),
        CASE(direct_calls_run_on_the_callers_stream_and_in_its_graph),
        CASE(calls_go_from_the_legacy_stream_into_a_capture),
        CASE(a_step_goes_through_nccl),
        CASE(a_step_whose_capture_fails_is_launched_plainly),
        CASE(a_second_context_compiles_nothing),
        CASE(running_out_of_memory_names_the_size_and_can_be_survived),
        CASE(another_thread_may_wait_for_the_card_during_a_capture),
        CASE(each_call_to_a_library_may_fail),
        CASE(each_allocation_may_fail)};
    char message[SC_MESSAGE_SIZE];
    scull_host host = sc_host_from(&(scull_options){0}, message);
    const char *folder = sc_environment("TMPDIR");
    snprintf(cache, sizeof cache, "%s/scull-XXXXXX", folder ? folder : "/tmp");
    if (sc_load_driver(&host, &driver)) return fprintf(stderr, "%s\n", message), 1;
    if (!mkdtemp(cache)) return perror(cache), 1;
    simulated = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulated_cuda");
    cpu = open_device("cpu", 0);
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    scull_close(cpu);
    return failures;
}
