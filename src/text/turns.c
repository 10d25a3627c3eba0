/* turns.c: which bytes of a rendered chat are learnt.
 *
 * Generation tags say so, where a template has them. Otherwise the origins show where an
 * assistant's own text lies, and only the template's text on each side of it is in question:
 *
 *     Hello<|end|>\n<|assistant|>\n<call>{"name": "f"}</call><|end|>\n<|user|>\nThanks
 *          |------ header -------|------------ learnt -------------|
 *
 * The header is what the template puts after the text before it when it asks for that
 * answer. The turn ends with what the template puts after the answer when the chat stops there.
 * Only those ends are compared, so it does no harm that the renderings are not prefixes of one
 * another. */
#include "base/shape.h"
#include "formats/json.h"
#include "text/conversation.h"

static const sc_string nothing = {"", 0};

static sc_string text_of(const sc_jinja_output *o, int64_t start, int64_t end) {
    return (sc_string){o->text + start, end - start};
}

/* The template's own text, back from the start of that run, or on from its end. */
static sc_string gap_before(const sc_jinja_output *o, int64_t run) {
    int64_t first = run;
    while (first > 0 && !o->runs[first - 1].origin) first--;
    return text_of(o, sc_run_start(o, first), sc_run_start(o, run));
}
static sc_string gap_after(const sc_jinja_output *o, int64_t run) {
    int64_t next = run + 1;
    while (next < o->run_count && !o->runs[next].origin) next++;
    return text_of(o, sc_run_start(o, run + 1), sc_run_start(o, next));
}

static bool is_same(sc_string a, sc_string b) { return a.size == b.size && sc_starts_with(a, b); }
static sc_string rest_of(sc_string text, int64_t start) {
    return sc_part_of(text, start, text.size);
}

static int64_t shared_size(sc_string a, sc_string b) {
    int64_t size = 0;
    while (size < a.size && size < b.size && a.at[size] == b.at[size]) size++;
    return size;
}

static sc_string trimmed(sc_string text) {
    while (text.size && sc_is_blank(text.at[text.size - 1])) text.size--;
    return text;
}

static bool is_said_in(sc_jinja_run run, int64_t message) {
    return sc_message_of(run) == message && sc_field_of(run) != SC_OTHER_FIELD;
}

static int64_t first_run(const sc_jinja_output *o, int64_t message) {
    for (int64_t run = 0; run < o->run_count; run++)
        if (is_said_in(o->runs[run], message)) return run;
    return -1;
}

/* ---- A template's ways ---- */

static bool ends_marker(char c) { return c == '>' || c == ']'; }

/* The text up to the end of its next marker or word after `at`. It may be plain to the tokenizer.
 */
static sc_string through_marker(sc_string text, int64_t at) {
    while (at < text.size && sc_is_blank(text.at[at])) at++;
    while (at < text.size && !sc_is_blank(text.at[at]) && !ends_marker(text.at[at++])) continue;
    return sc_part_of(text, 0, at);
}

typedef struct gaps {
    sc_string after_last, after_answer, after_question, after_last_question;
} gaps;

static void choose_closings(sc_chat_format *f, const gaps *g) {
    sc_string closing = trimmed(g->after_last).size ? trimmed(g->after_last) : g->after_last;
    if (!sc_starts_with(g->after_answer, closing)) { /* there is more at the chat's end */
        closing = through_marker(g->after_last, 0);
        for (sc_string more;
             f->has_prompt &&
             (more = through_marker(g->after_last, closing.size)).size > closing.size &&
             sc_starts_with(g->after_answer, more);)
            closing = more;
    }
    for (int64_t end = closing.size; end > 0; end--) { /* what follows its markers divides turns */
        if (!ends_marker(closing.at[end - 1])) continue;
        closing.size = end;
        break;
    }
    f->last_closing = f->closing = closing;
    if (!sc_starts_with(g->after_answer, closing)) {
        sc_string marker = through_marker(g->after_answer, 0);
        bool closes_any_turn = marker.size && ends_marker(marker.at[marker.size - 1]) &&
                               sc_starts_with(g->after_question, marker);
        f->closing = closes_any_turn ? marker : nothing;
        bool always_asks = !f->has_prompt && is_same(g->after_last, g->after_last_question) &&
                           is_same(trimmed(g->after_last), trimmed(g->after_question));
        if (always_asks) f->last_closing = f->closing;
    }
    f->after_last_turn = rest_of(g->after_last, sc_min(f->last_closing.size, g->after_last.size));
}

