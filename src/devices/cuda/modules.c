/* modules.c: compiling generated source with NVRTC, and launching it. A binary is a cubin. */
#include "devices/cuda/cuda.h"

#include <stdio.h>

static scull_status check(const sc_cuda *cuda, const scull_host *host, const char *call, int code) {
    if (!code) return SCULL_OK;
    return sc_fail(host, code == NVRTC_ERROR_OUT_OF_MEMORY ? SCULL_ERR_MEMORY : SCULL_ERR_DEVICE,
                   "cuda: %s failed: %s", call, cuda->nvrtc.nvrtcGetErrorString(code));
}
#define NVRTC(cuda, host, call, ...) check(cuda, host, #call, (cuda)->nvrtc.call(__VA_ARGS__))

static void add_log(const sc_cuda *cuda, const scull_host *host, void *program) {
    size_t size;
    if (cuda->nvrtc.nvrtcGetProgramLogSize(program, &size)) return;
    char *log = sc_alloc(host, size + 1, 1);
    if (log && !cuda->nvrtc.nvrtcGetProgramLog(program, log))
        sc_set_message(host, "%s: %s", host->message, log);
    sc_free(host, log);
}

static scull_status compile(const sc_cuda *cuda, const scull_host *host, void *program,
                            sc_blob *cubin) {
    char architecture[48];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d", cuda->architecture);
    const char *options[] = {architecture, "--fmad=false"};
    scull_status status =
        NVRTC(cuda, host, nvrtcCompileProgram, program, SC_COUNT(options), options);
    if (status) {
        add_log(cuda, host, program);
        return status;
    }
    size_t size;
    SC_TRY(NVRTC(cuda, host, nvrtcGetCUBINSize, program, &size));
    char *bytes = sc_alloc_raw(host, size, 1);
    *cubin = (sc_blob){bytes, (int64_t)size, false};
    return bytes ? NVRTC(cuda, host, nvrtcGetCUBIN, program, bytes) : SCULL_ERR_MEMORY;
}

static scull_status build(void *device, const scull_host *host, const char *source, void **module,
                          sc_blob *binary) {
    const sc_cuda *cuda = device;
    void *program;
    sc_blob cubin = {0};
    SC_TRY(NVRTC(cuda, host, nvrtcCreateProgram, &program, source, "scull.cu", 0, NULL, NULL));
    scull_status status = compile(cuda, host, program, &cubin);
    (void)cuda->nvrtc.nvrtcDestroyProgram(&program);
    if (!status) status = SC_DRIVER_FOR(cuda, host, cuModuleLoadData, module, cubin.data);
    if (!status && binary)
        *binary = cubin;
    else
        sc_blob_free(host, &cubin);
    return status;
}

/* From a copy, since the cache's file does not align it. */
static scull_status load(void *device, const scull_host *host, const sc_blob *binary,
                         void **module) {
    const sc_cuda *cuda = device;
    void *cubin = sc_alloc_raw(host, (size_t)binary->size, 1);
    if (!cubin) return SCULL_ERR_MEMORY;
    memcpy(cubin, binary->data, (size_t)binary->size);
    scull_status status = SC_DRIVER_FOR(cuda, host, cuModuleLoadData, module, cubin);
    sc_free(host, cubin);
    return status;
}

static scull_status find(void *device, void *module, const char *name, int32_t group_size,
                         void **function) {
    (void)group_size; /* the source has it as its launch bound */
    return SC_DRIVER(device, cuModuleGetFunction, function, module, name);
}

/* From Hopper on a kernel may start while the one before it ends, since its source waits. */
static scull_status launch(void *device, const sc_grid *grid) {
    enum { FIRST_TO_CAPTURE_IT = 12030 };
    const sc_cuda *cuda = device;
    void *table = (void *)grid->table;
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    bool starts_early =
        cuda->architecture >= SC_HOPPER && cuda->driver_version >= FIRST_TO_CAPTURE_IT;
    CUlaunchConfig config = {(unsigned)grid->groups,
                             (unsigned)grid->members,
                             1,
                             (unsigned)grid->group_size,
                             1,
                             1,
                             .hStream = cuda->streams[SCULL_STREAM_COMPUTE],
                             .attrs = &early,
                             .numAttrs = starts_early};
    return SC_DRIVER(cuda, cuLaunchKernelEx, &config, grid->function, &table, NULL);
}

/* It goes with its module. */
static void release_function(void *device, void *function) { (void)device, (void)function; }

static void release_module(void *device, void *module) {
    const sc_cuda *cuda = device;
    SC_RELEASE(cuda, cuda->driver.cuStreamSynchronize(cuda->streams[SCULL_STREAM_COMPUTE]));
    SC_RELEASE(cuda, cuda->driver.cuModuleUnload(module));
}

const sc_driver sc_cuda_driver = {build, load, find, launch, release_function, release_module};
