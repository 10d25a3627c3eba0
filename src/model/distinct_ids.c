#include "model/distinct_ids.h"

#include "base/random.h"
#include "base/sharding.h"

#include <string.h>

enum { PREFETCH_DISTANCE = 16 };

/* Of an open hash table that is at most half full. */
static int bits_for(int64_t count) {
    int bits = 1;
    while ((int64_t)1 << bits < 2 * count) bits++;
    return bits;
}

int64_t sc_routing_bytes(int64_t count) {
    return (count + 2) * (int64_t)sizeof(int64_t) + ((int64_t)sizeof(uint32_t) << bits_for(count));
}

static uint64_t home_of(int64_t id, int bits) {
    return sc_hash_mix(0, (uint64_t)id) >> (64 - bits);
}

/* Lists them from distinct[1] on, sets each id's place in that list, and gives their count.
 *
 * Whether an id is new is a coin toss, so no branch asks. Each is put at the list's end, an empty
 * slot stands for that end, and the end moves on if that is where the id is found. */
static uint32_t find_distinct(sc_id_routing r, int64_t *distinct, uint32_t *slots) {
    int bits = bits_for(r.count);
    uint64_t mask = ((uint64_t)1 << bits) - 1;
    uint32_t end = 1;
    memset(slots, 0, sizeof *slots << bits);
    for (int64_t i = 0; i < r.count; i++) {
        int64_t id = distinct[end] = r.ids[i];
        if (i + PREFETCH_DISTANCE < r.count)
            __builtin_prefetch(&slots[home_of(r.ids[i + PREFETCH_DISTANCE], bits)]);
        r.places[i] = -1;
        if (id < 0 || id >= r.height) continue;
        for (uint64_t at = home_of(id, bits);; at = (at + 1) & mask) {
            uint32_t place = slots[at] | (end & -(uint32_t)!slots[at]);
            if (distinct[place] != id) continue;
            r.places[i] = slots[at] = place;
            end += place == end;
            break;
        }
    }
    return end - 1;
}

/* A counting sort follows. The hash table has done its work by then, and holds each distinct id's
 * owner, and later its place. */
void sc_route_ids(sc_id_routing r) {
    int64_t *distinct = r.scratch;
    uint32_t *slots = (uint32_t *)(distinct + r.count + 2),
             found = find_distinct(r, distinct, slots);
    memset(r.starts, 0, (size_t)(r.replicas + 1) * sizeof *r.starts);
    for (uint32_t i = 1; i <= found; i++)
        r.starts[slots[i] = (uint32_t)sc_owner_of_row(distinct[i], r.replicas)]++;
    for (int64_t i = 0; i < r.replicas; i++) r.starts[i + 1] += r.starts[i];
    for (uint32_t i = found; i; i--) {
        int64_t place = --r.starts[slots[i]];
        r.rows[place] = distinct[i] / r.replicas;
        slots[i] = (uint32_t)place;
    }
    for (int64_t i = 0; i < r.count; i++)
        if (r.places[i] >= 0) r.places[i] = slots[r.places[i]];
}
