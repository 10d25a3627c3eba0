/* pack.c: what one thread does with one pack: its coordinates, moves and instructions. */
#include "devices/generate/writer.h"

enum { NONE = -1 };

int64_t sc_lane_stride(const sc_stage_writer *w, int form) {
    return w->walk.lanes > 1 ? w->walk.axes[w->walk.rank - 1].strides[form] : 0;
}

static bool is_packed(const sc_stage_writer *w, int32_t operand) {
    return sc_lane_stride(w, operand) == 1;
}

sc_phrase sc_stride_in(sc_stage_writer *w, int64_t stride) {
    bool is_usual = w->walk.rank == 1 && stride == 1;
    return is_usual ? sc_say("1") : sc_number_in(&w->source, stride);
}

sc_phrase sc_count_in(sc_stage_writer *w, int64_t count) {
    return w->walk.is_by_rows ? sc_say("(index)%s", sc_word(&w->source, count).chars)
                              : sc_number_in(&w->source, count);
}

void sc_write_coordinates(sc_stage_writer *w, bool reduced, const char *place) {
    sc_source *s = &w->source;
    const sc_walk *walk = &w->walk;
    int32_t outermost = 0;
    while (outermost < walk->rank && walk->axes[outermost].is_reduced != reduced) outermost++;
    sc_line(s, "uindex rest = %s;", place);
    for (int32_t i = walk->rank - 1; i >= outermost; i--) {
        if (walk->axes[i].is_reduced != reduced) continue;
        int32_t lanes = i == walk->rank - 1 ? walk->lanes : 1;
        int64_t dim = walk->axes[i].dim;
        if (i == outermost) {
            sc_line(s, "const index i%d = rest * %d;", i, lanes);
        } else {
            sc_phrase packs = sc_number_in(s, sc_ceil_div(dim, lanes));
            sc_line(s, "const index i%d = rest %% (uindex)%s * %d;", i, packs.chars, lanes);
            sc_line(s, "rest /= (uindex)%s;", packs.chars);
        }
        if (dim % lanes)
            sc_line(s, "const index lanes = %s - i%d;", sc_number_in(s, dim).chars, i);
        else if (lanes > 1)
            sc_line(s, "const index lanes = %d;", lanes);
    }
}

bool sc_has_form(const sc_stage_writer *w, int form) {
    return form < w->kernel->operand_count ? !w->is_total[form]
                                           : form >= SC_ROW_FORM && w->kernel->input_count;
}

void sc_write_form(sc_stage_writer *w, int form, bool with_reduced) {
    sc_source *s = &w->source;
    bool varies = false;
    for (int32_t i = 0; i < w->walk.rank; i++) varies = varies || w->walk.axes[i].strides[form];
    sc_line(s, "index o%d = 0;", form);
    for (int32_t i = 0; varies && i < w->walk.rank; i++) {
        const sc_walk_axis *axis = &w->walk.axes[i];
        if ((with_reduced || !axis->is_reduced) && (axis->strides[form] || s->is_general))
            sc_line(s, "o%d += i%d * %s;", form, i, sc_stride_in(w, axis->strides[form]).chars);
    }
    w->forms[form] =
        sc_lane_stride(w, form)
            ? sc_say("(o%d + lane * %s)", form, sc_stride_in(w, sc_lane_stride(w, form)).chars)
            : sc_say("o%d", form);
}

/* ---- Packs ---- */

typedef struct chunks {
    const char *type;
    int count, bytes;
} chunks;

static chunks chunks_of(const sc_stage_writer *w, int32_t operand) {
    int all = (int)sc_dtype_bytes(w->dtypes[operand]) * w->walk.lanes;
    int bytes = (int)sc_min(all, SC_WIDEST_LOAD);
    const char *type = bytes == 16 ? "uint4" : bytes == 8 ? "uint2" : bytes == 4 ? "u32" : "u16";
    return (chunks){type, all / bytes, bytes};
}

void sc_declare_packs(sc_stage_writer *w) {
    sc_source *s = &w->source;
    sc_line(s, "bool is_whole = lanes >= %d;", w->walk.lanes);
    for (int32_t i = 0; i < w->kernel->operand_count; i++) {
        if (!is_packed(w, i) || !(w->is_loaded[i] || w->is_stored[i])) continue;
        chunks c = chunks_of(w, i);
        sc_line(s, "union { %s chunk[%d]; %s lane[%d]; } x%d, y%d;", c.type, c.count,
                sc_c_type(w->dtypes[i]), w->walk.lanes, i, i);
        bool is_regular = true;
        for (int32_t axis = 0; axis < w->walk.rank - 1; axis++)
            is_regular =
                is_regular &&
                w->walk.axes[axis].strides[i] * sc_dtype_bytes(w->dtypes[i]) % c.bytes == 0;
        sc_line(s, "is_whole &= %s;",
                sc_is_aligned(s, w->spots[i], sc_say("p%d + o%d", i, i).chars, c.bytes, is_regular)
                    .chars);
    }
}

/* Only these moves depend on alignment, so no result does. All stand in one branch, so that the
 * loads are in flight together. */
