/* The library's use of device.h, on a device that delays, reorders, lacks kernels and fails. */
#include "base/os.h"
#include "devices/devices.h"
#include "support/fixture.h"
#include "support/lazy_device.h"
#include "support/networks.h"
#include "support/random_graph.h"

#include <stdlib.h>

static struct {
    long calls, failing, live;
    int notices;
    char notice[1024];
} host;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    void *memory;
    if (++host.calls == host.failing || !(memory = sc_system_allocate(NULL, bytes, alignment)))
        return NULL;
    host.live++;
    return memory;
}

static void release(void *user, void *memory) {
    (void)user;
    host.live--;
    sc_system_release(NULL, memory);
}

static void notice(void *user, const char *text) {
    (void)user;
    host.notices++;
    snprintf(host.notice, sizeof host.notice, "%s", text);
}

static scull_options options_for(const char *device) {
    return (scull_options){sizeof(scull_options),
                           device,
                           .threads = 1,
                           .allocate = allocate,
                           .release = release,
                           .notice = notice,
                           .own_device = lazy_table()};
}

/* Closes the last context, which must have kept the rules and left nothing behind. */
static int tidy(void **state) {
    fixture_teardown(state);
    assert_string_equal(lazy.broken_rule ? lazy.broken_rule : "", "");
    assert_int_equal(lazy.live, 0);
    assert_int_equal(host.live, 0);
    lazy = (lazy_device){0};
    memset(&host, 0, sizeof host);
    return 0;
}

static void open_on(const char *device, lazy_device settings) {
    tidy(NULL);
    lazy = settings;
    scull_options options = options_for(device);
    OK(scull_open(&options, &context));
    new_graph();
    result = (scull_result){.size = sizeof result};
}
#define OPEN(device, ...) open_on(device, (lazy_device){__VA_ARGS__})

static const char *const tempers[TEMPERS] = {"lazy:0", "lazy:1", "lazy:2", "lazy:3"};

/* ---- Streams and events -------------------------------------------------------------------- */

static uint64_t digest_on(int which) {
    report r = {0};
    uint64_t digest = network_digest(&networks[which], context, SCULL_F32, &r);
    assert_passed(&r);
    return digest;
}

TEST(delayed_and_reordered_work_gives_the_cpus_bits) {
    for (int which = 0; which < NETWORKS; which++) {
        OPEN("cpu", 0);
        uint64_t wanted = digest_on(which);
        for (int temper = 0; temper < TEMPERS; temper++) {
            OPEN(tempers[temper], 0);
            assert_true(digest_on(which) == wanted);
            assert_true(lazy.replays > 0 && lazy.transfers > 0);
            assert_int_equal(host.notices, 0);
        }
    }
}

/* Each step's result is taken after the next has started. Gives a hash of losses and weights. */
static uint64_t train_late(long *stalls) {
    enum { STEPS = 12, WARM = 3 };
    snapshot s = {0};
    networks[NETWORK_MLP].build(g, 5);
    NEW_MODEL(.rate = 0.1);
    for (int step = 0; step <= STEPS; step++) {
        if (step == WARM) *stalls = -lazy.stalls;
        if (step < STEPS) feed((uint64_t)step, NETWORK_CLASSES);
        if (step < STEPS) OK(scull_start_step(model));
        /* Where a wait is left out, labels may be anything. */
        if (step && scull_finish_step(model, &result) != SCULL_OK) step = STEPS;
        snapshot_add_number(&s, "loss", result.loss);
        snapshot_add_number(&s, "step", (double)result.step);
    }
    *stalls += lazy.stalls;
    snapshot weights = weights_now(true);
    uint64_t digest = snapshot_digest(&weights, snapshot_digest(&s, 0));
    snapshot_free(&s);
    snapshot_free(&weights);
    return digest;
}

TEST(late_results_are_those_of_plain_steps) {
    OPEN("cpu", 0);
    networks[NETWORK_MLP].build(g, 5);
    NEW_MODEL(.rate = 0.1);
    for (uint64_t step = 0; step < 12; step++) {
        feed(step, NETWORK_CLASSES);
        OK(scull_step(model, &result));
    }
    double last_loss = result.loss;
    snapshot plain = weights_now(true);
    long stalls;
    OPEN("cpu", 0);
    uint64_t wanted = train_late(&stalls);
    assert_near(result.loss, last_loss, 0);
    assert_alike(weights_now(true), plain, 0);
    for (int temper = 0; temper < TEMPERS; temper++) {
        OPEN(tempers[temper], 0);
        assert_true(train_late(&stalls) == wanted);
        assert_int_equal(stalls, 0);
        assert_int_equal(lazy.recordings, 1);
    }
}

