/* Replicas on threads: on the CPU, on a simulated card through NCCL, and on one through the host.
 * Built with ON_GPU, the same on real cards. Only the collective calls run on other threads. */
#include "comm/comm.h"
#include "support/fixture.h"
#include "support/simulated_card.h"

#include <pthread.h>
#include <stdlib.h>

#if defined(ON_GPU) && __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include "comm/nccl.h"
#include <nccl.h>
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)
SAME(SC_NCCL_SUCCESS, ncclSuccess);
SAME(SC_NCCL_SUM, ncclSum);
SAME(SC_NCCL_U8, ncclUint8);
SAME(SC_NCCL_I64, ncclInt64);
SAME(SC_NCCL_F32, ncclFloat32);
SAME(SC_NCCL_F64, ncclFloat64);
SAME(sizeof(sc_nccl_id), sizeof(ncclUniqueId));
#endif

enum { MOST = 5 };

typedef struct replica {
    pthread_t thread;
    scull_context *context;
    scull_graph *g;
    scull_model *model;
    scull_result result;
    scull_status (*call)(struct replica *self);
    scull_status status;
    int sums;          /* all-reduces of f32, in a trace */
    double sent_bytes; /* the largest collective */
} replica;

static replica replicas[MOST];
static int count;
static const char *device;
static double timeout;
static atomic_long allocations, live, failing_allocation;

#define EACH(r) for (replica *r = replicas; r < replicas + count && use(r); r++)
#define HANDED_OVER "cuda, handed over"

/* The fixture's calls then go to this replica. */
static bool use(const replica *r) {
    context = r->context, model = r->model;
    return true;
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
    void *memory;
    if (user == replicas && ++allocations == failing_allocation) return NULL;
    if (posix_memalign(&memory, alignment, bytes) != 0) return NULL;
    live++;
    return memset(memory, 0xff, bytes);
}

static void release(void *user, void *memory) {
    (void)user;
    live -= memory != NULL;
    free(memory);
}

static void close_replica(replica *r) {
    scull_model_free(r->model);
    scull_graph_free(r->g);
    scull_close(r->context);
    r->model = NULL, r->g = NULL, r->context = NULL;
}

static void close_all(void) {
    for (; count; count--) close_replica(&replicas[count - 1]);
    context = NULL, g = NULL, model = NULL;
    assert_int_equal(live, 0);
}

static void open_all(int how_many) {
    close_all();
#ifdef ON_GPU
    scull_context *card;
    scull_options alone = {.size = sizeof alone, .device = device};
    scull_status status = scull_open(&alone, &card);
    scull_close(card);
    if (status == SCULL_ERR_DEVICE) skip();
#endif
    scull_team *team = scull_team_new(NULL, count = how_many);
    bool is_handed_over = !strcmp(device, HANDED_OVER);
    scull_replica_options own = {sizeof own, SCULL_LINK_THREADS, team, .timeout = timeout};
    scull_options options = {.size = sizeof options,
                             .device = is_handed_over ? "cuda" : device,
                             .threads = 1,
                             .allocate = allocate,
                             .release = release,
                             .replicas = &own};
#ifndef ON_GPU
    restart_simulation();
    options.own_device = simulated_card();
#endif
    for (replica *r = replicas; r < replicas + count; r++, own.index++) {
#ifndef ON_GPU
        if (is_handed_over) {
            own.link = SCULL_LINK_NCCL;
            own.handle = simulated_communicator((int)own.index, count);
        }
#endif
        *r = (replica){.result.size = sizeof r->result};
        options.user = r;
        if (scull_open(&options, &r->context)) fail_msg("%s", scull_error(r->context));
        assert_int_equal(scull_replica_index(r->context), r - replicas);
        assert_int_equal(scull_replica_count(r->context), count);
        r->g = scull_graph_new(r->context);
    }
    scull_team_free(team);
}

