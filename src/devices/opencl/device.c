/* device.c: the OpenCL plug-in's table: its context, memory, streams and events. Each stream is an
 * in-order queue. Releases have no one to report to, so theirs are the only statuses dropped. */
#include "devices/generate/cache.h"
#include "devices/opencl/opencl.h"

enum { DLPACK_OPENCL = 4, MODULE_SIZE = 256 };

#define CALL(cl, ...) SC_OPENCL_CALL(((const sc_opencl *)(cl))->runner.host, __VA_ARGS__)

static cl_command_queue queue_of(void *device, scull_stream stream) {
    return ((const sc_opencl *)device)->queues[stream];
}

static scull_status wait_for_all(void *device) {
    for (int i = 0; i < SC_OPENCL_STREAMS; i++) SC_TRY(CALL(device, clFinish, queue_of(device, i)));
    return SCULL_OK;
}

static void close_device(void *device) {
    sc_opencl *cl = device;
    for (int i = 0; i < SC_OPENCL_STREAMS && cl->queues[i]; i++) {
        clFinish(cl->queues[i]);
        clReleaseCommandQueue(cl->queues[i]);
    }
    sc_opencl_close_matmul(cl);
    sc_runner_close(&cl->runner);
    if (cl->context) clReleaseContext(cl->context);
    sc_text_clear(&cl->description);
    sc_text_clear(&cl->identity);
    sc_free(cl->runner.host, cl);
}

