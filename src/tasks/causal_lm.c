/* causal_lm.c: a language model learns each next token of texts and chats. */
#include "formats/json.h"
#include "passes/passes.h"
#include "runtime/context.h"
#include "tasks/tasks.h"

#include <stdio.h>

static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    (void)signature;
    return sc_is_tokenized(config, schema);
}

static scull_status choose_sequence_length(const sc_task *task, sc_draft *draft) {
    const sc_signature *signature = &task->source->signature;
    int64_t most = signature->fixed_length ? signature->fixed_length : signature->max_positions;
    most = most ? sc_min(most, SC_LONGEST_SEQUENCE) : SC_LONGEST_SEQUENCE;
    SC_TRY(sc_default_integer(draft, SC_FROM_TASK, SC_OPTION_CONTEXT, most));
    int64_t length = task->config->language.sequence_length;
    if (signature->fixed_length ? length == most : length <= most) return SCULL_OK;
    return sc_fail(task->host, SCULL_ERR_USAGE,
                   "--context is %" PRId64 ", but %s takes %s %" PRId64 " tokens; leave it out",
                   length, task->config->model.name,
                   signature->fixed_length == most ? "just" : "at most", most);
}

/* Only --context or the model cuts a chat. A text is cut anyway, by default into short windows. */
static scull_status choose_window(const sc_task *task, const sc_draft *draft, sc_schema *schema,
                                  int64_t *window) {
    enum { USUAL_WINDOW = 512 };
    sc_origin origin = draft->origin[SC_OPTION_CONTEXT];
    int64_t stored = json_integer_value(json_object_get(schema->chat, "window"));
    *window = task->config->language.sequence_length;
    if (!schema->chat || task->source->signature.fixed_length) return SCULL_OK;
    if (origin != SC_FROM_USER && origin != SC_FROM_RUN) *window = sc_min(*window, USUAL_WINDOW);
    if (stored > 0 &&
        (origin == SC_FROM_RUN || (task->source->stored && task->config->train.resumes)))
        *window = sc_min(*window, stored);
    return json_object_set_new(schema->chat, "window", json_integer(*window))
               ? sc_json_out_of_memory(task->host)
               : SCULL_OK;
}

/* A GPU wants many rows at once, which it can have only if no scores are held. */
static void choose_packing(const sc_task *task, sc_text_options *text) {
    const sc_signature *signature = &task->source->signature;
    const scull_device *device = task->source->context->device;
    text->has_long_packs =
        signature->takes_packs && !signature->holds_scores && !device->host_memory &&
        sc_real_type(task->config) != SCULL_F64 &&
        sc_has_own_kernel(&(sc_target){.device = device}, "attention_in_ranges", SCULL_F32);
    text->is_packed = text->has_long_packs || (signature->takes_packs && device->host_memory);
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    const sc_config *config = task->config;
    SC_TRY(sc_require_option(task->host, config, SC_OPTION_TOKENIZER));
    if (schema->is_fitted && !schema->has_tokenizer)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--tokenizer applies only to a language model, and to no run that began "
                       "without it; leave it out");
    if (config->loss.class_weights)
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--class-weights does not apply to a tokenizer's tokens; leave it out");
    SC_TRY(sc_check_language_options(task));
    SC_TRY(sc_require_loss(task, draft, SC_LOSS_CROSS_ENTROPY));
    SC_TRY(choose_sequence_length(task, draft));
    SC_TRY(sc_open_chat(task, draft, schema));
    SC_TRY(choose_window(task, draft, schema, &request->text.window));
    request->text.chat = task->chat;
    request->text.decides_framing = schema->chat && !config->language.template;
    request->text.has_fixed_length = task->source->signature.fixed_length > 0;
    choose_packing(task, &request->text);
    request->sequence_length = config->language.sequence_length;
    /* The output is each row's count of tokens that were predicted right. */
    task->head = (sc_model_head){SC_LOSS_CROSS_ENTROPY, sc_dense(SCULL_F32, 0, NULL), 1};
    if (summary) return SCULL_OK;
    int64_t length = schema->is_fitted ? sc_elements(&schema->target.sample) : request->text.window;
    if (task->source->signature.fixed_length) length = request->sequence_length;
    sc_schema_set_sequences(schema, sc_min(length, request->sequence_length), task->vocabulary);
    return SCULL_OK;
}

static scull_status describe_data(const sc_task *task, sc_results *results) {
    const sc_lengths *lengths = &task->data->lengths;
    char buckets[SC_MOST_BUCKETS * 16] = "";
    sc_add_result(results, "truncated", json_integer(lengths->truncated));
    sc_add_result(results, "dropped", json_integer(lengths->dropped));
    for (int i = 0, at = 0; i < lengths->bucket_count; i++)
        at += sprintf(buckets + at, "%s%" PRId64, i ? ", " : "", lengths->buckets[i]);
    if (lengths->is_packed)
        sc_notice(task->host,
                  "lengths  %" PRId64 " tokens, %" PRId64 " of them learnt; samples are packed",
                  lengths->tokens, lengths->labels);
    else
        sc_notice(task->host, "lengths  samples are padded to %s tokens", buckets);
    if (task->data->has_chats) return task->chat->template ? sc_chat_notice(task->chat) : SCULL_OK;
    sc_notice(task->host, "text     it is plain text, so the loss is on every token%s",
              lengths->has_pairs ? " from where a pair's two texts differ" : "");
    return SCULL_OK;
}

