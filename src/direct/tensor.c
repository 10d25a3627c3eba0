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
    scull_tensor view = {.device_type = context->facts.tensor_type,
                         .device_id = context->facts.tensor_id,
                         .rank = rank,
                         .dtype = dtype,
                         .shape = shape};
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

static scull_status copy_on_device(scull_context *context, const scull_tensor *to,
                                   const scull_tensor *from) {
    sc_call call = sc_call_begin(context, "copy", build_copy);
    sc_call_add(&call, "the source", -1, from, SC_READ);
    sc_call_add(&call, "the destination", -1, to, SC_WRITTEN);
    return sc_call_run(&call);
}

/* One end of a copy between the host and the device. */
typedef struct end {
    const scull_tensor *tensor;
    scull_operand layout;
} end;

static scull_status copy_across(scull_context *context, end host, end device, bool goes_up) {
    scull_memory memory = {device.tensor->data, (int64_t)device.tensor->byte_offset};
    char *data = sc_tensor_data(host.tensor);
    if (sc_is_dense(&device.layout))
        return goes_up ? sc_upload(context, &device.layout, memory, &host.layout, data)
                       : sc_download(context, &host.layout, data, &device.layout, memory);
    scull_tensor *dense;
    const scull_operand *t = &device.layout;
    SC_TRY(scull_tensor_new(context, t->dtype, t->rank, t->shape, &dense));
    scull_status status = goes_up ? SCULL_OK : copy_on_device(context, dense, device.tensor);
    if (!status)
        status = copy_across(context, host, (end){dense, sc_dense(t->dtype, t->rank, t->shape)},
                             goes_up);
    if (!status && goes_up) status = copy_on_device(context, device.tensor, dense);
    scull_tensor_free(context, dense);
    return status;
}

scull_status scull_tensor_copy(scull_context *context, const scull_tensor *to,
                               const scull_tensor *from) {
    SC_TRY(sc_need_device(context));
    if (!to || !from || context->device->host_memory) return copy_on_device(context, to, from);
    bool goes_up = sc_is_on_host(from) && sc_is_on_device(context, to);
    if (!goes_up && !(sc_is_on_host(to) && sc_is_on_device(context, from)))
        return copy_on_device(context, to, from);
    end source = {.tensor = from}, target = {.tensor = to};
    SC_TRY(sc_check_tensor(&context->host, "copy: the source", from, &source.layout));
    SC_TRY(sc_check_tensor(&context->host, "copy: the destination", to, &target.layout));
    if (!sc_same_shape(&source.layout, &target.layout))
        return sc_fail(&context->host, SCULL_ERR_SHAPE,
                       "copy: the destination is %s, but must have the source's shape, %s",
                       sc_text_of(&target.layout).chars, sc_text_of(&source.layout).chars);
    if (sc_elements(&source.layout) && !(from->data && to->data))
        return sc_fail(&context->host, SCULL_ERR_USAGE, "copy: the %s has NULL data",
                       from->data ? "destination" : "source");
    return goes_up ? copy_across(context, source, target, true)
                   : copy_across(context, target, source, false);
}
