/* array.h: arrays as files hold them. They stay in the file's type, byte order and axis order, and
 * are converted an item at a time, so that a mapped file is never copied. */
#ifndef SC_ARRAY_H
#define SC_ARRAY_H

#include "base/input_file.h"
#include "base/quantized.h"
#include "base/shape.h"

#include <inttypes.h>

typedef enum sc_element_kind {
    SC_ELEMENT_BOOL,
    SC_ELEMENT_UNSIGNED,
    SC_ELEMENT_SIGNED,
    SC_ELEMENT_FLOAT,
    SC_ELEMENT_BFLOAT,
    SC_ELEMENT_UTF8, /* this and the next: text, padded with zeros */
    SC_ELEMENT_UTF32
} sc_element_kind;

typedef struct sc_element {
    sc_element_kind kind;
    int64_t bytes;
    bool big_endian;
    sc_quantized_type quantization; /* of f32 in a GGUF file, whose elements are read by blocks */
} sc_element;
sc_element sc_element_of(scull_dtype dtype);
/* SCULL_DTYPE_ANY where Scull has no such type. */
scull_dtype sc_dtype_of_element(sc_element element);
static inline bool sc_element_is_text(sc_element e) { return e.kind >= SC_ELEMENT_UTF8; }
static inline bool sc_element_is_real(sc_element e) {
    return e.kind == SC_ELEMENT_FLOAT || e.kind == SC_ELEMENT_BFLOAT;
}

typedef struct sc_array {
    const char *name;
    sc_element element;
    scull_operand layout; /* dense in some order of axes; its dtype is not used */
    const char *data;     /* at any alignment; NULL for an array that was not wanted */
} sc_array;

/* Such as "[8,131]". */
sc_type_text sc_shape_text(const scull_operand *layout);
/* The size of its data; -1 if that is beyond any file. */
int64_t sc_array_bytes(const sc_array *array);
/* Where the element with that row-major number is. */
const char *sc_array_element(const sc_array *array, int64_t number);
double sc_element_real(sc_element element, const char *at);
int64_t sc_element_integer(sc_element element, const char *at); /* saturates */
uint64_t sc_element_bits(sc_element element, const char *at);
/* Converts `count` elements, from row-major number `first` on. */
void sc_array_read(const sc_array *array, int64_t first, int64_t count, scull_dtype dtype,
                   void *out);

/* Arrays, and the memory behind them. Start as {.region.host = host}. */
typedef struct sc_arrays {
    sc_region region;
    const char *const *wanted; /* names, then NULL: readers may skip the rest. NULL for all */
    sc_array *items;
    int64_t count, capacity;
    sc_blob *blobs;
    int64_t blob_count, blob_capacity;
    bool is_data;           /* and not weights: it is read again for each batch */
    sc_input_file *sources; /* the files of data, and those of weights that are mapped */
    int64_t source_count, source_capacity;
} sc_arrays;

bool sc_arrays_want(const sc_arrays *arrays, const char *name);
/* Copies the name. */
scull_status sc_arrays_add(sc_arrays *arrays, sc_array array);
/* Takes the blob over, on failure too. */
scull_status sc_arrays_own(sc_arrays *arrays, sc_blob blob);
/* Each gives a blob that `arrays` owns. */
scull_status sc_arrays_map(sc_arrays *arrays, const char *path, sc_blob *blob);
scull_status sc_arrays_finish_spool(sc_arrays *arrays, sc_writer *spool, sc_blob *blob);
/* An error if one of the sources has changed. */
scull_status sc_arrays_check(const sc_arrays *arrays, const scull_host *host);
/* The source that is mapped at that address, or NULL. */
const sc_input_file *sc_arrays_file_at(const sc_arrays *arrays, const char *address);
const sc_array *sc_arrays_find(const sc_arrays *arrays, const char *name); /* or NULL */
void sc_arrays_free(sc_arrays *arrays);

/* Refuses a file whose data is not the size that its header gives. */
scull_status sc_check_data_size(const scull_host *host, const char *path, const sc_array *array,
                                int64_t present);

#endif
