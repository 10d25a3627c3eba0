#include "run/kept_files.h"

#include "base/guard.h"
#include "base/run_files.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/gguf_tokenizer.h"
#include "text/vocabulary_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The name in a run of the file that the option names; NULL if a run makes no copy of it. */
static const char *copy_name(const sc_stored_run *run, const sc_config *config, sc_option_id id) {
    return id == SC_OPTION_MODEL
               ? sc_source_type_of(run->options.region.host, config->model.name)->copy_name
               : SC_TOKENIZER_FILE;
}

/* Files that go with a model are copied beside its main one. This gives such a file's path from
 * there, and NULL for any other name. */
static const char *companion_path(const char *main_name, const char *name) {
    const char *slash = main_name ? strrchr(main_name, '/') : NULL;
    size_t length = slash ? (size_t)(slash + 1 - main_name) : 0;
    return length && !strncmp(name, main_name, length) && strcmp(name, main_name) != 0
               ? name + length
               : NULL;
}

bool sc_is_as_stored(const sc_stored_run *run, const sc_config *config, sc_option_id id) {
    const char *given = config->text[id], *stored = run->options.config.text[id];
    return given && stored && !strcmp(given, stored);
}

sc_path sc_path_to_read(const sc_stored_run *run, const sc_config *config, sc_option_id id) {
    if (sc_is_as_stored(run, config, id) && copy_name(run, config, id))
        return sc_path_join(run->folder, copy_name(run, config, id));
    return sc_path_format("%s", sc_is_set(config, id) ? config->text[id] : "");
}

/* ---- Keeping ---- */

/* The file may have changed since its bytes were read. */
scull_status sc_checksum_of_model_file(const sc_model_source *s, sc_model_file *file,
                                       sc_writer *copy, uint64_t *sum) {
    SC_TRY(sc_check_source_files(s));
    if (copy || !file->checksum)
        SC_TRY(file->bytes ? sc_checksum_of_blob(s->host, *file->bytes, copy, &file->checksum)
                           : sc_checksum_of_file(s->host, file->path, copy, &file->checksum));
    *sum = file->checksum;
    return sc_check_source_files(s);
}

scull_status sc_describe_base(sc_model_source *s, sc_run_files files, sc_base_weights *base) {
    base->names = &s->weights;
    base->replaced.region.host = s->host;
    base->gives_all_frozen = !s->config->model.init;
    base->checksum = 0;
    for (sc_model_file *file = s->files; file < s->files + s->file_count; file++) {
        const char *stated =
            json_string_value(json_object_get(files.base ? files.base : files.copies, file->name));
        uint64_t sum = stated ? strtoull(stated, NULL, 16) : 0;
        if (!stated) SC_TRY(sc_checksum_of_model_file(s, file, NULL, &sum));
        base->checksum += sum;
    }
    return SCULL_OK;
}

static scull_status add_checksum(const scull_host *host, json_t *checksums, const char *name,
                                 uint64_t sum) {
    if (!sc_is_utf8(name)) return SCULL_OK; /* JSON cannot name it, so it goes unchecked */
    return json_object_set_new(checksums, name, json_string(sc_text_of_checksum(sum).chars))
               ? sc_json_out_of_memory(host)
               : SCULL_OK;
}

/* The folder may be the user's too, with other files of these names. */
static scull_status need_vacancy(const sc_model_source *s, sc_model_file *from, const char *run) {
    sc_path to = sc_path_join(run, from->name);
    uint64_t ours, theirs;
    bool is_earlier_copy, is_its_original;
    if (!sc_file_exists(s->host, to.chars)) return SCULL_OK;
    SC_TRY(sc_is_run(s->host, run, from->name, &is_earlier_copy));
    SC_TRY(sc_is_run(s->host, run, sc_path_absolute(to.chars).chars, &is_its_original));
    if (is_earlier_copy && !is_its_original) return SCULL_OK;
    SC_TRY(sc_checksum_of_model_file(s, from, NULL, &ours));
    SC_TRY(sc_checksum_of_file(s->host, to.chars, NULL, &theirs));
    if (ours == theirs) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_FILE,
                   "%s: the run's copy of %s would replace it; move it, or give another --out",
                   to.chars, from->path);
}

