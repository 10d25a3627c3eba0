/* matmul.c: matrix products, cut into blocks of the result.
 *
 * A thread packs a block of b's columns once and keeps it for all the blocks below. It reads a in
 * place where its rows are contiguous. A small result with a long sum is also cut along the sum. */
#include "devices/cpu/program.h"

enum {
    MOST_ROWS = 144,
    MOST_COLUMNS = 128,
    STRETCH = 320,               /* of the sum, between packings of a */
    MOST_KEPT = 160 * 1024,      /* elements of b that a thread keeps packed */
    TASK_WORK = 3 * 1024 * 1024, /* multiply-adds that are worth a task */
    MOST_WANTED_TASKS = 64
};

typedef struct matmul {
    sc_region region;
    sc_cpu *cpu;
    sc_epilogue epilogue;
    scull_operand a, b; /* their leading axes are the batch */
    sc_class held;
    int64_t batch, rows, columns, depth;
    int64_t a_row_stride, a_depth_stride;
    int64_t block_rows, block_columns, slice_depth;
    int64_t row_blocks, column_blocks, slices;
    bool packs_a, keeps_b;
    int64_t stretch;
    int64_t a_rows[MOST_ROWS], c_rows[MOST_ROWS];
    int32_t a_steps[STRETCH];
    int64_t packed_a, packed_b, sums, registers; /* offsets in scratch */
} matmul;

typedef struct job {
    const matmul *m;
    const scull_memory *operands;
    char *workspace;
} job;

/* A block of the result. Those in one column are numbered in a row, to share their b. */
typedef struct block {
    int64_t item, column_block, row_block, rows, columns;
} block;

static int64_t block_count(const matmul *m) { return m->batch * m->column_blocks * m->row_blocks; }

static int64_t block_bytes(const matmul *m) {
    return m->block_rows * m->block_columns * sc_class_bytes(m->held);
}

static block block_at(const matmul *m, int64_t number) {
    block at = {number / m->row_blocks / m->column_blocks,
                number / m->row_blocks % m->column_blocks, number % m->row_blocks, 0, 0};
    at.rows = sc_min(m->block_rows, m->rows - at.row_block * m->block_rows);
    at.columns = sc_min(m->block_columns, m->columns - at.column_block * m->block_columns);
    return at;
}

static const char *matrix_at(const scull_operand *t, scull_memory memory, int64_t item,
                             int64_t offset) {
    for (int32_t axis = t->rank - 3; axis >= 0; item /= t->shape[axis--])
        offset += item % t->shape[axis] * t->strides[axis];
    return sc_address(memory) + offset * sc_dtype_bytes(t->dtype);
}

static void finish_block(const job *j, const block *at, const void *sums, int thread) {
    const matmul *m = j->m;
    sc_result_block result = {.number = at->item * m->row_blocks + at->row_block,
                              .first_row = at->item * m->rows + at->row_block * m->block_rows,
                              .rows = at->rows,
                              .first_column = at->column_block * m->block_columns,
                              .columns = at->columns,
                              .values = sums,
                              .pitch = m->block_columns};
    sc_epilogue_run(&m->epilogue, &result, j->operands, sc_scratch(m->cpu, thread) + m->registers,
                    j->workspace);
}

static char *partial_sums(const job *j, int64_t slice, int64_t number) {
    const matmul *m = j->m;
    return j->workspace + m->epilogue.workspace_bytes +
           (slice * block_count(m) + number) * block_bytes(m);
}

/* One stretch of one task's sum: its parts of a and b, each as [depth][rows or columns]. */
typedef struct stretch {
    const char *a, *b;
    sc_patch a_patch, b_patch;
} stretch;

static stretch stretch_at(const job *j, int64_t task, int64_t k) {
    const matmul *m = j->m;
    const int64_t *b_strides = m->b.strides + m->b.rank - 2;
    block at = block_at(m, task % block_count(m));
    int64_t first = task / block_count(m) * m->slice_depth + k;
    int64_t depth = sc_min(sc_min(m->stretch, m->slice_depth - k), m->depth - first);
    int64_t a_offset = at.row_block * m->block_rows * m->a_row_stride + first * m->a_depth_stride;
    int64_t b_offset = at.column_block * m->block_columns * b_strides[1] + first * b_strides[0];
    return (stretch){
        matrix_at(&m->a, j->operands[0], at.item, a_offset),
        matrix_at(&m->b, j->operands[1], at.item, b_offset),
        {depth, at.rows, m->a_depth_stride, m->a_row_stride, (m->stretch | 1) * SC_PANEL},
        {depth, at.columns, b_strides[0], b_strides[1],
         ((m->keeps_b ? m->slice_depth : m->stretch) | 1) * SC_PANEL}};
}

