#include "weights/weights.h"

#include "formats/array_files.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "model/access.h"
#include "weights/checkpoint.h"

#include <string.h>

#define CHECKSUM_KEY SC_WEIGHTS_CHECKSUM_KEY
#define BASE_KEY "scull.base" /* the checksum of the base whose weights a file leaves out */

static const sc_tensor_group all_weights = {SCULL_WEIGHT, "", SC_EVERY_TENSOR};

/* ---- Saving -------------------------------------------------------------------------------- */

static sc_saving saving_of(const scull_host *host, scull_model *model, sc_base_weights *base) {
    return (sc_saving){host, model, &all_weights, .group_count = 1, .base = base};
}

/* The checksum comes before the weights, so they are read twice. Hugging Face's loaders refuse
 * metadata that has no "format". */
static scull_status save(sc_saving *out, const char *path) {
    sc_saving summing = saving_of(out->host, out->model, out->base);
    uint64_t sum = 0;
    if (!out->is_measuring) SC_TRY(sc_checksum_to_save(&summing, &sum));
    out->metadata = json_pack(
        "{s:s, s:s, s:s*}", "format", "pt", CHECKSUM_KEY, sc_text_of_checksum(sum).chars, BASE_KEY,
        out->base && summing.left_out ? sc_text_of_checksum(out->base->checksum).chars : NULL);
    scull_status status =
        out->metadata ? sc_save_tensors(out, path, NULL) : sc_json_out_of_memory(out->host);
    json_decref(out->metadata);
    return status;
}

scull_status sc_save_weights(sc_weights_file file, scull_model *model) {
    sc_saving out = saving_of(file.host, model, file.base);
    return save(&out, file.path);
}

scull_status scull_save_weights(scull_model *model, const char *path) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    return path ? sc_save_weights((sc_weights_file){host, .path = path}, model)
                : sc_fail(host, SCULL_ERR_USAGE, "save_weights: the path is NULL");
}

scull_status scull_save_weights_bytes(scull_model *model, void *buffer, size_t capacity,
                                      size_t *bytes) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    sc_saving out = saving_of(host, model, NULL);
    out.is_measuring = true;
    SC_TRY(save(&out, NULL));
    if (bytes) *bytes = (size_t)out.size;
    if (!buffer) return SCULL_OK;
    if (capacity < (size_t)out.size)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "save_weights_bytes: the buffer holds %zu bytes, but %zu are needed",
                       capacity, (size_t)out.size);
    out.is_measuring = false;
    out.memory = buffer;
    return save(&out, NULL);
}

scull_status sc_weights_are_saved(sc_weights_file file, scull_model *model, bool *are_saved) {
    sc_saving out = saving_of(file.host, model, file.base);
    uint64_t sum;
    *are_saved = false;
    if (!sc_file_exists(file.host, file.path)) return SCULL_OK;
    SC_TRY(sc_checksum_of_file(file.host, file.path, NULL, &sum));
    SC_TRY(save(&out, NULL));
    *are_saved = out.sum == sum;
    return SCULL_OK;
}

scull_status sc_checksum_of_weights(sc_weights_file file, scull_model *model, uint64_t *sum) {
    sc_saving out = saving_of(file.host, model, file.base);
    return sc_checksum_to_save(&out, sum);
}

/* ---- Loading ------------------------------------------------------------------------------- */

static scull_status verify(sc_loading *in, const json_t *metadata) {
    const char *stated = json_string_value(json_object_get(metadata, CHECKSUM_KEY));
    uint64_t sum;
    if (!stated) return SCULL_OK;
    SC_TRY(sc_checksum_as_loaded(in, &sum));
    if (!strcmp(stated, sc_text_of_checksum(sum).chars)) return SCULL_OK;
    return sc_fail(in->host, SCULL_ERR_DATA,
                   "%s: its weights do not match its checksum. If you changed them on purpose, "
                   "save the file without the metadata '" CHECKSUM_KEY "'. If not, it is damaged: "
                   "restore it, or in a run let 'scull train --resume' write it again",
                   in->path);
}

