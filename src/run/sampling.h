/* sampling.h: chooses the next token. It is a function of the logits, the config, the tokens so far
 * and the sample's number alone, so a batch changes no answer. */
#ifndef SC_SAMPLING_H
#define SC_SAMPLING_H

#include "config/config.h"

typedef struct sc_candidate {
    double logit, weight;
    int64_t token;
} sc_candidate;

/* logits and the scratch `candidates`: [vocabulary]. ids: [count]. */
int64_t sc_sample_token(const sc_config *config, const double *logits, int64_t vocabulary,
                        const int64_t *ids, int64_t count, uint32_t number,
                        sc_candidate *candidates);

#endif
