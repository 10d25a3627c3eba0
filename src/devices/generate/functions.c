/* functions.c: the runner's functions: finding equal ones, compiling them, and letting them go. */
#include "base/pool.h"
#include "base/shape.h"
#include "devices/generate/cache.h"
#include "devices/generate/runner.h"

#include <stdio.h>
#include <string.h>

enum { MOST_FUNCTIONS = 1 << 14 }; /* beyond this, those that no plan uses are dropped */

typedef struct sc_module {
    void *handle;
    int64_t users; /* functions */
} sc_module;

static sc_compiled *function_for(sc_runner *runner, sc_stage *stage) {
    uint64_t hash = sc_hash_bytes(stage->source.chars, stage->source.length);
    for (int64_t i = 0; i < runner->function_count; i++) {
        sc_compiled *known = runner->functions[i];
        if (known->hash == hash && !strcmp(known->source.chars, stage->source.chars)) return known;
    }
    if (!sc_reserve(runner->host, &runner->functions, &runner->function_capacity,
                    runner->function_count + 1, sizeof(sc_compiled *)))
        return NULL;
    sc_compiled *made = sc_alloc(runner->host, 1, sizeof *made);
    if (!made) return NULL;
    *made = (sc_compiled){.source = stage->source, .hash = hash, .group_size = stage->group_size};
    stage->source.chars = NULL;
    return runner->functions[runner->function_count++] = made;
}

scull_status sc_runner_adopt(sc_runner *runner, sc_stages *stages) {
    if (stages->failed) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < stages->count; i++) {
        sc_stage *stage = &stages->items[i];
        stage->function = function_for(runner, stage);
        if (!stage->function) return SCULL_ERR_MEMORY;
        stage->function->users++;
        sc_text_clear(&stage->source);
    }
    return SCULL_OK;
}

void sc_runner_release(sc_stages *stages) {
    for (int64_t i = 0; i < stages->count; i++)
        if (stages->items[i].function) stages->items[i].function->users--;
    sc_stages_free(stages);
}

static void leave_module(sc_runner *runner, sc_module *module) {
    if (!module || --module->users) return;
    if (module->handle) runner->driver->release_module(runner, module->handle);
    sc_free(runner->host, module);
}

static void drop_unused(sc_runner *runner) {
    int64_t kept = 0;
    for (int64_t i = 0; i < runner->function_count; i++) {
        sc_compiled *function = runner->functions[i];
        if (!function->users && function->misaligned) function->misaligned->users--;
    }
    for (int64_t i = 0; i < runner->function_count; i++) {
        sc_compiled *function = runner->functions[i];
        if (function->users) {
            runner->functions[kept++] = function;
            continue;
        }
        if (function->handle) runner->driver->release_function(runner, function->handle);
        leave_module(runner, function->module);
        sc_text_clear(&function->source);
        sc_free(runner->host, function);
    }
    runner->function_count = kept;
}

void sc_runner_close(sc_runner *runner) {
    drop_unused(runner);
    sc_free(runner->host, runner->functions);
}

/* Functions that become one module. */
typedef struct batch {
    sc_runner *runner;
    sc_compiled **functions;
    int64_t count;
    sc_module *module;
    scull_status status;
    char message[SC_MESSAGE_SIZE];
} batch;

static scull_status load_or_build(batch *b, const scull_host *host, const char *key,
                                  const char *source) {
    sc_runner *runner = b->runner;
    const char *folder = runner->cache_folder.chars;
    void **handle = &b->module->handle;
    sc_blob file, binary = {0};
    if (*folder && sc_cache_find(host, folder, key, &file, &binary)) {
        scull_status status = runner->driver->load(runner, host, &binary, handle);
        sc_blob_free(host, &file);
        if (!status) return SCULL_OK;
    }
    binary = (sc_blob){0};
    SC_TRY(runner->driver->build(runner, host, source, handle, *folder ? &binary : NULL));
    if (binary.size) sc_cache_keep(host, folder, key, &binary);
    sc_blob_free(host, &binary);
    return SCULL_OK;
}

