/* files.c: place.h on POSIX systems, and what else of file.h differs between systems. */
#include "base/cache_files.h"
#include "base/os.h"
#include "base/place.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#ifdef __APPLE__
#define MODIFIED st_mtimespec
#define ONLY_AS_PLACE O_RDONLY
#else
#define MODIFIED st_mtim
#define ONLY_AS_PLACE O_PATH
#endif

static int start_of(sc_place place) {
    return place.folder == SC_WORKING_FOLDER ? AT_FDCWD : place.folder;
}

sc_path sc_path_absolute(const char *path) {
    sc_path found;
    if (realpath(path, found.chars)) return found;
    bool relative = *path != '/' && getcwd(found.chars, sizeof found.chars);
    return relative ? sc_path_join(found.chars, path) : sc_path_format("%s", path);
}

sc_path sc_path_in_environment(const char *name) {
    return sc_path_format("%s", sc_environment(name) ? sc_environment(name) : "");
}

static sc_file_facts facts_from(const struct stat *about) {
    uint64_t modified =
        (uint64_t)about->MODIFIED.tv_sec * 1000000000u + (uint64_t)about->MODIFIED.tv_nsec;
    return (sc_file_facts){.kind = S_ISREG(about->st_mode)   ? SC_REGULAR_FILE
                                   : S_ISDIR(about->st_mode) ? SC_FOLDER
                                                             : SC_OTHER_FILE,
                           .id = {(uint64_t)about->st_dev, about->st_ino},
                           .size = about->st_size,
                           .modified = (int64_t)modified,
                           .is_deleted = !about->st_nlink};
}

sc_file_facts sc_facts_at(sc_place place) {
    struct stat about;
    return fstatat(start_of(place), place.name, &about, 0) ? (sc_file_facts){0}
                                                           : facts_from(&about);
}

sc_file_facts sc_facts_of_descriptor(int descriptor) {
    struct stat about;
    return fstat(descriptor, &about) ? (sc_file_facts){0} : facts_from(&about);
}

int64_t sc_free_space(const char *folder) {
    struct statvfs about;
    int64_t bytes;
    /* Some FUSE file systems give zeros. */
    bool is_known = !statvfs(folder, &about) && about.f_blocks &&
                    !__builtin_mul_overflow(about.f_bavail, about.f_frsize, &bytes);
    return is_known ? bytes : INT64_MAX;
}

/* ---- Open files ---------------------------------------------------------------------------- */

