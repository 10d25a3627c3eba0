#include "text/record_reading.h"

#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <stdio.h>
#include <string.h>

/* A key or a role, without capitals or spaces. Only ASCII's matter, whatever the locale. */
typedef struct word {
    char chars[32];
} word;
static word plain(const char *text) {
    word out = {""};
    for (char *to = out.chars; *text && to < out.chars + sizeof out.chars - 1; text++)
        if (*text != ' ') *to++ = sc_ascii_lower(*text);
    return out;
}

json_t *sc_record_member(json_t *object, const char *names) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!json_is_null(value) && sc_index_in(names, plain(key).chars) >= 0) return value;
    }
    return NULL;
}

json_t *sc_filled_member(json_t *object, const char *names) {
    json_t *value = sc_record_member(object, names);
    return json_is_string(value) && !json_string_length(value) ? NULL : value;
}

/* It takes over `value`, which is NULL if there was no memory for it. */
static scull_status set(sc_record_reader *r, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) ? sc_json_out_of_memory(r->host) : SCULL_OK;
}
scull_status sc_record_append(sc_record_reader *r, json_t *array, json_t *value) {
    return json_array_append_new(array, value) ? sc_json_out_of_memory(r->host) : SCULL_OK;
}

scull_status sc_unpack_member(sc_record_reader *r, json_t **value, json_type type,
                              const char *key) {
    if (!*value) return SCULL_OK;
    const char *text = json_string_value(*value);
    if (text) {
        SC_TRY(sc_json_load(r->host, text, (int64_t)json_string_length(*value), JSON_ALLOW_NUL,
                            NULL, value));
        if (*value) SC_TRY(sc_record_append(r, r->parsed, *value));
    }
    if (*value && json_typeof(*value) == type) return SCULL_OK;
    if (!*value && text && text[strspn(text, "[{ ")] == '\'')
        return sc_refuse_record(
            r,
            "its \"%s\" is written as in Python, with single quotes, but must be JSON; "
            "in pandas, save the table with to_json(orient='records', lines=True)",
            key);
    return sc_refuse_record(r, "its \"%s\" must be %s, or a string of JSON that holds one", key,
                            type == JSON_ARRAY ? "a list" : "an object");
}

/* Strings, one after another, with `gap` between them. NULL if there is no memory. */
static json_t *concatenated(sc_record_reader *r, const json_t *strings, const char *gap) {
    size_t size = 0, index;
    json_t *part;
    json_array_foreach(strings, index, part) size += json_string_length(part) + strlen(gap);
    char *chars = sc_alloc_raw(r->host, size + 1, 1), *end = chars;
    if (!chars) return NULL;
    json_array_foreach(strings, index, part) {
        if (index) end = stpcpy(end, gap);
        memcpy(end, json_string_value(part), json_string_length(part));
        end += json_string_length(part);
    }
    json_t *whole = json_stringn_nocheck(chars, (size_t)(end - chars));
    sc_free(r->host, chars);
    return whole;
}

static scull_status new_list(sc_record_reader *r, json_t **list) {
    return sc_record_append(r, r->parsed, *list = json_array());
}

static scull_status join_parts(sc_record_reader *r, json_t *parts, json_t **text) {
    json_t *strings, *part;
    size_t index;
    SC_TRY(new_list(r, &strings));
    json_array_foreach(parts, index, part) {
        const char *type = json_string_value(sc_record_member(part, "type"));
        json_t *string = json_is_string(part) ? part : sc_record_member(part, "text");
        if (!json_is_string(string) ||
            (type && sc_index_in("text|input_text|output_text", plain(type).chars) < 0))
            return sc_refuse_record(
                r,
                "message %zu has a part of type '%s', but only parts with a \"text\" can be read",
                r->place, sc_printable_of(type ? type : "").chars);
        SC_TRY(sc_record_append(r, strings, json_incref(string)));
    }
    return sc_record_append(r, r->parsed, *text = concatenated(r, strings, ""));
}

/* Text, its parts, or a whole number, which a spreadsheet's export leaves without quotes. */
static scull_status read_text(sc_record_reader *r, json_t **value, const char *key) {
    if (json_is_string(*value)) return SCULL_OK;
    if (json_is_array(*value)) return join_parts(r, *value, value);
    if (!json_is_integer(*value))
        return sc_refuse_record(r, "its \"%s\" is %s, but must be text in quotes", key,
                                *value ? "of another kind" : "missing, empty or null");
    char digits[32];
    snprintf(digits, sizeof digits, "%lld", (long long)json_integer_value(*value));
    return sc_record_append(r, r->parsed, *value = json_string(digits));
}

