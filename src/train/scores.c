#include "train/scores.h"

#include "base/dtype.h"
#include "base/number.h"
#include "formats/json.h"
#include "formats/quote.h"
#include "train/baseline.h"
#include "train/class_loss.h"
#include "train/imported.h"
#include "train/memory.h"
#include "train/replicas.h"
#include "train/run_folder.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

double sc_prediction(const sc_session *s, const double *output, int64_t place) {
    const sc_schema *schema = &s->schema;
    if (schema->loss == SC_LOSS_BCE)
        return isfinite(output[place]) ? (double)(output[place] > 0) : NAN;
    if (schema->loss != SC_LOSS_CROSS_ENTROPY)
        return output[place] * schema->target_scale + schema->target_mean;
    int64_t classes = schema->classes.count, stride = s->output.strides[s->class_axis], best = 0;
    const double *logits = output + place / stride * stride * classes + place % stride;
    for (int64_t i = 1; i < classes; i++)
        if (logits[i * stride] > logits[best * stride] || isnan(logits[i * stride])) best = i;
    return isfinite(logits[best * stride]) ? (double)best : NAN;
}

double sc_loss_in_own_units(const sc_session *s, double loss) {
    return loss * s->schema.target_scale * s->schema.target_scale;
}

static scull_status visit_batches(sc_session *s, sc_loader *loader, sc_data_use use, double *output,
                                  sc_visit *visit, void *user) {
    scull_progress progress = {.phase = use == SC_TO_PREDICT ? "predict" : "eval",
                               .total = loader->per_epoch,
                               .loss = NAN};
    SC_TRY(sc_report_progress(s, progress));
    while (progress.done < progress.total) {
        const sc_batch *batch = sc_loader_get(loader, progress.done++);
        scull_result result = {.size = sizeof result};
        if (!batch->items) continue;
        SC_TRY(sc_batch_write(batch, s->model, 0, batch->items));
        SC_TRY(use == SC_TO_PREDICT ? scull_forward(s->model) : scull_evaluate(s->model, &result));
        SC_TRY(sc_read_output(s, SC_OUTPUT, batch->items, &s->output, output));
        SC_TRY(visit(user, batch, output, &result));
        progress.items = batch->whole;
        SC_TRY(sc_report_progress(s, progress));
    }
    return SCULL_OK;
}

scull_status sc_visit_outputs(sc_session *s, sc_split split, sc_data_use use, sc_visit *visit,
                              void *user) {
    int64_t items = sc_split_items(split), share = sc_min(sc_items_at_a_time(s), items);
    int64_t batch = sc_min(share * s->replicas, items);
    double *output =
        sc_alloc_raw(s->host, (size_t)share, (size_t)sc_elements(&s->output) * sizeof *output);
    if (!output) return SCULL_ERR_MEMORY;
    sc_loader loader;
    scull_status status = sc_loader_open(
        &loader, (sc_loader_options){split, batch, sc_ceil_div(items, batch), .groups = true,
                                     .real = sc_real_type(s), .replica = s->replica,
                                     .replicas = s->replicas});
    if (!status) status = visit_batches(s, &loader, use, output, visit, user);
    sc_loader_close(&loader);
    sc_free(s->host, output);
    return status;
}

/* ---- Scores -------------------------------------------------------------------------------- */

typedef struct ranked {
    double score;
    bool is_positive;
} ranked;

typedef struct class_tally {
    int64_t items, correct;
} class_tally;

typedef struct tally {
    sc_session *session;
    double loss; /* the sum over what counted */
    int64_t counted;
    double correct, absolute_error;
    int64_t compared;
    ranked *ranks;         /* [compared], for one choice between two classes; else NULL */
    class_tally *by_class; /* [classes], or NULL */
    sc_baseline baseline;
} tally;

