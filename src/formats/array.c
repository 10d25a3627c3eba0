#include "formats/array.h"

#include "base/dtype.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written in place");

static const struct {
    scull_dtype dtype;
    sc_element_kind kind;
} native_types[] = {{SCULL_BOOL, SC_ELEMENT_BOOL},  {SCULL_U8, SC_ELEMENT_UNSIGNED},
                    {SCULL_I32, SC_ELEMENT_SIGNED}, {SCULL_I64, SC_ELEMENT_SIGNED},
                    {SCULL_F16, SC_ELEMENT_FLOAT},  {SCULL_BF16, SC_ELEMENT_BFLOAT},
                    {SCULL_F32, SC_ELEMENT_FLOAT},  {SCULL_F64, SC_ELEMENT_FLOAT}};

sc_element sc_element_of(scull_dtype dtype) {
    sc_element element = {.bytes = sc_dtype_bytes(dtype)};
    for (int i = 0; i < SC_COUNT(native_types); i++)
        if (native_types[i].dtype == dtype) element.kind = native_types[i].kind;
    return element;
}

scull_dtype sc_dtype_of_element(sc_element element) {
    for (int i = 0; i < SC_COUNT(native_types) && (!element.big_endian || element.bytes == 1); i++)
        if (native_types[i].kind == element.kind &&
            sc_dtype_bytes(native_types[i].dtype) == element.bytes)
            return native_types[i].dtype;
    return SCULL_DTYPE_ANY;
}

sc_type_text sc_shape_text(const scull_operand *layout) {
    sc_type_text text = sc_text_of(layout);
    const char *shape = text.chars + strcspn(text.chars, "[");
    memmove(text.chars, shape, strlen(shape) + 1);
    return text;
}

int64_t sc_array_bytes(const sc_array *array) {
    int64_t bytes;
    if (array->element.quantization)
        return sc_quantized_bytes(array->element.quantization, sc_elements(&array->layout));
    bool sane = sc_size_is_sane(&array->layout) &&
                !__builtin_mul_overflow(sc_elements(&array->layout), array->element.bytes, &bytes);
    return sane ? bytes : -1;
}

const char *sc_array_element(const sc_array *array, int64_t number) {
    int64_t offset = 0;
    for (int32_t axis = array->layout.rank - 1; axis >= 0; axis--) {
        offset += number % array->layout.shape[axis] * array->layout.strides[axis];
        number /= array->layout.shape[axis];
    }
    return array->data + offset * array->element.bytes;
}

uint64_t sc_element_bits(sc_element element, const char *at) {
    uint64_t bits = 0;
    for (int64_t i = 0; i < element.bytes; i++)
        bits = bits << 8 | (uint8_t)at[element.big_endian ? i : element.bytes - 1 - i];
    return bits;
}

int64_t sc_element_integer(sc_element element, const char *at) {
    if (sc_element_is_real(element)) return sc_real_to_integer(sc_element_real(element, at));
    uint64_t bits = sc_element_bits(element, at), sign = (uint64_t)1 << (8 * element.bytes - 1);
    if (element.kind == SC_ELEMENT_BOOL) return bits != 0;
    if (element.kind == SC_ELEMENT_SIGNED) return (int64_t)((bits ^ sign) - sign);
    return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
}

double sc_element_real(sc_element element, const char *at) {
    uint64_t bits = sc_element_bits(element, at);
    switch (element.kind) {
    case SC_ELEMENT_UNSIGNED: return (double)bits;
    case SC_ELEMENT_BFLOAT: return sc_bf16_to_f32((uint16_t)bits);
    case SC_ELEMENT_FLOAT:
        return element.bytes == 2   ? sc_f16_to_f32((uint16_t)bits)
               : element.bytes == 4 ? sc_f32_from_bits((uint32_t)bits)
                                    : sc_f64_from_bits(bits);
    default: return (double)sc_element_integer(element, at);
    }
}

void sc_array_read(const sc_array *array, int64_t first, int64_t count, scull_dtype dtype,
                   void *out) {
    sc_element element = array->element;
    scull_dtype stored = sc_dtype_of_element(element);
    bool in_order = sc_is_dense(&array->layout);
    const char *run = array->data + first * element.bytes;
    if (in_order && stored == dtype) {
        memcpy(out, run, (size_t)(count * element.bytes));
    } else if (in_order && stored == SCULL_U8 && dtype == SCULL_F32) {
        for (int64_t i = 0; i < count; i++) ((float *)out)[i] = (uint8_t)run[i];
    } else if (in_order && stored == SCULL_F64 && dtype == SCULL_F32) {
        for (int64_t i = 0; i < count; i++) {
            double value;
            memcpy(&value, run + i * 8, sizeof value);
            ((float *)out)[i] = (float)value;
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            const char *at =
                in_order ? run + i * element.bytes : sc_array_element(array, first + i);
            char *to = (char *)out + i * sc_dtype_bytes(dtype);
            if (sc_is_float(dtype))
                sc_store_real(dtype, to, sc_element_real(element, at));
            else
                sc_store_integer(dtype, to, sc_element_integer(element, at));
        }
    }
}