static scull_status new_message(sc_record_reader *r, const char *role, json_t **message) {
    SC_TRY(sc_record_append(r, r->record->messages, *message = json_object()));
    return set(r, *message, "role", json_string(role));
}

static scull_status add_turn(sc_record_reader *r, const char *role, json_t *content,
                             const char *key) {
    json_t *message;
    SC_TRY(read_text(r, &content, key));
    SC_TRY(new_message(r, role, &message));
    return set(r, message, "content", json_incref(content));
}

/* Copies the members that are not null, in their order. Those that are `known` lose their capitals,
 * and those `left_out` are not copied. */
static scull_status copy_members(sc_record_reader *r, json_t *to, json_t *from, const char *known,
                                 const char *left_out) {
    const char *key;
    json_t *value;
    json_object_foreach(from, key, value) {
        word name = plain(key);
        if (json_is_null(value) || sc_index_in(left_out, name.chars) >= 0) continue;
        SC_TRY(
            set(r, to, sc_index_in(known, name.chars) >= 0 ? name.chars : key, json_incref(value)));
    }
    return SCULL_OK;
}

/* As {"type": "function", "function": {"name", "arguments"}}, from that or from its inner part. */
static scull_status add_call(sc_record_reader *r, json_t *calls, json_t *given) {
    json_t *inner = sc_record_member(given, "function"), *source = inner ? inner : given, *call,
           *function;
    json_t *arguments = sc_filled_member(source, "arguments");
    if (!json_string_length(sc_record_member(source, "name")))
        return sc_refuse_record(r, "a tool call in message %zu has no \"name\"", r->place);
    SC_TRY(sc_unpack_member(r, &arguments, JSON_OBJECT, "arguments"));
    SC_TRY(sc_record_append(r, calls, call = json_object()));
    SC_TRY(copy_members(r, call, given, "id|type|function", "name|arguments"));
    SC_TRY(set(r, call, "type", json_string("function")));
    SC_TRY(set(r, call, "function", function = json_object()));
    SC_TRY(copy_members(r, function, source, "name|arguments", "id|type"));
    return set(r, function, "arguments", arguments ? json_incref(arguments) : json_object());
}

static scull_status add_calls(sc_record_reader *r, json_t *message, json_t *given) {
    const char *text = json_string_value(given);
    bool is_one = json_is_object(given) || (text && text[strspn(text, " \t\r\n")] == '{');
    json_t *calls, *call;
    size_t index;
    SC_TRY(sc_unpack_member(r, &given, is_one ? JSON_OBJECT : JSON_ARRAY, "tool_calls"));
    if (!is_one && !json_array_size(given)) return SCULL_OK;
    if (!sc_message_has_role(message, "assistant"))
        return sc_refuse_record(r, "message %zu has tool calls, but is not the assistant's",
                                r->place);
    SC_TRY(set(r, message, "tool_calls", calls = json_array()));
    if (is_one) return add_call(r, calls, given);
    json_array_foreach(given, index, call) SC_TRY(add_call(r, calls, call));
    return SCULL_OK;
}

/* 1 or 0; -1 for anything else. A table gives them as words. */
static int truth_of(const json_t *value) {
    if (json_is_boolean(value)) return json_is_true(value);
    if (json_is_number(value))
        return json_number_value(value) == 1 ? 1 : json_number_value(value) == 0 ? 0 : -1;
    int place = json_is_string(value)
                    ? sc_index_in("0|1|false|true", plain(json_string_value(value)).chars)
                    : -1;
    return place < 0 ? -1 : place % 2;
}

static const char *role_of(const char *name) {
    static const char *const roles[][2] = {{"system", "system"},
                                           {"developer", "developer"},
                                           {"user", "user|human"},
                                           {"assistant", "assistant|gpt|model|function_call"},
                                           {"tool", "tool|function|ipython|observation"}};
    for (int i = 0; i < SC_COUNT(roles); i++)
        if (sc_index_in(roles[i][1], name) >= 0) return roles[i][0];
    return NULL;
}

