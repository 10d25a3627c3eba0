/* place.h: a path as the system is given it. For base/ alone. */
#ifndef SC_PLACE_H
#define SC_PLACE_H

#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define SC_MODIFIED st_mtimespec
#define SC_ONLY_AS_PLACE O_RDONLY
#else
#define SC_MODIFIED st_mtim     /* of a struct stat */
#define SC_ONLY_AS_PLACE O_PATH /* opens a folder that need not be readable */
#endif

/* The first two arguments of openat and its kin. */
typedef struct sc_place {
    int folder;
    const char *name; /* the end of the path, or "." */
} sc_place;
/* During a job, a path starts from a folder that the job's guard holds open. */
sc_place sc_place_of(const scull_host *host, const char *path);

sc_file_id sc_id_from(const struct stat *about);
/* Follows links. All zeros where there is nothing. */
struct stat sc_stat(const scull_host *host, const char *path);
/* A new name lasts through a power cut only once the folder that holds it is synced. */
bool sc_sync_folder(sc_place folder);
scull_status sc_map_descriptor(const scull_host *host, const char *path, int descriptor,
                               int64_t size, sc_blob *blob);

scull_status sc_fail_with_errno(const scull_host *host, const char *action, const char *path);
scull_status sc_refuse_irregular(const scull_host *host, const char *path, mode_t mode);

#endif
