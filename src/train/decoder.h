/* decoder.h: a language model's logits for the token that follows a text, which grows by one token
 * at a time. Shapes stay the same from token to token, so that few plans are made. */
#ifndef SC_DECODER_H
#define SC_DECODER_H

#include "train/session.h"

/* Start as {session}, once its model is built. */
typedef struct sc_decoder {
    sc_session *session;
    double *output;                    /* the model's */
    int64_t *numbers, number_capacity; /* scratch for an input */
    char *cache; /* [room, width]: for each token, its keys and values of every layer */
    int64_t cached, room, cache_capacity;
} sc_decoder;

/* The graph of a session with a tokenizer, for SC_TO_GENERATE. */
scull_status sc_build_decoder(sc_session *s, scull_graph *g);
/* `tokens` begins with those of the call before. `wanted` is how many there may be in the end. */
scull_status sc_decode_next(sc_decoder *d, const uint32_t *tokens, int64_t count, int64_t wanted,
                            const double **logits);
/* The most tokens that the model looks back on. */
int64_t sc_decoder_sight(const sc_decoder *d);
void sc_decoder_free(sc_decoder *d);

#endif
