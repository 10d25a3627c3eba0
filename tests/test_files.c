/* The library's files and threads, in a host that forks, changes folder and writes at once. */
#include "support/fixture.h"

#include <ftw.h>
#include <pthread.h>
#include <scull/scull.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { SECONDS_TO_HANG = 10, WIDTH = 1 << 21 };

static char folder[] = "/tmp/scull-files-XXXXXX";

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

static int remove_tree(const char *path) { return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS); }

static int write_book(void) {
    FILE *book = fopen("book.txt", "w");
    for (int i = 0; book && i < 9; i++) fputs("It is a tale, told by an idiot. ", book);
    return !book || fclose(book);
}

static int enter_folder(void **state) {
    (void)state;
    return !mkdtemp(folder) || chdir(folder) || write_book();
}

static int leave_folder(void **state) {
    (void)state;
    return chdir("/") || remove_tree(folder);
}

static bool exists(const char *path) { return !access(path, F_OK); }

typedef bool callback(void *user, const scull_progress *progress);

/* words: the command, then names and values, then NULL. */
static scull_status run(callback *progress, void *user, const char **words) {
    scull_job *job;
    scull_status status = scull_job_new(context, *words++, &job);
    for (; *words && !status; words += 2) status = scull_job_set(job, words[0], words[1]);
    scull_job_options options = {.size = sizeof options, .progress = progress, .user = user};
    if (!status) status = scull_job_run(job, &options);
    scull_job_free(job);
    return status;
}
#define RUN(progress, user, ...) run(progress, user, (const char *[]){__VA_ARGS__, NULL})
#define TRAIN(out)                                                                                 \
    "train", "model", "gpt-mini:layers=1,width=8,heads=1", "context", "8", "batch", "4", "data",   \
        "book.txt", "steps", "6", "resume", "on", "out", out
#define PREDICT(from, out) "predict", "model", from, "data", "book.txt", "out", out

static bool is_step(const scull_progress *progress, int64_t step) {
    return progress->items && progress->done == step;
}

static bool change_folder(void *path, const scull_progress *progress) {
    if (is_step(progress, 1)) assert_int_equal(chdir(path), 0);
    return true;
}

TEST(a_job_keeps_the_working_folder_that_it_began_in) {
    assert_int_equal(mkdir("elsewhere", 0777), 0);
    char elsewhere[] = "elsewhere";
    scull_status status = RUN(change_folder, elsewhere, TRAIN("here"), "trace", "trace.json");
    assert_int_equal(chdir(folder), 0);
    OK(status);
    status = RUN(change_folder, elsewhere, PREDICT("here", "said.npz"));
    assert_int_equal(chdir(folder), 0);
    OK(status);
    assert_true(exists("here/model.safetensors") && exists("trace.json") && exists("said.npz"));
    assert_int_equal(rmdir("elsewhere"), 0);
}

static void leave_at_a_notice(void *user, const char *text) {
    (void)user;
    if (!strncmp(text, "settings", strlen("settings"))) assert_int_equal(chdir("/"), 0);
}

TEST(a_run_knows_its_data_after_an_early_change_of_folder) {
    scull_context *usual = context;
    OK(scull_open(&(scull_options){sizeof(scull_options), .notice = leave_at_a_notice}, &context));
    scull_status status = RUN(NULL, NULL, TRAIN("early"), "stop-after", "2");
    scull_close(context);
    context = usual;
    assert_int_equal(chdir(folder), 0);
    assert_int_equal(status, SCULL_OK);
    OK(RUN(NULL, NULL, "train", "resume", "on", "out", "early"));
}

static bool cut_book(void *user, const scull_progress *progress) {
    (void)user;
    if (is_step(progress, 2)) assert_int_equal(truncate("book.txt", 0), 0);
    return true;
}

TEST(data_that_is_cut_short_is_an_error_after_a_save) {
    scull_status status = RUN(cut_book, NULL, TRAIN("cut"));
    assert_int_equal(write_book(), 0);
    REFUSED(status, SCULL_ERR_FILE, "book.txt", "cut short", "saved at step");
    assert_true(exists("cut/checkpoint.safetensors"));
}

