/* program.c: writes a scalar program as one stage, or as two if its reduction is split.
 *
 * In the text, operand n is at pn + on, coordinate n is in, and instruction n gives vn, or sums
 * into totaln. A pack goes through the union xn on its way in, and yn on its way out. */
#include "devices/generate/own_program.h"
#include "devices/generate/walk.h"

enum { NONE = -1 };

typedef struct writer {
    sc_source source;
    const scull_kernel *kernel;
    sc_walk walk;
    int32_t total_lanes; /* of each reduction: along a row, all lanes add to one total */
    bool varies[SCULL_MAX_INSTRUCTIONS]; /* from lane to lane */

    /* For each operand: */
    bool is_loaded[SCULL_MAX_OPERANDS], is_stored[SCULL_MAX_OPERANDS], is_total[SCULL_MAX_OPERANDS];
    scull_dtype dtypes[SCULL_MAX_OPERANDS];
    int64_t split_strides[SCULL_MAX_OPERANDS];
    sc_phrase forms[SC_FORMS]; /* at the lane */
} writer;

#define EACH_INSTRUCTION(w, i, in)                                                                 \
    for (int32_t i = 0; i < (w)->kernel->instruction_count; i++)                                   \
        for (const scull_instruction *in = &(w)->kernel->instructions[i]; in; in = NULL)
#define EACH_REDUCTION(w, i, in) EACH_INSTRUCTION(w, i, in) if (sc_is_reduction(in))

static int64_t lane_stride(const writer *w, int form) {
    return w->walk.lanes > 1 ? w->walk.axes[w->walk.rank - 1].strides[form] : 0;
}

static bool is_packed(const writer *w, int32_t operand) { return lane_stride(w, operand) == 1; }

/* A flat kernel keeps its usual strides out of the table, which then has room for more members. */
static sc_phrase stride_in(writer *w, int64_t stride) {
    bool is_usual = w->walk.rank == 1 && stride == 1;
    return is_usual ? sc_say("1") : sc_number_in(&w->source, stride);
}

/* Turns `place`, a count of packs, into the coordinates along the kept or the reduced axes. */
static void write_coordinates(writer *w, bool reduced, const char *place) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    int32_t outermost = 0;
    while (outermost < walk->rank && walk->axes[outermost].is_reduced != reduced) outermost++;
    sc_line(s, "uindex rest = %s;", place);
    for (int32_t i = walk->rank - 1; i >= outermost; i--) {
        if (walk->axes[i].is_reduced != reduced) continue;
        int32_t lanes = i == walk->rank - 1 ? walk->lanes : 1;
        int64_t extent = walk->axes[i].extent;
        if (i == outermost) {
            sc_line(s, "const index i%d = rest * %d;", i, lanes);
        } else {
            sc_phrase packs = sc_number_in(s, sc_ceil_div(extent, lanes));
            sc_line(s, "const index i%d = rest %% (uindex)%s * %d;", i, packs.chars, lanes);
            sc_line(s, "rest /= (uindex)%s;", packs.chars);
        }
        if (lanes > 1 && (s->is_general || extent % lanes))
            sc_line(s, "const index lanes = %s - i%d;", sc_number_in(s, extent).chars, i);
        else if (lanes > 1)
            sc_line(s, "const index lanes = %d;", lanes);
    }
}

static void write_form(writer *w, int form, bool with_reduced) {
    sc_source *s = &w->source;
    bool varies = false;
    for (int32_t i = 0; i < w->walk.rank; i++) varies = varies || w->walk.axes[i].strides[form];
    sc_line(s, "index o%d = 0;", form);
    for (int32_t i = 0; varies && i < w->walk.rank; i++) {
        const sc_walk_axis *axis = &w->walk.axes[i];
        if ((with_reduced || !axis->is_reduced) && (axis->strides[form] || s->is_general))
            sc_line(s, "o%d += i%d * %s;", form, i, stride_in(w, axis->strides[form]).chars);
    }
    w->forms[form] = lane_stride(w, form) ? sc_say("(o%d + lane * %s)", form,
                                                   stride_in(w, lane_stride(w, form)).chars)
                                          : sc_say("o%d", form);
}

/* ---- Packs ---- */

typedef struct chunks {
    const char *type;
    int count, bytes;
} chunks;

