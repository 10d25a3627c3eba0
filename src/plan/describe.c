/* describe.c: writes each group as a kernel. It goes from the last to the first, so it knows which
 * values are still needed: the others are not stored, and give their memory to new ones. */
#include "base/random.h"
#include "plan/planner.h"

enum { NONE = -1, RECENT_ARRAYS = 1021 };

/* Where an operand's memory comes from. */
typedef struct source {
    const sc_node *base; /* NULL for an operand that is only strides */
    int32_t slot;        /* or SC_IN_ARENA, or SC_NOWHERE */
    int64_t offset;      /* bytes */
    bool is_read, is_written;
} source;

typedef struct kept_array {
    const void *items;
    size_t bytes;
} kept_array;

typedef struct describer {
    sc_planner *p;
    sc_plan *plan;
    int32_t *results, *result_groups; /* [nodes]: its instruction, in that group */
    bool *slot_is_read;               /* its old value, by a later kernel */

    kept_array recent[RECENT_ARRAYS]; /* by their hashes */

    /* The kernel at hand. */
    int32_t index;
    const sc_group *group;
    int32_t input_count, operand_count, instruction_count;
    bool overflows;
    scull_operand operands[SCULL_MAX_OPERANDS];
    source sources[SCULL_MAX_OPERANDS];
    scull_instruction instructions[SCULL_MAX_INSTRUCTIONS];
} describer;

static sc_node_plan *plan_of(const describer *d, const sc_node *n) { return &d->p->nodes[n->id]; }

static source source_of(const describer *d, const sc_node *n) {
    const sc_node *base = plan_of(d, n)->base, *home = plan_of(d, base)->home;
    bool is_variable = base->op->kind == SC_VARIABLE || base->op == &sc_op_store;
    return (source){.base = base,
                    .slot = home          ? sc_slot_of(home)
                            : is_variable ? sc_slot_of(base)
                                          : SC_IN_ARENA,
                    .offset = (plan_of(d, n)->offset + (home ? plan_of(d, home)->offset : 0)) *
                              sc_dtype_bytes(n->type.dtype)};
}

static bool same_memory(const source *a, const source *b) {
    return a->slot == b->slot && (a->slot >= 0 || a->base == b->base);
}

static int32_t add_operand(describer *d, const scull_operand *type, source from) {
    d->overflows = d->overflows || d->operand_count == SCULL_MAX_OPERANDS;
    if (d->overflows) return 0;
    d->operands[d->operand_count] = *type;
    d->sources[d->operand_count] = from;
    return d->operand_count++;
}

/* The program's operand for this memory and layout; a new one if it has none yet. */
static int32_t program_operand(describer *d, const scull_operand *type, source from) {
    for (int32_t i = d->input_count; i < d->operand_count && from.base; i++) {
        source *known = &d->sources[i];
        if (!same_memory(known, &from) || known->offset != from.offset ||
            !sc_same_layout(&d->operands[i], type))
            continue;
        known->is_written = known->is_written || from.is_written;
        return i;
    }
    return add_operand(d, type, from);
}

/* t as the space sees it: stride 0 along the axes that it is broadcast over. */
static scull_operand over_space(const describer *d, const scull_operand *t) {
    scull_operand wide = d->group->space;
    wide.dtype = t->dtype;
    for (int32_t i = 0, own = t->rank - wide.rank; i < wide.rank; i++, own++)
        wide.strides[i] = own >= 0 && t->shape[own] != 1 ? t->strides[own] : 0;
    return wide;
}

static int32_t add_instruction(describer *d, scull_instruction instruction) {
    d->overflows = d->overflows || d->instruction_count == SCULL_MAX_INSTRUCTIONS;
    if (d->overflows) return 0;
    d->instructions[d->instruction_count] = instruction;
    return d->instruction_count++;
}

static scull_instruction instruction_of(scull_opcode opcode, const sc_node *n, int32_t a) {
    return (scull_instruction){opcode, n->type.dtype, {a, NONE, NONE}, NONE, 0, 0};
}

static int32_t emit(describer *d, const sc_node *n);

static int32_t emit_load(describer *d, const sc_node *n) {
    scull_instruction load = instruction_of(SCULL_OP_LOAD, n, NONE);
    scull_operand type = over_space(d, &n->type);
    source from = source_of(d, n);
    from.is_read = true;
    load.operand = program_operand(d, &type, from);
    for (int32_t i = 0; i < d->instruction_count; i++)
        if (d->instructions[i].opcode == SCULL_OP_LOAD &&
            d->instructions[i].operand == load.operand)
            return i;
    return add_instruction(d, load);
}

