/* tasks.h: the tasks, and the parts that several of them share. */
#ifndef SC_TASKS_H
#define SC_TASKS_H

#include "tasks/metrics/metric.h"

extern const sc_task_type sc_task_text_classification, sc_task_text_regression,
    sc_task_token_classification, sc_task_embedding, sc_task_reranking, sc_task_dpo,
    sc_task_causal_lm, sc_task_byte_lm, sc_task_token_lm, sc_task_image_classification,
    sc_task_image_embedding, sc_task_classification, sc_task_regression, sc_task_output_loss;

/* For a model whose source has no defaults of its own. */
#define SC_USUAL_LENGTH .epochs = 3, .least_steps = 100
#define SC_USUAL_DEFAULTS                                                                          \
    { "optimizer=adamw,lr=0.001,batch=32", SC_USUAL_LENGTH }

/* supervised.c: a model with one output, which has the target's shape. */
/* Makes that the loss, and refuses options that say otherwise. */
scull_status sc_require_loss(const sc_task *task, sc_draft *draft, sc_loss loss);
/* The same for the schema's loss, and sets the head. */
scull_status sc_fit_supervised(sc_task *task, sc_draft *draft);
/* Adds the model and SC_OUTPUT. */
scull_status sc_build_output(const sc_task *task, scull_graph *g, scull_value **output);

/* classification.c */
/* Whether the options say so, before the data is read. */
bool sc_wants_classes(const sc_config *config);
scull_status sc_build_classifier(const sc_task *task, scull_graph *g, sc_phase phase);
double sc_predict_class(const sc_task *task, const double *output, int64_t place);
extern const sc_metric *const sc_classification_metrics[];
/* The members of a task that gives classes. */
#define SC_CLASSIFIER                                                                              \
    .build = sc_build_classifier, .metrics = sc_classification_metrics,                            \
    .chart = &sc_metric_confusion, .predict = sc_predict_class

/* regression.c */
/* As --loss says. The target may lack the output's last axis, where that is 1. */
scull_value *sc_regression_losses(const sc_task *task, scull_graph *g, scull_value *output,
                                  scull_value *target);
double sc_predict_value(const sc_task *task, const double *output, int64_t place);
extern const sc_metric *const sc_regression_metrics[];

/* class_loss.c: --label-smoothing and --class-weights. *losses are the plain ones. */
scull_status sc_shape_class_loss(const sc_task *task, scull_graph *g, scull_value *logits,
                                 scull_value *target, scull_value **losses);

/* language.c */
/* Refuses the options that no language model takes. */
scull_status sc_check_language_options(const sc_task *task);
/* The graph for SC_GENERATION, whose SC_OUTPUT is the logits of the next token, [1, vocabulary]. */
scull_status sc_build_next_token(const sc_task *task, scull_graph *g);
/* They must be for at least `vocabulary` tokens. */
scull_status sc_check_logits(const sc_task *task, scull_graph *g, scull_value *logits,
                             int64_t vocabulary);
/* The source's, so checked. */
scull_status sc_token_logits(const sc_task *task, scull_graph *g, scull_value *ids,
                             const sc_kv_cache *cache, int64_t vocabulary, scull_value **logits);
/* The usual options for generation, where nothing else has given them. */
scull_status sc_default_generation(sc_draft *draft);

/* chat_format.c: opens the task's chat, gives the schema its description, and gives the options
 * that the model's files decide. */
scull_status sc_open_chat(sc_task *task, sc_draft *draft, sc_schema *schema);

/* preview.c: the values of each feature. */
scull_status sc_preview_features(const sc_task *task, int64_t index, json_t *json, sc_text *text);

/* predictions.c: as an npz or a CSV file. */
extern const sc_prediction_writer sc_array_predictions;
/* vector_predictions.c: the same for a model whose output is an embedding. */
extern const sc_prediction_writer sc_vector_predictions;

#endif