bool sc_is_assistants(json_t *message) {
    const char *stated = json_string_value(sc_record_member(message, "role|from"));
    const char *role = role_of(plain(stated ? stated : "").chars);
    return role && !strcmp(role, "assistant");
}

/* Templates know a message's reasoning by two names, and Transformers fills both. */
static scull_status add_reasoning(sc_record_reader *r, json_t *message, json_t *given) {
    json_t *reasoning = sc_record_member(given, "reasoning_content"),
           *thinking = sc_record_member(given, "thinking");
    if (!reasoning) reasoning = thinking ? thinking : sc_record_member(given, "reasoning");
    if (!reasoning) return SCULL_OK;
    SC_TRY(set(r, message, "thinking", json_incref(thinking ? thinking : reasoning)));
    return set(r, message, "reasoning_content", json_incref(reasoning));
}

scull_status sc_add_message(sc_record_reader *r, json_t *given, bool may_be_learnt) {
    const char *stated = json_string_value(sc_record_member(given, "role|from"));
    word name = plain(stated ? stated : "");
    const char *role = role_of(name.chars);
    if (!role)
        return sc_refuse_record(
            r,
            "the \"role\" of message %zu is '%s', but must be system, developer, user, "
            "assistant or tool",
            r->place, sc_printable_of(stated ? stated : "").chars);
    json_t *content = sc_record_member(given, "content|value"),
           *weight = sc_record_member(given, "weight"), *message;
    json_t *calls = sc_filled_member(given, "tool_calls|function_call");
    if (!strcmp(name.chars, "function_call")) calls = content, content = NULL;
    if (weight && truth_of(weight) < 0)
        return sc_refuse_record(r, "the \"weight\" of message %zu must be 0 or 1", r->place);
    SC_TRY(new_message(r, role, &message));
    if (calls) SC_TRY(add_calls(r, message, calls));
    json_t *first = json_array_get(content, 0);
    bool is_result = !strcmp(role, "tool") && content && !json_is_integer(content) &&
                     !sc_record_member(first, "type");
    if (!is_result && (content || !json_object_get(message, "tool_calls")))
        SC_TRY(read_text(r, &content, "content"));
    if (content) SC_TRY(set(r, message, "content", json_incref(content)));
    SC_TRY(copy_members(r, message, given, "name|tool_call_id|reasoning|reasoning_content|thinking",
                        "role|from|content|value|weight|tool_calls|function_call"));
    SC_TRY(add_reasoning(r, message, given));
    bool is_left_out =
        !strcmp(role, "assistant") && (!may_be_learnt || (weight && !truth_of(weight)));
    return is_left_out ? set(r, message, "weight", json_integer(0)) : SCULL_OK;
}

static scull_status add_messages(sc_record_reader *r, json_t *messages, bool may_be_learnt) {
    size_t index;
    json_t *message;
    json_array_foreach(messages, index, message) {
        r->place++;
        SC_TRY(sc_add_message(r, message, may_be_learnt));
    }
    return SCULL_OK;
}

bool sc_is_messages(const json_t *side) {
    return sc_record_member(json_array_get(side, 0), "role|from");
}

scull_status sc_add_side(sc_record_reader *r, json_t *side, const char *key, const char *role) {
    return sc_is_messages(side) ? add_messages(r, side, !strcmp(role, "assistant"))
                                : add_turn(r, role, side, key);
}

sc_record_pair sc_pair_of(json_t *json) {
    json_t *instruction = sc_record_member(json, "instruction"),
           *input = sc_filled_member(json, "input");
    sc_record_pair p = {.is_alpaca = instruction && !sc_record_member(json, "completion")};
    p.question = p.is_alpaca ? instruction : sc_record_member(json, "prompt");
    p.answer = sc_record_member(json, p.is_alpaca ? "output" : "completion");
    if (!p.answer) p.answer = sc_record_member(json, "response");
    if (p.is_alpaca) {
        p.history = sc_filled_member(json, "history");
        p.inputs[0] = input, p.inputs[1] = sc_filled_member(json, "context");
    } else if (!instruction && !sc_is_messages(p.question)) { /* else the prompt was made of it */
        p.inputs[0] = input;
    }
    return p;
}

