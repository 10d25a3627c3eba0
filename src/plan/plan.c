/* plan.c: compiling a graph into a plan, and replaying it. */
#include "base/os.h"
#include "plan/planner.h"

void *sc_planner_alloc(sc_planner *p, sc_region *region, int64_t count, size_t size) {
    if (sc_failed(p->g)) return NULL;
    void *memory = sc_region_alloc(region, (size_t)count, size);
    if (!memory) sc_adopt(p->g, SCULL_ERR_MEMORY);
    return memory;
}

/* Each attempt that fails adds a restriction, and there are only so many. */
static void find_kernels(sc_planner *p, sc_plan *plan) {
    do {
        sc_region_free(&p->scratch);
        sc_region_free(&plan->region);
        plan->launch_count = 0;
        p->restricted = false;
        sc_fuse(p);
        if (!sc_failed(p->g)) sc_describe_kernels(p, plan);
    } while (p->restricted && !sc_failed(p->g));
}

static bool has_work(const scull_kernel *kernel) {
    for (int32_t i = 0; i < kernel->instruction_count; i++) {
        const scull_instruction *store = &kernel->instructions[i];
        if (store->opcode >= SCULL_OP_STORE && sc_elements(&kernel->operands[store->operand]))
            return true;
    }
    return sc_elements(&kernel->space) > 0;
}

static void prepare_kernels(sc_planner *p, sc_plan *plan) {
    for (int64_t i = 0; i < plan->launch_count && !sc_failed(p->g); i++) {
        sc_launch *launch = &plan->launches[i];
        const scull_kernel_entry *entry = launch->entry;
        if (!has_work(&launch->kernel)) continue;
        launch->is_prepared =
            !entry->prepare ||
            sc_adopt(p->g, entry->prepare(p->target->state, &launch->kernel, &launch->prepared,
                                          &launch->workspace_bytes));
        if (launch->workspace_bytes)
            p->blocks[p->block_count++] = (sc_block){launch->workspace_bytes, 0, i, i};
    }
}

static void place_operands(sc_planner *p, sc_plan *plan, const sc_block *workspace) {
    sc_find_lists(p, plan);
    plan->arena_bytes = sc_place_blocks(p);
    for (int64_t i = 0; i < plan->launch_count && !sc_failed(p->g); i++) {
        sc_launch *launch = &plan->launches[i];
        for (int32_t j = 0; j < launch->kernel.operand_count; j++)
            if (p->operand_blocks[i][j] >= 0)
                launch->places[j].offset += p->blocks[p->operand_blocks[i][j]].offset;
        if (launch->workspace_bytes) launch->workspace_offset = workspace++->offset;
    }
}

static void list_slots(sc_planner *p, sc_plan *plan) {
    const scull_graph *g = p->g;
    int64_t most = 0, highest = 0;
    for (int64_t id = 0; id < g->nodes.count; id++)
        if (g->nodes.items[id]->op->kind == SC_VARIABLE)
            most++, highest = sc_max(highest, sc_slot_of(g->nodes.items[id]));
    bool *listed = sc_planner_alloc(p, &p->scratch, highest + 1, sizeof(bool));
    plan->slots = sc_planner_alloc(p, &plan->region, most, sizeof *plan->slots);
    for (int64_t id = 0; id < g->nodes.count && !sc_failed(g); id++) {
        const sc_node *n = g->nodes.items[id];
        if (n->op->kind != SC_VARIABLE || listed[sc_slot_of(n)]) continue;
        listed[sc_slot_of(n)] = true;
        plan->slot_bytes += sc_bytes(&n->type);
        plan->slots[plan->slot_count++] = (sc_slot_use){sc_slot_of(n), n->type};
    }
}