static void multiply_block(void *user, int64_t task, int thread) {
    const job *j = user;
    const matmul *m = j->m;
    char *scratch = sc_scratch(m->cpu, thread);
    int64_t slice = task / block_count(m), number = task % block_count(m);
    int64_t depth = sc_min(m->slice_depth, m->depth - slice * m->slice_depth);
    block at = block_at(m, number);

    bool packs_b = !m->keeps_b || !sc_is_packed(m->cpu, thread, task / m->row_blocks);
    sc_product p = {.rows = at.rows,
                    .panels = sc_ceil_div(at.columns, SC_PANEL),
                    .a_rows = m->a_rows,
                    .a_steps = m->a_steps,
                    .c = m->slices > 1 ? partial_sums(j, slice, number) : scratch + m->sums,
                    .c_rows = m->c_rows};
    for (int64_t k = 0; k < depth || !p.continues; k += m->stretch, p.continues = true) {
        stretch now = stretch_at(j, task, k);
        char *packed_b =
            scratch + m->packed_b + (m->keeps_b ? k * SC_PANEL * sc_class_bytes(m->held) : 0);
        if (packs_b) m->cpu->isa.moves->pack(packed_b, now.b, m->b.dtype, &now.b_patch);
        if (m->packs_a)
            m->cpu->isa.moves->pack(scratch + m->packed_a, now.a, m->a.dtype, &now.a_patch);
        p.depth = now.a_patch.rows;
        p.a = m->packs_a ? scratch + m->packed_a : now.a;
        p.b = packed_b;
        p.b_pitch = now.b_patch.pitch;
        m->cpu->isa.tiles->multiply[m->held](&p);
    }
    if (m->slices == 1) finish_block(j, &at, p.c, thread);
}

static void add_slices(void *user, int64_t number, int thread) {
    const job *j = user;
    const matmul *m = j->m;
    block at = block_at(m, number);
    char *sums = partial_sums(j, 0, number);
    sc_patch used = {at.rows, sc_round_up(at.columns, SC_PANEL), 0, 0, m->block_columns};
    if (used.columns == used.pitch) used.columns *= used.rows, used.rows = 1;
    for (int64_t slice = 1; slice < m->slices; slice++)
        for (int64_t row = 0; row < used.rows; row++) {
            int64_t offset = row * used.pitch * sc_class_bytes(m->held);
            m->cpu->isa.maps->maps[m->held][SCULL_OP_ADD](sums + offset, sums + offset,
                                                          partial_sums(j, slice, number) + offset,
                                                          NULL, used.columns);
        }
    finish_block(j, &at, sums, thread);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    (void)device, (void)kernel;
    const matmul *m = prepared;
    job j = {m, operands, sc_address(workspace)};
    m->cpu->launches++;
    sc_pool_run(m->cpu->pool, multiply_block, &j, m->slices * block_count(m));
    if (m->slices > 1) sc_pool_run(m->cpu->pool, add_slices, &j, block_count(m));
    sc_epilogue_finish(&m->epilogue, operands, j.workspace);
    return SCULL_OK;
}

/* Leading axes that share one b, and carry on a's rows, become more rows. */
static void read_operands(matmul *m, const scull_kernel *kernel) {
    m->a = kernel->operands[0];
    m->b = kernel->operands[1];
    int32_t last = m->a.rank - 1;
    m->held = sc_class_of(m->a.dtype);
    m->rows = m->a.shape[last - 1];
    m->depth = m->a.shape[last];
    m->columns = m->b.shape[last];
    m->a_row_stride = m->a.strides[last - 1];
    m->a_depth_stride = m->a.strides[last];
    for (int32_t axis = last - 2; axis >= 0; axis--) {
        if (m->a.shape[axis] == 1) continue;
        if (m->b.strides[axis] || (m->rows > 1 && m->a.strides[axis] != m->rows * m->a_row_stride))
            break;
        if (m->rows == 1) m->a_row_stride = m->a.strides[axis];
        m->rows *= m->a.shape[axis];
        m->a.shape[axis] = m->b.shape[axis] = 1;
    }
    m->batch = sc_extent_product(&m->a, 0, last - 1);
}

