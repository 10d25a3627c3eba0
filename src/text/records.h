/* records.h: one record of a data set, in any of the forms that people have, as a text or as the
 * messages that chat templates expect. Keys and roles may be in any letter case. */
#ifndef SC_TEXT_RECORDS_H
#define SC_TEXT_RECORDS_H

#include "base/host.h"

#include <jansson.h>

typedef enum sc_record_kind {
    SC_NO_RECORD,
    SC_TEXT_RECORD,
    SC_PAIR_RECORD, /* a prompt and a completion that are strings, and so need no template */
    SC_CHAT_RECORD
} sc_record_kind;

typedef struct sc_record {
    sc_record_kind kind;
    json_t *text; /* a string, in a text record alone */
    /* In the others. Each has a "role": system, developer, user, assistant or tool. Its "content"
     * is a string, but may be missing beside "tool_calls", and may be any JSON from a tool. A
     * call's arguments are an object. An assistant's message is learnt unless its "weight" is 0. */
    json_t *messages;
    json_t *tools;     /* a list that is not empty, or NULL */
    json_t *variables; /* more for the template, such as enable_thinking; an object, or NULL */
} sc_record;

/* A preference has one prompt, and two answers to it. */
typedef enum sc_side { SC_CHOSEN, SC_REJECTED, SC_SIDES } sc_side;
static inline const char *sc_side_name(sc_side side) { return side ? "rejected" : "chosen"; }

/* By its keys alone. */
bool sc_is_record(json_t *json);
bool sc_is_preference(json_t *json);
/* Whether reading the record takes that member of it into account. */
bool sc_record_reads(json_t *json, const json_t *value);

/* With `is_prompt` the record needs no answer, and loses the one that it ends with. SCULL_ERR_DATA
 * comes with a message that does not say where the record is. Free the record, whatever failed. */
scull_status sc_record_read(const scull_host *host, json_t *json, bool is_prompt,
                            sc_record *record);
/* The same for a preference's prompt with one of its answers, which alone is learnt. Where the
 * prompt is just how two texts begin, the record is that whole text. */
scull_status sc_preference_read(const scull_host *host, json_t *json, sc_side side,
                                sc_record *record);
void sc_record_free(sc_record *record);

bool sc_message_has_role(const json_t *message, const char *role);
bool sc_message_is_learnt(const json_t *message);

#endif
