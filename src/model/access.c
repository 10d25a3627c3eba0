#include "model/access.h"

#include "model/shards.h"

const scull_host *sc_host_of_model(const scull_model *model) { return model->host; }

/* The tensor's own slot, where it has no master copy. */
static int32_t master_slot(const scull_model *model, scull_role role, int64_t index) {
    scull_operand type;
    int32_t slot = model->roles[role].slots[index];
    int64_t declaration = sc_index_at(model, slot);
    return role == SCULL_WEIGHT && !model->tensors[slot].is_shared &&
                   sc_slot_type(&model->spec, SC_MASTER, declaration, &type)
               ? sc_slot(&model->spec, SC_MASTER, declaration)
               : slot;
}

scull_dtype sc_master_dtype(const scull_model *model, int64_t index) {
    int32_t slot = master_slot(model, SCULL_WEIGHT, index);
    const sc_declaration *d = &model->spec.declarations[sc_index_at(model, slot)];
    return sc_is_narrow(d) || sc_is_quantized(d)
               ? sc_stored_dtype(&model->spec, d->variable->type.dtype)
               : model->tensors[slot].type.dtype;
}

sc_quantized_type sc_quantization_of(const scull_model *model, int64_t index) {
    return sc_quantization_at(model, model->roles[SCULL_WEIGHT].slots[index]);
}

scull_status sc_move_held(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                          void *data, bool to_device) {
    scull_operand ours = sc_dense(model->tensors[slot].type.dtype, 1, &range.count);
    scull_operand theirs = sc_dense(dtype, 1, &range.count);
    scull_memory memory = model->memory[slot];
    memory.offset += range.first * sc_dtype_bytes(ours.dtype);
    return to_device ? sc_upload(model->context, &ours, memory, &theirs, data)
                     : sc_download(model->context, &theirs, data, &ours, memory);
}

scull_status sc_read_elements(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                              void *data) {
    return model->tensors[slot].sharding.kind
               ? sc_read_sharded(model, slot, range, dtype, data)
               : sc_move_held(model, slot, range, dtype, data, false);
}

scull_status sc_write_elements(scull_model *model, int32_t slot, sc_range range, scull_dtype dtype,
                               const void *data) {
    return model->tensors[slot].sharding.kind
               ? sc_write_sharded(model, slot, range, dtype, data)
               : sc_move_held(model, slot, range, dtype, (void *)data, true);
}

bool sc_is_sharded(const scull_model *model) { return model->shards; }

bool sc_has_sharded_tables(const scull_model *model) {
    return model->shards && model->shards->table_count;
}

scull_context *sc_context_of_model(const scull_model *model) { return model->context; }

sc_sharding sc_sharding_to_save(const scull_model *model, scull_role role, int64_t index) {
    int32_t slot = model->roles[role].slots[index];
    if (slot < SC_CONTROL_SLOTS) return (sc_sharding){.kind = SC_WHOLE};
    return sc_slot_sharding(&model->spec, SC_OPTIMIZER_STATE, sc_index_at(model, slot));
}

scull_status sc_read_own_chunk(scull_model *model, sc_chunk chunk) {
    const int32_t *slots = model->roles[chunk.role].slots;
    const sc_tensor *tensor = &model->tensors[slots[chunk.index]];
    sc_sharding sharding = sc_sharding_to_save(model, chunk.role, chunk.index);
    if (!tensor->has_data) SC_TRY(sc_initialize(model, slots, model->roles[chunk.role].count));
    if (!tensor->sharding.kind)
        chunk.first += model->spec.replica * sc_part_type(&sharding, &tensor->type).shape[0];
    return sc_move_held(model, slots[chunk.index], (sc_range){chunk.first, chunk.count},
                        chunk.dtype, chunk.data, false);
}

scull_status sc_read_chunk(scull_model *model, sc_chunk chunk) {
    scull_role role = chunk.role;
    int32_t slot = model->roles[role].slots[chunk.index];
    if (sc_quantization_at(model, slot) && chunk.dtype != SCULL_U8)
        return sc_read_quantized(model, slot, chunk.first, chunk.count, chunk.dtype, chunk.data);
    if (sc_quantization_at(model, slot)) SC_TRY(sc_initialize(model, &slot, 1));
    if (chunk.dtype != model->tensors[slot].type.dtype) {
        int32_t own = slot;
        slot = master_slot(model, role, chunk.index);
        if (slot != own) role = SCULL_STATE;
    }
    if (!model->tensors[slot].has_data) /* one plan draws the whole role */
        SC_TRY(sc_initialize(model, model->roles[role].slots, model->roles[role].count));
    return sc_read_elements(model, slot, (sc_range){chunk.first, chunk.count}, chunk.dtype,
                            chunk.data);
}

sc_sharding sc_sharding_to_load(const scull_model *model, scull_role role, int64_t index) {
    int32_t slot = model->roles[role].slots[index];
    if (slot < SC_CONTROL_SLOTS || sc_rounded_slot(model, slot) ||
        !model->tensors[master_slot(model, role, index)].sharding.kind)
        return (sc_sharding){.kind = SC_WHOLE};
    return model->tensors[slot].sharding;
}

static scull_status write_chunk(scull_model *model, sc_chunk chunk, bool is_of_part) {
    sc_range range = {chunk.first, chunk.count};
    int32_t slots[] = {model->roles[chunk.role].slots[chunk.index],
                       master_slot(model, chunk.role, chunk.index)};
    sc_widen_slot_for(model, slots[0], chunk.dtype);
    for (int i = slots[0] == slots[1]; i < SC_COUNT(slots); i++) {
        SC_TRY(sc_allocate_slot(model, slots[i]));
        model->tensors[slots[i]].has_data = true;
        if (!is_of_part)
            SC_TRY(sc_write_elements(model, slots[i], range, chunk.dtype, chunk.data));
        else if (range.count)
            SC_TRY(sc_move_held(model, slots[i], range, chunk.dtype, chunk.data, true));
    }
    return SCULL_OK;
}

scull_status sc_write_chunk(scull_model *model, sc_chunk chunk) {
    return write_chunk(model, chunk, false);
}

scull_status sc_write_own_chunk(scull_model *model, sc_chunk chunk) {
    return write_chunk(model, chunk, true);
}
