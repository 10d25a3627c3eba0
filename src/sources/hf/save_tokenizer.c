/* save_tokenizer.c: a run's tokenizer and chat templates, as the files that Transformers reads.
 * Those that the tokenizer came with are copied while they agree with the run. The others are
 * written from what the run has stored. */
#include "base/run_files.h"
#include "formats/gguf.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "sources/hf/save.h"
#include "sources/published.h"
#include "text/chat_template.h"
#include "text/gguf_tokenizer.h"
#include "text/vocabulary_file.h"

#include <string.h>

#define TEMPLATES "additional_chat_templates"
#define TEMPLATE "chat_template.jinja"
#define CONFIG "tokenizer_config.json"

typedef enum part { OF_CONFIG, OF_VOCABULARY, OF_TOKENS, OF_TEMPLATE } part;
static const struct {
    const char *name;
    part part;
} companions[] = {{CONFIG, OF_CONFIG},
                  {"special_tokens_map.json", OF_TOKENS},
                  {"added_tokens.json", OF_VOCABULARY},
                  {"tokenizer.model", OF_VOCABULARY},
                  {"vocab.json", OF_VOCABULARY},
                  {SC_VOCABULARY_FILE, OF_VOCABULARY},
                  {"merges.txt", OF_VOCABULARY},
                  {TEMPLATE, OF_TEMPLATE},
                  {"chat_template.json", OF_TEMPLATE},
                  {TEMPLATES, OF_TEMPLATE}};

const char *sc_hf_find_tokenizer_file(const scull_host *host, const char *folder) {
    for (int i = 0; i < SC_COUNT(companions); i++)
        if (sc_folder_has(host, folder, companions[i].name)) return companions[i].name;
    return sc_folder_has(host, folder, SC_TOKENIZER_FILE) ? SC_TOKENIZER_FILE : NULL;
}

/* ---- The originals ---- */

static json_t *stored(const sc_hf_tokenizer_files *f, const char *key) {
    return json_object_get(f->extras.chat, key);
}

static scull_status are_equal(const scull_host *host, const char *path, const char *other,
                              bool *are_so) {
    sc_blob first = {0}, second = {0};
    *are_so = false;
    if (!other || !sc_file_exists(host, other) || sc_is_gguf(host, other)) return SCULL_OK;
    scull_status status = sc_read_tokenizer_file(host, path, &first);
    if (!status) status = sc_read_tokenizer_file(host, other, &second);
    *are_so = !status && first.size == second.size &&
              (!first.size || !memcmp(first.data, second.data, (size_t)first.size));
    sc_blob_free(host, &first);
    sc_blob_free(host, &second);
    return status;
}

/* Files that can no longer be read are as good as gone. */
static scull_status compare_with_run(sc_hf_tokenizer_files *f, const char *tokenizer) {
    json_t *now;
    scull_status status = sc_chat_describe(f->host, tokenizer, (sc_date){0}, &now);
    if (status) return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
    f->has_config = sc_folder_has(f->host, f->folder.chars, CONFIG);
    f->has_same_templates =
        !f->extras.chat || json_equal(stored(f, "templates"), json_object_get(now, "templates"));
    f->has_same_tokens = !f->extras.chat || json_equal(stored(f, "special_tokens"),
                                                       json_object_get(now, "special_tokens"));
    json_decref(now);
    return SCULL_OK;
}

/* Another tokenizer's vocabulary and special tokens would contradict the run's. The first place may
 * be where a link led, as in the Hub's cache, with nothing beside it. */
scull_status sc_hf_find_tokenizer_files(const scull_host *host, sc_hf_extras extras,
                                        const char *base, sc_hf_tokenizer_files *files) {
    const char *const places[] = {extras.first_tokenizer, base};
    *files = (sc_hf_tokenizer_files){host, .extras = extras};
    for (int i = 0; i < SC_COUNT(places) && !files->has_config; i++) {
        bool is_found;
        SC_TRY(are_equal(host, extras.tokenizer, places[i], &is_found));
        if (!is_found) continue;
        files->folder = sc_path_beside(places[i], "");
        SC_TRY(compare_with_run(files, places[i]));
    }
    return SCULL_OK;
}

static bool is_copied(const sc_hf_tokenizer_files *f, int index) {
    const bool agrees[] = {[OF_CONFIG] = f->has_same_templates && f->has_same_tokens,
                           [OF_VOCABULARY] = true,
                           [OF_TOKENS] = f->has_same_tokens,
                           [OF_TEMPLATE] = f->has_same_templates};
    return *f->folder.chars && agrees[companions[index].part] &&
           sc_folder_has(f->host, f->folder.chars, companions[index].name);
}

