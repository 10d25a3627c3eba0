/* matmul.c: runs a matrix product's tasks. */
#include "devices/cpu/matmul.h"

typedef struct job {
    const sc_matmul *m;
    const scull_memory *operands;
    char *workspace;
} job;

/* A task's block of the result, and its slice of the sum. A row group's last may have no rows. */
typedef struct block {
    int64_t slice, matrix, column_block, row_block;
    int64_t first_row, first_column, rows, columns; /* of its part of that block */
} block;

static block part_at(const sc_matmul *m, const sc_matmul_tasks *t, int64_t task) {
    int64_t row_group = task / t->down / t->across, across = task / t->down % t->across;
    int64_t down = row_group % t->row_groups * t->down + task % t->down;
    block at = {.slice = row_group / t->row_groups / m->batch,
                .matrix = row_group / t->row_groups % m->batch,
                .column_block = across / t->column_parts,
                .row_block = down / t->row_parts};
    at.first_row = at.row_block * m->block_rows + down % t->row_parts * t->rows;
    at.first_column = at.column_block * m->block_columns + across % t->column_parts * t->columns;
    int64_t end_row = sc_min((at.row_block + 1) * m->block_rows, m->rows);
    int64_t end_column = sc_min((at.column_block + 1) * m->block_columns, m->columns);
    at.rows = sc_min(t->rows, end_row - at.first_row);
    at.columns = sc_min(t->columns, end_column - at.first_column);
    return at;
}

static block block_at(const sc_matmul *m, int64_t task) { return part_at(m, &m->tasks, task); }
static bool is_empty(const block *at) { return at->rows <= 0; }

/* In elements. */
static int64_t matrix_offset(const scull_operand *t, int64_t matrix) {
    int64_t offset = 0;
    for (int32_t axis = t->rank - 3; axis >= 0; matrix /= t->shape[axis--])
        offset += matrix % t->shape[axis] * t->strides[axis];
    return offset;
}

/* ---- b, whose elements are counted alike whether or not they are in blocks ---- */

static const char *b_at(const job *j, int64_t element) {
    return sc_address(j->operands[1]) + element * sc_dtype_bytes(j->m->b.dtype);
}

static const uint8_t *blocks_of(const job *j) { return (uint8_t *)sc_address(j->operands[1]); }

static void pack_b(const job *j, void *panels, int64_t first, const sc_patch *patch) {
    const sc_matmul *m = j->m;
    if (m->quantized.type)
        sc_pack_quantized(&m->factors, panels, blocks_of(j), &m->quantized, first, patch);
    else
        sc_pack_panels(&m->factors, panels, b_at(j, first), m->b.dtype, patch);
}

static void look_at_b(const job *j, sc_ahead *ahead, int64_t first, sc_patch patch) {
    if (j->m->quantized.type)
        sc_look_at_quantized(ahead, blocks_of(j), &j->m->quantized, first, patch);
    else
        sc_look_ahead(ahead, b_at(j, first), sc_dtype_bytes(j->m->b.dtype), patch);
}

/* ---- Tasks ---- */

static sc_result_block result_at(const sc_matmul *m, const block *at, const void *sums) {
    return (sc_result_block){
        .number = at->matrix * m->row_blocks + at->row_block,
        .first_row = at->matrix * m->rows + at->first_row,
        .rows = at->rows,
        .first_column = at->first_column,
        .columns = at->columns,
        .values = sums,
        .pitch = m->block_columns,
        .whole_columns =
            sc_min(m->block_columns, m->columns - at->column_block * m->block_columns)};
}

static void finish_block(const job *j, const sc_result_block *result, int thread) {
    sc_epilogue_run(&j->m->epilogue, result, j->operands,
                    sc_scratch(j->m->cpu, thread) + j->m->registers, j->workspace);
}

