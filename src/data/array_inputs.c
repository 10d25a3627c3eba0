/* array_inputs.c: named arrays as a model's inputs. Each value is checked once, here, so that a
 * fault is named with its row before any training. */
#include "data/reader.h"

#include "base/number.h"
#include "formats/quote.h"

#include <math.h>
#include <string.h>

enum { CHUNK = 1024 };

static int64_t row_size(const sc_array *array) {
    return sc_dim_product(&array->layout, 1, array->layout.rank);
}

scull_status sc_check_finite(const scull_host *host, const char *path, const sc_array *array) {
    if (sc_element_is_text(array->element))
        return sc_fail(host, SCULL_ERR_DATA, "%s: '%s' holds text, but numbers are needed", path,
                       array->name);
    int64_t total = sc_element_is_real(array->element) ? sc_elements(&array->layout) : 0;
    for (int64_t first = 0; first < total; first += CHUNK) {
        float values[CHUNK];
        int64_t count = sc_min(CHUNK, total - first), i = 0;
        sc_array_read(array, first, count, SCULL_F32, values);
        while (i < count && isfinite(values[i])) i++;
        if (i == count) continue;
        double value = sc_element_real(array->element, sc_array_element(array, first + i));
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: '%s' has %s in row %" PRId64 " (from 0), but every value must be "
                       "finite in f32; replace it, or drop the row",
                       path, array->name, isnan(value) ? "NaN" : sc_exact_text(value).chars,
                       (first + i) / row_size(array));
    }
    return SCULL_OK;
}

/* Without the first `skipped` axes, and those of dimension 1. */
static scull_operand squeezed(const scull_operand *layout, int32_t skipped) {
    scull_operand result = {0};
    for (int32_t i = skipped; i < layout->rank; i++)
        if (layout->shape[i] != 1) result.shape[result.rank++] = layout->shape[i];
    return result;
}

/* [784], [28,28] and [1,28,28] are one shape to a model; [3,8,8] and [8,8,3] are not. */
scull_status sc_check_sample_shape(const scull_host *host, const char *path, const sc_array *array,
                                   const sc_field *field) {
    scull_operand found = squeezed(&array->layout, 1), wanted = squeezed(&field->sample, 0);
    bool either_is_flat = found.rank == 1 || wanted.rank == 1;
    if (either_is_flat ? sc_elements(&found) == sc_elements(&wanted)
                       : sc_same_shape(&found, &wanted))
        return SCULL_OK;
    return sc_fail(host, SCULL_ERR_SHAPE,
                   "%s: '%s' has the shape %s, but the model's samples are each %s; give data of "
                   "that shape",
                   path, array->name, sc_shape_text(&array->layout).chars,
                   sc_shape_text(&field->sample).chars);
}

/* A limit of 0 is set from the largest id. With SC_ANY_INTEGERS, the model judges them. */
static scull_status check_ids(const scull_host *host, const char *path, const sc_array *ids,
                              const char *size, int64_t *limit) {
    if (sc_element_is_real(ids->element) || sc_element_is_text(ids->element))
        return sc_fail(host, SCULL_ERR_DATA, "%s: '%s' must hold integers; convert it", path,
                       ids->name);
    if (*limit == SC_ANY_INTEGERS) return SCULL_OK;
    int64_t end = *limit ? *limit : INT32_MAX, total = sc_elements(&ids->layout);
    for (int64_t first = 0; first < total; first += CHUNK) {
        int64_t values[CHUNK], count = sc_min(CHUNK, total - first);
        sc_array_read(ids, first, count, SCULL_I64, values);
        for (int64_t i = 0; i < count; i++) {
            if (values[i] < 0 || values[i] >= end)
                return sc_fail(host, SCULL_ERR_DATA,
                               "%s: '%s' has %" PRId64 " in row %" PRId64 " (from 0), but ids must "
                               "be from 0 to %" PRId64 "; correct it, or train with a larger %s=N",
                               path, ids->name, values[i], (first + i) / row_size(ids), end - 1,
                               size);
            *limit = sc_max(*limit, values[i] + 1);
        }
    }
    return SCULL_OK;
}

