/* share.c: weights that one model reads from another's memory. */
#include "base/os.h"
#include "model/model.h"

static bool can_reach(const scull_context *ours, const scull_context *theirs) {
    const scull_device *a = ours->device, *b = theirs->device;
    return ours == theirs || (a->host_memory && b->host_memory) ||
           (ours->facts.has_addresses && !strcmp(a->name, b->name) &&
            ours->facts.tensor_id == theirs->facts.tensor_id);
}

/* ours, theirs: [the model's weights], set to the slots of those that match. */
static scull_status pair_slots(scull_model *model, const scull_model *owner, const char *pattern,
                               int32_t *ours, int32_t *theirs, int64_t *count) {
    for (int64_t i = 0; i < model->roles[SCULL_WEIGHT].count; i++) {
        int32_t slot = model->roles[SCULL_WEIGHT].slots[i];
        const sc_tensor *weight = &model->tensors[slot];
        if (!sc_glob_matches(pattern, weight->name)) continue;
        int64_t index = scull_find(owner, SCULL_WEIGHT, weight->name);
        if (index < 0)
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "share_weights: the owner has no weight '%s'; give a pattern for those "
                           "that both have",
                           weight->name);
        ours[*count] = slot;
        theirs[*count] = owner->roles[SCULL_WEIGHT].slots[index];
        if (weight->sharding.kind || owner->tensors[theirs[*count]].sharding.kind)
            return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                           "share_weights: the weight '%s' is sharded; give a pattern for the others",
                           weight->name);
        const scull_operand *type = &owner->tensors[theirs[(*count)++]].type;
        if (type->dtype != weight->type.dtype || !sc_same_shape(type, &weight->type))
            return sc_fail(model->host,
                           type->dtype != weight->type.dtype ? SCULL_ERR_TYPE : SCULL_ERR_SHAPE,
                           "share_weights: '%s' is %s, but the owner's is %s; build both alike",
                           weight->name, sc_text_of(&weight->type).chars, sc_text_of(type).chars);
    }
    if (*count) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "share_weights: '%s' matches none of the weights; scull_describe lists them",
                   pattern);
}

static scull_status make_ready(scull_model *model, scull_model *owner, const int32_t *slots,
                               int64_t count) {
    scull_status status = sc_initialize(owner, slots, count);
    if (!status) status = scull_wait(owner->context);
    return status ? sc_fail(model->host, status, "%s", scull_error(owner->context)) : SCULL_OK;
}

static void point_at(scull_model *model, int32_t slot, scull_memory memory) {
    sc_tensor *weight = &model->tensors[slot];
    int64_t index = sc_index_at(model, slot);
    if (weight->buffer.memory == memory.buffer) return; /* the owner has it from this model */
    sc_buffer_free(model->context, &weight->buffer);
    model->memory[slot] = memory;
    weight->has_data = weight->is_shared = true;
    if (model->spec.declarations[index].has_gradient || model->spec.assigned[index])
        model->shared_but_trained = weight->name;
}

scull_status scull_share_weights(scull_model *model, scull_model *owner, const char *pattern) {
    if (!model) return SCULL_ERR_USAGE;
    if (!owner) return sc_fail(model->host, SCULL_ERR_USAGE, "share_weights: the owner is NULL");
    if (!can_reach(model->context, owner->context))
        return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                       "share_weights: this context's device '%s' cannot read the memory of the "
                       "owner's, '%s'; make both models in one context, or copy the weights",
                       model->context->device->name, owner->context->device->name);
    int64_t most = model->roles[SCULL_WEIGHT].count, count = 0;
    int32_t *ours = sc_alloc(model->host, 2 * (size_t)most, sizeof *ours);
    if (!ours) return SCULL_ERR_MEMORY;
    int32_t *theirs = ours + most;
    scull_status status = pair_slots(model, owner, pattern ? pattern : "*", ours, theirs, &count);
    if (!status) status = make_ready(model, owner, theirs, count);
    for (int64_t i = 0; !status && i < count; i++)
        point_at(model, ours[i], owner->memory[theirs[i]]);
    sc_free(model->host, ours);
    return status;
}

scull_status sc_need_own_weights(scull_model *model, const char *call) {
    if (!model->shared_but_trained) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "%s: training changes '%s', which is shared from another model; freeze it, or "
                   "use that model",
                   call, model->shared_but_trained);
}
