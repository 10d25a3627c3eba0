#include "text/chat.h"

#include "formats/quote.h"

#include <string.h>

#define PROMPT "{prompt}"
#define COMPLETION "{completion}"

/* A shell passes \n on as two characters. */
static char *unescaped(sc_region *region, const char *text) {
    char *copy = sc_region_alloc(region, strlen(text) + 1, 1);
    for (char *to = copy; copy && *text; text++) {
        bool is_escape = text[0] == '\\' && text[1] && strchr("nt\\", text[1]);
        text += is_escape;
        *to++ = (char)(!is_escape ? *text : *text == 'n' ? '\n' : *text == 't' ? '\t' : '\\');
    }
    return copy;
}

scull_status sc_chat_set_template(sc_chat *chat, sc_region *region, const char *template) {
    chat->is_chatml = !strcmp(template, "chatml");
    chat->before = chat->between = "";
    if (chat->is_chatml || !strcmp(template, "none")) return SCULL_OK;
    char *format = unescaped(region, template);
    if (!format) return SCULL_ERR_MEMORY;
    char *prompt = strstr(format, PROMPT), *completion = strstr(format, COMPLETION);
    if (!prompt || !completion || strstr(prompt + 1, PROMPT) || completion[strlen(COMPLETION)])
        return sc_fail(region->host, SCULL_ERR_USAGE,
                       "--template is '%s', but must be chatml, none, or a text that has " PROMPT
                       " once and ends with " COMPLETION,
                       sc_printable_of(template).chars);
    *prompt = *completion = 0;
    chat->before = format;
    chat->between = prompt + strlen(PROMPT);
    return SCULL_OK;
}

void sc_dialogue_add_token(sc_dialogue *d, uint32_t token) {
    if (!d->status &&
        !sc_reserve(d->pending.host, &d->tokens, &d->capacity, d->count + 1, sizeof *d->tokens))
        d->status = SCULL_ERR_MEMORY;
    if (!d->status) d->tokens[d->count++] = token;
}

/* The tokenizer's own opening tokens come once, and not before ChatML's. */
static void encode(sc_dialogue *d, const char *text, int64_t bytes, uint32_t mark) {
    scull_encode_options options = {sizeof options, .is_bare = d->count || d->chat->is_chatml};
    const int64_t *ids = NULL;
    int64_t count = 0;
    if (!d->status && !text) d->status = SCULL_ERR_MEMORY;
    if (!d->status)
        d->status = scull_encode(d->chat->tokenizer, text, (size_t)bytes, &options, &ids, &count);
    for (int64_t i = 0; i < count && !d->status; i++)
        sc_dialogue_add_token(d, (uint32_t)ids[i] | mark);
}

/* Encodes the pending text but for its last `kept` bytes, which stay pending. */
static void flush(sc_dialogue *d, int64_t kept, uint32_t mark) {
    sc_text *text = &d->pending;
    encode(d, sc_text_chars(text), text->length - kept, mark);
    if (!text->length || d->status) return;
    memmove(text->chars, text->chars + text->length - kept, (size_t)kept + 1);
    text->length = kept;
}

static void lay_out(sc_dialogue *d, const char *role, const char *content) {
    const sc_chat *chat = d->chat;
    if (chat->is_chatml)
        sc_text_add(&d->pending, SC_CHATML_START "%s\n%s" SC_CHATML_END "\n", role, content);
    else if (!strcmp(role, "system"))
        sc_text_add(&d->pending, "%s\n\n", content);
    else
        sc_text_add(&d->pending, "%s%s%s", chat->before, content, chat->between);
}

static void start_turn(sc_dialogue *d, const char *role) {
    if (!d->has_turns && d->chat->system && strcmp(role, "system") != 0)
        lay_out(d, "system", d->chat->system);
    d->has_turns = true;
    if (d->chat->is_chatml && !strcmp(role, "assistant"))
        sc_text_add(&d->pending, SC_CHATML_START "assistant\n");
}

/* A last space goes with the answer, since a word's token begins with the space before it. With no
 * prompt at all, the answer follows an end token, as each new text does. */
void sc_dialogue_ask(sc_dialogue *d) {
    start_turn(d, "assistant");
    const sc_text *text = &d->pending;
    flush(d, text->length && text->chars[text->length - 1] == ' ', 0);
    if (!d->count) sc_dialogue_add_token(d, (uint32_t)d->chat->end);
}

void sc_dialogue_add_turn(sc_dialogue *d, const char *role, const char *content) {
    if (strcmp(role, "assistant") != 0) {
        start_turn(d, role);
        lay_out(d, role, content);
        return;
    }
    sc_dialogue_ask(d);
    if (*content == ' ' && d->pending.length) content++; /* one space is enough */
    sc_text_add(&d->pending, "%s", content);
    flush(d, 0, SC_COUNTED_TOKEN);
    sc_dialogue_add_token(d, (uint32_t)d->chat->end | SC_COUNTED_TOKEN);
    if (d->chat->is_chatml) sc_text_add(&d->pending, "\n");
}

void sc_dialogue_add_text(sc_dialogue *d, const char *text, int64_t bytes) {
    encode(d, text, bytes, SC_COUNTED_TOKEN);
    sc_dialogue_add_token(d, (uint32_t)d->chat->end | SC_COUNTED_TOKEN);
}

void sc_dialogue_clear(sc_dialogue *d) {
    sc_free(d->pending.host, d->tokens);
    sc_text_clear(&d->pending);
    *d = (sc_dialogue){d->chat, .pending = d->pending};
}

scull_status sc_chat_notice(const sc_chat *chat, const scull_host *host) {
    sc_dialogue d = {chat, .pending.host = host};
    sc_text line = {.host = host};
    sc_dialogue_add_turn(&d, "user", PROMPT);
    start_turn(&d, "assistant");
    sc_text_add(&d.pending, COMPLETION "%s", scull_token_name(chat->tokenizer, chat->end));
    for (const char *at = sc_text_chars(&d.pending); at && *at;) {
        bool is_break = *at == '\n';
        sc_character next = sc_next_printable(&at);
        sc_text_add(&line, "%s", is_break ? "\\n" : next.chars);
    }
    bool failed = d.pending.failed || line.failed;
    if (!failed) sc_notice(host, "template %s", line.chars);
    sc_text_clear(&line);
    sc_dialogue_clear(&d);
    return failed ? SCULL_ERR_MEMORY : SCULL_OK;
}
