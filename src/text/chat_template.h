/* chat_template.h: records as the tokens that a model's own chat template gives them. Training and
 * generation share it, so a model is asked just as it was taught.
 *
 *     a model's files -> description (JSON, which a run stores) -> sc_chat_template -> tokens */
#ifndef SC_CHAT_TEMPLATE_H
#define SC_CHAT_TEMPLATE_H

#include "text/jinja/jinja.h"
#include "text/records.h"

#define SC_COUNTED_TOKEN 0x80000000u /* beside an id: the loss is on this token */
#define SC_PLAIN_PAIRS "plain_pairs"

/* A description has "templates", which are sources by name and may be none, and "special_tokens".
 * It has "date", as [year, month, day], only if a template reads that. With SC_PLAIN_PAIRS, a
 * prompt and its completion take no template even if there is one. The caller releases it. */
scull_status sc_chat_describe(const scull_host *host, const char *tokenizer_path, sc_date today,
                              json_t **description);
/* Puts one template in place of the model's; with NULL it leaves none. */
scull_status sc_chat_describe_other(const scull_host *host, json_t *description, const char *source,
                                    sc_date today);

typedef struct sc_chat_template sc_chat_template;

/* `eos` ends a text, and a pair where there is no template; with -1 it is the eos_token. The
 * tokenizer must outlive the template, and the two serve one thread at a time. */
scull_status sc_chat_template_open(const scull_host *host, json_t *description,
                                   scull_tokenizer *tokenizer, int64_t eos,
                                   sc_chat_template **template);
void sc_chat_template_free(sc_chat_template *template);
bool sc_chat_has_template(const sc_chat_template *template);
bool sc_chat_has_plain_pairs(const sc_chat_template *template);
bool sc_chat_wants_parts(const sc_chat_template *template); /* and not strings, as contents */

/* The ids that the tokenizer puts before a plain text, such as BOS. */
enum { SC_MOST_OPENING_IDS = 32 };
typedef struct sc_opening {
    int64_t ids[SC_MOST_OPENING_IDS], count;
} sc_opening;
scull_status sc_find_opening(scull_tokenizer *tokenizer, sc_opening *opening);

/* What ends an assistant's turn. */
typedef struct sc_turn_end {
    int64_t token;    /* -1 if no one token does */
    const char *text; /* then the marker that is plain text to the tokenizer, or "" for none */
} sc_turn_end;
sc_turn_end sc_chat_turn_end(const sc_chat_template *template);

/* They last until the template's next encoding. */
typedef struct sc_chat_tokens {
    const uint32_t *tokens; /* ids, with SC_COUNTED_TOKEN beside those that are learnt */
    int64_t count;
    bool lacks_space; /* a prompt's last one is left to the answer's first token */
} sc_chat_tokens;

/* A record to learn. Messages do not say where the record is. */
scull_status sc_chat_encode(sc_chat_template *template, const sc_record *record,
                            sc_chat_tokens *out);
/* A record that was read as a prompt, with all that comes before the answer's first token. */
scull_status sc_chat_encode_prompt(sc_chat_template *template, const sc_record *record,
                                   sc_chat_tokens *out);

#endif
