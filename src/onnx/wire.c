#include "onnx/wire.h"

#include <stdio.h>

enum { VARINT = 0, FIXED_64 = 1, COUNTED = 2, FIXED_32 = 5 }; /* how a field is encoded */

scull_status sc_onnx_malformed(const scull_onnx *onnx, const char *format, ...) {
    char fault[SC_MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(fault, sizeof fault, format, args);
    va_end(args);
    return sc_fail(onnx->host, SCULL_ERR_DATA, "%s: %s; export or download the model again",
                   onnx->path, fault);
}

static bool take_varint(ProtobufCBinaryData *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->len; shift += 7) {
        uint8_t byte = *rest->data++;
        rest->len--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* Takes one field off. *content is set if it is bytes with that number, and else has NULL data. */
static bool take_field(ProtobufCBinaryData *rest, uint64_t number, ProtobufCBinaryData *content) {
    uint64_t key, size;
    *content = (ProtobufCBinaryData){0};
    if (!take_varint(rest, &key)) return false;
    switch (key & 7) {
    case VARINT: return take_varint(rest, &size);
    case FIXED_64: size = 8; break;
    case FIXED_32: size = 4; break;
    case COUNTED:
        if (!take_varint(rest, &size)) return false;
        break;
    default: return false;
    }
    if (size > rest->len) return false;
    if (key == (number << 3 | COUNTED)) *content = (ProtobufCBinaryData){size, rest->data};
    rest->data += size;
    rest->len -= size;
    return true;
}

/* Counts the spans and the other bytes, and stores both where `others` has memory. */
static bool split(ProtobufCBinaryData rest, sc_spans *spans, ProtobufCBinaryData *others) {
    spans->count = 0;
    others->len = 0;
    while (rest.data && rest.len) {
        ProtobufCBinaryData before = rest, content;
        if (!take_field(&rest, spans->field, &content)) return false;
        size_t size = content.data ? 0 : before.len - rest.len;
        if (others->data && content.data) spans->items[spans->count] = content;
        if (others->data) memcpy(others->data + others->len, before.data, size);
        spans->count += content.data != NULL;
        others->len += size;
    }
    return true;
}

typedef struct lender {
    sc_region *region;
    bool has_failed;
} lender;

static void *lend(void *user, size_t size) {
    lender *self = user;
    void *memory = sc_region_alloc(self->region, size, 1);
    self->has_failed |= !memory;
    return memory;
}

static void keep(void *user, void *memory) { (void)user, (void)memory; }

static scull_status unreadable(const scull_onnx *onnx, const ProtobufCMessageDescriptor *type) {
    return sc_onnx_malformed(onnx, "it is cut short, damaged or no ONNX file: its %s is unreadable",
                             type->short_name);
}

scull_status sc_onnx_unpack(scull_onnx *onnx, const ProtobufCMessageDescriptor *type,
                            ProtobufCBinaryData bytes, sc_spans *in_place, void *message) {
    lender memory = {&onnx->store.region, false};
    ProtobufCBinaryData others = {0};
    if (in_place) {
        if (!split(bytes, in_place, &others)) return unreadable(onnx, type);
        in_place->items = sc_region_alloc(memory.region, (size_t)in_place->count, sizeof bytes);
        others.data = in_place->items ? sc_alloc_raw(onnx->host, others.len + 1, 1) : NULL;
        if (!others.data) return SCULL_ERR_MEMORY;
        split(bytes, in_place, &others);
        bytes = others;
    }
    ProtobufCMessage *unpacked = protobuf_c_message_unpack(
        type, &(ProtobufCAllocator){lend, keep, &memory}, bytes.len, bytes.data);
    sc_free(onnx->host, others.data);
    memcpy(message, &unpacked, sizeof unpacked);
    return memory.has_failed ? SCULL_ERR_MEMORY : unpacked ? SCULL_OK : unreadable(onnx, type);
}
