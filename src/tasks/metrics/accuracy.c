/* accuracy.c: the fraction of the targets that are predicted right. */
#include "base/number.h"
#include "formats/quote.h"
#include "tasks/metrics/metric.h"

#include <math.h>

enum { TARGETS, CORRECT, TALLY };
#define ACCURACY                                                                                   \
    SC_METRIC_NAME("accuracy"), .higher_is_better = true, .is_fraction = true, .is_optional = true

static double accuracy(const sc_task *task, sc_metric_state *state) {
    double targets = 0, correct = 0;
    (void)task;
    for (int64_t i = 0; i < state->sum_count; i += TALLY) {
        targets += state->sums[i + TARGETS];
        correct += state->sums[i + CORRECT];
    }
    return correct / targets;
}

/* ---- Of classes. The sums are [groups, classes, TALLY] ---- */

/* Each yes or no is a question of its own. */
static int64_t group_count(const sc_task *task) {
    return task->head.loss == SC_LOSS_BCE ? sc_target_places(task) : 1;
}

static int64_t class_sums(const sc_task *task) {
    return group_count(task) * sc_class_count(task) * TALLY;
}

static void add_classes(const sc_task *task, const sc_batch_outputs *outputs,
                        sc_metric_state *state) {
    int64_t groups = group_count(task), classes = sc_class_count(task);
    for (int64_t i = 0, count = outputs->batch->samples * sc_target_places(task); i < count; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        double *tally = state->sums + (i % groups * classes + label) * TALLY;
        tally[TARGETS]++;
        tally[CORRECT] += sc_prediction_at(task, outputs, i) == (double)label;
    }
}

static double accuracy_of_commonest(const sc_task *task, const sc_metric_state *state) {
    const double *tally = state->sums;
    double targets = 0, correct = 0;
    for (int64_t group = 0; group < group_count(task); group++) {
        double most = 0;
        for (int64_t i = 0; i < sc_class_count(task); i++, tally += TALLY) {
            targets += tally[TARGETS];
            most = fmax(most, tally[TARGETS]);
        }
        correct += most;
    }
    return correct / targets;
}

/* Leaves out the classes that the data lacks. */
static void add_each_class(const sc_task *task, const sc_metric_state *state, sc_results *results) {
    const sc_names *classes = &task->schema->classes;
    if (!classes->count || sc_target_places(task) != 1) return;
    json_t *list = json_array();
    sc_text_add(&results->text, "\naccuracy  samples  class\n");
    for (int64_t i = 0; i < classes->count; i++) {
        const double *tally = state->sums + i * TALLY;
        const char *name = classes->items[i].text;
        int64_t samples = (int64_t)tally[TARGETS];
        if (!samples) continue;
        double fraction = tally[CORRECT] / tally[TARGETS];
        sc_text_add(&results->text, "%7s%% %8" PRId64 "  %s\n",
                    sc_rounded_text(100 * fraction, 4).chars, samples, sc_printable_of(name).chars);
        sc_append_result(results, list,
                         json_pack("{s:s, s:I, s:f}", "class", name, "items", (json_int_t)samples,
                                   "accuracy", fraction));
    }
    sc_add_result(results, "by_class", list);
}

const sc_metric sc_metric_accuracy = {
    ACCURACY,           .sum_count = class_sums,           .update = add_classes,
    .result = accuracy, .baseline = accuracy_of_commonest, .add_details = add_each_class};

/* ---- Of tokens, which the graph has compared. Its output is each row's right ones ---- */

static int64_t token_sums(const sc_task *task) {
    (void)task;
    return TALLY;
}

static void add_tokens(const sc_task *task, const sc_batch_outputs *outputs,
                       sc_metric_state *state) {
    (void)task;
    state->sums[TARGETS] += (double)outputs->counted;
    for (int64_t i = 0; i < outputs->rows; i++) state->sums[CORRECT] += outputs->values[i];
}

const sc_metric sc_metric_token_accuracy = {ACCURACY, .sum_count = token_sums, .update = add_tokens,
                                            .result = accuracy};