TEST(each_wait_is_needed) {
    long stalls;
    OPEN("cpu", 0);
    uint64_t wanted = train_late(&stalls);
    OPEN(tempers[ALL_LATE], .ignores_waits[SCULL_STREAM_COMPUTE] = true);
    assert_false(train_late(&stalls) == wanted);
    OPEN(tempers[TRANSFERS_EARLY], .ignores_waits[SCULL_STREAM_TRANSFER] = true);
    assert_false(train_late(&stalls) == wanted);
    OPEN(tempers[ALL_LATE], .ignores_host_waits = true);
    assert_false(train_late(&stalls) == wanted);
}

static void put_labels(double label) { put(SCULL_INPUT, "target", SHAPE(1), VALUES(label)); }

TEST(a_late_fault_blocks_the_step_after_it) {
    for (int i = 0; i < 2; i++) {
        OPEN(i ? "lazy" : "cpu", 0);
        networks[NETWORK_TABLE].build(g, 1);
        NEW_MODEL(.rate = 0.1);
        REFUSED(scull_finish_step(model, &result), SCULL_ERR_USAGE, "scull_start_step");
        feed(1, NETWORK_CLASSES);
        OK(scull_step(model, NULL));
        snapshot before = weights_now(true);
        put_labels(77);
        OK(scull_start_step(model));
        put_labels(1);
        OK(scull_start_step(model));
        REFUSED(scull_start_step(model), SCULL_ERR_USAGE, "scull_finish_step");
        REFUSED(scull_evaluate(model, NULL), SCULL_ERR_USAGE, "scull_finish_step");
        REFUSED(scull_finish_step(model, &result), SCULL_ERR_DATA, "step 2", "label 77");
        assert_alike(weights_now(true), before, 0);
        OK(scull_step(model, &result));
        assert_int_equal(result.step, 2);
    }
}

TEST(a_plan_is_recorded_again_when_memory_moves) {
    static const double samples[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    OPEN("lazy", 0);
    sample_graph(SCULL_F32, 0);
    NEW_MODEL(.rate = 1);
    for (int i = 0; i < 3; i++) STEP_ON(1, 3);
    assert_int_equal(lazy.recordings, 1);
    put(SCULL_INPUT, "x", SHAPE(9), 9, samples);
    OK(scull_step(model, NULL));
    for (int i = 0; i < 3; i++) STEP_ON(10, 30);
    assert_int_equal(lazy.recordings, 2);
    EXACTLY(SCULL_WEIGHT, "w", -(3 * 2 + 5 + 3 * 20));
}

static void add_seconds(void *user, const scull_kernel_event *event) {
    assert_near(event->seconds, 0x1p-10, 0);
    ++*(int *)user;
}

TEST(a_trace_has_the_devices_times) {
    int events = 0;
    OPEN("lazy", 0);
    sample_graph(SCULL_F32, 0);
    NEW_MODEL(.rate = 1);
    scull_trace(context, add_seconds, &events);
    STEP_ON(1, 3);
    assert_int_equal(events, lazy.launches);
}

/* ---- Limits and memory --------------------------------------------------------------------- */

TEST(the_arena_is_cut_to_the_largest_buffer) {
    OPEN("lazy", 0);
    uint64_t wanted = digest_on(NETWORK_RESNET);
    long buffers = lazy.buffers;
    OPEN("lazy:3", .largest_buffer = 210000);
    assert_true(digest_on(NETWORK_RESNET) == wanted);
    assert_true(lazy.buffers > buffers);

    OPEN("lazy", .largest_buffer = 100000);
    networks[NETWORK_RESNET].build(g, 19);
    NEW_MODEL(.rate = 1);
    feed(1, NETWORK_CLASSES);
    REFUSED(scull_step(model, NULL), SCULL_ERR_MEMORY, "0.2 MiB in one piece", "smaller batch");
    scull_tensor *large;
    REFUSED(scull_tensor_new(context, SCULL_U8, SHAPE(100001), &large), SCULL_ERR_MEMORY, "piece");
}

TEST(tensors_cross_between_the_host_and_the_device) {
    OPEN("lazy:1", 0);
    float values[] = {1, 2, 3, 4}, back[4] = {0};
    scull_tensor ours = {values, .rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){4}}, *theirs;
    OK(scull_tensor_new(context, SCULL_F16, SHAPE(4), &theirs));
    assert_true(theirs->device_type == 12 && theirs->device_id == 1);
    OK(scull_tensor_copy(context, theirs, &ours));
    scull_tensor odd = *theirs, pair = ours;
    odd.shape = pair.shape = (int64_t[]){2};
    odd.strides = (int64_t[]){2}, odd.byte_offset = 2;
    OK(scull_tensor_copy(context, &odd, &pair));
    ours.data = pair.data = back;
    OK(scull_tensor_copy(context, &ours, theirs));
    assert_memory_equal(back, ((float[]){1, 1, 3, 2}), sizeof back);
    OK(scull_tensor_copy(context, &pair, &odd));
    assert_memory_equal(back, ((float[]){1, 2, 3, 2}), sizeof back);
    REFUSED(scull_tensor_copy(context, &pair, theirs), SCULL_ERR_SHAPE, "f32[2]", "f16[4]");
    REFUSED(scull_tensor_broadcast(context, 1, &ours, 1, &ours), SCULL_ERR_USAGE, "another device");

    /* A model takes an input that is on the device already, and gives outputs there. */
    sample_graph(SCULL_F32, 10);
    NEW_MODEL(.rate = 1);
    OK(scull_write(model, SCULL_INPUT, "x", &odd));
    OK(scull_forward(model));
    OK(scull_read(model, SCULL_OUTPUT, "losses", &odd));
    OK(scull_tensor_copy(context, &ours, theirs));
    assert_memory_equal(back, ((float[]){1, 10, 3, 20}), sizeof back);
    odd.device_id = 0;
    REFUSED(scull_write(model, SCULL_INPUT, "x", &odd), SCULL_ERR_USAGE, "memory");
    scull_tensor_free(context, theirs);
}

