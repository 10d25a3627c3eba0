#include "run/decoding.h"

#include "model/tokens.h"

enum { LEAST_WINDOW = 32 };

int64_t sc_decoding_window(const sc_setup *s) {
    return s->source->signature.has_kv_cache ? INT64_MAX : s->config->language.sequence_length;
}

/* Pads them to `length`. */
static scull_status take_ids(sc_text_decoding *d, const uint32_t *tokens, int64_t count,
                             int64_t length) {
    if (!sc_reserve(d->setup->host, &d->ids, &d->id_capacity, length, sizeof *d->ids))
        return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < length; i++) d->ids[i] = tokens[sc_min(i, count - 1)];
    return SCULL_OK;
}

static scull_status run_window(sc_text_decoding *d, const uint32_t *tokens, int64_t count) {
    const sc_setup *s = d->setup;
    int64_t window = sc_decoding_window(s), seen = sc_min(count, window), length = LEAST_WINDOW;
    while (length < seen) length *= 2;
    if (length > window || s->source->signature.fixed_length) length = window;
    SC_TRY(take_ids(d, tokens + count - seen, seen, length));
    scull_tensor ids = {d->ids, .rank = 2, .dtype = SCULL_I64, .shape = (int64_t[]){1, length}};
    scull_tensor last = {&(int64_t){seen - 1}, .rank = 1, .dtype = SCULL_I64, .shape = (int64_t[]){1}};
    SC_TRY(scull_write(s->model, SCULL_INPUT, SC_TOKEN_IDS, &ids));
    SC_TRY(scull_write(s->model, SCULL_INPUT, SC_LAST_POSITION, &last));
    return scull_forward(s->model);
}

static scull_status run_cached(sc_text_decoding *d, const uint32_t *tokens, int64_t count) {
    const sc_setup *s = d->setup;
    while (d->cached < count) {
        int64_t fresh = s->source->signature.caches_one_token ? 1 : count - d->cached;
        SC_TRY(take_ids(d, tokens + d->cached, fresh, fresh));
        SC_TRY(sc_write_tokens(s->model, &(sc_new_tokens){d->ids, fresh, d->cached}, 1));
        SC_TRY(scull_forward(s->model));
        d->cached += fresh;
    }
    return SCULL_OK;
}

scull_status sc_decode_next(sc_text_decoding *d, const uint32_t *tokens, int64_t count) {
    const sc_setup *s = d->setup;
    int64_t shape[] = {1, s->task->type->codec->vocabulary(s->task)};
    if (!d->logits) d->logits = sc_alloc_raw(s->host, (size_t)shape[1], sizeof *d->logits);
    if (!d->logits) return SCULL_ERR_MEMORY;
    SC_TRY((s->source->signature.has_kv_cache ? run_cached : run_window)(d, tokens, count));
    return scull_read(s->model, SCULL_OUTPUT, SC_OUTPUT,
                      &(scull_tensor){d->logits, .rank = 2, .dtype = SCULL_F64, .shape = shape});
}

void sc_text_decoding_free(sc_text_decoding *d) {
    sc_free(d->setup->host, d->logits);
    sc_free(d->setup->host, d->ids);
}