static int set_up(void **state) {
    device = *state;
    timeout = 60;
    failing_allocation = 0;
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    close_all();
#ifndef ON_GPU
    assert_false(simulated.was_misused);
#endif
    return 0;
}

static void make_model(replica *r, scull_model_options options) {
    use(r);
    OK(scull_model_new(r->g, &options, &r->model));
    use(r);
}

/* Replicas of the fixture's item graph, in which each item is its own gradient. */
static void item_replicas(int how_many, scull_dtype dtype, double w, scull_model_options options) {
    open_all(how_many);
    EACH(r) {
        g = r->g;
        item_graph(dtype, w);
        r->g = g;
        make_model(r, options);
    }
}

static void *run_call(void *self) {
    replica *r = self;
    r->status = r->call(r);
    return NULL;
}

/* Each replica that has no call of its own makes this one. */
static void together(scull_status (*call)(replica *)) {
    EACH(r) {
        if (!r->call) r->call = call;
        assert_int_equal(pthread_create(&r->thread, NULL, run_call, r), 0);
    }
    EACH(r) pthread_join(r->thread, NULL), r->call = NULL;
}

static void succeed_together(scull_status (*call)(replica *)) {
    together(call);
    EACH(r) OK(r->status);
}

static scull_status step(replica *r) { return scull_step(r->model, &r->result); }
static scull_status update(replica *r) { return scull_update(r->model, &r->result); }
static scull_status conclude(replica *r) { return scull_conclude(r->model, &r->result); }
static scull_status stay_silent(replica *r) { return r->status; }

#define ON(index, statement) (use(&replicas[index]), statement)
#define NO_ITEMS put(SCULL_INPUT, "x", SHAPE(0), NOTHING)
#define ALL_HAVE(name, ...) EACH(r) EXACTLY(SCULL_WEIGHT, name, __VA_ARGS__)

static void note_collective(void *user, const scull_kernel_event *event) {
    replica *r = user;
    if (event->index >= 0) return;
    r->sums += !strcmp(event->op, "all_reduce") && !strncmp(event->text, "f32", 3);
    r->sent_bytes = fmax(r->sent_bytes, event->bytes);
}

/* ---- What a step means --------------------------------------------------------------------- */

TEST(ignored_labels_on_one_replica) {
    item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, ITEMS(10, IGNORED, IGNORED));
    ON(1, ITEMS(1, 2, 3));
    succeed_together(step);
    ALL_HAVE("w", -4);
    EACH(r) assert_int_equal(r->result.counted, 4);
}

TEST(the_three_ways_to_weigh_replicas) {
    static const double wanted[] = {
        [SCULL_REDUCE_ITEMS] = 4, [SCULL_REDUCE_REPLICAS] = 6, [SCULL_REDUCE_SUM] = 12};
    for (int i = 0; i < 2 * COUNT(wanted); i++) {
        item_replicas(2, SCULL_F32, 1,
                      OPTIONS(.rate = 1, .reduce = (scull_reduce)(i / 2), .loss_weight = 0.5));
        ON(0, ITEMS(10, IGNORED));
        ON(1, ITEMS(1, 2, 3));
        if (i % 2) {
            ITEMS(1);
            OK(scull_backward(model, NULL));
            ITEMS(2, 3);
        }
        succeed_together(conclude);
        EACH(r) ABOUT(SCULL_WEIGHT, "w", 1 - wanted[i / 2] / 2);
        EACH(r) assert_near(r->result.loss, 4, 1e-6);
    }
}

TEST(micro_batches_are_exchanged_once) {
    for (int concludes = 0; concludes < 2; concludes++) {
        item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
        EACH(r) {
            scull_trace(context, note_collective, r);
            ITEMS(1, 1);
            for (int part = concludes; part < 3; part++) OK(scull_accumulate(model, NULL));
        }
        succeed_together(concludes ? conclude : update);
        ALL_HAVE("w", -1);
        EACH(r) assert_true(r->sums == 1 && r->result.counted == 12);
    }
}