static scull_status need_its_base(sc_loading *in, const json_t *metadata) {
    const char *stated = json_string_value(json_object_get(metadata, BASE_KEY));
    in->is_partial = stated;
    if (!stated || !in->model ||
        (in->base && !strcmp(stated, sc_text_of_checksum(in->base->checksum).chars)))
        return SCULL_OK;
    return sc_fail(in->host, SCULL_ERR_DATA,
                   "%s: it leaves out the frozen weights of its run's base model%s; %s'scull "
                   "export' writes the whole model",
                   in->path, in->base ? ", which is not this one" : "",
                   in->base ? "give that as --model, or " : "");
}

static scull_status parse(sc_loading *in, sc_blob file) {
    json_t *metadata = NULL;
    scull_status status = sc_safetensors_parse(&in->arrays, in->path, file, &metadata);
    if (!status) status = verify(in, metadata);
    if (!status) status = need_its_base(in, metadata);
    json_decref(metadata);
    return status;
}

/* Other arrays are not parsed, so they may be of any kind. */
static scull_status read_numpy_weights(sc_loading *in) {
    int64_t count = in->model ? scull_count(in->model, SCULL_WEIGHT) : 0;
    const char **names = sc_region_alloc(&in->arrays.region, (size_t)count + 1, sizeof *names);
    if (!names) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(in->model, SCULL_WEIGHT, i, &weight));
        names[i] = weight.name;
    }
    in->arrays.wanted = names;
    scull_status status = sc_read_array_files(&in->arrays, in->path, "");
    in->arrays.wanted = NULL;
    return status;
}

static scull_status read_arrays(sc_loading *in) {
    sc_file_prefix head;
    sc_blob file;
    bool is_folder = sc_is_folder(in->host, in->path);
    if (!is_folder) SC_TRY(sc_read_file_prefix(in->host, in->path, &head));
    if (is_folder || !sc_is_safetensors(&head)) return read_numpy_weights(in);
    SC_TRY(sc_arrays_map(&in->arrays, in->path, &file));
    return parse(in, file);
}

/* Arrays that do not match the model change nothing. */
static scull_status load_all(sc_loading *in) {
    in->is_checking = true;
    SC_TRY(sc_load_tensors(in, all_weights, SC_LACKS_NONE));
    in->is_checking = false;
    return sc_load_tensors(in, all_weights, SC_LACKS_NONE);
}

static scull_status load_file(sc_loading *in) {
    SC_TRY(read_arrays(in));
    if (sc_is_checkpoint(&in->arrays)) return sc_load_checkpoints_weights(in);
    return in->model ? load_all(in) : SCULL_OK;
}

scull_status sc_load_weights(sc_weights_file file, scull_model *model) {
    sc_loading in = {file.host, model, file.path, .base = file.base,
                     .arrays.region.host = file.host};
    return sc_finish_loading(&in, load_file(&in));
}

scull_status sc_load_initial_weights(sc_weights_file file, scull_model *model,
                                     const char *const *skipped) {
    sc_loading in = {file.host,
                     model,
                     file.path,
                     .is_initial = true,
                     file.base,
                     skipped,
                     .arrays.region.host = file.host};
    return sc_finish_loading(&in, load_file(&in));
}

scull_status scull_load_weights(scull_model *model, const char *path) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    return path ? sc_load_weights((sc_weights_file){host, .path = path}, model)
                : sc_fail(host, SCULL_ERR_USAGE, "load_weights: the path is NULL");
}

scull_status scull_load_weights_bytes(scull_model *model, const void *buffer, size_t bytes) {
    if (!model) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of_model(model);
    sc_loading in = {host, model, "the buffer", .arrays.region.host = host};
    scull_status status = parse(&in, (sc_blob){buffer, buffer ? (int64_t)bytes : 0, false});
    return sc_finish_loading(&in, status ? status : load_all(&in));
}
