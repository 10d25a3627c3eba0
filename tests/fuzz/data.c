/* data.c: files of data, read as training reads them and then as `predict` would. */
#include "fuzz/fuzz.h"

#include <string.h>
#include <zip.h>

scull_status read_dataset(const sc_data_request *request, sc_schema *schema, sc_dataset *data) {
    sc_reading reading = {request, schema, .data = data};
    scull_status status = sc_scan_data(&reading);
    if (!status && reading.summary.kind == SC_IMAGE_DATA) /* whose rules would come from a model */
        status = sc_fail(schema->region.host, SCULL_ERR_DATA, "another format");
    if (!status) status = sc_fit_target(&reading);
    if (!status) status = sc_encode_data(&reading);
    sc_close_reading(&reading);
    return status;
}

/* Reads every value that would be fed. Ids and labels must be ones that the model has. */
static void read_features(const sc_dataset *data, const sc_schema *schema) {
    for (const sc_feature *feature = data->features; feature < data->features + data->feature_count;
         feature++) {
        bool is_target = !strcmp(feature->field.name, SC_TARGET);
        int64_t limit = is_target ? schema->classes.count : schema->id_rows;
        for (int64_t i = 0, id; i < sc_elements(&feature->array.layout); i++) {
            sc_array_read(&feature->array, i, 1, feature->field.sample.dtype, &id);
            if (feature->field.sample.dtype != SCULL_I64 || !limit) continue;
            require((id >= 0 && id < limit) || (is_target && id == SCULL_IGNORED_LABEL),
                    "an id is out of range");
        }
    }
    sc_dataset_checksum(data);
    const sc_holdout *holdout = &data->holdout;
    for (int64_t row = 0, held = 0; row < data->samples && holdout->held; row++)
        if (held < holdout->held && sc_held_row(holdout, held) == row)
            held++;
        else
            require(row - held < data->samples - holdout->held &&
                        sc_kept_row(holdout, row - held) == row,
                    "a row is not in just one part of the data");
}

static scull_status open_and_read(sc_data_request request, sc_schema *schema) {
    sc_dataset data = {.store.region.host = schema->region.host};
    scull_status status = read_dataset(&request, schema, &data);
    if (!status) read_features(&data, schema);
    sc_dataset_free(&data);
    return status;
}

/* The schema that `trained` gives goes through JSON, as in a run, and is applied to `later`. */
static scull_status train_then_predict(const fuzz_case *c, const char *trained, const char *later) {
    const scull_host *host = sc_host_of(c->context);
    sc_schema fitted = sc_schema_empty(host), stored = sc_schema_empty(host);
    sc_data_request request = {trained, .with_target = true, .loss = SC_LOSS_UNKNOWN,
                               .table = {.decimal = -1, .date_order = -1}, .reads_ids = true};
    scull_status status = open_and_read(request, &fitted);
    if (!status) {
        sc_schema_notice(&fitted);
        json_t *json = sc_schema_to_json(&fitted);
        require(json, "a schema cannot be stored");
        status = sc_schema_from_json(&stored, json);
        require(status != SCULL_ERR_DATA, "a stored schema cannot be read");
        json_decref(json);
    }
    request.holdout = 0.3; /* as on resuming; data of one row is refused */
    stored.is_stratified = true;
    if (!status) checked(c, open_and_read(request, &stored));
    request.holdout = 0;
    request.path = later;
    request.test_split = true;
    if (!status) checked(c, open_and_read(request, &stored));
    request.with_target = false;
    if (!status) status = open_and_read(request, &stored);
    sc_schema_free(&fitted);
    sc_schema_free(&stored);
    return status;
}

/* Images, then labels. */
scull_status fuzz_idx(const fuzz_case *c) {
    file_of_part(c, 0, "train-images-idx3");
    file_of_part(c, 1, "train-labels-idx1");
    return train_then_predict(c, c->folder, c->folder);
}

/* Data is told by its content, so this keeps a target to its own format. */
static scull_status one_file(const fuzz_case *c, int64_t place, char mark) {
    if (c->parts[0].size <= place || c->parts[0].data[place] != mark)
        return sc_fail(sc_host_of(c->context), SCULL_ERR_DATA, "another format");
    sc_path path = file_of_part(c, 0, "data");
    return train_then_predict(c, path.chars, path.chars);
}

/* An npz file; or the inputs, the targets and perhaps ids. */
scull_status fuzz_npy(const fuzz_case *c) {
    static const char *const names[] = {"input.npy", "target.npy", "ids.npy"};
    if (c->part_count == 1) return one_file(c, 0, 'P');
    for (int i = 0; i < c->part_count && i < SC_COUNT(names); i++) file_of_part(c, i, names[i]);
    return train_then_predict(c, c->folder, c->folder);
}

scull_status fuzz_safetensors(const fuzz_case *c) { return one_file(c, 8, '{'); }

/* The training table, then perhaps another. */
scull_status fuzz_table(const fuzz_case *c) {
    return train_then_predict(c, file_of_part(c, 0, "train.csv").chars,
                              file_of_part(c, c->part_count > 1, "later.csv").chars);
}

/* A sheet; the strings and the styles; and the workbook with its relationships. They are zipped
 * here, since a change to a zip file would only break its checksum. */
scull_status fuzz_xlsx(const fuzz_case *c) {
    static const struct {
        const char *name;
        int part;
    } members[] = {{"xl/worksheets/0.xml", 0},
                   {"xl/strings.xml", 1},
                   {"xl/styles.xml", 1},
                   {"xl/workbook.xml", 2},
                   {"xl/_rels/workbook.xml.rels", 2}};
    sc_path path = sc_path_join(c->folder, "book.xlsx");
    zip_t *zip = zip_open(path.chars, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    require(zip, "cannot make a zip file");
    for (int i = 0; i < SC_COUNT(members); i++) {
        sc_blob part = c->parts[members[i].part % c->part_count];
        zip_source_t *source = zip_source_buffer(zip, part.data, (zip_uint64_t)part.size, 0);
        require(zip_file_add(zip, members[i].name, source, 0) == i &&
                    !zip_set_file_compression(zip, (zip_uint64_t)i, ZIP_CM_STORE, 0),
                "cannot add to a zip file");
    }
    require(!zip_close(zip), "cannot write a zip file");
    return train_then_predict(c, path.chars, path.chars);
}