TEST(the_callers_stream_reaches_the_device) {
    int stream;
    OPEN("lazy", 0);
    OK(scull_use_stream(context, &stream));
    assert_ptr_equal(lazy.callers_stream, &stream);
    OPEN("cpu", 0);
    OK(scull_use_stream(context, NULL));
    REFUSED(scull_use_stream(context, &stream), SCULL_ERR_UNSUPPORTED, "'cpu'");
}

/* ---- Falling back -------------------------------------------------------------------------- */

static const lazy_device partial_devices[] = {{.lacks = "program"},
                                              {.lacks = "matmul|conv|gather|scatter_add|max_pool"},
                                              {.declines_halves = true},
                                              {.declines_strides = true}};

static void print_fault(void *user, const char *name, const char *fault) {
    (void)user, (void)name;
    if (fault) print_error("%.1000s\n", fault);
}

TEST(any_mix_of_device_and_cpu_agrees_with_ref) {
    scull_check_options options = {
        sizeof options,
        "direct*[!e] in f16|linear block in *f16|residual block in f32|embedding in f32|"
        "concat in bf16|attention in f32|max_pool in f32",
        .is_quick = true, .on_case = print_fault};
    for (int i = 0; i < COUNT(partial_devices); i++) {
        open_on(tempers[i], partial_devices[i]);
        OK(scull_check_device(context, &options));
    }
}

TEST(random_graphs_cross_rightly) {
    scull_context *cpu = open_device("cpu", 1);
    for (int i = 0; i < 40; i++) {
        report r = {0};
        random_run run = {.graph_seed = (uint64_t)i, .precision = SCULL_F64};
        lazy_device settings = partial_devices[i % 2];
        open_on(tempers[i / 2 % TEMPERS], settings);
        snapshot got = random_graph_train(context, &run, &r);
        snapshot wanted = random_graph_train(cpu, &run, &r);
        assert_passed(&r);
        assert_alike(got, wanted, 1e-10);
    }
    scull_close(cpu);
}

