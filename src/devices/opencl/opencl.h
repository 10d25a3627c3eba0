/* opencl.h: the parts of the OpenCL device. It needs OpenCL 1.2, and a buffer is a cl_mem. */
#ifndef SC_OPENCL_H
#define SC_OPENCL_H

#include "devices/generate/runner.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

enum { SC_OPENCL_STREAMS = SCULL_STREAM_EXCHANGE + 1 };

typedef struct sc_opencl {
    sc_runner runner;
    cl_device_id id;
    cl_context context;
    cl_command_queue queues[SC_OPENCL_STREAMS];
    int32_t ordinal;
    int64_t largest_buffer, alignment; /* bytes */
    const char *build_options;
    bool has_multiplied; /* CLBlast then holds programs of this context */
    sc_text description, identity;
} sc_opencl;

/* Turns the status of an OpenCL call into ours, with a message. */
scull_status sc_opencl_check(const scull_host *host, const char *call, cl_int code);
/* For calls that return their status. */
#define SC_OPENCL_CALL(host, call, ...) sc_opencl_check(host, #call, call(__VA_ARGS__))

/* ---- discover.c */

scull_status sc_opencl_count(const scull_host *host, int32_t *count);
/* Sets the id and all that follows from the device's properties, for the host and the ordinal. */
scull_status sc_opencl_discover(sc_opencl *cl);

/* ---- programs.c */
extern const sc_driver sc_opencl_driver;

/* ---- matmul.c */
extern const scull_kernel_entry sc_opencl_matmul;
void sc_opencl_close_matmul(sc_opencl *cl);

#endif
