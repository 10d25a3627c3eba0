/* generate.c: answers one prompt, or continues it, with a language model. */
#include "formats/json.h"
#include "jobs/jobs.h"
#include "run/decoding.h"

static void report(const sc_setup *s, const sc_answer *a) {
    const char *text = sc_text_chars(&a->text);
    json_t *tokens = json_array();
    for (int64_t i = a->given; i < a->count; i++)
        sc_append_result(s->results, tokens, json_integer(a->ids[i]));
    if (s->task->chat)
        sc_add_result(s->results, "cache", json_boolean(s->source->signature.has_kv_cache));
    sc_add_result(s->results, "text", json_string(text));
    sc_add_result(s->results, "tokens", tokens);
    sc_add_result(s->results, "finish_reason", json_string(sc_finish_reason(a)));
    sc_text_add(&s->results->text, "%s%s", text,
                *text && text[a->text.length - 1] == '\n' ? "" : "\n");
}

static scull_status generate(const sc_setup *s) {
    const char *prompt = s->config->generate.prompt;
    if (!s->task->chat) SC_TRY(sc_require_option(s->host, s->config, SC_OPTION_PROMPT));
    if (!prompt) sc_notice(s->host, "the prompt is empty; give one with --prompt");
    json_t *record = json_pack("{s:s}", "prompt", prompt ? prompt : "");
    if (!record) return sc_json_out_of_memory(s->host);
    sc_generator g;
    scull_status status = sc_generator_open(&g, s, 1);
    if (!status) status = sc_answer_start(g.answers, record, true);
    if (!status) status = sc_check_prompt(g.answers);
    if (!status) status = sc_stream_answer(&g);
    if (!status || status == SCULL_ERR_CANCELLED) report(s, g.answers);
    sc_generator_close(&g);
    json_decref(record);
    return status;
}

scull_status sc_run_generate(const sc_invocation *call) {
    return sc_with_setup(call, sc_request_trained_model(call, SC_GENERATION), generate);
}
