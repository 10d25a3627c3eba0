/* The direct calls that broadcast, sum a broadcast's gradient, and copy. */
#include "support/tensors.h"

enum { TRIALS = 120, MOST_TENSORS = 4 };

/* A shape that broadcasts to that of `wide`. */
static scull_tensor *narrower(scull_dtype dtype, const scull_tensor *wide) {
    int32_t rank = rng_one_in(&rng, 2) ? wide->rank : rng_below(&rng, wide->rank + 1);
    int64_t shape[SCULL_MAX_RANK];
    for (int32_t i = 0; i < rank; i++)
        shape[i] = rng_one_in(&rng, 2) ? 1 : wide->shape[wide->rank - rank + i];
    return blank(dtype, rank, shape);
}

static void check_common_shape(int count, const scull_tensor *inputs, int32_t wanted_rank,
                               const int64_t *wanted) {
    int32_t rank = -1;
    int64_t shape[SCULL_MAX_RANK];
    OK(scull_tensor_broadcast_shape(context, count, inputs, &rank, shape));
    assert_int_equal(rank, wanted_rank);
    for (int32_t i = 0; i < rank; i++) assert_int_equal(shape[i], wanted[i]);
}

TEST(lists_of_every_type_broadcast) {
    for (int turn = 0; turn < TRIALS; turn++, free_tensors()) {
        mixes_layouts = turn % 2;
        scull_tensor *wide = of_any_shape(SCULL_F32, 600), in[MOST_TENSORS], out[MOST_TENSORS];
        int count = 1 + rng_below(&rng, MOST_TENSORS), whole = rng_below(&rng, count);
        for (int k = 0; k < count; k++) {
            scull_dtype dtype = rng_one_in(&rng, 7) ? SCULL_BOOL : numbers[rng_below(&rng, 6)];
            in[k] = *(k == whole ? blank_like(dtype, wide) : narrower(dtype, wide));
            for (int64_t i = 0; i < elements(&in[k]); i++)
                set_element(&in[k], i, rng_one_in(&rng, 3) ? 0 : rng_real(&rng, -99, 99));
            out[k] = *blank_like(dtype, wide);
        }
        check_common_shape(count, in, wide->rank, wide->shape);
        OK(scull_tensor_broadcast(context, count, in, count, out));
        for (int k = 0; k < count; k++)
            for (int64_t i = 0; i < elements(wide); i++)
                assert_near(element(&out[k], i), element(&in[k], source_of(&in[k], wide, i)), 0);
    }
}

/* Small whole numbers add up exactly in f32, in any order, so the one rounding is the last. */
static void check_gradient(scull_tensor *dy, const scull_tensor *dx) {
    scull_tensor *sums = randomized(blank_like(SCULL_F64, dx), 0, 0);
    for (int64_t i = elements(dy) - 1; i >= 0; i--) {
        int64_t to = source_of(dx, dy, i);
        set_element(dy, i, rng_below(&rng, 19) - 6);
        set_element(sums, to, element(sums, to) + element(dy, i));
    }
    scull_tensor *total = blank(dy->dtype, NOTHING);
    OK(scull_tensor_broadcast_gradient(context, LIST(*dy, *dy), LIST(*total, *dx)));
    assert_same(dx, copy_as(dx->dtype, sums));
    double sum = 0;
    for (int64_t i = 0; i < elements(sums); i++) sum += element(sums, i);
    HOLDS(total, rounded(dy->dtype, sum));
}

TEST(gradients_sum_over_added_and_stretched_axes) {
    for (int turn = 0; turn < 2 * TRIALS; turn++, free_tensors()) {
        mixes_layouts = turn % 2;
        scull_tensor *dy = of_any_shape(numbers[turn / 2 % COUNT(numbers)], 2000);
        check_gradient(dy, narrower(dy->dtype, dy));
    }
}

TEST(long_gradients_of_the_benchmarks_shapes) {
    for (int turn = 0; turn < 4; turn++, free_tensors()) {
        mixes_layouts = turn % 2;
        scull_dtype t = turn < 2 ? SCULL_F32 : SCULL_BF16;
        check_gradient(blank(t, SHAPE(131, 1024)), blank(t, SHAPE(1, 1024)));
        check_gradient(blank(t, SHAPE(1024, 131)), blank(t, SHAPE(1024, 1)));
        check_gradient(blank(t, SHAPE(43, 64, 49)), blank(t, SHAPE(1, 64, 1)));
        check_gradient(blank(t, SHAPE(44101, 3)), blank(t, SHAPE(1, 3)));
    }
}

