/* image_classification.c: each image is of one class. A model with no head gives embeddings. */
#include "tasks/tasks.h"

static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    return schema->image.height && sc_task_classification.matches(signature, config, schema);
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    (void)schema;
    if (summary && !request->test_split) sc_notice(task->host, "task     %s", task->type->name);
    return sc_fit_supervised(task, draft);
}

/* A published model's source has defaults of its own. */
const sc_task_type sc_task_image_classification = {.name = "image-classification",
                                                   .defaults = SC_USUAL_DEFAULTS,
                                                   .matches = matches,
                                                   .fit = fit,
                                                   SC_CLASSIFIER,
                                                   .prediction_writer = &sc_array_predictions,
                                                   .preview = sc_preview_features};

/* ---- With no head ---- */

static bool has_no_head(const sc_signature *signature, const sc_config *config,
                        const sc_schema *schema) {
    (void)signature;
    return schema->image.height && schema->loss == SC_LOSS_OUTPUT &&
           config->loss.kind != SC_LOSS_OUTPUT;
}

static scull_status fit_embedding(sc_task *task, const sc_summary *summary, sc_draft *draft,
                                  sc_schema *schema, sc_data_request *request) {
    (void)summary, (void)draft, (void)request;
    task->head = (sc_model_head){SC_LOSS_OUTPUT, .shape = schema->target.sample};
    return SCULL_OK;
}

static scull_status build_embedding(const sc_task *task, scull_graph *g, sc_phase phase) {
    scull_value *embedding;
    SC_TRY(sc_build_output(task, g, &embedding));
    if (phase == SC_TRAINING) scull_minimize(g, embedding, NULL); /* for `inspect` to plan a step */
    return SCULL_OK;
}

static const sc_metric *const loss_alone[] = {&sc_metric_loss, NULL};
const sc_task_type sc_task_image_embedding = {.name = "image-classification",
                                              .defaults = SC_USUAL_DEFAULTS,
                                              .matches = has_no_head,
                                              .fit = fit_embedding,
                                              .build = build_embedding,
                                              .metrics = loss_alone,
                                              .prediction_writer = &sc_vector_predictions,
                                              .preview = sc_preview_features};