static sc_string gap_after_message(const sc_jinja_output *o, int64_t message) {
    for (int64_t run = o->run_count - 1; run >= 0; run--)
        if (is_said_in(o->runs[run], message)) return gap_after(o, run);
    return nothing;
}

/* The record is a question and an answer, twice, after `first` other messages. */
static scull_status study(sc_chat_format *f, sc_conversation *c, const sc_record *record,
                          int64_t first) {
    sc_jinja_output whole, asking, not_asking;
    SC_TRY(sc_conversation_open(c, record, false, &whole));
    SC_TRY(sc_conversation_render(c, first + 1, true, &asking));
    SC_TRY(sc_conversation_render(c, first + 1, false, &not_asking));
    f->has_prompt = asking.size != not_asking.size ||
                    memcmp(asking.text, not_asking.text, (size_t)asking.size) != 0;
    choose_closings(
        f, &(gaps){gap_after_message(&whole, first + 3), gap_after_message(&whole, first + 1),
                   gap_after_message(&whole, first), gap_after_message(&not_asking, first)});
    return SCULL_OK;
}

scull_status sc_chat_format_study(sc_chat_format *format, sc_region *region, bool needs_tools) {
    static const char chat[] =
        "[[{\"role\": \"system\", \"content\": \"Rule\"}, {\"role\": \"user\", \"content\": "
        "\"One\"},"
        "{\"role\": \"assistant\", \"content\": \"Two\"}, {\"role\": \"user\", \"content\": "
        "\"Three\"},"
        "{\"role\": \"assistant\", \"content\": \"Four\"}],"
        "[{\"type\": \"function\", \"name\": \"f\", \"function\": {\"name\": \"f\", "
        "\"description\": \"It adds.\","
        "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}]]";
    enum { IN_PARTS = 1, WITH_SYSTEM = 2, WAYS = 4 };
    scull_status status = SCULL_ERR_DATA;
    /* If no way will do, the first comes again, for its message. */
    for (int way = 0; way <= WAYS && status == SCULL_ERR_DATA; way++) {
        json_t *json;
        SC_TRY(sc_json_load(region->host, chat, sizeof chat - 1, 0, NULL, &json));
        sc_record record = {SC_CHAT_RECORD, .messages = json_array_get(json, 0),
                            .tools = needs_tools ? json_array_get(json, 1) : NULL};
        if (!(way & WITH_SYSTEM)) json_array_remove(record.messages, 0);
        format->wants_parts = way & IN_PARTS;
        sc_conversation c = {format, .region = region};
        status = study(format, &c, &record, way & WITH_SYSTEM ? 1 : 0);
        sc_conversation_close(&c);
        json_decref(json);
    }
    return status;
}

/* ---- Without generation tags ---- */

typedef struct search {
    sc_conversation c;
    const sc_jinja_output *whole;
    int64_t count;        /* of messages */
    sc_string known_gap;  /* before the turn that was found last, which most turns repeat */
    int64_t known_header; /* bytes of it */
} search;

static scull_status refuse_turn(const search *s, int64_t message, const char *part) {
    return sc_fail(s->c.region->host, SCULL_ERR_UNSUPPORTED,
                   "the chat template does not show where message %lld %s; give a --template with "
                   "{%% generation %%} tags",
                   (long long)message + 1, part);
}

static scull_status render_simplified(const search *s, int64_t message, int64_t count,
                                      search *simple, sc_jinja_output *o) {
    *simple = (search){.whole = o, .count = count};
    SC_TRY(sc_conversation_simplify(&s->c, message, &simple->c));
    return sc_conversation_render(&simple->c, count, false, o);
}

