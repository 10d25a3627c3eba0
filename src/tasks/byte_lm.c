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

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    int64_t length = sc_elements(&schema->inputs[0].sample);
    (void)summary, (void)request;
    SC_TRY(sc_default_integer(draft, SC_FROM_TASK, SC_OPTION_CONTEXT, length));
    if (task->config->language.sequence_length != length)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--context is %" PRId64
                       ", but the arrays, or the run that this starts from, "
                       "have %" PRId64 " tokens in a sample; leave it out",
                       task->config->language.sequence_length, length);
    SC_TRY(sc_check_language_options(task));
    task->vocabulary = SC_BYTE_VALUES;
    SC_TRY(sc_default_generation(draft));
    return sc_fit_supervised(task, draft);
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    return phase == SC_GENERATION ? sc_build_next_token(task, g)
                                  : sc_build_classifier(task, g, phase);
}

static scull_status encode_prompt(const sc_task *task, json_t *record, sc_region *region,
                                  sc_encoded_record *prompt) {
    const json_t *text = json_object_get(record, "prompt");
    size_t count = json_string_length(text);
    if (!count)
        return sc_fail(
            task->host, SCULL_ERR_USAGE,
            "a model of bytes only continues a text, so it needs a --prompt that is not empty");
    uint32_t *tokens = sc_region_alloc(region, count, sizeof *tokens);
    if (!tokens) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) tokens[i] = (uint8_t)json_string_value(text)[i];
    *prompt = (sc_encoded_record){SC_TEXT_RECORD, tokens, (int64_t)count, .is_plain = true};
    return SCULL_OK;
}

static const sc_metric *const metrics[] = {&sc_metric_loss, &sc_metric_accuracy, NULL};

#define AS_A_CLASSIFIER                                                                            \
    .defaults = SC_USUAL_DEFAULTS, .option_groups = SC_SEQUENCE_OPTIONS, .fit = fit,               \
    .build = build, .metrics = metrics, .chart = &sc_metric_confusion,                             \
    .predict = sc_predict_class, .prediction_writer = &sc_array_predictions,                       \
    .preview = sc_preview_features

const sc_task_type sc_task_byte_lm = {
    .name = "causal-lm", .matches = matches_bytes, .encode_prompt = encode_prompt, AS_A_CLASSIFIER};
const sc_task_type sc_task_token_lm = {
    .name = "causal-lm", .matches = matches_tokens, AS_A_CLASSIFIER};
