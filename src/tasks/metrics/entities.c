/* entities.c: the entities that tags spell, as in the CoNLL-2003 evaluation. One is right only if
 * its type and both its ends are. The scores are over all types together (the micro average). */
#include "base/number.h"
#include "formats/quote.h"
#include "tasks/texts.h"

#include <math.h>
#include <string.h>

/* ---- Tags ---- */

/* B, I, E or S; O for no entity; or 0 for a tag that has no prefix. */
static char prefix_of(const char *tag) {
    if (!strcmp(tag, "O") || !strcmp(tag, "o")) return 'O';
    const char *at = *tag && tag[1] && strchr("-_", tag[1]) ? strchr("BIESLUbieslu", *tag) : NULL;
    return (char)(at ? "BIESES"[(12 - strlen(at)) % 6] : 0);
}

static const char *type_of(const char *tag) { return prefix_of(tag) ? tag + 2 : tag; }

/* Parts of speech, for one, have neither a prefix nor an O. */
static bool spells_entities(const sc_names *classes) {
    for (int64_t i = 0; i < classes->count; i++)
        if (prefix_of(classes->items[i].text)) return true;
    return false;
}

bool sc_find_entity(sc_entity_finder *f, int64_t class_number, sc_entity *ended) {
    const char *tag = class_number < 0 ? "O" : f->classes->items[class_number].text;
    char prefix = prefix_of(tag);
    if (!prefix) prefix = spells_entities(f->classes) ? 'I' : 'S';
    bool goes_on = f->open.type && strchr("IE", prefix) && strchr("BI", f->last_prefix) &&
                   !strcmp(f->open.type, type_of(tag));
    *ended = (sc_entity){f->open.first, f->words, goes_on ? NULL : f->open.type};
    if (!goes_on) f->open = (sc_entity){f->words, .type = prefix == 'O' ? NULL : type_of(tag)};
    f->last_prefix = prefix;
    f->words++;
    return ended->type;
}

int64_t sc_best_class(const double *logits, int64_t classes) {
    int64_t best = 0;
    for (int64_t i = 1; i < classes; i++)
        if (logits[i] > logits[best] || isnan(logits[i])) best = i;
    return isfinite(logits[best]) ? best : -1;
}

/* ---- The sums are [classes + 1, SC_TALLY]: a type's under its first class, and the words' last
 * ---- */

static int64_t sum_count(const sc_task *task) {
    return (task->schema->classes.count + 1) * SC_TALLY;
}

static double *tally_of(const sc_names *classes, double *sums, const char *type) {
    int64_t i = 0;
    while (prefix_of(classes->items[i].text) == 'O' ||
           strcmp(type_of(classes->items[i].text), type) != 0)
        i++;
    return sums + i * SC_TALLY;
}

/* finders, numbers: the true and the predicted. */
static void add_word(sc_entity_finder *finders, const int64_t *numbers, double *sums) {
    sc_entity ended[2];
    for (int i = 0; i < 2; i++)
        if (sc_find_entity(&finders[i], numbers[i], &ended[i]))
            tally_of(finders->classes, sums, ended[i].type)[i ? SC_PREDICTED : SC_TARGETS]++;
    if (ended[0].type && ended[1].type && ended[0].first == ended[1].first &&
        !strcmp(ended[0].type, ended[1].type))
        tally_of(finders->classes, sums, ended[0].type)[SC_CORRECT]++;
}

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    const sc_names *classes = &task->schema->classes;
    int64_t length = outputs->batch->length;
    double *words = state->sums + classes->count * SC_TALLY;
    for (int64_t sample = 0; sample < outputs->batch->samples; sample++) {
        sc_entity_finder finders[2] = {{.classes = classes}, {.classes = classes}};
        for (int64_t at = sample * length; at < (sample + 1) * length; at++) {
            int64_t numbers[] = {
                sc_label_at(task, outputs->batch, at),
                sc_best_class(outputs->values + at * classes->count, classes->count)};
            if (numbers[0] < 0) continue;
            words[SC_TARGETS]++;
            words[SC_CORRECT] += numbers[0] == numbers[1];
            add_word(finders, numbers, state->sums);
        }
        add_word(finders, (int64_t[]){-1, -1}, state->sums);
    }
}

static double accuracy(const sc_task *task, sc_metric_state *state) {
    const double *words = state->sums + task->schema->classes.count * SC_TALLY;
    return words[SC_CORRECT] / words[SC_TARGETS];
}

static double micro_score(const sc_task *task, const sc_metric_state *state, sc_score score) {
    double all[SC_TALLY] = {0};
    for (int64_t i = 0; i < task->schema->classes.count * SC_TALLY; i++)
        all[i % SC_TALLY] += state->sums[i];
    return sc_class_score(all, score);
}

static double f1(const sc_task *task, sc_metric_state *state) {
    return micro_score(task, state, SC_F1);
}

static double precision(const sc_task *task, sc_metric_state *state) {
    return micro_score(task, state, SC_PRECISION);
}

static double recall(const sc_task *task, sc_metric_state *state) {
    return micro_score(task, state, SC_RECALL);
}

static bool applies(const sc_task *task) { return spells_entities(&task->schema->classes); }

static void explain(const sc_task *task, double value, sc_results *results) {
    (void)value;
    sc_text_add(&results->text, "%s\n",
                applies(task) ? "accuracy is of words, and the other scores are of whole entities"
                              : "accuracy is of words; entities are scored where tags are such as "
                                "O, B-PER and I-PER");
}

static void add_each_type(const sc_task *task, const sc_metric_state *state, sc_results *results) {
    const sc_names *classes = &task->schema->classes;
    json_t *list = json_array();
    sc_text_add(&results->text, "\n      f1 entities  type\n");
    for (int64_t i = 0; i < classes->count; i++) {
        const double *tally = state->sums + i * SC_TALLY;
        if (!tally[SC_TARGETS] && !tally[SC_PREDICTED]) continue;
        const char *type = type_of(classes->items[i].text);
        sc_text_add(&results->text, "%7s%% %8" PRId64 "  %s\n",
                    sc_rounded_text(100 * sc_class_score(tally, SC_F1), 4).chars,
                    (int64_t)tally[SC_TARGETS], sc_printable_of(type).chars);
        sc_append_result(results, list,
                         json_pack("{s:s, s:I, s:f, s:f, s:f}", "type", type, "entities",
                                   (json_int_t)tally[SC_TARGETS], "f1",
                                   sc_class_score(tally, SC_F1), "precision",
                                   sc_class_score(tally, SC_PRECISION), "recall",
                                   sc_class_score(tally, SC_RECALL)));
    }
    sc_add_result(results, "by_type", list);
}

#define SCORE(word)                                                                                \
    SC_METRIC_NAME(word), .higher_is_better = true, .is_fraction = true, .is_optional = true
#define OF_ENTITIES(word) SCORE(word), .applies = applies, .reads = &sc_metric_word_accuracy

const sc_metric sc_metric_word_accuracy = {SCORE("accuracy"), .sum_count = sum_count,
                                           .update = update, .result = accuracy,
                                           .explain = explain};
const sc_metric sc_metric_entity_f1 = {OF_ENTITIES("f1"), .result = f1,
                                       .add_details = add_each_type};
const sc_metric sc_metric_entity_precision = {OF_ENTITIES("precision"), .is_for_summary = true,
                                              .result = precision};
const sc_metric sc_metric_entity_recall = {OF_ENTITIES("recall"), .is_for_summary = true,
                                           .result = recall};
