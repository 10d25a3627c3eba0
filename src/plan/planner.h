/* planner.h: what the three stages of planning share: fuse.c cuts the graph into ordered groups,
 * describe.c writes each group as a kernel, and memory.c gives out the arena.
 *
 * Where a kernel cannot be, because the device declines it or it would overwrite a variable too
 * soon, describe.c notes a restriction on its nodes and planning starts again. */
#ifndef SC_PLANNER_H
#define SC_PLANNER_H

#include "plan/plan.h"

typedef struct sc_restrictions {
    bool no_anchor;   /* a reduction: it is in no anchor's epilogue */
    bool no_rows;     /* it is in no program that reads a reduction of its own rows */
    bool no_merging;  /* its group joins no other */
    bool no_inlining; /* it is stored, even for a single reader */
    bool deferred;    /* a store: it waits until everything else has run */
} sc_restrictions;

typedef struct sc_node_plan {
    /* Set by fuse.c */
    bool is_root;        /* it is computed in one group, and read from memory elsewhere */
    int32_t group;       /* of a root */
    int32_t next_root;   /* of the same group, or -1 */
    const sc_node *base; /* whose memory it is in: itself, unless it is a view */
    int64_t offset;      /* elements from the base */
    const sc_node *home; /* an anchor's: the store whose variable it writes directly, or NULL */
    /* Set by describe.c */
    bool is_read;  /* from memory, by a kernel described so far, which is to say a later one */
    int32_t block; /* its place among the blocks, or -1 */
} sc_node_plan;

typedef struct sc_group {
    const sc_node *anchor; /* or NULL */
    const scull_kernel_entry *entry;
    scull_operand space;
    uint32_t reduced_axes;
    int32_t first_root;
    bool is_by_rows; /* its reductions along the last axis are SCULL_OP_ROW_SUM and the like */
} sc_group;

/* A range of the arena, in use from one launch to another. */
typedef struct sc_block {
    int64_t bytes, offset;
    int64_t first, last;
} sc_block;

typedef struct sc_planner {
    scull_graph *g; /* it keeps the planner's first error too */
    const sc_target *target;
    sc_restrictions *restrictions; /* [nodes]; these alone outlast an attempt */
    bool restricted;               /* this attempt has added to them */
    sc_region scratch;
    sc_node_plan *nodes; /* [nodes] */
    sc_group *groups;    /* in the order of running */
    int32_t group_count;
    sc_block *blocks;
    int32_t block_count;
    int32_t **operand_blocks; /* [groups][operands]: -1 outside the arena */
} sc_planner;

/* Zeroed memory from `region`. NULL, and an error in the graph, when there is none. */
void *sc_planner_alloc(sc_planner *p, sc_region *region, int64_t count, size_t size);

/* Whether n reduces its input's last axis, and no other. */
bool sc_reduces_last_axis(const sc_node *n);
void sc_fuse(sc_planner *p);
/* Fills plan->launches, one for each group, with offsets still counted from each block. */
void sc_describe_kernels(sc_planner *p, sc_plan *plan);
/* Finds the lists, and keeps each block alive over the whole of those that it is in. */
void sc_find_lists(sc_planner *p, sc_plan *plan);
/* Sets each block's offset, and returns the arena's size. No block lies across a multiple of the
 * device's largest buffer. */
int64_t sc_place_blocks(sc_planner *p);
/* A bit for each. */
uint32_t sc_written_operands(const scull_kernel *kernel);

/* fallback.c. Both are for a plan with kernels that fall back. */
/* Adds the launches' crossings, and moves those kernels' places to the mirror. */
void sc_plan_crossings(sc_planner *p, sc_plan *plan);
/* A notice of ops that the user has not heard of yet, or an error where fallback is forbidden. */
void sc_tell_of_fallback(sc_planner *p, const sc_plan *plan);

#endif
