/* example.h: a device to start a port from. Its "card" is a heap that only it can address. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <scull/device.h>

enum { KERNEL_COUNT = 5 };

typedef struct example_device {
    const scull_host *host;
    int64_t launches[KERNEL_COUNT]; /* of each row of example_kernels */
} example_device;

/* Scull holds this as a buffer, and never looks inside. */
typedef struct example_buffer {
    char *bytes;
} example_buffer;

static inline void *example_address(scull_memory memory) {
    return ((example_buffer *)memory.buffer)->bytes + memory.offset;
}

extern const scull_kernel_entry *const example_kernels[KERNEL_COUNT + 1];

#endif
