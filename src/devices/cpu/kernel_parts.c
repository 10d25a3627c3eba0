/* kernel_parts.c: what the CPU's kernels share: scratch, prefetching, tables and their own memory.
 */
#include "devices/cpu/cpu.h"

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
        *head = (sc_scratch_head){0};
    }
    return SCULL_OK;
}

scull_status sc_reserve_common(sc_cpu *cpu, int64_t bytes) {
    if (bytes <= cpu->common_bytes) return SCULL_OK;
    char *common = sc_alloc_raw(cpu->host, (size_t)bytes, 1);
    if (!common) return SCULL_ERR_MEMORY;
    sc_free(cpu->host, cpu->common);
    cpu->common = common;
    cpu->common_bytes = bytes;
    return SCULL_OK;
}

bool sc_is_packed(const sc_cpu *cpu, int thread, int64_t key) {
    sc_scratch_head *head = (sc_scratch_head *)sc_scratch(cpu, thread);
    bool is_packed = head->packed_launch == cpu->launches && head->packed_key == key;
    head->packed_launch = cpu->launches;
    head->packed_key = key;
    return is_packed;
}

void sc_use_scratch_for(const sc_cpu *cpu, int thread, int64_t kernel) {
    sc_scratch_head *head = (sc_scratch_head *)sc_scratch(cpu, thread);
    if (head->packed_kernel != kernel) *head = (sc_scratch_head){.packed_kernel = kernel};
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
