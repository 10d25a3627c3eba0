/* confusion.c: which classes a model takes for which, as a table on a page or a terminal. */
#include "formats/page.h"
#include "formats/quote.h"
#include "tasks/metrics/metric.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_CLASSES = 2048, MOST_SHOWN = 30 };

static bool applies(const sc_task *task) { return sc_class_count(task) <= MOST_CLASSES; }

/* For each true class: the count of each predicted class, and then its total. */
static int64_t sum_count(const sc_task *task) {
    return sc_class_count(task) * (sc_class_count(task) + 1);
}

static void update(const sc_task *task, const sc_batch_outputs *outputs, sc_metric_state *state) {
    int64_t classes = sc_class_count(task);
    for (int64_t i = 0, count = outputs->batch->samples * sc_target_places(task); i < count; i++) {
        int64_t label = sc_label_at(task, outputs->batch, i);
        if (label < 0) continue;
        double *row = state->sums + label * (classes + 1),
               guess = sc_prediction_at(task, outputs, i);
        row[classes]++;
        if (!isnan(guess)) row[(int64_t)guess]++;
    }
}

/* is_shown: [classes], all false. */
static void choose_shown(const double *sums, int64_t classes, bool *is_shown) {
    for (int64_t shown = 0; shown < sc_min(classes, MOST_SHOWN); shown++) {
        int64_t worst = 0;
        double most_mistakes = -1;
        for (int64_t i = 0; i < classes; i++) {
            const double *row = sums + i * (classes + 1);
            if (!is_shown[i] && row[classes] - row[i] > most_mistakes)
                worst = i, most_mistakes = row[classes] - row[i];
        }
        is_shown[worst] = true;
    }
}

static void add_name(const sc_schema *schema, sc_text *page, int64_t label) {
    const sc_names *names = &schema->classes;
    const char *name = names->count ? names->items[label].text : label ? "1" : "0";
    char byte[sizeof "space"];
    if (schema->is_text) {
        bool is_visible = label > ' ' && label <= '~';
        snprintf(byte, sizeof byte, is_visible ? "%c" : "\\x%02x", (unsigned char)label);
        name = label == ' ' ? "space" : byte;
    }
    sc_text_add(page, "<th%s>", strlen(name) > 4 ? " class=long" : "");
    sc_add_page_text(page, name);
}

static void draw(const sc_task *task, const sc_metric_state *state, sc_text *page) {
    int64_t classes = sc_class_count(task);
    bool is_shown[MOST_CLASSES] = {false};
    choose_shown(state->sums, classes, is_shown);
    sc_text_add(page,
                "<h2>Confusion</h2>\n<p>Rows are the true classes, and columns the predicted.%s\n"
                "<div class=wide><table class=matrix><thead><tr><td>",
                classes > MOST_SHOWN ? " These are the classes with the most mistakes." : "");
    for (int64_t guess = 0; guess < classes; guess++)
        if (is_shown[guess]) add_name(task->schema, page, guess);
    sc_text_add(page, "<th>right<tbody>");
    for (int64_t label = 0; label < classes; label++) {
        const double *row = state->sums + label * (classes + 1);
        int64_t total = (int64_t)row[classes];
        if (!is_shown[label]) continue;
        sc_text_add(page, "\n<tr>");
        add_name(task->schema, page, label);
        for (int64_t guess = 0; guess < classes; guess++)
            if (is_shown[guess])
                sc_text_add(page, "<td style='background:#%s%02x'>%" PRId64,
                            guess == label ? "2f6fd0" : "d9631e",
                            (int)(150 * sqrt(row[guess] / (double)sc_max(total, 1))),
                            (int64_t)row[guess]);
        if (total)
            sc_text_add(page, "<td>%" PRId64 "%%",
                        (200 * (int64_t)row[label] + total) / (2 * total));
    }
    sc_text_add(page, "</table></div>\n");
}

/* A report's page chooses among more classes. */
static void add_matrix(const sc_task *task, const sc_metric_state *state, sc_results *results) {
    const sc_names *classes = &task->schema->classes;
    if (!classes->count || classes->count > MOST_SHOWN) return;
    json_t *rows = json_array();
    sc_text_add(&results->text,
                "\nconfusion: a row for each true class, and a column for each predicted one\n");
    for (int64_t label = 0; label < classes->count; label++) {
        json_t *row = json_array();
        for (int64_t guess = 0; guess < classes->count; guess++) {
            int64_t count = (int64_t)state->sums[label * (classes->count + 1) + guess];
            sc_text_add(&results->text, " %5" PRId64, count);
            sc_append_result(results, row, json_integer(count));
        }
        sc_text_add(&results->text, "  %s\n", sc_printable_of(classes->items[label].text).chars);
        sc_append_result(results, rows, row);
    }
    sc_add_result(results, "classes", sc_names_to_json(classes));
    sc_add_result(results, "confusion", rows);
}

const sc_metric sc_metric_confusion = {SC_METRIC_NAME("confusion"), .applies = applies,
                                       .sum_count = sum_count,      .update = update,
                                       .add_details = add_matrix,   .draw = draw};
