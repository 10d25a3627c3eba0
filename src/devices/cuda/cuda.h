/* cuda.h: what the parts of the CUDA device share. A buffer is a CUdeviceptr.
 *
 * It works in the card's primary context, which is current only during a call to one of NVIDIA's
 * libraries. Releases have no one to report to, so theirs are the only statuses dropped. */
#ifndef SC_CUDA_H
#define SC_CUDA_H

#include "base/dtype.h"
#include "base/shape.h"
#include "devices/cuda/libraries.h"
#include "devices/generate/runner.h"

enum {
    SC_CUDA_STREAMS = SCULL_STREAM_EXCHANGE + 1,
    SC_CUDA_ALIGNMENT = 256, /* of buffers, and of what the libraries get as their workspace */
    SC_TILE_ALIGNMENT = 16   /* bytes: what tensor cores need of addresses and strides */
};

enum { SC_TURING = 75, SC_AMPERE = 80, SC_HOPPER = 90 };

/* The nodes that end each part of a recording. Part i's lie between ends[i] and ends[i + 1]. */
typedef struct sc_graph_parts {
    void **nodes;
    int64_t *ends;
    int64_t count, node_capacity, end_capacity;
} sc_graph_parts;

typedef struct sc_cuda {
    sc_runner runner;
    sc_driver_api driver;
    sc_nvrtc_api nvrtc;
    int card, architecture; /* 90 for compute capability 9.0 */
    int driver_version;     /* 12040 for CUDA 12.4 */
    int64_t bus_address;
    bool allows_tf32;
    void *context;
    char description[192], identity[256];

    void *own_streams[SC_CUDA_STREAMS];
    void *streams[SC_CUDA_STREAMS]; /* in use: the compute stream may be the caller's */
    void *set_aside;                /* the compute stream, during a recording */
    void *handover;                 /* an event, for a change of the compute stream */
    sc_stages small_upload;
    sc_graph_parts parts; /* during a recording */

    /* Each handle is made when a kernel first needs it. */
    sc_cublaslt_api cublaslt;
    void *cublaslt_handle;
    sc_cudnn_api cudnn;
    void *cudnn_handle, *cudnn_stream;
    struct sc_dnn_plan *dnn_plans; /* a list */
    bool has_told_of_engines;
} sc_cuda;

static inline CUdeviceptr sc_device_address(scull_memory memory) {
    return (uintptr_t)memory.buffer + (CUdeviceptr)memory.offset;
}
static inline void *sc_device_pointer(scull_memory memory) {
    return (char *)memory.buffer + memory.offset;
}

/* ---- device.c */

/* Turns the driver's status into ours, with a message. */
scull_status sc_driver_check(const sc_driver_api *driver, const scull_host *host, const char *call,
                             int code);

/* Whether the card's tensor cores can multiply that type. */
bool sc_cuda_can_multiply(const sc_cuda *cuda, scull_dtype dtype);
/* The same, as an error that names the remedy. */
scull_status sc_cuda_need_type(const sc_cuda *cuda, scull_dtype dtype);
/* Whether its images are NCHW, and not NHWC. */
bool sc_cuda_has_channels_first(const sc_cuda *cuda, scull_dtype dtype);

/* Makes the context current. `sc_cuda_leave` restores the one before, and passes `status` on. */
scull_status sc_cuda_enter(const sc_cuda *cuda, const scull_host *host);
scull_status sc_cuda_leave(const sc_cuda *cuda, const scull_host *host, scull_status status);
#define SC_IN_CONTEXT(cuda, host, work)                                                            \
    (sc_cuda_enter(cuda, host) ? SCULL_ERR_DEVICE : sc_cuda_leave(cuda, host, work))

/* A call to the driver, in the context. The first form is for a thread with a host of its own. */
#define SC_DRIVER_FOR(cuda, host, call, ...)                                                       \
    SC_IN_CONTEXT(cuda, host,                                                                      \
                  sc_driver_check(&(cuda)->driver, host, #call, (cuda)->driver.call(__VA_ARGS__)))
#define SC_DRIVER(cuda, ...)                                                                       \
    SC_DRIVER_FOR((const sc_cuda *)(cuda), ((const sc_runner *)(cuda))->host, __VA_ARGS__)

/* Makes a call whose failure cannot be reported, and keeps the message of an earlier one. */
#define SC_RELEASE(cuda, call)                                                                     \
    do {                                                                                           \
        if ((cuda)->driver.cuCtxPushCurrent_v2((cuda)->context)) break;                            \
        (void)(call);                                                                              \
        (void)(cuda)->driver.cuCtxPopCurrent_v2(&(void *){NULL});                                  \
    } while (0)

/* ---- The entries of scull_device, in memory.c, streams.c and recordings.c */

scull_status sc_cuda_allocate(void *device, int64_t bytes, void **buffer);
void sc_cuda_release(void *device, void *buffer);
scull_status sc_cuda_allocate_pinned(void *device, int64_t bytes, void **memory);
void sc_cuda_release_pinned(void *device, void *memory);
scull_status sc_cuda_upload(void *device, scull_memory to, const void *from, int64_t bytes);
scull_status sc_cuda_download(void *device, void *to, scull_memory from, int64_t bytes);
scull_status sc_cuda_copy(void *device, scull_memory to, scull_memory from, int64_t bytes);
scull_status sc_cuda_start_upload(void *device, scull_stream stream, scull_memory to,
                                  const void *from, int64_t bytes);
scull_status sc_cuda_start_download(void *device, scull_stream stream, void *to, scull_memory from,
                                    int64_t bytes);

scull_status sc_cuda_wait(void *device);
scull_status sc_cuda_new_event(void *device, void **event);
void sc_cuda_release_event(void *device, void *event);
scull_status sc_cuda_mark(void *device, scull_stream stream, void *event);
scull_status sc_cuda_stream_wait(void *device, scull_stream stream, void *event);
scull_status sc_cuda_host_wait(void *device, void *event);
scull_status sc_cuda_has_finished(void *device, void *event, bool *finished);
scull_status sc_cuda_seconds_between(void *device, void *earlier, void *later, double *seconds);
scull_status sc_cuda_use_stream(void *device, void *stream);

scull_status sc_cuda_begin_recording(void *device);
scull_status sc_cuda_begin_part(void *device, int64_t count, const int64_t *earlier);
scull_status sc_cuda_end_recording(void *device, void **recording);
scull_status sc_cuda_replay(void *device, void *recording);
void sc_cuda_release_recording(void *device, void *recording);

/* An error if the caller is capturing the compute stream, since `action` would spoil its graph. */
scull_status sc_cuda_need_no_capture(const sc_cuda *cuda, const char *action);

/* ---- modules.c */
extern const sc_driver sc_cuda_driver;

/* ---- matmul.c, conv.c and attention.c */
extern const scull_kernel_entry sc_cuda_matmuls[3], sc_cuda_convolutions[3], sc_cuda_attentions[4];

/* ---- dnn_plans.c */
void sc_cuda_close_cudnn(sc_cuda *cuda);

#endif
