/* buffers.c: a device's memory, and copies to and from it that the host waits for. */
#include "base/os.h"
#include "base/shape.h"
#include "runtime/context.h"

static scull_status copy_start(scull_context *context, void *to, void *from, int64_t bytes) {
    const scull_device *device = context->device;
    if (device->copy)
        return device->copy(context->device_state, (scull_memory){to, 0}, (scull_memory){from, 0},
                            bytes);
    void *staging = sc_alloc_raw(&context->host, (size_t)bytes, 1);
    if (!staging) return SCULL_ERR_MEMORY;
    scull_status status =
        device->download(context->device_state, staging, (scull_memory){from, 0}, bytes);
    if (!status)
        status = device->upload(context->device_state, (scull_memory){to, 0}, staging, bytes);
    sc_free(&context->host, staging);
    return status;
}

bool sc_is_on_device(const scull_context *context, const scull_tensor *tensor) {
    if (sc_is_on_host(tensor)) return context->device->host_memory;
    return tensor->device_type == context->facts.tensor_type &&
           tensor->device_id == context->facts.tensor_id;
}

scull_status sc_check_buffer_size(scull_context *context, int64_t bytes, const char *what) {
    if (bytes <= context->facts.largest_buffer) return SCULL_OK;
    return sc_fail(
        &context->host, SCULL_ERR_MEMORY,
        "out of memory: %s needs %.1f MiB in one piece, but the device '%s' allows %.1f; "
        "use a smaller batch or model",
        what, (double)bytes / 0x1p20, context->device->name,
        (double)context->facts.largest_buffer / 0x1p20);
}

scull_status sc_buffer_reserve(scull_context *context, sc_buffer *buffer, int64_t bytes,
                               int64_t kept, const char *what) {
    if (buffer->memory && bytes <= buffer->capacity) return SCULL_OK;
    SC_TRY(sc_check_buffer_size(context, bytes, what));
    int64_t doubled = kept ? sc_min(2 * buffer->capacity, context->facts.largest_buffer) : 1;
    sc_buffer grown = {.capacity = sc_max(bytes, doubled)};
    scull_status status =
        context->device->allocate(context->device_state, grown.capacity, &grown.memory);
    if (status == SCULL_ERR_MEMORY)
        sc_set_message(
            &context->host,
            "out of memory: %s needs %.1f MiB on the device '%s'; use a smaller batch or "
            "model",
            what, (double)grown.capacity / 0x1p20, context->device->name);
    if (status) return status;
    context->buffer_bytes += grown.capacity;
    context->most_buffer_bytes = sc_max(context->most_buffer_bytes, context->buffer_bytes);
    if (kept) status = copy_start(context, grown.memory, buffer->memory, kept);
    sc_buffer_free(context, status ? &grown : buffer);
    if (!status) *buffer = grown;
    return status;
}

void sc_buffer_free(scull_context *context, sc_buffer *buffer) {
    if (!buffer->memory) return;
    sc_wait_quietly(context);
    context->device->release(context->device_state, buffer->memory);
    context->releases++;
    context->buffer_bytes -= buffer->capacity;
    *buffer = (sc_buffer){0};
}

void sc_convert(const scull_operand *to_type, void *to, const scull_operand *from_type,
                const void *from) {
    uint64_t mode = sc_float_mode_enter();
    sc_copy_elements(to_type, to, from_type, from);
    sc_float_mode_leave(mode);
}

scull_status sc_upload(scull_context *context, const scull_operand *to_type, scull_memory to,
                       const scull_operand *from_type, const void *from) {
    const scull_device *device = context->device;
    int64_t bytes = sc_bytes(to_type);
    if (!bytes) return SCULL_OK;
    if (to_type->dtype == from_type->dtype && sc_is_dense(from_type))
        return device->upload(context->device_state, to, from, bytes);
    if (device->host_memory) SC_TRY(scull_wait(context));
    void *dense = device->host_memory ? (char *)to.buffer + to.offset
                                      : sc_alloc_raw(&context->host, (size_t)bytes, 1);
    if (!dense) return SCULL_ERR_MEMORY;
    sc_convert(to_type, dense, from_type, from);
    if (device->host_memory) return SCULL_OK;
    scull_status status = device->upload(context->device_state, to, dense, bytes);
    sc_free(&context->host, dense);
    return status;
}

scull_status sc_download(scull_context *context, const scull_operand *to_type, void *to,
                         const scull_operand *from_type, scull_memory from) {
    const scull_device *device = context->device;
    int64_t bytes = sc_bytes(from_type);
    if (!bytes) return SCULL_OK;
    if (to_type->dtype == from_type->dtype && sc_is_dense(to_type))
        return device->download(context->device_state, to, from, bytes);
    if (device->host_memory) {
        SC_TRY(scull_wait(context));
        sc_convert(to_type, to, from_type, (char *)from.buffer + from.offset);
        return SCULL_OK;
    }
    void *dense = sc_alloc_raw(&context->host, (size_t)bytes, 1);
    if (!dense) return SCULL_ERR_MEMORY;
    scull_status status = device->download(context->device_state, dense, from, bytes);
    if (!status) sc_convert(to_type, to, from_type, dense);
    sc_free(&context->host, dense);
    return status;
}
