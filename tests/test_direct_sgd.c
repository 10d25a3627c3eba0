/* The direct calls for SGD, dense and row-sparse. */
#include "support/tensors.h"

#define CALL(...) ((scull_sgd_call){.size = sizeof(scull_sgd_call), __VA_ARGS__})
#define DENSE(...) scull_tensor_sgd(context, &CALL(__VA_ARGS__))
#define SPARSE(...) scull_tensor_sparse_sgd(context, &CALL(__VA_ARGS__))

static scull_dtype f32_or(scull_dtype dtype) { return rng_one_in(&rng, 2) ? SCULL_F32 : dtype; }

/* Multiples of 2^-6 or so with few bits. Products and sums of them are exact in f32, so a result
 * has one right value whatever is fused, and 16 bits cannot hold it. */
static scull_tensor *coarse(scull_tensor *t) {
    for (int64_t i = elements(t) - 1; i >= 0; i--)
        set_element(t, i, (rng_below(&rng, 255) - 127) * 0x1p-6);
    return t;
}

/* All but the gradient. */
static scull_sgd_call random_call(scull_tensor *parameter) {
    scull_sgd_call call = CALL(.parameter = coarse(parameter));
    call.rate = SCALAR(f32_or(parameter->dtype), (1 + rng_below(&rng, 31)) * 0x1p-8);
    if (rng_one_in(&rng, 2))
        call.master =
            coarse(blank_like(parameter->dtype == SCULL_F64 ? SCULL_F64 : SCULL_F32, parameter));
    if (rng_one_in(&rng, 2))
        call.skip = SCALAR(rng_one_in(&rng, 2) ? SCULL_BOOL : SCULL_F32, rng_one_in(&rng, 2));
    return call;
}

/* What a call should give, in f64. A master starts unlike its parameter, which shows who is read.
 */
typedef struct outcome {
    scull_tensor *parameter, *precise;
} outcome;

static outcome before(const scull_sgd_call *call) {
    return (outcome){copy_as(SCULL_F64, call->parameter),
                     copy_as(SCULL_F64, call->master ? call->master : call->parameter)};
}

static void descend(outcome *o, const scull_sgd_call *call, int64_t at, int64_t gradient_at) {
    if (call->skip && element(call->skip, 0)) return;
    double change = element(call->rate, 0) * element(call->gradient, gradient_at);
    set_element(o->precise, at, element(o->precise, at) - change);
    set_element(o->parameter, at, element(o->precise, at));
}

static void check_outcome(const outcome *o, const scull_tensor *parameter,
                          const scull_tensor *master) {
    assert_same(parameter, copy_as(parameter->dtype, o->parameter));
    if (master) assert_same(master, o->precise);
}

TEST(dense_updates_in_every_type) {
    for (int turn = 0; turn < 240; turn++, free_tensors()) {
        mixes_layouts = turn / 4 % 2;
        scull_dtype dtype = floats[turn % 4];
        scull_sgd_call call = random_call(of_any_shape(dtype, turn % 15 ? 300 : 40000));
        const scull_tensor *p = call.parameter;
        call.gradient = coarse(rng_one_in(&rng, 3) ? blank(f32_or(dtype), SHAPE(elements(p)))
                                                   : blank_like(f32_or(dtype), p));
        if (rng_one_in(&rng, 2))
            call.parameter_out = rng_one_in(&rng, 4) ? p : blank_like(dtype, p);
        if (call.master && rng_one_in(&rng, 2)) call.master_out = blank_like(call.master->dtype, p);
        outcome old = before(&call), wanted = before(&call);
        for (int64_t i = elements(p) - 1; i >= 0; i--) descend(&wanted, &call, i, i);

        OK(scull_tensor_sgd(context, &call));
        check_outcome(&wanted, call.parameter_out ? call.parameter_out : p,
                      call.master_out ? call.master_out : call.master);
        if (call.parameter_out && call.parameter_out != p) assert_same(p, old.parameter);
        if (call.master_out) assert_same(call.master, old.precise);
    }
}

