/* shards.c: replicas that split the optimizer's state and the tables among them. */
#include "base/sharding.h"
#include "comm/comm.h"
#include "runtime/context.h"
#include "team.h"

static scull_status serve(replica *r) { return scull_serve_shards(r->model); }

static void *serve_on_thread(void *self) {
    replica *r = self;
    r->status = serve(r);
    return NULL;
}

/* Between these two, the first replica may call what it likes. */
static void let_others_serve(void) {
    for (replica *r = replicas + 1; r < replicas + count; r++)
        assert_int_equal(pthread_create(&r->thread, NULL, serve_on_thread, r), 0);
    use(replicas);
}

static void stop_serving(void) {
    replicas->status = serve(replicas);
    for (replica *r = replicas + 1; r < replicas + count; r++) pthread_join(r->thread, NULL);
    EACH(r) OK(r->status);
}

static snapshot whole_state(void) {
    let_others_serve();
    snapshot s = weights_now(true);
    stop_serving();
    return s;
}

/* ---- The same results ---- */

enum { HEIGHT = 61, WIDTH = 3, FIELDS = 2, CLASSES = 3, WIDE = 190, MOST_SAMPLES = 11 };

typedef struct recipe {
    scull_model_options options;
    scull_dtype dtype; /* of the table and of one weight */
    bool is_lazy;
    double tolerance;
} recipe;

/* A table that is read twice and has a padding row, a second table, a weight that travels alone,
 * and small ones of which some replicas get nothing. */
static void build(replica *r, recipe how) {
    scull_graph *h = r->g;
    scull_dtype dtype = how.dtype ? how.dtype : SCULL_F32;
    int64_t samples = scull_unknown(h, "samples");
    scull_value *ids = scull_input(h, "ids", SCULL_I64, SHAPE(samples, FIELDS));
    scull_embedding_options padded = {sizeof padded, .padding_id = &(int64_t){1}};
    scull_value *first = scull_slice(h, ids, 1, 0, 1, 1);
    scull_value *other =
        scull_parameter(h, "other", scull_normal(h, "other", dtype, SHAPE(HEIGHT, WIDTH), 0, 1));
    scull_value *rows[] = {scull_embedding(h, "table", ids, HEIGHT, WIDTH, &padded),
                           scull_embedding(h, "table", first, HEIGHT, WIDTH, &padded),
                           scull_cast(h, scull_gather(h, other, ids, 0), SCULL_F32)};
    scull_value *x = scull_flatten(h, scull_concat(h, COUNT(rows), rows, 1), 1);
    x = scull_dropout(h, "d", scull_tanh(h, scull_linear(h, "a", x, WIDE, true)), 0.3, NULL, NULL);
    x = scull_linear(h, "c", scull_tanh(h, scull_linear(h, "b", x, WIDE + 1, true)), CLASSES, true);
    scull_value *gain =
        scull_parameter(h, "gain", scull_uniform(h, "gain", dtype, SHAPE(CLASSES), 1, 2));
    x = scull_mul(h, x, scull_cast(h, gain, SCULL_F32));
    scull_output(h, "logits", x);
    scull_value *labels = scull_input(h, "labels", SCULL_I64, SHAPE(samples));
    scull_minimize(h, scull_cross_entropy(h, x, labels, 1), NULL);
    if (how.is_lazy) scull_set_parameters(h, "table.weight", SCULL_PARAMETER_LAZY, 1);
    make_model(r, how.options);
}

static void build_all(int how_many, recipe how, bool shards) {
    open_all(how_many);
    how.options.shard = shards;
    EACH(r) build(r, how);
}

static scull_status write_batch(replica *r, int batch, int first, int samples) {
    int64_t ids[FIELDS * MOST_SAMPLES], labels[MOST_SAMPLES];
    for (int i = 0; i < samples; i++) {
        int n = 7 * batch + first + i;
        ids[FIELDS * i] = n % 3, ids[FIELDS * i + 1] = HEIGHT - 1 - n * n % 17;
        labels[i] = n % 6 == 5 ? IGNORED : n % CLASSES;
    }
    scull_tensor t = {ids, .rank = 2, .dtype = SCULL_I64, .shape = (int64_t[]){samples, FIELDS}};
    SC_TRY(scull_write(r->model, SCULL_INPUT, "ids", &t));
    t.data = labels, t.rank = 1;
    return scull_write(r->model, SCULL_INPUT, "labels", &t);
}