static char *partial_sums(const job *j, int64_t slice, const block *at) {
    const sc_matmul *m = j->m;
    int64_t number =
        (at->matrix * m->row_blocks + at->row_block) * m->column_blocks + at->column_block;
    int64_t within =
        at->first_row % m->block_rows * m->block_columns + at->first_column % m->block_columns;
    return j->workspace + m->epilogue.workspace_bytes +
           (slice * sc_block_count(m) + number) * sc_block_bytes(m) +
           within * sc_class_bytes(m->held);
}

/* One chunk of one task's sum: its parts of a and b, each as [depth][rows or columns]. */
typedef struct chunk {
    int64_t first;
    const char *a;
    int64_t b; /* its first element */
    sc_patch a_patch, b_patch;
} chunk;

static chunk chunk_at(const job *j, const block *at, int64_t k) {
    const sc_matmul *m = j->m;
    const int64_t *b_strides = m->b.strides + m->b.rank - 2;
    int64_t first = at->slice * m->slice_depth + k;
    int64_t depth = sc_min(sc_min(m->chunk, m->slice_depth - k), m->depth - first);
    int64_t a_offset = at->first_row * m->a_row_stride + first * m->a_depth_stride;
    int64_t b_offset = at->first_column * b_strides[1] + first * b_strides[0];
    return (chunk){first,
                   sc_address(j->operands[0]) +
                       (matrix_offset(&m->a, at->matrix) + a_offset) * sc_dtype_bytes(m->a.dtype),
                   matrix_offset(&m->b, at->matrix) + b_offset,
                   {depth, at->rows, m->a_depth_stride, m->a_row_stride, m->a_pitch},
                   {depth, at->columns, b_strides[0], b_strides[1], sc_b_pitch(m)}};
}

static bool *flags_of(const job *j) { return (bool *)j->workspace + j->m->gradient.flags; }

/* magnitudes: the bits of a word that are no sign's. */
static bool has_any(const char *x, int64_t bytes, uint64_t magnitudes) {
    enum { RUN = 32 }; /* words that are looked at together, once the first is 0 */
    uint64_t word, all = 0;
    for (int64_t run = 1; bytes >= (int64_t)sizeof word && !(all & magnitudes); run = RUN) {
        run = sc_min(run, bytes / (int64_t)sizeof word);
        for (int64_t i = 0; i < run; i++, bytes -= sizeof word, x += sizeof word) {
            memcpy(&word, x, sizeof word);
            all |= word;
        }
    }
    if (!(all & magnitudes)) memcpy(&all, x, (size_t)bytes);
    return all & magnitudes;
}

static bool row_counts(const job *j, int64_t row) {
    const sc_gradient_rows *rows = &j->m->gradient;
    int64_t size = sc_dtype_bytes((rows->operand ? j->m->b : j->m->a).dtype);
    return has_any(sc_address(j->operands[rows->operand]) + row * rows->stride * size,
                   rows->length * size,
                   size == sizeof(float) ? 0x7fffffff7fffffff : 0x7fff7fff7fff7fff);
}

/* In a task. A row of zeros is read to its end. */
static int64_t flagged_rows(const sc_matmul *m) {
    enum { MOST_ROWS = 64, MOST_ELEMENTS = 1 << 17 };
    return sc_min(sc_ceil_div(MOST_ELEMENTS, m->gradient.length + 1), MOST_ROWS);
}

static void flag_rows(void *user, int64_t task, int thread) {
    (void)thread;
    const job *j = user;
    int64_t each = flagged_rows(j->m), end = sc_min((task + 1) * each, j->m->gradient.count);
    for (int64_t i = task * each; i < end; i++) flags_of(j)[i] = row_counts(j, i);
}

/* Packs a, and b unless `b_buffer` is NULL, for the tile. Returns the depth that is left, in words.
 */
