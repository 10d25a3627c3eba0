#include "weights/tensor_file.h"

#include "base/dtype.h"
#include "base/number.h"
#include "base/os.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "weights/parts.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRETCH_BYTES = 1 << 20, EVICTED_BYTES = 8 << 20 };

typedef struct stored_tensor {
    scull_tensor_info info;
    char name[1024];
    scull_operand layout;
    sc_chunk stretch; /* before the first */
} stored_tensor;

static scull_status describe(scull_model *model, sc_tensor_group group, int64_t index,
                             stored_tensor *t) {
    t->info.size = sizeof t->info;
    SC_TRY(scull_describe(model, group.role, index, &t->info));
    snprintf(t->name, sizeof t->name, "%s%s", group.prefix, t->info.name);
    /* A checkpoint has the master copies among the state. */
    scull_dtype dtype = *group.prefix ? t->info.dtype : sc_master_dtype(model, index);
    t->layout = sc_dense(dtype, t->info.rank, t->info.shape);
    t->stretch = (sc_chunk){group.role, index, .dtype = dtype};
    return SCULL_OK;
}

/* Moves on, and gives the new stretch's bytes: 0 at the end. */
static int64_t next_stretch(stored_tensor *t, int64_t most_bytes) {
    sc_chunk *s = &t->stretch;
    s->first += s->count;
    s->count = sc_min(most_bytes / sc_dtype_bytes(s->dtype), sc_elements(&t->layout) - s->first);
    return s->count * sc_dtype_bytes(s->dtype);
}

static void start_tensors_sum(XXH3_state_t *state, const char *name) {
    XXH3_64bits_reset(state);
    XXH3_64bits_update(state, name, strlen(name) + 1);
}

/* ---- Saving -------------------------------------------------------------------------------- */

static int64_t stretch_bytes(const sc_saving *out) {
    bool fetches = sc_is_sharded(out->model) && out->which == SC_WHOLE_TENSORS;
    return fetches ? SC_SHARDED_CHUNK_BYTES : STRETCH_BYTES;
}

static void put(sc_saving *out, const void *bytes, int64_t size) {
    if (out->file.host) sc_writer_put(&out->file, bytes, size);
    if (out->memory) memcpy(out->memory + out->size, bytes, (size_t)size);
    XXH3_64bits_update(out->state, bytes, (size_t)size);
    out->size += size;
}

static scull_status is_in_base(sc_base_weights *base, const char *name, bool *is_so) {
    int64_t index = -1, replaced = -1;
    if (base) SC_TRY(sc_names_find(base->names, name, &index));
    if (index >= 0) SC_TRY(sc_names_find(&base->replaced, name, &replaced));
    *is_so = index >= 0 && replaced < 0;
    return SCULL_OK;
}

/* Whether the tensor belongs in that file of a sharded checkpoint. A part is a vector. */
static bool choose_part(const sc_saving *out, stored_tensor *t) {
    sc_sharding sharding = sc_sharding_to_save(out->model, t->stretch.role, t->stretch.index);
    if (!sharding.kind || out->which == SC_THE_REST)
        return !sharding.kind && out->which == SC_THE_REST;
    int64_t replica = scull_replica_index(sc_context_of_model(out->model));
    sc_range own = sc_range_in_part(&sharding, replica, (sc_range){0, sharding.elements});
    t->layout = sc_dense(t->layout.dtype, 1, &own.count);
    return true;
}

typedef scull_status tensor_visitor(sc_saving *out, stored_tensor *t, void *user);

static scull_status visit_saved(sc_saving *out, tensor_visitor *visit, void *user) {
    out->left_out = 0;
    for (int at = 0; at < out->group_count; at++) {
        sc_tensor_group group = out->groups[at];
        for (int64_t i = 0; i < scull_count(out->model, group.role); i++) {
            stored_tensor t;
            SC_TRY(describe(out->model, group, i, &t));
            if (out->which && !choose_part(out, &t)) continue;
            bool is_frozen = sc_is_frozen(&t.info), is_left_out = false;
            if (group.which != SC_EVERY_TENSOR && is_frozen != (group.which == SC_FROZEN_ONES))
                continue;
            if (is_frozen) SC_TRY(is_in_base(out->base, t.info.name, &is_left_out));
            out->left_out += is_left_out;
            if (!is_left_out) SC_TRY(visit(out, &t, user));
        }
    }
    return SCULL_OK;
}

