/* reranking.c: a cross-encoder gives one score for a query and a passage. It is the logit of their
 * relevance, under binary cross-entropy. */
#include "tasks/texts.h"

static scull_status fit(sc_task *task, const sc_summary *summary, sc_draft *draft,
                        sc_schema *schema, sc_data_request *request) {
    if (sc_is_set(task->config, SC_OPTION_THRESHOLD))
        return sc_fail(task->host, SCULL_ERR_USAGE,
                       "--threshold does not apply to reranking, which gives scores; leave it out");
    SC_TRY(sc_fit_texts(task, summary, draft, schema, request));
    return sc_fit_supervised(task, draft);
}

static double score(const sc_task *task, const double *output, int64_t place) {
    (void)task;
    return output[place];
}

static const sc_metric *const metrics[] = {&sc_metric_loss, &sc_metric_reranking_mrr,
                                           &sc_metric_ndcg, NULL};

const sc_task_type sc_task_reranking = {
    SC_TEXT_TASK("reranking", SC_JUDGED_PAIRS, "batch=16,lr=0.00002", 2, 100),
    .peft_name = "SEQ_CLS",
    .fit = fit,
    .build = sc_build_classifier,
    .metrics = metrics,
    .predict = score,
    .prediction_writer = &sc_array_predictions};
