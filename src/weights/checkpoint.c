#include "weights/checkpoint.h"

#include "base/list.h"
#include "base/number.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "weights/parts.h"

#include <math.h>
#include <string.h>

#define CHECKPOINT_FORMAT "scull-checkpoint"

static const sc_tensor_group frozen_weights = {SCULL_WEIGHT, "", SC_FROZEN_ONES};
enum { WEIGHTS, STATE };
static const sc_tensor_group groups[] = {[WEIGHTS] = {SCULL_WEIGHT, "weight/", SC_CHANGING_ONES},
                                         [STATE] = {SCULL_STATE, "state/", SC_EVERY_TENSOR}};

bool sc_has_frozen_weights(scull_model *model) {
    scull_tensor_info info = {.size = sizeof info};
    for (int64_t i = 0; i < scull_count(model, SCULL_WEIGHT); i++)
        if (!scull_describe(model, SCULL_WEIGHT, i, &info) && sc_is_frozen(&info)) return true;
    return false;
}

/* ---- Saving -------------------------------------------------------------------------------- */

static int64_t frozen_mark(uint64_t checksum) { return (int64_t)(checksum >> 1 | 1); }

scull_status sc_save_frozen_weights(const scull_host *host, scull_model *model,
                                    sc_base_weights *base, const char *folder,
                                    sc_position *position) {
    sc_saving out = {host, model, &frozen_weights, .group_count = 1, .base = base};
    sc_saving measured = out;
    measured.is_measuring = true;
    position->frozen = 0;
    SC_TRY(sc_save_tensors(&measured, NULL, NULL));
    if (!measured.count) return SCULL_OK;
    SC_TRY(sc_save_tensors(&out, folder ? sc_path_join(folder, SC_FROZEN_FILE).chars : NULL, NULL));
    position->frozen = frozen_mark(out.sum);
    return SCULL_OK;
}

/* Metadata holds only strings. */
static json_t *json_digits(int64_t number) { return json_sprintf("%" PRId64, number); }

static json_t *json_of_best(const sc_best *best) {
    sc_path list = sc_path_format("%" PRId64 ",%" PRId64, best->step, best->evaluations_since);
    for (int i = 0; i < SC_MOST_METRICS; i++)
        list = sc_path_format("%s,%s", list.chars, sc_exact_text(best->metrics[i]).chars);
    for (int i = 0; i < SC_MOST_METRICS; i++)
        list = sc_path_format("%s,%s", list.chars, sc_exact_text(best->validation[i]).chars);
    return json_string(list.chars);
}

scull_status sc_save_checkpoint(const scull_host *host, scull_model *model, sc_position position,
                                const char *path, const char *previous) {
    bool has_parts = sc_is_sharded(model);
    sc_saving out = {host,
                     model,
                     groups,
                     SC_COUNT(groups),
                     .is_sealed = true,
                     .which = has_parts ? SC_THE_REST : SC_WHOLE_TENSORS};
    out.metadata =
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "format", CHECKPOINT_FORMAT, "version",
                  json_digits(has_parts ? SC_CHECKPOINT_VERSION : 1), "step",
                  json_digits(position.step), "evaluated", json_digits(position.evaluated),
                  "metrics_bytes", json_digits(position.metrics_bytes), "run",
                  json_digits(position.run), "frozen", json_digits(position.frozen));
    bool has_best = position.best.step || position.best.evaluations_since;
    bool is_whole =
        out.metadata &&
        !(has_best && json_object_set_new(out.metadata, "best", json_of_best(&position.best)));
    scull_status status = is_whole ? SCULL_OK : sc_json_out_of_memory(host);
    if (!status && has_parts) status = sc_save_parts(&out, path);
    if (!status && !(has_parts && scull_replica_index(sc_context_of_model(model))))
        status = sc_save_tensors(&out, path, previous);
    json_decref(out.metadata);
    return status;
}

/* ---- Loading ------------------------------------------------------------------------------- */

