/* array_files.h: named arrays from whichever format holds them, told by content. */
#ifndef SC_ARRAY_FILES_H
#define SC_ARRAY_FILES_H

#include "formats/array.h"
#include "formats/stream.h"

bool sc_is_array_file(const sc_file_prefix *head);
/* An npz or safetensors file, a folder of npy files, or one npy file, whose array is then called
 * `lone_name`. */
scull_status sc_read_array_files(sc_arrays *arrays, const char *path, const char *lone_name);

#endif
