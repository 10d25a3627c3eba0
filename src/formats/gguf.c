/* gguf.c: reads a header, and no more of the file. Every count is compared with the bytes that are
 * left before anything is allocated for it. */
#include "formats/gguf.h"

#include "base/input_file.h"
#include "base/list.h"
#include "formats/json.h"
#include "formats/quote.h"

#include <inttypes.h>
#include <math.h>

enum {
    LARGEST_HEADER = 128 << 20,
    MOST_ENTRIES = 1 << 12,
    MOST_TENSORS = 1 << 16,
    MOST_ITEMS = 1 << 21,
    LONGEST_NAME = 256,
    MOST_AXES = 4,
    SMALLEST_RECORD = 13, /* bytes of an entry, and a tensor's has more */
    READ_BYTES = 1 << 16
};

static const int value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8}; /* at least */

const char *sc_gguf_type_name(uint32_t type) {
    static const char *const names[] = {
        "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
        "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
        "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
        "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
        "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
        "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4"};
    return type < SC_COUNT(names) ? names[type] : "a newer type";
}

int64_t sc_gguf_tensor_bytes(const sc_gguf_tensor *t) {
    sc_quantized_type blocks = sc_gguf_quantization(t->type);
    if (blocks) return sc_quantized_bytes(blocks, sc_elements(&t->layout));
    return t->type == SC_GGUF_OF_F32 || sc_is_half(t->layout.dtype) ? sc_bytes(&t->layout) : -1;
}

bool sc_is_gguf(const scull_host *host, const char *path) {
    if (!path || sc_is_folder(host, path)) return false;
    if (sc_path_ends_with(path, ".gguf")) return true;
    char message[SC_MESSAGE_SIZE], magic[4];
    scull_host quiet = *host;
    quiet.message = message, quiet.message_size = sizeof message;
    sc_input_file input;
    if (sc_file_size(host, path) < (int64_t)sizeof magic ||
        sc_input_file_open(&quiet, path, &input))
        return false;
    bool is_so = !sc_input_file_read(&quiet, &input, 0, sizeof magic, magic) &&
                 !memcmp(magic, SC_GGUF_MAGIC, sizeof magic);
    sc_input_file_close(&input);
    return is_so;
}

/* ---- Values ---- */

static uint64_t unsigned_at(const char *bytes, int size) {
    uint64_t x = 0;
    memcpy(&x, bytes, (size_t)size);
    return x;
}

/* Moves *at past it. `other` makes what stands for one that JSON cannot hold. NULL for no memory.
 */
static json_t *value_at(const char *header, int64_t *at, uint32_t type, json_t *(*other)(void)) {
    int size = value_bytes[type];
    const char *bytes = header + *at;
    uint64_t x = unsigned_at(bytes, size), sign = (uint64_t)1 << (8 * size - 1);
    *at += size;
    if (type == SC_GGUF_STRING) {
        *at += (int64_t)x;
        json_t *text = json_stringn_nocheck(bytes + size, (size_t)x);
        const char *chars = json_string_value(text);
        if (!text || (strlen(chars) == x && sc_is_utf8(chars))) return text;
        json_decref(text);
        return other();
    }
    if (type == SC_GGUF_F32 || type == SC_GGUF_F64) {
        double real = size == 4 ? sc_f32_from_bits((uint32_t)x) : sc_f64_from_bits(x);
        return isfinite(real) ? json_real(real) : other();
    }
    if (type == SC_GGUF_BOOL) return json_boolean(x);
    if (type % 2) return json_integer((json_int_t)((x ^ sign) - sign));
    return x <= INT64_MAX ? json_integer((json_int_t)x) : other();
}

const sc_gguf_entry *sc_gguf_entry_of(const sc_gguf *gguf, const char *key) {
    for (int64_t i = 0; i < gguf->entry_count; i++)
        if (!strcmp(gguf->entries[i].key, key)) return &gguf->entries[i];
    return NULL;
}

scull_status sc_gguf_list(const sc_gguf *gguf, const char *key, json_t **list) {
    const scull_host *host = gguf->region.host;
    const sc_gguf_entry *entry = sc_gguf_entry_of(gguf, key);
    *list = NULL;
    if (!entry) return SCULL_OK;
    if (!entry->items)
        return sc_fail(host, SCULL_ERR_DATA, "%s: '%s' must be a list", gguf->path, key);
    json_t *items = json_array();
    bool failed = !items;
    for (int64_t i = 0, at = entry->items; i < entry->count && !failed; i++)
        failed =
            json_array_append_new(items, value_at(gguf->header, &at, entry->item_type, json_null));
    if (failed) return json_decref(items), sc_json_out_of_memory(host);
    *list = items;
    return SCULL_OK;
}

/* ---- The header ---- */

typedef struct reader {
    const scull_host *host;
    sc_gguf *gguf;
    sc_input_file input;
    int64_t at, loaded;
} reader;

