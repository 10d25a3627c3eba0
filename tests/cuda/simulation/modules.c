/* modules.c: NVRTC, modules and launches. A "cubin" is the source, which loading compiles with the
 * host's compiler, once for all processes. A real cubin loads too, and then does nothing. */
#include "simulation.h"

#include "devices/generate/cache.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FAILURE = 999, MOST_ARGUMENT_BYTES = 4096 };

int nvrtcVersion(int *major, int *minor) {
    MAY_FAIL(FAILURE);
    *major = 13, *minor = -1;
    return 0;
}

static const int architectures[] = {60, 75, 80, 90};
int nvrtcGetNumSupportedArchs(int *count) { return *count = SC_COUNT(architectures), 0; }
int nvrtcGetSupportedArchs(int *all) { return memcpy(all, architectures, sizeof architectures), 0; }

const char *nvrtcGetErrorString(int code) { return code ? "a simulated failure" : "success"; }

int nvrtcCreateProgram(void **program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *names) {
    MAY_FAIL(FAILURE);
    REQUIRE(name && !header_count && !headers && !names);
    memcpy(*program = new_object(strlen(source) + 1), source, strlen(source) + 1);
    return 0;
}

int nvrtcDestroyProgram(void **program) { return free_object(*program); }

int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    MAY_FAIL(FAILURE);
    REQUIRE(program && count == 2 && strtol(strchr(options[0], '_') + 1, NULL, 10) == ARCHITECTURE);
    simulated_cuda.compilations++;
    return 0;
}

int nvrtcGetProgramLogSize(void *program, size_t *size) { return *size = 1, !program; }
int nvrtcGetProgramLog(void *program, char *log) { return *log = 0, !program; }

int nvrtcGetCUBINSize(void *program, size_t *size) {
    MAY_FAIL(FAILURE);
    *size = strlen(program) + 1;
    return 0;
}

int nvrtcGetCUBIN(void *program, char *cubin) {
    MAY_FAIL(FAILURE);
    memcpy(cubin, program, strlen(program) + 1);
    return 0;
}

/* ---- Modules, each of one function ---- */

typedef struct module {
    void (*run_grid)(const void *table, unsigned groups, unsigned members, unsigned group_size);
    const size_t *table_bytes;
} module;

static void compile(const char *source, const char *path) {
    static const char linkage[] = "extern \"C\"";
    const char *at = strstr(source, linkage);
    char command[8192], draft[4096];
    snprintf(draft, sizeof draft, "%s.%d", path, (int)gettid());
    snprintf(command, sizeof command,
             "cc -x c -w -shared -fPIC -pipe -ffp-contract=off -fsanitize=alignment "
             "-fsanitize-undefined-trap-on-error -DHAS_BARRIERS=%d -include '%s' - "
             "-o '%s'",
             strstr(source, "BARRIER;") || strstr(source, "= SHUFFLE("), KERNEL_HEADER, draft);
    FILE *compiler = popen(command, "w"); /* NOLINT(cert-env33-c) */
    REQUIRE(compiler && at);
    fprintf(compiler,
            "%.*sstatic%s\nconst size_t table_bytes = sizeof(table0);\n"
            "static void run_thread(void) { stage0(*(const table0 *)argument); }\n",
            (int)(at - source), source, at + strlen(linkage));
    REQUIRE(!pclose(compiler) && !rename(draft, path));
}

static int count_call(void) {
    MAY_FAIL(FAILURE);
    return 0;
}

int cuModuleLoadData(void **made, const void *image) {
    char path[4000];
    if (count_call()) return FAILURE;
    REQUIRE(has_context() && (uintptr_t)image % 8 == 0);
    module *m = *made = new_object(sizeof *m);
    if (!memcmp(image, "\177ELF", 4) || getenv("SIMULATED_CUDA_IS_IDLE")) return 0;
    struct stat header;
    REQUIRE(!stat(KERNEL_HEADER, &header));
    snprintf(path, sizeof path, "%s/%ld-%016" PRIx64 ".so", KERNEL_FOLDER, (long)header.st_mtime,
             sc_hash_bytes(image, (int64_t)strlen(image)));
    if (access(path, R_OK)) compile(image, path);
    void *library = dlopen(path, RTLD_NOW);
    REQUIRE(library);
    memcpy(&m->run_grid, &(void *){dlsym(library, "run_grid")}, sizeof m->run_grid);
    m->table_bytes = dlsym(library, "table_bytes");
    return 0;
}

int cuModuleUnload(void *m) {
    REQUIRE(has_context());
    return free_object(m);
}

int cuModuleGetFunction(void **function, void *m, const char *name) {
    MAY_FAIL(FAILURE);
    REQUIRE(has_context() && !strcmp(name, "stage0"));
    *function = m;
    return 0;
}

typedef struct launch {
    module function;
    unsigned groups, members, group_size;
    int64_t table[MOST_ARGUMENT_BYTES / sizeof(int64_t)];
} launch;

static void run_launch(void *argument) {
    const launch *l = argument;
    l->function.run_grid(l->table, l->groups, l->members, l->group_size);
}

int cuLaunchKernelEx(const CUlaunchConfig *c, void *function, void **arguments, void **extra) {
    MAY_FAIL(FAILURE);
    launch l = {*(module *)function, c->gridDimX, c->gridDimY, c->blockDimX, {0}};
    REQUIRE(l.groups && l.groups <= INT32_MAX && l.members && l.members <= UINT16_MAX);
    REQUIRE(l.group_size && l.group_size <= 1024 && c->numAttrs <= (ARCHITECTURE >= 90));
    REQUIRE(c->gridDimZ * c->blockDimY * c->blockDimZ == 1 && !c->sharedMemBytes && !extra);
    simulated_cuda.kernels++;
    if (!l.function.run_grid) return 0;
    REQUIRE(*l.function.table_bytes <= sizeof l.table);
    memcpy(l.table, *arguments, *l.function.table_bytes);
    return enqueue(c->hStream, run_launch, &l, offsetof(launch, table) + *l.function.table_bytes);
}
