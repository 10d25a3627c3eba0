/* gguf_tokenizer_keys.c: a tokenizer.json as the metadata from which llama.cpp gives the same ids.
 * The file has been opened as a tokenizer, so its parts are sound. */
#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "text/gguf_tokenizer.h"

#include <inttypes.h>

enum { MOST_STEPS = 4 };

typedef struct exporter {
    const scull_host *host;
    const char *path;
    json_t *values, *root, *model;
    json_t *tokens, *types; /* lists, which `values` owns */
    /* The normalizers and pre-tokenizers, and their types with a space before each. */
    const json_t *steps[MOST_STEPS];
    int step_count;
    sc_path kinds;
} exporter;

static scull_status set(const exporter *e, const char *key, json_t *value) {
    return json_object_set_new(e->values, sc_path_format(SC_GGUF_TOKENIZER "%s", key).chars, value)
               ? sc_json_out_of_memory(e->host)
               : SCULL_OK;
}

static const char *text_in(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool flag_in(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

static void list_steps(exporter *e, const json_t *part, const char *list_key) {
    const json_t *list = json_object_get(part, list_key);
    for (size_t i = 0; i < json_array_size(list); i++)
        list_steps(e, json_array_get(list, i), list_key);
    if (list || !json_is_object(part)) return;
    if (e->step_count < MOST_STEPS) e->steps[e->step_count++] = part;
    e->kinds = sc_path_format("%s %s", e->kinds.chars, text_in(part, "type"));
}

static scull_status refuse(const exporter *e) {
    return sc_fail(
        e->host, SCULL_ERR_UNSUPPORTED,
        "%s: Scull knows no tokenizer of llama.cpp's that gives the same ids as this one "
        "(%s%s); give --hf, and try llama.cpp's converter on that folder",
        e->path, sc_printable_of(text_in(e->model, "type")).chars,
        sc_printable_of(e->kinds.chars).chars);
}

/* ---- Tokens ---- */

static scull_status put_token(const exporter *e, const json_t *id, const char *text, int type) {
    size_t index = (size_t)json_number_value(id);
    return json_array_set_new(e->tokens, index, json_string(text)) ||
                   json_array_set_new(e->types, index, json_integer(type))
               ? sc_json_out_of_memory(e->host)
               : SCULL_OK;
}

static scull_status add_tokens(exporter *e, int64_t count, bool is_sentencepiece) {
    const json_t *added = json_object_get(e->root, "added_tokens");
    const char *text;
    json_t *id;
    SC_TRY(set(e, "tokens", e->tokens = json_array()));
    SC_TRY(set(e, "token_type", e->types = json_array()));
    for (int64_t i = 0; i < count; i++)
        if (json_array_append_new(e->tokens, json_sprintf("[PAD%" PRId64 "]", i)) ||
            json_array_append_new(e->types, json_integer(SC_UNUSED_TOKEN)))
            return sc_json_out_of_memory(e->host);
    json_object_foreach(json_object_get(e->model, "vocab"), text, id) {
        bool is_byte = is_sentencepiece && strlen(text) == 6 && !strncmp(text, "<0x", 3);
        SC_TRY(put_token(e, id, text, is_byte ? SC_BYTE_TOKEN : SC_NORMAL_TOKEN));
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        text = text_in(token, "content");
        /* llama.cpp would print the marks of a user's token, and not its spaces. */
        int type = flag_in(token, "special", false)                  ? SC_CONTROL_TOKEN
                   : is_sentencepiece && strstr(text, SC_SPACE_MARK) ? SC_NORMAL_TOKEN
                                                                     : SC_USER_TOKEN;
        SC_TRY(put_token(e, json_object_get(token, "id"), text, type));
    }
    return SCULL_OK;
}

/* llama.cpp strips after Phi-3's markers alone, and fails on such a model without these four. */
static bool find_stripping(const exporter *e) {
    const json_t *added = json_object_get(e->root, "added_tokens");
    const char *stripping = NULL, *unfollowed = NULL;
    int needed = 0;
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        const char *text = text_in(token, "content");
        needed += sc_index_in("<unk>|<s>|</s>", text) >= 0 || !strcmp(text, "<|endoftext|>");
        if (flag_in(token, "rstrip", false)) stripping = text;
        if (flag_in(token, "lstrip", false) || flag_in(token, "single_word", false))
            unfollowed = text;
    }
    if (stripping && needed != 4) unfollowed = stripping;
    if (unfollowed)
        sc_notice(e->host, "llama.cpp keeps the spaces beside '%s', which this tokenizer does not",
                  sc_printable_of(unfollowed).chars);
    return stripping && needed == 4;
}

/* Its two parts, with `between` in the middle. */
static json_t *joined(const json_t *merge, const char *between) {
    const char *whole = json_string_value(merge), *space = whole ? strchr(whole, ' ') : NULL;
    if (space) return json_sprintf("%.*s%s%s", (int)(space - whole), whole, between, space + 1);
    return json_sprintf("%s%s%s", json_string_value(json_array_get(merge, 0)), between,
                        json_string_value(json_array_get(merge, 1)));
}

/* ---- The two kinds ---- */

static bool is_splitting(const exporter *e, const sc_gguf_splitting *s, int first) {
    const json_t *step = e->steps[first], *bytes = e->steps[e->step_count - 1];
    const char *kinds = s->pattern         ? " Split ByteLevel"
                        : s->splits_digits ? " Digits ByteLevel"
                                           : " ByteLevel";
    if (strcmp(e->kinds.chars + (first ? strlen(" NFC") : 0), kinds) != 0 ||
        flag_in(bytes, "add_prefix_space", true) ||
        flag_in(bytes, "use_regex", true) != !s->pattern)
        return false;
    if (!s->pattern) return !s->splits_digits || flag_in(step, "individual_digits", false);
    return !strcmp(text_in(json_object_get(step, "pattern"), "Regex"), s->pattern) &&
           !strcmp(text_in(step, "behavior"),
                   flag_in(step, "invert", false) ? "Removed" : "Isolated");
}

static scull_status add_byte_level(exporter *e, int64_t count) {
    bool composes = !strncmp(e->kinds.chars, " NFC ", strlen(" NFC "));
    const sc_gguf_splitting *found = NULL, *s;
    for (int i = 0; e->step_count && (s = sc_gguf_splitting_at(i)); i++)
        if (is_splitting(e, s, composes) &&
            (!found || s->tries_whole_words == flag_in(e->model, "ignore_merges", false)))
            found = s;
    if (!found) return refuse(e);
    SC_TRY(set(e, "model", json_string("gpt2")));
    SC_TRY(set(e, "pre", json_stringn(found->names, strcspn(found->names, "|"))));
    if (composes) SC_TRY(set(e, "normalizer.nfc", json_true()));
    SC_TRY(add_tokens(e, count, false));
    json_t *theirs = json_object_get(e->model, "merges"), *merges = json_array();
    SC_TRY(set(e, "merges", merges));
    for (size_t i = 0; i < json_array_size(theirs); i++)
        if (json_array_append_new(merges, joined(json_array_get(theirs, i), " ")))
            return sc_json_out_of_memory(e->host);
    return SCULL_OK;
}

/* A token's score falls with the place of the first merge that makes it. */
static scull_status add_scores(const exporter *e, int64_t count) {
    const json_t *merges = json_object_get(e->model, "merges");
    json_t *scores = json_array();
    SC_TRY(set(e, "scores", scores));
    bool failed = false;
    for (int64_t i = 0; i < count; i++)
        failed |= json_array_append_new(scores, json_real(-1e9)) != 0;
    for (size_t i = json_array_size(merges); i-- && !failed;) {
        json_t *made = joined(json_array_get(merges, i), "");
        const json_t *id =
            made ? json_object_get(json_object_get(e->model, "vocab"), json_string_value(made))
                 : NULL;
        failed = !made ||
                 (id &&
                  json_real_set(json_array_get(scores, (size_t)json_number_value(id)), -(double)i));
        json_decref(made);
    }
    return failed ? sc_json_out_of_memory(e->host) : SCULL_OK;
}

static bool is_about_spaces(const json_t *step) {
    const char *kind = text_in(step, "type");
    if (!strcmp(kind, "Prepend")) return !strcmp(text_in(step, "prepend"), SC_SPACE_MARK);
    if (!strcmp(kind, "Metaspace"))
        return !strcmp(text_in(step, "replacement"), SC_SPACE_MARK) &&
               !flag_in(step, "split", true);
    return !strcmp(text_in(json_object_get(step, "pattern"), "String"), " ") &&
           (!strcmp(kind, "Split") || !strcmp(text_in(step, "content"), SC_SPACE_MARK));
}

static scull_status add_sentencepiece(exporter *e, int64_t count) {
    enum { PREPEND, METASPACE };
    int form = sc_index_in(" Prepend Replace| Metaspace| Replace| Replace Split", e->kinds.chars);
    for (int i = 0; i < e->step_count; i++)
        if (!is_about_spaces(e->steps[i])) form = -1;
    if (form < 0) return refuse(e);
    const char *scheme = form == METASPACE ? text_in(e->steps[0], "prepend_scheme") : "";
    bool prepends = form == PREPEND || (form == METASPACE && strcmp(scheme, "never") != 0 &&
                                        flag_in(e->steps[0], "add_prefix_space", true));
    SC_TRY(set(e, "model", json_string("llama")));
    SC_TRY(set(e, "pre", json_string("default")));
    SC_TRY(set(e, "add_space_prefix", json_boolean(prepends)));
    if (!strcmp(scheme, "first")) {
        SC_TRY(set(e, "metaspace.prepend_scheme", json_string(scheme)));
        sc_notice(e->host, "llama.cpp may put a space after each special token, which this "
                           "tokenizer does not");
    }
    SC_TRY(add_tokens(e, count, true));
    return add_scores(e, count);
}

static scull_status add_all(exporter *e, int64_t count, bool *strips_spaces) {
    e->model = json_object_get(e->root, "model");
    list_steps(e, json_object_get(e->root, "normalizer"), "normalizers");
    list_steps(e, json_object_get(e->root, "pre_tokenizer"), "pretokenizers");
    if (!json_object_get(e->model, "merges") || *text_in(e->model, "continuing_subword_prefix") ||
        *text_in(e->model, "end_of_word_suffix"))
        return refuse(e);
    SC_TRY(
        (flag_in(e->model, "byte_fallback", false) ? add_sentencepiece : add_byte_level)(e, count));
    *strips_spaces = find_stripping(e);
    return SCULL_OK;
}

scull_status sc_add_gguf_tokenizer(const scull_host *host, const char *path, int64_t tokens,
                                   json_t *values, bool *strips_spaces) {
    exporter e = {host, path, .values = values};
    sc_blob file;
    SC_TRY(sc_read_tokenizer_file(host, path, &file));
    int64_t mark = file.size >= 3 && !memcmp(file.data, "\xef\xbb\xbf", 3) ? 3 : 0;
    scull_status status = sc_json_load(host, file.data + mark, file.size - mark,
                                       JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL, &e.root);
    sc_blob_free(host, &file);
    if (!status) status = add_all(&e, tokens, strips_spaces);
    json_decref(e.root);
    return status;
}
