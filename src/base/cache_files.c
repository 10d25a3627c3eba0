#include "base/cache_files.h"

#include "base/machine.h"
#include "base/place.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

scull_status sc_lock_file(const scull_host *host, const char *path, sc_poll poll, int *lock) {
    sc_place place = sc_place_of(host, path);
    *lock = openat(place.folder, place.name, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    /* Another user's file can be locked too, except on NFS. */
    if (*lock < 0 && errno == EACCES)
        *lock = openat(place.folder, place.name, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0) return sc_fail_with_errno(host, "write", path);
    while (flock(*lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        SC_TRY(poll.call(poll.user));
        sc_sleep(0.02);
    }
    return SCULL_OK;
}

void sc_unlock_file(int lock) {
    /* A close alone would leave it with a child that was forked meanwhile. */
    if (lock >= 0) flock(lock, LOCK_UN);
    sc_file_close(lock);
}

scull_status sc_make_link(const scull_host *host, const char *target, const char *path,
                          bool *is_made) {
    sc_place place = sc_place_of(host, path);
    if (!sc_file_exists(host, path)) sc_file_remove(host, path); /* a broken link */
    *is_made = !symlinkat(target, place.folder, place.name) || errno == EEXIST;
    return *is_made || errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS
               ? SCULL_OK
               : sc_fail_with_errno(host, "make the link", path);
}

int64_t sc_free_space(const char *folder) {
    struct statvfs about;
    int64_t bytes;
    /* Some FUSE file systems give zeros. */
    bool is_known = !statvfs(folder, &about) && about.f_blocks &&
                    !__builtin_mul_overflow(about.f_bavail, about.f_frsize, &bytes);
    return is_known ? bytes : INT64_MAX;
}