TEST(a_share_does_not_underflow) {
    item_replicas(4, SCULL_F16, 0, OPTIONS(.rate = 1, .loss_scale = 1024));
    EACH(r) ITEMS(0x1p-24);
    succeed_together(step);
    EACH(r) EXACTLY(SCULL_STATE, "master/w", -0x1p-24);
}

TEST(all_skip_when_one_overflows) {
    item_replicas(2, SCULL_F16, 1, OPTIONS(.rate = 1, .loss_scale = 8));
    ON(0, ITEMS(60000));
    ON(1, ITEMS(1));
    succeed_together(step);
    ALL_HAVE("w", 1);
    EACH(r) EXACTLY(SCULL_STATE, "loss_scale", 4);
    EACH(r) assert_true(r->result.skipped);
}

TEST(replicas_may_reach_an_update_in_different_ways) {
    item_replicas(4, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, NO_ITEMS);
    ON(1, ITEMS(4));
    ON(2, ITEMS(1, 2));
    OK(scull_backward(model, NULL));
    ITEMS(8);
    replicas[2].call = conclude;
    ON(3, NO_ITEMS);
    OK(scull_backward(model, NULL));
    replicas[3].call = update;
    succeed_together(step);
    EACH(r) ABOUT(SCULL_WEIGHT, "w", -3.75);

    EACH(r) NO_ITEMS;
    succeed_together(step);
    EACH(r) assert_true(r->result.skipped && r->result.loss == 0 && r->result.updates == 1);
}

TEST(written_gradients_are_averaged) {
    item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) put(SCULL_GRADIENT, "w", NOTHING, VALUES(r == replicas ? 1 : 5));
    succeed_together(update);
    ALL_HAVE("w", -3);
}

/* The weights' gradient is the mask, so each replica's own mask shows in its part of them. */
TEST(each_replica_has_its_own_mask) {
    enum { WIDTH = 4096 };
    static double rows[2][2 * WIDTH];
    for (int i = 0; i < 2 * WIDTH; i++) rows[i / WIDTH][i] = 1;
    for (int in_parts = 0; in_parts < 2; in_parts++) {
        open_all(2);
        EACH(r) {
            scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(1, 2, WIDTH));
            scull_value *w =
                scull_parameter(r->g, "w", scull_full(r->g, SCULL_F32, SHAPE(2, WIDTH), 0));
            x = scull_sum(r->g, scull_mul(r->g, x, w), AXES(1), false);
            scull_minimize(r->g, scull_dropout(r->g, "d", x, 0.5, NULL, NULL), NULL);
            make_model(r, OPTIONS(.rate = 1));
            put(SCULL_INPUT, "x", SHAPE(1, 2, WIDTH), 2 * WIDTH, rows[r - replicas]);
            if (in_parts) OK(scull_backward(model, NULL));
        }
        succeed_together(in_parts ? update : step);
        array w = get(SCULL_WEIGHT, "w");
        int agreed = 0;
        for (int i = 0; i < WIDTH; i++) agreed += w.values[i] == w.values[WIDTH + i];
        free(w.values);
        assert_in_range(agreed, 1888, 2208);
    }
}

TEST(running_statistics_are_averaged_by_count) {
    open_all(3);
    EACH(r) {
        scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(scull_unknown(r->g, "n"), 1));
        scull_minimize(r->g, scull_batch_norm(r->g, "norm", x, 1, 1e-5), NULL);
        make_model(r, OPTIONS(.rate = 1));
    }
    ON(0, put(SCULL_INPUT, "x", SHAPE(2, 1), VALUES(0, 2)));
    ON(1, put(SCULL_INPUT, "x", SHAPE(0, 1), NOTHING));
    ON(2, put(SCULL_INPUT, "x", SHAPE(3, 1), VALUES(3, 6, 9)));
    succeed_together(step);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.running_mean", (2 * 1 + 3 * 6) / 5.0);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.running_var", (2 * 2 + 3 * 9) / 5.0);
    EACH(r) ABOUT(SCULL_WEIGHT, "norm.bias", -1);
}

