/* tensor.c: tensors in the device's memory, and copies between tensors. */
#include "direct/call.h"

typedef struct owned_tensor {
    scull_tensor view; /* first: the caller holds its address */
    int64_t shape[SCULL_MAX_RANK];
    sc_buffer buffer;
} owned_tensor;

scull_status scull_tensor_new(scull_context *context, scull_dtype dtype, int32_t rank,
                              const int64_t *shape, scull_tensor **tensor) {
    if (tensor) *tensor = NULL;
    SC_TRY(sc_need_device(context));
    if (!tensor) return sc_fail(&context->host, SCULL_ERR_USAGE, "tensor_new: `tensor` is NULL");
    scull_tensor view = {.device_type = 1, .rank = rank, .dtype = dtype, .shape = shape};
    scull_operand type;
    SC_TRY(sc_check_tensor(&context->host, "tensor_new", &view, &type));
    owned_tensor *t = sc_alloc(&context->host, 1, sizeof *t);
    if (!t) return SCULL_ERR_MEMORY;
    scull_status status =
        sc_buffer_reserve(context, &t->buffer, sc_bytes(&type), 0, sc_text_of(&type).chars);
    if (status) {
        sc_free(&context->host, t);
        return status;
    }
    t->view = view;
    t->view.data = t->buffer.memory;
    t->view.shape = memcpy(t->shape, type.shape, sizeof t->shape);
    *tensor = &t->view;
    return SCULL_OK;
}

void scull_tensor_free(scull_context *context, scull_tensor *tensor) {
    if (!tensor) return;
    sc_buffer_free(context, &((owned_tensor *)tensor)->buffer);
    sc_free(&context->host, tensor);
}

static void build_copy(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_node *value = scull_cast(g, tensors[0], tensors[1]->type.dtype);
    sc_call_need_like(g, call, tensors[1], &value->type);
    sc_assign(g, tensors[1], value);
}

scull_status scull_tensor_copy(scull_context *context, const scull_tensor *to,
                               const scull_tensor *from) {
    sc_call call = sc_call_begin(context, "copy", build_copy);
    sc_call_add(&call, "the source", -1, from, SC_READ);
    sc_call_add(&call, "the destination", -1, to, SC_WRITTEN);
    return sc_call_run(&call);
}
