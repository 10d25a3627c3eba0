/* train.c: the training loop. All that decides a step (its batch, its rate, its dropout) follows
 * from the step's number, so a resumed run needs nothing but the model's state and that number. */
#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "runtime/transit.h"
#include "train/adapters.h"
#include "train/best.h"
#include "train/divergence.h"
#include "train/head.h"
#include "train/kept_files.h"
#include "train/language.h"
#include "train/memory.h"
#include "train/replicas.h"
#include "train/run_folder.h"
#include "train/scores.h"
#include "train/trace.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SECONDS_BETWEEN_SAVES 300.0
#define SECONDS_BETWEEN_FLUSHES 0.1
enum { MOST_EVALUATIONS_SHOWN = 20 };

typedef struct trainer {
    sc_session *session;
    sc_run_folder run;
    sc_tracer tracer;
    sc_run_facts facts, stored_facts;
    bool is_resuming, mixes_items, has_new_test_data;
    sc_split training, test;
    int64_t steps_per_epoch, last_step; /* where this process stops */
    sc_position position, saved;
    double saved_at, flushed_at; /* sc_seconds */
    sc_scores scores;            /* at this step, if their count is not 0 */
    double loss;
    int64_t skipped, next_shown;
    bool lacks_updates;  /* every step of the run has been skipped */
    bool is_saving;      /* so a failure is the save's own */
    int64_t items_ahead; /* in the step after `position`, if that has started; else 0 */
} trainer;

static int64_t setting(const trainer *t, sc_setting_id id) {
    return sc_setting_integer(&t->session->settings, id);
}

/* ---- Before the first step ----------------------------------------------------------------- */

/* Settles the settings, and the schema too if it comes from a run. */
static scull_status open_run(trainer *t) {
    sc_session *s = t->session;
    sc_settings *settings = &s->settings;
    const char *out = settings->text[SC_SET_OUT];
    bool may_resume = settings->text[SC_SET_RESUME] != NULL;
    SC_TRY(sc_require(s, SC_SET_OUT));
    if (settings->text[SC_SET_MODEL]) SC_TRY(sc_choose_model(s));
    SC_TRY(sc_run_folder_open(&t->run, s, out));
    if (t->run.has_checkpoint && !may_resume)
        return sc_fail(s->host, SCULL_ERR_FILE,
                       "%s: it already holds a run; add --resume to go on, or give another --out",
                       out);

    t->is_resuming = t->run.has_checkpoint;
    bool is_unsaid = !settings->text[SC_SET_MODEL] && !settings->text[SC_SET_DATA];
    if (t->is_resuming ||
        (may_resume && is_unsaid && sc_path_exists(sc_path_join(out, SC_RUN_FILE).chars))) {
        SC_TRY(sc_run_folder_resume(&t->run, s, &t->stored_facts));
        t->is_resuming = true;
    } else if (settings->text[SC_SET_INIT] && sc_path_is_folder(settings->text[SC_SET_INIT])) {
        SC_TRY(sc_read_run(settings->text[SC_SET_INIT], &s->stored, &s->schema, &t->stored_facts));
        s->stored_folder = settings->text[SC_SET_INIT];
        SC_TRY(sc_set_if_unset(settings, SC_SET_MODEL, s->stored.text[SC_SET_MODEL]));
        SC_TRY(sc_set_if_unset(settings, SC_SET_CLASS_AXIS, s->stored.text[SC_SET_CLASS_AXIS]));
        SC_TRY(sc_inherit_adapters(s));
        SC_TRY(sc_inherit_language(s));
    }
    SC_TRY(sc_choose_model(s));
    s->schema.is_stratified |= !t->is_resuming; /* a stored run keeps its own holdout */
    if (!t->is_resuming) SC_TRY(sc_prepare_new_head(s));
    return sc_complete_settings(s);
}

