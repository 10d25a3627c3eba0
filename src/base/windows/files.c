/* files.c: the part of file.h that the minimal build uses on Windows, which is to find plug-ins. */
#include "base/windows/wide.h"

#include <stdlib.h>
#include <string.h>

bool sc_path_is_absolute(const char *path) {
    bool has_drive = *path && path[1] == ':' && path[2] && strchr("/\\", path[2]);
    return has_drive || strspn(path, "/\\") >= 2;
}

bool sc_file_exists(const scull_host *host, const char *path) {
    (void)host;
    return GetFileAttributesW(sc_wide_path_of(path).chars) != INVALID_FILE_ATTRIBUTES;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

scull_status sc_list_files(sc_region *region, const char *folder, const char ***names,
                           int64_t *count) {
    WIN32_FIND_DATAW entry;
    HANDLE listing = FindFirstFileW(sc_wide_path_of(sc_path_join(folder, "*").chars).chars, &entry);
    *count = 0;
    if (listing == INVALID_HANDLE_VALUE)
        return sc_fail(region->host, SCULL_ERR_FILE, "%s: cannot list the folder: error %lu",
                       folder, GetLastError());
    const char **found = NULL;
    int64_t capacity = 0;
    bool has_memory = true;
    do {
        char name[4 * MAX_PATH];
        if (entry.cFileName[0] == '.' || entry.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ||
            !WideCharToMultiByte(CP_UTF8, 0, entry.cFileName, -1, name, sizeof name, NULL, NULL))
            continue;
        has_memory = sc_reserve(region->host, &found, &capacity, *count + 1, sizeof *found) &&
                     (found[(*count)++] = sc_region_format(region, "%s", name));
    } while (has_memory && FindNextFileW(listing, &entry));
    FindClose(listing);
    *names = has_memory ? sc_region_copy(region, found, (size_t)*count, sizeof *found) : NULL;
    sc_free(region->host, found);
    if (!*names) return SCULL_ERR_MEMORY;
    qsort(*names, (size_t)*count, sizeof **names, by_name);
    return SCULL_OK;
}

/* Unlocking pages that are not locked takes them out of the working set. */
void sc_blob_evict(sc_blob blob) {
    if (blob.is_mapped && blob.size) VirtualUnlock((void *)blob.data, (size_t)blob.size);
}
