/* What holds for every direct call: its memory, its threads, its trace, and the tensors it refuses.
 * With SCULL_TEST_LONG set, some also run past 2^31 elements, which takes 6 GiB. */
#include "base/os.h"
#include "base/random.h"
#include "support/tensors.h"

#include <fenv.h>
#include <stdlib.h>

static const char *const names[] = {
    "loss_gradient",   "broadcast",         "dropout", "dropout_gradient", "broadcast_gradient",
    "check_and_scale", "update_loss_scale", "sgd",     "sparse_sgd",       "copy"};

/* The tensors of a loop that makes each of those calls. */
static struct {
    scull_tensor *bias, *bias_master, *bias_gradient, *table, *table_master, *ids, *x, *mask, *wide;
    scull_tensor *seed, *scale, *inverse, *good_steps, *flag, *rate;
} t;

static void make_tensors(int64_t samples) {
    free_tensors();
    rng = (test_rng){1};
    t.bias = randomized(blank(SCULL_F16, SHAPE(37)), -1, 1);
    t.bias_master = copy_as(SCULL_F32, t.bias);
    t.bias_gradient = blank_like(SCULL_F32, t.bias);
    t.table = randomized(blank(SCULL_BF16, SHAPE(samples, 37)), -1, 1);
    t.table_master = copy_as(SCULL_F32, t.table);
    t.ids = randomized(blank(SCULL_I64, SHAPE(samples)), 0, (double)samples / 3);
    t.x = blank_like(SCULL_F16, t.table);
    t.mask = blank_like(SCULL_BOOL, t.table);
    t.wide = randomized(blank_like(SCULL_F32, t.table), -1, 1);
    t.seed = blank(SCULL_F32, NOTHING);
    t.scale = SCALAR(SCULL_F32, 3);
    t.inverse = SCALAR(SCULL_F32, 0.3);
    t.good_steps = SCALAR(SCULL_I32, 0);
    t.flag = blank(SCULL_BOOL, NOTHING);
    t.rate = SCALAR(SCULL_F32, 0.01);
}

static scull_status make_call(int which, int64_t step) {
    scull_dropout_call drop = {
        sizeof drop,   0.1, .step = step, .first_item = step, .seed = &(uint64_t){(uint64_t)step},
        .mask = t.mask};
    scull_loss_scale_call scale = {sizeof scale, t.scale, t.inverse, t.good_steps, .flag = t.flag};
    scull_sgd_call dense = {sizeof dense, t.bias, t.bias_master, t.bias_gradient, .rate = t.rate};
    scull_sgd_call sparse = {sizeof sparse, t.table, t.table_master, t.wide,
                             t.rate,        t.flag,  .ids = t.ids,   .height = t.table->shape[0]};
    switch (which) {
    case 0: return scull_tensor_loss_gradient(context, t.seed, 7 + step, t.scale);
    case 1: return scull_tensor_broadcast(context, LIST(*t.bias, *t.wide), LIST(*t.x, *t.wide));
    case 2: return scull_tensor_dropout(context, t.x, t.x, &drop);
    case 3: return scull_tensor_dropout_gradient(context, t.wide, t.wide, &drop);
    case 4: return scull_tensor_broadcast_gradient(context, 1, t.wide, 1, t.bias_gradient);
    case 5:
        return scull_tensor_check_and_scale(context, LIST(*t.x, *t.wide), LIST(*t.x, *t.wide),
                                            t.inverse, t.flag);
    case 6: return scull_tensor_update_loss_scale(context, &scale);
    case 7: return scull_tensor_sgd(context, &dense);
    case 8: return scull_tensor_sparse_sgd(context, &sparse);
    default: return scull_tensor_copy(context, t.x, t.table);
    }
}

static uint64_t run_loop(int64_t step) {
    for (int which = 0; which < COUNT(names); which++) OK(make_call(which, step));
    return digest_of_tensors();
}

/* Direct calls allocate on the caller's thread alone, so these need no atomics. */
static struct { long calls, live, failing; } heap;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    if (++heap.calls == heap.failing) return NULL;
    heap.live++;
    return sc_system_allocate(NULL, bytes, alignment);
}

static void release(void *user, void *memory) {
    (void)user;
    heap.live -= memory != NULL;
    sc_system_release(NULL, memory);
}

/* In place of the fixture's context. False if this processor lacks the path. */
static bool reopen(const char *device, const char *isa, int threads) {
    fixture_teardown(NULL);
    assert_int_equal(heap.live, 0);
    heap.failing = 0;
    scull_options options = {sizeof options, device, isa, threads, allocate, .release = release};
    scull_status status = scull_open(&options, &context);
    assert_true(!status || (isa && strcmp(isa, "scalar") != 0));
    heap.calls = 0;
    return !status;
}

