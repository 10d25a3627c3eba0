#include "runtime/async_copy.h"

#include "base/os.h"
#include "base/shape.h"

void sc_pinned_free(scull_context *context, sc_pinned *pinned) {
    if (pinned->memory) sc_wait_quietly(context);
    if (pinned->memory && context->device->release_pinned)
        context->device->release_pinned(context->device_state, pinned->memory);
    else
        sc_free(&context->host, pinned->memory);
    sc_event_free(context, &pinned->event);
    *pinned = (sc_pinned){0};
}

scull_status sc_pinned_wait(scull_context *context, sc_pinned *pinned) {
    if (pinned->is_busy) SC_TRY(context->device->host_wait(context->device_state, pinned->event));
    pinned->is_busy = false;
    return SCULL_OK;
}

static scull_status allocate_pinned(scull_context *context, int64_t bytes, void **memory) {
    if (!context->device->allocate_pinned) {
        *memory = sc_alloc_raw(&context->host, (size_t)bytes, 1);
        return *memory ? SCULL_OK : SCULL_ERR_MEMORY;
    }
    scull_status status = context->device->allocate_pinned(context->device_state, bytes, memory);
    if (status != SCULL_ERR_MEMORY) return status;
    return sc_fail(
        &context->host, status,
        "out of memory: the device '%s' cannot pin %.1f MiB of the host's; use a smaller "
        "batch",
        context->device->name, (double)bytes / 0x1p20);
}

scull_status sc_pinned_claim(scull_context *context, sc_pinned *pinned, int64_t bytes) {
    if (bytes > pinned->capacity) {
        void *memory;
        sc_pinned_free(context, pinned);
        SC_TRY(allocate_pinned(context, bytes, &memory));
        *pinned = (sc_pinned){.memory = memory, .capacity = bytes};
    }
    if (sc_has_streams(context)) SC_TRY(sc_need_event(context, &pinned->event));
    return sc_pinned_wait(context, pinned);
}

/* After a failure a copy may be under way with no event behind it, so all is waited for. */
static scull_status mark_after(scull_context *context, scull_status started, scull_stream stream,
                               void *event, bool *is_marked) {
    scull_status status =
        started ? started : context->device->mark(context->device_state, stream, event);
    *is_marked = !status;
    if (status) sc_wait_quietly(context);
    return status;
}

scull_status sc_upload_async(scull_context *context, sc_upload_queue *queue,
                             const scull_operand *to_type, scull_memory to,
                             const scull_operand *from_type, const void *from) {
    const scull_device *device = context->device;
    void *state = context->device_state;
    sc_pinned *pinned = &queue->pinned;
    int64_t bytes = sc_bytes(to_type);
    if (!bytes || !sc_has_streams(context)) return sc_upload(context, to_type, to, from_type, from);
    SC_TRY(sc_pinned_claim(context, pinned, bytes));
    SC_TRY(sc_buffer_reserve(context, &queue->staging, bytes, 0, "an input"));
    SC_TRY(sc_need_event(context, &queue->moved));
    sc_convert(to_type, pinned->memory, from_type, from);

    scull_memory staging = {queue->staging.memory, 0};
    if (queue->has_moved) SC_TRY(device->stream_wait(state, SCULL_STREAM_TRANSFER, queue->moved));
    scull_status started =
        device->start_upload(state, SCULL_STREAM_TRANSFER, staging, pinned->memory, bytes);
    SC_TRY(mark_after(context, started, SCULL_STREAM_TRANSFER, pinned->event, &pinned->is_busy));
    SC_TRY(device->stream_wait(state, SCULL_STREAM_COMPUTE, pinned->event));
    return mark_after(context, device->copy(state, to, staging, bytes), SCULL_STREAM_COMPUTE,
                      queue->moved, &queue->has_moved);
}

void sc_upload_queue_free(scull_context *context, sc_upload_queue *queue) {
    sc_pinned_free(context, &queue->pinned);
    sc_buffer_free(context, &queue->staging);
    sc_event_free(context, &queue->moved);
}

scull_status sc_start_fetch(scull_context *context, sc_pinned *pinned, scull_memory from,
                            int64_t bytes) {
    const scull_device *device = context->device;
    void *state = context->device_state;
    if (!sc_has_streams(context)) return device->download(state, pinned->memory, from, bytes);
    scull_status started =
        device->start_download(state, SCULL_STREAM_COMPUTE, pinned->memory, from, bytes);
    return mark_after(context, started, SCULL_STREAM_COMPUTE, pinned->event, &pinned->is_busy);
}
