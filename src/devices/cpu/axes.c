/* axes.c: reduces a kernel's index space to as few axes as its operands' strides allow. */
#include "devices/cpu/program.h"

enum { NONE = -1 };

static int64_t stride_along(const scull_operand *operand, int32_t axis) {
    return operand->shape[axis] == 1 ? 0 : operand->strides[axis];
}

static bool continues_last_axis(const sc_strip_program *p, const scull_kernel *kernel,
                                int32_t axis) {
    int last = p->rank - 1;
    if ((p->reduced_axes >> last & 1) != (kernel->reduced_axes >> axis & 1)) return false;
    for (int i = p->first_operand; i < p->operand_count; i++)
        if (p->accesses[i].strides[last] !=
            stride_along(&kernel->operands[i], axis) * kernel->space.shape[axis])
            return false;
    return true;
}

static void add_axis(sc_strip_program *p, const scull_kernel *kernel, int32_t axis,
                     bool may_merge) {
    if (may_merge && p->rank && continues_last_axis(p, kernel, axis))
        p->shape[p->rank - 1] *= kernel->space.shape[axis];
    else
        p->shape[p->rank++] = kernel->space.shape[axis];
    p->reduced_axes |= (kernel->reduced_axes >> axis & 1) << (p->rank - 1);
    for (int i = p->first_operand; i < p->operand_count; i++)
        p->accesses[i].strides[p->rank - 1] = stride_along(&kernel->operands[i], axis);
}

static void add_unit_axis_in_front(sc_strip_program *p) {
    for (int i = p->first_operand; i < p->operand_count; i++)
        p->accesses[i].strides[1] = p->accesses[i].strides[0], p->accesses[i].strides[0] = 0;
    p->shape[1] = p->shape[0];
    p->shape[0] = 1;
    p->reduced_axes <<= 1;
    p->rank++;
}

static void swap_with_next(int64_t *x) {
    int64_t first = x[0];
    x[0] = x[1];
    x[1] = first;
}

/* A strip has two axes. Where the last two would make it tiny, an earlier one gives its rows. */
static void lengthen_strips(sc_strip_program *p) {
    int row = p->rank - 2, longer = row;
    int64_t columns = p->shape[row + 1];
    while (longer >= 0 && p->shape[longer] * columns < SC_STRIP / 2) longer--;
    for (int axis = longer; axis >= 0 && axis < row; axis++) {
        uint32_t pair = p->reduced_axes >> axis & 3;
        if (pair == 1 || pair == 2) p->reduced_axes ^= 3u << axis;
        swap_with_next(p->shape + axis);
        for (int i = p->first_operand; i < p->operand_count; i++)
            swap_with_next(p->accesses[i].strides + axis);
    }
}

bool sc_program_axes(sc_strip_program *p, sc_region *region, const sc_cpu *cpu,
                     const scull_kernel *kernel, int column_axis) {
    *p = (sc_strip_program){.cpu = cpu,
                            .first_operand = kernel->input_count,
                            .operand_count = kernel->operand_count,
                            .guard = NONE,
                            .piles = 1};
    p->accesses = sc_region_alloc(region, (size_t)p->operand_count, sizeof *p->accesses);
    if (!p->accesses) return false;
    for (int i = 0; i < p->operand_count; i++) {
        p->accesses[i].size = sc_dtype_bytes(kernel->operands[i].dtype);
        p->accesses[i].stored = sc_stored_as(kernel->operands[i].dtype);
    }
    int32_t order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (column_axis == NONE) sc_stride_order(&kernel->space, order);
    for (int32_t i = 0; i < kernel->space.rank; i++)
        if (order[i] != column_axis && kernel->space.shape[order[i]] != 1)
            add_axis(p, kernel, order[i], true);
    if (column_axis != NONE) add_axis(p, kernel, column_axis, false);
    while (p->rank < 2) add_unit_axis_in_front(p);
    if (column_axis == NONE) lengthen_strips(p);
    return true;
}
