#include "text/vocabulary_file.h"

#include "base/list.h"
#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <string.h>

enum { LARGEST_FILE = 16 << 20 };
enum { UNKNOWN, SEPARATOR, PADDING, FIRST, MASK, ROLES };

typedef struct converter {
    const scull_host *host;
    const char *path;
    json_t *config, *special_tokens,
        *added_ids;             /* the files beside it, each of which may be NULL */
    json_t *vocabulary, *added; /* by text: ids, and the added tokens' entries */
} converter;

static scull_status map_small_file(const scull_host *host, const char *path, sc_blob *file) {
    if (sc_file_size(host, path) <= LARGEST_FILE) return sc_map_file(host, path, file);
    return sc_fail(host, SCULL_ERR_UNSUPPORTED, "%s: it may have at most %d MiB", path,
                   LARGEST_FILE >> 20);
}

static scull_status read_beside(const converter *c, const char *name, json_t **json) {
    sc_path path = sc_path_beside(c->path, name);
    sc_blob file;
    if (!sc_file_exists(c->host, path.chars)) return SCULL_OK;
    SC_TRY(map_small_file(c->host, path.chars, &file));
    scull_status status =
        sc_json_load_first(c->host, file.data, file.size, &(json_error_t){0}, json);
    sc_blob_free(c->host, &file);
    if (status || json_is_object(*json)) return status;
    return sc_fail(c->host, SCULL_ERR_DATA, "%s: it is not a JSON object; download it again",
                   path.chars);
}

static scull_status read_lines(converter *c, sc_blob file) {
    const char *at = file.data, *end = at + file.size;
    for (json_int_t id = 0; at < end; id++) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        size_t size = (size_t)((line_end ? line_end : end) - at);
        sc_entry token = {""};
        bool fits = size < sizeof token.chars && !memchr(at, 0, size);
        if (fits) memcpy(token.chars, at, size - (size && at[size - 1] == '\r'));
        if (!fits || !sc_is_utf8(token.chars))
            return sc_fail(c->host, SCULL_ERR_DATA,
                           "%s: line %lld: it is no token in UTF-8; download the file again",
                           c->path, id + 1);
        if (json_object_set_new(c->vocabulary, token.chars, json_integer(id)))
            return sc_json_out_of_memory(c->host);
        at += size + (line_end != NULL);
    }
    return SCULL_OK;
}

static scull_status check_class(const converter *c) {
    const char *name = json_string_value(json_object_get(c->config, "tokenizer_class"));
    bool is_known = !name || sc_index_in("BertTokenizer|BertTokenizerFast|DistilBertTokenizer|"
                                         "DistilBertTokenizerFast|ElectraTokenizer",
                                         name) >= 0;
    if (is_known && !json_is_false(json_object_get(c->config, "do_basic_tokenize")) &&
        !json_array_size(json_object_get(c->config, "never_split")))
        return SCULL_OK;
    return sc_fail(
        c->host, SCULL_ERR_UNSUPPORTED,
        "%s: its tokenizer_config.json is not that of a plain BertTokenizer, but has %s; "
        "give a tokenizer.json with --tokenizer",
        c->path, is_known ? "do_basic_tokenize or never_split" : sc_printable_of(name).chars);
}

