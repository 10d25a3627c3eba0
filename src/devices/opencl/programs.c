/* programs.c: building and launching generated source. A module is a cl_program. */
#include "devices/opencl/opencl.h"

static void add_build_log(const sc_opencl *cl, const scull_host *host, cl_program program) {
    size_t size;
    if (clGetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size)) return;
    char *log = sc_alloc(host, size + 1, 1);
    if (log && !clGetProgramBuildInfo(program, cl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL))
        sc_set_message(host, "%s: %s", host->message, log);
    sc_free(host, log);
}

static scull_status finish(const sc_opencl *cl, const scull_host *host, cl_program program,
                           void **module) {
    scull_status status =
        SC_OPENCL_CALL(host, clBuildProgram, program, 1, &cl->id, cl->build_options, NULL, NULL);
    if (status) {
        add_build_log(cl, host, program);
        clReleaseProgram(program);
        return status;
    }
    *module = program;
    return SCULL_OK;
}

/* Without it there is only no cache. */
static sc_blob binary_of(const scull_host *host, cl_program program) {
    size_t size = 0;
    if (clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size)
        return (sc_blob){0};
    char *bytes = sc_alloc(host, size, 1);
    bool is_read =
        bytes && !clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL);
    return (sc_blob){bytes, is_read ? (int64_t)size : 0, false};
}

static scull_status build(void *device, const scull_host *host, const char *source, void **module,
                          sc_blob *binary) {
    const sc_opencl *cl = device;
    cl_int code;
    cl_program program = clCreateProgramWithSource(cl->context, 1, &source, NULL, &code);
    SC_TRY(sc_opencl_check(host, "clCreateProgramWithSource", code));
    SC_TRY(finish(cl, host, program, module));
    if (binary) *binary = binary_of(host, program);
    return SCULL_OK;
}

static scull_status load(void *device, const scull_host *host, const sc_blob *binary,
                         void **module) {
    const sc_opencl *cl = device;
    const unsigned char *bytes = (const unsigned char *)binary->data;
    size_t size = (size_t)binary->size;
    cl_int code;
    cl_program program =
        clCreateProgramWithBinary(cl->context, 1, &cl->id, &size, &bytes, NULL, &code);
    SC_TRY(sc_opencl_check(host, "clCreateProgramWithBinary", code));
    return finish(cl, host, program, module);
}

static scull_status find(void *device, void *module, const char *name, int32_t group_size,
                         void **function) {
    const sc_opencl *cl = device;
    const scull_host *host = cl->runner.host;
    cl_int code;
    size_t most;
    cl_kernel kernel = clCreateKernel(module, name, &code);
    SC_TRY(sc_opencl_check(host, "clCreateKernel", code));
    scull_status status = SC_OPENCL_CALL(host, clGetKernelWorkGroupInfo, kernel, cl->id,
                                         CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
    if (!status && most < (size_t)group_size)
        status = sc_fail(host, SCULL_ERR_DEVICE,
                         "opencl: a kernel was written for groups of %d, but the driver allows it "
                         "%zu; set SCULL_OPENCL_LIMITS=group=%zu",
                         (int)group_size, most, most);
    if (status)
        clReleaseKernel(kernel);
    else
        *function = kernel;
    return status;
}

static scull_status launch(void *device, const sc_grid *grid) {
    const sc_opencl *cl = device;
    const scull_host *host = cl->runner.host;
    SC_TRY(SC_OPENCL_CALL(host, clSetKernelArg, grid->function, 0, grid->table_bytes, grid->table));
    for (int32_t i = 0; i < grid->buffer_count; i++)
        SC_TRY(SC_OPENCL_CALL(host, clSetKernelArg, grid->function, 1 + i, sizeof(cl_mem),
                              &grid->buffers[i]));
    size_t group[] = {(size_t)grid->group_size, 1};
    size_t all[] = {(size_t)grid->groups * group[0], (size_t)grid->members};
    return SC_OPENCL_CALL(host, clEnqueueNDRangeKernel, cl->queues[SCULL_STREAM_COMPUTE],
                          grid->function, 2, NULL, all, group, 0, NULL, NULL);
}

static void release_function(void *device, void *function) {
    (void)device;
    clReleaseKernel(function);
}

static void release_module(void *device, void *module) {
    (void)device;
    clReleaseProgram(module);
}

const sc_driver sc_opencl_driver = {build, load, find, launch, release_function, release_module};
