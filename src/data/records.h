/* records.h: one value of a JSON Lines file as a dialogue. */
#ifndef SC_RECORDS_H
#define SC_RECORDS_H

#include "text/chat.h"

#include <jansson.h>

/* Adds a prompt and its completion, or messages, or a text, which leaves d->has_turns false.
 * SCULL_ERR_DATA comes with a message that does not say where the record is. */
scull_status sc_add_record(sc_dialogue *d, json_t *record);

bool sc_is_chat(json_t *record); /* and no text */

#endif
