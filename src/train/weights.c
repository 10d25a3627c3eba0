#include "train/weights.h"

#include "base/dtype.h"
#include "base/number.h"
#include "formats/array_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define CHECKPOINT_FORMAT "scull-checkpoint"
#define CHECKSUM "checksum" /* the last tensor: XXH3-64 of every byte before it */

/* The tensors of one role, and what their names start with in a file. */
typedef struct part {
    scull_role role;
    const char *prefix;
    bool must_be_finite;
} part;
static const part weights_alone = {SCULL_WEIGHT, "", false},
                  initial_weights = {SCULL_WEIGHT, "", true};
static const part checkpoint_parts[] = {{SCULL_WEIGHT, "weight/", false},
                                        {SCULL_STATE, "state/", false}};

typedef struct stored_tensor {
    scull_tensor_info info;
    char name[1024];
    scull_operand layout;
} stored_tensor;

static scull_status describe(scull_model *model, part p, int64_t index, stored_tensor *t) {
    t->info.size = sizeof t->info;
    SC_TRY(scull_describe(model, p.role, index, &t->info));
    snprintf(t->name, sizeof t->name, "%s%s", p.prefix, t->info.name);
    t->layout = sc_dense(t->info.dtype, t->info.rank, t->info.shape);
    return SCULL_OK;
}

/* With memory for it, which the caller frees; its data is NULL if there was none. */
static scull_tensor allocate_like(const scull_host *host, const scull_operand *layout) {
    return (scull_tensor){.data = sc_alloc_raw(host, (size_t)sc_bytes(layout), 1),
                          .rank = layout->rank,
                          .dtype = layout->dtype,
                          .shape = layout->shape};
}

/* ---- Saving -------------------------------------------------------------------------------- */

typedef struct saving {
    const scull_host *host;
    scull_model *model;
    const part *parts;
    int part_count;
    json_t *metadata;
    XXH3_state_t *checksum; /* NULL for none */
    sc_writer file;
} saving;

static void put(saving *out, const void *bytes, int64_t size) {
    sc_writer_put(&out->file, bytes, size);
    if (out->checksum) XXH3_64bits_update(out->checksum, bytes, (size_t)size);
}

static scull_status list_tensors(saving *out, sc_arrays *list) {
    for (const part *p = out->parts; p < out->parts + out->part_count; p++) {
        for (int64_t i = 0; i < scull_count(out->model, p->role); i++) {
            stored_tensor t;
            SC_TRY(describe(out->model, *p, i, &t));
            SC_TRY(sc_arrays_add(list,
                                 (sc_array){t.name, sc_element_of(t.info.dtype), t.layout, NULL}));
        }
    }
    scull_operand bytes = sc_dense(SCULL_U8, 1, &(int64_t){sizeof(uint64_t)});
    if (!out->checksum) return SCULL_OK;
    return sc_arrays_add(list, (sc_array){CHECKSUM, sc_element_of(SCULL_U8), bytes, NULL});
}

static scull_status put_header(saving *out) {
    sc_arrays list = {.region.host = out->host};
    sc_blob header = {0};
    scull_status status = list_tensors(out, &list);
    if (!status) status = sc_safetensors_header(&list, out->metadata, &header);
    if (!status) put(out, header.data, header.size);
    sc_blob_free(out->host, &header);
    sc_arrays_free(&list);
    return status;
}

/* One tensor at a time, so that saving needs little memory. */
static scull_status put_tensors(saving *out) {
    SC_TRY(put_header(out));
    for (const part *p = out->parts; p < out->parts + out->part_count; p++) {
        for (int64_t i = 0; i < scull_count(out->model, p->role) && !out->file.status; i++) {
            stored_tensor t;
            SC_TRY(describe(out->model, *p, i, &t));
            scull_tensor copy = allocate_like(out->host, &t.layout);
            if (!copy.data) return SCULL_ERR_MEMORY;
            scull_status status = scull_read(out->model, p->role, t.info.name, &copy);
            if (!status) put(out, copy.data, sc_bytes(&t.layout));
            sc_free(out->host, copy.data);
            SC_TRY(status);
        }
    }
    if (out->checksum)
        sc_writer_put(&out->file, &(uint64_t){XXH3_64bits_digest(out->checksum)}, sizeof(uint64_t));
    return out->file.status;
}

static scull_status save(saving *out, const char *path, const char *previous) {
    sc_writer_replace(&out->file, out->host, path);
    if (!out->file.status) out->file.status = put_tensors(out);
    return sc_writer_commit(&out->file, previous);
}

scull_status sc_save_weights(const scull_host *host, scull_model *model, const char *path) {
    return save(&(saving){host, model, &weights_alone, .part_count = 1}, path, NULL);
}

/* Metadata holds only strings. */
static json_t *json_digits(int64_t number) { return json_sprintf("%" PRId64, number); }

scull_status sc_save_checkpoint(const scull_host *host, scull_model *model, sc_position position,
                                const char *path, const char *previous) {
    saving out = {host, model, checkpoint_parts, .part_count = SC_COUNT(checkpoint_parts)};
    out.checksum = XXH3_createState();
    out.metadata =
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "format", CHECKPOINT_FORMAT, "version",
                  json_digits(SC_RUN_VERSION), "step", json_digits(position.step), "evaluated",
                  json_digits(position.evaluated), "metrics_bytes",
                  json_digits(position.metrics_bytes), "run", json_digits(position.run));
    scull_status status = out.metadata && XXH3_64bits_reset(out.checksum) == XXH_OK
                              ? save(&out, path, previous)
                              : sc_json_out_of_memory(host);
    XXH3_freeState(out.checksum);
    json_decref(out.metadata);
    return status;
}