/* How much of the gap is the same before a plain answer. */
static scull_status find_plain_header(const search *s, int64_t message, sc_string gap,
                                      int64_t *size) {
    search simple;
    sc_jinja_output o;
    scull_status status = render_simplified(s, message, s->count, &simple, &o);
    sc_conversation_close(&simple.c);
    if (status == SCULL_ERR_DATA) { /* a tool's answer may follow only a call */
        status = render_simplified(s, message, message + 1, &simple, &o);
        sc_conversation_close(&simple.c);
    }
    SC_TRY(status);
    int64_t run = first_run(&o, message);
    if (run < 0) return refuse_turn(s, message, "begins");
    *size = shared_size(gap_before(&o, run), gap);
    return SCULL_OK;
}

/* The template's own text after the last run of that origin, or at the start if that is 0. */
static sc_string gap_after_origin(const sc_jinja_output *o, uint32_t origin) {
    if (!origin) return gap_after(o, -1);
    for (int64_t run = o->run_count - 1; run >= 0; run--)
        if (o->runs[run].origin == origin) return gap_after(o, run);
    return (sc_string){0};
}

/* What stands in place of the gap before that run when the template asks for its message. Some add
 * nothing to ask, at least after a tool's answer. If it refuses to, `at` stays NULL. */
static scull_status find_prompt(const search *s, int64_t run, sc_string *prompt, bool *asks) {
    int64_t message = sc_message_of(s->whole->runs[run]);
    uint32_t before = 0;
    while (!before && run > 0) before = s->whole->runs[--run].origin;
    sc_jinja_output o;
    scull_status status = sc_conversation_render(&s->c, message, true, &o);
    if (status) return status == SCULL_ERR_DATA ? SCULL_OK : status;
    *prompt = gap_after_origin(&o, before);
    *asks = s->c.format->has_prompt;
    if (!*asks || sc_message_has_role(json_array_get(s->c.messages, (size_t)message - 1), "user"))
        return SCULL_OK;
    status = sc_conversation_render(&s->c, message, false, &o);
    *asks = status || gap_after_origin(&o, before).size != prompt->size;
    return status == SCULL_ERR_DATA ? SCULL_OK : status;
}

static scull_status find_header(search *s, int64_t message, int64_t first, int64_t *size) {
    sc_string gap = gap_before(s->whole, first), prompt = {0};
    bool asks = false;
    *size = s->known_header;
    if (s->known_gap.at && is_same(gap, s->known_gap)) return SCULL_OK;
    SC_TRY(find_prompt(s, first, &prompt, &asks));
    *size = shared_size(prompt, gap);
    if (!prompt.at || *size < prompt.size || (!asks && trimmed(gap).size > *size)) {
        int64_t plain;
        SC_TRY(find_plain_header(s, message, gap, &plain));
        *size = sc_max(*size, plain);
        /* Two markers, such as <think> and <tool_call>, may share their first letters. */
        for (int64_t i = *size - 1;
             *size < gap.size && i >= 0 && !ends_marker(gap.at[i]) && !sc_is_blank(gap.at[i]); i--)
            if (gap.at[i] == '<' || gap.at[i] == '[') *size = i;
    }
    s->known_gap = gap;
    s->known_header = *size;
    return SCULL_OK;
}

static int64_t run_size(const sc_jinja_output *o, int64_t run) {
    return o->runs[run].end - sc_run_start(o, run);
}

/* The turn's last run of its own. A tool's answer may repeat the name of the call, so calls count
 * only for as many bytes as they have in a chat that stops here. */
static int64_t last_run(const sc_jinja_output *o, int64_t first, int64_t call_bytes) {
    int64_t message = sc_message_of(o->runs[first]), last = first;
    for (int64_t run = first; run < o->run_count; run++) {
        if (!o->runs[run].origin) continue;
        bool is_call = sc_field_of(o->runs[run]) >= SC_FIRST_CALL;
        if (sc_message_of(o->runs[run]) != message || (is_call && call_bytes <= 0)) break;
        if (is_call) call_bytes -= run_size(o, run);
        last = run;
    }
    return last;
}

/* Where the usual closing ends, if it follows that run; else -1. */
static int64_t past_usual_closing(const search *s, int64_t run) {
    const sc_chat_format *f = s->c.format;
    bool is_last = sc_message_of(s->whole->runs[run]) == s->count - 1;
    sc_string closing = is_last ? f->last_closing : f->closing;
    return sc_starts_with(gap_after(s->whole, run), closing)
               ? s->whole->runs[run].end + closing.size
               : -1;
}

