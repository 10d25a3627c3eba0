/* preferences.c: a prompt with a chosen and a rejected answer, in the forms that people have. */
#include "base/list.h"
#include "base/shape.h"
#include "formats/json.h"
#include "text/record_reading.h"

#include <string.h>

#define CHOSEN_KEYS "chosen|chosen_response|response_chosen|preferred_output"
#define REJECTED_KEYS "rejected|rejected_response|response_rejected|non_preferred_output"

bool sc_is_preference(json_t *json) {
    return sc_record_member(json, "chosen|rejected") ||
           (sc_record_member(json, CHOSEN_KEYS) && sc_record_member(json, REJECTED_KEYS));
}

static json_t *answer_of(json_t *json, sc_side side) {
    return sc_record_member(json, side ? REJECTED_KEYS : CHOSEN_KEYS);
}

/* OpenAI's form has its messages and its tools within "input". */
static json_t *context_of(json_t *json) {
    return json_is_object(sc_record_member(json, "input")) ? sc_record_member(json, "input") : json;
}

static sc_record_pair question_of(json_t *json) {
    sc_record_pair p = sc_pair_of(json);
    if (!p.question) p.question = sc_filled_member(json, SC_MESSAGES_KEYS);
    if (!p.question) p.question = sc_record_member(json, "question|query");
    if (!p.question) p.question = p.inputs[0], p.inputs[0] = NULL;
    return p;
}

/* Makes a list of one message, or of messages that a table has within a string. Other text stays,
 * also if it is JSON. */
static scull_status as_messages(sc_record_reader *r, json_t **side, const char *key) {
    const char *text = json_string_value(*side);
    json_t *value = *side;
    if (text && strspn(text, "[{")) {
        SC_TRY(sc_json_load(r->host, text, (int64_t)json_string_length(*side), 0, NULL, &value));
        if (value) SC_TRY(sc_record_append(r, r->parsed, value));
        if (!value && !strncmp(text, "[{'", 3) &&
            (strstr(text, "'role':") || strstr(text, "'from':")))
            return sc_unpack_member(r, side, JSON_ARRAY, key); /* which says what is wrong */
    }
    bool is_one =
        sc_record_member(value, "role|from") && sc_record_member(value, "content|value|tool_calls");
    if (is_one) return sc_record_append(r, r->parsed, *side = json_pack("[O]", value));
    if (sc_is_messages(value)) *side = value;
    return SCULL_OK;
}

static bool is_whole_chat(json_t *side) {
    return sc_is_messages(side) && !sc_is_assistants(json_array_get(side, 0));
}

/* The prompt is the messages that both begin with. */
static scull_status add_whole_chat(sc_record_reader *r, json_t *own, json_t *other) {
    size_t common = 0,
           shorter = (size_t)sc_min((int64_t)json_array_size(own), (int64_t)json_array_size(other));
    while (common + 1 < shorter &&
           json_equal(json_array_get(own, common), json_array_get(other, common)))
        common++;
    if (!common || !sc_is_assistants(json_array_get(own, common)))
        return sc_refuse_record(
            r,
            "its \"chosen\" and \"rejected\" must be the same chat up to a message of the "
            "assistant's, but message %zu is not so",
            common + 1);
    for (size_t i = 0; i < json_array_size(own); i++) {
        r->place++;
        SC_TRY(sc_add_message(r, json_array_get(own, i), i >= common));
    }
    return SCULL_OK;
}

/* Whether a prompt beside whole chats is one of their messages again, or ends with one. */
static bool repeats(json_t *prompt, json_t *chat) {
    json_t *last = json_array_get(prompt, json_array_size(prompt) - 1), *message;
    size_t index;
    if (last) prompt = sc_record_member(last, "content|value");
    json_array_foreach(chat, index, message) {
        if (json_equal(prompt, sc_record_member(message, "content|value"))) return true;
    }
    return false;
}

