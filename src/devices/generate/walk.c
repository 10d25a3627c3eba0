#include "devices/generate/walk.h"

#include <stdlib.h>

enum {
    LEAST_SMALL_RANK = 4, /* kept axes, and as many reduced ones */
    FEWEST_COLUMNS = 8,   /* packs side by side in a group, so that loads take whole cache lines */
    TERMS_PER_THREAD = 4, /* packs that make another thread in a team worth its while */
    TERMS_PER_SPLIT = 8,  /* and for each thread, another split */
    MOST_LANES = 8,
    /* For programs by rows: */
    LARGEST_GROUP =
        SCULL_MAX_ROW / MOST_LANES, /* so few long rows run at once, and stay in the cache */
    COLUMN_SPLITS = 256 /* few enough to run at once, and to make the second stage short */
};

static bool follows(const sc_walk_axis *outer, const sc_walk_axis *inner) {
    for (int form = 0; form < SC_FORMS; form++)
        if (outer->strides[form] != inner->strides[form] * inner->dim) return false;
    return outer->is_reduced == inner->is_reduced;
}

static void collapse(sc_walk *w, const scull_kernel *kernel, uint32_t reduced_axes) {
    sc_walk_axis axes[SCULL_MAX_RANK] = {0};
    int32_t order[SCULL_MAX_RANK];
    sc_set_anchor_forms(kernel, axes);
    sc_stride_order(&kernel->space, order);
    for (int32_t i = 0; w->is_by_rows && i < kernel->space.rank; i++) order[i] = i;
    if (w->is_by_rows) reduced_axes = (1u << (kernel->space.rank - 1)) - 1;
    for (int32_t i = 0; i < kernel->space.rank; i++) {
        sc_walk_axis *axis = &axes[order[i]];
        axis->dim = kernel->space.shape[order[i]];
        axis->is_reduced = reduced_axes >> order[i] & 1;
        if (axis->dim == 1) continue;
        for (int32_t form = kernel->input_count; form < kernel->operand_count; form++) {
            const scull_operand *t = &kernel->operands[form];
            axis->strides[form] = t->shape[order[i]] > 1 ? t->strides[order[i]] : 0;
        }
        if (w->rank && follows(&w->axes[w->rank - 1], axis)) axis->dim *= w->axes[--w->rank].dim;
        w->axes[w->rank++] = *axis;
        w->reduces = w->reduces || axis->is_reduced;
        w->reduces_rows = axis->is_reduced;
    }
}

/* Gives small kernels the same axes, by adding some of size 1, so that more share their text. */
static void pad(sc_walk *w) {
    sc_walk given = *w;
    w->rank = 0;
    for (int reduced = 0; reduced <= given.reduces; reduced++) {
        int32_t least = w->rank + LEAST_SMALL_RANK;
        for (int32_t i = 0; i < given.rank; i++)
            if (given.axes[i].is_reduced == reduced) w->axes[w->rank++] = given.axes[i];
        while (w->rank < least) w->axes[w->rank++] = (sc_walk_axis){1, reduced, {0}};
    }
}

static bool needs_long_index(const sc_walk *w, const scull_kernel *kernel) {
    int64_t most = 1;
    for (int32_t i = 0; i < w->rank; i++) most *= sc_max(w->axes[i].dim, 1);
    for (int form = 0; form < SC_FORMS; form++) {
        int64_t span = 0;
        for (int32_t i = 0; i < w->rank; i++)
            span += (w->axes[i].dim - 1) * llabs(w->axes[i].strides[form]);
        most = sc_max(most, span);
    }
    for (int32_t i = 0; i < kernel->input_count; i++)
        if (sc_is_long(&kernel->operands[i])) return true;
    return most > SC_SHORT_INDEX;
}

static int32_t lanes_for(const sc_walk *w, const scull_kernel *kernel) {
    if (w->is_small || !w->rank) return 1;
    const sc_walk_axis *last = &w->axes[w->rank - 1];
    int32_t lanes = SC_WIDEST_LOAD / sizeof(float);
    for (int32_t i = 0; i < kernel->instruction_count; i++) {
        const scull_instruction *in = &kernel->instructions[i];
        if (in->operand >= 0 && last->strides[in->operand] == 1 &&
            (in->opcode == SCULL_OP_RANDOM || sc_dtype_bytes(in->dtype) <= 2))
            lanes = MOST_LANES;
    }
    while (last->dim % lanes && last->dim < 8 * lanes) lanes /= 2; /* few lanes stay idle */
    return lanes;
}

