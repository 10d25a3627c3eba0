/* cpu.c: opening the CPU device: its instruction set, its threads and their scratch. */
#include "devices/cpu/cpu.h"

#include "base/os.h"
#include "devices/devices.h"

#include <stdio.h>

typedef struct path {
    const char *name, *needs;
    const sc_isa *isa;
} path;

/* The best first. */
static const path paths[] = {
#if defined(__x86_64__)
#ifdef SC_EMULATE_AVX512
    {"avx512", "avx2", &sc_isa_avx512},
#else
    {"avx512", "avx512", &sc_isa_avx512},
#endif
    {"avx2", "avx2", &sc_isa_avx2},
#elif defined(__aarch64__)
    {"neon", "neon", &sc_isa_neon},
#endif
    {"scalar", "scalar", &sc_isa_scalar}};

static const path *choose_path(const scull_host *host, const char *option) {
    const char *wanted = option ? option : sc_environment("SCULL_ISA");
    for (int i = 0; i < SC_COUNT(paths); i++)
        if (sc_cpu_has(paths[i].needs) && (!wanted || !strcmp(wanted, paths[i].name)))
            return &paths[i];
    sc_set_message(host, "%s is '%.40s', which this processor does not run; use one of:",
                   option ? "the CPU path" : "SCULL_ISA", wanted);
    for (int i = 0; i < SC_COUNT(paths); i++)
        if (sc_cpu_has(paths[i].needs)) sc_set_message(host, "%s %s", host->message, paths[i].name);
    return NULL;
}

static void close_cpu(void *device) {
    sc_cpu *cpu = device;
    sc_pool_free(cpu->pool);
    sc_free(cpu->host, cpu->scratch);
    sc_free(cpu->host, cpu);
}

static scull_status open_cpu(const scull_host *host, const scull_options *options, int32_t ordinal,
                             void **device) {
    (void)ordinal;
    const path *chosen = choose_path(host, options->isa);
    if (!chosen) return SCULL_ERR_DEVICE;
    sc_cpu *cpu = sc_alloc(host, 1, sizeof *cpu);
    if (!cpu) return SCULL_ERR_MEMORY;
    *cpu = (sc_cpu){.host = host, .isa = *chosen->isa};
    cpu->pool = sc_pool_new(host, options->threads ? (int)options->threads : sc_usable_cores());
    if (!cpu->pool) {
        close_cpu(cpu);
        return SCULL_ERR_MEMORY;
    }
    int threads = sc_pool_threads(cpu->pool);
    snprintf(cpu->description, sizeof cpu->description, "%s, %d thread%s", chosen->name, threads,
             threads == 1 ? "" : "s");
    *device = cpu;
    return SCULL_OK;
}

static const char *describe(void *device) { return ((sc_cpu *)device)->description; }

scull_status sc_reserve_scratch(sc_cpu *cpu, int64_t bytes) {
    enum { PAGE = 4096 }; /* prefetchers stay within one, so threads keep apart */
    if (bytes <= cpu->scratch_bytes) return SCULL_OK;
    int threads = sc_pool_threads(cpu->pool);
    bytes = sc_round_up(bytes, PAGE) + PAGE;
    char *scratch = sc_alloc_raw(cpu->host, (size_t)threads, (size_t)bytes);
    if (!scratch) return SCULL_ERR_MEMORY;
    sc_free(cpu->host, cpu->scratch);
    cpu->scratch = scratch;
    cpu->scratch_bytes = bytes;
    for (int thread = 0; thread < threads; thread++) {
        sc_scratch_head *head = (sc_scratch_head *)sc_scratch(cpu, thread);
        head->packed_launch = head->packed_key = 0;
    }
    return SCULL_OK;
}

bool sc_is_packed(const sc_cpu *cpu, int thread, int64_t key) {
    sc_scratch_head *head = (sc_scratch_head *)sc_scratch(cpu, thread);
    bool is_packed = head->packed_launch == cpu->launches && head->packed_key == key;
    head->packed_launch = cpu->launches;
    head->packed_key = key;
    return is_packed;
}