static scull_status keep(const sc_model_source *s, sc_model_file *from, const char *run,
                         json_t *checksums) {
    sc_path to = sc_path_join(run, from->name);
    sc_writer file;
    uint64_t sum = 0;
    SC_TRY(need_vacancy(s, from, run));
    SC_TRY(sc_make_folder(s->host, sc_path_beside(to.chars, "").chars));
    sc_remove_partial_files(s->host, to.chars);
    sc_writer_replace(&file, s->host, to.chars);
    scull_status status =
        file.status ? file.status : sc_checksum_of_model_file(s, from, &file, &sum);
    if (status) file.status = status;
    SC_TRY(sc_writer_commit(&file, NULL));
    return add_checksum(s->host, checksums, from->name, sum);
}

static scull_status sum_base_files(const sc_model_source *s, json_t **checksums) {
    if (!(*checksums = json_object())) return sc_json_out_of_memory(s->host);
    for (sc_model_file *file = s->files; file < s->files + s->file_count; file++) {
        uint64_t sum;
        SC_TRY(sc_checksum_of_model_file(s, file, NULL, &sum));
        SC_TRY(add_checksum(s->host, *checksums, file->name, sum));
    }
    return SCULL_OK;
}

scull_status sc_keep_files(const sc_model_source *s, const char *tokenizer, const char *folder,
                           sc_run_files *files) {
    if (!(files->copies = json_object())) return sc_json_out_of_memory(s->host);
    if (s->file_count && !s->type->copy_name) SC_TRY(sum_base_files(s, &files->base));
    for (int64_t i = 0; i < s->file_count && s->type->copy_name; i++)
        SC_TRY(keep(s, &s->files[i], folder, files->copies));
    if (!tokenizer) return SCULL_OK;
    sc_blob json;
    SC_TRY(sc_read_tokenizer_file(s->host, tokenizer, &json));
    scull_status status = keep(s, &(sc_model_file){SC_TOKENIZER_FILE, tokenizer, .bytes = &json},
                               folder, files->copies);
    sc_blob_free(s->host, &json);
    return status;
}

/* ---- Checking ---- */

/* All that a run copies of a GGUF file or a vocab.txt. */
static scull_status sum_tokenizer(const scull_host *host, const char *path, uint64_t *sum) {
    sc_blob json;
    SC_TRY(sc_read_tokenizer_file(host, path, &json));
    scull_status status = sc_checksum_of_blob(host, json, NULL, sum);
    sc_blob_free(host, &json);
    return status;
}

static scull_status compare(const scull_host *host, const char *path, const json_t *checksum,
                            bool *is_equal) {
    uint64_t sum;
    const char *wanted = json_string_value(checksum);
    *is_equal = false;
    if (!wanted || !sc_file_exists(host, path) || sc_is_folder(host, path)) return SCULL_OK;
    SC_TRY(sc_is_gguf(host, path) || sc_is_vocabulary_file(path)
               ? sum_tokenizer(host, path, &sum)
               : sc_checksum_of_file(host, path, NULL, &sum));
    *is_equal = !strcmp(sc_text_of_checksum(sum).chars, wanted);
    return SCULL_OK;
}

scull_status sc_check_copies(const sc_stored_run *run) {
    const scull_host *host = run->options.region.host;
    const char *name;
    json_t *checksum;
    bool is_equal;
    json_object_foreach(run->files.copies, name, checksum) {
        SC_TRY(compare(host, sc_path_join(run->folder, name).chars, checksum, &is_equal));
        if (!is_equal)
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: its %s is missing or damaged; copy the file that the run began "
                           "with there",
                           run->folder, sc_printable_of(name).chars);
    }
    return SCULL_OK;
}

scull_status sc_need_base(const sc_stored_run *run, const sc_config *config) {
    const scull_host *host = run->options.region.host;
    const char *base = config->model.name;
    bool is_file =
        json_object_size(run->files.base) && !json_object_get(run->files.base, "config.json");
    if (!run->files.base ||
        (is_file ? sc_file_exists(host, base) : sc_source_type_of(host, base)->has_files))
        return SCULL_OK;
    return sc_fail(host, SCULL_ERR_FILE,
                   "%s: its base model, %s, is missing, and the run needs its %sweights; put it "
                   "back, or give its new place with 'scull train --resume --out RUN --model %s'",
                   run->folder, base, is_file ? "" : "config.json and ",
                   is_file ? "FILE" : "FOLDER");
}

/* The name of one that the two do not have alike; or NULL. */
static const char *first_difference(json_t *first, json_t *second) {
    const char *name;
    json_t *checksum;
    json_object_foreach(first, name, checksum) {
        if (!json_equal(checksum, json_object_get(second, name))) return name;
    }
    json_object_foreach(second, name, checksum) {
        if (!json_object_get(first, name)) return name;
    }
    return NULL;
}

