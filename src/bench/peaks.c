#include "bench/peaks.h"

#include "base/os.h"
#include "base/shape.h"
#include "runtime/context.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if defined __x86_64__
#include <immintrin.h>
#elif defined __aarch64__
#include <arm_neon.h>
#endif

enum { TRIES = 7, TASKS_A_THREAD = 16, ROUNDS = 1 << 16, COPIED_BYTES = 1 << 27 };

#define UNROLLED _Pragma("GCC unroll 32")

/* A function's body, which keeps every multiply-add unit busy with `chains` independent sums and
 * returns its flops. The volatiles keep the compiler from knowing or dropping any of them. */
#define MULTIPLY_ADDS(vector, chains, splat, multiply_add)                                         \
    volatile vector unknown = splat(0.5f);                                                         \
    vector x = unknown, sums[chains];                                                              \
    UNROLLED for (int i = 0; i < (chains); i++) sums[i] = unknown;                                 \
    for (int round = 0; round < ROUNDS; round++) {                                                 \
        UNROLLED for (int i = 0; i < (chains); i++) sums[i] = multiply_add(sums[i], x, x);         \
    }                                                                                              \
    UNROLLED for (int i = 0; i < (chains); i++) unknown = sums[i];                                 \
    return 2.0 * ROUNDS * sizeof sums / sizeof(float)

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static double avx2_multiply_adds(void) {
    MULTIPLY_ADDS(__m256, 12, _mm256_set1_ps, _mm256_fmadd_ps);
}

__attribute__((target("avx512f"))) static double avx512_multiply_adds(void) {
    MULTIPLY_ADDS(__m512, 24, _mm512_set1_ps, _mm512_fmadd_ps);
}
#endif

static double widest_multiply_adds(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return avx512_multiply_adds();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return avx2_multiply_adds();
#endif
#ifdef __aarch64__
    MULTIPLY_ADDS(float32x4_t, 24, vdupq_n_f32, vfmaq_f32);
#else
    MULTIPLY_ADDS(float, 12, (float), fmaf);
#endif
}

static void multiply(void *flops_a_task, int64_t task, int thread) {
    (void)thread;
    double flops = widest_multiply_adds();
    if (!task) *(double *)flops_a_task = flops;
}

static double flops_a_second(sc_pool *pool) {
    int64_t tasks = (int64_t)sc_pool_threads(pool) * TASKS_A_THREAD;
    double flops_a_task, start = sc_seconds();
    sc_pool_run(pool, multiply, &flops_a_task, tasks);
    return flops_a_task * (double)tasks / (sc_seconds() - start);
}

typedef struct copy {
    char *to;
    const char *from;
    int64_t bytes, chunk_bytes;
} copy;

static void copy_chunk(void *job, int64_t chunk, int thread) {
    (void)thread;
    const copy *c = job;
    int64_t start = chunk * c->chunk_bytes;
    memcpy(c->to + start, c->from + start, (size_t)sc_min(c->chunk_bytes, c->bytes - start));
}

/* The C library copies a long stretch in another way than a short one, and either may win. */
double sc_seconds_to_copy(sc_pool *pool, void *to, const void *from, int64_t bytes) {
    int64_t chunks[] = {sc_ceil_div(bytes, sc_pool_threads(pool)), 1 << 18};
    double best = INFINITY;
    for (int i = 0; i < SC_COUNT(chunks); i++) {
        double start = sc_seconds();
        sc_pool_run(pool, copy_chunk, &(copy){to, from, bytes, chunks[i]},
                    sc_ceil_div(bytes, chunks[i]));
        best = fmin(best, sc_seconds() - start);
    }
    return best;
}

sc_pool *sc_pool_like(scull_context *context) {
    return sc_pool_new(sc_host_of(context), (int)context->threads);
}

scull_status sc_measure_peaks(scull_context *context, sc_peaks *peaks) {
    const scull_host *host = sc_host_of(context);
    sc_pool *pool = sc_pool_like(context);
    char *memory = pool ? sc_alloc_raw(host, 2, COPIED_BYTES) : NULL;
    scull_status status = memory ? SCULL_OK : SCULL_ERR_MEMORY;
    if (memory) memset(memory, 1, 2 * (size_t)COPIED_BYTES); /* untouched pages would be one page */
    *peaks = (sc_peaks){0};
    for (int i = 0; memory && i < TRIES; i++) {
        double seconds = sc_seconds_to_copy(pool, memory, memory + COPIED_BYTES, COPIED_BYTES);
        peaks->gb_s = fmax(peaks->gb_s, 2e-9 * COPIED_BYTES / seconds);
        peaks->gflop_s = fmax(peaks->gflop_s, 1e-9 * flops_a_second(pool));
    }
    sc_free(host, memory);
    sc_pool_free(pool);
    return status;
}

static int by_size(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double sc_median(double *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, by_size);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
