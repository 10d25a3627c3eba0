/* context.h: what a context holds. */
#ifndef SC_CONTEXT_H
#define SC_CONTEXT_H

#include "runtime/plugins.h"

struct scull_context {
    scull_host host; /* first: see sc_host_of */
    char message[SC_MESSAGE_SIZE];
    const scull_device *device; /* NULL if it did not open */
    void *device_state;
    sc_found_device found;    /* holds `device` */
    scull_device_facts facts; /* with `largest_buffer` a multiple of `alignment` */
    int64_t releases;         /* of buffers, after which an address may come again as another's */
    int64_t buffer_bytes, most_buffer_bytes; /* in all of them: now, and at the peak */
    void *timing_events[2];
    int64_t threads; /* that its work on the host may take */

    void *fallback_state; /* the CPU, beside a device that may lack kernels; else NULL */
    bool forbids_fallback;
    uint64_t fallbacks_told; /* a bit for each of the CPU's kernels */
    struct sc_audit *audit;  /* during scull_check_device */

    struct sc_comm *comm; /* NULL for a context that works alone */

    void (*tracer)(void *user, const scull_kernel_event *event);
    void *tracer_user;
    struct sc_direct *direct; /* the direct calls' plans and scratch, from the first such call */
    void (*free_direct)(scull_context *context);
};

/* Device memory that can grow. Start as {0}. */
typedef struct sc_buffer {
    void *memory;
    int64_t capacity; /* bytes */
} sc_buffer;

/* Makes room for `bytes`, keeping the first `kept`. `what` names it in an error. */
scull_status sc_buffer_reserve(scull_context *context, sc_buffer *buffer, int64_t bytes,
                               int64_t kept, const char *what);
void sc_buffer_free(scull_context *context, sc_buffer *buffer);
/* An error if the device has no buffer so large. */
scull_status sc_check_buffer_size(scull_context *context, int64_t bytes, const char *what);

static inline bool sc_is_on_host(const scull_tensor *tensor) {
    return tensor->device_type == 0 || tensor->device_type == 1;
}
/* Whether the device's kernels can use a caller's tensor where it is. */
bool sc_is_on_device(const scull_context *context, const scull_tensor *tensor);

/* sc_copy_elements, in the library's floating-point mode. */
void sc_convert(const scull_operand *to_type, void *to, const scull_operand *from_type,
                const void *from);
/* Copy between dense device memory and the host's strided memory, converting types. */
scull_status sc_upload(scull_context *context, const scull_operand *to_type, scull_memory to,
                       const scull_operand *from_type, const void *from);
scull_status sc_download(scull_context *context, const scull_operand *to_type, void *to,
                         const scull_operand *from_type, scull_memory from);

/* Waits before something is released. A failure will show in the next call that can report it. */
void sc_wait_quietly(scull_context *context);
/* For a device with events: makes one, unless *event is one already. */
scull_status sc_need_event(scull_context *context, void **event);
void sc_event_free(scull_context *context, void **event);

/* An error unless the context has an open device. */
scull_status sc_need_device(scull_context *context);

/* Sets context->comm, if the options ask for replicas. */
scull_status sc_join_replicas(scull_context *context, const scull_options *options);
/* Once the device is found: chooses the threads and the card, where the user has not. */
void sc_take_share_of_machine(scull_context *context, scull_options *options);

#endif
