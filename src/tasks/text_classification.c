/* text_classification.c: a text or a pair has one class, any of several labels, or a number. */
#include "tasks/texts.h"

static bool has_classes(const sc_signature *signature, const sc_config *config,
                        const sc_schema *schema) {
    (void)signature, (void)config;
    return schema->loss != SC_LOSS_MSE;
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    SC_TRY(sc_fit_texts(task, summary, draft, schema, request));
    return sc_fit_supervised(task, draft);
}

static scull_status build_regression(const sc_task *task, scull_graph *g, sc_phase phase) {
    return sc_task_regression.build(task, g, phase);
}

#define EITHER                                                                                     \
    SC_TEXT_TASK("text-classification", SC_LABELLED_TEXTS, "batch=16,lr=0.00005", 3, 300),         \
        .peft_name = "SEQ_CLS", .fit = fit, .prediction_writer = &sc_array_predictions

const sc_task_type sc_task_text_classification = {EITHER, .matches = has_classes, SC_CLASSIFIER};
const sc_task_type sc_task_text_regression = {EITHER, .build = build_regression,
                                              .metrics = sc_regression_metrics,
                                              .predict = sc_predict_value};
