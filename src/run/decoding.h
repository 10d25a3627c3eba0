/* decoding.h: generates the tokens of a batch of answers, one for each at a time. Shapes stay the
 * same from token to token, so that few plans are made. */
#ifndef SC_DECODING_H
#define SC_DECODING_H

#include "model/tokens.h"
#include "run/answer.h"
#include "run/sampling.h"

/* For a set-up for SC_GENERATION. It must be closed, whatever failed. */
typedef struct sc_generator {
    const sc_setup *setup;
    sc_region region;
    sc_answer *answers; /* [batch_size]; those that are not in use count as finished */
    int64_t batch_size;
    sc_new_tokens *fresh;     /* [batch_size] */
    double *logits;           /* [batch_size, vocabulary] */
    sc_candidate *candidates; /* [vocabulary] */
    int64_t *window, window_capacity;
} sc_generator;

/* The batch size is 1 where the model can take no other. */
scull_status sc_generator_open(sc_generator *g, const sc_setup *s, int64_t batch_size);
void sc_generator_close(sc_generator *g);

/* The most tokens of a prompt that the model looks at. */
int64_t sc_longest_prompt(const sc_setup *s);
/* Refuses a prompt that is longer, or tells that the model will see only its end. */
scull_status sc_check_prompt(const sc_answer *a);

bool sc_is_generating(const sc_generator *g);
/* Adds a token to each answer that is not finished. */
scull_status sc_generate_tokens(sc_generator *g);
/* Finishes answer 0, gives the host its text as it comes, and tells if it was cut. The text is
 * whole even after SCULL_ERR_CANCELLED. */
scull_status sc_stream_answer(sc_generator *g);

#endif