static struct {
    int number, at_a_time; /* 0 for whole shares */
    bool updates_apart;
} batch;

/* Shares are uneven, so replicas take different numbers of micro-batches, and some get no samples.
 */
static scull_status take_batch(replica *r) {
    int samples = (int[]){MOST_SAMPLES, 3, 7}[batch.number % 3], index = (int)(r - replicas);
    int first = samples * index / count, end = samples * (index + 1) / count;
    if (batch.at_a_time) SC_TRY(scull_set_first_item(r->model, first));
    for (; batch.at_a_time && end - first > batch.at_a_time; first += batch.at_a_time) {
        SC_TRY(write_batch(r, batch.number, first, batch.at_a_time));
        SC_TRY(scull_accumulate(r->model, NULL));
    }
    SC_TRY(write_batch(r, batch.number, first, end - first));
    if (!batch.updates_apart || index % 2) return conclude(r);
    SC_TRY(scull_accumulate(r->model, NULL));
    return update(r);
}

static void train(int first, int end, int at_a_time) {
    for (batch.at_a_time = at_a_time, batch.number = first; batch.number < end; batch.number++) {
        batch.updates_apart = at_a_time && batch.number % 2;
        succeed_together(take_batch);
    }
}

static void compare_with_unsharded(int how_many, int at_a_time, recipe how, int steps) {
    snapshot states[2];
    scull_result results[2];
    for (int shards = 0; shards < 2; shards++) {
        build_all(how_many, how, shards);
        train(0, steps, at_a_time);
        results[shards] = replicas[count - 1].result;
        states[shards] = whole_state();
    }
    assert_int_equal(results[1].updates, results[0].updates);
    assert_true(results[1].updates > 0);
    assert_true((results[1].updates < steps) == (how.options.precision == SCULL_F16));
    assert_near(results[1].grad_norm, results[0].grad_norm, fmax(how.tolerance, 1e-6));
    assert_alike(states[1], states[0], how.tolerance);
}

#define IN_F64(...) OPTIONS(.precision = SCULL_F64, .rate = 0.05, __VA_ARGS__), .tolerance = 1e-10

TEST(sharded_replicas_learn_what_unsharded_ones_do) {
    const recipe recipes[] = {
        {IN_F64(.clip_norm = 0.5)},
        {IN_F64(.momentum = 0.9, .nesterov = true, .weight_decay = 0.1)},
        {IN_F64(.optimizer = SCULL_ADAGRAD, .clip_norm = 0.5, .flags = SCULL_NO_OPTIMIZATION)},
        {IN_F64(.optimizer = SCULL_ADAMW, .weight_decay = 0.1), .is_lazy = true},
        {OPTIONS(.optimizer = SCULL_ADAGRAD, .rate = 0.05), SCULL_BF16, .tolerance = 1e-2},
        /* The first steps overflow. */
        {OPTIONS(.precision = SCULL_F16, .rate = 0.05, .loss_scale = 0x1p22,
                 .loss_scale_backoff = 0x1p-5),
         .tolerance = 2e-3}};
    const int counts[] = {2, 3, 8};
    bool is_whole = !strcmp(device, "cpu");
    for (int i = 0; i < COUNT(recipes); i++)
        for (int j = 0; j < COUNT(counts); j++)
            if (is_whole || j == i % 2)
                compare_with_unsharded(counts[j], (i + j) % 2 * (counts[j] < 8 ? 2 : 1), recipes[i],
                                       4);
}

static saved_run saved;
static scull_status load(replica *r) { return scull_load(r->model, saved.bytes, saved.size); }