void sc_move_packs(sc_stage_writer *w, bool stores) {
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

sc_phrase sc_total_of(const sc_stage_writer *w, int32_t instruction) {
    if (sc_is_row_reduction(&w->kernel->instructions[instruction])) return name_of(instruction);
    return sc_say("total%d[%s]", instruction, w->total_lanes > 1 ? "lane" : "0");
}

static sc_phrase load_of(const sc_stage_writer *w, int32_t i) {
    sc_phrase element = sc_say("p%d[%s]", i, w->forms[i].chars);
    if (is_packed(w, i))
        element = sc_say("x%d.lane[lane]", i);
    else if (sc_lane_stride(w, i))
        element = sc_say("lane < lanes ? %s : 0", element.chars);
    return sc_loaded(w->dtypes[i], element.chars);
}

/* The stream is the hash of a user's name, so it stays out of the text. */
static sc_phrase draw_of(sc_stage_writer *w, const char *function, const scull_instruction *in,
                         const char *offset) {
    return sc_say("%s(v%d, (u64)v%d + (u64)%s, (u32)v%d, (u32)%s)", function, in->args[0],
                  in->args[2], offset, in->args[1], sc_word(&w->source, in->integer).chars);
}

bool sc_arguments_vary(const sc_stage_writer *w, const scull_instruction *in) {
    for (int i = 0; i < SC_COUNT(in->args); i++)
        if (in->args[i] != NONE && w->varies[in->args[i]]) return true;
    return false;
}

static bool draws_a_pack(const sc_stage_writer *w, const scull_instruction *in) {
    return in->opcode == SCULL_OP_RANDOM && is_packed(w, in->operand) && !sc_arguments_vary(w, in);
}

/* Next to 16-bit values, the last few bits of a power are not worth their time. */
static bool is_quick_exp(const sc_stage_writer *w, int32_t i) {
    const scull_instruction *exp = &w->kernel->instructions[i];
    if (exp->opcode != SCULL_OP_EXP || sc_held(exp->dtype) != SCULL_F32) return false;
    SC_EACH_INSTRUCTION(w, j, in) {
        if (j < i && in->opcode == SCULL_OP_LOAD && sc_is_half(in->dtype)) return true;
    }
    return false;
}

/* A sigmoid's divisor. Other quotients may have to be exact, as before a floor. */
static bool has_quick_inverse(const sc_stage_writer *w, int32_t i) {
    const scull_instruction *all = w->kernel->instructions, *sum = &all[i];
    return sum->opcode == SCULL_OP_ADD && is_quick_exp(w, sum->args[0]) &&
           all[sum->args[1]].opcode == SCULL_OP_CONSTANT && all[sum->args[1]].real == 1;
}

static sc_phrase value_of(sc_stage_writer *w, int32_t i, const scull_instruction *in) {
    sc_phrase a = name_of(in->args[0]), b = name_of(in->args[1]), c = name_of(in->args[2]);
    if (is_quick_exp(w, i)) return sc_say("quick_exp(%s)", a.chars);
    if (in->opcode == SCULL_OP_DIV && has_quick_inverse(w, in->args[1]))
        return sc_say("%s * quick_inverse(%s)", a.chars, b.chars);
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

void sc_write_join(sc_stage_writer *w, const char *guard, int32_t i, const char *term) {
    const scull_instruction *in = &w->kernel->instructions[i];
    sc_phrase total = sc_total_of(w, i);
    sc_line(&w->source, "%s%s = %s;", guard, total.chars,
            sc_operation(in->opcode, in->dtype, total.chars, term, "").chars);
}

static void write_store(sc_stage_writer *w, const char *guard, const scull_instruction *in) {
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

void sc_write_instruction(sc_stage_writer *w, int32_t i) {
    sc_source *s = &w->source;
    const scull_instruction *in = &w->kernel->instructions[i];
    const char *guard = w->varies[i] || sc_is_row_reduction(in) ? "if (lane < lanes) " : "";
    if (sc_is_row_reduction(in) || (sc_is_reduction(in) && w->walk.reduces)) {
        sc_write_join(w, guard, i, name_of(in->args[0]).chars);
    } else if (sc_is_store(in)) {
        write_store(w, guard, in);
    } else {
        sc_line(s, "%s v%d = %s;", sc_c_type(sc_held(in->dtype)), i, value_of(w, i, in).chars);
        if (in->opcode != SCULL_OP_ANCHOR) return;
        sc_line(s, "%s{", guard);
        sc_write_anchor(s, w->kernel, name_of(i).chars, w->forms);
        sc_line(s, "}");
    }
}

void sc_write_draws(sc_stage_writer *w, int32_t i) {
    const scull_instruction *in = &w->kernel->instructions[i];
    if (draws_a_pack(w, in))
        sc_line(&w->source, "const draws draws%d = %s;", i,
                draw_of(w, "eight_draws", in, sc_say("o%d", in->operand).chars).chars);
}

static void write_instructions(sc_stage_writer *w, bool varying) {
    SC_EACH_INSTRUCTION(w, i, in) if (w->varies[i] == varying) sc_write_instruction(w, i);
}

void sc_write_pack(sc_stage_writer *w) {
    for (int form = 0; form < SC_FORMS; form++)
        if (sc_has_form(w, form)) sc_write_form(w, form, true);
    if (w->walk.lanes == 1) {
        write_instructions(w, false);
        return;
    }
    sc_declare_packs(w);
    sc_move_packs(w, false);
    SC_EACH_INSTRUCTION(w, i, in) {
        w->varies[i] = in->opcode == SCULL_OP_ANCHOR || sc_is_store(in) ||
                       (in->operand != NONE && sc_lane_stride(w, in->operand)) ||
                       sc_arguments_vary(w, in);
    }
    write_instructions(w, false);
    SC_EACH_INSTRUCTION(w, i, in) sc_write_draws(w, i);
    sc_line(&w->source, "EACH_LANE(%d) {", w->walk.lanes);
    write_instructions(w, true);
    sc_line(&w->source, "}");
    sc_move_packs(w, true);
}
