/* The docs' C code, each block in the surroundings that it assumes. test_docs.py writes block N of
 * a page to PAGE-N.inc, and runs this among the files that the blocks name. */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

static scull_context *context;

static void check(bool holds, const char *text, int line) {
    if (holds) return;
    printf("line %d: not %s; the last error is: %s\n", line, text, scull_error(context));
    exit(1);
}

static scull_model *model_of(scull_graph *g) {
    scull_model *model;
    CHECK(!scull_model_new(g, NULL, &model));
    return model;
}

static void job(void) {
#include "c-1.inc"
    CHECK(!status);
}

static void sgd(void) {
#include "kernels-0.inc"
    CHECK(w[0] == 0 && w[1] == 1);
}

static scull_model *regression(void) {
    scull_graph *g = scull_graph_new(context);
#include "library-0.inc"
    return model_of(g);
}

static void sharing(void) {
    enum { threads = 2 };
    scull_model *owner = regression(), *models[threads] = {regression(), regression()};
    float bias = 7;
    scull_tensor tensor = {.data = &bias, .dtype = SCULL_F32, .rank = 1, .shape = (int64_t[]){1}};
    CHECK(!scull_write(owner, SCULL_WEIGHT, "head.bias", &tensor));
    CHECK(!scull_save_weights(owner, "run/model.safetensors"));
    owner = regression();
#include "library-1.inc"
    bias = 0;
    CHECK(!scull_read(models[1], SCULL_WEIGHT, "head.bias", &tensor) && bias == 7);
}

static int new_head(void) {
#include "onnx-0.inc"
    CHECK(scull_find(model_of(g), SCULL_GRADIENT, "head.weight") >= 0);
    return 0;
}

static int export_of(scull_graph *g, scull_value *pooled) {
    scull_model *model;
#define TRAINING model = model_of(g);
#include "onnx-export-0.inc"
    scull_onnx *onnx;
    CHECK(!scull_onnx_open(context, "tuned.onnx", NULL, &onnx));
    CHECK(!strcmp(scull_onnx_name(onnx, SCULL_OUTPUT, 0), "embedding"));
    return 0;
}

static void tokens(void) {
#include "tokenizers-0.inc"
    CHECK(!status && count == 5);
}

int main(void) {
    CHECK(!scull_open(NULL, &context));
    job();
    sgd();
    sharing();
    CHECK(!new_head());
    scull_graph *g = scull_graph_new(context);
    scull_value *x = scull_input(g, "x", SCULL_F32, 2, (int64_t[]){2, 3});
    CHECK(!export_of(g, scull_linear(g, "pool", x, 4, true)));
    tokens();
    return 0;
}