/* ---- Whole models -------------------------------------------------------------------------- */

enum { HEIGHT = 100000, FIELDS = 2, CLASSES = 3, WIDE = 300 };

/* A table, a weight that travels alone, small ones for a bucket, and dropout. */
static void mixed_model(replica *r, scull_model_options options) {
    scull_graph *h = r->g;
    int64_t items = scull_unknown(h, "items");
    scull_value *x = scull_input(h, "ids", SCULL_I64, SHAPE(items, FIELDS));
    x = scull_flatten(h, scull_embedding(h, "table", x, HEIGHT, 2, NULL), 1);
    x = scull_dropout(h, "d", scull_tanh(h, scull_linear(h, "a", x, WIDE, true)), 0.3, NULL, NULL);
    x = scull_linear(h, "c", scull_tanh(h, scull_linear(h, "b", x, WIDE / 2, true)), CLASSES, true);
    scull_value *labels = scull_input(h, "labels", SCULL_I64, SHAPE(items));
    scull_minimize(h, scull_cross_entropy(h, x, labels, 1), NULL);
    make_model(r, options);
}

static void write_items(int batch, int first, int items) {
    double ids[64], labels[32];
    for (int i = 0; i < items; i++) {
        int n = 7 * batch + first + i;
        ids[FIELDS * i] = n % 3, ids[FIELDS * i + 1] = HEIGHT - 1 - n % 5;
        labels[i] = n % 6 == 5 ? IGNORED : n % CLASSES;
    }
    put(SCULL_INPUT, "ids", SHAPE(items, FIELDS), FIELDS * items, ids);
    put(SCULL_INPUT, "labels", SHAPE(items), items, labels);
}

/* Batches of 11, 3 and 7 items. at_a_time: 0 for whole shares. */
static snapshot trained(int how_many, int at_a_time, uint32_t flags) {
    open_all(how_many);
    EACH(r)
    mixed_model(r, OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.1, .clip_norm = 0.5,
                           .precision = SCULL_F64, .flags = flags));
    scull_trace(replicas->context, at_a_time ? NULL : note_collective, replicas);
    for (int batch = 0; batch < 3; batch++) {
        int items = (int[]){11, 3, 7}[batch];
        EACH(r) {
            int first = items * (int)(r - replicas) / count;
            int end = items * (int)(r - replicas + 1) / count;
            if (at_a_time) OK(scull_set_first_item(model, first));
            for (; at_a_time && end - first > at_a_time; first += at_a_time) {
                write_items(batch, first, at_a_time);
                OK(scull_accumulate(model, NULL));
            }
            write_items(batch, first, end - first);
        }
        succeed_together(conclude);
    }
    assert_true(replicas->sent_bytes < HEIGHT * sizeof(double)); /* half the table */
    for (int i = 1; i < count; i++)
        assert_alike(ON(i, weights_now(true)), ON(0, weights_now(true)), 0);
    return weights_now(true);
}

TEST(any_split_gives_one_replicas_weights) {
    snapshot alone = trained(1, 0, 0);
    static const struct {
        int count, at_a_time;
        uint32_t flags;
    } splits[] = {{2, 0, 0}, {5, 0, 0}, {3, 2, 0}, {1, 4, 0}, {2, 3, SCULL_NO_OPTIMIZATION}};
    for (int i = 0; i < COUNT(splits); i++) {
        report r = {0};
        snapshot shared = trained(splits[i].count, splits[i].at_a_time, splits[i].flags);
        snapshot_compare(&shared, &alone, 1e-7, &r);
        snapshot_free(&shared);
        assert_passed(&r);
    }
    snapshot_free(&alone);
}

static void mixed_replicas(int how_many) {
    open_all(how_many);
    EACH(r) {
        mixed_model(r, OPTIONS(.rate = 0.1));
        write_items(0, (int)(r - replicas), 1 + (int)(r - replicas));
    }
}