static scull_status start(sc_opencl *cl) {
    const scull_host *host = cl->runner.host;
    SC_TRY(sc_opencl_discover(cl));
    cl_platform_id platform;
    SC_TRY(CALL(cl, clGetDeviceInfo, cl->id, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int code;
    cl->context = clCreateContext(properties, 1, &cl->id, NULL, NULL, &code);
    SC_TRY(sc_opencl_check(host, "clCreateContext", code));
    for (int i = 0; i < SC_OPENCL_STREAMS; i++) {
        cl->queues[i] = clCreateCommandQueue(cl->context, cl->id, CL_QUEUE_PROFILING_ENABLE, &code);
        SC_TRY(sc_opencl_check(host, "clCreateCommandQueue", code));
    }
    return SCULL_OK;
}

static scull_status open_device(const scull_host *host, const scull_options *options,
                                int32_t ordinal, void **device) {
    sc_opencl *cl = sc_alloc(host, 1, sizeof *cl);
    if (!cl) return SCULL_ERR_MEMORY;
    /* Drivers take long to start on a source, and most compile one at a time. */
    cl->runner = (sc_runner){
        .host = host, .driver = &sc_opencl_driver, .threads = 1, .module_size = MODULE_SIZE};
    cl->ordinal = ordinal;
    cl->description.host = cl->identity.host = host;
    cl->runner.cache_folder = sc_cache_folder(options, "opencl");
    scull_status status = start(cl);
    if (status)
        close_device(cl);
    else
        *device = cl;
    return status;
}

static const char *describe(void *device) { return ((sc_opencl *)device)->description.chars; }

static void get_facts(void *device, scull_device_facts *facts) {
    const sc_opencl *cl = device;
    facts->largest_buffer = cl->largest_buffer;
    facts->alignment = cl->alignment;
    facts->tensor_type = DLPACK_OPENCL;
}

/* ---- Memory ---- */

static scull_status allocate(void *device, int64_t bytes, void **buffer) {
    const sc_opencl *cl = device;
    cl_int code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (bytes <= cl->largest_buffer)
        *buffer = clCreateBuffer(cl->context, CL_MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    return sc_opencl_check(cl->runner.host, "clCreateBuffer", code);
}

static void release(void *device, void *buffer) {
    (void)device;
    clReleaseMemObject(buffer);
}

static scull_status write_buffer(void *device, scull_stream stream, cl_bool blocks, scull_memory to,
                                 const void *from, int64_t bytes) {
    return CALL(device, clEnqueueWriteBuffer, queue_of(device, stream), to.buffer, blocks,
                (size_t)to.offset, (size_t)bytes, from, 0, NULL, NULL);
}

static scull_status read_buffer(void *device, scull_stream stream, cl_bool blocks, void *to,
                                scull_memory from, int64_t bytes) {
    return CALL(device, clEnqueueReadBuffer, queue_of(device, stream), from.buffer, blocks,
                (size_t)from.offset, (size_t)bytes, to, 0, NULL, NULL);
}

static scull_status upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    return write_buffer(device, SCULL_STREAM_COMPUTE, CL_TRUE, to, from, bytes);
}

static scull_status download(void *device, void *to, scull_memory from, int64_t bytes) {
    return read_buffer(device, SCULL_STREAM_COMPUTE, CL_TRUE, to, from, bytes);
}

static scull_status start_upload(void *device, scull_stream stream, scull_memory to,
                                 const void *from, int64_t bytes) {
    return write_buffer(device, stream, CL_FALSE, to, from, bytes);
}

static scull_status start_download(void *device, scull_stream stream, void *to, scull_memory from,
                                   int64_t bytes) {
    return read_buffer(device, stream, CL_FALSE, to, from, bytes);
}

static scull_status copy(void *device, scull_memory to, scull_memory from, int64_t bytes) {
    return CALL(device, clEnqueueCopyBuffer, queue_of(device, SCULL_STREAM_COMPUTE), from.buffer,
                to.buffer, (size_t)from.offset, (size_t)to.offset, (size_t)bytes, 0, NULL, NULL);
}

/* ---- Events. OpenCL's happen once, so ours holds the latest of them. ---- */

static scull_status new_event(void *device, void **event) {
    *event = sc_alloc(((sc_runner *)device)->host, 1, sizeof(cl_event));
    return *event ? SCULL_OK : SCULL_ERR_MEMORY;
}

static void release_event(void *device, void *event) {
    if (*(cl_event *)event) clReleaseEvent(*(cl_event *)event);
    sc_free(((sc_runner *)device)->host, event);
}

/* Another queue may wait for an event only once its own has been flushed. */
static scull_status mark(void *device, scull_stream stream, void *event) {
    cl_event *latest = event, made;
    SC_TRY(CALL(device, clEnqueueMarkerWithWaitList, queue_of(device, stream), 0, NULL, &made));
    if (*latest) clReleaseEvent(*latest);
    *latest = made;
    return CALL(device, clFlush, queue_of(device, stream));
}

static scull_status stream_wait(void *device, scull_stream stream, void *event) {
    return CALL(device, clEnqueueBarrierWithWaitList, queue_of(device, stream), 1, event, NULL);
}

static scull_status host_wait(void *device, void *event) {
    return CALL(device, clWaitForEvents, 1, event);
}

static scull_status has_finished(void *device, void *event, bool *answer) {
    cl_int state; /* negative after a failure */
    SC_TRY(CALL(device, clGetEventInfo, *(cl_event *)event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                sizeof state, &state, NULL));
    *answer = state == CL_COMPLETE;
    return sc_opencl_check(((sc_runner *)device)->host, "earlier work", state < 0 ? state : 0);
}

static scull_status seconds_between(void *device, void *earlier, void *later, double *seconds) {
    cl_event *events[] = {earlier, later};
    cl_ulong nanoseconds[2];
    for (int i = 0; i < 2; i++)
        SC_TRY(CALL(device, clGetEventProfilingInfo, *events[i], CL_PROFILING_COMMAND_END,
                    sizeof *nanoseconds, &nanoseconds[i], NULL));
    *seconds = (double)(int64_t)(nanoseconds[1] - nanoseconds[0]) * 1e-9;
    return SCULL_OK;
}

static void *native_stream(void *device, scull_stream stream) { return queue_of(device, stream); }

const scull_device *scull_plugin(void) {
    static const scull_kernel_entry *const kernels[] = {SC_GENERATED_ENTRIES, &sc_opencl_matmul,
                                                        NULL};
    static const scull_device device = {.size = sizeof device,
                                        .version = SCULL_DEVICE_VERSION,
                                        .name = "opencl",
                                        .kernels = kernels,
                                        .open = open_device,
                                        .close = close_device,
                                        .describe = describe,
                                        .allocate = allocate,
                                        .release = release,
                                        .upload = upload,
                                        .download = download,
                                        .wait = wait_for_all,
                                        .count = sc_opencl_count,
                                        .get_facts = get_facts,
                                        .compile = sc_runner_compile,
                                        .copy = copy,
                                        .start_upload = start_upload,
                                        .start_download = start_download,
                                        .new_event = new_event,
                                        .release_event = release_event,
                                        .mark = mark,
                                        .stream_wait = stream_wait,
                                        .host_wait = host_wait,
                                        .has_finished = has_finished,
                                        .seconds_between = seconds_between,
                                        .native_stream = native_stream};
    return &device;
}
