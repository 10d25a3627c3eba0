/* compile.c: the plan for each kind of call, cached by the shapes that it was made for. */
#include "base/float_mode.h"
#include "base/os.h"
#include "model/shards.h"

static const sc_tensor *value_tensor(const scull_model *model, int64_t index) {
    return &model->tensors[sc_slot(&model->spec, SC_VALUE, index)];
}

/* A later micro-batch sees the statistics as the earlier micro-batches have left them. */
static sc_node *for_micro_batch(scull_graph *g, sc_node *variable, const void *user) {
    const scull_model *model = user;
    int32_t slot = sc_slot_of(variable);
    if (sc_slot_kind_at(model, slot) != SC_VALUE || !model->spec.assigned[sc_index_at(model, slot)])
        return NULL;
    sc_node *is_first = scull_not(g, sc_control_variable(g, SC_MICRO_BATCHES));
    slot = sc_slot(&model->spec, SC_STAGED, sc_index_at(model, slot));
    return scull_where(g, is_first, variable,
                       sc_variable(g, slot, &variable->type, variable->name));
}

/* A copy of an input as last written, in the type that it was declared with. The caller frees it.
 */
static scull_status copy_input(const scull_model *model, int64_t index, char **data) {
    const sc_tensor *input = value_tensor(model, index);
    scull_operand type = input->type;
    type.dtype = model->spec.declarations[index].variable->type.dtype;
    *data = sc_alloc(model->host, (size_t)sc_bytes(&type) + 1, 1);
    if (!*data) return SCULL_ERR_MEMORY;
    return sc_download(model->context, &type, *data, &input->type,
                       model->memory[sc_slot(&model->spec, SC_VALUE, index)]);
}

typedef struct input_reader {
    const scull_model *model;
    sc_cached_plan *entry;
} input_reader;

static const void *read_input(scull_graph *g, const sc_node *variable, void *user) {
    const input_reader *reader = user;
    int64_t index = sc_index_at(reader->model, sc_slot_of(variable));
    char **data = &reader->entry->deciding[index];
    if (!*data && value_tensor(reader->model, index)->has_data)
        sc_adopt(g, copy_input(reader->model, index, data));
    return *data;
}

/* Whether the inputs whose values decided the plan's shapes still have them. */
static bool has_same_values(const scull_model *model, const sc_cached_plan *entry) {
    bool is_same = true;
    for (int64_t i = 0; i < model->spec.count && is_same; i++) {
        char *now = NULL;
        if (!entry->deciding[i]) continue;
        scull_operand type = entry->input_types[i];
        type.dtype = model->spec.declarations[i].variable->type.dtype;
        is_same = value_tensor(model, i)->has_data && !copy_input(model, i, &now) &&
                  !memcmp(now, entry->deciding[i], (size_t)sc_bytes(&type));
        sc_free(model->host, now);
    }
    return is_same;
}

static void assign_outputs(scull_graph *g, const scull_model *model, sc_node **outputs) {
    for (int64_t i = 0; i < model->output_count && !sc_failed(g); i++) {
        if (!outputs[i]) continue;
        int32_t slot = sc_output_slot(model, i);
        sc_node *value = scull_cast(g, outputs[i], model->tensors[slot].type.dtype);
        scull_operand type = sc_dense(value->type.dtype, value->type.rank, value->type.shape);
        sc_assign(g, sc_variable(g, slot, &type, model->outputs[i].name), value);
    }
}

/* values: [declarations], NULL for all but those that have a `next`. */
static void assign_next_values(scull_graph *g, const scull_model *model, sc_node **values) {
    for (int64_t i = 0; i < model->spec.count; i++)
        if (values[i])
            sc_assign(g,
                      sc_variable(g, sc_slot(&model->spec, SC_VALUE, i), &values[i]->type,
                                  model->spec.declarations[i].variable->name),
                      values[i]);
}

static bool exchanges(const scull_model *model, scull_plan_kind kind) {
    return model->comm && sc_updates(kind);
}

static bool is_micro_batch(scull_plan_kind kind) {
    return kind == SCULL_PLAN_BACKWARD || kind == SCULL_PLAN_CONCLUDE;
}

static bool trains(scull_plan_kind kind) { return kind == SCULL_PLAN_STEP || is_micro_batch(kind); }

