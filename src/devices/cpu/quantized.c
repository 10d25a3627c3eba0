#include "devices/cpu/quantized.h"

/* A piece of SC_PANEL rows stays in L1 between its unpacking and its packing. */
enum { PIECE_COLUMNS = 256, PIECE_PITCH = PIECE_COLUMNS + SC_SMALL_BLOCK + SC_PANEL };

static const void *narrowed(const sc_factors *f, void *to, const float *values,
                            const sc_patch *patch) {
    if (f->dtype == SCULL_F32) return values;
    f->isa->moves->stores[sc_stored_as(f->dtype)](to, values, patch);
    return to;
}

void sc_pack_quantized(const sc_factors *f, void *panels, const uint8_t *blocks,
                       const sc_quantized_rows *rows, int64_t first, const sc_patch *patch) {
    alignas(SC_ALIGNMENT) float wide[SC_PANEL * PIECE_PITCH];
    alignas(SC_ALIGNMENT) uint16_t narrow[SC_PANEL * PIECE_PITCH];
    bool is_transposed = patch->column_stride != 1;
    sc_patch whole = is_transposed ? sc_flipped_patch(*patch) : *patch;
    blocks += first / rows->length * rows->stride;
    for (int64_t row = 0; row < whole.rows; row += SC_PANEL)
        for (int64_t column = 0; column < whole.columns; column += PIECE_COLUMNS) {
            int64_t start = first % rows->length + column, skipped = start % SC_SMALL_BLOCK;
            sc_patch piece = {sc_min(SC_PANEL, whole.rows - row),
                              sc_min(PIECE_COLUMNS, whole.columns - column), PIECE_PITCH, 1,
                              PIECE_PITCH};
            f->isa->unpackings->unpack(
                wide, blocks + row * rows->stride, rows->type, start - skipped,
                &(sc_patch){piece.rows, sc_round_up(skipped + piece.columns, SC_SMALL_BLOCK),
                            rows->stride, 1, PIECE_PITCH});
            const void *values = narrowed(f, narrow, wide + skipped, &piece);
            int64_t k = is_transposed ? column : row, j = is_transposed ? row : column;
            if (is_transposed) piece = sc_flipped_patch(piece);
            piece.pitch = patch->pitch;
            sc_pack_panels(f,
                           (float *)panels + j / SC_PANEL * piece.pitch + sc_words(f, k) * SC_PANEL,
                           values, f->dtype, &piece);
        }
}

void sc_look_at_quantized(sc_ahead *ahead, const uint8_t *blocks, const sc_quantized_rows *rows,
                          int64_t first, sc_patch p) {
    if (p.column_stride != 1) p = sc_flipped_patch(p);
    if (p.rows <= 0 || p.columns <= 0) return;
    int64_t column = first % rows->length, start = sc_quantized_bytes(rows->type, column);
    int64_t end = sc_round_up(column + p.columns, sc_max(sc_layout_of(rows->type).values, 1));
    sc_look_ahead(
        ahead, blocks + first / rows->length * rows->stride + start, 1,
        (sc_patch){p.rows, sc_quantized_bytes(rows->type, end) - start, rows->stride, 1, 0});
}

const void *sc_unpack_rows(const sc_factors *f, float *to, const uint8_t *blocks,
                           const sc_quantized_rows *rows, int64_t count) {
    int64_t length = rows->length;
    f->isa->unpackings->unpack(to, blocks, rows->type, 0,
                               &(sc_patch){count, length, rows->stride, 1, length});
    return narrowed(f, to + count * length, to, &(sc_patch){count, length, length, 1, length});
}

/* ---- The op `dequantize`, which has few values to give: a batch's rows of an embedding ---- */

static scull_status dequantize(void *device, const scull_kernel *kernel, void *prepared,
                               const scull_memory *operands, scull_memory workspace) {
    (void)prepared, (void)workspace;
    const sc_cpu *cpu = device;
    cpu->isa.unpackings->unpack((float *)sc_address(operands[1]),
                                (const uint8_t *)sc_address(operands[0]),
                                (sc_quantized_type)kernel->ints[0], 0,
                                &(sc_patch){.rows = 1, .columns = sc_elements(&kernel->space)});
    return SCULL_OK;
}

const scull_kernel_entry sc_cpu_dequantize = {
    .op = "dequantize", .layout = SCULL_LAYOUT_DENSE, .launch = dequantize};
