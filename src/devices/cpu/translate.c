/* translate.c: from a kernel's description to the steps that strips run. Nothing here depends on
 * the instruction set or the number of threads. */
#include "devices/cpu/program.h"

#include <math.h>

enum { NONE = -1 };

typedef struct translator {
    sc_strip_program *p;
    sc_step steps[SC_MOST_STEPS];
    int count;
    bool is_rounded[SC_MOST_STEPS]; /* bf16 holds each of its values */
} translator;

static bool is_store(const sc_step *s) {
    return s->opcode >= SCULL_OP_STORE && s->opcode <= SCULL_OP_STORE_MIN;
}

static int add_step(translator *t, sc_step step) {
    t->steps[t->count] = step;
    return t->count++;
}

static int add_map(translator *t, int opcode, sc_map *map, sc_class held, int a, int b, int c) {
    return add_step(t, (sc_step){.opcode = opcode,
                                 .map = map,
                                 .held = held,
                                 .args = {a, b, c, NONE},
                                 .operand = NONE,
                                 .counter = NONE});
}

/* A conversion to the same class is a step with no map: it only stops a product from fusing. */
static int add_cast(translator *t, int x, scull_dtype to) {
    sc_map *const(*casts)[SC_STORED_COUNT] = t->p->cpu->isa.maps->casts;
    sc_class held = sc_class_of(to);
    x = add_map(t, SCULL_OP_CAST, casts[t->steps[x].held][held], held, x, NONE, NONE);
    if (sc_stored_as(to) < SC_CLASS_COUNT) return x;
    return add_map(t, to == SCULL_BF16 ? SC_ROUND : SCULL_OP_CAST, casts[held][sc_stored_as(to)],
                   held, x, NONE, NONE);
}

static bool is_zero(const sc_step *s) { return s->opcode == SCULL_OP_CONSTANT && !s->constant.i64; }

/* Dropout is "constant <= random ? x * constant : 0". Gives NONE for any other choice. */
static int add_drop(translator *t, const int args[3]) {
    const sc_step *test = &t->steps[args[0]], *kept = &t->steps[args[1]];
    if (test->opcode != SCULL_OP_LESS_EQUAL || kept->held != SC_F32 || !is_zero(&t->steps[args[2]]))
        return NONE;
    const sc_step *least = &t->steps[test->args[0]];
    sc_step drop = t->steps[test->args[1]];
    float threshold = least->constant.f32 * 0x1p16f;
    if (drop.opcode != SCULL_OP_RANDOM || least->opcode != SCULL_OP_CONSTANT ||
        !(threshold >= 0 && threshold <= UINT16_MAX))
        return NONE;
    const sc_step *factor = kept->opcode == SCULL_OP_MUL ? &t->steps[kept->args[1]] : NULL;
    bool scales = factor && factor->opcode == SCULL_OP_CONSTANT && isfinite(factor->constant.f32);
    drop.opcode = SC_DROP;
    drop.args[3] = scales ? kept->args[0] : args[1];
    drop.drop = (sc_drop){(uint16_t)ceilf(threshold), scales ? factor->constant.f32 : 1};
    return add_step(t, drop);
}

/* A label against the classes' numbers: "index along the row == one number for the row". */
static int add_one_hot(translator *t, const int args[3]) {
    const sc_step *index = &t->steps[args[0]], *label = &t->steps[args[1]];
    int last = t->p->rank - 1;
    if (index->opcode != SCULL_OP_INDEX || label->opcode != SCULL_OP_LOAD ||
        t->p->accesses[index->counter].strides[last] != 1 ||
        t->p->accesses[label->operand].stored != SC_I64 ||
        t->p->accesses[label->operand].strides[last])
        return NONE;
    return add_step(t, (sc_step){.opcode = SC_ONE_HOT,
                                 .held = SC_BOOL,
                                 .args = {NONE, NONE, NONE, NONE},
                                 .operand = label->operand,
                                 .counter = index->counter});
}

