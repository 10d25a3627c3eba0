#include "train/run_folder.h"

#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/onnx.h"
#include "train/best.h"
#include "train/changed_weights.h"
#include "train/head.h"
#include "train/kept_files.h"
#include "train/language.h"
#include "train/outputs.h"

#include <stdio.h>
#include <string.h>

#define CHECKSUM_KEY "checksum"

static bool has_file(const scull_host *host, const char *folder, const char *name) {
    return sc_file_exists(host, sc_path_join(folder, name).chars);
}

static scull_status need_known_options(const scull_host *host, const char *path, json_t *stored) {
    const char *name;
    json_t *value;
    json_object_foreach(stored, name, value) {
        sc_setting_id id;
        if (sc_find_setting(host, SC_TRAIN, name, &id))
            return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                           "%s: it has the option --%s, which Scull %s lacks; use a newer Scull",
                           path, sc_printable_of(name).chars, SCULL_VERSION);
    }
    return SCULL_OK;
}

static scull_status parse_run(const char *path, json_t *json, sc_settings *settings,
                              sc_schema *schema, sc_run_facts *facts) {
    json_t *stored, *learnt;
    json_int_t version, total_steps, replicas = 0, items_at_a_time = 0;
    const char *format, *checksum, *device, *device_kind = "", *test_checksum = "";
    if (json_unpack(json, "{s:s, s:I}", "format", &format, "version", &version) ||
        strcmp(format, SC_RUN_FORMAT) != 0)
        return SCULL_ERR_DATA;
    SC_TRY(sc_check_run_version(schema->region.host, path, version, SC_RUN_VERSION));
    if (json_unpack(json, "{s:o, s:s, s:I, s:s, s?s, s?I, s?I, s?s, s:o}", "settings", &stored,
                    "data_checksum", &checksum, "total_steps", &total_steps, "device", &device,
                    "device_kind", &device_kind, "replicas", &replicas, "items_at_a_time",
                    &items_at_a_time, "test_checksum", &test_checksum, "schema", &learnt))
        return SCULL_ERR_DATA;
    *facts = (sc_run_facts){.version = version,
                            .total_steps = total_steps,
                            .replicas = replicas,
                            .items_at_a_time = items_at_a_time};
    snprintf(facts->device_kind, sizeof facts->device_kind, "%s", device_kind);
    snprintf(facts->data_checksum.chars, sizeof facts->data_checksum.chars, "%s", checksum);
    snprintf(facts->test_checksum.chars, sizeof facts->test_checksum.chars, "%s", test_checksum);
    snprintf(facts->device, sizeof facts->device, "%s", device);
    SC_TRY(need_known_options(schema->region.host, path, stored));
    SC_TRY(sc_settings_from_json(settings, stored));
    if (!settings->text[SC_SET_MODEL] || !settings->text[SC_SET_BATCH]) return SCULL_ERR_DATA;
    SC_TRY(sc_schema_from_json(schema, learnt));
    sc_columns_follow_decimal(&schema->columns, sc_setting_choice(settings, SC_SET_DECIMAL));
    return SCULL_OK;
}

static sc_checksum_text checksum_of_run(json_t *json) {
    return sc_text_of_checksum(sc_checksum_of_json(json, CHECKSUM_KEY));
}

static bool matches_its_checksum(json_t *json) {
    const char *stated = json_string_value(json_object_get(json, CHECKSUM_KEY));
    return !stated || !strcmp(stated, checksum_of_run(json).chars);
}

