/* memory.c: buffers on the card, pinned memory, and copies. */
#include "devices/cuda/cuda.h"
#include "devices/generate/source.h"

enum { SMALL_UPLOAD = 256 }; /* bytes */

scull_status sc_cuda_allocate(void *device, int64_t bytes, void **buffer) {
    const sc_cuda *cuda = device;
    CUdeviceptr address = 0;
    size_t available, total;
    SC_TRY(sc_cuda_need_no_capture(cuda, "allocate memory"));
    scull_status status = SC_DRIVER(cuda, cuMemAlloc_v2, &address, (size_t)bytes);
    if (status == SCULL_ERR_MEMORY && !SC_DRIVER(cuda, cuMemGetInfo_v2, &available, &total))
        sc_notice(cuda->runner.host, "cuda:%d has %zu MiB free, of %zu", cuda->card,
                  available >> 20, total >> 20);
    memcpy(buffer, &address, sizeof *buffer);
    return status;
}

void sc_cuda_release(void *device, void *buffer) {
    const sc_cuda *cuda = device;
    SC_RELEASE(cuda, cuda->driver.cuMemFree_v2((uintptr_t)buffer));
}

scull_status sc_cuda_allocate_pinned(void *device, int64_t bytes, void **memory) {
    return SC_DRIVER(device, cuMemHostAlloc, memory, (size_t)bytes, 0);
}

void sc_cuda_release_pinned(void *device, void *memory) {
    const sc_cuda *cuda = device;
    SC_RELEASE(cuda, cuda->driver.cuMemFreeHost(memory));
}

scull_status sc_cuda_start_upload(void *device, scull_stream stream, scull_memory to,
                                  const void *from, int64_t bytes) {
    const sc_cuda *cuda = device;
    return SC_DRIVER(cuda, cuMemcpyHtoDAsync_v2, sc_device_address(to), from, (size_t)bytes,
                     cuda->streams[stream]);
}

scull_status sc_cuda_start_download(void *device, scull_stream stream, void *to, scull_memory from,
                                    int64_t bytes) {
    const sc_cuda *cuda = device;
    return SC_DRIVER(cuda, cuMemcpyDtoHAsync_v2, to, sc_device_address(from), (size_t)bytes,
                     cuda->streams[stream]);
}

scull_status sc_cuda_copy(void *device, scull_memory to, scull_memory from, int64_t bytes) {
    const sc_cuda *cuda = device;
    return SC_DRIVER(cuda, cuMemcpyDtoDAsync_v2, sc_device_address(to), sc_device_address(from),
                     (size_t)bytes, cuda->streams[SCULL_STREAM_COMPUTE]);
}

/* The words of its table, after the address. */
enum { BYTE_COUNT = 1, FIRST_OF_DATA };

static scull_status compile_small_upload(sc_cuda *cuda) {
    sc_stages stages = sc_no_stages(&cuda->runner);
    sc_source s;
    sc_source_begin(&s, &stages);
    s.stage.group_size = SMALL_UPLOAD;
    sc_pointer(&s, "to", SCULL_U8, (sc_spot){0});
    sc_line(&s, "if (THREAD >= %s) return;", sc_word(&s, 0).chars);
    for (size_t i = 0; i < SMALL_UPLOAD / sizeof(int64_t); i++) sc_word(&s, 0);
    sc_line(&s, "to[THREAD] = (u8)(WORD(%d + THREAD / 8) >> THREAD %% 8 * 8);", FIRST_OF_DATA);
    sc_source_end(&s, 1);
    scull_status status = sc_runner_adopt(&cuda->runner, &stages);
    if (!status) status = sc_runner_compile(cuda);
    if (status)
        sc_runner_release(&stages);
    else
        cuda->small_upload = stages;
    return status;
}

/* A few bytes, such as a seed, travel as a kernel's argument. So the host need not wait for the
 * stream, and a graph that captures the upload holds its value. */
static scull_status upload_small(sc_cuda *cuda, scull_memory to, const void *from, int64_t bytes) {
    if (!cuda->small_upload.count) SC_TRY(compile_small_upload(cuda));
    int64_t *words = cuda->small_upload.items->words;
    words[BYTE_COUNT] = bytes;
    memcpy(words + FIRST_OF_DATA, from, (size_t)bytes);
    return sc_runner_launch(&cuda->runner, &cuda->small_upload, 0, 1, &to, (scull_memory){0});
}

scull_status sc_cuda_upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    sc_cuda *cuda = device;
    if (bytes <= SMALL_UPLOAD) return upload_small(cuda, to, from, bytes);
    SC_TRY(sc_cuda_need_no_capture(cuda, "copy from the host"));
    SC_TRY(sc_cuda_start_upload(cuda, SCULL_STREAM_COMPUTE, to, from, bytes));
    return SC_DRIVER(cuda, cuStreamSynchronize, cuda->streams[SCULL_STREAM_COMPUTE]);
}

scull_status sc_cuda_download(void *device, void *to, scull_memory from, int64_t bytes) {
    sc_cuda *cuda = device;
    SC_TRY(sc_cuda_need_no_capture(cuda, "copy to the host"));
    SC_TRY(sc_cuda_start_download(cuda, SCULL_STREAM_COMPUTE, to, from, bytes));
    return SC_DRIVER(cuda, cuStreamSynchronize, cuda->streams[SCULL_STREAM_COMPUTE]);
}
