/* tensor.c: a tensor's data, from the model's file or one beside it. Raw data stays in place. */
#include "base/number.h"
#include "formats/quote.h"
#include "onnx/wire.h"

enum { EXTERNAL = 1 }; /* a data_location */

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (path[length] == '/' || folder[length - 1] == '/');
}

static bool climbs(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || sc_is_separator(dots[-1])) &&
            (!dots[2] || sc_is_separator(dots[2])))
            return true;
    return !sc_path_is_relative(location);
}

/* Where the model is itself a link, as in Hugging Face's cache, its data may link there too. */
static bool is_beside(const scull_host *host, const char *model, const char *location,
                      const char *path) {
    sc_path real = sc_path_absolute(path);
    return *location && !climbs(location) &&
           (!sc_file_exists(host, path) ||
            lies_in(real.chars, sc_path_absolute(sc_path_beside(model, ".").chars).chars) ||
            lies_in(
                real.chars,
                sc_path_absolute(sc_path_beside(sc_path_absolute(model).chars, ".").chars).chars));
}

static scull_status map_external(scull_onnx *onnx, const char *location, sc_blob *bytes) {
    for (int64_t i = 0; i < onnx->external_files.count; i++) {
        *bytes = onnx->external_files.items[i].bytes;
        if (!strcmp(onnx->external_files.items[i].location, location)) return SCULL_OK;
    }
    if (!onnx->has_folder)
        return sc_fail(onnx->host, SCULL_ERR_USAGE,
                       "%s keeps weights in the file '%s'; open it by its path", onnx->path,
                       sc_printable_of(location).chars);
    sc_path path = sc_path_beside(onnx->path, location);
    if (!is_beside(onnx->host, onnx->path, location, path.chars))
        return sc_fail(onnx->host, SCULL_ERR_DATA,
                       "%s: its external data, '%s', lies outside the model's folder; put it there",
                       onnx->path, sc_printable_of(location).chars);
    SC_TRY(sc_arrays_map(&onnx->store, path.chars, bytes));
    sc_onnx_file file = {location, *bytes};
    return SC_ONNX_APPEND(onnx, onnx->external_files, file) ? SCULL_OK : SCULL_ERR_MEMORY;
}

static scull_status find_external(scull_onnx *onnx, const Pb__Tensor *t, sc_onnx_value *value) {
    const char *location = "";
    int64_t size = sc_bytes(&value->type), offset = 0, length = size;
    bool is_sound = true;
    for (size_t i = 0; i < t->n_external_data; i++) {
        const Pb__Pair *pair = t->external_data[i];
        if (!strcmp(pair->key, "location")) location = pair->value;
        if (!strcmp(pair->key, "offset")) is_sound &= sc_parse_integer(pair->value, &offset);
        if (!strcmp(pair->key, "length")) is_sound &= sc_parse_integer(pair->value, &length);
    }
    sc_blob file;
    SC_TRY(map_external(onnx, location, &file));
    if (!length) length = size; /* as ONNX's own reader takes it: not given */
    if (!is_sound || length != size || offset < 0 || offset > file.size - size)
        return sc_onnx_malformed(onnx,
                                 "the tensor '%s' is %s, of %" PRId64 " bytes, but claims %" PRId64
                                 " at offset %" PRId64 " of '%s', which has %" PRId64,
                                 sc_printable_of(t->name).chars, sc_text_of(&value->type).chars,
                                 size, length, offset, sc_printable_of(location).chars, file.size);
    value->data = size ? file.data + offset : "";
    value->is_external = true;
    return SCULL_OK;
}

/* The data as a list of numbers. Types narrower than 32 bits have an int32 for each element. */
static scull_status take_list(scull_onnx *onnx, const Pb__Tensor *t, ProtobufCBinaryData *data) {
    scull_dtype dtype = sc_onnx_dtype(t->data_type);
    size_t size = (size_t)sc_dtype_bytes(dtype);
    switch (dtype) {
    case SCULL_F32: *data = (ProtobufCBinaryData){t->n_float_data, (void *)t->float_data}; break;
    case SCULL_F64: *data = (ProtobufCBinaryData){t->n_double_data, (void *)t->double_data}; break;
    case SCULL_I64: *data = (ProtobufCBinaryData){t->n_int64_data, (void *)t->int64_data}; break;
    default:
        data->len = t->n_int32_data;
        data->data = sc_region_alloc(&onnx->store.region, data->len, size);
        if (!data->data) return SCULL_ERR_MEMORY;
        for (size_t i = 0; i < data->len; i++)
            memcpy(data->data + i * size, &t->int32_data[i], size);
    }
    data->len *= size;
    return SCULL_OK;
}

static scull_status find_inner(scull_onnx *onnx, const Pb__Tensor *t, const sc_spans *raw,
                               sc_onnx_value *value) {
    ProtobufCBinaryData data = {0};
    if (raw->count) data = raw->items[raw->count - 1];
    if (!data.len) SC_TRY(take_list(onnx, t, &data));
    if (data.len != (size_t)sc_bytes(&value->type))
        return sc_onnx_malformed(onnx, "the tensor '%s' is %s, of %" PRId64 " bytes, but has %zu",
                                 sc_printable_of(t->name).chars, sc_text_of(&value->type).chars,
                                 sc_bytes(&value->type), data.len);
    value->data = data.len ? (const void *)data.data : "";
    return SCULL_OK;
}

/* Kernels count on a bool being 0 or 1. */
static scull_status tidy_bools(scull_onnx *onnx, sc_onnx_value *value) {
    size_t count = (size_t)sc_elements(&value->type), tidy = 0;
    while (tidy < count && ((const uint8_t *)value->data)[tidy] <= 1) tidy++;
    if (tidy == count) return SCULL_OK;
    uint8_t *copy = sc_region_copy(&onnx->store.region, value->data, count, 1);
    if (!copy) return SCULL_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) copy[i] = copy[i] != 0;
    value->data = copy;
    return SCULL_OK;
}

scull_status sc_onnx_read_tensor(scull_onnx *onnx, ProtobufCBinaryData bytes,
                                 sc_onnx_value *value) {
    Pb__Tensor *t;
    sc_spans raw = {.field = SC_RAW_DATA_FIELD};
    SC_TRY(sc_onnx_unpack(onnx, &pb__tensor__descriptor, bytes, &raw, &t));
    *value = (sc_onnx_value){.name = t->name, .kind = SC_ONNX_CONSTANT, .type.rank = -1};
    scull_dtype dtype = sc_onnx_dtype(t->data_type);
    if (!dtype || t->n_dims > SCULL_MAX_RANK) {
        value->texts = t->string_data, value->text_count = (int64_t)t->n_string_data;
        value->unsupported = dtype ? "more than 8 axes" : sc_onnx_type_name(t->data_type);
        return SCULL_OK;
    }
    value->type = sc_dense(dtype, (int32_t)t->n_dims, t->dims);
    if (!sc_shape_is_known(&value->type) || !sc_size_is_sane(&value->type))
        return sc_onnx_malformed(onnx, "the tensor '%s' has an impossible shape, %s",
                                 sc_printable_of(t->name).chars, sc_text_of(&value->type).chars);
    SC_TRY(t->data_location == EXTERNAL ? find_external(onnx, t, value)
                                        : find_inner(onnx, t, &raw, value));
    return dtype == SCULL_BOOL ? tidy_bools(onnx, value) : SCULL_OK;
}