TEST(an_dim_of_0) {
    scull_tensor *empty = blank(SCULL_F32, SHAPE(2, 0)), *column = blank(SCULL_F32, SHAPE(2, 1));
    empty = &(scull_tensor){.rank = 2, .dtype = SCULL_F32, .shape = empty->shape}; /* no data */
    check_common_shape(LIST(*empty, *column), SHAPE(2, 0));
    OK(scull_tensor_broadcast(context, LIST(*empty, *column), LIST(*empty, *empty)));

    scull_tensor *none = blank(SCULL_F32, SHAPE(0)), *two = VECTOR(SCULL_F32, 1, 2);
    DECLINED(scull_tensor_broadcast(context, LIST(*none, *two), LIST(*none, *none)),
             SCULL_ERR_SHAPE, "broadcast", "[0]", "[2]");

    scull_tensor *dy = blank(SCULL_F32, SHAPE(0, 3)), *dx = blank(SCULL_F32, SHAPE(1, 3));
    OK(scull_tensor_broadcast_gradient(context, LIST(*dy, *dy), LIST(*dx, *dy)));
    HOLDS(dx, 0, 0, 0);
}

TEST(sums_are_wider_than_16_bits_and_integers_stay_whole) {
    for (int i = 0; i < 2; i++) {
        scull_tensor *ones = randomized(blank(floats[i], SHAPE(4096)), 1, 1);
        scull_tensor *dx = blank(floats[i], SHAPE(1));
        OK(scull_tensor_broadcast_gradient(context, 1, ones, 1, dx));
        HOLDS(dx, 4096);
    }
    int64_t parts[] = {(int64_t)1 << 60, 1}, sum = 0;
    scull_tensor dy = {parts, .rank = 1, .dtype = SCULL_I64, .shape = (int64_t[]){2}};
    OK(scull_tensor_broadcast_gradient(context, 1, &dy, 1,
                                       &(scull_tensor){&sum, .dtype = dy.dtype}));
    assert_true(sum == parts[0] + 1);
}

TEST(with_nothing_to_sum_the_gradient_is_a_copy) {
    scull_tensor *dy = VECTOR(SCULL_F32, -0.0, INFINITY, 0x1p-149), *dx = blank_like(SCULL_F32, dy);
    OK(scull_tensor_broadcast_gradient(context, 1, dy, 1, dx));
    OK(scull_tensor_broadcast_gradient(context, 1, dx, 1, dx));
    OK(scull_tensor_broadcast(context, 1, dx, 1, dx));
    assert_same(dx, dy);
    assert_true(signbit(element(dx, 0)));
}

TEST(outputs_may_be_each_others_inputs) {
    scull_tensor *a = VECTOR(SCULL_F32, 1, 2), *b = VECTOR(SCULL_F32, 3, 4);
    OK(scull_tensor_broadcast(context, LIST(*a, *b), LIST(*b, *a)));
    HOLDS(a, 3, 4);
    HOLDS(b, 1, 2);
}

TEST(an_input_may_be_a_view_with_strides_of_0) {
    scull_tensor view = {(float[]){1, 2}, .rank = 2, .dtype = SCULL_F32,
                         .shape = (int64_t[]){2, 2147483649}, .strides = (int64_t[]){1, 0}};
    check_common_shape(LIST(view, *blank(SCULL_F32, SHAPE(1, 1, 1))), SHAPE(1, 2, 2147483649));
    view.shape = (int64_t[]){2, 5000};
    scull_tensor *dx = blank(SCULL_F32, SHAPE(2, 1));
    OK(scull_tensor_broadcast_gradient(context, 1, &view, 1, dx));
    HOLDS(dx, 5000, 10000);
}

TEST(in_a_plan_flat_indexes_of_a_view_pass_32_bits) {
    scull_value *column = scull_parameter(g, "x", constant(SCULL_F32, SHAPE(2, 1), VALUES(1, 2)));
    scull_value *view = scull_broadcast(g, column, SHAPE(2, 2147483649));
    scull_output(g, "end", scull_slice(g, view, 1, 2147483648, INT64_MAX, 1));
    scull_output(g, "second", scull_slice(g, scull_slice(g, view, 0, 1, 2, 1), 1, 0, 1, 1));
    NEW_MODEL(.seed = 0);
    scull_plan_info plan = {.size = sizeof plan};
    OK(scull_compile(model, SCULL_PLAN_FORWARD, &plan));
    assert_in_range(plan.arena_bytes, 0, 4096);
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "end", 1, 2);
    EXACTLY(SCULL_OUTPUT, "second", 2);
}

