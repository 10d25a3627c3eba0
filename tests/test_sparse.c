/* Embeddings, and their row-sparse gradients. */
#include "support/fixture.h"

#include <stdlib.h>

/* The rows of "ids" in a table of width 1 get the gradients "upstream". */
static void lookup_graph(int64_t rows, const int64_t *padding_id) {
    int64_t count = scull_unknown(g, "count");
    scull_embedding_options options = {.size = sizeof options, .padding_id = padding_id};
    scull_value *ids = scull_input(g, "ids", SCULL_I64, 1, &count);
    scull_value *y = scull_flatten(g, scull_embedding(g, "table", ids, rows, 1, &options), 0);
    y = scull_mul(g, y, scull_input(g, "upstream", SCULL_F32, 1, &count));
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
}

#define LOOK_UP(count, ids, upstream)                                                              \
    (put(SCULL_INPUT, "ids", SHAPE(count), ids),                                                   \
     put(SCULL_INPUT, "upstream", SHAPE(count), upstream))
#define TABLE(count, ...) put(SCULL_WEIGHT, "table.weight", SHAPE(count, 1), VALUES(__VA_ARGS__))

TEST(repeated_rows_add) {
    lookup_graph(3, NULL);
    NEW_MODEL(.rate = 0.5);
    TABLE(3, 10, 10, 10);
    LOOK_UP(3, VALUES(1, 1, 0), VALUES(2, 3, 4));
    OK(scull_step(model, &result));
    EXACTLY(SCULL_WEIGHT, "table.weight", 8, 7.5, 10);
    assert_near(result.grad_norm, sqrt(4 * 4 + 5 * 5), 1e-5); /* merged first */
    OK(scull_backward(model, NULL));
    EXACTLY(SCULL_GRADIENT, "table.weight", 4, 5, 0);
}

TEST(padding_and_no_ids_leave_the_table) {
    lookup_graph(3, &(int64_t){0});
    NEW_MODEL(.rate = 0.5);
    array start = get(SCULL_WEIGHT, "table.weight");
    assert_true(start.values[0] == 0 && start.values[1] != 0);
    free(start.values);
    TABLE(3, 0, 5, 6);
    LOOK_UP(2, VALUES(0, 0), VALUES(1, 2));
    OK(scull_step(model, NULL));
    LOOK_UP(0, NOTHING, NOTHING);
    OK(scull_step(model, NULL));
    EXACTLY(SCULL_WEIGHT, "table.weight", 0, 5, 6);
}

TEST(a_bad_id_is_named_and_changes_nothing) {
    lookup_graph(4, NULL);
    NEW_MODEL(.rate = 1);
    snapshot before = weights_now(true);
    LOOK_UP(2, VALUES(0, 4), VALUES(1, 1));
    REFUSED(scull_step(model, NULL), SCULL_ERR_DATA, "id 4", "'ids'");
    LOOK_UP(2, VALUES(0, -25536), VALUES(1, 1));
    REFUSED(scull_step(model, NULL), SCULL_ERR_DATA, "-25536");
    REFUSED(scull_backward(model, NULL), SCULL_ERR_DATA, "-25536");
    REFUSED(scull_evaluate(model, NULL), SCULL_ERR_DATA, "-25536");
    assert_alike(weights_now(true), before, 0);
    LOOK_UP(2, VALUES(0, 3), VALUES(1, 1));
    OK(scull_step(model, &result));
    assert_true(result.step == 1 && result.updates == 1);
}

/* Row 0 has the gradient 2 in the first step, and row 1 in the second. */
static void touch_rows_in_turn(scull_model_options options) {
    OK(try_model(options));
    TABLE(3, 8, 8, 8);
    for (int row = 0; row < 2; row++) {
        LOOK_UP(2, VALUES(row, row), VALUES(0.5, 1.5));
        OK(scull_step(model, NULL));
    }
}

TEST(untouched_rows_move_unless_the_table_is_lazy) {
    scull_model_options momentum = OPTIONS(.rate = 1, .momentum = 0.5);
    scull_model_options decay = OPTIONS(.rate = 1, .weight_decay = 0.5);
    scull_model_options adam = OPTIONS(.optimizer = SCULL_ADAMW, .rate = 1, .weight_decay = 0.5,
                                       .betas = (double[]){0.5, 0.5});
    lookup_graph(3, NULL);
    touch_rows_in_turn(momentum);
    EXACTLY(SCULL_WEIGHT, "table.weight", 5, 6, 8);
    touch_rows_in_turn(decay);
    EXACTLY(SCULL_WEIGHT, "table.weight", 1, 0, 2);
    touch_rows_in_turn(adam);
    ABOUT(SCULL_WEIGHT, "table.weight", 1.5 - sqrt(1 / 3.0), 2 - sqrt(2 / 3.0), 2);

    scull_set_parameters(g, "table.*", SCULL_PARAMETER_LAZY, 1);
    touch_rows_in_turn(momentum);
    EXACTLY(SCULL_WEIGHT, "table.weight", 6, 6, 8);
    touch_rows_in_turn(decay);
    EXACTLY(SCULL_WEIGHT, "table.weight", 2, 2, 8);
    touch_rows_in_turn(adam);
    ABOUT(SCULL_WEIGHT, "table.weight", 3, 4 - sqrt(2 / 3.0), 8);
}

