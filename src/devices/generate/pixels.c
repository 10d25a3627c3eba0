#include "devices/generate/source.h"

void sc_write_pixel_task(sc_source *s, const scull_operand *space, int lanes) {
    static const int orders[][4] = {{1, 3, 2, 0}, {3, 2, 1, 0}};
    const int *inner_first = orders[lanes == 1 && space->strides[1] != 1];
    sc_line(s, "uindex rest = (uindex)GROUP * %d + THREAD;", s->stage.group_size);
    sc_line(s, "if (rest >= (uindex)%s) return;",
            sc_number_in(s, sc_elements(space) / lanes).chars);
    for (int i = 0; i < SC_COUNT(*orders); i++, lanes = 1) {
        sc_phrase dim = sc_number_in(s, space->shape[inner_first[i]] / lanes);
        sc_line(s, "const index i%d = rest %% (uindex)%s * %d;", inner_first[i], dim.chars, lanes);
        sc_line(s, "rest /= (uindex)%s;", dim.chars);
    }
}

sc_phrase sc_offset_at(sc_source *s, const scull_operand *t, const char *sample,
                       const char *channel, const char *row, const char *column) {
    sc_phrase strides[4];
    for (int i = 0; i < 4; i++) strides[i] = sc_number_in(s, t->strides[i]);
    return sc_say("(%s * %s + %s * %s + %s * %s + %s * %s)", sample, strides[0].chars, channel,
                  strides[1].chars, row, strides[2].chars, column, strides[3].chars);
}