TEST(wrong_lists_are_refused) {
    scull_tensor *row = VECTOR(SCULL_F32, 1, 2, 3), *wide = blank(SCULL_F32, SHAPE(2, 3));
    scull_tensor *pair = VECTOR(SCULL_F32, 1, 2), *other = blank(SCULL_F32, SHAPE(2, 3));
    scull_tensor *doubles = blank(SCULL_F64, SHAPE(3)), *flags = blank(SCULL_BOOL, SHAPE(3));
    DECLINED(scull_tensor_broadcast(context, LIST(*row, *wide), 1, other), SCULL_ERR_USAGE,
             "broadcast:", "2 inputs", "1 outputs");
    DECLINED(scull_tensor_broadcast(context, NOTHING, NOTHING), SCULL_ERR_USAGE, "broadcast:");
    DECLINED(scull_tensor_broadcast(context, 1, NULL, 1, row), SCULL_ERR_USAGE, "broadcast:");
    DECLINED(scull_tensor_broadcast(context, LIST(*row, *wide), LIST(*other, *pair)),
             SCULL_ERR_SHAPE, "broadcast:", "output 1", "f32[2]", "f32[2,3]");
    DECLINED(scull_tensor_broadcast(context, 1, row, 1, doubles), SCULL_ERR_TYPE, "f64", "f32");
    int64_t shape[SCULL_MAX_RANK];
    DECLINED(scull_tensor_broadcast_shape(context, LIST(*wide, *pair), &(int32_t){0}, shape),
             SCULL_ERR_SHAPE, "broadcast", "input 1", "[2]", "[2,3]");

    DECLINED(scull_tensor_broadcast_gradient(context, LIST(*wide, *wide), 1, row), SCULL_ERR_USAGE,
             "broadcast_gradient:", "2 inputs");
    DECLINED(scull_tensor_broadcast_gradient(context, LIST(*wide, *wide), LIST(*row, *pair)),
             SCULL_ERR_SHAPE, "broadcast_gradient:", "output 1", "[2]", "[2,3]");
    DECLINED(scull_tensor_broadcast_gradient(context, 1, row, 1, wide), SCULL_ERR_SHAPE, "[2,3]");
    DECLINED(scull_tensor_broadcast_gradient(context, LIST(*wide, *row), LIST(*other, *row)),
             SCULL_ERR_SHAPE, "input 1");
    DECLINED(scull_tensor_broadcast_gradient(context, 1, wide, 1, doubles), SCULL_ERR_TYPE, "f64");
    DECLINED(scull_tensor_broadcast_gradient(context, 1, flags, 1, flags), SCULL_ERR_TYPE, "bool");
}

TEST(a_copy_converts_by_way_of_a_new_tensor) {
    for (int turn = 0; turn < COUNT(numbers) * COUNT(numbers); turn++) {
        scull_tensor *from = randomized(of_any_shape(numbers[turn / 6], 300), -999, 999), *made;
        scull_tensor *to = blank_like(SCULL_F64, from);
        OK(scull_tensor_new(context, numbers[turn % 6], from->rank, from->shape, &made));
        OK(scull_tensor_copy(context, made, from));
        OK(scull_tensor_copy(context, to, made));
        OK(scull_wait(context));
        scull_tensor_free(context, made);
        assert_same(to, copy_as(numbers[turn % 6], from));
    }
    scull_tensor *two = VECTOR(SCULL_F32, 1, 2), *one = VECTOR(SCULL_F32, 1), *made = one;
    DECLINED(scull_tensor_copy(context, two, one), SCULL_ERR_SHAPE, "copy:", "[2]", "[1]");
    REFUSED(scull_tensor_new(context, SCULL_F32, SHAPE(2, -1), &made), SCULL_ERR_SHAPE, "-1");
    assert_null(made);
    scull_tensor_free(context, made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DIRECT(lists_of_every_type_broadcast),
        DIRECT(gradients_sum_over_added_and_stretched_axes),
        DIRECT_ON(long_gradients_of_the_benchmarks_shapes, "cpu"),
        DIRECT(an_dim_of_0),
        DIRECT(sums_are_wider_than_16_bits_and_integers_stay_whole),
        DIRECT(with_nothing_to_sum_the_gradient_is_a_copy),
        DIRECT(outputs_may_be_each_others_inputs),
        DIRECT(an_input_may_be_a_view_with_strides_of_0),
        DIRECT(in_a_plan_flat_indexes_of_a_view_pass_32_bits),
        DIRECT(wrong_lists_are_refused),
        DIRECT(a_copy_converts_by_way_of_a_new_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
