#include "base/file.h"

#include "base/os.h"
#include "base/shape.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FILE_BUFFER = 1 << 16 };

static scull_status fail_with_errno(const scull_host *host, const char *action, const char *path) {
    const char *remedy = errno == ENOSPC || errno == EDQUOT    ? "; make room there"
                         : errno == ENOENT || errno == ENOTDIR ? "; check the path"
                                                               : "";
    return sc_fail(host, SCULL_ERR_FILE, "%s: cannot %s: %s%s", path, action, strerror(errno),
                   remedy);
}

static sc_path path_of(const char *first, const char *second, const char *third) {
    sc_path path;
    if (snprintf(path.chars, sizeof path.chars, "%s%s%s", first, second, third) < 0)
        path.chars[0] = 0;
    return path;
}

sc_path sc_path_join(const char *folder, const char *name) {
    return path_of(folder, sc_path_ends_with(folder, "/") ? "" : "/", name);
}

sc_path sc_path_absolute(const char *path) {
    sc_path found;
    if (realpath(path, found.chars)) return found;
    bool relative = *path != '/' && getcwd(found.chars, sizeof found.chars);
    return relative ? sc_path_join(found.chars, path) : path_of(path, "", "");
}

sc_path sc_path_beside(const char *path, const char *name) {
    sc_path folder = path_of(path, "", "");
    return sc_path_join(dirname(folder.chars), name);
}

bool sc_path_ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && !strcasecmp(path + length - tail, ending);
}

static mode_t mode_of(const char *path) {
    struct stat about;
    return stat(path, &about) ? 0 : about.st_mode;
}

bool sc_path_exists(const char *path) { return mode_of(path) != 0; }
bool sc_path_is_folder(const char *path) { return S_ISDIR(mode_of(path)); }
int64_t sc_size_of_file(const char *path) {
    struct stat about;
    return stat(path, &about) ? 0 : about.st_size;
}

void sc_path_remove(const char *path) { (void)remove(path); }

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

scull_status sc_list_entries(sc_region *region, const char *folder, const char ***names,
                             int64_t *count) {
    DIR *listing = opendir(folder);
    if (!listing) return fail_with_errno(region->host, "list the folder", folder);
    const char **found = NULL;
    int64_t capacity = 0;
    bool has_memory = true;
    *count = 0;
    for (struct dirent *entry; has_memory && (errno = 0, entry = readdir(listing));) {
        if (entry->d_name[0] == '.') continue;
        has_memory = sc_reserve(region->host, &found, &capacity, *count + 1, sizeof *found) &&
                     (found[(*count)++] = sc_region_format(region, "%s", entry->d_name));
    }
    scull_status status =
        has_memory && errno ? fail_with_errno(region->host, "list the folder", folder) : SCULL_OK;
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
        if (S_ISREG(mode_of(sc_path_join(folder, (*names)[i]).chars)))
            (*names)[(*count)++] = (*names)[i];
    return SCULL_OK;
}

/* A new name lasts through a power cut only once the folder that holds it is synced. */
static bool sync_name(const char *path) {
    int descriptor = open(sc_path_beside(path, ".").chars, O_RDONLY | O_CLOEXEC);
    bool is_synced = descriptor < 0 || !fsync(descriptor) || errno == EINVAL;
    sc_file_close(descriptor);
    return is_synced;
}

static bool make_one_folder(const char *path) {
    if (sc_path_exists(path)) return true;
    return mkdir(path, 0777) ? errno == EEXIST : sync_name(path);
}

scull_status sc_make_folder(const scull_host *host, const char *path) {
    sc_path parent = path_of(path, "", "");
    bool is_made = true;
    for (char *slash = parent.chars; is_made && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        is_made = make_one_folder(parent.chars);
        *slash = '/';
    }
    return is_made && make_one_folder(path) ? SCULL_OK
                                            : fail_with_errno(host, "make the folder", path);
}

