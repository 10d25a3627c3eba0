/* cache_files.h: what a cache that other programs share needs of the file system. */
#ifndef SC_CACHE_FILES_H
#define SC_CACHE_FILES_H

#include "base/poll.h"

/* Makes the file, and waits until no other process or thread holds its flock. On a file system with
 * no locks it returns at once. *lock must be given to sc_unlock_file, whatever the status. */
scull_status sc_lock_file(const scull_host *host, const char *path, sc_poll poll, int *lock);
void sc_unlock_file(int lock);

/* Makes `path` a symbolic link to `target`, unless it leads to a file already. *is_made is false if
 * the file system has no such links. */
scull_status sc_make_link(const scull_host *host, const char *target, const char *path,
                          bool *is_made);

/* The bytes that may still be written there; INT64_MAX if the system does not say. */
int64_t sc_free_space(const char *folder);

#endif
