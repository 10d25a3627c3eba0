#include "train/weights.h"

#include "base/dtype.h"
#include "base/list.h"
#include "base/number.h"
#include "base/os.h"
#include "formats/array_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "formats/safetensors.h"
#include "graph/ops/ops.h"
#include "model/save.h"
#include "onnx/onnx.h"
#include "train/kept_files.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define CHECKPOINT_FORMAT "scull-checkpoint"
#define CHECKSUM "checksum" /* the last tensor: XXH3-64 of every byte before it */
enum { STRETCH_BYTES = 1 << 20, EVICTED_BYTES = 8 << 20 };

typedef enum selection { ALL, CHANGING, FROZEN } selection;

/* Some tensors of one role, and what their names start with in a file. */
typedef struct part {
    scull_role role;
    const char *prefix;
    selection which;
} part;
static const part weights_alone = {SCULL_WEIGHT, "", ALL},
                  frozen_weights = {SCULL_WEIGHT, "", FROZEN};
static const part checkpoint_parts[] = {{SCULL_WEIGHT, "weight/", CHANGING},
                                        {SCULL_STATE, "state/", ALL}};

typedef struct stored_tensor {
    scull_tensor_info info;
    char name[1024];
    scull_operand layout;
    sc_stretch stretch; /* before the first */
} stored_tensor;

static bool is_frozen(const scull_tensor_info *info) {
    return info->is_parameter && !info->is_trained;
}

static scull_status describe(scull_model *model, part p, int64_t index, stored_tensor *t) {
    t->info.size = sizeof t->info;
    SC_TRY(scull_describe(model, p.role, index, &t->info));
    snprintf(t->name, sizeof t->name, "%s%s", p.prefix, t->info.name);
    /* A checkpoint has the master copies among the state. */
    scull_dtype dtype = *p.prefix ? t->info.dtype : sc_master_dtype(model, index);
    t->layout = sc_dense(dtype, t->info.rank, t->info.shape);
    t->stretch = (sc_stretch){p.role, index, .dtype = dtype};
    return SCULL_OK;
}

/* Moves on, and gives the new stretch's bytes: 0 at the end. */
static int64_t next_stretch(stored_tensor *t) {
    sc_stretch *s = &t->stretch;
    s->first += s->count;
    s->count = sc_min(STRETCH_BYTES / sc_dtype_bytes(s->dtype), sc_elements(&t->layout) - s->first);
    return s->count * sc_dtype_bytes(s->dtype);
}

bool sc_has_frozen_weights(scull_model *model) {
    scull_tensor_info info = {.size = sizeof info};
    for (int64_t i = 0; i < scull_count(model, SCULL_WEIGHT); i++)
        if (!scull_describe(model, SCULL_WEIGHT, i, &info) && is_frozen(&info)) return true;
    return false;
}

/* ---- Saving -------------------------------------------------------------------------------- */

typedef struct saving {
    const scull_host *host;
    scull_model *model;
    const part *parts;
    int part_count;
    scull_onnx *imported; /* its weights are left out; or NULL */
    json_t *metadata;     /* a checkpoint's, which also ends with its checksum; or NULL */
    sc_writer file;       /* the bytes go here if it is open, */
    char *memory;         /* and here unless it is NULL */
    bool is_measuring;    /* only `size` is wanted */
    int64_t size;
    XXH3_state_t *state;
    char *buffer; /* [STRETCH_BYTES] */
    uint64_t sum; /* of all before the checksum */
} saving;

static void put(saving *out, const void *bytes, int64_t size) {
    if (out->file.host) sc_writer_put(&out->file, bytes, size);
    if (out->memory) memcpy(out->memory + out->size, bytes, (size_t)size);
    XXH3_64bits_update(out->state, bytes, (size_t)size);
    out->size += size;
}

static bool is_saved(const saving *out, selection which, const scull_tensor_info *info) {
    const sc_onnx_value *original = out->imported ? sc_onnx_find(out->imported, info->name) : NULL;
    if (original && original->kind == SC_ONNX_PARAMETER) return false;
    return which == ALL || is_frozen(info) == (which == FROZEN);
}

