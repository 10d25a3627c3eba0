/* dnn_plans.c: choosing an engine for a graph, and keeping its plan, in memory and on disk.
 * The engine is the heuristic's first that is repeatable and exact enough. None is timed, since
 * the bits would then depend on the day. */
#include "devices/cuda/dnn.h"
#include "devices/generate/cache.h"

#include <inttypes.h>

enum { MOST_ENGINES = 64, MOST_PLANS = 512 /* beyond this, those that no job uses are dropped */ };

static scull_status open_cudnn(sc_cuda *cuda) {
    void *handle;
    if (cuda->cudnn_handle) return SCULL_OK;
    SC_TRY(sc_load_cudnn(cuda->runner.host, &cuda->cudnn));
    scull_status status = SC_CUDNN(cuda, cudnnCreate, &handle);
    if (!status) cuda->cudnn_handle = handle;
    return status == SCULL_ERR_UNSUPPORTED ? SCULL_ERR_DEVICE : status;
}

bool sc_dnn_is_up_to(sc_cuda *cuda, size_t version) {
    return !SC_IN_CONTEXT(cuda, cuda->runner.host, open_cudnn(cuda)) &&
           cuda->cudnn.cudnnGetVersion() <= version;
}

/* A bit for each of cuDNN's numerical notes that rules an engine out. */
static uint32_t faults_for(const sc_cuda *cuda, const sc_dnn_graph *g) {
    uint32_t faults = 1u << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC |
                      1u << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION |
                      1u << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
                      1u << CUDNN_NUMERICAL_NOTE_FFT | 1u << CUDNN_NUMERICAL_NOTE_WINOGRAD;
    bool is_strict = g->tensors[0].type == CUDNN_DATA_FLOAT && !cuda->allows_tf32;
    return faults | (uint32_t)is_strict << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
}

static void write_integers(sc_text *key, const int64_t *values, int count) {
    for (int i = 0; i < count; i++) sc_text_add(key, " %" PRId64, values[i]);
}

static void write_key(sc_text *key, const sc_cuda *cuda, const sc_dnn_graph *g) {
    sc_text_add(key, "%s, cuDNN %zu, without %x, within %" PRId64 "; window", cuda->identity,
                cuda->cudnn.cudnnGetVersion(), faults_for(cuda, g), g->most_workspace);
    write_integers(key, g->window, SC_COUNT(g->window));
    for (const sc_dnn_tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++) {
        sc_text_add(key, "\ntensor %d %d", t->storage, t->type);
        write_integers(key, t->shape, SC_DNN_RANK);
        write_integers(key, t->strides, SC_DNN_RANK);
    }
    for (const sc_dnn_operation *op = g->operations; op < g->operations + g->operation_count; op++)
        sc_text_add(key, "\noperation %d %d %d: %d %d %d to %d", op->kind, op->mode, op->axis,
                    op->in[0], op->in[1], op->in[2], op->result);
}

/* From an engine's configuration, or from saved text. If that fails for anything but memory, the
 * builder is as it was, and the plan has no handle. */
static void try_plan(sc_dnn_plan *plan, int attribute, int type, int64_t count, const void *from,
                     int64_t most_workspace) {
    sc_dnn_builder *b = &plan->builder;
    int64_t before = b->count;
    if (b->status) return;
    void *d = sc_dnn_create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    sc_dnn_set(b, d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
               &b->cuda->cudnn_handle);
    sc_dnn_set(b, d, attribute, type, count, from);
    sc_dnn_get(b, sc_dnn_finalize(b, d), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
               1, &plan->workspace_bytes);
    if (!b->status && plan->workspace_bytes > most_workspace) b->status = SCULL_ERR_UNSUPPORTED;
    if (!b->status) plan->handle = d;
    if (!b->status || b->status == SCULL_ERR_MEMORY) return;
    sc_dnn_destroy(b, before);
    b->status = SCULL_OK;
}

static bool is_ruled_out(sc_dnn_builder *b, void *configuration, uint32_t faults) {
    int notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    void *engine = sc_dnn_create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    sc_dnn_get(b, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
               &engine);
    int64_t count = sc_dnn_get(b, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                               CUDNN_TYPE_NUMERICAL_NOTE, SC_COUNT(notes), notes);
    for (int64_t i = 0; i < sc_min(count, SC_COUNT(notes)); i++)
        if (faults >> notes[i] & 1) return true;
    return false;
}

