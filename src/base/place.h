/* place.h: the system's calls on files, which posix/ and windows/ each provide. For base/ alone.
 *
 * One that fails gives false or a negative number, and sets errno. Descriptors are the C library's,
 * and are not inherited by other programs. */
#ifndef SC_PLACE_H
#define SC_PLACE_H

#include "base/file.h"

/* A path as the system is given it. */
typedef struct sc_place {
    int folder;       /* a descriptor, or SC_WORKING_FOLDER */
    const char *name; /* the end of the path, or "." */
} sc_place;
enum { SC_WORKING_FOLDER = -100 };
/* During a job, a path starts from a folder that the job's guard holds open. */
sc_place sc_place_of(const scull_host *host, const char *path);

typedef enum sc_file_kind { SC_NO_FILE, SC_REGULAR_FILE, SC_FOLDER, SC_OTHER_FILE } sc_file_kind;

typedef struct sc_file_facts {
    sc_file_kind kind;
    sc_file_id id;
    int64_t size, modified; /* the time is in nanoseconds */
    bool is_deleted;
} sc_file_facts;
/* These follow links, and give all zeros where they fail. */
sc_file_facts sc_facts_at(sc_place place);
sc_file_facts sc_facts_of_descriptor(int descriptor);
static inline sc_file_facts sc_stat(const scull_host *host, const char *path) {
    return sc_facts_at(sc_place_of(host, path));
}

/* ---- Open files ---------------------------------------------------------------------------- */

/* Whoever has a file open, others may still write, rename and remove it. */
typedef enum sc_opening {
    SC_TO_READ,
    SC_TO_APPEND,   /* this and the next two make the file if it is missing */
    SC_TO_CONTINUE, /* to write at any offset; a link is refused */
    SC_TO_LOCK,
    SC_FOLDER_TO_LOCK,
    SC_FOLDER_AS_PLACE /* it need not be readable */
} sc_opening;
int sc_open_at(sc_place place, sc_opening how);
/* A new file, to write. It is as private as the file `like` in the same folder, if there is one.
 * With NULL, it is its owner's alone where the system has such modes. */
int sc_create_at(sc_place place, const char *like);
sc_path sc_temporary_folder(void);
/* A file that is gone once it is closed and unmapped, however the process ends. */
int sc_create_temporary(const char *folder);
bool sc_close(int descriptor);

/* These two may do a part, and give its size. */
int64_t sc_read_some(int descriptor, void *bytes, int64_t size, int64_t offset);
int64_t sc_write_some(int descriptor, const void *bytes, int64_t size);
bool sc_seek(int descriptor, int64_t offset);
int64_t sc_seek_end(int descriptor);
bool sc_truncate(int descriptor, int64_t size); /* appends then go on from there */
bool sc_sync(int descriptor);
/* A hint: starts writing the file to the disk, and drops from the cache what has got there. */
void sc_write_behind(int descriptor);
const void *sc_map(int descriptor, int64_t size); /* or NULL */
void sc_unmap(const void *data, int64_t size);

/* ---- Names --------------------------------------------------------------------------------- */

bool sc_rename_at(sc_place from, sc_place to); /* replaces `to`, all at once */
bool sc_link_at(sc_place from, sc_place to);
bool sc_symlink_at(const char *target, sc_place place); /* ENOSYS or EPERM if there are none */
void sc_remove_at(sc_place place);
bool sc_make_folder_at(sc_place place);
void sc_remove_folder_at(sc_place place); /* if it is empty */
/* A new name lasts through a power cut only once the folder that holds it is synced. */
bool sc_sync_folder(sc_place folder);
/* Gives each name to `visit`, in no order, until that gives false. */
bool sc_visit_folder(sc_place folder, bool (*visit)(void *user, const char *name), void *user);

/* ---- Locks, which end with their process --------------------------------------------------- */

/* These are false only if another holds the lock. Some network file systems have no locks, which is
 * no reason to refuse them. */
bool sc_try_lock(int descriptor);
void sc_unlock(int descriptor);
/* Where only files can be locked, *file is a hidden one in the folder, which goes when it is
 * closed. Elsewhere it is -1, and sc_unlock takes the folder. */
bool sc_try_lock_folder(int folder, int *file);

/* ---- In file.c ----------------------------------------------------------------------------- */

scull_status sc_map_descriptor(const scull_host *host, const char *path, int descriptor,
                               int64_t size, sc_blob *blob);
scull_status sc_fail_with_errno(const scull_host *host, const char *action, const char *path);
scull_status sc_refuse_irregular(const scull_host *host, const char *path, sc_file_kind kind);

#endif