static void a_second_call_allocates_nothing(void **state) {
    reopen(*state, NULL, 2);
    make_tensors(200);
    run_loop(0);
    long calls = heap.calls;
    make_tensors(200); /* elsewhere in memory */
    run_loop(1);
    assert_true(calls > 0);
    assert_int_equal(heap.calls, calls);
}

static void drop_in_layers(int first, int end) {
    for (int layer = first; layer < end; layer++) {
        char name[32];
        snprintf(name, sizeof name, "layer%d", layer);
        scull_dropout_call call = {sizeof call, 0.1, .name = name};
        OK(scull_tensor_dropout(context, t.bias, t.bias, &call));
    }
}

static void a_deep_loop_stays_cached_and_the_cache_has_a_limit(void **state) {
    reopen(*state, NULL, 1);
    make_tensors(3);
    drop_in_layers(0, 500);
    long calls = heap.calls;
    drop_in_layers(0, 500);
    assert_int_equal(heap.calls, calls);
    drop_in_layers(500, 1100);
    long live = heap.live;
    drop_in_layers(1100, 1200);
    assert_int_equal(heap.live, live);
}

static void each_allocation_may_fail_and_changes_nothing(void **state) {
    for (int which = 0; which < COUNT(names); which++) {
        reopen(*state, NULL, 1);
        make_tensors(3);
        OK(make_call(which, 0));
        uint64_t wanted = digest_of_tensors();
        assert_true(heap.calls > 0);
        for (long failing = heap.calls; failing > 0; failing--) {
            reopen(*state, NULL, 1);
            make_tensors(3);
            heap.failing = failing;
            DECLINED(make_call(which, 0), SCULL_ERR_MEMORY, "memory");
            OK(make_call(which, 0));
            assert_true(digest_of_tensors() == wanted);
        }
    }
    for (long failing = 1; failing <= 2; failing++) {
        scull_tensor *made;
        reopen(*state, NULL, 1);
        heap.failing = failing;
        REFUSED(scull_tensor_new(context, SCULL_F32, SHAPE(5), &made), SCULL_ERR_MEMORY, "memory");
    }
    reopen(*state, NULL, 1);
}

TEST(every_path_and_count_of_threads_gives_the_same_bits) {
    const char *paths[] = {"scalar", "avx2", "avx512", "avx512bf16", "neon"};
    const int threads[] = {1, 2, 7};
    for (int mixes = 0; mixes < 2; mixes++) {
        uint64_t wanted = 0;
        mixes_layouts = mixes;
        for (int i = 0; i < COUNT(paths) * COUNT(threads); i++) {
            if (!reopen("cpu", paths[i / COUNT(threads)], threads[i % COUNT(threads)])) continue;
            make_tensors(4001);
            uint64_t digest = run_loop(1);
            if (!i) wanted = digest;
            assert_true(digest == wanted);
        }
    }
}

static void the_callers_rounding_mode_is_kept_and_changes_no_result(void **state) {
    make_tensors(50);
    uint64_t wanted = run_loop(0);
    reopen(*state, NULL, 2);
    make_tensors(50);
    fesetround(FE_UPWARD);
    uint64_t digest = run_loop(0);
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_true(digest == wanted && mode == FE_UPWARD);
}

typedef struct trace {
    const char *call;
    int events, strays;
    double bytes;
} trace;

static void note_event(void *user, const scull_kernel_event *event) {
    trace *seen = user;
    seen->events++;
    seen->bytes += event->bytes;
    seen->strays += strcmp(event->call, seen->call) != 0 || !*event->text || event->seconds < 0;
}

TEST(each_call_shows_in_a_trace) {
    make_tensors(10);
    trace seen;
    scull_trace(context, note_event, &seen);
    for (int which = 0; which < COUNT(names); which++) {
        seen = (trace){.call = names[which]};
        OK(make_call(which, 0));
        assert_true(seen.events > 0 && seen.bytes > 0 && !seen.strays);
    }
    assert_near(seen.bytes, 10 * 37 * (2 + 2), 0); /* of the copy */
    scull_trace(context, NULL, NULL);
    run_loop(0);
    assert_int_equal(seen.events, 1);
}

