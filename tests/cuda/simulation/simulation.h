/* simulation.h: a test double for NVIDIA's driver, NVRTC, cuBLASLt and cuDNN, all on the CPU. It is
 * one library under their four names. It follows their manuals as far as the device uses them, and
 * aborts at a broken rule. It shows nothing of how a real card behaves. */
#ifndef TEST_SIMULATION_H
#define TEST_SIMULATION_H

#include "base/dtype.h"
#include "base/shape.h"
#include "devices/cuda/vendor.h"

#pragma GCC visibility push(default)

#define LEGACY_STREAM ((void *)1) /* NOLINT(performance-no-int-to-ptr) */

/* A test finds this by the symbol `simulated_cuda`. */
typedef struct simulation {
    long calls, failing_call; /* of those that may fail; counted from 1 */
    long objects;             /* made and not yet destroyed */
    size_t memory;            /* that is free */
    long kernels, graph_launches, host_waits, compilations, plans_built, plans_loaded;
    bool spoils_captures;
    long branches; /* nodes of graphs that ran before one that was captured earlier */
    long products, products_with_bias, slow_products, tf32_calls, dnn_calls;
} simulation;
extern simulation simulated_cuda;

#define DECLARE(result, symbol, ...) result symbol(__VA_ARGS__);
SC_DRIVER_FUNCTIONS(DECLARE)
SC_NVRTC_FUNCTIONS(DECLARE)
SC_CUBLASLT_FUNCTIONS(DECLARE)
SC_CUDNN_FUNCTIONS(DECLARE)

#pragma GCC visibility pop

_Noreturn void broken(const char *function, const char *rule);
#define REQUIRE(rule) ((rule) ? (void)0 : broken(__func__, #rule))

/* Holds the one lock until the function returns. */
bool lock(void);
void unlock(const bool *held);
#define LOCKED __attribute__((cleanup(unlock))) const bool held = lock()
/* The same, and it returns `code` if this is the call that is to fail. */
#define MAY_FAIL(code)                                                                             \
    LOCKED;                                                                                        \
    if (++simulated_cuda.calls == simulated_cuda.failing_call) return code

int number_in(const char *variable, int otherwise); /* of the environment */
#define ARCHITECTURE number_in("SIMULATED_CUDA_ARCHITECTURE", 90)

bool has_context(void);
void *new_object(size_t size); /* zeroed */
int free_object(void *object); /* gives 0 */
bool is_on_card(const void *start, size_t bytes);
/* Work runs only when the host waits for it. `argument` is copied. */
int enqueue(void *stream, void (*run)(void *argument), const void *argument, size_t size);
void finish_all_streams(void);

static inline double element_at(scull_dtype dtype, const void *memory, int64_t index) {
    const char *at = (const char *)memory + index * sc_dtype_bytes(dtype);
    return dtype == SCULL_F32    ? *(const float *)at
           : dtype == SCULL_BF16 ? sc_bf16_to_f32(*(const uint16_t *)at)
                                 : sc_load_real(dtype, at);
}

#endif
