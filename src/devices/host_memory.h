/* host_memory.h: the memory calls of a device that computes in the host's own memory.
 * Such a device's state begins with a `const scull_host *`. */
#ifndef SC_HOST_MEMORY_H
#define SC_HOST_MEMORY_H

#include <scull/device.h>

static inline char *sc_address(scull_memory memory) {
    return memory.buffer ? (char *)memory.buffer + memory.offset : NULL;
}

scull_status sc_host_memory_allocate(void *device, int64_t bytes, void **buffer);
void sc_host_memory_release(void *device, void *buffer);
scull_status sc_host_memory_upload(void *device, scull_memory to, const void *from, int64_t bytes);
scull_status sc_host_memory_download(void *device, void *to, scull_memory from, int64_t bytes);

#endif
