/* tokenizer.c: the public calls, but for decoding. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "base/float_mode.h"
#include "text/gguf_tokenizer.h"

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
    t->host = t->region.host = host;
    t->decoding = sc_detokenizer_of(t, false);
    t->path = sc_region_format(&t->region, "%s", path ? path : "the tokenizer");
    sc_blob file = {0};
    int64_t size = !path ? bytes.size : sc_is_gguf(host, path) ? 0 : sc_file_size(host, path);
    scull_status status = t->path ? sc_tokenizer_check_size(t, size) : SCULL_ERR_MEMORY;
    if (!status && path) status = sc_read_tokenizer_file(host, path, &file);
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
        sc_text_clear(&t->steps[i].result);
        sc_free(t->host, t->steps[i].origins.items);
    }
    sc_patterns_free(t);
    sc_detokenizer_free(&t->decoding);
    void *arrays[] = {t->trie.slots,   t->merges.slots,    t->tokens.items, t->ids.items,
                      t->joints.slots, t->path_ends.items, t->edits.items,  t->spans.items,
                      t->keys.items,   t->symbols.items};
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

static scull_status start_encoding(scull_tokenizer *t, sc_string text, bool wants_spans) {
    t->source = text.at ? text : sc_string_of("");
    t->wants_spans = wants_spans;
    t->tracked_steps = wants_spans ? t->encoder_count : t->always_tracked;
    t->is_all_plain = false;
    t->ids.count = t->plain_count = 0;
    int64_t valid = sc_valid_size(text);
    if (valid < text.size)
        return sc_fail(t->host, SCULL_ERR_DATA, "encode: byte %lld of the text is not UTF-8",
                       (long long)valid + 1);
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