TEST(sparse_updates_in_every_type) {
    for (int turn = 0; turn < 240; turn++, free_tensors()) {
        mixes_layouts = turn / 4 % 2;
        bool is_large = turn % 15 == 0;
        int32_t rank = 1 + rng_below(&rng, 3);
        int64_t shape[] = {1 + rng_below(&rng, is_large ? 500 : 9), rng_below(&rng, 38), 2};
        scull_sgd_call call = random_call(blank(floats[turn % 4], rank, shape));
        int64_t width = elements(call.parameter) / shape[0];
        call.height = shape[0];
        shape[0] = rng_below(&rng, is_large ? 2000 : 20);
        call.gradient = coarse(blank(f32_or(floats[turn % 4]), rank, shape));
        call.ids = randomized(blank(rng_one_in(&rng, 4) ? SCULL_I32 : SCULL_I64, 1, shape), 0,
                              (double)call.height);
        if (rng_one_in(&rng, 2)) call.status = VECTOR(SCULL_I64, 0, 0);
        outcome wanted = before(&call);
        for (int64_t i = 0; i < shape[0] * width; i++)
            descend(&wanted, &call, (int64_t)element(call.ids, i / width) * width + i % width, i);

        OK(scull_tensor_sparse_sgd(context, &call));
        check_outcome(&wanted, call.parameter, call.master);
        if (call.status) HOLDS(call.status, 0, 0);
    }
}

TEST(f64_keeps_its_precision) {
    scull_tensor *p = VECTOR(SCULL_F64, 1), *one = VECTOR(SCULL_F64, 1 + 0x1p-40);
    scull_tensor *rate = SCALAR(SCULL_F64, 0.25), *tiny = SCALAR(SCULL_F64, 0x1p-200);
    OK(DENSE(p, .gradient = one, .rate = rate));
    OK(SPARSE(p, .gradient = one, .rate = rate, .ids = VECTOR(SCULL_I64, 0), .height = 1));
    HOLDS(p, 0.5 - 0x1p-41);
    OK(DENSE(p, .gradient = VECTOR(SCULL_F64, 0x1p199), .rate = tiny));
    HOLDS(p, -0x1p-41);
}

TEST(small_updates_add_up_in_the_master) {
    scull_tensor *p = VECTOR(SCULL_BF16, 256), *master = copy_as(SCULL_F32, p);
    scull_sgd_call call = CALL(p, master, VECTOR(SCULL_BF16, -1), SCALAR(SCULL_F32, 1));
    for (int step = 0; step < 4; step++) OK(scull_tensor_sgd(context, &call));
    HOLDS(p, 260);
    call.ids = VECTOR(SCULL_I64, 0), call.height = 1;
    for (int step = 0; step < 4; step++) OK(scull_tensor_sparse_sgd(context, &call));
    HOLDS(p, 264);
}

TEST(a_skip_lets_no_nan_through) {
    for (int k = 0; k < COUNT(floats); k++) {
        scull_tensor *p = VECTOR(floats[k], 1, 2), *master = copy_as(SCULL_F64, p);
        scull_sgd_call call = CALL(p, k % 2 ? master : NULL, VECTOR(floats[k], NAN, INFINITY),
                                   SCALAR(SCULL_F32, 1), SCALAR(SCULL_I32, -2));
        OK(scull_tensor_sgd(context, &call));
        call.ids = VECTOR(SCULL_I64, 1, 0), call.height = 2;
        OK(scull_tensor_sparse_sgd(context, &call));
        HOLDS(p, 1, 2);
        HOLDS(master, 1, 2);
    }
}

TEST(repeated_rows_add_before_they_are_rounded) {
    scull_tensor *table = VECTOR(SCULL_F32, 10, 10, 10);
    OK(SPARSE(table, .gradient = VECTOR(SCULL_F32, 2, 3, 4), .rate = SCALAR(SCULL_F32, 0.5),
              .ids = VECTOR(SCULL_I64, 1, 1, 0), .height = 3));
    HOLDS(table, 8, 7.5, 10);
    table = VECTOR(SCULL_BF16, 256);
    OK(SPARSE(table, .gradient = VECTOR(SCULL_BF16, -1, -1, -1, -1), .rate = SCALAR(SCULL_F32, 1),
              .ids = VECTOR(SCULL_I64, 0, 0, 0, 0), .height = 1));
    HOLDS(table, 260);
}