typedef scull_status tensor_visitor(saving *out, stored_tensor *t, void *user);

static scull_status visit_saved(saving *out, tensor_visitor *visit, void *user) {
    for (const part *p = out->parts; p < out->parts + out->part_count; p++) {
        for (int64_t i = 0; i < scull_count(out->model, p->role); i++) {
            stored_tensor t;
            SC_TRY(describe(out->model, *p, i, &t));
            if (is_saved(out, p->which, &t.info)) SC_TRY(visit(out, &t, user));
        }
    }
    return SCULL_OK;
}

static scull_status count_tensor(saving *out, stored_tensor *t, void *count) {
    (void)out, (void)t;
    ++*(int64_t *)count;
    return SCULL_OK;
}

static scull_status list_tensor(saving *out, stored_tensor *t, void *list) {
    (void)out;
    return sc_arrays_add(list,
                         (sc_array){t->name, sc_element_of(t->layout.dtype), t->layout, NULL});
}

static scull_status put_tensor(saving *out, stored_tensor *t, void *unused) {
    (void)unused;
    if (out->is_measuring) {
        out->size += sc_bytes(&t->layout);
        return SCULL_OK;
    }
    t->stretch.data = out->buffer;
    for (int64_t bytes; !out->file.status && (bytes = next_stretch(t));) {
        SC_TRY(sc_read_stretch(out->model, t->stretch));
        put(out, out->buffer, bytes);
    }
    return out->file.status;
}

static scull_status put_header(saving *out) {
    sc_arrays list = {.region.host = out->host};
    sc_blob header = {0};
    scull_operand bytes = sc_dense(SCULL_U8, 1, &(int64_t){sizeof out->sum});
    scull_status status = visit_saved(out, list_tensor, &list);
    if (!status && out->metadata)
        status = sc_arrays_add(&list, (sc_array){CHECKSUM, sc_element_of(SCULL_U8), bytes, NULL});
    if (!status) status = sc_safetensors_header(&list, out->metadata, &header);
    if (!status) put(out, header.data, header.size);
    sc_blob_free(out->host, &header);
    sc_arrays_free(&list);
    return status;
}

static scull_status put_all(saving *out) {
    out->state = XXH3_createState();
    out->buffer = sc_alloc_raw(out->host, STRETCH_BYTES, 1);
    scull_status status = SCULL_ERR_MEMORY;
    if (!out->state) sc_set_message(out->host, "out of memory for a checksum");
    if (out->buffer && XXH3_64bits_reset(out->state) == XXH_OK) status = put_header(out);
    if (!status) status = visit_saved(out, put_tensor, NULL);
    if (!status) out->sum = XXH3_64bits_digest(out->state);
    if (!status && out->metadata) put(out, &out->sum, sizeof out->sum);
    sc_free(out->host, out->buffer);
    XXH3_freeState(out->state);
    return status ? status : out->file.status;
}

static scull_status save(saving *out, const char *path, const char *previous) {
    sc_writer_replace(&out->file, out->host, path);
    if (!out->file.status) out->file.status = put_all(out);
    return sc_writer_commit(&out->file, previous);
}

scull_status sc_save_weights(const scull_host *host, scull_model *model, const char *path) {
    return save(&(saving){host, model, &weights_alone, .part_count = 1}, path, NULL);
}

scull_status scull_save_weights(scull_model *model, const char *path) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    return path ? sc_save_weights(host, model, path)
                : sc_fail(host, SCULL_ERR_USAGE, "save_weights: the path is NULL");
}

scull_status scull_save_weights_bytes(scull_model *model, void *buffer, size_t capacity,
                                      size_t *bytes) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    saving out = {host, model, &weights_alone, .part_count = 1, .is_measuring = true};
    SC_TRY(put_all(&out));
    if (bytes) *bytes = (size_t)out.size;
    if (!buffer) return SCULL_OK;
    if (capacity < (size_t)out.size)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "save_weights_bytes: the buffer holds %zu bytes, but %zu are needed",
                       capacity, (size_t)out.size);
    return put_all(&(saving){host, model, &weights_alone, .part_count = 1, .memory = buffer});
}

