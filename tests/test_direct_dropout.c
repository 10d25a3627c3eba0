/* The direct calls for dropout and its gradient. */
#include "base/random.h"
#include "support/tensors.h"

#define CALL(...) ((scull_dropout_call){.size = sizeof(scull_dropout_call), __VA_ARGS__})
#define FORWARD(y, x, ...) scull_tensor_dropout(context, y, x, &CALL(__VA_ARGS__))
#define BACKWARD(dx, dy, ...) scull_tensor_dropout_gradient(context, dx, dy, &CALL(__VA_ARGS__))
#define WITH(...) (&(scull_dropout_options){.size = sizeof(scull_dropout_options), __VA_ARGS__})
#define SEED(value) (&(uint64_t){value})

static const char *const modes[] = {NULL, "upscale_in_train", "downscale_in_infer",
                                    "downgrade_in_infer"};

static int count_equal(const scull_tensor *t, double value) {
    int count = 0;
    for (int64_t i = elements(t) - 1; i >= 0; i--) count += element(t, i) == value;
    return count;
}

/* y is x * factor where the mask is set, and else 0. The factor may be rounded to f32, no less. */
static void check_masked(const scull_tensor *y, const scull_tensor *x, const scull_tensor *mask,
                         double factor) {
    double slack = epsilon_of(x->dtype) / 2 + 2 * fmin(epsilon_of(x->dtype), 0x1p-23);
    for (int64_t i = elements(x) - 1; i >= 0; i--) {
        double wanted = element(mask, source_of(mask, x, i)) ? element(x, i) * factor : 0;
        assert_near(element(y, i), wanted, slack * fabs(wanted));
    }
}

/* Draws the axes along which the mask varies, and gives a mask of that shape. */
static scull_tensor *mask_for(const scull_tensor *x, int32_t *axes,
                              scull_dropout_options *options) {
    int64_t shape[SCULL_MAX_RANK];
    options->axes = rng_one_in(&rng, 2) ? axes : NULL;
    for (int32_t i = 0; i < x->rank; i++) {
        bool varies = !options->axes || rng_one_in(&rng, 2);
        shape[i] = varies ? x->shape[i] : 1;
        if (varies && options->axes) axes[options->axis_count++] = i - i % 2 * x->rank;
    }
    return blank(rng_one_in(&rng, 2) ? SCULL_U8 : SCULL_BOOL, x->rank, shape);
}

static void check_stream(const scull_dropout_call *call, uint64_t seed, bool varies_by_sample) {
    const scull_tensor *mask = call->mask;
    int64_t count = elements(mask);
    uint64_t start = count && varies_by_sample ? call->first_item * (count / mask->shape[0]) : 0;
    uint32_t stream = sc_stream_of(call->name ? call->name : "dropout");
    for (int64_t i = 0; i < count; i++) {
        uint16_t bits = sc_random_bits(seed, start + (uint64_t)i, (uint32_t)call->step, stream);
        assert_near(element(mask, i), bits >= round(call->p * 65536), 0);
    }
}

TEST(training_follows_the_documented_stream_in_every_type_and_mode) {
    for (int turn = 0; turn < 160; turn++, free_tensors()) {
        mixes_layouts = turn / 16 % 2;
        scull_dtype dtype = floats[turn % 4];
        scull_tensor *x = randomized(of_any_shape(dtype, turn % 15 ? 300 : 40000), 1, 9);
        scull_dropout_options *options = WITH(modes[turn / 4 % 4]);
        int32_t axes[SCULL_MAX_RANK] = {-1};
        uint64_t seed = rng_bits(&rng) << 11; /* a double holds it */
        scull_dropout_call call = CALL(rng_real(&rng, 0, 0.95), .options = options);
        call.mask = mask_for(x, axes, options);
        call.name = turn % 3 ? "layer" : NULL;
        call.step = rng_below(&rng, 1000);
        call.first_item = (int64_t)(rng_bits(&rng) >> (turn % 5 ? 60 : 24));
        if (rng_one_in(&rng, 2))
            call.seed = &seed;
        else
            call.seed_tensor = SCALAR(SCULL_I64, (double)(int64_t)seed);
        double factor = turn / 4 % 4 < 2 ? 1 / (1 - call.p) : 1;

        scull_tensor *y = blank_like(dtype, x), *in_place = copy_as(dtype, x);
        OK(scull_tensor_dropout(context, y, x, &call));
        check_stream(&call, seed, x->rank && (!options->axes || axes[0] == 0));
        check_masked(y, x, call.mask, factor);

        scull_tensor *by_mask = blank_like(dtype, x), *by_seed = blank_like(dtype, x);
        OK(BACKWARD(by_mask, x, call.p, .options = options, .mask = call.mask));
        call.mask = NULL;
        OK(scull_tensor_dropout_gradient(context, by_seed, x, &call));
        OK(scull_tensor_dropout(context, in_place, in_place, &call));
        assert_same(by_mask, y);
        assert_same(by_seed, y);
        assert_same(in_place, y);
    }
}

