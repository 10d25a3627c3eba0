/* lazy_device.h: a device that takes every liberty that device.h allows. Its memory is its own and
 * starts as NaN. Work waits in its stream until something forces it, or runs ahead of the other
 * streams. It computes with the CPU's kernels, so a right use of it gives the CPU's bits. */
#ifndef TEST_LAZY_DEVICE_H
#define TEST_LAZY_DEVICE_H

#include <scull/device.h>

/* The ordinal, as in "lazy:1", says which streams run as soon as they may. */
enum { ALL_LATE, TRANSFERS_EARLY, KERNELS_EARLY, AT_RANDOM, TEMPERS };

typedef struct lazy_device {
    /* Settings */
    const char *lacks;      /* ops, such as "matmul|gather" */
    bool declines_halves;   /* any kernel with a 16-bit operand */
    bool declines_strides;  /* anchors with an input that is not dense */
    int64_t largest_buffer; /* or 0 */
    long failing_call;      /* counting from 1; or 0 */
    bool ignores_waits[3];  /* of each stream, to show that a missing one would be seen */
    bool ignores_host_waits;

    /* What it has seen */
    long calls, live; /* that can fail; things made and not released */
    long launches, replays, recordings, stalls, transfers, buffers;
    long bytes_up, bytes_down;
    const char *broken_rule; /* the first of device.h's that its caller broke */
    void *callers_stream;
} lazy_device;

extern lazy_device lazy;
/* For the present settings. Each call overwrites the last one's. */
const scull_device *lazy_table(void);

#endif
