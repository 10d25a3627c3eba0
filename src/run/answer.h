/* answer.h: a prompt's tokens, those that are generated after them, and their text as it becomes
 * final. */
#ifndef SC_ANSWER_H
#define SC_ANSWER_H

#include "run/setup.h"
#include "text/tokenizer/tokenizer.h"

typedef enum sc_finish {
    SC_UNFINISHED,
    SC_STOPPED,         /* by an end token or a stop text */
    SC_OUT_OF_TOKENS,   /* at --tokens */
    SC_OUT_OF_POSITIONS /* the model takes no more */
} sc_finish;

/* Start as {.setup = s}. It may be started again, and keeps what the cache has of the new prompt.
 */
typedef struct sc_answer {
    const sc_setup *setup;
    uint32_t number; /* of the prompt, for its random numbers */
    int64_t *ids, count, capacity;
    int64_t given;  /* the prompt's */
    int64_t cached; /* by the model */
    sc_finish finish;
    sc_text text; /* harmless on a terminal, and never taken back */

    sc_detokenizer detokenizer;
    char *held; /* bytes that may yet become a stop text, or a whole character */
    int64_t held_size, held_capacity;
    bool drops_space;
} sc_answer;

/* With `shows_prompt`, a plain prompt's text comes first. The record is as in text/records.h. */
scull_status sc_answer_start(sc_answer *a, json_t *record, bool shows_prompt);
scull_status sc_answer_add(sc_answer *a, int64_t token);
/* Lets the last text out. SC_UNFINISHED serves for one that is interrupted. */
scull_status sc_answer_finish(sc_answer *a, sc_finish finish);
void sc_answer_free(sc_answer *a);

static inline const char *sc_finish_reason(const sc_answer *a) {
    return a->finish == SC_STOPPED ? "stop" : a->finish ? "length" : "interrupted";
}

#endif