static scull_status list_tensor(sc_saving *out, stored_tensor *t, void *list) {
    out->count++;
    return sc_arrays_add(list,
                         (sc_array){t->name, sc_element_of(t->layout.dtype), t->layout, NULL});
}

static scull_status put_tensor(sc_saving *out, stored_tensor *t, void *unused) {
    (void)unused;
    if (out->is_measuring) {
        out->size += sc_bytes(&t->layout);
        return SCULL_OK;
    }
    t->stretch.data = out->buffer;
    for (int64_t bytes; !out->file.status && (bytes = next_stretch(t, stretch_bytes(out)));) {
        SC_TRY((out->which == SC_OWN_PARTS ? sc_read_own_chunk : sc_read_chunk)(out->model,
                                                                                t->stretch));
        put(out, out->buffer, bytes);
    }
    return out->file.status;
}

static scull_status put_header(sc_saving *out) {
    sc_arrays list = {.region.host = out->host};
    sc_blob header = {0};
    scull_operand bytes = sc_dense(SCULL_U8, 1, &(int64_t){sizeof out->sum});
    scull_status status = visit_saved(out, list_tensor, &list);
    if (!status && out->is_sealed)
        status = sc_arrays_add(&list, (sc_array){SC_SEAL, sc_element_of(SCULL_U8), bytes, NULL});
    if (!status) status = sc_safetensors_header(&list, out->metadata, &header);
    if (!status) put(out, header.data, header.size);
    sc_blob_free(out->host, &header);
    sc_arrays_free(&list);
    return status;
}