/* Unless `kept` is NULL, it gets the checksums of the kept files, which the caller releases. */
static scull_status read_run(const char *folder, sc_settings *settings, sc_schema *schema,
                             sc_run_facts *facts, json_t **kept) {
    const scull_host *host = schema->region.host;
    if (!has_file(host, folder, SC_RUN_FILE))
        return sc_fail(
            host, SCULL_ERR_FILE,
            "%s: it is not a run, for %s; give the --out folder of 'scull train'", folder,
            sc_file_exists(host, folder) ? "it has no " SC_RUN_FILE : "it does not exist");
    sc_path path = sc_path_join(folder, SC_RUN_FILE);
    sc_blob file;
    SC_TRY(sc_map_file(host, path.chars, &file));
    json_t *json;
    scull_status status = sc_json_load(host, file.data, file.size, SC_JSON_ANY_SIZE, NULL, &json);
    if (!status) status = parse_run(path.chars, json, settings, schema, facts);
    if (status == SCULL_ERR_DATA && json && sc_json_ran_out()) status = sc_json_out_of_memory(host);
    bool has_changed = !status && !matches_its_checksum(json);
    scull_status spared =
        status ? SCULL_OK : sc_spare_inputs_of_run(host, settings, json_object_get(json, "files"));
    if (kept) *kept = json_incref(json_object_get(json, "files"));
    json_decref(json);
    sc_blob_free(host, &file);
    if (has_changed)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it does not match its checksum. If you changed it on purpose, remove "
                       "its key \"" CHECKSUM_KEY
                       "\". If not, it is damaged: restore it from a copy",
                       path.chars);
    if (status != SCULL_ERR_DATA && status != SCULL_ERR_USAGE) return status ? status : spared;
    return sc_fail(host, SCULL_ERR_DATA, "%s: it is damaged; restore it from a copy, or train anew",
                   path.chars);
}

scull_status sc_read_run(const char *folder, sc_settings *settings, sc_schema *schema,
                         sc_run_facts *facts) {
    return read_run(folder, settings, schema, facts, NULL);
}

sc_path sc_weights_of_run(const scull_host *host, const char *folder) {
    bool is_between_saves =
        !has_file(host, folder, SC_MODEL_FILE) && has_file(host, folder, SC_CHECKPOINT_FILE);
    if (is_between_saves && has_file(host, folder, SC_BEST_FILE))
        return sc_path_join(folder, SC_BEST_FILE);
    return sc_path_join(folder, is_between_saves ? SC_CHECKPOINT_FILE : SC_MODEL_FILE);
}

scull_status sc_use_run(sc_session *s, sc_path *weights) {
    const char *folder = s->settings.text[SC_SET_MODEL];
    sc_run_facts facts;
    if (!folder) return sc_fail(s->host, SCULL_ERR_USAGE, "the run's folder is missing; name it");
    json_t *kept = NULL;
    scull_status status = read_run(folder, &s->stored, &s->schema, &facts, &kept);
    if (!status) status = sc_check_kept_files(s->host, folder, kept);
    json_decref(kept);
    SC_TRY(status);
    s->stored_folder = folder;
    *weights = sc_weights_of_run(s->host, folder);
    if (s->settings.text[SC_SET_BATCH]) s->stored.text[SC_SET_MICRO_BATCH] = NULL;
    s->settings.text[SC_SET_MODEL] = s->stored.text[SC_SET_DATA] = NULL;
    /* These told how to read the training file. The schema has what holds for any other. */
    for (sc_setting_id id = SC_SET_TARGET; id <= SC_SET_DATE_ORDER; id++) s->stored.text[id] = NULL;
    SC_TRY(sc_inherit_language(s));
    sc_settings_inherit(&s->settings, &s->stored);
    SC_TRY(sc_choose_model(s));
    return sc_keep_positions(s);
}

static const char *const weights_files[] = {SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE, SC_BEST_FILE,
                                            SC_MODEL_FILE};
static const char *const other_files[] = {SC_RUN_FILE, SC_METRICS_FILE, SC_FROZEN_FILE};

static scull_status need_absent(const scull_host *host, const char *folder, const char *name) {
    if (!has_file(host, folder, name)) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_FILE,
                   "%s: it belongs to no run of Scull's, but would be replaced; move it, or give "
                   "another --out",
                   sc_path_join(folder, name).chars);
}

/* A run writes run.json before any other of these, so without it they are the user's. */
static scull_status need_room(const sc_run_folder *run, const scull_host *host) {
    bool is_run;
    SC_TRY(sc_is_run(host, run->path, NULL, &is_run));
    /* Where there is a checkpoint, run.json is damaged, and no new run will start. */
    if (is_run || has_file(host, run->path, SC_CHECKPOINT_FILE)) return SCULL_OK;
    for (int i = 0; i < SC_COUNT(other_files); i++)
        SC_TRY(need_absent(host, run->path, other_files[i]));
    return need_absent(host, run->path, SC_MODEL_FILE);
}

