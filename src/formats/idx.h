/* idx.h: the format of MNIST, gzipped or not: two zero bytes, a type, a rank, the dimensions as
 * 32-bit numbers, then the elements. All is big-endian. */
#ifndef SC_IDX_H
#define SC_IDX_H

#include "formats/array.h"
#include "formats/stream.h"

/* 0 if the file is not IDX. */
int sc_idx_rank(const sc_file_prefix *head);
scull_status sc_idx_read(sc_arrays *arrays, const char *path, const char *name);

#endif