scull_status sc_check_run_version(const scull_host *host, const char *path, int64_t version,
                                  int newest) {
    if (version <= newest) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                   "%s: its format is version %" PRId64 ", but Scull %s reads up to version %d; "
                   "use a newer Scull",
                   path, version, SCULL_VERSION, newest);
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
    int count = 0;
    for (; count < SC_MOST_METRICS && sc_next_entry(&list, ',', &entry); count++)
        if (!sc_parse_real(entry.chars, &best.metrics[count])) best.metrics[count] = NAN;
    if (count == 4) count = 3; /* as the first runs have it, with a last one that is unused */
    while (count < SC_MOST_METRICS) best.metrics[count++] = NAN;
    for (int i = 0; i < SC_MOST_METRICS; i++)
        if (!sc_next_entry(&list, ',', &entry) || !sc_parse_real(entry.chars, &best.validation[i]))
            best.validation[i] = NAN;
    return best;
}

/* Damage can make a header wrong in any way, so the checksum speaks first. */
static scull_status verify(const sc_loading *in, sc_blob file, const json_t *metadata,
                           sc_position *found) {
    int64_t version = 0;
    uint64_t stated = 0, sum = 0;
    if (get_number(metadata, "version", &version))
        SC_TRY(sc_check_run_version(in->host, in->path, version, SC_CHECKPOINT_VERSION));
    if (metadata) {
        file.size -= (int64_t)sizeof stated;
        memcpy(&stated, file.data + file.size, sizeof stated);
        SC_TRY(sc_checksum_of_blob(in->host, file, NULL, &sum));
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

static scull_status load_frozen(const sc_loading *checkpoint, int64_t mark) {
    sc_path path = sc_path_beside(checkpoint->path, SC_FROZEN_FILE);
    sc_loading in = {checkpoint->host,
                     checkpoint->model,
                     path.chars,
                     .base = checkpoint->base,
                     .skipped = checkpoint->skipped,
                     .arrays.region.host = checkpoint->host};
    uint64_t sum;
    SC_TRY(sc_checksum_of_file(in.host, in.path, NULL, &sum));
    if (frozen_mark(sum) != mark)
        return sc_fail(in.host, SCULL_ERR_FILE,
                       "%s: it is damaged; restore it or the run's --init file, or train anew",
                       in.path);
    scull_status status = sc_safetensors_read(&in.arrays, in.path);
    return sc_finish_loading(&in,
                             status ? status : sc_load_tensors(&in, frozen_weights, SC_LACKS_ANY));
}

/* With no position, only the weights. */
static scull_status load_checkpoint(sc_loading *in, sc_position *position) {
    sc_blob file;
    sc_position found;
    json_t *metadata = NULL;
    SC_TRY(sc_arrays_map(&in->arrays, in->path, &file));
    scull_status parsed = sc_safetensors_parse(&in->arrays, in->path, file, &metadata);
    scull_status status = parsed == SCULL_ERR_MEMORY ? parsed : verify(in, file, metadata, &found);
    if (!status) status = parsed;
    if (!status && position && found.run != position->run)
        status = sc_fail(in->host, SCULL_ERR_DATA, "%s: it is from another run than run.json is",
                         in->path);
    if (!status) status = sc_open_parts(in, metadata);
    json_decref(metadata);
    SC_TRY(status);
    if (!in->model) return SCULL_OK;
    if (found.frozen && !(position && position->frozen == found.frozen))
        SC_TRY(load_frozen(in, found.frozen));
    SC_TRY(sc_load_tensors(in, groups[WEIGHTS], position ? SC_LACKS_FROZEN : SC_LACKS_PARAMETERS));
    if (!position) return SCULL_OK;
    SC_TRY(sc_load_tensors(in, groups[STATE], SC_LACKS_NONE));
    *position = found;
    return SCULL_OK;
}

scull_status sc_load_checkpoint(sc_weights_file file, scull_model *model, sc_position *position) {
    sc_loading in = {file.host,
                     model,
                     file.path,
                     .base = file.base,
                     .together = file.together,
                     .arrays.region.host = file.host};
    return sc_finish_loading(&in, load_checkpoint(&in, position));
}

scull_status sc_run_of_checkpoint(const scull_host *host, const char *path, int64_t *run) {
    json_t *metadata;
    scull_status status = sc_read_metadata(host, path, &metadata);
    if (!get_number(metadata, "run", run)) *run = -1;
    json_decref(metadata);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

bool sc_is_checkpoint(const sc_arrays *arrays) {
    return sc_arrays_find(arrays, SC_SEAL) && sc_arrays_find(arrays, "state/step");
}

scull_status sc_load_checkpoints_weights(sc_loading *in) {
    sc_arrays_free(&in->arrays);
    return load_checkpoint(in, NULL);
}
