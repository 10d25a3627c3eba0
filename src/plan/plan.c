/* plan.c: compiling a graph into a plan. */
#include "devices/devices.h"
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
        if (sc_is_store(store) && sc_elements(&kernel->operands[store->operand])) return true;
    }
    return sc_elements(&kernel->space) > 0;
}

static void prepare_kernels(sc_planner *p, sc_plan *plan) {
    for (int64_t i = 0; i < plan->launch_count && !sc_failed(p->g); i++) {
        sc_launch *launch = &plan->launches[i];
        const scull_kernel_entry *entry = launch->entry;
        launch->state = sc_state_for(p->target, entry);
        launch->falls_back = sc_falls_back(p->target, entry);
        if (!has_work(&launch->kernel)) continue;
        if (p->target->audit)
            p->target->audit->note(p->target->audit, launch->kernel.op, launch->kernel.space.dtype,
                                   launch->falls_back ? SC_FALLS_BACK : SC_NATIVE);
        scull_status status = entry->prepare
                                  ? entry->prepare(launch->state, &launch->kernel,
                                                   &launch->prepared, &launch->workspace_bytes)
                                  : SCULL_OK;
        launch->is_prepared =
            sc_adopt(p->g, sc_with_reason(p->g->host, status, "prepare", entry->op));
        if (launch->workspace_bytes)
            p->blocks[p->block_count++] = (sc_block){launch->workspace_bytes, 0, i, i};
    }
    if (!sc_failed(p->g) && p->target->device->compile)
        sc_adopt(p->g, sc_with_reason(p->g->host, p->target->device->compile(p->target->state),
                                      "compile", "a plan"));
}

static void place_operands(sc_planner *p, sc_plan *plan, const sc_block *workspace) {
    for (int32_t i = 0; i < p->block_count && !sc_failed(p->g); i++)
        sc_adopt(p->g, sc_check_buffer_size(plan->context, p->blocks[i].bytes, "a value"));
    sc_find_lists(p, plan);
    plan->arena_bytes = sc_place_blocks(p);
    for (int64_t i = 0; i < plan->launch_count && !sc_failed(p->g); i++) {
        sc_launch *launch = &plan->launches[i];
        for (int32_t j = 0; j < launch->kernel.operand_count; j++)
            if (p->operand_blocks[i][j] >= 0)
                launch->places[j].offset += p->blocks[p->operand_blocks[i][j]].offset;
        launch->workspace =
            (sc_place){SC_IN_ARENA, launch->workspace_bytes ? workspace++->offset : 0};
    }
}

static void find_piece(const sc_plan *plan, sc_place *place) {
    if (place->slot != SC_IN_ARENA) return;
    int64_t piece_bytes = plan->context->facts.largest_buffer;
    int64_t piece = sc_min(place->offset / piece_bytes, plan->piece_count - 1);
    *place = (sc_place){SC_IN_ARENA - (int32_t)piece, place->offset - piece * piece_bytes};
}

static void cut_arena(sc_plan *plan) {
    plan->piece_count = 1 + sc_max(plan->arena_bytes - 1, 0) / plan->context->facts.largest_buffer;
    for (sc_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++) {
        for (int32_t i = 0; i < l->kernel.operand_count; i++) find_piece(plan, &l->places[i]);
        for (int32_t i = 0; i < l->crossing_count; i++) find_piece(plan, &l->crossings[i].place);
        find_piece(plan, &l->workspace);
    }
}

/* Decides how the plan runs: with copies for the CPU's kernels, or as a recording. */
static void plan_runs(sc_planner *p, sc_plan *plan) {
    const sc_target *target = &plan->target;
    bool falls_back = false, may_record = target->device->replay && !target->forbids_recording;
    for (const sc_launch *l = plan->launches; l < plan->launches + plan->launch_count; l++)
        falls_back = falls_back || (l->falls_back && l->is_prepared);
    if (falls_back && !target->device->host_memory) sc_plan_crossings(p, plan);
    if (falls_back && !sc_failed(p->g)) sc_tell_of_fallback(p, plan);
    if (!sc_failed(p->g)) cut_arena(plan);
    if (falls_back || !may_record) return;
    plan->recording = sc_planner_alloc(p, &plan->region, 1, sizeof *plan->recording);
    if (!plan->recording) return;
    int64_t segments = 1;
    for (int64_t i = 0; i < plan->launch_count; i++) segments += sc_is_collective(plan, i);
    plan->recording->handles = sc_planner_alloc(p, &plan->region, segments, sizeof(void *));
    plan->recording->slots =
        sc_planner_alloc(p, &plan->region, plan->slot_count, sizeof(scull_memory));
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

scull_status sc_plan_new(scull_graph *g, const sc_target *asked, sc_plan **result) {
    *result = NULL;
    if (!g) return SCULL_ERR_MEMORY;
    sc_target whole = *asked, *target = &whole;
    whole.audit = g->context->audit;
    whole.fallback_state = g->context->fallback_state;
    whole.fallback = whole.fallback_state ? &sc_cpu_device : NULL;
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
        if (!sc_failed(g)) plan_runs(&p, plan);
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
    sc_wait_quietly(plan->context);
    sc_drop_recording(plan);
    for (int64_t i = 0; i < plan->launch_count; i++) {
        const sc_launch *launch = &plan->launches[i];
        if (launch->is_prepared && launch->entry->release)
            launch->entry->release(launch->state, launch->prepared);
    }
    sc_region_free(&plan->region);
    sc_free(plan->region.host, plan);
}
