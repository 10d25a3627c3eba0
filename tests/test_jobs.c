/* The calls that use files. tests/cli/test_as_a_guest.py has more on jobs. */
#include "support/fixture.h"

#include <ftw.h>
#include <scull/scull.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "/tmp/scull-jobs-XXXXXX";

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

static int remove_tree(const char *path) { return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS); }

static int enter_folder(void **state) {
    (void)state;
    FILE *table = mkdtemp(folder) && !chdir(folder) ? fopen("table.csv", "w") : NULL;
    if (!table) return 1;
    fputs("day,size,shade,late\n", table);
    for (int i = 0; i < 8; i++)
        fprintf(table, "2024-01-1%d,%d.5,%s,%s\n", i, i, i % 2 ? "réd" : "", i < 4 ? "no" : "yes");
    return fclose(table);
}

static int leave_folder(void **state) {
    (void)state;
    return chdir("/") || remove_tree(folder);
}

#define TRAIN                                                                                      \
    "train", "model", "ctr:hidden=0,width=1", "data", "table.csv", "target", "late", "holdout",    \
        "0.25", "lr", "0.125", "steps", "4", "out", "run", "resume", "on"

/* words: the command, then names and values, then NULL. The caller frees *job. */
static scull_status run(scull_job **job, const scull_job_options *options, const char **words) {
    scull_status status = scull_job_new(context, *words++, job);
    for (; *words && !status; words += 2) status = scull_job_set(*job, words[0], words[1]);
    return status ? status : scull_job_run(*job, options);
}
#define RUN(job, options, ...) run(job, options, (const char *[]){__VA_ARGS__, NULL})

static bool until_step_two(void *user, const scull_progress *progress) {
    if (strcmp(progress->phase, "train") != 0 || !progress->items) return true;
    assert_int_equal(progress->total, 4);
    assert_mentions(progress->metrics, "\"grad_norm\": ");
    *(double *)user = progress->loss;
    return progress->done < 2;
}

TEST(a_callback_cancels_and_the_run_goes_on_later) {
    scull_job *job;
    OK(RUN(&job, NULL, TRAIN));
    double unbroken = scull_job_number(job, "test_loss"), loss = NAN;
    assert_true(isnan(scull_job_number(job, "nothing")));
    remove_tree("run");

    scull_job_options options = {.size = sizeof options, .progress = until_step_two, .user = &loss};
    assert_int_equal(scull_job_run(job, &options), SCULL_ERR_CANCELLED);
    assert_mentions(scull_job_json(job), "\"step\": 2,");
    assert_near(scull_job_number(job, "loss"), loss, 0);
    OK(scull_job_run(job, NULL));
    assert_near(scull_job_number(job, "test_loss"), unbroken, 0);

    REFUSED(scull_job_set(job, "rate", "1"), SCULL_ERR_USAGE, "--rate");
    OK(scull_job_set(job, "lr", "1"));
    REFUSED(scull_job_run(job, NULL), SCULL_ERR_DATA, "--lr is 1", "0.125");
    assert_string_equal(scull_job_json(job), "");
    scull_job_free(job);
    remove_tree("run");
}

TEST(weights_go_to_files_and_memory_and_back) {
    char bytes[256], from_file[sizeof bytes];
    size_t size;
    sample_graph(SCULL_F16, 3);
    NEW_MODEL(.rate = 1, .optimizer = SCULL_SGD, .momentum = 0.5);
    STEP_ON(0x1p-14); /* which only the master copy can hold */
    OK(scull_save_weights(model, "w.safetensors"));
    OK(scull_save_weights_bytes(model, NULL, 0, &size));
    REFUSED(scull_save_weights_bytes(model, bytes, size - 1, NULL), SCULL_ERR_USAGE, "buffer");
    OK(scull_save_weights_bytes(model, bytes, size, NULL));
    FILE *file = fopen("w.safetensors", "rb");
    assert_int_equal(fread(from_file, 1, sizeof from_file, file), size);
    fclose(file);
    assert_memory_equal(bytes, from_file, size);

    sample_graph(SCULL_F64, 0);
    NEW_MODEL();
    REFUSED(scull_load_weights_bytes(model, bytes, size - 1), SCULL_ERR_DATA, "cut short");
    REFUSED(scull_load_weights_bytes(model, NULL, size), SCULL_ERR_DATA, "cut short");
    from_file[size - 1] ^= 1;
    REFUSED(scull_load_weights_bytes(model, from_file, size), SCULL_ERR_DATA, "checksum");
    EXACTLY(SCULL_WEIGHT, "w", 0);
    OK(scull_load_weights_bytes(model, bytes, size));
    EXACTLY(SCULL_WEIGHT, "w", 3 - 0x1p-14);
    NEW_MODEL();
    OK(scull_load_weights(model, "w.safetensors"));
    EXACTLY(SCULL_WEIGHT, "w", 3 - 0x1p-14);
    scull_parameter(g, "z", scull_scalar(g, SCULL_F32, 1));
    NEW_MODEL();
    REFUSED(scull_load_weights(model, "w.safetensors"), SCULL_ERR_DATA, "'z'");
    EXACTLY(SCULL_WEIGHT, "w", 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_callback_cancels_and_the_run_goes_on_later, "cpu"),
        ON_DEVICE(weights_go_to_files_and_memory_and_back, "cpu"),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
