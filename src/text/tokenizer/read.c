/* read.c: reads a tokenizer.json, but for the parts in steps.c. */
#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/tokenizer/tokenizer.h"

#include <stdio.h>
#include <xxhash.h>

enum { LARGEST_FILE = 256 << 20, MOST_UNUSED_IDS = 1 << 16 };

/* NULL unless it is a string with no zero in it, of a token's size. */
static const char *text_of(const json_t *value) {
    const char *text = json_string_value(value);
    size_t size = json_string_length(value);
    return text && size <= SC_LONGEST_TOKEN && strlen(text) == size ? text : NULL;
}

static bool is_given(const json_t *value) { return value && !json_is_null(value); }

static scull_status wanted(scull_tokenizer *t, const char *key, const char *what) {
    return sc_tokenizer_fail(t, SCULL_ERR_DATA, "'%s' must be %s", key, what);
}

scull_status sc_read_text_field(scull_tokenizer *t, const json_t *object, const char *key,
                                const char **text) {
    const json_t *value = json_object_get(object, key);
    if (!is_given(value)) return SCULL_OK;
    if (!text_of(value)) return wanted(t, key, "a text of at most 4096 bytes, none of them zero");
    *text = sc_region_copy(&t->region, text_of(value), json_string_length(value) + 1, 1);
    return *text ? SCULL_OK : SCULL_ERR_MEMORY;
}

bool sc_read_flag(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

scull_status sc_read_kind(scull_tokenizer *t, const json_t *part, const char *role,
                          const char *kinds, int *kind) {
    const char *name = text_of(json_object_get(part, "type"));
    *kind = sc_index_in(kinds, name);
    if (*kind >= 0) return SCULL_OK;
    if (!name) return sc_tokenizer_fail(t, SCULL_ERR_DATA, "its %s has no 'type'", role);
    return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED, "its %s is %s, and Scull reads only %s",
                             role, sc_printable_of(name).chars, kinds);
}

/* -1 unless it is a whole number from 0 to below the limit. */
static int32_t id_of(const json_t *value, int64_t limit) {
    double id = json_is_number(value) ? json_number_value(value) : -1;
    return id >= 0 && id < (double)limit && id == (int32_t)id ? (int32_t)id : -1;
}

static scull_status add_token(scull_tokenizer *t, int32_t root, const char *text, int32_t id) {
    sc_string string = sc_string_of(text);
    SC_TRY(SC_MAKE_ROOM(t, t->tokens, id + 1));
    if (id >= t->tokens.count) t->tokens.count = id + 1;
    t->tokens.items[id].text = sc_region_copy(&t->region, text, (size_t)string.size + 1, 1);
    return t->tokens.items[id].text ? sc_trie_add(t, root, string, id) : SCULL_ERR_MEMORY;
}

static scull_status add_numbered(scull_tokenizer *t, int32_t root, const char *text,
                                 const json_t *number, int64_t limit, int32_t *id) {
    *id = id_of(number, limit);
    if (*id >= 0 && strlen(text) <= SC_LONGEST_TOKEN) return add_token(t, root, text, *id);
    return sc_tokenizer_fail(t, SCULL_ERR_DATA,
                             "the token '%s' needs an id from 0 to %lld, and at most %d bytes",
                             sc_printable_of(text).chars, (long long)limit - 1, SC_LONGEST_TOKEN);
}