/* Scores on other data cannot be compared with the best so far. */
static scull_status need_same_test_data(trainer *t) {
    sc_session *s = t->session;
    const char *was = t->stored_facts.test_checksum.chars;
    bool keeps_best = s->settings.text[SC_SET_KEEP_BEST] != NULL;
    if ((!keeps_best && !s->settings.text[SC_SET_PATIENCE]) || t->test.data != &s->test_data)
        return SCULL_OK;
    t->facts.test_checksum = sc_text_of_checksum(sc_dataset_checksum(t->test.data));
    if (!t->is_resuming || !*was || !strcmp(was, t->facts.test_checksum.chars)) return SCULL_OK;
    t->has_new_test_data = true;
    if (!keeps_best) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "%s: %s is not the test data that --keep-best has gone by; give that data with "
                   "--test, or start a new run from this one with --init",
                   t->run.path,
                   s->settings.text[s->settings.text[SC_SET_TEST] ? SC_SET_TEST : SC_SET_DATA]);
}

static scull_status open_data(trainer *t) {
    sc_session *s = t->session;
    SC_TRY(sc_open_data(s, &s->data, SC_SET_DATA, SC_TO_TRAIN));
    SC_TRY(sc_settle_with_schema(s));
    uint64_t checksum = sc_dataset_checksum(&s->data);
    t->facts.data_checksum = sc_text_of_checksum(checksum);
    if (t->is_resuming) SC_TRY(sc_run_folder_recall_micro_batch(&t->run, s, checksum));
    t->position.run = (int64_t)(sc_settings_checksum(&s->settings, checksum) >> 1);
    if (t->is_resuming &&
        strcmp(t->facts.data_checksum.chars, t->stored_facts.data_checksum.chars) != 0)
        return sc_fail(s->host, SCULL_ERR_DATA,
                       "%s: --data %s is not the data that the run began with; give that data, or "
                       "start a new run from this one with --init",
                       t->run.path, s->settings.text[SC_SET_DATA]);

    t->training = (sc_split){&s->data, false};
    SC_TRY(sc_open_test_split(s, &t->test));
    if (!t->test.data && setting(t, SC_SET_EVAL_EVERY))
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--eval-every applies only with test data; add --test or --holdout");
    SC_TRY(sc_check_best_options(s, t->test.data != NULL));
    return need_same_test_data(t);
}

static scull_status choose_length(trainer *t) {
    sc_session *s = t->session;
    const sc_builtin *model = s->spec.model;
    int64_t *total = &t->facts.total_steps;
    t->steps_per_epoch = sc_ceil_div(sc_split_items(t->training), setting(t, SC_SET_BATCH));
    *total = setting(t, SC_SET_STEPS);
    if (!*total) {
        int64_t usual = sc_max(model->epochs, sc_ceil_div(model->least_steps, t->steps_per_epoch));
        SC_TRY(sc_set_if_unset(&s->settings, SC_SET_EPOCHS, sc_exact_text((double)usual).chars));
        if (__builtin_mul_overflow(setting(t, SC_SET_EPOCHS), t->steps_per_epoch, total))
            return sc_fail(s->host, SCULL_ERR_USAGE, "--epochs is too large; give fewer");
    }
    int64_t stop = setting(t, SC_SET_STOP_AFTER);
    t->last_step = stop ? sc_min(stop, *total) : *total;
    return SCULL_OK;
}

static scull_status describe_run(trainer *t) {
    sc_session *s = t->session;
    int64_t parameters = 0, trained = 0;
    for (int64_t i = 0; i < scull_count(s->model, SCULL_WEIGHT); i++) {
        scull_tensor_info weight = {.size = sizeof weight};
        SC_TRY(scull_describe(s->model, SCULL_WEIGHT, i, &weight));
        scull_operand layout = sc_dense(weight.dtype, weight.rank, weight.shape);
        parameters += weight.is_parameter ? sc_elements(&layout) : 0;
        trained += weight.is_trained ? sc_elements(&layout) : 0;
    }
    if (!parameters)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "the model has no weights to train; scull inspect shows its tensors, and "
                       "--as-parameter makes one a weight");
    if (!trained)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--train and --freeze leave nothing to train; freeze less");
    sc_notice(s->host, "data     %" PRId64 " items to train on, %" PRId64 " to test on",
              sc_split_items(t->training), t->test.data ? sc_split_items(t->test) : 0);
    sc_schema_notice(&s->schema);
    sc_notice(s->host, "model    %" PRId64 " parameters, %" PRId64 " of them trained", parameters,
              trained);
    sc_notice(s->host, "device   %s", t->facts.device);
    sc_describe_replicas(s);
    sc_settings_notice(&s->settings);
    SC_TRY(sc_mixes_items(s, &t->mixes_items));
    bool has_parts = sc_items_at_a_time(s) < sc_largest_share(s, setting(t, SC_SET_BATCH));
    if (t->mixes_items && (has_parts || s->replicas > 1))
        sc_notice(s->host,
                  "the model mixes its items, as batch norm does, so its result depends on %s",
                  !has_parts        ? "the number of replicas"
                  : s->replicas > 1 ? "--micro-batch and the number of replicas"
                                    : "--micro-batch");
    return SCULL_OK;
}

