/* chat.c: a conversation with a language model. The cache keeps what the turns have in common. */
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

typedef struct conversation {
    const sc_setup *setup;
    sc_generator generator;
    json_t *all;      /* the messages */
    size_t forgotten; /* the first of them, which the model no longer sees */
} conversation;

static scull_status add_message(conversation *c, const char *role, const char *content) {
    return json_array_append_new(c->all, json_pack("{s:s, s:s}", "role", role, "content", content))
               ? sc_json_out_of_memory(c->setup->host)
               : SCULL_OK;
}

static scull_status start_answer(conversation *c, size_t first) {
    json_t *record = json_pack("{s:[]}", "messages");
    bool failed = false;
    for (size_t i = first; i < json_array_size(c->all); i++)
        failed |= json_array_append(json_object_get(record, "messages"), json_array_get(c->all, i));
    scull_status status = failed ? sc_json_out_of_memory(c->setup->host)
                                 : sc_answer_start(c->generator.answers, record, false);
    json_decref(record);
    return status;
}

/* The first turns make way where the answer would have too few positions. */
static scull_status ask(conversation *c, const char *message) {
    const sc_setup *s = c->setup;
    const sc_answer *a = c->generator.answers;
    if (!sc_is_utf8(message))
        return sc_fail(s->host, SCULL_ERR_DATA, "it is not UTF-8 text: '%s'",
                       sc_printable_of(message).chars);
    SC_TRY(add_message(c, "user", message));
    int64_t most = sc_longest_prompt(s);
    most -= sc_min(s->config->generate.tokens, most / 2);
    size_t first = c->forgotten;
    SC_TRY(start_answer(c, first));
    while (a->given > most && first + 1 < json_array_size(c->all))
        SC_TRY(start_answer(c, first += 2));
    SC_TRY(sc_check_prompt(a));
    if (first > c->forgotten)
        sc_notice(
            s->host,
            "the conversation is too long for the model, which forgets its first %zu messages",
            first);
    c->forgotten = first;
    return SCULL_OK;
}

/* A message that is left out gets an empty line, so that each line in has its answer out. */
static scull_status take_turn(conversation *c, const char *message) {
    const sc_setup *s = c->setup;
    size_t count = json_array_size(c->all);
    scull_status status = ask(c, message);
    if (status == SCULL_ERR_DATA) {
        sc_notice(s->host, "the message is left out: %s", s->host->message);
        json_array_remove(c->all, count);
        sc_text_add(&s->results->text, "\n");
        return SCULL_OK;
    }
    SC_TRY(status);
    status = sc_stream_answer(&c->generator);
    if (status && status != SCULL_ERR_CANCELLED) return status;
    const char *answer = sc_text_chars(&c->generator.answers->text);
    SC_TRY(add_message(c, "assistant", answer));
    sc_text_add(&s->results->text, "%s\n", answer);
    return status;
}

static scull_status converse(conversation *c) {
    const scull_job_options *options = &c->setup->call->options;
    for (const char *message; (message = options->next_message(options->user));)
        SC_TRY(take_turn(c, message));
    return SCULL_OK;
}

static scull_status chat(const sc_setup *s) {
    if (!s->task->chat || !sc_chat_has_template(s->task->chat->template))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the model has no chat template; %suse 'scull generate'",
                       s->task->chat ? "give one with --template, or " : "");
    conversation c = {s, .all = json_array()};
    scull_status status = sc_generator_open(&c.generator, s, 1);
    if (!status) status = c.all ? converse(&c) : sc_json_out_of_memory(s->host);
    sc_add_result(s->results, "messages", c.all);
    sc_generator_close(&c.generator);
    return status;
}

scull_status sc_run_chat(const sc_invocation *call) {
    if (!call->options.next_message)
        return sc_fail(call->host, SCULL_ERR_USAGE, "chat: scull_job_options has no next_message");
    return sc_with_setup(call, sc_request_trained_model(call, SC_GENERATION), chat);
}
