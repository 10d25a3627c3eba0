/* epilogue.c: a program on the blocks of a matmul's or a convolution's result. It can reduce over
 * all rows: each block leaves a row of partial results in the workspace. */
#include "devices/cpu/program.h"

enum { LONG_ROW = 192 };

static bool reduces(const scull_kernel *kernel) {
    for (int32_t i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].opcode > SCULL_OP_STORE) return true;
    return false;
}

bool sc_epilogue_accepts(const scull_kernel *kernel, int column_axis) {
    if (!reduces(kernel)) return true;
    for (int32_t axis = 0; axis < kernel->space.rank; axis++)
        if (axis != column_axis && kernel->space.shape[axis] != 1 &&
            !(kernel->reduced_axes >> axis & 1))
            return false;
    return sc_elements(&kernel->space) > 0;
}

static int64_t plain_pitch(const sc_strip_program *p) {
    const sc_step *store = &p->steps[1];
    if (p->step_count != 2 || p->rank != 2 || p->guard >= 0 ||
        p->steps[0].opcode != SCULL_OP_ANCHOR || store->opcode != SCULL_OP_STORE)
        return 0;
    const sc_access *to = &p->accesses[store->operand];
    return to->stored == (int)p->steps[0].held && to->strides[1] == 1 ? to->strides[0] : 0;
}

bool sc_epilogue_init(sc_epilogue *e, sc_region *region, const sc_cpu *cpu,
                      const scull_kernel *kernel, int column_axis, int64_t row_blocks) {
    sc_strip_program *p = &e->program;
    if (!sc_program_axes(p, region, cpu, kernel, column_axis) ||
        !sc_program_steps(p, region, kernel, (1u << (p->rank - 1)) - 1) ||
        !sc_link_program(p, region, true))
        return false;
    e->row_blocks = row_blocks;
    e->streams = sc_streams_of(p);
    e->plain_pitch = plain_pitch(p);
    e->value_bytes = sc_class_bytes(sc_class_of(kernel->space.dtype));
    e->workspace_bytes = sc_place_partials(p, row_blocks * p->shape[p->rank - 1]);
    return true;
}

static void find_start(const sc_strip_program *p, const sc_result_block *block, int64_t *index) {
    index[p->rank - 1] = block->first_column;
    for (int64_t axis = p->rank - 2, rest = block->first_row; axis >= 0; rest /= p->shape[axis--])
        index[axis] = rest % p->shape[axis];
}

void *sc_epilogue_home(const sc_epilogue *e, const sc_result_block *block,
                       const scull_memory *operands) {
    if (!e->plain_pitch || block->columns % SC_PANEL) return NULL;
    return sc_address(operands[e->program.steps[1].operand]) +
           (block->first_row * e->plain_pitch + block->first_column) * e->value_bytes;
}

void sc_epilogue_ahead(const sc_epilogue *e, const sc_result_block *block,
                       const scull_memory *operands, sc_ahead *ahead) {
    const sc_strip_program *p = &e->program;
    int row = p->rank - 2;
    int64_t index[SC_MOST_AXES];
    find_start(p, block, index);
    for (uint32_t left = e->streams; left; left &= left - 1) {
        int operand = __builtin_ctz(left);
        const sc_access *access = &p->accesses[operand];
        sc_look_ahead(ahead,
                      sc_address(operands[operand]) +
                          sc_offset_at(p, index, access->strides) * access->size,
                      access->size,
                      (sc_patch){sc_min(block->rows, p->shape[row] - index[row]), block->columns,
                                 access->strides[row], access->strides[row + 1], 0});
    }
}

void sc_epilogue_run(const sc_epilogue *e, const sc_result_block *block,
                     const scull_memory *operands, char *registers, char *workspace) {
    const sc_strip_program *p = &e->program;
    if (sc_is_guarded(p, operands)) return;
    int row = p->rank - 2, column = row + 1;
    int64_t width = p->reduces && block->whole_columns ? block->whole_columns : block->columns;
    int64_t most_rows = sc_min(SC_STRIP / width, block->rows);
    /* A strip of one row can be used where it lies, with no copy. */
    if (width < p->shape[column] && width >= LONG_ROW) most_rows = 1;

    sc_strips s;
    s.program = p;
    s.operands = operands;
    s.registers = registers;
    s.rows = most_rows;
    s.columns = block->columns;
    s.anchor = block->values;
    s.anchor_pitch = block->pitch;
    s.pile = 0;
    find_start(p, block, s.index);
    sc_start_strips(&s);
    if (p->reduces) sc_clear_sums(&s, most_rows * s.columns);
    for (int64_t done = 0, count; done < block->rows; done += count * s.rows) {
        int64_t left = sc_min(block->rows - done, p->shape[row] - s.index[row]);
        s.rows = sc_min(most_rows, left);
        count = left / s.rows;
        s.anchor = (const char *)block->values + done * block->pitch * e->value_bytes;
        sc_run_strips(&s, row, s.rows, count);
        s.index[row] += s.rows;
        for (int axis = row; axis > 0 && s.index[axis] == p->shape[axis]; axis--)
            s.index[axis] = 0, s.index[axis - 1]++;
    }
    SC_EACH_REDUCTION(p, step) {
        int64_t size = sc_class_bytes(step->held),
                at = block->number * p->shape[column] + block->first_column;
        sc_fold_rows(p, step, registers + step->scratch_offset, most_rows, s.columns);
        memcpy(workspace + step->partials + at * size, registers + step->scratch_offset,
               (size_t)(s.columns * size));
    }
}

void sc_epilogue_finish(const sc_epilogue *e, const scull_memory *operands, char *workspace) {
    const sc_strip_program *p = &e->program;
    int column = p->rank - 1;
    SC_EACH_REDUCTION(p, step) {
        const sc_access *to = &p->accesses[step->operand];
        char *partials = workspace + step->partials;
        sc_patch patch = {1, p->shape[column], 0, to->strides[column], p->shape[column]};
        sc_fold_rows(p, step, partials, e->row_blocks, patch.columns);
        if (p->reduced_axes >> column & 1) {
            sc_fold_columns(p, step, partials, 1, patch.columns);
            patch.columns = patch.pitch = 1;
        }
        p->cpu->isa.moves->stores[to->stored](sc_address(operands[step->operand]), partials,
                                              &patch);
    }
}
