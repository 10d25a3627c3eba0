#include "run/trainer.h"

#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "model/access.h"
#include "run/best.h"
#include "run/divergence.h"
#include "run/replicas.h"
#include "run/trace.h"
#include "run/update.h"
#include "runtime/async_copy.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SECONDS_BETWEEN_SAVES 300.0
#define SECONDS_BETWEEN_FLUSHES 0.1
enum { MOST_EVALUATIONS_SHOWN = 20 };

typedef struct trainer {
    const sc_setup *setup;
    sc_run_folder *run;
    const sc_run_facts *facts;
    sc_tracer tracer;
    sc_split training;
    int64_t last_step; /* where this process stops */
    sc_position position, saved;
    double saved_at, flushed_at;       /* sc_seconds */
    sc_metric_values test, validation; /* at this step, if their count is not 0 */
    double loss;
    int64_t skipped, next_shown;
    bool lacks_updates;    /* every step of the run has been skipped */
    bool is_saving;        /* so a failure is the save's own */
    int64_t samples_ahead; /* in the step after `position`, if that has started; else 0 */
} trainer;

static void stop_if_out_of_patience(trainer *t) {
    if (sc_stops_early(t->setup->config, &t->position)) t->last_step = t->position.step;
}

typedef struct metrics_line {
    char chars[512];
    int length;
    sc_scalars scalars;
} metrics_line;

static metrics_line start_line(const trainer *t) {
    metrics_line line = {.scalars.step = t->position.step};
    line.length = sprintf(line.chars, "{\"step\": %" PRId64, t->position.step);
    return line;
}

static void add_text(metrics_line *line, const char *name, const char *text) {
    line->length += sprintf(line->chars + line->length, ", \"%s\": %s", name, text);
}

static void add_number(metrics_line *line, const char *name, double value) {
    line->scalars.names[line->scalars.count] = name;
    line->scalars.values[line->scalars.count++] = value;
    add_text(line, name, isfinite(value) ? sc_exact_text(value).chars : "null");
}

static int64_t epoch_of(const trainer *t, int64_t step) {
    return sc_max(sc_ceil_div(step, t->setup->steps_per_epoch), 1);
}

/* Ends the line, and adds it to the metrics. */
static void write_line(trainer *t, metrics_line *line) {
    line->length += sprintf(line->chars + line->length, "}");
    if (!t->run->is_ours) return;
    sc_writer_put_text(&t->run->metrics, line->chars);
    sc_writer_put_text(&t->run->metrics, "\n");
    sc_add_event(&t->run->events, &line->scalars);
}

/* Tells the host, of that line if there is one. */
static scull_status report(trainer *t, const metrics_line *line, int64_t samples) {
    if (t->run->is_ours && sc_seconds() - t->flushed_at > SECONDS_BETWEEN_FLUSHES) {
        SC_TRY(sc_writer_flush(&t->run->metrics));
        SC_TRY(sc_writer_flush(&t->run->events));
        t->flushed_at = sc_seconds();
    }
    return sc_report_progress(t->setup,
                              (scull_progress){.phase = "train",
                                               .done = t->position.step,
                                               .total = t->setup->total_steps,
                                               .items = samples,
                                               .epoch = epoch_of(t, t->position.step),
                                               .epochs = epoch_of(t, t->setup->total_steps),
                                               .loss = samples ? t->loss : NAN,
                                               .metrics = line ? line->chars : NULL});
}

static bool evaluation_is_due(const trainer *t, int64_t step) {
    int64_t every = t->setup->config->train.eval_every;
    return (t->setup->test.data || t->setup->validation.data) && step > t->position.evaluated &&
           (step == t->setup->total_steps ||
            step % (every ? every : t->setup->steps_per_epoch) == 0);
}

static bool save_is_due(const trainer *t, int64_t step) {
    int64_t every = t->setup->config->train.save_every;
    if (step == t->position.step && sc_is_best_to_keep(t->setup->config, &t->position)) return true;
    if (!isfinite(t->loss)) return false; /* the last save may be the last sound one */
    return every ? step % every == 0 : sc_seconds() - t->saved_at > SECONDS_BETWEEN_SAVES;
}

