/* Trains an f16 embedding with a bias and dropout twice: by direct calls, and as a compiled step.
 * One batch overflows. Both must skip it, halve the loss scale, and end with the same weights.
 * Build: cc kernels.c -lscull -lm. With -DWITH_CUDA -lcuda it runs on a CUDA stream of its own. */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef WITH_CUDA
#include <cuda.h>
#endif

enum { ROWS = 10, WIDTH = 8, BATCH = 16, STEPS = 200, BAD_STEP = 50, GROW_EVERY = 80 };
#define RATE 2.0
#define DROPPED 0.125
#define FIRST_SCALE 1024
static const uint64_t seed = 7;

#define SHAPE(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((int64_t[]){__VA_ARGS__})
#define ON_HOST(type, pointer, ...)                                                                \
    &(scull_tensor) {                                                                              \
        pointer, 0, 0, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), SCULL_##type,           \
            (int64_t[]){__VA_ARGS__}, NULL, 0                                                      \
    }

static scull_context *context;
static int64_t batch_ids[BATCH];
static float targets[BATCH][WIDTH];

/* On the device. */
static scull_tensor *ids, *table, *table_master, *bias, *bias_master;
static scull_tensor *x, *wide_x, *bias_rows, *bias_gradient, *wide_bias_gradient;
static scull_tensor *first_gradient, *scale, *inverse, *rate, *good_steps, *overflowed;
static scull_tensor *all[16];
static int tensor_count;

static void check(scull_status status) {
    if (status == SCULL_OK) return;
    fprintf(stderr, "%s\n", scull_error(context));
    exit(1);
}

static void draw_batch(int step) {
    for (int i = 0; i < BATCH; i++) {
        batch_ids[i] = rand() % ROWS;
        for (int k = 0; k < WIDTH; k++)
            targets[i][k] = step == BAD_STEP ? 1e6f : sinf(batch_ids[i] + k);
    }
}

static void copy(const scull_tensor *to, const scull_tensor *from) {
    check(scull_tensor_copy(context, to, from));
}

static scull_tensor *filled(scull_dtype dtype, int32_t rank, const int64_t *shape, double value) {
    scull_tensor **made = &all[tensor_count++];
    check(scull_tensor_new(context, dtype, rank, shape, made));
    copy(*made, &(scull_tensor){&value, 0, 0, rank, SCULL_F64, shape, (int64_t[]){0, 0}, 0});
    return *made;
}

static float value_of(const scull_tensor *scalar) {
    float value;
    copy(ON_HOST(F32, &value, 1), scalar);
    return value;
}

static void make_tensors(void) {
    ids = filled(SCULL_I64, SHAPE(BATCH), 0);
    table = filled(SCULL_F16, SHAPE(ROWS, WIDTH), 0);
    table_master = filled(SCULL_F32, SHAPE(ROWS, WIDTH), 0);
    bias = filled(SCULL_F16, SHAPE(WIDTH), 0);
    bias_master = filled(SCULL_F32, SHAPE(WIDTH), 0);
    x = filled(SCULL_F16, SHAPE(BATCH, WIDTH), 0);
    wide_x = filled(SCULL_F32, SHAPE(BATCH, WIDTH), 0);
    bias_rows = filled(SCULL_F16, SHAPE(BATCH, WIDTH), 0);
    bias_gradient = filled(SCULL_F16, SHAPE(WIDTH), 0);
    wide_bias_gradient = filled(SCULL_F32, SHAPE(WIDTH), 0);
    first_gradient = filled(SCULL_F32, SHAPE(1), 0);
    scale = filled(SCULL_F32, SHAPE(1), FIRST_SCALE);
    inverse = filled(SCULL_F32, SHAPE(1), 1.0 / FIRST_SCALE);
    rate = filled(SCULL_F32, SHAPE(1), RATE);
    good_steps = filled(SCULL_I64, SHAPE(1), 0);
    overflowed = filled(SCULL_BOOL, SHAPE(1), 0);
}

/* The loss is the mean of (dropout(table[ids] + bias) - targets)^2 / 2. The loops on the host stand
 * for a program's own kernels. */
