/* Weights that models share, and contexts that work at once. ThreadSanitizer runs this too. */
#include "base/os.h"
#include "support/fixture.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, SAMPLES = 24, WIDTH = 256, CLASSES = 3, ROUNDS = 3 };

typedef struct user {
    pthread_t thread;
    size_t allocated; /* bytes, in all */
    scull_context *context;
    scull_model *model;
    float y[SAMPLES * CLASSES];
    scull_status status;
} user;

static void *allocate(void *self, size_t bytes, size_t alignment) {
    ((user *)self)->allocated += bytes;
    return sc_system_allocate(NULL, bytes, alignment);
}

static void release(void *self, void *memory) {
    (void)self;
    sc_system_release(NULL, memory);
}

static void start(user *u, uint64_t seed, int64_t width, const char *frozen) {
    scull_options options = {sizeof options, .threads = 2, .allocate = allocate, .release = release,
                             .user = u};
    *u = (user){0};
    assert_int_equal(scull_open(&options, &u->context), SCULL_OK);
    scull_graph *graph = scull_graph_new(u->context);
    scull_value *x = scull_input(graph, "x", SCULL_F32, SHAPE(SAMPLES, 32 * WIDTH));
    x = scull_relu(graph, scull_linear(graph, "body", x, width, true));
    x = scull_linear(graph, "head", x, CLASSES, true);
    scull_output(graph, "y", x);
    scull_minimize(graph, scull_mul(graph, x, x), NULL);
    if (frozen) scull_set_parameters(graph, frozen, SCULL_PARAMETER_TRAINED, 0);
    assert_int_equal(scull_model_new(graph, &OPTIONS(.seed = seed, .rate = 1e-3), &u->model), 0);
    scull_graph_free(graph);
    scull_tensor row = {
        (float[]){1, 0, -1, 2, 3, 1, 2, 0, 1, 1, 0, 2, 1, 0, -1, 2, 3, 1, 2, 0, 1, 5, 0, 2},
        .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){SAMPLES, 32 * WIDTH},
        .strides = (int64_t[]){1, 0}};
    assert_int_equal(scull_write(u->model, SCULL_INPUT, "x", &row), SCULL_OK);
}

static void finish(user *u) {
    scull_model_free(u->model);
    scull_close(u->context);
}

static void *predict(void *self) {
    user *u = self;
    scull_tensor y = {u->y, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){SAMPLES, CLASSES}};
    for (int i = 0; i < ROUNDS && !u->status; i++) u->status = scull_forward(u->model);
    if (!u->status) u->status = scull_read(u->model, SCULL_OUTPUT, "y", &y);
    return NULL;
}

static void *train(void *self) {
    user *u = self;
    for (int i = 0; i < ROUNDS && !u->status; i++) u->status = scull_step(u->model, NULL);
    return predict(u);
}

static void all_at_once(user *users, void *(*work)(void *)) {
    for (user *u = users; u < users + THREADS; u++)
        assert_int_equal(pthread_create(&u->thread, NULL, work, u), 0);
    for (user *u = users; u < users + THREADS; u++) pthread_join(u->thread, NULL);
    for (user *u = users; u < users + THREADS; u++) assert_int_equal(u->status, SCULL_OK);
}

TEST(threads_predict_from_one_set_of_weights) {
    const size_t body_bytes = sizeof(float) * 32 * WIDTH * WIDTH;
    user users[THREADS], *owner = users, alone;
    start(&alone, 0, WIDTH, NULL);
    predict(&alone);
    for (int i = 0; i < THREADS; i++) {
        start(&users[i], (uint64_t)i, WIDTH, NULL);
        if (i) assert_int_equal(scull_share_weights(users[i].model, owner->model, NULL), SCULL_OK);
    }
    all_at_once(users, predict);
    for (user *u = users + 1; u < users + THREADS; u++) {
        assert_memory_equal(u->y, alone.y, sizeof u->y);
        assert_in_range(u->allocated, 1, alone.allocated - body_bytes);
    }

    train(owner);
    assert_int_equal(scull_share_weights(users[1].model, owner->model, NULL), SCULL_OK);
    predict(&users[1]);
    assert_memory_equal(users[1].y, owner->y, sizeof owner->y);
    assert_memory_not_equal(users[1].y, alone.y, sizeof alone.y);
    for (int i = THREADS - 1; i >= 0; i--) finish(&users[i]);
    finish(&alone);
}

TEST(threads_train_heads_on_one_frozen_body) {
    user users[THREADS], alone;
    start(&alone, 0, 8, "body.*");
    train(&alone);
    for (int i = 0; i < THREADS; i++) {
        start(&users[i], 0, 8, "body.*");
        if (i) assert_int_equal(scull_share_weights(users[i].model, users->model, "body.*"), 0);
    }
    all_at_once(users, train);
    for (int i = THREADS - 1; i >= 0; i--) {
        assert_memory_equal(users[i].y, alone.y, sizeof alone.y);
        finish(&users[i]);
    }
    finish(&alone);
}

TEST(a_shared_weight_changes_only_through_its_owner) {
    sample_graph(SCULL_F32, 3);
    NEW_MODEL(.rate = 1);
    scull_model *owner = model;
    saved_run saved = save_run();
    sample_graph(SCULL_F32, 5);
    NEW_MODEL(.rate = 1);
    EXACTLY(SCULL_WEIGHT, "w", 5);
    OK(scull_share_weights(model, owner, NULL));
    OK(scull_share_weights(owner, model, NULL)); /* it keeps its own */
    SAMPLES(2);
    OK(scull_backward(model, &result));
    assert_near(result.loss, 6, 0);
    REFUSED(scull_update(model, NULL), SCULL_ERR_USAGE, "'w'", "shared");
    REFUSED(scull_step(model, NULL), SCULL_ERR_USAGE, "'w'", "shared");
    REFUSED(scull_start_step(model), SCULL_ERR_USAGE, "'w'", "shared");
    REFUSED(scull_load(model, saved.bytes, saved.size), SCULL_ERR_USAGE, "'w'", "shared");
    REFUSED(scull_write(model, SCULL_WEIGHT, "w", &(scull_tensor){&(float){1}, .dtype = SCULL_F32}),
            SCULL_ERR_USAGE, "'w'", "shared");
    free(saved.bytes);
    model = owner;
    STEP_ON(1);
    EXACTLY(SCULL_WEIGHT, "w", 2);
}

TEST(weights_that_do_not_suit_are_refused) {
    sample_graph(SCULL_F32, 3);
    NEW_MODEL();
    scull_model *owner = model;
    NEW_MODEL(.precision = SCULL_F64);
    REFUSED(scull_share_weights(model, owner, NULL), SCULL_ERR_TYPE, "'w' is f64", "f32");
    REFUSED(scull_share_weights(model, owner, "v*"), SCULL_ERR_USAGE, "matches none");
    REFUSED(scull_share_weights(model, NULL, NULL), SCULL_ERR_USAGE, "NULL");
    sample_graph(SCULL_F32, 5);
    scull_parameter(g, "z", scull_scalar(g, SCULL_F32, 1));
    NEW_MODEL();
    REFUSED(scull_share_weights(model, owner, NULL), SCULL_ERR_USAGE, "no weight 'z'");
    EXACTLY(SCULL_WEIGHT, "w", 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_predict_from_one_set_of_weights),
                                       cmocka_unit_test(threads_train_heads_on_one_frozen_body),
                                       ON_BOTH(a_shared_weight_changes_only_through_its_owner),
                                       ON_DEVICE(weights_that_do_not_suit_are_refused, "cpu")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
