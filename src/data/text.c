/* text.c: a text file as data for a language model. Its bytes are the tokens. The items are windows
 * that follow one another, and the target is each window moved on by one. */
#include "data/dataset.h"

#include "formats/stream.h"
#include "nn/models.h"

#include <string.h>

static scull_status decompress(const scull_host *host, const char *path, sc_writer *out) {
    sc_stream stream;
    char chunk[1 << 14];
    scull_status status = sc_stream_open(&stream, host, path);
    for (int got = sizeof chunk; !status && got == sizeof chunk;) {
        status = sc_stream_read(&stream, chunk, sizeof chunk, &got);
        if (status) break;
        sc_writer_put(out, chunk, got);
        status = out->status;
    }
    sc_stream_close(&stream);
    return status;
}

static scull_status read_bytes(sc_arrays *store, const char *path, bool is_gzipped, sc_blob *text) {
    if (!is_gzipped) return sc_arrays_map(store, path, text);
    sc_writer spool;
    sc_writer_spool(&spool, store->region.host, SC_LARGEST_IN_MEMORY);
    if (!spool.status) spool.status = decompress(store->region.host, path, &spool);
    return sc_arrays_finish_spool(store, &spool, text);
}

static scull_status fit_text(const sc_data_request *request, sc_schema *schema) {
    if (request->vocabulary && request->vocabulary < SC_BYTE_VALUES)
        return sc_fail(schema->region.host, SCULL_ERR_USAGE,
                       "vocab is %" PRId64 ", but the bytes of a text need %d; leave it out",
                       request->vocabulary, SC_BYTE_VALUES);
    schema->is_text = true;
    return sc_schema_set_tokens(schema, request->context,
                                sc_max(request->vocabulary, SC_BYTE_VALUES));
}

scull_status sc_open_text(sc_dataset *data, const sc_data_request *request, sc_schema *schema,
                          bool is_gzipped) {
    const scull_host *host = schema->region.host;
    sc_blob text;
    if (!schema->is_fitted) SC_TRY(fit_text(request, schema));
    SC_TRY(read_bytes(&data->store, request->path, is_gzipped, &text));
    int64_t length = schema->target.item.shape[0];
    if (text.size <= length)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it has %" PRId64 " bytes, but one window and its target need %" PRId64
                       "; give more text, or train with a smaller --context",
                       request->path, text.size, length + 1);
    const char *zero = memchr(text.data, 0, (size_t)text.size);
    if (zero)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: byte %" PRId64 " (from 0) is zero, so it is no text; if it is UTF-16, "
                       "convert it to UTF-8",
                       request->path, (int64_t)(zero - text.data));

    data->rows = (text.size - 1) / length;
    sc_array windows = {SC_INPUT_NAME, sc_element_of(SCULL_U8),
                        sc_dense(SCULL_U8, 2, (int64_t[]){data->rows, length}), text.data};
    sc_dataset_add_feed(data, schema->inputs[0], windows, 1);
    windows.name = SC_TARGET;
    windows.data++;
    if (request->with_target) sc_dataset_add_feed(data, schema->target, windows, 1);
    return SCULL_OK;
}
