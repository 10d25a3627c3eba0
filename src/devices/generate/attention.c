/* attention.c: a group owns a tile of queries, or for dk and dv a tile of keys, and walks over the
 * tiles of the others. So no two groups add to one element, and the gradient finds its scores
 * twice. */
#include "devices/generate/attention_writer.h"
#include "devices/generate/own_program.h"

#include <math.h>

enum { SAMPLES, HEADS, POSITIONS, WIDTH, NONE = -1 };
enum { BOUNDS = 4 }; /* of a query's two ranges */

typedef sc_attention_writer writer;

static sc_phrase never(void) { return sc_literal(SCULL_F32, -INFINITY, 0); }

static sc_tiled declare(writer *w, const char *name, const sc_placed *t) {
    sc_source *s = &w->source;
    int64_t chunk = SC_WIDEST_LOAD / sc_dtype_bytes(t->type.dtype);
    sc_tiled made = {name, t->type.dtype, sc_pointer(s, name, t->type.dtype, t->spot),
                     t->type.strides[WIDTH] == 1 && t->type.shape[WIDTH] % chunk == 0};
    sc_phrase strides[WIDTH + 1];
    for (int i = 0; i <= WIDTH; i++) {
        strides[i] = t->type.shape[i] == 1     ? sc_say("0")
                     : t->type.strides[i] == 1 ? sc_say("1")
                                               : sc_number_in(s, t->type.strides[i]);
        if (i < WIDTH && t->type.shape[i] > 1 && t->type.strides[i] % chunk)
            made.has_whole_chunks = false;
    }
    sc_line(s, "const index %s_start = sample * %s + head / %s * %s;", name, strides[SAMPLES].chars,
            sc_number_in(s, w->a->q.type.shape[HEADS] / t->type.shape[HEADS]).chars,
            strides[HEADS].chars);
    sc_line(s, "#define %s_at(position, i) %s[%s_start + (position) * %s + (i) * %s]", name, name,
            name, strides[POSITIONS].chars, strides[WIDTH].chars);
    return made;
}

/* ---- Ranges ---- */

/* Writes each query's bounds as ints, and after them each tile's: the hulls of its ranges. */
static sc_spot find_bounds(sc_stages *stages, const sc_attention *a) {
    int64_t queries = a->q.type.shape[POSITIONS], tiles = sc_ceil_div(queries, SC_TILE);
    if (!a->has_ranges) return (sc_spot){0};
    sc_spot spot = sc_add_workspace(stages, (queries + tiles) * BOUNDS * (int64_t)sizeof(int32_t));
    sc_source s;
    sc_source_begin(&s, stages);
    s.stage.group_size = SC_TILE;
    s.is_general = true;
    s.has_long_index = sc_is_long(&a->mask.type);
    sc_pointer(&s, "ranges", SCULL_I64, a->mask.spot);
    sc_pointer(&s, "bounds", SCULL_I32, spot);
    sc_line(&s, "SHARED int hulls[%d][%d];", SC_TILE, BOUNDS);
    sc_line(&s, "const index queries = %s, keys = %s;", sc_number_in(&s, queries).chars,
            sc_number_in(&s, a->k.type.shape[POSITIONS]).chars);
    sc_line(&s, "const index query = GROUP * %d + THREAD, by_query = %s, by_bound = %s;", SC_TILE,
            sc_number_in(&s, a->mask.type.strides[0]).chars,
            sc_number_in(&s, a->mask.type.strides[1]).chars);
    sc_line(&s, "for (int i = 0; i < %d; i += 2) {", BOUNDS);
    sc_line(&s, "const index at = min(query, queries - 1) * by_query + i * by_bound;");
    sc_line(&s, "i64 low = max(ranges[at], (i64)0), high = min(ranges[at + by_bound], (i64)keys);");
    sc_line(&s, "if (low >= high) low = keys, high = 0;");
    sc_line(&s, "hulls[THREAD][i] = (int)low, hulls[THREAD][i + 1] = (int)high;");
    sc_line(&s, "}");
    sc_line(&s,
            "if (query < queries) EACH_LANE(%d) bounds[query * %d + lane] = hulls[THREAD][lane];",
            BOUNDS, BOUNDS);
    sc_line(&s, "BARRIER;");
    sc_line(&s, "if (THREAD >= %d) return;", BOUNDS);
    sc_line(&s, "int hull = hulls[0][THREAD];");
    sc_line(&s, "for (int i = 1; i < %d; i++)", SC_TILE);
    sc_line(&s,
            "    hull = THREAD %% 2 ? max(hull, hulls[i][THREAD]) : min(hull, hulls[i][THREAD]);");
    sc_line(&s, "bounds[(queries + GROUP) * %d + THREAD] = hull;", BOUNDS);
    sc_source_end(&s, tiles);
    return spot;
}

