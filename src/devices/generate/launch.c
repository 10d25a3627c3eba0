/* launch.c: the runner's rows of the registry, and the launches behind them. */
#include "base/shape.h"
#include "devices/generate/runner.h"
#include "devices/generate/source.h"

#include <string.h>

enum { IDLE_GROUPS = 4096 }; /* that cost about as much as another launch */

/* Stages with one function, gathered for one launch. */
typedef struct gathering {
    const sc_stage *first;
    int32_t members;
    bool is_misaligned;
    int64_t most_groups, all_groups;
    int64_t table[SC_MOST_TABLE_WORDS];
    void *buffers[SC_MOST_TABLE_WORDS];
} gathering;

static bool has_work(const sc_stage *stage, const scull_memory *operands, scull_memory workspace) {
    if (!stage->is_copy) return true;
    scull_memory a = sc_memory_at(stage->spots[0], operands, workspace);
    scull_memory b = sc_memory_at(stage->spots[1], operands, workspace);
    return a.buffer != b.buffer || a.offset != b.offset;
}

static void start_gathering(gathering *g, const sc_stage *stage) {
    g->first = stage;
    g->members = 0;
    g->is_misaligned = false;
    g->most_groups = g->all_groups = 0;
}

/* Every member gets as many groups as the largest needs. */
static bool may_join(const gathering *g, const sc_stage *stage) {
    int64_t launched = sc_max(g->most_groups, stage->groups) * (g->members + 1);
    return stage->function == g->first->function && g->members < stage->most_members &&
           launched - (g->all_groups + stage->groups) <= IDLE_GROUPS;
}

static void join(const sc_runner *runner, gathering *g, const sc_stage *stage,
                 const scull_memory *operands, scull_memory workspace) {
    int64_t *words = g->table + g->members * stage->word_count;
    memcpy(words, stage->words, (size_t)stage->word_count * sizeof *words);
    for (int32_t i = 0; i < stage->spot_count; i++) {
        scull_memory memory = sc_memory_at(stage->spots[i], operands, workspace);
        if (runner->target.dialect == SC_CUDA_C) memory.offset += (intptr_t)memory.buffer;
        words[stage->spot_words[i]] = memory.offset;
        if (stage->aligned_spots >> i & 1 && memory.offset % SC_WIDEST_LOAD)
            g->is_misaligned = true;
        g->buffers[g->members * stage->spot_count + i] = memory.buffer;
    }
    g->members++;
    g->most_groups = sc_max(g->most_groups, stage->groups);
    g->all_groups += stage->groups;
}

static scull_status launch_gathering(sc_runner *runner, gathering *g) {
    const sc_stage *stage = g->first;
    int32_t words = stage->most_members * stage->word_count;
    int32_t buffers = stage->most_members * stage->spot_count;
    for (int32_t i = g->members * stage->word_count; i < words; i++) g->table[i] = 0;
    for (int32_t i = g->members * stage->spot_count; i < buffers; i++) g->buffers[i] = NULL;
    if (g->is_misaligned) SC_TRY(sc_compile_misaligned(runner, stage->function));
    const sc_compiled *function = g->is_misaligned ? stage->function->misaligned : stage->function;
    return runner->driver->launch(runner, &(sc_grid){.function = function->handle,
                                                     .groups = g->most_groups,
                                                     .members = g->members,
                                                     .group_size = stage->group_size,
                                                     .table = g->table,
                                                     .table_bytes = words * sizeof *g->table,
                                                     .buffers = g->buffers,
                                                     .buffer_count = buffers});
}

scull_status sc_runner_launch(sc_runner *runner, const sc_stages *stages, int64_t first,
                              int64_t end, const scull_memory *operands, scull_memory workspace) {
    gathering g;
    for (int64_t i = first; i < end; i++) {
        if (!has_work(&stages->items[i], operands, workspace)) continue;
        start_gathering(&g, &stages->items[i]);
        join(runner, &g, g.first, operands, workspace);
        SC_TRY(launch_gathering(runner, &g));
    }
    return SCULL_OK;
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)kernel;
    const sc_stages *stages = prepared;
    return sc_runner_launch(device, stages, 0, stages->count, operands, workspace);
}

