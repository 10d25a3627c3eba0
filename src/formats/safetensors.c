#include "formats/safetensors.h"

#include "formats/json.h"
#include "formats/quote.h"

#include <string.h>

#define METADATA "__metadata__"
enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100 << 20 /* the format's own limit */ };

static const struct {
    const char *name;
    sc_element_kind kind;
    int64_t bytes;
} types[] = {{"BOOL", SC_ELEMENT_BOOL, 1},    {"U8", SC_ELEMENT_UNSIGNED, 1},
             {"U16", SC_ELEMENT_UNSIGNED, 2}, {"U32", SC_ELEMENT_UNSIGNED, 4},
             {"U64", SC_ELEMENT_UNSIGNED, 8}, {"I8", SC_ELEMENT_SIGNED, 1},
             {"I16", SC_ELEMENT_SIGNED, 2},   {"I32", SC_ELEMENT_SIGNED, 4},
             {"I64", SC_ELEMENT_SIGNED, 8},   {"F16", SC_ELEMENT_FLOAT, 2},
             {"BF16", SC_ELEMENT_BFLOAT, 2},  {"F32", SC_ELEMENT_FLOAT, 4},
             {"F64", SC_ELEMENT_FLOAT, 8}};

bool sc_is_safetensors(const sc_file_prefix *head) {
    return !head->is_gzipped && head->bytes[LENGTH_BYTES] == '{' && !head->bytes[LENGTH_BYTES - 1];
}

/* data: what follows the header, or only its size. *offset: of the tensor, within that. */
static scull_status add_tensor(sc_arrays *arrays, const char *path, const char *name, json_t *entry,
                               sc_blob data, int64_t *offset) {
    const scull_host *host = arrays->region.host;
    sc_array array = {.name = name};
    if (!sc_arrays_want(arrays, name)) return sc_arrays_add(arrays, array);
    const char *type = "";
    json_t *shape;
    json_int_t begin, end;
    bool is_whole = !json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &shape,
                                 "data_offsets", &begin, &end) &&
                    sc_shape_from_json(shape, SCULL_DTYPE_ANY, &array.layout);
    if (!is_whole && sc_json_ran_out()) return sc_json_out_of_memory(host);
    for (int i = 0; i < SC_COUNT(types); i++)
        if (!strcmp(type, types[i].name))
            array.element = (sc_element){types[i].kind, types[i].bytes, .big_endian = false};
    if (is_whole && !array.element.bytes)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                       "%s: tensor '%s' has the type %s, which Scull does not read; save it as F32",
                       path, sc_printable_of(name).chars, sc_printable_of(type).chars);
    if (json_array_size(json_object_get(entry, "shape")) > SCULL_MAX_RANK)
        return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                       "%s: tensor '%s' has more than %d axes; reshape it", path,
                       sc_printable_of(name).chars, SCULL_MAX_RANK);
    if (!is_whole || begin < 0 || end < begin || end - begin != sc_array_bytes(&array))
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: the type, shape and offsets of tensor '%s' do not agree; the file is "
                       "damaged, so save it again",
                       path, sc_printable_of(name).chars);
    if (end > data.size)
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: tensor '%s' ends beyond the file, which is cut short; copy or save it "
                       "again",
                       path, sc_printable_of(name).chars);
    array.data = data.data ? data.data + begin : NULL;
    *offset = begin;
    return sc_arrays_add(arrays, array);
}

/* From a file's first bytes; -1 if no header can be that long. */
static int64_t header_length(const char *start, int64_t file_size) {
    uint64_t length = UINT64_MAX;
    if (file_size >= LENGTH_BYTES) memcpy(&length, start, LENGTH_BYTES);
    bool fits = length <= LONGEST_HEADER && (int64_t)length <= file_size - LENGTH_BYTES;
    return fits ? (int64_t)length : -1;
}

