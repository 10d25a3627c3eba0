/* host.c: a demanding program that has the library as its guest. It runs the job that its
 * arguments give, as they would be given to the command.
 *
 *   host starve STRIDE JOB...   fails every STRIDEth allocation in turn, once and then for good.
 *                               It prints how many there are
 *   host crowd COUNT JOB...     runs it on that many threads at once, in the environment's locale
 *                               and an odd floating-point mode. A '#' is the thread's number
 *   host cancel 0 JOB...        cancels it at each call of its callback in turn
 *   host measure 0 JOB...       prints its CPU seconds, the most bytes that it had allocated, and
 *                               the most that were resident */
#include <fenv.h>
#include <ftw.h>
#include <locale.h>
#include <malloc.h>
#include <pthread.h>
#include <scull/scull.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

typedef struct guest {
    char **words;
    char number;
    pthread_t thread;
    atomic_long calls, live, peak; /* of the allocator; the last two in bytes */
    long failing;
    bool for_good;
    long callbacks_left;
    unsigned mode;
    char message[1024];
} guest;

static void demand(bool is_so, const guest *g, const char *fault) {
    if (is_so) return;
    fprintf(stderr, "%s (allocation %ld%s): %s\n", fault, g->failing,
            g->for_good ? " and all later" : "", g->message);
    exit(1);
}

static void *allocate(void *user, size_t bytes, size_t alignment) {
    guest *g = user;
    long call = ++g->calls;
    void *memory;
    if (call == g->failing || (g->for_good && call > g->failing) ||
        posix_memalign(&memory, alignment, bytes))
        return NULL;
    long live = g->live += (long)malloc_usable_size(memory);
    if (live > g->peak) g->peak = live;
    return memory;
}

static void release(void *user, void *memory) {
    ((guest *)user)->live -= (long)malloc_usable_size(memory);
    free(memory);
}

static unsigned float_mode(void) {
    unsigned mode = (unsigned)(fegetround() | fegetexcept());
#ifdef __x86_64__
    mode |= (_mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK) << 16;
#endif
    return mode;
}

static bool on_progress(void *user, const scull_progress *progress) {
    guest *g = user;
    (void)progress;
    demand(float_mode() == g->mode, g, "a callback ran in another floating-point mode");
    return --g->callbacks_left != 0;
}

static scull_status set_all(const guest *g, scull_job *job) {
    scull_status status = SCULL_OK;
    for (char **word = g->words + 1; *word && !status; word++) {
        const char *name = strncmp(*word, "--", 2) ? "model" : *word++ + 2;
        bool is_switch = !*word || !strncmp(*word, "--", 2);
        char value[512];
        snprintf(value, sizeof value, "%s", is_switch ? (word--, "on") : *word);
        if (strchr(value, '#')) *strchr(value, '#') = g->number;
        status = scull_job_set(job, name, value);
    }
    return status;
}

static scull_status run(guest *g, int threads, bool prints) {
    scull_options options = {sizeof options, .threads = threads, .allocate = allocate,
                             .release = release, .user = g};
    scull_context *context;
    scull_job *job = NULL;
    g->mode = float_mode();
    scull_status status = scull_open(&options, &context);
    if (!status) status = scull_job_new(context, g->words[0], &job);
    if (!status) status = set_all(g, job);
    if (!status)
        status = scull_job_run(job, &(scull_job_options){sizeof(scull_job_options),
                                                         .progress = on_progress, .user = g});
    if (!status && prints) printf("%s\n", scull_job_json(job));
    snprintf(g->message, sizeof g->message, "%s", scull_error(context));
    scull_job_free(job);
    scull_close(context);
    demand(!g->live, g, "memory leaked");
    demand(float_mode() == g->mode, g, "the floating-point mode changed");
    return status;
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *walk) {
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

/* A run that is not to be resumed must not find an earlier one. */
static void clear_the_way(char **words) {
    const char *out = NULL;
    for (; *words; words++) {
        if (!strcmp(*words, "--resume")) return;
        if (!strcmp(*words, "--out")) out = words[1];
    }
    if (out) nftw(out, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void starve(char **words, long stride) {
    guest plenty = {.words = words};
    clear_the_way(words);
    demand(!run(&plenty, 1, false), &plenty, "it failed");
    for (long call = 1 + plenty.calls % stride; call <= plenty.calls; call += stride) {
        for (int for_good = 0; for_good < 2; for_good++) {
            guest g = {words, .failing = call, .for_good = for_good};
            clear_the_way(words);
            scull_status status = run(&g, 1, false);
            if (g.calls < call) demand(!status, &g, "it failed with no cause");
            if (g.calls >= call)
                demand(status == SCULL_ERR_MEMORY && strstr(g.message, "memory"), &g,
                       status ? "the error is another" : "there was no error");
        }
    }
    clear_the_way(words);
    plenty = (guest){.words = words};
    demand(!run(&plenty, 1, false), &plenty, "it failed afterwards");
    printf("%ld\n", (long)plenty.calls);
}

static void *run_in_odd_mode(void *self) {
    fesetround(FE_UPWARD);
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040); /* subnormal numbers are flushed, as -ffast-math has it */
#endif
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    demand(!run(self, 2, true), self, "it failed");
    return NULL;
}

static void crowd(char **words, long count) {
    guest guests[10] = {{0}};
    demand(setlocale(LC_ALL, "") && *localeconv()->decimal_point == ',', guests,
           "the locale has no decimal comma");
    for (guest *g = guests; g < guests + count; g++) {
        g->words = words;
        g->number = (char)('0' + (g - guests));
        demand(!pthread_create(&g->thread, NULL, run_in_odd_mode, g), g, "no thread");
    }
    for (guest *g = guests; g < guests + count; g++) pthread_join(g->thread, NULL);
}

/* Each try gets a little further than the one before. */
static void cancel(char **words) {
    for (long callbacks = 1;; callbacks++) {
        guest g = {words, .callbacks_left = callbacks};
        scull_status status = run(&g, 1, false);
        demand(status == (g.callbacks_left > 0 ? SCULL_OK : SCULL_ERR_CANCELLED) &&
                   g.callbacks_left >= 0,
               &g, "the callback's answer was not followed");
        if (status) continue;
        printf("%ld\n", callbacks - 1);
        return;
    }
}

static void measure(char **words) {
    guest g = {.words = words};
    char line[256] = "";
    demand(!run(&g, 1, false), &g, "it failed");
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && strncmp(line, "VmHWM:", 6) != 0) continue;
    fclose(status);
    printf("%g %ld %ld\n", (double)clock() / CLOCKS_PER_SEC, (long)g.peak,
           1024 * strtol(line + 6, NULL, 10));
}

int main(int count, char **words) {
    if (count < 4) return 2;
    long number = strtol(words[2], NULL, 10);
    if (!strcmp(words[1], "starve")) starve(words + 3, number);
    if (!strcmp(words[1], "crowd")) crowd(words + 3, number);
    if (!strcmp(words[1], "cancel")) cancel(words + 3);
    if (!strcmp(words[1], "measure")) measure(words + 3);
    return 0;
}
