/* An LSTM learns to forecast the next values of a noisy wave, whose period it must work out.
 * Build: cc lstm.c -lscull -lm */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { BATCH = 32, PAST = 32, AHEAD = 4, WIDTH = 64, STEPS = 400 };
static float series[BATCH][PAST + AHEAD];

static double uniform(double low, double high) { return low + (high - low) * rand() / RAND_MAX; }

static void draw_batch(void) {
    for (int i = 0; i < BATCH; i++) {
        double phase = uniform(0, 6.283), speed = uniform(0.2, 0.8);
        for (int t = 0; t < PAST + AHEAD; t++)
            series[i][t] = (float)(sin(phase + speed * t) + uniform(-0.1, 0.1));
    }
}

/* The mean squared error of saying that the last value stays. */
static double naive_error(void) {
    double sum = 0;
    for (int i = 0; i < BATCH; i++)
        for (int t = PAST; t < PAST + AHEAD; t++) sum += pow(series[i][t] - series[i][PAST - 1], 2);
    return sum / (BATCH * AHEAD);
}

static void build(scull_graph *g) {
    int64_t batch = scull_unknown(g, "batch"), steps = scull_unknown(g, "steps");
    scull_value *past = scull_input(g, "past", SCULL_F32, 3, (int64_t[]){batch, steps, 1});
    scull_value *future = scull_input(g, "future", SCULL_F32, 2, (int64_t[]){batch, AHEAD});
    scull_value *last; /* [1, batch, WIDTH] */
    scull_recurrent_options options = {.size = sizeof options, .last_hidden = &last};
    scull_lstm(g, "lstm", past, WIDTH, &options);
    last = scull_reshape(g, last, 2, (int64_t[]){batch, WIDTH});
    scull_value *forecast = scull_linear(g, "head", last, AHEAD, true);
    scull_output(g, "forecast", forecast);
    scull_minimize(g, scull_squared_error(g, forecast, future), NULL);
}

/* Both are views of the same rows. */
static scull_status write_batch(scull_model *model) {
    const int64_t strides[] = {PAST + AHEAD, 1, 1};
    scull_tensor past = {.data = series, .dtype = SCULL_F32, .rank = 3, .strides = strides};
    scull_tensor future = {
        .data = &series[0][PAST], .dtype = SCULL_F32, .rank = 2, .strides = strides};
    past.shape = (int64_t[]){BATCH, PAST, 1};
    future.shape = (int64_t[]){BATCH, AHEAD};
    scull_status status = scull_write(model, SCULL_INPUT, "past", &past);
    return status ? status : scull_write(model, SCULL_INPUT, "future", &future);
}

static double seconds(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (double)now.tv_sec + 1e-6 * (double)now.tv_usec;
}

int main(void) {
    scull_context *context;
    scull_status status = scull_open(NULL, &context);
    scull_graph *g = status ? NULL : scull_graph_new(context);
    build(g);
    scull_model_options options = {
        .size = sizeof options, .optimizer = SCULL_ADAM, .rate = 0.01, .clip_norm = 1};
    scull_model *model = NULL;
    if (!status) status = scull_model_new(g, &options, &model);

    scull_result result = {.size = sizeof result};
    double spent = 0;
    for (int step = 0; !status && step <= STEPS; step++) { /* the last batch is the test */
        draw_batch();
        double start = seconds();
        status = write_batch(model);
        if (!status) status = (step < STEPS ? scull_step : scull_evaluate)(model, &result);
        if (step && step < STEPS) spent += seconds() - start; /* the first also compiles */
    }
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    printf("squared error %.4f, against %.4f with no model, %.3f ms a step\n", result.loss,
           naive_error(), 1e3 * spent / (STEPS - 1));
    scull_model_free(model);
    scull_graph_free(g);
    scull_close(context);
    return status || !(result.loss < 0.05 * naive_error());
}
