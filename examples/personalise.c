/* Personalisation on a device: a general model of gestures is tuned on one user's samples, which
 * are in memory. The tuning shows its progress, is cancelled as if the device were needed, and goes
 * on later. Build: cc personalise.c -lscull -lm. It writes two runs in the working folder. */
#include <math.h>
#include <scull/scull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

enum { SAMPLES = 640, READINGS = 96, GESTURES = 4, WIDTH = 128 };
static float readings[SAMPLES][READINGS];
static int32_t gestures[SAMPLES];

/* Made up: each gesture is a wave, and this user is quicker than most. */
static void record(double pace) {
    for (int i = 0; i < SAMPLES; i++) {
        double speed = pace * 0.1 * (1 + (gestures[i] = rand() % GESTURES)), phase = rand() % 7;
        for (int t = 0; t < READINGS; t++)
            readings[i][t] = (float)(sin(phase + speed * t) + 2.0 * rand() / RAND_MAX - 1);
    }
}

static scull_value *build(void *user, scull_graph *g) {
    int64_t shape[] = {scull_unknown(g, "batch"), READINGS};
    scull_value *x = scull_input(g, "readings", SCULL_F32, 2, shape);
    x = scull_relu(g, scull_linear(g, "first", x, WIDTH, true));
    x = scull_relu(g, scull_linear(g, "second", x, WIDTH, true));
    (void)user;
    return scull_linear(g, "head", x, GESTURES, true);
}

typedef struct watch {
    int64_t stop_at, steps; /* the first is 0 for never */
    double last, spent;     /* seconds */
} watch;

static bool on_progress(void *user, const scull_progress *p) {
    watch *w = user;
    struct timeval time;
    gettimeofday(&time, NULL);
    double now = (double)time.tv_sec + 1e-6 * (double)time.tv_usec, before = w->last;
    bool is_step = *p->phase == 't' && p->items;
    w->last = is_step ? now : 0; /* between two steps alone there is no evaluation, and no save */
    if (p->metrics && strstr(p->metrics, "test_"))
        printf("epoch %d of %d: %s\n", (int)p->epoch, (int)p->epochs, p->metrics);
    if (!is_step) return true;
    if (before) w->spent += now - before, w->steps++;
    return p->done != w->stop_at;
}

/* settings: a name, its value, ..., NULL. */
static scull_status run(scull_context *context, const char *command, const char *const *settings,
                        watch *w, double *accuracy) {
    const int64_t shape[] = {SAMPLES, READINGS};
    const scull_tensor arrays[] = {
        {.data = readings, .dtype = SCULL_F32, .rank = 2, .shape = shape},
        {.data = gestures, .dtype = SCULL_I32, .rank = 1, .shape = shape}};
    const char *const names[] = {"readings", "target"};
    scull_data data = {.size = sizeof data, .count = 2, .names = names, .arrays = arrays};
    scull_job_options options = {.size = sizeof options, .progress = on_progress, .user = w};
    scull_job *job;
    scull_status status = scull_job_new(context, command, &job);
    for (; !status && *settings; settings += 2)
        status = scull_job_set(job, settings[0], settings[1]);
    if (!status) status = scull_job_set_graph(job, build, NULL);
    if (!status) status = scull_job_set_data(job, "data", &data);
    if (!status) status = scull_job_run(job, &options);
    *accuracy = scull_job_number(job, "test_accuracy");
    scull_job_free(job);
    return status;
}

int main(void) {
    const char *general[] = {"out", "general", "epochs", "10", NULL};
    const char *test[] = {"model", "general", NULL};
    const char *tune[] = {"init", "general",   "out", "personal", "epochs", "20", "holdout",
                          "0.2",  "keep-best", NULL,  "resume",   NULL,     NULL};
    watch whole = {0}, cancelled = {.stop_at = 40};
    double before = NAN, after = NAN;
    scull_context *context;
    scull_status status = scull_open(NULL, &context);
    record(1); /* an app would come with this run */
    if (!status) status = run(context, "train", general, &whole, &before);

    record(1.3);
    if (!status) status = run(context, "eval", test, &whole, &before);
    if (!status) status = run(context, "train", tune, &cancelled, &after);
    bool was_cancelled = status == SCULL_ERR_CANCELLED;
    if (was_cancelled) status = run(context, "train", tune, &whole, &after);
    if (status) fprintf(stderr, "%s\n", scull_error(context));
    printf("accuracy %.2f before and %.2f after, %.3f ms a step\n", before, after,
           1e3 * whole.spent / (double)whole.steps);
    scull_close(context);
    return status || !was_cancelled || !(after > 0.9 && after > before + 0.2);
}
