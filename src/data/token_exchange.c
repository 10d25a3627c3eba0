#include "data/token_exchange.h"

#include "base/shape.h"

#include <string.h>

/* What precedes a sequence in a message. */
typedef struct head {
    int64_t kind, count;
} head;
enum { HEAD_WORDS = sizeof(head) / sizeof(uint32_t) };

scull_status sc_open_token_exchange(sc_token_exchange *x, uint64_t identity, int64_t round) {
    const sc_peers *peers = sc_peers_of(x->host);
    if (!peers) return SCULL_OK;
    int64_t *all = x->sizes = sc_alloc(x->host, (size_t)peers->count, sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    SC_TRY(peers->gather(peers->context, &identity, all, sizeof identity));
    for (int64_t i = 1; i < peers->count; i++)
        if (all[i] != all[0]) return SCULL_OK; /* the job names the difference later */
    x->peers = peers;
    x->run = sc_ceil_div(round, peers->count);
    return SCULL_OK;
}

bool sc_is_own_turn(const sc_token_exchange *x) {
    const sc_peers *peers = x->peers;
    return !peers || x->records / x->run % peers->count == peers->index;
}

scull_status sc_put_tokens(sc_token_exchange *x, sc_record_kind kind, const uint32_t *tokens,
                           int64_t count) {
    if (!x->peers) return x->take(x->user, kind, tokens, count);
    int64_t end = x->size + HEAD_WORDS + count;
    if (!sc_reserve(x->host, &x->words, &x->capacity, end, sizeof *tokens)) return SCULL_ERR_MEMORY;
    memcpy(x->words + x->size, &(head){kind, count}, sizeof(head));
    if (count) memcpy(x->words + end - count, tokens, (size_t)count * sizeof *tokens);
    x->size = end;
    return SCULL_OK;
}

static scull_status take_message(const sc_token_exchange *x, const uint32_t *words, int64_t size) {
    head h;
    for (int64_t at = 0; at < size; at += HEAD_WORDS + h.count) {
        memcpy(&h, words + at, sizeof h);
        SC_TRY(x->take(x->user, (sc_record_kind)h.kind, words + at + HEAD_WORDS, h.count));
    }
    return SCULL_OK;
}

scull_status sc_exchange_tokens(sc_token_exchange *x) {
    const sc_peers *peers = x->peers;
    if (!peers) return SCULL_OK;
    SC_TRY(peers->gather(peers->context, &x->size, x->sizes, sizeof x->size));
    int64_t most = 0;
    for (int64_t i = 0; i < peers->count; i++) most = sc_max(most, x->sizes[i]);
    if (!sc_reserve(x->host, &x->words, &x->capacity, most * peers->count, sizeof *x->words))
        return SCULL_ERR_MEMORY;
    uint32_t *all = x->words;
    x->size = 0;
    SC_TRY(peers->gather(peers->context, all, all, (size_t)most * sizeof *all));
    for (int64_t i = 0; most && i < peers->count; i++)
        SC_TRY(take_message(x, all + i * most, x->sizes[i]));
    return SCULL_OK;
}

scull_status sc_end_record(sc_token_exchange *x) {
    x->records++;
    bool ends_round = x->peers && x->records % (x->run * x->peers->count) == 0;
    return ends_round ? sc_exchange_tokens(x) : SCULL_OK;
}

void sc_close_token_exchange(sc_token_exchange *x) {
    if (!x->host) return;
    sc_free(x->host, x->sizes);
    sc_free(x->host, x->words);
}