/* waiting: [count], a stage of each launch, or NULL. It ends as all NULL. */
static scull_status launch_round(sc_runner *runner, int32_t count, const scull_launch *launches,
                                 const sc_stage **waiting) {
    gathering g;
    for (int32_t first = 0; first < count; first++) {
        if (!waiting[first]) continue;
        start_gathering(&g, waiting[first]);
        for (int32_t i = first; i < count; i++) {
            if (!waiting[i] || !may_join(&g, waiting[i])) continue;
            join(runner, &g, waiting[i], launches[i].operands, launches[i].workspace);
            waiting[i] = NULL;
        }
        SC_TRY(launch_gathering(runner, &g));
    }
    return SCULL_OK;
}

/* All first stages, then all second ones. */
static scull_status launch_list(void *device, int32_t count, const scull_launch *launches) {
    const sc_stage *waiting[SCULL_MAX_LIST];
    for (int64_t round = 0, rounds = 1; round < rounds; round++) {
        for (int32_t i = 0; i < count; i++) {
            const sc_stages *stages = launches[i].prepared;
            waiting[i] = round < stages->count ? &stages->items[round] : NULL;
            rounds = sc_max(rounds, stages->count);
        }
        SC_TRY(launch_round(device, count, launches, waiting));
    }
    return SCULL_OK;
}

bool sc_runner_accepts(void *device, const scull_kernel *kernel) {
    return sc_can_generate(&((const sc_runner *)device)->target, kernel);
}

static void release(void *device, void *prepared) {
    sc_runner_release(prepared);
    sc_free(((sc_runner *)device)->host, prepared);
}

static scull_status prepare(sc_generator *generate, void *device, const scull_kernel *kernel,
                            void **prepared, int64_t *workspace_bytes) {
    sc_runner *runner = device;
    sc_stages *stages = sc_alloc(runner->host, 1, sizeof *stages);
    if (!stages) return SCULL_ERR_MEMORY;
    *stages = sc_no_stages(runner);
    generate(stages, kernel);
    scull_status status = sc_runner_adopt(runner, stages);
    if (status) {
        release(device, stages);
        return status;
    }
    *prepared = stages;
    *workspace_bytes = stages->workspace_bytes;
    return SCULL_OK;
}

#define PREPARER(generator)                                                                        \
    static scull_status by_##generator(void *device, const scull_kernel *kernel, void **prepared,  \
                                       int64_t *bytes) {                                           \
        return prepare(generator, device, kernel, prepared, bytes);                                \
    }
PREPARER(sc_generate_program)
PREPARER(sc_generate_cumsum)
PREPARER(sc_generate_first_places)
PREPARER(sc_generate_sort_ids)
PREPARER(sc_generate_sum_runs)
PREPARER(sc_generate_scatter)
PREPARER(sc_generate_scatter_add)
PREPARER(sc_generate_sparse_sgd)
PREPARER(sc_generate_dequantize)
PREPARER(sc_generate_max_pool)
PREPARER(sc_generate_max_pool_gradient)

#define ENTRY(name, generator, ...)                                                                \
    {                                                                                              \
        .op = (name), .accepts = sc_runner_accepts, .prepare = by_##generator, .launch = launch,   \
        .release = release, __VA_ARGS__                                                            \
    }

const scull_kernel_entry sc_generated_entries[] = {
    ENTRY("program", sc_generate_program, .takes_program = true, .launch_list = launch_list),
    ENTRY("concat", sc_generate_program, .takes_program = true),
    ENTRY("gather", sc_generate_program, .takes_program = true),
    ENTRY("unfold", sc_generate_program, .takes_program = true),
    ENTRY("fold", sc_generate_program, .takes_program = true),
    ENTRY("cumsum", sc_generate_cumsum, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("first_places", sc_generate_first_places, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("sort_ids", sc_generate_sort_ids, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("sum_runs", sc_generate_sum_runs, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("scatter", sc_generate_scatter, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("scatter_add", sc_generate_scatter_add, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("sparse_sgd", sc_generate_sparse_sgd, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("dequantize", sc_generate_dequantize, .layout = SCULL_LAYOUT_DENSE),
    ENTRY("max_pool", sc_generate_max_pool, .layout = SCULL_LAYOUT_CHANNELS_LAST),
    ENTRY("max_pool_gradient", sc_generate_max_pool_gradient,
          .layout = SCULL_LAYOUT_CHANNELS_LAST)};

_Static_assert(SC_COUNT(sc_generated_entries) ==
                   SC_COUNT(((const scull_kernel_entry *[]){SC_GENERATED_ENTRIES})),
               "SC_GENERATED_ENTRIES must name every row");