static void add_replica_step(scull_graph *g, const scull_model *model, sc_cached_plan *entry,
                             const sc_forward *forward) {
    sc_replication how = {model->comm->count, model->comm->bucket_bytes,
                          entry->kind == SCULL_PLAN_STEP ? NULL : entry->held, entry->own,
                          entry->capacities};
    if (g) sc_add_replica_step(g, &model->spec, forward, &how);
}

/* values: room for the losses, what counts, each declaration's new value, and the outputs. */
static scull_graph *graph_with_forward(const scull_model *model, sc_cached_plan *entry,
                                       sc_node **values, const scull_operand **input_types) {
    const sc_step_spec *spec = &model->spec;
    scull_plan_kind kind = entry->kind;
    bool training = trains(kind) || kind > SCULL_PLAN_CONCLUDE;
    bool has_loss = kind != SCULL_PLAN_FORWARD && kind <= SCULL_PLAN_CONCLUDE;
    sc_node **statistics = values + 2, **outputs = statistics + spec->count;
    if (has_loss) values[0] = model->losses, values[1] = model->counted;
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_declaration *d = &spec->declarations[i];
        if (trains(kind)) statistics[i] = (sc_node *)spec->assigned[i];
        if (kind == (d->kind == SC_CACHE ? SCULL_PLAN_FORWARD : SC_PLAN_COUNTS))
            statistics[i] = d->next;
        entry->input_types[i] = value_tensor(model, i)->type;
        if (value_tensor(model, i)->has_shape) input_types[i] = &entry->input_types[i];
    }
    for (int64_t i = 0; i < model->output_count && !sc_updates(kind) && kind != SC_PLAN_COUNTS; i++)
        outputs[i] = model->outputs[i].value;

    sc_binding binding = {.target = &model->target,
                          .precision = spec->options.precision,
                          .training = training,
                          .losses = model->losses,
                          .declaration_count = spec->count,
                          .input_types = input_types,
                          .consulted = entry->consulted,
                          .substitute = is_micro_batch(kind) ? for_micro_batch : NULL,
                          .user = model,
                          .declarations = spec->declarations,
                          .read_input = read_input,
                          .reader = &(input_reader){model, entry}};
    scull_graph *g =
        sc_prepare(model->graph, values, 2 + spec->count + model->output_count, &binding);
    if (sc_failed(g)) return g;
    entry->samples = g->samples;
    sc_forward forward = {values[0], values[1], statistics};
    assign_outputs(g, model, outputs);
    if (!has_loss) assign_next_values(g, model, statistics);
    if (kind == SC_PLAN_COUNTS) return g;
    if (exchanges(model, kind))
        add_replica_step(g, model, entry, &forward);
    else if (kind == SCULL_PLAN_STEP)
        sc_add_step(g, spec, &forward);
    else if (kind == SCULL_PLAN_BACKWARD)
        sc_add_backward(g, spec, &forward, entry->held);
    else
        sc_add_evaluation(g, &forward);
    return g;
}

static scull_graph *graph_for(const scull_model *model, sc_cached_plan *entry, sc_region *scratch) {
    size_t count = (size_t)model->spec.count;
    if (entry->kind == SCULL_PLAN_UPDATE) {
        scull_graph *g = sc_bound_graph(model->context, &model->target);
        if (model->comm)
            add_replica_step(g, model, entry, NULL);
        else
            sc_add_held_update(g, &model->spec, entry->held);
        return g;
    }
    sc_node **values =
        sc_region_alloc(scratch, 2 + count + (size_t)model->output_count, sizeof(sc_node *));
    const scull_operand **input_types = sc_region_alloc(scratch, count, sizeof(scull_operand *));
    return values && input_types ? graph_with_forward(model, entry, values, input_types) : NULL;
}

void sc_drop_plan(scull_model *model, sc_cached_plan *entry) {
    sc_plan_free(entry->plan);
    sc_plan_free(entry->ids_plan);
    sc_free(model->host, entry->consulted);
    sc_free(model->host, entry->input_types);
    sc_free(model->host, entry->held);
    for (int64_t i = 0; entry->deciding && i < model->spec.count; i++)
        sc_free(model->host, entry->deciding[i]);
    sc_free(model->host, entry->deciding);
    *entry = (sc_cached_plan){0};
}