static int add_arithmetic(translator *t, int opcode, sc_class held, const int args[3]) {
    int whole = opcode == SCULL_OP_SELECT  ? add_drop(t, args)
                : opcode == SCULL_OP_EQUAL ? add_one_hot(t, args)
                                           : NONE;
    if (whole != NONE) return whole;
    const sc_step *a = &t->steps[args[0]], *b = args[1] == NONE ? a : &t->steps[args[1]];
    int first = args[0], second = args[1], third = args[2];
    if (held == SC_F32 && (opcode == SCULL_OP_ADD || opcode == SCULL_OP_SUB) &&
        (a->opcode == SCULL_OP_MUL || b->opcode == SCULL_OP_MUL)) {
        const sc_step *product = a->opcode == SCULL_OP_MUL ? a : b;
        opcode = opcode == SCULL_OP_ADD ? SC_MULTIPLY_ADD
                 : product == a         ? SC_MULTIPLY_SUBTRACT
                                        : SC_SUBTRACT_PRODUCT;
        first = product->args[0], second = product->args[1], third = args[product == a];
    } else if (held == SC_F32 && opcode == SCULL_OP_SELECT && is_zero(&t->steps[third]) &&
               a->opcode == SCULL_OP_LESS && t->steps[a->args[0]].held == SC_F32) {
        opcode = SC_IF_LESS;
        first = a->args[0], second = a->args[1], third = args[1];
    }
    return add_map(t, opcode, t->p->cpu->isa.maps->maps[b->held][opcode], held, first, second,
                   third);
}

static int translate(translator *t, const scull_instruction *in, const int *results) {
    sc_step s = {.opcode = (int)in->opcode,
                 .held = sc_class_of(in->dtype),
                 .args[3] = NONE,
                 .operand = in->operand,
                 .counter = NONE};
    for (int i = 0; i < 3; i++) s.args[i] = in->args[i] == NONE ? NONE : results[in->args[i]];
    if (s.opcode == SCULL_OP_CAST) return add_cast(t, s.args[0], in->dtype);
    if (s.opcode > SCULL_OP_CAST && s.opcode <= SCULL_OP_SELECT)
        return add_arithmetic(t, s.opcode, s.held, s.args);
    if (s.opcode == SCULL_OP_INDEX || s.opcode == SCULL_OP_RANDOM)
        s.counter = s.operand, s.operand = NONE;
    if (s.opcode != SCULL_OP_CONSTANT || s.held == SC_I64)
        s.constant.i64 = in->integer;
    else if (s.held == SC_F64)
        s.constant.f64 = in->real;
    else if (s.held == SC_F32)
        s.constant.f32 = (float)in->real;
    else
        s.constant.truth = in->integer != 0;
    return add_step(t, s);
}

static int past_idle_casts(const translator *t, int x) {
    while (x != NONE && t->steps[x].opcode == SCULL_OP_CAST && !t->steps[x].map)
        x = t->steps[x].args[0];
    return x;
}

static bool is_uniform(const sc_strip_program *p, int operand, uint32_t axes) {
    for (int axis = 0; axis < p->rank; axis++)
        if (axes >> axis & 1 && p->accesses[operand].strides[axis]) return false;
    return true;
}

/* If every store is "flag ? what is there : x", the flag is tested once instead. */
static void find_guard(translator *t) {
    int flag = NONE;
    for (sc_step *s = t->steps; s < t->steps + t->count; s++) {
        if (!is_store(s)) continue;
        const sc_step *choice = &t->steps[s->args[0]];
        if (s->opcode != SCULL_OP_STORE || choice->opcode != SCULL_OP_SELECT) return;
        const sc_step *test = &t->steps[choice->args[0]], *old = &t->steps[choice->args[1]];
        if (test->opcode != SCULL_OP_LOAD || !is_uniform(t->p, test->operand, ~0u) ||
            old->opcode != SCULL_OP_LOAD || old->operand != s->operand ||
            (flag != NONE && flag != test->operand))
            return;
        flag = test->operand;
    }
    t->p->guard = flag;
    for (sc_step *s = t->steps; s < t->steps + t->count; s++)
        if (is_store(s)) s->args[0] = t->steps[s->args[0]].args[2];
}

