/* cpu.h: the CPU device's state, and its kernels.
 *
 * The order of every sum follows from shapes alone. Threads only decide who runs a task, and how
 * finely work is cut where that changes no sum. */
#ifndef SC_CPU_H
#define SC_CPU_H

#include "base/pool.h"
#include "base/region.h"
#include "base/shape.h"
#include "devices/cpu/isa.h"
#include "devices/host_memory.h"

#include <stdalign.h>

enum { SC_SHARED_BUCKETS = 256, SC_FEW_THREADS = 2 /* which need no finer tasks than one */ };

typedef struct sc_cpu {
    const scull_host *host; /* first: see host_memory.h */
    sc_isa isa;
    sc_pool *pool;
    /* Each thread has scratch of its own, at one address for all kernels, so it stays in cache. */
    char *scratch;
    int64_t scratch_bytes;
    char *common; /* scratch that passes values between the threads; or NULL */
    int64_t common_bytes;
    int64_t launches; /* tells a thread whether what it has packed is still good */
    struct sc_shared *shared[SC_SHARED_BUCKETS];
    char description[64];
} sc_cpu;

/* The size of equal parts of `dim`: at most `most`, and a multiple of `grain`. */
static inline int64_t sc_even_part(int64_t dim, int64_t most, int64_t grain) {
    return sc_round_up(sc_ceil_div(dim, sc_ceil_div(dim, most)), grain);
}

static inline sc_patch sc_flipped_patch(sc_patch p) {
    return (sc_patch){p.columns, p.rows, p.column_stride, p.row_stride, p.pitch};
}

static inline void sc_start_ahead(sc_ahead *ahead) {
    ahead->part_count = 0;
    ahead->lines = ahead->done = 0;
}
/* Adds a patch of elements of `size` bytes, unless it is scattered too thinly to be worth it. */
void sc_look_ahead(sc_ahead *ahead, const void *start, int64_t size, sc_patch patch);
/* A table of steps for the tile: k * stride. NULL when there is no memory. */
int32_t *sc_even_steps(sc_region *region, int64_t depth, int64_t stride);

/* The start of each thread's scratch. */
typedef struct sc_scratch_head {
    alignas(SC_ALIGNMENT) int64_t packed_launch;
    int64_t packed_key, packed_kernel;
} sc_scratch_head;

/* Divides a thread's scratch: gives the offset of `bytes` more. Start `used` at 0. */
static inline int64_t sc_take_scratch(int64_t *used, int64_t bytes) {
    int64_t offset = sc_max(*used, sizeof(sc_scratch_head));
    *used = offset + sc_round_up(bytes, SC_ALIGNMENT);
    return offset;
}
scull_status sc_reserve_scratch(sc_cpu *cpu, int64_t bytes);
scull_status sc_reserve_common(sc_cpu *cpu, int64_t bytes);
static inline char *sc_scratch(const sc_cpu *cpu, int thread) {
    return cpu->scratch + thread * cpu->scratch_bytes;
}
/* Whether this thread has packed `key` during this launch. From now on it counts as packed. */
bool sc_is_packed(const sc_cpu *cpu, int thread, int64_t key);
/* For a launch of several kernels: what this thread has packed for another of them is lost. */
void sc_use_scratch_for(const sc_cpu *cpu, int thread, int64_t kernel);

void sc_copy_on_threads(const sc_cpu *cpu, void *to, const void *from, int64_t bytes);

/* A prepared kernel begins with the region that holds it and all its parts. */
void *sc_new_prepared(sc_cpu *cpu, size_t size);
void sc_release_prepared(void *device, void *prepared);
/* Ends a `prepare`: hands the kernel over, or frees it if `status` is an error. */
scull_status sc_hand_over(sc_cpu *cpu, scull_status status, void *kernel, void **prepared);

/* sharing.c: the start of a prepared program or matmul. Launching one changes none of its results,
 * and it keeps no pointer to its description. */
typedef struct sc_shared {
    sc_region region;
    struct sc_shared *next;
    const int64_t *key;
    size_t key_length;
    int64_t users, workspace_bytes;
} sc_shared;
typedef scull_status sc_preparer(void *device, const scull_kernel *kernel, void **prepared,
                                 int64_t *workspace_bytes);
/* Calls `prepare` only if no equal kernel is prepared. */
scull_status sc_prepare_shared(sc_cpu *cpu, const scull_kernel *kernel, sc_preparer *prepare,
                               void **prepared, int64_t *workspace_bytes);
void sc_release_shared(void *device, void *prepared);

extern const scull_kernel_entry sc_cpu_program, sc_cpu_matmul, sc_cpu_matmul_by_panels,
    sc_cpu_sum_of_matmuls, sc_cpu_quantized_matmul, sc_cpu_dequantize, sc_cpu_conv,
    sc_cpu_conv_input_gradient, sc_cpu_conv_weight_gradient, sc_cpu_attentions[], sc_cpu_max_pool,
    sc_cpu_max_pool_gradient, sc_cpu_lstm, sc_cpu_lstm_gradient, sc_cpu_concat, sc_cpu_unfold,
    sc_cpu_fold, sc_cpu_gather, sc_cpu_scatter, sc_cpu_scatter_add, sc_cpu_sparse_sgd,
    sc_cpu_first_places, sc_cpu_cumsum;

#endif
