/* The library as a guest in another program: its memory, and its floating-point mode. */
#include "base/os.h"
#include "support/fixture.h"
#include "support/networks.h"

#include <fenv.h>
#include <stdatomic.h>
#include <stdlib.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

typedef struct allocator {
    atomic_long calls, live; /* the second in bytes */
    long failing;            /* this call fails, counting from 1 */
    bool for_good;
} allocator;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    allocator *a = user;
    long call = ++a->calls;
    if (call == a->failing || (a->for_good && call > a->failing)) return NULL;
    char *block = sc_system_allocate(NULL, alignment + bytes, alignment);
    if (!block) return NULL;
    size_t *memory = (size_t *)(block + alignment);
    memory[-1] = bytes, memory[-2] = alignment;
    a->live += (long)bytes;
    return memset(memory, 0xff, bytes); /* so that a read of unwritten floats gives NaN */
}

static void release(void *user, void *memory) {
    const size_t *sizes = memory;
    ((allocator *)user)->live -= (long)sizes[-1];
    sc_system_release(NULL, (char *)memory - sizes[-2]);
}

static scull_status open_with(allocator *a, const char *device, scull_context **opened) {
    scull_options options = {.size = sizeof options,
                             .device = device,
                             .threads = 2,
                             .allocate = allocate,
                             .release = release,
                             .user = a};
    return scull_open(&options, opened);
}

static void run_every_plan(void) {
    feed(1, NETWORK_CLASSES);
    OK(scull_step(model, NULL));
    OK(scull_forward(model));
    OK(scull_evaluate(model, NULL));
    OK(scull_backward(model, NULL));
    OK(scull_accumulate(model, NULL));
    OK(scull_update(model, NULL));
    OK(scull_set_rate(model, 0.01));
}

static void a_second_step_allocates_nothing(void **state) {
    for (int i = 0; i < NETWORKS; i++) {
        allocator a = {0};
        assert_int_equal(open_with(&a, *state, &context), SCULL_OK);
        new_graph();
        networks[i].build(g, 2);
        NEW_MODEL(.optimizer = SCULL_ADAGRAD, .rate = 0.1, .clip_norm = 1);
        run_every_plan();
        long calls = a.calls;
        run_every_plan();
        assert_in_range(calls, 1, a.calls);
        assert_int_equal(a.calls, calls);
        fixture_teardown(state);
        assert_int_equal(a.live, 0);
    }
}

/* The shapes shrink, since buffers follow the largest batch so far. */
static void memory_is_flat_over_many_shapes(void **state) {
    allocator a = {0};
    static const double x[1000];
    assert_int_equal(open_with(&a, *state, &context), SCULL_OK);
    sample_graph(SCULL_F32, 1);
    NEW_MODEL(.rate = 1);
    long early = 0;
    for (int n = COUNT(x); n; n--) {
        put(SCULL_INPUT, "x", SHAPE(n), n, x);
        OK(scull_step(model, NULL));
        if (n > COUNT(x) - 50 && a.live > early) early = a.live;
        assert_in_range(a.live, 1, early + early / 100);
    }
    fixture_teardown(state);
}

/* One of each kind of layer, kept small since it is built once for each allocation. */
static void small_graph(scull_graph *graph) {
    int64_t batch = scull_unknown(graph, "batch");
    scull_window window = {.size = sizeof window, .kernel = {2, 2}};
    scull_value *x = scull_input(graph, "ids", SCULL_I64, 3, (int64_t[]){batch, 1, 3});
    x = scull_embedding(graph, "table", x, 4, 3, NULL);
    x = scull_conv_layer(graph, "conv", x, 2, &window, false);
    x = scull_max_pool(graph, scull_batch_norm(graph, "norm", x, 0.1, 1e-5), &window);
    x = scull_dropout(graph, "drop", scull_flatten(graph, x, 1), 0.25, NULL, NULL);
    x = scull_linear(graph, "head", x, 4, true);
    scull_output(graph, "y", x);
    scull_value *labels = scull_input(graph, "labels", SCULL_I64, 1, &batch);
    scull_minimize(graph, scull_cross_entropy(graph, x, labels, 1), NULL);
}

/* A call that ran out of memory says so, and is made once more. */
#define INSIST(call)                                                                               \
    do {                                                                                           \
        status = status ? status : (call);                                                         \
        if (status != SCULL_ERR_MEMORY || gave_up) break;                                          \
        assert_mentions(scull_error(opened), "memory");                                            \
        status = (call);                                                                           \
        gave_up = status != SCULL_OK;                                                              \
    } while (0)

/* A part that fails spoils its batch, so these are repeated together. */
static scull_status batch_of_two_parts(scull_model *m) {
    scull_status status = scull_backward(m, NULL);
    return status ? status : scull_accumulate(m, NULL);
}