scull_status sc_lock_folder(const scull_host *host, const char *path, int *descriptor) {
    *descriptor = -1;
    SC_TRY(sc_make_folder(host, path));
    *descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*descriptor < 0) return fail_with_errno(host, "use it as a folder", path);
    /* Some network file systems lock no folders. That is no reason to refuse them. */
    if (!flock(*descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK) return SCULL_OK;
    sc_file_close(*descriptor);
    *descriptor = -1;
    return sc_fail(host, SCULL_ERR_FILE,
                   "%s: another process is using this folder; wait for it, or choose another",
                   path);
}

static scull_status refuse_irregular(const scull_host *host, const char *path) {
    return sc_fail(host, SCULL_ERR_FILE, "%s: it is %s, but a regular file is needed", path,
                   sc_path_is_folder(path) ? "a folder" : "a pipe or a device");
}

static bool is_irregular(const char *path) {
    mode_t mode = mode_of(path);
    return mode && !S_ISREG(mode);
}

scull_status sc_file_open(const scull_host *host, const char *path, int *descriptor) {
    *descriptor = -1;
    if (is_irregular(path)) return refuse_irregular(host, path);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return *descriptor < 0 ? fail_with_errno(host, "open it", path) : SCULL_OK;
}

void sc_file_close(int descriptor) {
    if (descriptor >= 0) close(descriptor);
}

static scull_status map_descriptor(const scull_host *host, const char *path, int descriptor,
                                   sc_blob *blob) {
    struct stat about;
    if (fstat(descriptor, &about)) return fail_with_errno(host, "read it", path);
    const void *data = about.st_size
                           ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_SHARED, descriptor, 0)
                           : "";
    if (data == MAP_FAILED) return fail_with_errno(host, "map it into memory", path);
    *blob = (sc_blob){data, about.st_size, true};
    return SCULL_OK;
}

scull_status sc_map_file(const scull_host *host, const char *path, sc_blob *blob) {
    int descriptor;
    *blob = (sc_blob){0};
    SC_TRY(sc_file_open(host, path, &descriptor));
    scull_status status = map_descriptor(host, path, descriptor, blob);
    sc_file_close(descriptor);
    return status;
}

void sc_blob_free(const scull_host *host, sc_blob *blob) {
    if (!blob->is_mapped) sc_free(host, (void *)blob->data);
    if (blob->is_mapped && blob->size) munmap((void *)blob->data, (size_t)blob->size);
    *blob = (sc_blob){0};
}

void sc_blob_evict(sc_blob blob) {
    if (blob.is_mapped && blob.size) madvise((void *)blob.data, (size_t)blob.size, MADV_DONTNEED);
}

/* ---- Writing ------------------------------------------------------------------------------- */

static void start(sc_writer *writer, const scull_host *host, const char *path, int64_t capacity) {
    *writer = (sc_writer){.host = host,
                          .descriptor = -1,
                          .path = path_of(path, "", ""),
                          .buffer = sc_alloc_raw(host, (size_t)capacity, 1),
                          .capacity = capacity};
    if (!writer->buffer) writer->status = SCULL_ERR_MEMORY;
}

static void check(sc_writer *writer, bool succeeded) {
    if (!succeeded && !writer->status)
        writer->status = fail_with_errno(writer->host, "write", writer->path.chars);
}