static void describe_other_bits(trainer *t) {
    sc_session *s = t->session;
    const sc_run_facts *was = &t->stored_facts, *now = &t->facts;
    const char *outcome = "the weights will differ from an unbroken run's by rounding";
    /* The CPU gives the same bits on any path and threads. */
    if (strcmp(was->device_kind, now->device_kind) != 0 ||
        (strcmp(now->device_kind, "cpu") != 0 && strcmp(was->device, now->device) != 0))
        sc_notice(s->host, "the device was %s (%s), so %s", sc_printable_of(was->device_kind).chars,
                  sc_printable_of(was->device).chars, outcome);
    if (t->mixes_items) outcome = "the model will mix other groups of items";
    if (was->replicas != now->replicas)
        sc_notice(s->host, "the replicas change from %" PRId64 " to %" PRId64 ", so %s%s",
                  was->replicas, now->replicas, outcome,
                  sc_setting_choice(&s->settings, SC_SET_REDUCE) == SCULL_REDUCE_SUM
                      ? ", and with --reduce sum the rate in effect changes with them"
                      : "");
    else if (was->items_at_a_time != now->items_at_a_time)
        sc_notice(s->host, "the items at a time change from %" PRId64 " to %" PRId64 ", so %s",
                  was->items_at_a_time, now->items_at_a_time, outcome);
}

static scull_status describe_resume(trainer *t) {
    sc_session *s = t->session;
    const sc_run_facts *was = &t->stored_facts, *now = &t->facts;
    int64_t step = t->position.step;
    if (step > now->total_steps)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "%s is at step %" PRId64 ", beyond the %" PRId64 " asked for; give more "
                       "--epochs or --steps, or neither",
                       t->run.path, step, now->total_steps);
    sc_notice(s->host, "%s %s at step %" PRId64 " of %" PRId64, t->run.path,
              step == now->total_steps ? "is finished," : "resumes", step, now->total_steps);
    if (was->total_steps != now->total_steps)
        sc_notice(s->host, "the run's length changes from %" PRId64 " to %" PRId64 " steps%s",
                  was->total_steps, now->total_steps,
                  sc_setting_choice(&s->settings, SC_SET_SCHEDULE) == SCULL_CONSTANT
                      ? ""
                      : ", and the learning rate follows the new schedule");
    if (step < now->total_steps && was->replicas) describe_other_bits(t);
    return SCULL_OK;
}

static void heed_patience(trainer *t) {
    if (sc_has_lost_patience(t->session, &t->position)) t->last_step = t->position.step;
}

static scull_status prepare(trainer *t) {
    sc_session *s = t->session;
    SC_TRY(open_run(t));
    SC_TRY(open_data(t));
    SC_TRY(choose_length(t));
    SC_TRY(sc_build_model(s, SC_TO_TRAIN, t->facts.total_steps));
    snprintf(t->facts.device, sizeof t->facts.device, "%s", scull_device_description(s->context));
    SC_TRY(describe_run(t));
    int64_t batch = sc_min(setting(t, SC_SET_BATCH), sc_split_items(t->training));
    SC_TRY(sc_fit_memory(s, SC_TO_TRAIN, sc_largest_share(s, batch)));
    snprintf(t->facts.device_kind, sizeof t->facts.device_kind, "%s", s->context->device->name);
    t->facts.version = t->is_resuming ? t->stored_facts.version : SC_RUN_VERSION;
    t->facts.replicas = s->replicas;
    t->facts.items_at_a_time = sc_min(sc_items_at_a_time(s), sc_largest_share(s, batch));
    if (t->is_resuming) SC_TRY(sc_run_folder_load(&t->run, s, &t->position));
    if (t->has_new_test_data) {
        sc_notice(s->host, "the test data has changed, so --patience starts to count again");
        t->position.best = (sc_best){0};
        t->run.must_save = true;
    }
    t->saved = t->position;
    heed_patience(t);
    SC_TRY(sc_compare_replicas(s, t->position.step));
    SC_TRY(t->position.step ? describe_resume(t) : sc_load_init(s));
    return sc_compare_weights(s, "at the start; give every replica the same --init and --out");
}

