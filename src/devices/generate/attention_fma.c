/* attention_fma.c: products of tiles in f32, without tensor cores. Thread (row, column) of 16 x 16
 * holds 4 x 4 scores, and in each 64 of a result's width the 4 elements from its column. */
#include "devices/generate/attention_writer.h"

enum {
    THREADS = 256,
    PITCH = SC_TILE + 4, /* floats, in shared memory: neighbouring lines start in other banks */
    DEPTH = 32           /* of the width, that is staged at a time */
};

static void begin(sc_attention_writer *w) {
    sc_source *s = &w->source;
    s->stage.group_size = THREADS;
    w->rows = w->columns = 4, w->span = SC_TILE, w->row_threads = 16;
    w->held = (int)sc_ceil_div(w->width, SC_TILE) * 4;
    sc_line(s, "ALIGNED SHARED float staged[%d], weights[%d];", 2 * DEPTH * PITCH, SC_TILE * PITCH);
    sc_line(s, "const int row = thread / 16 * 4, column = thread %% 16 * 4;");
    sc_line(s, "#define ROW(i) (row + (i))");
    sc_line(s, "#define COLUMN(j) (column + (j))");
    sc_line(s, "#define AT(j) ((j) / 4 * %d + column + (j) %% 4)", SC_TILE);
}

static sc_phrase element_of(const sc_attention_writer *w, const sc_tiled *t, const char *position,
                            const char *end) {
    sc_phrase value = sc_loaded(t->dtype, sc_say("%s_at(%s, at)", t->name, position).chars);
    return sc_say("%s < %s && at < %d ? %s : 0", position, end, w->width, value.chars);
}

static void dots(sc_attention_writer *w, const char *result, int pair) {
    sc_source *s = &w->source;
    int depth = (int)sc_min(DEPTH, sc_round_up(w->width, 8));
    sc_line(s, "float %s[4][4] = {0};", result);
    sc_line(s, "for (int first = 0; first < %d; first += %d) {", w->width, depth);
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(turn, %d) {", depth / 4);
    sc_line(s, "const int line = thread / 8 + turn %% 2 * 32, d = thread %% 8 + turn / 2 * 8;");
    sc_line(s, "const int at = first + d;");
    sc_line(s, "staged[d * %d + line] = %s;", PITCH,
            element_of(w, &w->mine[pair], "own + line", "owned").chars);
    sc_line(s, "staged[(%d + d) * %d + line] = %s;", DEPTH, PITCH,
            element_of(w, &w->theirs[pair], "other + line", "others").chars);
    sc_line(s, "}");
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(d, %d) EACH(i, 4) EACH(j, 4)", depth);
    sc_line(s,
            "    %s[i][j] = fmaf(staged[d * %d + row + i], staged[(%d + d) * %d + column + j], "
            "%s[i][j]);",
            result, PITCH, DEPTH, PITCH, result);
    sc_line(s, "}");
}

static void weigh(sc_attention_writer *w, const char *result, const char *factors, int pair) {
    sc_source *s = &w->source;
    int pitch = w->held / 4 * SC_TILE, lines = SC_TILE;
    while (lines * pitch > 2 * DEPTH * PITCH) lines /= 2;
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(i, 4) EACH(j, 4) weights[(column + j) * %d + row + i] = %s[i][j];", PITCH,
            factors);
    sc_line(s, "for (int first = 0; first < %d; first += %d) {", SC_TILE, lines);
    sc_line(s, "if (first) BARRIER;");
    sc_line(s, "EACH(turn, %d) {", lines * pitch / THREADS);
    sc_line(s, "const int place = turn * %d + thread, at = place %% %d;", THREADS, pitch);
    sc_line(s, "const index position = other + first + place / %d;", pitch);
    sc_line(s, "staged[place] = %s;", element_of(w, &w->theirs[pair], "position", "others").chars);
    sc_line(s, "}");
    sc_line(s, "BARRIER;");
    sc_line(s,
            "_Pragma(\"unroll 16\") for (int line = 0; line < %d; line++) EACH(i, 4) EACH(j, %d)",
            lines, w->held);
    sc_line(s, "    %s[i][j] = fmaf(weights[(first + line) * %d + row + i],", result, PITCH);
    sc_line(s, "        staged[line * %d + AT(j)], %s[i][j]);", pitch, result);
    sc_line(s, "}");
}

const sc_tile_products sc_fma_products = {begin, NULL, dots, weigh, "exp"};
