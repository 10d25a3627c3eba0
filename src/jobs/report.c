/* report.c: one page about a run. The curves are its metrics. The rest is measured now, on a copy
 * of its model in memory. */
#include "base/number.h"
#include "bench/bench.h"
#include "formats/json.h"
#include "formats/page.h"
#include "formats/quote.h"
#include "jobs/jobs.h"
#include "run/build.h"
#include "run/evaluate.h"
#include "run/memory.h"
#include "run/update.h"

#include <stdio.h>
#include <string.h>

enum { MOST_BARS = 10 };

/* A chart for each row. */
static const char *const charted[][2] = {{"loss", "test_loss"},
                                         {"validation_loss"},
                                         {"test_accuracy", "test_auc"},
                                         {"test_rmse", "test_mae"},
                                         {"lr"},
                                         {"grad_norm"},
                                         {"loss_scale"}};

typedef struct report {
    const sc_invocation *call;
    sc_stored_run stored; /* for the curves, which need no data */
    sc_schema schema;
    const sc_setup *setup;
    const char *folder;
    sc_text page;
    sc_curve curves[SC_COUNT(charted)][2];
    int64_t last_step, skipped;
    json_t *evaluation; /* the last one's line */
    sc_loader loader;
} report;

static int64_t step_of(const json_t *line) {
    return json_integer_value(json_object_get(line, "step"));
}

static void take_line(report *r, json_t *line, bool is_first_pass) {
    int64_t step = step_of(line);
    r->last_step = sc_max(r->last_step, step);
    if (is_first_pass) return;
    if (json_is_number(json_object_get(line, "test_loss"))) {
        json_decref(r->evaluation);
        r->evaluation = json_incref(line);
    }
    r->skipped += json_is_true(json_object_get(line, "skipped"));
    for (int i = 0; i < SC_COUNT(charted); i++)
        for (int j = 0; j < 2 && (r->curves[i][j].name = charted[i][j]); j++) {
            const json_t *value = json_object_get(line, charted[i][j]);
            if (json_is_number(value))
                sc_extend_curve(&r->curves[i][j], step, r->last_step, json_number_value(value));
        }
}

/* A line that is cut, as the last may be while the run goes on, is passed over. */
static scull_status read_metrics(report *r) {
    const scull_host *host = r->call->host;
    sc_blob file;
    SC_TRY(sc_map_file(host, sc_path_join(r->folder, SC_METRICS_FILE).chars, &file));
    scull_status status = SCULL_OK;
    for (int pass = 0; pass < 2; pass++)
        for (int64_t at = 0, length; at < file.size && !status; at += length + 1) {
            const char *end = memchr(file.data + at, '\n', (size_t)(file.size - at));
            json_t *line;
            length = end ? end - file.data - at : file.size - at;
            status = sc_json_load(host, file.data + at, length, 0, NULL, &line);
            take_line(r, line, pass == 0);
            json_decref(line);
        }
    sc_blob_free(host, &file);
    return status;
}

static void add_summary(report *r) {
    sc_text_add(&r->page, "<p>%" PRId64 " step%s", r->last_step, r->last_step == 1 ? "" : "s");
    if (r->skipped) sc_text_add(&r->page, ", of which %" PRId64 " made no update", r->skipped);
    const char *name, *separator = ":";
    json_t *value;
    if (r->evaluation)
        sc_text_add(&r->page, ". The evaluation at step %" PRId64, step_of(r->evaluation));
    json_object_foreach(r->evaluation, name, value) {
        if (!json_is_number(value) || !strcmp(name, "step")) continue;
        sc_text_add(&r->page, "%s ", separator);
        sc_add_page_text(&r->page, name);
        sc_text_add(&r->page, " <b>%s</b>", sc_rounded_text(json_number_value(value), 4).chars);
        separator = ",";
    }
    sc_text_add(&r->page, ".\n<p>");
    for (sc_option_id id = 0; id < SC_OPTION_COUNT; id++) {
        const char *text = r->stored.options.config.text[id];
        if (!text) continue;
        sc_text_add(&r->page, "<code>--%s", sc_option_name(id));
        if (sc_options[id].kind != SC_SWITCH) {
            sc_text_add(&r->page, " ");
            sc_add_page_text(&r->page, text);
        }
        sc_text_add(&r->page, "</code>\n");
    }
}

