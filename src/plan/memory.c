/* memory.c: places blocks in the arena, the largest first, each in the tightest gap that the
 * blocks alive beside it leave. */
#include "plan/planner.h"

#include <stdlib.h>

static int larger_first(const void *first, const void *second) {
    const sc_block *a = *(sc_block *const *)first, *b = *(sc_block *const *)second;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    if (a->first != b->first) return a->first < b->first ? -1 : 1;
    return (a > b) - (a < b);
}

/* placed: [count], by offset. piece: bytes; no block lies across a multiple of it. */
static int64_t best_offset(const sc_block *block, const sc_block *placed, int32_t count,
                           int64_t piece) {
    int64_t best = -1, best_gap = INT64_MAX, end = 0;
    for (const sc_block *other = placed; other < placed + count; other++) {
        if (other->last < block->first || other->first > block->last) continue;
        int64_t gap = other->offset - end;
        if (gap >= block->bytes && gap < best_gap) best = end, best_gap = gap;
        end = sc_max(end, other->offset + other->bytes);
        if (end % piece > piece - block->bytes) end += piece - end % piece;
    }
    return best >= 0 ? best : end;
}

int64_t sc_place_blocks(sc_planner *p) {
    const scull_device_facts *facts = &p->g->context->facts;
    sc_block **by_size = sc_planner_alloc(p, &p->scratch, p->block_count, sizeof(sc_block *));
    sc_block *placed = sc_planner_alloc(p, &p->scratch, p->block_count, sizeof *placed);
    if (sc_failed(p->g)) return 0;
    for (int32_t i = 0; i < p->block_count; i++) {
        by_size[i] = &p->blocks[i];
        by_size[i]->bytes = sc_round_up(by_size[i]->bytes, facts->alignment);
        if (p->target->flags & SCULL_NO_OPTIMIZATION) by_size[i]->last = INT64_MAX;
    }
    qsort(by_size, (size_t)p->block_count, sizeof(sc_block *), larger_first);

    int64_t arena_bytes = 0;
    for (int32_t i = 0; i < p->block_count && arena_bytes <= 8 * SC_MAX_ELEMENTS; i++) {
        sc_block *block = by_size[i];
        block->offset = best_offset(block, placed, i, facts->largest_buffer);
        arena_bytes = sc_max(arena_bytes, block->offset + block->bytes);
        int32_t at = i;
        for (; at > 0 && placed[at - 1].offset > block->offset; at--) placed[at] = placed[at - 1];
        placed[at] = *block;
    }
    return arena_bytes;
}