static void remove_partial_files(const scull_host *host, const char *folder) {
    for (int i = 0; i < SC_COUNT(weights_files); i++)
        sc_remove_partial_files(host, sc_path_join(folder, weights_files[i]).chars);
    for (int i = 0; i < SC_COUNT(other_files); i++)
        sc_remove_partial_files(host, sc_path_join(folder, other_files[i]).chars);
}

scull_status sc_run_folder_open(sc_run_folder *run, const sc_session *s, const char *path) {
    bool existed = sc_file_exists(s->host, path);
    run->path = path;
    run->working_folder = sc_path_absolute(".");
    run->is_ours = !s->replica;
    if (run->is_ours) SC_TRY(sc_guard_lock_run(s->guard, s->host, path));
    run->was_made = run->is_ours && !existed;
    for (int i = 0; i < SC_COUNT(weights_files); i++)
        run->has_checkpoint |= has_file(s->host, path, weights_files[i]);
    if (!run->is_ours) return SCULL_OK;
    SC_TRY(need_room(run, s->host));
    remove_partial_files(s->host, path);
    return SCULL_OK;
}

scull_status sc_run_folder_resume(sc_run_folder *run, sc_session *s, sc_run_facts *facts) {
    SC_TRY(read_run(run->path, &s->stored, &s->schema, facts, &run->kept));
    SC_TRY(sc_check_kept_files(s->host, run->path, run->kept));
    SC_TRY(sc_match_kept_files(s, run->path, run->kept));
    SC_TRY(sc_settings_match(&s->settings, &s->stored, run->path));
    sc_settings_inherit(&s->settings, &s->stored);
    s->stored_folder = run->path;
    return SCULL_OK;
}

scull_status sc_run_folder_recall_micro_batch(const sc_run_folder *run, sc_session *s,
                                              uint64_t data_checksum) {
    enum { MOST_TRIED = 1 << 16 };
    int64_t fixed = s->onnx ? s->onnx->fixed_batch : 0, marks[2];
    if (!fixed || sc_setting_integer(&s->stored, SC_SET_MICRO_BATCH) != fixed) return SCULL_OK;
    const char *names[] = {SC_CHECKPOINT_FILE, SC_PREVIOUS_FILE};
    for (int i = 0; i < 2; i++)
        SC_TRY(sc_run_of_checkpoint(s->host, sc_path_join(run->path, names[i]).chars, &marks[i]));
    sc_settings tried = s->settings;
    for (int64_t items = 0; items <= MOST_TRIED && (marks[0] >= 0 || marks[1] >= 0); items++) {
        sc_digits digits = sc_exact_text((double)items);
        const char *text = tried.text[SC_SET_MICRO_BATCH] = items ? digits.chars : NULL;
        int64_t mark = (int64_t)(sc_settings_checksum(&tried, data_checksum) >> 1) ^
                       sc_mark_of_kept_files(run->kept);
        if (mark != marks[0] && mark != marks[1]) continue;
        s->settings.text[SC_SET_MICRO_BATCH] = NULL;
        return sc_set_if_unset(&s->settings, SC_SET_MICRO_BATCH, text);
    }
    return SCULL_OK;
}

scull_status sc_load_init(sc_session *s) {
    const char *init = s->settings.text[SC_SET_INIT];
    const char *head[3];
    SC_TRY(sc_name_new_head(s, head));
    if (!init) return SCULL_OK;
    if (!sc_path_is_folder(init)) return sc_load_initial_weights(s->host, s->model, init, head);
    /* A checkpoint leaves out what the run's own model has. */
    bool has_its_model = sc_is_the_runs(s, SC_SET_MODEL);
    sc_path weights =
        has_its_model ? sc_weights_of_run(s->host, init) : sc_path_join(init, SC_MODEL_FILE);
    return sc_load_initial_weights(s->host, s->model, weights.chars, head);
}

