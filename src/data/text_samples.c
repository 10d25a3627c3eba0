/* text_samples.c: the reader of whole texts. */
#include "data/text_reading.h"
#include "formats/array_files.h"

static void close_reading(sc_reading *reading) {
    sc_text_reading *r = reading->state;
    sc_record_file_close(&r->file);
    sc_close_workbook(&r->workbook);
    sc_names_free(&r->texts);
    sc_names_free(&r->targets);
    sc_names_free(&r->negatives);
}

static scull_status open_reading(sc_reading *reading) {
    const scull_host *host = reading->schema->region.host;
    sc_names none = {.region.host = host, .ignores_case = true};
    if (reading->is_folder || (sc_is_array_file(&reading->head) && !reading->head.is_workbook))
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it is no text file, but %s reads texts; give a table or JSON Lines",
                       reading->request->path, reading->request->text.model->name);
    sc_text_reading *r = reading->state =
        sc_region_alloc(&reading->data->store.region, 1, sizeof *r);
    if (!r) return SCULL_ERR_MEMORY;
    *r = (sc_text_reading){host,
                           reading->request,
                           reading->request->text.model,
                           reading->schema,
                           reading->data,
                           .texts = none,
                           .targets = none,
                           .negatives = none};
    return sc_open_text_records(r, reading->head.is_workbook);
}

/* A language model's records are those of texts.c, unless they have a label. Whatever else is wrong
 * with them, that reader says. */
static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    const sc_text_options *options = &reading->request->text;
    const sc_schema *schema = reading->schema;
    *is_recognized = options->model && (!options->model->is_language_model || schema->text.layout ||
                                        options->layout || options->columns);
    if (*is_recognized) return open_reading(reading);
    if (!options->model || schema->is_fitted || options->has_other_task ||
        reading->request->test_split)
        return SCULL_OK;
    scull_status status = open_reading(reading);
    if (!status) status = sc_has_labelled_texts(reading->state, is_recognized);
    if (!*is_recognized) sc_close_reading(reading);
    return status == SCULL_ERR_MEMORY ? status : SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    const sc_table_options *o = &reading->request->table;
    if (o->numeric || o->categorical || o->time || o->decimal >= 0 || o->date_order >= 0)
        return sc_fail(reading->schema->region.host, SCULL_ERR_USAGE,
                       "of a table's options, texts take only --target, --drop, --id and "
                       "--holdout-group; leave the others out");
    return sc_choose_text_columns(reading->state);
}

static scull_status fit_target(sc_reading *reading) { return sc_fit_text_target(reading->state); }

const sc_data_reader sc_text_samples_reader = {SC_TEXT_SAMPLES, recognizes,      scan,
                                               fit_target,      sc_encode_texts, close_reading};
