#include "text/conversation.h"

#include "base/list.h"
#include "formats/json.h"

enum { TOOLS = 1, VARIABLES = 2 }; /* origins outside the messages */

/* Templates disagree on what a message with tool calls looks like. These are tried in turn. */
enum { EMPTY_CONTENT = 1, ARGUMENTS_AS_TEXT = 2, FORMS = 4 };

static uint32_t origin_in_messages(uint32_t parent, int depth, int64_t index, const char *key) {
    uint32_t message = parent - parent % SC_FIELDS, field = parent % SC_FIELDS;
    if (depth == 1) return (uint32_t)(index + 1) * SC_FIELDS + SC_OTHER_FIELD;
    if (depth == 2 && key) {
        if (!strcmp(key, "role")) return 0;
        if (!strcmp(key, "content")) return message + SC_CONTENT;
        if (!strcmp(key, "tool_calls")) return message + SC_FIRST_CALL;
        if (sc_index_in("reasoning_content|thinking|reasoning", key) >= 0)
            return message + SC_REASONING;
    }
    return depth == 3 && field == SC_FIRST_CALL ? parent + (uint32_t)index : parent;
}

static int add_variables(sc_jinja_variable *to, const json_t *object, uint32_t origin) {
    int count = 0;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) to[count++] =
        (sc_jinja_variable){key, value, origin, NULL};
    return count;
}

scull_status sc_conversation_render(const sc_conversation *c, int64_t count, bool adds_prompt,
                                    sc_jinja_output *output) {
    const sc_chat_format *format = c->format;
    size_t most = 4 + json_object_size(c->variables) + json_object_size(format->special_tokens);
    sc_jinja_variable *variables = sc_region_alloc(c->region, most, sizeof *variables);
    if (!variables) return SCULL_ERR_MEMORY;
    json_t *messages = json_array();
    bool has_memory = messages;
    for (int64_t i = 0; i < count && has_memory; i++)
        has_memory = !json_array_append(messages, json_array_get(c->messages, (size_t)i));
    int n = 0; /* the first of a name counts */
    variables[n++] = (sc_jinja_variable){"messages", messages, 0, origin_in_messages};
    variables[n++] = (sc_jinja_variable){"tools", c->tools ? c->tools : json_null(), TOOLS, NULL};
    variables[n++] =
        (sc_jinja_variable){"add_generation_prompt", json_boolean(adds_prompt), 0, NULL};
    n += add_variables(variables + n, c->variables, VARIABLES);
    variables[n++] = (sc_jinja_variable){"documents", json_null(), 0, NULL};
    n += add_variables(variables + n, format->special_tokens, 0);
    sc_jinja_input input = {variables, n, .today = format->today};
    scull_status status = has_memory ? sc_jinja_render(format->jinja, &input, c->region, output)
                                     : sc_json_out_of_memory(c->region->host);
    json_decref(messages); /* the output has its own copy of all text */
    return status;
}

/* Jansson's json_copy hides a failed allocation. */
static json_t *shallow_copy(json_t *object) {
    json_t *copy = json_object();
    if (copy && !json_object_update(copy, object)) return copy;
    json_decref(copy);
    return NULL;
}

/* Takes over `text`. These three give false when there is no memory. */
static bool set_content(const sc_chat_format *format, json_t *message, json_t *text) {
    if (!format->wants_parts || !json_is_string(text))
        return !json_object_set_new(message, "content", text);
    json_t *parts = json_pack("[{sssO}]", "type", "text", "text", text);
    json_decref(text);
    return !json_object_set_new(message, "content", parts);
}

static bool write_arguments_as_text(sc_region *region, json_t *message) {
    static const char source[] = "{{ arguments | tojson }}"; /* so that it is spaced as Python's */
    json_t *calls = json_object_get(message, "tool_calls"), *copies = json_array(), *call;
    const sc_jinja *writer;
    size_t index;
    bool has_memory =
        copies && !sc_jinja_compile(region, "arguments", source, sizeof source - 1, &writer);
    json_array_foreach(calls, index, call) {
        json_t *function = json_object_get(call, "function"), *copy;
        sc_jinja_variable arguments = {"arguments", json_object_get(function, "arguments"), 0,
                                       NULL};
        sc_jinja_output text;
        has_memory = has_memory &&
                     !sc_jinja_render(writer, &(sc_jinja_input){&arguments, .variable_count = 1},
                                      region, &text) &&
                     !json_array_append_new(copies, copy = shallow_copy(call)) &&
                     !json_object_set_new(copy, "function", function = shallow_copy(function)) &&
                     !json_object_set_new(function, "arguments",
                                          json_stringn_nocheck(text.text, (size_t)text.size));
    }
    return !json_object_set_new(message, "tool_calls", copies) && has_memory;
}

static bool add_adapted(sc_conversation *c, json_t *message, int form) {
    bool has_calls = json_object_get(message, "tool_calls");
    bool is_renamed = !c->format->knows_developer && sc_message_has_role(message, "developer");
    if (!c->format->wants_parts && !is_renamed && !(form && has_calls))
        return !json_array_append(c->messages, message);
    json_t *copy = shallow_copy(message), *content = json_object_get(message, "content");
    if (json_array_append_new(c->messages, copy)) return false;
    if (is_renamed && json_object_set_new(copy, "role", json_string("system"))) return false;
    if ((content || form & EMPTY_CONTENT) &&
        !set_content(c->format, copy, content ? json_incref(content) : json_string("")))
        return false;
    return !(has_calls && form & ARGUMENTS_AS_TEXT) || write_arguments_as_text(c->region, copy);
}