void sc_writer_replace(sc_writer *writer, const scull_host *host, const char *path) {
    start(writer, host, path, FILE_BUFFER);
    /* The rename would put a file in the place of /dev/null, or of the link /dev/stdout. */
    if (is_irregular(path) || sc_glob_matches("/dev/std*", path))
        writer->status = refuse_irregular(host, path);
    if (writer->status) return;
    writer->partial = path_of(path, ".partial", "");
    writer->descriptor =
        open(writer->partial.chars, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    check(writer, writer->descriptor >= 0);
}

void sc_writer_replace_shared(sc_writer *writer, const scull_host *host, const char *path) {
    start(writer, host, path, FILE_BUFFER);
    writer->partial = path_of(path, ".XXXXXX", "");
    writer->descriptor = mkostemp(writer->partial.chars, O_CLOEXEC);
    if (writer->descriptor < 0) writer->partial.chars[0] = 0;
    check(writer, writer->descriptor >= 0);
}

void sc_writer_append(sc_writer *writer, const scull_host *host, const char *path, int64_t keep) {
    start(writer, host, path, FILE_BUFFER);
    if (writer->status) return;
    writer->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    int64_t size = writer->descriptor < 0 ? -1 : lseek(writer->descriptor, 0, SEEK_END);
    check(writer, size >= 0 && (size <= keep || !ftruncate(writer->descriptor, keep)));
    writer->size = sc_min(size, keep);
}

void sc_writer_spool(sc_writer *writer, const scull_host *host, int64_t capacity) {
    /* Not /tmp, which is often memory. */
    const char *folder = sc_environment("TMPDIR");
    start(writer, host, folder ? folder : access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp", capacity);
}

static void open_temporary(sc_writer *writer) {
    sc_path name = sc_path_join(writer->path.chars, "scull-XXXXXX");
    writer->path = path_of("a temporary file in ", writer->path.chars, " (TMPDIR moves it)");
    writer->descriptor = mkostemp(name.chars, O_CLOEXEC);
    check(writer, writer->descriptor >= 0 && !unlink(name.chars));
}

static void write_all(sc_writer *writer, const char *bytes, int64_t size) {
    if (!writer->status && writer->descriptor < 0) open_temporary(writer);
    while (size > 0 && !writer->status) {
        ssize_t written = write(writer->descriptor, bytes, (size_t)size);
        check(writer, written >= 0 || errno == EINTR);
        bytes += sc_max(written, 0);
        size -= sc_max(written, 0);
    }
}

scull_status sc_writer_flush(sc_writer *writer) {
    write_all(writer, writer->buffer, writer->buffered);
    writer->buffered = 0;
    return writer->status;
}

void sc_writer_put(sc_writer *writer, const void *bytes, int64_t size) {
    if (size > writer->capacity - writer->buffered) sc_writer_flush(writer);
    if (writer->status || size == 0) return;
    writer->size += size;
    if (size > writer->capacity) {
        write_all(writer, bytes, size);
        return;
    }
    memcpy(writer->buffer + writer->buffered, bytes, (size_t)size);
    writer->buffered += size;
}

void sc_writer_put_text(sc_writer *writer, const char *text) {
    sc_writer_put(writer, text, (int64_t)strlen(text));
}

scull_status sc_writer_sync(sc_writer *writer) {
    if (!sc_writer_flush(writer)) check(writer, !fsync(writer->descriptor));
    return writer->status;
}

/* With a second link the file is never missing. Some file systems have no links. */
static bool keep_as(const char *path, const char *previous) {
    if (!sc_path_exists(path)) return true;
    (void)unlink(previous);
    return !link(path, previous) || !rename(path, previous);
}

scull_status sc_writer_commit(sc_writer *writer, const char *previous) {
    const char *path = writer->path.chars;
    if (!sc_writer_sync(writer)) {
        check(writer, !close(writer->descriptor));
        writer->descriptor = -1;
    }
    if (!writer->status && previous) check(writer, keep_as(path, previous));
    if (!writer->status) check(writer, !rename(writer->partial.chars, path));
    if (!writer->status) {
        writer->partial.chars[0] = 0;
        check(writer, sync_name(path));
    }
    sc_writer_close(writer);
    return writer->status;
}

scull_status sc_writer_finish_spool(sc_writer *writer, sc_blob *blob) {
    *blob = (sc_blob){0};
    if (!writer->status && writer->descriptor < 0) {
        *blob = (sc_blob){writer->buffer, writer->buffered, false};
        writer->buffer = NULL;
    } else if (!sc_writer_flush(writer)) {
        writer->status = map_descriptor(writer->host, writer->path.chars, writer->descriptor, blob);
    }
    sc_writer_close(writer);
    return writer->status;
}

void sc_writer_close(sc_writer *writer) {
    if (!writer->host) return;
    sc_file_close(writer->descriptor);
    if (writer->partial.chars[0]) unlink(writer->partial.chars);
    sc_free(writer->host, writer->buffer);
    writer->host = NULL;
}
