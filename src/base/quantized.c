#include "base/quantized.h"

#include "base/float_mode.h"
#include "base/shape.h"

const char *sc_quantized_name(sc_quantized_type type) {
#define NAME(name) [SC_##name] = #name,
    static const char *const names[] = {SC_EACH_QUANTIZED_TYPE(NAME)};
    return names[type];
}

scull_operand sc_quantized_matrix(sc_quantized_type type, const scull_operand *matrix) {
    return sc_dense(SCULL_U8, 2,
                    (int64_t[]){matrix->shape[0], sc_quantized_bytes(type, matrix->shape[1])});
}

/* Adds a field's numbers, above that many bits of the codes. */
static void add_field(const uint8_t *block, sc_bit_field f, int below, int count, int *codes) {
    const uint8_t *bytes = block + f.start;
    for (int *end = codes + count; codes < end; bytes += f.run)
        for (int shift = 0; shift < 8; shift += f.width, codes += f.run)
            for (int i = 0; i < f.run; i++)
                codes[i] |= (bytes[i] >> shift & ((1 << f.width) - 1)) << below;
}

static void dequantize_block(const uint8_t *block, const sc_block_layout *l, float *values) {
    static const int8_t levels[] = {SC_IQ4_LEVELS};
    int codes[SC_LARGE_BLOCK];
    memset(codes, 0, (size_t)l->values * sizeof *codes);
    add_field(block, l->low, 0, l->values, codes);
    if (l->high.width) add_field(block, l->high, l->low.width, l->values, codes);
    for (int i = 0; i < l->values && l->codes != SC_UNSIGNED_CODES; i++)
        codes[i] = l->codes == SC_SIGNED_CODES ? (int8_t)codes[i] : levels[codes[i]];
    for (int first = 0; first < l->values; first += l->group) {
        sc_multiples own = sc_multiples_of(block, *l, (unsigned)(first / l->group));
        float scale = sc_f16_to_f32(sc_half_at(block + l->scale_at)) * (float)own.scale;
        float offset =
            l->offset_at ? sc_f16_to_f32(sc_half_at(block + l->offset_at)) * (float)own.offset : 0;
        for (int i = first; i < first + l->group; i++)
            values[i] = scale * (float)(codes[i] - l->zero) - offset;
    }
}

void sc_dequantize(sc_quantized_type type, const void *blocks, int64_t count, float *values) {
    SC_USE_OUR_FLOAT_MODE();
    sc_block_layout l = sc_layout_of(type);
    const uint8_t *block = blocks;
    for (int64_t first = 0; l.values && first < count; first += l.values, block += l.bytes)
        dequantize_block(block, &l, values + first);
}
