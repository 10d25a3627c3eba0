/* context.c: opening a device, and moving data to and from it. */
#include "plan/context.h"

#include "base/os.h"
#include "base/shape.h"
#include "devices/devices.h"
#include "plan/collectives.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_THREADS = 1024 };

const char *scull_version(void) { return SCULL_VERSION; }

static scull_status learn_facts(scull_context *context) {
    enum { DLPACK_HOST = 1, DLPACK_EXTENSION = 12 };
    const scull_device *device = context->device;
    scull_device_facts *facts = &context->facts;
    *facts =
        (scull_device_facts){.size = sizeof *facts,
                             .largest_buffer = INT64_MAX,
                             .alignment = SC_ALIGNMENT,
                             .tensor_type = device->host_memory ? DLPACK_HOST : DLPACK_EXTENSION,
                             .tensor_id = context->found.ordinal,
                             .has_addresses = device->host_memory,
                             .card_identity = context->found.ordinal};
    if (device->get_facts) device->get_facts(context->device_state, facts);
    int64_t alignment = sc_max(facts->alignment, SC_ALIGNMENT);
    if (alignment & (alignment - 1) || facts->largest_buffer < alignment)
        return sc_fail(&context->host, SCULL_ERR_DEVICE,
                       "the device '%s' gives an alignment of %" PRId64
                       " and a largest buffer of %" PRId64
                       "; the first must be a power of two, and the second no less",
                       device->name, facts->alignment, facts->largest_buffer);
    facts->alignment = alignment;
    facts->largest_buffer -= facts->largest_buffer % alignment;
    return SCULL_OK;
}

static void close_device(scull_context *context) {
    if (!context->device) return;
    sc_settle(context);
    for (int i = 0; i < SC_COUNT(context->timing_events); i++)
        sc_event_free(context, &context->timing_events[i]);
    if (context->fallback_state) sc_cpu_device.close(context->fallback_state);
    context->device->close(context->device_state);
    context->device = NULL;
}

static scull_status open_device(scull_context *context, scull_options *options) {
    const scull_host *host = &context->host;
    if (!options->allocate != !options->release)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "options: give both `allocate` and `release`, or neither");
    if (options->threads < 0 || options->threads > MOST_THREADS)
        return sc_fail(host, SCULL_ERR_USAGE, "threads is %" PRId64 ", but must be from 1 to %d",
                       options->threads, MOST_THREADS);
    const scull_device *device = &context->found.table;
    SC_TRY(sc_find_device(host, options, &context->found));
    if (context->comm) sc_take_share_of_machine(context, options);
    context->threads = options->threads ? options->threads : sc_usable_cores();
    scull_status status =
        device->open(host, options, context->found.ordinal, &context->device_state);
    SC_TRY(sc_with_reason(host, status, "open", device->name));
    context->device = device;
    context->forbids_fallback = options->no_fallback;
    status = learn_facts(context);
    if (!status && device->kernels != sc_cpu_device.kernels &&
        device->kernels != sc_ref_device.kernels)
        status = sc_cpu_device.open(host, options, 0, &context->fallback_state);
    if (!status && context->comm)
        status = sc_comm_attach(context->comm, device, context->device_state,
                                context->found.ordinal, context->facts.card_identity);
    if (status) close_device(context);
    return status;
}

scull_status scull_open(const scull_options *options, scull_context **context) {
    if (!context) return SCULL_ERR_USAGE;
    char message[SC_MESSAGE_SIZE] = "";
    scull_options ours = {0};
    scull_host host = sc_host_from(&ours, message);
    scull_status status = sc_read_sized(&host, "scull_options", &ours, sizeof ours, options);
    host = sc_host_from(&ours, message);
    scull_context *made = *context = sc_alloc(&host, 1, sizeof *made);
    if (!made) return SCULL_ERR_MEMORY;
    made->host = sc_host_from(&ours, memcpy(made->message, message, sizeof message));
    if (!status) status = sc_join_replicas(made, &ours);
    sc_take_turn(made->comm, true);
    if (!status) status = open_device(made, &ours);
    sc_take_turn(made->comm, false);
    sc_comm_note_outcome(made->comm, status);
    return status;
}

void scull_close(scull_context *context) {
    if (!context) return;
    if (context->direct) context->free_direct(context);
    sc_comm_close(context->comm);
    close_device(context);
    sc_library_close(context->found.library);
    scull_host host = context->host;
    sc_free(&host, context);
}

const char *scull_error(const scull_context *context) {
    return context ? context->message : "out of memory";
}

const char *scull_device_description(const scull_context *context) {
    return context && context->device ? context->device->describe(context->device_state) : "";
}

void scull_trace(scull_context *context,
                 void (*report)(void *user, const scull_kernel_event *event), void *user) {
    if (!context) return;
    context->tracer = report;
    context->tracer_user = user;
}

scull_status scull_wait(scull_context *context) {
    SC_TRY(sc_need_device(context));
    return context->device->wait ? context->device->wait(context->device_state) : SCULL_OK;
}

scull_status scull_use_stream(scull_context *context, void *stream) {
    SC_TRY(sc_need_device(context));
    const scull_device *device = context->device;
    if (device->use_stream) return device->use_stream(context->device_state, stream);
    if (!stream) return SCULL_OK;
    return sc_fail(&context->host, SCULL_ERR_UNSUPPORTED,
                   "use_stream: the device '%s' takes no stream of the caller's; give NULL",
                   device->name);
}

void sc_settle(scull_context *context) {
    if (!context->device->wait) return;
    char message[SC_MESSAGE_SIZE]; /* of the failure that is being cleaned up after */
    memcpy(message, context->message, sizeof message);
    (void)context->device->wait(context->device_state);
    memcpy(context->message, message, sizeof message);
}

scull_status sc_need_event(scull_context *context, void **event) {
    void *made;
    if (*event) return SCULL_OK;
    SC_TRY(context->device->new_event(context->device_state, &made));
    *event = made;
    return SCULL_OK;
}

void sc_event_free(scull_context *context, void **event) {
    if (*event) context->device->release_event(context->device_state, *event);
    *event = NULL;
}

scull_status sc_need_device(scull_context *context) {
    if (!context) return SCULL_ERR_MEMORY;
    if (context->device) return SCULL_OK;
    return sc_fail(&context->host, SCULL_ERR_DEVICE,
                   "this context has no device, since scull_open failed; close it");
}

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
    sc_settle(context);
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
