/* windows.c: the maximum of each window along one line of results. */
#include "devices/cpu/isa/vector.h"

typedef int32_t ints __attribute__((vector_size(LANES * 4)));

#define AT(pointer) (*(floats *)(pointer))

INLINE ints either(ints mask, ints a, ints b) { return (mask & a) | (~mask & b); }

/* The first NaN wins, or else the first maximum. *winners: their taps. */
INLINE floats find_winners(const sc_window_line *line, const float *x, ints *winners) {
    floats tops = AT(x + line->taps[0]);
    *winners = (ints){0};
    for (int32_t tap = 1; tap < line->tap_count; tap++) {
        floats rival = AT(x + line->taps[tap]);
        ints wins = ~(rival <= tops) & (tops == tops); // NOLINT(misc-redundant-expression)
        *winners = either(wins, (ints){0} + tap, *winners);
        tops = (floats)either(wins, (ints)rival, (ints)tops);
    }
    return tops;
}

static void maximum(const sc_window_line *given, const float *x, float *y) {
    const sc_window_line line = *given;
    ints winners;
    for (int64_t window = 0; window < line.count; window++, x += line.step)
        for (int64_t at = 0; at < line.channels; at += LANES, y += LANES)
            AT(y) = find_winners(&line, x + at, &winners);
}

static void maximum_gradient(const sc_window_line *given, const float *x, const float *dy,
                             float *dx) {
    const sc_window_line line = *given;
    ints winners;
    for (int64_t window = 0; window < line.count; window++, x += line.step, dx += line.step)
        for (int64_t at = 0; at < line.channels; at += LANES, dy += LANES) {
            ints gradient = (ints)AT(dy);
            find_winners(&line, x + at, &winners);
            for (int32_t tap = 0; tap < line.tap_count; tap++)
                AT(dx + at + line.taps[tap]) += (floats)(gradient & (winners == tap));
        }
}

const sc_windows SC_WINDOWS = {maximum, maximum_gradient};
