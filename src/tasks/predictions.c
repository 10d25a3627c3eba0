/* predictions.c: a model's outputs for each sample of some data, as an npz or a CSV file. */
#include "base/dtype.h"
#include "base/number.h"

#include "formats/csv_writer.h"
#include "formats/npy.h"
#include "formats/npz_writer.h"
#include "tasks/tasks.h"

#include <math.h>
#include <stdio.h>

#define PREDICTION "prediction"
#define FILE_NAME "file"
enum {
    OUTPUTS,
    PREDICTIONS,
    PROBABILITIES,
    FILE_NAMES,
    CLASSES,
    ARRAY_COUNT,
    ARRAY_MEMORY = 16 << 20
};

typedef struct predictor {
    const sc_task *task;
    const char *path;
    sc_arrays store;         /* the finished arrays */
    int64_t outputs, places; /* elements in a sample's output, and in its target */
    double *probabilities;   /* [batch, outputs]; NULL for regression */
    sc_csv_writer csv;       /* unless its `out` is NULL; it then writes to files[0] */
    sc_writer files[ARRAY_COUNT];
    sc_element label; /* of a predicted class in an npz file */
    scull_dtype real; /* of the numbers that are written */
    int64_t samples, failed,
        first_failed; /* so far; a failed one has a prediction that is not finite */
} predictor;

/* A regression target is scaled back in f64. Far from 0, f32 would round away what the model has
 * learnt. */
static scull_dtype written_type(const sc_task *task) {
    bool is_scaled = task->schema->target_scale != 1 || task->schema->target_mean != 0;
    return task->schema->loss == SC_LOSS_MSE && is_scaled ? SCULL_F64 : sc_real_type(task->config);
}

static const char *label_of(const sc_names *classes, double predicted) {
    return isnan(predicted) ? "" : classes->items[(int64_t)predicted].text;
}

/* ---- CSV ----------------------------------------------------------------------------------- */

/* Whether there is a column of probabilities for each class, rather than for each output. */
static bool shows_classes(const predictor *p) {
    return p->places == 1 && p->task->schema->classes.count;
}

static int64_t probability_columns(const predictor *p) {
    const sc_schema *schema = p->task->schema;
    return shows_classes(p) ? schema->classes.count : schema->loss == SC_LOSS_BCE ? p->outputs : 0;
}

static void put_numbered(predictor *p, const char *name, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        char suffix[24];
        snprintf(suffix, sizeof suffix, "_%" PRId64, i);
        sc_csv_put(&p->csv, name, count > 1 ? suffix : "");
    }
}

static void put_csv_header(predictor *p) {
    const sc_names *classes = &p->task->schema->classes;
    if (p->task->data->file_names)
        sc_csv_put(&p->csv, "", p->task->data->id_column ? p->task->data->id_column : FILE_NAME);
    const sc_names *labels = &p->task->schema->text.labels;
    for (int64_t i = 0; i < 2 * labels->count; i++)
        sc_csv_put(&p->csv, i < labels->count ? "is_" : "p_",
                   labels->items[i % labels->count].text);
    if (!labels->count) put_numbered(p, PREDICTION, p->places);
    if (!labels->count && !shows_classes(p)) put_numbered(p, "probability", probability_columns(p));
    for (int64_t i = 0; shows_classes(p) && i < classes->count; i++)
        sc_csv_put(&p->csv, "p_", classes->items[i].text);
    sc_csv_end_row(&p->csv);
}

static void put_csv_number(predictor *p, double value) { sc_csv_put_real(&p->csv, value, p->real); }

static void put_csv_probabilities(predictor *p, const double *probabilities) {
    int64_t columns = probability_columns(p);
    if (columns > p->outputs) put_csv_number(p, 1 - probabilities[0]); /* one logit, two classes */
    for (int64_t i = 0; i < sc_min(columns, p->outputs); i++) put_csv_number(p, probabilities[i]);
}

