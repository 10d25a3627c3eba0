/* f1.c: precision, recall and their harmonic mean. With two classes they are the positive one's.
 * With more classes, or with several labels of yes or no, each is the plain mean over those (the
 * macro average). A ratio of 0 to 0 counts as 0. */
#include "formats/quote.h"
#include "tasks/metrics/metric.h"

#include <math.h>

double sc_class_score(const double *tally, sc_score score) {
    double total = score == SC_PRECISION ? tally[SC_PREDICTED]
                   : score == SC_RECALL  ? tally[SC_TARGETS]
                                         : (tally[SC_PREDICTED] + tally[SC_TARGETS]) / 2;
    return total > 0 ? tally[SC_CORRECT] / total : 0;
}

/* A class that neither the data nor the model names does not count. */
static double mean_score(const sc_task *task, const sc_metric_state *state, sc_score score) {
    int64_t classes = sc_class_count(task), count = 0;
    double sum = 0, targets = 0;
    for (int64_t i = 0; i < state->sum_count / SC_TALLY; i++) {
        const double *tally = state->sums + i * SC_TALLY;
        targets += tally[SC_TARGETS];
        if (classes == 2 ? i % 2 != sc_positive_class(task)
                         : !tally[SC_TARGETS] && !tally[SC_PREDICTED])
            continue;
        sum += sc_class_score(tally, score);
        count++;
    }
    return targets ? sum / (double)count : NAN;
}

static double f1(const sc_task *task, sc_metric_state *state) {
    return mean_score(task, state, SC_F1);
}

static double precision(const sc_task *task, sc_metric_state *state) {
    return mean_score(task, state, SC_PRECISION);
}

static double recall(const sc_task *task, sc_metric_state *state) {
    return mean_score(task, state, SC_RECALL);
}

static void explain_recall(const sc_task *task, double value, sc_results *results) {
    const sc_names *classes = &task->schema->classes;
    bool has_labels = task->head.loss == SC_LOSS_BCE && sc_target_places(task) > 1;
    if (has_labels || sc_class_count(task) > 2) {
        sc_text_add(&results->text, "f1, precision and recall are means over the %s\n",
                    has_labels ? "labels" : "classes");
        return;
    }
    const char *name = classes->count == 2 ? classes->items[sc_positive_class(task)].text : "1";
    sc_add_result(results, "positive_class", json_string(sc_printable_of(name).chars));
    sc_text_add(&results->text, "the positive class is '%s'", sc_printable_of(name).chars);
    if (value == 0)
        sc_text_add(
            &results->text, ", and the model finds none of it; %spredict with a lower --threshold",
            task->config->loss.class_weights ? "" : "train with --class-weights balanced, or ");
    sc_text_add(&results->text, "\n");
}

#define SCORE(word)                                                                                \
    SC_METRIC_NAME(word), .higher_is_better = true, .is_fraction = true, .is_optional = true,      \
                          .is_for_summary = true, .sum_count = sc_tally_sums,                      \
                          .update = sc_tally_classes

const sc_metric sc_metric_f1 = {SCORE("f1"), .result = f1};
const sc_metric sc_metric_precision = {SCORE("precision"), .result = precision};
const sc_metric sc_metric_recall = {SCORE("recall"), .result = recall, .explain = explain_recall};
