/* gguf_tokenizer.c: the tokenizer.json that gives the ids which llama.cpp gives from a GGUF file.
 */
#include "text/gguf_tokenizer.h"

#include "base/list.h"
#include "base/os.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/vocabulary_file.h"

#include <stdlib.h>

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define REST(after_marks) "| ?[^\\s\\p{L}\\p{N}]+" after_marks "*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WHOLE_WORDS(digits) CONTRACTIONS "|" LEAD "\\p{L}+|\\p{N}" digits REST("[\\r\\n]")
#define CASED_WORDS(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending                            \
               "|\\p{N}" digits REST("[\\r\\n/]")
#define GIVE_ANOTHER "; give the model's tokenizer.json with --tokenizer"

enum { LONGEST_PIECE = 256 /* bytes */, MOST_MERGES = 1 << 20 };

static const sc_gguf_splitting splittings[] = {
    {.names = "gpt-2|phi-2"},
    {"smollm|starcoder", .splits_digits = true},
    {"llama-bpe|llama3|llama-v3", WHOLE_WORDS("{1,3}"), .tries_whole_words = true,
     .adds_bos = true},
    {"smaug-bpe|dbrx", .pattern = WHOLE_WORDS("{1,3}")},
    {"qwen2|deepseek-r1-qwen", .pattern = WHOLE_WORDS("")},
    {"tekken", CASED_WORDS("", ""), .tries_whole_words = true, .adds_bos = true},
    {"gpt-4o", .pattern = CASED_WORDS(CONTRACTIONS "?", "{1,3}")}};

const sc_gguf_splitting *sc_gguf_splitting_at(int index) {
    return index < SC_COUNT(splittings) ? &splittings[index] : NULL;
}

bool sc_gguf_name_strips_spaces(const char *name) {
    return name &&
           (sc_glob_matches("*[Pp][Hh][Ii]3*", name) || sc_glob_matches("*[Pp][Hh][Ii]-3*", name));
}

typedef struct converter {
    const scull_host *host;
    sc_gguf gguf;
    json_t *tokens, *types; /* lists */
    bool is_sentencepiece;
    json_t *root, *model, *vocabulary; /* the first owns the others */
} converter;

static json_t *value_of(const converter *c, const char *key) {
    return json_object_get(c->gguf.values, sc_path_format(SC_GGUF_TOKENIZER "%s", key).chars);
}

static bool flag_of(const converter *c, const char *key, bool otherwise) {
    return value_of(c, key) ? json_is_true(value_of(c, key)) : otherwise;
}

static scull_status refuse(const converter *c, const char *key, const char *fault) {
    return sc_fail(c->host, SCULL_ERR_UNSUPPORTED, "%s: '" SC_GGUF_TOKENIZER "%s' %s" GIVE_ANOTHER,
                   c->gguf.path, key, fault);
}

static scull_status refuse_value(const converter *c, const char *key) {
    const char *text = json_string_value(value_of(c, key));
    sc_path fault = sc_path_format("is '%s', which Scull does not have",
                                   sc_printable_of(text ? text : "").chars);
    return refuse(c, key, text ? fault.chars : "is missing");
}

/* Takes over `value`. */
static scull_status set(const converter *c, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) ? sc_json_out_of_memory(c->host) : SCULL_OK;
}

static int type_at(const converter *c, size_t id) {
    return c->types ? (int)json_integer_value(json_array_get(c->types, id)) : SC_NORMAL_TOKEN;
}

/* -1 if there is none. usual: SentencePiece's. */
static json_int_t special_id(const converter *c, const char *role, json_int_t usual) {
    const json_t *stated = value_of(c, sc_path_format("%s_token_id", role).chars);
    json_int_t id = json_is_integer(stated) ? json_integer_value(stated)
                    : c->is_sentencepiece   ? usual
                                            : -1;
    return id >= 0 && json_is_string(json_array_get(c->tokens, (size_t)id)) ? id : -1;
}

static json_t *token_at(const converter *c, json_int_t id) {
    return id < 0 ? NULL : json_array_get(c->tokens, (size_t)id);
}