static chunks chunks_of(const writer *w, int32_t operand) {
    int all = (int)sc_dtype_bytes(w->dtypes[operand]) * w->walk.lanes;
    int bytes = (int)sc_min(all, SC_WIDEST_LOAD);
    const char *type = bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "u32" : "u16";
    return (chunks){type, all / bytes, bytes};
}

static void declare_packs(writer *w) {
    sc_source *s = &w->source;
    sc_line(s, "bool is_whole = lanes >= %d;", w->walk.lanes);
    for (int32_t i = 0; i < w->kernel->operand_count; i++) {
        if (!is_packed(w, i) || !(w->is_loaded[i] || w->is_stored[i])) continue;
        chunks c = chunks_of(w, i);
        sc_line(s, "union { %s chunk[%d]; %s lane[%d]; } x%d, y%d;", c.type, c.count,
                sc_c_type(w->dtypes[i]), w->walk.lanes, i, i);
        sc_line(s, "is_whole &= (size_t)(p%d + o%d) %% %d == 0;", i, i, c.bytes);
    }
}

/* Only these moves depend on alignment, so no result does. All stand in one branch, so that the
 * loads are in flight together. */
static void move_packs(writer *w, bool stores) {
    sc_source *s = &w->source;
    const bool *moves = stores ? w->is_stored : w->is_loaded;
    sc_line(s, "if (is_whole) {");
    for (int32_t i = 0; i < w->kernel->operand_count; i++)
        for (int c = 0; moves[i] && is_packed(w, i) && c < chunks_of(w, i).count; c++) {
            sc_phrase memory =
                sc_say("((GLOBAL %s *)(p%d + o%d))[%d]", chunks_of(w, i).type, i, i, c);
            if (stores)
                sc_line(s, "%s = y%d.chunk[%d];", memory.chars, i, c);
            else
                sc_line(s, "x%d.chunk[%d] = %s;", i, c, memory.chars);
        }
    sc_line(s, "} else EACH_LANE(%d) {", w->walk.lanes);
    for (int32_t i = 0; i < w->kernel->operand_count; i++)
        if (moves[i] && is_packed(w, i))
            sc_line(s,
                    stores ? "if (lane < lanes) p%d[o%d + lane] = y%d.lane[lane];"
                           : "x%d.lane[lane] = lane < lanes ? p%d[o%d + lane] : 0;",
                    i, i, i);
    sc_line(s, "}");
}

/* ---- Instructions ---- */

static sc_phrase name_of(int32_t instruction) { return sc_say("v%d", instruction); }

static sc_phrase total_of(const writer *w, int32_t instruction) {
    return sc_say("total%d[%s]", instruction, w->total_lanes > 1 ? "lane" : "0");
}

static sc_phrase load_of(const writer *w, int32_t i) {
    sc_phrase element = sc_say("p%d[%s]", i, w->forms[i].chars);
    if (is_packed(w, i))
        element = sc_say("x%d.lane[lane]", i);
    else if (lane_stride(w, i))
        element = sc_say("lane < lanes ? %s : 0", element.chars);
    return sc_loaded(w->dtypes[i], element.chars);
}

/* The stream is the hash of a user's name, so it stays out of the text. */
static sc_phrase draw_of(writer *w, const char *function, const scull_instruction *in,
                         const char *offset) {
    return sc_say("%s(v%d, (u64)v%d + (u64)%s, (u32)v%d, (u32)%s)", function, in->args[0],
                  in->args[2], offset, in->args[1], sc_word(&w->source, in->integer).chars);
}

static bool arguments_vary(const writer *w, const scull_instruction *in) {
    for (int i = 0; i < SC_COUNT(in->args); i++)
        if (in->args[i] != NONE && w->varies[in->args[i]]) return true;
    return false;
}

static bool draws_a_pack(const writer *w, const scull_instruction *in) {
    return in->opcode == SCULL_OP_RANDOM && is_packed(w, in->operand) && !arguments_vary(w, in);
}