/* Whether the ranges with the bounds b[] reach into the keys from `first` to before `end`. */
static sc_phrase reaches(const char *b, const char *first, const char *end) {
    return sc_say("((%s[0] < %s & %s < %s[1]) | (%s[2] < %s & %s < %s[3]))", b, end, first, b, b,
                  end, first, b);
}

/* ---- The walk ---- */

/* Puts what belongs to each query of a tile into shared memory. */
static void note_queries(writer *w, const char *first) {
    sc_source *s = &w->source;
    if (!w->is_gradient && !w->a->has_ranges) return;
    sc_line(s, "if (thread < %d) {", SC_TILE);
    sc_line(s, "const index query = min(%s + thread, queries - 1), at = first_row + query;", first);
    if (w->is_gradient)
        sc_line(s, "notes[thread][0] = tops[at], notes[thread][1] = tops[all_rows + at], "
                   "notes[thread][2] = dots[at];");
    if (w->a->has_ranges)
        sc_line(s, "EACH(i, %d) seen[thread][i] = bounds[query * %d + i];", BOUNDS, BOUNDS);
    sc_line(s, "}");
}

static void declare_tensors(writer *w, sc_spot bounds) {
    const sc_attention *a = w->a;
    sc_source *s = &w->source;
    sc_tiled *of_queries = w->owns_keys ? w->theirs : w->mine;
    sc_tiled *of_keys = w->owns_keys ? w->mine : w->theirs;
    of_queries[0] = declare(w, "q", &a->q);
    of_keys[0] = declare(w, "k", &a->k);
    of_keys[1] = declare(w, "v", &a->v);
    sc_pointer(s, "tops", SCULL_F32, a->sums.spot);
    if (a->has_mask) declare(w, "mask", &a->mask);
    if (a->has_ranges) {
        sc_pointer(s, "bounds", SCULL_I32, bounds);
        sc_line(s, "ALIGNED SHARED int seen[%d][%d];", SC_TILE, BOUNDS);
    }
    if (!w->is_gradient) return;
    of_queries[1] = declare(w, "dy", &a->dy);
    sc_pointer(s, "dots", SCULL_F32, a->dots.spot);
    sc_line(s, "ALIGNED SHARED float notes[%d][4];", SC_TILE);
}

/* w: has its first fields. Gives the groups. Those with the most work come first. */
static int64_t begin(writer *w, sc_stages *stages, sc_spot bounds) {
    const sc_attention *a = w->a;
    const int64_t *shape = a->q.type.shape, keys = a->k.type.shape[POSITIONS];
    int64_t tiles = sc_ceil_div(w->owns_keys ? keys : shape[POSITIONS], SC_TILE);
    int64_t all_heads = shape[SAMPLES] * shape[HEADS];
    const sc_placed *spans[] = {&a->q, &a->k, &a->v, &a->y, &a->mask, &a->dy, &a->dq, &a->dk};
    sc_source *s = &w->source;
    w->width = (int)shape[WIDTH];
    w->products =
        a->has_tensor_cores && sc_is_half(a->q.type.dtype) && w->width <= SC_WIDEST_MMA_HEAD
            ? &sc_mma_products
            : &sc_fma_products;
    sc_source_begin(s, stages);
    s->is_general = true;
    for (int i = 0; i < SC_COUNT(spans); i++)
        s->has_long_index = s->has_long_index || sc_is_long(&spans[i]->type);
    sc_line(s, "#define EACH(i, count) _Pragma(\"unroll\") for (int i = 0; i < count; i++)");
    sc_line(s, "const int thread = THREAD;");
    sc_line(s, "const index all_heads = %s, heads = %s;", sc_number_in(s, all_heads).chars,
            sc_number_in(s, shape[HEADS]).chars);
    sc_line(s,
            "const index sample = GROUP %% all_heads / heads, head = GROUP %% all_heads %% heads;");
    sc_line(s, "const index queries = %s, keys = %s;", sc_number_in(s, shape[POSITIONS]).chars,
            sc_number_in(s, keys).chars);
    if (w->owns_keys)
        sc_line(s, "const index own = GROUP / all_heads * %d, owned = keys, others = queries;",
                SC_TILE);
    else
        sc_line(s,
                "const index own = (%s - GROUP / all_heads) * %d, owned = queries, others = keys;",
                sc_number_in(s, tiles - 1).chars, SC_TILE);
    sc_line(s, "const float scale = F32((u32)%s);", sc_word(s, sc_f32_bits(a->scale)).chars);
    sc_line(
        s, "const index first_row = GROUP %% all_heads * queries, all_rows = all_heads * queries;");
    declare_tensors(w, bounds);
    if (!w->owns_keys) note_queries(w, "own");
    w->products->begin(w);
    return tiles * all_heads;
}

