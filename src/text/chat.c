#include "text/chat.h"

#include "formats/json.h"
#include "formats/quote.h"
#include "text/tokenizer/tokenizer.h"

#include <string.h>

#define PROMPT "{prompt}"
#define COMPLETION "{completion}"

/* ---- Formats ---- */

char *sc_unescaped(sc_region *region, const char *text) {
    char *copy = sc_region_alloc(region, strlen(text) + 1, 1);
    for (char *to = copy; copy && *text; text++) {
        bool is_escape = text[0] == '\\' && text[1] && strchr("nt\\", text[1]);
        text += is_escape;
        *to++ = (char)(!is_escape ? *text : *text == 'n' ? '\n' : *text == 't' ? '\t' : '\\');
    }
    return copy;
}

scull_status sc_parse_prompt_format(sc_region *region, const char *text, sc_prompt_format *format) {
    *format = (sc_prompt_format){!strcmp(text, "chatml"), !strcmp(text, "none"), "", ""};
    if (format->is_chatml || format->is_none) return SCULL_OK;
    char *whole = sc_unescaped(region, text);
    if (!whole) return SCULL_ERR_MEMORY;
    char *prompt = strstr(whole, PROMPT), *completion = strstr(whole, COMPLETION);
    if (!prompt || !completion || strstr(prompt + 1, PROMPT) || completion[strlen(COMPLETION)])
        return sc_fail(
            region->host, SCULL_ERR_USAGE,
            "--template is '%s', but must be a FILE.jinja, chatml, none, or a text that has " PROMPT
            " once and ends with " COMPLETION,
            sc_printable_of(text).chars);
    *prompt = *completion = 0;
    format->before = whole;
    format->between = prompt + strlen(PROMPT);
    return SCULL_OK;
}

static bool ends_in_space(const char *text, size_t length) {
    return length && text[length - 1] == ' ';
}

/* As a string of the template's, so that none of it is taken for a tag. llama.cpp knows few
 * escapes. */
static void add_string(sc_text *source, const char *text, size_t length) {
    sc_text_add(source, "'");
    for (size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c == '\n' || c == '\r')
            sc_text_add(source, c == '\n' ? "\\n" : "\\r");
        else
            sc_text_add(source, c == '\'' || c == '\\' ? "\\%c" : "%c", c);
    }
    sc_text_add(source, "'");
}

static void add_literal(sc_text *source, const char *text, size_t length) {
    sc_text_add(source, "{{ ");
    add_string(source, text, length);
    sc_text_add(source, " }}");
}

static scull_status text_of(sc_chat *chat, const int64_t *ids, int64_t count, const char **text) {
    scull_decode_options options = {sizeof options, .keeps_specials = true};
    SC_TRY(scull_decode(chat->tokenizer, ids, count, &options, text, NULL));
    return (*text = sc_region_format(&chat->region, "%s", *text)) ? SCULL_OK : SCULL_ERR_MEMORY;
}

#define IF_ROLE(role) "if m.role == '" role "' %%}"

static void write_chatml(sc_text *source, const char *end) {
    sc_text_add(source, "{%% for m in messages %%}{{ '" SC_CHATML_START "' + m.role + '\\n' }}"
                        "{%% " IF_ROLE("assistant") "{%% generation %%}{{ m.content }}");
    add_literal(source, end, strlen(end));
    sc_text_add(source, "{%% endgeneration %%}{%% else %%}{{ m.content }}" SC_CHATML_END
                        "{%% endif %%}{{ '\\n' }}{%% endfor %%}{%% if add_generation_prompt %%}"
                        "{{ '" SC_CHATML_START "assistant\\n' }}{%% endif %%}");
}

/* A last space goes with the answer, since a word's token begins with the space before it. */
static void write_format(sc_text *source, sc_prompt_format format, const char *opening,
                         const char *end) {
    bool has_space = ends_in_space(format.between, strlen(format.between));
    if (strncmp(format.before, opening, strlen(opening)) != 0)
        add_literal(source, opening, strlen(opening));
    sc_text_add(source,
                "{%% for m in messages %%}{%% " IF_ROLE(
                    "system") "{{ m.content + '\\n\\n' }}"
                              "{%% el" IF_ROLE("assistant") "{%% generation %%}%s{{ m.content }}",
                has_space ? "{{ '' if m.content.startswith(' ') else ' ' }}" : "");
    add_literal(source, end, strlen(end));
    sc_text_add(source, "{%% endgeneration %%}{%% else %%}");
    add_literal(source, format.before, strlen(format.before));
    sc_text_add(source, "{{ m.content }}");
    add_literal(source, format.between, strlen(format.between) - has_space);
    sc_text_add(source, "{%% endif %%}{%% endfor %%}");
}

