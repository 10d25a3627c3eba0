/* The commands from C, as a guest: callbacks, failed allocations and the host's locale. */
#include "support/fixture.h"

#include <ftw.h>
#include <locale.h>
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

TEST(a_decimal_comma_in_the_locale_changes_nothing) {
    scull_job *job;
    OK(RUN(&job, NULL, TRAIN));
    double wanted = scull_job_number(job, "test_loss");
    remove_tree("run");
    bool has_locale = setlocale(LC_ALL, "de_DE.UTF-8") != NULL;
    OK(scull_job_run(job, NULL));
    setlocale(LC_ALL, "C");
    assert_mentions(scull_job_text(job), "test loss 0.");
    OK(scull_job_run(job, NULL)); /* reads what that run stored */
    assert_near(scull_job_number(job, "test_loss"), wanted, 0);
    scull_job_free(job);
    remove_tree("run");
    if (!has_locale) skip();
}

typedef struct allocator {
    long calls, live, failing;
} allocator;

static void *allocate(void *user, size_t bytes, size_t alignment) {
    allocator *a = user;
    void *memory;
    if (++a->calls == a->failing || posix_memalign(&memory, alignment, bytes)) return NULL;
    a->live++;
    return memory;
}

static void release(void *user, void *memory) {
    ((allocator *)user)->live--;
    free(memory);
}

/* Fails the first allocation, then the second, and so on, until the job needs no more. */
static void fail_each_allocation(bool starts_afresh, const char **words) {
    allocator a = {0};
    scull_options options = {sizeof options,     "ref",     .threads = 1, .allocate = allocate,
                             .release = release, .user = &a};
    scull_status status = SCULL_ERR_MEMORY;
    for (long failing = 1; status; failing++) {
        scull_job *job = NULL;
        if (starts_afresh) remove_tree("run");
        a = (allocator){.failing = failing};
        status = scull_open(&options, &context);
        if (!status) status = run(&job, NULL, words);
        if (a.calls >= failing) REFUSED(status, SCULL_ERR_MEMORY, "memory");
        if (a.calls < failing) OK(status);
        scull_job_free(job);
        scull_close(context);
        assert_int_equal(a.live, 0);
    }
    context = NULL;
}

TEST(each_failed_allocation_is_an_error_and_no_leak) {
    fail_each_allocation(true, (const char *[]){TRAIN, NULL});
    fail_each_allocation(false, (const char *[]){TRAIN, NULL});
    fail_each_allocation(false, (const char *[]){"inspect", "model", "run", NULL});
    fail_each_allocation(false, (const char *[]){"predict", "model", "run", "data", "table.csv",
                                                 "out", "p.npz", NULL});
    remove_tree("run");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_callback_cancels_and_the_run_goes_on_later, "cpu"),
        ON_DEVICE(a_decimal_comma_in_the_locale_changes_nothing, "cpu"),
        cmocka_unit_test(each_failed_allocation_is_an_error_and_no_leak),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
