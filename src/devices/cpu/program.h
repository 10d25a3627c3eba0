/* program.h: scalar programs, run over strips that fit in L1.
 *
 * The index space is reduced to as few axes as the strides allow. The last two are rows and
 * columns, and a strip is a block of them. Each step of the program is one loop over the strip. */
#ifndef SC_PROGRAM_H
#define SC_PROGRAM_H

#include "devices/cpu/cpu.h"

enum {
    SC_STRIP = 512,
    SC_MOST_AXES = SCULL_MAX_RANK + 1,
    SC_MOST_STEPS = 2 * SCULL_MAX_INSTRUCTIONS + SCULL_MAX_OPERANDS
};

/* A program's operand over the reduced axes. */
typedef struct sc_access {
    int64_t strides[SC_MOST_AXES]; /* elements; 0 along an axis of size 1 */
    int64_t size;                  /* bytes in an element */
    int stored;                    /* its sc_stored */
} sc_access;

typedef struct sc_step {
    int opcode;  /* a scull_opcode, or one of isa.h's */
    sc_map *map; /* NULL for what reads or writes an operand, and constants */
    sc_class held;
    int args[4]; /* steps, or -1. SC_DROP has a random number's three, then its input */
    int operand; /* that it loads or stores; for a map, where its result may go directly; or -1 */
    bool may_point; /* a load: it may use the operand's memory as it is */

    int counter; /* an index, a random number or a drop: the operand that gives its offsets */
    int stored;  /* its values' type, where they are 16-bit as in memory; else 0 */
    int64_t scratch_offset; /* offset of its register, or of a reduction's sums */
    int64_t partials;       /* a reduction's offset in the workspace */
    union {
        float f32;
        double f64;
        int64_t i64;
        int32_t truth;
    } constant;
    sc_drop drop;
    struct {
        int first_link, link_count, end; /* end: the step after its last; 0 if none starts here */
    } chain;
} sc_step;

typedef struct sc_strip_program {
    const sc_cpu *cpu;
    int rank; /* 2 or more */
    int64_t shape[SC_MOST_AXES];
    uint32_t reduced_axes;
    int first_operand, operand_count;
    sc_access *accesses; /* [operand_count] */
    /* Steps before `first_varying` give the same values in every strip of a task. The stores and
     * reductions come last. */
    sc_step *steps;
    int first_varying, first_store, step_count;
    sc_link *links;
    int link_count;
    bool is_one_chain; /* and a short one, between its loads and its stores */
    bool reduces;
    int piles; /* each reduction has room for the sums of this many */
    int guard; /* an operand: a flag that, when set, means that nothing changes; or -1 */
    int64_t scratch_bytes;
} sc_strip_program;

#define SC_EACH_REDUCTION(p, step)                                                                 \
    for (const sc_step *step = (p)->steps + (p)->first_store; step < (p)->steps + (p)->step_count; \
         step++)                                                                                   \
        if (step->opcode != SCULL_OP_STORE)

static inline int64_t sc_offset_at(const sc_strip_program *p, const int64_t *index,
                                   const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < p->rank; axis++) offset += index[axis] * strides[axis];
    return offset;
}

/* axes.c */
/* Sets the axes. column_axis: the space's axis that must stay apart as the columns, with the
 * others in their own order; -1 follows the space's strides and merges all that it can. */
bool sc_program_axes(sc_strip_program *p, sc_region *region, const sc_cpu *cpu,
                     const scull_kernel *kernel, int column_axis);

/* translate.c */
/* Sets the steps. varying_axes: a bit for each axis along which one task's strips differ. */
bool sc_program_steps(sc_strip_program *p, sc_region *region, const scull_kernel *kernel,
                      uint32_t varying_axes);

/* Gives each reduction room for `count` partial results, and returns the bytes of workspace. */
int64_t sc_place_partials(sc_strip_program *p, int64_t count);
/* A bit for each operand that is read or written anew in every strip. */
uint32_t sc_streams_of(const sc_strip_program *p);

/* link.c. prefetches: whether strips follow one another in memory that is not in cache. */
bool sc_link_program(sc_strip_program *program, sc_region *region, bool prefetches);