static scull_status find_end(const search *s, int64_t message, int64_t first, int64_t *end) {
    const sc_chat_format *f = s->c.format;
    int64_t last = last_run(s->whole, first, 0), call_bytes = 0;
    bool has_calls = json_object_get(json_array_get(s->c.messages, (size_t)message), "tool_calls");
    if (!has_calls && sc_field_of(s->whole->runs[last]) == SC_CONTENT &&
        (*end = past_usual_closing(s, last)) >= 0)
        return SCULL_OK;
    sc_jinja_output stopped = *s->whole;
    if (message < s->count - 1) SC_TRY(sc_conversation_render(&s->c, message + 1, false, &stopped));
    for (int64_t run = 0; run < stopped.run_count; run++)
        if (sc_message_of(stopped.runs[run]) == message &&
            sc_field_of(stopped.runs[run]) >= SC_FIRST_CALL)
            call_bytes += run_size(&stopped, run);
    last = last_run(s->whole, first, call_bytes);
    sc_string closing = gap_after_message(&stopped, message), gap = gap_after(s->whole, last),
              extra = f->after_last_turn;
    if (closing.size >= extra.size && is_same(rest_of(closing, closing.size - extra.size), extra))
        closing.size -= extra.size;
    if (trimmed(f->last_closing).size) closing = trimmed(closing);
    *end = s->whole->runs[last].end + closing.size;
    if (sc_starts_with(gap, closing)) return SCULL_OK;
    const char *usual = memmem(gap.at, (size_t)gap.size, f->closing.at, (size_t)f->closing.size);
    if (!usual || !f->closing.size) return refuse_turn(s, message, "ends");
    *end = usual - s->whole->text + f->closing.size;
    return SCULL_OK;
}

/* Its renderings are freed, since a long chat would otherwise keep one for each turn. */
static scull_status find_turn(search *s, int64_t message, int64_t first, sc_span *turn) {
    sc_region *lasting = s->c.region, scratch = {.host = lasting->host};
    sc_string gap = gap_before(s->whole, first);
    int64_t header;
    s->c.region = &scratch;
    scull_status status = find_header(s, message, first, &header);
    if (!status) status = find_end(s, message, first, &turn->end);
    turn->start = gap.at - s->whole->text + header;
    s->c.region = lasting;
    sc_region_free(&scratch);
    return status;
}

/* An empty answer's turn is that of a word in its place, without the word. */
static scull_status find_empty_turn(search s, int64_t message, sc_span *turn) {
    sc_region scratch = {.host = s.c.region->host};
    search simple;
    sc_jinja_output o;
    s.c.region = &scratch;
    scull_status status = render_simplified(&s, message, s.count, &simple, &o);
    int64_t run = status ? -1 : first_run(&o, message);
    if (run >= 0) status = find_turn(&simple, message, run, turn);
    bool is_found = false;
    if (run >= 0 && !status) {
        sc_string whole = text_of(s.whole, 0, s.whole->size),
                  before = text_of(&o, 0, sc_run_start(&o, run));
        is_found =
            sc_starts_with(whole, before) &&
            sc_starts_with(rest_of(whole, before.size), text_of(&o, o.runs[run].end, turn->end));
        turn->end -= run_size(&o, run);
    }
    if (!status && !is_found)
        status = sc_fail(
            scratch.host, SCULL_ERR_DATA,
            "message %lld is empty, and the chat template gives it no plain turn; remove it",
            (long long)message + 1);
    sc_conversation_close(&simple.c);
    sc_region_free(&scratch);
    return status;
}

static void mark(bool *is_learnt, int64_t start, int64_t end) {
    for (int64_t i = start; i < end; i++) is_learnt[i] = true;
}

static bool is_learnt_message(const sc_conversation *c, int64_t message) {
    return message >= 0 && sc_message_is_learnt(json_array_get(c->messages, (size_t)message));
}

