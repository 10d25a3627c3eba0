/* generation.h: a generation_config.json, as a run has stored it. */
#ifndef SC_HF_GENERATION_H
#define SC_HF_GENERATION_H

#include "base/region.h"

#include <jansson.h>

/* Keys of a schema's `chat`. */
#define SC_GENERATION_KEY "generation_config"
#define SC_END_IDS_KEY "eos_token_id" /* of config.json */

/* With Transformers' defaults. */
typedef struct sc_hf_generation {
    const int64_t *end_tokens; /* [end_token_count] */
    int64_t end_token_count;
    bool samples; /* else it is greedy, and the next four do not count */
    double temperature, top_p, min_p;
    int64_t top_k; /* 0 for all */
    double repetition_penalty;
    int64_t max_new_tokens; /* 0 if it does not say */
    /* A key that changes what is generated and has no field here, such as "num_beams"; or NULL. */
    const char *unfollowed;
} sc_hf_generation;

/* chat: a schema's. The end tokens are config.json's where the other file has none, and the region
 * keeps them. */
scull_status sc_parse_stored_generation(sc_region *region, json_t *chat, int64_t vocabulary,
                                        sc_hf_generation *to);

#endif
