/* storage.c: a model's memory on the device. Nothing is allocated or drawn until it is needed, so
 * inspecting a model costs no memory, and loading one draws no weights. */
#include "base/os.h"
#include "model/model.h"

#include <stdio.h>

scull_status sc_allocate_slot(scull_model *model, int32_t slot) {
    if (slot < SC_CONTROL_SLOTS) return SCULL_OK;
    sc_tensor *tensor = &model->tensors[slot];
    if (tensor->is_shared)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "the weight '%s' is shared from another model; write or load it there",
                       tensor->name);
    /* A weight comes here before it is drawn, written or loaded, but not for an update. */
    model->has_new_weights |=
        sc_slot_kind_at(model, slot) == SC_VALUE &&
        model->spec.declarations[sc_index_at(model, slot)].kind == SC_PARAMETER;
    if (tensor->is_borrowed) return SCULL_OK;
    if (sc_rounded_slot(model, slot)) SC_TRY(sc_allocate_slot(model, sc_rounded_slot(model, slot)));
    if (tensor->buffer.memory && sc_bytes(&tensor->type) <= tensor->buffer.capacity)
        return SCULL_OK;
    char what[384];
    snprintf(what, sizeof what, "'%.160s' (%s)", tensor->name ? tensor->name : "a tensor",
             sc_text_of(&tensor->type).chars);
    SC_TRY(sc_buffer_reserve(model->context, &tensor->buffer, sc_bytes(&tensor->type), 0, what));
    model->memory[slot] = (scull_memory){tensor->buffer.memory, 0};
    return SCULL_OK;
}

scull_status sc_grow_cache(scull_model *model, int32_t slot, const scull_operand *type) {
    enum { PART_BYTES = 1 << 20 };
    sc_tensor *tensor = &model->tensors[slot];
    int64_t used = tensor->has_data ? sc_bytes(&tensor->type) : 0, wanted = sc_bytes(type);
    if (tensor->has_data && wanted <= used) return SCULL_OK;
    SC_TRY(sc_buffer_reserve(model->context, &tensor->buffer, wanted, used, "the KV cache"));
    scull_memory memory = model->memory[slot] = (scull_memory){tensor->buffer.memory, 0};
    void *zeros = sc_alloc(model->host, (size_t)sc_min(PART_BYTES, wanted - used), 1);
    scull_status status = zeros ? SCULL_OK : SCULL_ERR_MEMORY;
    for (memory.offset = used; !status && memory.offset < wanted; memory.offset += PART_BYTES)
        status = model->target.device->upload(model->target.state, memory, zeros,
                                              sc_min(PART_BYTES, wanted - memory.offset));
    sc_free(model->host, zeros);
    if (status) return status;
    tensor->type = *type;
    tensor->has_data = true;
    return SCULL_OK;
}

void sc_widen_slot_for(scull_model *model, int32_t slot, scull_dtype written) {
    if (sc_slot_kind_at(model, slot) != SC_VALUE) return;
    sc_tensor *tensor = &model->tensors[slot];
    int64_t index = sc_index_at(model, slot);
    sc_declaration *d = (sc_declaration *)&model->spec.declarations[index]; /* our own copy */
    bool would_round = sc_is_quantized(d) || (sc_is_narrow(d) && written != d->frozen_dtype);
    if (!would_round || tensor->is_shared) return;
    d->frozen_dtype = SCULL_DTYPE_ANY;
    d->quantization = SC_NOT_QUANTIZED;
    sc_slot_type(&model->spec, SC_VALUE, index, &tensor->type);
    tensor->has_data = false;
    for (int i = 0; i < SC_CACHED_PLANS; i++) sc_drop_plan(model, &model->plans[i]);
}

scull_status sc_write_controls(scull_model *model, sc_control first, int count,
                               const sc_control_word *words) {
    return model->target.device->upload(model->target.state, model->memory[first], words,
                                        count * (int64_t)sizeof *words);
}

scull_status sc_read_controls(scull_model *model, sc_control_word words[SC_CONTROL_COUNT]) {
    return model->target.device->download(model->target.state, words, model->memory[0],
                                          SC_CONTROL_COUNT * (int64_t)sizeof *words);
}

static const sc_declaration *declaration_at(const scull_model *model, int32_t slot) {
    return &model->spec.declarations[sc_index_at(model, slot)];
}

static bool is_constant(const scull_model *model, int32_t slot) {
    return sc_slot_kind_at(model, slot) == SC_VALUE &&
           declaration_at(model, slot)->kind == SC_CONSTANT;
}

/* The constant that a slot holds, or that a weight starts as; or NULL. */
static const sc_declaration *constant_for(const scull_model *model, int32_t slot) {
    if (sc_slot_kind_at(model, slot) > SC_MASTER) return NULL;
    const sc_node *initial = declaration_at(model, slot)->initial;
    if (initial && initial->op->kind == SC_VARIABLE) slot = sc_slot_of(initial);
    return is_constant(model, slot) ? declaration_at(model, slot) : NULL;
}

const sc_declaration *sc_unloaded_source(const scull_model *model, int32_t slot) {
    const sc_declaration *d = model->tensors[slot].has_data ? NULL : constant_for(model, slot);
    return d && d->file.is_mapped && !d->quantization && !sc_quantization_at(model, slot) ? d
                                                                                          : NULL;
}