/* A merge is "left right", or in newer files ["left", "right"]. */
static scull_status read_merge(scull_tokenizer *t, const json_t *merge, int32_t rank) {
    const char *first = text_of(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *space = first && !json_is_array(merge) ? strchr(first, ' ') : NULL;
    const char *second = space ? space + 1 : text_of(json_array_get(merge, 1));
    if (space && !strncmp(first, "#version", strlen("#version"))) return SCULL_OK;
    if (!first || !second || strlen(second) < strlen(t->prefix))
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "merge %d is not a pair of tokens", rank + 1);
    sc_string left = space ? (sc_string){first, space - first} : sc_string_of(first);
    sc_pair_entry after_left = sc_trie_walk(t, sc_trie_root(SC_VOCABULARY), left);
    int32_t right = sc_vocabulary_id(t, sc_string_of(second));
    int32_t merged = sc_trie_walk(t, after_left, sc_string_of(second + strlen(t->prefix))).id;
    if (after_left.id < 0 || right < 0 || merged < 0)
        return sc_tokenizer_fail(
            t, SCULL_ERR_DATA, "merge %d takes or makes a token that is not in 'vocab'", rank + 1);
    sc_pair_entry *entry = sc_pair_add(t->host, &t->merges, after_left.id, right);
    if (!entry) return SCULL_ERR_MEMORY;
    *entry = (sc_pair_entry){entry->key, merged, rank};
    int32_t code;
    sc_code_at(sc_string_of(second), 0, &code); /* an empty token has no id, so it is not here */
    return sc_pair_add(t->host, &t->joints, (unsigned char)left.at[left.size - 1], code)
               ? SCULL_OK
               : SCULL_ERR_MEMORY;
}

/* Older files give no type, which their fields then show. */
static scull_status read_model_kind(scull_tokenizer *t, const json_t *model) {
    int kind = json_object_get(model, "merges")                 ? SC_BPE
               : json_is_array(json_object_get(model, "vocab")) ? SC_UNIGRAM
                                                                : SC_WORDPIECE;
    const char *other = NULL;
    if (!json_is_object(model))
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "it has no '%s', so it is no tokenizer.json",
                                 "model");
    if (json_object_get(model, "type"))
        SC_TRY(sc_read_kind(t, model, "model", "BPE|WordPiece|Unigram", &kind));
    else if (kind == SC_WORDPIECE && !json_object_get(model, "max_input_chars_per_word"))
        other = "WordLevel";
    if (json_number_value(json_object_get(model, "dropout")) > 0) other = "BPE with dropout";
    t->model = kind;
    if (!other) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED,
                             "its model is %s; Scull reads BPE, WordPiece and Unigram", other);
}

static scull_status read_unigram(scull_tokenizer *t, const json_t *model) {
    enum { UNKNOWN_PENALTY = 10 };
    const json_t *pieces = json_object_get(model, "vocab");
    const json_t *unknown = json_object_get(model, "unk_id");
    const char *form = "a list of [token, score], with at most 4096 bytes in a token";
    size_t count = json_array_size(pieces), lowest = 0;
    if (!count) return wanted(t, "vocab", form);
    t->scores = sc_region_alloc(&t->region, count, sizeof *t->scores);
    if (!t->scores) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const char *text = text_of(json_array_get(json_array_get(pieces, i), 0));
        const json_t *score = json_array_get(json_array_get(pieces, i), 1);
        if (!text || !json_is_number(score)) return wanted(t, "vocab", form);
        SC_TRY(add_token(t, SC_VOCABULARY, text, (int32_t)i));
        t->scores[i] = json_number_value(score);
        if (t->scores[i] < t->scores[lowest]) lowest = i;
    }
    t->unknown_score = t->scores[lowest] - UNKNOWN_PENALTY;
    t->unknown = id_of(unknown, (int64_t)count);
    return t->unknown < 0 && is_given(unknown) ? wanted(t, "unk_id", "an id of 'vocab'") : SCULL_OK;
}

static scull_status read_byte_fallback(scull_tokenizer *t, const json_t *model) {
    bool falls_back = sc_read_flag(model, "byte_fallback", false);
    if (falls_back && t->model == SC_BPE && (*t->prefix || *t->suffix))
        return sc_tokenizer_fail(
            t, SCULL_ERR_UNSUPPORTED,
            "its BPE has %s and a prefix or suffix, which Scull cannot combine", "byte_fallback");
    for (int byte = 0; byte < SC_COUNT(t->byte_ids); byte++) {
        char name[sizeof "<0xFF>"];
        snprintf(name, sizeof name, "<0x%02X>", (unsigned char)byte);
        t->byte_ids[byte] = falls_back ? sc_vocabulary_id(t, sc_string_of(name)) : -1;
    }
    return SCULL_OK;
}

