#include "plan/hazards.h"

#include "plan/planner.h"

enum { WORD_BITS = 64 };

/* A range of bytes. */
typedef struct sc_touch {
    const void *buffer;
    int64_t start, end;
    bool is_written;
} sc_touch;

typedef struct sc_part_use {
    int64_t first, end; /* its touches */
    uint64_t follows[SC_HAZARD_WINDOW /
                     WORD_BITS]; /* a bit for itself and each part that it comes after */
} sc_part_use;

static bool add_touch(sc_hazards *h, scull_memory memory, sc_touch touch, bool has_addresses) {
    if (!memory.buffer || touch.start == touch.end) return true;
    if (!sc_reserve(h->host, &h->touches, &h->touch_capacity, h->touch_count + 1, sizeof touch))
        return false;
    if (has_addresses) memory = (scull_memory){NULL, memory.offset + (intptr_t)memory.buffer};
    h->touches[h->touch_count++] = (sc_touch){memory.buffer, memory.offset + touch.start,
                                              memory.offset + touch.end, touch.is_written};
    return true;
}

static sc_touch span_of(const scull_operand *t, bool is_written) {
    int64_t size = sc_dtype_bytes(t->dtype);
    sc_touch touch = {.end = size, .is_written = is_written};
    if (!sc_elements(t)) return (sc_touch){0};
    for (int32_t i = 0; i < t->rank; i++)
        *(t->strides[i] < 0 ? &touch.start : &touch.end) +=
            (t->shape[i] - 1) * t->strides[i] * size;
    return touch;
}

static bool conflict(const sc_hazards *h, const sc_part_use *a, const sc_part_use *b) {
    for (const sc_touch *x = h->touches + a->first; x < h->touches + a->end; x++)
        for (const sc_touch *y = h->touches + b->first; y < h->touches + b->end; y++)
            if ((x->is_written || y->is_written) && x->buffer == y->buffer && x->start < y->end &&
                y->start < x->end)
                return true;
    return false;
}

/* The first part of a window waits for all before it, and all in the window wait for it. */
static void find_earlier(sc_hazards *h, sc_part_use *part, int64_t place) {
    int64_t base = h->part_count - (place ? place : sc_min(h->part_count, SC_HAZARD_WINDOW));
    h->earlier_count = 0;
    for (int64_t i = h->part_count - base - 1; i >= 0; i--) {
        const sc_part_use *other = &h->parts[i];
        if (part->follows[i / WORD_BITS] >> i % WORD_BITS & 1) continue;
        if (place && !(i == 0 && base) && !conflict(h, part, other)) continue;
        h->earlier[h->earlier_count++] = base + i;
        for (int j = 0; j < SC_COUNT(part->follows); j++) part->follows[j] |= other->follows[j];
    }
    if (!place) memset(part->follows, 0, sizeof part->follows);
    part->follows[place / WORD_BITS] |= (uint64_t)1 << place % WORD_BITS;
}

scull_status sc_add_part_of(sc_hazards *h, int64_t count, const sc_launch *launches,
                            const scull_launch *resolved, bool has_addresses) {
    int64_t place = h->part_count % SC_HAZARD_WINDOW;
    if (!h->parts && !(h->parts = sc_alloc_raw(h->host, SC_HAZARD_WINDOW, sizeof *h->parts)))
        return SCULL_ERR_MEMORY;
    if (!place) h->touch_count = 0;
    sc_part_use part = {.first = h->touch_count};
    for (int64_t i = 0; i < count; i++) {
        const scull_kernel *kernel = &launches[i].kernel;
        uint32_t written = sc_written_operands(kernel);
        sc_touch workspace = {.end = launches[i].workspace_bytes, .is_written = true};
        bool fits = add_touch(h, resolved[i].workspace, workspace, has_addresses);
        for (int32_t j = 0; fits && j < kernel->operand_count; j++)
            fits = add_touch(h, resolved[i].operands[j],
                             span_of(&kernel->operands[j], written >> j & 1), has_addresses);
        if (!fits) return SCULL_ERR_MEMORY;
    }
    part.end = h->touch_count;
    find_earlier(h, &part, place);
    h->parts[place] = part;
    h->part_count++;
    return SCULL_OK;
}

void sc_hazards_free(sc_hazards *h) {
    sc_free(h->host, h->parts);
    sc_free(h->host, h->touches);
}
