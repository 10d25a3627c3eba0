/* chat_files.c: a model's templates and special tokens, from the files beside its tokenizer.json,
 * and with the precedence that Transformers gives them. */
#include "base/file.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/chat_template.h"
#include "text/gguf_tokenizer.h"

#include <string.h>

/* Takes over `value`. */
static scull_status set(const scull_host *host, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) ? sc_json_out_of_memory(host) : SCULL_OK;
}

static scull_status add_source(const scull_host *host, json_t *templates, const char *name,
                               const char *place, const char *source, int64_t size) {
    if (size > SC_JINJA_LONGEST_SOURCE)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED, "%s: a chat template may have %d bytes at most",
                       place, SC_JINJA_LONGEST_SOURCE);
    json_t *text = json_stringn_nocheck(size ? source : "", (size_t)size);
    if (!text) return sc_json_out_of_memory(host);
    const char *chars = json_string_value(text);
    if ((int64_t)strlen(chars) == size && sc_is_utf8(chars) && sc_is_utf8(name))
        return set(host, templates, name, text);
    json_decref(text);
    return sc_fail(host, SCULL_ERR_DATA, "%s: the chat template is not UTF-8 text", place);
}

static scull_status add_file(const scull_host *host, json_t *templates, const char *name,
                             const char *path) {
    sc_blob file;
    SC_TRY(sc_map_file(host, path, &file));
    scull_status status = add_source(host, templates, name, path, file.data, file.size);
    sc_blob_free(host, &file);
    return status;
}

static scull_status add_files(sc_region *region, json_t *templates, const char *tokenizer_path) {
    static const char ending[] = ".jinja";
    sc_path path = sc_path_beside(tokenizer_path, "chat_template.jinja");
    if (sc_file_exists(region->host, path.chars))
        SC_TRY(add_file(region->host, templates, "default", path.chars));
    path = sc_path_beside(tokenizer_path, "additional_chat_templates");
    const char **names;
    int64_t count = 0;
    if (sc_is_folder(region->host, path.chars))
        SC_TRY(sc_list_files(region, path.chars, &names, &count));
    for (int64_t i = 0; i < count; i++) {
        if (!sc_path_ends_with(names[i], ending)) continue;
        sc_path name = sc_path_format("%.*s", (int)(strlen(names[i]) - strlen(ending)), names[i]);
        SC_TRY(add_file(region->host, templates, name.chars,
                        sc_path_join(path.chars, names[i]).chars));
    }
    return SCULL_OK;
}

static scull_status add_configured(const scull_host *host, json_t *templates, json_t *given,
                                   const char *path) {
    if (!given || json_is_null(given)) return SCULL_OK;
    bool is_list = json_is_array(given);
    for (size_t i = 0; i < (is_list ? json_array_size(given) : 1); i++) {
        json_t *entry = json_array_get(given, i),
               *source = is_list ? json_object_get(entry, "template") : given;
        const char *name = is_list ? json_string_value(json_object_get(entry, "name")) : "default";
        if (!name || !json_is_string(source))
            return sc_fail(host, SCULL_ERR_DATA,
                           "%s: \"chat_template\" must be a string, or a list of objects with a "
                           "\"name\" and a \"template\"",
                           path);
        SC_TRY(add_source(host, templates, name, path, json_string_value(source),
                          (int64_t)json_string_length(source)));
    }
    return SCULL_OK;
}

static scull_status add_tokens(const scull_host *host, json_t *tokens, json_t *from) {
    const char *key;
    json_t *value;
    json_object_foreach(from, key, value) {
        json_t *content = json_is_object(value) ? json_object_get(value, "content") : value;
        if (json_is_string(content) && sc_path_ends_with(key, "_token"))
            SC_TRY(set(host, tokens, key, json_incref(content)));
    }
    return SCULL_OK;
}

/* *json stays NULL if there is no such file. */
static scull_status read_json(const scull_host *host, const char *path, json_t **json) {
    if (!sc_file_exists(host, path)) return SCULL_OK;
    sc_blob file;
    json_error_t error;
    SC_TRY(sc_map_file(host, path, &file));
    int64_t mark = file.size >= 3 && !memcmp(file.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    scull_status status =
        sc_json_load_first(host, file.size ? file.data + mark : "", file.size - mark, &error, json);
    sc_blob_free(host, &file);
    if (status || json_is_object(*json)) return status;
    return sc_fail(host, SCULL_ERR_DATA, "%s is not a JSON object: %s", path,
                   *json ? "it is a list" : error.text);
}

static scull_status set_date(const scull_host *host, json_t *description, sc_date today) {
    const char *name;
    json_t *source;
    json_object_del(description, "date");
    json_object_foreach(json_object_get(description, "templates"), name, source) {
        if (strstr(json_string_value(source), "strftime_now"))
            return set(host, description, "date",
                       json_pack("[iii]", today.year, today.month, today.day));
    }
    return SCULL_OK;
}

static scull_status describe(sc_region *region, const char *tokenizer_path, json_t *description,
                             json_t **config, json_t **older) {
    const scull_host *host = region->host;
    sc_path path = sc_path_beside(tokenizer_path, "tokenizer_config.json");
    json_t *templates, *tokens;
    SC_TRY(set(host, description, "templates", templates = json_object()));
    SC_TRY(set(host, description, "special_tokens", tokens = json_object()));
    if (sc_is_gguf(host, tokenizer_path)) {
        SC_TRY(sc_gguf_tokenizer_config(host, tokenizer_path, config));
        SC_TRY(add_configured(host, templates, json_object_get(*config, "chat_template"),
                              tokenizer_path));
        return add_tokens(host, tokens, *config);
    }
    SC_TRY(read_json(host, path.chars, config));
    SC_TRY(add_files(region, templates, tokenizer_path));
    if (!json_object_size(templates))
        SC_TRY(
            add_configured(host, templates, json_object_get(*config, "chat_template"), path.chars));
    /* The older file has the last word, unless the config is new enough to list its tokens. */
    bool is_new = json_object_get(*config, "added_tokens_decoder");
    SC_TRY(read_json(host, sc_path_beside(tokenizer_path, "special_tokens_map.json").chars, older));
    SC_TRY(add_tokens(host, tokens, is_new ? *older : *config));
    SC_TRY(add_tokens(host, tokens, is_new ? *config : *older));
    return add_tokens(host, tokens, json_object_get(*config, "extra_special_tokens"));
}

scull_status sc_chat_describe(const scull_host *host, const char *tokenizer_path, sc_date today,
                              json_t **description) {
    sc_region region = {.host = host};
    json_t *config = NULL, *older = NULL, *made = json_object();
    scull_status status = describe(&region, tokenizer_path, made, &config, &older);
    if (!status) status = set_date(host, made, today);
    json_decref(config);
    json_decref(older);
    sc_region_free(&region);
    if (status) json_decref(made);
    *description = status ? NULL : made;
    return status;
}

scull_status sc_chat_describe_other(const scull_host *host, json_t *description, const char *source,
                                    sc_date today) {
    json_t *templates = json_object();
    SC_TRY(set(host, description, "templates", templates));
    if (source)
        SC_TRY(
            add_source(host, templates, "default", "--template", source, (int64_t)strlen(source)));
    return set_date(host, description, today);
}