static scull_status read_tokens(converter *c, const char *path) {
    SC_TRY(sc_gguf_read(c->host, path, &c->gguf));
    int kind = sc_index_in("gpt2|llama", json_string_value(value_of(c, "model")));
    if (kind < 0) return refuse_value(c, "model");
    c->is_sentencepiece = kind;
    SC_TRY(sc_gguf_list(&c->gguf, SC_GGUF_TOKENIZER "tokens", &c->tokens));
    SC_TRY(sc_gguf_list(&c->gguf, SC_GGUF_TOKENIZER "token_type", &c->types));
    if (!json_array_size(c->tokens)) return refuse(c, "tokens", "is missing");
    if (c->types && json_array_size(c->types) != json_array_size(c->tokens))
        return refuse(c, "token_type", "must have one value for each token");
    return SCULL_OK;
}

static void close_converter(converter *c) {
    json_decref(c->tokens);
    json_decref(c->types);
    json_decref(c->root);
    sc_gguf_free(&c->gguf);
}

/* ---- Tokens ---- */

/* One that is no UTF-8 text is left out, since no text has it. */
static scull_status add_tokens(const converter *c) {
    bool strips = sc_gguf_name_strips_spaces(
        json_string_value(json_object_get(c->gguf.values, "general.name")));
    json_t *added = json_array();
    SC_TRY(set(c, c->root, "added_tokens", added));
    for (size_t id = 0; id < json_array_size(c->tokens); id++) {
        const char *text = json_string_value(json_array_get(c->tokens, id));
        int type = type_at(c, id);
        if (!text || !*text || type == SC_UNUSED_TOKEN) continue;
        SC_TRY(set(c, c->vocabulary, text, json_integer((json_int_t)id)));
        if (type < SC_UNKNOWN_TOKEN || type > SC_USER_TOKEN) continue;
        json_t *token = json_pack("{s:I, s:s, s:b, s:b, s:b, s:b, s:b}", "id", (json_int_t)id,
                                  "content", text, "special", type != SC_USER_TOKEN, "normalized",
                                  false, "single_word", false, "lstrip", false, "rstrip",
                                  strips && sc_index_in("<unk>|<s>", text) < 0 &&
                                      strcmp(text, "<|endoftext|>") != 0);
        if (json_array_append_new(added, token)) return sc_json_out_of_memory(c->host);
    }
    return SCULL_OK;
}

static scull_status add_wrapping(const converter *c, bool usually_adds_bos) {
    json_int_t ids[] = {flag_of(c, "add_bos_token", usually_adds_bos) ? special_id(c, "bos", 1)
                                                                      : -1,
                        -1, flag_of(c, "add_eos_token", false) ? special_id(c, "eos", 2) : -1};
    json_t *single = json_array(), *second = json_array(), *specials = json_object();
    bool failed = false;
    for (int i = 0; i < SC_COUNT(ids); i++) {
        json_t *token = token_at(c, ids[i]);
        if (!token && i != 1) continue;
        for (int type = 0; type < 2; type++)
            failed |= json_array_append_new(type ? second : single,
                                            json_pack("{s:{s:s, s:i}}",
                                                      token ? "SpecialToken" : "Sequence", "id",
                                                      token  ? json_string_value(token)
                                                      : type ? "B"
                                                             : "A",
                                                      "type_id", type)) != 0;
        if (token)
            failed |= json_object_set_new(specials, json_string_value(token),
                                          json_pack("{s:O, s:[I], s:[O]}", "id", token, "ids",
                                                    ids[i], "tokens", token)) != 0;
    }
    json_t *pair = json_array(); /* each text is wrapped, as Transformers does for Llama */
    failed |= json_array_extend(pair, single) || json_array_extend(pair, second);
    json_decref(second);
    json_t *wrapping = json_pack("{s:s, s:o, s:o, s:o}", "type", "TemplateProcessing", "single",
                                 single, "pair", pair, "special_tokens", specials);
    if (failed) json_decref(wrapping);
    return set(c, c->root, "post_processor", failed ? NULL : wrapping);
}

/* ---- Byte-level BPE ---- */

static json_t *byte_level(bool splits) {
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", true, "use_regex", splits);
}

static json_t *splitter_of(const sc_gguf_splitting *s) {
    if (!s->pattern && !s->splits_digits) return byte_level(true);
    json_t *first = s->pattern ? json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern",
                                           "Regex", s->pattern, "behavior", "Isolated", "invert", 0)
                               : json_pack("{s:s, s:b}", "type", "Digits", "individual_digits", 1);
    return json_pack("{s:s, s:[o, o]}", "type", "Sequence", "pretokenizers", first,
                     byte_level(!s->pattern));
}

