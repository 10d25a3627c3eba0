/* strip.c: runs a program's steps on one strip. */
#include "base/random.h"
#include "devices/cpu/program.h"

#include <math.h>

bool sc_is_guarded(const sc_strip_program *program, const scull_memory *operands) {
    return program->guard >= 0 && *sc_address(operands[program->guard]);
}

static inline int64_t offset_of(const sc_strips *s, const sc_access *access) {
    return sc_offset_at(s->program, s->index, access->strides);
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
    cpu->isa.moves->loads[held == SC_BOOL ? SC_F32 : held](out, value,
                                                           &(sc_patch){1, count, 0, 0, count});
}

static void write_indexes(const sc_strips *s, const sc_step *step, int64_t *out) {
    sc_patch p = patch_of(s, step->counter);
    int64_t first = offset_of(s, &s->program->accesses[step->counter]);
    for (int64_t row = 0; row < p.rows; row++, first += p.row_stride)
        for (int64_t i = 0; i < p.columns; i++) *out++ = first + i * p.column_stride;
}

static void mark_labels(const sc_strips *s, const sc_step *step, int32_t *out) {
    const int64_t *labels = (const int64_t *)address_of(s, step->operand);
    sc_patch p = patch_of(s, step->counter);
    int64_t first = offset_of(s, &s->program->accesses[step->counter]),
            label_stride = patch_of(s, step->operand).row_stride;
    memset(out, 0, (size_t)(p.rows * p.columns) * sizeof *out);
    for (int64_t row = 0; row < p.rows; row++, first += p.row_stride) {
        uint64_t column = (uint64_t)labels[row * label_stride] - (uint64_t)first;
        if (column < (uint64_t)p.columns) out[row * p.columns + (int64_t)column] = 1;
    }
}

/* Where the counter does not run along the row. x: as for `draw`. */
static void draw_one_by_one(const sc_step *step, const sc_random_key *key, uint64_t first,
                            const sc_patch *p, const float *x, float *out) {
    uint16_t bits = 0;
    for (int64_t i = 0; i < p->columns; i++) {
        if (!i || p->column_stride)
            bits = sc_random_bits(key->seed, first + (uint64_t)(i * p->column_stride), key->step,
                                  key->stream);
        out[i] = !x                             ? (float)bits * 0x1p-16f
                 : bits >= step->drop.threshold ? x[i] * step->drop.factor
                                                : 0;
    }
}

/* Random numbers, or with an input, its dropout. */
static void draw(const sc_strips *s, const sc_step *step, float *out) {
    const uint64_t *seed = s->values[step->args[0]], *when = s->values[step->args[1]],
                   *start = s->values[step->args[2]];
    const float *x = step->opcode == SC_DROP ? s->values[step->args[3]] : NULL;
    const sc_randoms *randoms = s->program->cpu->isa.randoms;
    sc_random_key key = {*seed, (uint32_t)*when, (uint32_t)step->constant.i64};
    uint64_t first = *start + (uint64_t)offset_of(s, &s->program->accesses[step->counter]);
    sc_patch p = patch_of(s, step->counter);
    if (is_contiguous(&p)) p = (sc_patch){1, p.rows * p.columns, 0, 1, 0};
    for (int64_t at = 0; at < p.rows * p.columns; at += p.columns, first += (uint64_t)p.row_stride)
        if (p.column_stride != 1)
            draw_one_by_one(step, &key, first, &p, x ? x + at : NULL, out + at);
        else if (x)
            randoms->drop[step->stored](out + at, x + at, step->drop, &key, first, p.columns);
        else
            randoms->draw(out + at, &key, first, p.columns);
}

/* Gives where the values are: in `buffer`, or in memory. */
static const void *fetch(const sc_strips *s, const sc_step *step, void *buffer) {
    const sc_cpu *cpu = s->program->cpu;
    if (step->opcode == SCULL_OP_LOAD) {
        int stored = s->program->accesses[step->operand].stored;
        sc_patch patch = patch_of(s, step->operand);
        const char *memory = address_of(s, step->operand);
        if (step->may_point && (step->stored || stored < SC_BOOL) && is_contiguous(&patch))
            return memory;
        (step->stored ? cpu->isa.moves->load_halves : cpu->isa.moves->loads[stored])(buffer, memory,
                                                                                     &patch);
    } else if (step->opcode == SCULL_OP_ANCHOR) {
        sc_patch patch = {s->rows, s->columns, s->anchor_pitch, 1, s->columns};
        if (is_contiguous(&patch)) return s->anchor;
        cpu->isa.moves->loads[step->held](buffer, s->anchor, &patch);
    } else if (step->opcode == SCULL_OP_CONSTANT) {
        repeat(cpu, step->held, buffer, &step->constant, s->rows * s->columns);
    } else if (step->opcode == SCULL_OP_INDEX) {
        write_indexes(s, step, buffer);
    } else if (step->opcode == SC_ONE_HOT) {
        mark_labels(s, step, buffer);
    } else {
        draw(s, step, buffer);
    }
    return buffer;
}

