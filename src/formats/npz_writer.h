/* npz_writer.h: npy files, packed without compression as NumPy's savez packs them. */
#ifndef SC_NPZ_WRITER_H
#define SC_NPZ_WRITER_H

#include "base/file.h"

/* Replaces the file at `path`. names, files: [count]; each file is a whole npy. */
scull_status sc_write_npz(const scull_host *host, const char *path, int64_t count,
                          const char *const *names, const sc_blob *files);

#endif
