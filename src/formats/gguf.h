/* gguf.h: the header of a GGUF file, which is its metadata and the list of its tensors. */
#ifndef SC_GGUF_H
#define SC_GGUF_H

#include "base/file.h"
#include "base/quantized.h"
#include "base/shape.h"

#include <jansson.h>

#define SC_GGUF_MAGIC "GGUF"
enum { SC_GGUF_VERSION = 3, SC_GGUF_ALIGNMENT = 32 };

/* The types of values. */
enum {
    SC_GGUF_U8,
    SC_GGUF_I8,
    SC_GGUF_U16,
    SC_GGUF_I16,
    SC_GGUF_U32,
    SC_GGUF_I32,
    SC_GGUF_F32,
    SC_GGUF_BOOL,
    SC_GGUF_STRING,
    SC_GGUF_LIST,
    SC_GGUF_U64,
    SC_GGUF_I64,
    SC_GGUF_F64
};

/* The types of tensors that are no sc_quantized_type. */
enum { SC_GGUF_OF_F32 = 0, SC_GGUF_OF_F16 = 1, SC_GGUF_OF_BF16 = 30 };

typedef struct sc_gguf_entry {
    const char *key;
    int64_t start, end; /* of the key and its value, in the header */
    int64_t items;      /* where a list's are; else 0 */
    int64_t count;
    uint32_t item_type;
} sc_gguf_entry;

typedef struct sc_gguf_tensor {
    const char *name;
    uint32_t type;
    scull_operand layout; /* row-major. It is f32 unless the type is f16 or bf16 */
    int64_t offset;       /* in the file */
} sc_gguf_tensor;

static inline sc_quantized_type sc_gguf_quantization(uint32_t type) {
    return sc_layout_of(type).values ? (sc_quantized_type)type : SC_NOT_QUANTIZED;
}
/* -1 for a type that Scull does not read. */
int64_t sc_gguf_tensor_bytes(const sc_gguf_tensor *tensor);
const char *sc_gguf_type_name(uint32_t type);

typedef struct sc_gguf {
    sc_region region;
    const char *path;
    /* By key. A list is an empty one here, and so is what JSON cannot hold, such as NaN. */
    json_t *values;
    sc_gguf_entry *entries;
    sc_gguf_tensor *tensors;
    int64_t entry_count, tensor_count;
    char *header;
    int64_t capacity;
} sc_gguf;

/* By its ending, or else by its first bytes, as for a file in Ollama's store. */
bool sc_is_gguf(const scull_host *host, const char *path);
/* Each tensor of a type that Scull reads lies within the file. It must be freed, whatever failed.
 */
scull_status sc_gguf_read(const scull_host *host, const char *path, sc_gguf *gguf);
void sc_gguf_free(sc_gguf *gguf);

const sc_gguf_entry *sc_gguf_entry_of(const sc_gguf *gguf, const char *key); /* or NULL */
/* *list is NULL if the key is missing. An item that JSON cannot hold is null. */
scull_status sc_gguf_list(const sc_gguf *gguf, const char *key, json_t **list);

/* ---- gguf_writer.c ---- */

typedef struct sc_gguf_contents {
    /* Whole numbers become u32, or i32 in a list, and other numbers f32. */
    json_t *values;
    /* Entries of another file that are copied unless `values` has their keys; or NULL. */
    const sc_gguf *base;
    const bool *is_copied; /* for each */
    const sc_gguf_tensor *tensors;
    int64_t tensor_count;
} sc_gguf_contents;
/* Each tensor's bytes then follow in turn. sc_gguf_pad ends each. */
void sc_gguf_put_header(sc_writer *file, const sc_gguf_contents *contents);
void sc_gguf_pad(sc_writer *file);

#endif
