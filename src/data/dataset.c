#include "data/dataset.h"

#include "base/dtype.h"

#include <xxhash.h>

sc_dataset sc_dataset_empty(const scull_host *host) {
    return (sc_dataset){.store = {.region.host = host, .is_data = true}};
}

void sc_dataset_free(sc_dataset *data) {
    if (data->state) data->free_state(data->state);
    sc_arrays_free(&data->store);
}

uint64_t sc_dataset_checksum(const sc_dataset *data) {
    uint64_t sum = 0;
    for (const sc_feature *feature = data->features; feature < data->features + data->feature_count;
         feature++) {
        const sc_array *array = &feature->array;
        int64_t form[] = {data->samples, array->element.kind, array->element.big_endian,
                          sc_is_dense(&array->layout), (int64_t)feature->divisor};
        sum = XXH3_64bits_withSeed(form, sizeof form, sum);
        sum = XXH3_64bits_withSeed(array->data, (size_t)sc_array_bytes(array), sum);
    }
    return sum;
}

int sc_bucket_of(const sc_dataset *data, int64_t index) {
    int64_t length = data->lengths.of_sample(data, index);
    int bucket = 0;
    while (data->lengths.buckets[bucket] < length) bucket++;
    return bucket;
}

/* ---- A feature that is an array ---- */

static void divide(scull_dtype dtype, void *values, int64_t count, double divisor) {
    if (divisor != 1 && dtype == SCULL_F32)
        for (int64_t i = 0; i < count; i++) ((float *)values)[i] /= (float)divisor;
    else if (divisor != 1)
        for (int64_t i = 0; i < count; i++) ((double *)values)[i] /= divisor;
}

/* A mapped file is read through its descriptor, so that one which is cut short gives an error. */
static scull_status read_array(const sc_dataset *data, const sc_feature *feature,
                               const sc_selection *selection) {
    const sc_array *array = &feature->array;
    const sc_input_file *file = sc_arrays_file_at(&data->store, array->data);
    scull_dtype dtype = selection->dtype;
    int64_t count = sc_elements(&feature->field.sample), stored = feature->scratch_bytes;
    sc_array row = {.element = array->element,
                    .layout = sc_dense(dtype, 1, &count),
                    .data = selection->scratch};
    for (int64_t i = 0; i < selection->samples; i++) {
        char *out = selection->values + i * count * sc_dtype_bytes(dtype);
        int64_t index = selection->indices[i];
        if (file)
            SC_TRY(sc_input_file_read(selection->host, file,
                                      array->data - file->blob.data + index * stored, stored,
                                      selection->scratch));
        sc_array_read(file ? &row : array, file ? 0 : index * count, count, dtype, out);
        divide(dtype, out, count, feature->divisor);
    }
    return SCULL_OK;
}

scull_status sc_add_array_feature(sc_dataset *data, sc_field field, sc_array array,
                                  double divisor) {
    sc_feature *feature = &data->features[data->feature_count++];
    *feature = (sc_feature){field, read_array, array, .divisor = divisor};
    const sc_input_file *file = sc_arrays_file_at(&data->store, array.data);
    if (!file) return SCULL_OK;
    if (sc_is_dense(&array.layout)) {
        feature->scratch_bytes = sc_elements(&field.sample) * array.element.bytes;
        return SCULL_OK;
    }
    /* Its rows are scattered, as in Fortran order. */
    sc_blob copy;
    sc_blob_evict(file->blob);
    SC_TRY(sc_input_file_copy(data->store.region.host, file, array.data - file->blob.data,
                              sc_array_bytes(&array), &copy));
    feature->array.data = copy.data;
    return sc_arrays_own(&data->store, copy);
}