/* shape: [2], of the labels. */
static scull_status build_logits(const sc_task *task, scull_graph *g, sc_phase phase,
                                 int64_t *shape, scull_value **logits) {
    int64_t fixed = task->source->signature.fixed_length, vocabulary = task->schema->id_rows;
    if (task->data->lengths.is_packed && phase != SC_PREDICTION) {
        sc_packing packing = sc_packing_new(g);
        shape[0] = 1, shape[1] = packing.labels;
        *logits = task->source->type->packed_logits(task->source, g, &packing);
        return sc_check_logits(task, g, *logits, vocabulary);
    }
    shape[0] = scull_unknown(g, "batch");
    shape[1] = fixed ? fixed : scull_unknown(g, "length");
    scull_value *ids = scull_input(g, SC_TOKEN_IDS, SCULL_I64, 2, shape);
    return sc_token_logits(task, g, ids, NULL, vocabulary, logits);
}

static scull_status build_loss(const sc_task *task, scull_graph *g, sc_phase phase) {
    int64_t shape[2];
    scull_value *logits;
    SC_TRY(build_logits(task, g, phase, shape, &logits));
    if (phase == SC_PREDICTION) { /* to export */
        scull_output(g, SC_OUTPUT, logits);
        return SCULL_OK;
    }
    if (scull_dtype_of(g, logits) != SCULL_F64) logits = scull_cast(g, logits, SCULL_F32);
    scull_value *labels = scull_input(g, SC_TARGET, SCULL_I64, 2, shape);
    scull_value *losses = scull_cross_entropy(g, logits, labels, 2);
    if (phase == SC_TRAINING) SC_TRY(sc_shape_class_loss(task, g, logits, labels, &losses));
    scull_minimize(g, losses, NULL);
    /* Compared here, so that the logits need not leave the device. */
    scull_value *is_right = scull_equal(g, scull_argmax(g, logits, 2), labels);
    scull_value *right = scull_sum(g, scull_cast(g, is_right, SCULL_I64), 1, (int32_t[]){1}, false);
    scull_output(g, SC_OUTPUT, scull_if_training(g, scull_full(g, SCULL_I64, 1, shape, 0), right));
    return SCULL_OK;
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    SC_TRY(phase == SC_GENERATION ? sc_build_next_token(task, g) : build_loss(task, g, phase));
    /* Frozen weights stay in the 16 bits that they were published in. */
    if (phase == SC_GENERATION || phase == SC_EVALUATION)
        scull_set_parameters(g, "*", SCULL_PARAMETER_TRAINED, 0);
    return SCULL_OK;
}

static scull_status encode_prompt(const sc_task *task, json_t *record, sc_region *region,
                                  sc_encoded_record *prompt) {
    (void)region;
    return sc_encode_record(task->chat, record, true, prompt);
}

/* The labels lie beside their own ids, as in Transformers. Nothing predicts the first. */
static scull_status preview(const sc_task *task, int64_t index, json_t *json, sc_text *text) {
    int64_t length;
    const uint32_t *tokens = sc_tokens_of(task->data, index, &length);
    json_t *ids = json_array(), *labels = json_array();
    bool failed = false;
    for (int64_t i = 0; i <= length; i++) {
        json_int_t id = tokens[i] & ~SC_COUNTED_TOKEN;
        failed |= json_array_append_new(ids, json_integer(id));
        failed |= json_array_append_new(
            labels, json_integer(i && tokens[i] & SC_COUNTED_TOKEN ? id : SCULL_IGNORED_LABEL));
    }
    failed |= json_object_set_new(json, SC_TOKEN_IDS, ids);
    failed |= json_object_set_new(json, "labels", labels);
    if (failed) return sc_json_out_of_memory(task->host);
    return sc_add_marked_text(task->chat->tokenizer, tokens, length + 1, "⟦", "⟧", text);
}

static const sc_metric *const metrics[] = {&sc_metric_loss, &sc_metric_token_accuracy, NULL};

const sc_task_type sc_task_causal_lm = {
    .name = "causal-lm",
    .peft_name = "CAUSAL_LM",
    .defaults = {"optimizer=adamw,lr=0.00005,clip=1,batch=8", SC_USUAL_LENGTH},
    .lora_defaults = "optimizer=adamw,lr=0.0005,clip=1,batch=8",
    .option_groups = SC_SEQUENCE_OPTIONS | SC_CHAT_OPTIONS,
    .matches = matches,
    .fit = fit,
    .describe_data = describe_data,
    .build = build,
    .metrics = metrics,
    .encode_prompt = encode_prompt,
    .preview = preview};