/* With `offsets`, only the file's header need be in memory. */
static scull_status parse(sc_arrays *arrays, const char *path, sc_blob file, json_t **metadata,
                          int64_t **offsets) {
    int64_t length = header_length(file.data, file.size);
    json_t *header = NULL;
    json_error_t error = {.text = "it is longer than the file, or than 100 MiB"};
    if (length >= 0)
        SC_TRY(sc_json_load(arrays->region.host, file.data + LENGTH_BYTES, length,
                            JSON_REJECT_DUPLICATES, &error, &header));
    if (metadata) *metadata = json_incref(json_object_get(header, METADATA));
    if (!json_is_object(header)) {
        json_decref(header);
        return sc_fail(
            arrays->region.host, SCULL_ERR_DATA,
            "%s: its safetensors header is cut short or damaged (%s); copy or save it again", path,
            header ? "it is no object" : error.text);
    }
    int64_t start = LENGTH_BYTES + length;
    sc_blob data = {offsets ? NULL : file.data + start, file.size - start, false};
    if (offsets)
        *offsets = sc_region_alloc(&arrays->region, json_object_size(header), sizeof **offsets);
    scull_status status = offsets && !*offsets ? SCULL_ERR_MEMORY : SCULL_OK;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        if (status || !strcmp(name, METADATA)) continue;
        int64_t offset = 0;
        status = add_tensor(arrays, path, name, entry, data, &offset);
        if (!status && offsets) (*offsets)[arrays->count - 1] = start + offset;
    }
    json_decref(header);
    return status;
}

scull_status sc_safetensors_parse(sc_arrays *arrays, const char *path, sc_blob file,
                                  json_t **metadata) {
    return parse(arrays, path, file, metadata, NULL);
}

scull_status sc_safetensors_list(sc_arrays *arrays, const sc_input_file *file, int64_t **offsets) {
    const scull_host *host = arrays->region.host;
    char start[LENGTH_BYTES] = "";
    SC_TRY(sc_input_file_read(host, file, 0, sc_min(file->size, LENGTH_BYTES), start));
    int64_t length = sc_max(header_length(start, file->size), 0);
    char *head = sc_alloc_raw(host, (size_t)(LENGTH_BYTES + length), 1);
    if (!head) return SCULL_ERR_MEMORY;
    memcpy(head, start, LENGTH_BYTES);
    scull_status status = sc_input_file_read(host, file, LENGTH_BYTES, length, head + LENGTH_BYTES);
    if (!status)
        status = parse(arrays, file->path, (sc_blob){head, file->size, false}, NULL, offsets);
    sc_free(host, head);
    return status;
}

scull_status sc_safetensors_read(sc_arrays *arrays, const char *path) {
    sc_blob file;
    SC_TRY(sc_arrays_map(arrays, path, &file));
    return sc_safetensors_parse(arrays, path, file, NULL);
}

static const char *type_name(sc_element element) {
    for (int i = 0; i < SC_COUNT(types); i++)
        if (types[i].kind == element.kind && types[i].bytes == element.bytes) return types[i].name;
    return NULL;
}

scull_status sc_safetensors_header(const sc_arrays *arrays, json_t *metadata, sc_blob *header) {
    const scull_host *host = arrays->region.host;
    json_t *entries = json_object();
    bool failed = metadata && json_object_set(entries, METADATA, metadata);
    json_int_t offset = 0;
    for (int64_t i = 0; i < arrays->count; i++) {
        const sc_array *array = &arrays->items[i];
        json_int_t end = offset + sc_array_bytes(array);
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", type_name(array->element), "shape",
                                  sc_json_of_shape(&array->layout), "data_offsets", offset, end);
        failed |= json_object_set_new(entries, array->name, entry) != 0;
        offset = end;
    }
    char *text = sc_json_dump(host, failed ? NULL : entries, JSON_COMPACT);
    json_decref(entries);
    if (!text) return SCULL_ERR_MEMORY;

    /* Spaces pad the header, so that the data starts aligned. */
    int64_t used = (int64_t)strlen(text);
    int64_t size = sc_round_up(LENGTH_BYTES + used, SC_ALIGNMENT), length = size - LENGTH_BYTES;
    sc_writer out;
    sc_writer_spool(&out, host, size);
    sc_writer_put(&out, &length, LENGTH_BYTES);
    sc_writer_put_text(&out, text);
    for (; used < length; used++) sc_writer_put_text(&out, " ");
    sc_free(host, text);
    return sc_writer_finish_spool(&out, header);
}
