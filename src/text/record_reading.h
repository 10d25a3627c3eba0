/* record_reading.h: what the readers of records and of preferences share. */
#ifndef SC_TEXT_RECORD_READING_H
#define SC_TEXT_RECORD_READING_H

#include "text/records.h"

#define SC_SYSTEM_KEYS "system|system_prompt"
#define SC_MESSAGES_KEYS "messages|conversations|conversation"

typedef struct sc_record_reader {
    const scull_host *host;
    sc_record *record;
    json_t *parsed; /* holds what was read out of strings */
    size_t place;   /* of the message in hand, from 1 */
} sc_record_reader;

#define sc_refuse_record(r, ...) sc_fail((r)->host, SCULL_ERR_DATA, __VA_ARGS__)

/* The members that a record with no list of messages is read from. Any may be NULL. */
typedef struct sc_record_pair {
    bool is_alpaca;
    json_t *history, *question, *inputs[2], *answer;
} sc_record_pair;

/* ---- records.c ---- */

/* The first whose key is among the names, such as "role|from"; NULL where it is missing or null. */
json_t *sc_record_member(json_t *object, const char *names);
/* A table's empty cell counts as missing too. */
json_t *sc_filled_member(json_t *object, const char *names);
/* It takes over `value`, which is NULL if there was no memory for it. */
scull_status sc_record_append(sc_record_reader *r, json_t *array, json_t *value);
/* A list or an object, which may be written as JSON within a string. NULL stays NULL. */
scull_status sc_unpack_member(sc_record_reader *r, json_t **value, json_type type, const char *key);
bool sc_is_assistants(json_t *message);
scull_status sc_add_message(sc_record_reader *r, json_t *given, bool may_be_learnt);
bool sc_is_messages(const json_t *side);
scull_status sc_add_side(sc_record_reader *r, json_t *side, const char *key, const char *role);
sc_record_pair sc_pair_of(json_t *json);
/* With `is_prompt`, only the question. */
scull_status sc_add_pair(sc_record_reader *r, sc_record_pair p, bool is_prompt);
/* first: the number of messages that the record's "system" has given. */
scull_status sc_drop_second_system(sc_record_reader *r, size_t first);
scull_status sc_add_extras(sc_record_reader *r, json_t *json);
scull_status sc_start_chat(sc_record_reader *r);
/* The place of the first message that is learnt; their number if none is. */
size_t sc_first_answer(const sc_record *record);
scull_status sc_need_answer(sc_record_reader *r);

/* ---- preferences.c ---- */

bool sc_preference_reads(json_t *json, const json_t *value);
scull_status sc_read_preferences_prompt(const scull_host *host, json_t *json, sc_record *record);

#endif
