/* npz.h: a zip file of npy files, stored or compressed, zip64 too. */
#ifndef SC_NPZ_H
#define SC_NPZ_H

#include "formats/array.h"
#include "formats/stream.h"

bool sc_is_zip(const sc_head *head);
scull_status sc_npz_read(sc_arrays *arrays, const char *path);

/* Each of `files` is a whole npy file. Equal ones give equal bytes. */
scull_status sc_npz_write(const scull_host *host, const char *path, int64_t count,
                          const char *const *names, const sc_blob *files);

#endif