TEST(malformed_tensors_are_refused_by_name) {
    mixes_layouts = false;
    scull_tensor *from = blank(SCULL_F32, SHAPE(2, 2)), *to = blank_like(SCULL_F32, from), bad;
#define COPY_TO_BAD scull_tensor_copy(context, &bad, from)
    bad = *to, bad.data = NULL;
    DECLINED(COPY_TO_BAD, SCULL_ERR_USAGE, "copy: the destination", "NULL data");
    bad = *to, bad.rank = SCULL_MAX_RANK + 1;
    DECLINED(COPY_TO_BAD, SCULL_ERR_SHAPE, "copy: the destination", "rank is 9");
    bad = *to, bad.shape = (int64_t[]){2, -2};
    DECLINED(COPY_TO_BAD, SCULL_ERR_SHAPE, "-2");
    bad = *to, bad.shape = (int64_t[]){INT64_MAX, INT64_MAX};
    DECLINED(COPY_TO_BAD, SCULL_ERR_SHAPE, "elements");
    bad = *to, bad.dtype = SCULL_DTYPE_ANY;
    DECLINED(COPY_TO_BAD, SCULL_ERR_TYPE, "type");
    bad = *to, bad.device_type = 2;
    DECLINED(COPY_TO_BAD, SCULL_ERR_USAGE, "another device");
    bad = *to, bad.byte_offset++;
    DECLINED(COPY_TO_BAD, SCULL_ERR_USAGE, "aligned");
    bad = *to, bad.strides = (int64_t[]){0, 1};
    DECLINED(COPY_TO_BAD, SCULL_ERR_USAGE, "stride");
    bad = *from, bad.strides = (int64_t[]){1, 2};
    DECLINED(COPY_TO_BAD, SCULL_ERR_USAGE, "the source and the destination overlap");
    DECLINED(scull_tensor_copy(context, to, NULL), SCULL_ERR_USAGE, "copy: the source", "NULL");
}

TEST(a_context_that_did_not_open_is_harmless) {
    make_tensors(3);
    fixture_teardown(NULL);
    for (int which = 0; which < COUNT(names); which++)
        DECLINED(make_call(which, 0), SCULL_ERR_MEMORY, "memory");
    assert_false(reopen("cpu", "abacus", 1));
    for (int which = 0; which < COUNT(names); which++)
        DECLINED(make_call(which, 0), SCULL_ERR_DEVICE, "no device");
}

TEST(tensors_may_pass_2_to_the_31_elements) {
    if (!getenv("SCULL_TEST_LONG")) skip();
    const int64_t width = ((int64_t)1 << 30) + 9, last = 2 * width - 1;
    scull_tensor *x, *mask;
    OK(scull_tensor_new(context, SCULL_F16, SHAPE(2, width), &x));
    OK(scull_tensor_new(context, SCULL_U8, SHAPE(2, width), &mask));
    scull_tensor *column = with_values(blank(SCULL_F16, SHAPE(2, 1)), VALUES(0x1p-20, 0x1p-19));
    OK(scull_tensor_broadcast(context, LIST(*column, *mask), LIST(*x, *mask)));
    assert_true(element(x, width - 1) == 0x1p-20 && element(x, last) == 0x1p-19);
    OK(scull_tensor_broadcast_gradient(context, 1, x, 1, column));
    HOLDS(column, 1024, 2048);

    scull_tensor *flag = blank(SCULL_BOOL, NOTHING), *half = SCALAR(SCULL_F32, 0.5);
    set_element(x, last, INFINITY);
    OK(scull_tensor_check_and_scale(context, 1, x, 1, x, SCALAR(SCULL_F32, 0x1p20), flag));
    HOLDS(flag, 1);
    OK(scull_tensor_sgd(context,
                        &(scull_sgd_call){sizeof(scull_sgd_call), x, NULL, x, .rate = half}));
    scull_dropout_call drop = {sizeof drop, 0.5, .seed = &(uint64_t){1}, .mask = mask};
    OK(scull_tensor_dropout(context, x, x, &drop));
    for (int64_t i = last - 64; i < last; i++) {
        bool is_kept = sc_random_bits(1, (uint64_t)i, 0, sc_stream_of("dropout")) >= 32768;
        assert_true(element(mask, i) == is_kept && element(x, i) == 2 * is_kept);
    }

    scull_tensor table = *x;
    table.rank = 1, table.shape = (int64_t[]){2 * width};
    set_element(x, last, 3);
    scull_sgd_call rows = {sizeof rows,          &table, NULL,
                           VECTOR(SCULL_F32, 4), half,   .ids = VECTOR(SCULL_I64, (double)last),
                           .height = 2 * width};
    OK(scull_tensor_sparse_sgd(context, &rows));
    assert_near(element(x, last), 1, 0);
    scull_tensor_free(context, x);
    scull_tensor_free(context, mask);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DIRECT(a_second_call_allocates_nothing),
        DIRECT_ON(a_deep_loop_stays_cached_and_the_cache_has_a_limit, "cpu"),
        DIRECT(each_allocation_may_fail_and_changes_nothing),
        DIRECT_ON(every_path_and_count_of_threads_gives_the_same_bits, "cpu"),
        DIRECT(the_callers_rounding_mode_is_kept_and_changes_no_result),
        DIRECT(each_call_shows_in_a_trace),
        DIRECT(malformed_tensors_are_refused_by_name),
        DIRECT_ON(a_context_that_did_not_open_is_harmless, "cpu"),
        DIRECT_ON(tensors_may_pass_2_to_the_31_elements, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
