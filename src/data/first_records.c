#include "data/first_records.h"

#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <string.h>

/* It keeps its first error. */
typedef struct dialogue {
    sc_chat *chat;   /* which has the tokens */
    sc_text pending; /* what is still to be encoded, after them */
    int64_t count;
    bool has_turns;
    scull_status status;
} dialogue;

static void add_token(dialogue *d, uint32_t token) {
    if (!d->status && !sc_reserve(d->pending.host, &d->chat->tokens, &d->chat->capacity,
                                  d->count + 1, sizeof *d->chat->tokens))
        d->status = SCULL_ERR_MEMORY;
    if (!d->status) d->chat->tokens[d->count++] = token;
}

/* The tokenizer's own opening tokens come once, and not before ChatML's. */
static void encode(dialogue *d, const char *text, int64_t bytes, uint32_t mark) {
    scull_encode_options options = {sizeof options,
                                    .is_bare = d->count || d->chat->format.is_chatml};
    const int64_t *ids = NULL;
    int64_t count = 0;
    if (!d->status && !text) d->status = SCULL_ERR_MEMORY;
    if (!d->status)
        d->status = scull_encode(d->chat->tokenizer, text, (size_t)bytes, &options, &ids, &count);
    for (int64_t i = 0; i < count && !d->status; i++) add_token(d, (uint32_t)ids[i] | mark);
}

/* Encodes the pending text but for its last `kept` bytes, which stay pending. */
static void flush(dialogue *d, int64_t kept, uint32_t mark) {
    sc_text *text = &d->pending;
    encode(d, sc_text_chars(text), text->length - kept, mark);
    if (!text->length || d->status) return;
    memmove(text->chars, text->chars + text->length - kept, (size_t)kept + 1);
    text->length = kept;
}

static void lay_out(dialogue *d, const char *role, const char *content) {
    const sc_chat *chat = d->chat;
    if (chat->format.is_chatml)
        sc_text_add(&d->pending, SC_CHATML_START "%s\n%s" SC_CHATML_END "\n", role, content);
    else if (!strcmp(role, "system"))
        sc_text_add(&d->pending, "%s\n\n", content);
    else
        sc_text_add(&d->pending, "%s%s%s", chat->format.before, content, chat->format.between);
}

static void start_turn(dialogue *d, const char *role) {
    if (!d->has_turns && d->chat->system && strcmp(role, "system") != 0)
        lay_out(d, "system", d->chat->system);
    d->has_turns = true;
    if (d->chat->format.is_chatml && !strcmp(role, "assistant"))
        sc_text_add(&d->pending, SC_CHATML_START "assistant\n");
}

/* A last space goes with the answer, since a word's token begins with the space before it. With no
 * prompt at all, the answer follows an end token, as each new text does. */
static void ask(dialogue *d) {
    start_turn(d, "assistant");
    const sc_text *text = &d->pending;
    flush(d, text->length && text->chars[text->length - 1] == ' ', 0);
    if (!d->count) add_token(d, (uint32_t)d->chat->end);
}

static void add_turn(dialogue *d, const char *role, const char *content) {
    if (strcmp(role, "assistant") != 0) {
        start_turn(d, role);
        lay_out(d, role, content);
        return;
    }
    ask(d);
    if (*content == ' ' && d->pending.length) content++; /* one space is enough */
    sc_text_add(&d->pending, "%s", content);
    flush(d, 0, SC_COUNTED_TOKEN);
    add_token(d, (uint32_t)d->chat->end | SC_COUNTED_TOKEN);
    if (d->chat->format.is_chatml) sc_text_add(&d->pending, "\n");
}

static void add_text(dialogue *d, const char *text, int64_t bytes) {
    encode(d, text, bytes, SC_COUNTED_TOKEN);
    add_token(d, (uint32_t)d->chat->end | SC_COUNTED_TOKEN);
}

/* A key or a role, without capitals or spaces. Only ASCII's matter, whatever the locale. */
static sc_entry plain(const char *word) {
    sc_entry out = {""};
    for (char *to = out.chars; *word && to < out.chars + sizeof out.chars - 1; word++)
        if (*word != ' ') *to++ = sc_ascii_lower(*word);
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
static scull_status add_content(dialogue *d, const char *role, json_t *content, const char *key) {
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
    add_turn(d, role, *digits ? digits : json_string_value(content));
    return d->status;
}

static scull_status add_messages(dialogue *d, json_t *messages) {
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
        SC_TRY(add_content(d, role.chars, member(message, "content"), "content"));
    }
    return SCULL_OK;
}

static scull_status add_side(dialogue *d, json_t *record, const char *key, const char *role) {
    json_t *side = member(record, key);
    return json_is_array(side) ? add_messages(d, side) : add_content(d, role, side, key);
}

static bool has_pair(json_t *record) {
    return member(record, "prompt") || member(record, "completion");
}

static scull_status add_record(dialogue *d, json_t *record) {
    json_t *messages = member(record, "messages"), *text = member(record, "text");
    if (json_is_array(messages)) {
        SC_TRY(add_messages(d, messages));
    } else if (has_pair(record)) {
        if (member(record, "system")) SC_TRY(add_side(d, record, "system", "system"));
        SC_TRY(add_side(d, record, "prompt", "user"));
        SC_TRY(add_side(d, record, "completion", "assistant"));
    } else if (json_is_string(text)) {
        add_text(d, json_string_value(text), (int64_t)json_string_length(text));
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

scull_status sc_encode_by_first_rules(sc_chat *chat, json_t *record, sc_encoded_record *out) {
    dialogue d = {chat, .pending.host = chat->region.host};
    scull_status status = add_record(&d, record);
    sc_text_clear(&d.pending);
    *out = (sc_encoded_record){d.has_turns ? SC_CHAT_RECORD : SC_TEXT_RECORD, chat->tokens,
                               .count = d.count};
    return status;
}
