#include "run/evaluate.h"

#include "base/number.h"
#include "formats/json.h"
#include "model/access.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* ---- Outputs ---- */

static scull_status run_model(const sc_setup *s, sc_phase phase, sc_batch_outputs *outputs) {
    scull_result result = {.size = sizeof result};
    if (phase == SC_PREDICTION) return scull_forward(s->model);
    SC_TRY(scull_evaluate(s->model, &result));
    outputs->counted = result.counted;
    outputs->loss_sum = result.loss * (double)result.counted;
    if (scull_find(s->model, SCULL_OUTPUT, SC_PLAIN_LOSS) < 0) return SCULL_OK;
    return scull_read(s->model, SCULL_OUTPUT, SC_PLAIN_LOSS,
                      &(scull_tensor){&outputs->loss_sum, .dtype = SCULL_F64});
}

static scull_status visit_batches(const sc_setup *s, sc_loader *loader, sc_phase phase,
                                  double *values, sc_visit *visit, void *user) {
    scull_progress progress = {.phase = phase == SC_PREDICTION ? "predict" : "eval",
                               .total = loader->per_epoch,
                               .loss = NAN};
    SC_TRY(sc_report_progress(s, progress));
    while (progress.done < progress.total) {
        const sc_batch *batch = sc_loader_get(loader, progress.done++);
        if (!batch->samples) continue;
        /* Only packed samples take more than one turn. */
        for (int64_t first = 0, count; first < batch->samples; first += count) {
            count = sc_micro_batch_samples(batch, first);
            sc_batch_outputs outputs = {batch, values,
                                        .rows = batch->data->lengths.is_packed ? 1 : count};
            SC_TRY(sc_batch_write(batch, s->model, first, count));
            SC_TRY(run_model(s, phase, &outputs));
            SC_TRY(sc_read_output(s->task, s->model, SC_OUTPUT, outputs.rows, values));
            SC_TRY(visit(user, &outputs));
        }
        progress.items = batch->global_samples;
        SC_TRY(sc_report_progress(s, progress));
    }
    return SCULL_OK;
}

scull_status sc_visit_outputs(const sc_setup *s, sc_split split, sc_phase phase, sc_visit *visit,
                              void *user) {
    int64_t samples = sc_split_samples(split), shard = sc_min(s->micro_batch_size, samples);
    int64_t batch_size = sc_min(shard * s->replicas, samples);
    double *values = sc_alloc_raw(s->host, (size_t)shard,
                                  (size_t)sc_elements(&s->task->head.shape) * sizeof *values);
    if (!values) return SCULL_ERR_MEMORY;
    sc_loader loader;
    scull_status status = sc_loader_open(
        &loader, (sc_loader_options){split, batch_size, sc_ceil_div(samples, batch_size),
                                     .micro_batch_size = shard, .groups = phase != SC_PREDICTION,
                                     .real = sc_real_type(s->config), .replica = s->replica,
                                     .replicas = s->replicas});
    if (!status) status = visit_batches(s, &loader, phase, values, visit, user);
    sc_loader_close(&loader);
    sc_free(s->host, values);
    return status || !sc_has_sharded_tables(s->model) ? status : scull_serve_shards(s->model);
}

/* ---- Merging the replicas' states ---- */

/* *all: [replicas, count], which the caller frees. */
static scull_status gather(const sc_setup *s, const double *own, int64_t own_count, int64_t count,
                           double **all) {
    if (!(*all = sc_alloc(s->host, (size_t)(s->replicas * count) + 1, sizeof **all)))
        return SCULL_ERR_MEMORY;
    memcpy(*all, own, (size_t)own_count * sizeof *own);
    return scull_gather_bytes(s->context, *all, *all, (size_t)count * sizeof *own);
}

static scull_status add_sums(const sc_setup *s, sc_metric_state *state) {
    int64_t count = state->sum_count;
    double *all;
    scull_status status = gather(s, state->sums, count, count, &all);
    for (int64_t i = count; !status && i < s->replicas * count; i++) all[i % count] += all[i];
    if (!status) memcpy(state->sums, all, (size_t)count * sizeof *all);
    sc_free(s->host, all);
    return status;
}

static scull_status join_records(const sc_setup *s, int64_t size, sc_metric_state *state) {
    double *counts, *all = NULL;
    int64_t most = 0;
    scull_status status = gather(s, &(double){(double)state->record_count}, 1, 1, &counts);
    for (int64_t i = 0; !status && i < s->replicas; i++) most = sc_max(most, (int64_t)counts[i]);
    if (!status) status = gather(s, state->records, state->record_count * size, most * size, &all);
    state->record_count = 0;
    for (int64_t i = 0; !status && i < s->replicas; state->record_count += (int64_t)counts[i++])
        memcpy(state->records + state->record_count * size, all + i * most * size,
               (size_t)(counts[i] * size) * sizeof *all);
    sc_free(s->host, counts);
    sc_free(s->host, all);
    return status;
}

/* ---- Evaluations ---- */

static int64_t record_size(const sc_task *task, const sc_metric *metric) {
    return metric->size_of_record ? metric->size_of_record(task) : metric->record_size;
}

