#include "run/best.h"

#include "formats/quote.h"

#include <math.h>
#include <string.h>

static const char *criterion(const sc_config *config) {
    return config->best.metric ? config->best.metric : "loss";
}

bool sc_is_criterion(const sc_config *config, const sc_metric *metric) {
    return !strcmp(metric->name, criterion(config));
}

scull_status sc_check_best_options(const sc_setup *s) {
    if (sc_tracks_best(s->config) && !s->test.data && !s->validation.data)
        return sc_fail(s->host, SCULL_ERR_USAGE,
                       "--%s applies only with test data; add --test or --holdout, or --validation",
                       s->config->best.patience ? "patience" : "keep-best");
    for (const sc_metric *const *metric = s->task->type->metrics; *metric; metric++)
        if (sc_is_criterion(s->config, *metric) && sc_metric_applies(*metric, s->task))
            return SCULL_OK;
    return sc_fail(s->host, SCULL_ERR_USAGE,
                   "--best-by is %s, but this target has no such metric; leave it out",
                   sc_printable_of(criterion(s->config)).chars);
}

static int place_of(const sc_task *task, const sc_metric *metric) {
    int place = 0;
    while (task->type->metrics[place] != metric) place++;
    return place;
}

static void record(const sc_task *task, const sc_metric_values *values, double *by_place) {
    for (int i = 0; i < SC_MOST_METRICS; i++) by_place[i] = NAN;
    for (int i = 0; i < values->count; i++)
        by_place[place_of(task, values->metrics[i])] = values->values[i];
}

void sc_note_evaluation(const sc_task *task, const sc_metric_values *test,
                        const sc_metric_values *validation, sc_position *position) {
    sc_best *best = &position->best;
    const sc_metric_values *values = validation->count ? validation : test;
    if (!sc_tracks_best(task->config)) return;
    best->evaluations_since++;
    for (int i = 0; i < values->count; i++) {
        if (!sc_is_criterion(task->config, values->metrics[i])) continue;
        double now = values->values[i], sign = values->metrics[i]->higher_is_better ? 1 : -1;
        double before = (validation->count ? best->validation
                                           : best->metrics)[place_of(task, values->metrics[i])];
        if (!isfinite(now) || (best->step && sign * now <= sign * before)) return;
        *best = (sc_best){.step = position->step};
        record(task, test, best->metrics);
        record(task, validation, best->validation);
    }
}

/* Leaves out those that the record lacks. */
static void take_best_values(const sc_task *task, const double *by_place,
                             sc_metric_values *values) {
    int count = 0;
    for (int i = 0; i < values->count; i++) {
        const sc_metric *metric = values->metrics[count] = values->metrics[i];
        values->baselines[count] = values->baselines[i];
        values->values[count] = by_place[place_of(task, metric)];
        count += !isnan(values->values[count]) || !metric->is_optional;
    }
    values->count = count;
}

bool sc_is_best_to_keep(const sc_config *config, const sc_position *position) {
    return config->best.is_kept && position->step && position->best.step == position->step;
}

bool sc_stops_early(const sc_config *config, const sc_position *position) {
    return config->best.patience && position->best.evaluations_since >= config->best.patience;
}

void sc_report_best(const sc_setup *s, const sc_position *position, sc_metric_values test,
                    sc_metric_values validation) {
    const sc_best *best = &position->best;
    const char *part = s->validation.data ? "validation" : "test";
    bool is_kept = s->config->best.is_kept;
    if (sc_stops_early(s->config, position))
        sc_text_add(&s->results->text,
                    "no better %s %s in %" PRId64 " evaluations; a larger --patience goes on\n",
                    part, criterion(s->config), best->evaluations_since);
    if (best->step) {
        sc_add_result(s->results, "best_step", json_integer(best->step));
        sc_text_add(&s->results->text, "the best %s %s was at step %" PRId64 "%s\n", part,
                    criterion(s->config), best->step, is_kept ? ", whose weights are kept" : "");
    }
    if (best->step && is_kept) {
        /* The test data may have come since. */
        if (validation.count && isnan(best->metrics[0])) test.count = 0;
        take_best_values(s->task, best->metrics, &test);
        take_best_values(s->task, best->validation, &validation);
    }
    if (test.count || validation.count)
        sc_report_metrics(s->task, s->results, test.count ? &test : &validation);
}
