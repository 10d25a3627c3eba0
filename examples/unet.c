/* A U-Net learns to find a faint disc in a noisy image. The label 255 marks the disc's edge, which
 * does not count. Build: cc unet.c -lscull */
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { BATCH = 8, SIDE = 32, LEVELS = 2, WIDTH = 16, STEPS = 80, EDGE = 255 };
static float images[BATCH][SIDE][SIDE];
static uint8_t masks[BATCH][SIDE][SIDE], found[BATCH][SIDE][SIDE];

static void draw_batch(void) {
    for (int i = 0; i < BATCH; i++) {
        int top = 8 + rand() % 16, left = 8 + rand() % 16, radius = 4 + rand() % 5;
        for (int y = 0; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++) {
                int outside = (y - top) * (y - top) + (x - left) * (x - left) - radius * radius;
                images[i][y][x] = (float)((outside < 0) + 3.0 * rand() / RAND_MAX - 1.5);
                masks[i][y][x] = abs(outside) < radius ? EDGE : outside < 0;
            }
    }
}

static const char *named(char name[32], const char *part, int level, int index) {
    snprintf(name, 32, "%s.%d.%d", part, level, index);
    return name;
}

static scull_value *two_convs(scull_graph *g, const char *part, int level, scull_value *x) {
    scull_window window = {.size = sizeof window, .kernel = {3, 3}, .padding = {1, 1, 1, 1}};
    char name[32];
    for (int i = 0; i < 4; i += 2) {
        x = scull_conv_layer(g, named(name, part, level, i), x, WIDTH << level, &window, false);
        x = scull_relu(g, scull_group_norm(g, named(name, part, level, i + 1), x, 4, 1e-5));
    }
    return x;
}

static scull_value *unet(scull_graph *g, int level, scull_value *x) {
    scull_window by_two = {.size = sizeof by_two, .kernel = {2, 2}, .stride = {2, 2}};
    scull_value *both[2] = {two_convs(g, "down", level, x)};
    char name[32];
    if (level == LEVELS) return both[0];
    x = unet(g, level + 1, scull_max_pool(g, both[0], &by_two));
    both[1] = scull_conv_transpose_layer(g, named(name, "grow", level, 0), x, WIDTH << level,
                                         &by_two, true);
    return two_convs(g, "up", level, scull_concat(g, 2, both, 1));
}

static double intersection_over_union(void) {
    const uint8_t *wanted = (const uint8_t *)masks, *got = (const uint8_t *)found;
    double both = 0, either = 0;
    for (size_t i = 0; i < sizeof masks; i++)
        if (wanted[i] != EDGE) both += wanted[i] && got[i], either += wanted[i] || got[i];
    return both / either;
}

static double seconds(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (double)now.tv_sec + 1e-6 * (double)now.tv_usec;
}

int main(void) {
    const int64_t of_images[] = {BATCH, 1, SIDE, SIDE}, of_masks[] = {BATCH, SIDE, SIDE};
    scull_tensor x = {.data = images, .dtype = SCULL_F32, .rank = 4, .shape = of_images};
    scull_tensor y = {.data = masks, .dtype = SCULL_U8, .rank = 3, .shape = of_masks};

    scull_context *context;
    scull_status status = scull_open(NULL, &context);
    scull_graph *g = status ? NULL : scull_graph_new(context);
    scull_window by_pixel = {.size = sizeof by_pixel, .kernel = {1, 1}};
    scull_value *features = unet(g, 0, scull_input(g, "image", x.dtype, x.rank, x.shape));
    scull_value *logits = scull_conv_layer(g, "head", features, 2, &by_pixel, true);
    scull_value *labels = scull_input(g, "mask", y.dtype, y.rank, y.shape);
    scull_minimize(g, scull_cross_entropy(g, logits, scull_ignore_label(g, labels, EDGE), 1), NULL);
    scull_output(g, "found", scull_cast(g, scull_argmax(g, logits, 1), SCULL_U8));

    scull_model_options options = {.size = sizeof options, .optimizer = SCULL_ADAM, .rate = 0.003};
    scull_model *model = NULL;
    if (!status) status = scull_model_new(g, &options, &model);
    double spent = 0;
    for (int step = 0; !status && step <= STEPS; step++) { /* the last batch is the test */
        draw_batch();
        double start = seconds();
        status = scull_write(model, SCULL_INPUT, "image", &x);
        if (!status) status = scull_write(model, SCULL_INPUT, "mask", &y);
        if (!status) status = step < STEPS ? scull_step(model, NULL) : scull_forward(model);
        if (step && step < STEPS) spent += seconds() - start; /* the first also compiles */
    }
    y.data = found;
    if (!status) status = scull_read(model, SCULL_OUTPUT, "found", &y);
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    printf("IoU %.3f, %.3f ms a step\n", intersection_over_union(), 1e3 * spent / (STEPS - 1));
    scull_model_free(model);
    scull_graph_free(g);
    scull_close(context);
    return status || !(intersection_over_union() > 0.9);
}
