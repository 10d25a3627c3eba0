/* chat.h: a record as tokens, under the user's options: by the model's own template, or by another
 * that --template gives. */
#ifndef SC_CHAT_H
#define SC_CHAT_H

#include "base/text.h"
#include "text/chat_template.h"

#define SC_CHATML_START "<|im_start|>"
#define SC_CHATML_END "<|im_end|>"

/* A value of --template that is no file. */
typedef struct sc_prompt_format {
    bool is_chatml, is_none;
    const char *before, *between; /* outside ChatML: what precedes a prompt, and what follows it */
} sc_prompt_format;
/* The region keeps the parts. */
scull_status sc_parse_prompt_format(sc_region *region, const char *text, sc_prompt_format *format);
/* A shell passes \n and \t on as two characters. NULL when there is no memory. */
char *sc_unescaped(sc_region *region, const char *text);

/* Start as {.region.host = host}, and fill in the fields up to `format`. */
typedef struct sc_chat {
    sc_region region;
    scull_tokenizer *tokenizer; /* its own */
    int64_t end;                /* the token that ends a text */
    const char *system;         /* for a chat that has no such message; or NULL */
    sc_prompt_format format;    /* its `before` is NULL with a template in Jinja */

    sc_chat_template *template;
    uint32_t *tokens;
    int64_t capacity;
} sc_chat;

/* Puts the format, as a template, in the description. */
scull_status sc_describe_prompt_format(sc_chat *chat, json_t *description);
/* A copy of the open chat's description whose templates add its system message by themselves. The
 * caller releases it. */
scull_status sc_describe_for_export(const sc_chat *chat, json_t *description, json_t **exported);
scull_status sc_chat_open(sc_chat *chat, json_t *description);
void sc_chat_close(sc_chat *chat);

typedef struct sc_encoded_record {
    sc_record_kind kind;
    const uint32_t *tokens; /* as in sc_chat_tokens; they last until the next record */
    int64_t count;
    bool is_plain;    /* no template has framed it, so an answer just continues it */
    bool lacks_space; /* the prompt's last one is left to the answer's first token */
} sc_encoded_record;

/* Messages do not say where the record is. */
scull_status sc_encode_record(sc_chat *chat, json_t *json, bool is_prompt, sc_encoded_record *out);
/* A preference's prompt, with that answer. */
scull_status sc_encode_preference(sc_chat *chat, json_t *json, sc_side side,
                                  sc_encoded_record *out);

/* Adds the tokens' text, with special tokens and with control characters escaped. `open` and
 * `close` go around each run of those that are learnt. */
scull_status sc_add_marked_text(scull_tokenizer *tokenizer, const uint32_t *tokens, int64_t count,
                                const char *open, const char *close, sc_text *text);
/* Tells the user how one prompt and its completion are laid out. */
scull_status sc_chat_notice(sc_chat *chat);

#endif
