/* memory.c: places blocks in the arena, the largest first, each in the tightest gap that the
 * blocks alive beside it leave.
 *
 * In training most blocks are alive together, so a look at each would take quadratic time. A binary
 * tree over the launches keeps what is taken instead, with neighbouring blocks merged. */
#include "plan/planner.h"

#include <stdlib.h>

enum { MOST_RANGES = 128 }; /* in one list */

/* Taken bytes. A list of them is by offset, and none touches another. */
typedef struct range {
    int64_t start, end;
    struct range *next;
} range;

/* A node of the tree: a range of launches. Node i's halves are nodes 2i and 2i + 1. */
typedef struct period {
    range *throughout; /* by blocks that are alive in all of it, but not in all of its parent */
    range *at_times;   /* by those, and by the blocks of all nodes below */
} period;

/* A lifetime meets at most four nodes on each of the tree's 32 levels. */
typedef struct obstacles {
    const range *lists[4 * 32];
    int32_t count;
} obstacles;

static int larger_first(const void *first, const void *second) {
    const sc_block *a = *(sc_block *const *)first, *b = *(sc_block *const *)second;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    if (a->first != b->first) return a->first < b->first ? -1 : 1;
    return (a > b) - (a < b);
}

/* Gives up a long list's smallest gap, so that huge graphs too are placed in linear time. */
static void shorten(range *list) {
    range *before = list;
    int32_t length = 1;
    for (range *s = list; s->next; s = s->next, length++)
        if (s->next->start - s->end < before->next->start - before->end) before = s;
    if (length <= MOST_RANGES) return;
    before->end = before->next->end;
    before->next = before->next->next;
}

static void take(sc_planner *p, range **head, const sc_block *block) {
    int64_t start = block->offset, end = start + block->bytes;
    range **list = head;
    while (*list && (*list)->end < start) list = &(*list)->next;
    range *s = *list;
    if (!s || s->start > end) {
        range *added = sc_planner_alloc(p, &p->scratch, 1, sizeof *added);
        if (!added) return;
        *added = (range){start, end, s};
        *list = added;
        shorten(*head);
        return;
    }
    s->start = sc_min(s->start, start);
    s->end = sc_max(s->end, end);
    for (; s->next && s->next->start <= s->end; s->next = s->next->next)
        s->end = sc_max(s->end, s->next->end);
}

/* Here and below, `node` is the `length` launches from `first`. */
static void record(sc_planner *p, period *tree, int64_t node, int64_t first, int64_t length,
                   const sc_block *block) {
    if (block->last < first || block->first >= first + length) return;
    take(p, &tree[node].at_times, block);
    if (block->first <= first && block->last >= first + length - 1) {
        take(p, &tree[node].throughout, block);
        return;
    }
    record(p, tree, 2 * node, first, length / 2, block);
    record(p, tree, 2 * node + 1, first + length / 2, length / 2, block);
}

static void collect(obstacles *o, const period *tree, int64_t node, int64_t first, int64_t length,
                    const sc_block *block) {
    if (block->last < first || block->first >= first + length) return;
    bool is_covered = block->first <= first && block->last >= first + length - 1;
    const range *list = is_covered ? tree[node].at_times : tree[node].throughout;
    if (list) o->lists[o->count++] = list;
    if (is_covered) return;
    collect(o, tree, 2 * node, first, length / 2, block);
    collect(o, tree, 2 * node + 1, first + length / 2, length / 2, block);
}

/* piece: bytes; no block lies across a multiple of it. */
static int64_t best_offset(obstacles *o, int64_t bytes, int64_t piece) {
    int64_t best = -1, best_gap = INT64_MAX, end = 0;
    while (o->count) {
        const range **lowest = o->lists;
        for (int32_t i = 1; i < o->count; i++)
            if (o->lists[i]->start < (*lowest)->start) lowest = &o->lists[i];
        int64_t gap = (*lowest)->start - end;
        if (gap >= bytes && gap < best_gap) best = end, best_gap = gap;
        end = sc_max(end, (*lowest)->end);
        if (end % piece > piece - bytes) end += piece - end % piece;
        *lowest = (*lowest)->next ? (*lowest)->next : o->lists[--o->count];
    }
    return best >= 0 ? best : end;
}

int64_t sc_place_blocks(sc_planner *p) {
    const scull_device_facts *facts = &p->g->context->facts;
    sc_block **by_size = sc_planner_alloc(p, &p->scratch, p->block_count, sizeof(sc_block *));
    int64_t launches = 1;
    while (launches < p->group_count) launches *= 2;
    period *tree = sc_planner_alloc(p, &p->scratch, 2 * launches, sizeof *tree);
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
        obstacles o = {0};
        collect(&o, tree, 1, 0, launches, block);
        block->offset = best_offset(&o, block->bytes, facts->largest_buffer);
        record(p, tree, 1, 0, launches, block);
        arena_bytes = sc_max(arena_bytes, block->offset + block->bytes);
    }
    return arena_bytes;
}