static void begin_tiles(writer *w) {
    sc_source *s = &w->source;
    bool is_causal = w->a->is_causal;
    const char *first_query = w->owns_keys ? "other" : "own";
    const char *first_key = w->owns_keys ? "own" : "other";
    sc_phrase find_hull = sc_say("EACH(i, %d) hull[i] = bounds[(queries + %s / %d) * %d + i];",
                                 BOUNDS, first_query, SC_TILE, BOUNDS);
    if (w->a->has_ranges) sc_line(s, "int hull[%d];", BOUNDS);
    if (w->a->has_ranges && !w->owns_keys) sc_line(s, "%s", find_hull.chars);
    sc_line(s, "for (index other = %s; other < %s; other += %d) {",
            is_causal && w->owns_keys ? "own" : "0",
            is_causal && !w->owns_keys ? sc_say("min(others, own + %d)", SC_TILE).chars : "others",
            w->span);
    if (w->a->has_ranges) {
        sc_phrase end = sc_say("%s + %d", first_key, w->owns_keys ? SC_TILE : w->span);
        if (w->owns_keys) sc_line(s, "%s", find_hull.chars);
        sc_line(s, "if (!%s) continue;", reaches("hull", first_key, end.chars).chars);
    }
    sc_line(s, "BARRIER;");
    if (w->owns_keys) note_queries(w, "other");
    if (!w->products->stage) return; /* its products start with a barrier */
    w->products->stage(w);
    sc_line(s, "BARRIER;");
}

/* Opens a loop over the thread's scores, in which `score` is scaled and masked. Its query is the
 * tile's `nth`. */
static void begin_scores(writer *w) {
    sc_source *s = &w->source;
    w->products->dots(w, "scores", 0);
    sc_line(s, "EACH(i, %d) EACH(j, %d) {", w->rows, w->columns);
    sc_line(s, "const int nth = %s;", w->owns_keys ? "COLUMN(j)" : "ROW(i)");
    sc_line(s, "const index %s = own + ROW(i), %s = other + COLUMN(j);",
            w->owns_keys ? "key" : "query", w->owns_keys ? "query" : "key");
    sc_line(s, "const bool is_seen = query < queries & %s%s;",
            w->a->has_ranges ? reaches("seen[nth]", "key", "key + 1").chars : "key < keys",
            w->a->is_causal ? " & key <= query" : "");
    sc_phrase mask = sc_loaded(w->a->mask.type.dtype, "mask_at(query, key)");
    sc_line(s, "const float score = is_seen ? scores[i][j] * scale%s : %s;",
            w->a->has_mask ? sc_say(" + (float)%s", mask.chars).chars : "", never().chars);
}

static void write_result(writer *w, const char *name, const sc_placed *t, const char *value) {
    sc_source *s = &w->source;
    sc_tiled to = declare(w, name, t);
    sc_line(s, "EACH(i, %d) EACH(pair, %d) {", w->rows, w->held / 2);
    sc_line(s, "const int at = AT(2 * pair);");
    sc_line(s, "if (own + ROW(i) >= owned || at >= %d) continue;", w->width);
    sc_line(s, "float both[2];");
    sc_line(s, "EACH_LANE(2) { const int j = 2 * pair + lane; both[lane] = %s; }", value);
    if (to.has_whole_chunks && sc_is_half(to.dtype))
        sc_line(s, "if (%s) *(u32 *)&%s_at(own + ROW(i), at) = two_%s(both); else",
                sc_is_aligned(s, to.spot, name, SC_WIDEST_LOAD, true).chars, name,
                scull_dtype_name(to.dtype));
    sc_line(s, "EACH_LANE(2) if (at + lane < %d) %s_at(own + ROW(i), at + lane) = %s;", w->width,
            name, sc_stored(to.dtype, SCULL_F32, "both[lane]").chars);
    sc_line(s, "}");
}

