/* conv.c: convolution and its two gradients, by cuDNN. It gets every tensor dense and with its
 * channels last, through a copy where that is needed. cuDNN finds the groups from the shapes. */
#include "devices/cuda/dnn.h"

enum { RESULT = 2, TENSORS };

static void write_job(sc_dnn_job *job, const scull_kernel *kernel) {
    static const int32_t channels_last[] = {0, 2, 3, 1};
    sc_placed given[TENSORS], used[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        used[i] = given[i] = sc_operand_of(kernel, i);
        sc_lay_out(&used[i].type, channels_last);
        if (sc_same_layout(&used[i].type, &given[i].type)) continue;
        used[i] = sc_new_placed(&job->stages, given[i].type, channels_last);
        if (i != RESULT) sc_generate_copy(&job->stages, &used[i], &given[i]);
    }
    sc_dnn_graph *g = sc_dnn_begin(job, 1);
    memcpy(g->window, kernel->ints, sizeof g->window);
    for (int i = 0; i < TENSORS; i++) sc_dnn_in_memory(g, &used[i]);
    int kind = !strcmp(kernel->op, "conv") ? CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
               : !strcmp(kernel->op, "conv_input_gradient")
                   ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                   : CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
    sc_dnn_add_operation(g, (sc_dnn_operation){kind, .in = {0, 1, -1}, .result = RESULT});
    if (used[RESULT].spot.operand == SC_WORKSPACE)
        sc_generate_copy(&job->stages, &given[RESULT], &used[RESULT]);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    return kernel->space.dtype != SCULL_F64 && sc_dnn_accepts(device, kernel, write_job);
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    return sc_dnn_prepare(device, kernel, write_job, prepared, workspace_bytes);
}

#define ENTRY(name)                                                                                \
    {                                                                                              \
        .op = (name), .layout = SCULL_LAYOUT_CHANNELS_LAST, .accepts = accepts,                    \
        .prepare = prepare, .launch = sc_dnn_launch, .release = sc_dnn_release                     \
    }

const scull_kernel_entry sc_cuda_convolutions[] = {ENTRY("conv"), ENTRY("conv_input_gradient"),
                                                   ENTRY("conv_weight_gradient")};