static int32_t team_for(const sc_walk *w) {
    int32_t team = 1;
    for (; team < w->group_size && team < w->reduced; team *= 2) {
        int32_t teams = w->group_size / team;
        bool is_full = w->kept * team >= SC_FULL_GRID * w->group_size;
        bool is_busy = team * TERMS_PER_THREAD < w->reduced;
        bool grows = w->reduces_rows
                         ? team < SC_WARP || is_busy || !is_full
                         : is_busy && !is_full && (teams > FEWEST_COLUMNS || teams / 2 >= w->kept);
        if (!grows) break;
    }
    return team;
}

static void count_packs(sc_walk *w) {
    w->kept = w->reduced = 1;
    for (int32_t i = 0; i < w->rank; i++)
        *(w->axes[i].is_reduced ? &w->reduced : &w->kept) *=
            sc_ceil_div(w->axes[i].dim, i == w->rank - 1 ? w->lanes : 1);
}

/* total_bytes: of the columns' reductions, for each column. */
static void share_rows(sc_walk *w, const sc_source_target *target, int64_t total_bytes,
                       bool may_split) {
    int64_t length = w->axes[w->rank - 1].dim;
    w->reduces = true;
    while (w->lanes < 2 || (w->lanes < MOST_LANES && length > w->lanes * target->group_size))
        w->lanes *= 2;
    count_packs(w);
    for (w->apart = 1; w->apart < sc_min(w->kept, SC_WARP);) w->apart *= 2;
    if (w->kept > SC_WARP)
        w->apart = w->kept > LARGEST_GROUP ? LARGEST_GROUP : (int32_t)sc_round_up(w->kept, SC_WARP);
    int64_t most = total_bytes ? 2 * target->group_size : target->group_size;
    if (total_bytes) most = sc_min(most, target->shared_bytes * 3 / 4 / total_bytes / w->lanes);
    for (w->team = 1; w->apart * w->team < SC_WARP ||
                      (2 * w->apart * w->team <= most && w->team * COLUMN_SPLITS < w->reduced);)
        w->team *= 2;
    w->group_size = w->apart * w->team;
    w->blocks = 1;
    w->splits = sc_min(sc_ceil_div(w->reduced, w->team), !total_bytes ? INT32_MAX
                                                         : may_split  ? COLUMN_SPLITS
                                                                      : 1);
}

sc_walk sc_plan_walk(const sc_source_target *target, const scull_kernel *kernel, bool may_split) {
    int64_t reductions = 0, total_bytes = 0;
    sc_walk w = {.group_size = target->group_size, .splits = 1};
    for (int32_t i = 0; i < kernel->instruction_count; i++) {
        const scull_instruction *in = &kernel->instructions[i];
        if (sc_is_reduction(in)) reductions++, total_bytes += sc_dtype_bytes(sc_held(in->dtype));
        w.is_by_rows = w.is_by_rows || sc_is_row_reduction(in);
    }
    /* The second stage has two operands for each reduction. */
    may_split = may_split && 2 * reductions <= SCULL_MAX_OPERANDS;
    w.is_small = !w.is_by_rows && sc_elements(&kernel->space) <= target->small_space;
    collapse(&w, kernel, reductions ? kernel->reduced_axes : 0);
    if (w.is_small && w.rank > !target->is_cpu) pad(&w);
    w.has_long_index = needs_long_index(&w, kernel);
    w.lanes = lanes_for(&w, kernel);
    if (w.is_by_rows) {
        share_rows(&w, target, total_bytes, may_split);
        return w;
    }
    while (w.reduces && !w.reduces_rows && w.lanes > 1 &&
           total_bytes * w.lanes * w.group_size > target->shared_bytes)
        w.lanes /= 2;
    while (w.group_size > 1 && total_bytes * w.group_size > target->shared_bytes) w.group_size /= 2;
    count_packs(&w);
    w.team = w.is_small && target->is_cpu ? 1 : team_for(&w);
    w.apart = w.reduces_rows ? 1 : w.group_size / w.team;
    w.blocks = sc_ceil_div(w.kept, w.group_size / w.team);
    if (may_split && w.blocks && !w.is_small)
        w.splits = sc_max(1, sc_min(SC_FULL_GRID / w.blocks, w.reduced / w.team / TERMS_PER_SPLIT));
    return w;
}