static void put_csv_row(predictor *p, const double *output, const double *probabilities) {
    const sc_names *classes = &p->task->schema->classes;
    const char **file_names = p->task->data->file_names;
    if (file_names) sc_csv_put(&p->csv, "", file_names[p->samples]);
    for (int64_t place = 0; place < p->places; place++) {
        double predicted = p->task->type->predict(p->task, output, place);
        if (classes->count)
            sc_csv_put(&p->csv, "", label_of(classes, predicted));
        else
            put_csv_number(p, predicted);
    }
    if (probabilities) put_csv_probabilities(p, probabilities);
    sc_csv_end_row(&p->csv);
}

/* ---- npz ----------------------------------------------------------------------------------- */

/* Integers if every class is one, else text. */
static sc_element label_element(const sc_names *classes) {
    int64_t longest = 1, number;
    bool are_integers = true;
    for (int64_t i = 0; i < classes->count; i++) {
        longest = sc_max(longest, (int64_t)strlen(classes->items[i].text));
        are_integers &= sc_parse_integer(classes->items[i].text, &number);
    }
    return are_integers ? sc_element_of(SCULL_I64)
                        : (sc_element){SC_ELEMENT_UTF32, longest * 4, .big_endian = false};
}

static void put_label(sc_writer *out, sc_element element, const char *text) {
    if (!sc_element_is_text(element)) {
        int64_t number;
        if (!sc_parse_integer(text, &number)) number = SCULL_IGNORED_LABEL;
        sc_writer_put(out, &number, sizeof number);
        return;
    }
    sc_npy_put_text(out, element, text);
}

static void put_real(predictor *p, int array, double value) {
    char bytes[sizeof value];
    sc_store_real(p->real, bytes, value);
    sc_writer_put(&p->files[array], bytes, sc_dtype_bytes(p->real));
}

static int array_count(const predictor *p) { return p->probabilities ? FILE_NAMES : PROBABILITIES; }

static void start_list(predictor *p, int array, sc_element element, int64_t count) {
    scull_operand list = sc_dense(SCULL_I64, 1, &count);
    sc_writer_spool(&p->files[array], p->task->host, ARRAY_MEMORY);
    sc_npy_put_header(&p->files[array], element, &list);
}

static void put_names(predictor *p, const sc_dataset *data) {
    sc_writer_spool(&p->files[FILE_NAMES], p->task->host, ARRAY_MEMORY);
    sc_npy_put_texts(&p->files[FILE_NAMES], data->file_names, data->samples);
}

static void put_classes(predictor *p, const sc_names *classes) {
    sc_element label = label_element(classes);
    if (classes->count) start_list(p, CLASSES, label, classes->count);
    for (int64_t i = 0; i < classes->count; i++)
        put_label(&p->files[CLASSES], label, classes->items[i].text);
}

static void start_arrays(predictor *p) {
    const sc_task *task = p->task;
    sc_element real = sc_element_of(p->real);
    p->label = task->schema->classes.count ? label_element(&task->schema->classes) : real;
    for (int i = 0; i < array_count(p); i++) {
        scull_operand all =
            sc_batch_shape(task->data->samples,
                           i == PREDICTIONS ? &task->schema->target.sample : &task->head.shape);
        sc_writer_spool(&p->files[i], task->host, ARRAY_MEMORY);
        sc_npy_put_header(&p->files[i], i == PREDICTIONS ? p->label : real, &all);
    }
    if (task->data->file_names) put_names(p, task->data);
    const sc_text_schema *text = &task->schema->text;
    if (task->data->file_names || text->layout)
        put_classes(p, text->labels.count ? &text->labels : &task->schema->classes);
}