static void add_curves(report *r) {
    sc_text_add(&r->page, "<h2>Curves</h2>\n<div class=charts>\n");
    for (int i = 0; i < SC_COUNT(charted); i++)
        sc_add_chart(&r->page, &r->curves[i][0], &r->curves[i][1], r->last_step);
    sc_text_add(&r->page, "</div>\n");
}

static scull_status add_memory(report *r, int64_t batch) {
    const sc_setup *s = r->setup;
    scull_plan_info plan;
    SC_TRY(sc_plan_batch(s, SC_TRAINING, batch, s->micro_batch_size, &plan));
    sc_parameter_counts counts;
    SC_TRY(sc_count_parameters(s->model, &counts));
    double peak = sc_mebibytes(plan.arena_bytes + plan.tensor_bytes);
    sc_text_add(&r->page,
                "<h2>Memory</h2>\n<p>A step needs %s MiB at its peak.\n<table class=bars>",
                sc_rounded_text(peak, 4).chars);
    sc_add_bar(&r->page, "Weights", sc_mebibytes(counts.weight_bytes), "MiB", peak);
    sc_add_bar(&r->page, "The optimizer's state, and the inputs",
               sc_mebibytes(sc_max(plan.tensor_bytes - counts.weight_bytes, 0)), "MiB", peak);
    sc_add_bar(&r->page, "Activations and gradients", sc_mebibytes(plan.arena_bytes), "MiB", peak);
    sc_text_add(&r->page, "</table>\n");
    return SCULL_OK;
}

static double ms_of(const json_t *kernel) {
    return json_number_value(json_object_get(kernel, "ms"));
}

static scull_status add_time(report *r, const sc_batch *batch) {
    const sc_setup *s = r->setup;
    SC_TRY(sc_update(s, batch, NULL));
    SC_TRY(sc_profile(s, batch, sc_seconds_to_time(s->config, 1)));
    sc_text_clear(&s->results->text);
    const json_t *kernels = json_object_get(s->results->json, "kernels"), *kernel;
    double all = 0, shown = 0;
    size_t i;
    json_array_foreach(kernels, i, kernel) all += ms_of(kernel);
    sc_text_add(&r->page,
                "<h2>Time</h2>\n<p>A step of %" PRId64 " samples takes %s ms in its kernels (",
                batch->samples, sc_rounded_text(all, 3).chars);
    sc_add_page_text(&r->page, scull_device_description(s->context));
    sc_text_add(&r->page, "). These are the slowest.\n<table class=bars>");
    for (i = 0; i < MOST_BARS && (kernel = json_array_get(kernels, i)); i++) {
        const char *text = json_string_value(json_object_get(kernel, "kernel"));
        char op[160]; /* and its operands, without the program */
        snprintf(op, sizeof op, "%.*s", (int)strcspn(text, ":"), text);
        sc_add_bar(&r->page, op, ms_of(kernel), "ms", all);
        shown += ms_of(kernel);
    }
    if (i < json_array_size(kernels)) sc_add_bar(&r->page, "All others", all - shown, "ms", all);
    sc_text_add(&r->page, "</table>\n");
    return SCULL_OK;
}

static scull_status add_chart(report *r) {
    const sc_setup *s = r->setup;
    sc_evaluation e;
    scull_status status =
        sc_evaluate(s, s->test, (const sc_metric *[]){s->task->type->chart, NULL}, &e);
    if (!status && e.count) e.metrics[0]->draw(s->task, &e.states[0], &r->page);
    sc_evaluation_free(&e);
    return status;
}

