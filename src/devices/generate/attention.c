/* attention.c: a group owns a tile of queries, or for dk and dv a tile of keys, and walks over the
 * tiles of the others. So no two groups add to one element, and the gradient finds its scores
 * twice.
 *
 * Thread (row, column) of 16 x 16 holds 4 x 4 of a tile's scores, for the own positions
 * 4 row + i and the others 4 column + j. Of a result it holds those rows, and in each 64 of the
 * width the 4 elements from 4 column. */
#include "devices/generate/attention.h"

#include "devices/generate/own_program.h"
#include "devices/generate/source.h"

#include <math.h>

enum { SAMPLES, HEADS, POSITIONS, WIDTH, NONE = -1 };
enum {
    TILE = 64,
    THREADS = 256,
    PITCH = TILE + 4, /* floats, in shared memory: neighbouring lines start in other banks */
    DEPTH = 32        /* of the width, that is staged at a time */
};

typedef struct writer {
    sc_source source;
    const sc_attention *a;
    bool owns_keys;
    int width, held; /* of a head, and of that the elements in each thread's row of a result */
} writer;

/* Declares NAME, and NAME_at(position, i), for the group's sample and head. */
static void declare(writer *w, const char *name, const sc_placed *t) {
    sc_source *s = &w->source;
    sc_phrase strides[WIDTH + 1];
    for (int i = 0; i <= WIDTH; i++)
        strides[i] = t->type.shape[i] == 1     ? sc_say("0")
                     : t->type.strides[i] == 1 ? sc_say("1")
                                               : sc_number_in(s, t->type.strides[i]);
    sc_pointer(s, name, t->type.dtype, t->spot);
    sc_line(s, "const index %s_start = sample * %s + head / %s * %s;", name, strides[SAMPLES].chars,
            sc_number_in(s, w->a->q.type.shape[HEADS] / t->type.shape[HEADS]).chars,
            strides[HEADS].chars);
    sc_line(s, "#define %s_at(position, i) %s[%s_start + (position) * %s + (i) * %s]", name, name,
            name, strides[POSITIONS].chars, strides[WIDTH].chars);
}

/* Gives the groups. Those with the most work come first. */
static int64_t begin(writer *w, sc_stages *stages, const sc_attention *a, bool owns_keys) {
    const int64_t *shape = a->q.type.shape, keys = a->k.type.shape[POSITIONS];
    int64_t tiles = sc_ceil_div(owns_keys ? keys : shape[POSITIONS], TILE);
    int64_t all_heads = shape[SAMPLES] * shape[HEADS];
    const sc_placed *spans[] = {&a->q, &a->k, &a->v, &a->y, &a->mask, &a->dy, &a->dq, &a->dk};
    sc_source *s = &w->source;
    *w = (writer){.a = a, .owns_keys = owns_keys, .width = (int)shape[WIDTH]};
    w->held = (int)sc_ceil_div(w->width, TILE) * 4;
    sc_source_begin(s, stages);
    s->stage.group_size = THREADS;
    s->is_general = true;
    for (int i = 0; i < SC_COUNT(spans); i++)
        s->has_long_index = s->has_long_index || sc_is_long(&spans[i]->type);
    sc_line(s, "#define EACH(i, count) _Pragma(\"unroll\") for (int i = 0; i < count; i++)");
    sc_line(s, "ALIGNED SHARED float staged[%d], weights[%d];", 2 * DEPTH * PITCH, TILE * PITCH);
    sc_line(s, "const int thread = THREAD, row = thread / 16 * 4, column = thread %% 16 * 4;");
    sc_line(s, "const index all_heads = %s, heads = %s;", sc_number_in(s, all_heads).chars,
            sc_number_in(s, shape[HEADS]).chars);
    sc_line(s,
            "const index sample = GROUP %% all_heads / heads, head = GROUP %% all_heads %% heads;");
    sc_line(s, "const index queries = %s, keys = %s;", sc_number_in(s, shape[POSITIONS]).chars,
            sc_number_in(s, keys).chars);
    if (owns_keys)
        sc_line(s, "const index own = GROUP / all_heads * %d, owned = keys, others = queries;",
                TILE);
    else
        sc_line(s,
                "const index own = (%s - GROUP / all_heads) * %d, owned = queries, others = keys;",
                sc_number_in(s, tiles - 1).chars, TILE);
    sc_line(s, "const float scale = F32((u32)%s);", sc_word(s, sc_f32_bits(a->scale)).chars);
    sc_pointer(s, "tops", SCULL_F32, a->sums.spot);
    sc_line(
        s, "const index first_row = GROUP %% all_heads * queries, all_rows = all_heads * queries;");
    declare(w, "q", &a->q);
    declare(w, "k", &a->k);
    declare(w, "v", &a->v);
    if (a->has_mask) declare(w, "mask", &a->mask);
    return tiles * all_heads;
}

