/* conversation.h: messages rendered by one template, and where each of them lies in the text.
 * This is for chat_template.c alone. */
#ifndef SC_CONVERSATION_H
#define SC_CONVERSATION_H

#include "text/jinja/jinja.h"
#include "text/records.h"
#include "text/tokenizer/tokenizer.h"

enum { SC_MOST_MESSAGES = 1 << 16, SC_MOST_TOOL_CALLS = 4000 /* in one message */ };

/* A template, and what rendering a short chat has shown of its ways. */
typedef struct sc_chat_format {
    const sc_jinja *jinja;
    const json_t *special_tokens;
    sc_date today;
    bool knows_developer;      /* else that role is "system" */
    bool wants_parts;          /* it reads a content only as a list of parts */
    bool has_prompt;           /* add_generation_prompt adds something */
    sc_string last_closing;    /* what ends an assistant's turn that is the last message */
    sc_string closing;         /* and one that is not */
    sc_string after_last_turn; /* such as a line end, or Phi-3's EOS */
} sc_chat_format;

typedef struct sc_conversation {
    const sc_chat_format *format;
    sc_region *region; /* for its renderings */
    json_t *messages;  /* in the form that the template takes; its own reference */
    const json_t *tools, *variables;
} sc_conversation;

/* An origin holds a message's index and one of these. Roles count as the template's own text, since
 * some templates build their markers from them. */
enum { SC_CONTENT, SC_REASONING, SC_OTHER_FIELD, SC_FIRST_CALL, SC_FIELDS = 4096 };
/* -1 for the template's text, the tools and other variables. */
static inline int64_t sc_message_of(sc_jinja_run run) {
    return (int64_t)(run.origin / SC_FIELDS) - 1;
}
static inline int sc_field_of(sc_jinja_run run) { return (int)(run.origin % SC_FIELDS); }
static inline int64_t sc_run_start(const sc_jinja_output *o, int64_t run) {
    return run ? o->runs[run - 1].end : 0;
}

/* conversation.c. Opening renders the whole record, and refuses if that drops a part of it. The
 * conversation starts with its format and region, and must be closed whatever failed. */
scull_status sc_conversation_open(sc_conversation *c, const sc_record *record, bool adds_prompt,
                                  sc_jinja_output *whole);
void sc_conversation_close(sc_conversation *c);
/* The first `count` messages. */
scull_status sc_conversation_render(const sc_conversation *c, int64_t count, bool adds_prompt,
                                    sc_jinja_output *output);
/* A copy in which that message is one plain word, with no tool calls or reasoning. */
scull_status sc_conversation_simplify(const sc_conversation *c, int64_t message,
                                      sc_conversation *copy);

/* turns.c. Studying fills in the format from `wants_parts` on, in the region. */
scull_status sc_chat_format_study(sc_chat_format *format, sc_region *region, bool needs_tools);
/* is_learnt: [whole->size], all false before. */
scull_status sc_mark_learnt_bytes(const sc_conversation *c, const sc_jinja_output *whole,
                                  bool *is_learnt);
/* Renders the chat with one more message, a plain answer, and finds where its header ends. */
scull_status sc_find_next_answer(const sc_conversation *c, sc_jinja_output *whole, int64_t *start);

static inline bool sc_is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

#endif
