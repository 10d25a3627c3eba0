/* tokenizer.c: the public calls. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "base/float_mode.h"
#include "base/list.h"

static scull_status open_tokenizer(scull_context *context, const char *path, sc_string bytes,
                                   scull_tokenizer **opened) {
    SC_USE_OUR_FLOAT_MODE();
    if (opened) *opened = NULL;
    if (!context) return SCULL_ERR_USAGE;
    const scull_host *host = sc_host_of(context);
    if (!opened || (!path && !bytes.at) || bytes.size < 0)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "tokenizer_open: the path, the bytes or `tokenizer` is NULL");
    scull_tokenizer *t = sc_alloc(host, 1, sizeof *t);
    if (!t) return SCULL_ERR_MEMORY;
    t->host = t->region.host = t->text.host = host;
    t->path = sc_region_format(&t->region, "%s", path ? path : "the tokenizer");
    sc_blob file = {0};
    scull_status status =
        t->path ? sc_tokenizer_check_size(t, path ? sc_size_of_file(path) : bytes.size)
                : SCULL_ERR_MEMORY;
    if (!status && path) status = sc_map_file(host, path, &file);
    if (!status) status = sc_tokenizer_read(t, path ? (sc_string){file.data, file.size} : bytes);
    sc_blob_free(host, &file);
    if (status)
        scull_tokenizer_free(t);
    else
        *opened = t;
    return status;
}

scull_status scull_tokenizer_open(scull_context *context, const char *path,
                                  scull_tokenizer **tokenizer) {
    return open_tokenizer(context, path, (sc_string){0}, tokenizer);
}

scull_status scull_tokenizer_open_bytes(scull_context *context, const void *bytes, size_t size,
                                        scull_tokenizer **tokenizer) {
    return open_tokenizer(context, NULL, (sc_string){bytes, (int64_t)size}, tokenizer);
}

void scull_tokenizer_free(scull_tokenizer *tokenizer) {
    scull_tokenizer *t = tokenizer;
    if (!t) return;
    for (int i = 0; i < t->step_count; i++) {
        pcre2_code_free(t->steps[i].pattern);
        sc_text_clear(&t->steps[i].result);
        sc_free(t->host, t->steps[i].origins.items);
    }
    pcre2_code_free(t->word_character);
    pcre2_match_data_free(t->match);
    pcre2_match_context_free(t->limits);
    pcre2_general_context_free(t->allocator);
    void *arrays[] = {t->trie.slots,  t->merges.slots, t->tokens.items,
                      t->ids.items,   t->text.chars,   t->edits.items,
                      t->spans.items, t->keys.items,   t->symbols.items};
    for (int i = 0; i < SC_COUNT(arrays); i++) sc_free(t->host, arrays[i]);
    sc_region_free(&t->region);
    sc_free(t->host, t);
}

int64_t scull_tokenizer_size(const scull_tokenizer *tokenizer) {
    return tokenizer ? tokenizer->tokens.count : 0;
}

int64_t scull_token_id(const scull_tokenizer *tokenizer, const char *token) {
    if (!tokenizer || !token) return -1;
    int32_t id = sc_trie_walk(tokenizer, sc_trie_root(SC_ADDED_NAMES), sc_string_of(token)).id;
    return id >= 0 ? id : sc_vocabulary_id(tokenizer, sc_string_of(token));
}

const char *scull_token_name(const scull_tokenizer *tokenizer, int64_t id) {
    return id >= 0 && id < scull_tokenizer_size(tokenizer) ? tokenizer->tokens.items[id].text
                                                           : NULL;
}

bool sc_token_is_special(const scull_tokenizer *t, int64_t id) {
    return scull_token_name(t, id) && t->tokens.items[id].is_special;
}

static scull_status check_utf8(const scull_host *host, sc_string text) {
    int32_t code;
    for (int64_t at = 0, size; at < text.size; at += size)
        if ((size = sc_code_at(text, at, &code)) < 0)
            return sc_fail(host, SCULL_ERR_DATA, "encode: byte %lld of the text is not UTF-8",
                           (long long)at + 1);
    return SCULL_OK;
}

static scull_status start_encoding(scull_tokenizer *t, sc_string text, bool wants_spans) {
    t->source = text.at ? text : sc_string_of("");
    t->wants_spans = wants_spans;
    t->tracked_steps = wants_spans ? t->step_count : 0;
    t->is_all_plain = false;
    t->ids.count = t->plain_count = 0;
    SC_TRY(check_utf8(t->host, text));
    SC_TRY(SC_MAKE_ROOM(t, t->spans, 1));
    return SC_MAKE_ROOM(t, t->ids, 1);
}

scull_status sc_encode_spans(scull_tokenizer *t, const char *text, int64_t bytes,
                             const sc_span *plain, int64_t plain_count, sc_encoding *out) {
    *out = (sc_encoding){0};
    SC_TRY(start_encoding(t, (sc_string){text, bytes}, true));
    t->plain = plain;
    t->plain_count = plain_count;
    SC_TRY(sc_encode_source(t));
    *out = (sc_encoding){t->ids.items, t->spans.items, t->ids.count};
    return SCULL_OK;
}

static scull_status put_ids(scull_tokenizer *t, const sc_id_list *list) {
    for (int64_t i = 0; i < list->count; i++) SC_TRY(sc_put_id(t, list->ids[i], t->source));
    return SCULL_OK;
}

scull_status scull_encode(scull_tokenizer *tokenizer, const char *text, size_t bytes,
                          const scull_encode_options *options, const int64_t **ids,
                          int64_t *count) {
    scull_tokenizer *t = tokenizer;
    scull_encode_options given;
    if (!t) return SCULL_ERR_USAGE;
    if ((!text && bytes) || bytes > INT64_MAX / 64 || !ids || !count)
        return sc_fail(t->host, SCULL_ERR_USAGE, "encode: the text, `ids` or `count` is NULL");
    *ids = NULL;
    *count = 0;
    SC_TRY(sc_read_sized(t->host, "scull_encode_options", &given, sizeof given, options));
    const sc_id_list none = {0}, *opening = given.is_bare ? &none : &t->opening,
                     *closing = given.is_bare ? &none : &t->closing;
    if (given.most_ids && given.most_ids < opening->count + closing->count)
        return sc_fail(t->host, SCULL_ERR_USAGE,
                       "encode: most_ids is %lld, but the tokenizer adds %lld to each text",
                       (long long)given.most_ids, (long long)(opening->count + closing->count));
    SC_TRY(start_encoding(t, (sc_string){text, (int64_t)bytes}, false));
    t->is_all_plain = given.specials_are_text;
    SC_TRY(put_ids(t, opening));
    SC_TRY(sc_encode_source(t));
    if (given.most_ids && t->ids.count > given.most_ids - closing->count)
        t->ids.count = given.most_ids - closing->count;
    SC_TRY(put_ids(t, closing));
    *ids = t->ids.items;
    *count = t->ids.count;
    return SCULL_OK;
}

static bool begins_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* A WordPiece token that follows the last with no space, though it is a word of its own. */
static bool clings(const char *token) {
    const char *starts = ".|?|!|,|n't|'m|'s|'ve|'re";
    for (sc_entry start; sc_next_entry(&starts, '|', &start);)
        if (begins_with(token, start.chars)) return true;
    return false;
}