static int64_t pack_chunk(const job *j, chunk s, char *a_buffer, char *b_buffer) {
    const sc_matmul *m = j->m;
    const bool *counts = m->gradient.are_steps ? flags_of(j) + s.first : NULL;
    int64_t depth = s.a_patch.rows, packed = 0;
    for (int64_t k = 0, end = 0; k < depth; k = end) {
        while (end < depth && (!counts || counts[end] == counts[k])) end = counts ? end + 1 : depth;
        if (counts && !counts[k]) continue;
        sc_patch a = s.a_patch, b = s.b_patch;
        const char *from = s.a + k * a.row_stride * sc_dtype_bytes(m->a.dtype);
        a.rows = b.rows = end - k;
        if (b_buffer) pack_b(j, (float *)b_buffer + packed * SC_PANEL, s.b + k * b.row_stride, &b);
        if (m->a_form == SC_A_BY_ROWS) {
            a = sc_flipped_patch(a);
            sc_copy_by_rows(&m->factors, a_buffer, from, &a);
        } else if (m->a_form == SC_A_BY_STEPS) {
            sc_copy_by_steps(&m->factors, (float *)a_buffer + packed * a.pitch, from, &a);
        } else if (m->a_form == SC_A_IN_SLIVERS) {
            m->cpu->isa.moves->pack_slivers((float *)a_buffer + packed * SC_TILE_ROWS,
                                            (const float *)from, &a);
        }
        packed += sc_words(&m->factors, end - k);
    }
    return packed;
}

/* Gives the rows that do not count their zeros, and leaves the others in p. */
static void drop_rows(const job *j, const block *at, sc_product *p,
                      int64_t tables[2][SC_MOST_BLOCK_ROWS]) {
    const bool *counts = flags_of(j) + at->first_row;
    p->rows = 0;
    for (int64_t i = 0; i < at->rows; i++)
        if (j->m->gradient.is_seen_in_tasks ? row_counts(j, at->first_row + i) : counts[i])
            tables[0][p->rows] = p->a_rows[i], tables[1][p->rows++] = p->c_rows[i];
        else
            memset((float *)p->c + p->c_rows[i], 0, (size_t)p->panels * SC_PANEL * sizeof(float));
    p->a_rows = tables[0];
    p->c_rows = tables[1];
}

/* The b that will be kept next is fetched a share at a time, by the tasks of the column before. */
static void look_at_next_column(const job *j, int64_t task, int64_t k, sc_ahead *ahead) {
    const sc_matmul *m = j->m;
    int64_t place = task % m->tasks.down, next = task - place + m->tasks.down;
    if (!place || next == m->tasks.count) return;
    block at = block_at(m, next);
    if (is_empty(&at)) return;
    chunk later = chunk_at(j, &at, k);
    sc_patch p = later.b_patch.column_stride == 1 ? later.b_patch : sc_flipped_patch(later.b_patch);
    int64_t share = sc_ceil_div(p.rows, m->tasks.down - 1),
            first = sc_min((place - 1) * share, p.rows);
    p.rows = sc_min(share, p.rows - first);
    look_at_b(j, ahead, later.b + first * p.row_stride, p);
}

/* What the chunk after this one will read, if the thread goes on to the next task. */
static void look_past(const job *j, int64_t task, block at, int64_t k, bool packs_b,
                      sc_ahead *ahead) {
    const sc_matmul *m = j->m;
    if (!packs_b && m->tasks.across > 1) look_at_next_column(j, task, k, ahead);
    if ((k += m->chunk) >= m->slice_depth) {
        if (task + 1 == m->tasks.count) return;
        at = block_at(m, task + 1), k = 0, packs_b = !m->keeps_b;
        if (is_empty(&at)) return;
    }
    chunk next = chunk_at(j, &at, k);
    if (packs_b) look_at_b(j, ahead, next.b, next.b_patch);
    sc_look_ahead(ahead, next.a, sc_dtype_bytes(m->a.dtype), next.a_patch);
}

static int64_t depth_of(const sc_matmul *m, const block *at) {
    return sc_min(m->slice_depth, m->depth - at->slice * m->slice_depth);
}

static void multiply_thin(const job *j, const block *at, const sc_product *p, int thread) {
    chunk s = chunk_at(j, at, 0);
    const char *b = j->m->quantized.type
                        ? sc_address(j->operands[1]) + at->first_column * j->m->quantized.stride
                        : b_at(j, s.b);
    sc_multiply_thin(j->m,
                     &(sc_thin_block){s.a, b, at->matrix, at->rows, at->columns, depth_of(j->m, at),
                                      p->c, p->c_rows},
                     thread);
}

