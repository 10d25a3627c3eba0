/* token_exchange.h: replicas tokenize a file's records by turns, and hand one another the tokens.
 * So each does a part of the work, and all get every sequence, in the file's order. */
#ifndef SC_TOKEN_EXCHANGE_H
#define SC_TOKEN_EXCHANGE_H

#include "base/peers.h"
#include "text/chat.h"

typedef scull_status sc_take_tokens(void *user, sc_record_kind kind, const uint32_t *tokens,
                                    int64_t count);

/* Fill in the first three. It must be closed, whatever failed. */
typedef struct sc_token_exchange {
    const scull_host *host;
    sc_take_tokens *take; /* gets each sequence, in its record's turn or some time after */
    void *user;

    const sc_peers *peers; /* NULL while every turn is this replica's */
    int64_t records, run;  /* that are over; and that a replica takes in a row */
    int64_t *sizes;        /* [replicas]: of their messages, in words */
    uint32_t *words;       /* the sequences of this round's own records */
    int64_t size, capacity;
} sc_token_exchange;

/* Collective. Each replica keeps all turns unless all have the same `identity`, a hash of what
 * decides the tokens. An exchange follows about `round` records. */
scull_status sc_open_token_exchange(sc_token_exchange *x, uint64_t identity, int64_t round);
bool sc_is_own_turn(const sc_token_exchange *x); /* for the record at hand */
/* In an own turn, for each of the record's sequences. */
scull_status sc_put_tokens(sc_token_exchange *x, sc_record_kind kind, const uint32_t *tokens,
                           int64_t count);
/* Collective: after each record, and after the last. */
scull_status sc_end_record(sc_token_exchange *x);
scull_status sc_exchange_tokens(sc_token_exchange *x);
void sc_close_token_exchange(sc_token_exchange *x);

#endif
