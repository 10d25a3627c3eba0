/* matmul_thin.c: a block of a product that has one row or one column, or a few rows and a
 * quantized b. Too little of it is used twice to pay for packing. */
#include "devices/cpu/matmul.h"

/* Only the vector is widened beforehand. */
static const float *as_floats(const sc_matmul *m, const char *vector, int64_t depth,
                              char *scratch) {
    if (m->a.dtype == SCULL_F32) return (const float *)vector;
    m->cpu->isa.moves->loads[SC_STORED_BF16](scratch + m->packed_a, vector,
                                             &(sc_patch){1, depth, 0, 1, 0});
    return (const float *)(scratch + m->packed_a);
}

static const float *row_of_a(const sc_matmul *m, const sc_thin_block *at, int64_t row,
                             char *scratch) {
    return as_floats(m, at->a + row * m->a_row_stride * sc_dtype_bytes(m->a.dtype), at->depth,
                     scratch);
}

static void multiply_floats(const sc_matmul *m, const sc_thin_block *at, char *scratch) {
    bool takes_dots = m->thin == m->cpu->isa.thins->dots;
    if (takes_dots && m->columns == 1) {
        m->thin(&(sc_thin){at->rows, at->depth, at->a, as_floats(m, at->b, at->depth, scratch),
                           m->a_row_stride, at->c, m->block_columns, m->a.dtype});
        return;
    }
    sc_thin t = {.count = at->columns,
                 .depth = at->depth,
                 .matrix = at->b,
                 .stride = m->b.strides[m->b.rank - 2 + takes_dots],
                 .result_stride = 1,
                 .dtype = m->b.dtype};
    for (int64_t row = 0; row < at->rows; row++) {
        t.vector = row_of_a(m, at, row, scratch);
        t.result = at->c + at->c_rows[row];
        m->thin(&t);
    }
}

/* Each column of b is a row of blocks. */
static const uint8_t *blocks_of(const sc_matmul *m, const sc_thin_block *at, int64_t column) {
    return (const uint8_t *)at->b + column * m->quantized.stride;
}

/* A thread rounds a once, for all its tasks. */
static void multiply_rounded(const sc_matmul *m, const sc_thin_block *at, int thread) {
    enum { CACHED_COLUMNS = 8 };
    const sc_quantized_dots *kernels = m->cpu->isa.quantized_dots;
    char *scratch = sc_scratch(m->cpu, thread);
    sc_rounded *rounded = (sc_rounded *)(scratch + m->packed_b);
    int64_t pieces = sc_rounded_pieces(m), each = at->rows > 1 ? CACHED_COLUMNS : at->columns;
    bool is_rounded = sc_is_packed(m->cpu, thread, at->matrix);
    for (int64_t row = 0; row < at->rows && !is_rounded; row++)
        kernels->round(rounded + row * pieces, row_of_a(m, at, row, scratch), m->depth,
                       m->quantized.type);
    for (int64_t column = 0; column < at->columns; column += each) {
        sc_patch rows = {sc_min(each, at->columns - column), m->depth, m->quantized.stride, 1, 0};
        for (int64_t row = 0; row < at->rows; row++)
            kernels->dots(at->c + at->c_rows[row] + column, blocks_of(m, at, column),
                          m->quantized.type, rounded + row * pieces, &rows);
    }
}

static void multiply_unpacked(const sc_matmul *m, const sc_thin_block *at, char *scratch) {
    sc_thin t = {.depth = m->depth,
                 .vector = row_of_a(m, at, 0, scratch),
                 .stride = m->depth,
                 .result_stride = 1,
                 .dtype = m->b.dtype};
    for (int64_t column = 0; column < at->columns; column += t.count) {
        t.count = sc_min(SC_UNPACKED_ROWS, at->columns - column);
        t.matrix = sc_unpack_rows(&m->factors, (float *)(scratch + m->packed_b),
                                  blocks_of(m, at, column), &m->quantized, t.count);
        t.result = at->c + at->c_rows[0] + column;
        m->thin(&t);
    }
}

void sc_multiply_thin(const sc_matmul *m, const sc_thin_block *at, int thread) {
    if (m->rounds_a)
        multiply_rounded(m, at, thread);
    else
        (m->quantized.type ? multiply_unpacked : multiply_floats)(m, at,
                                                                  sc_scratch(m->cpu, thread));
}