int sc_open_at(sc_place place, sc_opening how) {
    static const int flags[] = {[SC_TO_READ] = O_RDONLY,
                                [SC_TO_APPEND] = O_WRONLY | O_CREAT | O_APPEND,
                                [SC_TO_CONTINUE] = O_WRONLY | O_CREAT | O_NOFOLLOW,
                                [SC_TO_LOCK] = O_RDWR | O_CREAT,
                                [SC_FOLDER_TO_LOCK] = O_RDONLY | O_DIRECTORY,
                                [SC_FOLDER_AS_PLACE] = ONLY_AS_PLACE | O_DIRECTORY};
    int descriptor = openat(start_of(place), place.name, flags[how] | O_CLOEXEC, 0666);
    /* Another user's file can be locked too, except on NFS. */
    if (descriptor < 0 && errno == EACCES && how == SC_TO_LOCK)
        return openat(start_of(place), place.name, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    return descriptor;
}

int sc_create_at(sc_place place, const char *like) {
    struct stat about;
    mode_t mode = !like                                       ? 0600
                  : fstatat(start_of(place), like, &about, 0) ? 0666
                                                              : (about.st_mode & 0666) | 0600;
    return openat(start_of(place), place.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

/* Not /tmp, which is often memory. */
sc_path sc_temporary_folder(void) {
    if (sc_environment("TMPDIR")) return sc_path_in_environment("TMPDIR");
    return sc_path_format("%s", access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp");
}

int sc_create_temporary(const char *folder) {
    sc_path name = sc_path_join(folder, "scull-XXXXXX");
    int descriptor = mkostemp(name.chars, O_CLOEXEC);
    if (descriptor < 0 || !unlink(name.chars)) return descriptor;
    close(descriptor);
    return -1;
}

bool sc_close(int descriptor) { return !close(descriptor); }

enum { MOST_AT_ONCE = 1 << 30 }; /* macOS refuses 2 GiB */

int64_t sc_read_some(int descriptor, void *bytes, int64_t size, int64_t offset) {
    return pread(descriptor, bytes, (size_t)(size < MOST_AT_ONCE ? size : MOST_AT_ONCE), offset);
}

int64_t sc_write_some(int descriptor, const void *bytes, int64_t size) {
    return write(descriptor, bytes, (size_t)(size < MOST_AT_ONCE ? size : MOST_AT_ONCE));
}

bool sc_seek(int descriptor, int64_t offset) { return lseek(descriptor, offset, SEEK_SET) >= 0; }
int64_t sc_seek_end(int descriptor) { return lseek(descriptor, 0, SEEK_END); }
bool sc_truncate(int descriptor, int64_t size) { return !ftruncate(descriptor, size); }

void sc_write_behind(int descriptor) {
    (void)descriptor;
#ifdef POSIX_FADV_DONTNEED
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
#endif
}

bool sc_sync(int descriptor) {
#ifdef F_FULLFSYNC /* macOS's fsync leaves the bytes in the disk's cache */
    if (!fcntl(descriptor, F_FULLFSYNC)) return true;
#endif
    return !fsync(descriptor);
}

const void *sc_map(int descriptor, int64_t size) {
    const void *data = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, descriptor, 0);
    return data == MAP_FAILED ? NULL : data;
}

void sc_unmap(const void *data, int64_t size) { munmap((void *)data, (size_t)size); }

void sc_blob_evict(sc_blob blob) {
    if (blob.is_mapped && blob.size) madvise((void *)blob.data, (size_t)blob.size, MADV_DONTNEED);
}

/* ---- Names --------------------------------------------------------------------------------- */

bool sc_rename_at(sc_place from, sc_place to) {
    return !renameat(start_of(from), from.name, start_of(to), to.name);
}

bool sc_link_at(sc_place from, sc_place to) {
    return !linkat(start_of(from), from.name, start_of(to), to.name, 0);
}

bool sc_symlink_at(const char *target, sc_place place) {
    if (!symlinkat(target, start_of(place), place.name)) return true;
    if (errno == EOPNOTSUPP) errno = ENOSYS;
    return false;
}

void sc_remove_at(sc_place place) { (void)unlinkat(start_of(place), place.name, 0); }
bool sc_make_folder_at(sc_place place) { return !mkdirat(start_of(place), place.name, 0777); }

void sc_remove_folder_at(sc_place place) {
    (void)unlinkat(start_of(place), place.name, AT_REMOVEDIR);
}

bool sc_sync_folder(sc_place folder) {
    int descriptor = sc_open_at(folder, SC_TO_READ);
    bool is_synced = descriptor < 0 || sc_sync(descriptor) || errno == EINVAL;
    sc_file_close(descriptor);
    return is_synced;
}

bool sc_visit_folder(sc_place folder, bool (*visit)(void *user, const char *name), void *user) {
    int descriptor = sc_open_at(folder, SC_FOLDER_TO_LOCK);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    const struct dirent *entry = NULL;
    while (listing && (errno = 0, entry = readdir(listing)) && visit(user, entry->d_name)) continue;
    int error = entry ? 0 : errno;
    if (listing) closedir(listing);
    if (!listing) sc_file_close(descriptor);
    errno = error;
    return !error;
}

/* ---- Locks --------------------------------------------------------------------------------- */

bool sc_try_lock(int descriptor) {
    return !flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK;
}

void sc_unlock(int descriptor) { flock(descriptor, LOCK_UN); }

bool sc_try_lock_folder(int folder, int *file) {
    *file = -1;
    return sc_try_lock(folder);
}