static scull_status read_model(scull_tokenizer *t, const json_t *model, int64_t id_limit) {
    json_t *vocabulary = json_object_get(model, "vocab"), *number;
    const json_t *merges = json_object_get(model, "merges");
    const json_t *longest = json_object_get(model, "max_input_chars_per_word");
    bool is_wordpiece = t->model == SC_WORDPIECE;
    const char *text, *unknown = is_wordpiece ? "[UNK]" : NULL;
    if (!json_object_size(vocabulary)) return wanted(t, "vocab", "an object of tokens and ids");
    json_object_foreach(vocabulary, text, number) {
        SC_TRY(add_numbered(t, SC_VOCABULARY, text, number, id_limit, &(int32_t){0}));
    }
    t->prefix = is_wordpiece ? "##" : "";
    t->suffix = "";
    SC_TRY(sc_read_text_field(t, model, "continuing_subword_prefix", &t->prefix));
    SC_TRY(sc_read_text_field(t, model, "end_of_word_suffix", &t->suffix));
    SC_TRY(sc_read_text_field(t, model, "unk_token", &unknown));
    t->unknown = unknown ? sc_vocabulary_id(t, sc_string_of(unknown)) : -1;
    if (is_wordpiece && t->unknown < 0) return wanted(t, "unk_token", "a token of 'vocab'");
    t->fuses_unknown = sc_read_flag(model, "fuse_unk", false);
    t->tries_whole_words = sc_read_flag(model, "ignore_merges", false);
    t->longest_word = id_of(longest, INT32_MAX);
    if (t->longest_word < 0) t->longest_word = longest ? INT64_MAX : 100;
    if (!is_wordpiece && !json_is_array(merges)) return wanted(t, "merges", "a list");
    for (size_t i = 0; i < json_array_size(merges); i++)
        SC_TRY(read_merge(t, json_array_get(merges, i), (int32_t)i));
    return SCULL_OK;
}

static scull_status read_added_token(scull_tokenizer *t, const json_t *added, int64_t id_limit) {
    const char *text = text_of(json_object_get(added, "content"));
    int32_t id;
    if (!text) return wanted(t, "content", "a text of at most 4096 bytes, in each added token");
    SC_TRY(add_numbered(t, SC_ADDED_NAMES, text, json_object_get(added, "id"), id_limit, &id));
    sc_token *token = &t->tokens.items[id];
    token->is_special = sc_read_flag(added, "special", false);
    token->is_whole_word = sc_read_flag(added, "single_word", false);
    token->strips_left = sc_read_flag(added, "lstrip", false);
    token->strips_right = sc_read_flag(added, "rstrip", false);
    if (token->is_whole_word && !t->word_character.regex)
        SC_TRY(sc_pattern_compile(t, sc_string_of("[" SC_WORD "]"), false, &t->word_character));
    sc_string sought = sc_string_of(text);
    if (!sc_read_flag(added, "normalized", !token->is_special))
        return sc_trie_add(t, SC_ADDED_RAW, sought, id);
    SC_TRY(sc_normalize_text(t, sought, &sought));
    if (t->trie.count + sought.size > LARGEST_FILE)
        return wanted(t, "added_tokens", "smaller than 256 MiB when normalized");
    token->normalized = sc_region_format(&t->region, "%.*s", (int)sought.size, sought.at);
    return token->normalized ? sc_trie_add(t, SC_ADDED_NORMALIZED, sought, id) : SCULL_ERR_MEMORY;
}

static scull_status insert_id(scull_tokenizer *t, sc_id_list *list, int64_t place,
                              const json_t *number) {
    int32_t id = id_of(number, t->tokens.count);
    if (id < 0 || list->count == SC_MOST_WRAPPING_IDS)
        return wanted(t, "post_processor", "one that adds at most 32 known ids at each end");
    memmove(list->ids + place + 1, list->ids + place,
            (size_t)(list->count++ - place) * sizeof *list->ids);
    list->ids[place] = id;
    return SCULL_OK;
}

