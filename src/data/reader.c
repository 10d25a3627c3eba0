#include "data/reader.h"

#include "formats/foreign.h"

/* The first that recognizes the data reads it. The last takes whatever is left. */
static const sc_data_reader *const readers[] = {
    &sc_text_samples_reader, &sc_texts_reader, &sc_idx_reader,  &sc_images_reader,
    &sc_arrays_reader,       &sc_bytes_reader, &sc_table_reader};

/* Images and texts have messages of their own. */
static scull_status need_schemas_kind(const sc_reading *reading) {
    const sc_schema *schema = reading->schema;
    sc_data_kind kind = reading->reader->kind;
    if (!schema->is_fitted || kind == SC_IMAGE_DATA || kind == SC_TEXT_DATA ||
        kind == SC_TEXT_SAMPLES ||
        (kind != SC_ARRAY_DATA) == (schema->columns.count || schema->is_text))
        return SCULL_OK;
    return sc_fail(schema->region.host, SCULL_ERR_DATA, "%s: it is %s; give data of that kind",
                   reading->request->path,
                   schema->image.height ? "no image, but the model is for images"
                   : kind != SC_ARRAY_DATA
                       ? "no npz, npy or safetensors file, but the model is for arrays"
                   : schema->is_text ? "no text file, but the model is for text"
                                     : "no CSV, TSV or xlsx file, but the model is for a table");
}

scull_status sc_scan_data(sc_reading *reading) {
    const scull_host *host = reading->schema->region.host;
    const char *path = reading->request->path;
    const sc_text_options *text = &reading->request->text;
    bool is_in_memory = reading->request->arrays;
    if (is_in_memory && (text->is_tokenized || text->model))
        return sc_fail(host, SCULL_ERR_USAGE, "the model reads texts, and not arrays; give a file");
    reading->is_folder = !is_in_memory && sc_is_folder(host, path);
    if (!reading->is_folder && !is_in_memory) {
        SC_TRY(sc_read_file_prefix(host, path, &reading->head));
        SC_TRY(sc_refuse_foreign_file(host, path, &reading->head));
    }
    if (reading->request->sheet && !reading->head.is_workbook)
        return sc_fail(host, SCULL_ERR_USAGE, "--%s applies only to an xlsx file; leave it out",
                       sc_sheet_option(reading->request));
    bool is_recognized = is_in_memory;
    reading->reader = &sc_arrays_reader;
    for (int i = 0; i < SC_COUNT(readers) && !is_recognized; i++)
        SC_TRY((reading->reader = readers[i])->recognizes(reading, &is_recognized));
    reading->summary.kind = reading->reader->kind;
    SC_TRY(need_schemas_kind(reading));
    return reading->reader->scan(reading);
}

scull_status sc_fit_target(sc_reading *reading) {
    return reading->reader->fit_target ? reading->reader->fit_target(reading) : SCULL_OK;
}

scull_status sc_encode_data(sc_reading *reading) {
    const sc_dataset *data = reading->data;
    SC_TRY(reading->reader->encode(reading));
    reading->schema->is_fitted = true;
    if (!data->holdout.rows)
        SC_TRY(sc_choose_holdout(reading, reading->request->with_target ? &sc_target_of(data)->array
                                                                        : NULL));
    return sc_arrays_check(&data->store, data->store.region.host);
}

void sc_close_reading(sc_reading *reading) {
    if (reading->state && reading->reader->close) reading->reader->close(reading);
    reading->state = NULL;
}
