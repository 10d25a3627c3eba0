/* chat.h: turns of a conversation as tokens, by a template. Training and generation share it, so a
 * model is asked just as it was taught. */
#ifndef SC_CHAT_H
#define SC_CHAT_H

#include "base/region.h"
#include "base/text.h"

#define SC_CHATML_START "<|im_start|>"
#define SC_CHATML_END "<|im_end|>"
#define SC_COUNTED_TOKEN 0x80000000u /* beside an id: the loss is on this token */

typedef struct sc_chat {
    scull_tokenizer *tokenizer;
    bool is_chatml;
    const char *before, *between; /* otherwise: what precedes a prompt, and what follows it */
    const char *system;           /* for a conversation that has no such turn; or NULL */
    int64_t end;                  /* the token that ends a completion */
} sc_chat;

/* From "chatml", "none" or a format string. The region keeps the format's parts. */
scull_status sc_chat_set_template(sc_chat *chat, sc_region *region, const char *template);

/* One conversation or text. It keeps its first error. Start as {chat, .pending.host = host}. */
typedef struct sc_dialogue {
    const sc_chat *chat;
    sc_text pending; /* what is still to be encoded, after the tokens */
    uint32_t *tokens;
    int64_t count, capacity;
    bool has_turns;
    scull_status status;
} sc_dialogue;

/* The role is "system", "user", "assistant" or another. An assistant's tokens are counted, and end
 * with the end token. Those of other turns are added only once an answer follows. */
void sc_dialogue_add_turn(sc_dialogue *d, const char *role, const char *content);
/* Adds all that comes before an assistant's first token. */
void sc_dialogue_ask(sc_dialogue *d);
/* With no template: all its tokens are counted, and the end token after them. */
void sc_dialogue_add_text(sc_dialogue *d, const char *text, int64_t bytes);
void sc_dialogue_add_token(sc_dialogue *d, uint32_t token);
/* Frees its memory, and leaves it ready for another conversation. */
void sc_dialogue_clear(sc_dialogue *d);

/* Tells the user how one prompt and its completion are laid out. */
scull_status sc_chat_notice(const sc_chat *chat, const scull_host *host);

#endif
