#include "base/region.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

enum { SMALLEST_BLOCK = 1 << 11, LARGEST_SHARED_BLOCK = 1 << 16, GRAIN = alignof(max_align_t) };

typedef struct sc_region_block {
    struct sc_region_block *older;
    alignas(GRAIN) char bytes[];
} sc_region_block;

void *sc_region_alloc(sc_region *region, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) bytes = PTRDIFF_MAX;
    bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;
    if (!region->newest || bytes > region->capacity - region->used) {
        size_t capacity = region->newest ? 2 * region->capacity : SMALLEST_BLOCK;
        if (capacity > LARGEST_SHARED_BLOCK) capacity = LARGEST_SHARED_BLOCK;
        if (capacity < bytes) capacity = bytes;
        sc_region_block *block = sc_alloc_raw(region->host, 1, sizeof *block + capacity);
        if (!block) return NULL;
        block->older = region->newest;
        region->newest = block;
        region->used = 0;
        region->capacity = capacity;
    }
    void *memory = region->newest->bytes + region->used;
    region->used += bytes;
    return memset(memory, 0, bytes);
}

void *sc_region_copy(sc_region *region, const void *items, size_t count, size_t size) {
    void *copy = sc_region_alloc(region, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *sc_region_format(sc_region *region, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = sc_region_alloc(region, size, 1);
    va_start(args, format);
    if (text) vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void sc_region_free(sc_region *region) {
    while (region->newest) {
        sc_region_block *older = region->newest->older;
        sc_free(region->host, region->newest);
        region->newest = older;
    }
}
