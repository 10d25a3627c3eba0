/* device.c: the reference device's registry. An anchor op works on dense 64-bit copies of its
 * operands in the workspace, so its loops need not mind types, strides or shared memory. */
#include "devices/devices.h"
#include "devices/host_memory.h"
#include "devices/ref/ref.h"

typedef struct ref_device {
    const scull_host *host;
} ref_device;

static scull_status launch_program(void *device, const scull_kernel *kernel, void *prepared,
                                   const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)prepared, (void)workspace;
    sc_ref_run_program(kernel, operands);
    return SCULL_OK;
}

/* How an operand's copy lies in the workspace. */
static scull_operand widened(const scull_operand *t) {
    return sc_dense(sc_is_float(t->dtype) ? SCULL_F64 : SCULL_I64, t->rank, t->shape);
}

/* One for each anchor op: a row of the registry, and the loops behind it. */
typedef struct anchor_row {
    scull_kernel_entry entry;
    sc_ref_anchor *run;
} anchor_row;

static scull_status prepare_anchor(void *device, const scull_kernel *kernel, void **prepared,
                                   int64_t *workspace_bytes) {
    (void)device;
    const scull_kernel_entry *const *row = sc_ref_device.kernels;
    while (strcmp((*row)->op, kernel->op) != 0) row++;
    *prepared = (void *)*row;
    *workspace_bytes = 0;
    for (int32_t i = 0; i <= kernel->input_count; i++)
        *workspace_bytes += sc_elements(&kernel->operands[i]) * (int64_t)sizeof(sc_number);
    return SCULL_OK;
}

static scull_status launch_anchor(void *device, const scull_kernel *kernel, void *prepared,
                                  const scull_memory *operands, scull_memory workspace) {
    (void)device;
    const scull_operand *result = &kernel->operands[kernel->input_count];
    if (sc_elements(result) == 0) return SCULL_OK;

    sc_number *in[SCULL_MAX_OPERANDS];
    sc_number *next = (sc_number *)((char *)workspace.buffer + workspace.offset);
    for (int32_t i = 0; i < kernel->input_count; i++) {
        scull_operand copy = widened(&kernel->operands[i]);
        sc_copy_elements(&copy, next, &kernel->operands[i], sc_address(operands[i]));
        in[i] = next;
        next += sc_elements(&copy);
    }
    scull_operand out = widened(result);
    memset(next, 0, (size_t)sc_bytes(&out));
    ((const anchor_row *)prepared)->run(kernel, in, next);
    sc_copy_elements(result, sc_address(operands[kernel->input_count]), &out, next);
    return SCULL_OK;
}

#define ANCHOR(name, loops)                                                                        \
    (const scull_kernel_entry *)&(const anchor_row) {                                              \
        {.op = (name), .prepare = prepare_anchor, .launch = launch_anchor}, (loops)                \
    }

static const scull_kernel_entry *const kernels[] = {
    &(const scull_kernel_entry){.op = "program", .takes_program = true, .launch = launch_program},
    ANCHOR("matmul", sc_ref_matmul),
    ANCHOR("concat", sc_ref_concat),
    ANCHOR("cumsum", sc_ref_cumsum),
    ANCHOR("gather", sc_ref_gather),
    ANCHOR("scatter_add", sc_ref_scatter_add),
    ANCHOR("scatter", sc_ref_scatter),
    ANCHOR("first_places", sc_ref_first_places),
    ANCHOR("unfold", sc_ref_unfold),
    ANCHOR("fold", sc_ref_fold),
    ANCHOR("conv", sc_ref_conv),
    ANCHOR("conv_input_gradient", sc_ref_conv_input_gradient),
    ANCHOR("conv_weight_gradient", sc_ref_conv_weight_gradient),
    ANCHOR("max_pool", sc_ref_max_pool),
    ANCHOR("max_pool_gradient", sc_ref_max_pool_gradient),
    NULL};

static scull_status open_device(const scull_host *host, const scull_options *options,
                                int32_t ordinal, void **device) {
    (void)options, (void)ordinal;
    ref_device *ref = sc_alloc(host, 1, sizeof *ref);
    if (!ref) return SCULL_ERR_MEMORY;
    ref->host = host;
    *device = ref;
    return SCULL_OK;
}

static void close_device(void *device) {
    if (device) sc_free(((ref_device *)device)->host, device);
}

static const char *describe(void *device) {
    (void)device;
    return "plain loops that sum in f64, 1 thread";
}

const scull_device sc_ref_device = {
    .size = sizeof(scull_device),
    .version = SCULL_DEVICE_VERSION,
    .host_memory = true,
    .name = "ref",
    .kernels = kernels,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .allocate = sc_host_memory_allocate,
    .release = sc_host_memory_release,
    .upload = sc_host_memory_upload,
    .download = sc_host_memory_download,
};