static bool has_rows_of_bf16(const sc_strip_program *p, const sc_step *s) {
    const sc_access *access = &p->accesses[s->operand];
    return access->stored == SC_STORED_BF16 && access->strides[p->rank - 1] == 1;
}

static void simplify_stores(translator *t) {
    for (sc_step *s = t->steps; s < t->steps + t->count; s++) {
        if (!is_store(s)) continue;
        const sc_step *x = &t->steps[s->args[0]];
        int stored = t->p->accesses[s->operand].stored;
        bool is_linked = has_rows_of_bf16(t->p, s) && x->opcode == SC_ROUND &&
                         t->steps[x->args[0]].opcode != SC_DROP;
        if (s->opcode == SCULL_OP_STORE && stored >= SC_CLASS_COUNT && !is_linked &&
            x->map == t->p->cpu->isa.maps->casts[s->held][stored])
            s->args[0] = x->args[0]; /* the store rounds anyway */
        if (s->opcode == SCULL_OP_STORE_SUM && x->opcode == SCULL_OP_MUL && s->held == SC_F32)
            s->args[0] = x->args[0], s->args[1] = x->args[1];
    }
}

static bool stays_rounded(const translator *t, const sc_step *s) {
    const bool *rounded = t->is_rounded;
    switch (s->opcode) {
    case SCULL_OP_LOAD: return t->p->accesses[s->operand].stored == SC_STORED_BF16;
    case SCULL_OP_CONSTANT: return s->held == SC_F32 && !(sc_f32_bits(s->constant.f32) << 16);
    case SCULL_OP_NEG:
    case SCULL_OP_ABS: return rounded[s->args[0]];
    case SCULL_OP_MAXIMUM:
    case SCULL_OP_MINIMUM: return rounded[s->args[0]] && rounded[s->args[1]];
    case SCULL_OP_SELECT: return rounded[s->args[1]] && rounded[s->args[2]];
    case SC_IF_LESS: return rounded[s->args[2]];
    default: return s->opcode == SC_ROUND;
    }
}

static void skip_idle_roundings(translator *t) {
    for (int i = 0; i < t->count; i++) {
        sc_step *s = &t->steps[i];
        for (int j = 0; j < 4; j++) s->args[j] = past_idle_casts(t, s->args[j]);
        if (s->opcode == SC_ROUND && t->is_rounded[s->args[0]])
            s->opcode = SCULL_OP_CAST, s->map = NULL;
        t->is_rounded[i] = stays_rounded(t, s);
    }
}

static int add_conversion(translator *t, int opcode, int x) {
    int step = add_map(t, opcode, t->p->cpu->isa.maps->maps[SC_F32][opcode], SC_F32, x, NONE, NONE);
    if (opcode != SC_ROUND) t->steps[opcode == SC_WIDEN ? x : step].stored = SC_STORED_BF16;
    return step;
}

/* Makes the conversions of bf16 memory steps of their own, which chains then take in. Dropout by
 * itself needs none. */
static void split_conversions(translator *t) {
    translator old = *t;
    int place[SC_MOST_STEPS], narrowed[SC_MOST_STEPS];
    bool is_stored[SC_MOST_STEPS] = {0}, is_dropped[SC_MOST_STEPS] = {0};
    for (const sc_step *s = old.steps; s < old.steps + old.count; s++) {
        if (s->opcode == SCULL_OP_STORE && has_rows_of_bf16(t->p, s))
            is_stored[s->args[0]] = old.steps[s->args[0]].opcode != SC_DROP;
        if (s->opcode == SC_DROP) is_dropped[s->args[3]] = true;
    }
    t->count = 0;
    for (int i = 0; i < old.count; i++) {
        sc_step s = old.steps[i];
        for (int j = 0; j < 4; j++)
            if (s.args[j] != NONE) s.args[j] = place[s.args[j]];
        if (s.opcode == SCULL_OP_STORE && has_rows_of_bf16(t->p, &s) &&
            is_stored[old.steps[i].args[0]])
            s.args[0] = narrowed[old.steps[i].args[0]];
        place[i] = add_step(t, s);
        if (s.opcode == SCULL_OP_LOAD && has_rows_of_bf16(t->p, &s) && !is_dropped[i])
            place[i] = add_conversion(t, SC_WIDEN, place[i]);
        if (!is_stored[i]) continue;
        narrowed[i] = add_conversion(
            t, SC_NARROW, old.is_rounded[i] ? place[i] : add_conversion(t, SC_ROUND, place[i]));
    }
}