scull_status sc_conversation_simplify(const sc_conversation *c, int64_t message,
                                      sc_conversation *copy) {
    static const char *const removed[] = {"tool_calls", "reasoning_content", "thinking",
                                          "reasoning"};
    *copy = *c;
    copy->messages = json_array();
    json_t *simple;
    if (json_array_extend(copy->messages, c->messages) ||
        json_array_set_new(copy->messages, (size_t)message,
                           simple = shallow_copy(json_array_get(c->messages, (size_t)message))) ||
        !set_content(c->format, simple, json_string("Word")))
        return sc_json_out_of_memory(c->region->host);
    for (int i = 0; i < SC_COUNT(removed); i++) json_object_del(simple, removed[i]);
    return SCULL_OK;
}

void sc_conversation_close(sc_conversation *c) {
    json_decref(c->messages);
    c->messages = NULL;
}

static bool has_words(const json_t *content) {
    const char *chars = json_string_value(content);
    for (size_t i = 0; i < json_string_length(content); i++)
        if (!sc_is_blank(chars[i])) return true;
    return content && !chars;
}

/* A template may take in a text and leave nothing of it, as with "/no_think". It has dropped the
 * message only if it would leave nothing of any other text either. */
static scull_status shows_other_text(const sc_conversation *c, int64_t message, bool adds_prompt,
                                     bool *shows) {
    sc_conversation other;
    sc_jinja_output o = {0};
    scull_status status = sc_conversation_simplify(c, message, &other);
    if (!status)
        status =
            sc_conversation_render(&other, (int64_t)json_array_size(c->messages), adds_prompt, &o);
    sc_conversation_close(&other);
    for (int64_t i = 0; i < o.run_count; i++)
        *shows |= sc_message_of(o.runs[i]) == message && sc_field_of(o.runs[i]) == SC_CONTENT;
    return status;
}

static scull_status refuse_drops(const sc_conversation *c, const sc_record *record,
                                 bool adds_prompt, const sc_jinja_output *o) {
    const scull_host *host = c->region->host;
    size_t count = json_array_size(record->messages), index;
    struct {
        bool has_content;
        int calls;
    } *shown = sc_region_alloc(c->region, count, sizeof *shown);
    if (!shown) return SCULL_ERR_MEMORY;
    bool has_tools = false;
    for (int64_t i = 0; i < o->run_count; i++) {
        int64_t message = sc_message_of(o->runs[i]);
        has_tools |= o->runs[i].origin == TOOLS;
        if (message < 0) continue;
        shown[message].has_content |= sc_field_of(o->runs[i]) == SC_CONTENT;
        shown[message].calls += sc_field_of(o->runs[i]) == SC_FIRST_CALL + shown[message].calls;
    }
    if (record->tools && !has_tools)
        return sc_fail(host, SCULL_ERR_DATA,
                       "the chat template would drop its \"tools\"; remove them, or use a model or "
                       "--template that takes tools");
    json_t *message;
    json_array_foreach(record->messages, index, message) {
        size_t calls = json_array_size(json_object_get(message, "tool_calls"));
        if ((size_t)shown[index].calls < calls)
            return sc_fail(host, SCULL_ERR_DATA,
                           "the chat template would drop tool call %d of message %zu; use a model "
                           "or --template that takes it",
                           shown[index].calls + 1, index + 1);
        /* Many formats have no place for words beside a call. */
        if (calls || shown[index].has_content || !has_words(json_object_get(message, "content")))
            continue;
        SC_TRY(shows_other_text(c, (int64_t)index, adds_prompt, &shown[index].has_content));
        if (!shown[index].has_content || !json_is_string(json_object_get(message, "content")))
            return sc_fail(host, SCULL_ERR_DATA,
                           "the chat template would drop message %zu, the %s message; move its "
                           "text into another, or use a model or --template that takes it",
                           index + 1, json_string_value(json_object_get(message, "role")));
    }
    return SCULL_OK;
}

static scull_status render_in_form(sc_conversation *c, const sc_record *record, int form,
                                   bool adds_prompt, sc_jinja_output *whole) {
    size_t index;
    json_t *message;
    sc_conversation_close(c);
    c->messages = json_array();
    json_array_foreach(record->messages, index, message) {
        if (!c->messages || !add_adapted(c, message, form))
            return sc_json_out_of_memory(c->region->host);
    }
    return sc_conversation_render(c, (int64_t)json_array_size(c->messages), adds_prompt, whole);
}

scull_status sc_conversation_open(sc_conversation *c, const sc_record *record, bool adds_prompt,
                                  sc_jinja_output *whole) {
    size_t most_calls = 0, index;
    json_t *message;
    json_array_foreach(record->messages, index, message) {
        size_t calls = json_array_size(json_object_get(message, "tool_calls"));
        if (calls > most_calls) most_calls = calls;
    }
    if (json_array_size(record->messages) > SC_MOST_MESSAGES || most_calls > SC_MOST_TOOL_CALLS)
        return sc_fail(c->region->host, SCULL_ERR_UNSUPPORTED,
                       "a chat may have %d messages, and a message %d tool calls, at most",
                       SC_MOST_MESSAGES, SC_MOST_TOOL_CALLS);
    c->tools = record->tools;
    c->variables = record->variables;
    scull_status status = render_in_form(c, record, 0, adds_prompt, whole);
    /* If no form will do, the first comes again, for its message. */
    for (int form = 1; form <= FORMS && most_calls && status == SCULL_ERR_DATA; form++)
        status = render_in_form(c, record, form % FORMS, adds_prompt, whole);
    return status ? status : refuse_drops(c, record, adds_prompt, whole);
}