static scull_status read_template(scull_tokenizer *t, const json_t *part) {
    const json_t *items = json_object_get(part, "single");
    int64_t texts = 0, opened = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        const char *name = text_of(json_object_get(special, "id"));
        const json_t *ids = json_object_get(
            json_object_get(json_object_get(part, "special_tokens"), name ? name : ""), "ids");
        if (special && !ids) return wanted(t, "special_tokens", "complete, for its template");
        for (size_t j = 0; special && j < json_array_size(ids); j++)
            SC_TRY(texts ? insert_id(t, &t->closing, t->closing.count, json_array_get(ids, j))
                         : insert_id(t, &t->opening, opened++, json_array_get(ids, j)));
        texts += !special;
    }
    return texts == 1 ? SCULL_OK : wanted(t, "single", "a template with the text in it once");
}

/* Each one wraps what those before it gave. */
static scull_status read_wrapping(scull_tokenizer *t, const json_t *part) {
    enum { TEMPLATE, BERT, ROBERTA, BYTE_LEVEL, SEQUENCE };
    const json_t *list = json_object_get(part, "processors");
    int kind;
    SC_TRY(sc_read_kind(t, part, "post-processor",
                        "TemplateProcessing|BertProcessing|RobertaProcessing|ByteLevel|Sequence",
                        &kind));
    for (size_t i = 0; kind == SEQUENCE && i < json_array_size(list); i++)
        SC_TRY(read_wrapping(t, json_array_get(list, i)));
    if (kind >= BYTE_LEVEL) return SCULL_OK;
    sc_read_pair_template(t, part, kind == ROBERTA);
    if (kind == TEMPLATE) return read_template(t, part);
    SC_TRY(insert_id(t, &t->opening, 0, json_array_get(json_object_get(part, "cls"), 1)));
    return insert_id(t, &t->closing, t->closing.count,
                     json_array_get(json_object_get(part, "sep"), 1));
}

static scull_status read_parts(scull_tokenizer *t, const json_t *root) {
    const json_t *model = json_object_get(root, "model");
    const json_t *added = json_object_get(root, "added_tokens");
    const json_t *wrapping = json_object_get(root, "post_processor");
    const json_t *vocabulary = json_object_get(model, "vocab");
    int64_t id_limit = (int64_t)(json_object_size(vocabulary) + json_array_size(vocabulary) +
                                 json_array_size(added) + MOST_UNUSED_IDS);
    SC_TRY(read_model_kind(t, model));
    SC_TRY(sc_patterns_start(t));
    SC_TRY(sc_tokenizer_read_steps(t, root));
    SC_TRY(t->model == SC_UNIGRAM ? read_unigram(t, model) : read_model(t, model, id_limit));
    SC_TRY(read_byte_fallback(t, model));
    if (is_given(added) && !json_is_array(added)) return wanted(t, "added_tokens", "a list");
    for (size_t i = 0; i < json_array_size(added); i++)
        SC_TRY(read_added_token(t, json_array_get(added, i), id_limit));
    return is_given(wrapping) ? read_wrapping(t, wrapping) : SCULL_OK;
}

scull_status sc_tokenizer_check_size(scull_tokenizer *t, int64_t file_size) {
    if (file_size <= LARGEST_FILE) return SCULL_OK;
    return sc_tokenizer_fail(t, SCULL_ERR_UNSUPPORTED, "a tokenizer may have at most %d MiB",
                             LARGEST_FILE >> 20);
}

scull_status sc_tokenizer_read(scull_tokenizer *t, sc_string file) {
    json_error_t error;
    if (file.size >= 3 && !memcmp(file.at, "\xef\xbb\xbf", 3))
        file = sc_part_of(file, 3, file.size);
    /* Lengths past 2^63 stand for "no limit" in some files. */
    json_t *root;
    SC_TRY(sc_json_load(t->host, file.at, file.size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
                        &error, &root));
    if (!root)
        return sc_tokenizer_fail(t, SCULL_ERR_DATA, "line %d: %s; a tokenizer.json was wanted",
                                 error.line, sc_printable_of(error.text).chars);
    t->trie.seed = t->merges.seed = t->joints.seed = XXH3_64bits(file.at, (size_t)file.size);
    scull_status status = read_parts(t, root);
    json_decref(root);
    return status;
}
