/* matmul_blocks.c: chooses how a product is cut, and where its copies go. */
#include "devices/cpu/matmul.h"

enum {
    CHUNK = 320,                 /* of the sum, between packings of a */
    MOST_KEPT = 256 * 1024,      /* elements of b that a thread keeps packed */
    TASK_WORK = 3 * 1024 * 1024, /* multiply-adds that are worth a task */
    MOST_WANTED_TASKS = 64,
    MOST_HALVED = 1 << 15, /* elements of a result */
    MOST_ROUNDED_ROWS = 8, /* beyond which unpacking b for the tile is faster than dot products */
    PACKING_ROWS = 8,      /* packing an element of b costs what this many rows do */
    INSTRUCTION_DEPTH = 6  /* and an instruction of the epilogue, this much of the sum */
};

/* b becomes the matrix that its blocks hold, with a's leading axes. */
static void read_blocks(sc_matmul *m, const scull_kernel *kernel) {
    const scull_operand *blocks = &kernel->operands[1];
    int32_t last = m->a.rank - 1;
    bool is_transposed = kernel->ints[SCULL_QUANTIZED_IS_TRANSPOSED];
    int64_t length = is_transposed ? m->a.shape[last] : kernel->space.shape[last];
    m->quantized = (sc_quantized_rows){(sc_quantized_type)kernel->ints[SCULL_QUANTIZED_TYPE],
                                       length, blocks->strides[0]};
    m->b = m->a;
    memset(m->b.strides, 0, sizeof m->b.strides);
    m->b.shape[last - 1] = m->a.shape[last];
    m->b.shape[last] = kernel->space.shape[last];
    m->b.strides[last - is_transposed] = 1;
    m->b.strides[last - !is_transposed] = length;
}

/* Leading axes that share one b, and carry on a's rows, become more rows. */
static void read_operands(sc_matmul *m, const scull_kernel *kernel) {
    m->a = kernel->operands[0];
    m->b = kernel->operands[1];
    if (m->b.dtype == SCULL_U8) read_blocks(m, kernel);
    m->has_second = kernel->input_count > 2;
    if (m->has_second) memcpy(m->second, &kernel->operands[2], sizeof m->second);
    m->b_is_packed = m->b.rank > m->a.rank;
    if (m->b_is_packed) /* these strides are right at the start of each panel */
        m->b = (scull_operand){.dtype = SCULL_F32,
                               .rank = 2,
                               .shape = {m->b.shape[1], kernel->space.shape[1]},
                               .strides = {SC_PANEL, m->b.shape[1]}};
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
    m->batch = sc_dim_product(&m->a, 0, last - 1);
    m->factors = sc_factors_of(m->cpu, m->a.dtype,
                               sc_has_unit_stride(m->a_row_stride, m->a_depth_stride) &&
                                   sc_has_unit_stride(m->b.strides[last - 1], m->b.strides[last]));
}

static void cut(sc_matmul *m, int64_t most_rows, int64_t most_columns) {
    m->block_rows = sc_even_part(m->rows, most_rows, SC_TILE_ROWS);
    m->block_columns = sc_even_part(m->columns, most_columns, SC_PANEL);
    m->row_blocks = sc_ceil_div(m->rows, m->block_rows);
    m->column_blocks = sc_ceil_div(m->columns, m->block_columns);
}

/* Blocks in the order of preference: where b is used as it is packed, and where it is kept. */
enum { TALL = SC_MOST_BLOCK_ROWS, CHOICES = 5 };
static const int64_t few_rows[CHOICES][2] = {
    {TALL, 128}, {TALL, 64}, {TALL, 32}, {72, 32}, {36, 32}};
static const int64_t many_rows[CHOICES][2] = {{24, 256}, {48, 128}, {48, 64}, {48, 32}, {36, 32}};

