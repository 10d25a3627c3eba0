/* The direct calls around the loss scale: the loss gradient, check and scale, the scale's update.
 */
#include "support/tensors.h"

TEST(the_loss_gradient_is_rounded_once_into_any_type) {
    for (int i = 0; i < COUNT(numbers); i++) {
        scull_tensor *seed = blank(numbers[i], i % 3, (int64_t[]){1, 1});
        const int64_t counts[] = {1, 3, 7, 4097, ((int64_t)1 << 32) + 1};
        for (int k = 0; k < COUNT(counts); k++) {
            OK(scull_tensor_loss_gradient(context, seed, counts[k], NULL));
            HOLDS(seed, rounded(numbers[i], 1 / (double)counts[k]));
        }
        for (int k = 0; k < COUNT(floats); k++) {
            OK(scull_tensor_loss_gradient(context, seed, 3, SCALAR(floats[k], 1024)));
            HOLDS(seed, rounded(numbers[i], 1024.0 / 3));
        }
    }
    /* Neither the scale nor 1 / count fits f16 by itself. */
    scull_tensor *seed = blank(SCULL_F16, NOTHING);
    OK(scull_tensor_loss_gradient(context, seed, 1 << 26, SCALAR(SCULL_F32, 0x1p24)));
    HOLDS(seed, 0.25);

    /* In f32 these become ties of f16; the second is subnormal. */
    OK(scull_tensor_loss_gradient(context, seed, 8283, NULL));
    HOLDS(seed, round(0x1p24 / 8283) * 0x1p-24);
    OK(scull_tensor_loss_gradient(context, seed, 18631, NULL));
    HOLDS(seed, round(0x1p24 / 18631) * 0x1p-24);
}

TEST(wrong_loss_gradients_are_refused) {
    scull_tensor *seed = SCALAR(SCULL_F32, 5), *pair = VECTOR(SCULL_F32, 1, 2);
    scull_tensor *flag = SCALAR(SCULL_BOOL, 0);
    DECLINED(scull_tensor_loss_gradient(context, seed, 0, NULL), SCULL_ERR_USAGE,
             "loss_gradient:", "is 0", "1 or more");
    DECLINED(scull_tensor_loss_gradient(context, seed, -3, NULL), SCULL_ERR_USAGE, "-3");
    DECLINED(scull_tensor_loss_gradient(context, pair, 1, NULL), SCULL_ERR_SHAPE, "f32[2]", "one");
    DECLINED(scull_tensor_loss_gradient(context, seed, 1, pair), SCULL_ERR_SHAPE, "scale");
    DECLINED(scull_tensor_loss_gradient(context, flag, 1, NULL), SCULL_ERR_TYPE, "bool");
}

/* Gives the flag, which starts out set. */
static bool finds_bad(int input_count, const scull_tensor *inputs, int output_count,
                      const scull_tensor *outputs, const scull_tensor *scale) {
    scull_tensor *flag =
        blank(rng_one_in(&rng, 2) ? SCULL_BOOL : numbers[rng_below(&rng, 6)], SHAPE(1));
    OK(scull_tensor_check_and_scale(context, input_count, inputs, output_count, outputs, scale,
                                    flag));
    assert_true(element(flag, 0) == 0 || element(flag, 0) == 1);
    return element(flag, 0) == 1;
}

TEST(mixed_lists_are_scaled_and_checked) {
    enum { MOST = 6 };
    const double bad_values[] = {INFINITY, -INFINITY, NAN};
    for (int turn = 0; turn < 120; turn++, free_tensors()) {
        mixes_layouts = turn % 2;
        scull_tensor in[MOST], out[MOST], wanted[MOST];
        scull_tensor *scale = SCALAR(SCULL_F32, rng_real(&rng, -3, 3));
        int count = rng_below(&rng, MOST + 1);
        bool has_bad = false;
        for (int k = 0; k < count; k++) {
            scull_dtype from = floats[rng_below(&rng, 4)];
            scull_dtype wide = from == SCULL_F64 ? SCULL_F64 : SCULL_F32;
            in[k] = *randomized(of_any_shape(from, turn % 10 ? 300 : 40000), -99, 99);
            int64_t size = elements(&in[k]);
            if (size && rng_one_in(&rng, 6)) {
                set_element(&in[k], rng_below(&rng, size), bad_values[rng_below(&rng, 3)]);
                has_bad = true;
            }
            out[k] = rng_one_in(&rng, 2) ? in[k]
                                         : *blank_like(rng_one_in(&rng, 2) ? wide : from, &in[k]);
            wanted[k] = *blank_like(out[k].dtype, &in[k]);
            for (int64_t i = 0; i < size; i++)
                set_element(&wanted[k], i, rounded(wide, element(&in[k], i) * element(scale, 0)));
        }
        assert_int_equal(finds_bad(count, in, count, out, scale), has_bad);
        for (int k = 0; k < count; k++) assert_same(&out[k], &wanted[k]);
    }
}

