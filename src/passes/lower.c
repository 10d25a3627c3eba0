/* lower.c: decomposes each op for which the device has no kernel, until only ones that it has and
 * primitives are left. */
#include "passes/passes.h"

const scull_kernel_entry *sc_find_kernel(const sc_target *target, const char *op,
                                         scull_dtype dtype) {
    for (const scull_kernel_entry *const *entry = target->device->kernels; *entry; entry++)
        if (!strcmp((*entry)->op, op) && (!(*entry)->dtype || (*entry)->dtype == dtype))
            return *entry;
    return NULL;
}

/* Offers the op by itself, on dense operands. */
static bool device_takes(const sc_target *target, const sc_node *n) {
    const scull_kernel_entry *entry = sc_find_kernel(target, n->op->name, n->type.dtype);
    if (!entry || !entry->accepts) return entry != NULL;
    scull_operand operands[SC_MAX_INPUTS + 1];
    for (int32_t i = 0; i <= n->input_count; i++) {
        const scull_operand *t = i < n->input_count ? &n->in[i]->type : &n->type;
        operands[i] = sc_dense(t->dtype, t->rank, t->shape);
    }
    scull_instruction program[] = {
        {SCULL_OP_ANCHOR, n->type.dtype, {-1, -1, -1}, -1, 0, 0},
        {SCULL_OP_STORE, n->type.dtype, {0, -1, -1}, n->input_count, 0, 0}};
    scull_kernel kernel = {.size = sizeof kernel,
                           .op = n->op->name,
                           .ints = n->attrs.ints,
                           .real = n->attrs.real,
                           .space = n->type,
                           .input_count = n->input_count,
                           .operand_count = n->input_count + 1,
                           .instruction_count = entry->takes_program ? SC_COUNT(program) : 0,
                           .operands = operands,
                           .instructions = program};
    return entry->accepts(target->state, &kernel);
}

static bool must_decompose(const void *user, const sc_node *n) {
    const sc_target *target = user;
    return target->flags & SCULL_PRIMITIVES_ONLY || !device_takes(target, n);
}

void sc_lower(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
              const sc_target *target) {
    sc_rewriting self = {.to = to, .from = from, .rule = sc_same_rule};
    to->must_decompose = must_decompose;
    to->must_decompose_user = target;
    sc_mark_needed(&self, values, count);
    sc_rewrite_needed(&self, values, count);
}