static scull_status load_newest(sc_run_folder *run, sc_session *s, sc_position *position) {
    sc_path newest = sc_path_join(run->path, SC_CHECKPOINT_FILE);
    sc_path previous = sc_path_join(run->path, SC_PREVIOUS_FILE);
    bool has_newest = sc_file_exists(s->host, newest.chars),
         has_previous = sc_file_exists(s->host, previous.chars);
    scull_status status = SCULL_OK;
    if (has_newest) {
        status = sc_load_checkpoint(s->host, s->model, position, newest.chars);
        if (status != SCULL_ERR_DATA) return status;
    }
    if (has_previous) {
        if (!run->is_behind)
            sc_notice(s->host, "warning: %s; using the checkpoint before it",
                      has_newest ? scull_error(s->context) : SC_CHECKPOINT_FILE " is missing");
        status = sc_load_checkpoint(s->host, s->model, position, previous.chars);
        run->is_behind = run->must_save = true;
    } else if (!has_newest && run->has_checkpoint) { /* to start again would replace the weights */
        status = sc_fail(s->host, SCULL_ERR_DATA, "%s: it is missing", newest.chars);
    } else if (!has_newest) {
        sc_notice(s->host, "%s has no checkpoint, so the run starts from its first step",
                  run->path);
    }
    if (status != SCULL_ERR_DATA) return status;
    return sc_fail(
        s->host, status,
        "%s; there is no sound checkpoint, so train anew, with --init %s for its weights",
        scull_error(s->context), run->path);
}

static scull_status save_frozen(sc_session *s, const char *folder, sc_position *position) {
    scull_onnx *unchanged = s->settings.text[SC_SET_INIT] ? NULL : s->onnx;
    return sc_save_frozen_weights(s->host, s->model, unchanged, folder, position);
}

/* `loaded`: the outcome of giving the model weights, which the checkpoint knows by their hash. */
static scull_status load_around_frozen(sc_run_folder *run, sc_session *s, sc_position *position,
                                       scull_status loaded) {
    if (loaded == SCULL_ERR_MEMORY) return loaded;
    SC_TRY(save_frozen(s, NULL, position));
    return load_newest(run, s, position);
}

/* From the seed and --init, as at the start, or else from the weights of the last stop. */
static scull_status remake_frozen(sc_run_folder *run, sc_session *s, sc_position *position) {
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    scull_status status = load_around_frozen(run, s, position, sc_load_init(s));
    if (status == SCULL_ERR_FILE && s->settings.text[SC_SET_INIT])
        status =
            load_around_frozen(run, s, position, sc_load_weights(s->host, s->model, model.chars));
    if (status || !run->is_ours || !position->frozen) return status;
    sc_notice(s->host, "warning: %s is missing or damaged; writing it again, with the same weights",
              sc_path_join(run->path, SC_FROZEN_FILE).chars);
    return save_frozen(s, run->path, position);
}

static scull_status save_best(const sc_run_folder *run, sc_session *s, sc_position position) {
    position.metrics_bytes = 0; /* nothing resumes from it, and equal runs give equal bytes */
    return sc_save_checkpoint(s->host, s->model, position,
                              sc_path_join(run->path, SC_BEST_FILE).chars, NULL);
}

/* Now, since the next save removes model.safetensors, which has the same weights. */
static scull_status check_best(sc_run_folder *run, sc_session *s, sc_position *position) {
    sc_path best = sc_path_join(run->path, SC_BEST_FILE);
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    if (!s->settings.text[SC_SET_KEEP_BEST] || !position->best.step ||
        sc_is_best_to_keep(s, position))
        return SCULL_OK;
    scull_status status = SCULL_ERR_DATA;
    if (sc_file_exists(s->host, best.chars))
        status = sc_load_checkpoint(s->host, NULL, position, best.chars);
    if (status != SCULL_ERR_DATA) return status;
    if (sc_file_exists(s->host, model.chars)) status = sc_load_weights(s->host, NULL, model.chars);
    if (status == SCULL_ERR_MEMORY || status == SCULL_ERR_FILE) return status;
    bool has_spare = status == SCULL_OK;
    sc_notice(s->host, "warning: %s is missing or damaged; %s", best.chars,
              has_spare ? "writing it again from " SC_MODEL_FILE
                        : "the best so far is lost, and only later evaluations count");
    if (!has_spare) {
        if (run->is_ours) sc_file_remove(s->host, best.chars);
        position->best = (sc_best){0};
        run->must_save = true;
    }
    if (!has_spare || !run->is_ours) return SCULL_OK;
    SC_TRY(sc_load_weights(s->host, s->model, model.chars));
    SC_TRY(save_best(run, s, *position));
    position->frozen = 0; /* so that they are read again too */
    return load_newest(run, s, position);
}