enum { FIXED, FETCHES, MAPS, REDUCTIONS, STORES };

/* Keeps the steps that the stores need, in those phases, which leaves the maps in long runs. */
static void order_steps(translator *t, uint32_t varying_axes) {
    sc_strip_program *p = t->p;
    bool needed[SC_MOST_STEPS] = {0};
    int phase[SC_MOST_STEPS], place[SC_MOST_STEPS];
    for (int i = t->count - 1; i >= 0; i--) {
        needed[i] = needed[i] || is_store(&t->steps[i]);
        for (int j = 0; j < 4 && needed[i]; j++)
            if (t->steps[i].args[j] != NONE) needed[t->steps[i].args[j]] = true;
    }
    for (int i = 0; i < t->count; i++) {
        const sc_step *s = &t->steps[i];
        bool varies = s->opcode == SCULL_OP_ANCHOR ||
                      (s->operand != NONE && !is_uniform(p, s->operand, varying_axes)) ||
                      (s->counter != NONE && !is_uniform(p, s->counter, varying_axes));
        for (int j = 0; j < 4; j++) varies = varies || (s->args[j] != NONE && phase[s->args[j]]);
        phase[i] = is_store(s) ? (s->opcode == SCULL_OP_STORE ? STORES : REDUCTIONS)
                   : !varies   ? FIXED
                   : s->map || s->opcode == SC_DROP ? MAPS
                                                    : FETCHES;
    }
    for (int now = FIXED; now <= STORES; now++) {
        if (now == FETCHES) p->first_varying = p->step_count;
        if (now == REDUCTIONS) p->first_store = p->step_count;
        for (int i = 0; i < t->count; i++) {
            if (!needed[i] || phase[i] != now) continue;
            sc_step *s = &p->steps[place[i] = p->step_count++];
            *s = t->steps[i];
            for (int j = 0; j < 4; j++)
                if (s->args[j] != NONE) s->args[j] = place[s->args[j]];
        }
    }
}

/* Loads point into memory, and results go straight to memory, unless a value that is still needed
 * would be overwritten. */
static void avoid_copies(sc_strip_program *p, const int *last_use) {
    for (int i = 0; i < p->first_store; i++)
        p->steps[i].may_point = p->steps[i].opcode == SCULL_OP_LOAD;
    for (const sc_step *store = p->steps + p->first_store; store < p->steps + p->step_count;
         store++) {
        if (store->opcode != SCULL_OP_STORE) continue;
        int value = store->args[0];
        bool is_free = (p->accesses[store->operand].stored < SC_BOOL || p->steps[value].stored) &&
                       value >= p->first_varying &&
                       (p->steps[value].map || p->steps[value].opcode == SC_DROP) &&
                       p->steps[value].operand == NONE;
        for (int i = 0; i < p->first_store; i++) {
            if (p->steps[i].opcode != SCULL_OP_LOAD || p->steps[i].operand != store->operand)
                continue;
            if (last_use[i] >= p->first_store) p->steps[i].may_point = false;
            if (i > value || (last_use[i] > value && p->steps[i].may_point)) is_free = false;
        }
        if (is_free) p->steps[value].operand = store->operand;
    }
}

