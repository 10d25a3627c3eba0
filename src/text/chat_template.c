#include "text/chat_template.h"

#include "base/shape.h"
#include "formats/json.h"
#include "text/conversation.h"

struct sc_chat_template {
    sc_region region, scratch; /* the second lasts for one record */
    json_t *description;
    scull_tokenizer *tokenizer;
    sc_chat_format usual, for_tools; /* each has a `jinja` once it is prepared */
    int64_t eos;
    sc_opening opening;
    sc_turn_end turn_end;
};

static const json_t *source_named(const sc_chat_template *t, const char *name) {
    return json_object_get(json_object_get(t->description, "templates"), name);
}

static scull_status prepare(sc_chat_template *t, sc_chat_format *format, const json_t *source) {
    const char *text = json_string_value(source);
    const json_t *date = json_object_get(t->description, "date");
    if (!text)
        return sc_fail(t->region.host, SCULL_ERR_DATA, "a stored chat template is not a string");
    sc_chat_format f = {.special_tokens = json_object_get(t->description, "special_tokens"),
                        .today = {(int)json_integer_value(json_array_get(date, 0)),
                                  (int)json_integer_value(json_array_get(date, 1)),
                                  (int)json_integer_value(json_array_get(date, 2))},
                        .knows_developer =
                            strstr(text, "'developer'") || strstr(text, "\"developer\"")};
    bool is_for_tools = format == &t->for_tools;
    SC_TRY(sc_jinja_compile(&t->region,
                            is_for_tools ? "the chat template for tools" : "the chat template",
                            text, (int64_t)json_string_length(source), &f.jinja));
    SC_TRY(sc_chat_format_study(&f, &t->region, is_for_tools));
    *format = f;
    return SCULL_OK;
}

