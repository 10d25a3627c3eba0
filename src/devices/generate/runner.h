/* runner.h: compiles and launches generated stages, for any device that can build source and
 * launch a grid. Equal stages share one function, and a plan's new ones are compiled together. */
#ifndef SC_RUNNER_H
#define SC_RUNNER_H

#include "base/file.h"
#include "devices/generate/generate.h"

/* One launch, of groups x members groups. */
typedef struct sc_grid {
    void *function;
    int64_t groups;
    int32_t members, group_size;
    const int64_t *table; /* the first argument, by value */
    size_t table_bytes;
    void *const *buffers; /* OpenCL's further arguments */
    int32_t buffer_count;
} sc_grid;

/* What the runner asks of its device. */
typedef struct sc_driver {
    /* These two may run on several threads at once, each with its own `host`. If `binary` is given,
     * `build` may put there, allocated through the host, what `load` can make the module from. */
    scull_status (*build)(void *device, const scull_host *host, const char *source, void **module,
                          sc_blob *binary);
    scull_status (*load)(void *device, const scull_host *host, const sc_blob *binary,
                         void **module);
    scull_status (*find)(void *device, void *module, const char *name, int32_t group_size,
                         void **function);
    scull_status (*launch)(void *device, const sc_grid *grid);
    /* Launches of these may still be running. */
    void (*release_function)(void *device, void *function);
    void (*release_module)(void *device, void *module);
} sc_driver;

/* The device's state begins with this. It fills in the first part, and zeroes the rest. */
typedef struct sc_runner {
    const scull_host *host;
    const sc_driver *driver;
    sc_source_target target;
    int threads;          /* that compile at once */
    int64_t module_size;  /* the most functions that are compiled as one source */
    sc_path cache_folder; /* or empty */
    const char *identity; /* one line for all but the source that a binary depends on */

    struct sc_compiled **functions;
    int64_t function_count, function_capacity;
} sc_runner;

/* Once all that was prepared has been released. */
void sc_runner_close(sc_runner *runner);
/* The device's `compile`. */
scull_status sc_runner_compile(void *device);

/* Rows for the device's registry: "program", max pooling, dequantize, the ops on a table's rows,
 * and all primitives but matmul. */
extern const scull_kernel_entry sc_generated_entries[];
#define SC_GENERATED_ENTRIES                                                                       \
    sc_generated_entries, sc_generated_entries + 1, sc_generated_entries + 2,                      \
        sc_generated_entries + 3, sc_generated_entries + 4, sc_generated_entries + 5,              \
        sc_generated_entries + 6, sc_generated_entries + 7, sc_generated_entries + 8,              \
        sc_generated_entries + 9, sc_generated_entries + 10, sc_generated_entries + 11,            \
        sc_generated_entries + 12, sc_generated_entries + 13, sc_generated_entries + 14

/* For a device's own kernels, which may need stages around a library's call. */

static inline sc_stages sc_no_stages(const sc_runner *runner) {
    return (sc_stages){.host = runner->host, .target = &runner->target};
}
bool sc_runner_accepts(void *device, const scull_kernel *kernel);
/* Gives each stage its function. Whatever this returns, the stages must be released. */
scull_status sc_runner_adopt(sc_runner *runner, sc_stages *stages);
void sc_runner_release(sc_stages *stages);
/* Launches stages [first, end). */
scull_status sc_runner_launch(sc_runner *runner, const sc_stages *stages, int64_t first,
                              int64_t end, const scull_memory *operands, scull_memory workspace);

static inline scull_memory sc_memory_at(sc_spot spot, const scull_memory *operands,
                                        scull_memory workspace) {
    scull_memory memory = spot.operand == SC_WORKSPACE ? workspace : operands[spot.operand];
    memory.offset += spot.offset;
    return memory;
}

/* A stage's text, and what it was compiled into. */
typedef struct sc_compiled {
    sc_text source;
    uint64_t hash;
    int32_t group_size;
    int64_t users;
    struct sc_module *module; /* NULL until it is compiled */
    void *handle;
    struct sc_compiled *misaligned; /* its twin, once a launch has needed that; it is a user */
} sc_compiled;

/* Sets function->misaligned, and compiles it. */
scull_status sc_compile_misaligned(sc_runner *runner, sc_compiled *function);

#endif
