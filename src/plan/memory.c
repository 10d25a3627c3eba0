/* memory.c: places blocks in the arena, the largest first, each in the tightest gap that the
 * blocks alive beside it leave.
 *
 * In training most blocks are alive together, so a look at each would take quadratic time. A binary
 * tree over the launches keeps what is taken instead, with neighbouring blocks merged. */
#include "plan/planner.h"

#include <stdlib.h>

enum { MOST_RANGES = 128 }; /* in one list */

typedef struct range {
    int64_t start, end;
} range;

/* Taken bytes, by offset. No range touches another. */
typedef struct ranges {
    range *items;
    int32_t count, capacity;
} ranges;

/* A node of the tree: a range of launches. Node i's halves are nodes 2i and 2i + 1. */
typedef struct period {
    ranges throughout; /* by blocks that are alive in all of it, but not in all of its parent */
    ranges at_times;   /* by those, and by the blocks of all nodes below */
} period;

/* A lifetime meets at most four nodes on each of the tree's 32 levels. */
typedef struct obstacles {
    ranges lists[4 * 32]; /* what is left to look at of each */
    int32_t count;
} obstacles;

static int larger_first(const void *first, const void *second) {
    const sc_block *a = *(sc_block *const *)first, *b = *(sc_block *const *)second;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    if (a->first != b->first) return a->first < b->first ? -1 : 1;
    return (a > b) - (a < b);
}

static void remove_ranges(ranges *list, range *first, range *end) {
    memmove(first, end, (size_t)(list->items + list->count - end) * sizeof *end);
    list->count -= (int32_t)(end - first);
}

/* Gives up a long list's smallest gap, so that huge graphs too are placed in linear time. */
static void shorten(ranges *list) {
    range *before = list->items;
    for (range *r = before; r + 1 < list->items + list->count; r++)
        if (r[1].start - r->end < before[1].start - before->end) before = r;
    before->end = before[1].end;
    remove_ranges(list, before + 1, before + 2);
}

/* How many of the ranges end before that offset. */
static int32_t count_before(const ranges *list, int64_t offset) {
    int32_t low = 0;
    for (int32_t high = list->count; low < high;) {
        int32_t middle = (low + high) / 2;
        if (list->items[middle].end < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(sc_planner *p, ranges *list, int32_t place, range added) {
    if (list->count == list->capacity) {
        int32_t capacity = (int32_t)sc_min(2 * list->capacity + 1, MOST_RANGES + 1);
        range *items = sc_planner_alloc(p, &p->scratch, capacity, sizeof *items);
        if (!items) return;
        if (list->count) memcpy(items, list->items, (size_t)list->count * sizeof *items);
        list->items = items, list->capacity = capacity;
    }
    range *r = list->items + place;
    memmove(r + 1, r, (size_t)(list->count++ - place) * sizeof *r);
    *r = added;
    if (list->count > MOST_RANGES) shorten(list);
}

static void take(sc_planner *p, ranges *list, const sc_block *block) {
    range taken = {block->offset, block->offset + block->bytes};
    int32_t place = count_before(list, taken.start);
    if (place == list->count || list->items[place].start > taken.end) {
        insert(p, list, place, taken);
        return;
    }
    range *r = list->items + place, *next = r + 1;
    *r = (range){sc_min(r->start, taken.start), sc_max(r->end, taken.end)};
    for (; next < list->items + list->count && next->start <= r->end; next++)
        r->end = sc_max(r->end, next->end);
    if (next > r + 1) remove_ranges(list, r + 1, next);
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
    ranges list = is_covered ? tree[node].at_times : tree[node].throughout;
    if (list.count) o->lists[o->count++] = list;
    if (is_covered) return;
    collect(o, tree, 2 * node, first, length / 2, block);
    collect(o, tree, 2 * node + 1, first + length / 2, length / 2, block);
}

/* The first offset from `at` on where that many bytes are free. The lists lose what lies below it.
 * piece: bytes; no block lies across a multiple of it. */
static int64_t next_gap(obstacles *o, int64_t at, int64_t bytes, int64_t piece) {
    for (int32_t i = 0, clear = 0; clear < o->count; i = i + 1 < o->count ? i + 1 : 0) {
        if (at % piece > piece - bytes) at += piece - at % piece;
        ranges *list = &o->lists[i];
        int32_t passed = list->items->end > at ? 0 : count_before(list, at + 1);
        clear++;
        for (; passed < list->count && list->items[passed].start < at + bytes; clear = 0)
            at = list->items[passed++].end;
        list->items += passed;
        if (!(list->count -= passed)) *list = o->lists[--o->count], clear = 0;
    }
    return at % piece > piece - bytes ? at + piece - at % piece : at;
}

static int64_t best_offset(obstacles *o, int64_t bytes, int64_t piece) {
    int64_t best = -1, best_gap = INT64_MAX, at = next_gap(o, 0, bytes, piece);
    while (o->count && best_gap > bytes) {
        const range *lowest = o->lists->items;
        for (int32_t i = 1; i < o->count; i++)
            if (o->lists[i].items->start < lowest->start) lowest = o->lists[i].items;
        if (lowest->start - at < best_gap) best = at, best_gap = lowest->start - at;
        at = next_gap(o, lowest->end, bytes, piece);
    }
    return best >= 0 ? best : at;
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