static bool takes_results_late(const trainer *t) {
    const sc_setup *s = t->setup;
    return sc_has_streams(s->context) && scull_replica_count(s->context) == 1 &&
           !t->tracer.steps_left &&
           sc_min(t->setup->config->train.batch_size, sc_split_samples(t->training)) <=
               s->micro_batch_size;
}

static scull_status start_step(trainer *t, const sc_batch *batch) {
    SC_TRY(sc_batch_write(batch, t->setup->model, 0, batch->samples));
    t->samples_ahead = batch->samples;
    return scull_start_step(t->setup->model);
}

/* Where results come late, the device gets the next step before this one's result is waited for,
 * unless the weights are wanted in between. */
static scull_status update(trainer *t, sc_loader *loader, scull_result *result, int64_t *samples) {
    int64_t next = t->position.step + 1;
    if (!takes_results_late(t)) {
        const sc_batch *batch = sc_loader_get(loader, t->position.step);
        *samples = batch->global_samples;
        return sc_traced_update(&t->tracer, batch, result);
    }
    if (!t->samples_ahead) SC_TRY(start_step(t, sc_loader_get(loader, t->position.step)));
    *samples = t->samples_ahead;
    t->samples_ahead = 0;
    if (next < t->last_step && !evaluation_is_due(t, next) && !save_is_due(t, next)) {
        const sc_batch *batch = sc_loader_get(loader, next);
        if (!batch->status) SC_TRY(start_step(t, batch)); /* else it fails in its own turn */
    }
    return scull_finish_step(t->setup->model, result);
}

static scull_status take_step(trainer *t, sc_loader *loader) {
    const sc_setup *s = t->setup;
    scull_result result = {.size = sizeof result};
    int64_t samples = 0;
    scull_status status = update(t, loader, &result, &samples);
    if (status == SCULL_ERR_MEMORY)
        return sc_fail(s->host, status, "%s; with --memory or --micro-batch a step needs less",
                       scull_error(s->context));
    SC_TRY(status);
    t->position.step++;
    t->test.count = t->validation.count = 0;
    t->loss = sc_loss_in_target_units(s->task, result.loss);
    t->skipped += result.skipped;
    t->lacks_updates = !result.updates;
    metrics_line line = start_line(t);
    add_number(&line, "loss", t->loss);
    add_number(&line, "lr", result.rate);
    add_number(&line, "grad_norm", result.grad_norm);
    add_number(&line, "loss_scale", result.loss_scale);
    add_text(&line, "skipped", result.skipped ? "true" : "false");
    write_line(t, &line);
    return report(t, &line, samples);
}

static scull_status measure(trainer *t) {
    const sc_setup *s = t->setup;
    if (s->validation.data) SC_TRY(sc_measure(s, s->validation, &t->validation));
    t->validation.is_validation = true;
    return s->test.data ? sc_measure(s, s->test, &t->test) : SCULL_OK;
}

/* As a line of the metrics, and perhaps as a notice. */
static metrics_line log_values(trainer *t, const sc_metric_values *all, bool is_shown) {
    metrics_line line = start_line(t);
    sc_metric_values logged = {.is_validation = all->is_validation};
    sc_metric_key keys[SC_MOST_METRICS];
    for (int i = 0; i < all->count; i++) {
        const sc_metric *metric = all->metrics[i];
        if (metric->is_for_summary && !sc_is_criterion(t->setup->config, metric)) continue;
        keys[i] = sc_key_of(all, i);
        add_number(&line, keys[i].chars, all->values[i]);
        logged.metrics[logged.count] = metric;
        logged.values[logged.count++] = all->values[i];
    }
    if (is_shown)
        sc_notice(t->setup->host, "epoch %" PRId64 ", step %" PRId64 ": %s",
                  epoch_of(t, t->position.step), t->position.step,
                  sc_text_of_metrics(&logged).chars);
    write_line(t, &line);
    return line;
}