static void step_directly(int step) {
    float rows[ROWS][WIDTH], values[BATCH][WIDTH];
    const scull_tensor *on_host = ON_HOST(F32, values, BATCH, WIDTH);
    scull_dropout_call drop = {sizeof drop, DROPPED, .name = "drop", .step = step, .seed = &seed};

    copy(ids, ON_HOST(I64, batch_ids, BATCH));
    check(scull_tensor_broadcast(context, 2, (scull_tensor[]){*x, *bias}, 2,
                                 (scull_tensor[]){*x, *bias_rows}));
    copy(ON_HOST(F32, rows, ROWS, WIDTH), table);
    copy(on_host, bias_rows);
    for (int i = 0; i < BATCH; i++)
        for (int k = 0; k < WIDTH; k++) values[i][k] += rows[batch_ids[i]][k];
    copy(x, on_host);
    check(scull_tensor_dropout(context, x, x, &drop));

    /* Backward. From here x holds its gradient, which is also that of the table's rows. */
    check(scull_tensor_loss_gradient(context, first_gradient, BATCH * WIDTH, scale));
    float factor = value_of(first_gradient);
    copy(on_host, x);
    for (int i = 0; i < BATCH; i++)
        for (int k = 0; k < WIDTH; k++) values[i][k] = (values[i][k] - targets[i][k]) * factor;
    copy(x, on_host);
    check(scull_tensor_dropout_gradient(context, x, x, &drop));
    check(scull_tensor_broadcast_gradient(context, 1, x, 1, bias_gradient));

    /* The update. The flag stays on the device, where it makes both updates do nothing. */
    check(scull_tensor_check_and_scale(context, 2, (scull_tensor[]){*x, *bias_gradient}, 2,
                                       (scull_tensor[]){*wide_x, *wide_bias_gradient}, inverse,
                                       overflowed));
    scull_sgd_call sgd = {sizeof sgd,         bias, bias_master,
                          wide_bias_gradient, rate, .skip = overflowed};
    check(scull_tensor_sgd(context, &sgd));
    sgd.parameter = table;
    sgd.master = table_master;
    sgd.gradient = wide_x;
    sgd.ids = ids;
    sgd.height = ROWS;
    check(scull_tensor_sparse_sgd(context, &sgd));
    scull_loss_scale_call update = {
        sizeof update, scale, inverse, good_steps, .flag = overflowed, .every = GROW_EVERY};
    check(scull_tensor_update_loss_scale(context, &update));
}

static scull_model *same_model(void) {
    static uint16_t zeros[ROWS * WIDTH];
    scull_graph *g = scull_graph_new(context);
    scull_value *rows =
        scull_parameter(g, "table", scull_constant(g, ON_HOST(F16, zeros, ROWS, WIDTH)));
    scull_value *y =
        scull_gather(g, rows, scull_input(g, "ids", SCULL_I64, 1, (int64_t[]){BATCH}), 0);
    y = scull_add(g, y, scull_parameter(g, "bias", scull_constant(g, ON_HOST(F16, zeros, WIDTH))));
    y = scull_cast(g, scull_dropout(g, "drop", y, DROPPED, NULL, NULL), SCULL_F32);
    y = scull_sub(g, y, scull_input(g, "targets", SCULL_F32, 2, (int64_t[]){BATCH, WIDTH}));
    scull_minimize(g, scull_mul(g, scull_mul(g, y, y), scull_scalar(g, SCULL_F32, 0.5)), NULL);
    scull_model_options options = {sizeof options, seed, .rate = RATE, .loss_scale = FIRST_SCALE,
                                   .loss_scale_every = GROW_EVERY};
    scull_model *model;
    check(scull_model_new(g, &options, &model));
    scull_graph_free(g);
    return model;
}

/* A step keeps more bits between fused ops, so the two may differ by f16's rounding. */
static int count_differences(scull_model *model, const char *name, const scull_tensor *master) {
    float ours[ROWS * WIDTH] = {0}, theirs[ROWS * WIDTH] = {0};
    scull_tensor on_host = {ours, 0, 0, master->rank, SCULL_F32, master->shape, NULL, 0};
    copy(&on_host, master);
    on_host.data = theirs;
    check(scull_read(model, SCULL_WEIGHT, name, &on_host));
    int differences = 0;
    for (int i = 0; i < ROWS * WIDTH; i++) differences += !(fabsf(theirs[i] - ours[i]) <= 0x1p-10f);
    return differences;
}

static void open_context(void) {
#ifdef WITH_CUDA
    CUcontext primary;
    CUstream stream;
    check(scull_open(&(scull_options){sizeof(scull_options), .device = "cuda"}, &context));
    if (cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxPushCurrent(primary) ||
        cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING))
        fputs("no stream could be made\n", stderr), exit(1);
    check(scull_use_stream(context, stream));
#else
    check(scull_open(NULL, &context));
#endif
}

int main(void) {
    open_context();
    make_tensors();
    scull_model *model = same_model();
    int differences = 0;
    for (int step = 0; step < STEPS; step++) {
        scull_result result = {.size = sizeof result};
        draw_batch(step);
        check(scull_write(model, SCULL_INPUT, "ids", ON_HOST(I64, batch_ids, BATCH)));
        check(scull_write(model, SCULL_INPUT, "targets", ON_HOST(F32, targets, BATCH, WIDTH)));
        check(scull_step(model, &result));
        differences += result.loss_scale != value_of(scale);
        step_directly(step);
        bool skipped = value_of(overflowed) != 0;
        differences += result.skipped != skipped || skipped != (step == BAD_STEP);
        if (skipped || step % 40 == 0)
            printf("step %3d: loss %.4g, next scale %g%s\n", step, result.loss, value_of(scale),
                   skipped ? ", skipped" : "");
    }
    differences += count_differences(model, "bias", bias_master);
    differences += count_differences(model, "table", table_master);
    printf("%d differences between the direct calls and the compiled step\n", differences);
    scull_model_free(model);
    while (tensor_count) scull_tensor_free(context, all[--tensor_count]);
    scull_close(context);
    return differences != 0;
}
