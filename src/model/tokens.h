/* tokens.h: gives a model with a KV cache (nn/kv_cache.h) the tokens for its next scull_forward. */
#ifndef SC_TOKENS_H
#define SC_TOKENS_H

#include <scull/scull.h>

typedef struct sc_new_tokens {
    const int64_t *ids; /* [count] */
    int64_t count;      /* 0 for a sample that has ended, or is to wait */
    int64_t position;   /* of the first: the sample's cached tokens that are kept */
} sc_new_tokens;

/* samples: [batch]. When the size of the batch changes, every sample must start again from position
 * 0. Lengths are rounded up, so that a long generation needs few plans. */
scull_status sc_write_tokens(scull_model *model, const sc_new_tokens *samples, int64_t batch);

#endif
