/* os.c: os.h, machine.h and nvidia.h on Windows. */
#include "base/os.h"

#include "base/machine.h"
#include "base/nvidia.h"
#include "base/windows/wide.h"

#include <malloc.h>
#include <process.h>
#include <psapi.h>
#include <stdlib.h>

void *sc_system_allocate(void *user, size_t bytes, size_t alignment) {
    (void)user;
    return _aligned_malloc(bytes, alignment);
}

void sc_system_release(void *user, void *memory) {
    (void)user;
    _aligned_free(memory);
}

double sc_seconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

double sc_seconds_since_1970(void) {
    FILETIME now; /* in ticks of 100 ns, from 1601 */
    GetSystemTimeAsFileTime(&now);
    return 1e-7 * (double)((uint64_t)now.dwHighDateTime << 32 | now.dwLowDateTime) - 11644473600.0;
}

void sc_local_date(int *year, int *month, int *day) {
    SYSTEMTIME now;
    GetLocalTime(&now);
    *year = now.wYear, *month = now.wMonth, *day = now.wDay;
}

void sc_sleep(double seconds) { Sleep((DWORD)(1e3 * seconds + 0.999)); }

const char *sc_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

void sc_default_environment(const char *name, const char *value) {
    if (!getenv(name)) _putenv_s(name, value);
}

uint64_t sc_entropy(void) {
    unsigned high, low;
    return rand_s(&high) || rand_s(&low) ? (uint64_t)(sc_seconds() * 1e9)
                                         : (uint64_t)high << 32 | low;
}

int64_t sc_process_id(void) { return GetCurrentProcessId(); }

int64_t sc_peak_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS used;
    return K32GetProcessMemoryInfo(GetCurrentProcess(), &used, sizeof used)
               ? (int64_t)used.PeakWorkingSetSize
               : 0;
}

int64_t sc_usable_memory(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? (int64_t)memory.ullTotalPhys : 0;
}

/* ---- Libraries ---- */

/* A bare name is sought beside the program and in the system's folder. The usual search would also
 * take a stranger's file from the working folder. */
static HMODULE load(const char *path) {
    HMODULE program = NULL;
    if (!path) return GetModuleHandleExW(0, NULL, &program), program;
    if (sc_path_name(path) == path)
        return LoadLibraryExW(sc_wide_text(path).chars, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    return LoadLibraryExW(sc_wide_path_at((sc_place){SC_WORKING_FOLDER, path}).chars, NULL,
                          LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
}

void *sc_library_open(const char *path, const char **reason) {
    HMODULE library = load(path), pinned;
    if (!library)
        *reason = GetLastError() == ERROR_MOD_NOT_FOUND
                      ? "it, or a library that it needs, was not found"
                      : "it is no library for this processor";
    else /* drivers leave threads behind, so its code must stay */
        GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                           (LPCWSTR)library, &pinned);
    return library;
}

void sc_library_close(void *library) {
    if (library) FreeLibrary(library);
}

sc_function *sc_library_function(void *library, const char *name) {
    return (sc_function *)GetProcAddress(library, name);
}

/* Plug-ins are not sought beside the library. */
const char *sc_library_path(const void *address) {
    (void)address;
    return NULL;
}

void *sc_open_nvidia_library(const char *file, const char *companion, const char **reason) {
    (void)file, (void)companion;
    *reason = "Scull does not use NVIDIA's libraries on Windows";
    return NULL;
}

/* ---- Cores and threads ---- */

static uint64_t allowed_cores(void) {
    DWORD_PTR own, all;
    return GetProcessAffinityMask(GetCurrentProcess(), &own, &all) ? own : 0;
}

int sc_machine_cores(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

int sc_usable_cores(void) {
    return allowed_cores() ? __builtin_popcountll(allowed_cores()) : sc_machine_cores();
}

sc_placement sc_own_placement(void) {
    sc_placement placement = {.cores = allowed_cores()};
    GetComputerNameA(placement.machine, &(DWORD){sizeof placement.machine});
    return placement;
}

static unsigned __stdcall thread_main(void *self) {
    sc_thread *thread = self;
    sc_float_mode_enter();
    thread->run(thread->argument);
    return 0;
}

bool sc_thread_start(sc_thread *thread, void (*run)(void *), void *argument) {
    enum { STACK_BYTES = 8 << 20 }; /* as on Linux */
    *thread = (sc_thread){NULL, sc_process_id(), run, argument};
    thread->id = (HANDLE)_beginthreadex(NULL, STACK_BYTES, thread_main, thread,
                                        STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->id;
}

void sc_thread_join(sc_thread *thread) {
    WaitForSingleObject(thread->id, INFINITE);
    CloseHandle(thread->id);
}

void sc_thread_yield(void) { SwitchToThread(); }

/* Zeros are a free lock and a new condition, and neither holds anything. Nothing forks here. */
void sc_monitor_init(sc_monitor *monitor) { *monitor = (sc_monitor){.process = sc_process_id()}; }
void sc_monitor_destroy(sc_monitor *monitor) { (void)monitor; }
bool sc_monitor_is_inherited(const sc_monitor *monitor) { return (void)monitor, false; }

void sc_monitor_lock(sc_monitor *monitor) { AcquireSRWLockExclusive((PSRWLOCK)&monitor->mutex); }
void sc_monitor_unlock(sc_monitor *monitor) { ReleaseSRWLockExclusive((PSRWLOCK)&monitor->mutex); }
void sc_monitor_wait(sc_monitor *monitor) {
    SleepConditionVariableSRW((PCONDITION_VARIABLE)&monitor->condition, (PSRWLOCK)&monitor->mutex,
                              INFINITE, 0);
}
void sc_monitor_wake_all(sc_monitor *monitor) {
    WakeAllConditionVariable((PCONDITION_VARIABLE)&monitor->condition);
}