TEST(saved_bytes_resume_on_any_number_of_replicas) {
    recipe how = {IN_F64(.optimizer = SCULL_ADAMW, .clip_norm = 0.5), .is_lazy = true};
    build_all(3, how, true);
    train(0, 2, 0);
    let_others_serve();
    saved = save_run();
    stop_serving();
    train(2, 4, 0);
    snapshot unbroken = whole_state();
    for (int how_many = 1; how_many <= 3; how_many++) {
        build_all(how_many, how, true);
        succeed_together(load);
        train(2, 4, 0);
        report r = {0};
        snapshot resumed = whole_state();
        snapshot_compare(&resumed, &unbroken, how_many == 3 ? 0 : how.tolerance, &r);
        snapshot_free(&resumed);
        assert_passed(&r);
    }
    snapshot_free(&unbroken);
    free(saved.bytes);
}

/* Each replica evaluates as many batches as its index says, the last on the same samples. */
static scull_status evaluate_unevenly(replica *r) {
    for (int left = (int)(r - replicas); left > 0; left--) {
        SC_TRY(write_batch(r, left, 0, 3 + left));
        SC_TRY(scull_evaluate(r->model, &r->result));
    }
    return serve(r);
}

TEST(replicas_may_evaluate_different_numbers_of_batches) {
    double losses[2];
    for (int shards = 0; shards < 2; shards++) {
        build_all(3, (recipe){.options = OPTIONS(.rate = 1)}, shards);
        succeed_together(evaluate_unevenly);
        assert_true(replicas[1].result.loss == replicas[2].result.loss);
        losses[shards] = replicas[1].result.loss;
    }
    assert_true(losses[0] > 0 && losses[1] == losses[0]);
}

/* ---- Tables ---- */

enum { TALL = 400003 };

static void table_replicas(int how_many, scull_model_options options) {
    open_all(how_many);
    EACH(r) {
        scull_value *ids = scull_input(r->g, "ids", SCULL_I64, SHAPE(scull_unknown(r->g, "n")));
        scull_embedding_options padded = {sizeof padded, .padding_id = &(int64_t){TALL - 2}};
        scull_minimize(r->g, scull_embedding(r->g, "table", ids, TALL, WIDTH, &padded), NULL);
        make_model(r, options);
    }
}

/* It is larger than the block that is drawn at a time. */
TEST(a_sharded_table_starts_with_a_whole_ones_bits) {
    table_replicas(1, OPTIONS(.seed = 5));
    snapshot whole = weights_now(true);
    table_replicas(3, OPTIONS(.seed = 5, .shard = true));
    assert_alike(whole_state(), whole, 0);
}

static void note_rows(void *user, const scull_kernel_event *event) {
    if (event->index < 0 && !strcmp(event->op, "all_to_all"))
        ((replica *)user)->sent_bytes += event->bytes;
}

static void put_ids(int id_count, int distinct, int stride) {
    double *ids = test_alloc((size_t)id_count, sizeof *ids);
    for (int i = 0; i < id_count; i++) ids[i] = i % distinct * stride;
    put(SCULL_INPUT, "ids", SHAPE(id_count), id_count, ids);
    free(ids);
}

/* All but the first replica have no samples, so each gets just the gradients of its own rows, and
 * more of them than it has made room for. */
TEST(distinct_ids_are_spread_over_the_replicas) {
    enum { DISTINCT = 4000, ROW_BYTES = WIDTH * sizeof(float) };
    table_replicas(4, OPTIONS(.rate = 3 * DISTINCT * WIDTH, .shard = true));
    let_others_serve();
    array before = get(SCULL_WEIGHT, "table.weight");
    stop_serving();
    EACH(r) {
        scull_trace(context, note_rows, r);
        put_ids(r == replicas ? 3 * DISTINCT : 0, DISTINCT, 64);
    }
    succeed_together(step);
    double all = 0;
    EACH(r) all += r->sent_bytes;
    assert_true(all == 2 * DISTINCT * ROW_BYTES);
    for (int i = 1; i < count; i++) assert_in_range(replicas[i].sent_bytes / ROW_BYTES, 900, 1100);
    let_others_serve();
    array after = get(SCULL_WEIGHT, "table.weight");
    stop_serving();
    for (int i = 0; i < TALL * WIDTH; i++) {
        bool is_used = i / WIDTH % 64 == 0 && i / WIDTH / 64 < DISTINCT;
        if (fabs(before.values[i] - after.values[i] - 3 * is_used) > 1e-5)
            fail_msg("element %d", i);
    }
    free(before.values), free(after.values);
}

