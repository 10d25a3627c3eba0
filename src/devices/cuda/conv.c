/* conv.c: convolution and its two gradients, by cuDNN. It gets every tensor dense and in one
 * layout, through a copy where that is needed. cuDNN finds the groups from the shapes. */
#include "devices/cuda/dnn.h"
#include "devices/cuda/stem.h"

enum { RESULT = 2, TENSORS };
enum {
    FORWARD = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
    OF_INPUT = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
    OF_WEIGHTS = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
};

static int kind_of(const scull_kernel *kernel) {
    return !strcmp(kernel->op, "conv")                  ? FORWARD
           : !strcmp(kernel->op, "conv_input_gradient") ? OF_INPUT
                                                        : OF_WEIGHTS;
}

/* Where cuDNN reads or writes that operand. */
static sc_placed place(sc_dnn_job *job, const scull_kernel *kernel, int operand) {
    static const int32_t nhwc[] = {0, 2, 3, 1}, nchw[] = {0, 1, 2, 3};
    const int32_t *order = sc_cuda_has_channels_first(job->cuda, kernel->space.dtype) ? nchw : nhwc;
    sc_stages *stages = &job->stages;
    sc_placed given = sc_operand_of(kernel, operand), used = given;
    sc_lay_out(&used.type, order);
    if (sc_same_layout(&used.type, &given.type)) return used;
    used = sc_new_placed(stages, given.type, order);
    if (operand != RESULT) sc_generate_copy(stages, &used, &given);
    return used;
}

static void return_result(sc_stages *stages, const scull_kernel *kernel, const sc_placed *used) {
    sc_placed given = sc_operand_of(kernel, RESULT);
    if (used->spot.operand == SC_WORKSPACE) sc_generate_copy(stages, &given, used);
}

/* window: laid out as the kernel's ints. */
static void write_graph(sc_dnn_job *job, int kind, const int64_t *window, const sc_placed *used) {
    sc_dnn_graph *g = sc_dnn_begin(job, 1);
    memcpy(g->window, window, sizeof g->window);
    for (int i = 0; i < TENSORS; i++) sc_dnn_in_memory(g, &used[i]);
    /* In 16 bits, an engine that wants more transposes its tensors first. cuDNN puts one ahead for
     * a 1x1 convolution at stride 2, where it takes eight times as long as the best. */
    if (sc_is_half(used->type.dtype))
        g->most_workspace = sc_max(32 << 20, sc_bytes(&used->type) / 2);
    sc_dnn_add_operation(g, (sc_dnn_operation){kind, .in = {0, 1, -1}, .result = RESULT});
}

static void write_stem(sc_dnn_job *job, const scull_kernel *kernel, sc_stem *stem) {
    static const int64_t window[SCULL_WINDOW_GROUPS] = {
        [SCULL_WINDOW_STRIDE] = 1, 1, [SCULL_WINDOW_DILATION] = 1, 1};
    sc_stages *stages = &job->stages;
    sc_widen_input(stages, stem);
    if (kind_of(kernel) == FORWARD) {
        sc_widen_weights(stages, stem);
        write_graph(job, FORWARD, window, (sc_placed[]){stem->wide_x, stem->wide_w, stem->wide_y});
        return_result(stages, kernel, &stem->y);
    } else {
        write_graph(job, OF_WEIGHTS, window,
                    (sc_placed[]){stem->wide_x, stem->wide_y, stem->wide_w});
        sc_narrow_weight_gradient(stages, stem);
    }
}

static void write_job(sc_dnn_job *job, const scull_kernel *kernel) {
    int kind = kind_of(kernel), y = kind == FORWARD ? RESULT : kind == OF_WEIGHTS;
    sc_placed used[TENSORS];
    used[y] = place(job, kernel, y);
    sc_stem stem = {kernel->ints, sc_operand_of(kernel, 0),
                    sc_operand_of(kernel, kind == FORWARD ? 1 : RESULT), .y = used[y]};
    if (kind != OF_INPUT && sc_plan_stem(&job->stages, &stem)) {
        write_stem(job, kernel, &stem);
        return;
    }
    for (int i = 0; i < TENSORS; i++)
        if (i != y) used[i] = place(job, kernel, i);
    write_graph(job, kind, kernel->ints, used);
    return_result(&job->stages, kernel, &used[RESULT]);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    if (!sc_cuda_can_multiply(device, kernel->space.dtype)) return true; /* `prepare` refuses it */
    return kernel->space.dtype != SCULL_F64 && sc_dnn_accepts(device, kernel, write_job);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    SC_TRY(sc_cuda_need_type(device, kernel->space.dtype));
    return sc_dnn_prepare(device, kernel, write_job, prepared, workspace_bytes);
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = (name), .layout = SCULL_LAYOUT_CHANNELS_LAST, .accepts = accepts,                    \
        .prepare = prepare, .launch = sc_dnn_launch, .release = sc_dnn_release                     \
    }

const scull_kernel_entry sc_cuda_convolutions[] = {ENTRY("conv"), ENTRY("conv_input_gradient"),
                                                   ENTRY("conv_weight_gradient")};