/* Takes g over. */
static scull_status plan_sharded(scull_model *model, sc_cached_plan *entry, scull_graph *g,
                                 const sc_target *target, sc_plan **plan) {
    scull_graph *ids = NULL;
    bool needs_ids = sc_has_sharded_tables(model) && !entry->ids_plan;
    g = sc_with_held_weights(g, &model->spec, target, needs_ids ? &ids : NULL);
    scull_status status = sc_plan_new(g, target, plan);
    if (status)
        scull_graph_free(ids);
    else if (needs_ids)
        status = sc_plan_new(ids, &model->target, &entry->ids_plan);
    /* Only an update reads this replica's parts of the weights, but they are always in memory. */
    for (int64_t i = 0; !status && !sc_updates(entry->kind) && i < model->spec.count; i++)
        if (value_tensor(model, i)->sharding.kind)
            (*plan)->slot_bytes += sc_bytes(&value_tensor(model, i)->type);
    if (status) sc_plan_free(*plan), *plan = NULL;
    return status;
}

static scull_status plan_with(scull_model *model, sc_cached_plan *entry,
                              sc_recomputation recomputation, sc_plan **plan) {
    sc_region scratch = {.host = model->host};
    sc_target target = model->target;
    target.recomputation = recomputation;
    if (exchanges(model, entry->kind)) sc_add_collectives(model->context, &target);
    uint64_t mode = sc_float_mode_enter(); /* constants are folded */
    scull_graph *g = graph_for(model, entry, &scratch);
    scull_status status = model->shards ? plan_sharded(model, entry, g, &target, plan)
                                        : sc_plan_new(g, &target, plan);
    sc_float_mode_leave(mode);
    sc_region_free(&scratch);
    /* The optimizer's state stays in memory while the micro-batches run. */
    for (int64_t i = 0;
         !status && entry->kind == SCULL_PLAN_BACKWARD && i < model->roles[SCULL_STATE].count; i++)
        (*plan)->slot_bytes += sc_bytes(&model->tensors[model->roles[SCULL_STATE].slots[i]].type);
    return status;
}

bool sc_is_within_limit(const scull_model *model, const sc_plan *plan) {
    int64_t limit = model->spec.options.memory_limit;
    return !limit || sc_plan_bytes(plan) <= limit;
}

/* Keeps the new plan if it fits, or is smaller than one that does not. */
static scull_status try_repeating(scull_model *model, sc_cached_plan *entry,
                                  sc_recomputation recomputation, bool *fits) {
    sc_plan *plan;
    SC_TRY(plan_with(model, entry, recomputation, &plan));
    *fits = sc_is_within_limit(model, plan);
    bool is_better = *fits || sc_plan_bytes(plan) < sc_plan_bytes(entry->plan);
    sc_plan_free(is_better ? entry->plan : plan);
    if (is_better) entry->plan = plan;
    return SCULL_OK;
}

/* Finds a cut of the forward pass that fits, then the fewest of its segments to repeat. */
static scull_status shrink(scull_model *model, sc_cached_plan *entry) {
    static const int cuts[] = {8, 16, 4, 32, 64};
    bool fits = sc_is_within_limit(model, entry->plan);
    if (!fits)
        SC_TRY(try_repeating(model, entry, (sc_recomputation){.rematerializes = true}, &fits));
    for (int i = 0; i < SC_COUNT(cuts) && !fits; i++)
        SC_TRY(try_repeating(model, entry, (sc_recomputation){cuts[i], cuts[i] - 1, true}, &fits));
    sc_recomputation enough = entry->plan->target.recomputation;
    for (int too_few = 0;
         sc_is_within_limit(model, entry->plan) && enough.repeated - too_few > 1;) {
        int middle = (too_few + enough.repeated) / 2;
        SC_TRY(
            try_repeating(model, entry, (sc_recomputation){enough.segments, middle, true}, &fits));
        *(fits ? &enough.repeated : &too_few) = middle;
    }
    return SCULL_OK;
}

