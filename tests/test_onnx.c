/* test_onnx.c: an imported model through the public header. */
#include "base/os.h"
#include <scull/scull.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

/* h = MatMul(x [n, 2], w = [[1, 2], [3, 4]]); y [a, b] = Reshape(h, s [2]) */
static const unsigned char file[] = {
    8,   10, 58,  130, 1,  10, 17, 10, 1,   120, 10,  1,   119, 18, 1,   104, 34,  6,   77,  97,
    116, 77, 117, 108, 10, 18, 10, 1,  104, 10,  1,   115, 18,  1,  121, 34,  7,   82,  101, 115,
    104, 97, 112, 101, 42, 27, 8,  2,  8,   2,   16,  1,   66,  1,  119, 74,  16,  0,   0,   128,
    63,  0,  0,   0,   64, 0,  0,  64, 64,  0,   0,   128, 64,  90, 20,  10,  1,   120, 18,  15,
    10,  13, 8,   1,   18, 9,  10, 3,  18,  1,   110, 10,  2,   8,  2,   90,  15,  10,  1,   115,
    18,  10, 10,  8,   8,  7,  18, 4,  10,  2,   8,   2,   98,  21, 10,  1,   121, 18,  16,  10,
    14,  8,  1,   18,  10, 10, 3,  18, 1,   97,  10,  3,   18,  1,  98,  66,  2,   16,  18};

typedef struct ration {
    int64_t left, held; /* allocations */
} ration;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    ration *r = user;
    if (r->left-- == 0) return NULL;
    r->held++;
    return sc_system_allocate(NULL, bytes, alignment);
}

static void release(void *user, void *memory) {
    ((ration *)user)->held--;
    sc_system_release(NULL, memory);
}

static scull_status build(scull_context *context, scull_model **model) {
    scull_onnx *onnx;
    scull_status status = scull_onnx_open_bytes(context, file, sizeof file, NULL, &onnx);
    if (status) return status;
    scull_graph *g = scull_graph_new(context);
    scull_value *head = scull_linear(g, "head", scull_onnx_value(g, onnx, "h"), 1, true);
    scull_minimize(g, scull_mul(g, head, head), NULL);
    scull_value *x = scull_lookup(g, "x");
    if (!scull_graph_status(g))
        assert_int_equal(scull_extent_of(g, head, 0), scull_extent_of(g, x, 0));
    scull_output(g, "head", head);
    scull_onnx_outputs(g, onnx);
    scull_onnx_free(onnx);
    status = scull_model_new(g, &(scull_model_options){sizeof(scull_model_options), .rate = 1e-3},
                             model);
    scull_graph_free(g);
    return status;
}

/* With y's values as they were at first. */
static scull_status reshape_to(scull_model *model, int64_t rows, int64_t columns) {
    int64_t shape[] = {rows, columns};
    float y[4];
    scull_tensor s = {shape, .rank = 1, .dtype = SCULL_I64, .shape = (int64_t[]){2}};
    scull_status status = scull_write(model, SCULL_INPUT, "s", &s);
    if (!status) status = scull_forward(model);
    scull_tensor out = {y, .rank = 2, .dtype = SCULL_F32, .shape = shape};
    if (!status) status = scull_read(model, SCULL_OUTPUT, "y", &out);
    if (!status) assert_memory_equal(y, ((float[]){1, 2, 4, 6}), sizeof y);
    return status;
}

static scull_status use(scull_model *model) {
    scull_result first = {.size = sizeof first}, second = first;
    scull_tensor x = {(float[]){1, 0, 1, 1}, .rank = 2, .dtype = SCULL_F32,
                      .shape = (int64_t[]){2, 2}};
    scull_status status = scull_write(model, SCULL_INPUT, "x", &x);
    if (!status) status = reshape_to(model, 1, 4);
    if (!status) status = reshape_to(model, 4, 1);
    if (!status) status = reshape_to(model, 1, 4);
    if (!status) status = scull_step(model, &first);
    if (!status) status = scull_step(model, &second);
    if (!status)
        assert_true(second.loss < first.loss && scull_find(model, SCULL_GRADIENT, "w") >= 0);
    return status;
}

/* A second model gets the weights as bytes, and then shares them. */
static scull_status pass_weights_on(scull_context *context, scull_model *model) {
    char bytes[1024];
    size_t size;
    scull_model *second = NULL;
    scull_status status = build(context, &second);
    if (!status) status = scull_save_weights_bytes(model, bytes, sizeof bytes, &size);
    if (!status) status = scull_load_weights_bytes(second, bytes, size);
    if (!status) status = scull_share_weights(second, model, NULL);
    scull_model_free(second);
    return status;
}

static void test_memory_is_flat_over_many_shapes(void **state) {
    (void)state;
    static float x[1000][2];
    ration r = {INT64_MAX, 0};
    scull_context *context;
    scull_model *model;
    scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release,
                             .user = &r};
    assert_true(!scull_open(&options, &context) && !build(context, &model));
    int64_t early = 0;
    for (int64_t n = 1000; n; n--) {
        scull_tensor rows = {x, .rank = 2, .dtype = SCULL_F32, .shape = (int64_t[]){n, 2}};
        scull_tensor s = {(int64_t[]){2, n}, .rank = 1, .dtype = SCULL_I64,
                          .shape = (int64_t[]){2}};
        assert_true(!scull_write(model, SCULL_INPUT, "x", &rows) &&
                    !scull_write(model, SCULL_INPUT, "s", &s) && !scull_forward(model));
        if (n > 950 && r.held > early) early = r.held;
        assert_in_range(r.held, 1, early);
    }
    scull_model_free(model);
    scull_close(context);
}

static void test_a_head_trains_and_any_allocation_may_fail(void **state) {
    (void)state;
    char path[] = "/tmp/scull-onnx-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    for (int64_t allowed = 0;; allowed++) {
        ration r = {allowed, 0};
        scull_context *context;
        scull_model *model = NULL;
        scull_options options = {sizeof options, "ref", .allocate = allocate, .release = release,
                                 .user = &r};
        scull_status status = scull_open(&options, &context);
        if (!status) status = build(context, &model);
        if (!status) status = use(model);
        if (!status) status = scull_onnx_export(model, path, NULL);
        if (!status) status = pass_weights_on(context, model);
        scull_model_free(model);
        scull_close(context);
        assert_int_equal(r.held, 0);
        if (status || r.left >= 0)
            assert_int_equal(status, r.left < 0 ? SCULL_ERR_MEMORY : SCULL_OK);
        if (r.left >= 0) break;
    }
    assert_int_equal(unlink(path), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_head_trains_and_any_allocation_may_fail),
        cmocka_unit_test(test_memory_is_flat_over_many_shapes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
