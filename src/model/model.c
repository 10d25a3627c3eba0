/* model.c: making and freeing a model, and naming its tensors. */
#include "model/model.h"

#include "base/float_mode.h"
#include "model/shards.h"
#include "passes/bind.h"
#include "step/optim/optim.h"

#include <stdlib.h>

/* Checkpoints hold these names, so they never change. */
static const struct {
    sc_control control;
    const char *name;
} saved_controls[] = {{SC_STEP, "step"},
                      {SC_UPDATES, "updates"},
                      {SC_LOSS_SCALE, "loss_scale"},
                      {SC_GOOD_STEPS, "good_steps"},
                      {SC_BAD_STEPS, "bad_steps"}};

static void enlist(scull_model *model, scull_role role, int32_t slot, const char *name) {
    model->roles[role].slots[model->roles[role].count++] = slot;
    model->tensors[slot].name = name;
}

static bool list_slot(scull_model *model, sc_slot_kind kind, int64_t index) {
    const sc_declaration *d = &model->spec.declarations[index];
    int32_t slot = sc_slot(&model->spec, kind, index);
    sc_tensor *tensor = &model->tensors[slot];
    const char *name = d->variable->name;
    if (!sc_held_type(&model->spec, kind, index, &tensor->type)) return true;
    tensor->sharding = sc_slot_sharding(&model->spec, kind, index);
    tensor->has_shape = sc_shape_is_known(&tensor->type);
    if (kind == SC_VALUE && d->kind <= SC_STATISTIC)
        enlist(model, d->kind == SC_INPUT ? SCULL_INPUT : SCULL_WEIGHT, slot, name);
    if (kind == SC_GRADIENT) enlist(model, SCULL_GRADIENT, slot, name);
    const char *state = sc_state_name(&model->spec, kind, index);
    if (!state) return true;
    name = sc_region_format(&model->region, "%s/%s", state, name);
    enlist(model, SCULL_STATE, slot, name);
    return name != NULL;
}

static bool list_tensors(scull_model *model) {
    sc_region *region = &model->region;
    model->slot_count = sc_output_slot(model, model->output_count);
    size_t count = (size_t)model->slot_count;
    model->tensors = sc_region_alloc(region, count, sizeof *model->tensors);
    model->memory = sc_region_alloc(region, count, sizeof *model->memory);
    if (!model->tensors || !model->memory) return false;
    for (int role = 0; role < SC_ROLE_COUNT; role++) {
        model->roles[role].slots = sc_region_alloc(region, count, sizeof(int32_t));
        if (!model->roles[role].slots) return false;
    }
    for (int control = 0; control < SC_CONTROL_COUNT; control++)
        model->tensors[control] = (sc_tensor){.type.dtype = sc_control_dtype((sc_control)control),
                                              .has_shape = true,
                                              .has_data = true};
    for (int i = 0; i < SC_COUNT(saved_controls); i++)
        enlist(model, SCULL_STATE, (int32_t)saved_controls[i].control, saved_controls[i].name);
    for (int64_t i = 0; i < model->spec.count; i++)
        for (int kind = 0; kind < SC_SLOT_KIND_COUNT; kind++)
            if (!list_slot(model, (sc_slot_kind)kind, i)) return false;
    for (int64_t i = 0; i < model->output_count; i++) {
        scull_operand *type = &model->tensors[sc_output_slot(model, i)].type;
        *type = model->outputs[i].value->type;
        type->dtype = sc_stored_dtype(&model->spec, type->dtype);
        enlist(model, SCULL_OUTPUT, sc_output_slot(model, i), model->outputs[i].name);
    }
    return true;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const sc_name_entry *)a)->name, ((const sc_name_entry *)b)->name);
}

static bool sort_names(scull_model *model) {
    for (int role = 0; role < SC_ROLE_COUNT; role++) {
        int64_t count = model->roles[role].count;
        sc_name_entry *entries = sc_region_alloc(&model->region, (size_t)count, sizeof *entries);
        if (!entries) return false;
        for (int64_t i = 0; i < count; i++)
            entries[i] = (sc_name_entry){model->tensors[model->roles[role].slots[i]].name, i};
        qsort(entries, (size_t)count, sizeof *entries, by_name);
        model->roles[role].by_name = entries;
    }
    return true;
}

int64_t scull_find(const scull_model *model, scull_role role, const char *name) {
    size_t count = name ? (size_t)scull_count(model, role) : 0;
    const sc_name_entry key = {name, 0}, *found = count ? bsearch(&key, model->roles[role].by_name,
                                                                  count, sizeof key, by_name)
                                                        : NULL;
    return found ? found->index : -1;
}

