#include "formats/npy.h"

#include "formats/quote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION_BYTES = 2, LONGEST_TEXT = 1 << 12 };

static const char kind_letters[] = {
    [SC_ELEMENT_BOOL] = 'b',  [SC_ELEMENT_UNSIGNED] = 'u', [SC_ELEMENT_SIGNED] = 'i',
    [SC_ELEMENT_FLOAT] = 'f', [SC_ELEMENT_BFLOAT] = 0,     [SC_ELEMENT_UTF8] = 'S',
    [SC_ELEMENT_UTF32] = 'U'};

bool sc_is_npy(const sc_file_prefix *head) {
    return !head->is_gzipped && !memcmp(head->bytes, MAGIC, MAGIC_BYTES);
}

/* The header is a Python dictionary. This gives what follows a key, or "" if there is none. */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    if (!at) return "";
    at += strlen(key);
    return at + strspn(at, ": ");
}

/* Such as '<f4'. */
static bool parse_element(const char *text, sc_element *element) {
    if (strlen(text) < 4 || text[0] != '\'' || !strchr("<>|=", text[1])) return false;
    const char *letter = memchr(kind_letters, text[2], sizeof kind_letters);
    char *end;
    long long width = strtoll(text + 3, &end, 10);
    if (!letter || *end != '\'' || width < 1 || width > LONGEST_TEXT) return false;
    *element =
        (sc_element){(sc_element_kind)(letter - kind_letters), width, .big_endian = text[1] == '>'};
    if (element->kind == SC_ELEMENT_UTF32) element->bytes *= 4;
    return sc_element_is_text(*element) || width == 2 || width == 4 || width == 8 ||
           (width == 1 && element->kind != SC_ELEMENT_FLOAT);
}

/* Such as (3, 4), or (3L, 4L) from Python 2. */
static bool parse_shape(const char *text, scull_operand *layout) {
    int64_t shape[SCULL_MAX_RANK] = {0};
    int32_t rank = 0;
    if (*text++ != '(') return false;
    for (char *end; *text >= '0' && *text <= '9' && rank < SCULL_MAX_RANK;) {
        shape[rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    *layout = sc_dense(SCULL_DTYPE_ANY, rank, shape);
    return *text == ')';
}

static scull_status bad_header(const scull_host *host, const char *path) {
    return sc_fail(host, SCULL_ERR_DATA,
                   "%s: its npy header is cut short or damaged, or gives more than %d axes; save "
                   "the array again with numpy.save",
                   path, SCULL_MAX_RANK);
}

scull_status sc_npy_parse_header(const scull_host *host, const char *path, const char *bytes,
                                 int64_t size, sc_array *array, int64_t *header_size) {
    int64_t start = MAGIC_BYTES + VERSION_BYTES;
    if (size < start + 4 || memcmp(bytes, MAGIC, MAGIC_BYTES) != 0) return bad_header(host, path);
    sc_element length_type = {SC_ELEMENT_UNSIGNED, bytes[MAGIC_BYTES] == 1 ? 2 : 4,
                              .big_endian = false};
    int64_t length = sc_element_integer(length_type, bytes + start);
    start += length_type.bytes;
    *header_size = start + length;
    if (*header_size > sc_min(size, SC_NPY_LONGEST_HEADER)) return bad_header(host, path);

    char header[SC_NPY_LONGEST_HEADER] = {0};
    memcpy(header, bytes + start, (size_t)length);
    const char *type = value_of(header, "'descr'"), *order = value_of(header, "'fortran_order'");
    if (!*type || (*order != 'T' && *order != 'F') ||
        !parse_shape(value_of(header, "'shape'"), &array->layout))
        return bad_header(host, path);
    if (!parse_element(type, &array->element)) {
        header[type - header + (int64_t)strcspn(type, ",")] = 0;
        return sc_fail(host, SCULL_ERR_DATA,
                       "%s: its elements are %s%s, but numbers or text are needed; convert the "
                       "array with astype(float) or astype(str)",
                       path, strstr(type, "|O") ? "pickled Python objects, " : "of the type ",
                       sc_printable_of(type).chars);
    }
    if (*order == 'T' && sc_size_is_sane(&array->layout)) {
        int32_t last_first[SCULL_MAX_RANK];
        for (int32_t i = 0; i < array->layout.rank; i++) last_first[i] = array->layout.rank - 1 - i;
        sc_lay_out(&array->layout, last_first);
    }
    return SCULL_OK;
}

scull_status sc_npy_read(sc_arrays *arrays, const char *path, const char *name) {
    const scull_host *host = arrays->region.host;
    sc_array array = {.name = name};
    if (sc_arrays_want(arrays, name)) {
        sc_blob file;
        int64_t header_size;
        SC_TRY(sc_arrays_map(arrays, path, &file));
        SC_TRY(sc_npy_parse_header(host, path, file.data, file.size, &array, &header_size));
        SC_TRY(sc_check_data_size(host, path, &array, file.size - header_size));
        array.data = file.data + header_size;
    }
    return sc_arrays_add(arrays, array);
}

void sc_npy_put_header(sc_writer *out, sc_element element, const scull_operand *shape) {
    enum { PREFIX = MAGIC_BYTES + VERSION_BYTES + 2, GRAIN = 64 };
    char header[512] = MAGIC "\1";
    char *at = header + PREFIX;
    at += sprintf(at, "{'descr': '%c%c%" PRId64 "', 'fortran_order': False, 'shape': (",
                  element.bytes == 1 ? '|' : '<', kind_letters[element.kind],
                  element.bytes / (element.kind == SC_ELEMENT_UTF32 ? 4 : 1));
    for (int32_t i = 0; i < shape->rank; i++) at += sprintf(at, "%" PRId64 ", ", shape->shape[i]);
    at += sprintf(at, ")}");
    int64_t size = sc_round_up(at - header + 1, GRAIN);
    memset(at, ' ', (size_t)(header + size - at));
    header[size - 1] = '\n';
    uint16_t length = (uint16_t)(size - PREFIX);
    memcpy(header + PREFIX - sizeof length, &length, sizeof length);
    sc_writer_put(out, header, size);
}

void sc_npy_put_text(sc_writer *out, sc_element utf32, const char *text) {
    for (int64_t bytes = 0; bytes < utf32.bytes; bytes += 4) {
        utf8proc_int32_t code = 0;
        if (*text) text += sc_max(utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code), 1);
        if (code < 0)
            code = 0xdc00 + (uint8_t)text[-1]; /* as Python spells such a byte of a path */
        sc_writer_put(out, &code, sizeof code);
    }
}

void sc_npy_put_texts(sc_writer *out, const char *const *texts, int64_t count) {
    sc_element element = {SC_ELEMENT_UTF32, 0, .big_endian = false};
    scull_operand list = sc_dense(SCULL_I64, 1, &count);
    for (int64_t i = 0; i < count; i++)
        element.bytes = sc_max(element.bytes, 4 * (int64_t)strlen(texts[i]));
    sc_npy_put_header(out, element, &list);
    for (int64_t i = 0; i < count; i++) sc_npy_put_text(out, element, texts[i]);
}
