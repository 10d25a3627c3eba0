/* long_text.h: one text that may be larger than memory, tokenized a piece at a time. */
#ifndef SC_LONG_TEXT_H
#define SC_LONG_TEXT_H

#include "data/token_exchange.h"

/* Each piece is a record of `x`. Joined, they are what sc_encode_record gives for the whole
 * text, but for the EOS token that it adds unless the text ends in one. *eos is that token, with
 * its mark. */
scull_status sc_encode_long_text(sc_chat *chat, sc_blob text, sc_token_exchange *x, uint32_t *eos);

#endif
