/* strip.c: runs a program's steps on one strip. */
#include "base/random.h"
#include "devices/cpu/program.h"

#include <math.h>

bool sc_is_guarded(const sc_program *program, const scull_memory *operands) {
    return program->guard >= 0 && *sc_address(operands[program->guard]);
}

static inline int64_t offset_of(const sc_strips *s, const sc_access *access) {
    int64_t offset = 0;
    for (int axis = 0; axis < s->program->rank; axis++)
        offset += s->index[axis] * access->strides[axis];
    return offset;
}

static inline char *address_of(const sc_strips *s, int operand) {
    const sc_access *access = &s->program->accesses[operand];
    return (char *)s->operands[operand].buffer + s->operands[operand].offset +
           offset_of(s, access) * access->size;
}

static inline sc_patch patch_of(const sc_strips *s, int operand) {
    const int64_t *strides = s->program->accesses[operand].strides + s->program->rank - 2;
    return (sc_patch){s->rows, s->columns, strides[0], strides[1], s->columns};
}

static inline bool is_contiguous(const sc_patch *p) {
    return (p->columns == 1 || p->column_stride == 1) &&
           (p->rows == 1 || p->row_stride == p->columns);
}

static void repeat(const sc_cpu *cpu, sc_class held, void *out, const void *value, int64_t count) {
    cpu->moves->loads[held == SC_BOOL ? SC_F32 : held](out, value,
                                                       &(sc_patch){1, count, 0, 0, count});
}

static void write_indexes(const sc_strips *s, const sc_step *step, int64_t *out) {
    sc_patch p = patch_of(s, step->operand);
    int64_t first = offset_of(s, &s->program->accesses[step->operand]);
    for (int64_t row = 0; row < p.rows; row++, first += p.row_stride)
        for (int64_t i = 0; i < p.columns; i++) *out++ = first + i * p.column_stride;
}

static void draw(const sc_strips *s, const sc_step *step, float *out) {
    uint64_t key[3]; /* the seed, the step and the start */
    for (int i = 0; i < 3; i++) key[i] = *(const uint64_t *)s->values[step->args[i]];
    uint64_t first = key[2] + (uint64_t)offset_of(s, &s->program->accesses[step->operand]);
    uint32_t stream = (uint32_t)step->constant.i64;
    sc_patch p = patch_of(s, step->operand);
    if (is_contiguous(&p)) p = (sc_patch){1, p.rows * p.columns, 0, 1, 0};
    for (int64_t row = 0; row < p.rows; row++, out += p.columns, first += (uint64_t)p.row_stride) {
        if (p.column_stride == 1) {
            s->program->cpu->maps->random(out, key[0], (uint32_t)key[1], stream, first, p.columns);
            continue;
        }
        for (int64_t i = 0; i < p.columns; i++) {
            uint64_t at = first + (uint64_t)(i * p.column_stride);
            out[i] = i && !p.column_stride
                         ? out[0]
                         : (float)sc_random_bits(key[0], at, (uint32_t)key[1], stream) * 0x1p-16f;
        }
    }
}

/* Gives where the values are: in `room`, or in memory. */
static const void *fetch(const sc_strips *s, const sc_step *step, void *room) {
    const sc_cpu *cpu = s->program->cpu;
    if (step->opcode == SCULL_OP_LOAD) {
        int stored = s->program->accesses[step->operand].stored;
        sc_patch patch = patch_of(s, step->operand);
        const char *memory = address_of(s, step->operand);
        if (step->may_point && stored < SC_BOOL && is_contiguous(&patch)) return memory;
        cpu->moves->loads[stored](room, memory, &patch);
    } else if (step->opcode == SCULL_OP_ANCHOR) {
        sc_patch patch = {s->rows, s->columns, s->anchor_pitch, 1, s->columns};
        if (is_contiguous(&patch)) return s->anchor;
        cpu->moves->loads[step->held](room, s->anchor, &patch);
    } else if (step->opcode == SCULL_OP_CONSTANT) {
        repeat(cpu, step->held, room, &step->constant, s->rows * s->columns);
    } else if (step->opcode == SCULL_OP_INDEX) {
        write_indexes(s, step, room);
    } else {
        draw(s, step, room);
    }
    return room;
}