static scull_status add_measures(report *r) {
    sc_setup_request request = {SC_TRAINING,        .run = r->folder,        SC_REPLAY_RUN,
                                .needs_data = true, .is_training_run = true, .loads_weights = true};
    SC_TRY(sc_set_up(r->call, request, &r->setup));
    const sc_setup *s = r->setup;
    sc_describe_memory(s);
    if (s->test.data) SC_TRY(add_chart(r));
    SC_TRY(add_memory(
        r, sc_min(s->config->train.batch_size, sc_split_samples((sc_split){.data = s->data}))));
    SC_TRY(sc_load_first_batch(s, &r->loader));
    SC_TRY(add_time(r, sc_loader_get(&r->loader, 0)));
    return sc_arrays_check(&s->data->store, s->host);
}

static scull_status write_page(report *r) {
    const sc_invocation *call = r->call;
    SC_TRY(sc_read_run(r->folder, &r->stored, &r->schema));
    SC_TRY(read_metrics(r));
    sc_start_page(&r->page, r->folder);
    add_summary(r);
    add_curves(r);
    scull_status status = add_measures(r);
    if (status == SCULL_ERR_FILE) { /* the data has moved, or no weights are saved yet */
        sc_notice(call->host, "warning: the page has only the curves: %s",
                  scull_error(call->context));
        sc_text_add(&r->page, "<p>The model could not be measured: ");
        sc_add_page_text(&r->page, scull_error(call->context));
    } else if (status) {
        return status;
    }
    if (!sc_text_chars(&r->page)) return SCULL_ERR_MEMORY;

    sc_path usual = sc_path_join(r->folder, SC_REPORT_FILE);
    const char *out = call->given->output.path ? call->given->output.path : usual.chars;
    sc_writer file;
    sc_writer_replace(&file, call->host, out);
    sc_writer_put_text(&file, sc_text_chars(&r->page));
    sc_add_result(call->results, "out", json_string(sc_printable_path(out).chars));
    sc_text_add(&call->results->text, "%s\n", sc_printable_path(out).chars);
    return sc_writer_commit(&file, NULL);
}

/* A run may share its folder with the user's files, and nobody has named this one. */
static scull_status need_own_page(const scull_host *host, const char *folder) {
    sc_path path = sc_path_join(folder, SC_REPORT_FILE);
    scull_host unguarded = *host; /* for this look does not make it an input */
    sc_blob file;
    if (!sc_file_exists(host, path.chars)) return SCULL_OK;
    unguarded.guard = NULL;
    SC_TRY(sc_map_file(&unguarded, path.chars, &file));
    bool is_own = sc_is_page(file.data, file.size);
    sc_blob_free(host, &file);
    if (is_own) return SCULL_OK;
    return sc_fail(host, SCULL_ERR_FILE,
                   "%s: it is no report of Scull's, but would be replaced; move it, or give --out",
                   path.chars);
}

scull_status sc_run_report(const sc_invocation *call) {
    const scull_host *host = call->host;
    const char *folder = call->given->model.name;
    if (!folder)
        return sc_fail(host, SCULL_ERR_USAGE,
                       "no run is named; give the --out folder of 'scull train'");
    if (!call->given->output.path) SC_TRY(need_own_page(host, folder));
    report *r = sc_alloc(host, 1, sizeof *r);
    if (!r) return SCULL_ERR_MEMORY;
    r->call = call, r->folder = folder, r->page.host = host;
    r->stored = sc_stored_run_empty(host);
    r->schema = sc_schema_empty(host);
    scull_status status = write_page(r);
    if (r->loader.options.split.data) sc_loader_close(&r->loader);
    sc_tear_down(r->setup);
    sc_stored_run_free(&r->stored);
    sc_schema_free(&r->schema);
    json_decref(r->evaluation);
    sc_text_clear(&r->page);
    sc_free(host, r);
    return status;
}
