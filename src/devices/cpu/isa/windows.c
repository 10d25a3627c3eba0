/* windows.c: the maximum of each window along one line of results, for a panel of channels. */
#include "devices/cpu/isa/vector.h"

/* The first NaN wins, or else the first maximum. */
INLINE void find_winners(const sc_window_line *line, const float *restrict x, float *restrict tops,
                         int32_t *restrict winners) {
    EACH_LANE tops[i] = x[i], winners[i] = 0;
    for (int32_t tap = 1; tap < line->tap_count; tap++) {
        const float *rival = x + line->taps[tap];
        EACH_LANE {
            int32_t wins = !(rival[i] <= tops[i]) & (tops[i] == tops[i]);
            winners[i] = wins ? tap : winners[i];
            tops[i] = sc_f32_from_bits((sc_f32_bits(rival[i]) & -(uint32_t)wins) |
                                       (sc_f32_bits(tops[i]) & ((uint32_t)wins - 1)));
        }
    }
}

static void maximum(const sc_window_line *line, const float *x, float *y) {
    int32_t winners[SC_PANEL];
    for (int64_t at = 0; at < line->count; at++)
        find_winners(line, x + at * line->step, y + at * SC_PANEL, winners);
}

static void maximum_gradient(const sc_window_line *line, const float *x, const float *restrict dy,
                             float *restrict dx) {
    float tops[SC_PANEL];
    int32_t winners[SC_PANEL];
    for (int64_t at = 0; at < line->count;
         at++, x += line->step, dx += line->step, dy += SC_PANEL) {
        find_winners(line, x, tops, winners);
        for (int32_t tap = 0; tap < line->tap_count; tap++) {
            float *to = dx + line->taps[tap];
            EACH_LANE to[i] +=
                sc_f32_from_bits(sc_f32_bits(dy[i]) & -(uint32_t)(winners[i] == tap));
        }
    }
}

const sc_windows SC_WINDOWS = {maximum, maximum_gradient};
