/* npy.h: NumPy's file of one array, versions 1 to 3. Nothing is ever unpickled. */
#ifndef SC_NPY_H
#define SC_NPY_H

#include "formats/array.h"
#include "formats/stream.h"

enum { SC_NPY_LONGEST_HEADER = 1 << 12 };

bool sc_is_npy(const sc_file_prefix *head);
/* Sets the array's element and layout from the file's first bytes. `path` is for messages. */
scull_status sc_npy_parse_header(const scull_host *host, const char *path, const char *bytes,
                                 int64_t size, sc_array *array, int64_t *header_size);
scull_status sc_npy_read(sc_arrays *arrays, const char *path, const char *name);

/* The header of a row-major array, which its elements are to follow. */
void sc_npy_put_header(sc_writer *out, sc_element element, const scull_operand *shape);
/* One string of an element's size, from UTF-8. */
void sc_npy_put_text(sc_writer *out, sc_element utf32, const char *text);
/* A whole file of such strings. */
void sc_npy_put_texts(sc_writer *out, const char *const *texts, int64_t count);

#endif
