/* results.h: what a job gives back: one JSON object, and lines for people. Both remember a failed
 * allocation, so that adding to them needs no checks. */
#ifndef SC_RESULTS_H
#define SC_RESULTS_H

#include "base/text.h"

#include <jansson.h>

typedef struct sc_results {
    json_t *json;
    bool failed;
    sc_text text;
    sc_text lines; /* JSON Lines, which take the object's place if there are any */
} sc_results;

/* Each takes the value over. NULL stands for a failed allocation. */
static inline void sc_add_result(sc_results *results, const char *name, json_t *value) {
    results->failed |= json_object_set_new(results->json, name, value) != 0;
}
static inline void sc_append_result(sc_results *results, json_t *list, json_t *value) {
    results->failed |= json_array_append_new(list, value) != 0;
}

#endif
