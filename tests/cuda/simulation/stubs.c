/* stubs.c: what the real NVRTC and cuDNN look for in any driver and cuBLASLt that they find. */
#include <stddef.h>

#pragma GCC visibility push(default)

size_t cublasLtGetVersion(void);
size_t cublasLtGetVersion(void) { return 130100; }

enum { CUDA_ERROR_STUB_LIBRARY = 34 };
#define STUB(name)                                                                                 \
    int name(void);                                                                                \
    int name(void) { return CUDA_ERROR_STUB_LIBRARY; }

STUB(cuGetExportTable)
STUB(cuCtxGetCurrent)
STUB(cuCtxGetLimit)
STUB(cuCtxPopCurrent)
STUB(cuCtxPushCurrent)
STUB(cuGetErrorName)
STUB(cuKernelGetAttribute)
STUB(cuLaunchCooperativeKernel)
STUB(cuLaunchKernel)
STUB(cuLibraryLoadFromFile)
STUB(cuLinkAddData)
STUB(cuLinkComplete)
STUB(cuLinkCreate)
STUB(cuLinkDestroy)
STUB(cuOccupancyMaxPotentialClusterSize)
STUB(cuStreamGetCtx)

/* cuDNN loads what it has compiled for a plan. */
int cuLibraryLoadData(void **library), cuLibraryGetKernel(void **kernel);
int cuLibraryUnload(void), cuKernelSetAttribute(void);
static char anything;
int cuLibraryLoadData(void **library) { return *library = &anything, 0; }
int cuLibraryGetKernel(void **kernel) { return *kernel = &anything, 0; }
int cuLibraryUnload(void) { return 0; }
int cuKernelSetAttribute(void) { return 0; }
