/* lists.c: finds neighbouring kernels that do not depend on one another, such as the updates of
 * many parameters, so that a device can run them with one launch. */
#include "devices/devices.h"
#include "plan/planner.h"

/* In bytes: a list keeps all its results alive at once. */
enum { LARGEST_NEW_BLOCK = 1 << 12, LARGEST_THIN_RESULT = 1 << 16 };

uint32_t sc_written_operands(const scull_kernel *kernel) {
    uint32_t written = kernel->instruction_count ? 0 : 1u << kernel->input_count;
    for (int32_t i = 0; i < kernel->instruction_count; i++)
        if (sc_is_store(&kernel->instructions[i])) written |= 1u << kernel->instructions[i].operand;
    return written;
}

/* Whether launch `writer` writes a slot or a block that launch `other` touches. */
static bool disturbs(const sc_planner *p, const sc_plan *plan, int64_t writer, int64_t other) {
    const sc_launch *a = &plan->launches[writer], *b = &plan->launches[other];
    for (uint32_t left = sc_written_operands(&a->kernel); left; left &= left - 1)
        for (int32_t i = __builtin_ctz(left), j = 0; j < b->kernel.operand_count; j++)
            if (a->places[i].slot == b->places[j].slot &&
                p->operand_blocks[writer][i] == p->operand_blocks[other][j])
                return true;
    return false;
}

/* The CPU takes products of any kind together, so that an adapter's thin ones share the barrier of
 * the wide one before them. */
static bool is_cpus_product(const sc_planner *p, const sc_launch *launch) {
    return p->target->device->kernels == sc_cpu_device.kernels && launch->kernel.input_count;
}

static bool may_be_listed(const sc_planner *p, const sc_plan *plan, int64_t index, bool leads) {
    const sc_launch *launch = &plan->launches[index];
    int64_t largest = !is_cpus_product(p, launch) ? LARGEST_NEW_BLOCK
                      : leads                     ? INT64_MAX
                                                  : LARGEST_THIN_RESULT;
    for (int32_t i = 0; i < launch->kernel.operand_count; i++) {
        int32_t block = p->operand_blocks[index][i];
        if (block >= 0 && p->blocks[block].first == index && p->blocks[block].bytes > largest)
            return false;
    }
    return launch->is_prepared && launch->entry->launch_list &&
           !(p->target->flags & SCULL_NO_OPTIMIZATION);
}

static bool may_join(const sc_planner *p, const sc_plan *plan, int64_t first, int64_t index) {
    const sc_launch *a = &plan->launches[first], *b = &plan->launches[index];
    bool is_alike = a->entry == b->entry ||
                    (is_cpus_product(p, a) && a->entry->launch_list == b->entry->launch_list);
    if (index - first >= SCULL_MAX_LIST || !is_alike || !may_be_listed(p, plan, first, true) ||
        !may_be_listed(p, plan, index, false))
        return false;
    for (int64_t other = first; other < index; other++)
        if (disturbs(p, plan, index, other) || disturbs(p, plan, other, index)) return false;
    return true;
}

void sc_find_lists(sc_planner *p, sc_plan *plan) {
    for (int64_t first = 0, end; first < plan->launch_count; first = end) {
        for (end = first + 1; end < plan->launch_count && may_join(p, plan, first, end);) end++;
        for (int64_t i = first; i < end; i++)
            plan->launches[i].list_first = first, plan->launches[i].list_last = end - 1;
    }
    for (sc_block *block = p->blocks; block < p->blocks + p->block_count; block++) {
        block->first = plan->launches[block->first].list_first;
        block->last = plan->launches[block->last].list_last;
    }
}
