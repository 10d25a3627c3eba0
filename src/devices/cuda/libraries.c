#include "devices/cuda/libraries.h"

#include "base/os.h"

#include <string.h>

#define SYMBOL(result, symbol, ...) #symbol,

/* table: a function pointer for each of the symbols, which end with NULL. */
static scull_status load(const scull_host *host, const char *file, const char *package,
                         const char *const *symbols, void *table) {
    const char *reason;
    void *library = sc_library_open(file, &reason);
    if (!library)
        return sc_fail(host, SCULL_ERR_DEVICE,
                       "cuda: %s does not load (%s); install it, or add its folder to "
                       "LD_LIBRARY_PATH",
                       package, reason);
    for (sc_function *function; *symbols; symbols++, table = (char *)table + sizeof function) {
        function = sc_library_function(library, *symbols);
        if (!function) break;
        memcpy(table, &function, sizeof function);
    }
    sc_library_close(library);
    if (!*symbols) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE, "cuda: %s lacks %s; install %s", file, *symbols,
                   package);
}

scull_status sc_load_driver(const scull_host *host, sc_driver_api *api) {
    static const char *const symbols[] = {SC_DRIVER_FUNCTIONS(SYMBOL) NULL};
    return load(host, "libcuda.so.1", "NVIDIA's driver for CUDA 13", symbols, api);
}

scull_status sc_load_nvrtc(const scull_host *host, sc_nvrtc_api *api) {
    static const char *const symbols[] = {SC_NVRTC_FUNCTIONS(SYMBOL) NULL};
    return load(host, "libnvrtc.so.13", "NVRTC 13", symbols, api);
}

scull_status sc_load_cublaslt(const scull_host *host, sc_cublaslt_api *api) {
    static const char *const symbols[] = {SC_CUBLASLT_FUNCTIONS(SYMBOL) NULL};
    return load(host, "libcublasLt.so.13", "cuBLAS 13", symbols, api);
}

scull_status sc_load_cudnn(const scull_host *host, sc_cudnn_api *api) {
    static const char *const symbols[] = {SC_CUDNN_FUNCTIONS(SYMBOL) NULL};
    return load(host, "libcudnn.so.9", "cuDNN 9 for CUDA 13", symbols, api);
}