static scull_status convert_byte_level(const converter *c) {
    const sc_gguf_splitting *s = splittings, *end = s + SC_COUNT(splittings);
    while (s < end && sc_index_in(s->names, json_string_value(value_of(c, "pre"))) < 0) s++;
    if (s == end) return refuse_value(c, "pre");
    if (flag_of(c, "add_space_prefix", false))
        return refuse(c, "add_space_prefix", "is set, which Scull follows only for SentencePiece");
    json_t *merges;
    SC_TRY(sc_gguf_list(&c->gguf, SC_GGUF_TOKENIZER "merges", &merges));
    if (!merges) return refuse(c, "merges", "is missing");
    SC_TRY(set(c, c->model, "merges", merges));
    SC_TRY(set(c, c->model, "ignore_merges", json_boolean(s->tries_whole_words)));
    if (flag_of(c, "normalizer.nfc", false))
        SC_TRY(set(c, c->root, "normalizer", json_pack("{s:s}", "type", "NFC")));
    SC_TRY(set(c, c->root, "pre_tokenizer", splitter_of(s)));
    SC_TRY(set(c, c->root, "decoder", byte_level(true)));
    return add_wrapping(c, s->adds_bos);
}

/* ---- SentencePiece's BPE, which joins the two neighbours that make the best-scored token ---- */

typedef struct merge {
    double score;
    size_t id, cut; /* of the token that it makes, and the bytes of its left part */
} merge;

typedef struct merge_list {
    merge *items;
    int64_t count, capacity;
} merge_list;

/* Among equal scores, as runs of spaces have, a token grows at its end. */
static int by_priority(const void *first, const void *second) {
    const merge *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->cut != b->cut) return a->cut > b->cut ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static scull_status find_merges(const converter *c, const json_t *scores, merge_list *list) {
    for (size_t id = 0; id < json_array_size(c->tokens); id++) {
        const char *text = json_string_value(json_array_get(c->tokens, id));
        char left[LONGEST_PIECE + 1] = "";
        if (!text || !*text || type_at(c, id) != SC_NORMAL_TOKEN) continue;
        if (strlen(text) > LONGEST_PIECE) return refuse(c, "tokens", "has one of over 256 bytes");
        for (size_t cut = 1; text[cut]; cut++) {
            left[cut - 1] = text[cut - 1];
            if (!json_object_get(c->vocabulary, left) ||
                !json_object_get(c->vocabulary, text + cut))
                continue;
            if (list->count == MOST_MERGES) return refuse(c, "tokens", "gives over 2^20 merges");
            if (!sc_reserve(c->host, &list->items, &list->capacity, list->count + 1, sizeof(merge)))
                return SCULL_ERR_MEMORY;
            list->items[list->count++] =
                (merge){json_number_value(json_array_get(scores, id)), id, cut};
        }
    }
    if (list->count) qsort(list->items, (size_t)list->count, sizeof(merge), by_priority);
    return SCULL_OK;
}

static scull_status add_merges(const converter *c) {
    json_t *scores, *merges = json_array();
    merge_list list = {0};
    SC_TRY(set(c, c->model, "merges", merges));
    SC_TRY(sc_gguf_list(&c->gguf, SC_GGUF_TOKENIZER "scores", &scores));
    scull_status status = json_array_size(scores) == json_array_size(c->tokens)
                              ? find_merges(c, scores, &list)
                              : refuse(c, "scores", "must have one value for each token");
    for (int64_t i = 0; !status && i < list.count; i++) {
        merge m = list.items[i];
        const char *text = json_string_value(json_array_get(c->tokens, m.id));
        if (json_array_append_new(merges, json_pack("[s%, s]", text, m.cut, text + m.cut)))
            status = sc_json_out_of_memory(c->host);
    }
    json_decref(scores);
    sc_free(c->host, list.items);
    return status;
}

static json_t *replacing(const char *from, const char *to) {
    return json_pack("{s:s, s:{s:s}, s:s}", "type", "Replace", "pattern", "String", from, "content",
                     to);
}

