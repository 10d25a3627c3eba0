/* os.c: os.h on POSIX systems. */
#include "base/os.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/random.h>
#endif

void *sc_system_allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    const size_t huge_page = (size_t)2 << 20;
    void *memory;
    if (posix_memalign(&memory, bytes >= huge_page ? huge_page : alignment, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
    return memory;
}

void sc_system_release(void *user, void *memory) {
    (void)user;
    free(memory);
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double sc_seconds(void) { return seconds_on(CLOCK_MONOTONIC); }
double sc_seconds_since_1970(void) { return seconds_on(CLOCK_REALTIME); }

void sc_local_date(int *year, int *month, int *day) {
    struct tm now = {0};
    localtime_r(&(time_t){time(NULL)}, &now);
    *year = now.tm_year + 1900, *month = now.tm_mon + 1, *day = now.tm_mday;
}

const char *sc_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool sc_glob_matches(const char *pattern, const char *name) { return !fnmatch(pattern, name, 0); }

uint64_t sc_entropy(void) {
    uint64_t bits;
    return getentropy(&bits, sizeof bits) ? (uint64_t)(sc_seconds() * 1e9) : bits;
}

int64_t sc_process_id(void) { return getpid(); }

/* Reads up to two numbers that follow `label` at the start of a line. Missing ones are 0. */
static void read_numbers(const char *path, const char *label, int64_t numbers[2]) {
    numbers[0] = numbers[1] = 0;
    FILE *file = fopen(path, "re");
    if (!file) return;
    char line[256], *rest;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0) continue;
        numbers[0] = strtoll(line + strlen(label), &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
        break;
    }
    fclose(file);
}

int64_t sc_peak_resident_bytes(void) {
    int64_t kibibytes[2];
    read_numbers("/proc/self/status", "VmHWM:", kibibytes);
    return kibibytes[0] * 1024;
}

/* A file that is missing, or says "max", sets no limit. */
static int64_t within_limit(int64_t bytes, const char *folder, const char *name) {
    char path[1024];
    int64_t limit[2];
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", folder, name);
    read_numbers(path, "", limit);
    return limit[0] > 0 && limit[0] < bytes ? limit[0] : bytes;
}

/* Each cgroup above this process's own limits it too. */
static int64_t within_cgroups(int64_t bytes) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[512], folder[600];
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = 0;
        const char *old = strstr(line, ":memory:"); /* version 1 */
        if (!old && strncmp(line, "0::", 3) != 0) continue;
        snprintf(folder, sizeof folder, "%s%s", old ? "/memory" : "", old ? old + 8 : line + 3);
        for (char *end = folder + strlen(folder); end; end = strrchr(folder, '/')) {
            *end = 0;
            bytes = within_limit(bytes, folder, old ? "memory.limit_in_bytes" : "memory.max");
        }
    }
    if (file) fclose(file);
    return bytes;
}

int64_t sc_usable_memory(void) {
    int64_t pages = sysconf(_SC_PHYS_PAGES);
    if (pages <= 0) return 0;
    int64_t bytes = within_cgroups(pages * sysconf(_SC_PAGESIZE));
    struct rlimit resident;
    bool is_less = !getrlimit(RLIMIT_RSS, &resident) && resident.rlim_cur < (rlim_t)bytes;
    return is_less ? (int64_t)resident.rlim_cur : bytes;
}

/* Its code stays mapped after the close, since drivers leave threads and exit handlers behind. */
void *sc_library_open(const char *path, const char **reason) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) *reason = dlerror();
    return library;
}

void sc_library_close(void *library) {
    if (library) dlclose(library);
}

sc_function *sc_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    sc_function *function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

const char *sc_library_path(const void *address) {
    Dl_info about;
    bool is_known = dladdr(address, &about) && about.dli_fname && about.dli_fname[0] == '/';
    return is_known && sc_glob_matches("*/libscull*.so*", about.dli_fname) ? about.dli_fname : NULL;
}

int sc_usable_cores(void) {
    int64_t cores = sysconf(_SC_NPROCESSORS_ONLN), quota[2]; /* microseconds: allowed, of each */
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) cores = CPU_COUNT(&allowed);
#endif
    read_numbers("/sys/fs/cgroup/cpu.max", "", quota);
    if (quota[0] > 0 && quota[1] > 0 && quota[0] < cores * quota[1])
        cores = (quota[0] + quota[1] - 1) / quota[1];
    return cores > 0 ? (int)cores : 1;
}

static void *thread_main(void *self) {
    sc_thread *thread = self;
    sc_float_mode_enter();
    thread->run(thread->argument);
    return NULL;
}

bool sc_thread_start(sc_thread *thread, void (*run)(void *), void *argument) {
    sigset_t all, callers;
    thread->run = run;
    thread->argument = argument;
    thread->process = sc_process_id();
    sigfillset(&all);
    /* A blocked fault would end the process without the host's handler. */
    const int faults[] = {SIGBUS, SIGSEGV, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    bool started = !pthread_create(&thread->id, NULL, thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return started;
}

void sc_thread_join(sc_thread *thread) {
    if (thread->process == sc_process_id()) pthread_join(thread->id, NULL);
}

void sc_thread_yield(void) { sched_yield(); }

void sc_monitor_init(sc_monitor *monitor) {
    *monitor = (sc_monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, sc_process_id()};
}

bool sc_monitor_is_inherited(const sc_monitor *monitor) {
    return monitor->process != sc_process_id();
}

void sc_monitor_destroy(sc_monitor *monitor) {
    if (sc_monitor_is_inherited(monitor)) return;
    pthread_cond_destroy(&monitor->condition);
    pthread_mutex_destroy(&monitor->mutex);
}

void sc_monitor_lock(sc_monitor *monitor) { pthread_mutex_lock(&monitor->mutex); }
void sc_monitor_unlock(sc_monitor *monitor) { pthread_mutex_unlock(&monitor->mutex); }
void sc_monitor_wait(sc_monitor *monitor) {
    pthread_cond_wait(&monitor->condition, &monitor->mutex);
}
void sc_monitor_wake_all(sc_monitor *monitor) { pthread_cond_broadcast(&monitor->condition); }
