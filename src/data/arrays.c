/* arrays.c: an npz or safetensors file, or a folder of npy files. */
#include "data/reader.h"
#include "formats/array_files.h"

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    *is_recognized = reading->is_folder || sc_is_array_file(&reading->head);
    return SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const sc_schema *schema = reading->schema;
    sc_dataset *data = reading->data;
    /* Other arrays are not parsed, so they may be of any kind. A lone npy file is the first. */
    const char *wanted[SC_MOST_INPUTS + 4] = {NULL}, **next = wanted;
    if (schema->is_fitted) {
        for (int64_t i = 0; i < schema->input_count; i++) *next++ = schema->inputs[i].name;
    } else {
        *next++ = SC_INPUT_NAME;
        if (request->reads_ids) *next++ = SC_IDS;
        for (int64_t i = 0; i < request->input_count; i++) *next++ = request->inputs[i].name;
    }
    if (request->with_target) *next = SC_TARGET;
    data->store.wanted = wanted;
    scull_status status =
        request->arrays ? SCULL_OK : sc_read_array_files(&data->store, request->path, wanted[0]);
    for (int64_t i = 0; request->arrays && !status && i < request->arrays->count; i++)
        status = sc_arrays_add(&data->store, request->arrays->items[i]);
    data->store.wanted = NULL;
    SC_TRY(status);
    if (!data->store.count)
        return sc_fail(schema->region.host, SCULL_ERR_DATA,
                       "%s: it holds no IDX files and no arrays; 'scull train --help' lists the "
                       "kinds of data",
                       request->path);
    return sc_scan_arrays(reading, 1);
}

const sc_data_reader sc_arrays_reader = {SC_ARRAY_DATA, recognizes, scan, sc_fit_array_target,
                                         .encode = sc_encode_array_target};
