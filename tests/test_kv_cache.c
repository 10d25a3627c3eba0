/* What a decoder needs of the engine: memory that a forward pass writes, and weights that stay in
 * 16 bits. tests/cli/test_hf_models.py has whole models. */
#include "graph/ops/ops.h"
#include "model/tokens.h"
#include "nn/kv_cache.h"
#include "support/fixture.h"

#define TOKENS(position, ...)                                                                      \
    { (int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__})), position }
#define FORWARD(...)                                                                               \
    (OK(sc_write_tokens(model, (sc_new_tokens[]){__VA_ARGS__},                                     \
                        COUNT(((sc_new_tokens[]){__VA_ARGS__})))),                                 \
     OK(scull_forward(model)))

static scull_value *first_four(scull_value *cached) { return scull_slice(g, cached, 2, 0, 4, 1); }

/* Each token's id is its key. */
static void new_model_of_ids(void) {
    sc_kv_cache cache = sc_kv_cache_new(g);
    scull_value *keys = scull_cast(g, cache.ids, SCULL_F32);
    scull_output(g, "past", first_four(sc_kv_cache_past(g, &cache, "keys", SCULL_F32, 1, 1)));
    scull_output(g, "last",
                 sc_kv_cache_last(g, &cache, sc_reshape(g, keys, cache.batch, cache.length, 1)));
    keys = sc_reshape(g, keys, cache.batch, 1, cache.length, 1);
    scull_output(g, "present", first_four(sc_kv_cache_append(g, &cache, "keys", keys)));
    NEW_MODEL();
}

TEST(the_past_is_from_before_the_new_tokens) {
    new_model_of_ids();
    FORWARD(TOKENS(0, 1, 2), TOKENS(0, 5));
    EXACTLY(SCULL_OUTPUT, "past", 0, 0, 0, 0, 0, 0, 0, 0);
    EXACTLY(SCULL_OUTPUT, "last", 2, 5);
    FORWARD(TOKENS(2, 3), TOKENS(0, 6, 7));
    EXACTLY(SCULL_OUTPUT, "past", 1, 2, 0, 0, 5, 0, 0, 0);
    EXACTLY(SCULL_OUTPUT, "present", 1, 2, 3, 0, 6, 7, 0, 0);
    FORWARD(TOKENS(700, 4), TOKENS(2, 8));
    EXACTLY(SCULL_OUTPUT, "present", 1, 2, 3, 0, 6, 7, 8, 0);
    REFUSED(sc_write_tokens(model, (sc_new_tokens[]){TOKENS(-1, 4)}, 1), SCULL_ERR_USAGE, "-1");
}

TEST(the_cache_is_not_saved) {
    new_model_of_ids();
    saved_run before = save_run();
    FORWARD(TOKENS(0, 1, 2));
    saved_run after = save_run();
    assert_int_equal(scull_count(model, SCULL_WEIGHT), 0);
    assert_int_equal(after.size, before.size);
    assert_memory_equal(after.bytes, before.bytes, before.size);
    load_run(before);
    load_run(after);
}

static scull_dtype dtype_of_weight(void) {
    scull_tensor_info info = {.size = sizeof info};
    OK(scull_describe(model, SCULL_WEIGHT, 0, &info));
    return info.dtype;
}

TEST(a_narrow_weight_does_not_round_what_is_written_to_it) {
    static const uint16_t one_to_four[] = {0x3f80, 0x4000, 0x4040, 0x4080};
    scull_operand type = sc_dense(SCULL_BF16, SHAPE(2, 2));
    scull_value *w = sc_parameter_in_place(g, "w", &type, one_to_four, (sc_blob){0});
    scull_output(g, "sums", scull_matmul(g, scull_full(g, SCULL_F32, SHAPE(1, 2), 1), w));
    scull_output(g, "flipped", scull_transpose(g, w, 0, 1));
    scull_set_parameters(g, "w", SCULL_PARAMETER_TRAINED, 0);
    NEW_MODEL();
    OK(scull_forward(model));
    assert_int_equal(dtype_of_weight(), SCULL_BF16);
    EXACTLY(SCULL_OUTPUT, "sums", 4, 6);
    EXACTLY(SCULL_OUTPUT, "flipped", 1, 3, 2, 4);

    put(SCULL_WEIGHT, "w", SHAPE(2, 2), VALUES(1025, 2, 3, 4));
    OK(scull_forward(model));
    assert_int_equal(dtype_of_weight(), SCULL_F32);
    EXACTLY(SCULL_OUTPUT, "sums", 1028, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(the_past_is_from_before_the_new_tokens), ON_DEVICE(the_cache_is_not_saved, "cpu"),
        ON_BOTH(a_narrow_weight_does_not_round_what_is_written_to_it)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
