/* byte_lm.c: language models with no tokenizer, on the bytes of a text or on arrays of tokens. They
 * learn as classifiers of each next token. */
#include "tasks/tasks.h"

static bool matches_bytes(const sc_signature *signature, const sc_config *config,
                          const sc_schema *schema) {
    (void)signature, (void)config;
    return schema->is_text;
}

static bool matches_tokens(const sc_signature *signature, const sc_config *config,
                           const sc_schema *schema) {
    (void)config, (void)schema;
    return signature->is_language_model;
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft, sc_schema *schema,
                        sc_data_request *request) {
    int64_t length = sc_elements(&schema->inputs[0].sample);
    (void)summary, (void)request;
    SC_TRY(sc_default_integer(draft, SC_FROM_TASK, SC_OPTION_CONTEXT, length));
    if (task->config->language.sequence_length != length)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--context is %" PRId64 ", but the arrays, or the run that this starts from, "
                       "have %" PRId64 " tokens in a sample; leave it out",
                       task->config->language.sequence_length, length);
    SC_TRY(sc_check_language_options(task, !task->source->signature.is_language_model));
    return sc_fit_supervised(task, draft);
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    return phase == SC_GENERATION ? sc_build_next_token(task, g)
                                  : sc_build_classifier(task, g, phase);
}

/* ---- Generation ---- */

static int64_t vocabulary(const sc_task *task) {
    (void)task;
    return SC_BYTE_VALUES;
}

static scull_status encode_prompt(const sc_task *task, const char *prompt, sc_dialogue *tokens) {
    SC_TRY(sc_require_option(task->host, task->config, SC_OPTION_PROMPT));
    while (*prompt) sc_dialogue_add_token(tokens, (uint8_t)*prompt++);
    return tokens->status;
}

static bool ends_text(const sc_task *task, uint32_t token) {
    (void)task, (void)token;
    return false;
}

static scull_status decode(const sc_task *task, const sc_dialogue *tokens, int64_t given,
                           int64_t count, sc_results *results) {
    char *bytes = sc_alloc(task->host, (size_t)count + 1, 1);
    (void)given;
    if (!bytes) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) bytes[i] = (char)tokens->tokens[i];
    sc_add_harmless_text(&results->text, bytes, bytes + count);
    sc_free(task->host, bytes);
    return SCULL_OK;
}

static const sc_text_codec codec = {"bytes", vocabulary, encode_prompt, ends_text, decode};

#define AS_A_CLASSIFIER \
    .defaults = SC_USUAL_DEFAULTS, .option_groups = SC_SEQUENCE_OPTIONS, .fit = fit, .build = build, \
    .metrics = sc_classification_metrics, .chart = &sc_metric_confusion, .predict = sc_predict_class, \
    .prediction_writer = &sc_array_predictions

const sc_task_type sc_task_byte_lm = {
    .name = "byte-lm", .matches = matches_bytes, .codec = &codec, AS_A_CLASSIFIER};
const sc_task_type sc_task_token_lm = {.name = "token-lm", .matches = matches_tokens, AS_A_CLASSIFIER};