static sc_phrase value_of(writer *w, int32_t i, const scull_instruction *in) {
    sc_phrase a = name_of(in->args[0]), b = name_of(in->args[1]), c = name_of(in->args[2]);
    switch (in->opcode) {
    case SCULL_OP_LOAD: return load_of(w, in->operand);
    case SCULL_OP_CONSTANT: return sc_literal(in->dtype, in->real, in->integer);
    case SCULL_OP_INDEX: return w->forms[in->operand];
    case SCULL_OP_RANDOM:
        return draws_a_pack(w, in) ? sc_say("draw(draws%d, lane)", i)
                                   : draw_of(w, "one_draw", in, w->forms[in->operand].chars);
    case SCULL_OP_ANCHOR: return sc_say("0");
    case SCULL_OP_CAST:
        return sc_converted(in->dtype, w->kernel->instructions[in->args[0]].dtype, a.chars);
    default: return sc_operation(in->opcode, in->dtype, a.chars, b.chars, c.chars);
    }
}

static void write_join(writer *w, const char *guard, int32_t i, const char *term) {
    const scull_instruction *in = &w->kernel->instructions[i];
    sc_phrase total = total_of(w, i);
    sc_line(&w->source, "%s%s = %s;", guard, total.chars,
            sc_operation(in->opcode, in->dtype, total.chars, term, "").chars);
}

static void write_store(writer *w, const char *guard, const scull_instruction *in) {
    const scull_instruction *from = &w->kernel->instructions[in->args[0]];
    int32_t to = in->operand, value = in->args[0];
    if (from->opcode == SCULL_OP_CAST && from->dtype == w->dtypes[to])
        value = from->args[0]; /* the store itself rounds */
    sc_phrase element =
        sc_stored(w->dtypes[to], w->kernel->instructions[value].dtype, name_of(value).chars);
    if (is_packed(w, to))
        sc_line(&w->source, "y%d.lane[lane] = %s;", to, element.chars);
    else
        sc_line(&w->source, "%sp%d[%s] = %s;", guard, to, w->forms[to].chars, element.chars);
}

static void write_instructions(writer *w, bool varying) {
    sc_source *s = &w->source;
    const char *guard = w->walk.lanes > 1 ? "if (lane < lanes) " : "";
    EACH_INSTRUCTION(w, i, in) {
        if (w->varies[i] != varying) continue;
        if (sc_is_reduction(in) && w->walk.reduces) {
            write_join(w, guard, i, name_of(in->args[0]).chars);
        } else if (in->opcode >= SCULL_OP_STORE) {
            write_store(w, guard, in);
        } else {
            sc_line(s, "%s v%d = %s;", sc_c_type(sc_held(in->dtype)), i, value_of(w, i, in).chars);
            if (in->opcode != SCULL_OP_ANCHOR) continue;
            sc_line(s, "%s{", guard);
            sc_write_anchor(s, w->kernel, name_of(i).chars, w->forms);
            sc_line(s, "}");
        }
    }
}

/* One pack's work, once its coordinates are known. */
static void write_pack(writer *w) {
    for (int form = 0; form < SC_FORMS; form++)
        if (form < w->kernel->operand_count ? !w->is_total[form]
                                            : form >= SC_ROW_FORM && w->kernel->input_count)
            write_form(w, form, true);
    if (w->walk.lanes == 1) {
        write_instructions(w, false);
        return;
    }
    declare_packs(w);
    move_packs(w, false);
    EACH_INSTRUCTION(w, i, in) {
        w->varies[i] = in->opcode == SCULL_OP_ANCHOR || in->opcode >= SCULL_OP_STORE ||
                       (in->operand != NONE && lane_stride(w, in->operand)) ||
                       arguments_vary(w, in);
    }
    write_instructions(w, false);
    EACH_INSTRUCTION(w, i, in) {
        if (draws_a_pack(w, in))
            sc_line(&w->source, "const draws draws%d = %s;", i,
                    draw_of(w, "eight_draws", in, sc_say("o%d", in->operand).chars).chars);
    }
    sc_line(&w->source, "EACH_LANE(%d) {", w->walk.lanes);
    write_instructions(w, true);
    sc_line(&w->source, "}");
    move_packs(w, true);
}

/* ---- Whole stages ---- */

static void write_map(writer *w) {
    sc_source *s = &w->source;
    sc_line(s, "const uindex pack = (uindex)GROUP * %d + THREAD;", w->walk.group_size);
    sc_line(s, "if (pack >= (uindex)%s) return;", sc_number_in(s, w->walk.kept).chars);
    write_coordinates(w, false, "pack");
    write_pack(w);
}

static sc_phrase part_of(const writer *w, int32_t instruction, const char *thread) {
    return sc_say("parts%d[lane * %d + %s]", instruction, w->walk.group_size, thread);
}