static bool is_row_reduction(const describer *d, const sc_node *n) {
    return d->group->is_by_rows && sc_reduces_last_axis(n);
}

static int32_t emit_computed(describer *d, const sc_node *n) {
    if (is_row_reduction(d, n)) {
        scull_opcode opcode = SCULL_OP_ROW_SUM + (n->op->opcode - SCULL_OP_STORE_SUM);
        return add_instruction(d, instruction_of(opcode, n, emit(d, n->in[0])));
    }
    if (n == d->group->anchor) return add_instruction(d, instruction_of(SCULL_OP_ANCHOR, n, NONE));
    if (n->op->opcode >= SCULL_OP_STORE) return emit(d, n->in[0]);
    scull_instruction own = instruction_of(n->op->opcode, n, NONE);
    for (int32_t i = 0; i < n->input_count; i++) own.args[i] = emit(d, n->in[i]);
    own.integer = n->attrs.ints[0];
    own.real = n->attrs.real;
    if (own.opcode == SCULL_OP_INDEX || own.opcode == SCULL_OP_RANDOM) {
        scull_operand row_major = sc_dense(SCULL_I64, n->type.rank, n->type.shape);
        row_major = over_space(d, &row_major);
        own.operand = add_operand(d, &row_major, (source){.slot = SC_NOWHERE});
    }
    return add_instruction(d, own);
}

/* A value must be the same whether it is read from a register or from memory: narrow integers
 * always wrap, and a 16-bit float or a product rounds if it is stored. */
static bool needs_rounding(const describer *d, const sc_node *n) {
    if (is_row_reduction(d, n)) return sc_wide(n->type.dtype) != n->type.dtype;
    if (n->op == &sc_op_cast || n->op->opcode >= SCULL_OP_STORE) return false;
    if (sc_is_half(n->type.dtype) || (sc_is_float(n->type.dtype) && n->op->opcode == SCULL_OP_MUL))
        return plan_of(d, n)->is_read && n->op != &sc_op_fill;
    return sc_wide(n->type.dtype) != n->type.dtype && n->input_count;
}

static int32_t emit(describer *d, const sc_node *n) {
    if (d->result_groups[n->id] == d->index) return d->results[n->id];
    const sc_node_plan *plan = plan_of(d, n);
    bool is_computed = plan->is_root ? plan->group == d->index : n->op->kind == SC_SCALAR;
    int32_t result = is_computed || n->op == &sc_op_fill ? emit_computed(d, n) : emit_load(d, n);
    if (is_computed && needs_rounding(d, n))
        result = add_instruction(d, instruction_of(SCULL_OP_CAST, n, result));
    d->result_groups[n->id] = d->index;
    return d->results[n->id] = result;
}

static int32_t block_of(describer *d, const sc_node *base) {
    sc_planner *p = d->p;
    int32_t *block = &plan_of(d, base)->block;
    if (*block == NONE) {
        *block = p->block_count++;
        p->blocks[*block] = (sc_block){.bytes = sc_bytes(&base->type), .last = d->index};
    }
    p->blocks[*block].first = d->index;
    return *block;
}

/* Lets n take the memory of operand i, if this kernel is its last reader and reads it just so. */
static bool takes_over(describer *d, const sc_node *n, int32_t i) {
    source *old = &d->sources[i];
    if (old->slot != SC_IN_ARENA || old->is_written || old->offset ||
        plan_of(d, old->base)->is_read || d->operands[i].dtype != n->type.dtype ||
        !sc_same_layout(&d->operands[i], &n->type) ||
        sc_bytes(&old->base->type) != sc_bytes(&n->type) ||
        d->p->target->flags & SCULL_NO_OPTIMIZATION)
        return false;
    for (int32_t j = 0; j < d->operand_count; j++)
        if (j != i && same_memory(&d->sources[j], old)) return false;
    plan_of(d, old->base)->block = block_of(d, n);
    old->is_written = true;
    return true;
}

static bool is_stored(const describer *d, const sc_node *n) {
    return n->op == &sc_op_store || plan_of(d, n)->is_read;
}