scull_status sc_weights_are_saved(const scull_host *host, scull_model *model, const char *path,
                                  bool *are_saved) {
    saving out = {host, model, &weights_alone, .part_count = 1};
    uint64_t sum;
    *are_saved = false;
    if (!sc_path_exists(path)) return SCULL_OK;
    SC_TRY(sc_checksum_of_file(host, path, &sum));
    SC_TRY(put_all(&out));
    *are_saved = out.sum == sum;
    return SCULL_OK;
}

static int64_t frozen_mark(uint64_t checksum) { return (int64_t)(checksum >> 1 | 1); }

scull_status sc_save_frozen_weights(const scull_host *host, scull_model *model,
                                    scull_onnx *imported, const char *folder,
                                    sc_position *position) {
    saving out = {host, model, &frozen_weights, .part_count = 1, .imported = imported};
    int64_t count = 0;
    SC_TRY(visit_saved(&out, count_tensor, &count));
    if (count)
        SC_TRY(folder ? save(&out, sc_path_join(folder, SC_FROZEN_FILE).chars, NULL)
                      : put_all(&out));
    position->frozen = count ? frozen_mark(out.sum) : 0;
    return SCULL_OK;
}

/* Metadata holds only strings. */
static json_t *json_digits(int64_t number) { return json_sprintf("%" PRId64, number); }

static json_t *json_of_best(const sc_best *best) {
    const double *x = best->scores;
    return json_sprintf("%" PRId64 ",%" PRId64 ",%s,%s,%s,%s", best->step, best->evaluations_since,
                        sc_exact_text(x[0]).chars, sc_exact_text(x[1]).chars,
                        sc_exact_text(x[2]).chars, sc_exact_text(x[3]).chars);
}

scull_status sc_save_checkpoint(const scull_host *host, scull_model *model, sc_position position,
                                const char *path, const char *previous) {
    saving out = {host, model, checkpoint_parts, .part_count = SC_COUNT(checkpoint_parts)};
    out.metadata = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "format", CHECKPOINT_FORMAT, "version",
        json_digits(SC_RUN_VERSION), "step", json_digits(position.step), "evaluated",
        json_digits(position.evaluated), "metrics_bytes", json_digits(position.metrics_bytes),
        "run", json_digits(position.run), "frozen", json_digits(position.frozen));
    bool has_best = position.best.step || position.best.evaluations_since;
    bool is_whole =
        out.metadata &&
        !(has_best && json_object_set_new(out.metadata, "best", json_of_best(&position.best)));
    scull_status status = is_whole ? save(&out, path, previous) : sc_json_out_of_memory(host);
    json_decref(out.metadata);
    return status;
}

/* ---- Loading ------------------------------------------------------------------------------- */

/* Which of the model's tensors a file may lack. Outside training, none is known to be frozen. */
typedef enum lacking { NONE, FROZEN_ONES, ANY_PARAMETER, ANY } lacking;

typedef struct loading {
    const scull_host *host;
    scull_model *model;
    bool must_be_finite;
    const char *path;
    sc_arrays arrays;
    bool is_checking;           /* names and shapes, and nothing is written */
    char *buffer;               /* [STRETCH_BYTES] */
    int64_t unevicted;          /* bytes read */
    const char *const *skipped; /* weights' names, then NULL; or NULL */
} loading;

static loading start_loading(const scull_host *host, scull_model *model, const char *path,
                             bool must_be_finite) {
    return (loading){host, model, must_be_finite, path, .arrays.region.host = host};
}

static scull_status finish_loading(loading *in, scull_status status) {
    sc_arrays_free(&in->arrays);
    sc_free(in->host, in->buffer);
    return status;
}

