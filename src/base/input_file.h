/* input_file.h: the bytes of a user's file, which another process may change or cut short at any
 * time.
 *
 * To touch a mapping past the end of its file raises SIGBUS, and a guest installs no handler. So a
 * file is mapped only for a host that has asked for that. Otherwise it is copied: into memory, or
 * if it is large, into a temporary file. */
#ifndef SC_INPUT_FILE_H
#define SC_INPUT_FILE_H

#include "base/file.h"

typedef struct sc_input_file {
    const char *path;
    int descriptor;
    int64_t size, modified; /* when it was opened; the time is in nanoseconds */
    sc_blob blob;
    bool is_in_place; /* the blob is a mapping of the file itself */
} sc_input_file;

/* It must be closed if this succeeds. The path must outlive it. */
scull_status sc_input_file_open(const scull_host *host, const char *path, sc_input_file *input);
/* Sets the blob, which the caller then owns. Up to SC_LARGEST_IN_MEMORY, it is a copy in memory. */
scull_status sc_input_file_load(const scull_host *host, sc_input_file *input);
/* The same for a file that a model will copy: unless it is small, sc_blob_evict works on it. */
scull_status sc_input_file_load_weights(const scull_host *host, sc_input_file *input);
/* From the file, and not from the blob, so a file that has been cut short gives an error. */
scull_status sc_input_file_read(const scull_host *host, const sc_input_file *input, int64_t offset,
                                int64_t size, void *bytes);
/* The same into a blob that nothing else can change. */
scull_status sc_input_file_copy(const scull_host *host, const sc_input_file *input, int64_t offset,
                                int64_t size, sc_blob *copy);
/* An error if the file has been written to since it was opened. One that was only moved, deleted
 * or replaced by another is still whole for us. */
scull_status sc_input_file_check(const scull_host *host, const sc_input_file *input);
void sc_input_file_close(const sc_input_file *input);

#endif
