/* first_records.h: records as runs of version 1 encoded them: turn by turn, and only in ChatML or a
 * format. Such a run resumes only on the very same tokens. */
#ifndef SC_FIRST_RECORDS_H
#define SC_FIRST_RECORDS_H

#include "text/chat.h"

/* As sc_encode_record. */
scull_status sc_encode_by_first_rules(sc_chat *chat, json_t *record, sc_encoded_record *out);

#endif