static scull_status start_saving(sc_saving *out) {
    out->size = out->count = 0;
    out->state = sc_new_checksum(out->host);
    out->buffer = sc_alloc_raw(out->host, (size_t)stretch_bytes(out), 1);
    return out->state && out->buffer ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status finish_saving(sc_saving *out, scull_status status) {
    sc_free(out->host, out->buffer);
    XXH3_freeState(out->state);
    return status ? status : out->file.status;
}

static scull_status put_all(sc_saving *out) {
    scull_status status = start_saving(out);
    if (!status) status = put_header(out);
    if (!status) status = visit_saved(out, put_tensor, NULL);
    if (!status) out->sum = XXH3_64bits_digest(out->state);
    if (!status && out->is_sealed) put(out, &out->sum, sizeof out->sum);
    return finish_saving(out, status);
}

void sc_write_tensors(sc_saving *out, const char *path) {
    sc_writer_replace(&out->file, out->host, path);
    if (!out->file.status) out->file.status = put_all(out);
}

scull_status sc_save_tensors(sc_saving *out, const char *path, const char *previous) {
    if (!path) return put_all(out);
    sc_write_tensors(out, path);
    return sc_writer_commit(&out->file, previous);
}

static scull_status add_to_sum(sc_saving *out, stored_tensor *t, void *sum) {
    start_tensors_sum(out->state, t->name);
    SC_TRY(put_tensor(out, t, NULL));
    *(uint64_t *)sum += XXH3_64bits_digest(out->state);
    return SCULL_OK;
}

scull_status sc_checksum_to_save(sc_saving *out, uint64_t *sum) {
    scull_status status = start_saving(out);
    *sum = 0;
    return finish_saving(out, status ? status : visit_saved(out, add_to_sum, sum));
}

/* ---- Loading ------------------------------------------------------------------------------- */

scull_status sc_finish_loading(sc_loading *in, scull_status status) {
    if (!status) status = sc_arrays_check(&in->arrays, in->host);
    sc_close_parts(in);
    sc_arrays_free(&in->arrays);
    sc_free(in->host, in->buffer);
    return status;
}

scull_status sc_read_metadata(const scull_host *host, const char *path, json_t **metadata) {
    sc_arrays arrays = {.region.host = host};
    sc_blob file;
    *metadata = NULL;
    scull_status status = sc_arrays_map(&arrays, path, &file);
    if (!status) status = sc_safetensors_parse(&arrays, path, file, metadata);
    sc_arrays_free(&arrays);
    if (status) json_decref(*metadata), *metadata = NULL;
    return status == SCULL_ERR_DATA || status == SCULL_ERR_UNSUPPORTED ? SCULL_OK : status;
}

static void note_read(sc_loading *in, int64_t bytes) {
    if ((in->unevicted += bytes) < EVICTED_BYTES) return;
    for (int64_t i = 0; i < in->arrays.blob_count; i++) sc_blob_evict(in->arrays.blobs[i]);
    in->unevicted = 0;
}

scull_status sc_checksum_as_loaded(sc_loading *in, uint64_t *sum) {
    XXH3_state_t *state = sc_new_checksum(in->host);
    if (!state) return SCULL_ERR_MEMORY;
    *sum = 0;
    for (int64_t i = 0; i < in->arrays.count; i++) {
        const sc_array *array = &in->arrays.items[i];
        start_tensors_sum(state, array->name);
        for (int64_t at = 0, end = sc_array_bytes(array); at < end; at += STRETCH_BYTES) {
            int64_t bytes = sc_min(STRETCH_BYTES, end - at);
            XXH3_64bits_update(state, array->data + at, (size_t)bytes);
            note_read(in, bytes);
        }
        *sum += XXH3_64bits_digest(state);
    }
    XXH3_freeState(state);
    return SCULL_OK;
}

/* The stretch is in the model's type, in which a finite number may have overflowed. */
static scull_status check_finite(const sc_loading *in, const sc_array *array, sc_chunk s) {
    int64_t bytes = sc_dtype_bytes(s.dtype), i = 0;
    while (i < s.count && isfinite(sc_load_real(s.dtype, (const char *)s.data + i * bytes))) i++;
    if (i == s.count) return SCULL_OK;
    double value = sc_element_real(array->element, sc_array_element(array, s.first + i));
    return sc_fail(in->host, SCULL_ERR_DATA,
                   "%s: '%s' has %s, but every weight must be finite in the model's precision; "
                   "start from other weights",
                   in->path, sc_printable_of(array->name).chars,
                   isnan(value) ? "NaN" : sc_exact_text(value).chars);
}

/* A replica reads only the stretches that it holds some of. Where the file's parts are split as
 * the model is, the stretches are those of its own part. */
static scull_status load_stretches(sc_loading *in, const sc_array *array, stored_tensor *t) {
    sc_chunk *s = &t->stretch;
    sc_sharding held = sc_sharding_to_load(in->model, s->role, s->index);
    sc_sharding stored =
        in->parts && !array->data ? sc_sharding_in_parts(in, array) : (sc_sharding){0};
    int64_t replica = scull_replica_index(sc_context_of_model(in->model));
    bool is_own_part = held.kind && held.kind == stored.kind && held.replicas == stored.replicas;
    s->data = in->buffer;
    if (held.kind) SC_TRY(sc_write_own_chunk(in->model, *s)); /* its part may be empty */
    if (is_own_part) {
        sc_range own = sc_range_in_part(&held, replica, (sc_range){0, held.elements});
        t->layout = sc_dense(s->dtype, 1, &own.count);
    }
    for (int64_t bytes; (bytes = next_stretch(t, STRETCH_BYTES));) {
        sc_range range = {s->first, s->count};
        if (held.kind && !is_own_part && !sc_range_in_part(&held, replica, range).count) continue;
        sc_array source = *array;
        sc_chunk read = *s;
        if (stored.kind) {
            SC_TRY(is_own_part ? sc_read_from_part(in, array, replica, range, &source)
                               : sc_read_from_parts(in, array, range, &source));
            read.first = 0;
        }
        uint64_t mode = sc_float_mode_enter();
        sc_array_read(&source, read.first, read.count, read.dtype, read.data);
        sc_float_mode_leave(mode);
        if (in->is_initial) SC_TRY(check_finite(in, &source, read));
        SC_TRY((is_own_part ? sc_write_own_chunk : sc_write_chunk)(in->model, *s));
        note_read(in, bytes);
    }
    return SCULL_OK;
}

static scull_status load_tensor(sc_loading *in, const sc_array *array, stored_tensor *t) {
    if (!array || sc_element_is_text(array->element))
        return sc_fail(in->host, SCULL_ERR_DATA,
                       "%s: it has no numbers called '%s', which the model needs; 'scull "
                       "inspect' lists the model's names",
                       in->path, sc_printable_of(t->name).chars);
    if (!sc_same_shape(&array->layout, &t->layout))
        return sc_fail(in->host, SCULL_ERR_SHAPE,
                       "%s: '%s' is %s, but the model's is %s; give the model the sizes of "
                       "these weights, with classes=N for their last layer, or --new-head",
                       in->path, sc_printable_of(t->name).chars,
                       sc_shape_text(&array->layout).chars, sc_shape_text(&t->layout).chars);
    if (in->base && !in->is_checking && sc_is_frozen(&t->info))
        SC_TRY(sc_names_add(&in->base->replaced, t->info.name, &(int64_t){0}));
    return in->is_checking ? SCULL_OK : load_stretches(in, array, t);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sc_array *)a)->name, ((const sc_array *)b)->name);
}

