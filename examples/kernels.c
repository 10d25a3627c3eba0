/* Trains an f16 embedding with a bias and dropout twice: by direct calls, and as a compiled step.
 * One batch overflows. Both must skip it, halve the loss scale, and end with the same weights.
 * Build: cc kernels.c -lscull -lm */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 10, WIDTH = 8, BATCH = 16, STEPS = 200, BAD_STEP = 50, GROW_EVERY = 80 };
#define RATE 2.0
#define DROPPED 0.125
#define FIRST_SCALE 1024
static const uint64_t seed = 7;

#define TENSOR(type, pointer, ...)                                                                 \
    ((scull_tensor){.data = (pointer),                                                             \
                    .dtype = SCULL_##type,                                                         \
                    .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                    \
                    .shape = (int64_t[]){__VA_ARGS__}})
#define SCALAR(type, variable) TENSOR(type, &(variable), 1)
#define BATCH_OF(type, pointer) TENSOR(type, pointer, BATCH, WIDTH)

typedef uint16_t half; /* only Scull reads its bits */

static scull_context *context;
static int64_t ids[BATCH], good_steps;
static half table[ROWS][WIDTH], bias[WIDTH];
static float table_master[ROWS][WIDTH], bias_master[WIDTH], targets[BATCH][WIDTH];
static float scale = FIRST_SCALE, inverse = 1.0f / FIRST_SCALE, rate = RATE;
static bool overflowed;

static void check(scull_status status) {
    if (status == SCULL_OK) return;
    fprintf(stderr, "%s\n", scull_error(context));
    exit(1);
}

static void draw_batch(int step) {
    for (int i = 0; i < BATCH; i++) {
        ids[i] = rand() % ROWS;
        for (int k = 0; k < WIDTH; k++) targets[i][k] = step == BAD_STEP ? 1e6f : sinf(ids[i] + k);
    }
}

/* The loss is the mean of (dropout(table[ids] + bias) - targets)^2 / 2. */
static void step_directly(int step) {
    half x_bits[BATCH][WIDTH], bias_rows[BATCH][WIDTH], bias_gradient[WIDTH];
    float wide[BATCH][WIDTH], wide_bias[BATCH][WIDTH], first_gradient;
    scull_tensor x = BATCH_OF(F16, x_bits), wide_x = BATCH_OF(F32, wide);
    scull_dropout_call drop = {sizeof drop, DROPPED, .name = "drop", .step = step, .seed = &seed};

    for (int i = 0; i < BATCH; i++) memcpy(x_bits[i], table[ids[i]], sizeof *table);
    scull_tensor terms[] = {x, TENSOR(F16, bias, WIDTH)},
                 stretched[] = {x, BATCH_OF(F16, bias_rows)};
    check(scull_tensor_broadcast(context, 2, terms, 2, stretched));
    check(scull_tensor_copy(context, &wide_x, &x));
    check(scull_tensor_copy(context, &BATCH_OF(F32, wide_bias), &stretched[1]));
    for (int i = 0; i < BATCH; i++)
        for (int k = 0; k < WIDTH; k++) wide[i][k] += wide_bias[i][k];
    check(scull_tensor_copy(context, &x, &wide_x));
    check(scull_tensor_dropout(context, &x, &x, &drop));

    /* Backward. From here x holds its gradient, which is also that of the table's rows. */
    check(scull_tensor_loss_gradient(context, &SCALAR(F32, first_gradient), BATCH * WIDTH,
                                     &SCALAR(F32, scale)));
    check(scull_tensor_copy(context, &wide_x, &x));
    for (int i = 0; i < BATCH; i++)
        for (int k = 0; k < WIDTH; k++) wide[i][k] = (wide[i][k] - targets[i][k]) * first_gradient;
    check(scull_tensor_copy(context, &x, &wide_x));
    check(scull_tensor_dropout_gradient(context, &x, &x, &drop));
    scull_tensor scaled[] = {x, TENSOR(F16, bias_gradient, WIDTH)};
    check(scull_tensor_broadcast_gradient(context, 1, &x, 1, &scaled[1]));

    /* The update. The flag stays on the device, where it makes both updates do nothing. */
    scull_tensor gradients[] = {wide_x, TENSOR(F32, wide_bias, WIDTH)};
    scull_tensor flag = SCALAR(BOOL, overflowed);
    check(scull_tensor_check_and_scale(context, 2, scaled, 2, gradients, &SCALAR(F32, inverse),
                                       &flag));
    scull_sgd_call sgd = {sizeof sgd,    &terms[1],          &TENSOR(F32, bias_master, WIDTH),
                          &gradients[1], &SCALAR(F32, rate), .skip = &flag};
    check(scull_tensor_sgd(context, &sgd));
    sgd.parameter = &TENSOR(F16, table, ROWS, WIDTH);
    sgd.master = &TENSOR(F32, table_master, ROWS, WIDTH);
    sgd.gradient = &gradients[0];
    sgd.ids = &TENSOR(I64, ids, BATCH);
    sgd.height = ROWS;
    check(scull_tensor_sparse_sgd(context, &sgd));
    scull_loss_scale_call update = {sizeof update,         &SCALAR(F32, scale),
                                    &SCALAR(F32, inverse), &SCALAR(I64, good_steps),
                                    .flag = &flag,         .every = GROW_EVERY};
    check(scull_tensor_update_loss_scale(context, &update));
}

