#include "devices/host_memory.h"

#include "base/host.h"

#include <string.h>

scull_status sc_host_memory_allocate(void *device, int64_t bytes, void **buffer) {
    *buffer = sc_alloc_raw(*(const scull_host **)device, (size_t)bytes, 1);
    return *buffer ? SCULL_OK : SCULL_ERR_MEMORY;
}

void sc_host_memory_release(void *device, void *buffer) {
    sc_free(*(const scull_host **)device, buffer);
}

scull_status sc_host_memory_upload(void *device, scull_memory to, const void *from, int64_t bytes) {
    (void)device;
    memcpy((char *)to.buffer + to.offset, from, (size_t)bytes);
    return SCULL_OK;
}

scull_status sc_host_memory_download(void *device, void *to, scull_memory from, int64_t bytes) {
    (void)device;
    memcpy(to, (char *)from.buffer + from.offset, (size_t)bytes);
    return SCULL_OK;
}