static void write_sharing(writer *w) {
    EACH_REDUCTION(w, i, in) {
        sc_line(&w->source, "EACH_LANE(%d) %s = %s;", w->total_lanes, part_of(w, i, "thread").chars,
                total_of(w, i).chars);
    }
}

/* Adds the totals of the mates at distance `step`, twice that and so on, up to `end`. */
static void write_collecting(writer *w, const char *step, const char *end) {
    sc_source *s = &w->source;
    sc_line(s, "for (u32 other = %s; other < %s; other += %s) EACH_LANE(%d) {", step, end, step,
            w->total_lanes);
    EACH_REDUCTION(w, i, in) write_join(w, "", i, part_of(w, i, "thread + other * apart").chars);
    sc_line(s, "}");
}

/* In two rounds of about the root of the team's size. */
static void write_team_total(writer *w) {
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

static void write_reduction(writer *w) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    EACH_REDUCTION(w, i, in) {
        const char *type = sc_c_type(sc_held(in->dtype));
        if (walk->team > 1)
            sc_line(s, "SHARED %s parts%d[%d];", type, i, w->total_lanes * walk->group_size);
        sc_line(s, "%s total%d[%d];", type, i, w->total_lanes);
        sc_line(s, "EACH_LANE(%d) %s = %s;", w->total_lanes, total_of(w, i).chars,
                sc_identity(in->opcode, in->dtype).chars);
    }
    sc_line(s, "const u32 thread = THREAD, team = %s, teams = %d / team;",
            walk->team > 1 ? sc_number_in(s, walk->team).chars : "1", walk->group_size);
    /* Neighbouring threads take neighbouring packs: as mates along rows, else in other teams. */
    sc_line(s, "const u32 apart = %s;",
            walk->team > 1
                ? stride_in(w, walk->reduces_rows ? 1 : walk->group_size / walk->team).chars
                : "1");
    sc_line(s, "const u32 mate = thread / apart %% team;");
    sc_line(s, "const u32 seat = thread / apart / team * apart + thread %% apart;");
    if (walk->splits > 1) {
        sc_line(s, "const uindex splits = %s;", sc_number_in(s, walk->splits).chars);
        sc_line(s, "const uindex blocks = %s;", stride_in(w, walk->blocks).chars);
        sc_line(s, "const uindex split = GROUP / blocks, block = GROUP %% blocks;");
    } else {
        sc_line(s, "const uindex splits = 1, split = 0, block = GROUP;");
    }
    sc_line(s, "const uindex pack = block * teams + seat;");
    sc_line(s, "const bool is_active = pack < (uindex)%s && split < splits;",
            stride_in(w, walk->kept).chars);
    write_coordinates(w, false, "pack");
    sc_line(s, "const uindex terms = is_active ? %s : 0;", sc_number_in(s, walk->reduced).chars);
    sc_line(s, "for (uindex term = split * team + mate; term < terms; term += splits * team) {");
    write_coordinates(w, true, "term");
    write_pack(w);
    sc_line(s, "}");
    if (walk->team > 1) write_team_total(w);
    sc_line(s, "if (mate != 0 || !is_active) return;");
    if (walk->team > 1) write_collecting(w, "1", "leaders");
    EACH_REDUCTION(w, i, in) {
        int32_t to = in->operand;
        write_form(w, to, false);
        if (walk->splits > 1)
            sc_line(s, "o%d += split * %s;", to, stride_in(w, w->split_strides[to]).chars);
        sc_line(s, "EACH_LANE(%d) %sp%d[%s] = %s;", w->total_lanes,
                w->total_lanes > 1 ? "if (lane < lanes) " : "", to, w->forms[to].chars,
                sc_stored(w->dtypes[to], in->dtype, total_of(w, i).chars).chars);
    }
}

