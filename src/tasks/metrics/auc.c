/* auc.c: areas under curves, for one choice between two classes. That under the ROC curve is the
 * chance that a positive sample scores above a negative one, where a tie counts half. That under
 * the precision-recall curve is the average precision, with no interpolation. */
#include "tasks/metrics/metric.h"

#include <math.h>
#include <stdlib.h>

enum { SCORE, LABEL, RECORD };

static bool applies(const sc_task *task) {
    return sc_target_places(task) == 1 && sc_class_count(task) == 2;
}

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    const double *y = outputs->values;
    int64_t positive = sc_positive_class(task);
    for (int64_t i = 0; i < outputs->batch->samples; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        double *record = state->records + RECORD * state->record_count++;
        record[SCORE] = task->head.loss == SC_LOSS_BCE ? y[i] : y[2 * i + 1] - y[2 * i];
        if (!positive) record[SCORE] = -record[SCORE];
        record[LABEL] = label == positive;
    }
}

static int by_score(const void *first, const void *second) {
    double a = ((const double *)first)[SCORE], b = ((const double *)second)[SCORE];
    return (a > b) - (a < b);
}

typedef struct areas {
    double roc, precision_recall;
} areas;

/* NaN without samples of both kinds. */
static areas areas_of(sc_metric_state *state) {
    double(*records)[RECORD] = (void *)state->records, positives = 0;
    int64_t count = state->record_count;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(records[i][SCORE])) return (areas){NAN, NAN};
        positives += records[i][LABEL];
    }
    if (!positives || positives == (double)count) return (areas){NAN, NAN};
    qsort(records, (size_t)count, sizeof *records, by_score);
    double wins = 0, precisions = 0, below[2] = {0, 0}; /* negative, positive */
    for (int64_t first = 0, end; first < count; first = end) {
        double tied[2] = {0, 0};
        for (end = first; end < count && records[end][SCORE] == records[first][SCORE]; end++)
            tied[records[end][LABEL] == 1]++;
        wins += tied[1] * (below[0] + tied[0] / 2);
        precisions += tied[1] * (positives - below[1]) / (double)(count - first);
        below[0] += tied[0], below[1] += tied[1];
    }
    return (areas){wins / (below[0] * positives), precisions / positives};
}

static double roc_auc(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return areas_of(state).roc;
}

static double pr_auc(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return areas_of(state).precision_recall;
}

#define AREA(word)                                                                                 \
    SC_METRIC_NAME(word), .higher_is_better = true, .is_optional = true, .applies = applies,       \
                          .record_size = RECORD, .update = update

const sc_metric sc_metric_auc = {AREA("auc"), .result = roc_auc};
const sc_metric sc_metric_pr_auc = {AREA("pr_auc"), .is_for_summary = true, .result = pr_auc};
