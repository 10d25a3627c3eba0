/* parts.h: the files of a sharded checkpoint. Every replica writes one, with its part of each
 * trained tensor. Their names have their checksums, so none replaces one that is in use, and they
 * count for nothing until a checkpoint lists them. docs/reference/formats.md describes them. */
#ifndef SC_PARTS_H
#define SC_PARTS_H

#include "weights/tensor_file.h"

/* Collective. Writes this replica's part beside `path`, and on the first adds to out->metadata what
 * finds the parts again. */
scull_status sc_save_parts(const sc_saving *out, const char *path);

/* If the metadata lists parts: checks them, and adds their tensors to in->arrays, whole but with no
 * data. SCULL_ERR_DATA where one is missing or damaged. With in->together, it is collective. */
scull_status sc_open_parts(sc_loading *in, json_t *metadata);
/* Gives a range of such an array as a vector, which lasts until the next call. */
scull_status sc_read_from_parts(sc_loading *in, const sc_array *array, sc_range range,
                                sc_array *vector);
/* The same for a range within one part of it. */
scull_status sc_read_from_part(sc_loading *in, const sc_array *array, int64_t index, sc_range range,
                               sc_array *vector);
sc_sharding sc_sharding_in_parts(const sc_loading *in, const sc_array *array);
void sc_close_parts(sc_loading *in);

/* Removes the folder's parts that none of its checkpoints lists, if it can. No replica may be
 * writing one. */
scull_status sc_remove_unlisted_parts(const scull_host *host, const char *folder);

#endif
