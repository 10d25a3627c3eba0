/* libraries.h: NVIDIA's libraries, loaded at run time. */
#ifndef SC_LIBRARIES_H
#define SC_LIBRARIES_H

#include "base/host.h"
#include "devices/cuda/vendor.h"

#define SC_MEMBER(result, symbol, ...) result (*symbol)(__VA_ARGS__);

typedef struct sc_driver_api {
    SC_DRIVER_FUNCTIONS(SC_MEMBER)
} sc_driver_api;

typedef struct sc_nvrtc_api {
    SC_NVRTC_FUNCTIONS(SC_MEMBER)
} sc_nvrtc_api;

typedef struct sc_cublaslt_api {
    SC_CUBLASLT_FUNCTIONS(SC_MEMBER)
} sc_cublaslt_api;

typedef struct sc_cudnn_api {
    SC_CUDNN_FUNCTIONS(SC_MEMBER)
} sc_cudnn_api;

/* Each fills in its table, or says what is missing. A library stays loaded for good. Where there
 * are several versions, it is the newest that the driver can run. */
scull_status sc_load_driver(const scull_host *host, sc_driver_api *api);
scull_status sc_load_nvrtc(const scull_host *host, int driver_version, sc_nvrtc_api *api);
scull_status sc_load_cublaslt(const scull_host *host, int driver_version, sc_cublaslt_api *api);
scull_status sc_load_cudnn(const scull_host *host, sc_cudnn_api *api);

#endif