scull_status sc_plan_new(scull_graph *g, const sc_target *target, sc_plan **result) {
    *result = NULL;
    g = sc_finish(g, target);
    if (!g) return SCULL_ERR_MEMORY;
    sc_planner p = {.g = g, .target = target, .scratch.host = g->host};
    p.restrictions = sc_graph_alloc(g, g->nodes.count, sizeof *p.restrictions);
    sc_plan *plan = sc_failed(g) ? NULL : sc_alloc(g->host, 1, sizeof *plan);
    if (plan) {
        *plan = (sc_plan){.region.host = g->host, .context = g->context, .target = *target};
        find_kernels(&p, plan);
        int32_t value_blocks = p.block_count;
        prepare_kernels(&p, plan);
        if (!sc_failed(g)) place_operands(&p, plan, p.blocks + value_blocks);
        list_slots(&p, plan);
    } else {
        sc_adopt(g, SCULL_ERR_MEMORY);
    }
    scull_status status = scull_graph_status(g);
    sc_region_free(&p.scratch);
    scull_graph_free(g);
    if (status)
        sc_plan_free(plan);
    else
        *result = plan;
    return status;
}

void sc_plan_free(sc_plan *plan) {
    if (!plan) return;
    for (int64_t i = 0; i < plan->launch_count; i++) {
        const sc_launch *launch = &plan->launches[i];
        if (launch->is_prepared && launch->entry->release)
            launch->entry->release(plan->target.state, launch->prepared);
    }
    sc_region_free(&plan->region);
    sc_free(plan->region.host, plan);
}

static scull_launch resolved(const sc_launch *launch, const scull_memory *slots, void *arena) {
    for (int32_t i = 0; i < launch->kernel.operand_count; i++) {
        sc_place place = launch->places[i];
        launch->memory[i] = place.slot >= 0
                                ? slots[place.slot]
                                : (scull_memory){place.slot == SC_IN_ARENA ? arena : NULL, 0};
        launch->memory[i].offset += place.offset;
    }
    return (scull_launch){
        &launch->kernel, launch->prepared, launch->memory, {arena, launch->workspace_offset}};
}

static scull_status launch_kernels(const sc_plan *plan, int64_t first, int64_t last,
                                   const scull_memory *slots, void *arena) {
    const sc_launch *launch = &plan->launches[first];
    if (!launch->is_prepared) return SCULL_OK; /* it has no elements */
    scull_launch list[SCULL_MAX_LIST];
    list[0] = resolved(launch, slots, arena);
    for (int64_t i = 1; i <= last - first; i++) list[i] = resolved(launch + i, slots, arena);
    if (last > first)
        return launch->entry->launch_list(plan->target.state, (int32_t)(last - first + 1), list);
    return launch->entry->launch(plan->target.state, list->kernel, list->prepared, list->operands,
                                 list->workspace);
}

static scull_status launch_traced(const sc_plan *plan, const char *call, int64_t index,
                                  const scull_memory *slots, void *arena) {
    scull_context *context = plan->context;
    sc_text text = {.host = &context->host};
    scull_kernel_event event = {
        .size = sizeof event, .call = call, .index = index, .start = sc_seconds()};
    SC_TRY(launch_kernels(plan, index, index, slots, arena));
    SC_TRY(scull_wait(context));
    event.seconds = sc_seconds() - event.start;
    sc_measure_launch(&plan->launches[index], &event);
    sc_print_launch(&text, &plan->launches[index]);
    event.text = sc_text_chars(&text) ? text.chars : event.op; /* no reason to stop half way */
    context->tracer(context->tracer_user, &event);
    sc_text_clear(&text);
    return SCULL_OK;
}

scull_status sc_plan_run(const sc_plan *plan, const char *call, const scull_memory *slots,
                         sc_buffer *arena) {
    /* The arena holds nothing between runs, so the old one goes first. */
    if (plan->arena_bytes > arena->capacity) sc_buffer_free(plan->context, arena);
    scull_status status = sc_buffer_reserve(plan->context, arena, plan->arena_bytes, 0, "the step");
    uint64_t mode = sc_float_mode_enter();
    for (int64_t i = 0, last; i < plan->launch_count && !status; i = last + 1) {
        last = plan->context->tracer ? i : plan->launches[i].list_last;
        status = plan->context->tracer ? launch_traced(plan, call, i, slots, arena->memory)
                                       : launch_kernels(plan, i, last, slots, arena->memory);
    }
    sc_float_mode_leave(mode);
    return status;
}
