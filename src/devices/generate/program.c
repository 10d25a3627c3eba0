/* program.c: writes a scalar program as one stage, or as two if its reduction is split. */
#include "devices/generate/own_program.h"
#include "devices/generate/writer.h"

enum { NONE = -1 };

static void write_map(sc_stage_writer *w) {
    sc_source *s = &w->source;
    sc_line(s, "const uindex pack = (uindex)GROUP * %d + THREAD;", w->walk.group_size);
    sc_line(s, "if (pack >= (uindex)%s) return;", sc_number_in(s, w->walk.kept).chars);
    sc_write_coordinates(w, false, "pack");
    sc_write_pack(w);
}

/* Sends each reduction's totals to the workspace, and describes the stage that joins the splits. */
static void plan_second_stage(sc_stage_writer *w, sc_spot *spots, sc_program *second) {
    sc_walk *walk = &w->walk;
    scull_operand space = {0};
    int32_t places[SC_MOST_WALK_AXES]; /* of the kept axes in that space */
    space.rank = !walk->reduces_rows;
    for (int32_t i = 0; i < walk->rank; i++)
        if (!walk->axes[i].is_reduced) space.shape[places[i] = space.rank++] = walk->axes[i].dim;
    int32_t split_axis = walk->reduces_rows ? space.rank++ : 0;
    space.shape[split_axis] = walk->splits;
    second->space = sc_dense(SCULL_F32, space.rank, space.shape);
    second->reduced_axes = 1u << split_axis;

    sc_placed results[SCULL_MAX_OPERANDS];
    SC_EACH_REDUCTION(w, i, in) {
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
    SC_EACH_REDUCTION(w, i, in) {
        second->instructions[sc_put_access(second, in->opcode, &results[load], load)].dtype =
            in->dtype;
        load++;
    }
}

static void note_operands(sc_stage_writer *w) {
    for (int32_t i = 0; i < w->kernel->operand_count; i++)
        w->dtypes[i] = w->kernel->operands[i].dtype;
    SC_EACH_INSTRUCTION(w, i, in) {
        if (in->opcode == SCULL_OP_LOAD) w->is_loaded[in->operand] = true;
        if (!sc_is_store(in)) continue;
        (sc_is_reduction(in) && w->walk.reduces ? w->is_total : w->is_stored)[in->operand] = true;
    }
}

static void generate_own(sc_stages *stages, const sc_program *p, bool may_split);

/* spots: [operand_count], overwritten. */
static void generate(sc_stages *stages, const scull_kernel *kernel, sc_spot *spots,
                     bool may_split) {
    sc_stage_writer w = {.kernel = kernel, .walk = sc_plan_walk(stages->target, kernel, may_split)};
    sc_program second = {0};
    sc_source *s = &w.source;
    sc_source_begin(s, stages);
    s->stage.group_size = w.walk.group_size;
    bool is_flat = w.walk.rank <= 1 && !w.walk.is_by_rows; /* so it divides by nothing */
    s->is_general = w.walk.is_small || is_flat;
    s->takes_members = is_flat && w.walk.rank && !kernel->input_count;
    s->has_long_index = w.walk.has_long_index;
    w.total_lanes = w.walk.reduces_rows ? 1 : w.walk.lanes;
    note_operands(&w);
    if (w.walk.splits > 1) plan_second_stage(&w, spots, &second);
    for (int32_t i = 0; i < kernel->operand_count; i++)
        if (i < kernel->input_count || w.is_loaded[i] || w.is_stored[i] || w.is_total[i])
            w.spots[i] = sc_pointer(s, sc_say("p%d", i).chars, w.dtypes[i], spots[i]);
    (w.walk.is_by_rows ? sc_write_rows : w.walk.reduces ? sc_write_reduction : write_map)(&w);
    sc_source_end(s, w.walk.blocks * w.walk.splits);
    if (second.instruction_count) generate_own(stages, &second, false);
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
