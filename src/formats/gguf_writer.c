#include "formats/gguf.h"

static void put_number(sc_writer *file, uint64_t number, int size) {
    sc_writer_put(file, &number, size);
}

static void put_string(sc_writer *file, const char *text) {
    put_number(file, strlen(text), 8);
    sc_writer_put_text(file, text);
}

static uint32_t type_of(const json_t *value, bool is_item) {
    if (json_is_integer(value)) return is_item ? SC_GGUF_I32 : SC_GGUF_U32;
    if (json_is_real(value)) return SC_GGUF_F32;
    if (json_is_boolean(value)) return SC_GGUF_BOOL;
    return json_is_array(value) ? SC_GGUF_LIST : SC_GGUF_STRING;
}

static void put_value(sc_writer *file, const json_t *value) {
    if (json_is_string(value)) put_string(file, json_string_value(value));
    if (json_is_integer(value)) put_number(file, (uint64_t)json_integer_value(value), 4);
    if (json_is_real(value)) put_number(file, sc_f32_bits((float)json_real_value(value)), 4);
    if (json_is_boolean(value)) put_number(file, json_is_true(value), 1);
    if (!json_is_array(value)) return;
    put_number(file, type_of(json_array_get(value, 0), true), 4);
    put_number(file, json_array_size(value), 8);
    for (size_t i = 0; i < json_array_size(value); i++) put_value(file, json_array_get(value, i));
}

static bool is_copied(const sc_gguf_contents *c, int64_t entry) {
    return c->is_copied[entry] && !json_object_get(c->values, c->base->entries[entry].key);
}

void sc_gguf_pad(sc_writer *file) {
    static const char zeros[SC_GGUF_ALIGNMENT];
    sc_writer_put(file, zeros, sc_round_up(file->size, SC_GGUF_ALIGNMENT) - file->size);
}

void sc_gguf_put_header(sc_writer *file, const sc_gguf_contents *c) {
    int64_t others = c->base ? c->base->entry_count : 0, offset = 0;
    uint64_t count = json_object_size(c->values);
    for (int64_t i = 0; i < others; i++) count += is_copied(c, i);
    sc_writer_put_text(file, SC_GGUF_MAGIC);
    put_number(file, SC_GGUF_VERSION, 4);
    put_number(file, (uint64_t)c->tensor_count, 8);
    put_number(file, count, 8);
    const char *key;
    json_t *value;
    json_object_foreach(c->values, key, value) {
        put_string(file, key);
        put_number(file, type_of(value, false), 4);
        put_value(file, value);
    }
    for (int64_t i = 0; i < others; i++) {
        const sc_gguf_entry *entry = &c->base->entries[i];
        if (is_copied(c, i))
            sc_writer_put(file, c->base->header + entry->start, entry->end - entry->start);
    }
    for (const sc_gguf_tensor *t = c->tensors; t < c->tensors + c->tensor_count; t++) {
        put_string(file, t->name);
        put_number(file, (uint64_t)t->layout.rank, 4);
        for (int32_t i = t->layout.rank; i--;) put_number(file, (uint64_t)t->layout.shape[i], 8);
        put_number(file, t->type, 4);
        put_number(file, (uint64_t)offset, 8);
        offset += sc_round_up(sc_gguf_tensor_bytes(t), SC_GGUF_ALIGNMENT);
    }
    sc_gguf_pad(file);
}
