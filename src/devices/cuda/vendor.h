/* vendor.h: the little of NVIDIA's interfaces that the device uses, so that it builds without the
 * toolkit. Handles are `void *`, and enums `int`. tests/cuda/test_toolkit.py compares every
 * constant, struct and function here with the real headers. */
#ifndef SC_VENDOR_H
#define SC_VENDOR_H

#include <stddef.h>
#include <stdint.h>

/* The lists give each function as X(result, symbol, parameters...). */

/* ---- The driver ---- */

typedef unsigned long long CUdeviceptr;

enum {
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    CU_DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
    CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID = 34,
    CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID = 50,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
};

typedef struct {
    int id;
    int64_t value[8];
} CUlaunchAttribute;

typedef struct {
    unsigned gridDimX;
    unsigned gridDimY;
    unsigned gridDimZ;
    unsigned blockDimX;
    unsigned blockDimY;
    unsigned blockDimZ;
    unsigned sharedMemBytes;
    void *hStream;
    CUlaunchAttribute *attrs;
    unsigned numAttrs;
} CUlaunchConfig;

/* Each is in the version that CUDA 12.0 has, which later drivers keep. */
#define SC_DRIVER_FUNCTIONS(X)                                                                     \
    X(int, cuInit, unsigned)                                                                       \
    X(int, cuDriverGetVersion, int *)                                                              \
    X(int, cuGetErrorString, int, const char **)                                                   \
    X(int, cuDeviceGetCount, int *)                                                                \
    X(int, cuDeviceGet, int *, int)                                                                \
    X(int, cuDeviceGetName, char *, int, int)                                                      \
    X(int, cuDeviceGetAttribute, int *, int, int)                                                  \
    X(int, cuDevicePrimaryCtxRetain, void **, int)                                                 \
    X(int, cuDevicePrimaryCtxRelease_v2, int)                                                      \
    X(int, cuCtxPushCurrent_v2, void *)                                                            \
    X(int, cuCtxPopCurrent_v2, void **)                                                            \
    X(int, cuMemGetInfo_v2, size_t *, size_t *)                                                    \
    X(int, cuMemAlloc_v2, CUdeviceptr *, size_t)                                                   \
    X(int, cuMemFree_v2, CUdeviceptr)                                                              \
    X(int, cuMemHostAlloc, void **, size_t, unsigned)                                              \
    X(int, cuMemFreeHost, void *)                                                                  \
    X(int, cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, void *)                        \
    X(int, cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, void *)                              \
    X(int, cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, void *)                         \
    X(int, cuStreamCreate, void **, unsigned)                                                      \
    X(int, cuStreamDestroy_v2, void *)                                                             \
    X(int, cuStreamSynchronize, void *)                                                            \
    X(int, cuStreamWaitEvent, void *, void *, unsigned)                                            \
    X(int, cuStreamIsCapturing, void *, int *)                                                     \
    X(int, cuStreamBeginCapture_v2, void *, int)                                                   \
    X(int, cuStreamGetCaptureInfo_v2, void *, int *, uint64_t *, void **, void *const **,          \
      size_t *)                                                                                    \
    X(int, cuStreamUpdateCaptureDependencies, void *, void **, size_t, unsigned)                   \
    X(int, cuStreamEndCapture, void *, void **)                                                    \
    X(int, cuEventCreate, void **, unsigned)                                                       \
    X(int, cuEventDestroy_v2, void *)                                                              \
    X(int, cuEventRecord, void *, void *)                                                          \
    X(int, cuEventQuery, void *)                                                                   \
    X(int, cuEventSynchronize, void *)                                                             \
    X(int, cuEventElapsedTime, float *, void *, void *)                                            \
    X(int, cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                       \
    X(int, cuGraphLaunch, void *, void *)                                                          \
    X(int, cuGraphDestroy, void *)                                                                 \
    X(int, cuGraphExecDestroy, void *)                                                             \
    X(int, cuModuleLoadData, void **, const void *)                                                \
    X(int, cuModuleUnload, void *)                                                                 \
    X(int, cuModuleGetFunction, void **, void *, const char *)                                     \
    X(int, cuLaunchKernelEx, const CUlaunchConfig *, void *, void **, void **)

/* ---- NVRTC ---- */

enum { NVRTC_ERROR_OUT_OF_MEMORY = 1 };

#define SC_NVRTC_FUNCTIONS(X)                                                                      \
    X(int, nvrtcVersion, int *, int *)                                                             \
    X(int, nvrtcGetNumSupportedArchs, int *)                                                       \
    X(int, nvrtcGetSupportedArchs, int *)                                                          \
    X(const char *, nvrtcGetErrorString, int)                                                      \
    X(int, nvrtcCreateProgram, void **, const char *, const char *, int, const char *const *,      \
      const char *const *)                                                                         \
    X(int, nvrtcDestroyProgram, void **)                                                           \
    X(int, nvrtcCompileProgram, void *, int, const char *const *)                                  \
    X(int, nvrtcGetProgramLogSize, void *, size_t *)                                               \
    X(int, nvrtcGetProgramLog, void *, char *)                                                     \
    X(int, nvrtcGetCUBINSize, void *, size_t *)                                                    \
    X(int, nvrtcGetCUBIN, void *, char *)

/* ---- cuBLASLt ---- */

typedef struct {
    uint64_t data[8];
} cublasLtMatmulAlgo_t;

typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    int state;
    float wavesCount;
    int reserved[4];
} cublasLtMatmulHeuristicResult_t;

