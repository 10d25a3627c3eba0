/* file.h: what the library asks of the file system. Every failure's message names the file. */
#ifndef SC_FILE_H
#define SC_FILE_H

#include "base/region.h"

enum { SC_PATH_SIZE = 4096 };
/* What is read or decompressed is kept in memory up to this size, and more in a temporary file. */
#define SC_LARGEST_IN_MEMORY ((int64_t)256 << 20)

#ifdef _WIN32
#define SC_SEPARATORS "/\\"
#else
#define SC_SEPARATORS "/"
#endif

/* "folder/name", in UTF-8. One that is too long for the system stays so, and fails when it is used.
 */
typedef struct sc_path {
    char chars[SC_PATH_SIZE + 1];
} sc_path;
sc_path sc_path_format(const char *format, ...) SC_PRINTF(1, 2);
sc_path sc_path_join(const char *folder, const char *name);
sc_path sc_path_beside(const char *path, const char *name); /* in the same folder */
const char *sc_path_name(const char *path);                 /* its last part */
sc_path sc_path_absolute(const char *path);                 /* with forward slashes */
sc_path sc_path_in_environment(const char *name);           /* empty if it is unset */
bool sc_is_separator(char c);
/* The length of a leading "/", and on Windows of "C:/" or "//server/share/". */
size_t sc_path_root_size(const char *path);
/* On Windows, "/folder" and "C:name" are neither. */
bool sc_path_is_absolute(const char *path);
bool sc_path_is_relative(const char *path);
/* Whatever the letter case. */
bool sc_path_ends_with(const char *path, const char *ending);

/* The same for every name of one file. */
typedef struct sc_file_id {
    uint64_t device, inode;
} sc_file_id;

/* Calls that take a host start from the folders that its guard holds open, as guard.h says. */
bool sc_file_exists(const scull_host *host, const char *path);
bool sc_folder_has(const scull_host *host, const char *folder, const char *name);
bool sc_is_folder(const scull_host *host, const char *path);
int64_t sc_file_size(const scull_host *host, const char *path); /* 0 if it cannot be told */
bool sc_is_newer(const scull_host *host, const char *path, const char *other);
scull_status sc_file_rename(const scull_host *host, const char *from, const char *to);
void sc_file_remove(const scull_host *host, const char *path); /* if it can */

/* The regular files in a folder, sorted by name, without the hidden ones. */
scull_status sc_list_files(sc_region *region, const char *folder, const char ***names,
                           int64_t *count);
/* The same with folders, broken links and all else. */
scull_status sc_list_entries(sc_region *region, const char *folder, const char ***names,
                             int64_t *count);

/* With its parents. It may exist already. */
scull_status sc_make_folder(const scull_host *host, const char *path);

/* Opens a regular file for reading. */
scull_status sc_file_open(const scull_host *host, const char *path, int *descriptor);
void sc_file_close(int descriptor); /* a negative one is ignored */

/* Read-only bytes, mapped from a file or allocated. */
typedef struct sc_blob {
    const char *data;
    int64_t size;
    bool is_mapped;
} sc_blob;
/* A whole file, for a short while. Only one beyond SC_LARGEST_IN_MEMORY is ever mapped. */
scull_status sc_map_file(const scull_host *host, const char *path, sc_blob *blob);
void sc_blob_free(const scull_host *host, sc_blob *blob);
/* Takes what has been read of a mapped blob out of this process's memory. It stays readable. */
void sc_blob_evict(sc_blob blob);

/* A spool's part in a file that replicas share, as peers.h says. */
typedef struct sc_spool_share {
    const struct sc_peers *peers; /* or NULL */
    int64_t index, count;         /* among those that have the file; 0 of them if none does */
    uint64_t folder, inode;
    int64_t blocks; /* so far, with their */
    uint64_t hash;
} sc_spool_share;

/* Buffered output that keeps its first error, so that writes need no checks. A zeroed writer may be
 * closed, and an opened one must be, whatever failed. */
typedef struct sc_writer {
    const scull_host *host;
    scull_status status;
    int64_t process; /* in a forked child, it writes and removes nothing */
    int descriptor, folder;
    sc_path path;
    char partial[256]; /* the file in `folder` that is to replace `path`, or empty */
    char *buffer;
    int64_t buffered, capacity;
    int64_t size; /* of the whole output so far */
    bool writes_behind;
    int64_t cached; /* bytes written since it last did */
    sc_spool_share share;
} sc_writer;

/* Output that replaces `path`, all at once, in sc_writer_commit, if guard.h allows it. Of
 * several writers, the last to commit wins. */
void sc_writer_replace(sc_writer *writer, const scull_host *host, const char *path);
/* The same for a file of a cache, which only its owner may read. */
void sc_writer_replace_shared(sc_writer *writer, const scull_host *host, const char *path);
/* Removes what killed writers have left beside `path`. No other may be writing it. */
void sc_remove_partial_files(const scull_host *host, const char *path);
/* Output that follows the first `keep` bytes of `path`, or all of them if it has fewer. */
void sc_writer_append(sc_writer *writer, const scull_host *host, const char *path, int64_t keep);
/* Output that follows what a cache's file holds. Unlike an append, it goes to the offsets that this
 * writer has counted, so two that write the same bytes do each other no harm. */
void sc_writer_continue(sc_writer *writer, const scull_host *host, const char *path);
/* Output for sc_writer_finish_spool. It stays in memory up to `capacity` bytes; beyond that all of
 * it goes to an unnamed temporary file, so that it may be larger than memory. */
void sc_writer_spool(sc_writer *writer, const scull_host *host, int64_t capacity);

void sc_writer_put(sc_writer *writer, const void *bytes, int64_t size);
void sc_writer_put_text(sc_writer *writer, const char *text);
/* After sc_writer_replace or _continue: later output goes there, and `size` is that offset. */
void sc_writer_seek(sc_writer *writer, int64_t offset);
scull_status sc_writer_flush(sc_writer *writer);
/* Returns once the output is on the disk. */
scull_status sc_writer_sync(sc_writer *writer);

/* These four close the writer. The replaced file moves to `previous` beside it, unless NULL. */
scull_status sc_writer_commit(sc_writer *writer, const char *previous);
/* Under another name in the same folder. */
scull_status sc_writer_commit_as(sc_writer *writer, const char *path);
scull_status sc_writer_finish_spool(sc_writer *writer, sc_blob *blob);
void sc_writer_close(sc_writer *writer); /* drops what is not flushed or committed */

#endif
