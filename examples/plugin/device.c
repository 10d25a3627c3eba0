/* device.c: opening the device, its memory, and the table that Scull loads. In a port, each of
 * these functions becomes a call or two of the vendor's runtime. */
#include "example.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static scull_status open_device(const scull_host *host, const scull_options *options,
                                int32_t ordinal, void **device) {
    (void)options, (void)ordinal;
    example_device *d = host->allocate(host->user, sizeof *d, 64);
    if (!d) {
        snprintf(host->message, host->message_size, "example: out of memory");
        return SCULL_ERR_MEMORY;
    }
    *d = (example_device){.host = host};
    *device = d;
    return SCULL_OK;
}

/* The counts show which kernels a run has reached. */
static void close_device(void *device) {
    example_device *d = device;
    for (int row = 0; row < KERNEL_COUNT && d->host->notice; row++) {
        char text[96];
        snprintf(text, sizeof text, "example: %" PRId64 " launches of %s in %s", d->launches[row],
                 example_kernels[row]->op,
                 example_kernels[row]->dtype == SCULL_F16 ? "f16" : "f32");
        if (d->launches[row]) d->host->notice(d->host->user, text);
    }
    d->host->release(d->host->user, d);
}

static const char *describe(void *device) {
    (void)device;
    return "the example plug-in, with SGD and dropout";
}

static void release(void *device, void *buffer) {
    (void)device;
    free(((example_buffer *)buffer)->bytes);
    free(buffer);
}

static scull_status allocate(void *device, int64_t bytes, void **buffer) {
    example_buffer *made = malloc(sizeof *made);
    if (!made) return SCULL_ERR_MEMORY;
    made->bytes = malloc((size_t)bytes);
    if (!made->bytes) {
        release(device, made);
        return SCULL_ERR_MEMORY;
    }
    *buffer = made;
    return SCULL_OK;
}

static scull_status upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    (void)device;
    memcpy(example_address(to), from, (size_t)bytes);
    return SCULL_OK;
}

static scull_status download(void *device, void *to, scull_memory from, int64_t bytes) {
    (void)device;
    memcpy(to, example_address(from), (size_t)bytes);
    return SCULL_OK;
}

/* Its launches finish before they return, so it needs no `wait`, streams or events. */
const scull_device *scull_plugin(void) {
    static const scull_device table = {.size = sizeof table,
                                       .version = SCULL_DEVICE_VERSION,
                                       .name = "example",
                                       .kernels = example_kernels,
                                       .open = open_device,
                                       .close = close_device,
                                       .describe = describe,
                                       .allocate = allocate,
                                       .release = release,
                                       .upload = upload,
                                       .download = download};
    return &table;
}