/* strip.c */
typedef struct sc_strips {
    const sc_strip_program *program;
    const scull_memory *operands;
    char *registers; /* program->scratch_bytes */
    const void *values[SC_MOST_STEPS];
    /* The strip at hand. */
    int64_t index[SC_MOST_AXES]; /* of its first element */
    int64_t rows, columns;
    const void *anchor;
    int64_t anchor_pitch;
    int pile; /* whose sums it adds to */
} sc_strips;

bool sc_is_guarded(const sc_strip_program *program, const scull_memory *operands);
/* Runs the steps that do not vary, for the strip at hand, which must be as large as any to come. */
void sc_start_strips(sc_strips *s);
void sc_run_strip(sc_strips *s);
/* Runs that one and the next `count` - 1 along an axis, which are `apart` and of the same size. It
 * leaves the last at hand. */
void sc_run_strips(sc_strips *s, int axis, int64_t apart, int64_t count);
/* Runs SC_WAYS strips of one size, which are `apart` along an axis. */
void sc_run_ways(sc_strips *s, int axis, int64_t apart);
static inline char *sc_sums(const sc_strips *s, const sc_step *step) {
    return s->registers + step->scratch_offset + s->pile * SC_STRIP * sc_class_bytes(step->held);
}
/* Empties the reductions' sums, each of `count` values. */
void sc_clear_sums(sc_strips *s, int64_t count);
/* Reduces values[rows][columns] into its first row, by pairs. */
void sc_fold_rows(const sc_strip_program *program, const sc_step *step, void *values, int64_t rows,
                  int64_t columns);
void sc_fold_columns(const sc_strip_program *program, const sc_step *step, void *values,
                     int64_t rows, int64_t columns);

/* sweep.c: a program by itself. */
typedef struct sc_sweep sc_sweep;
sc_sweep *sc_sweep_new(sc_cpu *cpu, sc_region *region, const scull_kernel *kernel,
                       int64_t *workspace_bytes);
typedef struct sc_sweep_job {
    const sc_sweep *sweep;
    const scull_memory *operands;
    char *workspace;
} sc_sweep_job;
/* Up to SCULL_MAX_LIST independent ones, for which the threads meet once. */
void sc_sweeps_run(const sc_cpu *cpu, sc_sweep_job *jobs, int32_t count);

/* epilogue.c: a program on the blocks of an anchor's result, while each is in cache. The rows are
 * all axes but `column_axis`, flattened; they are cut into `row_blocks` numbered blocks. */
typedef struct sc_epilogue {
    sc_strip_program program;
    int64_t row_blocks, value_bytes, workspace_bytes;
    uint32_t streams;
    int64_t plain_pitch; /* between the rows of a result that is only stored, as it is; else 0 */
} sc_epilogue;

typedef struct sc_result_block {
    int64_t number, first_row, rows, first_column, columns; /* columns: at most SC_STRIP */
    const void *values;                                     /* [rows][pitch] */
    int64_t pitch;
    int64_t whole_columns; /* of the block that it is a part of, whose order its sums keep; or 0 */
} sc_result_block;

bool sc_epilogue_accepts(const scull_kernel *kernel, int column_axis);
bool sc_epilogue_init(sc_epilogue *e, sc_region *region, const sc_cpu *cpu,
                      const scull_kernel *kernel, int column_axis, int64_t row_blocks);
/* Where the tile may write the block itself, so that the program need not run; or NULL. */
void *sc_epilogue_home(const sc_epilogue *e, const sc_result_block *block,
                       const scull_memory *operands);
/* Adds what the block will read and write. */
void sc_epilogue_ahead(const sc_epilogue *e, const sc_result_block *block,
                       const scull_memory *operands, sc_ahead *ahead);
void sc_epilogue_run(const sc_epilogue *e, const sc_result_block *block,
                     const scull_memory *operands, char *registers, char *workspace);
/* After all blocks: completes the reductions. */
void sc_epilogue_finish(const sc_epilogue *e, const scull_memory *operands, char *workspace);

#endif