static scull_status add_history(sc_record_reader *r, json_t *history) {
    json_t *turns;
    size_t index;
    SC_TRY(sc_unpack_member(r, &history, JSON_ARRAY, "history"));
    json_array_foreach(history, index, turns) {
        if (json_array_size(turns) != 2)
            return sc_refuse_record(r, "its \"history\" must be a list of pairs");
        SC_TRY(add_turn(r, "user", json_array_get(turns, 0), "history"));
        SC_TRY(add_turn(r, "assistant", json_array_get(turns, 1), "history"));
    }
    return SCULL_OK;
}

scull_status sc_add_pair(sc_record_reader *r, sc_record_pair p, bool is_prompt) {
    const char *key = p.is_alpaca ? "instruction" : "prompt";
    SC_TRY(add_history(r, p.history));
    for (int i = 0; i < SC_COUNT(p.inputs); i++) {
        json_t *parts;
        if (!p.inputs[i]) continue;
        SC_TRY(read_text(r, &p.question, key));
        SC_TRY(read_text(r, &p.inputs[i], i ? "context" : "input"));
        SC_TRY(new_list(r, &parts));
        if (json_string_length(p.question))
            SC_TRY(sc_record_append(r, parts, json_incref(p.question)));
        SC_TRY(sc_record_append(r, parts, json_incref(p.inputs[i])));
        SC_TRY(sc_record_append(r, r->parsed, p.question = concatenated(r, parts, "\n\n")));
    }
    SC_TRY(sc_add_side(r, p.question, key, "user"));
    return is_prompt ? SCULL_OK
                     : sc_add_side(r, p.answer, p.is_alpaca ? "output" : "completion", "assistant");
}

scull_status sc_drop_second_system(sc_record_reader *r, size_t first) {
    json_t *all = r->record->messages, *next = json_array_get(all, first);
    if (!first || !sc_message_has_role(next, "system")) return SCULL_OK;
    if (!json_equal(json_object_get(next, "content"),
                    json_object_get(json_array_get(all, 0), "content")))
        return sc_refuse_record(r, "it has a \"system\", and another system message; remove one");
    json_array_remove(all, 0);
    return SCULL_OK;
}

static scull_status add_turns(sc_record_reader *r, json_t *json, bool is_prompt) {
    json_t *system = sc_filled_member(json, SC_SYSTEM_KEYS), *all = r->record->messages;
    json_t *messages = sc_filled_member(json, SC_MESSAGES_KEYS);
    if (system) SC_TRY(sc_add_side(r, system, "system", "system"));
    size_t first = json_array_size(all);
    if (messages) {
        SC_TRY(sc_unpack_member(r, &messages, JSON_ARRAY, "messages"));
        SC_TRY(add_messages(r, messages, true));
        if (is_prompt &&
            sc_message_has_role(json_array_get(all, json_array_size(all) - 1), "assistant"))
            json_array_remove(all, json_array_size(all) - 1);
    } else {
        sc_record_pair p = sc_pair_of(json);
        SC_TRY(sc_add_pair(r, p, is_prompt));
        if (!p.is_alpaca && !system && !r->place) r->record->kind = SC_PAIR_RECORD;
    }
    return sc_drop_second_system(r, first);
}

scull_status sc_add_extras(sc_record_reader *r, json_t *json) {
    json_t *tools = sc_filled_member(json, "tools|functions"),
           *documents = sc_filled_member(json, "documents");
    json_t *variables = sc_filled_member(json, "chat_template_kwargs"), *tool;
    size_t index;
    SC_TRY(sc_unpack_member(r, &tools, JSON_ARRAY, "tools"));
    SC_TRY(sc_unpack_member(r, &documents, JSON_ARRAY, "documents"));
    SC_TRY(sc_unpack_member(r, &variables, JSON_OBJECT, "chat_template_kwargs"));
    json_array_foreach(tools, index, tool) {
        if (!json_is_object(tool))
            return sc_refuse_record(r, "each of its \"tools\" must be an object");
    }
    if (json_array_size(tools)) {
        r->record->tools = json_incref(tools);
        r->record->kind = SC_CHAT_RECORD;
    }
    if (!variables && !documents) return SCULL_OK;
    json_t *all = r->record->variables = json_object();
    if (!all || (variables && json_object_update(all, variables)))
        return sc_json_out_of_memory(r->host);
    return documents ? set(r, all, "documents", json_incref(documents)) : SCULL_OK;
}

