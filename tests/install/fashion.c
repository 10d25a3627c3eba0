/* A user's program, for the minimal library too: one epoch on Fashion-MNIST, whose files are
 * unpacked in the working folder. It prints the accuracy on the test split. */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 100, PIXELS = 784 };

static FILE *opened(const char *split, const char *kind, long header) {
    char path[64];
    snprintf(path, sizeof path, "%s-%s-ubyte", split, kind);
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, header, SEEK_SET)) perror(path), exit(1);
    return file;
}

/* Evaluating, it gives the share of right answers. */
static double pass(scull_context *context, scull_model *model, const char *split, bool trains) {
    static uint8_t pixels[BATCH][PIXELS], labels[BATCH];
    const int64_t shape[] = {BATCH, PIXELS};
    scull_tensor x = {.data = pixels, .dtype = SCULL_U8, .rank = 2, .shape = shape};
    scull_tensor y = {.data = labels, .dtype = SCULL_U8, .rank = 1, .shape = shape};
    FILE *images = opened(split, "images-idx3", 16), *answers = opened(split, "labels-idx1", 8);
    double right = 0, sum = 0, batches = 0;
    for (; fread(pixels, sizeof pixels, 1, images) && fread(labels, BATCH, 1, answers); batches++) {
        scull_tensor share = {.data = &right, .dtype = SCULL_F64};
        if (scull_write(model, SCULL_INPUT, "x", &x) || scull_write(model, SCULL_INPUT, "y", &y) ||
            (trains ? scull_step(model, NULL)
                    : scull_forward(model) || scull_read(model, SCULL_OUTPUT, "right", &share)))
            puts(scull_error(context)), exit(1);
        sum += right;
    }
    fclose(images), fclose(answers);
    return sum / batches;
}

int main(void) {
    scull_context *context;
    scull_model *model;
    if (scull_open(NULL, &context)) return puts(scull_error(context)), 1;
    scull_graph *g = scull_graph_new(context);
    scull_value *x = scull_input(g, "x", SCULL_F32, 2, (int64_t[]){BATCH, PIXELS});
    scull_value *y = scull_input(g, "y", SCULL_I64, 1, (int64_t[]){BATCH});
    x = scull_div(g, x, scull_scalar(g, SCULL_F32, 255));
    x = scull_linear(g, "head", scull_relu(g, scull_linear(g, "hidden", x, 128, true)), 10, true);
    scull_minimize(g, scull_cross_entropy(g, x, y, 1), NULL);
    scull_value *right = scull_cast(g, scull_equal(g, scull_argmax(g, x, 1), y), SCULL_F32);
    scull_output(g, "right", scull_mean(g, right, 0, NULL, false));
    scull_model_options options = {.size = sizeof options, .optimizer = SCULL_ADAMW, .rate = 1e-3};
    if (scull_model_new(g, &options, &model)) return puts(scull_error(context)), 1;
    pass(context, model, "train", true);
    printf("%.4f\n", pass(context, model, "t10k", false));
    scull_model_free(model);
    scull_graph_free(g);
    scull_close(context);
    return 0;
}
