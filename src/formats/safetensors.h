/* safetensors.h: a 64-bit length, a JSON header of that length, then the tensors' bytes. */
#ifndef SC_SAFETENSORS_H
#define SC_SAFETENSORS_H

#include "formats/array.h"
#include "formats/stream.h"

#include <jansson.h>

bool sc_is_safetensors(const sc_file_prefix *head);
/* The arrays point into `file`. Unless `metadata` is NULL, it is set to the header's object of
 * strings, or to NULL; the caller releases it. `path` is for messages. */
scull_status sc_safetensors_parse(sc_arrays *arrays, const char *path, sc_blob file,
                                  json_t **metadata);
scull_status sc_safetensors_read(sc_arrays *arrays, const char *path);
/* Reads the header alone, into empty `arrays`, which get no data. (*offsets)[i] is where that
 * array begins in the file, and lasts as long as they do. */
scull_status sc_safetensors_list(sc_arrays *arrays, const sc_input_file *file, int64_t **offsets);

/* All that comes before the data of these row-major arrays, which is to follow in their order.
 * `metadata` may be NULL. The caller frees the header. */
scull_status sc_safetensors_header(const sc_arrays *arrays, json_t *metadata, sc_blob *header);

#endif