TEST(a_bad_id_stops_every_replica_and_changes_no_row) {
    recipe how = {.options = OPTIONS(.rate = 1)};
    build_all(2, how, true);
    snapshot before = whole_state();
    EACH(r) OK(write_batch(r, 0, 0, 1));
    ON(1, put(SCULL_INPUT, "ids", SHAPE(1, FIELDS), VALUES(0, HEIGHT)));
    together(step);
    EACH(r) REFUSED(r->status, SCULL_ERR_DATA, "replica 1", "the id 61", "'table.weight'");
    assert_alike(whole_state(), before, 0);
}

TEST(a_sharded_tensor_is_written_and_read_with_strides) {
    enum { ELEMENTS = HEIGHT * WIDTH };
    float given[ELEMENTS], got[ELEMENTS] = {0};
    for (int i = 0; i < ELEMENTS; i++) given[i] = (float)i;
    scull_tensor by_columns = {given, .rank = 2, .dtype = SCULL_F32,
                               .shape = (int64_t[]){HEIGHT, WIDTH},
                               .strides = (int64_t[]){1, HEIGHT}};
    build_all(3, (recipe){.options = OPTIONS(.optimizer = SCULL_ADAGRAD)}, true);
    EACH(r) OK(scull_write(model, SCULL_WEIGHT, "other", &by_columns));
    REFUSED(scull_write(model, SCULL_GRADIENT, "other", &by_columns), SCULL_ERR_UNSUPPORTED,
            "sharded by rows");
    let_others_serve();
    by_columns.data = got;
    OK(scull_read(model, SCULL_WEIGHT, "other", &by_columns));
    array by_rows = get(SCULL_WEIGHT, "other");
    stop_serving();
    assert_memory_equal(got, given, sizeof got);
    assert_true(by_rows.values[1] == HEIGHT);
    free(by_rows.values);
}

TEST(a_lazy_table_with_learnt_ids_is_refused) {
    open_all(2);
    scull_graph *h = replicas->g;
    scull_value *w = scull_parameter(h, "w", scull_full(h, SCULL_F32, SHAPE(2), 1));
    scull_minimize(h, scull_embedding(h, "t", scull_cast(h, w, SCULL_I64), 4, 2, NULL), NULL);
    scull_set_parameters(h, "t.weight", SCULL_PARAMETER_LAZY, 1);
    use(replicas);
    REFUSED(scull_model_new(h, &OPTIONS(.shard = true), &replicas->model), SCULL_ERR_UNSUPPORTED,
            "'t.weight' is lazy, but cannot be sharded");
}

TEST(the_parts_of_a_tensor_hold_each_element_once) {
    enum { ROWS = 13, ROW = 3, ELEMENTS = ROWS * ROW };
    scull_operand type = sc_dense(SCULL_U8, SHAPE(ROWS, ROW));
    char whole[ELEMENTS], part[ELEMENTS], piece[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) whole[i] = (char)(i + 1);
    for (int how = 0; how < 2 * 50; how++) {
        sc_sharding s = sc_sharding_of(how % 2 ? SC_BY_ROWS : SC_BY_ELEMENTS, 1 + how / 2, &type);
        sc_range all = {0, ELEMENTS}, some = {how % 7, ELEMENTS - how % 7 - how % 5};
        scull_operand held = sc_part_type(&s, &type);
        char joined[ELEMENTS] = {0};
        int64_t total = 0;
        for (int64_t i = 0; i < s.replicas; i++) {
            sc_range own = sc_range_in_part(&s, i, all), within = sc_range_in_part(&s, i, some);
            assert_in_range(own.count, 0, sc_elements(&held));
            total += own.count;
            sc_copy_to_part(&s, i, all, 1, part, whole);
            for (int at = 0; s.kind == SC_BY_ROWS && at < own.count; at += ROW) {
                assert_int_equal(sc_owner_of_row(part[at] / ROW, s.replicas), i);
                assert_int_equal(part[at] / ROW / s.replicas, at / ROW);
            }
            sc_copy_to_part(&s, i, some, 1, piece, whole + some.first);
            assert_memory_equal(piece, part + within.first, (size_t)within.count);
            sc_copy_from_part(&s, i, some, 1, joined, piece);
        }
        assert_int_equal(total, ELEMENTS);
        assert_memory_equal(joined, whole + some.first, (size_t)some.count);
    }
}

