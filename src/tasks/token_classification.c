/* token_classification.c: each word has a tag, which its first token learns. */
#include "tasks/texts.h"

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    SC_TRY(sc_fit_texts(task, summary, draft, schema, request));
    int64_t longest[] = {request->sequence_length, schema->classes.count};
    task->head = (sc_model_head){SC_LOSS_CROSS_ENTROPY, sc_dense(SCULL_F32, 2, longest), 1};
    return sc_require_loss(task, draft, SC_LOSS_CROSS_ENTROPY);
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    scull_value *logits;
    SC_TRY(sc_build_output(task, g, &logits));
    if (phase == SC_PREDICTION) return SCULL_OK;
    int64_t shape[] = {scull_extent_of(g, logits, 0), scull_extent_of(g, logits, 1)};
    scull_value *tags = scull_input(g, SC_TARGET, SCULL_I64, 2, shape);
    scull_value *losses = scull_cross_entropy(g, logits, tags, 2);
    if (phase == SC_TRAINING) SC_TRY(sc_shape_class_loss(task, g, logits, tags, &losses));
    scull_minimize(g, losses, NULL);
    return SCULL_OK;
}

static const sc_metric *const metrics[] = {&sc_metric_loss,          &sc_metric_word_accuracy,
                                           &sc_metric_entity_f1,     &sc_metric_entity_precision,
                                           &sc_metric_entity_recall, NULL};

const sc_task_type sc_task_token_classification = {
    SC_TEXT_TASK("token-classification", SC_TAGGED_WORDS, "batch=16,lr=0.00005", 3, 300),
    .peft_name = "TOKEN_CLS",
    .fit = fit,
    .build = build,
    .metrics = metrics,
    .predicts_json_lines = true,
    .prediction_writer = &sc_entity_predictions};