bool sc_arrays_want(const sc_arrays *arrays, const char *name) {
    for (const char *const *wanted = arrays->wanted; wanted && *wanted; wanted++)
        if (!strcmp(*wanted, name)) return true;
    return !arrays->wanted;
}

scull_status sc_arrays_add(sc_arrays *arrays, sc_array array) {
    array.name = sc_region_format(&arrays->region, "%s", array.name);
    if (!array.name || !sc_reserve(arrays->region.host, &arrays->items, &arrays->capacity,
                                   arrays->count + 1, sizeof array))
        return SCULL_ERR_MEMORY;
    arrays->items[arrays->count++] = array;
    return SCULL_OK;
}

scull_status sc_arrays_own(sc_arrays *arrays, sc_blob blob) {
    if (!sc_reserve(arrays->region.host, &arrays->blobs, &arrays->blob_capacity,
                    arrays->blob_count + 1, sizeof blob)) {
        sc_blob_free(arrays->region.host, &blob);
        return SCULL_ERR_MEMORY;
    }
    arrays->blobs[arrays->blob_count++] = blob;
    return SCULL_OK;
}

scull_status sc_arrays_map(sc_arrays *arrays, const char *path, sc_blob *blob) {
    const scull_host *host = arrays->region.host;
    *blob = (sc_blob){0};
    if (!(path = sc_region_format(&arrays->region, "%s", path)) ||
        !sc_reserve(host, &arrays->sources, &arrays->source_capacity, arrays->source_count + 1,
                    sizeof *arrays->sources))
        return SCULL_ERR_MEMORY;
    sc_input_file *source = &arrays->sources[arrays->source_count];
    SC_TRY(sc_input_file_open(host, path, source));
    scull_status status =
        (arrays->is_data ? sc_input_file_load : sc_input_file_load_weights)(host, source);
    if (!status) status = sc_arrays_own(arrays, source->blob);
    if (!status) status = sc_input_file_check(host, source);
    if (!status) *blob = source->blob;
    if (!status && (arrays->is_data || source->is_in_place))
        arrays->source_count++;
    else
        sc_input_file_close(source);
    return status;
}

scull_status sc_arrays_check(const sc_arrays *arrays, const scull_host *host) {
    for (int64_t i = 0; i < arrays->source_count; i++)
        SC_TRY(sc_input_file_check(host, &arrays->sources[i]));
    return SCULL_OK;
}

const sc_input_file *sc_arrays_file_at(const sc_arrays *arrays, const char *address) {
    for (int64_t i = 0; i < arrays->source_count; i++) {
        const sc_input_file *source = &arrays->sources[i];
        if (source->is_in_place &&
            (uintptr_t)address - (uintptr_t)source->blob.data < (uintptr_t)source->size)
            return source;
    }
    return NULL;
}

scull_status sc_arrays_finish_spool(sc_arrays *arrays, sc_writer *spool, sc_blob *blob) {
    SC_TRY(sc_writer_finish_spool(spool, blob));
    return sc_arrays_own(arrays, *blob);
}

const sc_array *sc_arrays_find(const sc_arrays *arrays, const char *name) {
    for (int64_t i = 0; i < arrays->count; i++)
        if (!strcmp(arrays->items[i].name, name)) return &arrays->items[i];
    return NULL;
}

void sc_arrays_free(sc_arrays *arrays) {
    const scull_host *host = arrays->region.host;
    for (int64_t i = 0; i < arrays->blob_count; i++) sc_blob_free(host, &arrays->blobs[i]);
    for (int64_t i = 0; i < arrays->source_count; i++) sc_input_file_close(&arrays->sources[i]);
    sc_free(host, arrays->sources);
    sc_free(host, arrays->blobs);
    sc_free(host, arrays->items);
    sc_region_free(&arrays->region);
    *arrays = (sc_arrays){.region.host = host, .is_data = arrays->is_data};
}

scull_status sc_check_data_size(const scull_host *host, const char *path, const sc_array *array,
                                int64_t present) {
    int64_t needed = sc_array_bytes(array);
    if (needed == present) return SCULL_OK;
    if (needed < 0)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: its header gives the shape %s, which no file can hold; the file is "
                       "damaged, so save it again",
                       path, sc_shape_text(&array->layout).chars);
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: its shape %s needs %" PRId64 " bytes of data, but there are %s; the file "
                   "is %s, so copy or save it again",
                   path, sc_shape_text(&array->layout).chars, needed,
                   present < needed ? "fewer" : "more", present < needed ? "cut short" : "damaged");
}
