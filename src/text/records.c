#include "text/records.h"

#include "base/list.h"
#include "base/shape.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <stdio.h>
#include <string.h>

typedef struct reader {
    const scull_host *host;
    sc_record *record;
    json_t *parsed; /* holds what was read out of strings */
    size_t place;   /* of the message in hand, from 1 */
} reader;

#define SYSTEM_KEYS "system|system_prompt"
#define MESSAGES_KEYS "messages|conversations|conversation"

#define CHOSEN_KEYS "chosen|chosen_response|response_chosen|preferred_output"
#define REJECTED_KEYS "rejected|rejected_response|response_rejected|non_preferred_output"

#define refuse(r, ...) sc_fail((r)->host, SCULL_ERR_DATA, __VA_ARGS__)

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

/* The first whose key is among the names, such as "role|from"; NULL where it is missing or null. */
static json_t *member(json_t *object, const char *names) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!json_is_null(value) && sc_index_in(names, plain(key).chars) >= 0) return value;
    }
    return NULL;
}

/* A table's empty cell counts as missing too. */
static json_t *filled_member(json_t *object, const char *names) {
    json_t *value = member(object, names);
    return json_is_string(value) && !json_string_length(value) ? NULL : value;
}

/* Both take over `value`, which is NULL if there was no memory for it. */
static scull_status set(reader *r, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) ? sc_json_out_of_memory(r->host) : SCULL_OK;
}
static scull_status append(reader *r, json_t *array, json_t *value) {
    return json_array_append_new(array, value) ? sc_json_out_of_memory(r->host) : SCULL_OK;
}

/* A list or an object, which may be written as JSON within a string. NULL stays NULL. */
static scull_status unpack(reader *r, json_t **value, json_type type, const char *key) {
    if (!*value) return SCULL_OK;
    const char *text = json_string_value(*value);
    if (text) {
        SC_TRY(sc_json_load(r->host, text, (int64_t)json_string_length(*value), JSON_ALLOW_NUL,
                            NULL, value));
        if (*value) SC_TRY(append(r, r->parsed, *value));
    }
    if (*value && json_typeof(*value) == type) return SCULL_OK;
    if (!*value && text && text[strspn(text, "[{ ")] == '\'')
        return refuse(r,
                      "its \"%s\" is written as in Python, with single quotes, but must be JSON; "
                      "in pandas, save the table with to_json(orient='records', lines=True)",
                      key);
    return refuse(r, "its \"%s\" must be %s, or a string of JSON that holds one", key,
                  type == JSON_ARRAY ? "a list" : "an object");
}

