#include "train/best.h"

#include <math.h>
#include <string.h>

/* Its name without "test_". */
static const char *criterion(const sc_session *s) {
    return s->settings.text[SC_SET_BEST_BY] ? s->settings.text[SC_SET_BEST_BY] : "loss";
}

static bool is_asked(const sc_session *s) {
    return s->settings.text[SC_SET_KEEP_BEST] || s->settings.text[SC_SET_PATIENCE];
}

scull_status sc_check_best_options(const sc_session *s, bool has_test_data) {
    const sc_schema *schema = &s->schema;
    if (is_asked(s) && !has_test_data)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--%s applies only with test data; add --test or --holdout",
                       s->settings.text[SC_SET_PATIENCE] ? "patience" : "keep-best");
    bool has_accuracy = schema->loss == SC_LOSS_CROSS_ENTROPY || schema->loss == SC_LOSS_BCE;
    if (strcmp(criterion(s), "auc") ? has_accuracy || !strcmp(criterion(s), "loss")
                                    : sc_has_auc(schema))
        return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--best-by is %s, but this target has no such score; leave it out",
                   criterion(s));
}

void sc_judge(const sc_session *s, const sc_scores *scores, sc_position *position) {
    sc_best *best = &position->best;
    if (!is_asked(s)) return;
    best->evaluations_since++;
    for (int i = 0; i < scores->count; i++) {
        if (strcmp(scores->name[i] + strlen("test_"), criterion(s)) != 0) continue;
        double now = scores->value[i], sign = i ? 1 : -1; /* the first is the loss */
        if (!isfinite(now) || (best->step && sign * now <= sign * best->scores[i])) return;
        *best = (sc_best){.step = position->step};
        memcpy(best->scores, scores->value, sizeof best->scores);
    }
}

bool sc_is_best_to_keep(const sc_session *s, const sc_position *position) {
    return s->settings.text[SC_SET_KEEP_BEST] && position->step &&
           position->best.step == position->step;
}

bool sc_has_lost_patience(const sc_session *s, const sc_position *position) {
    int64_t patience = sc_setting_integer(&s->settings, SC_SET_PATIENCE);
    return patience && position->best.evaluations_since >= patience;
}

void sc_report_best(sc_session *s, const sc_position *position, sc_scores *scores) {
    const sc_best *best = &position->best;
    bool is_kept = s->settings.text[SC_SET_KEEP_BEST] != NULL;
    if (sc_has_lost_patience(s, position))
        sc_text_add(s->text,
                    "no better test %s in %" PRId64 " evaluations; a larger --patience goes on\n",
                    criterion(s), best->evaluations_since);
    if (!best->step) return;
    sc_add_result(s, "best_step", json_integer(best->step));
    sc_text_add(s->text, "the best test %s was at step %" PRId64 "%s\n", criterion(s), best->step,
                is_kept ? ", whose weights are kept" : "");
    if (is_kept) memcpy(scores->value, best->scores, sizeof best->scores);
}