static int64_t row_offset(const scull_operand *t, int64_t row) {
    int64_t offset = 0;
    int32_t axis = t->rank - 2;
    for (; row >= t->shape[axis]; row /= t->shape[axis--])
        offset += row % t->shape[axis] * t->strides[axis];
    return offset + row * t->strides[axis];
}

/* p: the block's product, which is done. Its c_rows tell which rows are left. */
static void add_second_product(const job *j, const block *at, sc_product p, char *scratch,
                               bool packs) {
    const sc_matmul *m = j->m;
    const sc_factors *f = &m->second_factors;
    const scull_operand *left = m->second, *right = &m->second[1];
    int64_t rows[SC_MOST_BLOCK_ROWS], depth = right->shape[0], size = sc_dtype_bytes(f->dtype);
    int64_t step = left->strides[left->rank - 1];
    const int64_t *all = p.c == scratch + m->sums || m->slices > 1 ? m->c_rows : m->result_rows;
    const char *thin = sc_address(j->operands[2]);
    bool is_copied = f->dtype != SCULL_F32;
    p.depth = sc_words(f, depth);
    for (int64_t i = 0, row = 0; i < p.rows; i++) {
        while (all[row] != p.c_rows[i]) row++;
        rows[i] = row_offset(left, at->matrix * m->rows + at->first_row + row);
        if (!is_copied) continue;
        sc_copy_by_rows(f, (float *)(scratch + m->second_rows) + i * p.depth, thin + rows[i] * size,
                        &(sc_patch){1, depth, 0, step, p.depth});
        rows[i] = i * p.depth;
    }
    p.a = is_copied ? scratch + m->second_rows : thin;
    p.a_rows = rows, p.a_steps = m->second_steps;
    p.b = scratch + m->packed_second, p.b_pitch = (p.depth | 1) * SC_PANEL;
    p.walk = is_copied || step == 1 ? SC_STEPS_IN_RUNS : SC_ANY_STEPS;
    p.ahead = NULL;
    if (packs)
        sc_pack_panels(
            f, scratch + m->packed_second,
            sc_address(j->operands[3]) + at->first_column * right->strides[1] * size, f->dtype,
            &(sc_patch){depth, at->columns, right->strides[0], right->strides[1], p.b_pitch});
    sc_multiply(f, &p);
}

/* p: has its c. pending: the block that the epilogue will then take, or NULL. */
static void multiply_in_tiles(const job *j, int64_t task, int thread, sc_product *p,
                              const sc_result_block *pending) {
    const sc_matmul *m = j->m;
    char *scratch = sc_scratch(m->cpu, thread);
    block at = block_at(m, task);
    int64_t depth = depth_of(m, &at),
            column = (at.slice * m->batch + at.matrix) * m->columns + at.first_column;
    bool packs_b = !m->b_is_packed && (!m->keeps_b || !sc_is_packed(m->cpu, thread, column));
    for (int64_t k = 0; k < depth || !p->continues; k += m->chunk, p->continues = true) {
        chunk now = chunk_at(j, &at, k);
        int64_t kept = m->keeps_b ? sc_words(&m->factors, k) : 0;
        char *packed_b = scratch + m->packed_b + kept * SC_PANEL * sc_class_bytes(m->held);
        p->depth = pack_chunk(j, now, scratch + m->packed_a, packs_b ? packed_b : NULL);
        p->a = m->a_form == SC_A_IN_PLACE ? now.a : scratch + m->packed_a;
        p->b = m->b_is_packed ? b_at(j, now.b) : packed_b;
        p->b_pitch = m->b_is_packed ? m->depth * SC_PANEL : now.b_patch.pitch;
        sc_start_ahead(p->ahead);
        if (!m->b_is_packed) look_past(j, task, at, k, packs_b, p->ahead);
        if (pending && k + m->chunk >= depth)
            sc_epilogue_ahead(&m->epilogue, pending, j->operands, p->ahead);
        sc_multiply(&m->factors, p);
    }
    if (m->has_second && !at.slice) add_second_product(j, &at, *p, scratch, packs_b);
}