static scull_status mark_turns(const sc_conversation *c, const sc_jinja_output *whole,
                               bool *is_learnt) {
    search s = {*c, whole, .count = (int64_t)json_array_size(c->messages)};
    bool *is_found = sc_region_alloc(c->region, (size_t)s.count, sizeof *is_found);
    if (!is_found) return SCULL_ERR_MEMORY;
    sc_span turn = {0};
    for (int64_t run = 0; run < whole->run_count; run++) {
        int64_t message = sc_message_of(whole->runs[run]), start = sc_run_start(whole, run);
        if (!is_said_in(whole->runs[run], message) || !is_learnt_message(c, message)) continue;
        if (!is_found[message]) {
            SC_TRY(find_turn(&s, message, run, &turn));
            mark(is_learnt, turn.start, turn.end);
            is_found[message] = true;
        } else if (!is_learnt[start] && sc_field_of(whole->runs[run]) == SC_CONTENT) {
            /* Some templates put a turn's words after the answers to its calls. */
            mark(is_learnt, start, sc_max(whole->runs[run].end, past_usual_closing(&s, run)));
        }
    }
    for (int64_t message = 0; message < s.count; message++) {
        if (is_found[message] || !is_learnt_message(c, message)) continue;
        SC_TRY(find_empty_turn(s, message, &turn));
        mark(is_learnt, turn.start, turn.end);
    }
    return SCULL_OK;
}

/* ---- With generation tags ---- */

static bool is_assistants(const sc_conversation *c, int64_t message) {
    return message >= 0 &&
           sc_message_has_role(json_array_get(c->messages, (size_t)message), "assistant");
}

/* Whose turn a tagged stretch is: the first assistant's in it, or the nearest from `latest` on. */
static int64_t owner_of(const sc_conversation *c, const sc_jinja_output *o, int64_t run,
                        int64_t latest) {
    for (; run < o->run_count && o->runs[run].is_generation; run++)
        if (is_assistants(c, sc_message_of(o->runs[run]))) return sc_message_of(o->runs[run]);
    while (latest < (int64_t)json_array_size(c->messages) && !is_assistants(c, latest)) latest++;
    return latest;
}

static void mark_tagged(const sc_conversation *c, const sc_jinja_output *o, bool *is_learnt) {
    for (int64_t run = 0, latest = 0, owner = 0; run < o->run_count; run++) {
        int64_t message = sc_message_of(o->runs[run]);
        latest = sc_max(latest, message);
        if (!o->runs[run].is_generation) continue;
        if (!run || !o->runs[run - 1].is_generation) owner = owner_of(c, o, run, latest);
        if (is_assistants(c, message)) owner = message;
        if (!is_assistants(c, owner) || is_learnt_message(c, owner))
            mark(is_learnt, sc_run_start(o, run), o->runs[run].end);
    }
}

scull_status sc_mark_learnt_bytes(const sc_conversation *c, const sc_jinja_output *whole,
                                  bool *is_learnt) {
    if (!sc_jinja_has_generation_tags(c->format->jinja)) return mark_turns(c, whole, is_learnt);
    mark_tagged(c, whole, is_learnt);
    return SCULL_OK;
}

/* ---- Prompts ---- */

scull_status sc_find_next_answer(const sc_conversation *c, sc_jinja_output *whole, int64_t *start) {
    int64_t answer = (int64_t)json_array_size(c->messages), header;
    search longer = {.c = *c}, simple = {0};
    longer.c.messages = json_array();
    bool failed = json_array_extend(longer.c.messages, c->messages) ||
                  json_array_append_new(longer.c.messages, json_pack("{s:s}", "role", "assistant"));
    scull_status status = failed ? sc_json_out_of_memory(c->region->host)
                                 : render_simplified(&longer, answer, answer + 1, &simple, whole);
    int64_t run = status ? -1 : first_run(whole, answer);
    if (!status && run < 0) status = refuse_turn(&simple, answer, "begins");
    if (!status) {
        sc_string gap = gap_before(whole, run);
        header = gap.size;
        if (!sc_jinja_has_generation_tags(c->format->jinja))
            status = find_header(&simple, answer, run, &header);
        *start = gap.at - whole->text + header;
    }
    sc_conversation_close(&simple.c);
    sc_conversation_close(&longer.c);
    return status;
}