static scull_status evaluate(trainer *t) {
    SC_TRY(measure(t));
    t->position.evaluated = t->position.step;
    sc_note_evaluation(t->setup->task, &t->test, &t->validation, &t->position);
    stop_if_out_of_patience(t);
    /* Little data gives hundreds of epochs, which only the metrics need have. */
    int64_t step = t->position.step, total = t->setup->total_steps;
    bool is_shown =
        step >= t->next_shown || step == t->last_step || t->setup->config->train.eval_every;
    if (is_shown) t->next_shown = step + total / MOST_EVALUATIONS_SHOWN;
    metrics_line lines[2]; /* both are written before the host can ask to stop */
    int count = 0;
    if (t->validation.count)
        lines[count++] = log_values(t, &t->validation, is_shown && !t->test.count);
    if (t->test.count) lines[count++] = log_values(t, &t->test, is_shown);
    for (int i = 0; i < count; i++) SC_TRY(report(t, &lines[i], 0));
    return SCULL_OK;
}

static bool has_moved(const trainer *t) {
    return t->position.step != t->saved.step || t->position.evaluated != t->saved.evaluated ||
           t->run->must_save;
}

static scull_status save(trainer *t, bool is_last) {
    if (!has_moved(t))
        return is_last && t->position.step ? sc_run_folder_update_model(t->run, t->setup)
                                           : SCULL_OK;
    t->is_saving = true;
    SC_TRY(sc_run_folder_save(t->run, t->setup, t->position, is_last));
    t->saved = t->position;
    t->saved_at = sc_seconds();
    t->run->must_save = false;
    SC_TRY(sc_run_folder_keep_best(t->run, t->setup, t->position));
    t->is_saving = false;
    return SCULL_OK;
}

/* Not so after a failure in the middle of a step, or of its report. */
static bool is_between_steps(const trainer *t) {
    int64_t step;
    scull_tensor into = {&step, .dtype = SCULL_I64};
    return !scull_read(t->setup->model, SCULL_STATE, "step", &into) && step == t->position.step;
}