scull_status sc_describe_prompt_format(sc_chat *chat, json_t *description) {
    const scull_host *host = chat->region.host;
    const char *opening_text, *end;
    sc_opening opening;
    SC_TRY(sc_find_opening(chat->tokenizer, &opening));
    SC_TRY(text_of(chat, opening.ids, opening.count, &opening_text));
    SC_TRY(text_of(chat, &chat->end, 1, &end));
    sc_text source = {.host = host};
    if (chat->format.is_chatml)
        write_chatml(&source, end);
    else
        write_format(&source, chat->format, opening_text, end);
    scull_status status =
        sc_text_chars(&source)
            ? sc_chat_describe_other(host, description, source.chars, (sc_date){0})
            : SCULL_ERR_MEMORY;
    sc_text_clear(&source);
    SC_TRY(status);
    return json_object_set_new(description, SC_PLAIN_PAIRS, json_boolean(chat->format.is_none))
               ? sc_json_out_of_memory(host)
               : SCULL_OK;
}

/* As add_system_message. The line's end is dropped, and leaves the template at a line's start. */
static json_t *with_system_message(const sc_chat *chat, const char *template) {
    bool in_parts = sc_chat_wants_parts(chat->template);
    sc_text source = {.host = chat->region.host};
    sc_text_add(&source,
                "{%% if not messages or messages[0]['role'] not in ['system', 'developer'] %%}"
                "{%% set messages = [{'role': 'system', 'content': %s",
                in_parts ? "[{'type': 'text', 'text': " : "");
    add_string(&source, chat->system, strlen(chat->system));
    sc_text_add(&source, "%s}] + messages %%}{%% endif %%}\n%s", in_parts ? "}]" : "",
                template ? template : "");
    json_t *json = json_string(sc_text_chars(&source));
    sc_text_clear(&source);
    return json;
}

scull_status sc_describe_for_export(const sc_chat *chat, json_t *description, json_t **exported) {
    json_t *templates = json_object(), *source;
    const char *name;
    *exported = json_object();
    bool failed = json_object_update(*exported, description);
    json_object_foreach(json_object_get(description, "templates"), name, source) {
        failed |=
            json_object_set_new(templates, name,
                                chat->system ? with_system_message(chat, json_string_value(source))
                                             : json_incref(source)) != 0;
    }
    failed |= json_object_set_new(*exported, "templates", templates) != 0;
    if (!failed) return SCULL_OK;
    json_decref(*exported);
    return sc_json_out_of_memory(chat->region.host);
}

scull_status sc_chat_open(sc_chat *chat, json_t *description) {
    return sc_chat_template_open(chat->region.host, description, chat->tokenizer, chat->end,
                                 &chat->template);
}

void sc_chat_close(sc_chat *chat) {
    sc_chat_template_free(chat->template);
    scull_tokenizer_free(chat->tokenizer);
    sc_free(chat->region.host, chat->tokens);
    sc_region_free(&chat->region);
}

/* ---- Records ---- */

static scull_status add_system_message(const sc_chat *chat, sc_record *record) {
    const json_t *first = json_array_get(record->messages, 0);
    if (!chat->system || record->kind == SC_TEXT_RECORD || sc_message_has_role(first, "system") ||
        sc_message_has_role(first, "developer"))
        return SCULL_OK;
    record->kind = SC_CHAT_RECORD;
    return json_array_insert_new(record->messages, 0,
                                 json_pack("{s:s, s:s}", "role", "system", "content", chat->system))
               ? sc_json_out_of_memory(chat->region.host)
               : SCULL_OK;
}

/* The text is the same, but the model learns to write that space, and so is asked without it. */
static scull_status move_last_space(const scull_host *host, sc_record *record, bool *has_moved) {
    json_t *prompt = json_array_get(record->messages, 0),
           *answer = json_array_get(record->messages, 1);
    const json_t *asked = json_object_get(prompt, "content"),
                 *answered = json_object_get(answer, "content");
    size_t length = json_string_length(asked);
    *has_moved = ends_in_space(json_string_value(asked), length);
    if (!*has_moved) return SCULL_OK;
    if (json_object_set_new(prompt, "content",
                            json_stringn(json_string_value(asked), length - 1)) ||
        (answer && json_object_set_new(answer, "content",
                                       json_pack("s+%", " ", json_string_value(answered),
                                                 json_string_length(answered)))))
        return sc_json_out_of_memory(host);
    return SCULL_OK;
}

/* With nothing before it, an answer follows an end token, as each new text does. */
static scull_status follow_end_token(sc_chat *chat, sc_encoded_record *out) {
    if (!sc_reserve(chat->region.host, &chat->tokens, &chat->capacity, out->count + 1,
                    sizeof *chat->tokens))
        return SCULL_ERR_MEMORY;
    chat->tokens[0] = (uint32_t)chat->end;
    if (out->count) memcpy(chat->tokens + 1, out->tokens, (size_t)out->count * sizeof *out->tokens);
    out->tokens = chat->tokens;
    out->count++;
    return SCULL_OK;
}