TEST(an_exchange_starts_within_the_backward_pass) {
    scull_plan_info plan = {.size = sizeof plan};
    mixed_replicas(2);
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    const char *start = strstr(plan.text, "all_reduce f32[150,300]");
    const char *later = strstr(plan.text, "matmul f32[300,4]");
    assert_true(start && start < later && later < strstr(plan.text, "await"));
}

TEST(a_second_step_allocates_nothing) {
    mixed_replicas(3);
    succeed_together(step);
    long before = allocations;
    succeed_together(step);
    assert_int_equal(allocations, before);
}

/* ---- Failures ------------------------------------------------------------------------------ */

TEST(a_bad_label_stops_every_replica_and_changes_nothing) {
    mixed_replicas(3);
    snapshot before = weights_now(true);
    ON(1, put(SCULL_INPUT, "labels", SHAPE(2), VALUES(0, 7)));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_DATA, "step 1, replica 1", "label 7");
    assert_alike(weights_now(true), before, 0);
    ON(1, write_items(0, 0, 2));
    succeed_together(step);
}

TEST(a_difference_is_named) {
    item_replicas(3, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) ITEMS(1);
    OK(scull_set_rate(model, 0.5));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "rate: replica 2 has 0.5, but replica 0 has 1");
    ALL_HAVE("w", 0);

    OK(scull_set_rate(model, 1));
    scull_model_free(model);
    make_model(&replicas[2], OPTIONS(.rate = 1, .seed = 1));
    ITEMS(1);
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_USAGE, "replica 2 has another seed");
}

static scull_status gather_a_byte(replica *r) {
    return scull_gather_bytes(r->context, "", (char[MOST]){0}, 1);
}

TEST(another_call_is_named) {
    timeout = 0.5;
    item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, ITEMS(1));
    replicas[1].call = gather_a_byte;
    together(step);
    replica *r = &replicas[strstr(scull_error(replicas->context), "another call") ? 0 : 1];
    use(r);
    REFUSED(r->status, SCULL_ERR_REPLICA, "is in another call than replica");
}

TEST(a_silent_replica_is_named_in_time) {
    timeout = 0.2;
    item_replicas(3, SCULL_F32, 0, OPTIONS(.rate = 1));
    EACH(r) ITEMS(1);
    replicas[1].call = stay_silent;
    together(step);
    for (int i = 0; i < 4; i++) {
        replica *r = &replicas[i % 2 * 2];
        use(r);
        REFUSED(i < 2 ? r->status : step(r), SCULL_ERR_REPLICA,
                "replica 1 gave no answer for 0.2 s");
    }
}

/* As a program would: a replica that fails leaves. */
static scull_status step_or_leave(replica *r) {
    scull_status status = step(r);
    if (status && status != SCULL_ERR_REPLICA) close_replica(r);
    return status;
}

TEST(a_replica_that_leaves_tells_why) {
    item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    ON(0, ITEMS(1));
    together(step_or_leave);
    ON(0, REFUSED(replicas->status, SCULL_ERR_REPLICA, "replica 1 has left", "'x'", "is needed"));
}

TEST(any_allocation_may_fail) {
    for (long nth = 1;; nth++) {
        failing_allocation = 0;
        item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
        EACH(r) ITEMS(1);
        failing_allocation = allocations + nth;
        together(step_or_leave);
        if (allocations < failing_allocation) break;
        assert_int_equal(replicas[0].status, SCULL_ERR_MEMORY);
        ON(1, REFUSED(replicas[1].status, SCULL_ERR_REPLICA, "replica 0", "memory"));
    }
    ALL_HAVE("w", -1);
}

