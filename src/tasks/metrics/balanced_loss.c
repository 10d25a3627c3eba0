/* balanced_loss.c: the cross-entropy in which each class counts the same. A validated run with
 * --class-weights goes by it, since the plain loss favours the epochs that heed the weights least.
 */
#include "base/math.h"
#include "tasks/metrics/metric.h"

enum { TOTAL, LABELS, CLASS_SUMS };

static bool applies(const sc_task *task) {
    return task->config->loss.class_weights && task->config->data.validation > 0 &&
           sc_target_places(task) == 1;
}

static int64_t sum_count(const sc_task *task) { return sc_class_count(task) * CLASS_SUMS; }

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    int64_t classes = sc_class_count(task);
    for (int64_t i = 0; i < outputs->batch->samples; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        const double pair[2] = {0, outputs->values[i]};
        const double *logits =
            task->head.loss == SC_LOSS_BCE ? pair : outputs->values + i * classes;
        double top = logits[0], sum = 0;
        for (int64_t j = 1; j < classes; j++) top = fmax(top, logits[j]);
        for (int64_t j = 0; j < classes; j++) sum += sc_exp_f64(logits[j] - top);
        state->sums[label * CLASS_SUMS + TOTAL] += top + sc_log_f64(sum) - logits[label];
        state->sums[label * CLASS_SUMS + LABELS]++;
    }
}

static double result(const sc_task *task, sc_metric_state *state) {
    double total = 0, present = 0;
    (void)task;
    for (const double *c = state->sums; c < state->sums + state->sum_count; c += CLASS_SUMS)
        if (c[LABELS]) total += c[TOTAL] / c[LABELS], present++;
    return total / present;
}

const sc_metric sc_metric_balanced_loss = {SC_METRIC_NAME("balanced_loss"),
                                           .is_optional = true,
                                           .is_for_summary = true,
                                           .applies = applies,
                                           .sum_count = sum_count,
                                           .update = update,
                                           .result = result};
