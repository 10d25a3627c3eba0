/* An entry is named after its key's hash. It holds the binary's hash, the whole key with its
 * closing zero, and the binary. It appears by a rename, so a reader sees all of it or none. */
#include "devices/generate/cache.h"

#include "base/random.h"
#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

uint64_t sc_hash_bytes(const char *bytes, int64_t size) {
    uint64_t hash = (uint64_t)size;
    for (int64_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, (size_t)sc_min(size - at, sizeof word));
        hash = sc_hash_mix(hash, word);
    }
    return hash;
}

sc_path sc_cache_folder(const scull_options *options, const char *device) {
    if (!options->cache_folder || !*options->cache_folder) return (sc_path){0};
    return sc_path_absolute(sc_path_join(options->cache_folder, device).chars);
}

static sc_path path_of(const char *folder, const char *key) {
    char name[32];
    snprintf(name, sizeof name, "%016" PRIx64 ".kernels", sc_hash_bytes(key, (int64_t)strlen(key)));
    return sc_path_join(folder, name);
}

/* The same host, with its messages thrown away. */
#define QUIET(host)                                                                                \
    (&(scull_host){.allocate = (host)->allocate,                                                   \
                   .release = (host)->release,                                                     \
                   .user = (host)->user,                                                           \
                   .message = (char[1]){0},                                                        \
                   .message_size = 1})

bool sc_cache_find(const scull_host *host, const char *folder, const char *key, sc_blob *file,
                   sc_blob *binary) {
    uint64_t hash;
    int64_t key_size = (int64_t)strlen(key) + 1, start = (int64_t)sizeof hash + key_size;
    if (sc_map_file(QUIET(host), path_of(folder, key).chars, file)) return false;
    if (file->size > start && !memcmp(file->data + sizeof hash, key, (size_t)key_size)) {
        *binary = (sc_blob){file->data + start, file->size - start, true};
        memcpy(&hash, file->data, sizeof hash);
        if (hash == sc_hash_bytes(binary->data, binary->size)) return true;
    }
    sc_blob_free(host, file);
    return false;
}

void sc_cache_keep(const scull_host *host, const char *folder, const char *key,
                   const sc_blob *binary) {
    const scull_host *quiet = QUIET(host);
    if (sc_make_folder(quiet, folder)) return;
    uint64_t hash = sc_hash_bytes(binary->data, binary->size);
    sc_writer writer;
    sc_writer_replace_shared(&writer, quiet, path_of(folder, key).chars);
    sc_writer_put(&writer, &hash, sizeof hash);
    sc_writer_put(&writer, key, (int64_t)strlen(key) + 1);
    sc_writer_put(&writer, binary->data, binary->size);
    (void)sc_writer_commit(&writer, NULL);
}