/* With no prompt, the two must at least begin with the same word. */
static scull_status read_whole_text(sc_record_reader *r, json_t *answers[SC_SIDES], sc_side side) {
    enum { LEAST_PROMPT = 8 }; /* bytes, in a language that has no spaces */
    const char *chosen = json_string_value(answers[SC_CHOSEN]),
               *rejected = json_string_value(answers[SC_REJECTED]);
    size_t word_end = chosen ? strspn(chosen, " \n") : 0;
    if (chosen)
        word_end += (size_t)sc_min((int64_t)strcspn(chosen + word_end, " \n") + 1, LEAST_PROMPT);
    if (!chosen || !rejected || json_array_size(r->record->messages) ||
        strncmp(chosen, rejected, word_end) != 0)
        return sc_refuse_record(
            r, "its \"prompt\" is missing, empty or null, and its answers do not begin with one");
    r->record->kind = SC_TEXT_RECORD;
    r->record->text = json_incref(answers[side]);
    return SCULL_OK;
}

static scull_status add_preference(sc_record_reader *r, json_t *json, sc_side side) {
    json_t *answers[SC_SIDES], *context = context_of(json),
                               *system = sc_filled_member(json, SC_SYSTEM_KEYS);
    sc_record_pair p = question_of(context);
    SC_TRY(as_messages(r, &p.question, "prompt"));
    for (sc_side i = SC_CHOSEN; i < SC_SIDES; i++) {
        if (!(answers[i] = answer_of(json, i)))
            return sc_refuse_record(
                r,
                "its \"%s\" is missing, empty or null, but a preference needs both "
                "\"chosen\" and \"rejected\"",
                sc_side_name(i));
        SC_TRY(as_messages(r, &answers[i], sc_side_name(i)));
    }
    if (system) SC_TRY(sc_add_side(r, system, "system", "system"));
    size_t first = json_array_size(r->record->messages);
    if (is_whole_chat(answers[SC_CHOSEN]) || is_whole_chat(answers[SC_REJECTED])) {
        if (json_is_array(p.question) && !repeats(p.question, answers[SC_CHOSEN]) &&
            !repeats(p.question, answers[SC_REJECTED]))
            return sc_refuse_record(
                r, "its answers are whole chats, which lack its prompt; begin each with "
                   "the assistant's message, or remove the prompt");
        SC_TRY(add_whole_chat(r, answers[side], answers[!side]));
    } else if (p.question) {
        SC_TRY(sc_add_pair(r, p, true));
        if (sc_message_has_role(
                json_array_get(r->record->messages, json_array_size(r->record->messages) - 1),
                "assistant"))
            return sc_refuse_record(
                r, "its prompt ends with a message of the assistant's; remove that one");
        SC_TRY(sc_add_side(r, answers[side], sc_side_name(side), "assistant"));
        bool is_plain = !p.is_alpaca && !system && !r->place && !sc_is_messages(answers[!side]);
        if (is_plain) r->record->kind = SC_PAIR_RECORD;
    } else {
        return read_whole_text(r, answers, side);
    }
    SC_TRY(sc_drop_second_system(r, first));
    return sc_add_extras(r, context);
}

bool sc_preference_reads(json_t *json, const json_t *value) {
    sc_record_pair p = question_of(json);
    json_t *chosen = answer_of(json, SC_CHOSEN);
    if (value == p.question) return !is_whole_chat(chosen) || repeats(p.question, chosen);
    return value == chosen || value == answer_of(json, SC_REJECTED) || value == p.history ||
           value == p.inputs[0] || value == p.inputs[1];
}

scull_status sc_preference_read(const scull_host *host, json_t *json, sc_side side,
                                sc_record *record) {
    sc_record_reader r = {host, record, .place = 0};
    *record = (sc_record){0};
    scull_status status = sc_start_chat(&r);
    if (!status) status = add_preference(&r, json, side);
    if (!status && record->kind != SC_TEXT_RECORD) status = sc_need_answer(&r);
    json_decref(r.parsed);
    return status;
}

scull_status sc_read_preferences_prompt(const scull_host *host, json_t *json, sc_record *record) {
    SC_TRY(sc_preference_read(host, json, SC_CHOSEN, record));
    if (record->kind == SC_TEXT_RECORD)
        return sc_fail(host, SCULL_ERR_DATA, "it has no \"prompt\" to answer");
    size_t first = sc_first_answer(record);
    while (!json_array_remove(record->messages, first)) continue;
    return SCULL_OK;
}