static void build_batch(void *batches, int64_t task, int thread) {
    (void)thread;
    batch *b = (batch *)batches + task;
    scull_host host = *b->runner->host;
    host.message = b->message, host.message_size = sizeof b->message;
    sc_text key = {.host = &host};
    sc_text_add(&key, "%s\n", b->runner->identity);
    int64_t source_start = key.length;
    sc_add_prelude(&key, &b->runner->target);
    for (int i = 0; i < b->count; i++)
        sc_text_add(&key,
                    "#define NAME stage%d\n#define TABLE table%d\n%s#undef NAME\n#undef TABLE\n", i,
                    i, b->functions[i]->source.chars);
    b->module = key.failed ? NULL : sc_alloc(&host, 1, sizeof *b->module);
    b->status =
        b->module ? load_or_build(b, &host, key.chars, key.chars + source_start) : SCULL_ERR_MEMORY;
    sc_text_clear(&key);
}

static scull_status finish_batch(batch *b) {
    sc_runner *runner = b->runner;
    scull_status status = b->status;
    if (status) sc_set_message(runner->host, "%s", b->message);
    if (!b->module) return status;
    b->module->users = 1;
    for (int i = 0; !status && i < b->count; i++) {
        sc_compiled *function = b->functions[i];
        char name[32];
        snprintf(name, sizeof name, "stage%d", i);
        status = runner->driver->find(runner, b->module->handle, name, function->group_size,
                                      &function->handle);
        if (!status) function->module = b->module, b->module->users++;
    }
    leave_module(runner, b->module);
    return status;
}

static scull_status compile_all(sc_runner *runner, sc_compiled **functions, int64_t count) {
    int64_t each = runner->module_size, batch_count = sc_ceil_div(count, each);
    batch *batches = sc_alloc(runner->host, (size_t)batch_count, sizeof *batches);
    sc_pool *pool =
        batches ? sc_pool_new(runner->host, sc_min(runner->threads, batch_count)) : NULL;
    scull_status status = pool ? SCULL_OK : SCULL_ERR_MEMORY;
    for (int64_t i = 0; pool && i < batch_count; i++)
        batches[i] = (batch){.runner = runner,
                             .functions = functions + i * each,
                             .count = sc_min(each, count - i * each)};
    if (pool) sc_pool_run(pool, build_batch, batches, batch_count);
    for (int64_t i = 0; pool && i < batch_count; i++) {
        scull_status own = finish_batch(&batches[i]);
        if (own) status = own;
    }
    sc_pool_free(pool);
    sc_free(runner->host, batches);
    return status;
}

scull_status sc_runner_compile(void *device) {
    sc_runner *runner = device;
    if (runner->function_count > MOST_FUNCTIONS) drop_unused(runner);
    sc_compiled **wanted = sc_alloc(runner->host, (size_t)runner->function_count, sizeof *wanted);
    if (!wanted) return SCULL_ERR_MEMORY;
    int64_t count = 0;
    for (int64_t i = 0; i < runner->function_count; i++)
        if (runner->functions[i]->users && !runner->functions[i]->module)
            wanted[count++] = runner->functions[i];
    scull_status status = count ? compile_all(runner, wanted, count) : SCULL_OK;
    sc_free(runner->host, wanted);
    return status;
}

scull_status sc_compile_misaligned(sc_runner *runner, sc_compiled *function) {
    if (!function->misaligned) {
        sc_stage stage = {.source.host = runner->host, .group_size = function->group_size};
        sc_text_add(&stage.source, "%s%s", SC_MISALIGNED, function->source.chars);
        function->misaligned = stage.source.failed ? NULL : function_for(runner, &stage);
        sc_text_clear(&stage.source);
        if (!function->misaligned) return SCULL_ERR_MEMORY;
        function->misaligned->users++;
    }
    return function->misaligned->module ? SCULL_OK : compile_all(runner, &function->misaligned, 1);
}