static void compare(tally *t, const double *output, int64_t place, double target) {
    const sc_schema *schema = &t->session->schema;
    double predicted = sc_prediction(t->session, output, place);
    if (schema->loss == SC_LOSS_CROSS_ENTROPY && target == SCULL_IGNORED_LABEL) return;
    if (schema->loss == SC_LOSS_MSE)
        t->absolute_error += fabs(output[place] - target) * schema->target_scale;
    if (schema->loss == SC_LOSS_BCE) target = target > 0.5;
    t->correct += predicted == target;
    sc_baseline_add(&t->baseline, place, target);
    if (t->by_class) {
        t->by_class[(int64_t)target].items++;
        t->by_class[(int64_t)target].correct += predicted == target;
    }
    if (t->ranks)
        t->ranks[t->compared] =
            (ranked){schema->loss == SC_LOSS_BCE ? output[0] : output[1] - output[0], target == 1};
    t->compared++;
}

static scull_status add_batch(void *user, const sc_batch *batch, const double *output,
                              const scull_result *result) {
    tally *t = user;
    const sc_session *s = t->session;
    double loss = result->loss * (double)result->counted;
    if (scull_find(s->model, SCULL_OUTPUT, SC_PLAIN_LOSS) >= 0)
        SC_TRY(scull_read(s->model, SCULL_OUTPUT, SC_PLAIN_LOSS,
                          &(scull_tensor){&loss, .dtype = SCULL_F64}));
    t->loss += loss;
    t->counted += result->counted;
    if (s->schema.has_tokenizer) { /* the model has compared, where its logits are */
        for (int64_t i = 0; i < batch->items; i++) t->correct += output[i];
        t->compared = t->counted;
    }
    if (s->schema.loss == SC_LOSS_OUTPUT || s->schema.has_tokenizer) return SCULL_OK;
    int64_t feed = batch->data->feed_count - 1, places = sc_elements(&s->schema.target.item);
    scull_dtype dtype = sc_batch_dtype(batch, feed);
    for (int64_t i = 0; i < batch->items * places; i++)
        compare(t, output + i / places * sc_elements(&s->output), i % places,
                sc_load_real(dtype, batch->values[feed] + i * sc_dtype_bytes(dtype)));
    return SCULL_OK;
}

static int by_score(const void *first, const void *second) {
    double a = ((const ranked *)first)->score, b = ((const ranked *)second)->score;
    return (a > b) - (a < b);
}

/* The chance that a positive item scores above a negative one; a tie counts half. NaN without
 * items of both kinds. */
static double area_under_curve(ranked *ranks, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (isnan(ranks[i].score)) return NAN;
    qsort(ranks, (size_t)count, sizeof *ranks, by_score);
    double wins = 0, negatives = 0;
    for (int64_t first = 0, end; first < count; first = end) {
        double tied[2] = {0, 0}; /* negative, positive */
        for (end = first; end < count && ranks[end].score == ranks[first].score; end++)
            tied[ranks[end].is_positive]++;
        wins += tied[1] * (negatives + tied[0] / 2);
        negatives += tied[0];
    }
    return wins / (negatives * ((double)count - negatives));
}

static void add_score(sc_scores *scores, const char *name, double value) {
    scores->name[scores->count] = name;
    scores->value[scores->count++] = isnan(value) ? NAN : value; /* never "-nan" */
}

static sc_scores scores_of(const tally *t) {
    sc_scores scores = {.baseline = sc_baseline_score(&t->baseline)};
    sc_loss loss = t->session->schema.loss;
    double mean = sc_loss_in_own_units(t->session, t->loss / (double)sc_max(t->counted, 1));
    add_score(&scores, "test_loss", mean);
    if (loss == SC_LOSS_MSE) {
        add_score(&scores, "test_rmse", sqrt(mean));
        add_score(&scores, "test_mae", t->absolute_error / (double)t->compared);
    } else if (t->compared) {
        add_score(&scores, "test_accuracy", t->correct / (double)t->compared);
    }
    double auc = t->ranks ? area_under_curve(t->ranks, t->compared) : NAN;
    if (!isnan(auc)) add_score(&scores, "test_auc", auc);
    return scores;
}