TEST(evaluation_drops_nothing) {
    for (int turn = 0; turn < 16; turn++) {
        scull_tensor *x = randomized(of_any_shape(floats[turn % 4], 300), 1, 9);
        scull_tensor *y = blank_like(x->dtype, x), *mask = blank_like(SCULL_U8, x);
        OK(FORWARD(y, x, 0.3, .evaluating = true, WITH(modes[turn / 4]), .mask = mask));
        assert_int_equal(count_equal(mask, 1), elements(x));
        check_masked(y, x, mask, turn / 4 < 2 ? 1 : 0.7);
    }
}

TEST(rates_of_0_and_1) {
    for (int k = 0; k < COUNT(floats); k++) {
        scull_tensor *x = VECTOR(floats[k], 1, -2, 3, INFINITY), *y = blank_like(floats[k], x);
        OK(FORWARD(y, x, 1, .seed = SEED(1)));
        HOLDS(y, 0, 0, 0, 0);
        OK(FORWARD(y, x, 1, .evaluating = true));
        assert_same(y, x);
        OK(BACKWARD(y, x, 1, .seed = SEED(1)));
        HOLDS(y, 0, 0, 0, 0);
        OK(FORWARD(y, x, 0, .seed = SEED(1)));
        assert_same(y, x);
    }
}

TEST(the_rate_is_honoured_to_16_bits) {
    mixes_layouts = false;
    scull_tensor *x = randomized(blank(SCULL_BF16, SHAPE(1 << 20)), 1, 1);
    scull_tensor *y = blank_like(SCULL_BF16, x);
    OK(FORWARD(y, x, 0, .seed = SEED(3)));
    assert_int_equal(count_equal(y, 0), 0);
    OK(FORWARD(y, x, 0x1p-10, .seed = SEED(3)));
    assert_in_range(count_equal(y, 0), 864, 1184);
    OK(FORWARD(y, x, 0x1p-16, .seed = SEED(3)));
    assert_in_range(count_equal(y, 0), 2, 36);

    /* The factor, 65536, is more than f16 holds. */
    x = randomized(blank_like(SCULL_F16, x), 0.5, 0.5);
    OK(FORWARD(x, x, 1 - 0x1p-16, .seed = SEED(3)));
    assert_in_range(count_equal(x, 32768), 2, 36);
}

TEST(masks_differ_by_seed_name_step_and_replica) {
    scull_tensor *x = randomized(blank(SCULL_F32, SHAPE(1, 4096)), 1, 1);
    scull_tensor *first = blank_like(SCULL_F32, x), *both = blank_like(SCULL_F32, x);
    const scull_dropout_call others[] = {
        CALL(0.5, .seed = SEED(1 + ((uint64_t)1 << 32))), CALL(0.5, .name = "b", .seed = SEED(1)),
        CALL(0.5, .step = 1, .seed = SEED(1)), CALL(0.5, .first_item = 1, .seed = SEED(1))};
    OK(FORWARD(first, x, 0.5, .seed = SEED(1)));
    for (int k = 0; k < COUNT(others); k++) {
        OK(scull_tensor_dropout(context, both, x, &others[k]));
        int agreements = 0;
        for (int i = 0; i < 4096; i++) agreements += element(first, i) == element(both, i);
        assert_in_range(agreements, 1888, 2208);
    }
}

TEST(with_no_seed_one_is_drawn_and_returned) {
    scull_tensor *x = randomized(blank(SCULL_F32, SHAPE(200)), 1, 9);
    scull_tensor *y = blank_like(SCULL_F32, x), *dx = randomized(blank_like(SCULL_F32, x), 1, 1);
    uint64_t first = 0, second = 0;
    OK(FORWARD(y, x, 0.5, .drawn_seed = &first));
    OK(FORWARD(y, x, 0.5, .drawn_seed = &second));
    assert_true(first != second);
    OK(BACKWARD(dx, dx, 0.5, .seed = &second));
    for (int i = 0; i < elements(x); i++)
        assert_near(element(dx, i), element(y, i) / element(x, i), 0);
}

/* Runs `samples` more samples of the model's batch, and the same by the direct call. */
static void check_part(scull_dropout_call *call, scull_dtype dtype, int64_t samples) {
    scull_tensor *x = randomized(blank(dtype, SHAPE(samples, 3, 7)), 1, 9);
    scull_tensor *planned = blank_like(dtype, x);
    OK(scull_write(model, SCULL_INPUT, "x", x));
    OK(scull_accumulate(model, NULL));
    OK(scull_read(model, SCULL_OUTPUT, "y", planned));
    OK(scull_tensor_dropout(context, x, x, call));
    assert_same(x, planned);
    call->first_item += samples;
}