static scull_status put_token(scull_tokenizer *t, const char *token, bool is_first) {
    if (t->decoder == SC_JOIN_BYTES) return sc_unspell_bytes(&t->text, sc_string_of(token));
    if (!is_first && t->decoder == SC_JOIN_WORDPIECES && begins_with(token, t->decoder_prefix))
        token += strlen(t->decoder_prefix);
    else if (!is_first && !(t->tidies && clings(token)))
        SC_TRY(sc_put_code(&t->text, ' '));
    return sc_put_string(&t->text, sc_string_of(token));
}

scull_status scull_decode(scull_tokenizer *tokenizer, const int64_t *ids, int64_t count,
                          const scull_decode_options *options, const char **text, size_t *bytes) {
    scull_tokenizer *t = tokenizer;
    scull_decode_options given;
    if (!t) return SCULL_ERR_USAGE;
    if ((!ids && count) || count < 0 || !text)
        return sc_fail(t->host, SCULL_ERR_USAGE,
                       "decode: `ids` or `text` is NULL, or the count is negative");
    *text = NULL;
    SC_TRY(sc_read_sized(t->host, "scull_decode_options", &given, sizeof given, options));
    t->text.length = 0;
    SC_TRY(sc_put_string(&t->text, sc_string_of("")));
    for (int64_t i = 0, written = 0; i < count; i++) {
        const sc_token *token = scull_token_name(t, ids[i]) ? &t->tokens.items[ids[i]] : NULL;
        if (token && (given.keeps_specials || !token->is_special))
            SC_TRY(put_token(t, token->normalized ? token->normalized : token->text, !written++));
    }
    *text = t->text.chars;
    if (bytes) *bytes = (size_t)t->text.length;
    return SCULL_OK;
}
