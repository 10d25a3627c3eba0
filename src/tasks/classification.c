/* classification.c: each element of the target is one of several classes, under cross-entropy, or
 * a yes or a no, under binary cross-entropy. */
#include "tasks/tasks.h"

#include <math.h>
#include <string.h>
#include <strings.h>

static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    (void)signature, (void)config;
    return schema->loss == SC_LOSS_CROSS_ENTROPY || schema->loss == SC_LOSS_BCE;
}

bool sc_wants_classes(const sc_config *config) {
    return (config->task && !strcmp(config->task, sc_task_classification.name)) ||
           config->loss.class_weights || config->loss.label_smoothing > 0;
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    (void)summary, (void)schema, (void)request;
    SC_TRY(sc_fit_supervised(task, draft));
    if (!sc_metric_applies(&sc_metric_balanced_loss, task)) return SCULL_OK;
    return sc_default_option(draft, SC_FROM_TASK, SC_OPTION_BEST_BY, sc_metric_balanced_loss.name);
}

scull_status sc_build_classifier(const sc_task *task, scull_graph *g, sc_phase phase) {
    bool is_binary = task->head.loss == SC_LOSS_BCE;
    int32_t axis = task->head.class_axis + 1;
    scull_value *logits;
    SC_TRY(sc_build_output(task, g, &logits));
    if (phase == SC_PREDICTION) {
        scull_output(g, SC_PROBABILITIES,
                     is_binary ? scull_sigmoid(g, logits) : scull_softmax(g, logits, axis));
        return SCULL_OK;
    }
    scull_value *target = sc_declare_field(g, &task->schema->target);
    scull_value *losses = is_binary ? scull_binary_cross_entropy(g, logits, target)
                                    : scull_cross_entropy(g, logits, target, axis);
    if (phase == SC_TRAINING) SC_TRY(sc_shape_class_loss(task, g, logits, target, &losses));
    scull_minimize(g, losses, NULL);
    return SCULL_OK;
}

int64_t sc_positive_class(const sc_task *task) {
    const char *name = task->config->decision.positive;
    const sc_name *classes = task->schema->classes.items;
    if (sc_target_places(task) != 1) return 1;
    if (!name) return !task->schema->is_first_positive;
    return strcmp(name, classes[0].text) != 0 && !strcasecmp(name, classes[1].text);
}

/* margin: the second class's logit, less the first's. */
static double by_threshold(const sc_task *task, double margin) {
    double threshold = task->config->decision.threshold;
    int64_t positive = sc_positive_class(task);
    if (!isfinite(margin)) return NAN;
    bool is_found = (positive ? margin : -margin) >= log(threshold / (1 - threshold));
    return (double)(is_found ? positive : !positive);
}

double sc_predict_class(const sc_task *task, const double *output, int64_t place) {
    bool has_threshold = sc_is_set(task->config, SC_OPTION_THRESHOLD);
    if (task->head.loss == SC_LOSS_BCE && has_threshold) return by_threshold(task, output[place]);
    if (task->head.loss == SC_LOSS_BCE)
        return isfinite(output[place]) ? (double)(output[place] > 0) : NAN;
    int64_t classes = task->schema->classes.count, best = 0;
    int64_t stride = task->head.shape.strides[task->head.class_axis];
    const double *logits = output + place / stride * stride * classes + place % stride;
    if (has_threshold) return by_threshold(task, logits[stride] - logits[0]);
    for (int64_t i = 1; i < classes; i++)
        if (logits[i * stride] > logits[best * stride] || isnan(logits[i * stride])) best = i;
    return isfinite(logits[best * stride]) ? (double)best : NAN;
}

const sc_metric *const sc_classification_metrics[] = {
    &sc_metric_loss,   &sc_metric_accuracy,      &sc_metric_auc,
    &sc_metric_f1,     &sc_metric_precision,     &sc_metric_recall,
    &sc_metric_pr_auc, &sc_metric_balanced_loss, NULL};

const sc_task_type sc_task_classification = {.name = "classification",
                                             .defaults = SC_USUAL_DEFAULTS,
                                             .matches = matches,
                                             .fit = fit,
                                             SC_CLASSIFIER,
                                             .prediction_writer = &sc_array_predictions,
                                             .preview = sc_preview_features};