/* A bad batch, a changed file or a lost replica need not cost the steps since the last save. */
static scull_status save_after_failure(trainer *t, scull_status failure) {
    const sc_setup *s = t->setup;
    if (failure == SCULL_ERR_DIVERGED || failure == SCULL_ERR_DEVICE || !isfinite(t->loss) ||
        !t->run->is_ours || sc_is_sharded(s->model) || t->is_saving || !has_moved(t) ||
        sc_is_forked(s->call))
        return failure;
    char cause[SC_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", scull_error(s->context));
    if (!is_between_steps(t) || save(t, true) ||
        sc_run_folder_end_with_best(t->run, s, t->position))
        return sc_fail(s->host, failure, "%s", cause);
    return sc_fail(s->host, failure, "%s. The run is saved at step %" PRId64 ", for --resume",
                   cause, t->position.step);
}

static bool is_finished(const trainer *t) {
    return t->position.step == t->setup->total_steps ||
           sc_stops_early(t->setup->config, &t->position);
}

static bool has_best(const trainer *t) {
    return t->setup->config->best.is_kept && t->position.best.step;
}

static scull_status need_sound_model(trainer *t) {
    const sc_setup *s = t->setup;
    bool has_diverged;
    /* With a loss scale, the first steps are skipped while it settles. */
    if (t->lacks_updates && is_finished(t) && !sc_is_set(s->config, SC_OPTION_LOSS_SCALE))
        return sc_fail(s->host, SCULL_ERR_DIVERGED,
                       "no step made an update, since its gradient was not finite or no label "
                       "counted; look for NaN, huge values and ignored labels in the data");
    const sc_metric_values *judged = t->validation.count ? &t->validation : &t->test;
    if (has_best(t) || (judged->count && isfinite(judged->values[0]))) return SCULL_OK;
    SC_TRY(sc_has_diverged(s, t->training, &has_diverged));
    if (has_diverged)
        return sc_fail(s->host, SCULL_ERR_DIVERGED,
                       "the loss is not finite after step %" PRId64 "; train anew with a lower "
                       "--lr, or look for huge values in the data",
                       t->position.step);
    if (!judged->count || !is_finished(t)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "the %s loss is not finite, though the training loss is; look for huge values "
                   "in the %s data, or give a wider --precision",
                   sc_part_of(judged), sc_part_of(judged));
}

static scull_status take_steps(trainer *t, sc_loader *loader) {
    t->saved_at = sc_seconds();
    SC_TRY(report(t, NULL, 0));
    for (;;) {
        if (evaluation_is_due(t, t->position.step)) SC_TRY(evaluate(t));
        if (t->position.step >= t->last_step) return SCULL_OK;
        bool saves = !t->samples_ahead && save_is_due(t, t->position.step);
        SC_TRY(sc_agree_between_steps(t->setup, &saves));
        if (saves) SC_TRY(save(t, false));
        int64_t before = t->position.step;
        scull_status status = take_step(t, loader);
        bool is_ahead =
            t->samples_ahead && t->position.step > before && !sc_is_forked(t->setup->call);
        if (status && is_ahead) { /* that step counts too */
            t->last_step = t->position.step + 1;
            SC_TRY(take_step(t, loader));
        }
        SC_TRY(status);
    }
}

static scull_status train(trainer *t) {
    const sc_setup *s = t->setup;
    SC_TRY(sc_run_folder_keep_changes(t->run, s));
    SC_TRY(sc_run_folder_keep_best(t->run, s, t->position)); /* a kill may have come before it */
    if (t->position.step >= t->last_step && !evaluation_is_due(t, t->position.step) &&
        !t->run->must_save)
        return save(t, true);
    SC_TRY(sc_tracer_open(&t->tracer, s));
    SC_TRY(sc_run_folder_begin(t->run, s, t->facts, &t->position));
    sc_loader_options options = sc_training_loader_options(s);
    options.end = t->last_step;
    options.shuffle = !s->config->data.no_shuffle;
    options.seed = (uint64_t)s->config->seed;
    sc_loader loader;
    scull_status status = sc_loader_open(&loader, options);
    if (!status) status = take_steps(t, &loader);
    sc_loader_close(&loader);
    /* Weights that give no finite loss must not take the place of the last save. */
    if (!status && !isfinite(t->loss)) status = need_sound_model(t);
    if (status != SCULL_OK && status != SCULL_ERR_CANCELLED) return save_after_failure(t, status);
    SC_TRY(save(t, true));
    SC_TRY(sc_tracer_finish(&t->tracer));
    /* This also keeps the others until the first has saved. */
    return status ? status
                  : sc_compare_weights(s, "at the end, so their devices do not compute alike; the "
                                          "first one's weights are saved");
}

static void report_results(trainer *t, int64_t first_step, double seconds) {
    const sc_setup *s = t->setup;
    int64_t step = t->position.step, total = t->setup->total_steps;
    bool has_ended = is_finished(t);
    sc_add_result(s->results, "step", json_integer(step));
    sc_add_result(s->results, "total_steps", json_integer(total));
    sc_add_result(s->results, "finished", json_boolean(has_ended));
    sc_add_result(s->results, "seconds", sc_json_of_real(seconds));
    if (step > first_step) sc_add_result(s->results, "loss", sc_json_of_real(t->loss));
    if (t->skipped)
        sc_notice(s->host, "%" PRId64 " of %" PRId64 " steps made no update", t->skipped,
                  step - first_step);
    sc_text_add(&s->results->text, "%s: %s at step %" PRId64 " of %" PRId64 "%s\n",
                sc_printable_path(t->run->path).chars, has_ended ? "finished" : "saved", step,
                total, has_ended ? "" : "; --resume goes on");
    if (t->run->is_ours && !sc_run_is_in_place(s->call->guard))
        sc_text_add(&s->results->text,
                    "its folder was moved meanwhile, and the run has gone with it\n");
    sc_report_best(s, &t->position, t->test, t->validation);
}

scull_status sc_train(const sc_setup *s, sc_run_folder *run, const sc_run_facts *facts,
                      sc_position position, double started_at) {
    int64_t stop = s->config->train.stop_after;
    trainer t = {s,
                 run,
                 facts,
                 .training = {s->data, false},
                 .last_step = stop ? sc_min(stop, s->total_steps) : s->total_steps,
                 .position = position,
                 .saved = position};
    stop_if_out_of_patience(&t);
    scull_status status = train(&t);
    if (!status && !t.test.count && !t.validation.count) status = measure(&t);
    if (!status || status == SCULL_ERR_CANCELLED) {
        scull_status ended = sc_run_folder_end_with_best(run, s, t.position);
        if (ended) status = ended;
    }
    if (!status && is_finished(&t) && isfinite(t.loss)) status = need_sound_model(&t);
    if (!status || status == SCULL_ERR_CANCELLED)
        report_results(&t, position.step, sc_seconds() - started_at);
    sc_tracer_close(&t.tracer);
    return status;
}
