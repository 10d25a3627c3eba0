/* registry.c: whose kernel an op gets, by its name, type and layout: a communicator's, the device's
 * or the CPU's; or none, so that it is decomposed. */
#include "passes/passes.h"

typedef const scull_kernel_entry *const *registry;

static const scull_kernel_entry *row_of(registry rows, const char *op, scull_dtype dtype) {
    for (; rows && *rows; rows++)
        if (!strcmp((*rows)->op, op) && (!(*rows)->dtype || (*rows)->dtype == dtype)) return *rows;
    return NULL;
}

static bool holds(registry rows, const scull_kernel_entry *entry) {
    while (rows && *rows && *rows != entry) rows++;
    return rows && *rows;
}

bool sc_falls_back(const sc_target *target, const scull_kernel_entry *entry) {
    return target->fallback && !holds(target->device->kernels, entry) &&
           !holds(target->collectives, entry);
}

void *sc_state_for(const sc_target *target, const scull_kernel_entry *entry) {
    if (holds(target->collectives, entry)) return target->collectives_state;
    return sc_falls_back(target, entry) ? target->fallback_state : target->state;
}

const scull_kernel_entry *sc_fallback_kernel(const sc_target *target, const char *op,
                                             scull_dtype dtype) {
    return target->fallback ? row_of(target->fallback->kernels, op, dtype) : NULL;
}

/* Offers the op by itself: on `inputs` with their strides, or if that is NULL, on dense ones. */
static bool takes(const sc_target *target, const scull_kernel_entry *entry, const sc_node *n,
                  sc_node *const *inputs) {
    if (!entry || !entry->accepts) return entry != NULL;
    scull_operand operands[SC_MAX_INPUTS + 1];
    for (int32_t i = 0; i <= n->input_count; i++) {
        const scull_operand *t = i < n->input_count ? &n->in[i]->type : &n->type;
        operands[i] =
            inputs && i < n->input_count ? inputs[i]->type : sc_dense(t->dtype, t->rank, t->shape);
    }
    scull_instruction program[] = {
        {SCULL_OP_ANCHOR, n->type.dtype, {-1, -1, -1}, -1, 0, 0},
        {SCULL_OP_STORE, n->type.dtype, {0, -1, -1}, n->input_count, 0, 0}};
    scull_kernel kernel = {.size = sizeof kernel,
                           .op = n->op->name,
                           .ints = n->attrs.ints,
                           .real = n->attrs.real,
                           .space = operands[n->input_count],
                           .input_count = n->input_count,
                           .operand_count = n->input_count + 1,
                           .instruction_count = entry->takes_program ? SC_COUNT(program) : 0,
                           .operands = operands,
                           .instructions = program};
    return entry->accepts(sc_state_for(target, entry), &kernel);
}

static const scull_kernel_entry *own_row(const sc_target *target, const char *op,
                                         scull_dtype dtype) {
    const scull_kernel_entry *entry = row_of(target->collectives, op, dtype);
    const char *only = target->audit ? target->audit->only_op : NULL;
    if (entry || (only && strcmp(only, op) != 0)) return entry;
    return row_of(target->device->kernels, op, dtype);
}

const scull_kernel_entry *sc_find_kernel(const sc_target *target, const sc_node *anchor,
                                         scull_dtype dtype) {
    const char *op = anchor ? anchor->op->name : "program";
    const scull_kernel_entry *entry = own_row(target, op, dtype);
    if (!target->fallback || (anchor ? takes(target, entry, anchor, NULL) : entry != NULL))
        return entry;
    return sc_fallback_kernel(target, op, dtype);
}

bool sc_needs_dense(const sc_target *target, const scull_kernel_entry *entry, const sc_node *anchor,
                    sc_node *const *inputs) {
    return entry->layout == SCULL_LAYOUT_DENSE ||
           (target->fallback && !takes(target, entry, anchor, inputs));
}

/* For a device with neither programs nor products the parts would fall back too, and the CPU is
 * faster at the whole. */
bool sc_must_decompose(const sc_target *target, const sc_node *n) {
    const char *op = n->op->name;
    scull_dtype dtype = n->type.dtype;
    if (target->flags & SCULL_PRIMITIVES_ONLY) return true;
    if (takes(target, own_row(target, op, dtype), n, NULL)) return false;
    registry own = target->device->kernels;
    bool decomposes = row_of(own, "program", dtype) || row_of(own, "matmul", dtype) ||
                      !takes(target, sc_fallback_kernel(target, op, dtype), n, NULL);
    if (decomposes && target->audit) target->audit->note(target->audit, op, dtype, SC_DECOMPOSED);
    return decomposes;
}

bool sc_has_own_kernel(const sc_target *target, const char *op, scull_dtype dtype) {
    return own_row(target, op, dtype) != NULL;
}
