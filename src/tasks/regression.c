/* regression.c: the target is numbers, under the squared error, the absolute error or Huber's loss.
 */
#include "graph/ops/ops.h"
#include "tasks/tasks.h"

static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    (void)signature, (void)config;
    return schema->loss == SC_LOSS_MSE;
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    (void)summary, (void)schema, (void)request;
    /* This gradient has no bound, and throws SGD off at a learning rate that classes do well with.
     */
    if (sc_has_default_optimizer(draft) && task->config->optimizer.kind == SCULL_SGD)
        SC_TRY(sc_default_option(draft, SC_FROM_TASK, SC_OPTION_CLIP, "1"));
    return sc_fit_supervised(task, draft);
}

scull_value *sc_regression_losses(const sc_task *task, scull_graph *g, scull_value *output,
                                  scull_value *target) {
    const sc_config *config = task->config;
    if (config->loss.kind < SC_LOSS_MAE) return scull_squared_error(g, output, target);
    output = scull_cast(g, output, sc_real_type(config));
    target = scull_reshape(g, target, output->type.rank, output->type.shape);
    sc_node *error = scull_abs(g, scull_sub(g, output, scull_cast(g, target, output->type.dtype)));
    if (config->loss.kind == SC_LOSS_MAE) return error;
    double delta = config->loss.huber_delta / task->schema->target_scale;
    sc_node *within = scull_minimum(g, error, sc_like(g, error, delta > 0 ? delta : 1));
    return scull_mul(g, within, scull_sub(g, error, sc_times(g, within, 0.5)));
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    scull_value *output;
    SC_TRY(sc_build_output(task, g, &output));
    if (phase == SC_PREDICTION) return SCULL_OK;
    scull_value *target = sc_declare_field(g, &task->schema->target);
    scull_minimize(g, sc_regression_losses(task, g, output, target), NULL);
    return SCULL_OK;
}

double sc_predict_value(const sc_task *task, const double *output, int64_t place) {
    return output[place] * task->schema->target_scale + task->schema->target_mean;
}

const sc_metric *const sc_regression_metrics[] = {&sc_metric_loss, &sc_metric_rmse, &sc_metric_mae,
                                                  &sc_metric_r2, NULL};

const sc_task_type sc_task_regression = {.name = "regression",
                                         .implied_options = "loss=mse",
                                         .defaults = SC_USUAL_DEFAULTS,
                                         .matches = matches,
                                         .fit = fit,
                                         .build = build,
                                         .metrics = sc_regression_metrics,
                                         .predict = sc_predict_value,
                                         .prediction_writer = &sc_array_predictions,
                                         .preview = sc_preview_features};
