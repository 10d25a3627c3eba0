/* mutator.c: changes one field of an ONNX file, and corrects the lengths of all that holds it. Most
 * of libFuzzer's own changes break a length, and end in protobuf-c. */
#include "support/rng.h"

#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

enum { VARINT = 0, SIZED = 2, FIXED32 = 5, LONGEST_VARINT = 10, MOST_FIELDS = 256 };

typedef struct field {
    size_t start, after_tag, content, end; /* offsets */
    uint64_t type, value;
} field;

/* Past the end if there is none. */
static size_t read_varint(const uint8_t *bytes, size_t at, size_t size, uint64_t *value) {
    *value = 0;
    for (int shift = 0; at < size && shift < 64; shift += 7) {
        *value |= (uint64_t)(bytes[at] & 0x7f) << shift;
        if (bytes[at++] < 0x80) return at;
    }
    return size + 1;
}

/* 0 unless the bytes are a message. */
static int list_fields(const uint8_t *bytes, size_t size, field *fields) {
    int count = 0;
    for (size_t at = 0; at < size && count < MOST_FIELDS; at = fields[count++].end) {
        field f = {.start = at};
        f.after_tag = read_varint(bytes, at, size, &f.type);
        f.type &= 7;
        f.content =
            f.type == FIXED32 ? f.after_tag : read_varint(bytes, f.after_tag, size, &f.value);
        f.end = f.content + (f.type == FIXED32 ? 4 : f.type == SIZED ? f.value : 0);
        if (f.end > size || f.end < f.content ||
            (f.type != VARINT && f.type != SIZED && f.type != FIXED32))
            return 0;
        fields[count] = f;
    }
    return count;
}

static size_t write_varint(uint8_t *to, uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) to[size++] = (uint8_t)(value | 0x80);
    to[size] = (uint8_t)value;
    return size + 1;
}

static size_t change_message(sc_rng *rng, uint8_t *bytes, size_t size, size_t room, int depth) {
    field fields[MOST_FIELDS];
    int count = depth < 12 ? list_fields(bytes, size, fields) : 0;
    if (!count || room < size + 2 * LONGEST_VARINT) return LLVMFuzzerMutate(bytes, size, room);
    /* Half the time, a field is chosen by its size. */
    int index = sc_rng_below(rng, count);
    size_t place = (size_t)sc_rng_below(rng, (int64_t)fields[count - 1].end);
    if (sc_rng_one_in(rng, 2))
        for (index = 0; fields[index].end <= place;) index++;
    field f = fields[index];
    uint8_t *changed = malloc(2 * room + LONGEST_VARINT), *content = changed + room;
    size_t whole = f.end - f.start, made = f.after_tag - f.start, spare = room - size;
    memcpy(changed, bytes + f.start, whole);
    if (sc_rng_one_in(rng, 12)) { /* dropped, or said twice */
        made = whole <= spare && sc_rng_one_in(rng, 2) ? 2 * whole : 0;
        memcpy(changed + whole, changed, whole);
    } else if (f.type == VARINT) {
        uint64_t near = sc_rng_one_in(rng, 4) ? (uint64_t)1 << sc_rng_below(rng, 64) : f.value;
        made += write_varint(changed + made, near + (uint64_t)sc_rng_below(rng, 7) - 3);
    } else if (f.type == FIXED32) {
        LLVMFuzzerMutate(changed + made, 4, 4);
        made += 4;
    } else {
        memcpy(content, bytes + f.content, f.value);
        size_t length =
            change_message(rng, content, f.value, f.value + spare - LONGEST_VARINT, depth + 1);
        made += write_varint(changed + made, length);
        memmove(changed + made, content, length);
        made += length;
    }
    memmove(bytes + f.start + made, bytes + f.end, size - f.end);
    memcpy(bytes + f.start, changed, made);
    free(changed);
    return size - whole + made;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    const char *target = getenv("SCULL_FUZZ_TARGET");
    sc_rng rng = {seed};
    if (!target || strcmp(target, "onnx") != 0 || sc_rng_one_in(&rng, 4))
        return LLVMFuzzerMutate(bytes, size, room);
    return change_message(&rng, bytes, size, room, 0);
}
