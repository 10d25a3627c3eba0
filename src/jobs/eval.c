/* eval.c: a trained model's metrics on some data. */
#include "jobs/jobs.h"
#include "run/evaluate.h"
#include "run/memory.h"
#include "run/replicas.h"

static void report(const sc_setup *s, sc_evaluation *e) {
    sc_metric_values values = sc_values_of(e);
    sc_add_result(s->results, "items", json_integer(s->data->samples));
    sc_report_metrics(s->task, s->results, &values);
    for (int i = 0; i < e->count; i++)
        if (e->metrics[i]->add_details)
            e->metrics[i]->add_details(s->task, &e->states[i], s->results);
}

static scull_status evaluate(const sc_setup *s) {
    sc_describe_memory(s);
    SC_TRY(sc_compare_replicas(s, 0));
    SC_TRY(sc_compare_weights(s, "in the run; give every replica the same"));
    const sc_metric *metrics[SC_MOST_METRICS + 2] = {0};
    int count = 0;
    for (; count < SC_MOST_METRICS && s->task->type->metrics[count]; count++)
        metrics[count] = s->task->type->metrics[count];
    if (sc_target_places(s->task) == 1) metrics[count] = s->task->type->chart;
    sc_evaluation evaluation;
    scull_status status = sc_evaluate(s, (sc_split){.data = s->data}, metrics, &evaluation);
    if (!status) report(s, &evaluation);
    sc_evaluation_free(&evaluation);
    return status;
}

scull_status sc_run_eval(const sc_invocation *call) {
    SC_TRY(sc_require_option(call->host, call->given, SC_OPTION_DATA));
    return sc_with_setup(call, sc_request_trained_model(call, SC_EVALUATION), evaluate);
}
