/* Low-rank adapters, through the public header. */
#include "support/fixture.h"

#define ADAPTERS(...) (&(scull_adapter_options){sizeof(scull_adapter_options), __VA_ARGS__})

/* y = W x, with W = [[1, 2], [3, 4], [5, 6]], in one of the four ways that a matmul can say it. */
static void product_graph(bool is_stored_flipped, bool is_on_the_left) {
    new_graph();
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(1, 2));
    scull_value *w = scull_parameter(
        g, "net.fc.weight",
        is_stored_flipped ? constant(SCULL_F32, SHAPE(2, 3), VALUES(1, 3, 5, 2, 4, 6))
                          : constant(SCULL_F32, SHAPE(3, 2), VALUES(1, 2, 3, 4, 5, 6)));
    if (is_stored_flipped == is_on_the_left) w = scull_transpose(g, w, 0, 1);
    scull_value *y =
        is_on_the_left ? scull_matmul(g, w, scull_transpose(g, x, 0, 1)) : scull_matmul(g, x, w);
    y = scull_reshape(g, y, SHAPE(3));
    scull_output(g, "y", y);
    scull_minimize(g, y, NULL);
}

TEST(each_form_of_product_gains_the_adapter) {
    for (int form = 0; form < 4; form++) {
        product_graph(form & 1, form & 2);
        scull_add_adapters(g, "fc", ADAPTERS(.rank = 1, .alpha = 3));
        NEW_MODEL(.optimizer = SCULL_ADAMW);
        put(SCULL_INPUT, "x", SHAPE(1, 2), VALUES(1, 10));
        OK(scull_forward(model));
        EXACTLY(SCULL_OUTPUT, "y", 21, 43, 65);

        put(SCULL_WEIGHT, "net.fc.lora_A.weight", SHAPE(1, 2), VALUES(2, 1));
        put(SCULL_WEIGHT, "net.fc.lora_B.weight", SHAPE(3, 1), VALUES(1, 0, 4));
        OK(scull_backward(model, NULL));
        EXACTLY(SCULL_OUTPUT, "y", 21 + 36, 43, 65 + 144);
        ABOUT(SCULL_GRADIENT, "net.fc.lora_A.weight", 5, 50);
        ABOUT(SCULL_GRADIENT, "net.fc.lora_B.weight", 12, 12, 12);
        assert_int_equal(scull_find(model, SCULL_GRADIENT, "net.fc.weight"), -1);
        assert_int_equal(scull_find(model, SCULL_STATE, "exp_avg/net.fc.weight"), -1);

        float sum[6];
        scull_tensor to = {sum, .rank = 2, .dtype = SCULL_F32,
                           .shape = form & 1 ? (int64_t[]){2, 3} : (int64_t[]){3, 2},
                           .strides = form & 1 ? (int64_t[]){1, 2} : NULL};
        OK(scull_read_merged(model, "net.fc.weight", &to));
        assert_memory_equal(sum, ((float[]){7, 5, 3, 4, 29, 18}), sizeof sum);
    }
}

TEST(the_first_factor_is_drawn_as_a_linear_layer_is) {
    scull_value *x = scull_input(g, "x", SCULL_F32, SHAPE(1, 100));
    scull_linear(g, "lm_head", scull_linear(g, "body", x, 5, true), 3, false);
    scull_add_adapters(g, NULL, NULL);
    NEW_MODEL(.seed = 1);
    assert_int_equal(scull_count(model, SCULL_WEIGHT), 3 + 2);
    float a[8 * 100], most = 0;
    OK(scull_read(model, SCULL_WEIGHT, "body.lora_A.weight",
                  &(scull_tensor){a, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){8, 100}}));
    for (int i = 0; i < COUNT(a); i++) most = fmaxf(most, fabsf(a[i]));
    assert_true(most > 0.099f && most <= 0.1f);
}

TEST(what_cannot_be_adapted_is_refused) {
    product_graph(false, false);
    scull_add_adapters(g, "c", NULL);
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "'c'", "net.fc");
    product_graph(false, false);
    scull_add_adapters(g, NULL, ADAPTERS(.rank = -1));
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "rank");
    product_graph(false, false);
    scull_gather(g, scull_lookup(g, "net.fc.weight"), scull_iota(g, 2), 0);
    scull_add_adapters(g, "*", NULL);
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "matmuls alone");
}

int main(void) {
    const struct CMUnitTest tests[] = {ON_BOTH(each_form_of_product_gains_the_adapter),
                                       ON_BOTH(the_first_factor_is_drawn_as_a_linear_layer_is),
                                       ON_DEVICE(what_cannot_be_adapted_is_refused, "cpu")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