/* Its output is x times a row of weights that are all `value`. */
static scull_model *wide_model(scull_context *owner, double value) {
    scull_graph *graph = scull_graph_new(owner);
    scull_model *made = NULL;
    scull_value *w =
        scull_parameter(graph, "w", scull_full(graph, SCULL_F32, 1, (int64_t[]){WIDTH}, value));
    scull_value *y = scull_mul(graph, scull_input(graph, "x", SCULL_F32, 0, NULL), w);
    scull_output(graph, "y", scull_max(graph, y, 0, NULL, false));
    scull_minimize(graph, y, NULL);
    (void)scull_model_new(graph, NULL, &made);
    scull_graph_free(graph);
    return made;
}

TEST(an_onnx_file_is_not_needed_once_it_is_open) {
    scull_model *source = wide_model(context, 3);
    OK(scull_onnx_export(source, "wide.onnx", NULL));
    scull_model_free(source);
    scull_onnx *onnx;
    OK(scull_onnx_open(context, "wide.onnx", NULL, &onnx));
    assert_int_equal(truncate("wide.onnx", 0), 0);
    scull_onnx_outputs(g, onnx);
    scull_onnx_free(onnx);
    NEW_MODEL();
    put(SCULL_INPUT, "x", NOTHING, VALUES(2));
    OK(scull_forward(model));
    EXACTLY(SCULL_OUTPUT, "y", 6);
}

typedef struct saver {
    pthread_t thread;
    double value;
    int failures;
} saver;

/* A load checks the file's checksum, so it fails for one that is cut short or mixed. */
static void *save_and_load(void *self) {
    saver *s = self;
    scull_context *own;
    (void)scull_open(&(scull_options){.size = sizeof(scull_options), .threads = 1}, &own);
    scull_model *saved = wide_model(own, s->value), *loaded = wide_model(own, 0);
    for (int i = 0; i < 3; i++)
        s->failures += scull_save_weights(saved, "shared.safetensors") ||
                       scull_load_weights(loaded, "shared.safetensors");
    scull_model_free(saved);
    scull_model_free(loaded);
    scull_close(own);
    return NULL;
}

TEST(threads_may_save_to_one_path) {
    saver savers[] = {{.value = 1}, {.value = 2}, {.value = 3}};
    for (int i = 0; i < COUNT(savers); i++)
        assert_int_equal(pthread_create(&savers[i].thread, NULL, save_and_load, &savers[i]), 0);
    for (int i = 0; i < COUNT(savers); i++) pthread_join(savers[i].thread, NULL);
    for (int i = 0; i < COUNT(savers); i++) assert_int_equal(savers[i].failures, 0);
}

static int64_t size_of(const char *path) {
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    return about.st_size;
}

static bool predict_meanwhile(void *size, const scull_progress *progress) {
    if (!is_step(progress, 1)) return true;
    scull_context *first = context;
    context = open_device("cpu", 1);
    OK(RUN(NULL, NULL, PREDICT("both", "said.csv"), "precision", "f64"));
    scull_close(context);
    context = first;
    *(int64_t *)size = size_of("said.csv");
    return true;
}

TEST(of_two_predictions_to_one_path_the_later_stays_whole) {
    int64_t others_size = 0;
    OK(RUN(NULL, NULL, TRAIN("both")));
    OK(RUN(NULL, NULL, PREDICT("both", "alone.csv")));
    OK(RUN(predict_meanwhile, &others_size, PREDICT("both", "said.csv")));
    assert_true(others_size > 0);
    assert_int_equal(size_of("said.csv"), size_of("alone.csv"));
}