static void add_store(describer *d, const sc_node *n) {
    bool reduces = n->op->kind == SC_REDUCE && !is_row_reduction(d, n);
    scull_instruction store =
        instruction_of(reduces ? n->op->opcode : SCULL_OP_STORE, n, d->results[n->id]);
    source to = source_of(d, n);
    to.is_written = true;
    bool may_take_over = !reduces && to.slot == SC_IN_ARENA;
    for (int32_t i = d->input_count; may_take_over && i < d->operand_count && store.operand == NONE;
         i++)
        if (takes_over(d, n, i)) store.operand = i;
    if (store.operand == NONE) store.operand = program_operand(d, &n->type, to);
    add_instruction(d, store);
}

#define EACH_ROOT(d, n)                                                                            \
    for (const sc_node *n = (d)->p->g->nodes.items[(d)->group->first_root]; n;                     \
         n = plan_of(d, n)->next_root == NONE ? NULL                                               \
                                              : (d)->p->g->nodes.items[plan_of(d, n)->next_root])

static void describe_group(describer *d) {
    const sc_node *anchor = d->group->anchor;
    d->operand_count = d->instruction_count = 0;
    d->overflows = false;
    d->input_count = anchor ? anchor->input_count : 0;
    for (int32_t i = 0; i < d->input_count; i++) {
        source from = source_of(d, anchor->in[i]);
        from.is_read = true;
        add_operand(d, &anchor->in[i]->type, from);
    }
    if (anchor && !d->group->entry->takes_program) {
        source to = source_of(d, anchor);
        to.is_written = true;
        if (anchor->op->in_place && to.slot == SC_IN_ARENA) takes_over(d, anchor, 0);
        add_operand(d, &anchor->type, to);
        return;
    }
    EACH_ROOT(d, n) emit(d, n);
    EACH_ROOT(d, n) if (is_stored(d, n)) add_store(d, n);
}

static void restrict_flag(describer *d, bool *flag) {
    d->p->restricted = d->p->restricted || !*flag;
    *flag = true;
}

/* A variable may be overwritten only when no later kernel wants its old value, and this one reads
 * each element just where it writes it. */
static void check_overwrite(describer *d, const sc_node *store) {
    source to = source_of(d, store);
    bool too_soon = d->slot_is_read[to.slot];
    for (int32_t i = 0; i < d->operand_count; i++) {
        const source *s = &d->sources[i];
        bool in_place = i == 0 && store == plan_of(d, store->in[0])->home &&
                        store->in[0]->op->in_place && s->offset == to.offset &&
                        sc_same_layout(&d->operands[i], &store->type);
        if (s->slot == to.slot && s->is_read && !s->is_written && !in_place) too_soon = true;
    }
    if (too_soon) restrict_flag(d, &d->p->restrictions[store->id].deferred);
}

static void split_group(describer *d, sc_launch *launch) {
    sc_planner *p = d->p;
    if (d->group->is_by_rows) {
        EACH_ROOT(d, n) restrict_flag(d, &p->restrictions[n->id].no_rows);
        return;
    }
    if (d->group->anchor && d->group->reduced_axes) { /* the rest of the epilogue may yet stay */
        EACH_ROOT(d, n)
        if (n->op->kind == SC_REDUCE) restrict_flag(d, &p->restrictions[n->id].no_anchor);
        return;
    }
    bool merged = p->nodes[d->group->first_root].next_root != NONE, changed = merged;
    EACH_ROOT(d, n) if (merged) restrict_flag(d, &p->restrictions[n->id].no_merging);
    for (int32_t id = 0; !merged && id <= d->group->first_root; id++) {
        const sc_node *n = p->g->nodes.items[id];
        if (d->result_groups[id] != d->index || n->op->kind != SC_SCALAR || p->nodes[id].is_root ||
            n->op == &sc_op_fill)
            continue;
        restrict_flag(d, &p->restrictions[id].no_inlining);
        changed = true;
    }
    if (changed) return;
    launch->entry = d->group->anchor ? NULL : sc_fallback_kernel(p->target, "program", 0);
    if (!launch->entry)
        sc_refuse(p->g, SCULL_ERR_UNSUPPORTED,
                  "the device '%s' declines %s on %s; use the device 'cpu'",
                  p->target->device->name, p->g->nodes.items[d->group->first_root]->op->name,
                  sc_text_of(&d->group->space).chars);
}

static void *kept(describer *d, const void *items, int64_t count, size_t size) {
    void *copy = sc_planner_alloc(d->p, &d->plan->region, count, size);
    return copy ? memcpy(copy, items, (size_t)count * size) : NULL;
}