/* Dropout by itself on contiguous 16-bit values needs no f32 copies of them. */
static void drop_without_widening(sc_strip_program *p) {
    sc_step *load = p->steps + p->first_varying, *drop = load + 1, *store = load + 2;
    if (p->step_count - p->first_varying != 3 || load->opcode != SCULL_OP_LOAD ||
        drop->opcode != SC_DROP || drop->args[3] != p->first_varying ||
        store->opcode != SCULL_OP_STORE || p->shape[p->rank - 2] != 1)
        return;
    const sc_access *from = &p->accesses[load->operand], *to = &p->accesses[store->operand];
    int last = p->rank - 1;
    if (from->stored != to->stored || from->size != 2 || from->strides[last] != 1 ||
        to->strides[last] != 1 || p->accesses[drop->counter].strides[last] != 1)
        return;
    load->stored = drop->stored = from->stored;
    drop->operand = store->operand;
}

static void give_registers(sc_strip_program *p, const int *last_use) {
    int64_t free_offsets[2][SC_MOST_STEPS]; /* by width */
    int free_count[2] = {0};
    for (int i = 0; i < p->step_count; i++) {
        sc_step *s = &p->steps[i];
        if (s->opcode == SCULL_OP_STORE) continue;
        int is_wide = sc_class_bytes(s->held) == 8;
        if (!is_store(s) && free_count[is_wide]) {
            s->scratch_offset = free_offsets[is_wide][--free_count[is_wide]];
        } else { /* the extra line keeps registers from aliasing at 4 KiB */
            s->scratch_offset = p->scratch_bytes;
            p->scratch_bytes +=
                (is_store(s) ? p->piles : 1) * SC_STRIP * sc_class_bytes(s->held) + SC_ALIGNMENT;
        }
        for (int x = p->first_varying; x < i && i < p->first_store; x++) {
            is_wide = sc_class_bytes(p->steps[x].held) == 8;
            /* A chain would overwrite 16-bit values that it has yet to read. */
            if (last_use[x] == i && !p->steps[x].stored)
                free_offsets[is_wide][free_count[is_wide]++] = p->steps[x].scratch_offset;
        }
        p->reduces = p->reduces || is_store(s);
    }
}

bool sc_program_steps(sc_strip_program *p, sc_region *region, const scull_kernel *kernel,
                      uint32_t varying_axes) {
    translator t = {.p = p};
    int results[SCULL_MAX_INSTRUCTIONS] = {0}, last_use[SC_MOST_STEPS] = {0};
    for (int32_t i = 0; i < kernel->instruction_count; i++)
        results[i] = translate(&t, &kernel->instructions[i], results);
    skip_idle_roundings(&t);
    find_guard(&t);
    simplify_stores(&t);
    split_conversions(&t);
    p->steps = sc_region_alloc(region, (size_t)t.count, sizeof *p->steps);
    if (!p->steps) return false;
    order_steps(&t, varying_axes);
    for (int i = 0; i < p->step_count; i++)
        for (int j = 0; j < 4; j++)
            if (p->steps[i].args[j] != NONE) last_use[p->steps[i].args[j]] = i;

    avoid_copies(p, last_use);
    drop_without_widening(p);
    give_registers(p, last_use);
    return true;
}

int64_t sc_place_partials(sc_strip_program *p, int64_t count) {
    int64_t bytes = 0;
    for (sc_step *step = p->steps + p->first_store; step < p->steps + p->step_count; step++) {
        if (step->opcode == SCULL_OP_STORE) continue;
        step->partials = bytes;
        bytes += sc_round_up(count * sc_class_bytes(step->held), SC_ALIGNMENT);
    }
    return bytes;
}

uint32_t sc_streams_of(const sc_strip_program *p) {
    uint32_t operands = 0;
    for (const sc_step *step = p->steps + p->first_varying; step < p->steps + p->step_count; step++)
        if (step->opcode == SCULL_OP_LOAD || step->opcode == SCULL_OP_STORE)
            operands |= 1u << step->operand;
    return operands;
}