/* In parts, so that a mapped file is never resident beside its copy. */
static scull_status upload_constant(scull_model *model, int32_t slot) {
    enum { PART_BYTES = 4 << 20 };
    const sc_declaration *d = constant_for(model, slot);
    sc_tensor *tensor = &model->tensors[slot];
    if (tensor->has_data) return SCULL_OK;
    if (d->quantization || sc_quantization_at(model, slot)) {
        SC_TRY(sc_upload_quantized(model, slot, d));
        tensor->has_data = true;
        return SCULL_OK;
    }
    SC_TRY(sc_allocate_slot(model, slot));
    scull_dtype from = d->variable->type.dtype;
    int64_t all = sc_elements(&d->variable->type), most = PART_BYTES / sc_dtype_bytes(from);
    for (int64_t first = 0; first < all; first += most) {
        const char *data = (const char *)d->data + first * sc_dtype_bytes(from);
        SC_TRY(sc_write_elements(model, slot, (sc_range){first, sc_min(most, all - first)}, from,
                                 data));
        sc_blob_evict(d->file);
    }
    tensor->has_data = true;
    return SCULL_OK;
}

/* Initial values are those of step 0, whenever they are drawn. Another replica may ask for a
 * sharded one in the middle of an evaluation, which has a seed of its own. */
static sc_node *at_the_start(scull_graph *g, sc_node *variable, const void *user) {
    const scull_model *model = user;
    if (model->shards && sc_slot_of(variable) == SC_SLOT_SEED)
        return sc_integer(g, (int64_t)model->spec.options.seed);
    return sc_slot_of(variable) == SC_SLOT_STEP ? sc_integer(g, 0) : NULL;
}

scull_graph *sc_prepare_first_values(const scull_model *model, sc_node **values, int64_t count) {
    scull_dtype precision = model->spec.options.precision;
    sc_binding binding = {.target = &model->target,
                          .precision = precision == SCULL_F64 ? precision : SCULL_F32,
                          .substitute = at_the_start,
                          .user = model};
    return sc_prepare(model->graph, values, count, &binding);
}

/* slots, values: [count]. A weight's value is its initial one in the user's graph; others' NULL. */
static scull_status plan_first_values(scull_model *model, const int32_t *slots, sc_node **values,
                                      int64_t count, sc_plan **plan) {
    scull_graph *g = sc_prepare_first_values(model, values, count);
    for (int64_t i = 0; i < count && !sc_failed(g); i++) {
        const sc_tensor *tensor = &model->tensors[slots[i]];
        sc_node *value =
            values[i] ? scull_cast(g, values[i], tensor->type.dtype) : sc_fill(g, &tensor->type, 0);
        sc_assign(g, sc_variable(g, slots[i], &tensor->type, tensor->name), value);
    }
    sc_target target = model->target;
    target.runs_once = true;
    return sc_plan_new(g, &target, plan);
}

scull_status sc_provide_for_drawing(scull_model *model, const sc_plan *plan) {
    for (const sc_slot_use *use = plan->slots; use < plan->slots + plan->slot_count; use++)
        SC_TRY(
            (is_constant(model, use->slot) ? upload_constant : sc_allocate_slot)(model, use->slot));
    return SCULL_OK;
}

static scull_status draw(scull_model *model, const int32_t *slots, sc_node **values,
                         int64_t count) {
    sc_plan *plan;
    uint64_t mode = sc_float_mode_enter();
    scull_status status = plan_first_values(model, slots, values, count, &plan);
    sc_float_mode_leave(mode);
    if (!status) status = sc_provide_for_drawing(model, plan);
    if (!status) status = sc_plan_run(plan, "initialize", model->memory, &model->arena);
    for (int64_t i = 0; !status && i < count; i++) model->tensors[slots[i]].has_data = true;
    sc_plan_free(plan);
    return status;
}

/* For a slot that is not drawn with the others. A rounded weight is written with its own value. */
static scull_status initialize_alone(scull_model *model, int32_t slot) {
    sc_tensor *tensor = &model->tensors[slot];
    if (constant_for(model, slot)) return upload_constant(model, slot);
    if (tensor->has_data) return SCULL_OK;
    if (sc_slot_kind_at(model, slot) == SC_ROUNDED)
        return initialize_alone(model, sc_slot(&model->spec, SC_VALUE, sc_index_at(model, slot)));
    bool is_drawn = tensor->sharding.kind && sc_slot_kind_at(model, slot) <= SC_MASTER;
    return is_drawn ? sc_draw_sharded(model, slot) : SCULL_OK;
}

scull_status sc_initialize(scull_model *model, const int32_t *slots, int64_t count) {
    int64_t missing = 0;
    for (int64_t i = 0; i < count; i++) {
        SC_TRY(initialize_alone(model, slots[i]));
        missing += !model->tensors[slots[i]].has_data;
    }
    if (!missing) return SCULL_OK;
    sc_region region = {.host = model->host};
    int32_t *chosen = sc_region_alloc(&region, (size_t)missing, sizeof *chosen);
    sc_node **values = sc_region_alloc(&region, (size_t)missing, sizeof(sc_node *));
    for (int64_t i = 0, at = 0; chosen && values && i < count; i++) {
        if (model->tensors[slots[i]].has_data) continue;
        if (sc_slot_kind_at(model, slots[i]) <= SC_MASTER)
            values[at] = declaration_at(model, slots[i])->initial;
        chosen[at++] = slots[i];
    }
    scull_status status =
        chosen && values ? draw(model, chosen, values, missing) : SCULL_ERR_MEMORY;
    sc_region_free(&region);
    return status;
}
