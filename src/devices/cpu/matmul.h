/* matmul.h: a matrix product, cut into blocks of the result.
 *
 * With many rows, a thread packs a block of b's columns once and keeps it for the blocks below.
 * With few, it uses each chunk of b as it packs it. A small result with a long sum is also cut
 * along the sum. */
#ifndef SC_MATMUL_H
#define SC_MATMUL_H

#include "devices/cpu/program.h"
#include "devices/cpu/quantized.h"

enum { SC_MOST_BLOCK_ROWS = 144, SC_UNPACKED_ROWS = 4 /* at a time, for a thin product */ };

/* How the tile gets a: where it lies, or from a copy of the chunk at hand. */
typedef enum sc_a_form { SC_A_IN_PLACE, SC_A_BY_ROWS, SC_A_BY_STEPS, SC_A_IN_SLIVERS } sc_a_form;

/* The rows in memory of an operand that is a gradient. Those that are all zeros are passed over. */
typedef struct sc_gradient_rows {
    int64_t count; /* 0 if it is not worth looking */
    int64_t length, stride;
    int operand;
    bool are_steps;        /* of the sum; else they are the result's rows */
    int64_t flags;         /* offset in the workspace of a bool for each: whether it counts */
    bool is_seen_in_tasks; /* which look at their own rows, and so need no flags */
} sc_gradient_rows;

/* How the blocks become tasks. This changes no result, so it follows the threads: for many, each
 * block is cut into parts. Tasks go down a row group, then along its columns, then on to the next
 * row group. A thread so keeps to the rows that it had in the kernel before, which are in its
 * cache.
 */
typedef struct sc_matmul_tasks {
    int threads;                      /* that it was chosen for; 0 before the first launch */
    int64_t rows, columns;            /* of a part */
    int64_t row_parts, column_parts;  /* of a block */
    int64_t down, across, row_groups; /* the first two: a row group's parts */
    int64_t count;
} sc_matmul_tasks;

typedef struct sc_matmul {
    sc_shared shared;
    sc_cpu *cpu;
    sc_epilogue epilogue;
    scull_operand a, b;          /* their leading axes are the batch */
    sc_quantized_rows quantized; /* if it has a type, b describes its values */
    bool rounds_a;               /* to 8 bits, for dot products with those blocks */
    sc_class held;
    sc_factors factors;
    int64_t batch, rows, columns, depth;
    int64_t a_row_stride, a_depth_stride;
    int64_t block_rows, block_columns, slice_depth, chunk;
    int64_t row_blocks, column_blocks, slices;
    sc_matmul_tasks tasks, adding;      /* the second: for the sum of the slices */
    void (*thin)(const sc_thin *given); /* in place of the tile, or NULL */
    bool keeps_b, b_is_packed;          /* the last: in memory already */
    sc_gradient_rows gradient;
    sc_a_form a_form;
    int64_t a_pitch;          /* of the copy: between its rows, steps or slivers */
    int64_t *a_rows, *c_rows; /* [block_rows], like the next */
    int64_t *result_rows;     /* for c_rows, when the tile writes the result itself */
    int32_t *a_steps;
    bool has_second;
    scull_operand second[2]; /* a thin product that the sums go on with */
    sc_factors second_factors;
    int32_t *second_steps;
    int64_t second_rows, packed_second; /* offsets in scratch, like the next */
    int64_t packed_a, packed_b, sums, registers;
} sc_matmul;

static inline int64_t sc_block_count(const sc_matmul *m) {
    return m->batch * m->column_blocks * m->row_blocks;
}

static inline int64_t sc_block_bytes(const sc_matmul *m) {
    return m->block_rows * m->block_columns * sc_class_bytes(m->held);
}

/* Between the panels of b's copy. */
static inline int64_t sc_b_pitch(const sc_matmul *m) {
    return (sc_words(&m->factors, m->keeps_b ? m->slice_depth : m->chunk) | 1) * SC_PANEL;
}

/* Of one row of a, once it is rounded. */
static inline int64_t sc_rounded_pieces(const sc_matmul *m) {
    return sc_ceil_div(m->depth, SC_LARGE_BLOCK);
}

/* matmul_tasks.c */
sc_matmul_tasks sc_choose_matmul_tasks(const sc_matmul *m, int threads);
sc_matmul_tasks sc_choose_adding_tasks(const sc_matmul *m, int threads);

/* matmul_blocks.c */
scull_status sc_prepare_matmul(void *device, const scull_kernel *kernel, void **prepared,
                               int64_t *workspace_bytes);

/* matmul_thin.c. a and b are where the block's parts of them start. */
typedef struct sc_thin_block {
    const char *a, *b;
    int64_t matrix, rows, columns, depth;
    float *c;
    const int64_t *c_rows;
} sc_thin_block;
void sc_multiply_thin(const sc_matmul *m, const sc_thin_block *at, int thread);

#endif