static void choose_blocks(sc_matmul *m, int64_t instructions) {
    int64_t depth = sc_max(m->depth, 1);
    double work = (double)m->batch * (double)(m->rows + PACKING_ROWS) * (double)m->columns *
                  (double)(depth + INSTRUCTION_DEPTH * instructions);
    int64_t wanted = work > (double)MOST_WANTED_TASKS * TASK_WORK ? MOST_WANTED_TASKS
                                                                  : (int64_t)(work / TASK_WORK) + 1;
    if (wanted == 1 && 4 * work > TASK_WORK) wanted = 2;
    /* Pairs of bf16 take half the room, and cost more to pack beside their products. So b is kept
     * even if the blocks must be narrower for it. */
    bool is_bf16 = m->a.dtype == SCULL_BF16;
    int64_t most_kept = MOST_KEPT * (is_bf16 ? 2 : 1);
    bool narrows = is_bf16 && m->rows > TALL && depth * many_rows[0][1] > most_kept &&
                   depth * many_rows[1][1] <= most_kept;
    for (int i = narrows; i < CHOICES; i++) {
        const int64_t *size = m->rows > TALL ? many_rows[i] : few_rows[i];
        /* Rows of a that lie side by side are best read several cache lines at a time. */
        cut(m, m->a_row_stride == 1 ? sc_max(size[0], 48) : size[0], size[1]);
        /* Slices cost a pass over the result each, so they must be long. Where a is transposed, as
         * in a weight's gradient, they also spare each thread some packing. */
        int64_t shortest = m->a_row_stride == 1 ? 384 : 1024;
        m->slices = sc_max(sc_min(wanted / sc_block_count(m), depth / shortest), 1);
        /* A small gradient is summed by halves, so that two threads each read their own samples. */
        if (m->a_row_stride == 1 && depth >= 2 * shortest && m->rows * m->columns <= MOST_HALVED)
            m->slices = sc_max(m->slices, 2);
        if (m->quantized.type && m->rows <= MOST_ROUNDED_ROWS) m->slices = 1; /* whole rows */
        m->slice_depth = sc_ceil_div(depth, m->slices);
        m->keeps_b = m->row_blocks > 1 && m->slice_depth * m->block_columns <= most_kept;
        if (!m->keeps_b) cut(m, few_rows[i][0], few_rows[i][1]);
        if (sc_block_count(m) * m->slices >= sc_max(sc_min(wanted, 2), wanted / 4)) break;
    }
    m->slices = sc_ceil_div(depth, m->slice_depth);
    int64_t per_word = 1 + m->factors.in_pairs;
    m->chunk = sc_even_part(m->slice_depth, CHUNK * per_word, SC_RUN * per_word);
}

static void choose_thin(sc_matmul *m, const scull_kernel *kernel) {
    const sc_thins *thins = m->cpu->isa.thins;
    const int64_t *b_strides = m->b.strides + m->b.rank - 2;
    if (m->a.dtype == SCULL_BF16 && m->b.dtype == SCULL_F32) return; /* only packing rounds it */
    if (m->b_is_packed || m->has_second || (m->a.dtype != SCULL_F32 && m->a.dtype != SCULL_BF16) ||
        (m->a_depth_stride != 1 && m->depth != 1))
        return;
    if (m->quantized.type) {
        m->rounds_a = kernel->ints[SCULL_QUANTIZED_MAY_ROUND] && b_strides[0] == 1 &&
                      m->rows <= MOST_ROUNDED_ROWS;
        if (m->rounds_a || (m->rows == 1 && b_strides[0] == 1)) m->thin = thins->dots;
    } else if ((m->rows == 1 || m->columns == 1) && b_strides[0] == 1)
        m->thin = thins->dots;
    else if ((m->rows == 1 || m->depth == 1) && b_strides[1] == 1)
        m->thin = thins->weighted_rows;
}

/* Gives the elements of room that a's copy needs. */
static int64_t choose_a_form(sc_matmul *m) {
    bool has_whole_rows = m->a_depth_stride == 1 || m->depth <= 1;
    int64_t row_stride = 1, step = 1, groups = 0, words = sc_words(&m->factors, m->chunk);
    if (has_whole_rows && sc_is_native(m->a.dtype)) {
        m->a_form = SC_A_IN_PLACE;
        row_stride = m->a_row_stride;
    } else if (m->a_row_stride != 1) {
        m->a_form = SC_A_BY_ROWS;
        row_stride = m->a_pitch = (sc_ceil_div(words, SC_PANEL) | 1) * SC_PANEL;
        groups = m->block_rows;
    } else if (m->a.dtype != SCULL_F32) {
        m->a_form = SC_A_BY_STEPS;
        step = m->a_pitch = (sc_ceil_div(m->block_rows, SC_PANEL) | 1) * SC_PANEL;
        groups = words;
    } else {
        m->a_form = SC_A_IN_SLIVERS;
        step = SC_TILE_ROWS;
        m->a_pitch = m->chunk * SC_TILE_ROWS + SC_PANEL;
        groups = m->block_rows / SC_TILE_ROWS;
    }
    for (int64_t i = 0; i < m->block_rows; i++) {
        m->a_rows[i] = m->a_form == SC_A_IN_SLIVERS
                           ? i / SC_TILE_ROWS * m->a_pitch + i % SC_TILE_ROWS
                           : i * row_stride;
        m->c_rows[i] = i * m->block_columns;
    }
    m->a_steps = sc_even_steps(&m->shared.region, words, step);
    return groups * m->a_pitch;
}

