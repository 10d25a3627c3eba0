/* Attention and the rotary embedding: known values, what they refuse, and attention's memory. */
#include "support/fixture.h"

static scull_value *trained(const char *name, int count, const double *values) {
    return scull_parameter(g, name, constant(SCULL_F32, SHAPE(1, 1, count, 1), count, values));
}

static void minimize_sum(scull_value *y) {
    scull_output(g, "y", y);
    scull_minimize(g, scull_sum(g, y, 0, NULL, false), NULL);
}

TEST(a_fully_masked_row_gives_zeros) {
    for (int is_bool = 0; is_bool < 2; is_bool++, new_graph()) {
        scull_value *q = trained("q", VALUES(0, 0)), *k = trained("k", VALUES(0, 0));
        scull_value *v = trained("v", VALUES(2, 4));
        scull_value *mask = is_bool ? constant(SCULL_BOOL, SHAPE(2, 1), VALUES(1, 0))
                                    : constant(SCULL_F32, SHAPE(2, 1), VALUES(0, -INFINITY));
        minimize_sum(scull_attention(g, q, k, v, mask, NULL));
        NEW_MODEL();
        OK(scull_backward(model, NULL));
        EXACTLY(SCULL_OUTPUT, "y", 3, 0);
        EXACTLY(SCULL_GRADIENT, "v", 0.5, 0.5);
        EXACTLY(SCULL_GRADIENT, "q", 0, 0);
        EXACTLY(SCULL_GRADIENT, "k", 0, 0);
    }
}

TEST(equal_scores_give_the_mean_of_what_came_before) {
    scull_value *zeros = trained("qk", VALUES(0, 0, 0));
    scull_attention_options options = {.size = sizeof options, .causal = true};
    minimize_sum(scull_attention(g, zeros, zeros, trained("v", VALUES(3, 5, 10)), NULL, &options));
    NEW_MODEL();
    OK(scull_backward(model, NULL));
    ABOUT(SCULL_OUTPUT, "y", 3, 4, 6);
    ABOUT(SCULL_GRADIENT, "v", 11 / 6.0, 5 / 6.0, 1 / 3.0);
}

/* At position 2 with a base of 4, the first pair turns by 2 and the second by 1. */
TEST(rotary_pairs_halves_or_neighbours) {
    scull_value *x = constant(SCULL_F32, SHAPE(4), VALUES(1, 0, 0, 1));
    scull_value *position = scull_scalar(g, SCULL_I64, 2);
    scull_output(g, "halves", scull_rotary(g, x, position, 4, false));
    scull_output(g, "neighbours", scull_rotary(g, x, position, 4, true));
    NEW_MODEL();
    OK(scull_forward(model));
    ABOUT(SCULL_OUTPUT, "halves", cos(2), -sin(1), sin(2), cos(1));
    ABOUT(SCULL_OUTPUT, "neighbours", cos(2), sin(2), -sin(1), cos(1));
}

static scull_value *ones(int32_t rank, const int64_t *shape) {
    return scull_full(g, SCULL_F32, rank, shape, 1);
}

TEST(shapes_that_do_not_fit_are_named) {
    scull_value *kv = ones(SHAPE(1, 2, 5, 4));
    scull_attention(g, ones(SHAPE(1, 3, 5, 4)), kv, kv, NULL, NULL);
    REFUSED(scull_graph_status(g), SCULL_ERR_SHAPE, "attention", "[1,3,5,4]", "divide");
    new_graph();
    kv = ones(SHAPE(1, 2, 5, 4));
    scull_attention(g, kv, kv, kv, ones(SHAPE(5, 4)), NULL);
    REFUSED(scull_graph_status(g), SCULL_ERR_SHAPE, "mask", "[5,4]", "[1,2,5,5]");
    new_graph();
    scull_rotary(g, ones(SHAPE(2, 3)), scull_iota(g, 2), 10000, false);
    REFUSED(scull_graph_status(g), SCULL_ERR_SHAPE, "rotary", "[2,3]", "even");
}

static int64_t arena_for_context(int64_t length) {
    new_graph();
    scull_value *x =
        scull_parameter(g, "x", scull_normal(g, "x", SCULL_F32, SHAPE(1, 4, length, 32), 0, 1));
    scull_value *is_token = scull_less(g, scull_iota(g, length), scull_scalar(g, SCULL_I64, 100));
    scull_attention_options options = {.size = sizeof options, .causal = true};
    minimize_sum(scull_attention(g, x, x, x, is_token, &options));
    NEW_MODEL();
    scull_plan_info plan = {.size = sizeof plan};
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    return plan.arena_bytes;
}

TEST(memory_grows_linearly_with_the_context) {
    int64_t shorter = arena_for_context(1024);
    assert_in_range(arena_for_context(16 * 1024), shorter, 17 * shorter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_fully_masked_row_gives_zeros),
        ON_BOTH(equal_scores_give_the_mean_of_what_came_before),
        ON_BOTH(rotary_pairs_halves_or_neighbours),
        ON_DEVICE(shapes_that_do_not_fit_are_named, "cpu"),
        ON_DEVICE(memory_grows_linearly_with_the_context, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