/* tallies: [replicas]. */
static scull_status join_ranks(tally *t, const tally *tallies, int64_t most) {
    sc_session *s = t->session;
    ranked *all = sc_alloc(s->host, (size_t)(s->replicas * most), sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    memcpy(all, t->ranks, (size_t)tallies[s->replica].compared * sizeof *all);
    scull_status status = scull_gather_bytes(s->context, all, all, (size_t)most * sizeof *all);
    for (int64_t i = 0, at = 0; i < s->replicas && !status; at += tallies[i++].compared)
        memcpy(t->ranks + at, all + i * most, (size_t)tallies[i].compared * sizeof *all);
    sc_free(s->host, all);
    return status;
}

static scull_status join_classes(tally *t) {
    sc_session *s = t->session;
    int64_t count = s->schema.classes.count;
    class_tally *all = sc_alloc(s->host, (size_t)(s->replicas * count), sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    scull_status status =
        scull_gather_bytes(s->context, t->by_class, all, (size_t)count * sizeof *all);
    memset(t->by_class, 0, (size_t)count * sizeof *all);
    for (int64_t i = 0; i < s->replicas * count; i++) {
        t->by_class[i % count].items += all[i].items;
        t->by_class[i % count].correct += all[i].correct;
    }
    sc_free(s->host, all);
    return status;
}

static scull_status join_baselines(tally *t) {
    sc_session *s = t->session;
    int64_t count = t->baseline.count;
    double *sums = t->baseline.sums;
    double *all = sc_alloc(s->host, (size_t)(s->replicas * count), sizeof *all);
    if (!all) return SCULL_ERR_MEMORY;
    scull_status status = scull_gather_bytes(s->context, sums, all, (size_t)count * sizeof *all);
    memset(sums, 0, (size_t)count * sizeof *all);
    for (int64_t i = 0; i < s->replicas * count; i++) sums[i % count] += all[i];
    sc_free(s->host, all);
    return status;
}

static scull_status join_tallies(tally *t) {
    sc_session *s = t->session;
    tally *tallies = sc_alloc(s->host, (size_t)s->replicas, sizeof *tallies);
    if (!tallies) return SCULL_ERR_MEMORY;
    scull_status status = scull_gather_bytes(s->context, t, tallies, sizeof *t);
    int64_t most = 0;
    *t = (tally){s, .ranks = t->ranks, .by_class = t->by_class, .baseline = t->baseline};
    for (const tally *other = tallies; other < tallies + s->replicas; other++) {
        t->loss += other->loss;
        t->counted += other->counted;
        t->correct += other->correct;
        t->absolute_error += other->absolute_error;
        t->compared += other->compared;
        most = sc_max(most, other->compared);
    }
    if (!status && t->ranks) status = join_ranks(t, tallies, most);
    if (!status && t->by_class) status = join_classes(t);
    if (!status && t->baseline.count) status = join_baselines(t);
    sc_free(s->host, tallies);
    return status;
}

bool sc_has_auc(const sc_schema *schema) {
    return sc_elements(&schema->target.item) == 1 &&
           (schema->loss == SC_LOSS_BCE || schema->classes.count == 2);
}

static scull_status score(sc_session *s, sc_split split, sc_scores *scores, class_tally *by_class) {
    tally t = {.session = s, .by_class = by_class};
    if (sc_has_auc(&s->schema)) {
        t.ranks = sc_alloc_raw(s->host, (size_t)sc_split_items(split), sizeof *t.ranks);
        if (!t.ranks) return SCULL_ERR_MEMORY;
    }
    scull_status status = sc_baseline_start(&t.baseline, &s->schema);
    if (!status) status = sc_visit_outputs(s, split, SC_TO_TEST, add_batch, &t);
    if (!status && s->replicas > 1) status = join_tallies(&t);
    if (!status) *scores = scores_of(&t);
    sc_free(s->host, t.ranks);
    sc_free(s->host, t.baseline.sums);
    return status;
}

scull_status sc_score(sc_session *s, sc_split split, sc_scores *scores) {
    return score(s, split, scores, NULL);
}

sc_scores_text sc_text_of_scores(const sc_scores *scores) {
    sc_scores_text text = {"test"};
    char *at = text.chars + strlen(text.chars);
    for (int i = 0; i < scores->count; i++) {
        const char *name = scores->name[i] + strlen("test_");
        bool is_share = !strcmp(name, "accuracy");
        at += sprintf(at, "%s %s %s%s", i ? "," : "", name,
                      sc_rounded_text(scores->value[i] * (is_share ? 100 : 1), 4).chars,
                      is_share ? "%" : "");
    }
    return text;
}

static void report_baseline(sc_session *s, const sc_scores *scores) {
    double guess = scores->baseline, own = scores->value[1];
    bool is_error = s->schema.loss == SC_LOSS_MSE;
    sc_add_result(s, is_error ? "baseline_rmse" : "baseline_accuracy", sc_json_of_real(guess));
    sc_text_add(s->text, "a constant guess has %s %s%s%s\n", is_error ? "rmse" : "accuracy",
                sc_rounded_text(guess * (is_error ? 1 : 100), 4).chars, is_error ? "" : "%",
                (is_error ? own < guess : own > guess) ? "" : ", and the model does no better");
}

void sc_report_scores(sc_session *s, const sc_scores *scores) {
    for (int i = 0; i < scores->count; i++)
        sc_add_result(s, scores->name[i], sc_json_of_real(scores->value[i]));
    sc_text_add(s->text, "%s\n", sc_text_of_scores(scores).chars);
    if (!isnan(scores->baseline)) report_baseline(s, scores);
}

/* Leaves out the classes that the data lacks. */
static void report_classes(sc_session *s, const class_tally *by_class) {
    json_t *list = json_array();
    sc_text_add(s->text, "\naccuracy    items  class\n");
    for (int64_t i = 0; i < s->schema.classes.count; i++) {
        const char *name = s->schema.classes.items[i].text;
        if (!by_class[i].items) continue;
        double accuracy = (double)by_class[i].correct / (double)by_class[i].items;
        sc_text_add(s->text, "%7s%% %8" PRId64 "  %s\n", sc_rounded_text(100 * accuracy, 4).chars,
                    by_class[i].items, sc_printable_of(name).chars);
        s->results_failed |= json_array_append_new(
            list, json_pack("{s:s, s:I, s:f}", "class", name, "items",
                            (json_int_t)by_class[i].items, "accuracy", accuracy));
    }
    sc_add_result(s, "by_class", list);
}

static scull_status score_and_report(sc_session *s) {
    sc_scores scores;
    bool has_classes = s->schema.classes.count && sc_elements(&s->schema.target.item) == 1;
    class_tally *by_class =
        sc_region_alloc(&s->data.store.region, (size_t)(has_classes ? s->schema.classes.count : 0),
                        sizeof *by_class);
    if (!by_class) return SCULL_ERR_MEMORY;
    SC_TRY(score(s, (sc_split){&s->data, false}, &scores, has_classes ? by_class : NULL));
    sc_add_result(s, "items", json_integer(s->data.rows));
    sc_report_scores(s, &scores);
    if (has_classes) report_classes(s, by_class);
    return SCULL_OK;
}

scull_status sc_run_eval(sc_session *s) {
    sc_path weights;
    SC_TRY(sc_require(s, SC_SET_DATA));
    bool is_file = sc_is_onnx_path(s->settings.text[SC_SET_MODEL]);
    SC_TRY(is_file ? sc_choose_model(s) : sc_use_run(s, &weights));
    if (is_file) SC_TRY(sc_complete_settings(s));
    SC_TRY(sc_open_data(s, &s->data, SC_SET_DATA, SC_TO_TEST));
    SC_TRY(sc_settle_context(s));
    SC_TRY(sc_build_model(s, SC_TO_TEST, 0));
    SC_TRY(sc_fit_memory(s, SC_TO_TEST, sc_min(sc_items_at_a_time(s), s->data.rows)));
    if (!is_file) SC_TRY(sc_load_weights(s->host, s->model, weights.chars));
    SC_TRY(sc_compare_replicas(s, 0));
    SC_TRY(sc_compare_weights(s, "in the run; give every replica the same"));
    return score_and_report(s);
}
