/* device.c: the CUDA device's table, and finding, opening and closing a card. */
#include "base/os.h"
#include "devices/cuda/cuda.h"
#include "devices/devices.h"
#include "devices/generate/cache.h"

#include <stdio.h>

enum { DLPACK_CUDA = 2, OLDEST_DRIVER = 12000, GROUP_SIZE = 256 };

scull_status sc_driver_check(const sc_driver_api *driver, const scull_host *host, const char *call,
                             int code) {
    const char *reason;
    if (!code) return SCULL_OK;
    if (driver->cuGetErrorString(code, &reason)) reason = "unknown error";
    if (code == CUDA_ERROR_OUT_OF_MEMORY)
        return sc_fail(host, SCULL_ERR_MEMORY,
                       "out of memory: cuda's %s found no room; end other work on the card, or use "
                       "a smaller batch or model",
                       call);
    return sc_fail(host, SCULL_ERR_DEVICE, "cuda: %s failed: %s (%d)", call, reason, code);
}

/* For calls that need no context. */
#define CALL(driver, host, call, ...)                                                              \
    sc_driver_check(driver, host, #call, (driver)->call(__VA_ARGS__))

scull_status sc_cuda_enter(const sc_cuda *cuda, const scull_host *host) {
    return CALL(&cuda->driver, host, cuCtxPushCurrent_v2, cuda->context);
}

scull_status sc_cuda_leave(const sc_cuda *cuda, const scull_host *host, scull_status status) {
    int code = cuda->driver.cuCtxPopCurrent_v2(&(void *){NULL});
    return status ? status : sc_driver_check(&cuda->driver, host, "cuCtxPopCurrent_v2", code);
}

static scull_status start_driver(const scull_host *host, sc_driver_api *driver, int *version) {
    SC_TRY(sc_load_driver(host, driver));
    int code = driver->cuInit(0);
    if (code == CUDA_ERROR_NO_DEVICE)
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "cuda: the driver finds no card; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    SC_TRY(sc_driver_check(driver, host, "cuInit", code));
    SC_TRY(CALL(driver, host, cuDriverGetVersion, version));
    if (*version >= OLDEST_DRIVER) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE,
                   "cuda: the driver is for CUDA %d.%d, but 12 is needed; install version 525 or "
                   "later",
                   *version / 1000, *version % 1000 / 10);
}

static scull_status count_cards(const scull_host *host, int32_t *count) {
    sc_driver_api driver;
    SC_TRY(start_driver(host, &driver, &(int){0}));
    return CALL(&driver, host, cuDeviceGetCount, count);
}

static scull_status check_architecture(const sc_cuda *cuda, const char *name, int major,
                                       int minor) {
    const scull_host *host = cuda->runner.host;
    int known[256], count = 0;
    if (cuda->architecture < SC_TURING)
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "cuda: %s is of compute capability %d.%d, but 7.5 or later is needed, as in "
                       "a T4 or an RTX 2060; use the device 'cpu'",
                       name, cuda->architecture / 10, cuda->architecture % 10);
    if (cuda->nvrtc.nvrtcGetNumSupportedArchs(&count) || count > SC_COUNT(known) ||
        cuda->nvrtc.nvrtcGetSupportedArchs(known))
        return sc_fail(host, SCULL_ERR_DEVICE, "cuda: nvrtcGetSupportedArchs failed");
    for (int i = 0; i < count; i++)
        if (known[i] == cuda->architecture) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE,
                   "cuda: NVRTC %d.%d cannot compile for %s (sm_%d); install a newer one", major,
                   minor, name, cuda->architecture);
}

bool sc_cuda_can_multiply(const sc_cuda *cuda, scull_dtype dtype) {
    return dtype != SCULL_BF16 || cuda->architecture >= SC_AMPERE;
}

/* Only tensor cores want channels last. Most of cuDNN's other engines would transpose them. */
bool sc_cuda_has_channels_first(const sc_cuda *cuda, scull_dtype dtype) {
    return dtype == SCULL_F32 && !cuda->allows_tf32;
}

