/* attention_mma.c: products of 16-bit tiles on tensor cores, as PTX's mma.m16n8k16 lays them out.
 *
 * Each of four warps owns 16 rows, which stay in its registers. The others' two tiles lie in shared
 * memory. Scores come out just as the next product takes them in, so they never leave registers. */
#include "devices/generate/attention_writer.h"

enum {
    THREADS = 128,
    STEP = 16 /* of both depth and columns */,
    CHUNK = 8 /* elements in a load */
};

static int steps_of(const sc_attention_writer *w) { return (int)sc_ceil_div(w->width, STEP); }
static const char *type_of(const sc_attention_writer *w) {
    return scull_dtype_name(w->mine->dtype);
}

/* Copies `count` positions from `first` into the tiles, with zeros past `end` and past the width.
 * All loads come first, so that they are in flight together. */
static void copy_tiles(sc_attention_writer *w, const sc_tiled *from, int tiles, int count,
                       const char *first, const char *end) {
    sc_source *s = &w->source;
    int chunks = steps_of(w) * STEP / CHUNK, turns = (int)sc_ceil_div(count * chunks, THREADS);
    sc_phrase each =
        sc_say("EACH(turn, %d) { const int place = turn * %d + thread, line = place / %d, at = "
               "place %% %d * %d; if (line < %d) {",
               turns, THREADS, chunks, chunks, CHUNK, count);
    sc_line(s, "{");
    sc_line(s, "union { uint4 chunk; u16 lane[%d]; } packs[%d][%d] = {0};", CHUNK, tiles, turns);
    sc_line(s, "%s", each.chars);
    sc_line(s, "if (%s + line < %s && at < %d) {", first, end, w->width);
    for (int i = 0; i < tiles; i++) {
        const char *name = from[i].name;
        if (from[i].has_whole_chunks)
            sc_line(s, "if (%s) packs[%d][turn].chunk = *(uint4 *)&%s_at(%s + line, at); else",
                    sc_is_aligned(s, from[i].spot, name, SC_WIDEST_LOAD, true).chars, i, name,
                    first);
        sc_line(s,
                "EACH_LANE(%d) if (at + lane < %d) packs[%d][turn].lane[lane] = %s_at(%s + line, "
                "at + lane);",
                CHUNK, w->width, i, name, first);
    }
    sc_line(s, "}");
    sc_line(s, "} }");
    sc_line(s, "%s", each.chars);
    sc_line(s, "EACH(i, %d) *(uint4 *)&tiles[i][line][at] = packs[i][turn].chunk;", tiles);
    sc_line(s, "} }");
    sc_line(s, "}");
}

static void begin(sc_attention_writer *w) {
    sc_source *s = &w->source;
    int steps = steps_of(w), owned = 1 + w->is_gradient;
    s->stage.group_size = THREADS;
    /* A wide head's gradient would run out of registers. */
    w->span = w->is_gradient && w->width > SC_TILE ? SC_TILE / 2 : SC_TILE;
    w->rows = 2, w->columns = w->span / 4, w->held = steps * STEP / 4, w->row_threads = 4;
    /* With a chunk to spare, any 8 lines in a row start in other banks. */
    sc_line(s, "ALIGNED SHARED u16 tiles[2][%d][%d];", SC_TILE, steps * STEP + CHUNK);
    sc_line(s, "const int seat = thread %% 32, row = thread / 32 * 16 + seat / 4;");
    sc_line(s, "const int column = seat %% 4 * 2;");
    sc_line(s, "#define ROW(i) (row + (i) * 8)");
    sc_line(s, "#define COLUMN(j) ((j) / 2 * 8 + column + (j) %% 2)");
    sc_line(s, "#define AT(j) COLUMN(j)");
    copy_tiles(w, w->mine, owned, SC_TILE, "own", "owned");
    sc_line(s, "BARRIER;");
    sc_line(s, "u32 mine[%d][%d][4];", owned, steps);
    sc_line(s, "EACH(i, %d) EACH(d, %d)", owned, steps);
    sc_line(s, "    load_matrices(mine[i][d], &tiles[i][thread / 32 * 16 + seat %% 16][d * 16 + "
               "seat / 16 * 8]);");
}

static void stage(sc_attention_writer *w) {
    copy_tiles(w, w->theirs, 2, w->span, "other", "others");
}

/* Adds a times the 16 x 16 in `b` to 16 columns of the result, from 16 n. */
static void write_step(sc_attention_writer *w, const char *result, const char *a) {
    sc_line(&w->source,
            "EACH(h, 2) mma_%s(&%s[0][4 * n + 2 * h], &%s[1][4 * n + 2 * h], %s, b + 2 * h);",
            type_of(w), result, result, a);
}

static void dots(sc_attention_writer *w, const char *result, int pair) {
    sc_source *s = &w->source;
    sc_line(s, "float %s[2][%d] = {0};", result, w->columns);
    sc_line(s, "EACH(d, %d) EACH(n, %d) {", steps_of(w), w->span / STEP);
    sc_line(s, "u32 b[4];");
    sc_line(s,
            "load_matrices(b, &tiles[%d][n * 16 + seat / 16 * 8 + seat %% 8][d * 16 + seat / 8 %% "
            "2 * 8]);",
            pair);
    write_step(w, result, sc_say("mine[%d][d]", pair).chars);
    sc_line(s, "}");
}

static void weigh(sc_attention_writer *w, const char *result, const char *factors, int pair) {
    sc_source *s = &w->source;
    sc_line(s, "EACH(d, %d) {", w->span / STEP);
    sc_line(s, "u32 a[4], b[4];");
    sc_line(s, "EACH(i, 4) a[i] = two_%s(&%s[i %% 2][4 * d + i / 2 * 2]);", type_of(w), factors);
    sc_line(s, "EACH(n, %d) {", steps_of(w));
    sc_line(s, "load_transposed(b, &tiles[%d][d * 16 + seat %% 16][n * 16 + seat / 16 * 8]);",
            pair);
    write_step(w, result, "a");
    sc_line(s, "}");
    sc_line(s, "}");
}

const sc_tile_products sc_mma_products = {begin, stage, dots, weigh, "quick_exp"};