static scull_status convert_sentencepiece(const converter *c) {
    const char *scheme = json_string_value(value_of(c, "metaspace.prepend_scheme"));
    bool prepends = flag_of(c, "add_space_prefix", true);
    if (flag_of(c, "remove_extra_whitespaces", false))
        return refuse(c, "remove_extra_whitespaces", "is set, which Scull does not follow");
    SC_TRY(add_merges(c));
    SC_TRY(set(c, c->model, "byte_fallback", json_true()));
    SC_TRY(set(c, c->model, "fuse_unk", json_true()));
    json_t *unknown = token_at(c, special_id(c, "unknown", 0));
    if (unknown) SC_TRY(set(c, c->model, "unk_token", json_incref(unknown)));
    if (prepends && scheme && !strcmp(scheme, "first"))
        SC_TRY(set(c, c->root, "pre_tokenizer",
                   json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement",
                             SC_SPACE_MARK, "prepend_scheme", scheme, "split", false)));
    else
        SC_TRY(set(c, c->root, "normalizer",
                   prepends ? json_pack("{s:s, s:[{s:s, s:s}, o]}", "type", "Sequence",
                                        "normalizers", "type", "Prepend", "prepend", SC_SPACE_MARK,
                                        replacing(" ", SC_SPACE_MARK))
                            : replacing(" ", SC_SPACE_MARK)));
    SC_TRY(set(c, c->root, "decoder",
               json_pack("{s:s, s:[o, {s:s}, {s:s}, {s:s, s:s, s:i, s:i}]}", "type", "Sequence",
                         "decoders", replacing(SC_SPACE_MARK, " "), "type", "ByteFallback", "type",
                         "Fuse", "type", "Strip", "content", " ", "start", prepends, "stop", 0)));
    return add_wrapping(c, true);
}

/* ---- The files ---- */

static scull_status convert(converter *c, const char *path) {
    SC_TRY(read_tokens(c, path));
    c->root = json_pack("{s:s, s:{s:s, s:{}}}", "version", "1.0", "model", "type", "BPE", "vocab");
    if (!c->root) return sc_json_out_of_memory(c->host);
    c->model = json_object_get(c->root, "model");
    c->vocabulary = json_object_get(c->model, "vocab");
    static const char *const unfollowed[] = {"normalizer.lowercase", "normalizer.strip_accents"};
    for (int i = 0; i < SC_COUNT(unfollowed); i++)
        if (flag_of(c, unfollowed[i], false))
            return refuse(c, unfollowed[i], "is set, which Scull does not follow");
    SC_TRY(add_tokens(c));
    return (c->is_sentencepiece ? convert_sentencepiece : convert_byte_level)(c);
}

scull_status sc_read_tokenizer_file(const scull_host *host, const char *path, sc_blob *json) {
    if (sc_is_vocabulary_file(path)) return sc_convert_vocabulary_file(host, path, json);
    if (!sc_is_gguf(host, path)) return sc_map_file(host, path, json);
    converter c = {.host = host};
    scull_status status = convert(&c, path);
    const char *text = status ? NULL : sc_json_dump(host, c.root, JSON_COMPACT);
    *json = (sc_blob){text, text ? (int64_t)strlen(text) : 0, false};
    close_converter(&c);
    return status || text ? status : SCULL_ERR_MEMORY;
}

static scull_status describe(converter *c, const char *path) {
    static const struct {
        const char *role, *key;
        int usual;
    } specials[] = {{"bos", "bos_token", 1},
                    {"eos", "eos_token", 2},
                    {"unknown", "unk_token", 0},
                    {"padding", "pad_token", -1}};
    SC_TRY(read_tokens(c, path));
    json_t *templates = json_array(), *source;
    const char *key;
    SC_TRY(set(c, c->root = json_object(), "chat_template", templates));
    for (int i = 0; i < SC_COUNT(specials); i++) {
        json_t *token = token_at(c, special_id(c, specials[i].role, specials[i].usual));
        if (token) SC_TRY(set(c, c->root, specials[i].key, json_incref(token)));
    }
    json_object_foreach(c->gguf.values, key, source) {
        bool is_default = !strcmp(key, SC_GGUF_TEMPLATE);
        if (!is_default && !sc_glob_matches(SC_GGUF_TEMPLATE ".*", key)) continue;
        const char *name = is_default ? "default" : key + sizeof SC_GGUF_TEMPLATE;
        if (json_array_append_new(templates,
                                  json_pack("{s:s, s:O}", "name", name, "template", source)))
            return sc_json_out_of_memory(c->host);
    }
    return SCULL_OK;
}

scull_status sc_gguf_tokenizer_config(const scull_host *host, const char *path, json_t **config) {
    converter c = {.host = host};
    scull_status status = describe(&c, path);
    *config = status ? NULL : json_incref(c.root);
    close_converter(&c);
    return status;
}
