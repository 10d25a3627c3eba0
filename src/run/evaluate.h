/* evaluate.h: runs the model over some data, and measures it. */
#ifndef SC_EVALUATE_H
#define SC_EVALUATE_H

#include "run/setup.h"
#include "tasks/metrics/metric.h"
#include "weights/checkpoint.h"

/* Runs the model on each batch of a split, in order. phase: evaluation or prediction. */
typedef scull_status sc_visit(void *user, const sc_batch_outputs *outputs);
scull_status sc_visit_outputs(const sc_setup *s, sc_split split, sc_phase phase, sc_visit *visit,
                              void *user);

/* Those of some metrics that apply, with their states over all replicas' samples. */
typedef struct sc_evaluation {
    const sc_setup *setup;
    int count;
    const sc_metric *metrics[SC_MOST_METRICS + 1]; /* and a chart */
    sc_metric_state states[SC_MOST_METRICS + 1];
} sc_evaluation;

/* metrics: up to a NULL. The evaluation must be freed, whatever failed. */
scull_status sc_evaluate(const sc_setup *s, sc_split split, const sc_metric *const *metrics,
                         sc_evaluation *evaluation);
void sc_evaluation_free(sc_evaluation *evaluation);

typedef struct sc_metric_values {
    int count;
    const sc_metric *metrics[SC_MOST_METRICS]; /* the loss first */
    double values[SC_MOST_METRICS];
    double baselines[SC_MOST_METRICS]; /* NaN where there is none */
    bool is_validation;
} sc_metric_values;

static inline const char *sc_part_of(const sc_metric_values *all) {
    return all->is_validation ? "validation" : "test";
}
/* Such as "test_loss". */
typedef struct sc_metric_key {
    char chars[48];
} sc_metric_key;
sc_metric_key sc_key_of(const sc_metric_values *all, int index);

sc_metric_values sc_values_of(sc_evaluation *evaluation);
/* All of that, for the task's metrics. */
scull_status sc_measure(const sc_setup *s, sc_split split, sc_metric_values *values);

/* Such as "test loss 0.3301, accuracy 88.52%". */
typedef struct sc_metrics_text {
    char chars[64 * SC_MOST_METRICS];
} sc_metrics_text;
sc_metrics_text sc_text_of_metrics(const sc_metric_values *all);
void sc_report_metrics(const sc_task *task, sc_results *results, const sc_metric_values *all);

#endif
