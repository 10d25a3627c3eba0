/* system.c: a system that fails on purpose, for LD_PRELOAD. FAULT says how, and FAULT_AT at which
 * call, from 1. Every call that changes a file is noted in the file that FAULT_LOG names.
 *
 *   ENOSPC   that call on files fails, and every later one that needs room
 *   EIO      that call on files fails
 *   kill     the process dies in it. A write, here and above, gets half way first
 *   flock    no folder can be locked, as on some network file systems
 *   symlink  there are no symbolic links, as on exFAT
 *   malloc   that allocation fails, whichever library asks for it
 *   thread   that thread cannot be started, nor any later one
 *
 * With FAULT_CLOCK the monotonic clock gains a second at each look, so runs repeat call for call.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#define REAL(name)                                                                                 \
    static __typeof__(&(name)) real;                                                               \
    if (!real) *(void **)&real = dlsym(RTLD_NEXT, #name)

static const char *fault = "";
static long fault_at;
static int log_file = -1;
static atomic_long calls, seconds;

__attribute__((constructor)) static void start(void) {
    if (getenv("FAULT_LOG")) log_file = creat(getenv("FAULT_LOG"), 0666);
    if (getenv("FAULT_AT")) fault_at = strtol(getenv("FAULT_AT"), NULL, 10);
    if (getenv("FAULT")) fault = getenv("FAULT");
}

static bool is(const char *name) { return !strcmp(fault, name); }

/* So that a campaign knows how many calls there are to fail. */
__attribute__((destructor)) static void finish(void) {
    long total = calls;
    if (log_file >= 0) dprintf(log_file, "%ld total %ld\n", (long)seconds, total);
}

/* ---- Files ---- */

typedef struct path {
    char chars[1024];
} path;

/* From the working folder, where it lies within that. `name` may be empty. */
static path path_at(int descriptor, const char *name) {
    char link[64], base[sizeof(path) / 2] = "", here[sizeof base] = "";
    snprintf(link, sizeof link, descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d",
             descriptor);
    if (*name == '/' || readlink(link, base, sizeof base - 1) < 0) base[0] = 0;
    path whole, within;
    snprintf(whole.chars, sizeof whole.chars, "%s%s%s", base, *base && *name ? "/" : "", name);
    size_t length = getcwd(here, sizeof here) ? strlen(here) : 0;
    if (!length || strncmp(whole.chars, here, length) != 0 || whole.chars[length] != '/')
        return whole;
    snprintf(within.chars, sizeof within.chars, "%s", whole.chars + length + 1);
    return within;
}

static path path_of(int descriptor) { return path_at(descriptor, ""); }

static bool is_due(const char *call, const char *file, const char *other) {
    if (is("malloc") || is("thread")) return false;
    if (log_file >= 0) dprintf(log_file, "%ld %s %s %s\n", (long)seconds, call, file, other);
    long number = ++calls;
    return fault_at && (number == fault_at ||
                        (number > fault_at && is("ENOSPC") && strcmp(call, "remove") != 0));
}

static int fail(void) {
    if (is("kill")) raise(SIGKILL);
    errno = is("EIO") ? EIO : ENOSPC;
    return -1;
}

ssize_t write(int descriptor, const void *bytes, size_t size) {
    REAL(write);
    struct stat about;
    bool is_file =
        descriptor > STDERR_FILENO && !fstat(descriptor, &about) && S_ISREG(about.st_mode);
    if (!is_file || !is_due("write", path_of(descriptor).chars, ""))
        return real(descriptor, bytes, size);
    return real(descriptor, bytes, size / 2) < 0 ? -1 : fail();
}

int openat(int folder, const char *file, int flags, ...) {
    REAL(openat);
    va_list more;
    va_start(more, flags);
    mode_t mode = flags & O_CREAT ? va_arg(more, mode_t) : 0;
    va_end(more);
    return flags & O_CREAT && is_due("create", path_at(folder, file).chars, "")
               ? fail()
               : real(folder, file, flags, mode);
}

int fsync(int descriptor) { /* only the order matters here, and a disk is slow */
    return is_due("sync", path_of(descriptor).chars, "") ? fail() : 0;
}

int ftruncate(int descriptor, off_t size) {
    REAL(ftruncate);
    return is_due("cut", path_of(descriptor).chars, "") ? fail() : real(descriptor, size);
}

int renameat(int old_folder, const char *from, int folder, const char *to) {
    REAL(renameat);
    return is_due("rename", path_at(old_folder, from).chars, path_at(folder, to).chars)
               ? fail()
               : real(old_folder, from, folder, to);
}

int linkat(int old_folder, const char *from, int folder, const char *to, int flags) {
    REAL(linkat);
    return is_due("link", path_at(old_folder, from).chars, path_at(folder, to).chars)
               ? fail()
               : real(old_folder, from, folder, to, flags);
}

int mkdirat(int folder, const char *name, mode_t mode) {
    REAL(mkdirat);
    return is_due("mkdir", path_at(folder, name).chars, "") ? fail() : real(folder, name, mode);
}

int unlinkat(int folder, const char *file, int flags) {
    REAL(unlinkat);
    return is_due("remove", path_at(folder, file).chars, "") ? fail() : real(folder, file, flags);
}

int flock(int descriptor, int how) {
    REAL(flock);
    return is("flock") ? (errno = ENOLCK, -1) : real(descriptor, how);
}

int symlinkat(const char *target, int folder, const char *file) {
    REAL(symlinkat);
    return is("symlink") ? (errno = EPERM, -1) : real(target, folder, file);
}

/* ---- Memory, threads and time ---- */

static bool runs_out(void) {
    if (!is("malloc") || ++calls != fault_at) return false;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size) {
    REAL(malloc);
    return runs_out() ? NULL : real(size);
}

void *calloc(size_t count, size_t size) {
    REAL(calloc);
    return runs_out() ? NULL : real(count, size);
}

void *realloc(void *memory, size_t size) {
    REAL(realloc);
    return runs_out() ? NULL : real(memory, size);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *user) {
    REAL(pthread_create);
    return is("thread") && ++calls >= fault_at && fault_at ? EAGAIN : real(thread, how, run, user);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    REAL(clock_gettime);
    if (clock != CLOCK_MONOTONIC || !getenv("FAULT_CLOCK")) return real(clock, now);
    *now = (struct timespec){.tv_sec = ++seconds};
    return 0;
}