/* A model's whole life. Gives its last loss, or NaN if memory did not suffice. */
static double live(allocator *a, const char *device) {
    int64_t ids[] = {0, 1, 2, 3, 2, 1};
    scull_tensor input = {
        .data = ids, .rank = 3, .dtype = SCULL_I64, .shape = (int64_t[]){2, 1, 3}};
    scull_tensor labels = {.data = ids, .rank = 1, .dtype = SCULL_I64, .shape = input.shape};
    scull_model_options options = OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.1);
    scull_result last = {.size = sizeof last};
    scull_plan_info plan = {.size = sizeof plan};
    char saved[8192];
    size_t size = 0;

    scull_context *opened;
    scull_model *m = NULL;
    scull_status status = open_with(a, device, &opened);
    bool gave_up = status != SCULL_OK;
    scull_graph *graph = status ? NULL : scull_graph_new(opened);
    small_graph(graph);
    INSIST(scull_model_new(graph, &options, &m));
    INSIST(scull_write(m, SCULL_INPUT, "ids", &input));
    INSIST(scull_write(m, SCULL_INPUT, "labels", &labels));
    INSIST(scull_step(m, NULL));
    INSIST(batch_of_two_parts(m));
    INSIST(scull_update(m, NULL));
    INSIST(scull_save(m, saved, sizeof saved, &size));
    INSIST(scull_load(m, saved, size));
    INSIST(scull_compile(m, SCULL_PLAN_EVALUATE, &plan));
    INSIST(scull_evaluate(m, &last));
    if (status != SCULL_OK && status != SCULL_ERR_MEMORY)
        fail_msg("allocation %ld gave status %d: %s", a->failing, status, scull_error(opened));
    scull_model_free(m);
    scull_graph_free(graph);
    scull_close(opened);
    if (a->live) fail_msg("failing allocation %ld leaked %ld bytes", a->failing, (long)a->live);
    return status ? NAN : last.loss;
}

static void each_allocation_may_fail(void **state) {
    allocator plenty = {0};
    double loss = live(&plenty, *state);
    assert_true(loss > 0);
    long recovered = 0;
    for (long call = 1; call <= plenty.calls; call++) {
        assert_true(isnan(live(&(allocator){.failing = call, .for_good = true}, *state)));
        double after_one_failure = live(&(allocator){.failing = call}, *state);
        if (isnan(after_one_failure)) continue; /* a context or a graph stays failed */
        if (after_one_failure != loss) fail_msg("failing allocation %ld changed the loss", call);
        recovered++;
    }
    assert_in_range(recovered, plenty.calls / 2, plenty.calls);
}

/* Flushes subnormal numbers to zero, as a program built with -ffast-math does. */
static void flush_subnormals(bool on) {
#if defined __x86_64__
    _mm_setcsr(on ? _mm_getcsr() | 0x8040 : _mm_getcsr() & ~0x8040u);
#elif defined __aarch64__
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(on ? mode | 1u << 24 : mode & ~(1u << 24)));
#else
    (void)on;
#endif
}

/* What the present mode makes of a subnormal number and of an inexact sum. */
static double probe_mode(void) {
    volatile float tiny = 0x1p-140f, one = 1;
    return (double)(tiny * one) * 0x1p142 + (one + 0x1p-30f);
}

/* The weights after some steps. The test's own arithmetic here is all exact. */
static saved_run train_in_this_mode(const char *device) {
    fixture_setup(&(void *){(void *)device});
    scull_value *x = scull_normal(g, "x", SCULL_F32, SHAPE(300, 67), 0.1, 1.1);
    scull_value *y = scull_tanh(g, scull_linear(g, "layer", x, 131, true));
    scull_value *tiny = scull_parameter(g, "tiny", scull_scalar(g, SCULL_F32, 1e-40));
    y = scull_dropout(g, "drop", scull_add(g, y, scull_mul(g, tiny, tiny)), 0.3, NULL, NULL);
    scull_minimize(g, y, NULL);
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.01, .schedule = SCULL_COSINE, .total_steps = 7);
    put(SCULL_WEIGHT, "tiny", NOTHING, VALUES(1.1e-40));
    for (int step = 0; step < 3; step++) OK(scull_step(model, NULL));
    saved_run run = save_run();
    fixture_teardown(NULL);
    return run;
}

static void the_hosts_float_mode_is_kept_and_changes_no_result(void **state) {
    saved_run usual = train_in_this_mode(*state);
    double usual_probe = probe_mode();
    fesetround(FE_UPWARD);
    flush_subnormals(true);
    volatile double before = probe_mode();
    saved_run odd = train_in_this_mode(*state);
    volatile double after = probe_mode();
    flush_subnormals(false);
    fesetround(FE_TONEAREST);

    assert_true(before != usual_probe && after == before);
    assert_int_equal(odd.size, usual.size);
    assert_int_equal(memcmp(odd.bytes, usual.bytes, usual.size), 0);
    free(usual.bytes);
    free(odd.bytes);
}

/* These open their own contexts. */
#define ALONE(name, device)                                                                        \
    { #name " on " device, name, .initial_state = (device) }

int main(void) {
    const struct CMUnitTest tests[] = {
        ALONE(a_second_step_allocates_nothing, "ref"),
        ALONE(a_second_step_allocates_nothing, "cpu"),
        ALONE(memory_is_flat_over_many_shapes, "cpu"),
        ALONE(each_allocation_may_fail, "ref"),
        ALONE(each_allocation_may_fail, "cpu"),
        ALONE(the_hosts_float_mode_is_kept_and_changes_no_result, "ref"),
        ALONE(the_hosts_float_mode_is_kept_and_changes_no_result, "cpu")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
