/* file.h: what the library asks of the file system. Every failure's message names the file. */
#ifndef SC_FILE_H
#define SC_FILE_H

#include "base/region.h"

enum { SC_PATH_SIZE = 4096 };

/* "folder/name". One that is too long for the system stays so, and fails when it is used. */
typedef struct sc_path {
    char chars[SC_PATH_SIZE + 1];
} sc_path;
sc_path sc_path_join(const char *folder, const char *name);
sc_path sc_path_beside(const char *path, const char *name); /* in the same folder */
sc_path sc_path_absolute(const char *path);
/* Whatever the letter case. */
bool sc_path_ends_with(const char *path, const char *ending);

bool sc_path_exists(const char *path);
bool sc_path_is_folder(const char *path);
int64_t sc_size_of_file(const char *path); /* 0 if it cannot be told */
/* Removes a file or an empty folder, if it can. */
void sc_path_remove(const char *path);

/* The regular files in a folder, sorted by name, without the hidden ones. */
scull_status sc_list_files(sc_region *region, const char *folder, const char ***names,
                           int64_t *count);
/* The same with folders, broken links and all else. */
scull_status sc_list_entries(sc_region *region, const char *folder, const char ***names,
                             int64_t *count);

/* With its parents. It may exist already. */
scull_status sc_make_folder(const scull_host *host, const char *path);
/* Makes the folder, and holds it against other processes and threads until
 * sc_file_close(*descriptor) or the end of this process. */
scull_status sc_lock_folder(const scull_host *host, const char *path, int *descriptor);

/* Opens a regular file for reading. */
scull_status sc_file_open(const scull_host *host, const char *path, int *descriptor);
void sc_file_close(int descriptor); /* a negative one is ignored */

/* Read-only bytes, mapped from a file or allocated. */
typedef struct sc_blob {
    const char *data;
    int64_t size;
    bool is_mapped;
} sc_blob;
scull_status sc_map_file(const scull_host *host, const char *path, sc_blob *blob);
void sc_blob_free(const scull_host *host, sc_blob *blob);
/* Takes what has been read of a mapped blob out of this process's memory. It stays readable. */
void sc_blob_evict(sc_blob blob);

/* Buffered output that keeps its first error, so that writes need no checks. A zeroed writer may be
 * closed, and an opened one must be, whatever failed. */
typedef struct sc_writer {
    const scull_host *host;
    scull_status status;
    int descriptor;
    sc_path path;
    sc_path partial; /* the file that is to replace `path`, or empty */
    char *buffer;
    int64_t buffered, capacity;
    int64_t size; /* of the whole output so far */
} sc_writer;

/* Output that replaces `path`, all at once, in sc_writer_commit. */
void sc_writer_replace(sc_writer *writer, const scull_host *host, const char *path);
/* The same where others may be replacing it too. The last wins, and only its owner may read it. */
void sc_writer_replace_shared(sc_writer *writer, const scull_host *host, const char *path);
/* Output that follows the first `keep` bytes of `path`, or all of them if it has fewer. */
void sc_writer_append(sc_writer *writer, const scull_host *host, const char *path, int64_t keep);
/* Output for sc_writer_finish_spool. It stays in memory up to `capacity` bytes; beyond that all of
 * it goes to an unnamed temporary file, so that it may be larger than memory. */
void sc_writer_spool(sc_writer *writer, const scull_host *host, int64_t capacity);

void sc_writer_put(sc_writer *writer, const void *bytes, int64_t size);
void sc_writer_put_text(sc_writer *writer, const char *text);
scull_status sc_writer_flush(sc_writer *writer);
/* Returns once the output is on the disk. */
scull_status sc_writer_sync(sc_writer *writer);

/* These three close the writer. `previous`, unless NULL, becomes the name of the replaced file. */
scull_status sc_writer_commit(sc_writer *writer, const char *previous);
scull_status sc_writer_finish_spool(sc_writer *writer, sc_blob *blob);
void sc_writer_close(sc_writer *writer); /* drops what is not flushed or committed */

#endif
