/* async_copy.h: copies that the host does not wait for, on a device with streams. Each kind holds
 * one copy at a time, in pinned memory. Start both as {0}. */
#ifndef SC_ASYNC_COPY_H
#define SC_ASYNC_COPY_H

#include "runtime/context.h"

static inline bool sc_has_streams(const scull_context *context) { return context->device->mark; }

typedef struct sc_pinned {
    void *memory;
    int64_t capacity; /* bytes */
    void *event;      /* follows the last copy to or from it */
    bool is_busy;     /* nobody has waited for that yet */
} sc_pinned;

/* The uploads of one input. Each goes to a buffer of its own while earlier kernels still run, and
 * then moves to the input's memory, whose address thus stays as recordings have it. */
typedef struct sc_upload_queue {
    sc_pinned pinned;
    sc_buffer staging;
    void *moved; /* an event: the staging buffer is free again */
    bool has_moved;
} sc_upload_queue;

/* As sc_upload, which it is on a device with no streams. */
scull_status sc_upload_async(scull_context *context, sc_upload_queue *queue,
                             const scull_operand *to_type, scull_memory to,
                             const scull_operand *from_type, const void *from);
void sc_upload_queue_free(scull_context *context, sc_upload_queue *queue);

/* Afterwards it has room, and no copy is using it. */
scull_status sc_pinned_claim(scull_context *context, sc_pinned *pinned, int64_t bytes);
/* After a claim, fetches the bytes as they will be after the launches so far. They are in
 * `pinned->memory` once sc_pinned_wait has returned. A device with no streams fetches them at once.
 */
scull_status sc_start_fetch(scull_context *context, sc_pinned *pinned, scull_memory from,
                            int64_t bytes);
scull_status sc_pinned_wait(scull_context *context, sc_pinned *pinned);
void sc_pinned_free(scull_context *context, sc_pinned *pinned);

#endif
