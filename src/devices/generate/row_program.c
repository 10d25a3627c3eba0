/* row_program.c: a program that reads reductions of its own rows, as a norm or a softmax does.
 *
 * It runs in passes, each of which ends with the reductions that the next ones need. Each thread
 * keeps its pack of a short row in registers. A long row is loaded again in each pass, from the
 * cache. Only the last pass stores, so a result may overwrite an input. All threads of a group
 * reach each shuffle and barrier, whether they have a row or not. */
#include "devices/generate/writer.h"

enum { NONE = -1 };

typedef struct passes {
    int32_t last;
    int32_t known_in[SCULL_MAX_INSTRUCTIONS]; /* the first pass that can use the result */
} passes;

static bool is_long(const sc_stage_writer *w) { return w->walk.kept > w->walk.apart; }

static passes find_passes(sc_stage_writer *w) {
    passes p = {0};
    SC_EACH_INSTRUCTION(w, i, in) {
        for (int j = 0; j < SC_COUNT(in->args); j++)
            if (in->args[j] != NONE)
                p.known_in[i] = (int32_t)sc_max(p.known_in[i], p.known_in[in->args[j]]);
        p.known_in[i] += sc_is_row_reduction(in);
        p.last = (int32_t)sc_max(p.last, p.known_in[i]);
        w->varies[i] =
            !sc_is_row_reduction(in) &&
            (in->opcode == SCULL_OP_ANCHOR || sc_is_reduction(in) ||
             (in->operand != NONE && sc_lane_stride(w, in->operand)) || sc_arguments_vary(w, in));
    }
    return p;
}

static void write_forms(sc_stage_writer *w, bool along_row) {
    for (int form = 0; form < SC_FORMS; form++)
        if ((sc_lane_stride(w, form) != 0) == along_row && sc_has_form(w, form))
            sc_write_form(w, form, true);
}

/* Opens a block in which the thread has a pack, if `has_pack` says so. */
static void load_pack(sc_stage_writer *w) {
    sc_source *s = &w->source;
    if (is_long(w))
        sc_line(s, "_Pragma(\"unroll 2\") for (uindex own = pack; own < %s; own += %d) {",
                sc_number_in(s, w->walk.kept).chars, w->walk.apart);
    else
        sc_line(s, "{");
    sc_write_coordinates(w, false, is_long(w) ? "own" : "pack");
    write_forms(w, true);
    sc_declare_packs(w);
    sc_line(s, "if (has_pack) {");
    sc_move_packs(w, false);
    sc_line(s, "}");
}

/* The pass's reductions or stores, and what they need that varies along the row. */
static void write_lanes(sc_stage_writer *w, const passes *p, int32_t pass) {
    bool is_needed[SCULL_MAX_INSTRUCTIONS] = {false}, has_work = false;
    for (int32_t i = w->kernel->instruction_count - 1; i >= 0; i--) {
        const scull_instruction *in = &w->kernel->instructions[i];
        is_needed[i] = sc_is_row_reduction(in) ? p->known_in[i] == pass + 1
                       : sc_is_store(in)       ? w->varies[i] && pass == p->last
                                               : w->varies[i] && is_needed[i];
        has_work = has_work || is_needed[i];
        for (int j = 0; is_needed[i] && j < SC_COUNT(in->args); j++)
            if (in->args[j] != NONE) is_needed[in->args[j]] = true;
    }
    if (!has_work) return;
    if (is_long(w)) load_pack(w);
    sc_line(&w->source, "if (has_pack) {");
    SC_EACH_INSTRUCTION(w, i, in) if (is_needed[i]) sc_write_draws(w, i);
    sc_line(&w->source, "EACH_LANE(%d) {", w->walk.lanes);
    SC_EACH_INSTRUCTION(w, i, in) if (is_needed[i]) sc_write_instruction(w, i);
    sc_line(&w->source, "}");
    if (pass == p->last) sc_move_packs(w, true);
    sc_line(&w->source, "}");
    if (is_long(w)) sc_line(&w->source, "}");
}