/* A deep model repeats its kernels in every layer, so equal arrays are kept once. */
static const void *shared(describer *d, const void *items, int64_t count, size_t size) {
    size_t bytes = (size_t)count * size;
    uint64_t hash = 0, word;
    for (size_t at = 0; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, (const char *)items + at, sizeof word);
        hash = sc_hash_mix(hash, word);
    }
    kept_array *known = &d->recent[hash % RECENT_ARRAYS];
    if (!known->items || known->bytes != bytes || memcmp(known->items, items, bytes) != 0)
        *known = (kept_array){kept(d, items, count, size), bytes};
    return known->items;
}

static void record_launch(describer *d, sc_launch *launch) {
    sc_planner *p = d->p;
    const sc_group *group = d->group;
    const sc_attributes *attrs = group->anchor ? &group->anchor->attrs : &(sc_attributes){0};
    sc_place places[SCULL_MAX_OPERANDS];
    int32_t *blocks = sc_planner_alloc(p, &p->scratch, d->operand_count, sizeof *blocks);
    for (int32_t i = 0; blocks && i < d->operand_count; i++) {
        const source *s = &d->sources[i];
        places[i] = (sc_place){s->slot, s->offset};
        blocks[i] = s->slot == SC_IN_ARENA ? block_of(d, s->base) : NONE;
        if (!s->is_read) continue;
        plan_of(d, s->base)->is_read = true;
        if (s->base->op->kind == SC_VARIABLE) d->slot_is_read[s->slot] = true;
    }
    p->operand_blocks[d->index] = blocks;
    launch->entry = group->entry;
    launch->memory =
        sc_planner_alloc(p, &d->plan->region, d->operand_count, sizeof *launch->memory);
    launch->places = kept(d, places, d->operand_count, sizeof *places);
    launch->kernel = (scull_kernel){
        .size = sizeof(scull_kernel),
        .op = group->anchor ? group->anchor->op->name : "program",
        .ints = shared(d, attrs->ints, SC_MAX_INTS, sizeof(int64_t)),
        .real = attrs->real,
        .space = group->space,
        .reduced_axes = group->reduced_axes,
        .input_count = d->input_count,
        .operand_count = d->operand_count,
        .instruction_count = d->instruction_count,
        .operands = shared(d, d->operands, d->operand_count, sizeof *d->operands),
        .instructions = shared(d, d->instructions, d->instruction_count, sizeof *d->instructions)};
}

static void plan_group(describer *d) {
    sc_launch *launch = &d->plan->launches[d->index];
    const scull_kernel_entry *entry = d->group->entry;
    if (!entry) {
        split_group(d, launch);
        return;
    }
    describe_group(d);
    EACH_ROOT(d, n) {
        const sc_node *store = n->op == &sc_op_store ? n : plan_of(d, n)->home;
        if (store) check_overwrite(d, store);
    }
    record_launch(d, launch);
    if (sc_failed(d->p->g)) return;
    void *state = sc_state_for(d->p->target, entry);
    if (d->overflows || (entry->accepts && !entry->accepts(state, &launch->kernel)))
        split_group(d, launch);
}

void sc_describe_kernels(sc_planner *p, sc_plan *plan) {
    int64_t count = p->g->nodes.count, slot_count = 0;
    for (int64_t id = 0; id < count; id++)
        if (p->g->nodes.items[id]->op->kind == SC_VARIABLE)
            slot_count = sc_max(slot_count, sc_slot_of(p->g->nodes.items[id]) + 1);
    describer *d = sc_planner_alloc(p, &p->scratch, 1, sizeof *d);
    if (!d) return;
    d->p = p;
    d->plan = plan;
    d->results = sc_planner_alloc(p, &p->scratch, count, sizeof(int32_t));
    d->result_groups = sc_planner_alloc(p, &p->scratch, count, sizeof(int32_t));
    d->slot_is_read = sc_planner_alloc(p, &p->scratch, slot_count, sizeof(bool));
    p->block_count = 0;
    p->blocks = sc_planner_alloc(p, &p->scratch, count + p->group_count, sizeof *p->blocks);
    p->operand_blocks = sc_planner_alloc(p, &p->scratch, p->group_count, sizeof(int32_t *));
    plan->launches = sc_planner_alloc(p, &plan->region, p->group_count, sizeof *plan->launches);
    if (sc_failed(p->g)) return;
    plan->launch_count = p->group_count;
    for (int64_t id = 0; id < count; id++) d->result_groups[id] = NONE;
    for (d->index = p->group_count - 1; d->index >= 0 && !sc_failed(p->g); d->index--) {
        d->group = &p->groups[d->index];
        plan_group(d);
    }
}
