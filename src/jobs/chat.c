/* chat.c: a conversation with a language model. The cache keeps what the turns have in common. */
#include "formats/json.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

typedef struct conversation {
    const sc_setup *setup;
    sc_generator generator;
    json_t *all;    /* the messages */
    json_t *record; /* with those that the model still sees */
} conversation;

static scull_status add_message(conversation *c, const char *role, const char *content) {
    json_t *message = json_pack("{s:s, s:s}", "role", role, "content", content);
    bool failed = json_array_append(json_object_get(c->record, "messages"), message);
    return json_array_append_new(c->all, message) || failed ? sc_json_out_of_memory(c->setup->host)
                                                            : SCULL_OK;
}

/* The first turns make way where the answer would have too few positions. */
static scull_status ask(conversation *c) {
    const sc_setup *s = c->setup;
    json_t *seen = json_object_get(c->record, "messages");
    sc_answer *a = c->generator.answers;
    int64_t most = sc_longest_prompt(s), turns = (int64_t)json_array_size(seen) / 2;
    most -= sc_min(s->config->generate.tokens, most / 2);
    SC_TRY(sc_answer_start(a, c->record, false));
    while (a->given > most && json_array_size(seen) > 1) {
        for (int i = 0; i < 2; i++) json_array_remove(seen, 0);
        SC_TRY(sc_answer_start(a, c->record, false));
    }
    if ((int64_t)json_array_size(seen) / 2 < turns)
        sc_notice(
            s->host,
            "the conversation is too long for the model, which forgets its first %zu messages",
            json_array_size(c->all) - json_array_size(seen));
    return sc_check_prompt(a);
}

static scull_status converse(conversation *c) {
    const sc_setup *s = c->setup;
    const scull_job_options *options = &s->call->options;
    for (const char *message; (message = options->next_message(options->user));) {
        if (!sc_is_utf8(message))
            return sc_fail(s->host, SCULL_ERR_DATA, "the message is not UTF-8 text: '%s'",
                           sc_printable_of(message).chars);
        SC_TRY(add_message(c, "user", message));
        SC_TRY(ask(c));
        scull_status status = sc_stream_answer(&c->generator);
        if (status && status != SCULL_ERR_CANCELLED) return status;
        const char *answer = sc_text_chars(&c->generator.answers->text);
        SC_TRY(add_message(c, "assistant", answer));
        sc_text_add(&s->results->text, "%s\n", answer);
        SC_TRY(status);
    }
    return SCULL_OK;
}

static scull_status chat(const sc_setup *s) {
    if (!s->task->chat || !sc_chat_has_template(s->task->chat->template))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the model has no chat template; %suse 'scull generate'",
                       s->task->chat ? "give one with --template, or " : "");
    conversation c = {s, .all = json_array(), .record = json_pack("{s:[]}", "messages")};
    scull_status status = sc_generator_open(&c.generator, s, 1);
    if (!status) status = c.all && c.record ? converse(&c) : sc_json_out_of_memory(s->host);
    sc_add_result(s->results, "messages", c.all);
    sc_generator_close(&c.generator);
    json_decref(c.record);
    return status;
}

scull_status sc_run_chat(const sc_invocation *call) {
    if (!call->options.next_message)
        return sc_fail(call->host, SCULL_ERR_USAGE, "chat: scull_job_options has no next_message");
    return sc_with_setup(call, sc_request_trained_model(call, SC_GENERATION), chat);
}