static void put_array_rows(predictor *p, const double *output, const double *probabilities) {
    const sc_names *classes = &p->task->schema->classes;
    for (int64_t i = 0; i < p->outputs; i++) {
        put_real(p, OUTPUTS,
                 probabilities ? output[i] : p->task->type->predict(p->task, output, i));
        if (probabilities) put_real(p, PROBABILITIES, probabilities[i]);
    }
    for (int64_t place = 0; place < p->places; place++) {
        double predicted = p->task->type->predict(p->task, output, place);
        if (classes->count)
            put_label(&p->files[PREDICTIONS], p->label, label_of(classes, predicted));
        else
            put_real(p, PREDICTIONS, predicted);
    }
}

static scull_status finish_arrays(predictor *p) {
    const char *names[ARRAY_COUNT] = {SC_OUTPUT, PREDICTION, SC_PROBABILITIES,
                                      p->task->data->id_column ? "id" : FILE_NAME, "classes"};
    sc_blob files[ARRAY_COUNT];
    int count = 0;
    for (int i = 0; i < ARRAY_COUNT; i++) {
        if (!p->files[i].host) continue;
        names[count] = names[i];
        SC_TRY(sc_arrays_finish_spool(&p->store, &p->files[i], &files[count++]));
    }
    return sc_write_npz(p->task->host, p->path, count, names, files);
}

/* ---- The writer ---------------------------------------------------------------------------- */

static scull_status open_predictions(const sc_task *task, int64_t batch_size, const char *path,
                                     void **state) {
    predictor *p = *state = sc_alloc(task->host, 1, sizeof *p);
    if (!p) return SCULL_ERR_MEMORY;
    *p = (predictor){task,
                     path,
                     .store.region.host = task->host,
                     .outputs = sc_elements(&task->head.shape),
                     .places = sc_elements(&task->schema->target.sample),
                     .real = written_type(task)};
    if (task->head.loss == SC_LOSS_CROSS_ENTROPY || task->head.loss == SC_LOSS_BCE) {
        p->probabilities =
            sc_alloc(task->host, (size_t)batch_size, (size_t)p->outputs * sizeof *p->probabilities);
        if (!p->probabilities) return SCULL_ERR_MEMORY;
    }
    if (sc_path_ends_with(path, ".csv")) {
        sc_writer_replace(p->csv.out = &p->files[0], task->host, path);
        put_csv_header(p);
    } else {
        start_arrays(p);
    }
    return SCULL_OK;
}

static void count_sample(predictor *p, const double *output) {
    int64_t place = 0;
    while (place < p->places && isfinite(p->task->type->predict(p->task, output, place))) place++;
    if (place < p->places && !p->failed++) p->first_failed = p->samples;
    p->samples++;
}

static scull_status write_batch(void *state, scull_model *model, const sc_batch_outputs *outputs) {
    predictor *p = state;
    int64_t samples = outputs->batch->samples;
    if (p->probabilities)
        SC_TRY(sc_read_output(p->task, model, SC_PROBABILITIES, samples, p->probabilities));
    for (int64_t at = 0; at < samples * p->outputs; at += p->outputs) {
        (p->csv.out ? put_csv_row : put_array_rows)(
            p, outputs->values + at, p->probabilities ? p->probabilities + at : NULL);
        count_sample(p, outputs->values + at);
    }
    return p->files[0].status;
}

static scull_status commit(void *state) {
    predictor *p = state;
    SC_TRY(p->csv.out ? sc_writer_commit(p->csv.out, NULL) : finish_arrays(p));
    if (p->failed)
        sc_notice(p->task->host,
                  "%s: samples whose outputs are not finite have no prediction: %" PRId64
                  ", the first in row %" PRId64
                  " (from 0); look for extreme inputs, or give a wider --precision",
                  p->path, p->failed, p->first_failed);
    return SCULL_OK;
}

static void close_predictions(void *state) {
    predictor *p = state;
    for (int i = 0; i < ARRAY_COUNT; i++) sc_writer_close(&p->files[i]);
    sc_arrays_free(&p->store);
    sc_free(p->task->host, p->probabilities);
    sc_free(p->task->host, p);
}

const sc_prediction_writer sc_array_predictions = {open_predictions, write_batch, commit,
                                                   close_predictions};
