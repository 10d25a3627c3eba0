/* A GAN learns to draw points on a circle. It is one graph with two optimizers, and a second model
 * that keeps a moving average of the generator. Build: cc gan.c -lscull -lm */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { BATCH = 256, NOISE = 8, WIDTH = 64, STEPS = 3000, ARCS = 8 };
#define TURN 6.283185307179586
static float points[BATCH][2];

/* A name that is used again shares the weights. */
static scull_value *network(scull_graph *g, const char *part, scull_value *x, int64_t outputs) {
    for (int i = 0; i < 3; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s.%d", part, i);
        x = scull_linear(g, name, i ? scull_relu(g, x) : x, i < 2 ? WIDTH : outputs, true);
    }
    return x;
}

static scull_value *judged_as(scull_graph *g, scull_value *x, double label) {
    scull_value *labels = scull_full(g, SCULL_F32, 1, (int64_t[]){BATCH}, label);
    return scull_binary_cross_entropy(g, network(g, "discriminator", x, 1), labels);
}

/* How far the points are from the circle on average; infinite if they leave an arc nearly empty. */
static double mean_distance(void) {
    int counts[ARCS] = {0};
    double sum = 0;
    for (int i = 0; i < BATCH; i++) {
        sum += fabs(hypotf(points[i][0], points[i][1]) - 1.0);
        counts[(int)(ARCS * (atan2f(points[i][1], points[i][0]) / TURN + 1)) % ARCS]++;
    }
    for (int i = 0; i < ARCS; i++)
        if (counts[i] < BATCH / ARCS / 3) return INFINITY;
    return sum / BATCH;
}

static double seconds(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (double)now.tv_sec + 1e-6 * (double)now.tv_usec;
}

int main(void) {
    scull_tensor x = {
        .data = points, .dtype = SCULL_F32, .rank = 2, .shape = (int64_t[]){BATCH, 2}};
    scull_context *context;
    scull_status status = scull_open(NULL, &context);
    scull_graph *g = status ? NULL : scull_graph_new(context);
    scull_value *noise = scull_normal(g, "noise", SCULL_F32, 2, (int64_t[]){BATCH, NOISE}, 0, 1);
    scull_value *fake = network(g, "generator", noise, 2);
    scull_value *caught = judged_as(g, fake, 0), *passed = judged_as(g, fake, 1);
    scull_value *real = scull_input(g, "real", x.dtype, x.rank, x.shape);
    scull_value *judged = scull_add(g, caught, judged_as(g, real, 1));
    scull_output(g, "fake", fake);

    scull_model_options adam = {
        .size = sizeof adam, .optimizer = SCULL_ADAM, .betas = (double[]){0.5, 0.999}};
    scull_model *model = NULL, *average = NULL, *discriminator = NULL, *generator = NULL;
    if (!status) status = scull_model_new(g, NULL, &model);
    if (!status) status = scull_model_new(g, NULL, &average);
    if (!status)
        status = scull_part_new(model, "discriminator.*", judged, NULL, &adam, &discriminator);
    if (!status) status = scull_part_new(model, "generator.*", passed, NULL, &adam, &generator);

    double spent = 0;
    for (int step = 0; !status && step < STEPS; step++) {
        for (int i = 0; i < BATCH; i++) {
            double angle = TURN * rand() / RAND_MAX;
            points[i][0] = (float)cos(angle), points[i][1] = (float)sin(angle);
        }
        double start = seconds();
        status = scull_write(discriminator, SCULL_INPUT, "real", &x);
        if (!status) status = scull_step(discriminator, NULL);
        if (!status) status = scull_step(generator, NULL);
        if (!status) status = scull_average_weights(average, model, "generator.*", 0.995);
        if (step) spent += seconds() - start; /* the first also compiles */
    }
    if (!status) status = scull_forward(average);
    if (!status) status = scull_read(average, SCULL_OUTPUT, "fake", &x);
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    printf("%.3f from the circle, %.3f ms a step\n", mean_distance(), 1e3 * spent / (STEPS - 1));
    scull_model_free(generator), scull_model_free(discriminator);
    scull_model_free(average), scull_model_free(model);
    scull_graph_free(g);
    scull_close(context);
    return status || !(mean_distance() < 0.1);
}