TEST(a_bad_value_is_found_at_every_place) {
    mixes_layouts = false;
    for (int k = 0; k < COUNT(floats); k++) {
        scull_tensor *x = blank(floats[k], SHAPE(131)), *one = SCALAR(floats[k], 1);
        for (int i = 0; i < elements(x); i++) {
            set_element(x, i, i % 2 ? NAN : -INFINITY);
            assert_true(finds_bad(1, x, 1, x, one));
            set_element(x, i, 60000); /* their sum overflows f16, but each is finite */
            assert_false(finds_bad(1, x, 1, x, one));
        }
    }
}

TEST(an_overflow_by_scaling_or_rounding_sets_the_flag) {
    const double largest[] = {65504, 0x1.fep127, 3e38, 1.7e308};
    for (int k = 0; k < COUNT(floats); k++) {
        scull_tensor *x = VECTOR(floats[k], largest[k], largest[k]);
        assert_false(finds_bad(1, x, 1, x, SCALAR(SCULL_F32, 1)));
        assert_true(finds_bad(1, x, 1, x, SCALAR(SCULL_F32, 2)));
        HOLDS(x, INFINITY, INFINITY);
        assert_true(finds_bad(1, x, 1, x, SCALAR(SCULL_F32, 0))); /* the input counts too */
    }
    scull_tensor *x = VECTOR(SCULL_F16, 65504), *scale = SCALAR(SCULL_F32, 1.001);
    assert_false(finds_bad(1, x, 1, blank_like(SCULL_F32, x), scale));
    assert_true(finds_bad(1, x, 1, x, scale));
}

TEST(a_small_gradient_is_kept_in_f32) {
    scull_tensor *x = VECTOR(SCULL_F16, 0x1p-10), *y = blank_like(SCULL_F32, x);
    assert_false(finds_bad(1, x, 1, y, SCALAR(SCULL_F32, 0x1p-16)));
    HOLDS(y, 0x1p-26);
    scull_tensor *precise = VECTOR(SCULL_F64, 1);
    assert_false(finds_bad(1, precise, 1, precise, SCALAR(SCULL_F64, 1e-300)));
    HOLDS(precise, 1e-300);
}

TEST(a_bad_tensor_in_the_middle_stops_nothing) {
    scull_tensor list[] = {*VECTOR(SCULL_F32, 1), *VECTOR(SCULL_F32, INFINITY),
                           *VECTOR(SCULL_F32, 3)};
    assert_true(finds_bad(3, list, 3, list, SCALAR(SCULL_F32, 2)));
    HOLDS(&list[0], 2);
    HOLDS(&list[1], INFINITY);
    HOLDS(&list[2], 6);
}

TEST(a_list_may_be_long) {
    enum { LENGTH = 700 };
    static scull_tensor list[LENGTH];
    for (int k = 0; k < LENGTH; k++) list[k] = *blank(floats[k % 4], SHAPE(1 + k % 5));
    assert_false(finds_bad(LENGTH, list, LENGTH, list, SCALAR(SCULL_F32, 2)));
    set_element(&list[LENGTH - 1], 1, NAN);
    assert_true(finds_bad(LENGTH, list, LENGTH, list, SCALAR(SCULL_F32, 2)));
    for (int k = 0; k < LENGTH; k++) assert_near(element(&list[k], 0), 28, 0);
}

TEST(wrong_checks_are_refused) {
    scull_tensor *x = VECTOR(SCULL_F32, 1, 2), *half = VECTOR(SCULL_F16, 1, 2);
    scull_tensor *whole = VECTOR(SCULL_I32, 1, 2), *three = VECTOR(SCULL_F32, 1, 2, 3);
    scull_tensor *two = SCALAR(SCULL_F32, 2), *flag = SCALAR(SCULL_BOOL, 1);
#define CHECK(...) scull_tensor_check_and_scale(context, __VA_ARGS__)
    DECLINED(CHECK(LIST(*x, *half), 1, x, two, flag), SCULL_ERR_USAGE, "check_and_scale:", "2 in");
    DECLINED(CHECK(LIST(*x, *whole), LIST(*x, *whole), two, flag), SCULL_ERR_TYPE, "input 1",
             "i32[2]", "float");
    DECLINED(CHECK(1, x, 1, half, two, flag), SCULL_ERR_TYPE, "output 0", "f16[2]", "f32[2]");
    DECLINED(CHECK(1, x, 1, three, two, flag), SCULL_ERR_SHAPE, "f32[3]", "f32[2]");
    DECLINED(CHECK(1, x, 1, x, three, flag), SCULL_ERR_SHAPE, "the scale");
    DECLINED(CHECK(1, x, 1, x, NULL, flag), SCULL_ERR_USAGE, "the scale", "NULL");
    DECLINED(CHECK(1, x, 1, x, two, whole), SCULL_ERR_SHAPE, "the flag");
    DECLINED(CHECK(1, x, 1, x, two, NULL), SCULL_ERR_USAGE, "the flag", "NULL");
}

