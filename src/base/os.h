/* os.h: what the library asks of the operating system and the processor, apart from files. */
#ifndef SC_OS_H
#define SC_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
/* A handle, an SRWLOCK and a CONDITION_VARIABLE are each one pointer. */
typedef void *sc_thread_id, *sc_mutex, *sc_condition_variable;
#define SC_LIBRARY_SUFFIX ".dll"
#define SC_PATH_LIST_SEPARATOR ";"
#define SC_HOME_VARIABLE "USERPROFILE"
#else
#include <pthread.h>
typedef pthread_t sc_thread_id;
typedef pthread_mutex_t sc_mutex;
typedef pthread_cond_t sc_condition_variable;
#define SC_LIBRARY_SUFFIX ".so"
#define SC_PATH_LIST_SEPARATOR ":"
#define SC_HOME_VARIABLE "HOME"
#endif

void *sc_system_allocate(void *user, size_t bytes, size_t alignment);
void sc_system_release(void *user, void *memory);

double sc_seconds(void); /* monotonic */
double sc_seconds_since_1970(void);
void sc_local_date(int *year, int *month, int *day); /* January is 1 */
const char *sc_environment(const char *name);        /* NULL if it is unset or empty */
bool sc_glob_matches(const char *pattern, const char *name);
uint64_t sc_entropy(void);
/* A forked child has another, and none of its parent's threads. */
int64_t sc_process_id(void);
/* The most memory that this process has had resident; 0 if the system does not say. */
int64_t sc_peak_resident_bytes(void);
/* The machine's memory, or the limit of this process's cgroups or of its resident set if that is
 * less; 0 if the system does not say. */
int64_t sc_usable_memory(void);

/* A shared library. NULL, with a reason that lasts until the next such call, if it does not load.
 */
void *sc_library_open(const char *path, const char **reason);
void sc_library_close(void *library); /* NULL is ignored */
typedef void sc_function(void);
sc_function *sc_library_function(void *library, const char *name); /* or NULL */
/* The absolute path of the shared library that `address` is in; NULL if it is in the program. */
const char *sc_library_path(const void *address);

/* The cores that this process may run on, or its CPU quota if that is less. */
int sc_usable_cores(void);
/* Whether the processor runs "scalar", "avx2", "avx512", "avx512bf16" or "neon", or is from "amd".
 */
bool sc_cpu_has(const char *isa);

/* Sets rounding to nearest, with subnormals kept and no traps. Returns the mode to restore. */
uint64_t sc_float_mode_enter(void);
void sc_float_mode_leave(uint64_t saved);

/* The thread has the float mode above, and all signals blocked but those of its own faults. False
 * if it could not start. */
typedef struct sc_thread {
    sc_thread_id id;
    int64_t process;
    void (*run)(void *argument);
    void *argument;
} sc_thread;
bool sc_thread_start(sc_thread *thread, void (*run)(void *), void *argument);
void sc_thread_join(sc_thread *thread); /* returns at once in a forked child */
void sc_thread_yield(void);
/* One turn of a busy wait. */
void sc_spin(void);

/* A lock and its condition. A forked child may destroy it, but to use it might block for ever. */
typedef struct sc_monitor {
    sc_mutex mutex;
    sc_condition_variable condition;
    int64_t process;
} sc_monitor;
void sc_monitor_init(sc_monitor *monitor);
void sc_monitor_destroy(sc_monitor *monitor);
bool sc_monitor_is_inherited(const sc_monitor *monitor); /* through a fork */
void sc_monitor_lock(sc_monitor *monitor);
void sc_monitor_unlock(sc_monitor *monitor);
void sc_monitor_wait(sc_monitor *monitor);
void sc_monitor_wake_all(sc_monitor *monitor);

#endif