static scull_status find_turn_end(sc_chat_template *t) {
    sc_string closing = t->usual.last_closing;
    while (closing.size && sc_is_blank(*closing.at)) closing = sc_part_of(closing, 1, closing.size);
    t->turn_end.token = -1;
    if (!closing.size) return SCULL_OK;
    sc_encoding e;
    SC_TRY(sc_encode_spans(t->tokenizer, closing.at, closing.size, NULL, 0, &e));
    if (e.count == 1 || (e.count && sc_token_is_special(t->tokenizer, e.ids[e.count - 1])))
        t->turn_end.token = e.ids[e.count - 1];
    else
        t->turn_end.text = sc_region_format(&t->region, "%.*s", (int)closing.size, closing.at);
    return t->turn_end.text ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_find_opening(scull_tokenizer *tokenizer, sc_opening *opening) {
    const int64_t *ids;
    int64_t count;
    SC_TRY(scull_encode(tokenizer, "", 0, NULL, &ids, &count));
    int64_t around = count < SC_MOST_OPENING_IDS ? count : SC_MOST_OPENING_IDS, before = 0;
    for (int64_t i = 0; i < around; i++) opening->ids[i] = ids[i];
    if (around) SC_TRY(scull_encode(tokenizer, "a", 1, NULL, &ids, &count));
    while (before < around && before < count && ids[before] == opening->ids[before]) before++;
    opening->count = before;
    return SCULL_OK;
}

scull_status sc_chat_template_open(const scull_host *host, json_t *description,
                                   scull_tokenizer *tokenizer, int64_t eos,
                                   sc_chat_template **template) {
    sc_chat_template *t = sc_alloc(host, 1, sizeof *t);
    *template = NULL;
    if (!t) return SCULL_ERR_MEMORY;
    const json_t *name =
        json_object_get(json_object_get(description, "special_tokens"), "eos_token");
    if (eos < 0 && json_is_string(name)) eos = scull_token_id(tokenizer, json_string_value(name));
    *t = (sc_chat_template){{.host = host}, {.host = host}, json_incref(description),
                            tokenizer,      .eos = eos,     .turn_end = {eos, ""}};
    scull_status status = sc_find_opening(tokenizer, &t->opening);
    if (!status && source_named(t, "default"))
        status = prepare(t, &t->usual, source_named(t, "default"));
    if (!status && t->usual.jinja) status = find_turn_end(t);
    if (status)
        sc_chat_template_free(t);
    else
        *template = t;
    return status;
}

void sc_chat_template_free(sc_chat_template *t) {
    if (!t) return;
    json_decref(t->description);
    sc_region_free(&t->scratch);
    sc_region_free(&t->region);
    sc_free(t->region.host, t);
}

bool sc_chat_has_template(const sc_chat_template *t) {
    return json_object_size(json_object_get(t->description, "templates"));
}

bool sc_chat_has_plain_pairs(const sc_chat_template *t) {
    return !sc_chat_has_template(t) ||
           json_is_true(json_object_get(t->description, SC_PLAIN_PAIRS));
}

bool sc_chat_wants_parts(const sc_chat_template *t) { return t->usual.wants_parts; }

sc_turn_end sc_chat_turn_end(const sc_chat_template *t) { return t->turn_end; }

/* A text, or a prompt and its completion, as one text between the opening ids and EOS. Neither is
 * added where the text spells it. Tokens that reach past `unlearnt` are learnt. */
static scull_status encode_plain(sc_chat_template *t, const json_t *unlearnt, const json_t *learnt,
                                 sc_chat_tokens *out) {
    size_t start = json_string_length(unlearnt), size = start + json_string_length(learnt);
    if (learnt && t->eos < 0)
        return sc_fail(t->region.host, SCULL_ERR_USAGE,
                       "the model names no EOS token to end a text with");
    char *text = sc_region_alloc(&t->scratch, size + 1, 1);
    if (!text) return SCULL_ERR_MEMORY;
    if (unlearnt) memcpy(text, json_string_value(unlearnt), start);
    if (learnt) memcpy(text + start, json_string_value(learnt), size - start);
    sc_encoding e = {0}; /* a book needs no spans, which would take much memory */
    SC_TRY(
        start ? sc_encode_spans(t->tokenizer, text, (int64_t)size, NULL, 0, &e)
              : scull_encode(t->tokenizer, text, size,
                             &(scull_encode_options){sizeof(scull_encode_options), .is_bare = true},
                             &e.ids, &e.count));
    uint32_t *tokens =
        sc_region_alloc(&t->scratch, (size_t)(t->opening.count + e.count + 1), sizeof *tokens);
    if (!tokens) return SCULL_ERR_MEMORY;
    int64_t spelt = 0;
    while (spelt < t->opening.count && spelt < e.count && e.ids[spelt] == t->opening.ids[spelt])
        spelt++;
    int64_t count = t->opening.count;
    for (int64_t i = 0; i < count; i++) tokens[i] = (uint32_t)t->opening.ids[i];
    for (int64_t i = spelt; i < e.count; i++)
        tokens[count++] =
            (uint32_t)e.ids[i] | (!start || e.spans[i].end > (int64_t)start ? SC_COUNTED_TOKEN : 0);
    uint32_t end = (uint32_t)t->eos | SC_COUNTED_TOKEN;
    if (learnt && (!count || tokens[count - 1] != end)) tokens[count++] = end;
    *out = (sc_chat_tokens){tokens, .count = count};
    return SCULL_OK;
}

/* Those who write an assistant's or a system's words may spell special tokens on purpose. All else
 * that comes from the data stays text. */
static bool stays_text(const sc_conversation *c, sc_jinja_run run) {
    if (sc_message_of(run) < 0) return run.origin;
    const json_t *message = json_array_get(c->messages, (size_t)sc_message_of(run));
    return sc_field_of(run) > SC_REASONING || sc_message_has_role(message, "user") ||
           sc_message_has_role(message, "tool");
}

/* With tags, any overlap counts, as in Transformers. Without, a header's token that only takes in
 * the spaces at the answer's start does not. */
static bool is_learnt_token(const char *text, const bool *is_learnt, sc_span token, bool has_tags) {
    bool has_header = false, has_space = false;
    for (int64_t i = token.start; i < token.end; i++) {
        if (is_learnt[i] && (has_tags || !sc_is_blank(text[i]))) return true;
        has_space |= is_learnt[i];
        has_header |= !is_learnt[i] && !sc_is_blank(text[i]);
    }
    return has_space && !has_header;
}

/* How much of the text before `end` comes from the record. */
static int64_t bytes_of_record(const sc_jinja_output *o, int64_t end) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < o->run_count && o->runs[i].end <= end; i++)
        if (o->runs[i].origin) bytes += o->runs[i].end - sc_run_start(o, i);
    return bytes;
}

/* In place of add_generation_prompt, for a template that ignores it: all that precedes an answer in
 * training. A last space is left to the answer if it is learnt, or if a word's token takes it in.
 */