/* ---- Messages that take several rounds ---- */

/* Words from one replica to another: none, less than a round's worth, or more. */
static int64_t words_between(int64_t from, int64_t to) { return (2 * from + to) % 3 * 400001; }

static scull_status exchange_words(replica *r) {
    int64_t own = r - replicas, sent[MOST + 1] = {0}, received[MOST + 1] = {0}, wrong = 0;
    for (int i = 0; i < count; i++) {
        sent[i + 1] = sent[i] + words_between(own, i);
        received[i + 1] = received[i] + words_between(i, own);
    }
    int64_t *out = test_alloc((size_t)(sent[count] + received[count]), sizeof *out);
    int64_t *in = out + sent[count];
    for (int i = 0; i < count; i++)
        for (int64_t at = 0; at < words_between(own, i); at++)
            out[sent[i] + at] = 100 * at + 10 * own + i;
    scull_status status =
        sc_comm_all_to_all(r->context->comm, out, in, sizeof *out, (sc_row_starts){sent, received});
    for (int i = 0; i < count; i++)
        for (int64_t at = 0; at < words_between(i, own); at++)
            wrong += in[received[i] + at] != 100 * at + 10 * (int64_t)i + own;
    free(out);
    return wrong ? SCULL_ERR_DATA : status;
}

TEST(an_all_to_all_carries_any_lengths) {
    open_all(3);
    succeed_together(exchange_words);
}

TEST(a_weight_of_several_rounds_is_updated_and_read) {
    enum { LENGTH = (1 << 22) + 1001 };
    snapshot states[2];
    for (int shards = 0; shards < 2; shards++) {
        open_all(2);
        EACH(r) {
            scull_value *w = scull_parameter(
                r->g, "w", scull_uniform(r->g, "w", SCULL_F32, SHAPE(LENGTH), -1, 1));
            scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(1));
            scull_minimize(r->g, scull_mul(r->g, scull_mul(r->g, w, w), x), NULL);
            make_model(r, OPTIONS(.rate = LENGTH, .momentum = 0.5, .shard = shards));
            SAMPLES(r == replicas ? 1 : 4);
        }
        succeed_together(step);
        states[shards] = whole_state();
    }
    assert_alike(states[1], states[0], 0);
}

/* ---- Memory and order ---- */

static int64_t bytes_for_a_step(int how_many, scull_model_options options) {
    scull_plan_info plan = {.size = sizeof plan};
    open_all(how_many);
    EACH(r) {
        scull_value *x = scull_input(r->g, "x", SCULL_F32, SHAPE(1, 256));
        scull_minimize(r->g, scull_linear(r->g, "a", x, 256, true), NULL);
        make_model(r, options);
    }
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    return plan.tensor_bytes;
}

TEST(four_replicas_each_hold_a_quarter_of_adamws_state) {
    int64_t bare = bytes_for_a_step(4, OPTIONS(.shard = true));
    int64_t whole = bytes_for_a_step(4, OPTIONS(.optimizer = SCULL_ADAMW)) - bare;
    assert_int_equal(whole, 2 * 257 * 256 * sizeof(float));
    assert_int_equal(bytes_for_a_step(4, OPTIONS(.optimizer = SCULL_ADAMW, .shard = true)) - bare,
                     whole / 4);
}

