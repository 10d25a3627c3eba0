#include "base/file.h"

#include "base/guard.h"
#include "base/place.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

scull_status sc_fail_with_errno(const scull_host *host, const char *action, const char *path) {
    const char *remedy = errno == ENOSPC || errno == EDQUOT    ? "; make room there"
                         : errno == ENOENT || errno == ENOTDIR ? "; check the path"
                                                               : "";
    return sc_fail(host, SCULL_ERR_FILE, "%s: cannot %s: %s%s", path, action, strerror(errno),
                   remedy);
}

bool sc_path_is_absolute(const char *path) { return *path == '/'; }

sc_path sc_path_absolute(const char *path) {
    sc_path found;
    if (realpath(path, found.chars)) return found;
    bool relative = *path != '/' && getcwd(found.chars, sizeof found.chars);
    return relative ? sc_path_join(found.chars, path) : sc_path_format("%s", path);
}

sc_path sc_path_beside(const char *path, const char *name) {
    sc_path folder = sc_path_format("%s", path);
    return sc_path_join(dirname(folder.chars), name);
}

sc_file_id sc_id_from(const struct stat *about) {
    return (sc_file_id){about->st_dev, about->st_ino};
}

struct stat sc_stat(const scull_host *host, const char *path) {
    struct stat about;
    sc_place place = sc_place_of(host, path);
    return fstatat(place.folder, place.name, &about, 0) ? (struct stat){0} : about;
}

bool sc_file_exists(const scull_host *host, const char *path) {
    return sc_stat(host, path).st_mode != 0;
}

bool sc_folder_has(const scull_host *host, const char *folder, const char *name) {
    return sc_file_exists(host, sc_path_join(folder, name).chars);
}

bool sc_is_folder(const scull_host *host, const char *path) {
    return S_ISDIR(sc_stat(host, path).st_mode);
}

int64_t sc_file_size(const scull_host *host, const char *path) {
    return sc_stat(host, path).st_size;
}

bool sc_is_newer(const scull_host *host, const char *path, const char *other) {
    struct timespec a = sc_stat(host, path).SC_MODIFIED, b = sc_stat(host, other).SC_MODIFIED;
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

scull_status sc_file_rename(const scull_host *host, const char *from, const char *to) {
    sc_place old = sc_place_of(host, from), place = sc_place_of(host, to);
    return renameat(old.folder, old.name, place.folder, place.name)
               ? sc_fail_with_errno(host, "rename it", from)
               : SCULL_OK;
}

void sc_file_remove(const scull_host *host, const char *path) {
    sc_place place = sc_place_of(host, path);
    (void)unlinkat(place.folder, place.name, 0);
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

scull_status sc_list_entries(sc_region *region, const char *folder, const char ***names,
                             int64_t *count) {
    sc_place place = sc_place_of(region->host, folder);
    int descriptor = openat(place.folder, place.name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing) {
        scull_status status = sc_fail_with_errno(region->host, "list the folder", folder);
        sc_file_close(descriptor);
        return status;
    }
    const char **found = NULL;
    int64_t capacity = 0;
    bool has_memory = true;
    *count = 0;
    for (struct dirent *entry; has_memory && (errno = 0, entry = readdir(listing));) {
        if (entry->d_name[0] == '.') continue;
        has_memory = sc_reserve(region->host, &found, &capacity, *count + 1, sizeof *found) &&
                     (found[(*count)++] = sc_region_format(region, "%s", entry->d_name));
    }
    scull_status status = has_memory && errno
                              ? sc_fail_with_errno(region->host, "list the folder", folder)
                              : SCULL_OK;
    closedir(listing);
    *names =
        has_memory && !status ? sc_region_copy(region, found, (size_t)*count, sizeof *found) : NULL;
    sc_free(region->host, found);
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
        if (S_ISREG(sc_stat(region->host, sc_path_join(folder, (*names)[i]).chars).st_mode))
            (*names)[(*count)++] = (*names)[i];
    return SCULL_OK;
}

bool sc_sync_folder(sc_place folder) {
    int descriptor = openat(folder.folder, folder.name, O_RDONLY | O_CLOEXEC);
    bool is_synced = descriptor < 0 || !fsync(descriptor) || errno == EINVAL;
    sc_file_close(descriptor);
    return is_synced;
}

static bool make_one_folder(const scull_host *host, const char *path) {
    sc_place place = sc_place_of(host, path);
    if (sc_file_exists(host, path)) return true;
    if (mkdirat(place.folder, place.name, 0777)) return errno == EEXIST;
    return sc_sync_folder((sc_place){place.folder, sc_path_beside(place.name, ".").chars});
}

scull_status sc_make_folder(const scull_host *host, const char *path) {
    sc_path parent = sc_path_format("%s", path);
    /* What lies above a folder that is held open is none of our concern. */
    char *slash = strrchr(parent.chars, 0) - strlen(sc_place_of(host, parent.chars).name);
    bool is_made = true;
    while (is_made && *slash && (slash = strchr(slash + 1, '/'))) {
        *slash = 0;
        is_made = make_one_folder(host, parent.chars);
        *slash = '/';
    }
    return is_made && make_one_folder(host, path)
               ? SCULL_OK
               : sc_fail_with_errno(host, "make the folder", path);
}

scull_status sc_refuse_irregular(const scull_host *host, const char *path, mode_t mode) {
    return sc_fail(host, SCULL_ERR_FILE, "%s: it is %s, but a regular file is needed", path,
                   S_ISDIR(mode) ? "a folder" : "a pipe or a device");
}

scull_status sc_file_open(const scull_host *host, const char *path, int *descriptor) {
    struct stat about = sc_stat(host, path);
    sc_place place = sc_place_of(host, path);
    *descriptor = -1;
    if (about.st_mode && !S_ISREG(about.st_mode))
        return sc_refuse_irregular(host, path, about.st_mode);
    SC_TRY(sc_spare_opened(host, path, sc_id_from(&about)));
    *descriptor = openat(place.folder, place.name, O_RDONLY | O_CLOEXEC);
    return *descriptor < 0 ? sc_fail_with_errno(host, "open it", path) : SCULL_OK;
}

void sc_file_close(int descriptor) {
    if (descriptor >= 0) close(descriptor);
}

scull_status sc_map_descriptor(const scull_host *host, const char *path, int descriptor,
                               int64_t size, sc_blob *blob) {
    const void *data = size ? mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, descriptor, 0) : "";
    if (data == MAP_FAILED) return sc_fail_with_errno(host, "map it into memory", path);
    *blob = (sc_blob){data, size, true};
    return SCULL_OK;
}

void sc_blob_free(const scull_host *host, sc_blob *blob) {
    if (!blob->is_mapped) sc_free(host, (void *)blob->data);
    if (blob->is_mapped && blob->size) munmap((void *)blob->data, (size_t)blob->size);
    *blob = (sc_blob){0};
}

void sc_blob_evict(sc_blob blob) {
    if (blob.is_mapped && blob.size) madvise((void *)blob.data, (size_t)blob.size, MADV_DONTNEED);
}