static scull_status damaged(const reader *r, const char *what, const char *name) {
    return sc_fail(r->host, SCULL_ERR_DATA, "%s: %s%s%s%s, so it is damaged; download it again",
                   r->gguf->path, what, name ? " '" : "", sc_printable_of(name ? name : "").chars,
                   name ? "'" : "");
}

static scull_status beyond_limit(const reader *r, const char *what, int most) {
    return sc_fail(r->host, SCULL_ERR_UNSUPPORTED,
                   "%s: it has more than %d %s, which is Scull's limit and far beyond any model's; "
                   "download it again",
                   r->gguf->path, most, what);
}

static scull_status need_room(const reader *r, uint64_t count, int each) {
    return count <= (uint64_t)((r->input.size - r->at) / each)
               ? SCULL_OK
               : damaged(r, "it ends before its header does", NULL);
}

/* Moves past that many bytes, which are then in the header. */
static scull_status take(reader *r, uint64_t size) {
    SC_TRY(need_room(r, size, 1));
    if ((r->at += (int64_t)size) <= r->loaded) return SCULL_OK;
    if (r->at > LARGEST_HEADER) return beyond_limit(r, "MiB of header", LARGEST_HEADER >> 20);
    int64_t end = sc_min(r->at + READ_BYTES, r->input.size);
    if (!sc_reserve(r->host, &r->gguf->header, &r->gguf->capacity, end, 1)) return SCULL_ERR_MEMORY;
    SC_TRY(sc_input_file_read(r->host, &r->input, r->loaded, end - r->loaded,
                              r->gguf->header + r->loaded));
    r->loaded = end;
    return SCULL_OK;
}

static scull_status take_number(reader *r, int size, uint64_t *number) {
    SC_TRY(take(r, (uint64_t)size));
    *number = unsigned_at(r->gguf->header + r->at - size, size);
    return SCULL_OK;
}

static scull_status take_name(reader *r, const char **name) {
    uint64_t length;
    SC_TRY(take_number(r, 8, &length));
    SC_TRY(need_room(r, length, 1));
    if (length > LONGEST_NAME) return beyond_limit(r, "bytes in a name", LONGEST_NAME);
    SC_TRY(take(r, length));
    *name =
        sc_region_format(&r->gguf->region, "%.*s", (int)length, r->gguf->header + r->at - length);
    if (!*name) return SCULL_ERR_MEMORY;
    return strlen(*name) == length && sc_is_utf8(*name) ? SCULL_OK
                                                        : damaged(r, "a name is no text:", *name);
}

static scull_status take_values(reader *r, uint64_t type, uint64_t count, const char *key) {
    if (type >= SC_COUNT(value_bytes) || type == SC_GGUF_LIST)
        return damaged(r, "no known type is given for", key);
    SC_TRY(need_room(r, count, value_bytes[type]));
    if (count > MOST_ITEMS) return beyond_limit(r, "items in a list", MOST_ITEMS);
    if (type != SC_GGUF_STRING) return take(r, count * (uint64_t)value_bytes[type]);
    for (uint64_t length; count; count--) {
        SC_TRY(take_number(r, 8, &length));
        SC_TRY(take(r, length));
    }
    return SCULL_OK;
}

static scull_status take_entry(reader *r, sc_gguf_entry *entry) {
    uint64_t type, count = 1;
    entry->start = r->at;
    SC_TRY(take_name(r, &entry->key));
    SC_TRY(take_number(r, 4, &type));
    if (json_object_get(r->gguf->values, entry->key))
        return damaged(r, "it repeats the key", entry->key);
    if (type == SC_GGUF_LIST) {
        SC_TRY(take_number(r, 4, &type));
        SC_TRY(take_number(r, 8, &count));
        entry->items = r->at;
    }
    int64_t first = r->at;
    SC_TRY(take_values(r, type, count, entry->key));
    entry->end = r->at, entry->count = (int64_t)count, entry->item_type = (uint32_t)type;
    json_t *value =
        entry->items ? json_array() : value_at(r->gguf->header, &first, (uint32_t)type, json_array);
    return json_object_set_new(r->gguf->values, entry->key, value) ? sc_json_out_of_memory(r->host)
                                                                   : SCULL_OK;
}

static scull_status take_tensor(reader *r, sc_gguf_tensor *t) {
    uint64_t rank, number, elements = 1;
    int64_t shape[MOST_AXES];
    SC_TRY(take_name(r, &t->name));
    SC_TRY(take_number(r, 4, &rank));
    if (!rank || rank > MOST_AXES) return damaged(r, "no possible shape is given for", t->name);
    for (uint64_t i = rank; i--; shape[i] = (int64_t)number) { /* the innermost comes first */
        SC_TRY(take_number(r, 8, &number));
        if (!number || __builtin_mul_overflow(elements, number, &elements) || elements >> 48)
            return damaged(r, "no possible shape is given for", t->name);
    }
    SC_TRY(take_number(r, 4, &number));
    t->type = (uint32_t)number;
    t->layout = sc_dense(t->type == SC_GGUF_OF_F16    ? SCULL_F16
                         : t->type == SC_GGUF_OF_BF16 ? SCULL_BF16
                                                      : SCULL_F32,
                         (int32_t)rank, shape);
    if (shape[rank - 1] % sc_max(sc_layout_of(t->type).values, 1))
        return damaged(r, "rows are no whole blocks in", t->name);
    SC_TRY(take_number(r, 8, &number));
    t->offset = number >> 56 ? (int64_t)1 << 56 : (int64_t)number;
    return SCULL_OK;
}