static bool copy_lists(scull_model *model, const scull_graph *g) {
    sc_region *region = &model->region;
    size_t count = (size_t)g->declarations.count;
    const sc_node **assigned = sc_region_alloc(region, count, sizeof(sc_node *));
    model->held = sc_region_alloc(region, count, sizeof *model->held);
    model->capacities = sc_region_alloc(region, count, sizeof *model->capacities);
    model->spec.declarations =
        sc_region_copy(region, g->declarations.items, count, sizeof(sc_declaration));
    model->outputs =
        sc_region_copy(region, g->outputs.items, (size_t)g->outputs.count, sizeof(sc_output));
    if (!assigned || !model->held || !model->capacities || !model->spec.declarations ||
        !model->outputs)
        return false;
    for (int64_t i = 0; i < g->assignments.count; i++)
        if (!sc_is_for_frozen(g->assignments.items[i].value, g->declarations.items))
            assigned[sc_slot_of(g->assignments.items[i].variable) - SC_CONTROL_SLOTS] =
                g->assignments.items[i].value;
    for (size_t i = 0; i < count; i++) model->held[i] = SC_NO_GRADIENT;
    model->spec.assigned = assigned;
    model->spec.count = g->declarations.count;
    model->output_count = g->outputs.count;
    model->losses = g->losses;
    model->counted = g->counted;
    model->node_count = g->nodes.count;
    return true;
}

static scull_status start_controls(scull_model *model) {
    const scull_model_options *options = &model->spec.options;
    sc_control_word words[SC_CONTROL_COUNT] = {[SC_SEED].integer = (int64_t)options->seed,
                                               [SC_BASE_LEARNING_RATE].real = options->rate,
                                               [SC_LOSS_SCALE].real = options->loss_scale};
    SC_TRY(
        sc_buffer_reserve(model->context, &model->controls, sizeof words, 0, "the step's state"));
    for (int i = 0; i < SC_CONTROL_COUNT; i++)
        model->memory[i] = (scull_memory){model->controls.memory, i * (int64_t)sizeof *words};
    return sc_write_controls(model, 0, SC_CONTROL_COUNT, words);
}

static scull_status set_up(scull_model *model, const scull_model_options *options) {
    scull_context *context = model->context;
    SC_TRY(sc_resolve_options(model->host, options, &model->spec));
    model->target = (sc_target){.device = context->device,
                                .traits = context->facts.traits,
                                .state = context->device_state,
                                .flags = model->spec.options.flags};
    for (int64_t i = 0; i < model->graph->declarations.count; i++)
        model->target.generates |= model->graph->declarations.items[i].kind == SC_CACHE;
    /* The caller's NCCL is used even for one rank, so that one card can try it. */
    bool exchanges = scull_replica_count(context) > 1 || (context->comm && context->comm->nccl);
    model->comm = exchanges ? context->comm : NULL;
    model->shard_start = -1;
    model->spec.replica = scull_replica_index(context);
    model->spec.replicas = scull_replica_count(context);
    return copy_lists(model, model->graph) ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_finish_model(scull_model *model) {
    if (model->spec.optimizer->others)
        SC_TRY(sc_find_hidden_matrices(model->graph, model->losses, &model->spec, &model->region));
    SC_TRY(sc_open_loss_counts(model));
    if (model->comm && model->spec.options.shard) {
        SC_TRY(sc_choose_holdings(model->graph, &model->spec, &model->region));
        SC_TRY(sc_open_shards(model));
    }
    if (!list_tensors(model) || !sort_names(model)) return SCULL_ERR_MEMORY;
    return start_controls(model);
}

scull_status sc_begin_model(scull_graph *g, const scull_model_options *options,
                            scull_model **model) {
    *model = NULL;
    SC_TRY(scull_graph_status(g));
    SC_TRY(sc_need_device(g->context));
    scull_model *made = *model = sc_alloc(g->host, 1, sizeof *made);
    if (!made) return SCULL_ERR_MEMORY;
    made->context = g->context;
    made->host = made->region.host = made->text.host = g->host;
    made->graph = g;
    made->owners = 1;
    g->owners++;
    return set_up(made, options);
}

scull_status scull_model_new(scull_graph *g, const scull_model_options *options,
                             scull_model **model) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model)
        return g ? sc_fail(g->host, SCULL_ERR_USAGE, "model_new: `model` is NULL")
                 : SCULL_ERR_USAGE;
    scull_status status = sc_begin_model(g, options, model);
    if (!status) status = sc_finish_model(*model);
    if (status) scull_model_free(*model), *model = NULL;
    return status;
}

void scull_model_free(scull_model *model) {
    if (!model || --model->owners) return;
    for (int i = 0; i < SC_CACHED_PLANS; i++) sc_drop_plan(model, &model->plans[i]);
    for (int32_t slot = 0; model->tensors && slot < model->slot_count; slot++) {
        sc_buffer_free(model->context, &model->tensors[slot].buffer);
        sc_upload_queue_free(model->context, &model->tensors[slot].uploads);
    }
    for (int i = 0; i < SC_OPEN_STEPS; i++) sc_pinned_free(model->context, &model->late[i]);
    sc_close_shards(model);
    sc_buffer_free(model->context, &model->controls);
    sc_arena_free(model->context, &model->arena);
    scull_graph_free(model->graph);
    scull_model_free(model->whole);
    sc_text_clear(&model->text);
    sc_region_free(&model->region);
    sc_free(model->host, model);
}