static void multiply_block(void *user, int64_t task, int thread) {
    const job *j = user;
    const sc_matmul *m = j->m;
    block at = block_at(m, task);
    if (is_empty(&at)) return;
    void *sums =
        m->slices > 1 ? partial_sums(j, at.slice, &at) : sc_scratch(m->cpu, thread) + m->sums;
    sc_result_block result = result_at(m, &at, sums);
    void *home = m->slices > 1 ? NULL : sc_epilogue_home(&m->epilogue, &result, j->operands);
    bool finishes = m->slices == 1 && !home;
    sc_ahead ahead;
    sc_product p = {.rows = at.rows,
                    .panels = sc_ceil_div(at.columns, SC_PANEL),
                    .a_rows = m->a_rows,
                    .a_steps = m->a_steps,
                    .c = home ? home : sums,
                    .c_rows = home ? m->result_rows : m->c_rows,
                    .walk = m->a_form < SC_A_BY_STEPS ? SC_STEPS_IN_RUNS : SC_ADJACENT_ROWS,
                    .ahead = &ahead};
    int64_t tables[2][SC_MOST_BLOCK_ROWS];
    if (m->gradient.count && !m->gradient.are_steps) drop_rows(j, &at, &p, tables);
    if (m->thin)
        multiply_thin(j, &at, &p, thread);
    else if (p.rows)
        multiply_in_tiles(j, task, thread, &p, finishes ? &result : NULL);
    if (finishes) finish_block(j, &result, thread);
}

static void add_slices(void *user, int64_t task, int thread) {
    const job *j = user;
    const sc_matmul *m = j->m;
    block at = part_at(m, &m->adding, task);
    if (is_empty(&at)) return;
    char *sums = partial_sums(j, 0, &at);
    sc_patch used = {at.rows, sc_round_up(at.columns, SC_PANEL), 0, 0, m->block_columns};
    if (used.columns == used.pitch) used.columns *= used.rows, used.rows = 1;
    for (int64_t slice = 1; slice < m->slices; slice++)
        for (int64_t row = 0; row < used.rows; row++) {
            int64_t offset = row * used.pitch * sc_class_bytes(m->held);
            m->cpu->isa.maps->maps[m->held][SCULL_OP_ADD](sums + offset, sums + offset,
                                                          partial_sums(j, slice, &at) + offset,
                                                          NULL, used.columns);
        }
    sc_result_block result = result_at(m, &at, sums);
    finish_block(j, &result, thread);
}

static job start_job(const scull_launch *launch) {
    sc_matmul *m = launch->prepared;
    int threads = sc_pool_sharers(m->cpu->pool);
    if (m->tasks.threads != threads) {
        m->tasks = sc_choose_matmul_tasks(m, threads);
        m->adding = sc_choose_adding_tasks(m, threads);
    }
    job j = {m, launch->operands, sc_address(launch->workspace)};
    if (!m->gradient.is_seen_in_tasks)
        sc_pool_run(m->cpu->pool, flag_rows, &j, sc_ceil_div(m->gradient.count, flagged_rows(m)));
    return j;
}

static void finish_job(job *j) {
    const sc_matmul *m = j->m;
    if (m->slices > 1) sc_pool_run(m->cpu->pool, add_slices, j, m->adding.count / m->slices);
    sc_epilogue_finish(&m->epilogue, j->operands, j->workspace);
}

static scull_status launch(void *device, const scull_kernel *kernel, void *prepared,
                           const scull_memory *operands, scull_memory workspace) {
    sc_cpu *cpu = device;
    job j = start_job(&(scull_launch){kernel, prepared, operands, workspace});
    cpu->launches++;
    sc_pool_run(cpu->pool, multiply_block, &j, j.m->tasks.count);
    finish_job(&j);
    return SCULL_OK;
}