/* The stretch is in the model's type, in which a finite number may have overflowed. */
static scull_status check_finite(const loading *in, const sc_array *array, sc_stretch s) {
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

static scull_status load_tensor(loading *in, const sc_array *array, stored_tensor *t) {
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
    sc_stretch *s = &t->stretch;
    s->data = in->buffer;
    for (int64_t bytes; !in->is_checking && (bytes = next_stretch(t));) {
        uint64_t mode = sc_float_mode_enter();
        sc_array_read(array, s->first, s->count, s->dtype, s->data);
        sc_float_mode_leave(mode);
        if (in->must_be_finite) SC_TRY(check_finite(in, array, *s));
        SC_TRY(sc_write_stretch(in->model, *s));
        if ((in->unevicted += bytes) < EVICTED_BYTES) continue;
        for (int64_t i = 0; i < in->arrays.blob_count; i++) sc_blob_evict(in->arrays.blobs[i]);
        in->unevicted = 0;
    }
    return SCULL_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sc_array *)a)->name, ((const sc_array *)b)->name);
}

static bool is_skipped(const loading *in, const char *name) {
    for (const char *const *at = in->skipped; at && *at; at++)
        if (!strcmp(*at, name)) return true;
    return false;
}

static bool is_adapter(const char *name) {
    return strstr(name, SC_ADAPTER_DOWN) || strstr(name, SC_ADAPTER_UP);
}