static scull_status missing_array(const sc_arrays *store, const char *path, const char *name) {
    sc_names present = {.region.host = store->region.host};
    scull_status status = SCULL_OK;
    for (int64_t i = 0, index; i < store->count && !status; i++)
        status = sc_names_add(&present, store->items[i].name, &index);
    if (!status)
        status = sc_fail(store->region.host, SCULL_ERR_DATA,
                         "%s: it has no array called '%s', only %s; save the array under that name",
                         path, name, sc_text_of_names(&present).chars);
    sc_names_free(&present);
    return status;
}

/* Finds an array, and checks that it has the dataset's rows. */
static scull_status find_samples(sc_dataset *data, const char *path, const char *name,
                                 const sc_array **found) {
    const scull_host *host = data->store.region.host;
    const sc_array *array = *found = sc_arrays_find(&data->store, name);
    if (!array) return missing_array(&data->store, path, name);
    if (!array->layout.rank || !sc_elements(&array->layout))
        return sc_fail(
            host, SCULL_ERR_DATA,
            "%s: '%s' has the shape %s, so %s; the first axis must be the samples, and no "
            "axis may be empty",
            path, name, sc_shape_text(&array->layout).chars,
            array->layout.rank && array->layout.shape[0] ? "its samples are empty"
                                                         : "it holds no samples");
    if (!data->samples) data->samples = array->layout.shape[0];
    if (array->layout.shape[0] != data->samples)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: '%s' has %" PRId64 " samples, but the input has %" PRId64
                       "; the first axis must be the samples in both",
                       path, name, array->layout.shape[0], data->samples);
    return SCULL_OK;
}

static scull_status fit_input(sc_dataset *data, const char *path, sc_schema *schema,
                              const char *name, scull_dtype dtype) {
    const sc_array *array;
    SC_TRY(find_samples(data, path, name, &array));
    sc_schema_add_input(schema, name,
                        sc_dense(dtype, array->layout.rank - 1, array->layout.shape + 1));
    return SCULL_OK;
}

static int64_t largest_integer(const sc_array *array) {
    int64_t largest = 0;
    int64_t count = sc_element_is_text(array->element) ? 0 : sc_elements(&array->layout);
    for (int64_t i = 0; i < count; i++)
        largest = sc_max(largest, sc_element_integer(array->element, sc_array_element(array, i)));
    return largest;
}

/* Tokens are never renumbered, since the input and the target share one table. */
static scull_status fit_tokens(sc_dataset *data, const sc_data_request *request,
                               sc_schema *schema) {
    const sc_array *input, *target;
    SC_TRY(find_samples(data, request->path, SC_INPUT_NAME, &input));
    SC_TRY(find_samples(data, request->path, SC_TARGET, &target));
    int64_t largest = request->vocabulary ? request->vocabulary - 1
                                          : sc_max(largest_integer(input), largest_integer(target));
    if (input->layout.rank != 2 || (!request->vocabulary && largest >= SC_MOST_CLASSES))
        return sc_fail(
            schema->region.host, SCULL_ERR_DATA,
            "%s: '" SC_INPUT_NAME
            "' has the shape %s, but a language model needs [samples, tokens] of integers "
            "below 2^20; give those, or a text file",
            request->path, sc_shape_text(&input->layout).chars);
    return sc_schema_set_tokens(schema, input->layout.shape[1], sc_max(largest + 1, 2));
}