TEST(no_rows_change_nothing) {
    scull_tensor *table = VECTOR(SCULL_F32, 0, 5, 6), *rate = SCALAR(SCULL_F32, 1);
    scull_tensor none = {.rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){0}}, no_ids = none;
    no_ids.dtype = SCULL_I64;
    OK(SPARSE(table, .gradient = &none, .rate = rate, .ids = &no_ids, .height = 3));
    OK(SPARSE(&none, .gradient = &none, .rate = rate, .ids = &no_ids, .height = 0));
    HOLDS(table, 0, 5, 6);
}

TEST(a_bad_id_is_named_and_no_row_changes) {
    const double bad_ids[] = {4, -25536, -1, 0x1p32};
    const char *texts[] = {"id 4 ", "id -25536 ", "id -1 ", "id 4294967296 "};
    for (int k = 0; k < COUNT(bad_ids); k++) {
        scull_tensor *table = blank(floats[k], SHAPE(4, 3)),
                     *ids = VECTOR(SCULL_I64, 0, bad_ids[k]);
        scull_sgd_call call =
            CALL(table, k ? NULL : copy_as(SCULL_F32, table), blank(floats[k], SHAPE(2, 3)),
                 SCALAR(SCULL_F32, 1), .ids = ids, .height = 4);
        DECLINED(scull_tensor_sparse_sgd(context, &call), SCULL_ERR_DATA, "sparse_sgd:", texts[k],
                 "0 to 3");
        set_element(ids, 1, 3);
        OK(scull_tensor_sparse_sgd(context, &call));
        assert_near(element(table, 11), 0, 0);
    }
}

TEST(a_status_blocks_updates_until_it_is_cleared) {
    scull_tensor *table = VECTOR(SCULL_F32, 1, 2), *status = VECTOR(SCULL_I64, 0, 0);
    scull_tensor *ids = blank(SCULL_I64, SHAPE(2));
    scull_sgd_call call = CALL(table, NULL, VECTOR(SCULL_F32, 1, 1), SCALAR(SCULL_F32, 1),
                               .ids = ids, .height = 2, .status = status);
    const double second_ids[] = {-9, 5, 1};
    for (int k = 0; k < COUNT(second_ids); k++) {
        with_values(ids, VALUES(0, second_ids[k]));
        OK(scull_tensor_sparse_sgd(context, &call));
        HOLDS(status, 1, -9);
        HOLDS(table, 1, 2);
    }
    with_values(status, VALUES(0, 0));
    OK(scull_tensor_sparse_sgd(context, &call));
    HOLDS(table, 0, 1);
}

/* The table claims 2^40 rows, of which only the first three exist. */
TEST(only_the_rows_named_are_touched) {
    mixes_layouts = false;
    for (int k = 0; k < COUNT(floats); k++) {
        scull_tensor *rows = VECTOR(floats[k], 1, 2, 3), table = *rows;
        scull_tensor master = *copy_as(SCULL_F32, rows);
        table.shape = master.shape = (int64_t[]){(int64_t)1 << 40};
        OK(SPARSE(&table, k ? NULL : &master, VECTOR(SCULL_F32, 1, 1), SCALAR(SCULL_F32, 2),
                  .ids = VECTOR(SCULL_I64, 2, 2), .height = table.shape[0]));
        HOLDS(rows, 1, 2, -1);
    }
}

