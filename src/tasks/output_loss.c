/* output_loss.c: --loss output. The model computes its own loss, and the data has no target. */
#include "graph/graph.h"
#include "tasks/tasks.h"

static bool matches(const sc_signature *signature, const sc_config *config,
                    const sc_schema *schema) {
    (void)signature, (void)config;
    return schema->loss == SC_LOSS_OUTPUT;
}

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    (void)summary, (void)schema, (void)request;
    return sc_fit_supervised(task, draft);
}

static scull_status build(const sc_task *task, scull_graph *g, sc_phase phase) {
    scull_value *losses;
    SC_TRY(sc_build_output(task, g, &losses));
    if (phase != SC_PREDICTION && !sc_failed(g) && !g->losses) scull_minimize(g, losses, NULL);
    return SCULL_OK;
}

static const sc_metric *const metrics[] = {&sc_metric_loss, NULL};

const sc_task_type sc_task_output_loss = {.name = "output-loss",
                                          .implied_options = "loss=output",
                                          .defaults = SC_USUAL_DEFAULTS,
                                          .matches = matches,
                                          .fit = fit,
                                          .build = build,
                                          .metrics = metrics,
                                          .predict = sc_predict_value,
                                          .prediction_writer = &sc_array_predictions,
                                          .preview = sc_preview_features};
