/* reduction.c: the threads of a team each reduce some terms, and then join their totals. */
#include "devices/generate/writer.h"

static sc_phrase part_of(const sc_stage_writer *w, int32_t instruction, const char *thread) {
    return sc_say("parts%d[lane * %d + %s]", instruction, w->walk.group_size, thread);
}

static void write_sharing(sc_stage_writer *w) {
    SC_EACH_REDUCTION(w, i, in) {
        sc_line(&w->source, "EACH_LANE(%d) %s = %s;", w->total_lanes, part_of(w, i, "thread").chars,
                sc_total_of(w, i).chars);
    }
}

/* Adds the totals of the mates at distance `step`, twice that and so on, up to `end`. */
static void write_collecting(sc_stage_writer *w, const char *step, const char *end) {
    sc_source *s = &w->source;
    sc_line(s, "for (u32 other = %s; other < %s; other += %s) EACH_LANE(%d) {", step, end, step,
            w->total_lanes);
    SC_EACH_REDUCTION(w, i, in)
    sc_write_join(w, "", i, part_of(w, i, "thread + other * apart").chars);
    sc_line(s, "}");
}

/* In two rounds of about the root of the team's size. */
static void write_team_total(sc_stage_writer *w) {
    sc_source *s = &w->source;
    int32_t leaders = 1;
    while (leaders * leaders < w->walk.team) leaders *= 2;
    sc_line(s, "const u32 leaders = %s;", sc_number_in(s, leaders).chars);
    write_sharing(w);
    sc_line(s, "BARRIER;");
    sc_line(s, "if (mate < leaders) {");
    write_collecting(w, "leaders", "team");
    write_sharing(w);
    sc_line(s, "}");
    sc_line(s, "BARRIER;");
}

void sc_begin_reduction(sc_stage_writer *w) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    SC_EACH_REDUCTION(w, i, in) {
        const char *type = sc_c_type(sc_held(in->dtype));
        if (walk->team > 1)
            sc_line(s, "SHARED %s parts%d[%d];", type, i, w->total_lanes * walk->group_size);
        sc_line(s, "%s total%d[%d];", type, i, w->total_lanes);
        sc_line(s, "EACH_LANE(%d) %s = %s;", w->total_lanes, sc_total_of(w, i).chars,
                sc_identity(in->opcode, in->dtype).chars);
    }
    sc_line(s, "const u32 thread = THREAD, team = %s, teams = %d / team;",
            walk->team > 1 ? sc_number_in(s, walk->team).chars : "1", walk->group_size);
    /* Neighbouring threads take neighbouring packs: as mates along rows, else in other teams. */
    sc_line(s, "const u32 apart = %s;", walk->team > 1 ? sc_stride_in(w, walk->apart).chars : "1");
    sc_line(s, "const u32 mate = thread / apart %% team;");
    sc_line(s, "const u32 seat = thread / apart / team * apart + thread %% apart;");
    if (walk->splits > 1) {
        sc_line(s, "const uindex splits = %s;", sc_count_in(w, walk->splits).chars);
        sc_line(s, "const uindex blocks = %s;", sc_stride_in(w, walk->blocks).chars);
        sc_line(s, "const uindex split = GROUP / blocks, block = GROUP %% blocks;");
    } else {
        sc_line(s, "const uindex splits = 1, split = 0, block = GROUP;");
    }
    sc_line(s, "const uindex pack = block * teams + seat;");
    sc_line(s, "const bool is_active = pack < (uindex)%s && split < splits;",
            sc_stride_in(w, walk->kept).chars);
}

void sc_end_reduction(sc_stage_writer *w) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    if (walk->team > 1) write_team_total(w);
    sc_line(s, "if (mate != 0 || !is_active) return;");
    if (walk->team > 1) write_collecting(w, "1", "leaders");
    SC_EACH_REDUCTION(w, i, in) {
        int32_t to = in->operand;
        sc_write_form(w, to, false);
        if (walk->splits > 1)
            sc_line(s, "o%d += split * %s;", to, sc_stride_in(w, w->split_strides[to]).chars);
        sc_line(s, "EACH_LANE(%d) %sp%d[%s] = %s;", w->total_lanes,
                w->total_lanes > 1 ? "if (lane < lanes) " : "", to, w->forms[to].chars,
                sc_stored(w->dtypes[to], in->dtype, sc_total_of(w, i).chars).chars);
    }
}

void sc_write_reduction(sc_stage_writer *w) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    sc_begin_reduction(w);
    sc_write_coordinates(w, false, "pack");
    sc_line(s, "const uindex terms = is_active ? %s : 0;", sc_number_in(s, walk->reduced).chars);
    sc_line(s, "for (uindex term = split * team + mate; term < terms; term += splits * team) {");
    sc_write_coordinates(w, true, "term");
    sc_write_pack(w);
    sc_line(s, "}");
    sc_end_reduction(w);
}