scull_status sc_cuda_need_type(const sc_cuda *cuda, scull_dtype dtype) {
    if (sc_cuda_can_multiply(cuda, dtype)) return SCULL_OK;
    return sc_fail(cuda->runner.host, SCULL_ERR_DEVICE,
                   "cuda: this card (%s) cannot multiply in bf16, which needs sm_80; use the "
                   "precision f16",
                   cuda->description);
}

static scull_status describe_card(sc_cuda *cuda) {
    const scull_host *host = cuda->runner.host;
    char name[96];
    int major, minor;
    size_t available, total;
    SC_TRY(SC_DRIVER(cuda, cuDeviceGetName, name, sizeof name, cuda->card));
    SC_TRY(SC_DRIVER(cuda, cuDeviceGetAttribute, &major,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cuda->card));
    SC_TRY(SC_DRIVER(cuda, cuDeviceGetAttribute, &minor,
                     CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, cuda->card));
    SC_TRY(SC_DRIVER(cuda, cuMemGetInfo_v2, &available, &total));
    cuda->architecture = 10 * major + minor;
    if (cuda->nvrtc.nvrtcVersion(&major, &minor))
        return sc_fail(host, SCULL_ERR_DEVICE, "cuda: nvrtcVersion failed");
    snprintf(cuda->description, sizeof cuda->description, "%s, sm_%d, %zu MiB%s", name,
             cuda->architecture, total >> 20, cuda->allows_tf32 ? ", with TF32" : "");
    snprintf(cuda->identity, sizeof cuda->identity, "%s, sm_%d, driver %d, NVRTC %d.%d", name,
             cuda->architecture, cuda->driver_version, major, minor);
    return check_architecture(cuda, name, major, minor);
}

static scull_status find_bus_address(sc_cuda *cuda) {
    static const int parts[] = {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                                CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID};
    for (int i = 0, part; i < SC_COUNT(parts); i++) {
        SC_TRY(SC_DRIVER(cuda, cuDeviceGetAttribute, &part, parts[i], cuda->card));
        cuda->bus_address = cuda->bus_address << 8 | (uint32_t)part;
    }
    return SCULL_OK;
}

static scull_status start(sc_cuda *cuda, int32_t ordinal) {
    const scull_host *host = cuda->runner.host;
    void *made;
    SC_TRY(start_driver(host, &cuda->driver, &cuda->driver_version));
    SC_TRY(sc_load_nvrtc(host, cuda->driver_version, &cuda->nvrtc)); /* no plan does without it */
    SC_TRY(CALL(&cuda->driver, host, cuDeviceGet, &cuda->card, ordinal));
    SC_TRY(CALL(&cuda->driver, host, cuDevicePrimaryCtxRetain, &made, cuda->card));
    cuda->context = made;
    SC_TRY(describe_card(cuda));
    SC_TRY(find_bus_address(cuda));
    for (int i = 0; i < SC_CUDA_STREAMS; i++) {
        SC_TRY(SC_DRIVER(cuda, cuStreamCreate, &cuda->own_streams[i], CU_STREAM_NON_BLOCKING));
        cuda->streams[i] = cuda->own_streams[i];
    }
    return sc_cuda_new_event(cuda, &cuda->handover);
}

static void close_device(void *device) {
    sc_cuda *cuda = device;
    sc_runner_release(&cuda->small_upload);
    sc_cuda_close_cudnn(cuda);
    if (cuda->cublaslt_handle)
        SC_RELEASE(cuda, cuda->cublaslt.cublasLtDestroy(cuda->cublaslt_handle));
    sc_runner_close(&cuda->runner);
    if (cuda->handover) sc_cuda_release_event(cuda, cuda->handover);
    for (int i = 0; i < SC_CUDA_STREAMS && cuda->own_streams[i]; i++)
        SC_RELEASE(cuda, cuda->driver.cuStreamDestroy_v2(cuda->own_streams[i]));
    if (cuda->context) (void)cuda->driver.cuDevicePrimaryCtxRelease_v2(cuda->card);
    sc_free(cuda->runner.host, cuda);
}

