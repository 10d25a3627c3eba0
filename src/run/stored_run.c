#include "run/stored_run.h"

#include "base/run_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "run/kept_files.h"
#include "weights/checkpoint.h"

#include <stdio.h>
#include <string.h>

#define CHECKSUM_KEY "checksum"

sc_stored_run sc_stored_run_empty(const scull_host *host) {
    return (sc_stored_run){.options = sc_draft_empty(host)};
}

void sc_stored_run_free(sc_stored_run *run) {
    sc_draft_free(&run->options);
    json_decref(run->files.copies);
    json_decref(run->files.base);
}

bool sc_is_run_folder(const scull_host *host, const char *folder) {
    return folder && sc_folder_has(host, folder, SC_RUN_FILE);
}

sc_path sc_weights_of_run(const scull_host *host, const char *folder) {
    bool is_between_saves = !sc_folder_has(host, folder, SC_MODEL_FILE) &&
                            sc_folder_has(host, folder, SC_CHECKPOINT_FILE);
    if (is_between_saves && sc_folder_has(host, folder, SC_BEST_FILE))
        return sc_path_join(folder, SC_BEST_FILE);
    return sc_path_join(folder, is_between_saves ? SC_CHECKPOINT_FILE : SC_MODEL_FILE);
}

/* ---- Reading ---- */

static scull_status need_known_options(const scull_host *host, const char *path, json_t *stored) {
    const char *name;
    json_t *value;
    json_object_foreach(stored, name, value) {
        sc_option_id id;
        if (sc_find_option(host, SC_TRAIN, name, &id))
            return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                           "%s: it has the option --%s, which Scull %s lacks; use a newer Scull",
                           path, sc_printable_of(name).chars, SCULL_VERSION);
    }
    return SCULL_OK;
}

static scull_status parse_run(const char *path, json_t *json, sc_stored_run *run,
                              sc_schema *schema) {
    const sc_config *config = &run->options.config;
    sc_run_facts *facts = &run->facts;
    json_t *stored, *learnt;
    json_int_t version, total_steps, replicas = 0, micro_batch_size = 0;
    const char *format, *checksum, *device, *device_kind = "", *test_checksum = "";
    if (json_unpack(json, "{s:s, s:I}", "format", &format, "version", &version) ||
        strcmp(format, SC_RUN_FORMAT) != 0)
        return SCULL_ERR_DATA;
    SC_TRY(sc_check_run_version(schema->region.host, path, version, SC_RUN_VERSION));
    if (json_unpack(json, "{s:o, s:s, s:I, s:s, s?s, s?I, s?I, s?s, s:o}", "settings", &stored,
                    "data_checksum", &checksum, "total_steps", &total_steps, "device", &device,
                    "device_kind", &device_kind, "replicas", &replicas, "items_at_a_time",
                    &micro_batch_size, "test_checksum", &test_checksum, "schema", &learnt))
        return SCULL_ERR_DATA;
    *facts = (sc_run_facts){.version = version,
                            .total_steps = total_steps,
                            .replicas = replicas,
                            .micro_batch_size = micro_batch_size};
    snprintf(facts->device_kind, sizeof facts->device_kind, "%s", device_kind);
    snprintf(facts->data_checksum.chars, sizeof facts->data_checksum.chars, "%s", checksum);
    snprintf(facts->test_checksum.chars, sizeof facts->test_checksum.chars, "%s", test_checksum);
    snprintf(facts->device, sizeof facts->device, "%s", device);
    const char *commit = json_string_value(json_object_get(json, "base_commit"));
    snprintf(facts->base_commit.chars, sizeof facts->base_commit.chars, "%s", commit ? commit : "");
    facts->trains_head = json_is_true(json_object_get(json, "trains_head"));
    SC_TRY(need_known_options(schema->region.host, path, stored));
    SC_TRY(sc_draft_from_json(&run->options, stored));
    if (!config->model.name || !config->train.batch_size) return SCULL_ERR_DATA;
    SC_TRY(sc_schema_from_json(schema, learnt));
    run->files.copies = json_incref(json_object_get(json, "files"));
    run->files.base = json_incref(json_object_get(json, "base_files"));
    sc_columns_follow_decimal(&schema->columns, config->table.decimal);
    return SCULL_OK;
}

