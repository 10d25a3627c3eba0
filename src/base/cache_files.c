#include "base/cache_files.h"

#include "base/machine.h"
#include "base/place.h"

#include <errno.h>

scull_status sc_lock_file(const scull_host *host, const char *path, sc_poll poll, int *lock) {
    *lock = sc_open_at(sc_place_of(host, path), SC_TO_LOCK);
    if (*lock < 0) return sc_fail_with_errno(host, "write", path);
    while (!sc_try_lock(*lock)) {
        SC_TRY(poll.call(poll.user));
        sc_sleep(0.02);
    }
    return SCULL_OK;
}

void sc_unlock_file(int lock) {
    /* A close alone would leave it with a child that was forked meanwhile. */
    if (lock >= 0) sc_unlock(lock);
    sc_file_close(lock);
}

scull_status sc_make_link(const scull_host *host, const char *target, const char *path,
                          bool *is_made) {
    if (!sc_file_exists(host, path)) sc_file_remove(host, path); /* a broken link */
    *is_made = sc_symlink_at(target, sc_place_of(host, path)) || errno == EEXIST;
    return *is_made || errno == EPERM || errno == ENOSYS
               ? SCULL_OK
               : sc_fail_with_errno(host, "make the link", path);
}
