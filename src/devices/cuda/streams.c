/* streams.c: streams and events. */
#include "devices/cuda/cuda.h"

enum { COMPUTE = SCULL_STREAM_COMPUTE };

/* The legacy stream counts as captured while any stream that it waits for is. */
static scull_status ask_of_capture(const sc_cuda *cuda, void *stream, bool *answer) {
    int state = 0, code = cuda->driver.cuStreamIsCapturing(stream, &state);
    *answer = code || state;
    if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return SCULL_OK;
    return sc_driver_check(&cuda->driver, cuda->runner.host, "cuStreamIsCapturing", code);
}

static scull_status is_captured(const sc_cuda *cuda, void *stream, bool *answer) {
    *answer = false;
    if (stream == cuda->own_streams[COMPUTE]) return SCULL_OK;
    return SC_IN_CONTEXT(cuda, cuda->runner.host, ask_of_capture(cuda, stream, answer));
}

scull_status sc_cuda_need_no_capture(const sc_cuda *cuda, const char *action) {
    bool captured;
    SC_TRY(is_captured(cuda, cuda->streams[COMPUTE], &captured));
    if (!captured) return SCULL_OK;
    return sc_fail(cuda->runner.host, SCULL_ERR_USAGE,
                   "cuda: the call must %s, which cannot be done while its stream is captured; "
                   "make it before the capture",
                   action);
}

scull_status sc_cuda_wait(void *device) {
    const sc_cuda *cuda = device;
    SC_TRY(sc_cuda_need_no_capture(cuda, "wait for the card"));
    for (int i = 0; i < SC_CUDA_STREAMS; i++)
        SC_TRY(SC_DRIVER(cuda, cuStreamSynchronize, cuda->streams[i]));
    return SCULL_OK;
}

/* A capture may depend on nothing outside it, so its order is up to whoever launches the graph. */
scull_status sc_cuda_use_stream(void *device, void *stream) {
    sc_cuda *cuda = device;
    bool old_is_captured, new_is_captured;
    if (!stream) stream = cuda->own_streams[COMPUTE];
    if (stream == cuda->streams[COMPUTE]) return SCULL_OK;
    SC_TRY(is_captured(cuda, cuda->streams[COMPUTE], &old_is_captured));
    SC_TRY(is_captured(cuda, stream, &new_is_captured));
    if (!old_is_captured && !new_is_captured) {
        SC_TRY(sc_cuda_mark(cuda, SCULL_STREAM_COMPUTE, cuda->handover));
        SC_TRY(SC_DRIVER(cuda, cuStreamWaitEvent, stream, cuda->handover, 0));
    }
    cuda->streams[COMPUTE] = stream;
    return SCULL_OK;
}

/* ---- Events ---- */

scull_status sc_cuda_new_event(void *device, void **event) {
    return SC_DRIVER(device, cuEventCreate, event, 0);
}

void sc_cuda_release_event(void *device, void *event) {
    const sc_cuda *cuda = device;
    SC_RELEASE(cuda, cuda->driver.cuEventDestroy_v2(event));
}

scull_status sc_cuda_mark(void *device, scull_stream stream, void *event) {
    return SC_DRIVER(device, cuEventRecord, event, ((const sc_cuda *)device)->streams[stream]);
}

scull_status sc_cuda_stream_wait(void *device, scull_stream stream, void *event) {
    const sc_cuda *cuda = device;
    return SC_DRIVER(cuda, cuStreamWaitEvent, cuda->streams[stream], event, 0);
}

scull_status sc_cuda_host_wait(void *device, void *event) {
    return SC_DRIVER(device, cuEventSynchronize, event);
}

static scull_status query(const sc_cuda *cuda, void *event, bool *finished) {
    int code = cuda->driver.cuEventQuery(event);
    *finished = !code;
    if (code == CUDA_ERROR_NOT_READY) return SCULL_OK;
    return sc_driver_check(&cuda->driver, cuda->runner.host, "cuEventQuery", code);
}

scull_status sc_cuda_has_finished(void *device, void *event, bool *finished) {
    const sc_cuda *cuda = device;
    return SC_IN_CONTEXT(cuda, cuda->runner.host, query(cuda, event, finished));
}

scull_status sc_cuda_seconds_between(void *device, void *earlier, void *later, double *seconds) {
    float ms = 0;
    SC_TRY(SC_DRIVER(device, cuEventElapsedTime, &ms, earlier, later));
    *seconds = 1e-3 * ms;
    return SCULL_OK;
}
