/* writer.h: the writing of a scalar program's text.
 *
 * In it, operand n is at pn + on, coordinate n is in, and instruction n gives vn, or sums into
 * totaln. A pack goes through the union xn on its way in, and yn on its way out. */
#ifndef SC_WRITER_H
#define SC_WRITER_H

#include "devices/generate/walk.h"

typedef struct sc_stage_writer {
    sc_source source;
    const scull_kernel *kernel;
    sc_walk walk;
    int32_t total_lanes; /* of each reduction: along a row, all lanes add to one total */
    bool varies[SCULL_MAX_INSTRUCTIONS]; /* from lane to lane */

    /* For each operand: */
    bool is_loaded[SCULL_MAX_OPERANDS], is_stored[SCULL_MAX_OPERANDS], is_total[SCULL_MAX_OPERANDS];
    scull_dtype dtypes[SCULL_MAX_OPERANDS];
    int32_t spots[SCULL_MAX_OPERANDS]; /* indexes, in the stage */
    int64_t split_strides[SCULL_MAX_OPERANDS];
    sc_phrase forms[SC_FORMS]; /* at the lane */
} sc_stage_writer;

#define SC_EACH_INSTRUCTION(w, i, in)                                                              \
    for (int32_t i = 0; i < (w)->kernel->instruction_count; i++)                                   \
        for (const scull_instruction *in = &(w)->kernel->instructions[i]; in; in = NULL)
#define SC_EACH_REDUCTION(w, i, in) SC_EACH_INSTRUCTION(w, i, in) if (sc_is_reduction(in))

/* ---- pack.c */

int64_t sc_lane_stride(const sc_stage_writer *w, int form);
/* A flat kernel keeps its usual strides out of the table, which then has room for more members. */
sc_phrase sc_stride_in(sc_stage_writer *w, int64_t stride);
/* A number that follows the batch. Programs by rows leave it out of their text, and so serve all.
 */
sc_phrase sc_count_in(sc_stage_writer *w, int64_t count);
/* Turns `place`, a count of packs, into the coordinates along the kept or the reduced axes. */
void sc_write_coordinates(sc_stage_writer *w, bool reduced, const char *place);
/* Whether a pack's work needs it. */
bool sc_has_form(const sc_stage_writer *w, int form);
void sc_write_form(sc_stage_writer *w, int form, bool with_reduced);
void sc_declare_packs(sc_stage_writer *w);
void sc_move_packs(sc_stage_writer *w, bool stores);
bool sc_arguments_vary(const sc_stage_writer *w, const scull_instruction *in);
/* What instruction i needs before the loop over the lanes, if it draws random numbers. */
void sc_write_draws(sc_stage_writer *w, int32_t i);
void sc_write_instruction(sc_stage_writer *w, int32_t i);
sc_phrase sc_total_of(const sc_stage_writer *w, int32_t instruction);
void sc_write_join(sc_stage_writer *w, const char *guard, int32_t i, const char *term);
/* One pack's whole work, once its coordinates are known. */
void sc_write_pack(sc_stage_writer *w);

/* ---- reduction.c */

/* Declares the totals, and the thread's place in its team: `mate`, `seat`, `split` and `pack`. */
void sc_begin_reduction(sc_stage_writer *w);
/* Joins the team's totals, and stores them. */
void sc_end_reduction(sc_stage_writer *w);
void sc_write_reduction(sc_stage_writer *w);

/* ---- row_program.c */
void sc_write_rows(sc_stage_writer *w);

#endif
