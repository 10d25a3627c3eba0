/* bytes.c: a text file as data for a language model. Its bytes are the tokens. The samples are
 * windows that follow one another, and the target is each window moved on by one. */
#include "data/reader.h"

#include "data/utf8_file.h"
#include "formats/text_decoder.h"

#include <string.h>

/* The file is used in place unless reading it would change something. */
static scull_status read_bytes(sc_arrays *store, const sc_data_request *request, bool is_gzipped,
                               sc_blob *text) {
    const char *encoding = request->encoding;
    SC_TRY(sc_arrays_map(store, request->path, text));
    size_t size = (size_t)text->size;
    if (!size ||
        (!encoding && !is_gzipped && *text->data != '\xEF' /* as a byte-order mark begins */ &&
         !memchr(text->data, '\r', size) && !memchr(text->data, 0, size)))
        return SCULL_OK;
    SC_TRY(sc_read_as_utf8(store->region.host, request->path, encoding ? encoding : SC_ANY_BYTES,
                           text));
    return sc_arrays_own(store, *text);
}

static scull_status fit_text(const sc_data_request *request, sc_schema *schema) {
    if (request->vocabulary && request->vocabulary < SC_BYTE_VALUES)
        return sc_fail(schema->region.host, SCULL_ERR_USAGE,
                       "vocab is %" PRId64 ", but the bytes of a text need %d; leave it out",
                       request->vocabulary, SC_BYTE_VALUES);
    if (sc_path_ends_with(request->path, ".jsonl"))
        sc_notice(schema->region.host,
                  "warning: %s is learnt as bytes, with its keys and quotes; --tokenizer reads its "
                  "records",
                  request->path);
    schema->is_text = true;
    return sc_schema_set_tokens(schema, request->sequence_length,
                                sc_max(request->vocabulary, SC_BYTE_VALUES));
}

/* A table is text too, so the model decides between the two. */
static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    const sc_schema *schema = reading->schema;
    *is_recognized = schema->is_fitted ? schema->is_text : reading->request->sequence_length > 0;
    return SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    return reading->schema->is_fitted ? SCULL_OK : fit_text(reading->request, reading->schema);
}

static scull_status encode(sc_reading *reading) {
    const sc_data_request *request = reading->request;
    const sc_schema *schema = reading->schema;
    const scull_host *host = schema->region.host;
    sc_dataset *data = reading->data;
    sc_blob text;
    SC_TRY(read_bytes(&data->store, request, reading->head.is_gzipped, &text));
    int64_t length = schema->target.sample.shape[0];
    if (text.size <= length)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it has %" PRId64 " bytes, but one window and its target need %" PRId64
                       "; give more text, or train with a smaller --context",
                       request->path, text.size, length + 1);
    data->samples = (text.size - 1) / length;
    sc_array windows = {SC_INPUT_NAME, sc_element_of(SCULL_U8),
                        sc_dense(SCULL_U8, 2, (int64_t[]){data->samples, length}), text.data};
    SC_TRY(sc_add_array_feature(data, schema->inputs[0], windows, 1));
    windows.name = SC_TARGET;
    windows.data++;
    return request->with_target ? sc_add_array_feature(data, schema->target, windows, 1) : SCULL_OK;
}

const sc_data_reader sc_bytes_reader = {SC_BYTE_DATA, recognizes, scan, .encode = encode};
