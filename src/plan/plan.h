/* plan.h: a graph compiled into a list of kernels, with every offset fixed. */
#ifndef SC_PLAN_H
#define SC_PLAN_H

#include "base/instruction.h"
#include "passes/passes.h"
#include "runtime/context.h"

/* In a finished plan, piece i of the arena is SC_IN_ARENA - i. */
enum { SC_NOWHERE = -1, SC_IN_MIRROR = -2, SC_IN_ARENA = -3 };

typedef struct sc_place {
    int32_t slot;   /* or one of those above */
    int64_t offset; /* bytes */
} sc_place;

/* A copy between the device and the host's mirror, before or after a launch. */
typedef struct sc_crossing {
    sc_place place;
    int64_t in_mirror, bytes;
    const scull_operand *scattered; /* or NULL: then only these elements go up */
    bool goes_down, is_after;
} sc_crossing;

typedef struct sc_launch {
    scull_kernel kernel;
    const scull_kernel_entry *entry;
    void *state;     /* of whoever the entry belongs to: the device, the CPU or a communicator */
    bool falls_back; /* it is the CPU's */
    bool is_prepared;
    void *prepared;
    sc_place *places;     /* [kernel.operand_count] */
    scull_memory *memory; /* [kernel.operand_count]: the places, in the run at hand */
    int64_t workspace_bytes;
    sc_place workspace;
    sc_crossing *crossings;
    int32_t crossing_count;
    int64_t list_first, list_last; /* the launches that may run at the same time as it */
} sc_launch;

/* A slot that the plan reads or writes, and as what. */
typedef struct sc_slot_use {
    int32_t slot;
    scull_operand type;
} sc_slot_use;

/* The device's recordings of a plan, and the memory of the plan's last run. There is one for each
 * segment between collectives, which stay outside: NCCL would need all ranks to record at once. */
typedef struct sc_recording {
    bool exists;
    int failures;
    void **handles; /* in order */
    int64_t handle_count;
    scull_memory *slots; /* [the plan's slot_count] */
    const struct sc_arena *arena;
    int64_t releases;
} sc_recording;

typedef struct sc_plan {
    sc_region region;
    scull_context *context;
    sc_target target;
    sc_launch *launches;
    int64_t launch_count;
    sc_slot_use *slots;
    int64_t slot_count;
    int64_t arena_bytes, slot_bytes;
    int64_t piece_count;                  /* of the arena, each of the device's largest size */
    int64_t mirror_bytes, crossing_bytes; /* 0 unless kernels fall back to other memory */
    sc_recording *recording;              /* NULL if it is never recorded */
} sc_plan;

/* Memory for the values within a run, which plans may share. Start as {0}. */
typedef struct sc_arena {
    sc_buffer *pieces;
    int64_t capacity; /* of `pieces` */
    char *mirror;     /* in the host's memory, for kernels that fall back */
    int64_t mirror_bytes;
} sc_arena;

/* Compiles the assignments of a graph whose shapes are known, and frees it. */
scull_status sc_plan_new(scull_graph *g, const sc_target *asked, sc_plan **result);
void sc_plan_free(sc_plan *plan);

static inline int64_t sc_plan_bytes(const sc_plan *plan) {
    return plan->arena_bytes + plan->slot_bytes;
}

static inline bool sc_is_collective(const sc_plan *plan, int64_t launch) {
    return plan->target.collectives &&
           plan->launches[launch].state == plan->target.collectives_state;
}

/* replay.c */
/* call: its name in a trace. slots: the memory of each, by number. arena: grown as needed. */
scull_status sc_plan_run(const sc_plan *plan, const char *call, const scull_memory *slots,
                         sc_arena *arena);
void sc_arena_free(scull_context *context, sc_arena *arena);
void sc_drop_recording(const sc_plan *plan);

/* print.c */
/* Sets the event's op, flops and bytes. */
void sc_measure_launch(const sc_launch *launch, scull_kernel_event *event);
void sc_print_launch(sc_text *text, const sc_launch *launch);

#endif
