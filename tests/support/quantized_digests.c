#include "support/quantized_digests.h"

#include "base/random.h"
#include "check/rng.h"
#include "devices/cpu/cpu.h"
#include "runtime/context.h"

#include <stdio.h>

#define LISTED(name) SC_##name,
static const sc_quantized_type types[] = {SC_EACH_QUANTIZED_TYPE(LISTED)};
const int quantized_digest_count = SC_COUNT(types);

enum { ROWS = 5, PIECES = 3, LONGEST = PIECES * SC_LARGE_BLOCK };

static void draw_blocks(sc_rng *rng, sc_block_layout l, uint8_t *blocks, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i++) blocks[i] = (uint8_t)sc_rng_bits(rng);
    for (uint8_t *block = blocks; block < blocks + bytes; block += l.bytes) {
        block[l.scale_at + 1] &= 0xbf; /* so that the f16 is finite */
        if (l.offset_at) block[l.offset_at + 1] &= 0xbf;
    }
}

static uint64_t hash_of(uint64_t hash, const float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) hash = sc_hash_mix(hash, sc_f32_bits(values[i]));
    return hash;
}

digest quantized_digest(int index, const scull_context *cpu) {
    const sc_isa *isa = &((const sc_cpu *)cpu->device_state)->isa;
    sc_quantized_type type = types[index];
    sc_block_layout l = sc_layout_of(type);
    int64_t length = LONGEST - l.values; /* small blocks then leave half a step */
    sc_patch rows = {ROWS, length, sc_quantized_bytes(type, length), 1, length};
    uint8_t blocks[2 * ROWS * LONGEST] = {0};
    float x[LONGEST], values[ROWS * LONGEST], dots[ROWS];
    sc_rounded rounded[PIECES];
    sc_rng rng = {type};
    draw_blocks(&rng, l, blocks, ROWS * rows.row_stride);
    for (int i = 0; i < LONGEST; i++) x[i] = (float)sc_rng_real(&rng, -3, 3);

    isa->unpackings->unpack(values, blocks, type, 0, &rows);
    isa->quantized_dots->round(rounded, x, length, type);
    isa->quantized_dots->dots(dots, blocks, type, rounded, &rows);
    digest d = {.value = hash_of(hash_of(0, values, ROWS * length), dots, ROWS)};
    snprintf(d.name, sizeof d.name, "blocks of %s", sc_quantized_name(type));
    return d;
}