static sc_gradient_rows gradient_rows(const sc_matmul *m, int64_t which) {
    const int64_t *b_strides = m->b.strides + m->b.rank - 2;
    if (m->held != SC_F32 || m->batch != 1 || m->thin || sc_min(m->rows, m->columns) < 64 ||
        (double)m->rows * (double)m->columns * (double)m->depth < 8.0 * TASK_WORK)
        return (sc_gradient_rows){0};
    bool is_by_steps = m->a_form >= SC_A_BY_STEPS;
    if (which == SCULL_GRADIENT_IN_A && !is_by_steps && m->a_depth_stride == 1)
        return (sc_gradient_rows){m->rows, m->depth, m->a_row_stride,
                                  .is_seen_in_tasks = m->slices == 1};
    if (which == SCULL_GRADIENT_IN_A && is_by_steps)
        return (sc_gradient_rows){m->depth, m->rows, m->a_depth_stride, .are_steps = true};
    if (which == SCULL_GRADIENT_IN_B && is_by_steps && b_strides[1] == 1)
        return (sc_gradient_rows){m->depth, m->columns, b_strides[0], 1, .are_steps = true};
    return (sc_gradient_rows){0};
}

static bool prepare_second_product(sc_matmul *m, int64_t *scratch_used) {
    const scull_operand *left = m->second, *right = &m->second[1];
    int64_t step = left->strides[left->rank - 1], size = sizeof(float);
    m->second_factors = sc_factors_of(
        m->cpu, left->dtype, step == 1 && sc_has_unit_stride(right->strides[0], right->strides[1]));
    int64_t words = sc_words(&m->second_factors, right->shape[0]);
    bool is_copied = left->dtype != SCULL_F32;
    m->second_rows = sc_take_scratch(scratch_used, is_copied ? m->block_rows * words * size : 0);
    m->packed_second = sc_take_scratch(scratch_used, m->block_columns * (words | 1) * size);
    m->second_steps = sc_even_steps(&m->shared.region, words, is_copied ? 1 : step);
    return m->second_steps != NULL;
}

static scull_status prepare(void *device, const scull_kernel *kernel, void **prepared,
                            int64_t *workspace_bytes) {
    sc_matmul *m = sc_new_prepared(device, sizeof *m);
    if (!m) return SCULL_ERR_MEMORY;
    m->cpu = device;
    read_operands(m, kernel);
    choose_blocks(m, kernel->instruction_count);
    choose_thin(m, kernel);
    m->a_rows = sc_region_alloc(&m->shared.region, 3 * (size_t)m->block_rows, sizeof *m->a_rows);
    if (!m->a_rows) return sc_hand_over(device, SCULL_ERR_MEMORY, m, prepared);
    m->c_rows = m->a_rows + m->block_rows;
    m->result_rows = m->c_rows + m->block_rows;
    int64_t a_elements = choose_a_form(m);
    if (!m->a_steps || !sc_epilogue_init(&m->epilogue, &m->shared.region, m->cpu, kernel,
                                         kernel->space.rank - 1, m->batch * m->row_blocks))
        return sc_hand_over(device, SCULL_ERR_MEMORY, m, prepared);
    for (int64_t i = 0; i < m->block_rows; i++) m->result_rows[i] = i * m->epilogue.plain_pitch;

    int64_t used = 0, size = sc_class_bytes(m->held);
    m->registers = sc_take_scratch(&used, m->epilogue.program.scratch_bytes);
    m->sums = sc_take_scratch(&used, sc_block_bytes(m));
    if (m->thin && m->a.dtype != SCULL_F32) a_elements = m->slice_depth; /* the widened vector */
    m->packed_a = sc_take_scratch(&used, a_elements * size);
    int64_t b_bytes = m->block_columns / SC_PANEL * sc_b_pitch(m) * size;
    if (m->thin && m->quantized.type) /* in its place, the rounded a or some unpacked rows */
        b_bytes = m->rounds_a ? m->rows * sc_rounded_pieces(m) * (int64_t)sizeof(sc_rounded)
                              : 2 * m->depth * size * SC_UNPACKED_ROWS;
    m->packed_b = sc_take_scratch(&used, b_bytes);
    if (m->has_second && !prepare_second_product(m, &used))
        return sc_hand_over(device, SCULL_ERR_MEMORY, m, prepared);
    m->gradient = gradient_rows(m, kernel->ints[0]);
    m->gradient.flags = m->epilogue.workspace_bytes +
                        (m->slices > 1 ? m->slices * sc_block_count(m) * sc_block_bytes(m) : 0);
    *workspace_bytes = m->gradient.flags + m->gradient.count;
    return sc_hand_over(device, sc_reserve_scratch(m->cpu, used), m, prepared);
}

scull_status sc_prepare_matmul(void *device, const scull_kernel *kernel, void **prepared,
                               int64_t *workspace_bytes) {
    return sc_prepare_shared(device, kernel, prepare, prepared, workspace_bytes);
}