TEST(bad_places_are_refused) {
    scull_team *team = scull_team_new(NULL, 2);
    const scull_replica_options places[] = {{.link = SCULL_LINK_THREADS},
                                            {.link = SCULL_LINK_THREADS, team, 2},
                                            {.link = SCULL_LINK_NCCL},
                                            {.link = (scull_link)9},
                                            {.timeout = -1}};
    assert_null(scull_team_new(NULL, 0));
    for (int i = 0; i < COUNT(places); i++) {
        scull_replica_options own = places[i];
        own.size = sizeof own;
        scull_options options = {.size = sizeof options, .replicas = &own};
        REFUSED(scull_open(&options, &context), SCULL_ERR_USAGE, "replicas: ");
        scull_close(context);
    }
    scull_team_free(team);
}

/* ---- Direct calls -------------------------------------------------------------------------- */

enum { MOST_TENSORS = 4 };
static scull_tensor *tensors[MOST][MOST_TENSORS];

/* On the device, holding first + step * i. */
static scull_tensor *counting(scull_dtype dtype, int32_t rank, const int64_t *shape, double first,
                              double step_size) {
    scull_tensor *t;
    array a = array_new("", SCULL_F64, rank, shape);
    for (int64_t i = 0; i < a.count; i++) a.values[i] = first + step_size * (double)i;
    scull_tensor from = sc_sample_tensor(&a);
    OK(scull_tensor_new(context, dtype, rank, shape, &t));
    OK(scull_tensor_copy(context, t, &from));
    free(a.values);
    return t;
}

static array contents(const scull_tensor *t) {
    array a = array_new("", SCULL_F64, t->rank, t->shape);
    scull_tensor to = sc_sample_tensor(&a);
    OK(scull_tensor_copy(context, &to, t));
    return a;
}

static void free_all_tensors(void) {
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++) scull_tensor_free(context, tensors[r - replicas][i]);
}

static scull_status sum_in_place(replica *r) {
    scull_tensor list[MOST_TENSORS];
    for (int i = 0; i < MOST_TENSORS; i++) list[i] = *tensors[r - replicas][i];
    return scull_tensor_all_reduce(r->context, MOST_TENSORS, list, MOST_TENSORS, list);
}

TEST(all_reduce_sums_own_tensors) {
    /* In f16, 2048 + 1 + 1 is 2048. The second is longer than a round of messages. */
    static const scull_dtype dtypes[] = {SCULL_F16, SCULL_F64, SCULL_I32, SCULL_F32};
    static const int64_t sizes[] = {1, (1 << 21) + 3, 2, 0};
    for (int how_many = 1; how_many <= 3; how_many += 2) {
        open_all(how_many);
        EACH(r)
        for (int i = 0; i < MOST_TENSORS; i++)
            tensors[r - replicas][i] =
                counting(dtypes[i], 1, &sizes[i], r == replicas ? 2048 : 1, 1);
        succeed_together(sum_in_place);
        EACH(r) for (int i = 0; i < MOST_TENSORS; i++) {
            array a = contents(tensors[r - replicas][i]);
            int64_t right = 0;
            while (right < a.count && a.values[right] == (double)(2047 + count * (1 + right)))
                right++;
            free(a.values);
            assert_int_equal(right, sizes[i]);
        }
        free_all_tensors();
    }
}

static scull_status exchange_rows(replica *r) {
    scull_tensor **t = tensors[r - replicas];
    scull_rows_call call = {sizeof call, t[0], t[1], t[2], t[3], &r->result.counted};
    return scull_tensor_exchange_rows(r->context, &call);
}

static void exchange_rows_into(int64_t room) {
    EACH(r) {
        scull_tensor **t = tensors[r - replicas];
        int64_t index = r - replicas, rows = (int64_t[]){1, 0, 2}[index];
        t[0] = counting(SCULL_I32, SHAPE(rows), 7 - (double)index / 2, 1);
        t[1] = counting(SCULL_F16, SHAPE(rows, 2), 10 * (double)index + 1, 1);
        t[2] = counting(SCULL_I32, SHAPE(index == 1 ? room : 4), 9, 0);
        t[3] = counting(SCULL_F16, SHAPE(index == 1 ? room : 4, 2), 9, 0);
    }
    together(exchange_rows);
}