static void try_engines(sc_dnn_plan *plan, void *graph, int mode, uint32_t faults,
                        int64_t most_workspace) {
    sc_dnn_builder *b = &plan->builder;
    void *configurations[MOST_ENGINES];
    if (b->status || plan->handle) return;
    void *query = sc_dnn_create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    sc_dnn_set_child(b, query, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    sc_dnn_set(b, query, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    sc_dnn_finalize(b, query);
    for (int i = 0; i < MOST_ENGINES; i++) /* the query fills in descriptors that exist */
        configurations[i] = sc_dnn_create(b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = sc_dnn_get(b, query, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                               CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES, configurations);
    for (int64_t i = 0; i < sc_min(count, MOST_ENGINES) && !plan->handle; i++)
        if (!is_ruled_out(b, configurations[i], faults))
            try_plan(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                     1, &configurations[i], most_workspace);
    if (b->status == SCULL_ERR_UNSUPPORTED) b->status = SCULL_OK;
}

/* An entry is the plan's JSON, with its closing zero. */
static void load(sc_dnn_plan *plan, const sc_runner *runner) {
    sc_blob file, json;
    if (!sc_cache_find(runner->host, runner->cache_folder.chars, plan->key.chars, &file, &json))
        return;
    try_plan(plan, CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.size,
             json.data, INT64_MAX);
    sc_blob_free(runner->host, &file);
}

static void save(const sc_dnn_plan *plan, const sc_runner *runner) {
    enum { JSON = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION };
    sc_dnn_builder b = {.cuda = plan->builder.cuda};
    int64_t size = sc_dnn_get(&b, plan->handle, JSON, CUDNN_TYPE_CHAR, 0, NULL);
    char *json = size > 0 ? sc_alloc(runner->host, (size_t)size + 1, 1) : NULL;
    if (json && sc_dnn_get(&b, plan->handle, JSON, CUDNN_TYPE_CHAR, size, json))
        sc_cache_keep(runner->host, runner->cache_folder.chars, plan->key.chars,
                      &(sc_blob){json, (int64_t)strlen(json) + 1, false});
    sc_free(runner->host, json);
}

static scull_status build(sc_cuda *cuda, sc_dnn_plan *plan, const sc_dnn_graph *g) {
    sc_dnn_builder *b = &plan->builder;
    bool has_cache = cuda->runner.cache_folder.chars[0];
    if (has_cache) load(plan, &cuda->runner);
    if (plan->handle) return SCULL_OK;
    sc_set_message(cuda->runner.host, "it offers none");
    void *graph = sc_dnn_describe(b, g);
    uint32_t faults = faults_for(cuda, g);
    if (g->most_workspace) try_engines(plan, graph, CUDNN_HEUR_MODE_A, faults, g->most_workspace);
    try_engines(plan, graph, CUDNN_HEUR_MODE_A, faults, INT64_MAX);
    try_engines(plan, graph, CUDNN_HEUR_MODE_FALLBACK, faults, INT64_MAX);
    if (plan->handle && has_cache) save(plan, &cuda->runner);
    if (!plan->handle) sc_dnn_destroy(b, 0);
    if (b->status && b->status != SCULL_ERR_UNSUPPORTED) return b->status;
    if (!plan->handle && !cuda->has_told_of_engines) {
        sc_notice(cuda->runner.host,
                  "cuDNN has no repeatable engine for a convolution or an "
                  "attention, which will be slower (%s)",
                  cuda->runner.host->message);
        cuda->has_told_of_engines = true;
    }
    return SCULL_OK;
}

static void free_plan(sc_cuda *cuda, sc_dnn_plan *plan) {
    sc_dnn_destroy(&plan->builder, 0);
    sc_text_clear(&plan->key);
    sc_free(cuda->runner.host, plan);
}

static void drop_unused(sc_cuda *cuda) {
    for (sc_dnn_plan **link = &cuda->dnn_plans, *plan; (plan = *link);) {
        if (plan->users) {
            link = &plan->next;
        } else {
            *link = plan->next;
            free_plan(cuda, plan);
        }
    }
}

static scull_status find(sc_cuda *cuda, sc_dnn_graph *g) {
    const scull_host *host = cuda->runner.host;
    SC_TRY(open_cudnn(cuda));
    sc_dnn_plan *made = sc_alloc(host, 1, sizeof *made), *plan = cuda->dnn_plans;
    if (!made) return SCULL_ERR_MEMORY;
    *made = (sc_dnn_plan){.key.host = host, .builder.cuda = cuda};
    write_key(&made->key, cuda, g);
    scull_status status = made->key.failed ? SCULL_ERR_MEMORY : SCULL_OK;
    int count = 0;
    for (; !status && plan && strcmp(plan->key.chars, made->key.chars) != 0; count++)
        plan = plan->next;
    if (!status && !plan) status = build(cuda, made, g);
    if (status || plan) {
        free_plan(cuda, made);
        SC_TRY(status);
    } else {
        if (count >= MOST_PLANS) drop_unused(cuda);
        made->next = cuda->dnn_plans;
        cuda->dnn_plans = plan = made;
    }
    if (!plan->handle)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED, "cuda: cuDNN has no engine for a kernel");
    g->plan = plan;
    plan->users++;
    return SCULL_OK;
}

scull_status sc_dnn_find_plan(sc_cuda *cuda, sc_dnn_graph *g) {
    return SC_IN_CONTEXT(cuda, cuda->runner.host, find(cuda, g));
}

void sc_cuda_close_cudnn(sc_cuda *cuda) {
    if (!cuda->cudnn_handle) return;
    bool has_entered = !cuda->driver.cuCtxPushCurrent_v2(cuda->context);
    drop_unused(cuda);
    (void)cuda->cudnn.cudnnDestroy(cuda->cudnn_handle);
    if (has_entered) (void)cuda->driver.cuCtxPopCurrent_v2(&(void *){NULL});
}
