/* cpu.c: opening the CPU device: its instruction set, its threads and its list of kernels. */
#include "devices/cpu/cpu.h"

#include "base/os.h"
#include "devices/devices.h"

#include <stdio.h>

typedef struct path {
    const char *name, *needs;
    const sc_isa *isa;
    const sc_pairs *pairs;
} path;

#ifdef SC_EMULATE_AVX512
#define NEEDS(isa) "avx2"
#else
#define NEEDS(isa) isa
#endif

/* The best first. */
static const path paths[] = {
#if defined(__x86_64__)
    {"avx512bf16", NEEDS("avx512bf16"), &sc_isa_avx512, &sc_pairs_avx512},
    {"avx512", NEEDS("avx512"), &sc_isa_avx512, NULL},
    {"avx2", "avx2", &sc_isa_avx2, NULL},
#elif defined(__aarch64__)
    {"neon", "neon", &sc_isa_neon, NULL},
#endif
    {"scalar", "scalar", &sc_isa_scalar, NULL}};

/* Intel's cores are reported to multiply pairs of bf16 more slowly than f32. */
static bool has_fast_pairs(void) { return sc_cpu_has("amd"); }

static const path *choose_path(const scull_host *host, const char *option) {
    const char *wanted = option ? option : sc_environment("SCULL_ISA");
    for (int i = 0; i < SC_COUNT(paths); i++)
        if (sc_cpu_has(paths[i].needs) &&
            (wanted ? !strcmp(wanted, paths[i].name) : !paths[i].pairs || has_fast_pairs()))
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
    sc_free(cpu->host, cpu->common);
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
    cpu->isa.pairs = chosen->pairs;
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

static void get_facts(void *device, scull_device_facts *facts) {
    facts->traits = SCULL_WIDENS_MATMUL_B | SCULL_NARROWS_MATMUL_B;
    if (((sc_cpu *)device)->isa.pairs && has_fast_pairs()) facts->traits |= SCULL_FASTER_IN_BF16;
}

/* Each thread copies the samples that it will then work on. */
static scull_status upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    sc_copy_on_threads(device, sc_address(to), from, bytes);
    return SCULL_OK;
}

static const scull_kernel_entry *const kernels[] = {&sc_cpu_program,
                                                    &sc_cpu_matmul,
                                                    &sc_cpu_matmul_by_panels,
                                                    &sc_cpu_sum_of_matmuls,
                                                    &sc_cpu_quantized_matmul,
                                                    &sc_cpu_dequantize,
                                                    &sc_cpu_conv,
                                                    &sc_cpu_conv_input_gradient,
                                                    &sc_cpu_conv_weight_gradient,
                                                    &sc_cpu_attentions[0],
                                                    &sc_cpu_attentions[1],
                                                    &sc_cpu_attentions[2],
                                                    &sc_cpu_attentions[3],
                                                    &sc_cpu_max_pool,
                                                    &sc_cpu_max_pool_gradient,
                                                    &sc_cpu_lstm,
                                                    &sc_cpu_lstm_gradient,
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
                                    .get_facts = get_facts,
                                    .allocate = sc_host_memory_allocate,
                                    .release = sc_host_memory_release,
                                    .upload = upload,
                                    .download = sc_host_memory_download};