/* ---- The loop ------------------------------------------------------------------------------ */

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
    return sc_max(sc_ceil_div(step, t->steps_per_epoch), 1);
}

/* Ends the line, if there is one, adds it to the metrics, and tells the host. */
static scull_status report(trainer *t, metrics_line *line, int64_t items) {
    if (line) line->length += sprintf(line->chars + line->length, "}");
    if (line && t->run.is_ours) {
        sc_writer_put_text(&t->run.metrics, line->chars);
        sc_writer_put_text(&t->run.metrics, "\n");
        sc_add_event(&t->run.events, &line->scalars);
    }
    if (t->run.is_ours && sc_seconds() - t->flushed_at > SECONDS_BETWEEN_FLUSHES) {
        SC_TRY(sc_writer_flush(&t->run.metrics));
        SC_TRY(sc_writer_flush(&t->run.events));
        t->flushed_at = sc_seconds();
    }
    return sc_report_progress(t->session,
                              (scull_progress){.phase = "train",
                                               .done = t->position.step,
                                               .total = t->facts.total_steps,
                                               .items = items,
                                               .epoch = epoch_of(t, t->position.step),
                                               .epochs = epoch_of(t, t->facts.total_steps),
                                               .loss = items ? t->loss : NAN,
                                               .metrics = line ? line->chars : NULL});
}

static bool evaluation_is_due(const trainer *t, int64_t step) {
    int64_t every = setting(t, SC_SET_EVAL_EVERY);
    return t->test.data && step > t->position.evaluated &&
           (step == t->facts.total_steps || step % (every ? every : t->steps_per_epoch) == 0);
}

static bool save_is_due(const trainer *t, int64_t step) {
    int64_t every = setting(t, SC_SET_SAVE_EVERY);
    if (step == t->position.step && sc_is_best_to_keep(t->session, &t->position)) return true;
    if (!isfinite(t->loss)) return false; /* the last save may be the last sound one */
    return every ? step % every == 0 : sc_seconds() - t->saved_at > SECONDS_BETWEEN_SAVES;
}

static bool takes_results_late(const trainer *t) {
    const sc_session *s = t->session;
    return sc_has_streams(s->context) && scull_replica_count(s->context) == 1 &&
           !t->tracer.steps_left &&
           sc_min(setting(t, SC_SET_BATCH), sc_split_items(t->training)) <= sc_items_at_a_time(s);
}

static scull_status start_step(trainer *t, const sc_batch *batch) {
    SC_TRY(sc_batch_write(batch, t->session->model, 0, batch->items));
    t->items_ahead = batch->items;
    return scull_start_step(t->session->model);
}

/* Where results come late, the device gets the next step before this one's result is waited for,
 * unless the weights are wanted in between. */
static scull_status update(trainer *t, sc_loader *loader, scull_result *result, int64_t *items) {
    int64_t next = t->position.step + 1;
    if (!takes_results_late(t)) {
        const sc_batch *batch = sc_loader_get(loader, t->position.step);
        *items = batch->whole;
        return sc_traced_update(&t->tracer, batch, result);
    }
    if (!t->items_ahead) SC_TRY(start_step(t, sc_loader_get(loader, t->position.step)));
    *items = t->items_ahead;
    t->items_ahead = 0;
    if (next < t->last_step && !evaluation_is_due(t, next) && !save_is_due(t, next)) {
        const sc_batch *batch = sc_loader_get(loader, next);
        if (!batch->status) SC_TRY(start_step(t, batch)); /* else it fails in its own turn */
    }
    return scull_finish_step(t->session->model, result);
}