/* The matrix has 16 bits on each, and a quarter of its master. The bias is read in f32. */
TEST(master_weights_exist_once) {
    int64_t in_f32 = bytes_for_a_step(4, OPTIONS(.shard = true));
    assert_int_equal(bytes_for_a_step(4, OPTIONS(.precision = SCULL_BF16)), in_f32);
    assert_int_equal(bytes_for_a_step(4, OPTIONS(.precision = SCULL_BF16, .shard = true)),
                     in_f32 - 256 * 256 * (4 - 2 - 1));
}

/* With no clipping and no sparse table, nothing is summed in another order. */
TEST(rounded_weights_give_the_bits_of_whole_ones) {
    recipe how = {.options = OPTIONS(.optimizer = SCULL_ADAMW, .precision = SCULL_BF16)};
    compare_with_unsharded(3, 2, how, 3);
}

TEST(parts_are_summed_within_the_backward_pass) {
    scull_plan_info plan = {.size = sizeof plan};
    build_all(2, (recipe){.options = OPTIONS(.rate = 1)}, true);
    OK(write_batch(&replicas[1], 0, 0, 4));
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    const char *start = strstr(plan.text, "reduce_scatter f32[2,18145]");
    const char *later = strstr(plan.text, "matmul f32[190,15]");
    assert_true(start && start < later && later < strstr(plan.text, "await"));
}

TEST(a_second_sharded_step_allocates_nothing) {
    build_all(3, (recipe){.options = OPTIONS(.rate = 1)}, true);
    EACH(r) OK(write_batch(r, 0, 0, 4));
    succeed_together(step);
    long before = allocations;
    succeed_together(step);
    assert_int_equal(allocations, before);
}

static scull_status step_and_read(replica *r) {
    float table[HEIGHT * WIDTH];
    scull_tensor to = {table, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){HEIGHT, WIDTH}};
    scull_status status = step(r);
    if (!status) status = scull_read(r->model, SCULL_WEIGHT, "other", &to);
    if (status) close_replica(r);
    return status;
}

TEST(any_failed_allocation_ends_a_sharded_step_on_all_replicas) {
    for (long nth = 1;; nth += getenv("SCULL_TEST_LONG") ? 1 : 7) {
        failing_allocation = 0;
        build_all(2, (recipe){.options = OPTIONS(.rate = 1)}, true);
        EACH(r) OK(write_batch(r, 0, 0, 2));
        failing_allocation = allocations + nth;
        together(step_and_read);
        if (allocations < failing_allocation) break;
        assert_int_equal(replicas[0].status, SCULL_ERR_MEMORY);
        assert_true(replicas[1].status == SCULL_ERR_REPLICA || !replicas[1].status);
    }
    EACH(r) OK(r->status);
}

int test_shards(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL(sharded_replicas_learn_what_unsharded_ones_do),
        ON_ALL(saved_bytes_resume_on_any_number_of_replicas),
        ON_ALL(replicas_may_evaluate_different_numbers_of_batches),
        ON_ONLY(a_sharded_table_starts_with_a_whole_ones_bits, "cpu"),
        ON_ALL(distinct_ids_are_spread_over_the_replicas),
        ON_ALL(a_bad_id_stops_every_replica_and_changes_no_row),
        ON_ALL(a_sharded_tensor_is_written_and_read_with_strides),
        ON_ONLY(a_lazy_table_with_learnt_ids_is_refused, "cpu"),
        ON_ONLY(the_parts_of_a_tensor_hold_each_element_once, "cpu"),
        ON_ONLY(an_all_to_all_carries_any_lengths, "cpu"),
        ON_ONLY(a_weight_of_several_rounds_is_updated_and_read, "cpu"),
        ON_ONLY(four_replicas_each_hold_a_quarter_of_adamws_state, "cpu"),
        ON_ONLY(master_weights_exist_once, "cpu"),
        ON_ALL(rounded_weights_give_the_bits_of_whole_ones),
        ON_ONLY(parts_are_summed_within_the_backward_pass, "cpu"),
        ON_ALL(a_second_sharded_step_allocates_nothing),
        ON_ONLY(any_failed_allocation_ends_a_sharded_step_on_all_replicas, "cpu"),
    };
    return cmocka_run_group_tests_name("shards", tests, NULL, NULL);
}