static void cut(matmul *m, int64_t most_rows, int64_t most_columns) {
    m->block_rows = sc_even_part(m->rows, most_rows, SC_TILE_ROWS);
    m->block_columns = sc_even_part(m->columns, most_columns, SC_PANEL);
    m->row_blocks = sc_ceil_div(m->rows, m->block_rows);
    m->column_blocks = sc_ceil_div(m->columns, m->block_columns);
}

static void choose_blocks(matmul *m) {
    static const int64_t sizes[][2] = {
        {MOST_ROWS, MOST_COLUMNS}, {MOST_ROWS, 64}, {72, 64}, {72, 32}, {36, 32}};
    int64_t depth = sc_max(m->depth, 1);
    /* Each element of b costs about what 8 rows do, to fetch and pack. */
    double work = (double)m->batch * (double)(m->rows + 8) * (double)m->columns * (double)depth;
    int64_t wanted = work > (double)MOST_WANTED_TASKS * TASK_WORK ? MOST_WANTED_TASKS
                                                                  : (int64_t)(work / TASK_WORK) + 1;
    m->slices = 1;
    for (int i = 0; i < SC_COUNT(sizes); i++) {
        cut(m, sizes[i][0], sizes[i][1]);
        /* Slices cost a pass over the result each, so they must be long. */
        m->slices = sc_max(sc_min(wanted / block_count(m), depth / 1024), 1);
        if (2 * block_count(m) * m->slices > wanted) break;
    }
    m->slice_depth = sc_ceil_div(depth, m->slices);
    m->slices = sc_ceil_div(depth, m->slice_depth);
    m->stretch = sc_even_part(m->slice_depth, STRETCH, 8);
    m->keeps_b = m->row_blocks > 1 && m->slice_depth * m->block_columns <= MOST_KEPT;
    m->packs_a = !sc_is_native(m->a.dtype) || (m->a_depth_stride != 1 && m->depth > 1);
}

static void fill_tables(matmul *m) {
    for (int64_t i = 0; i < m->block_rows; i++) {
        m->a_rows[i] = m->packs_a ? i / SC_PANEL * (m->stretch | 1) * SC_PANEL + i % SC_PANEL
                                  : i * m->a_row_stride;
        m->c_rows[i] = i * m->block_columns;
    }
    for (int32_t k = 0; k < STRETCH; k++) m->a_steps[k] = m->packs_a ? k * SC_PANEL : k;
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    matmul *m = sc_new_prepared(device, sizeof *m);
    if (!m) return SCULL_ERR_MEMORY;
    m->cpu = device;
    read_operands(m, kernel);
    choose_blocks(m);
    fill_tables(m);
    if (!sc_epilogue_init(&m->epilogue, &m->region, m->cpu, kernel, kernel->space.rank - 1,
                          m->batch * m->row_blocks))
        return sc_hand_over(device, SCULL_ERR_MEMORY, m, prepared);
    int64_t used = 0, size = sc_class_bytes(m->held);
    m->registers = sc_take_scratch(&used, m->epilogue.program.scratch_bytes);
    m->sums = sc_take_scratch(&used, block_bytes(m));
    m->packed_a = sc_take_scratch(
        &used, m->packs_a ? sc_round_up(m->block_rows, SC_PANEL) * (m->stretch | 1) * size : 0);
    m->packed_b = sc_take_scratch(
        &used, m->block_columns * ((m->keeps_b ? m->slice_depth : m->stretch) | 1) * size);
    *workspace_bytes = m->epilogue.workspace_bytes +
                       (m->slices > 1 ? m->slices * block_count(m) * block_bytes(m) : 0);
    return sc_hand_over(device, sc_reserve_scratch(m->cpu, used), m, prepared);
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return sc_epilogue_accepts(kernel, kernel->space.rank - 1);
}

const scull_kernel_entry sc_cpu_matmul = {.op = "matmul",
                                          .takes_program = true,
                                          .accepts = accepts,
                                          .prepare = prepare,
                                          .launch = launch,
                                          .release = sc_release_prepared};