/* ---- The kernels ---- */

/* Each new top scales what has been summed under the old one. A row that sees no key gives zeros.
 */
void sc_generate_attention(sc_stages *stages, const sc_attention *a) {
    if (sc_generate_one_query(stages, a)) return;
    writer w = {.a = a};
    sc_source *s = &w.source;
    int64_t groups = begin(&w, stages, find_bounds(stages, a));
    const char *exp = w.products->exp;
    int shuffles = __builtin_ctz((unsigned)w.row_threads);
    sc_line(s, "const float never = %s;", never().chars);
    sc_line(s, "float top[%d], sum[%d] = {0}, total[%d][%d] = {0};", w.rows, w.rows, w.rows,
            w.held);
    sc_line(s, "EACH(i, %d) top[i] = never;", w.rows);
    begin_tiles(&w);
    begin_scores(&w);
    sc_line(s, "scores[i][j] = score;");
    sc_line(s, "}");
    sc_line(s, "EACH(i, %d) {", w.rows);
    sc_line(s, "float highest = top[i];");
    sc_line(s, "EACH(j, %d) highest = fmaxf(highest, scores[i][j]);", w.columns);
    sc_line(s,
            "EACH(step, %d) { const float next = SHUFFLE(highest, 1 << step); highest = "
            "fmaxf(highest, next); }",
            shuffles);
    sc_line(s, "const float shift = highest == never ? 0 : highest, factor = %s(top[i] - shift);",
            exp);
    sc_line(s, "top[i] = highest, sum[i] *= factor;");
    sc_line(s, "EACH(j, %d) sum[i] += scores[i][j] = %s(scores[i][j] - shift);", w.columns, exp);
    sc_line(s, "EACH(j, %d) total[i][j] *= factor;", w.held);
    sc_line(s, "}");
    w.products->weigh(&w, "total", "scores", 1);
    sc_line(s, "}");
    sc_line(s, "EACH(i, %d) {", w.rows);
    sc_line(s, "EACH(step, %d) sum[i] += SHUFFLE(sum[i], 1 << step);", shuffles);
    sc_line(s, "sum[i] = sum[i] == 0 ? 0 : 1 / sum[i];");
    sc_line(s, "if (column || own + ROW(i) >= owned) continue;");
    sc_line(s, "tops[first_row + own + ROW(i)] = top[i] == never ? 0 : top[i];");
    sc_line(s, "tops[all_rows + first_row + own + ROW(i)] = sum[i];");
    sc_line(s, "}");
    write_result(&w, "y", &a->y, "total[i][j] * sum[i]");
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

static void write_gradient(sc_stages *stages, const sc_attention *a, sc_spot bounds,
                           bool owns_keys) {
    writer w = {.a = a, .is_gradient = true, .owns_keys = owns_keys};
    sc_source *s = &w.source;
    int64_t groups = begin(&w, stages, bounds);
    sc_line(s, "float total[%d][%d] = {0}, total_dv[%d][%d] = {0};", w.rows, w.held, w.rows,
            w.held);
    begin_tiles(&w);
    w.products->dots(&w, "slopes", 1);
    begin_scores(&w);
    sc_line(s, "scores[i][j] = is_seen ? %s(score - notes[nth][0]) * notes[nth][1] : 0;",
            w.products->exp);
    sc_line(s,
            "slopes[i][j] = is_seen ? scores[i][j] * (slopes[i][j] - notes[nth][2]) * scale : 0;");
    sc_line(s, "}");
    w.products->weigh(&w, "total", "slopes", 0);
    if (owns_keys) w.products->weigh(&w, "total_dv", "scores", 1);
    sc_line(s, "}");
    write_result(&w, "result", owns_keys ? &a->dk : &a->dq, "total[i][j]");
    if (owns_keys) write_result(&w, "dv", &a->dv, "total_dv[i][j]");
    sc_source_end(s, groups);
}

void sc_generate_attention_gradient(sc_stages *stages, const sc_attention *a) {
    sc_spot bounds = find_bounds(stages, a);
    find_dots(stages, a);
    write_gradient(stages, a, bounds, false);
    write_gradient(stages, a, bounds, true);
}
