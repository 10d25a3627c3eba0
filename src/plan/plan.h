/* plan.h: a graph compiled into a list of kernels, with every offset fixed. */
#ifndef SC_PLAN_H
#define SC_PLAN_H

#include "passes/passes.h"
#include "plan/context.h"

enum { SC_IN_ARENA = -1, SC_NOWHERE = -2 };

typedef struct sc_place {
    int32_t slot;   /* or one of the two above */
    int64_t offset; /* bytes */
} sc_place;

typedef struct sc_launch {
    scull_kernel kernel;
    const scull_kernel_entry *entry;
    bool is_prepared;
    void *prepared;
    sc_place *places;     /* [kernel.operand_count] */
    scull_memory *memory; /* [kernel.operand_count]: the places, in the run at hand */
    int64_t workspace_bytes, workspace_offset;
    int64_t list_first, list_last; /* the launches that may run at the same time as it */
} sc_launch;

/* A slot that the plan reads or writes, and as what. */
typedef struct sc_slot_use {
    int32_t slot;
    scull_operand type;
} sc_slot_use;

typedef struct sc_plan {
    sc_region region;
    scull_context *context;
    sc_target target;
    sc_launch *launches;
    int64_t launch_count;
    sc_slot_use *slots;
    int64_t slot_count;
    int64_t arena_bytes, slot_bytes;
} sc_plan;

/* Compiles the assignments of a graph whose shapes are known, and frees it. */
scull_status sc_plan_new(scull_graph *g, const sc_target *target, sc_plan **result);
void sc_plan_free(sc_plan *plan);

static inline int64_t sc_plan_bytes(const sc_plan *plan) {
    return plan->arena_bytes + plan->slot_bytes;
}

/* call: its name in a trace. slots: the memory of each, by number. arena: grown as needed. */
scull_status sc_plan_run(const sc_plan *plan, const char *call, const scull_memory *slots,
                         sc_buffer *arena);

/* print.c */
/* Sets the event's op, flops and bytes. */
void sc_measure_launch(const sc_launch *launch, scull_kernel_event *event);
void sc_print_launch(sc_text *text, const sc_launch *launch);

#endif