static scull_status compile(scull_model *model, scull_plan_kind kind, const int64_t *capacities,
                            sc_cached_plan *entry) {
    if (kind != SCULL_PLAN_FORWARD && kind != SCULL_PLAN_UPDATE && !model->losses)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "the graph has no loss; give it one with scull_minimize");
    size_t count = (size_t)model->spec.count;
    sc_drop_plan(model, entry);
    entry->kind = kind;
    entry->consulted = sc_alloc(model->host, count, sizeof *entry->consulted);
    entry->input_types = sc_alloc(model->host, count, sizeof *entry->input_types);
    entry->held = sc_alloc(model->host, 3 * count, sizeof *entry->held);
    entry->deciding = sc_alloc(model->host, count, sizeof *entry->deciding);
    if (!entry->consulted || !entry->input_types || !entry->held || !entry->deciding)
        return SCULL_ERR_MEMORY;
    entry->own = entry->held + count;
    entry->capacities = entry->own + count;
    for (size_t i = 0; i < count; i++) {
        entry->held[i] = model->held[i];
        entry->capacities[i] = capacities ? capacities[i] : SC_NO_GRADIENT;
    }

    SC_TRY(plan_with(model, entry, (sc_recomputation){0}, &entry->plan));
    scull_status status = trains(kind) ? shrink(model, entry) : SCULL_OK;
    if (status) sc_drop_plan(model, entry);
    return status;
}

static bool is_for(const scull_model *model, const sc_cached_plan *entry, scull_plan_kind kind,
                   const int64_t *capacities) {
    if (!entry->plan || entry->kind != kind) return false;
    for (int64_t i = 0; i < model->spec.count; i++) {
        if (capacities && entry->capacities[i] != capacities[i]) return false;
        if (kind == SCULL_PLAN_CONCLUDE && sc_max(entry->held[i], 0) != sc_max(model->held[i], 0))
            return false;
        if (kind == SCULL_PLAN_UPDATE
                ? entry->held[i] != model->held[i]
                : entry->consulted[i] &&
                      !sc_same_shape(&entry->input_types[i], &value_tensor(model, i)->type))
            return false;
    }
    return has_same_values(model, entry);
}

scull_status sc_padded_plan_for(scull_model *model, scull_plan_kind kind, const int64_t *capacities,
                                sc_cached_plan **found) {
    sc_cached_plan *oldest = model->plans, *entry = model->plans, *end = entry + SC_CACHED_PLANS;
    for (; entry < end && !is_for(model, entry, kind, capacities); entry++)
        if (entry->last_used < oldest->last_used) oldest = entry;
    if (entry == end) SC_TRY(compile(model, kind, capacities, entry = oldest));
    entry->last_used = ++model->clock;
    *found = entry;
    return SCULL_OK;
}

scull_status sc_plan_for(scull_model *model, scull_plan_kind kind, sc_cached_plan **found) {
    return sc_padded_plan_for(model, kind, NULL, found);
}

scull_status scull_compile(scull_model *model, scull_plan_kind kind, scull_plan_info *info) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model) return SCULL_ERR_USAGE;
    if ((unsigned)kind > SCULL_PLAN_CONCLUDE)
        return sc_fail(model->host, SCULL_ERR_USAGE, "compile: %d is no scull_plan_kind",
                       (int)kind);
    if (kind == SCULL_PLAN_CONCLUDE && !model->comm) kind = SCULL_PLAN_BACKWARD;
    sc_cached_plan *entry;
    SC_TRY(sc_plan_for(model, kind, &entry));
    if (!info) return SCULL_OK;
    const sc_plan *plan = entry->plan;
    scull_plan_info ours = {.kernels = plan->launch_count,
                            .arena_bytes = plan->arena_bytes,
                            .tensor_bytes = plan->slot_bytes,
                            .recomputed = (double)plan->target.recomputation.repeated /
                                          (double)sc_max(plan->target.recomputation.segments, 1)};
    sc_text_clear(&model->text);
    for (int64_t i = 0; i < plan->launch_count; i++) {
        sc_print_launch(&model->text, &plan->launches[i]);
        sc_text_add(&model->text, "\n");
    }
    ours.text = sc_text_chars(&model->text);
    if (!ours.text) return SCULL_ERR_MEMORY;
    return sc_write_sized(model->host, "scull_plan_info", info, &ours, sizeof ours);
}
