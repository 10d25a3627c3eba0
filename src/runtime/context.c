/* context.c: a context's life: opening its device, waiting for it, and closing it. */
#include "runtime/context.h"

#include "base/os.h"
#include "base/shape.h"
#include "comm/comm.h"
#include "devices/devices.h"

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
    sc_wait_quietly(context);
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

void sc_wait_quietly(scull_context *context) {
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