static const char *text_of(const json_t *token) {
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static const char *special_token(const converter *c, int role) {
    static const char *const keys[] = {"unk_token", "sep_token", "pad_token", "cls_token",
                                       "mask_token"};
    static const char *const usual[] = {"[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
    const char *text = text_of(json_object_get(c->config, keys[role]));
    if (!text) text = text_of(json_object_get(c->special_tokens, keys[role]));
    return text ? text : usual[role];
}

/* The first entry for a text stands. flags: those of its own; or NULL. */
static scull_status add_token(converter *c, const char *text, json_int_t id, bool is_special,
                              json_t *flags) {
    if (!text || json_object_get(c->added, text)) return SCULL_OK;
    json_t *entry = json_pack("{s:I, s:s, s:b, s:b, s:b, s:b, s:b}", "id", id, "content", text,
                              "single_word", false, "lstrip", false, "rstrip", false, "normalized",
                              !is_special, "special", is_special);
    if (json_is_object(flags)) json_object_update_existing(entry, flags);
    return json_object_set_new(c->added, text, entry) ? sc_json_out_of_memory(c->host) : SCULL_OK;
}

static scull_status add_tokens(converter *c) {
    const char *key;
    json_t *value;
    int64_t id;
    json_object_foreach(json_object_get(c->config, "added_tokens_decoder"), key, value) {
        if (sc_parse_integer(key, &id)) SC_TRY(add_token(c, text_of(value), id, false, value));
    }
    for (int role = 0; role < ROLES; role++) {
        const char *text = special_token(c, role);
        if (!(value = json_object_get(c->vocabulary, text)))
            return sc_fail(c->host, SCULL_ERR_DATA,
                           "%s: it lacks the token '%s'; download the file again", c->path,
                           sc_printable_of(text).chars);
        SC_TRY(add_token(c, text, json_integer_value(value), true, NULL));
    }
    json_object_foreach(c->added_ids, key, value)
        SC_TRY(add_token(c, key, json_integer_value(value), false, NULL));
    return SCULL_OK;
}

static json_t *whole_tokenizer(const converter *c) {
    const char *first = special_token(c, FIRST), *separator = special_token(c, SEPARATOR), *key;
    json_t *added = json_array(), *entry, *strips = json_object_get(c->config, "strip_accents");
    json_object_foreach(c->added, key, entry) {
        if (json_array_append(added, entry)) return json_decref(added), NULL;
    }
    return json_pack(
        "{s:s, s:o, s:{s:s, s:b, s:b, s:O?, s:b}, s:{s:s}, s:{s:s, s:[s, O], s:[s, O]}, "
        "s:{s:s, s:s, s:b}, s:{s:s, s:s, s:s, s:i, s:O}}",
        "version", "1.0", "added_tokens", added, "normalizer", "type", "BertNormalizer",
        "clean_text", true, "handle_chinese_chars",
        !json_is_false(json_object_get(c->config, "tokenize_chinese_chars")), "strip_accents",
        json_is_boolean(strips) ? strips : NULL, "lowercase",
        !json_is_false(json_object_get(c->config, "do_lower_case")), "pre_tokenizer", "type",
        "BertPreTokenizer", "post_processor", "type", "BertProcessing", "sep", separator,
        json_object_get(c->vocabulary, separator), "cls", first,
        json_object_get(c->vocabulary, first), "decoder", "type", "WordPiece", "prefix", "##",
        "cleanup", true, "model", "type", "WordPiece", "unk_token", special_token(c, UNKNOWN),
        "continuing_subword_prefix", "##", "max_input_chars_per_word", 100, "vocab", c->vocabulary);
}

static scull_status convert(converter *c, sc_blob *json) {
    sc_blob file;
    SC_TRY(read_beside(c, "tokenizer_config.json", &c->config));
    SC_TRY(read_beside(c, "special_tokens_map.json", &c->special_tokens));
    SC_TRY(read_beside(c, "added_tokens.json", &c->added_ids));
    SC_TRY(check_class(c));
    SC_TRY(map_small_file(c->host, c->path, &file));
    scull_status status = read_lines(c, file);
    sc_blob_free(c->host, &file);
    SC_TRY(status);
    SC_TRY(add_tokens(c));
    json_t *root = whole_tokenizer(c);
    const char *text = sc_json_dump(c->host, root, JSON_COMPACT);
    json_decref(root);
    *json = (sc_blob){text, text ? (int64_t)strlen(text) : 0, false};
    return text ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_convert_vocabulary_file(const scull_host *host, const char *path, sc_blob *json) {
    converter c = {host, path, .vocabulary = json_object(), json_object()};
    *json = (sc_blob){0};
    scull_status status = convert(&c, json);
    json_t *all[] = {c.config, c.special_tokens, c.added_ids, c.vocabulary, c.added};
    for (int i = 0; i < SC_COUNT(all); i++) json_decref(all[i]);
    return status;
}
