/* decoding.h: a language model's logits for the token that follows a text, which grows by one token
 * at a time. Shapes stay the same from token to token, so that few plans are made. */
#ifndef SC_DECODING_H
#define SC_DECODING_H

#include "run/setup.h"

/* Start as {setup}, for SC_GENERATION. */
typedef struct sc_text_decoding {
    const sc_setup *setup;
    double *logits; /* [vocabulary] */
    int64_t *ids, id_capacity;
    int64_t cached; /* tokens */
} sc_text_decoding;

/* Sets d->logits. `tokens` begins with those of the call before. */
scull_status sc_decode_next(sc_text_decoding *d, const uint32_t *tokens, int64_t count);
/* The most tokens that the model looks back on. */
int64_t sc_decoding_window(const sc_setup *s);
void sc_text_decoding_free(sc_text_decoding *d);

#endif
