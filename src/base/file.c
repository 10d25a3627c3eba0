#include "base/file.h"

#include "base/guard.h"
#include "base/place.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#ifndef EDQUOT
#define EDQUOT ENOSPC
#endif

scull_status sc_fail_with_errno(const scull_host *host, const char *action, const char *path) {
    const char *remedy = errno == ENOSPC || errno == EDQUOT    ? "; make room there"
                         : errno == ENOENT || errno == ENOTDIR ? "; check the path"
                         : errno == EBUSY ? "; close it in the program that has it open"
                                          : "";
    return sc_fail(host, SCULL_ERR_FILE, "%s: cannot %s: %s%s", path, action, strerror(errno),
                   remedy);
}

bool sc_file_exists(const scull_host *host, const char *path) {
    return sc_stat(host, path).kind != SC_NO_FILE;
}

bool sc_folder_has(const scull_host *host, const char *folder, const char *name) {
    return sc_file_exists(host, sc_path_join(folder, name).chars);
}

bool sc_is_folder(const scull_host *host, const char *path) {
    return sc_stat(host, path).kind == SC_FOLDER;
}

int64_t sc_file_size(const scull_host *host, const char *path) { return sc_stat(host, path).size; }

bool sc_is_newer(const scull_host *host, const char *path, const char *other) {
    return sc_stat(host, path).modified > sc_stat(host, other).modified;
}

scull_status sc_file_rename(const scull_host *host, const char *from, const char *to) {
    return sc_rename_at(sc_place_of(host, from), sc_place_of(host, to))
               ? SCULL_OK
               : sc_fail_with_errno(host, "rename it", from);
}

void sc_file_remove(const scull_host *host, const char *path) {
    sc_remove_at(sc_place_of(host, path));
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

typedef struct listing {
    sc_region *region;
    const char **names;
    int64_t count, capacity;
    bool has_memory;
} listing;

static bool add_name(void *self, const char *name) {
    listing *l = self;
    if (*name == '.') return true;
    return l->has_memory =
               sc_reserve(l->region->host, &l->names, &l->capacity, l->count + 1, sizeof name) &&
               (l->names[l->count++] = sc_region_format(l->region, "%s", name));
}

scull_status sc_list_entries(sc_region *region, const char *folder, const char ***names,
                             int64_t *count) {
    listing found = {region, .has_memory = true};
    scull_status status = sc_visit_folder(sc_place_of(region->host, folder), add_name, &found)
                              ? SCULL_OK
                              : sc_fail_with_errno(region->host, "list the folder", folder);
    *count = found.count;
    *names = found.has_memory && !status
                 ? sc_region_copy(region, found.names, (size_t)*count, sizeof *found.names)
                 : NULL;
    sc_free(region->host, found.names);
    if (!*names) return status ? status : SCULL_ERR_MEMORY;
    qsort(*names, (size_t)*count, sizeof **names, by_name);
    return SCULL_OK;
}

scull_status sc_list_files(sc_region *region, const char *folder, const char ***names,
                           int64_t *count) {
    int64_t entries;
    *count = 0;
    SC_TRY(sc_list_entries(region, folder, names, &entries));
    for (int64_t i = 0; i < entries; i++)
        if (sc_stat(region->host, sc_path_join(folder, (*names)[i]).chars).kind == SC_REGULAR_FILE)
            (*names)[(*count)++] = (*names)[i];
    return SCULL_OK;
}

static bool make_one_folder(const scull_host *host, const char *path) {
    sc_place place = sc_place_of(host, path);
    if (sc_file_exists(host, path)) return true;
    if (!sc_make_folder_at(place)) return errno == EEXIST;
    return sc_sync_folder((sc_place){place.folder, sc_path_beside(place.name, ".").chars});
}

scull_status sc_make_folder(const scull_host *host, const char *path) {
    sc_path parent = sc_path_format("%s", path);
    /* What lies above a folder that is held open is none of our concern. */
    char *end = strrchr(parent.chars, 0) - strlen(sc_place_of(host, parent.chars).name);
    bool is_made = true;
    for (end += sc_path_root_size(end); is_made && *(end += strcspn(end, SC_SEPARATORS));) {
        *end = 0;
        is_made = make_one_folder(host, parent.chars);
        *end++ = '/';
    }
    return is_made && make_one_folder(host, path)
               ? SCULL_OK
               : sc_fail_with_errno(host, "make the folder", path);
}

scull_status sc_refuse_irregular(const scull_host *host, const char *path, sc_file_kind kind) {
    return sc_fail(host, SCULL_ERR_FILE, "%s: it is %s, but a regular file is needed", path,
                   kind == SC_FOLDER ? "a folder" : "a pipe or a device");
}

scull_status sc_file_open(const scull_host *host, const char *path, int *descriptor) {
    sc_file_facts about = sc_stat(host, path);
    *descriptor = -1;
    if (about.kind > SC_REGULAR_FILE) return sc_refuse_irregular(host, path, about.kind);
    SC_TRY(sc_spare_opened(host, path, about.id));
    *descriptor = sc_open_at(sc_place_of(host, path), SC_TO_READ);
    return *descriptor < 0 ? sc_fail_with_errno(host, "open it", path) : SCULL_OK;
}

void sc_file_close(int descriptor) {
    if (descriptor >= 0) sc_close(descriptor);
}

scull_status sc_map_descriptor(const scull_host *host, const char *path, int descriptor,
                               int64_t size, sc_blob *blob) {
    const void *data = size ? sc_map(descriptor, size) : "";
    if (!data) return sc_fail_with_errno(host, "map it into memory", path);
    *blob = (sc_blob){data, size, true};
    return SCULL_OK;
}

void sc_blob_free(const scull_host *host, sc_blob *blob) {
    if (!blob->is_mapped) sc_free(host, (void *)blob->data);
    if (blob->is_mapped && blob->size) sc_unmap(blob->data, blob->size);
    *blob = (sc_blob){0};
}