static scull_status take_step(trainer *t, sc_loader *loader) {
    sc_session *s = t->session;
    scull_result result = {.size = sizeof result};
    int64_t items = 0;
    scull_status status = update(t, loader, &result, &items);
    if (status == SCULL_ERR_MEMORY)
        return sc_fail(s->host, status, "%s; with --memory or --micro-batch a step needs less",
                       scull_error(s->context));
    SC_TRY(status);
    t->position.step++;
    t->scores.count = 0;
    t->loss = sc_loss_in_own_units(s, result.loss);
    t->skipped += result.skipped;
    t->lacks_updates = !result.updates;
    metrics_line line = start_line(t);
    add_number(&line, "loss", t->loss);
    add_number(&line, "lr", result.rate);
    add_number(&line, "grad_norm", result.grad_norm);
    add_number(&line, "loss_scale", result.loss_scale);
    add_text(&line, "skipped", result.skipped ? "true" : "false");
    return report(t, &line, items);
}

static scull_status evaluate(trainer *t) {
    SC_TRY(sc_score(t->session, t->test, &t->scores));
    t->position.evaluated = t->position.step;
    sc_judge(t->session, &t->scores, &t->position);
    heed_patience(t);
    metrics_line line = start_line(t);
    for (int i = 0; i < t->scores.count; i++)
        add_number(&line, t->scores.name[i], t->scores.value[i]);
    /* Little data gives hundreds of epochs, which only the metrics need have. */
    int64_t step = t->position.step, total = t->facts.total_steps;
    if (step >= t->next_shown || step == t->last_step || setting(t, SC_SET_EVAL_EVERY)) {
        t->next_shown = step + total / MOST_EVALUATIONS_SHOWN;
        sc_notice(t->session->host, "epoch %" PRId64 ", step %" PRId64 ": %s", epoch_of(t, step),
                  step, sc_text_of_scores(&t->scores).chars);
    }
    return report(t, &line, 0);
}

static bool has_moved(const trainer *t) {
    return t->position.step != t->saved.step || t->position.evaluated != t->saved.evaluated ||
           t->run.must_save;
}

static scull_status save(trainer *t, bool is_last) {
    if (!has_moved(t))
        return is_last && t->position.step ? sc_run_folder_settle(&t->run, t->session) : SCULL_OK;
    t->is_saving = true;
    SC_TRY(sc_run_folder_save(&t->run, t->session, t->position, is_last));
    t->saved = t->position;
    t->saved_at = sc_seconds();
    t->run.must_save = false;
    SC_TRY(sc_run_folder_keep_best(&t->run, t->session, t->position));
    t->is_saving = false;
    return SCULL_OK;
}

/* Not so after a failure in the middle of a step, or of its report. */
static bool is_between_steps(const trainer *t) {
    int64_t step;
    scull_tensor into = {&step, .dtype = SCULL_I64};
    return !scull_read(t->session->model, SCULL_STATE, "step", &into) && step == t->position.step;
}

/* A bad batch, a changed file or a lost replica need not cost the steps since the last save. */
static scull_status save_after_failure(trainer *t, scull_status failure) {
    sc_session *s = t->session;
    if (failure == SCULL_ERR_DIVERGED || failure == SCULL_ERR_DEVICE || !isfinite(t->loss) ||
        !t->run.is_ours || t->is_saving || !has_moved(t) || sc_is_forked(s))
        return failure;
    char cause[SC_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", scull_error(s->context));
    if (!is_between_steps(t) || save(t, true) ||
        sc_run_folder_end_with_best(&t->run, s, t->position))
        return sc_fail(s->host, failure, "%s", cause);
    return sc_fail(s->host, failure, "%s. The run is saved at step %" PRId64 ", for --resume",
                   cause, t->position.step);
}

static bool is_finished(const trainer *t) {
    return t->position.step == t->facts.total_steps ||
           sc_has_lost_patience(t->session, &t->position);
}

static bool has_best(const trainer *t) {
    return t->session->settings.text[SC_SET_KEEP_BEST] && t->position.best.step;
}

static scull_status need_sound_model(trainer *t) {
    sc_session *s = t->session;
    bool has_diverged;
    /* With a loss scale, the first steps are skipped while it settles. */
    if (t->lacks_updates && is_finished(t) && !s->settings.text[SC_SET_LOSS_SCALE])
        return sc_fail(s->host, SCULL_ERR_DIVERGED,
                       "no step made an update, since its gradient was not finite or no label "
                       "counted; look for NaN, huge values and ignored labels in the data");
    if (has_best(t) || (t->scores.count && isfinite(t->scores.value[0]))) return SCULL_OK;
    SC_TRY(sc_has_diverged(s, t->training, &has_diverged));
    if (has_diverged)
        return sc_fail(s->host, SCULL_ERR_DIVERGED,
                       "the loss is not finite after step %" PRId64 "; train anew with a lower "
                       "--lr, or look for huge values in the data",
                       t->position.step);
    if (!t->scores.count || !is_finished(t)) return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_DATA,
                   "the test loss is not finite, though the training loss is; look for huge values "
                   "in the test data, or give a wider --precision");
}