static scull_status add_header(sc_chat_template *t, const sc_conversation *c,
                               sc_jinja_output *prompt, bool *lacks_space) {
    sc_jinja_output o;
    int64_t start;
    scull_status status = sc_find_next_answer(c, &o, &start);
    if (status) return status == SCULL_ERR_MEMORY ? status : SCULL_OK; /* it can only ask */
    /* Mistral's templates show a system message only where the user's is the last. */
    if (bytes_of_record(&o, start) < bytes_of_record(prompt, prompt->size)) return SCULL_OK;
    int64_t run = 0;
    while (o.runs[run].end < start) run++;
    if (start && o.text[start - 1] == ' ') {
        sc_encoding e;
        SC_TRY(sc_encode_spans(t->tokenizer, "a word", 6, NULL, 0, &e));
        bool stands_alone = false;
        for (int64_t i = 0; i < e.count; i++) stands_alone |= e.spans[i].end == 2;
        *lacks_space = o.runs[run].is_generation || !stands_alone;
    }
    *prompt = (sc_jinja_output){o.text, start - *lacks_space, o.runs, run + 1};
    return SCULL_OK;
}

static scull_status encode_chat(sc_chat_template *t, sc_conversation *c, const sc_record *record,
                                bool is_prompt, sc_chat_tokens *out) {
    sc_jinja_output o;
    SC_TRY(sc_conversation_open(c, record, is_prompt, &o));
    bool lacks_space = false;
    if (is_prompt && !c->format->has_prompt) SC_TRY(add_header(t, c, &o, &lacks_space));
    bool *is_learnt = sc_region_alloc(&t->scratch, (size_t)o.size, sizeof *is_learnt);
    sc_span *plain = sc_region_alloc(&t->scratch, (size_t)o.run_count, sizeof *plain);
    if (!is_learnt || !plain) return SCULL_ERR_MEMORY;
    if (!is_prompt) SC_TRY(sc_mark_learnt_bytes(c, &o, is_learnt));
    int64_t plain_count = 0;
    for (int64_t i = 0; i < o.run_count; i++)
        if (stays_text(c, o.runs[i]))
            plain[plain_count++] = (sc_span){sc_run_start(&o, i), sc_min(o.runs[i].end, o.size)};
    sc_encoding e;
    SC_TRY(sc_encode_spans(t->tokenizer, o.text, o.size, plain, plain_count, &e));
    uint32_t *tokens = sc_region_alloc(&t->scratch, (size_t)e.count, sizeof *tokens);
    if (!tokens) return SCULL_ERR_MEMORY;
    bool has_tags = sc_jinja_has_generation_tags(c->format->jinja), learns = false;
    for (int64_t i = 0; i < e.count; i++) {
        bool is_counted = is_learnt_token(o.text, is_learnt, e.spans[i], has_tags);
        tokens[i] = (uint32_t)e.ids[i] | (is_counted ? SC_COUNTED_TOKEN : 0);
        learns |= is_counted;
    }
    *out = (sc_chat_tokens){tokens, e.count, lacks_space};
    if (learns || is_prompt) return SCULL_OK;
    return sc_fail(t->region.host, SCULL_ERR_DATA,
                   "the chat template leaves nothing of it to learn; remove it");
}

static const json_t *content_of(const sc_record *record, size_t message) {
    return json_object_get(json_array_get(record->messages, message), "content");
}

static scull_status encode(sc_chat_template *t, const sc_record *record, bool is_prompt,
                           sc_chat_tokens *out) {
    sc_region_free(&t->scratch);
    if (record->kind == SC_TEXT_RECORD)
        return encode_plain(t, is_prompt ? record->text : NULL, is_prompt ? NULL : record->text,
                            out);
    if (record->kind == SC_PAIR_RECORD && sc_chat_has_plain_pairs(t))
        return encode_plain(t, content_of(record, 0), is_prompt ? NULL : content_of(record, 1),
                            out);
    const json_t *for_tools = record->tools ? source_named(t, "tool_use") : NULL;
    if (for_tools && !t->for_tools.jinja) SC_TRY(prepare(t, &t->for_tools, for_tools));
    sc_conversation c = {for_tools ? &t->for_tools : &t->usual, .region = &t->scratch};
    if (!c.format->jinja)
        return sc_fail(
            t->region.host, SCULL_ERR_USAGE,
            "it is a chat, but the model has no %schat template; give one with --template",
            sc_chat_has_template(t) ? "default " : "");
    scull_status status = encode_chat(t, &c, record, is_prompt, out);
    sc_conversation_close(&c);
    return status;
}

scull_status sc_chat_encode(sc_chat_template *t, const sc_record *record, sc_chat_tokens *out) {
    return encode(t, record, false, out);
}

scull_status sc_chat_encode_prompt(sc_chat_template *t, const sc_record *record,
                                   sc_chat_tokens *out) {
    return encode(t, record, true, out);
}