/* Several products before one barrier. Each thread's range has its usual share of each in turn. */
typedef struct job_list {
    job jobs[SCULL_MAX_LIST];
    int64_t starts[SCULL_MAX_LIST + 1]; /* within a range */
    int64_t threads, range;
} job_list;

static void multiply_listed_block(void *user, int64_t task, int thread) {
    job_list *list = user;
    int64_t owner = task / list->range, place = task % list->range, at = 0;
    while (place >= list->starts[at + 1]) at++;
    int64_t count = list->jobs[at].m->tasks.count;
    task = count * owner / list->threads + place - list->starts[at];
    if (task >= count * (owner + 1) / list->threads) return;
    sc_use_scratch_for(list->jobs->m->cpu, thread, at);
    multiply_block(&list->jobs[at], task, thread);
}

static scull_status launch_list(void *device, int32_t count, const scull_launch *launches) {
    sc_cpu *cpu = device;
    int64_t threads = sc_pool_sharers(cpu->pool);
    if (threads <= SC_FEW_THREADS) {
        for (const scull_launch *l = launches; l < launches + count; l++)
            SC_TRY(launch(device, l->kernel, l->prepared, l->operands, l->workspace));
        return SCULL_OK;
    }
    job_list list = {.threads = threads};
    int64_t tasks = 0;
    for (int32_t i = 0; i < count; i++) {
        list.jobs[i] = start_job(&launches[i]);
        tasks += list.jobs[i].m->tasks.count;
        list.starts[i + 1] = list.range += sc_ceil_div(list.jobs[i].m->tasks.count, threads);
    }
    cpu->launches++;
    if (tasks > count)
        sc_pool_run(cpu->pool, multiply_listed_block, &list, threads * list.range);
    else /* none is worth waking the threads */
        for (int32_t i = 0; i < count; i++, cpu->launches++) multiply_block(&list.jobs[i], 0, 0);
    for (int32_t i = 0; i < count; i++) finish_job(&list.jobs[i]);
    return SCULL_OK;
}

static bool accepts(void *device, const scull_kernel *kernel) {
    (void)device;
    return sc_epilogue_accepts(kernel, kernel->space.rank - 1);
}

static bool accepts_sum(void *device, const scull_kernel *kernel) {
    scull_dtype dtype = kernel->space.dtype;
    return (dtype == SCULL_F32 || dtype == SCULL_BF16) && accepts(device, kernel);
}

static bool accepts_blocks(void *device, const scull_kernel *kernel) {
    return kernel->space.dtype != SCULL_F64 && kernel->operands[1].strides[1] == 1 &&
           (kernel->input_count > 2 ? accepts_sum : accepts)(device, kernel);
}

const scull_kernel_entry sc_cpu_quantized_matmul = {.op = "quantized_matmul",
                                                    .takes_program = true,
                                                    .accepts = accepts_blocks,
                                                    .prepare = sc_prepare_matmul,
                                                    .launch = launch,
                                                    .launch_list = launch_list,
                                                    .release = sc_release_shared};
const scull_kernel_entry sc_cpu_sum_of_matmuls = {.op = "sum_of_matmuls",
                                                  .takes_program = true,
                                                  .accepts = accepts_sum,
                                                  .prepare = sc_prepare_matmul,
                                                  .launch = launch,
                                                  .launch_list = launch_list,
                                                  .release = sc_release_shared};
const scull_kernel_entry sc_cpu_matmul = {.op = "matmul",
                                          .takes_program = true,
                                          .accepts = accepts,
                                          .prepare = sc_prepare_matmul,
                                          .launch = launch,
                                          .launch_list = launch_list,
                                          .release = sc_release_shared};
const scull_kernel_entry sc_cpu_matmul_by_panels = {.op = "matmul_by_panels",
                                                    .layout = SCULL_LAYOUT_DENSE,
                                                    .takes_program = true,
                                                    .accepts = accepts,
                                                    .prepare = sc_prepare_matmul,
                                                    .launch = launch,
                                                    .launch_list = launch_list,
                                                    .release = sc_release_shared};