static sc_checksum_text checksum_of_run(json_t *json) {
    return sc_text_of_checksum(sc_checksum_of_json(json, CHECKSUM_KEY));
}

static bool matches_its_checksum(json_t *json) {
    const char *stated = json_string_value(json_object_get(json, CHECKSUM_KEY));
    return !stated || !strcmp(stated, checksum_of_run(json).chars);
}

scull_status sc_read_run(const char *folder, sc_stored_run *run, sc_schema *schema) {
    const scull_host *host = schema->region.host;
    run->folder = folder;
    if (!*folder)
        return sc_fail(
            host, SCULL_ERR_USAGE,
            "no run or model is named; give the --out folder of 'scull train', a model's "
            "folder or file, or ORG/NAME on the Hub");
    if (!sc_folder_has(host, folder, SC_RUN_FILE))
        return sc_fail(
            host, SCULL_ERR_FILE,
            "%s: it is not a run, for %s; give the --out folder of 'scull train'%s", folder,
            sc_file_exists(host, folder) ? "it has no " SC_RUN_FILE : "it does not exist",
            sc_is_folder(host, folder) && !sc_folder_has(host, folder, "config.json")
                ? ", or a model's folder, which has a config.json"
            : sc_file_exists(host, folder) ? ""
                                           : ", a model's folder or file, or ORG/NAME on the Hub");
    sc_path path = sc_path_join(folder, SC_RUN_FILE);
    sc_blob file;
    SC_TRY(sc_map_file(host, path.chars, &file));
    json_t *json;
    scull_status status = sc_json_load(host, file.data, file.size, SC_JSON_ANY_SIZE, NULL, &json);
    if (!status) status = parse_run(path.chars, json, run, schema);
    if (status == SCULL_ERR_DATA && json && sc_json_ran_out()) status = sc_json_out_of_memory(host);
    bool has_changed = !status && !matches_its_checksum(json);
    scull_status spared = status ? SCULL_OK : sc_spare_inputs_of_run(run);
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

/* ---- Writing ---- */

scull_status sc_write_run(const char *folder, json_t *settings, const sc_run_facts *facts,
                          sc_run_files files, const sc_schema *schema) {
    const scull_host *host = schema->region.host;
    json_t *json = json_pack(
        "{s:s, s:I, s:n, s:o, s:s, s:s, s:I, s:s, s:s, s:I, s:I, s:O, s:O*, s:s*, s:o*, s:o}",
        "format", SC_RUN_FORMAT, "version", (json_int_t)facts->version, CHECKSUM_KEY, "settings",
        settings, "data_checksum", facts->data_checksum.chars, "test_checksum",
        facts->test_checksum.chars, "total_steps", (json_int_t)facts->total_steps, "device",
        facts->device, "device_kind", facts->device_kind, "replicas", (json_int_t)facts->replicas,
        "items_at_a_time", (json_int_t)facts->micro_batch_size, "files", files.copies, "base_files",
        files.base, "base_commit", *facts->base_commit.chars ? facts->base_commit.chars : NULL,
        "trains_head", facts->trains_head ? json_true() : NULL, "schema",
        sc_schema_to_json(schema));
    /* It keeps its place, on a line that can be removed whole. */
    bool is_whole =
        json && !json_object_set_new(json, CHECKSUM_KEY, json_string(checksum_of_run(json).chars));
    char *text = sc_json_dump(host, is_whole ? json : NULL, JSON_INDENT(1));
    json_decref(json);
    if (!text) return SCULL_ERR_MEMORY;
    sc_writer file;
    sc_writer_replace(&file, host, sc_path_join(folder, SC_RUN_FILE).chars);
    sc_writer_put_text(&file, text);
    sc_writer_put_text(&file, "\n");
    sc_free(host, text);
    return sc_writer_commit(&file, NULL);
}