scull_status sc_run_folder_load(sc_run_folder *run, sc_session *s, sc_position *position) {
    position->run ^= sc_mark_of_kept_files(run->kept);
    scull_status status = load_newest(run, s, position);
    if (status == SCULL_ERR_FILE && sc_has_frozen_weights(s->model))
        status = remake_frozen(run, s, position);
    return status ? status : check_best(run, s, position);
}

scull_status sc_run_folder_keep_changes(sc_run_folder *run, sc_session *s) {
    bool has_the_weights = !run->is_behind && !s->settings.text[SC_SET_KEEP_BEST];
    return run->is_ours
               ? sc_keep_changed_weights(s->host, run->path, has_the_weights ? s->model : NULL)
               : SCULL_OK;
}

/* The host may have changed its working folder since the job began. */
static json_t *json_of_settings(const sc_run_folder *run, sc_settings settings) {
    static const sc_setting_id ids[] = {SC_SET_DATA, SC_SET_TEST, SC_SET_INIT, SC_SET_TOKENIZER};
    sc_path paths[SC_COUNT(ids)];
    for (int i = 0; i < SC_COUNT(ids); i++) {
        const char **text = &settings.text[ids[i]];
        if (!*text || **text == '/') continue;
        paths[i] = sc_path_join(run->working_folder.chars, *text);
        *text = paths[i].chars;
    }
    return sc_settings_to_json(&settings);
}

static scull_status write_run(const sc_run_folder *run, sc_session *s, const sc_run_facts *facts) {
    json_t *json = json_pack(
        "{s:s, s:I, s:n, s:o, s:s, s:s, s:I, s:s, s:s, s:I, s:I, s:O, s:o}", "format",
        SC_RUN_FORMAT, "version", (json_int_t)facts->version, CHECKSUM_KEY, "settings",
        json_of_settings(run, s->settings), "data_checksum", facts->data_checksum.chars,
        "test_checksum", facts->test_checksum.chars, "total_steps", (json_int_t)facts->total_steps,
        "device", facts->device, "device_kind", facts->device_kind, "replicas",
        (json_int_t)facts->replicas, "items_at_a_time", (json_int_t)facts->items_at_a_time, "files",
        run->kept, "schema", sc_schema_to_json(&s->schema));
    /* It keeps its place, on a line that can be removed whole. */
    bool is_whole =
        json && !json_object_set_new(json, CHECKSUM_KEY, json_string(checksum_of_run(json).chars));
    char *text = sc_json_dump(s->host, is_whole ? json : NULL, JSON_INDENT(1));
    json_decref(json);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, s->host, sc_path_join(run->path, SC_RUN_FILE).chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(s->host, text);
    return sc_writer_commit(&file, NULL);
}

/* Moves *end back to just after a line's end, or to 0. */
static scull_status find_line_end(const scull_host *host, const char *path, int64_t *end) {
    sc_source file;
    SC_TRY(sc_source_open(host, path, &file));
    scull_status status = SCULL_OK;
    char last = 0;
    for (*end = sc_min(*end, file.size); *end; --*end)
        if ((status = sc_source_read(host, &file, *end - 1, 1, &last)) || last == '\n') break;
    sc_source_close(&file);
    return status;
}

static scull_status open_metrics(sc_run_folder *run, const scull_host *host, int64_t length) {
    sc_path path = sc_path_join(run->path, SC_METRICS_FILE);
    int64_t kept = sc_file_exists(host, path.chars) ? length : 0;
    if (kept) SC_TRY(find_line_end(host, path.chars, &kept));
    if (kept < length)
        sc_notice(host, "warning: %s has lost some of its earlier lines", path.chars);
    sc_writer_append(&run->metrics, host, path.chars, kept);
    return run->metrics.status;
}