enum { ROWS = 23, WIDTH = 5, COUNT_OF_IDS = 11 };

/* The same lookup as a product with one-hot rows, which has a dense gradient. */
static scull_value *look_up(const char *input, bool one_hot) {
    scull_value *ids = scull_input(g, input, SCULL_I64, SHAPE(COUNT_OF_IDS));
    scull_value *rows = scull_embedding(g, "table", ids, ROWS, WIDTH, NULL);
    if (!one_hot) return rows;
    ids = scull_reshape(g, ids, SHAPE(COUNT_OF_IDS, 1));
    scull_value *hot = scull_cast(g, scull_equal(g, ids, scull_iota(g, ROWS)), SCULL_F32);
    return scull_matmul(g, hot, scull_lookup(g, "table.weight"));
}

static snapshot train_table(scull_model_options options, bool one_hot, int micro_batches) {
    new_graph();
    scull_value *first = look_up("first", one_hot), *second = look_up("second", one_hot);
    scull_value *y = scull_linear(g, "head", scull_mul(g, first, scull_cos(g, second)), 2, true);
    scull_minimize(g, scull_mul(g, y, y), NULL);
    OK(try_model(options));
    uint64_t seed = 0;
    for (int step = 0; step < 3; step++) {
        for (int part = 0; part < micro_batches; part++) {
            feed(seed++, ROWS);
            OK(part ? scull_accumulate(model, NULL) : scull_backward(model, NULL));
        }
        if (!micro_batches) feed(seed++, ROWS);
        OK(micro_batches ? scull_update(model, &result) : scull_step(model, &result));
    }
    snapshot s = weights_now(false);
    snapshot_add_number(&s, "norm", result.grad_norm);
    return s;
}

TEST(sparse_gradients_give_the_dense_result) {
    const scull_model_options options[] = {
        OPTIONS(.rate = 0.5),
        OPTIONS(.rate = 0.5, .clip_norm = 0.05),
        OPTIONS(.rate = 0.5, .loss_scale = 1024),
        OPTIONS(.rate = 0.5, .momentum = 0.9, .weight_decay = 0.01),
        OPTIONS(.rate = 0.1, .optimizer = SCULL_ADAGRAD, .epsilon = 1e-3, .clip_norm = 0.05),
        OPTIONS(.rate = 0.1, .optimizer = SCULL_ADAMW, .epsilon = 1e-3)};
    for (int i = 0; i < COUNT(options); i++)
        for (int micro_batches = 0; micro_batches < 4; micro_batches++) {
            snapshot dense = train_table(options[i], true, micro_batches);
            assert_alike(train_table(options[i], false, micro_batches), dense, 1e-5);
        }
}

static int64_t arena_for(int64_t rows, scull_model_options options) {
    new_graph();
    lookup_graph(rows, NULL);
    scull_set_parameters(g, "table.*", SCULL_PARAMETER_LAZY, options.optimizer == SCULL_ADAMW);
    OK(try_model(options));
    LOOK_UP(2, VALUES(0, 1), VALUES(1, 1));
    scull_plan_info info = {.size = sizeof info};
    OK(scull_compile(model, SCULL_PLAN_STEP, &info));
    return info.arena_bytes;
}

TEST(a_taller_table_needs_no_more_scratch) {
    for (scull_optimizer optimizer = SCULL_SGD; optimizer <= SCULL_ADAGRAD; optimizer++) {
        scull_model_options options = OPTIONS(.optimizer = optimizer, .rate = 1, .clip_norm = 1);
        assert_int_equal(arena_for(100000000, options), arena_for(1000000, options));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(repeated_rows_add),
        ON_BOTH(padding_and_no_ids_leave_the_table),
        ON_BOTH(a_bad_id_is_named_and_changes_nothing),
        ON_BOTH(untouched_rows_move_unless_the_table_is_lazy),
        ON_BOTH(sparse_gradients_give_the_dense_result),
        ON_DEVICE(a_taller_table_needs_no_more_scratch, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