/* Where a step puts its values. */
static inline void *destination(const sc_strips *s, const sc_step *step) {
    if (step->opcode >= SCULL_OP_STORE_SUM && step->opcode <= SCULL_OP_STORE_MIN)
        return sc_sums(s, step);
    if (step->operand >= 0 && (step->map || step->opcode == SC_DROP)) {
        sc_patch patch = patch_of(s, step->operand);
        if (is_contiguous(&patch)) return address_of(s, step->operand);
    }
    return s->registers + step->scratch_offset;
}

static sc_map *combiner(const sc_strip_program *program, const sc_step *step) {
    static const int opcodes[] = {SCULL_OP_ADD, SCULL_OP_MAXIMUM, SCULL_OP_MINIMUM};
    return program->cpu->isa.maps->maps[step->held][opcodes[step->opcode - SCULL_OP_STORE_SUM]];
}

static void *values_past(const sc_strips *s, int step, int64_t done) {
    return (char *)s->values[step] + done * (s->program->steps[step].stored ? 2 : 4);
}

/* Runs a map or a reduction, whose destination is set, past the `done` elements that a chain took.
 */
static void map(const sc_strips *s, int self, int64_t done) {
    const sc_step *step = &s->program->steps[self];
    void *out = values_past(s, self, done);
    const void *in[3];
    int64_t count = s->rows * s->columns - done;
    for (int i = 0; i < 3; i++)
        in[i] = step->args[i] < 0 ? NULL : values_past(s, step->args[i], done);
    if (step->map)
        step->map(out, in[0], in[1], in[2], count);
    else if (in[1])
        s->program->cpu->isa.maps->maps[SC_F32][SC_MULTIPLY_ADD](out, in[0], in[1], out, count);
    else
        combiner(s->program, step)(out, out, in[0], NULL, count);
}

static void run_chain(sc_strips *s, int first) {
    const sc_strip_program *p = s->program;
    const sc_step *head = &p->steps[first];
    int64_t count = s->rows * s->columns;
    int64_t done = p->cpu->isa.chains->run(p->links + head->chain.first_link,
                                           head->chain.link_count, s->values, count);
    for (int i = first; done < count && i < head->chain.end; i++) map(s, i, done);
}

static void store(const sc_strips *s, const sc_step *step) {
    char *memory = address_of(s, step->operand);
    sc_patch patch = patch_of(s, step->operand);
    const void *x = s->values[step->args[0]];
    const sc_moves *moves = s->program->cpu->isa.moves;
    if (memory == x) return;
    (s->program->steps[step->args[0]].stored
         ? moves->store_halves
         : moves->stores[s->program->accesses[step->operand].stored])(memory, x, &patch);
}

static bool is_map(const sc_strip_program *p, int step) {
    return p->steps[step].opcode != SCULL_OP_STORE &&
           (p->steps[step].map || step >= p->first_store);
}

/* A chain's head runs all of it. Each map has its destination. */
static inline void run_step(sc_strips *s, int i) {
    const sc_step *step = &s->program->steps[i];
    if (step->chain.end)
        run_chain(s, i);
    else if (step->opcode == SCULL_OP_STORE)
        store(s, step);
    else if (is_map(s->program, i))
        map(s, i, 0);
    else
        s->values[i] = fetch(s, step, destination(s, step));
}

static int step_after(const sc_strip_program *p, int step) {
    return p->steps[step].chain.end ? p->steps[step].chain.end : step + 1;
}

static void run_steps(sc_strips *s, int first, int end) {
    const sc_strip_program *p = s->program;
    for (int i = first; i < end; i++)
        if (is_map(p, i)) s->values[i] = destination(s, &p->steps[i]);
    for (int i = first; i < end; i = step_after(p, i)) run_step(s, i);
}

void sc_start_strips(sc_strips *s) { run_steps(s, 0, s->program->first_varying); }

void sc_run_strip(sc_strips *s) { run_steps(s, s->program->first_varying, s->program->step_count); }

/* Whether the strip that has just run had this step's values outside the registers. */
static bool is_in_memory(const sc_strips *s, int i) {
    const sc_step *step = &s->program->steps[i];
    return i < s->program->first_store && s->values[i] != s->registers + step->scratch_offset;
}

/* The first strip shows which values are used where they lie. For the others, those only move on.
 */
