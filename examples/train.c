/* Trains a small network to tell whether a point lies inside a circle.
 * Build: cc train.c -lscull */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, STEPS = 1000 };

int main(void) {
    float points[BATCH][2];
    int32_t inside[BATCH];
    const int64_t shape[] = {BATCH, 2};
    scull_tensor x = {.data = points, .dtype = SCULL_F32, .rank = 2, .shape = shape};
    scull_tensor y = {.data = inside, .dtype = SCULL_I32, .rank = 1, .shape = shape};

    scull_context *context;
    scull_status status = scull_open(NULL, &context);
    scull_graph *g = status ? NULL : scull_graph_new(context);
    scull_value *input = scull_input(g, "point", x.dtype, x.rank, x.shape);
    scull_value *label = scull_input(g, "inside", y.dtype, y.rank, y.shape);
    scull_value *hidden = scull_relu(g, scull_linear(g, "hidden", input, 32, true));
    scull_value *logits = scull_linear(g, "head", hidden, 2, true);
    scull_minimize(g, scull_cross_entropy(g, logits, label, -1), NULL);

    scull_model_options options = {.size = sizeof options, .optimizer = SCULL_ADAMW, .rate = 0.02};
    scull_model *model = NULL;
    if (!status) status = scull_model_new(g, &options, &model); /* reports any error in the graph */

    scull_result result = {.size = sizeof result};
    for (int step = 1; !status && step <= STEPS; step++) {
        for (int i = 0; i < BATCH; i++) {
            for (int k = 0; k < 2; k++) points[i][k] = (float)(2.0 * rand() / RAND_MAX - 1);
            inside[i] = points[i][0] * points[i][0] + points[i][1] * points[i][1] < 0.6f;
        }
        status = scull_write(model, SCULL_INPUT, "point", &x);
        if (!status) status = scull_write(model, SCULL_INPUT, "inside", &y);
        if (!status) status = scull_step(model, &result);
        if (!status && step % 200 == 0) printf("step %d: loss %.4f\n", step, result.loss);
    }
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    scull_model_free(model);
    scull_graph_free(g);
    scull_close(context);
    return status != SCULL_OK;
}