/* Other arrays are passed over, but these hold all that their run has learnt. */
static scull_status need_room_for_adapters(const loading *in, const char *prefix) {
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

static scull_status load_part(loading *in, part p, lacking may_lack) {
    if (in->must_be_finite) SC_TRY(need_room_for_adapters(in, p.prefix));
    sc_array *items = in->arrays.items;
    size_t count = (size_t)in->arrays.count;
    if (!in->buffer) in->buffer = sc_alloc_raw(in->host, STRETCH_BYTES, 1);
    if (!in->buffer) return SCULL_ERR_MEMORY;
    if (count) qsort(items, count, sizeof *items, by_name);
    for (int64_t i = 0; i < scull_count(in->model, p.role); i++) {
        stored_tensor t;
        SC_TRY(describe(in->model, p, i, &t));
        if (is_skipped(in, t.info.name)) continue;
        const sc_array *array =
            count ? bsearch(&(sc_array){.name = t.name}, items, count, sizeof *items, by_name)
                  : NULL;
        lacking needs = is_frozen(&t.info)    ? FROZEN_ONES
                        : t.info.is_parameter ? ANY_PARAMETER
                                              : ANY;
        if (!array && in->must_be_finite && is_adapter(t.name)) continue; /* a new one */
        if (array || may_lack < needs) SC_TRY(load_tensor(in, array, &t));
    }
    return SCULL_OK;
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

static sc_best best_in(const json_t *metadata) {
    const char *list = json_string_value(json_object_get(metadata, "best"));
    sc_best best = {0};
    sc_entry entry;
    if (!sc_next_entry(&list, ',', &entry) || !sc_parse_integer(entry.chars, &best.step) ||
        !sc_next_entry(&list, ',', &entry) ||
        !sc_parse_integer(entry.chars, &best.evaluations_since))
        return (sc_best){0};
    for (int i = 0; i < SC_COUNT(best.scores); i++)
        if (!sc_next_entry(&list, ',', &entry) || !sc_parse_real(entry.chars, &best.scores[i]))
            best.scores[i] = NAN;
    return best;
}

/* Damage can make a header wrong in any way, so the checksum speaks first. */
static scull_status verify(const loading *in, sc_blob file, const json_t *metadata,
                           sc_position *found) {
    int64_t version = 0;
    uint64_t stated = 0, sum = 0;
    if (get_number(metadata, "version", &version))
        SC_TRY(sc_check_run_version(in->host, in->path, version));
    if (metadata) {
        file.size -= (int64_t)sizeof stated;
        memcpy(&stated, file.data + file.size, sizeof stated);
        SC_TRY(sc_checksum_of_blob(in->host, file, &sum));
    }
    if (stated != sum || !get_number(metadata, "step", &found->step) ||
        !get_number(metadata, "evaluated", &found->evaluated) ||
        !get_number(metadata, "metrics_bytes", &found->metrics_bytes) ||
        !get_number(metadata, "run", &found->run))
        return sc_fail(in->host, SCULL_ERR_DATA, "%s: it is damaged: %s", in->path,
                       metadata ? "its checksum is wrong" : "its header is cut short or wrong");
    if (!get_number(metadata, "frozen", &found->frozen)) found->frozen = 0;
    found->best = best_in(metadata);
    return SCULL_OK;
}

static scull_status load_frozen(const loading *checkpoint, int64_t mark) {
    sc_path path = sc_path_beside(checkpoint->path, SC_FROZEN_FILE);
    loading in = start_loading(checkpoint->host, checkpoint->model, path.chars, false);
    uint64_t sum;
    in.skipped = checkpoint->skipped;
    SC_TRY(sc_checksum_of_file(in.host, in.path, &sum));
    if (frozen_mark(sum) != mark)
        return sc_fail(in.host, SCULL_ERR_FILE,
                       "%s: it is damaged; restore it or the run's --init file, or train anew",
                       in.path);
    scull_status status = sc_safetensors_read(&in.arrays, in.path);
    return finish_loading(&in, status ? status : load_part(&in, frozen_weights, ANY));
}

/* With no position, only the weights. */
static scull_status load_checkpoint(loading *in, sc_position *position) {
    sc_blob file;
    sc_position found;
    json_t *metadata = NULL;
    SC_TRY(sc_arrays_map(&in->arrays, in->path, &file));
    scull_status parsed = sc_safetensors_parse(&in->arrays, in->path, file, &metadata);
    scull_status status = parsed == SCULL_ERR_MEMORY ? parsed : verify(in, file, metadata, &found);
    json_decref(metadata);
    SC_TRY(status ? status : parsed);
    if (position && found.run != position->run)
        return sc_fail(in->host, SCULL_ERR_DATA, "%s: it is from another run than run.json is",
                       in->path);
    if (!in->model) return SCULL_OK;
    if (found.frozen && !(position && position->frozen == found.frozen))
        SC_TRY(load_frozen(in, found.frozen));
    SC_TRY(load_part(in, checkpoint_parts[0], position ? FROZEN_ONES : ANY_PARAMETER));
    if (!position) return SCULL_OK;
    SC_TRY(load_part(in, checkpoint_parts[1], NONE));
    *position = found;
    return SCULL_OK;
}

scull_status sc_load_checkpoint(const scull_host *host, scull_model *model, sc_position *position,
                                const char *path) {
    loading in = start_loading(host, model, path, false);
    return finish_loading(&in, load_checkpoint(&in, position));
}

/* Arrays that do not suit the model change nothing. */
static scull_status load_all(loading *in) {
    in->is_checking = true;
    SC_TRY(load_part(in, weights_alone, NONE));
    in->is_checking = false;
    return load_part(in, weights_alone, NONE);
}

static scull_status load_any_file(loading in) {
    scull_status status = sc_read_array_files(&in.arrays, in.path, "");
    if (status) return finish_loading(&in, status);
    if (!sc_arrays_find(&in.arrays, CHECKSUM) || !sc_arrays_find(&in.arrays, "state/step"))
        return finish_loading(&in, load_all(&in));
    sc_arrays_free(&in.arrays);
    return finish_loading(&in, load_checkpoint(&in, NULL));
}

scull_status sc_load_weights(const scull_host *host, scull_model *model, const char *path) {
    return load_any_file(start_loading(host, model, path, false));
}

scull_status sc_load_initial_weights(const scull_host *host, scull_model *model, const char *path,
                                     const char *const *skipped) {
    loading in = start_loading(host, model, path, true);
    in.skipped = skipped;
    return load_any_file(in);
}

scull_status scull_load_weights(scull_model *model, const char *path) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    return path ? sc_load_weights(host, model, path)
                : sc_fail(host, SCULL_ERR_USAGE, "load_weights: the path is NULL");
}

scull_status scull_load_weights_bytes(scull_model *model, const void *buffer, size_t bytes) {
    if (!model) return SCULL_ERR_USAGE;
    loading in = start_loading(sc_host_of_model(model), model, "the buffer", false);
    sc_blob all = {buffer, buffer ? (int64_t)bytes : 0, false};
    scull_status status = sc_safetensors_parse(&in.arrays, in.path, all, NULL);
    return finish_loading(&in, status ? status : load_all(&in));
}
