#include "data/dataset.h"

#include "data/images.h"
#include "data/stratify.h"
#include "formats/array_files.h"
#include "formats/foreign.h"
#include "formats/idx.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <xxhash.h>

static scull_status open_arrays(sc_dataset *data, const sc_data_request *request,
                                sc_schema *schema) {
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
    scull_status status = sc_read_array_files(&data->store, request->path, wanted[0]);
    data->store.wanted = NULL;
    SC_TRY(status);
    if (!data->store.count)
        return sc_fail(schema->region.host, SCULL_ERR_DATA,
                       "%s: it holds no IDX files and no arrays; 'scull train --help' lists the "
                       "kinds of data",
                       request->path);
    return sc_feed_arrays(data, request, schema, 1);
}

static scull_status open_by_content(sc_dataset *data, const sc_data_request *request,
                                    sc_schema *schema) {
    const scull_host *host = schema->region.host;
    const char *path = request->path;
    bool is_folder = sc_path_is_folder(path), is_idx = false, is_images;
    sc_head head = {0};
    if (!is_folder) SC_TRY(sc_read_head(host, path, &head));
    if (!is_folder) SC_TRY(sc_refuse_foreign_file(host, path, &head));
    if (request->chat && (is_folder || sc_is_array_file(&head)))
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it is no text file, but a tokenizer needs text or JSON Lines", path);
    if (request->chat) return sc_open_sequences(data, request, schema);
    if (sc_idx_rank(&head))
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it is one IDX file; give the folder that holds the images and labels",
                       path);
    if (is_folder && !schema->columns.count && !schema->is_text)
        SC_TRY(sc_open_idx_folder(data, request, schema, &is_idx));
    if (is_idx) return SCULL_OK;
    SC_TRY(sc_may_be_images(host, path, &is_images));
    if (is_images) return sc_open_images(data, request, schema);
    /* A table is text too, so the model decides between the two. */
    bool is_plain = !is_folder && !sc_is_array_file(&head);
    if (schema->is_fitted && is_plain != (schema->columns.count || schema->is_text))
        return sc_fail(host, SCULL_ERR_DATA, "%s: it is %s; give data of that kind", path,
                       schema->image.height ? "no image, but the model is for images"
                       : is_plain ? "no npz, npy or safetensors file, but the model is for arrays"
                       : schema->is_text ? "no text file, but the model is for text"
                                         : "no CSV or TSV file, but the model is for a table");
    if (is_plain && (schema->is_fitted ? schema->is_text : request->context > 0))
        return sc_open_text(data, request, schema, head.is_gzipped);
    if (!is_plain) return open_arrays(data, request, schema);
    SC_TRY(sc_refuse_structured_text(host, path, &head));
    return sc_open_table(data, request, schema);
}

scull_status sc_choose_holdout(sc_dataset *data, const sc_data_request *request,
                               const sc_schema *schema, const sc_array *target) {
    const scull_host *host = schema->region.host;
    const sc_names *names = &schema->classes;
    data->holdout = sc_holdout_of(data->rows, request->holdout, request->seed);
    if (request->holdout > 0 && !data->holdout.held)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: it has one item, so none can be held out; leave --holdout out",
                       request->path);
    int64_t classes = schema->loss == SC_LOSS_BCE ? 2 : names->count;
    if (!schema->is_stratified || !data->holdout.held || !target || !classes ||
        schema->target.item.rank)
        return SCULL_OK;
    sc_absent_classes absent;
    SC_TRY(sc_stratify(&data->store.region, target, classes, &data->holdout, &absent));
    const char *first = names->count ? names->items[absent.first].text : absent.first ? "1" : "0";
    if (absent.count)
        sc_notice(host,
                  "%s: classes too rare to be held out are not tested: %" PRId64 ", the first '%s'",
                  request->path, absent.count, sc_printable_of(first).chars);
    return SCULL_OK;
}

scull_status sc_dataset_open(sc_dataset *data, const sc_data_request *request, sc_schema *schema) {
    SC_TRY(open_by_content(data, request, schema));
    schema->is_fitted = true;
    if (data->holdout.rows) return SCULL_OK;
    return sc_choose_holdout(data, request, schema,
                             request->with_target ? &data->feeds[data->feed_count - 1].array
                                                  : NULL);
}

void sc_dataset_add_feed(sc_dataset *data, sc_field field, sc_array array, double divisor) {
    data->feeds[data->feed_count++] = (sc_feed){field, array, divisor};
}

void sc_dataset_free(sc_dataset *data) {
    sc_images_free(data->images);
    sc_arrays_free(&data->store);
}

uint64_t sc_dataset_checksum(const sc_dataset *data) {
    uint64_t sum = 0;
    for (const sc_feed *feed = data->feeds; feed < data->feeds + data->feed_count; feed++) {
        const sc_array *array = &feed->array;
        int64_t form[] = {data->rows, array->element.kind, array->element.big_endian,
                          sc_is_dense(&array->layout), (int64_t)feed->divisor};
        sum = XXH3_64bits_withSeed(form, sizeof form, sum);
        sum = XXH3_64bits_withSeed(array->data, (size_t)sc_array_bytes(array), sum);
    }
    return sum;
}
