/* scull_worker.c: times single operations and whole models through Scull's public header. See
 * worker.h. The requests are:
 *   matmul M K N A_IS_TRANSPOSED B_IS_TRANSPOSED
 *   conv ITEMS CHANNELS HEIGHT WIDTH OUT_CHANNELS SIZE STRIDE GROUPS
 *   model NAME
 * With --profile it lists the kernels of a model's step on its standard error. */
#include "scull_models.h"
#include "worker.h"

#include <math.h>
#include <string.h>

typedef struct worker {
    scull_context *context;
    scull_graph *g;
    scull_model *model;
    double seconds;
    bool profiles;
    const char *op; /* the kernels to time, and their time so far */
    double op_seconds;
} worker;

static void check(const worker *w, scull_status status) {
    if (status) fail(scull_error(w->context));
}

/* An f32 tensor like the model's one of that name, filled with noise. Free its data. */
static scull_tensor noise_like(worker *w, scull_role role, const char *name, double scale,
                               scull_tensor_info *info, int64_t *count) {
    *info = (scull_tensor_info){.size = sizeof *info};
    check(w, scull_describe(w->model, role, scull_find(w->model, role, name), info));
    *count = 1;
    for (int32_t i = 0; i < info->rank; i++) *count *= info->shape[i];
    if (role == SCULL_WEIGHT) scale /= sqrt((double)*count / (double)info->shape[0]);
    return (scull_tensor){noise(*count, scale), .rank = info->rank, .dtype = SCULL_F32,
                          .shape = info->shape};
}

/* A weight's scale is divided by the root of its fan-in. */
static void write_noise(worker *w, scull_role role, const char *name, double scale) {
    scull_tensor_info info;
    int64_t count;
    scull_tensor tensor = noise_like(w, role, name, scale, &info, &count);
    check(w, scull_write(w->model, role, name, &tensor));
    free(tensor.data);
}

static double check_value(worker *w, scull_role role, const char *name) {
    scull_tensor_info info;
    int64_t count;
    scull_tensor tensor = noise_like(w, role, name, 0, &info, &count);
    check(w, scull_read(w->model, role, name, &tensor));
    double value = weighted_squares(tensor.data, count);
    free(tensor.data);
    return value;
}

static double forward(void *user) {
    worker *w = user;
    double start = now();
    check(w, scull_forward(w->model));
    return now() - start;
}

static scull_value *matrix(scull_graph *g, const char *name, int64_t rows, int64_t columns,
                           bool is_transposed) {
    if (!is_transposed) return scull_input(g, name, SCULL_F32, 2, (int64_t[]){rows, columns});
    return scull_transpose(g, scull_input(g, name, SCULL_F32, 2, (int64_t[]){columns, rows}), 0, 1);
}

static void time_matmul(worker *w, char *rest) {
    int64_t m = next_number(&rest), k = next_number(&rest), n = next_number(&rest);
    scull_value *a = matrix(w->g, "a", m, k, next_number(&rest));
    scull_value *b = matrix(w->g, "b", k, n, next_number(&rest));
    scull_output(w->g, "y", scull_matmul(w->g, a, b));
    check(w, scull_model_new(w->g, NULL, &w->model));
    write_noise(w, SCULL_INPUT, "a", 1);
    write_noise(w, SCULL_INPUT, "b", 1);
    double ms = median_ms(forward, w, w->seconds);
    printf("%.9g %g\n", check_value(w, SCULL_OUTPUT, "y"), ms);
}

static void add_kernel(void *user, const scull_kernel_event *kernel) {
    worker *w = user;
    if (!strcmp(kernel->op, w->op)) w->op_seconds += kernel->seconds;
}

/* A gradient cannot run without a loss, so each pass's kernel is picked from a trace. */
static double traced_kernel(void *user) {
    worker *w = user;
    w->op_seconds = 0;
    scull_trace(w->context, add_kernel, w);
    check(w, strcmp(w->op, "conv") ? scull_backward(w->model, NULL) : scull_forward(w->model));
    scull_trace(w->context, NULL, NULL);
    if (!w->op_seconds) fail("the plan has no kernel of its own for a pass of the convolution");
    return w->op_seconds;
}

/* Images are channels last, as they are between a model's layers. */
static void time_conv(worker *w, char *rest) {
    scull_graph *g = w->g;
    int64_t samples = next_number(&rest), channels = next_number(&rest),
            height = next_number(&rest);
    int64_t width = next_number(&rest), outputs = next_number(&rest), size = next_number(&rest);
    int64_t stride = next_number(&rest), groups = next_number(&rest), pad = size / 2;
    scull_window window = {sizeof window,
                           {size, size},
                           {stride, stride},
                           .padding = {pad, pad, pad, pad},
                           .groups = groups};
    scull_value *x =
        scull_input(g, "x", SCULL_F32, 4, (int64_t[]){samples, height, width, channels});
    scull_value *y = scull_conv_layer(g, "conv", scull_permute(g, x, (int32_t[]){0, 3, 1, 2}),
                                      outputs, &window, false);
    y = scull_permute(g, y, (int32_t[]){0, 2, 3, 1});
    int64_t shape[] = {samples, scull_extent_of(g, y, 1), scull_extent_of(g, y, 2), outputs};
    scull_value *products = scull_mul(g, y, scull_input(g, "dy", SCULL_F32, 4, shape));
    scull_output(g, "y", y);
    scull_minimize(g, scull_sum(g, products, 0, NULL, false), NULL);
    scull_want_gradient(g, x);
    check(w, scull_model_new(g, NULL, &w->model));
    write_noise(w, SCULL_INPUT, "x", 1);
    write_noise(w, SCULL_INPUT, "dy", 1);
    write_noise(w, SCULL_WEIGHT, "conv.weight", 1);

    static const char *const passes[] = {"conv", "conv_input_gradient", "conv_weight_gradient"};
    double ms[3];
    for (int i = 0; i < 3; i++) {
        w->op = passes[i];
        ms[i] = median_ms(traced_kernel, w, w->seconds);
    }
    double value = check_value(w, SCULL_OUTPUT, "y") * check_value(w, SCULL_GRADIENT, "x") *
                   check_value(w, SCULL_GRADIENT, "conv.weight");
    printf("%.9g %g %g %g\n", value, ms[0], ms[1], ms[2]);
}