void sc_look_ahead(sc_ahead *ahead, const void *start, int64_t size, sc_patch p) {
    if (p.column_stride != 1) p = sc_flipped_patch(p);
    if (p.column_stride != 1 || p.rows <= 0 || p.columns <= 0 || ahead->part_count == SC_MOST_AHEAD)
        return;
    if (p.row_stride == p.columns) p.columns *= p.rows;
    if (p.row_stride * p.rows == p.columns || !p.row_stride) p.rows = 1;
    int64_t skew = (int64_t)((uintptr_t)start % SC_ALIGNMENT), bytes = skew + p.columns * size;
    ahead->parts[ahead->part_count++] =
        (struct sc_ahead_rows){(const char *)start - skew, p.rows, bytes, p.row_stride * size};
    ahead->lines += p.rows * sc_ceil_div(bytes, SC_ALIGNMENT);
}

int32_t *sc_even_steps(sc_region *region, int64_t depth, int64_t stride) {
    int32_t *steps = sc_region_alloc(region, (size_t)depth + SC_SPARE_STEPS, sizeof *steps);
    for (int64_t k = 0; steps && k < depth; k++) steps[k] = (int32_t)(k * stride);
    return steps;
}

void *sc_new_prepared(sc_cpu *cpu, size_t size) {
    sc_region region = {.host = cpu->host};
    sc_region *prepared = sc_region_alloc(&region, 1, size);
    if (prepared) *prepared = region;
    return prepared;
}

void sc_release_prepared(void *device, void *prepared) {
    (void)device;
    sc_region region = *(sc_region *)prepared;
    sc_region_free(&region);
}

scull_status sc_hand_over(sc_cpu *cpu, scull_status status, void *kernel, void **prepared) {
    if (status)
        sc_release_prepared(cpu, kernel);
    else
        *prepared = kernel;
    return status;
}

enum { COPIED_PIECE = 1 << 16 }; /* bytes */

typedef struct copying {
    char *to;
    const char *from;
    int64_t bytes;
} copying;

static void copy_piece(void *user, int64_t task, int thread) {
    (void)thread;
    const copying *c = user;
    int64_t at = task * COPIED_PIECE;
    memcpy(c->to + at, c->from + at, (size_t)sc_min(COPIED_PIECE, c->bytes - at));
}

void sc_copy_on_threads(const sc_cpu *cpu, void *to, const void *from, int64_t bytes) {
    sc_pool_run(cpu->pool, copy_piece, &(copying){to, from, bytes},
                sc_ceil_div(bytes, COPIED_PIECE));
}

/* Each thread copies the items that it will then work on. */
static scull_status upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    sc_copy_on_threads(device, sc_address(to), from, bytes);
    return SCULL_OK;
}

static const scull_kernel_entry *const kernels[] = {&sc_cpu_program,
                                                    &sc_cpu_matmul,
                                                    &sc_cpu_matmul_by_panels,
                                                    &sc_cpu_conv,
                                                    &sc_cpu_conv_input_gradient,
                                                    &sc_cpu_conv_weight_gradient,
                                                    &sc_cpu_attention,
                                                    &sc_cpu_attention_gradient,
                                                    &sc_cpu_max_pool,
                                                    &sc_cpu_max_pool_gradient,
                                                    &sc_cpu_concat,
                                                    &sc_cpu_unfold,
                                                    &sc_cpu_fold,
                                                    &sc_cpu_gather,
                                                    &sc_cpu_scatter,
                                                    &sc_cpu_scatter_add,
                                                    &sc_cpu_sparse_sgd,
                                                    &sc_cpu_first_places,
                                                    &sc_cpu_cumsum,
                                                    NULL};

const scull_device sc_cpu_device = {.size = sizeof(scull_device),
                                    .version = SCULL_DEVICE_VERSION,
                                    .host_memory = true,
                                    .name = "cpu",
                                    .kernels = kernels,
                                    .open = open_cpu,
                                    .close = close_cpu,
                                    .describe = describe,
                                    .allocate = sc_host_memory_allocate,
                                    .release = sc_host_memory_release,
                                    .upload = upload,
                                    .download = sc_host_memory_download};
