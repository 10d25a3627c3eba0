#include "devices/cuda/libraries.h"

#include "base/nvidia.h"
#include "base/os.h"

#include <stdio.h>
#include <string.h>

#define SYMBOL(result, symbol, ...) #symbol,

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

/* table: a function pointer for each of the symbols, which end with NULL. It closes the library. */
static scull_status fill(const scull_host *host, void *library, const char *name,
                         const char *const *symbols, void *table) {
    for (sc_function *function; *symbols; symbols++, table = (char *)table + sizeof function) {
        function = sc_library_function(library, *symbols);
        if (!function) break;
        memcpy(table, &function, sizeof function);
    }
    sc_library_close(library);
    if (!*symbols) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_DEVICE, "cuda: %s lacks %s; install a newer version", name,
                   *symbols);
}

static scull_status refuse(const scull_host *host, const char *name, const char *reason,
                           const char *package) {
    return sc_fail(host, SCULL_ERR_DEVICE,
                   "cuda: %s does not load (%s); install it, as with pip install %s, or add its "
                   "folder to LD_LIBRARY_PATH",
                   name, reason, package);
}

/* stem: its file's name, without the major version of CUDA. */
static scull_status load_newest(const scull_host *host, int driver_version, const char *name,
                                const char *stem, const char *companion, const char *package,
                                const char *const *symbols, void *table) {
    const char *reason = "";
    for (int major = NEWEST_MAJOR; major >= OLDEST_MAJOR; major--) {
        char file[32];
        snprintf(file, sizeof file, "%s%d", stem, major);
        void *library = 1000 * major <= driver_version
                            ? sc_open_nvidia_library(file, companion, &reason)
                            : NULL;
        if (library) return fill(host, library, name, symbols, table);
    }
    return refuse(host, name, reason, package);
}

scull_status sc_load_driver(const scull_host *host, sc_driver_api *api) {
    static const char *const symbols[] = {SC_DRIVER_FUNCTIONS(SYMBOL) NULL};
    const char *reason;
    void *library = sc_library_open("libcuda.so.1", &reason);
    if (library) return fill(host, library, "NVIDIA's driver", symbols, api);
    return sc_fail(host, SCULL_ERR_DEVICE,
                   "cuda: NVIDIA's driver does not load (%s); install version 525 or later",
                   reason);
}

scull_status sc_load_nvrtc(const scull_host *host, int driver_version, sc_nvrtc_api *api) {
    static const char *const symbols[] = {SC_NVRTC_FUNCTIONS(SYMBOL) NULL};
    return load_newest(host, driver_version, "NVRTC", "libnvrtc.so.", "libnvrtc-builtins.so.*",
                       "nvidia-cuda-nvrtc-cu12", symbols, api);
}

scull_status sc_load_cublaslt(const scull_host *host, int driver_version, sc_cublaslt_api *api) {
    static const char *const symbols[] = {SC_CUBLASLT_FUNCTIONS(SYMBOL) NULL};
    return load_newest(host, driver_version, "cuBLAS", "libcublasLt.so.", NULL,
                       "nvidia-cublas-cu12", symbols, api);
}

scull_status sc_load_cudnn(const scull_host *host, sc_cudnn_api *api) {
    static const char *const symbols[] = {SC_CUDNN_FUNCTIONS(SYMBOL) NULL};
    const char *reason;
    void *library = sc_open_nvidia_library("libcudnn.so.9", NULL, &reason);
    return library ? fill(host, library, "cuDNN", symbols, api)
                   : refuse(host, "cuDNN 9", reason, "nvidia-cudnn-cu12");
}
