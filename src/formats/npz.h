/* npz.h: a zip file of npy files, stored or compressed, zip64 too. */
#ifndef SC_NPZ_H
#define SC_NPZ_H

#include "formats/array.h"
#include "formats/stream.h"

bool sc_is_zip(const sc_file_prefix *head);
scull_status sc_npz_read(sc_arrays *arrays, const char *path);

#endif