TEST(no_call_replaces_what_a_run_resumes_from) {
    OK(RUN(NULL, NULL, TRAIN("kept")));
    sample_graph(SCULL_F32, 1);
    scull_output(g, "one", scull_scalar(g, SCULL_F32, 1));
    NEW_MODEL();
    REFUSED(scull_save_weights(model, "kept/checkpoint.safetensors"), SCULL_ERR_USAGE, "run's own");
    REFUSED(scull_onnx_export(model, "kept/run.json", NULL), SCULL_ERR_USAGE, "run's own");
    OK(scull_save_weights(model, "checkpoint.safetensors"));
    OK(scull_save_weights(model, "kept/model.safetensors"));
    OK(RUN(NULL, NULL, TRAIN("kept")));
}

#ifndef _WIN32 /* which has no fork */
static void assert_succeeds(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(a_forked_child_may_step_and_close) {
    scull_context *own = open_device("cpu", 3);
    scull_model *wide = wide_model(own, 1);
    OK(scull_write(wide, SCULL_INPUT, "x", &(scull_tensor){&(float){1}, .dtype = SCULL_F32}));
    for (int pause = 0; pause < 2; pause++) { /* the workers spin, and later sleep */
        OK(scull_step(wide, NULL));
        usleep(pause ? 50000 : 0);
        pid_t child = fork();
        if (!child) {
            alarm(SECONDS_TO_HANG);
            scull_status status = scull_step(wide, NULL);
            scull_model_free(wide);
            scull_close(own);
            _exit((int)status);
        }
        assert_succeeds(child);
    }
    scull_model_free(wide);
    scull_close(own);
}

typedef struct family {
    pid_t child;
    int pipe[2];
} family;

static bool fork_a_waiter(void *self, const scull_progress *progress) {
    family *f = self;
    if (!is_step(progress, 2) || (f->child = fork())) return true;
    close(f->pipe[1]);
    _exit(read(f->pipe[0], &(char){0}, 1) != 0);
}

TEST(a_runs_lock_ends_with_the_job_though_a_child_lives) {
    family f;
    assert_int_equal(pipe(f.pipe), 0);
    OK(RUN(fork_a_waiter, &f, TRAIN("locked")));
    scull_status again = RUN(NULL, NULL, TRAIN("locked"));
    close(f.pipe[0]);
    close(f.pipe[1]);
    assert_succeeds(f.child);
    OK(again);
}

static bool fork_and_return(void *child, const scull_progress *progress) {
    if (!is_step(progress, 2)) return true;
    if (!(*(pid_t *)child = fork())) return alarm(SECONDS_TO_HANG), true;
    assert_succeeds(*(pid_t *)child);
    REFUSED(RUN(NULL, NULL, TRAIN("forked")), SCULL_ERR_FILE, "another process");
    return true;
}

TEST(a_child_that_returns_into_the_job_writes_nothing) {
    pid_t child = -1;
    scull_status status = RUN(fork_and_return, &child, TRAIN("forked"), "trace", "forked.json");
    if (!child) _exit(status != SCULL_ERR_USAGE);
    OK(status);
    OK(RUN(NULL, NULL, TRAIN("unforked")));
    assert_int_equal(size_of("forked/metrics.jsonl"), size_of("unforked/metrics.jsonl"));
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_job_keeps_the_working_folder_that_it_began_in, "cpu"),
        ON_DEVICE(a_run_knows_its_data_after_an_early_change_of_folder, "cpu"),
        ON_DEVICE(data_that_is_cut_short_is_an_error_after_a_save, "cpu"),
        ON_DEVICE(an_onnx_file_is_not_needed_once_it_is_open, "cpu"),
        ON_DEVICE(threads_may_save_to_one_path, "cpu"),
        ON_DEVICE(of_two_predictions_to_one_path_the_later_stays_whole, "cpu"),
        ON_DEVICE(no_call_replaces_what_a_run_resumes_from, "cpu"),
#ifndef _WIN32
        ON_DEVICE(a_forked_child_may_step_and_close, "cpu"),
        ON_DEVICE(a_runs_lock_ends_with_the_job_though_a_child_lives, "cpu"),
        ON_DEVICE(a_child_that_returns_into_the_job_writes_nothing, "cpu"),
#endif
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