/* A lone input may also be called "input". Ids are checked by the model, against its own tables. */
static scull_status fit_named_inputs(sc_dataset *data, const sc_data_request *request,
                                     sc_schema *schema) {
    for (int64_t i = 0; i < request->input_count; i++) {
        const sc_field *wanted = &request->inputs[i];
        if (!strcmp(wanted->name, SC_ATTENTION_MASK) &&
            sc_arrays_find(&data->store, SC_TOKEN_IDS) &&
            !sc_arrays_find(&data->store, wanted->name))
            continue;
        bool is_renamed = request->input_count == 1 &&
                          !sc_arrays_find(&data->store, wanted->name) &&
                          sc_arrays_find(&data->store, SC_INPUT_NAME);
        SC_TRY(fit_input(data, request->path, schema, is_renamed ? SC_INPUT_NAME : wanted->name,
                         wanted->sample.dtype));
        bool is_fixed = wanted->sample.rank >= 0;
        for (int32_t axis = 0; axis < wanted->sample.rank; axis++)
            is_fixed &= wanted->sample.shape[axis] > 0;
        if (is_fixed) schema->inputs[schema->input_count - 1].sample = wanted->sample;
    }
    schema->id_rows = SC_ANY_INTEGERS;
    return SCULL_OK;
}

static scull_status fit_inputs(sc_dataset *data, const sc_data_request *request,
                               sc_schema *schema) {
    if (request->input_count) return fit_named_inputs(data, request, schema);
    if (request->sequence_length) return fit_tokens(data, request, schema);
    bool has_ids = request->reads_ids && sc_arrays_find(&data->store, SC_IDS);
    if (!has_ids || sc_arrays_find(&data->store, SC_INPUT_NAME))
        SC_TRY(fit_input(data, request->path, schema, SC_INPUT_NAME, SCULL_F32));
    if (!has_ids) return SCULL_OK;
    SC_TRY(fit_input(data, request->path, schema, SC_IDS, SCULL_I64));
    int64_t fields = sc_elements(&schema->inputs[schema->input_count - 1].sample);
    schema->id_rows = request->rows_per_field * sc_min(fields, INT32_MAX);
    return SCULL_OK;
}

static bool has_full_byte(const sc_array *array) {
    return sc_dtype_of_element(array->element) == SCULL_U8 &&
           memchr(array->data, UINT8_MAX, (size_t)sc_array_bytes(array));
}

scull_status sc_scan_arrays(sc_reading *reading, double input_divisor) {
    const sc_data_request *request = reading->request;
    sc_schema *schema = reading->schema;
    sc_dataset *data = reading->data;
    const scull_host *host = schema->region.host;
    const char *path = request->path;
    const sc_array *array;
    if (!schema->is_fitted) SC_TRY(fit_inputs(data, request, schema));
    for (const sc_field *field = schema->inputs; field < schema->inputs + schema->input_count;
         field++) {
        SC_TRY(find_samples(data, path, field->name, &array));
        SC_TRY(sc_check_sample_shape(host, path, array, field));
        bool is_ids = field->sample.dtype == SCULL_I64;
        SC_TRY(is_ids ? check_ids(host, path, array, request->sequence_length ? "vocab" : "rows",
                                  &schema->id_rows)
                      : sc_check_finite(host, path, array));
        if (!is_ids && input_divisor == 1 && has_full_byte(array))
            sc_notice(host,
                      "%s: '%s' has bytes up to 255, and arrays are never rescaled; if they are "
                      "pixels, divide them by 255",
                      path, array->name);
        if (!schema->is_fitted) schema->has_pixels = !is_ids && input_divisor != 1;
        SC_TRY(sc_add_array_feature(data, *field, *array, is_ids ? 1 : input_divisor));
    }
    if (schema->loss == SC_LOSS_UNKNOWN && request->loss == SC_LOSS_OUTPUT)
        sc_schema_set_target(schema, SC_LOSS_OUTPUT, 0, NULL);
    if (!request->with_target || schema->loss == SC_LOSS_OUTPUT) return SCULL_OK;
    SC_TRY(find_samples(data, path, SC_TARGET, &array));
    reading->summary.target = array;
    reading->summary.labels_are_words = sc_element_is_text(array->element);
    return SCULL_OK;
}