/* Strings, one after another, with `gap` between them. NULL if there is no memory. */
static json_t *concatenated(reader *r, const json_t *strings, const char *gap) {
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

static scull_status new_list(reader *r, json_t **list) {
    return append(r, r->parsed, *list = json_array());
}

static scull_status join_parts(reader *r, json_t *parts, json_t **text) {
    json_t *strings, *part;
    size_t index;
    SC_TRY(new_list(r, &strings));
    json_array_foreach(parts, index, part) {
        const char *type = json_string_value(member(part, "type"));
        json_t *string = json_is_string(part) ? part : member(part, "text");
        if (!json_is_string(string) ||
            (type && sc_index_in("text|input_text|output_text", plain(type).chars) < 0))
            return refuse(
                r,
                "message %zu has a part of type '%s', but only parts with a \"text\" can be read",
                r->place, sc_printable_of(type ? type : "").chars);
        SC_TRY(append(r, strings, json_incref(string)));
    }
    return append(r, r->parsed, *text = concatenated(r, strings, ""));
}

/* Text, its parts, or a whole number, which a spreadsheet's export leaves without quotes. */
static scull_status read_text(reader *r, json_t **value, const char *key) {
    if (json_is_string(*value)) return SCULL_OK;
    if (json_is_array(*value)) return join_parts(r, *value, value);
    if (!json_is_integer(*value))
        return refuse(r, "its \"%s\" is %s, but must be text in quotes", key,
                      *value ? "of another kind" : "missing, empty or null");
    char digits[32];
    snprintf(digits, sizeof digits, "%lld", (long long)json_integer_value(*value));
    return append(r, r->parsed, *value = json_string(digits));
}

static scull_status new_message(reader *r, const char *role, json_t **message) {
    SC_TRY(append(r, r->record->messages, *message = json_object()));
    return set(r, *message, "role", json_string(role));
}

static scull_status add_turn(reader *r, const char *role, json_t *content, const char *key) {
    json_t *message;
    SC_TRY(read_text(r, &content, key));
    SC_TRY(new_message(r, role, &message));
    return set(r, message, "content", json_incref(content));
}

/* Copies the members that are not null, in their order. Those that are `known` lose their capitals,
 * and those `left_out` are not copied. */
static scull_status copy_members(reader *r, json_t *to, json_t *from, const char *known,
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
static scull_status add_call(reader *r, json_t *calls, json_t *given) {
    json_t *inner = member(given, "function"), *source = inner ? inner : given, *call, *function;
    json_t *arguments = filled_member(source, "arguments");
    if (!json_string_length(member(source, "name")))
        return refuse(r, "a tool call in message %zu has no \"name\"", r->place);
    SC_TRY(unpack(r, &arguments, JSON_OBJECT, "arguments"));
    SC_TRY(append(r, calls, call = json_object()));
    SC_TRY(copy_members(r, call, given, "id|type|function", "name|arguments"));
    SC_TRY(set(r, call, "type", json_string("function")));
    SC_TRY(set(r, call, "function", function = json_object()));
    SC_TRY(copy_members(r, function, source, "name|arguments", "id|type"));
    return set(r, function, "arguments", arguments ? json_incref(arguments) : json_object());
}

static scull_status add_calls(reader *r, json_t *message, json_t *given) {
    const char *text = json_string_value(given);
    bool is_one = json_is_object(given) || (text && text[strspn(text, " \t\r\n")] == '{');
    json_t *calls, *call;
    size_t index;
    SC_TRY(unpack(r, &given, is_one ? JSON_OBJECT : JSON_ARRAY, "tool_calls"));
    if (!is_one && !json_array_size(given)) return SCULL_OK;
    if (!sc_message_has_role(message, "assistant"))
        return refuse(r, "message %zu has tool calls, but is not the assistant's", r->place);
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

/* Templates know a message's reasoning by two names, and Transformers fills both. */
static scull_status add_reasoning(reader *r, json_t *message, json_t *given) {
    json_t *reasoning = member(given, "reasoning_content"), *thinking = member(given, "thinking");
    if (!reasoning) reasoning = thinking ? thinking : member(given, "reasoning");
    if (!reasoning) return SCULL_OK;
    SC_TRY(set(r, message, "thinking", json_incref(thinking ? thinking : reasoning)));
    return set(r, message, "reasoning_content", json_incref(reasoning));
}

static scull_status add_message(reader *r, json_t *given, bool may_be_learnt) {
    const char *stated = json_string_value(member(given, "role|from"));
    word name = plain(stated ? stated : "");
    const char *role = role_of(name.chars);
    if (!role)
        return refuse(r,
                      "the \"role\" of message %zu is '%s', but must be system, developer, user, "
                      "assistant or tool",
                      r->place, sc_printable_of(stated ? stated : "").chars);
    json_t *content = member(given, "content|value"), *weight = member(given, "weight"), *message;
    json_t *calls = filled_member(given, "tool_calls|function_call");
    if (!strcmp(name.chars, "function_call")) calls = content, content = NULL;
    if (weight && truth_of(weight) < 0)
        return refuse(r, "the \"weight\" of message %zu must be 0 or 1", r->place);
    SC_TRY(new_message(r, role, &message));
    if (calls) SC_TRY(add_calls(r, message, calls));
    json_t *first = json_array_get(content, 0);
    bool is_result =
        !strcmp(role, "tool") && content && !json_is_integer(content) && !member(first, "type");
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

static scull_status add_messages(reader *r, json_t *messages, bool may_be_learnt) {
    size_t index;
    json_t *message;
    json_array_foreach(messages, index, message) {
        r->place++;
        SC_TRY(add_message(r, message, may_be_learnt));
    }
    return SCULL_OK;
}

static bool is_messages(const json_t *side) { return member(json_array_get(side, 0), "role|from"); }

static scull_status add_side(reader *r, json_t *side, const char *key, const char *role) {
    return is_messages(side) ? add_messages(r, side, !strcmp(role, "assistant"))
                             : add_turn(r, role, side, key);
}

/* The members that a record with no list of messages is read from. Any may be NULL. */
typedef struct pair {
    bool is_alpaca;
    json_t *history, *question, *inputs[2], *answer;
} pair;

static pair pair_of(json_t *json) {
    json_t *instruction = member(json, "instruction"), *input = filled_member(json, "input");
    pair p = {.is_alpaca = instruction && !member(json, "completion")};
    p.question = p.is_alpaca ? instruction : member(json, "prompt");
    p.answer = member(json, p.is_alpaca ? "output" : "completion");
    if (!p.answer) p.answer = member(json, "response");
    if (p.is_alpaca) {
        p.history = filled_member(json, "history");
        p.inputs[0] = input, p.inputs[1] = filled_member(json, "context");
    } else if (!instruction && !is_messages(p.question)) { /* else the prompt was made of it */
        p.inputs[0] = input;
    }
    return p;
}

static scull_status add_history(reader *r, json_t *history) {
    json_t *turns;
    size_t index;
    SC_TRY(unpack(r, &history, JSON_ARRAY, "history"));
    json_array_foreach(history, index, turns) {
        if (json_array_size(turns) != 2)
            return refuse(r, "its \"history\" must be a list of pairs");
        SC_TRY(add_turn(r, "user", json_array_get(turns, 0), "history"));
        SC_TRY(add_turn(r, "assistant", json_array_get(turns, 1), "history"));
    }
    return SCULL_OK;
}

/* With `is_prompt`, only the question. */
static scull_status add_pair(reader *r, pair p, bool is_prompt) {
    const char *key = p.is_alpaca ? "instruction" : "prompt";
    SC_TRY(add_history(r, p.history));
    for (int i = 0; i < SC_COUNT(p.inputs); i++) {
        json_t *parts;
        if (!p.inputs[i]) continue;
        SC_TRY(read_text(r, &p.question, key));
        SC_TRY(read_text(r, &p.inputs[i], i ? "context" : "input"));
        SC_TRY(new_list(r, &parts));
        if (json_string_length(p.question)) SC_TRY(append(r, parts, json_incref(p.question)));
        SC_TRY(append(r, parts, json_incref(p.inputs[i])));
        SC_TRY(append(r, r->parsed, p.question = concatenated(r, parts, "\n\n")));
    }
    SC_TRY(add_side(r, p.question, key, "user"));
    return is_prompt ? SCULL_OK
                     : add_side(r, p.answer, p.is_alpaca ? "output" : "completion", "assistant");
}

/* first: the number of messages that the record's "system" has given. */
static scull_status drop_second_system(reader *r, size_t first) {
    json_t *all = r->record->messages, *next = json_array_get(all, first);
    if (!first || !sc_message_has_role(next, "system")) return SCULL_OK;
    if (!json_equal(json_object_get(next, "content"),
                    json_object_get(json_array_get(all, 0), "content")))
        return refuse(r, "it has a \"system\", and another system message; remove one");
    json_array_remove(all, 0);
    return SCULL_OK;
}

static scull_status add_turns(reader *r, json_t *json, bool is_prompt) {
    json_t *system = filled_member(json, SYSTEM_KEYS), *all = r->record->messages;
    json_t *messages = filled_member(json, MESSAGES_KEYS);
    if (system) SC_TRY(add_side(r, system, "system", "system"));
    size_t first = json_array_size(all);
    if (messages) {
        SC_TRY(unpack(r, &messages, JSON_ARRAY, "messages"));
        SC_TRY(add_messages(r, messages, true));
        if (is_prompt &&
            sc_message_has_role(json_array_get(all, json_array_size(all) - 1), "assistant"))
            json_array_remove(all, json_array_size(all) - 1);
    } else {
        pair p = pair_of(json);
        SC_TRY(add_pair(r, p, is_prompt));
        if (!p.is_alpaca && !system && !r->place) r->record->kind = SC_PAIR_RECORD;
    }
    return drop_second_system(r, first);
}

static scull_status add_extras(reader *r, json_t *json) {
    json_t *tools = filled_member(json, "tools|functions"),
           *documents = filled_member(json, "documents");
    json_t *variables = filled_member(json, "chat_template_kwargs"), *tool;
    size_t index;
    SC_TRY(unpack(r, &tools, JSON_ARRAY, "tools"));
    SC_TRY(unpack(r, &documents, JSON_ARRAY, "documents"));
    SC_TRY(unpack(r, &variables, JSON_OBJECT, "chat_template_kwargs"));
    json_array_foreach(tools, index, tool) {
        if (!json_is_object(tool)) return refuse(r, "each of its \"tools\" must be an object");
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
    return filled_member(json, MESSAGES_KEYS) || member(json, "prompt|completion|instruction");
}

static scull_status start_chat(reader *r) {
    r->record->kind = SC_CHAT_RECORD;
    if ((r->record->messages = json_array()) && (r->parsed = json_array())) return SCULL_OK;
    return sc_json_out_of_memory(r->host);
}

/* ---- Preferences ---- */

bool sc_is_preference(json_t *json) {
    return member(json, "chosen|rejected") ||
           (member(json, CHOSEN_KEYS) && member(json, REJECTED_KEYS));
}

static json_t *answer_of(json_t *json, sc_side side) {
    return member(json, side ? REJECTED_KEYS : CHOSEN_KEYS);
}

/* OpenAI's form has its messages and its tools within "input". */
static json_t *context_of(json_t *json) {
    return json_is_object(member(json, "input")) ? member(json, "input") : json;
}

static pair question_of(json_t *json) {
    pair p = pair_of(json);
    if (!p.question) p.question = filled_member(json, MESSAGES_KEYS);
    if (!p.question) p.question = member(json, "question|query");
    if (!p.question) p.question = p.inputs[0], p.inputs[0] = NULL;
    return p;
}

/* Makes a list of one message, or of messages that a table has within a string. Other text stays,
 * also if it is JSON. */
static scull_status as_messages(reader *r, json_t **side, const char *key) {
    const char *text = json_string_value(*side);
    json_t *value = *side;
    if (text && strspn(text, "[{")) {
        SC_TRY(sc_json_load(r->host, text, (int64_t)json_string_length(*side), 0, NULL, &value));
        if (value) SC_TRY(append(r, r->parsed, value));
        if (!value && !strncmp(text, "[{'", 3) &&
            (strstr(text, "'role':") || strstr(text, "'from':")))
            return unpack(r, side, JSON_ARRAY, key); /* which says what is wrong */
    }
    bool is_one = member(value, "role|from") && member(value, "content|value|tool_calls");
    if (is_one) return append(r, r->parsed, *side = json_pack("[O]", value));
    if (is_messages(value)) *side = value;
    return SCULL_OK;
}

static bool is_assistants(json_t *message) {
    const char *stated = json_string_value(member(message, "role|from"));
    const char *role = role_of(plain(stated ? stated : "").chars);
    return role && !strcmp(role, "assistant");
}

static bool is_whole_chat(json_t *side) {
    return is_messages(side) && !is_assistants(json_array_get(side, 0));
}

/* The prompt is the messages that both begin with. */
static scull_status add_whole_chat(reader *r, json_t *own, json_t *other) {
    size_t common = 0,
           shorter = (size_t)sc_min((int64_t)json_array_size(own), (int64_t)json_array_size(other));
    while (common + 1 < shorter &&
           json_equal(json_array_get(own, common), json_array_get(other, common)))
        common++;
    if (!common || !is_assistants(json_array_get(own, common)))
        return refuse(
            r,
            "its \"chosen\" and \"rejected\" must be the same chat up to a message of the "
            "assistant's, but message %zu is not so",
            common + 1);
    for (size_t i = 0; i < json_array_size(own); i++) {
        r->place++;
        SC_TRY(add_message(r, json_array_get(own, i), i >= common));
    }
    return SCULL_OK;
}

/* Whether a prompt beside whole chats is one of their messages again, or ends with one. */
static bool repeats(json_t *prompt, json_t *chat) {
    json_t *last = json_array_get(prompt, json_array_size(prompt) - 1), *message;
    size_t index;
    if (last) prompt = member(last, "content|value");
    json_array_foreach(chat, index, message) {
        if (json_equal(prompt, member(message, "content|value"))) return true;
    }
    return false;
}

/* With no prompt, the two must at least begin with the same word. */
static scull_status read_whole_text(reader *r, json_t *answers[SC_SIDES], sc_side side) {
    enum { LEAST_PROMPT = 8 }; /* bytes, in a language that has no spaces */
    const char *chosen = json_string_value(answers[SC_CHOSEN]),
               *rejected = json_string_value(answers[SC_REJECTED]);
    size_t word_end = chosen ? strspn(chosen, " \n") : 0;
    if (chosen)
        word_end += (size_t)sc_min((int64_t)strcspn(chosen + word_end, " \n") + 1, LEAST_PROMPT);
    if (!chosen || !rejected || json_array_size(r->record->messages) ||
        strncmp(chosen, rejected, word_end) != 0)
        return refuse(
            r, "its \"prompt\" is missing, empty or null, and its answers do not begin with one");
    r->record->kind = SC_TEXT_RECORD;
    r->record->text = json_incref(answers[side]);
    return SCULL_OK;
}

static scull_status add_preference(reader *r, json_t *json, sc_side side) {
    json_t *answers[SC_SIDES], *context = context_of(json),
                               *system = filled_member(json, SYSTEM_KEYS);
    pair p = question_of(context);
    SC_TRY(as_messages(r, &p.question, "prompt"));
    for (sc_side i = SC_CHOSEN; i < SC_SIDES; i++) {
        if (!(answers[i] = answer_of(json, i)))
            return refuse(r,
                          "its \"%s\" is missing, empty or null, but a preference needs both "
                          "\"chosen\" and \"rejected\"",
                          sc_side_name(i));
        SC_TRY(as_messages(r, &answers[i], sc_side_name(i)));
    }
    if (system) SC_TRY(add_side(r, system, "system", "system"));
    size_t first = json_array_size(r->record->messages);
    if (is_whole_chat(answers[SC_CHOSEN]) || is_whole_chat(answers[SC_REJECTED])) {
        if (json_is_array(p.question) && !repeats(p.question, answers[SC_CHOSEN]) &&
            !repeats(p.question, answers[SC_REJECTED]))
            return refuse(r, "its answers are whole chats, which lack its prompt; begin each with "
                             "the assistant's message, or remove the prompt");
        SC_TRY(add_whole_chat(r, answers[side], answers[!side]));
    } else if (p.question) {
        SC_TRY(add_pair(r, p, true));
        if (sc_message_has_role(
                json_array_get(r->record->messages, json_array_size(r->record->messages) - 1),
                "assistant"))
            return refuse(r, "its prompt ends with a message of the assistant's; remove that one");
        SC_TRY(add_side(r, answers[side], sc_side_name(side), "assistant"));
        bool is_plain = !p.is_alpaca && !system && !r->place && !is_messages(answers[!side]);
        if (is_plain) r->record->kind = SC_PAIR_RECORD;
    } else {
        return read_whole_text(r, answers, side);
    }
    SC_TRY(drop_second_system(r, first));
    return add_extras(r, context);
}

static bool preference_reads(json_t *json, const json_t *value) {
    pair p = question_of(json);
    json_t *chosen = answer_of(json, SC_CHOSEN);
    if (value == p.question) return !is_whole_chat(chosen) || repeats(p.question, chosen);
    return value == chosen || value == answer_of(json, SC_REJECTED) || value == p.history ||
           value == p.inputs[0] || value == p.inputs[1];
}

/* ---- Any record ---- */

bool sc_is_record(json_t *json) {
    return has_turns(json) || member(json, "text") || sc_is_preference(json);
}

bool sc_record_reads(json_t *json, const json_t *value) {
    static const char *const beside_turns[] = {
        SYSTEM_KEYS, MESSAGES_KEYS,          "tools|functions",
        "documents", "chat_template_kwargs", "label"};
    if (!has_turns(json) && !sc_is_preference(json)) return value == member(json, "text");
    for (int i = 0; i < SC_COUNT(beside_turns); i++)
        if (value == member(json, beside_turns[i])) return true;
    if (sc_is_preference(json)) return preference_reads(json, value);
    if (filled_member(json, MESSAGES_KEYS)) return false;
    pair p = pair_of(json);
    return value == p.history || value == p.question || value == p.inputs[0] ||
           value == p.inputs[1] || value == p.answer;
}

/* The place of the first message that is learnt; their number if none is. */
static size_t first_answer(const sc_record *record) {
    size_t index = 0, count = json_array_size(record->messages);
    while (index < count && !sc_message_is_learnt(json_array_get(record->messages, index))) index++;
    return index;
}

static scull_status need_answer(reader *r) {
    if (first_answer(r->record) < json_array_size(r->record->messages)) return SCULL_OK;
    return refuse(r, "it has no message of the assistant's to learn; remove it");
}

static scull_status read_chat(reader *r, json_t *json, bool is_prompt) {
    if (!is_prompt && !truth_of(member(json, "label")))
        return refuse(r, "its \"label\" is false, so its answer is one to avoid, but it would be "
                         "learnt; remove it");
    SC_TRY(start_chat(r));
    SC_TRY(add_turns(r, json, is_prompt));
    SC_TRY(add_extras(r, json));
    if (!is_prompt) return need_answer(r);
    return json_array_size(r->record->messages) ? SCULL_OK
                                                : refuse(r, "it has no message to answer");
}

scull_status sc_preference_read(const scull_host *host, json_t *json, sc_side side,
                                sc_record *record) {
    reader r = {host, record, .place = 0};
    *record = (sc_record){0};
    scull_status status = start_chat(&r);
    if (!status) status = add_preference(&r, json, side);
    if (!status && record->kind != SC_TEXT_RECORD) status = need_answer(&r);
    json_decref(r.parsed);
    return status;
}

static scull_status read_preferences_prompt(const scull_host *host, json_t *json,
                                            sc_record *record) {
    SC_TRY(sc_preference_read(host, json, SC_CHOSEN, record));
    if (record->kind == SC_TEXT_RECORD)
        return sc_fail(host, SCULL_ERR_DATA, "it has no \"prompt\" to answer");
    size_t first = first_answer(record);
    while (!json_array_remove(record->messages, first)) continue;
    return SCULL_OK;
}

scull_status sc_record_read(const scull_host *host, json_t *json, bool is_prompt,
                            sc_record *record) {
    reader r = {host, record, .place = 0};
    *record = (sc_record){0};
    if (is_prompt && !has_turns(json) && sc_is_preference(json))
        return read_preferences_prompt(host, json, record);
    if (!is_prompt && member(json, "chosen|rejected"))
        return refuse(&r, "it has \"chosen\" or \"rejected\", so it is a preference, which needs a "
                          "file of those alone and --task dpo; to learn the chosen answer, keep it "
                          "alone, as \"completion\"");
    if (has_turns(json)) {
        scull_status status = read_chat(&r, json, is_prompt);
        json_decref(r.parsed);
        return status;
    }
    if (json_is_string(member(json, "text"))) {
        *record = (sc_record){SC_TEXT_RECORD, .text = json_incref(member(json, "text"))};
        return SCULL_OK;
    }
    const char *first = json_object_iter_key(json_object_iter(json));
    return refuse(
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
