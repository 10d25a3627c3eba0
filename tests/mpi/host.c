/* host.c: a demanding program under MPI, for two ranks. Its argument names what it does, and it
 * prints "done" if all went as it should. It stands in for some of MPI's calls, to watch them. */
#include <mpi.h>
#include <pthread.h>
#include <scull/scull.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEMAND(condition) demand(condition, #condition)
#define EXPORTED __attribute__((visibility("default")))

static void demand(bool is_so, const char *condition) {
    if (is_so) return;
    fprintf(stderr, "not so: %s\n", condition);
    _exit(1);
}

/* ---- Watching MPI -------------------------------------------------------------------------- */

enum { MOST_REQUESTS = 64 };

/* The memory of each request that MPI has not called complete. */
static struct {
    MPI_Request *request;
    const char *start, *end;
} active[MOST_REQUESTS];
static atomic_int callers;

static void enter(void) { demand(++callers == 1, "one thread at a time calls MPI"); }

static int leave(int error) {
    callers--;
    return error;
}

static void note(MPI_Request *request, const char *start, int bytes) {
    int i = 0;
    while (active[i].request) DEMAND(++i < MOST_REQUESTS);
    active[i].request = request, active[i].start = start, active[i].end = start + bytes;
}

static bool is_active(const char *start, size_t bytes) {
    for (int i = 0; i < MOST_REQUESTS; i++)
        if (active[i].request && (uintptr_t)active[i].start < (uintptr_t)start + bytes &&
            (uintptr_t)start < (uintptr_t)active[i].end)
            return true;
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI has its own */
EXPORTED int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag,
                       MPI_Comm comm, MPI_Request *request) {
    enter();
    note(request, data, count);
    return leave(PMPI_Isend(data, count, type, peer, tag, comm, request));
}

EXPORTED int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
                       MPI_Request *request) {
    enter();
    note(request, data, count);
    return leave(PMPI_Irecv(data, count, type, peer, tag, comm, request));
}

EXPORTED int MPI_Test(MPI_Request *request, int *is_done, MPI_Status *status) {
    enter();
    int error = PMPI_Test(request, is_done, status);
    for (int i = 0; i < MOST_REQUESTS; i++)
        if (*is_done && active[i].request == request) active[i].request = NULL;
    return leave(error);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* ---- The cases ----------------------------------------------------------------------------- */

static scull_status try_open(scull_context **context, double timeout) {
    scull_replica_options place = {
        .size = sizeof place, .link = SCULL_LINK_MPI, .timeout = timeout};
    return scull_open(&(scull_options){sizeof(scull_options), .threads = 1, .replicas = &place},
                      context);
}

static scull_context *open_context(void) {
    scull_context *context;
    DEMAND(!try_open(&context, 20));
    return context;
}

static scull_status try_gather(scull_context *context) {
    int64_t own = scull_replica_index(context) + 5, all[2];
    scull_status status = scull_gather_bytes(context, &own, all, sizeof own);
    DEMAND(status || (all[0] == 5 && all[1] == 6));
    return status;
}

static void close_one_and_open_again(void) {
    scull_context *first = open_context(), *second = open_context();
    scull_close(first);
    DEMAND(!try_gather(second));
    scull_close(second);
    scull_context *third = open_context();
    DEMAND(!try_gather(third));
    scull_close(third);
}

/* The first rank fails, so the launcher ends the second. */
static void open_again_alone(void) {
    scull_context *context = open_context();
    bool is_first = !scull_replica_index(context);
    scull_close(context);
    if (!is_first) exit(0);
    DEMAND(try_open(&context, 0.5) == SCULL_ERR_REPLICA);
    fprintf(stderr, "%s\n", scull_error(context));
    scull_close(context);
    exit(1);
}

static void *gather_often(void *context) {
    for (int i = 0; i < 300; i++) DEMAND(!try_gather(context));
    return NULL;
}

static void use_two_threads(void) {
    scull_context *first = open_context(), *second = open_context();
    pthread_t thread;
    DEMAND(!pthread_create(&thread, NULL, gather_often, second));
    gather_often(first);
    pthread_join(thread, NULL);
    scull_close(first);
    scull_close(second);
}

static void *be_refused(void *context) {
    scull_context *own;
    DEMAND(try_gather(context) == SCULL_ERR_USAGE);
    DEMAND(strstr(scull_error(context), "MPI_THREAD_SERIALIZED"));
    DEMAND(try_open(&own, 20) == SCULL_ERR_USAGE);
    DEMAND(strstr(scull_error(own), "MPI_THREAD_SERIALIZED"));
    scull_close(own);
    return NULL;
}

static void grant_only_the_main_thread(void) {
    int level;
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    DEMAND(level == MPI_THREAD_FUNNELED);
    scull_context *context = open_context();
    DEMAND(!pthread_create(&thread, NULL, be_refused, context));
    pthread_join(thread, NULL);
    DEMAND(!try_gather(context));
    scull_close(context);
    MPI_Finalize();
}

static void close_in_a_child(void) {
    scull_context *context = open_context();
    int status;
    pid_t child = fork();
    if (!child) {
        alarm(10);
        DEMAND(try_gather(context) == SCULL_ERR_USAGE);
        scull_close(context);
        _exit(0);
    }
    DEMAND(waitpid(child, &status, 0) == child && !status);
    DEMAND(!try_gather(context));
    scull_close(context);
}

/* The second rank never joins the exchange, so the first one's large send stays on its way. */
static void fail_an_exchange(void) {
    enum { BYTES = 1 << 22 };
    static char all[2][BYTES];
    scull_context *context;
    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    DEMAND(!try_open(&context, 1));
    if (!scull_replica_index(context)) {
        DEMAND(scull_gather_bytes(context, all, all, BYTES) == SCULL_ERR_REPLICA);
        DEMAND(!is_active(all[0], sizeof all));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    scull_close(context);
    MPI_Finalize();
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"reopen", close_one_and_open_again}, {"alone", open_again_alone},
                 {"threads", use_two_threads},         {"funneled", grant_only_the_main_thread},
                 {"fork", close_in_a_child},           {"failure", fail_an_exchange}};
    for (size_t i = 0; count == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(words[1], cases[i].name) != 0) continue;
        cases[i].run();
        puts("done");
    }
    return 0;
}