TEST(fallback_is_told_once_with_what_it_copies) {
    OPEN("lazy", .lacks = "matmul");
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(256, 256));
    scull_value *y = scull_matmul(g, scull_matmul(g, x, x), x);
    scull_output(g, "y", scull_sum(g, scull_cumsum(g, y, 0), AXES(1), false));
    NEW_MODEL(0);
    feed(1, 0);
    OK(scull_forward(model));
    long up = lazy.bytes_up, down = lazy.bytes_down;
    OK(scull_forward(model));
    /* x comes down once and y goes up. The product between them stays on the host. */
    assert_int_equal(lazy.bytes_up - up, 256 * 256 * 4);
    assert_in_range(lazy.bytes_down - down, 256 * 256 * 4, 256 * 256 * 4 + 512);
    NEW_MODEL(0);
    feed(1, 0);
    OK(scull_forward(model));
    assert_int_equal(host.notices, 1);
    assert_mentions(host.notice, "on the CPU: matmul.");
    assert_mentions(host.notice, "0.5 MiB");

    /* Drawing the weights, which comes first here, is not what the user needs to hear of. */
    OPEN("lazy", .lacks = "program|matmul");
    networks[NETWORK_MLP].build(g, 2);
    NEW_MODEL(0);
    free(get(SCULL_WEIGHT, "head.bias").values);
    feed(1, NETWORK_CLASSES);
    OK(scull_step(model, NULL));
    OK(scull_evaluate(model, NULL));
    assert_int_equal(host.notices, 1);
}

TEST(a_device_in_the_hosts_memory_falls_back_with_no_copies) {
    OPEN("cpu", 0);
    uint64_t wanted = digest_on(NETWORK_TABLE);
    tidy(NULL);
    scull_device table = sc_cpu_device;
    scull_kernel_entry program = *table.kernels[0];
    table.name = "shared";
    table.kernels = (const scull_kernel_entry *[]){&program, NULL};
    scull_options options = options_for("shared");
    options.own_device = &table;
    OK(scull_open(&options, &context));
    assert_true(digest_on(NETWORK_TABLE) == wanted);
    assert_mentions(host.notice, "copies 0 MiB");
}

TEST(fallback_can_be_forbidden) {
    lazy.lacks = "gather";
    scull_options options = options_for("lazy");
    options.no_fallback = true;
    OK(scull_open(&options, &context));
    digest_on(NETWORK_MLP);
    new_graph();
    networks[NETWORK_TABLE].build(g, 2);
    NEW_MODEL(0);
    feed(1, NETWORK_CLASSES);
    REFUSED(scull_step(model, NULL), SCULL_ERR_UNSUPPORTED, "'lazy'", "gather");
    scull_check_options check = {sizeof check, .cases = "gather in f32"};
    REFUSED(scull_check_device(context, &check), SCULL_ERR_UNSUPPORTED, "the CPU for: gather");
}

/* ---- Failures ------------------------------------------------------------------------------ */

static void ignore_event(void *user, const scull_kernel_event *event) { (void)user, (void)event; }

#define THEN(call) status = status ? status : (call)

/* One of each kind of call. Gives the first failure, or else sets the last weight. */
static scull_status live(const char *device, double *weight) {
    float samples[] = {1, 2, 3};
    scull_tensor input = {samples, .rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){3}};
    scull_tensor output = {weight, .dtype = SCULL_F64}, *kept = NULL;
    scull_options options = options_for(device);
    scull_status status = scull_open(&options, &context);
    scull_model *m = NULL;
    if (!status) {
        new_graph();
        scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(3));
        scull_value *w = scull_parameter(g, "w", scull_scalar(g, SCULL_F32, 1));
        scull_minimize(g, scull_cumsum(g, scull_mul(g, w, x), 0), NULL);
    }
    THEN(scull_model_new(g, &OPTIONS(.rate = 0.5), &m));
    for (int step = 0; step < 3; step++) {
        THEN(scull_write(m, SCULL_INPUT, "x", &input));
        THEN(scull_start_step(m));
        if (step) THEN(scull_finish_step(m, NULL));
    }
    THEN(scull_finish_step(m, NULL));
    scull_trace(context, ignore_event, NULL);
    THEN(scull_step(m, NULL));
    THEN(scull_tensor_new(context, SCULL_F16, NOTHING, &kept));
    THEN(scull_read(m, SCULL_WEIGHT, "w", kept));
    THEN(scull_tensor_copy(context, &output, kept));
    scull_tensor_free(context, kept);
    scull_model_free(m);
    return status;
}