static scull_status take_steps(trainer *t, sc_loader *loader) {
    t->saved_at = sc_seconds();
    SC_TRY(report(t, NULL, 0));
    for (;;) {
        if (evaluation_is_due(t, t->position.step)) SC_TRY(evaluate(t));
        if (t->position.step >= t->last_step) return SCULL_OK;
        if (!t->items_ahead && save_is_due(t, t->position.step)) SC_TRY(save(t, false));
        int64_t before = t->position.step;
        scull_status status = take_step(t, loader);
        bool is_ahead = t->items_ahead && t->position.step > before && !sc_is_forked(t->session);
        if (status && is_ahead) { /* that step counts too */
            t->last_step = t->position.step + 1;
            SC_TRY(take_step(t, loader));
        }
        SC_TRY(status);
    }
}

static scull_status train(trainer *t) {
    sc_session *s = t->session;
    SC_TRY(sc_run_folder_keep_changes(&t->run, s));
    SC_TRY(sc_run_folder_keep_best(&t->run, s, t->position)); /* a kill may have come before it */
    if (t->position.step >= t->last_step && !evaluation_is_due(t, t->position.step) &&
        !t->run.must_save)
        return save(t, true);
    SC_TRY(sc_tracer_open(&t->tracer, s));
    SC_TRY(sc_run_folder_begin(&t->run, s, &t->facts, &t->position));
    sc_loader loader;
    scull_status status =
        sc_loader_open(&loader, (sc_loader_options){.split = t->training,
                                                    .batch = setting(t, SC_SET_BATCH),
                                                    .end = t->last_step,
                                                    .shuffle = !s->settings.text[SC_SET_NO_SHUFFLE],
                                                    .seed = (uint64_t)setting(t, SC_SET_SEED),
                                                    .real = sc_real_type(s),
                                                    .replica = s->replica,
                                                    .replicas = s->replicas});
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
    sc_session *s = t->session;
    int64_t step = t->position.step, total = t->facts.total_steps;
    bool has_ended = is_finished(t);
    sc_add_result(s, "step", json_integer(step));
    sc_add_result(s, "total_steps", json_integer(total));
    sc_add_result(s, "finished", json_boolean(has_ended));
    sc_add_result(s, "seconds", sc_json_of_real(seconds));
    if (step > first_step) sc_add_result(s, "loss", sc_json_of_real(t->loss));
    if (t->skipped)
        sc_notice(s->host, "%" PRId64 " of %" PRId64 " steps made no update", t->skipped,
                  step - first_step);
    sc_text_add(s->text, "%s: %s at step %" PRId64 " of %" PRId64 "%s\n",
                sc_printable_path(t->run.path).chars, has_ended ? "finished" : "saved", step, total,
                has_ended ? "" : "; --resume goes on");
    if (t->run.is_ours && !sc_run_is_in_place(s->guard))
        sc_text_add(s->text, "its folder was moved meanwhile, and the run has gone with it\n");
    sc_report_best(s, &t->position, &t->scores);
    if (t->scores.count) sc_report_scores(s, &t->scores);
}

scull_status sc_run_train(sc_session *s) {
    trainer t = {.session = s};
    double start = sc_seconds();
    scull_status status = prepare(&t);
    int64_t first_step = t.position.step;
    if (!status) status = train(&t);
    if (!status && t.test.data && !t.scores.count) status = sc_score(s, t.test, &t.scores);
    if (!status || status == SCULL_ERR_CANCELLED) {
        scull_status ended = sc_run_folder_end_with_best(&t.run, s, t.position);
        if (ended) status = ended;
    }
    if (!status && is_finished(&t) && isfinite(t.loss)) status = need_sound_model(&t);
    if (!status || status == SCULL_ERR_CANCELLED)
        report_results(&t, first_step, sc_seconds() - start);
    sc_tracer_close(&t.tracer);
    sc_run_folder_close(&t.run, s);
    return status;
}
