/* language.h: a language model with a tokenizer: its template, its data and its loss. */
#ifndef SC_LANGUAGE_H
#define SC_LANGUAGE_H

#include "train/session.h"

static inline bool sc_has_tokenizer(const sc_session *s) {
    return s->settings.text[SC_SET_TOKENIZER] || s->schema.has_tokenizer;
}

/* Its settings, for sc_settings_complete. */
const char *sc_language_recipe(const sc_session *s);
/* Takes the stored run's tokenizer and template by default. Its system message and its end token go
 * only with its own template. */
scull_status sc_inherit_language(sc_session *s);
/* For a command that uses a run: a built-in model keeps the table of positions that it was trained
 * with, so --context may be shorter than that, and no longer. */
scull_status sc_keep_positions(sc_session *s);
/* Adds the template, the system message and the end token to an export's metadata. False if there
 * was no memory. */
bool sc_describe_chat(const sc_session *s, json_t *metadata);
/* With no tokenizer, refuses the settings that need one. */
scull_status sc_refuse_language_settings(sc_session *s);
scull_status sc_open_language(sc_session *s); /* the model and the tokenizer */
/* The number of tokens that it takes, if it takes no other; else 0 or less. */
int64_t sc_fixed_length(const sc_session *s);
/* Completes the session's chat, and sets the settings that it decides. With `may_chat` false, the
 * template is by default none. */
scull_status sc_settle_chat(void *session, bool may_chat);
scull_status sc_open_language_data(sc_session *s, sc_dataset *data, sc_data_request *request);
/* The logits, [items, length, vocabulary], once the inputs are fed. */
scull_status sc_language_logits(sc_session *s, scull_graph *g, scull_value **logits);
/* The loss, and as the output each item's number of tokens that were predicted right. */
scull_status sc_build_language(sc_session *s, scull_graph *g, sc_data_use use);

#endif
