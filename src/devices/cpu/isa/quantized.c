/* quantized.c: unpacks blocks to f32. Each `type` below is a constant, and so is its layout. */
#include "devices/cpu/isa/bytes.h"

typedef int32_t ints __attribute__((vector_size(LANES * 4)));

/* LANES numbers of a field, from number i on. */
INLINE uints field_at(const uint8_t *block, sc_bit_field f, unsigned i) {
    uints x;
    if (f.run == 1) {
        uint32_t word;
        memcpy(&word, block + f.start, sizeof word);
        x = ((uints){0} + word) >> (lane_numbers() + i);
    } else {
        x = widened_bytes(block + sc_byte_of(f, i)) >> sc_shift_of(f, i);
    }
    return x & ((1u << f.width) - 1);
}

INLINE floats codes_at(const uint8_t *block, sc_block_layout l, unsigned i) {
    static const int8_t levels[] = {SC_IQ4_LEVELS};
    ints codes = (ints)field_at(block, l.low, i);
    if (l.high.width) codes |= (ints)(field_at(block, l.high, i) << l.low.width);
    if (l.codes == SC_SIGNED_CODES) codes = (codes ^ 128) - 128;
    if (l.codes == SC_CODES_OF_LEVELS)
        for (int lane = 0; lane < LANES; lane++) codes[lane] = (int32_t)levels[codes[lane]];
    return (floats) __builtin_convertvector(codes - l.zero, floats);
}

INLINE void unpack_row(float *to, const uint8_t *row, int64_t first, int64_t count, int type) {
    const sc_block_layout l = sc_layout_of(type);
    for (uint64_t at = (uint64_t)first; at < (uint64_t)(first + count); at += SC_SMALL_BLOCK) {
        const uint8_t *block = row + at / (uint64_t)l.values * (uint64_t)l.bytes;
        unsigned start = (unsigned)(at % (uint64_t)l.values) & -(unsigned)SC_SMALL_BLOCK;
        float unit = half_at(block + l.scale_at);
        float offset_unit = l.offset_at ? half_at(block + l.offset_at) : 0;
        UNROLLED for (unsigned part = 0; part < SC_SMALL_BLOCK; part += (unsigned)l.group) {
            sc_multiples own = sc_multiples_of(block, l, (start + part) / (unsigned)l.group);
            floats scale = splat(unit * (float)own.scale);
            floats offset = splat(offset_unit * (float)own.offset);
            UNROLLED for (unsigned i = 0; i < (unsigned)l.group; i += LANES, to += LANES) {
                floats x = scale * codes_at(block, l, start + part + i);
                if (l.offset_at) x -= offset;
                *(floats *)to = x;
            }
        }
    }
}

static void unpack(float *to, const uint8_t *rows, sc_quantized_type type, int64_t first,
                   const sc_patch *p) {
    for (int64_t i = 0; i < p->rows; i++, to += p->pitch, rows += p->row_stride) switch (type) {
#define CASE(name)                                                                                 \
    case SC_##name: unpack_row(to, rows, first, p->columns, SC_##name); break;
            SC_EACH_QUANTIZED_TYPE(CASE)
        default: break;
        }
}

const sc_unpackings SC_UNPACKINGS = {unpack};