/* Sends each reduction's totals to the workspace, and describes the stage that joins the splits. */
static void plan_second_stage(writer *w, sc_spot *spots, sc_program *second) {
    sc_walk *walk = &w->walk;
    scull_operand space = {0};
    int32_t places[SC_MOST_WALK_AXES]; /* of the kept axes in that space */
    space.rank = !walk->reduces_rows;
    for (int32_t i = 0; i < walk->rank; i++)
        if (!walk->axes[i].is_reduced) space.shape[places[i] = space.rank++] = walk->axes[i].extent;
    int32_t split_axis = walk->reduces_rows ? space.rank++ : 0;
    space.shape[split_axis] = walk->splits;
    second->space = sc_dense(SCULL_F32, space.rank, space.shape);
    second->reduced_axes = 1u << split_axis;

    sc_placed results[SCULL_MAX_OPERANDS];
    EACH_REDUCTION(w, i, in) {
        int32_t to = in->operand;
        sc_placed parts = {.type = second->space}, result = {second->space, spots[to]};
        result.type.dtype = w->dtypes[to];
        result.type.shape[split_axis] = 1;
        parts.type.dtype = w->dtypes[to] = sc_held(in->dtype);
        for (int32_t axis = 0; axis < walk->rank; axis++) {
            if (walk->axes[axis].is_reduced) continue;
            result.type.strides[places[axis]] = walk->axes[axis].strides[to];
            walk->axes[axis].strides[to] = parts.type.strides[places[axis]];
        }
        w->split_strides[to] = parts.type.strides[split_axis];
        parts.spot = spots[to] = sc_add_workspace(w->source.stages, sc_bytes(&parts.type));
        results[sc_put_access(second, SCULL_OP_LOAD, &parts, NONE)] = result;
    }
    int32_t load = 0;
    EACH_REDUCTION(w, i, in) {
        second->instructions[sc_put_access(second, in->opcode, &results[load], load)].dtype =
            in->dtype;
        load++;
    }
}

static void note_operands(writer *w) {
    for (int32_t i = 0; i < w->kernel->operand_count; i++)
        w->dtypes[i] = w->kernel->operands[i].dtype;
    EACH_INSTRUCTION(w, i, in) {
        if (in->opcode == SCULL_OP_LOAD) w->is_loaded[in->operand] = true;
        if (in->opcode < SCULL_OP_STORE) continue;
        (sc_is_reduction(in) && w->walk.reduces ? w->is_total : w->is_stored)[in->operand] = true;
    }
}

static void generate_own(sc_stages *stages, const sc_program *p, bool may_split);

/* spots: [operand_count], overwritten. */
static void generate(sc_stages *stages, const scull_kernel *kernel, sc_spot *spots,
                     bool may_split) {
    writer w = {.kernel = kernel, .walk = sc_plan_walk(stages->target, kernel, may_split)};
    sc_program second = {0};
    sc_source *s = &w.source;
    sc_source_begin(s, stages);
    s->stage.group_size = w.walk.group_size;
    s->is_general = w.walk.is_small || w.walk.rank <= 1; /* a flat kernel divides by nothing */
    s->takes_members = w.walk.rank == 1 && !kernel->input_count;
    s->has_long_index = w.walk.has_long_index;
    w.total_lanes = w.walk.reduces_rows ? 1 : w.walk.lanes;
    note_operands(&w);
    if (w.walk.splits > 1) plan_second_stage(&w, spots, &second);
    for (int32_t i = 0; i < kernel->operand_count; i++)
        if (i < kernel->input_count || w.is_loaded[i] || w.is_stored[i] || w.is_total[i])
            sc_pointer(s, sc_say("p%d", i).chars, w.dtypes[i], spots[i]);
    (w.walk.reduces ? write_reduction : write_map)(&w);
    sc_source_end(s, w.walk.blocks * w.walk.splits);
    if (w.walk.splits > 1) generate_own(stages, &second, false);
}

void sc_generate_program(sc_stages *stages, const scull_kernel *kernel) {
    sc_spot spots[SCULL_MAX_OPERANDS];
    for (int32_t i = 0; i < SC_COUNT(spots); i++) spots[i] = (sc_spot){i, 0};
    generate(stages, kernel, spots, true);
}

static void generate_own(sc_stages *stages, const sc_program *p, bool may_split) {
    scull_operand types[SCULL_MAX_OPERANDS];
    sc_spot spots[SCULL_MAX_OPERANDS] = {{0}};
    for (int32_t i = 0; i < p->operand_count; i++)
        types[i] = p->operands[i].type, spots[i] = p->operands[i].spot;
    scull_kernel kernel = {.space = p->space,
                           .reduced_axes = p->reduced_axes,
                           .operand_count = p->operand_count,
                           .instruction_count = p->instruction_count,
                           .operands = types,
                           .instructions = p->instructions};
    generate(stages, &kernel, spots, may_split);
}

void sc_generate_own_program(sc_stages *stages, const sc_program *p) {
    generate_own(stages, p, true);
}
