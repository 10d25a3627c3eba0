/* metric.h: a measure of a model on some data. Its state is numbers of two kinds, so replicas merge
 * any metric in the same way: sums are added, and the samples' records are joined. */
#ifndef SC_METRIC_H
#define SC_METRIC_H

#include "base/dtype.h"
#include "tasks/task.h"

typedef struct sc_metric_state {
    double *sums;    /* [sum_count], from 0 */
    double *records; /* [record_count, record_size], with capacity for one for each sample */
    int64_t sum_count, record_count;
} sc_metric_state;

typedef struct sc_metric {
    const char *name; /* such as "loss", whose result is "test_loss" */
    bool higher_is_better;
    bool is_fraction;                          /* it is shown as a percentage */
    bool is_optional;                          /* it is left out where it comes to NaN */
    bool is_for_summary;                       /* training logs it only where --best-by names it */
    bool (*applies)(const sc_task *task);      /* NULL for always */
    int64_t (*sum_count)(const sc_task *task); /* NULL for none */
    int record_size;
    int64_t (*size_of_record)(const sc_task *task); /* in its place, where the task decides */
    const struct sc_metric *reads; /* an earlier one, whose state it has in the place of its own */

    void (*update)(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state);
    /* It may reorder the records. A chart has none. */
    double (*result)(const sc_task *task, sc_metric_state *state);

    /* Each of these may be NULL. */
    /* What the best constant guess gets, as a model does that has learnt nothing. */
    double (*baseline)(const sc_task *task, const sc_metric_state *state);
    /* Follows the line of all values, to say what this one is of. */
    void (*explain)(const sc_task *task, double value, sc_results *results);
    void (*add_details)(const sc_task *task, const sc_metric_state *state, sc_results *results);
    void (*draw)(const sc_task *task, const sc_metric_state *state, sc_text *page);
} sc_metric;
#define SC_METRIC_NAME(word) .name = (word)

extern const sc_metric sc_metric_loss, sc_metric_accuracy, sc_metric_token_accuracy, sc_metric_auc,
    sc_metric_pr_auc, sc_metric_balanced_loss, sc_metric_f1, sc_metric_precision, sc_metric_recall,
    sc_metric_rmse, sc_metric_mae, sc_metric_r2, sc_metric_confusion;

static inline bool sc_metric_applies(const sc_metric *metric, const sc_task *task) {
    return !metric->applies || metric->applies(task);
}

/* ---- For the metrics ---- */

/* The elements of a sample's target. */
static inline int64_t sc_target_places(const sc_task *task) {
    return sc_elements(&task->schema->target.sample);
}

/* Element `index` of the batch's targets, as the model is fed it. */
static inline double sc_target_at(const sc_batch *batch, int64_t index) {
    int64_t feature = batch->data->feature_count - 1;
    scull_dtype dtype = sc_batch_dtype(batch, feature);
    return sc_load_real(dtype, batch->values[feature] + index * sc_dtype_bytes(dtype));
}

/* The same as a class number; negative for an ignored label. */
static inline int64_t sc_label_at(const sc_task *task, const sc_batch *batch, int64_t index) {
    double target = sc_target_at(batch, index);
    return task->head.loss == SC_LOSS_BCE ? target > 0.5 : (int64_t)target;
}

static inline int64_t sc_class_count(const sc_task *task) {
    return task->head.loss == SC_LOSS_BCE ? 2 : task->schema->classes.count;
}

/* errors.c: a loss of the model, as it is for a target that is not standardized. */
double sc_loss_in_target_units(const sc_task *task, double loss);

/* Of two. */
int64_t sc_positive_class(const sc_task *task);

/* accuracy.c: sums of [groups, classes, SC_TALLY]. Each yes or no of a target is a group. */
enum { SC_TARGETS, SC_CORRECT, SC_PREDICTED, SC_TALLY };
int64_t sc_tally_sums(const sc_task *task);
void sc_tally_classes(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state);
/* f1.c: from one class's tally. */
typedef enum sc_score { SC_PRECISION, SC_RECALL, SC_F1 } sc_score;
double sc_class_score(const double *tally, sc_score score);

/* What the model says for that element. */
static inline double sc_prediction_at(const sc_task *task, const sc_batch_outputs *outputs,
                                      int64_t index) {
    int64_t places = sc_target_places(task);
    return task->type->predict(
        task, outputs->values + index / places * sc_elements(&task->head.shape), index % places);
}

#endif
