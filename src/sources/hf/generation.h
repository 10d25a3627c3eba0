/* generation.h: a generation_config.json, as a run has stored it. */
#ifndef SC_HF_GENERATION_H
#define SC_HF_GENERATION_H

#include "sources/hf/model.h"

/* The region keeps the end tokens. */
scull_status sc_parse_generation_config(sc_region *region, json_t *json, int64_t vocabulary,
                                        sc_hf_generation *to);

#endif
