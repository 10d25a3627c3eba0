/* broadcast.c: broadcasting a list of tensors, and its gradient. */
#include "direct/call.h"

#include <inttypes.h>

/* Broadcasts `shape` with input `index`. */
static scull_status widen_shape(const scull_host *host, scull_operand *shape, int64_t index,
                                const scull_operand *input) {
    shape->dtype = input->dtype;
    if (sc_broadcast_shapes(shape, input)) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_SHAPE,
                   "broadcast: input %" PRId64 " is %s, but those before it need %s; counted from "
                   "the last axis, dimensions must be equal or 1",
                   index, sc_text_of(input).chars, sc_text_of(shape).chars);
}

scull_status scull_tensor_broadcast_shape(scull_context *context, int64_t input_count,
                                          const scull_tensor *inputs, int32_t *rank,
                                          int64_t *shape) {
    SC_TRY(sc_need_device(context));
    if (input_count < 1 || !inputs || !rank || !shape)
        return sc_fail(
            &context->host, SCULL_ERR_USAGE,
            "broadcast_shape: it needs one input or more, and room for the rank and shape");
    scull_operand common = {0}, input;
    for (int64_t i = 0; i < input_count; i++) {
        SC_TRY(sc_check_tensor(&context->host, "broadcast_shape", &inputs[i], &input));
        SC_TRY(widen_shape(&context->host, &common, i, &input));
    }
    *rank = common.rank;
    memcpy(shape, common.shape, (size_t)common.rank * sizeof *shape);
    return SCULL_OK;
}

static void build_broadcast(scull_graph *g, const sc_call *call, sc_node **inputs) {
    sc_node **outputs = inputs + call->count / 2;
    scull_operand common = {0};
    for (int64_t i = 0; i < call->count / 2; i++)
        sc_adopt(g, widen_shape(g->host, &common, i, &inputs[i]->type));
    for (int64_t i = 0; i < call->count / 2; i++) {
        common.dtype = inputs[i]->type.dtype;
        sc_call_need_like(g, call, outputs[i], &common);
        sc_assign(g, outputs[i], sc_broadcast_to(g, inputs[i], &common));
    }
}

static void build_gradient(scull_graph *g, const sc_call *call, sc_node **inputs) {
    sc_node **outputs = inputs + call->count / 2;
    for (int64_t i = 0; i < call->count / 2 && !sc_failed(g); i++) {
        const scull_operand *dy = &inputs[i]->type;
        scull_operand both = *dy;
        bool broadcasts = sc_broadcast_shapes(&both, &outputs[i]->type) && sc_same_shape(&both, dy);
        sc_call_need(g, call, dy->dtype != SCULL_BOOL, SCULL_ERR_TYPE, inputs[i], "of numbers");
        sc_call_need(g, call, sc_same_shape(dy, &inputs[0]->type), SCULL_ERR_SHAPE, inputs[i],
                     "shaped as input 0, %s", sc_text_of(&inputs[0]->type).chars);
        sc_call_need(g, call, broadcasts, SCULL_ERR_SHAPE, outputs[i],
                     "of a shape that broadcasts to its input's, %s", sc_text_of(dy).chars);
        sc_call_need(g, call, outputs[i]->type.dtype == dy->dtype, SCULL_ERR_TYPE, outputs[i],
                     "of its input's type, %s", scull_dtype_name(dy->dtype));
        if (!sc_failed(g)) sc_assign(g, outputs[i], sc_sum_to(g, inputs[i], &outputs[i]->type));
    }
}

static scull_status run(sc_call call, int64_t input_count, const scull_tensor *inputs,
                        int64_t output_count, const scull_tensor *outputs) {
    sc_call_add_lists(&call, input_count, inputs, output_count, outputs);
    if (!input_count)
        sc_call_refuse(&call, SCULL_ERR_USAGE, "it got no tensors, but needs one or more");
    return sc_call_run(&call);
}

scull_status scull_tensor_broadcast(scull_context *context, int64_t input_count,
                                    const scull_tensor *inputs, int64_t output_count,
                                    const scull_tensor *outputs) {
    return run(sc_call_begin(context, "broadcast", build_broadcast), input_count, inputs,
               output_count, outputs);
}

scull_status scull_tensor_broadcast_gradient(scull_context *context, int64_t input_count,
                                             const scull_tensor *inputs, int64_t output_count,
                                             const scull_tensor *outputs) {
    return run(sc_call_begin(context, "broadcast_gradient", build_gradient), input_count, inputs,
               output_count, outputs);
}