TEST(rows_are_exchanged) {
    open_all(3);
    exchange_rows_into(2);
    EACH(r) REFUSED(r->status, SCULL_ERR_SHAPE, "3 rows, but replica 1 has room for 2");
    free_all_tensors();
    exchange_rows_into(4);
    EACH(r) {
        OK(r->status);
        array ids = contents(tensors[r - replicas][2]), values = contents(tensors[r - replicas][3]);
        assert_int_equal(r->result.counted, 3);
        assert_memory_equal(ids.values, ((double[]){7, 6, 7, 0}), 4 * sizeof(double));
        assert_memory_equal(values.values, ((double[]){1, 2, 21, 22, 23, 24, 0, 0}),
                            8 * sizeof(double));
        free(ids.values), free(values.values);
    }
    together(sum_in_place);
    EACH(r) REFUSED(r->status, SCULL_ERR_SHAPE, "replica 1 has other types or shapes");
    free_all_tensors();
}

/* Tensor 0 is summed into tensor 1, or into the shorter tensor 2, or into none. */
static scull_status sum_into(replica *r, int64_t count_given, int into) {
    scull_tensor **t = tensors[r - replicas];
    return scull_tensor_all_reduce(r->context, 1, t[0], count_given, t[into]);
}
static scull_status sum(replica *r) { return sum_into(r, 1, 1); }
static scull_status sum_into_too_little(replica *r) { return sum_into(r, 1, 2); }
static scull_status sum_into_nothing(replica *r) { return sum_into(r, 0, 1); }
static scull_status exchange_nothing(replica *r) {
    return scull_tensor_exchange_rows(r->context, NULL);
}

TEST(a_call_that_one_refuses_all_refuse_and_the_next_one_works) {
    scull_status (*const wrong[])(replica *) = {sum_into_too_little, sum_into_nothing,
                                                exchange_nothing};
    open_all(2);
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++)
        tensors[r - replicas][i] = counting(SCULL_F32, SHAPE(i < 2 ? 2 : 1), i + 1, 1);
    for (int i = 0; i < COUNT(wrong); i++) {
        replicas[1].call = wrong[i];
        together(sum);
        assert_int_equal(replicas[1].status, i ? SCULL_ERR_USAGE : SCULL_ERR_SHAPE);
        assert_null(strstr(scull_error(replicas[1].context), "replica"));
        ON(0, REFUSED(replicas->status, replicas[1].status, "replica 1 has refused the call"));
    }
    succeed_together(sum);
    array sums = contents(tensors[1][1]);
    assert_memory_equal(sums.values, ((double[]){2, 4}), 2 * sizeof(double));
    free(sums.values);
    free_all_tensors();
}

TEST(no_rows_at_all_are_exchanged_too) {
    open_all(2);
    EACH(r)
    for (int i = 0; i < MOST_TENSORS; i++)
        tensors[r - replicas][i] = counting(SCULL_I64, SHAPE(i < 2 ? 0 : 2), 9, 0);
    succeed_together(exchange_rows);
    for (int i = 2; i < MOST_TENSORS; i++) {
        array filled = contents(tensors[1][i]);
        assert_memory_equal(filled.values, ((double[]){0, 0}), 2 * sizeof(double));
        free(filled.values);
    }
    free_all_tensors();
}

/* ---- Cards and cores ----------------------------------------------------------------------- */

