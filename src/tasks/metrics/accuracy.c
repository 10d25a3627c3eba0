/* accuracy.c: the fraction of the targets that are predicted right. */
#include "base/number.h"
#include "formats/quote.h"
#include "tasks/metrics/metric.h"

#include <math.h>

#define ACCURACY                                                                                   \
    SC_METRIC_NAME("accuracy"), .higher_is_better = true, .is_fraction = true, .is_optional = true

static double accuracy(const sc_task *task, sc_metric_state *state) {
    double targets = 0, correct = 0;
    (void)task;
    for (int64_t i = 0; i < state->sum_count; i += SC_TALLY) {
        targets += state->sums[i + SC_TARGETS];
        correct += state->sums[i + SC_CORRECT];
    }
    return correct / targets;
}

/* ---- Of classes ---- */

static int64_t group_count(const sc_task *task) {
    return task->head.loss == SC_LOSS_BCE ? sc_target_places(task) : 1;
}

int64_t sc_tally_sums(const sc_task *task) {
    return group_count(task) * sc_class_count(task) * SC_TALLY;
}

void sc_tally_classes(const sc_task *task, const sc_batch_outputs *outputs,
                      sc_metric_state *state) {
    int64_t groups = group_count(task), classes = sc_class_count(task);
    for (int64_t i = 0, count = outputs->batch->samples * sc_target_places(task); i < count; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        double(*tallies)[SC_TALLY] = (void *)(state->sums + i % groups * classes * SC_TALLY);
        double guess = sc_prediction_at(task, outputs, i);
        tallies[label][SC_TARGETS]++;
        tallies[label][SC_CORRECT] += guess == (double)label;
        if (!isnan(guess)) tallies[(int64_t)guess][SC_PREDICTED]++;
    }
}

static double accuracy_of_commonest(const sc_task *task, const sc_metric_state *state) {
    const double *tally = state->sums;
    double targets = 0, correct = 0;
    for (int64_t group = 0; group < group_count(task); group++) {
        double most = 0;
        for (int64_t i = 0; i < sc_class_count(task); i++, tally += SC_TALLY) {
            targets += tally[SC_TARGETS];
            most = fmax(most, tally[SC_TARGETS]);
        }
        correct += most;
    }
    return correct / targets;
}

/* Leaves out the classes that the data lacks. A class's "accuracy" is its recall. */
static void add_each_class(const sc_task *task, const sc_metric_state *state, sc_results *results) {
    bool are_labels = task->schema->text.labels.count;
    const sc_names *classes = are_labels ? &task->schema->text.labels : &task->schema->classes;
    if (!classes->count || (sc_target_places(task) != 1 && !are_labels)) return;
    json_t *list = json_array();
    sc_text_add(&results->text, "\nprecision       f1   recall  samples  class\n");
    for (int64_t i = 0; i < classes->count; i++) {
        const double *tally = state->sums + (are_labels ? 2 * i + 1 : i) * SC_TALLY;
        const char *name = classes->items[i].text;
        int64_t samples = (int64_t)tally[SC_TARGETS];
        if (!samples) continue;
        double precision = sc_class_score(tally, SC_PRECISION), f1 = sc_class_score(tally, SC_F1),
               recall = sc_class_score(tally, SC_RECALL);
        sc_text_add(&results->text, "%8s%% %7s%% %7s%% %8" PRId64 "  %s\n",
                    sc_rounded_text(100 * precision, 4).chars, sc_rounded_text(100 * f1, 4).chars,
                    sc_rounded_text(100 * recall, 4).chars, samples, sc_printable_of(name).chars);
        sc_append_result(results, list,
                         json_pack("{s:s, s:I, s:f, s:f, s:f, s:f}", "class", name, "items",
                                   (json_int_t)samples, "accuracy", recall, "precision", precision,
                                   "recall", recall, "f1", f1));
    }
    sc_add_result(results, "by_class", list);
}

const sc_metric sc_metric_accuracy = {
    ACCURACY,           .sum_count = sc_tally_sums,        .update = sc_tally_classes,
    .result = accuracy, .baseline = accuracy_of_commonest, .add_details = add_each_class};

/* ---- Of tokens, which the graph has compared. Its output is each row's right ones ---- */

static int64_t token_sums(const sc_task *task) {
    (void)task;
    return SC_TALLY;
}

static void add_tokens(const sc_task *task, const sc_batch_outputs *outputs,
                       sc_metric_state *state) {
    (void)task;
    state->sums[SC_TARGETS] += (double)outputs->counted;
    for (int64_t i = 0; i < outputs->rows; i++) state->sums[SC_CORRECT] += outputs->values[i];
}

const sc_metric sc_metric_token_accuracy = {ACCURACY, .sum_count = token_sums, .update = add_tokens,
                                            .result = accuracy};