enum {
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUDA_R_32F = 0,
    CUDA_R_64F = 1,
    CUDA_R_16F = 2,
    CUDA_R_16BF = 14,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    CUBLAS_OP_N = 0,
    CUBLAS_OP_T = 1,
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
    CUBLASLT_MATMUL_DESC_TRANSA = 3,
    CUBLASLT_MATMUL_DESC_TRANSB = 4,
    CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
    CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = 26,
    CUBLASLT_EPILOGUE_BIAS = 4,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2
};

#define SC_CUBLASLT_FUNCTIONS(X)                                                                   \
    X(const char *, cublasLtGetStatusString, int)                                                  \
    X(int, cublasLtCreate, void **)                                                                \
    X(int, cublasLtDestroy, void *)                                                                \
    X(int, cublasLtMatmulDescCreate, void **, int, int)                                            \
    X(int, cublasLtMatmulDescSetAttribute, void *, int, const void *, size_t)                      \
    X(int, cublasLtMatmulDescDestroy, void *)                                                      \
    X(int, cublasLtMatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                  \
    X(int, cublasLtMatrixLayoutSetAttribute, void *, int, const void *, size_t)                    \
    X(int, cublasLtMatrixLayoutDestroy, void *)                                                    \
    X(int, cublasLtMatmulPreferenceCreate, void **)                                                \
    X(int, cublasLtMatmulPreferenceSetAttribute, void *, int, const void *, size_t)                \
    X(int, cublasLtMatmulPreferenceDestroy, void *)                                                \
    X(int, cublasLtMatmulAlgoGetHeuristic, void *, void *, void *, void *, void *, void *, void *, \
      int, cublasLtMatmulHeuristicResult_t *, int *)                                               \
    X(int, cublasLtMatmul, void *, void *, const void *, const void *, void *, const void *,       \
      void *, const void *, const void *, void *, void *, void *, const cublasLtMatmulAlgo_t *,    \
      void *, size_t, void *)

/* ---- cuDNN's backend interface ---- */

enum {
    CUDNN_STATUS_BAD_PARAM = 2000, /* each thousand is a kind */
    CUDNN_STATUS_NOT_SUPPORTED = 3000,
    CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE = 3009,
    CUDNN_STATUS_INTERNAL_ERROR = 4000,
    CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED = 4003,
    CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004,

    CUDNN_DATA_FLOAT = 0,
    CUDNN_DATA_HALF = 2,
    CUDNN_DATA_INT32 = 4,
    CUDNN_DATA_BFLOAT16 = 9,
    CUDNN_DATA_BOOLEAN = 11,
    CUDNN_CROSS_CORRELATION = 1,
    CUDNN_REDUCE_TENSOR_ADD = 0,
    CUDNN_REDUCE_TENSOR_MAX = 3,
    CUDNN_POINTWISE_ADD = 0,
    CUDNN_POINTWISE_MUL = 1,
    CUDNN_POINTWISE_DIV = 6,
    CUDNN_POINTWISE_SUB = 9,
    CUDNN_POINTWISE_EXP = 13,
    CUDNN_POINTWISE_LOG = 15,
    CUDNN_POINTWISE_CMP_GE = 303,
    CUDNN_POINTWISE_GEN_INDEX = 501,
    CUDNN_POINTWISE_BINARY_SELECT = 601,
    CUDNN_HEUR_MODE_FALLBACK = 2,
    CUDNN_HEUR_MODE_A = 3,
    CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0,
    CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1,
    CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2,
    CUDNN_NUMERICAL_NOTE_FFT = 3,
    CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4,
    CUDNN_NUMERICAL_NOTE_WINOGRAD = 5,
    CUDNN_NUMERICAL_NOTE_TYPE_COUNT = 10,

    CUDNN_TYPE_HANDLE = 0,
    CUDNN_TYPE_DATA_TYPE = 1,
    CUDNN_TYPE_BOOLEAN = 2,
    CUDNN_TYPE_INT64 = 3,
    CUDNN_TYPE_FLOAT = 4,
    CUDNN_TYPE_VOID_PTR = 6,
    CUDNN_TYPE_CONVOLUTION_MODE = 7,
    CUDNN_TYPE_HEUR_MODE = 8,
    CUDNN_TYPE_NUMERICAL_NOTE = 11,
    CUDNN_TYPE_POINTWISE_MODE = 14,
    CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
    CUDNN_TYPE_REDUCTION_OPERATOR_TYPE = 18,
    CUDNN_TYPE_CHAR = 24,

    CUDNN_BACKEND_POINTWISE_DESCRIPTOR = 0,
    CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1,
    CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2,
    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
    CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
    CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
    CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10,
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11,
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12,
    CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR = 13,
    CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
    CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
    CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17,
    CUDNN_BACKEND_MATMUL_DESCRIPTOR = 18,
    CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR = 19,
    CUDNN_BACKEND_REDUCTION_DESCRIPTOR = 21,
    CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR = 22,
    CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR = 31,

    CUDNN_ATTR_POINTWISE_MODE = 0,
    CUDNN_ATTR_POINTWISE_MATH_PREC = 1,
    CUDNN_ATTR_POINTWISE_AXIS = 9,
    CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100,
    CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101,
    CUDNN_ATTR_CONVOLUTION_DILATIONS = 102,
    CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103,
    CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104,
    CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105,
    CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106,
    CUDNN_ATTR_ENGINEHEUR_MODE = 200,
    CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
    CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
    CUDNN_ATTR_ENGINECFG_ENGINE = 300,
    CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400,
    CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
    CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION = 405,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA = 701,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704,
    CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA = 707,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W = 709,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX = 710,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY = 711,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW = 715,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X = 716,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY = 717,
    CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR = 750,
    CUDNN_ATTR_OPERATION_POINTWISE_XDESC = 751,
    CUDNN_ATTR_OPERATION_POINTWISE_BDESC = 752,
    CUDNN_ATTR_OPERATION_POINTWISE_YDESC = 753,
    CUDNN_ATTR_OPERATION_POINTWISE_TDESC = 758,
    CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
    CUDNN_ATTR_OPERATIONGRAPH_OPS = 801,
    CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
    CUDNN_ATTR_TENSOR_DATA_TYPE = 901,
    CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
    CUDNN_ATTR_TENSOR_STRIDES = 903,
    CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
    CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907,
    CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908,
    CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
    CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
    CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003,
    CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303,
    CUDNN_ATTR_MATMUL_COMP_TYPE = 1500,
    CUDNN_ATTR_OPERATION_MATMUL_ADESC = 1520,
    CUDNN_ATTR_OPERATION_MATMUL_BDESC = 1521,
    CUDNN_ATTR_OPERATION_MATMUL_CDESC = 1522,
    CUDNN_ATTR_OPERATION_MATMUL_DESC = 1523,
    CUDNN_ATTR_REDUCTION_OPERATOR = 1600,
    CUDNN_ATTR_REDUCTION_COMP_TYPE = 1601,
    CUDNN_ATTR_OPERATION_REDUCTION_XDESC = 1610,
    CUDNN_ATTR_OPERATION_REDUCTION_YDESC = 1611,
    CUDNN_ATTR_OPERATION_REDUCTION_DESC = 1612,
    CUDNN_ATTR_OPERATION_RESHAPE_XDESC = 2200,
    CUDNN_ATTR_OPERATION_RESHAPE_YDESC = 2201
};

#define SC_CUDNN_FUNCTIONS(X)                                                                      \
    X(size_t, cudnnGetVersion, void)                                                               \
    X(const char *, cudnnGetErrorString, int)                                                      \
    X(void, cudnnGetLastErrorString, char *, size_t)                                               \
    X(int, cudnnCreate, void **)                                                                   \
    X(int, cudnnDestroy, void *)                                                                   \
    X(int, cudnnSetStream, void *, void *)                                                         \
    X(int, cudnnBackendCreateDescriptor, int, void **)                                             \
    X(int, cudnnBackendDestroyDescriptor, void *)                                                  \
    X(int, cudnnBackendSetAttribute, void *, int, int, int64_t, const void *)                      \
    X(int, cudnnBackendGetAttribute, void *, int, int, int64_t, int64_t *, void *)                 \
    X(int, cudnnBackendFinalize, void *)                                                           \
    X(int, cudnnBackendExecute, void *, void *, void *)

#endif