typedef struct training {
    worker *worker;
    scull_tensor input, labels;
    scull_result result;
} training;

static double step(void *user) {
    training *t = user;
    worker *w = t->worker;
    double start = now();
    check(w, scull_write(w->model, SCULL_INPUT, "x", &t->input));
    check(w, scull_write(w->model, SCULL_INPUT, "labels", &t->labels));
    check(w, scull_step(w->model, &t->result));
    return now() - start;
}

/* Integers are below `classes`. Free the data. */
static scull_tensor batch_of(scull_dtype dtype, int32_t rank, const int64_t *shape,
                             int64_t classes) {
    int64_t count = 1;
    for (int32_t i = 0; i < rank; i++) count *= shape[i];
    if (dtype == SCULL_F32)
        return (scull_tensor){noise(count, 2), .rank = rank, .dtype = dtype, .shape = shape};
    int64_t *ids = malloc((size_t)count * sizeof *ids);
    if (!ids) fail("out of memory");
    for (int64_t i = 0; i < count; i++) ids[i] = i * i % classes;
    return (scull_tensor){ids, .rank = rank, .dtype = dtype, .shape = shape};
}

static void print_kernel(void *user, const scull_kernel_event *kernel) {
    (void)user;
    fprintf(stderr, "%8.3f ms %6.1f GFLOP/s %6.1f GB/s %s\n", 1e3 * kernel->seconds,
            1e-9 * kernel->flops / kernel->seconds, 1e-9 * kernel->bytes / kernel->seconds,
            kernel->text);
}

/* The check value is how far two updates lower the loss. */
static void time_model(worker *w, const bench_model *m) {
    if (!m) fail("there is no such model");
    scull_graph *g = w->g;
    scull_value *logits = m->build(g, scull_input(g, "x", m->dtype, m->rank, m->shape), m->classes);
    int32_t label_rank = scull_rank_of(g, logits) - 1;
    scull_value *labels = scull_input(g, "labels", SCULL_I64, label_rank, m->shape);
    scull_minimize(g, scull_cross_entropy(g, logits, labels, -1), NULL);
    bool is_sgd = m->optimizer == SCULL_SGD;
    scull_model_options options = {sizeof options, .optimizer = m->optimizer,
                                   .rate = is_sgd ? 1e-3 : 1e-5, .momentum = is_sgd ? 0.9 : 0,
                                   .weight_decay = is_sgd ? 0 : 0.01};
    check(w, scull_model_new(g, &options, &w->model));
    for (int64_t i = 0; i < scull_count(w->model, SCULL_WEIGHT); i++) {
        scull_tensor_info info = {.size = sizeof info};
        check(w, scull_describe(w->model, SCULL_WEIGHT, i, &info));
        if (info.rank > 1 || strstr(info.name, ".bias"))
            write_noise(w, SCULL_WEIGHT, info.name, info.rank > 1 ? 5 : 0);
    }
    training t = {w,
                  batch_of(m->dtype, m->rank, m->shape, m->classes),
                  batch_of(SCULL_I64, label_rank, m->shape, m->classes),
                  {.size = sizeof t.result}};
    step(&t);
    double first_loss = t.result.loss;
    step(&t);
    step(&t);
    double gain = first_loss - t.result.loss;
    printf("%.9g %g\n", gain, median_ms(step, &t, w->seconds));
    if (w->profiles) {
        scull_trace(w->context, print_kernel, NULL);
        step(&t);
        scull_trace(w->context, NULL, NULL);
    }
    free(t.input.data);
    free(t.labels.data);
}

int main(int argc, char **argv) {
    bool profiles = argc == 3 && !strcmp(argv[2], "--profile");
    if (argc != 2 + profiles) fail("usage: scull_worker SECONDS [--profile]");
    worker w = {.seconds = strtod(argv[1], NULL), .profiles = profiles};
    check(&w, scull_open(NULL, &w.context));
    printf("Scull %s\n", scull_version());
    for (char line[256]; !fflush(stdout) && fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = 0;
        w.g = scull_graph_new(w.context);
        if (!strncmp(line, "matmul ", 7))
            time_matmul(&w, line + 7);
        else if (!strncmp(line, "conv ", 5))
            time_conv(&w, line + 5);
        else if (!strncmp(line, "model ", 6))
            time_model(&w, find_model(line + 6));
        else
            fail("a request begins with matmul, conv or model");
        scull_model_free(w.model);
        scull_graph_free(w.g);
    }
    scull_close(w.context);
    return 0;
}