static bool is_skipped(const sc_loading *in, const char *name) {
    for (const char *const *at = in->skipped; at && *at; at++)
        if (!strcmp(*at, name)) return true;
    return false;
}

static bool is_adapter(const char *name) {
    return strstr(name, SC_ADAPTER_DOWN) || strstr(name, SC_ADAPTER_UP);
}

/* Other arrays are passed over, but these hold all that their run has learnt. */
static scull_status need_adapters_in_model(const sc_loading *in, const char *prefix) {
    for (int64_t i = 0; i < in->arrays.count; i++) {
        const char *name = in->arrays.items[i].name;
        if (!strncmp(name, prefix, strlen(prefix)) && is_adapter(name) &&
            scull_find(in->model, SCULL_WEIGHT, name + strlen(prefix)) < 0)
            return sc_fail(in->host, SCULL_ERR_DATA,
                           "%s: its adapter '%s' would be lost; give --init the run's folder, or "
                           "give that run's --lora options",
                           in->path, sc_printable_of(name).chars);
    }
    return SCULL_OK;
}

scull_status sc_load_tensors(sc_loading *in, sc_tensor_group group, sc_lacking may_lack) {
    if (in->is_initial) SC_TRY(need_adapters_in_model(in, group.prefix));
    sc_array *items = in->arrays.items;
    size_t count = (size_t)in->arrays.count;
    if (!in->buffer) in->buffer = sc_alloc_raw(in->host, STRETCH_BYTES, 1);
    if (!in->buffer) return SCULL_ERR_MEMORY;
    if (count) qsort(items, count, sizeof *items, by_name);
    for (int64_t i = 0; i < scull_count(in->model, group.role); i++) {
        stored_tensor t;
        SC_TRY(describe(in->model, group, i, &t));
        if (is_skipped(in, t.info.name)) continue;
        const sc_array *array =
            count ? bsearch(&(sc_array){.name = t.name}, items, count, sizeof *items, by_name)
                  : NULL;
        sc_lacking needs = sc_is_frozen(&t.info) ? SC_LACKS_FROZEN
                           : t.info.is_parameter ? SC_LACKS_PARAMETERS
                                                 : SC_LACKS_ANY;
        if (!array && in->is_initial && is_adapter(t.name)) continue; /* a new one */
        bool is_there_already = false;
        bool may_be_left_out =
            in->is_partial || (in->base && in->base->gives_all_frozen && sc_is_frozen(&t.info));
        if (!array && may_be_left_out) SC_TRY(is_in_base(in->base, t.info.name, &is_there_already));
        if (array || (may_lack < needs && !is_there_already)) SC_TRY(load_tensor(in, array, &t));
    }
    return SCULL_OK;
}