static scull_status encode(sc_chat *chat, sc_record *record, bool is_prompt,
                           sc_encoded_record *out) {
    const char *between = chat->format.before ? chat->format.between : "";
    SC_TRY(add_system_message(chat, record));
    bool is_plain_pair = record->kind == SC_PAIR_RECORD && sc_chat_has_plain_pairs(chat->template);
    *out = (sc_encoded_record){record->kind,
                               .is_plain = is_plain_pair || record->kind == SC_TEXT_RECORD};
    out->lacks_space = !out->is_plain && ends_in_space(between, strlen(between));
    if (is_plain_pair) SC_TRY(move_last_space(chat->region.host, record, &out->lacks_space));
    sc_chat_tokens encoded;
    SC_TRY((is_prompt ? sc_chat_encode_prompt : sc_chat_encode)(chat->template, record, &encoded));
    out->tokens = encoded.tokens, out->count = encoded.count;
    out->lacks_space |= encoded.lacks_space;
    bool starts_unasked = !out->count || (!is_prompt && record->kind != SC_TEXT_RECORD &&
                                          out->tokens[0] & SC_COUNTED_TOKEN);
    return starts_unasked ? follow_end_token(chat, out) : SCULL_OK;
}

scull_status sc_encode_record(sc_chat *chat, json_t *json, bool is_prompt, sc_encoded_record *out) {
    sc_record record;
    scull_status status = sc_record_read(chat->region.host, json, is_prompt, &record);
    if (!status) status = encode(chat, &record, is_prompt, out);
    sc_record_free(&record);
    return status;
}

scull_status sc_encode_preference(sc_chat *chat, json_t *json, sc_side side,
                                  sc_encoded_record *out) {
    sc_record record;
    scull_status status = sc_preference_read(chat->region.host, json, side, &record);
    if (!status) status = encode(chat, &record, false, out);
    sc_record_free(&record);
    return status;
}

/* ---- Showing ---- */

static scull_status add_pieces(sc_detokenizer *d, const uint32_t *tokens, int64_t count,
                               const char *open, const char *close, sc_text *text) {
    bool is_open = false;
    for (int64_t i = 0; i <= count; i++) {
        const char *piece;
        int64_t bytes;
        SC_TRY(i < count ? sc_detokenizer_add(d, tokens[i] & ~SC_COUNTED_TOKEN, &piece, &bytes)
                         : sc_detokenizer_finish(d, &piece, &bytes));
        bool is_learnt = i < count ? i && tokens[i] >= SC_COUNTED_TOKEN : is_open;
        if (is_learnt != is_open) sc_text_add(text, "%s", is_learnt ? open : close);
        is_open = is_learnt;
        sc_add_harmless_text(text, piece, bytes);
    }
    sc_text_add(text, "%s", is_open ? close : "");
    return text->failed ? SCULL_ERR_MEMORY : SCULL_OK;
}

scull_status sc_add_marked_text(scull_tokenizer *tokenizer, const uint32_t *tokens, int64_t count,
                                const char *open, const char *close, sc_text *text) {
    sc_detokenizer d = sc_detokenizer_of(tokenizer, true);
    scull_status status = add_pieces(&d, tokens, count, open, close, text);
    sc_detokenizer_free(&d);
    return status;
}

static bool ends_with_completion(const sc_text *text) {
    const char *found = strstr(sc_text_chars(text), COMPLETION);
    const char *rest = found ? found + strlen(COMPLETION) : NULL;
    return rest && !rest[strspn(rest, " \t\r\n")];
}

scull_status sc_chat_notice(sc_chat *chat) {
    const scull_host *host = chat->region.host;
    json_t *example = json_pack("{s:s, s:s}", "prompt", PROMPT, "completion", COMPLETION);
    sc_text text = {.host = host}, line = {.host = host};
    sc_encoded_record e = {0};
    scull_status status =
        example ? sc_encode_record(chat, example, false, &e) : sc_json_out_of_memory(host);
    while (!status && e.count && !(e.tokens[e.count - 1] & SC_COUNTED_TOKEN)) e.count--;
    if (!status) status = sc_add_marked_text(chat->tokenizer, e.tokens, e.count, "", "", &text);
    for (int64_t i = 0; !status && i < text.length; i++)
        sc_text_add(&line, text.chars[i] == '\n' ? "\\n" : "%c", text.chars[i]);
    if (!status && line.failed) status = SCULL_ERR_MEMORY;
    if (!status) sc_notice(host, "template %s", sc_text_chars(&line));
    if (!status && ends_with_completion(&text))
        sc_notice(host,
                  "warning: the template ends an answer with nothing that is learnt, so answers "
                  "will not stop by themselves; put {{ eos_token }} after the assistant's "
                  "content");
    json_decref(example);
    sc_text_clear(&text);
    sc_text_clear(&line);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK; /* a template may want more than that */
}
