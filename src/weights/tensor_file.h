/* tensor_file.h: a model's tensors to and from safetensors, for weights.c and checkpoint.c, which
 * say what each kind of file holds. Only a small stretch of one tensor is ever copied in memory. */
#ifndef SC_TENSOR_FILE_H
#define SC_TENSOR_FILE_H

#include "formats/array.h"
#include "model/access.h"
#include "weights/base.h"
#include "weights/checksum.h"

#include <jansson.h>

#define SC_SEAL "checksum" /* a sealed file's last tensor: XXH3-64 of every byte before it */

/* Some tensors of one role. */
typedef struct sc_tensor_group {
    scull_role role;
    const char *prefix; /* of their names in a file. With none, a weight is as its master copy */
    enum { SC_EVERY_TENSOR, SC_CHANGING_ONES, SC_FROZEN_ONES } which;
} sc_tensor_group;

static inline bool sc_is_frozen(const scull_tensor_info *info) {
    return info->is_parameter && !info->is_trained;
}

typedef struct sc_saving {
    const scull_host *host;
    scull_model *model;
    const sc_tensor_group *groups;
    int group_count;
    sc_base_weights *base; /* frozen weights that it gives are left out; or NULL */
    json_t *metadata;      /* or NULL */
    bool is_sealed;
    /* Of a sharded model's checkpoint, a replica's parts go in one file, and the rest in another.
     */
    enum { SC_WHOLE_TENSORS, SC_OWN_PARTS, SC_THE_REST } which;
    char *memory;      /* the bytes go here, unless it is NULL */
    bool is_measuring; /* only `size` is wanted */

    int64_t size, count; /* the outcome: bytes, and the model's tensors among them */
    int64_t left_out;    /* the tensors that the base gives */
    uint64_t sum;        /* of all before the seal */

    sc_writer file; /* from here on: while it is saving */
    XXH3_state_t *state;
    char *buffer;
} sc_saving;

/* With no path, writes no file. The one that was at `path` gets the name `previous`, if any. */
scull_status sc_save_tensors(sc_saving *out, const char *path, const char *previous);
/* The same, but the caller commits out->file, which holds any failure. */
void sc_write_tensors(sc_saving *out, const char *path);

/* Start with `arrays.region.host` set too. */
typedef struct sc_loading {
    const scull_host *host;
    scull_model *model;
    const char *path;
    /* To train from: weights must be finite, and only the model may have adapters of its own. */
    bool is_initial;
    sc_base_weights *base;      /* weights that the model has already; or NULL */
    const char *const *skipped; /* weights' names, then NULL; or NULL */
    bool is_checking;           /* names and shapes, and nothing is written */
    bool is_partial;            /* the file says that it leaves out the base's */
    scull_context *together;    /* as in sc_weights_file */
    sc_arrays arrays;           /* the file's */
    struct sc_parts *parts;     /* that have the arrays with no data; or NULL */
    char *buffer;
    int64_t unevicted; /* bytes read */
} sc_loading;

/* Which of the model's tensors a file may lack. Outside training, none is known to be frozen. */
typedef enum sc_lacking {
    SC_LACKS_NONE,
    SC_LACKS_FROZEN,
    SC_LACKS_PARAMETERS,
    SC_LACKS_ANY
} sc_lacking;

/* Every tensor of the group's role, from in->arrays. */
scull_status sc_load_tensors(sc_loading *in, sc_tensor_group group, sc_lacking may_lack);
/* Frees what it holds, and gives the status back. */
scull_status sc_finish_loading(sc_loading *in, scull_status status);

/* Of a safetensors file, unchecked; NULL if it has none or is damaged. The caller releases it. */
scull_status sc_read_metadata(const scull_host *host, const char *path, json_t **metadata);

/* The sum, over the tensors, of the XXH3-64 of a name, a zero byte and the data. So it outlives
 * another program's way of ordering a file. */
scull_status sc_checksum_to_save(sc_saving *out, uint64_t *sum);
scull_status sc_checksum_as_loaded(sc_loading *in, uint64_t *sum);

#endif