static void compute(sc_strips *s, int first, int end) {
    int64_t count = s->rows * s->columns;
    for (int i = first; i < end; i++) {
        const sc_step *step = &s->program->steps[i];
        void *out = s->registers + step->room;
        if (!step->map) {
            s->values[i] = fetch(s, step, out);
            continue;
        }
        if (step->operand >= 0) {
            sc_patch patch = patch_of(s, step->operand);
            if (is_contiguous(&patch)) out = address_of(s, step->operand);
        }
        const int *args = step->args;
        step->map(out, s->values[args[0]], args[1] < 0 ? NULL : s->values[args[1]],
                  args[2] < 0 ? NULL : s->values[args[2]], count);
        s->values[i] = out;
    }
}

void sc_start_strips(sc_strips *s) { compute(s, 0, s->program->first_varying); }

static sc_map *combiner(const sc_program *program, const sc_step *step) {
    static const int opcodes[] = {SCULL_OP_ADD, SCULL_OP_MAXIMUM, SCULL_OP_MINIMUM};
    return program->cpu->maps->maps[step->held][opcodes[step->opcode - SCULL_OP_STORE_SUM]];
}

void sc_run_strip(sc_strips *s) {
    const sc_program *p = s->program;
    compute(s, p->first_varying, p->first_store);
    for (const sc_step *step = p->steps + p->first_store; step < p->steps + p->step_count; step++) {
        const void *x = s->values[step->args[0]];
        void *sums = s->registers + step->room;
        if (step->opcode == SCULL_OP_STORE) {
            char *memory = address_of(s, step->operand);
            sc_patch patch = patch_of(s, step->operand);
            if (memory != x)
                p->cpu->moves->stores[p->accesses[step->operand].stored](memory, x, &patch);
        } else if (step->args[1] >= 0) {
            p->cpu->maps->maps[SC_F32][SC_MULTIPLY_ADD](sums, x, s->values[step->args[1]], sums,
                                                        s->rows * s->columns);
        } else {
            combiner(p, step)(sums, sums, x, NULL, s->rows * s->columns);
        }
    }
}

static int64_t lowest_integer(int stored) {
    return stored == SC_STORED_U8 ? 0 : stored == SC_STORED_I32 ? INT32_MIN : INT64_MIN;
}

void sc_clear_sums(sc_strips *s, int64_t count) {
    const sc_program *p = s->program;
    for (const sc_step *step = p->steps + p->first_store; step < p->steps + p->step_count; step++) {
        if (step->opcode == SCULL_OP_STORE) continue;
        sc_step start = {0};
        bool is_min = step->opcode == SCULL_OP_STORE_MIN;
        int64_t lowest = lowest_integer(p->accesses[step->operand].stored);
        if (step->opcode == SCULL_OP_STORE_SUM)
            start.constant.i64 = 0;
        else if (step->held == SC_F32)
            start.constant.f32 = is_min ? INFINITY : -INFINITY;
        else if (step->held == SC_F64)
            start.constant.f64 = is_min ? INFINITY : -INFINITY;
        else if (step->held == SC_I64)
            start.constant.i64 = is_min ? ~lowest : lowest;
        else
            start.constant.truth = is_min;
        if (is_min && !lowest) start.constant.i64 = UINT8_MAX;
        repeat(p->cpu, step->held, s->registers + step->room, &start.constant, count);
    }
}

void sc_fold_rows(const sc_program *program, const sc_step *step, void *values, int64_t rows,
                  int64_t columns) {
    sc_map *combine = combiner(program, step);
    for (int64_t pairs; (pairs = rows / 2); rows -= pairs)
        combine(values, values,
                (char *)values + (rows - pairs) * columns * sc_class_bytes(step->held), NULL,
                pairs * columns);
}

void sc_fold_columns(const sc_program *program, const sc_step *step, void *values, int64_t rows,
                     int64_t columns) {
    program->cpu->maps->folds[step->held][step->opcode - SCULL_OP_STORE_SUM](values, rows, columns);
}
