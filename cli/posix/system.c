#include "../system.h"

#include "bus_error.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

int main(int count, char **words) {
    explain_bus_errors();
    /* A closed pipe or a limit on files' sizes is an error to report, and must not lose a run. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return command_main(count, words);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL); }

bool is_terminal(FILE *stream) { return isatty(fileno(stream)); }

int terminal_columns(void) {
    struct winsize window;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) ? 0 : window.ws_col;
}

bool read_input_line(char **line, size_t *capacity) { return getline(line, capacity, stdin) >= 0; }

/* ---- Interrupts ---------------------------------------------------------------------------- */

static atomic_int has_signal;

static void on_signal(int number) {
    (void)number;
    has_signal = 1;
}

void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction hangup; /* nohup has it ignored */
    if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

void release_interrupts(void) {
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
}

bool is_interrupted(void) { return has_signal; }

/* ---- Folders ------------------------------------------------------------------------------- */

/* Beside the command in a build's folder, and else where the same installation put them. */
bool find_plugins(char *folder, size_t size) {
    ssize_t length = readlink("/proc/self/exe", folder, size - sizeof PLUGINS_FROM_COMMAND);
    folder[length > 0 ? length : 0] = 0;
    char *slash = strrchr(folder, '/');
    if (!slash) return false;
    size_t capacity = size - (size_t)(slash - folder);
    snprintf(slash, capacity, "/scull-plugins");
    if (access(folder, F_OK)) snprintf(slash, capacity, "/%s", PLUGINS_FROM_COMMAND);
    return true;
}

bool find_cache(char *folder, size_t size) {
    const char *own = getenv("SCULL_CACHE"), *shared = getenv("XDG_CACHE_HOME"),
               *home = getenv("HOME");
    int length = own                        ? snprintf(folder, size, "%s", own)
                 : shared && *shared == '/' ? snprintf(folder, size, "%s/scull", shared)
                 : home && *home == '/'     ? snprintf(folder, size, "%s/.cache/scull", home)
                                            : 0;
    return length > 0 && (size_t)length < size;
}

/* ---- Threads ------------------------------------------------------------------------------- */

struct thread {
    pthread_t id;
    void (*run)(void *argument);
    void *argument;
};

static void *thread_main(void *self) {
    const thread *t = self;
    t->run(t->argument);
    return NULL;
}

thread *start_thread(void (*run)(void *), void *argument) {
    thread *t = malloc(sizeof *t);
    if (!t) return NULL;
    *t = (thread){.run = run, .argument = argument};
    if (!pthread_create(&t->id, NULL, thread_main, t)) return t;
    free(t);
    return NULL;
}

void join_thread(thread *t) {
    pthread_join(t->id, NULL);
    free(t);
}
