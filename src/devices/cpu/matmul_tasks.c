/* matmul_tasks.c: shares a product's blocks among the threads.
 *
 * Blocks are as large as one thread likes them. Among many threads they would be too few to come
 * out even, and each thread would pack a wide panel of b for a few rows. So they are cut into the
 * parts for which the busiest thread should finish first. */
#include "devices/cpu/matmul.h"

/* Costs, in multiply-adds. */
enum {
    PACKING_B = 24, /* this and the next three: for each element */
    READING_B = 1,
    READING_A = 8,
    PACKING_A = 8,
    TASK = 20000,
    BARRIER = 12000 /* for each thread */
};
enum { MOST_ROW_PARTS = 8 };

static int64_t part_count(int64_t dim, int64_t block, int64_t part) {
    return dim / block * sc_ceil_div(block, part) + sc_ceil_div(dim % block, part);
}

static sc_matmul_tasks cut(const sc_matmul *m, int threads, int64_t most_rows,
                           int64_t most_columns) {
    sc_matmul_tasks t = {threads, sc_even_part(m->block_rows, most_rows, SC_TILE_ROWS),
                         .columns = sc_even_part(m->block_columns, most_columns, SC_PANEL)};
    t.row_parts = sc_ceil_div(m->block_rows, t.rows);
    t.column_parts = sc_ceil_div(m->block_columns, t.columns);
    t.across = part_count(m->columns, m->block_columns, t.columns);
    /* Each row group packs all of b, and in return has a share of a and of the result to itself. */
    double worth = (double)m->rows / (double)m->columns + (double)m->rows / (double)m->slice_depth;
    int64_t wanted = sc_min(threads / (m->slices * m->batch * t.column_parts), (int64_t)worth);
    int64_t all = part_count(m->rows, m->block_rows, t.rows);
    t.down = sc_ceil_div(all, m->keeps_b ? sc_max(wanted, 1) : all);
    t.row_groups = sc_ceil_div(all, t.down);
    t.count = m->slices * m->batch * t.row_groups * t.across * t.down;
    return t;
}

/* Of the busiest thread. Its range of tasks packs b once for each column that it meets. */
static double cost_of(const sc_matmul *m, const sc_matmul_tasks *t) {
    int64_t tasks = sc_ceil_div(t->count, t->threads), packs = 0;
    for (int64_t i = 0; i < t->threads && !m->b_is_packed; i++) {
        int64_t first = t->count * i / t->threads, end = t->count * (i + 1) / t->threads;
        if (end > first) packs = sc_max(packs, (end - 1) / t->down - first / t->down + 1);
    }
    int64_t panels = t->columns / SC_PANEL; /* the widest tiles take four, then two, then one */
    int64_t passes = panels / 4 + panels / 2 % 2 + panels % 2;
    int64_t row = t->columns + passes * READING_A + (m->a_form == SC_A_IN_PLACE ? 0 : PACKING_A);
    double step = (double)tasks * (double)(t->rows * row + t->columns * READING_B) +
                  (double)packs * (double)(t->columns * PACKING_B);
    return step * (double)m->slice_depth + (double)tasks * TASK +
           (t->count > 1 ? t->threads * BARRIER : 0);
}

sc_matmul_tasks sc_choose_matmul_tasks(const sc_matmul *m, int threads) {
    sc_matmul_tasks best = cut(m, threads, m->block_rows, m->block_columns);
    if (threads <= SC_FEW_THREADS || m->thin) return best;
    /* An epilogue's sums go down a block's rows in order. */
    int64_t most_row_parts = m->epilogue.program.reduces ? 1 : MOST_ROW_PARTS;
    double least = cost_of(m, &best);
    for (int64_t parts = 1; parts <= most_row_parts; parts++)
        for (int64_t columns = m->block_columns; columns > 0; columns -= SC_PANEL) {
            sc_matmul_tasks t = cut(m, threads, sc_ceil_div(m->block_rows, parts), columns);
            double cost = cost_of(m, &t);
            if (cost < least) best = t, least = cost;
            columns = t.columns;
        }
    return best;
}

sc_matmul_tasks sc_choose_adding_tasks(const sc_matmul *m, int threads) {
    enum { NARROWEST = 4 * SC_PANEL };
    int64_t parts =
        threads > SC_FEW_THREADS ? sc_ceil_div(2 * (int64_t)threads, sc_block_count(m)) : 1;
    if (m->epilogue.program.reduces)
        return cut(m, threads, m->block_rows,
                   sc_max(sc_ceil_div(m->block_columns, parts), NARROWEST));
    return cut(m, threads, sc_ceil_div(m->block_rows, parts), m->block_columns);
}