#define EACH_ROW_REDUCTION(w, p, pass, i, in)                                                      \
    SC_EACH_INSTRUCTION(w, i, in) if (sc_is_row_reduction(in) && (p)->known_in[i] == (pass) + 1)

static void write_shuffles(sc_stage_writer *w, int32_t i, int threads) {
    sc_source *s = &w->source;
    sc_line(s, "_Pragma(\"unroll\") for (int step = 1; step < %d; step *= 2) {", threads);
    sc_line(s, "const %s other = SHUFFLE(v%d, step);",
            sc_c_type(sc_held(w->kernel->instructions[i].dtype)), i);
    sc_write_join(w, "", i, "other");
    sc_line(s, "}");
}

/* Gives every thread of a row its totals. Rows take turns at two places in shared memory, since a
 * warp may be one barrier ahead of another. */
static void join_threads(sc_stage_writer *w, const passes *p, int32_t pass) {
    enum { MANY_WARPS = 16 };
    sc_source *s = &w->source;
    int32_t warps = w->walk.apart / SC_WARP, all_warps = w->walk.group_size / SC_WARP;
    EACH_ROW_REDUCTION(w, p, pass, i, in) {
        write_shuffles(w, i, (int)sc_min(w->walk.apart, SC_WARP));
        if (warps < 2) continue;
        sc_line(s, "SHARED %s warps%d[2][%d];", sc_c_type(sc_held(in->dtype)), i, all_warps);
        sc_line(s, "if (thread %% %d == 0) warps%d[turn][thread / %d] = v%d;", SC_WARP, i, SC_WARP,
                i);
    }
    if (warps < 2) return;
    sc_line(s, "BARRIER;");
    EACH_ROW_REDUCTION(w, p, pass, i, in) {
        if (warps % MANY_WARPS == 0) {
            sc_line(s, "v%d = warps%d[turn][mate * %d + thread %% %d];", i, i, warps, warps);
            write_shuffles(w, i, warps);
            continue;
        }
        sc_line(s, "v%d = warps%d[turn][mate * %d];", i, i, warps);
        sc_line(s, "EACH_LANE(%d) {", warps - 1);
        sc_write_join(w, "", i, sc_say("warps%d[turn][mate * %d + 1 + lane]", i, warps).chars);
        sc_line(s, "}");
    }
}

static void write_pass(sc_stage_writer *w, const passes *p, int32_t pass) {
    sc_source *s = &w->source;
    SC_EACH_INSTRUCTION(w, i, in) {
        if (!w->varies[i] && p->known_in[i] == pass && in->opcode < SCULL_OP_STORE)
            sc_write_instruction(w, i);
    }
    if (pass == 0 && !is_long(w)) load_pack(w);
    EACH_ROW_REDUCTION(w, p, pass, i, in) {
        sc_line(s, "%s v%d = %s;", sc_c_type(sc_held(in->dtype)), i,
                sc_identity(in->opcode, in->dtype).chars);
    }
    write_lanes(w, p, pass);
    if (pass < p->last) join_threads(w, p, pass);
}

void sc_write_rows(sc_stage_writer *w) {
    sc_source *s = &w->source;
    passes p = find_passes(w);
    sc_begin_reduction(w);
    sc_line(s, "const uindex rows = %s;", sc_count_in(w, w->walk.reduced).chars);
    sc_line(s, "for (uindex first = split * team, turn = 0; first < rows; first += splits * team, "
               "turn ^= 1) {");
    sc_line(s, "const bool has_pack = is_active && first + mate < rows;");
    sc_write_coordinates(w, true, "min(first + mate, rows - 1)");
    write_forms(w, false);
    for (int32_t pass = 0; pass <= p.last; pass++) write_pass(w, &p, pass);
    sc_line(s, "if (has_pack && pack == 0) {");
    SC_EACH_INSTRUCTION(w, i, in) if (sc_is_store(in) && !w->varies[i]) sc_write_instruction(w, i);
    sc_line(s, "}");
    if (!is_long(w)) sc_line(s, "}");
    sc_line(s, "}");
    if (!w->kernel->reduced_axes) return;
    sc_write_coordinates(w, false, "pack");
    sc_end_reduction(w);
}