static void begin_tiles(writer *w) {
    bool is_causal = w->a->is_causal;
    sc_line(&w->source, "for (index other = %s; other < %s; other += %d) {",
            is_causal && w->owns_keys ? "own" : "0",
            is_causal && !w->owns_keys ? sc_say("min(others, own + %d)", TILE).chars : "others",
            TILE);
}

static sc_phrase element_of(const writer *w, const char *name, const char *position,
                            const char *end) {
    sc_phrase value = sc_loaded(w->a->q.type.dtype, sc_say("%s_at(%s, at)", name, position).chars);
    return sc_say("%s < %s && at < %d ? %s : 0", position, end, w->width, value.chars);
}

/* Declares result[4][4], the dot products of the rows of `mine` and `theirs`. */
static void write_dots(writer *w, const char *result, const char *mine, const char *theirs) {
    sc_source *s = &w->source;
    int depth = (int)sc_min(DEPTH, sc_round_up(w->width, 8));
    sc_line(s, "float %s[4][4] = {0};", result);
    sc_line(s, "for (int first = 0; first < %d; first += %d) {", w->width, depth);
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(turn, %d) {", depth / 4);
    sc_line(s, "const int line = thread / 8 + turn %% 2 * 32, d = thread %% 8 + turn / 2 * 8;");
    sc_line(s, "const int at = first + d;");
    sc_line(s, "staged[d * %d + line] = %s;", PITCH,
            element_of(w, mine, "own + line", "owned").chars);
    sc_line(s, "staged[(%d + d) * %d + line] = %s;", DEPTH, PITCH,
            element_of(w, theirs, "other + line", "others").chars);
    sc_line(s, "}");
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(d, %d) EACH(i, 4) EACH(j, 4)", depth);
    sc_line(s,
            "    %s[i][j] = fmaf(staged[d * %d + row + i], staged[(%d + d) * %d + column + j], "
            "%s[i][j]);",
            result, PITCH, DEPTH, PITCH, result);
    sc_line(s, "}");
}

/* Adds to each row of `result` the rows of `theirs`, times `factors`, a tile. */
static void write_weighing(writer *w, const char *result, const char *factors, const char *theirs) {
    sc_source *s = &w->source;
    int pitch = w->held / 4 * TILE, lines = TILE;
    while (lines * pitch > 2 * DEPTH * PITCH) lines /= 2;
    sc_line(s, "BARRIER;");
    sc_line(s, "EACH(i, 4) EACH(j, 4) weights[(column + j) * %d + row + i] = %s[i][j];", PITCH,
            factors);
    sc_line(s, "for (int first = 0; first < %d; first += %d) {", TILE, lines);
    sc_line(s, "if (first) BARRIER;");
    sc_line(s, "EACH(turn, %d) {", lines * pitch / THREADS);
    sc_line(s, "const int place = turn * %d + thread, at = place %% %d;", THREADS, pitch);
    sc_line(s, "const index position = other + first + place / %d;", pitch);
    sc_line(s, "staged[place] = %s;", element_of(w, theirs, "position", "others").chars);
    sc_line(s, "}");
    sc_line(s, "BARRIER;");
    sc_line(s,
            "_Pragma(\"unroll 16\") for (int line = 0; line < %d; line++) EACH(i, 4) EACH(j, %d)",
            lines, w->held);
    sc_line(s, "    %s[i][j] = fmaf(weights[(first + line) * %d + row + i],", result, PITCH);
    sc_line(s, "        staged[line * %d + j / 4 * %d + column + j %% 4], %s[i][j]);", pitch, TILE,
            result);
    sc_line(s, "}");
}

/* Opens a loop over the thread's scores, in which `score` is scaled and masked. */
static void begin_scores(writer *w) {
    sc_source *s = &w->source;
    write_dots(w, "scores", w->owns_keys ? "k" : "q", w->owns_keys ? "q" : "k");
    sc_line(s, "EACH(i, 4) EACH(j, 4) {");
    sc_line(s, "const index %s = own + row + i, %s = other + column + j;",
            w->owns_keys ? "key" : "query", w->owns_keys ? "query" : "key");
    sc_line(s, "const bool is_seen = query < queries && key < keys%s;",
            w->a->is_causal ? " && key <= query" : "");
    sc_phrase mask = sc_loaded(w->a->mask.type.dtype, "mask_at(query, key)");
    sc_line(s, "const float score = is_seen ? scores[i][j] * scale + (float)%s : %s;",
            w->a->has_mask ? mask.chars : "0", sc_literal(SCULL_F32, -INFINITY, 0).chars);
}

static void write_result(writer *w, const char *name, const sc_placed *t, const char *value) {
    sc_source *s = &w->source;
    declare(w, name, t);
    sc_line(s, "EACH(i, 4) EACH(j, %d) {", w->held);
    sc_line(s, "const int at = j / 4 * %d + column + j %% 4;", TILE);
    sc_line(s, "if (own + row + i < owned && at < %d) %s_at(own + row + i, at) = %s;", w->width,
            name, sc_stored(t->type.dtype, SCULL_F32, value).chars);
    sc_line(s, "}");
}

/* Each new top scales what has been summed under the old one. A row that sees no key gives zeros.
 */
void sc_generate_attention(sc_stages *stages, const sc_attention *a) {
    writer w;
    sc_source *s = &w.source;
    int64_t groups = begin(&w, stages, a, false);
    sc_line(s, "const float never = %s;", sc_literal(SCULL_F32, -INFINITY, 0).chars);
    sc_line(s, "float top[4] = {never, never, never, never}, sum[4] = {0}, total[4][%d] = {0};",
            w.held);
    begin_tiles(&w);
    begin_scores(&w);
    sc_line(s, "scores[i][j] = score;");
    sc_line(s, "}");
    sc_line(s, "EACH(i, 4) {");
    sc_line(s, "float highest = top[i];");
    sc_line(s, "EACH(j, 4) highest = fmaxf(highest, scores[i][j]);");
    sc_line(s, "EACH(step, 4) { const float next = SHUFFLE(highest, 1 << step); highest = "
               "fmaxf(highest, next); }");
    sc_line(s, "const float shift = highest == never ? 0 : highest, factor = exp(top[i] - shift);");
    sc_line(s, "top[i] = highest, sum[i] *= factor;");
    sc_line(s, "EACH(j, 4) sum[i] += scores[i][j] = exp(scores[i][j] - shift);");
    sc_line(s, "EACH(j, %d) total[i][j] *= factor;", w.held);
    sc_line(s, "}");
    write_weighing(&w, "total", "scores", "v");
    sc_line(s, "}");
    sc_line(s, "EACH(i, 4) {");
    sc_line(s, "EACH(step, 4) sum[i] += SHUFFLE(sum[i], 1 << step);");
    sc_line(s, "sum[i] = sum[i] == 0 ? 0 : 1 / sum[i];");
    sc_line(s, "if (column || own + row + i >= owned) continue;");
    sc_line(s, "tops[first_row + own + row + i] = top[i] == never ? 0 : top[i];");
    sc_line(s, "tops[all_rows + first_row + own + row + i] = sum[i];");
    sc_line(s, "}");
    write_result(&w, "y", &a->y, "(total[i][j] * sum[i])");
    sc_source_end(s, groups);
}

static void find_dots(sc_stages *stages, const sc_attention *a) {
    sc_program p = {sc_dense(SCULL_F32, WIDTH + 1, a->y.type.shape), .reduced_axes = 1u << WIDTH};
    int32_t factors[2];
    for (int i = 0; i < 2; i++) {
        int32_t value = sc_put_access(&p, SCULL_OP_LOAD, i ? &a->y : &a->dy, NONE);
        factors[i] = sc_put_operation(&p, SCULL_OP_CAST, SCULL_F32, value, NONE, NONE);
    }
    int32_t product = sc_put_operation(&p, SCULL_OP_MUL, SCULL_F32, factors[0], factors[1], NONE);
    sc_put_access(&p, SCULL_OP_STORE_SUM, &a->dots, product);
    sc_generate_own_program(stages, &p);
}

static void write_gradient(sc_stages *stages, const sc_attention *a, bool owns_keys) {
    writer w;
    sc_source *s = &w.source;
    int64_t groups = begin(&w, stages, a, owns_keys);
    declare(&w, "dy", &a->dy);
    sc_pointer(s, "dots", SCULL_F32, a->dots.spot);
    sc_line(s, "float total[4][%d] = {0}, total_dv[4][%d] = {0};", w.held, w.held);
    begin_tiles(&w);
    write_dots(&w, "slopes", owns_keys ? "v" : "dy", owns_keys ? "dy" : "v");
    begin_scores(&w);
    sc_line(s, "const index at = first_row + min(query, queries - 1);");
    sc_line(s, "scores[i][j] = is_seen ? exp(score - tops[at]) * tops[all_rows + at] : 0;");
    sc_line(s, "slopes[i][j] = is_seen ? scores[i][j] * (slopes[i][j] - dots[at]) : 0;");
    sc_line(s, "}");
    write_weighing(&w, "total", "slopes", owns_keys ? "q" : "k");
    if (owns_keys) write_weighing(&w, "total_dv", "scores", "dy");
    sc_line(s, "}");
    write_result(&w, "result", owns_keys ? &a->dk : &a->dq, "(total[i][j] * scale)");
    if (owns_keys) write_result(&w, "dv", &a->dv, "total_dv[i][j]");
    sc_source_end(s, groups);
}

void sc_generate_attention_gradient(sc_stages *stages, const sc_attention *a) {
    find_dots(stages, a);
    write_gradient(stages, a, false);
    write_gradient(stages, a, true);
}