static scull_status open_device(const scull_host *host, const scull_options *options,
                                int32_t ordinal, void **device) {
    sc_cuda *cuda = sc_alloc(host, 1, sizeof *cuda);
    if (!cuda) return SCULL_ERR_MEMORY;
    /* A module for each function: NVRTC starts quickly, and plans then share cached ones. */
    cuda->runner =
        (sc_runner){.host = host,
                    .driver = &sc_cuda_driver,
                    .target = {.dialect = SC_CUDA_C,
                               .has_f64 = true,
                               .group_size = GROUP_SIZE,
                               .shared_bytes = 48 << 10,
                               .argument_bytes = 4096,
                               .small_space = SC_SMALL_SPACE},
                    .threads = options->threads ? (int)options->threads : sc_usable_cores(),
                    .module_size = 1,
                    .identity = cuda->identity};
    cuda->allows_tf32 = options->tf32;
    cuda->small_upload = sc_no_stages(&cuda->runner);
    cuda->runner.cache_folder = sc_cache_folder(options, "cuda");
    scull_status status = start(cuda, ordinal);
    if (status)
        close_device(cuda);
    else
        *device = cuda;
    return status;
}

static const char *describe(void *device) { return ((const sc_cuda *)device)->description; }

static void get_facts(void *device, scull_device_facts *facts) {
    const sc_cuda *cuda = device;
    facts->card_identity = cuda->bus_address;
    facts->alignment = SC_CUDA_ALIGNMENT;
    facts->tensor_type = DLPACK_CUDA;
    facts->has_addresses = true;
    facts->traits = SCULL_REDUCES_ROWS | SCULL_BOUND_BY_MEMORY | SCULL_WIDENS_MATMUL_B;
    if (sc_cuda_can_multiply(cuda, SCULL_BF16)) facts->traits |= SCULL_FASTER_IN_BF16;
    if (sc_cuda_has_channels_first(cuda, SCULL_F32)) facts->traits |= SCULL_CHANNELS_FIRST_IN_F32;
}

static void *native_stream(void *device, scull_stream stream) {
    return ((const sc_cuda *)device)->streams[stream];
}

static scull_status enter(void *device) {
    return sc_cuda_enter(device, ((const sc_runner *)device)->host);
}

static void leave(void *device) {
    (void)((const sc_cuda *)device)->driver.cuCtxPopCurrent_v2(&(void *){NULL});
}

static const scull_kernel_entry *const kernels[] = {
    SC_GENERATED_ENTRIES,   sc_cuda_matmuls,          sc_cuda_matmuls + 1,      sc_cuda_matmuls + 2,
    sc_cuda_convolutions,   sc_cuda_convolutions + 1, sc_cuda_convolutions + 2, sc_cuda_attentions,
    sc_cuda_attentions + 1, sc_cuda_attentions + 2,   sc_cuda_attentions + 3,   NULL};

const scull_device sc_cuda_device = {.size = sizeof sc_cuda_device,
                                     .version = SCULL_DEVICE_VERSION,
                                     .name = "cuda",
                                     .kernels = kernels,
                                     .open = open_device,
                                     .close = close_device,
                                     .describe = describe,
                                     .allocate = sc_cuda_allocate,
                                     .release = sc_cuda_release,
                                     .upload = sc_cuda_upload,
                                     .download = sc_cuda_download,
                                     .wait = sc_cuda_wait,
                                     .count = count_cards,
                                     .get_facts = get_facts,
                                     .compile = sc_runner_compile,
                                     .copy = sc_cuda_copy,
                                     .start_upload = sc_cuda_start_upload,
                                     .start_download = sc_cuda_start_download,
                                     .new_event = sc_cuda_new_event,
                                     .release_event = sc_cuda_release_event,
                                     .mark = sc_cuda_mark,
                                     .stream_wait = sc_cuda_stream_wait,
                                     .host_wait = sc_cuda_host_wait,
                                     .has_finished = sc_cuda_has_finished,
                                     .seconds_between = sc_cuda_seconds_between,
                                     .allocate_pinned = sc_cuda_allocate_pinned,
                                     .release_pinned = sc_cuda_release_pinned,
                                     .begin_recording = sc_cuda_begin_recording,
                                     .end_recording = sc_cuda_end_recording,
                                     .replay = sc_cuda_replay,
                                     .release_recording = sc_cuda_release_recording,
                                     .native_stream = native_stream,
                                     .use_stream = sc_cuda_use_stream,
                                     .enter = enter,
                                     .leave = leave,
                                     .begin_part = sc_cuda_begin_part};