static scull_status place_tensors(const reader *r) {
    const json_t *stated = json_object_get(r->gguf->values, "general.alignment");
    int64_t alignment = stated ? json_integer_value(stated) : SC_GGUF_ALIGNMENT, total = 0;
    if (alignment < 1 || alignment > INT32_MAX || alignment & (alignment - 1))
        return damaged(r, "no power of two is given for", "general.alignment");
    int64_t start = sc_round_up(r->at, alignment);
    for (int64_t i = 0; i < r->gguf->tensor_count; i++) {
        sc_gguf_tensor *t = &r->gguf->tensors[i];
        int64_t bytes = sc_max(sc_gguf_tensor_bytes(t), 0);
        if (t->offset % alignment) return damaged(r, "a wrong place is given for", t->name);
        if ((t->offset += start) + bytes > r->input.size)
            return sc_fail(r->host, SCULL_ERR_DATA,
                           "%s: it is cut short: it has %" PRId64
                           " bytes, but '%s' ends at %" PRId64 "; download it again",
                           r->gguf->path, r->input.size, sc_printable_of(t->name).chars,
                           t->offset + bytes);
        if ((total += bytes) > r->input.size) return damaged(r, "its tensors overlap", NULL);
    }
    return SCULL_OK;
}

static scull_status take_start(reader *r) {
    static const char pointer[] = "version https://git-lfs";
    uint64_t version;
    if (r->input.size >= 4) SC_TRY(take(r, 4));
    const char *start = r->gguf->header;
    if (r->loaded >= (int64_t)strlen(pointer) && !memcmp(start, pointer, strlen(pointer)))
        return sc_fail(r->host, SCULL_ERR_DATA,
                       "%s: it is a Git LFS pointer, and not the file itself; run 'git lfs pull'",
                       r->gguf->path);
    if (!r->loaded || memcmp(start, SC_GGUF_MAGIC, 4) != 0)
        return sc_fail(r->host, SCULL_ERR_DATA,
                       "%s: it is no GGUF file, since it does not begin with those letters; "
                       "download it again",
                       r->gguf->path);
    SC_TRY(take_number(r, 4, &version));
    if (version == 2 || version == SC_GGUF_VERSION) return SCULL_OK;
    return sc_fail(r->host, SCULL_ERR_UNSUPPORTED,
                   "%s: it is %s, but Scull reads only little-endian GGUF of versions 2 and 3; "
                   "convert the model again",
                   r->gguf->path,
                   version && version % 65536 == 0
                       ? "big-endian"
                       : sc_path_format("of version %" PRIu64, version).chars);
}

static scull_status take_header(reader *r) {
    sc_gguf *g = r->gguf;
    uint64_t tensors, entries;
    SC_TRY(take_start(r));
    SC_TRY(take_number(r, 8, &tensors));
    SC_TRY(take_number(r, 8, &entries));
    if (tensors > MOST_TENSORS) return beyond_limit(r, "tensors", MOST_TENSORS);
    if (entries > MOST_ENTRIES) return beyond_limit(r, "keys", MOST_ENTRIES);
    SC_TRY(need_room(r, tensors + entries, SMALLEST_RECORD));
    g->entries = sc_region_alloc(&g->region, (size_t)entries, sizeof *g->entries);
    g->tensors = sc_region_alloc(&g->region, (size_t)tensors, sizeof *g->tensors);
    if (!g->entries || !g->tensors) return SCULL_ERR_MEMORY;
    for (; g->entry_count < (int64_t)entries; g->entry_count++)
        SC_TRY(take_entry(r, &g->entries[g->entry_count]));
    for (; g->tensor_count < (int64_t)tensors; g->tensor_count++)
        SC_TRY(take_tensor(r, &g->tensors[g->tensor_count]));
    return place_tensors(r);
}

scull_status sc_gguf_read(const scull_host *host, const char *path, sc_gguf *gguf) {
    *gguf = (sc_gguf){.region.host = host, .values = json_object()};
    if (!gguf->values) return sc_json_out_of_memory(host);
    if (!(gguf->path = sc_region_format(&gguf->region, "%s", path))) return SCULL_ERR_MEMORY;
    reader r = {host, .gguf = gguf};
    SC_TRY(sc_input_file_open(host, gguf->path, &r.input));
    scull_status status = take_header(&r);
    sc_input_file_close(&r.input);
    return status;
}

void sc_gguf_free(sc_gguf *gguf) {
    if (!gguf->region.host) return;
    json_decref(gguf->values);
    sc_free(gguf->region.host, gguf->header);
    sc_region_free(&gguf->region);
}
