/* walk.h: how the threads of a grid share a program's index space.
 *
 * A thread takes a pack of neighbouring elements, its "lanes", along the innermost axis. In a
 * reduction a team of threads shares each pack of results. Where there are too few of those to
 * fill a card, several teams each take a split of the terms, and a second stage joins them.
 *
 * A program with row reductions is walked as a reduction of its columns, with each row in one
 * group: `apart` threads share a row, a team's mates take a row each, and so do the splits. */
#ifndef SC_WALK_H
#define SC_WALK_H

#include "devices/generate/source.h"

/* A form is a sum of coordinates times strides. Form i is the offset in operand i; for an anchor's
 * input, the part of it that is linear. Anchors have two more, for coordinates that they test. */
enum { SC_ROW_FORM = SCULL_MAX_OPERANDS, SC_COLUMN_FORM, SC_FORMS };

typedef struct sc_walk_axis {
    int64_t dim;
    bool is_reduced;
    int64_t strides[SC_FORMS];
} sc_walk_axis;

enum { SC_MOST_WALK_AXES = 2 * SCULL_MAX_RANK };

typedef struct sc_walk {
    int32_t rank; /* after collapsing. Where there are lanes, they lie along the last axis */
    sc_walk_axis axes[SC_MOST_WALK_AXES];
    bool reduces;      /* some axis is reduced */
    bool reduces_rows; /* the innermost one is */
    bool is_by_rows;   /* it has row reductions */
    bool is_small, has_long_index;
    int32_t lanes, group_size, team;
    int32_t apart;          /* threads from a mate to the next */
    int64_t kept, reduced;  /* packs along the axes of each kind */
    int64_t blocks, splits; /* the grid has blocks * splits groups */
} sc_walk;

sc_walk sc_plan_walk(const sc_source_target *target, const scull_kernel *kernel, bool may_split);

/* ---- anchors.c */

/* Sets the anchor's forms. axes: one for each of the space's, with zero strides. */
void sc_set_anchor_forms(const scull_kernel *kernel, sc_walk_axis *axes);
/* Writes statements that set `result`, which starts as 0. Input i is `pi`. forms: [SC_FORMS]. */
void sc_write_anchor(sc_source *s, const scull_kernel *kernel, const char *result,
                     const sc_phrase *forms);

#endif