static bool has_turns(json_t *json) {
    return sc_filled_member(json, SC_MESSAGES_KEYS) ||
           sc_record_member(json, "prompt|completion|instruction");
}

scull_status sc_start_chat(sc_record_reader *r) {
    r->record->kind = SC_CHAT_RECORD;
    if ((r->record->messages = json_array()) && (r->parsed = json_array())) return SCULL_OK;
    return sc_json_out_of_memory(r->host);
}

/* ---- Any record ---- */

bool sc_is_record(json_t *json) {
    return has_turns(json) || sc_record_member(json, "text") || sc_is_preference(json);
}

bool sc_record_reads(json_t *json, const json_t *value) {
    static const char *const beside_turns[] = {SC_SYSTEM_KEYS,         SC_MESSAGES_KEYS,
                                               "tools|functions",      "documents",
                                               "chat_template_kwargs", "label"};
    if (!has_turns(json) && !sc_is_preference(json)) return value == sc_record_member(json, "text");
    for (int i = 0; i < SC_COUNT(beside_turns); i++)
        if (value == sc_record_member(json, beside_turns[i])) return true;
    if (sc_is_preference(json)) return sc_preference_reads(json, value);
    if (sc_filled_member(json, SC_MESSAGES_KEYS)) return false;
    sc_record_pair p = sc_pair_of(json);
    return value == p.history || value == p.question || value == p.inputs[0] ||
           value == p.inputs[1] || value == p.answer;
}

size_t sc_first_answer(const sc_record *record) {
    size_t index = 0, count = json_array_size(record->messages);
    while (index < count && !sc_message_is_learnt(json_array_get(record->messages, index))) index++;
    return index;
}

scull_status sc_need_answer(sc_record_reader *r) {
    if (sc_first_answer(r->record) < json_array_size(r->record->messages)) return SCULL_OK;
    return sc_refuse_record(r, "it has no message of the assistant's to learn; remove it");
}

static scull_status read_chat(sc_record_reader *r, json_t *json, bool is_prompt) {
    if (!is_prompt && !truth_of(sc_record_member(json, "label")))
        return sc_refuse_record(
            r, "its \"label\" is false, so its answer is one to avoid, but it would be "
               "learnt; remove it");
    SC_TRY(sc_start_chat(r));
    SC_TRY(add_turns(r, json, is_prompt));
    SC_TRY(sc_add_extras(r, json));
    if (!is_prompt) return sc_need_answer(r);
    return json_array_size(r->record->messages)
               ? SCULL_OK
               : sc_refuse_record(r, "it has no message to answer");
}

scull_status sc_record_read(const scull_host *host, json_t *json, bool is_prompt,
                            sc_record *record) {
    sc_record_reader r = {host, record, .place = 0};
    *record = (sc_record){0};
    if (is_prompt && !has_turns(json) && sc_is_preference(json))
        return sc_read_preferences_prompt(host, json, record);
    if (!is_prompt && sc_record_member(json, "chosen|rejected"))
        return sc_refuse_record(
            &r, "it has \"chosen\" or \"rejected\", so it is a preference, which needs a "
                "file of those alone and --task dpo; to learn the chosen answer, keep it "
                "alone, as \"completion\"");
    if (has_turns(json)) {
        scull_status status = read_chat(&r, json, is_prompt);
        json_decref(r.parsed);
        return status;
    }
    if (json_is_string(sc_record_member(json, "text"))) {
        *record = (sc_record){SC_TEXT_RECORD, .text = json_incref(sc_record_member(json, "text"))};
        return SCULL_OK;
    }
    const char *first = json_object_iter_key(json_object_iter(json));
    return sc_refuse_record(
        &r,
        "it %s%s%s, but must be an object with \"prompt\" and \"completion\", a list of "
        "\"messages\" or \"conversations\", \"instruction\" and \"output\", or a \"text\"",
        first ? "has keys such as '" : "has no keys", sc_printable_of(first ? first : "").chars,
        first ? "'" : "");
}

void sc_record_free(sc_record *record) {
    json_decref(record->text);
    json_decref(record->messages);
    json_decref(record->tools);
    json_decref(record->variables);
    *record = (sc_record){0};
}

bool sc_message_has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && !strcmp(own, role);
}

bool sc_message_is_learnt(const json_t *message) {
    return sc_message_has_role(message, "assistant") &&
           truth_of(json_object_get(message, "weight"));
}
