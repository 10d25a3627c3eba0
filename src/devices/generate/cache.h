/* cache.h: compiled code on disk. Any number of processes and threads may share the folder.
 * Nothing here is an error: an entry that is missing, damaged or cannot be written is a miss. */
#ifndef SC_CACHE_H
#define SC_CACHE_H

#include "base/file.h"

/* A device's own part of the options' folder; empty if they name none. */
sc_path sc_cache_folder(const scull_options *options, const char *device);

/* `key` is all that the binary depends on: the compiler, the device, the options and the source.
 * On a hit, the binary lies inside *file, which the caller frees. */
bool sc_cache_find(const scull_host *host, const char *folder, const char *key, sc_blob *file,
                   sc_blob *binary);
void sc_cache_keep(const scull_host *host, const char *folder, const char *key,
                   const sc_blob *binary);

uint64_t sc_hash_bytes(const char *bytes, int64_t size);

#endif
