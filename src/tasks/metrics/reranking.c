/* reranking.c: how high each query's relevant passages come among its others. A query that has no
 * relevant passage, or just one passage, does not count. Of equal scores the less relevant is
 * first. */
#include "base/math.h"
#include "tasks/texts.h"

#include <math.h>
#include <stdlib.h>

enum { QUERY, SCORE, RELEVANCE, RECORD };
enum { COUNTED_RANKS = 10 };

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    const sc_batch *batch = outputs->batch;
    (void)task;
    for (int64_t i = 0; i < batch->samples; i++) {
        double *record = state->records + RECORD * state->record_count++;
        record[QUERY] = (double)sc_text_samples_of(batch->data)->origins[batch->indices[i]].group;
        record[SCORE] = isnan(outputs->values[i]) ? -INFINITY : outputs->values[i];
        record[RELEVANCE] = sc_target_at(batch, i);
    }
}

static int compare(double a, double b) { return (a > b) - (a < b); }

static int by_rank(const void *first, const void *second) {
    const double *a = first, *b = second;
    return a[QUERY] != b[QUERY]   ? compare(a[QUERY], b[QUERY])
           : a[SCORE] != b[SCORE] ? compare(b[SCORE], a[SCORE])
                                  : compare(a[RELEVANCE], b[RELEVANCE]);
}

static int by_relevance(const void *a, const void *b) {
    return compare(((const double *)b)[RELEVANCE], ((const double *)a)[RELEVANCE]);
}

static double discounted_gain(double (*passages)[RECORD], int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < sc_min(count, COUNTED_RANKS); i++)
        sum += passages[i][RELEVANCE] / sc_log_f64((double)i + 2);
    return sum;
}

static double mean_over_queries(sc_metric_state *state, bool is_ndcg) {
    double(*records)[RECORD] = (void *)state->records, sum = 0, queries = 0;
    qsort(records, (size_t)state->record_count, sizeof *records, by_rank);
    for (int64_t first = 0, count; first < state->record_count; first += count) {
        int64_t rank = 0;
        for (count = 0; first + count < state->record_count &&
                        records[first + count][QUERY] == records[first][QUERY];)
            if (records[first + count++][RELEVANCE] > 0 && !rank) rank = count;
        if (!rank || count < 2) continue;
        double gain = discounted_gain(records + first, count);
        qsort(records + first, (size_t)count, sizeof *records, by_relevance);
        sum += is_ndcg ? gain / discounted_gain(records + first, count) : 1 / (double)rank;
        queries++;
    }
    return sum / queries;
}

static double mrr(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return mean_over_queries(state, false);
}

static double ndcg(const sc_task *task, sc_metric_state *state) {
    (void)task;
    return mean_over_queries(state, true);
}

#define RANKING(word) SC_METRIC_NAME(word), .higher_is_better = true, .is_optional = true

const sc_metric sc_metric_reranking_mrr = {RANKING("mrr"), .record_size = RECORD, .update = update,
                                           .result = mrr};
const sc_metric sc_metric_ndcg = {RANKING("ndcg"), .reads = &sc_metric_reranking_mrr,
                                  .result = ndcg};