/* A failure of the `wait` before a release has nobody to go to, and must do no harm. */
static void fail_each(const char *lacks, bool of_device) {
    double wanted, weight;
    lazy.lacks = lacks;
    OK(live("lazy:3", &wanted));
    assert_near(wanted, 1 - 4 * 0.5 * 10 / 3, 1e-2);
    long calls = of_device ? lazy.calls : host.calls, errors = 0;
    for (long call = 1; call <= calls; call++) {
        tidy(NULL);
        lazy.lacks = lacks;
        *(of_device ? &lazy.failing_call : &host.failing) = call;
        scull_status status = live("lazy:3", &weight);
        if (status && of_device) REFUSED(status, SCULL_ERR_DEVICE, "a planted failure");
        if (status && !of_device) REFUSED(status, SCULL_ERR_MEMORY, "memory");
        if (!status) assert_near(weight, wanted, 0);
        errors += status != SCULL_OK;
    }
    assert_in_range(errors, calls * 3 / 4, calls);
    tidy(NULL);
}

TEST(each_call_of_the_device_may_fail) {
    fail_each(NULL, true);
    fail_each("cumsum", true);
}

TEST(each_allocation_of_the_host_may_fail) { fail_each("cumsum", false); }

static void check_refusal(scull_device table, const char *device, const char *mention) {
    scull_options options = options_for(device);
    options.own_device = &table;
    REFUSED(scull_open(&options, &context), SCULL_ERR_DEVICE, mention);
    tidy(NULL);
}
#define REFUSED_WITH(change, mention)                                                              \
    do {                                                                                           \
        scull_device table = *lazy_table();                                                        \
        table.change;                                                                              \
        check_refusal(table, "lazy", mention);                                                     \
    } while (0)

TEST(a_bad_table_is_refused_by_name) {
    const scull_kernel_entry *rows[] = {&(scull_kernel_entry){.op = "sgd"}, NULL};
    REFUSED_WITH(version = 2, "version 2");
    REFUSED_WITH(size = 8, "`size`");
    REFUSED_WITH(download = NULL, "`download`");
    REFUSED_WITH(host_wait = NULL, "`host_wait`");
    REFUSED_WITH(replay = NULL, "`replay`");
    REFUSED_WITH(kernels = rows, "row 0 of its kernels lacks `launch`");
    check_refusal(*lazy_table(), "lazy:4", "the last is lazy:3");
    check_refusal(*lazy_table(), "cpu:1", "the last is cpu:0");
    lazy.largest_buffer = 8;
    check_refusal(*lazy_table(), "lazy", "largest buffer of 8");
}

TEST(a_misspelt_op_is_told) {
    scull_device table = *lazy_table();
    scull_kernel_entry misspelt = *table.kernels[0];
    misspelt.op = "mat_mul";
    table.kernels = (const scull_kernel_entry *[]){table.kernels[0], &misspelt, NULL};
    scull_options options = options_for("lazy");
    options.own_device = &table;
    OK(scull_open(&options, &context));
    assert_int_equal(host.notices, 1);
    assert_mentions(host.notice, "row 1 of its kernels is for 'mat_mul'");
}

TEST(an_older_table_lacks_the_later_entries) {
    scull_device table = *lazy_table();
    table.size = offsetof(scull_device, copy);
    scull_options options = options_for("lazy");
    options.own_device = &table;
    OK(scull_open(&options, &context));
    digest_on(NETWORK_TABLE);
    assert_true(lazy.launches > 0 && !lazy.replays && !lazy.transfers);
}

#define ALONE(name) cmocka_unit_test_teardown(name, tidy)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ALONE(delayed_and_reordered_work_gives_the_cpus_bits),
        ALONE(late_results_are_those_of_plain_steps),
        ALONE(each_wait_is_needed),
        ALONE(a_late_fault_blocks_the_step_after_it),
        ALONE(a_plan_is_recorded_again_when_memory_moves),
        ALONE(a_trace_has_the_devices_times),
        ALONE(the_arena_is_cut_to_the_largest_buffer),
        ALONE(tensors_cross_between_the_host_and_the_device),
        ALONE(the_callers_stream_reaches_the_device),
        ALONE(any_mix_of_device_and_cpu_agrees_with_ref),
        ALONE(random_graphs_cross_rightly),
        ALONE(fallback_is_told_once_with_what_it_copies),
        ALONE(a_device_in_the_hosts_memory_falls_back_with_no_copies),
        ALONE(fallback_can_be_forbidden),
        ALONE(each_call_of_the_device_may_fail),
        ALONE(each_allocation_of_the_host_may_fail),
        ALONE(a_bad_table_is_refused_by_name),
        ALONE(a_misspelt_op_is_told),
        ALONE(an_older_table_lacks_the_later_entries),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