scull_status sc_check_base_files(const sc_stored_run *run, sc_run_use use,
                                 const sc_model_source *s) {
    if (!run->files.base || s->is_previewed ||
        (use == SC_START_FROM_RUN && !sc_is_as_stored(run, s->config, SC_OPTION_MODEL)))
        return SCULL_OK;
    json_t *now;
    scull_status status = sum_base_files(s, &now);
    const char *changed = status ? NULL : first_difference(run->files.base, now);
    if (changed)
        status = sc_fail(s->host, SCULL_ERR_DATA,
                         "%s: its base model, %s, has changed: %s is not as when the run began; "
                         "restore that model, or train anew",
                         run->folder, s->config->model.name, sc_printable_of(changed).chars);
    json_decref(now);
    return status;
}

/* Whether the file is the one that the run has under that name, and those that go with it too. */
static scull_status compare_given(const sc_stored_run *run, const char *given,
                                  const char *main_name, bool *is_equal) {
    const scull_host *host = run->options.region.host;
    const char *name;
    json_t *checksum;
    SC_TRY(compare(host, given, json_object_get(run->files.copies, main_name), is_equal));
    json_object_foreach(run->files.copies, name, checksum) {
        const char *companion = companion_path(main_name, name);
        if (*is_equal && companion)
            SC_TRY(compare(host, sc_path_beside(given, companion).chars, checksum, is_equal));
    }
    return SCULL_OK;
}

scull_status sc_match_kept_files(sc_stored_run *run, sc_draft *draft) {
    static const sc_option_id ids[] = {SC_OPTION_MODEL, SC_OPTION_TOKENIZER};
    const sc_config *config = &draft->config;
    run->has_moved_base =
        run->files.base && config->model.is_path &&
        !sc_source_type_of(run->options.region.host, config->model.name)->copy_name &&
        !sc_is_as_stored(run, config, SC_OPTION_MODEL);
    if (run->has_moved_base) { /* its files are compared once they are open */
        SC_TRY(sc_set_option(&run->options, SC_OPTION_MODEL, config->model.name));
        run->facts.base_commit = (sc_commit){""};
    }
    for (int i = 0; i < SC_COUNT(ids); i++) {
        const char *given = config->text[ids[i]],
                   *name = copy_name(run, &run->options.config, ids[i]);
        bool is_equal;
        if (!given || !name || !sc_file_exists(draft->region.host, given) ||
            !json_object_get(run->files.copies, name))
            continue;
        SC_TRY(compare_given(run, given, name, &is_equal));
        if (!is_equal)
            return sc_fail(draft->region.host, SCULL_ERR_DATA,
                           "%s: --%s %s is not the file that the run began with; leave the option "
                           "out to resume, or train anew with another --out",
                           run->folder, sc_option_name(ids[i]), given);
        sc_unset_option(draft, ids[i]);
    }
    return SCULL_OK;
}

/* ---- Sparing ---- */

scull_status sc_spare_inputs(const scull_host *host, const sc_config *config, const char *whose) {
    const char *model = config->model.name, *init = config->model.init;
    /* A built-in model has no file, and a run's own files are spared by their names. */
    if (sc_is_run_folder(host, model) || !sc_source_type_of(host, model)->has_files) model = NULL;
    if (init && sc_is_folder(host, init)) init = NULL;
    const char *const inputs[][2] = {{config->data.path, "data"},
                                     {config->data.test, "test data"},
                                     {init, "initial weights"},
                                     {model, "model"},
                                     {config->language.tokenizer, "tokenizer"}};
    for (int i = 0; i < SC_COUNT(inputs); i++) {
        char what[64];
        snprintf(what, sizeof what, "%s %s", whose, inputs[i][1]);
        if (inputs[i][0]) SC_TRY(sc_spare(host, inputs[i][0], what));
    }
    return SCULL_OK;
}

scull_status sc_spare_inputs_of_run(const sc_stored_run *run) {
    const scull_host *host = run->options.region.host;
    const sc_config *stored = &run->options.config;
    const char *name;
    json_t *checksum;
    SC_TRY(sc_spare_inputs(host, stored, "the run's"));
    json_object_foreach(run->files.copies, name, checksum) {
        const char *companion = companion_path(copy_name(run, stored, SC_OPTION_MODEL), name);
        if (companion)
            SC_TRY(sc_spare(host, sc_path_beside(stored->model.name, companion).chars,
                            "the weights of the run's model"));
    }
    return SCULL_OK;
}
