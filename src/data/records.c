#include "data/records.h"

#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <string.h>

/* A key or a role, without capitals or spaces. Only ASCII's matter, whatever the locale. */
static sc_entry plain(const char *word) {
    sc_entry out = {""};
    for (char *to = out.chars; *word && to < out.chars + sizeof out.chars - 1; word++)
        if (*word != ' ') *to++ = (char)(*word >= 'A' && *word <= 'Z' ? *word + 'a' - 'A' : *word);
    return out;
}

/* NULL where it is missing or null. */
static json_t *member(json_t *object, const char *name) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!json_is_null(value) && !strcmp(plain(key).chars, name)) return value;
    }
    return NULL;
}

/* Text, or a whole number, which a spreadsheet's export leaves without quotes. */
static scull_status add_turn(sc_dialogue *d, const char *role, json_t *content, const char *key) {
    char digits[32] = "";
    /* Chat services keep a text as the one part of a list. */
    json_t *part = json_array_size(content) == 1 ? json_array_get(content, 0) : NULL;
    if (member(part, "text")) content = member(part, "text");
    if (json_is_integer(content))
        json_dumpb(content, digits, sizeof digits - 1, JSON_ENCODE_ANY);
    else if (!json_is_string(content))
        return sc_fail(d->pending.host, SCULL_ERR_DATA,
                       "its \"%s\" is %s, but must be text in quotes", key,
                       content ? "of another kind" : "missing or null");
    sc_dialogue_add_turn(d, role, *digits ? digits : json_string_value(content));
    return d->status;
}

static scull_status add_messages(sc_dialogue *d, json_t *messages) {
    size_t index;
    json_t *message;
    json_array_foreach(messages, index, message) {
        const char *given = json_string_value(member(message, "role"));
        sc_entry role = plain(given ? given : "");
        if (sc_index_in("system|user|assistant|tool", role.chars) < 0)
            return sc_fail(d->pending.host, SCULL_ERR_DATA,
                           "the \"role\" of message %zu is '%s', but must be system, user, "
                           "assistant or tool",
                           index + 1, sc_printable_of(given ? given : "").chars);
        SC_TRY(add_turn(d, role.chars, member(message, "content"), "content"));
    }
    return SCULL_OK;
}

static scull_status add_side(sc_dialogue *d, json_t *record, const char *key, const char *role) {
    json_t *side = member(record, key);
    return json_is_array(side) ? add_messages(d, side) : add_turn(d, role, side, key);
}

static bool has_pair(json_t *record) {
    return member(record, "prompt") || member(record, "completion");
}

bool sc_is_chat(json_t *record) {
    return json_is_array(member(record, "messages")) || has_pair(record);
}

scull_status sc_add_record(sc_dialogue *d, json_t *record) {
    json_t *messages = member(record, "messages"), *text = member(record, "text");
    if (json_is_array(messages)) {
        SC_TRY(add_messages(d, messages));
    } else if (has_pair(record)) {
        if (member(record, "system")) SC_TRY(add_side(d, record, "system", "system"));
        SC_TRY(add_side(d, record, "prompt", "user"));
        SC_TRY(add_side(d, record, "completion", "assistant"));
    } else if (json_is_string(text)) {
        sc_dialogue_add_text(d, json_string_value(text), (int64_t)json_string_length(text));
        return d->status;
    } else {
        const char *first = json_object_iter_key(json_object_iter(record));
        return sc_fail(d->pending.host, SCULL_ERR_DATA,
                       "it %s%s%s, but must be an object with \"prompt\" and \"completion\", a "
                       "list of \"messages\", or a \"text\"",
                       first ? "has keys such as '" : "has no keys",
                       sc_printable_of(first ? first : "").chars, first ? "'" : "");
    }
    if (d->count) return SCULL_OK;
    return sc_fail(d->pending.host, SCULL_ERR_DATA,
                   "it has no message of the assistant's, so nothing to learn; remove it");
}