static scull_status add_metric(sc_evaluation *e, const sc_metric *metric, int64_t samples) {
    const sc_setup *s = e->setup;
    if (e->count >= SC_MOST_METRICS + !metric->result)
        return sc_fail(s->host, SCULL_ERR_UNSUPPORTED, "a task may have %d metrics at most",
                       SC_MOST_METRICS);
    sc_metric_state *state = &e->states[e->count];
    e->metrics[e->count++] = metric;
    if (metric->reads) return SCULL_OK;
    state->sum_count = metric->sum_count ? metric->sum_count(s->task) : 0;
    state->sums =
        sc_alloc(s->host, (size_t)(state->sum_count + samples * record_size(s->task, metric)),
                 sizeof *state->sums);
    if (!state->sums) return SCULL_ERR_MEMORY;
    state->records = state->sums + state->sum_count;
    return SCULL_OK;
}

static scull_status update_metrics(void *evaluation, const sc_batch_outputs *outputs) {
    sc_evaluation *e = evaluation;
    for (int i = 0; i < e->count; i++)
        if (!e->metrics[i]->reads) e->metrics[i]->update(e->setup->task, outputs, &e->states[i]);
    return SCULL_OK;
}

scull_status sc_evaluate(const sc_setup *s, sc_split split, const sc_metric *const *metrics,
                         sc_evaluation *e) {
    *e = (sc_evaluation){.setup = s};
    for (; *metrics; metrics++)
        if (sc_metric_applies(*metrics, s->task))
            SC_TRY(add_metric(e, *metrics, sc_split_samples(split)));
    if (!e->count) return SCULL_OK;
    SC_TRY(sc_visit_outputs(s, split, SC_EVALUATION, update_metrics, e));
    for (int i = 0; i < e->count; i++) {
        int64_t size = record_size(s->task, e->metrics[i]);
        if (s->replicas > 1 && !e->metrics[i]->reads) SC_TRY(add_sums(s, &e->states[i]));
        if (s->replicas > 1 && size) SC_TRY(join_records(s, size, &e->states[i]));
        for (int j = 0; j < i; j++)
            if (e->metrics[i]->reads == e->metrics[j]) e->states[i] = e->states[j];
    }
    return SCULL_OK;
}

void sc_evaluation_free(sc_evaluation *e) {
    for (int i = 0; i < e->count; i++)
        if (!e->metrics[i]->reads) sc_free(e->setup->host, e->states[i].sums);
}

sc_metric_values sc_values_of(sc_evaluation *e) {
    const sc_task *task = e->setup->task;
    sc_metric_values all = {0};
    for (int i = 0; i < e->count; i++) {
        const sc_metric *metric = e->metrics[i];
        if (!metric->result) continue;
        double value = metric->result(task, &e->states[i]);
        if (isnan(value) && metric->is_optional) continue;
        all.metrics[all.count] = metric;
        all.baselines[all.count] = metric->baseline ? metric->baseline(task, &e->states[i]) : NAN;
        all.values[all.count++] = isnan(value) ? NAN : value; /* never "-nan" */
    }
    return all;
}

scull_status sc_measure(const sc_setup *s, sc_split split, sc_metric_values *values) {
    sc_evaluation evaluation;
    scull_status status = sc_evaluate(s, split, s->task->type->metrics, &evaluation);
    if (!status) *values = sc_values_of(&evaluation);
    sc_evaluation_free(&evaluation);
    return status;
}

/* ---- Telling ---- */

static sc_metrics_text text_of(const sc_metric *metric, double value) {
    sc_metrics_text text;
    snprintf(text.chars, sizeof text.chars, "%s %s%s", metric->name,
             sc_rounded_text(value * (metric->is_fraction ? 100 : 1), 4).chars,
             metric->is_fraction ? "%" : "");
    return text;
}

sc_metric_key sc_key_of(const sc_metric_values *all, int index) {
    sc_metric_key key;
    snprintf(key.chars, sizeof key.chars, "%s_%s", sc_part_of(all), all->metrics[index]->name);
    return key;
}

sc_metrics_text sc_text_of_metrics(const sc_metric_values *all) {
    sc_metrics_text text;
    snprintf(text.chars, sizeof text.chars, "%s", sc_part_of(all));
    for (int i = 0; i < all->count; i++)
        sprintf(text.chars + strlen(text.chars), "%s %.60s", i ? "," : "",
                text_of(all->metrics[i], all->values[i]).chars);
    return text;
}

void sc_report_metrics(const sc_task *task, sc_results *results, const sc_metric_values *all) {
    for (int i = 0; i < all->count; i++)
        sc_add_result(results, sc_key_of(all, i).chars, sc_json_of_real(all->values[i]));
    sc_text_add(&results->text, "%s\n", sc_text_of_metrics(all).chars);
    for (int i = 0; i < all->count; i++)
        if (all->metrics[i]->explain) all->metrics[i]->explain(task, all->values[i], results);
    for (int i = 0; i < all->count; i++) {
        const sc_metric *metric = all->metrics[i];
        double guess = all->baselines[i], own = all->values[i];
        char key[64];
        if (isnan(guess)) continue;
        snprintf(key, sizeof key, "baseline_%s", metric->name);
        sc_add_result(results, key, sc_json_of_real(guess));
        bool is_better = metric->higher_is_better ? own > guess : own < guess;
        sc_text_add(&results->text, "a constant guess has %s%s\n", text_of(metric, guess).chars,
                    is_better ? "" : ", and the model does no better");
    }
}