/* ---- Loading ------------------------------------------------------------------------------- */

/* copy: the array in the model's type, in which a finite number may have overflowed. */
static scull_status check_weight(const scull_host *host, const char *path, const sc_array *array,
                                 const scull_tensor *copy) {
    int64_t count = sc_elements(&array->layout), bytes = sc_dtype_bytes(copy->dtype), i = 0;
    while (i < count && isfinite(sc_load_real(copy->dtype, (const char *)copy->data + i * bytes)))
        i++;
    if (i == count) return SCULL_OK;
    double value = sc_element_real(array->element, sc_array_element(array, i));
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: '%s' has %s, but every weight must be finite in the model's precision; "
                   "start from other weights",
                   path, sc_printable_of(array->name).chars,
                   isnan(value) ? "NaN" : sc_exact_text(value).chars);
}

static scull_status load_part(scull_model *model, part p, const sc_arrays *arrays,
                              const char *path) {
    const scull_host *host = arrays->region.host;
    for (int64_t i = 0; i < scull_count(model, p.role); i++) {
        stored_tensor t;
        SC_TRY(describe(model, p, i, &t));
        const sc_array *array = sc_arrays_find(arrays, t.name);
        if (!array || sc_element_is_text(array->element))
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: it has no numbers called '%s', which the model needs; 'scull "
                           "inspect' lists the model's names",
                           path, sc_printable_of(t.name).chars);
        if (!sc_same_shape(&array->layout, &t.layout))
            return sc_fail(host, SCULL_ERR_SHAPE,
                           "%s: '%s' is %s, but the model's is %s; give the model the sizes of "
                           "these weights, with classes=N for their last layer",
                           path, sc_printable_of(t.name).chars, sc_shape_text(&array->layout).chars,
                           sc_shape_text(&t.layout).chars);
        scull_tensor copy = allocate_like(host, &t.layout);
        if (!copy.data) return SCULL_ERR_MEMORY;
        sc_array_read(array, 0, sc_elements(&t.layout), copy.dtype, copy.data);
        scull_status status = p.must_be_finite ? check_weight(host, path, array, &copy) : SCULL_OK;
        if (!status) status = scull_write(model, p.role, t.info.name, &copy);
        sc_free(host, copy.data);
        SC_TRY(status);
    }
    return SCULL_OK;
}

static scull_status load_file(const scull_host *host, scull_model *model, part p,
                              const char *path) {
    sc_arrays arrays = {.region.host = host};
    scull_status status = sc_read_array_files(&arrays, path, "");
    if (!status) status = load_part(model, p, &arrays, path);
    sc_arrays_free(&arrays);
    return status;
}

scull_status sc_load_weights(const scull_host *host, scull_model *model, const char *path) {
    return load_file(host, model, weights_alone, path);
}

scull_status sc_load_initial_weights(const scull_host *host, scull_model *model, const char *path) {
    return load_file(host, model, initial_weights, path);
}

scull_status sc_check_run_version(const scull_host *host, const char *path, int64_t version) {
    if (version <= SC_RUN_VERSION) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                   "%s: its format is version %" PRId64 ", but Scull %s reads up to version %d; "
                   "use a newer Scull",
                   path, version, SCULL_VERSION, SC_RUN_VERSION);
}

static bool get_number(const json_t *metadata, const char *key, int64_t *number) {
    const char *text = json_string_value(json_object_get(metadata, key));
    return text && sc_parse_integer(text, number) && *number >= 0;
}

static scull_status verify(const scull_host *host, const char *path, sc_blob file,
                           const json_t *metadata, sc_position *position) {
    int64_t version = 0;
    uint64_t stated;
    sc_position found;
    size_t covered = (size_t)file.size - sizeof stated;
    if (get_number(metadata, "version", &version))
        SC_TRY(sc_check_run_version(host, path, version));
    memcpy(&stated, file.data + covered, sizeof stated);
    if (stated != XXH3_64bits(file.data, covered) || !get_number(metadata, "step", &found.step) ||
        !get_number(metadata, "evaluated", &found.evaluated) ||
        !get_number(metadata, "metrics_bytes", &found.metrics_bytes) ||
        !get_number(metadata, "run", &found.run))
        return sc_fail(host, SCULL_ERR_DATA, "%s: it is damaged: its checksum is wrong", path);
    if (found.run != position->run)
        return sc_fail(host, SCULL_ERR_DATA, "%s: it is from another run than run.json is", path);
    *position = found;
    return SCULL_OK;
}

scull_status sc_load_checkpoint(const scull_host *host, scull_model *model, sc_position *position,
                                const char *path) {
    sc_arrays arrays = {.region.host = host};
    sc_blob file;
    json_t *metadata = NULL;
    scull_status status = sc_arrays_map(&arrays, path, &file);
    if (!status) status = sc_safetensors_parse(&arrays, path, file, &metadata);
    if (!status) status = verify(host, path, file, metadata, position);
    for (int i = 0; i < SC_COUNT(checkpoint_parts) && !status; i++)
        status = load_part(model, checkpoint_parts[i], &arrays, path);
    json_decref(metadata);
    sc_arrays_free(&arrays);
    return status;
}