TEST(ranks_take_cards_and_cores_by_their_place_on_their_machine) {
    const sc_seat seats[] = {{"a", 1}, {"b", 1}, {"a", 1}, {"b", 2}, {"a", 1}, {"a", 7}};
    const int32_t of_three[] = {0, 0, 1, 1, 2, 0}, of_eight[] = {0, 0, 1, 1, 2, 3};
    const int threads[] = {2, 8, 2, 8, 2, 8};
    for (int32_t i = 0; i < COUNT(seats); i++) {
        assert_int_equal(sc_card_for(seats, i, 1), 0);
        assert_int_equal(sc_card_for(seats, i, 3), of_three[i]);
        assert_int_equal(sc_card_for(seats, i, 8), of_eight[i]);
        assert_int_equal(sc_card_for(NULL, i, 4), i % 4);
        assert_int_equal(sc_threads_for(seats, COUNT(seats), i, 8), threads[i]);
        assert_int_equal(sc_threads_for(NULL, COUNT(seats), i, 2), 1);
    }
    assert_true(sc_is_card_shared(seats, COUNT(seats), of_three));
    assert_false(sc_is_card_shared(seats, COUNT(seats), of_eight));
}

#ifndef ON_GPU
TEST(nccl_is_used_where_each_replica_has_a_card) {
    mixed_replicas(2);
    succeed_together(step);
    assert_true((simulated.collectives > 0) == (strcmp(device, "cuda:0") != 0));
    close_all();
    assert_int_equal(simulated.live, strcmp(device, HANDED_OVER) ? 0 : 2);
}

TEST(nccl_is_aborted_when_a_replica_is_silent) {
    timeout = 0.2;
    item_replicas(2, SCULL_F32, 0, OPTIONS(.rate = 1));
    simulated.has_silent_rank = true;
    ON(0, ITEMS(1));
    REFUSED(step(replicas), SCULL_ERR_REPLICA, "no answer for 0.2 s");
    assert_int_equal(simulated.aborts, 1);
}
#endif

#define ON_ONLY(name, device)                                                                      \
    { #name " on " device, name, set_up, tear_down, (void *)(device) }
#ifdef ON_GPU
#define ON_ALL(name) ON_ONLY(name, "cuda")
#else
#define ON_CARDS(name) ON_ONLY(name, "cuda"), ON_ONLY(name, "cuda:0"), ON_ONLY(name, HANDED_OVER)
#define ON_ALL(name) ON_ONLY(name, "cpu"), ON_CARDS(name)
#endif

int main(int argument_count, char **arguments) {
    const struct CMUnitTest tests[] = {
        ON_ALL(ignored_labels_on_one_replica),
        ON_ALL(the_three_ways_to_weigh_replicas),
        ON_ALL(micro_batches_are_exchanged_once),
        ON_ALL(a_share_does_not_underflow),
        ON_ALL(all_skip_when_one_overflows),
        ON_ALL(replicas_may_reach_an_update_in_different_ways),
        ON_ALL(written_gradients_are_averaged),
        ON_ALL(each_replica_has_its_own_mask),
        ON_ALL(running_statistics_are_averaged_by_count),
        ON_ALL(any_split_gives_one_replicas_weights),
        ON_ALL(a_second_step_allocates_nothing),
        ON_ALL(a_bad_label_stops_every_replica_and_changes_nothing),
        ON_ALL(a_difference_is_named),
        ON_ALL(all_reduce_sums_own_tensors),
        ON_ALL(rows_are_exchanged),
        ON_ALL(no_rows_at_all_are_exchanged_too),
        ON_ALL(a_call_that_one_refuses_all_refuse_and_the_next_one_works),
#ifndef ON_GPU
        ON_CARDS(nccl_is_used_where_each_replica_has_a_card),
        ON_ONLY(nccl_is_aborted_when_a_replica_is_silent, HANDED_OVER),
#endif
        ON_ONLY(an_exchange_starts_within_the_backward_pass, "cpu"),
        ON_ONLY(another_call_is_named, "cpu"),
        ON_ONLY(a_silent_replica_is_named_in_time, "cpu"),
        ON_ONLY(a_replica_that_leaves_tells_why, "cpu"),
        ON_ONLY(any_allocation_may_fail, "cpu"),
        ON_ONLY(bad_places_are_refused, "cpu"),
        ON_ONLY(ranks_take_cards_and_cores_by_their_place_on_their_machine, "cpu"),
    };
    if (argument_count > 1) cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
