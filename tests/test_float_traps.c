/* test_float_traps.c: calls outside a job, from a host that rounds upward and traps even on an
 * inexact result. So any arithmetic in the host's mode ends the test, which does none itself. */
#include "support/fixture.h"

#include <fenv.h>
#include <stdlib.h>
#include <unistd.h>

static void build_every_layer(void) {
    scull_window window = {.size = sizeof window, .kernel = {1, 1}};
    scull_value *ids = scull_input(g, "ids", SCULL_I64, SHAPE(2, 1, 3));
    scull_value *x = scull_embedding(g, "table", ids, 4, 6, NULL);
    x = scull_batch_norm(g, "norm", scull_conv_layer(g, "conv", x, 3, &window, true), 0.1, 1e-5);
    x = scull_attention(g, scull_rotary(g, x, ids, 1000.1, false), x, x, NULL, NULL);
    x = scull_rms_norm(g, "rms", scull_layer_norm(g, "layer", scull_gelu(g, x), 1e-5), 1e-5);
    x = scull_dropout(g, "drop", scull_average_pool(g, x, &window), 0.3, NULL, NULL);
    x = scull_add(g, x,
                  scull_parameter(g, "u", scull_uniform(g, "u", SCULL_F32, SHAPE(6), 0.1, 7)));
    x = scull_add(g, x, scull_parameter(g, "n", scull_normal(g, "n", SCULL_F32, SHAPE(6), 0.1, 7)));
    x = scull_add(g, x, scull_cast(g, scull_scalar(g, SCULL_I32, 2.5), SCULL_F32));
    scull_tensor tenth = {(double[]){0.1}, .dtype = SCULL_F64};
    x = scull_mul(g, x, scull_cast(g, scull_constant(g, &tenth), SCULL_F32));
    x = scull_linear(g, "head", x, 2, true);
    scull_output(g, "y", x);
    scull_minimize(g, x, NULL);
    scull_add_adapters(g, "head.*", &(scull_adapter_options){sizeof(scull_adapter_options), 3, 1});
    assert_mentions(scull_graph_text(g), "head");
}

static void step(void) {
    scull_tensor ids = {(int64_t[]){0, 1, 2, 3, 2, 1}, .rank = 3, .dtype = SCULL_I64,
                        .shape = (int64_t[]){2, 1, 3}};
    scull_plan_info plan = {.size = sizeof plan};
    OK(scull_write(model, SCULL_INPUT, "ids", &ids));
    OK(scull_set_rate(model, 0.1));
    OK(scull_compile(model, SCULL_PLAN_STEP, &plan));
    OK(scull_step(model, &result));
}

/* The weights of a model that was built, trained, exported, imported and trained again. */
static saved_run go_through_onnx(const char *path) {
    scull_onnx *onnx;
    new_graph();
    build_every_layer();
    NEW_MODEL(.optimizer = SCULL_ADAMW, .rate = 0.01, .schedule = SCULL_COSINE, .total_steps = 7);
    step();
    scull_tensor merged = {(float[12]){0}, .rank = 2, .dtype = SCULL_F32,
                           .shape = (int64_t[]){2, 6}};
    OK(scull_read_merged(model, "head.weight", &merged));
    OK(scull_save_weights(model, path));
    OK(scull_load_weights(model, path));
    OK(scull_onnx_export(model, path, NULL));

    OK(scull_onnx_open(context, path, NULL, &onnx));
    new_graph();
    scull_minimize(g, scull_onnx_value(g, onnx, "y"), NULL);
    scull_onnx_outputs(g, onnx);
    NEW_MODEL(.rate = 0.01, .clip_norm = 0.1);
    step();
    OK(scull_onnx_save(onnx, model, path));
    scull_onnx_free(onnx);
    return save_run();
}

static void encode(void) {
    static const char file[] = "{\"model\": {\"type\": \"WordPiece\", \"vocab\": {\"[UNK]\": 0}}, "
                               "\"version\": 0.1}";
    scull_tokenizer *tokenizer;
    const int64_t *ids;
    int64_t count;
    OK(scull_tokenizer_open_bytes(context, file, sizeof file - 1, &tokenizer));
    OK(scull_encode(tokenizer, "a", 1, NULL, &ids, &count));
    scull_tokenizer_free(tokenizer);
}

static void drop_directly(void) {
    scull_tensor x = {(float[]){1, 2}, .rank = 1, .dtype = SCULL_F32, .shape = (int64_t[]){2}};
    scull_dropout_call call = {.size = sizeof call, .p = 0.3};
    OK(scull_tensor_dropout(context, &x, &x, &call));
}

#ifdef _WIN32 /* whose headers lack glibc's calls */
#include <xmmintrin.h>
#define feenableexcept(all) _MM_SET_EXCEPTION_MASK(_MM_MASK_DENORM)
#define fegetexcept() ((int)_MM_GET_EXCEPTION_MASK())
#endif

TEST(the_hosts_traps_and_rounding_change_nothing) {
    char path[] = "/tmp/scull-traps-XXXXXX";
    fenv_t usual_mode;
    assert_int_equal(close(mkstemp(path)), 0);
    saved_run usual = go_through_onnx(path);
    fegetenv(&usual_mode);
    feclearexcept(FE_ALL_EXCEPT);
    fesetround(FE_UPWARD);
    feenableexcept(FE_ALL_EXCEPT); /* most Arm processors have no traps */
    int traps = fegetexcept();
    saved_run odd = go_through_onnx(path);
    encode();
    drop_directly();
    bool is_kept = fegetexcept() == traps && fegetround() == FE_UPWARD;
    fesetenv(&usual_mode);

    assert_true(is_kept);
    assert_int_equal(odd.size, usual.size);
    assert_memory_equal(odd.bytes, usual.bytes, usual.size);
    free(usual.bytes);
    free(odd.bytes);
    remove(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {ON_BOTH(the_hosts_traps_and_rounding_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
