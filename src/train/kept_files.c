#include "train/kept_files.h"

#include "formats/json.h"
#include "formats/quote.h"
#include "onnx/onnx.h"
#include "train/run_folder.h"
#include "weights/checksum.h"

#include <stdio.h>
#include <string.h>

static const struct {
    sc_setting_id id;
    const char *name;
} kept[] = {{SC_SET_MODEL, SC_ONNX_FILE}, {SC_SET_TOKENIZER, SC_TOKENIZER_FILE}};

bool sc_is_the_runs(const sc_session *s, sc_setting_id id) {
    const char *given = s->settings.text[id], *stored = s->stored.text[id];
    return s->stored_folder && given && stored && !strcmp(given, stored);
}

sc_path sc_kept_path(const sc_session *s, sc_setting_id id) {
    sc_path path;
    for (int i = 0; i < SC_COUNT(kept); i++)
        if (kept[i].id == id && sc_is_the_runs(s, id))
            return sc_path_join(s->stored_folder, kept[i].name);
    snprintf(path.chars, sizeof path.chars, "%s", s->settings.text[id]);
    return path;
}

/* A file, and its bytes if the session has read them already. The file may have changed since. */
typedef struct original {
    sc_path path;
    const sc_blob *bytes;
} original;

static scull_status checksum_of(const sc_session *s, const original *from, sc_writer *copy,
                                uint64_t *sum) {
    if (!from->bytes) return sc_checksum_of_file(s->host, from->path.chars, copy, sum);
    SC_TRY(sc_check_model_files(s));
    SC_TRY(sc_checksum_of_blob(s->host, *from->bytes, copy, sum));
    return sc_check_model_files(s);
}

/* The folder may be the user's too, with other files of these names. */
static scull_status need_room(const sc_session *s, const original *from, const char *run,
                              const char *name) {
    sc_path to = sc_path_join(run, name);
    uint64_t ours, theirs;
    bool is_earlier_copy, is_its_original;
    if (!sc_file_exists(s->host, to.chars)) return SCULL_OK;
    SC_TRY(sc_is_run(s->host, run, name, &is_earlier_copy));
    SC_TRY(sc_is_run(s->host, run, sc_path_absolute(to.chars).chars, &is_its_original));
    if (is_earlier_copy && !is_its_original) return SCULL_OK;
    SC_TRY(checksum_of(s, from, NULL, &ours));
    SC_TRY(sc_checksum_of_file(s->host, to.chars, NULL, &theirs));
    if (ours == theirs) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_FILE,
                   "%s: the run's copy of %s would replace it; move it, or give another --out",
                   to.chars, from->path.chars);
}

static scull_status keep(const sc_session *s, const original *from, const char *run,
                         const char *name, json_t *checksums) {
    sc_path to = sc_path_join(run, name);
    sc_writer file;
    uint64_t sum = 0;
    SC_TRY(need_room(s, from, run, name));
    SC_TRY(sc_make_folder(s->host, sc_path_beside(to.chars, "").chars));
    sc_remove_partial_files(s->host, to.chars);
    sc_writer_replace(&file, s->host, to.chars);
    scull_status status = file.status ? file.status : checksum_of(s, from, &file, &sum);
    if (status) file.status = status;
    SC_TRY(sc_writer_commit(&file, NULL));
    if (!sc_is_utf8(name)) return SCULL_OK; /* JSON cannot name it, so it goes unchecked */
    return json_object_set_new(checksums, name, json_string(sc_text_of_checksum(sum).chars))
               ? sc_json_out_of_memory(s->host)
               : SCULL_OK;
}

scull_status sc_keep_files(const sc_session *s, const char *run, json_t *checksums) {
    const scull_onnx *onnx = s->onnx;
    for (int64_t i = 0; onnx && i < onnx->external_files.count; i++) {
        const sc_onnx_file *file = &onnx->external_files.items[i];
        original from = {sc_path_beside(onnx->path, file->location), &file->bytes};
        SC_TRY(keep(s, &from, run, sc_path_join(SC_ONNX_FOLDER, file->location).chars, checksums));
    }
    for (int i = 0; i < SC_COUNT(kept); i++) {
        bool is_model = kept[i].id == SC_SET_MODEL;
        if (!s->settings.text[kept[i].id] || (is_model && !onnx)) continue;
        original from = {sc_kept_path(s, kept[i].id), is_model ? &onnx->bytes : NULL};
        SC_TRY(keep(s, &from, run, kept[i].name, checksums));
    }
    return SCULL_OK;
}

static scull_status compare(const scull_host *host, const char *path, const json_t *checksum,
                            bool *is_equal) {
    uint64_t sum;
    const char *wanted = json_string_value(checksum);
    *is_equal = false;
    if (!wanted || !sc_file_exists(host, path) || sc_path_is_folder(path)) return SCULL_OK;
    SC_TRY(sc_checksum_of_file(host, path, NULL, &sum));
    *is_equal = !strcmp(sc_text_of_checksum(sum).chars, wanted);
    return SCULL_OK;
}

/* Whether the file that a row's setting names now is the run's, and for a model, its data too. */
static scull_status compare_given(const sc_session *s, int row, json_t *checksums, bool *is_equal) {
    const char *given = s->settings.text[kept[row].id], *name;
    json_t *checksum;
    SC_TRY(compare(s->host, given, json_object_get(checksums, kept[row].name), is_equal));
    json_object_foreach(checksums, name, checksum) {
        size_t folder = strlen(SC_ONNX_FOLDER);
        if (*is_equal && kept[row].id == SC_SET_MODEL && !strncmp(name, SC_ONNX_FOLDER, folder) &&
            strcmp(name, kept[row].name) != 0)
            SC_TRY(
                compare(s->host, sc_path_beside(given, name + folder).chars, checksum, is_equal));
    }
    return SCULL_OK;
}

scull_status sc_check_kept_files(const scull_host *host, const char *run, json_t *checksums) {
    const char *name;
    json_t *checksum;
    bool is_equal;
    json_object_foreach(checksums, name, checksum) {
        SC_TRY(compare(host, sc_path_join(run, name).chars, checksum, &is_equal));
        if (!is_equal)
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: its %s is missing or damaged; copy the file that the run began "
                           "with there",
                           run, sc_printable_of(name).chars);
    }
    return SCULL_OK;
}

scull_status sc_match_kept_files(sc_session *s, const char *run, json_t *checksums) {
    for (int i = 0; i < SC_COUNT(kept); i++) {
        bool is_equal;
        const char **given = &s->settings.text[kept[i].id];
        if (!*given || !sc_path_exists(*given) || !json_object_get(checksums, kept[i].name))
            continue;
        SC_TRY(compare_given(s, i, checksums, &is_equal));
        if (!is_equal)
            return sc_fail(s->host, SCULL_ERR_DATA,
                           "%s: --%s %s is not the file that the run began with; leave the option "
                           "out to resume, or train anew with another --out",
                           run, sc_setting_name(kept[i].id), *given);
        *given = NULL;
    }
    return SCULL_OK;
}

int64_t sc_mark_of_kept_files(json_t *checksums) {
    const char *name;
    json_t *checksum;
    uint64_t sum = 0;
    json_object_foreach(checksums, name, checksum) {
        sum += XXH3_64bits(json_string_value(checksum), json_string_length(checksum));
    }
    return (int64_t)(sum >> 1);
}
