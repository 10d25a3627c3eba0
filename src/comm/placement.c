/* placement.c: which card and how many cores each replica takes. */
#include "comm/comm.h"

#include <string.h>

static bool are_neighbours(const sc_placement *placements, int32_t a, int32_t b) {
    return !placements || !strcmp(placements[a].machine, placements[b].machine);
}

int32_t sc_card_for(const sc_placement *placements, int32_t index, int32_t cards) {
    int32_t place = 0;
    for (int32_t other = 0; other < index; other++)
        place += are_neighbours(placements, index, other);
    return place % cards;
}

int sc_threads_for(const sc_placement *placements, int32_t count, int32_t index, int cores) {
    int sharers = 1;
    for (int32_t other = 0; other < count; other++)
        sharers += other != index && are_neighbours(placements, index, other) &&
                   (!placements || placements[other].cores == placements[index].cores);
    return cores > sharers ? cores / sharers : 1;
}

bool sc_is_card_shared(const sc_placement *placements, int32_t count, const int64_t *cards) {
    for (int32_t a = 0; a < count; a++)
        for (int32_t b = 0; b < a; b++)
            if (cards[a] == cards[b] && are_neighbours(placements, a, b)) return true;
    return false;
}