void sc_run_strips(sc_strips *s, int axis, int64_t apart, int64_t count) {
    const sc_strip_program *p = s->program;
    sc_run_strip(s);
    if (count == 1) return;
    int64_t leaps[SC_MOST_STEPS], anchor_leap = 0; /* in bytes */
    int moving[SC_MOST_STEPS], working[SC_MOST_STEPS], moving_count = 0, working_count = 0;
    for (int i = p->first_varying, next = i; i < p->step_count; i++) {
        const sc_step *step = &p->steps[i];
        bool is_idle = is_in_memory(s, i) && !step->map && step->opcode != SC_DROP;
        if (step->opcode == SCULL_OP_STORE)
            is_idle = s->values[step->args[0]] == address_of(s, step->operand);
        if (step->opcode == SCULL_OP_ANCHOR)
            anchor_leap = apart * s->anchor_pitch * sc_class_bytes(step->held);
        if (is_in_memory(s, i)) {
            const sc_access *access =
                step->opcode == SCULL_OP_ANCHOR ? NULL : &p->accesses[step->operand];
            leaps[moving_count] =
                access ? apart * access->strides[axis] * access->size : anchor_leap;
            moving[moving_count++] = i;
        }
        if (i == next && !is_idle) working[working_count++] = i;
        if (i == next) next = step_after(p, i);
    }
    while (--count) {
        s->index[axis] += apart;
        if (anchor_leap) s->anchor = (const char *)s->anchor + anchor_leap;
        for (int i = 0; i < moving_count; i++)
            s->values[moving[i]] = (const char *)s->values[moving[i]] + leaps[i];
        for (int i = 0; i < working_count; i++) run_step(s, working[i]);
    }
}

/* True if the strip is one chain from memory to memory. Then it sets where each value is. */
static bool find_leaps(sc_strips *s, int axis, int64_t apart, int64_t *leaps) {
    const sc_strip_program *p = s->program;
    int chain_end = 0;
    memset(leaps, 0, (size_t)p->step_count * sizeof *leaps);
    for (int i = p->first_varying; i < p->step_count; i++) {
        const sc_step *step = &p->steps[i];
        if (step->chain.end && !chain_end) chain_end = step->chain.end;
        if (i < chain_end) {
            s->values[i] = destination(s, step);
        } else if (step->opcode == SCULL_OP_LOAD && step->held == SC_F32 && step->may_point) {
            s->values[i] = address_of(s, step->operand);
        } else if (step->opcode != SCULL_OP_STORE ||
                   s->values[step->args[0]] != address_of(s, step->operand)) {
            return false;
        }
        if (step->operand < 0 || step->opcode == SCULL_OP_STORE_SUM) continue;
        sc_patch patch = patch_of(s, step->operand);
        const sc_access *access = &p->accesses[step->operand];
        bool is_as_held =
            access->stored == SC_F32 || step->stored || step->opcode == SCULL_OP_STORE;
        if (!is_as_held || !is_contiguous(&patch)) return false;
        leaps[i] = apart * access->strides[axis] * access->size;
    }
    return chain_end && s->rows * s->columns % SC_LARGEST_CHUNK == 0;
}

void sc_run_ways(sc_strips *s, int axis, int64_t apart) {
    const sc_strip_program *p = s->program;
    int64_t leaps[SC_MOST_STEPS];
    if (find_leaps(s, axis, apart, leaps)) {
        p->cpu->isa.chains->run_ways(p->links, p->link_count, s->values, leaps,
                                     s->rows * s->columns);
        return;
    }
    for (int way = 0; way < SC_WAYS; way++, s->index[axis] += apart) sc_run_strip(s);
    s->index[axis] -= SC_WAYS * apart;
}

static int64_t lowest_integer(int stored) {
    return stored == SC_STORED_U8 ? 0 : stored == SC_STORED_I32 ? INT32_MIN : INT64_MIN;
}

void sc_clear_sums(sc_strips *s, int64_t count) {
    const sc_strip_program *p = s->program;
    SC_EACH_REDUCTION(p, step) {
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
        repeat(p->cpu, step->held, sc_sums(s, step), &start.constant, count);
    }
}

void sc_fold_rows(const sc_strip_program *program, const sc_step *step, void *values, int64_t rows,
                  int64_t columns) {
    sc_map *combine = combiner(program, step);
    for (int64_t pairs; (pairs = rows / 2); rows -= pairs)
        combine(values, values,
                (char *)values + (rows - pairs) * columns * sc_class_bytes(step->held), NULL,
                pairs * columns);
}

void sc_fold_columns(const sc_strip_program *program, const sc_step *step, void *values,
                     int64_t rows, int64_t columns) {
    program->cpu->isa.maps->folds[step->held][step->opcode - SCULL_OP_STORE_SUM](values, rows,
                                                                                 columns);
}