static scull_model *same_model(void) {
    scull_graph *g = scull_graph_new(context);
    scull_value *rows =
        scull_parameter(g, "table", scull_constant(g, &TENSOR(F16, table, ROWS, WIDTH)));
    scull_value *x =
        scull_gather(g, rows, scull_input(g, "ids", SCULL_I64, 1, (int64_t[]){BATCH}), 0);
    x = scull_add(g, x, scull_parameter(g, "bias", scull_constant(g, &TENSOR(F16, bias, WIDTH))));
    x = scull_cast(g, scull_dropout(g, "drop", x, DROPPED, NULL, NULL), SCULL_F32);
    x = scull_sub(g, x, scull_input(g, "targets", SCULL_F32, 2, (int64_t[]){BATCH, WIDTH}));
    scull_minimize(g, scull_mul(g, scull_mul(g, x, x), scull_scalar(g, SCULL_F32, 0.5)), NULL);
    scull_model_options options = {sizeof options, seed, .rate = RATE, .loss_scale = FIRST_SCALE,
                                   .loss_scale_every = GROW_EVERY};
    scull_model *model;
    check(scull_model_new(g, &options, &model));
    scull_graph_free(g);
    return model;
}

/* A step keeps more bits between fused ops, so the two may differ by f16's rounding. */
static int count_differences(scull_model *model, const char *name, scull_tensor ours, int count) {
    float theirs[ROWS * WIDTH];
    const float *masters = ours.data;
    ours.data = theirs;
    check(scull_read(model, SCULL_WEIGHT, name, &ours));
    int differences = 0;
    for (int i = 0; i < count; i++) differences += !(fabsf(theirs[i] - masters[i]) <= 0x1p-10f);
    return differences;
}

int main(void) {
    check(scull_open(NULL, &context));
    scull_model *model = same_model();
    int differences = 0;
    for (int step = 0; step < STEPS; step++) {
        scull_result result = {.size = sizeof result};
        draw_batch(step);
        check(scull_write(model, SCULL_INPUT, "ids", &TENSOR(I64, ids, BATCH)));
        check(scull_write(model, SCULL_INPUT, "targets", &BATCH_OF(F32, targets)));
        check(scull_step(model, &result));
        differences += result.loss_scale != scale;
        step_directly(step);
        differences += result.skipped != overflowed || overflowed != (step == BAD_STEP);
        if (overflowed || step % 40 == 0)
            printf("step %3d: loss %.4g, next scale %g%s\n", step, result.loss, scale,
                   overflowed ? ", skipped" : "");
    }
    differences += count_differences(model, "bias", TENSOR(F32, bias_master, WIDTH), WIDTH);
    differences +=
        count_differences(model, "table", TENSOR(F32, table_master, ROWS, WIDTH), ROWS * WIDTH);
    printf("%d differences between the direct calls and the compiled step\n", differences);
    scull_model_free(model);
    scull_close(context);
    return differences != 0;
}
