/* auc.c: the area under the ROC curve, for one choice between two classes. It is the chance that a
 * positive sample scores above a negative one, where a tie counts half. */
#include "tasks/metrics/metric.h"

#include <math.h>
#include <stdlib.h>

enum { SCORE, LABEL, RECORD };

static bool applies(const sc_task *task) {
    return sc_target_places(task) == 1 && sc_class_count(task) == 2;
}

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    const double *y = outputs->values;
    for (int64_t i = 0; i < outputs->batch->samples; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        double *record = state->records + RECORD * state->record_count++;
        record[SCORE] = task->head.loss == SC_LOSS_BCE ? y[i] : y[2 * i + 1] - y[2 * i];
        record[LABEL] = (double)label;
    }
}

static int by_score(const void *first, const void *second) {
    double a = ((const double *)first)[SCORE], b = ((const double *)second)[SCORE];
    return (a > b) - (a < b);
}

/* NaN without samples of both kinds. */
static double result(const sc_task *task, sc_metric_state *state) {
    double(*records)[RECORD] = (void *)state->records, wins = 0, negatives = 0;
    int64_t count = state->record_count;
    (void)task;
    for (int64_t i = 0; i < count; i++)
        if (isnan(records[i][SCORE])) return NAN;
    qsort(records, (size_t)count, sizeof *records, by_score);
    for (int64_t first = 0, end; first < count; first = end) {
        double tied[2] = {0, 0}; /* negative, positive */
        for (end = first; end < count && records[end][SCORE] == records[first][SCORE]; end++)
            tied[records[end][LABEL] == 1]++;
        wins += tied[1] * (negatives + tied[0] / 2);
        negatives += tied[0];
    }
    return wins / (negatives * ((double)count - negatives));
}

const sc_metric sc_metric_auc = {
    SC_METRIC_NAME("auc"), .higher_is_better = true, .is_optional = true, .applies = applies,
    .record_size = RECORD, .update = update,         .result = result};