scull_status sc_run_folder_begin(sc_run_folder *run, sc_session *s, const sc_run_facts *facts,
                                 sc_position *position) {
    if (!run->is_ours) return SCULL_OK;
    /* Otherwise the next save would keep the damaged one, and drop the sound one. */
    if (run->is_behind) sc_file_remove(s->host, sc_path_join(run->path, SC_CHECKPOINT_FILE).chars);
    if (!run->kept) {
        if (!(run->kept = json_object())) return sc_json_out_of_memory(s->host);
        SC_TRY(sc_keep_files(s, run->path, run->kept));
        position->run ^= sc_mark_of_kept_files(run->kept);
    }
    SC_TRY(write_run(run, s, facts));
    if (!position->step) SC_TRY(save_frozen(s, run->path, position));
    SC_TRY(open_metrics(run, s->host, position->metrics_bytes));
    sc_start_events(&run->events, s->host, run->path, position->step + 1);
    run->next_events = sc_next_events_path(s->host, run->path);
    return run->events.status;
}

/* The checkpoint comes after the metrics, which it speaks for, and before the model. So weights
 * with no checkpoint are never what a kill left, and a full disk costs no progress. */
scull_status sc_run_folder_save(sc_run_folder *run, sc_session *s, sc_position position,
                                bool is_last) {
    if (!run->is_ours) return SCULL_OK;
    if (sc_file_exists(s->host, run->next_events.chars))
        return sc_fail(s->host, SCULL_ERR_FILE,
                       "%s: another process has begun to train here, which this file system's "
                       "locks did not prevent, so this one stops",
                       run->path);
    SC_TRY(sc_writer_sync(&run->metrics));
    SC_TRY(sc_writer_sync(&run->events));
    position.metrics_bytes = run->metrics.size;
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    /* To write the frozen weights again would cost much, and old weights would mislead. */
    bool has_model =
        !s->settings.text[SC_SET_KEEP_BEST] && (is_last || !sc_has_frozen_weights(s->model));
    if (!has_model) sc_file_remove(s->host, model.chars);
    SC_TRY(sc_save_checkpoint(s->host, s->model, position,
                              sc_path_join(run->path, SC_CHECKPOINT_FILE).chars,
                              sc_path_join(run->path, SC_PREVIOUS_FILE).chars));
    return has_model ? sc_save_weights(s->host, s->model, model.chars) : SCULL_OK;
}

static scull_status is_model_saved(sc_session *s, const char *path, bool *is_saved) {
    *is_saved = false;
    if (!sc_file_exists(s->host, path)) return SCULL_OK;
    return sc_weights_are_saved(s->host, s->model, path, is_saved);
}

scull_status sc_run_folder_settle(sc_run_folder *run, sc_session *s) {
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    bool is_saved = true;
    if (run->is_ours && !s->settings.text[SC_SET_KEEP_BEST])
        SC_TRY(is_model_saved(s, model.chars, &is_saved));
    if (is_saved) return SCULL_OK;
    sc_notice(s->host, "writing %s from the checkpoint", model.chars);
    return sc_save_weights(s->host, s->model, model.chars);
}

scull_status sc_run_folder_keep_best(sc_run_folder *run, sc_session *s, sc_position position) {
    return run->is_ours && sc_is_best_to_keep(s, &position) ? save_best(run, s, position)
                                                            : SCULL_OK;
}

scull_status sc_run_folder_end_with_best(sc_run_folder *run, sc_session *s, sc_position position) {
    if (!run->is_ours || !s->settings.text[SC_SET_KEEP_BEST] || !position.step) return SCULL_OK;
    sc_path model = sc_path_join(run->path, SC_MODEL_FILE);
    bool is_saved;
    if (position.best.step)
        SC_TRY(sc_load_checkpoint(s->host, s->model, &position,
                                  sc_path_join(run->path, SC_BEST_FILE).chars));
    SC_TRY(is_model_saved(s, model.chars, &is_saved));
    return is_saved ? SCULL_OK : sc_save_weights(s->host, s->model, model.chars);
}

void sc_run_folder_close(sc_run_folder *run, const sc_session *s) {
    json_decref(run->kept);
    /* After a failure, the lines up to it still help. */
    if (run->metrics.host) sc_writer_flush(&run->metrics);
    if (run->events.host) sc_writer_flush(&run->events);
    sc_writer_close(&run->metrics);
    sc_writer_close(&run->events);
    if (run->was_made) sc_guard_remove_run(s->guard);
}