TEST(wrong_dense_calls_are_refused) {
    scull_tensor *p = VECTOR(SCULL_F16, 1, 2), *d = VECTOR(SCULL_F32, 1, 2);
    scull_tensor *three = VECTOR(SCULL_F32, 1, 2, 3), *bf16 = VECTOR(SCULL_BF16, 1, 2);
    scull_tensor *rate = SCALAR(SCULL_F32, 1), *f64 = SCALAR(SCULL_F64, 1);
    scull_tensor *whole = VECTOR(SCULL_I64, 0, 1);
    DECLINED(DENSE(p, NULL, three, rate), SCULL_ERR_SHAPE, "sgd:", "f32[3]", "f16[2]");
    DECLINED(DENSE(p, three, d, rate), SCULL_ERR_SHAPE, "master", "f32[3]", "f32[2]");
    DECLINED(DENSE(p, bf16, d, rate), SCULL_ERR_TYPE, "master", "bf16[2]", "f32[2]");
    DECLINED(DENSE(p, NULL, bf16, rate), SCULL_ERR_TYPE, "gradient", "bf16", "f32 or");
    DECLINED(DENSE(p, NULL, d, f64), SCULL_ERR_TYPE, "rate", "f64");
    DECLINED(DENSE(p, NULL, d, three), SCULL_ERR_SHAPE, "rate", "one element");
    DECLINED(DENSE(p, NULL, d, rate, three), SCULL_ERR_SHAPE, "skip");
    DECLINED(DENSE(whole, NULL, d, rate), SCULL_ERR_TYPE, "parameter", "i64");
    DECLINED(DENSE(p, NULL, d, NULL), SCULL_ERR_USAGE, "rate", "NULL");
    DECLINED(DENSE(d, NULL, d, rate, .parameter_out = three), SCULL_ERR_SHAPE, "parameter_out");
    DECLINED(DENSE(p, NULL, p, rate, .master_out = d), SCULL_ERR_USAGE, "no master");
    DECLINED(DENSE(p, NULL, d, rate, .ids = whole), SCULL_ERR_USAGE, "sparse_sgd");
    DECLINED(scull_tensor_sgd(context, NULL), SCULL_ERR_USAGE, "sgd:", "NULL");
}

TEST(wrong_sparse_calls_are_refused) {
    scull_tensor *table = blank(SCULL_F32, SHAPE(4, 3)), *rows = blank(SCULL_F32, SHAPE(2, 3));
    scull_tensor *narrow = blank(SCULL_F32, SHAPE(2, 2)), *reals = VECTOR(SCULL_F32, 0, 1);
    scull_tensor *ids = VECTOR(SCULL_I64, 0, 1), *one_id = VECTOR(SCULL_I64, 0);
    scull_tensor *rate = SCALAR(SCULL_F32, 1), *lone = SCALAR(SCULL_F32, 1);
#define ROWS(gradient, ...) SPARSE(table, NULL, gradient, rate, .height = 4, __VA_ARGS__)
    DECLINED(SPARSE(table, NULL, rows, rate, .ids = ids, .height = 5), SCULL_ERR_SHAPE,
             "sparse_sgd:", "f32[4,3]", "5 rows");
    DECLINED(SPARSE(lone, NULL, reals, rate, .ids = ids), SCULL_ERR_SHAPE, "parameter");
    DECLINED(ROWS(narrow, .ids = ids), SCULL_ERR_SHAPE, "f32[2,2]", "f32[2,3]");
    DECLINED(ROWS(rows, .ids = one_id), SCULL_ERR_SHAPE, "f32[2,3]", "f32[1,3]");
    DECLINED(ROWS(rows, .ids = reals), SCULL_ERR_TYPE, "ids", "integers");
    DECLINED(ROWS(rows, .ids = NULL), SCULL_ERR_USAGE, "ids", "NULL");
    DECLINED(ROWS(rows, .ids = ids, .status = one_id), SCULL_ERR_SHAPE, "status", "i64[2]");
    DECLINED(ROWS(rows, .ids = ids, .parameter_out = table), SCULL_ERR_USAGE, "in place");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DIRECT(dense_updates_in_every_type),
        DIRECT(sparse_updates_in_every_type),
        DIRECT(f64_keeps_its_precision),
        DIRECT(small_updates_add_up_in_the_master),
        DIRECT(a_skip_lets_no_nan_through),
        DIRECT(repeated_rows_add_before_they_are_rounded),
        DIRECT(no_rows_change_nothing),
        DIRECT(a_bad_id_is_named_and_no_row_changes),
        DIRECT(a_status_blocks_updates_until_it_is_cleared),
        DIRECT_ON(only_the_rows_named_are_touched, "cpu"),
        DIRECT(wrong_dense_calls_are_refused),
        DIRECT(wrong_sparse_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