/* ---- What is written from the run ---- */

static bool writes_config(const sc_hf_tokenizer_files *f) {
    return f->extras.chat && !(f->has_same_templates && f->has_same_tokens);
}

static bool is_written(const sc_hf_tokenizer_files *f, const char *name) {
    const json_t *templates = f->has_same_templates ? NULL : stored(f, "templates");
    size_t defaults = json_object_get(templates, "default") != NULL;
    if (!strcmp(name, TEMPLATE)) return defaults;
    if (!strcmp(name, TEMPLATES)) return json_object_size(templates) > defaults;
    return !strcmp(name, CONFIG) && writes_config(f);
}

static void remove_special_tokens(json_t *config) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(config, next, key, value) {
        if (json_is_object(value) && !strcmp(key, "extra_special_tokens"))
            json_object_del(config, key);
        else if (sc_path_ends_with(key, "_token") && !json_is_boolean(value))
            json_object_set_new(config, key, json_null());
    }
}

static scull_status write_config(const sc_hf_tokenizer_files *f, const char *folder) {
    sc_path from = sc_path_join(f->folder.chars, CONFIG);
    json_t *config = NULL;
    if (f->has_config)
        SC_TRY(sc_read_json_beside(f->host, from.chars, CONFIG, &(sc_path){0}, &config));
    /* This class takes tokenizer.json as it is. */
    if (!config) config = json_pack("{s:s}", "tokenizer_class", "PreTrainedTokenizerFast");
    if (!f->has_same_templates) json_object_del(config, "chat_template");
    if (!f->has_same_tokens) remove_special_tokens(config);
    bool failed = !f->has_same_tokens && json_object_update(config, stored(f, "special_tokens"));
    scull_status status =
        sc_hf_write_json(f->host, failed ? NULL : config, sc_path_join(folder, CONFIG).chars);
    json_decref(config);
    return status;
}

static scull_status write_templates(const sc_hf_tokenizer_files *f, const char *folder) {
    sc_path others = sc_path_join(folder, TEMPLATES);
    const char *name;
    json_t *source;
    json_object_foreach(stored(f, "templates"), name, source) {
        bool is_default = !strcmp(name, "default");
        if (!json_is_string(source) || strpbrk(name, SC_SEPARATORS))
            return sc_fail(
                f->host, SCULL_ERR_DATA,
                "the chat template '%s' cannot be saved as a file; train with --template",
                sc_printable_of(name).chars);
        if (!is_default) SC_TRY(sc_make_folder(f->host, others.chars));
        sc_path path = is_default ? sc_path_join(folder, TEMPLATE)
                                  : sc_path_format("%s/%s.jinja", others.chars, name);
        SC_TRY(sc_hf_write_text(f->host, json_string_value(source), path.chars));
    }
    return SCULL_OK;
}

/* ---- The whole ---- */

scull_status sc_hf_check_leftovers(const sc_hf_tokenizer_files *files, const char *folder) {
    for (int i = 0; i < SC_COUNT(companions); i++) {
        const char *name = companions[i].name;
        if (!is_copied(files, i) && !is_written(files, name) &&
            sc_folder_has(files->host, folder, name))
            return sc_hf_refuse_leftover(files->host, folder, name);
    }
    return SCULL_OK;
}

static scull_status write_tokenizer(const scull_host *host, const char *from, const char *folder) {
    sc_blob json;
    sc_writer file;
    SC_TRY(sc_read_tokenizer_file(host, from, &json));
    sc_writer_replace(&file, host, sc_path_join(folder, SC_TOKENIZER_FILE).chars);
    sc_writer_put(&file, json.data, json.size);
    sc_blob_free(host, &json);
    return sc_writer_commit(&file, NULL);
}

scull_status sc_hf_save_tokenizer(const sc_hf_tokenizer_files *files, const char *folder) {
    const scull_host *host = files->host;
    if (sc_file_exists(host, files->extras.tokenizer))
        SC_TRY(write_tokenizer(host, files->extras.tokenizer, folder));
    for (int i = 0; i < SC_COUNT(companions); i++)
        if (is_copied(files, i))
            SC_TRY(sc_hf_copy(host, sc_path_join(files->folder.chars, companions[i].name).chars,
                              sc_path_join(folder, companions[i].name).chars));
    if (writes_config(files)) SC_TRY(write_config(files, folder));
    return files->has_same_templates ? SCULL_OK : write_templates(files, folder);
}