TEST(the_mask_is_the_models_for_each_step_and_micro_batch) {
    const scull_dropout_options *options[] = {
        NULL, WITH(modes[2]), WITH(NULL, (int32_t[]){0, 2}, 2), WITH(NULL, (int32_t[]){1, 2}, 2)};
    for (int k = 0; k < COUNT(floats); k++, new_graph()) {
        scull_value *x = scull_input(g, "x", floats[k], SHAPE(scull_unknown(g, "samples"), 3, 7));
        scull_value *y = scull_dropout(g, "block.drop", x, 0.3, NULL, options[k]);
        scull_output(g, "y", y);
        scull_minimize(g, scull_mul(g, y, scull_parameter(g, "w", scull_scalar(g, floats[k], 1))),
                       NULL);
        NEW_MODEL(.seed = 0xfedcba9876543210u);
        for (int64_t step = 0; step < 3; step++) {
            scull_dropout_call call = CALL(0.3, .options = options[k], "block.drop", step,
                                           .seed = SEED(0xfedcba9876543210u));
            for (int64_t part = 0; part <= step; part++) check_part(&call, floats[k], 5 - 2 * part);
            OK(scull_update(model, NULL));
        }
    }
}

TEST(wrong_calls_are_refused) {
    scull_tensor *x = VECTOR(SCULL_F32, 1, 2), *y = blank_like(SCULL_F32, x);
    scull_tensor *ids = VECTOR(SCULL_I64, 1, 2), *half = VECTOR(SCULL_F16, 1, 2);
    scull_tensor *three = blank(SCULL_BOOL, SHAPE(3)), *real = SCALAR(SCULL_F32, 1);
    scull_tensor *seed = SCALAR(SCULL_I64, 1);
    DECLINED(FORWARD(y, x, -0.1), SCULL_ERR_USAGE, "dropout", "-0.1", "from 0 to 1");
    DECLINED(FORWARD(y, x, NAN), SCULL_ERR_USAGE, "nan");
    DECLINED(FORWARD(y, x, 1.5, .evaluating = true), SCULL_ERR_USAGE, "1.5");
    DECLINED(FORWARD(y, x, 0.5, .options = WITH("sideways")), SCULL_ERR_USAGE, "sideways",
             modes[1]);
    DECLINED(FORWARD(y, x, 0.5, .options = WITH(NULL, (int32_t[]){1}, 1)), SCULL_ERR_SHAPE,
             "axis 1");
    DECLINED(FORWARD(ids, ids, 0.5), SCULL_ERR_TYPE, "i64[2]", "float");
    DECLINED(FORWARD(half, x, 0.5), SCULL_ERR_TYPE, "dropout:", "f16[2]", "f32[2]");
    DECLINED(FORWARD(y, x, 0.5, .mask = three), SCULL_ERR_SHAPE, "mask", "bool[3]", "bool[2]");
    DECLINED(FORWARD(y, x, 0.5, .mask = half), SCULL_ERR_TYPE, "mask", "f16");
    DECLINED(FORWARD(y, x, 0.5, .seed_tensor = real), SCULL_ERR_TYPE, "seed", "integer");
    DECLINED(FORWARD(y, x, 0.5, .seed_tensor = ids), SCULL_ERR_SHAPE, "seed", "one element");
    DECLINED(FORWARD(y, x, 0.5, .seed = SEED(1), seed), SCULL_ERR_USAGE, "give one");
    DECLINED(FORWARD(y, x, 0.5, .step = -1), SCULL_ERR_USAGE, "step is -1");
    DECLINED(BACKWARD(y, x, 0.5), SCULL_ERR_USAGE, "dropout_gradient:", "mask or the seed");
    DECLINED(BACKWARD(y, x, 0.5, .evaluating = true, .seed = SEED(1)), SCULL_ERR_USAGE,
             "dropout_gradient:", "evaluation");
    DECLINED(BACKWARD(y, x, 0.5, .options = WITH("sideways"), .seed = SEED(1)), SCULL_ERR_USAGE,
             "sideways");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DIRECT(training_follows_the_documented_stream_in_every_type_and_mode),
        DIRECT(evaluation_drops_nothing),
        DIRECT(rates_of_0_and_1),
        DIRECT_ON(the_rate_is_honoured_to_16_bits, "cpu"),
        DIRECT(masks_differ_by_seed_name_step_and_replica),
        DIRECT(with_no_seed_one_is_drawn_and_returned),
        DIRECT(the_mask_is_the_models_for_each_step_and_micro_batch),
        DIRECT(wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
