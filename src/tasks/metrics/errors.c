/* errors.c: the loss, and the errors of a regression, all in the target's own units. */
#include "tasks/metrics/metric.h"

#include <float.h>
#include <math.h>

enum { TOTAL, TERMS, MEAN_SUMS };      /* the sums of a mean */
enum { COUNT, SUM, SQUARES, MOMENTS }; /* of one element of the target */

static int64_t mean_sums(const sc_task *task) {
    (void)task;
    return MEAN_SUMS;
}

static void add_loss(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    (void)task;
    state->sums[TOTAL] += outputs->loss_sum;
    state->sums[TERMS] += (double)outputs->counted;
}

double sc_loss_in_target_units(const sc_task *task, double loss) {
    double scale = task->schema->target_scale;
    return loss * scale * (task->config->loss.kind == SC_LOSS_MAE ? 1 : scale);
}

static double loss(const sc_task *task, sc_metric_state *state) {
    return sc_loss_in_target_units(task, state->sums[TOTAL] / fmax(state->sums[TERMS], 1));
}

const sc_metric sc_metric_loss = {SC_METRIC_NAME("loss"), .sum_count = mean_sums,
                                  .update = add_loss, .result = loss};

/* ---- RMSE: the sums of a mean, then the targets' moments ---- */

static void add_moments(double *moments, double target) {
    moments[COUNT]++;
    moments[SUM] += target;
    moments[SQUARES] += target * target;
}

static double squared_deviations(const double *moments) {
    return fmax(moments[SQUARES] - moments[SUM] * moments[SUM] / moments[COUNT], 0);
}

static int64_t rmse_sums(const sc_task *task) {
    return MEAN_SUMS + MOMENTS * sc_target_places(task);
}

static void add_squares(const sc_task *task, const sc_batch_outputs *outputs,
                        sc_metric_state *state) {
    int64_t places = sc_target_places(task);
    bool is_the_loss = task->config->loss.kind < SC_LOSS_MAE;
    if (is_the_loss) add_loss(task, outputs, state);
    for (int64_t i = 0; i < outputs->batch->samples * places; i++) {
        double target = sc_target_at(outputs->batch, i), error = outputs->values[i] - target;
        add_moments(state->sums + MEAN_SUMS + MOMENTS * (i % places), target);
        if (!is_the_loss) state->sums[TOTAL] += error * error, state->sums[TERMS]++;
    }
}

static double rmse(const sc_task *task, sc_metric_state *state) {
    double scale = task->schema->target_scale;
    return sqrt(state->sums[TOTAL] / fmax(state->sums[TERMS], 1) * scale * scale);
}

static double rmse_of_mean(const sc_task *task, const sc_metric_state *state) {
    double targets = 0, squared_error = 0;
    for (const double *m = state->sums + MEAN_SUMS; m < state->sums + state->sum_count;
         m += MOMENTS) {
        targets += m[COUNT];
        squared_error += squared_deviations(m);
    }
    return sqrt(squared_error / targets) * task->schema->target_scale;
}

const sc_metric sc_metric_rmse = {SC_METRIC_NAME("rmse"), .sum_count = rmse_sums,
                                  .update = add_squares, .result = rmse, .baseline = rmse_of_mean};

/* ---- MAE ---- */

static void add_distances(const sc_task *task, const sc_batch_outputs *outputs,
                          sc_metric_state *state) {
    int64_t count = outputs->batch->samples * sc_target_places(task);
    for (int64_t i = 0; i < count; i++)
        state->sums[TOTAL] +=
            fabs(outputs->values[i] - sc_target_at(outputs->batch, i)) * task->schema->target_scale;
    state->sums[TERMS] += (double)count;
}

static double mean(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return state->sums[TOTAL] / state->sums[TERMS];
}

const sc_metric sc_metric_mae = {SC_METRIC_NAME("mae"), .sum_count = mean_sums,
                                 .update = add_distances, .result = mean};

/* ---- R squared: the mean over the target's elements. The sums are each
 * element's moments and then its squared error ---- */

enum { SQUARED_ERROR = MOMENTS, FIT };

static int64_t r2_sums(const sc_task *task) { return FIT * sc_target_places(task); }

static void add_fits(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    int64_t places = sc_target_places(task);
    for (int64_t i = 0; i < outputs->batch->samples * places; i++) {
        double *fit = state->sums + FIT * (i % places), target = sc_target_at(outputs->batch, i);
        add_moments(fit, target);
        fit[SQUARED_ERROR] += (outputs->values[i] - target) * (outputs->values[i] - target);
    }
}

/* NaN if an element does not vary, beyond the rounding of the sums. */
static double r2(const sc_task *task, sc_metric_state *state) {
    double sum = 0;
    for (const double *fit = state->sums; fit < state->sums + state->sum_count; fit += FIT) {
        if (squared_deviations(fit) <= fit[SQUARES] * fit[COUNT] * DBL_EPSILON) return NAN;
        sum += 1 - fit[SQUARED_ERROR] / squared_deviations(fit);
    }
    return sum / (double)sc_target_places(task);
}

const sc_metric sc_metric_r2 = {
    SC_METRIC_NAME("r2"), .higher_is_better = true, .is_optional = true, .is_for_summary = true,
    .sum_count = r2_sums, .update = add_fits,       .result = r2};
