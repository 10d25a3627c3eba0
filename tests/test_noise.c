/* Random values: each name draws its own, and each evaluation draws anew. */
#include "support/fixture.h"

#include <stdlib.h>

enum { CALLS = 4 };

static scull_value *noise(const char *name) {
    return scull_normal(g, name, SCULL_F32, SHAPE(8), 0, 1);
}

TEST(a_name_is_drawn_once) {
    noise("z");
    noise("z");
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "normal 'z'", "another name");
    new_graph();
    scull_dropout(g, "z", noise("x"), 0.5, NULL, NULL);
    scull_uniform(g, "z", SCULL_F32, SHAPE(8), 0, 1);
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "uniform 'z'", "another name");
    new_graph();
    scull_dropout(g, "z", noise("z"), 0.5, NULL, NULL);
    REFUSED(scull_graph_status(g), SCULL_ERR_USAGE, "dropout 'z'", "another name");
}

TEST(a_layer_may_be_used_twice) {
    scull_value *ids = scull_iota(g, 3);
    scull_value *x = scull_add(g, scull_embedding(g, "table", ids, 3, 4, NULL),
                               scull_embedding(g, "table", ids, 3, 4, NULL));
    scull_output(g, "y", scull_linear(g, "fc", scull_linear(g, "fc", x, 4, true), 4, true));
    NEW_MODEL(.seed = 1);
    assert_int_equal(scull_count(model, SCULL_WEIGHT), 3);
}

static double first_of(scull_role role, const char *name) {
    array all = get(role, name);
    double first = all.values[0];
    free(all.values);
    return first;
}

/* drawn: [CALLS] */
static void evaluate_in_turn(double *drawn) {
    for (int i = 0; i < CALLS; i++) {
        OK(i % 2 ? scull_evaluate(model, NULL) : scull_forward(model));
        drawn[i] = first_of(SCULL_OUTPUT, "z");
        for (int j = 0; j < i; j++) assert_true(drawn[i] != drawn[j]);
    }
}

TEST(each_evaluation_draws_anew_and_leaves_training_alone) {
    scull_value *z = noise("z");
    scull_output(g, "z", z);
    scull_minimize(g, scull_mul(g, z, scull_parameter(g, "w", noise("w"))), NULL);
    double before[CALLS], after[2][CALLS], trained[2];
    for (int run = 0; run < 2; run++) {
        NEW_MODEL(.seed = 1, .rate = 1);
        if (run) evaluate_in_turn(before);
        OK(scull_step(model, NULL));
        trained[run] = first_of(SCULL_WEIGHT, "w");
        evaluate_in_turn(after[run]);
    }
    assert_true(trained[0] == trained[1]);
    for (int i = 0; i < CALLS; i++)
        assert_true(after[0][i] == after[1][i] && after[0][i] != before[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_name_is_drawn_once, "ref"),
        ON_DEVICE(a_layer_may_be_used_twice, "ref"),
        ON_BOTH(each_evaluation_draws_anew_and_leaves_training_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