static scull_loss_scale_call scale_of(scull_dtype dtype, double first) {
    scull_dtype counts = dtype == SCULL_F32 ? SCULL_I32 : SCULL_I64;
    scull_loss_scale_call call = {.size = sizeof call, .scale = SCALAR(dtype, first)};
    call.inverse = blank(dtype, SHAPE(1));
    call.good_steps = SCALAR(counts, 0);
    call.bad_steps = SCALAR(counts, 0);
    call.flag = blank(SCULL_BOOL, NOTHING);
    return call;
}

/* Each value is the scale after one more step. */
static void check_scales(const scull_loss_scale_call *call, bool is_bad, int count,
                         const double *scales) {
    set_element(call->flag, 0, is_bad);
    for (int i = 0; i < count; i++) {
        OK(scull_tensor_update_loss_scale(context, call));
        HOLDS(call->scale, scales[i]);
        if (call->inverse) HOLDS(call->inverse, rounded(call->inverse->dtype, 1 / scales[i]));
    }
}

TEST(the_scale_follows_the_flag) {
    for (int k = 2; k < COUNT(floats); k++) {
        scull_loss_scale_call call = scale_of(floats[k], 65536);
        set_element(call.good_steps, 0, 1997);
        check_scales(&call, false, VALUES(65536, 65536, 131072, 131072));
        HOLDS(call.good_steps, 1);
        check_scales(&call, true, VALUES(65536));
        HOLDS(call.good_steps, 0);

        call = scale_of(floats[k], 4);
        check_scales(&call, true, VALUES(2, 1, 1, 1, 1));
        HOLDS(call.bad_steps, 3);
        check_scales(&call, false, VALUES(1));
        HOLDS(call.bad_steps, 0);

        call.every = 1;
        for (int i = 1; i <= 200; i++)
            check_scales(&call, false, VALUES(fmin(ldexp(1, i), 0x1p24)));
    }
}

TEST(every_part_of_the_schedule_can_be_set) {
    scull_loss_scale_call call = scale_of(SCULL_F32, 8);
    call.every = 2, call.growth = 3, call.backoff = 0.25, call.min = 0.5, call.max = 48;
    check_scales(&call, false, VALUES(8, 24, 24, 48, 48, 48));
    check_scales(&call, true, VALUES(12, 3, 0.75, 0.5));

    call.every = -1, call.inverse = call.bad_steps = NULL;
    check_scales(&call, false, VALUES(0.5, 0.5, 0.5));

    call = scale_of(SCULL_F32, 0x1p127);
    call.every = 1, call.max = 1e300;
    check_scales(&call, false, VALUES(0x1.fffffep127)); /* infinity would never come down */
}

TEST(wrong_schedules_are_refused) {
    scull_loss_scale_call good = scale_of(SCULL_F32, 8), call = good;
    scull_tensor *half = SCALAR(SCULL_F16, 8);
#define UPDATE scull_tensor_update_loss_scale(context, &call)
    call.growth = 0.5;
    DECLINED(UPDATE, SCULL_ERR_USAGE, "update_loss_scale:", "growth", "0.5");
    call = good, call.backoff = NAN;
    DECLINED(UPDATE, SCULL_ERR_USAGE, "backoff");
    call = good, call.min = 4, call.max = 2;
    DECLINED(UPDATE, SCULL_ERR_USAGE, "max");
    call = good, call.scale = half;
    DECLINED(UPDATE, SCULL_ERR_TYPE, "f16", "f32 or f64");
    call = good, call.good_steps = half;
    DECLINED(UPDATE, SCULL_ERR_TYPE, "good_steps");
    call = good, call.bad_steps = call.good_steps;
    DECLINED(UPDATE, SCULL_ERR_USAGE, "good_steps and bad_steps overlap");
    call = good, call.flag = NULL;
    DECLINED(UPDATE, SCULL_ERR_USAGE, "the flag");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DIRECT(the_loss_gradient_is_rounded_once_into_any_type),
        DIRECT(wrong_loss_gradients_are_refused),
        DIRECT(mixed_lists_are_scaled_and_checked),
        DIRECT(a_bad_value_is_found_at_every_place),
        DIRECT(an_overflow_by_scaling_or_rounding_sets_the_flag),
        DIRECT(a_small_gradient_is_kept_in_f32),
        DIRECT(a_bad_tensor_in_the_middle_stops_nothing),
        DIRECT(a_list_may_be_long),
        DIRECT(wrong_checks_are_refused),
        DIRECT(the_scale_follows_the_flag),
        DIRECT(every_part_of_the_schedule_can_be_set),
        DIRECT(wrong_schedules_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
