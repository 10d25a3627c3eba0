/* share.c: weights that one model reads from another's memory, for good or for one average. */
#include "base/float_mode.h"
#include "base/os.h"
#include "direct/call.h"
#include "model/model.h"

/* The slots of the weights that match a pattern, in two models. */
typedef struct pairs {
    const char *call, *other; /* for messages */
    int32_t *ours, *theirs;
    int64_t count;
} pairs;

static bool can_reach(const scull_context *ours, const scull_context *theirs) {
    const scull_device *a = ours->device, *b = theirs->device;
    return ours == theirs || (a->host_memory && b->host_memory) ||
           (ours->facts.has_addresses && !strcmp(a->name, b->name) &&
            ours->facts.tensor_id == theirs->facts.tensor_id);
}

static scull_status pair_slots(scull_model *model, const scull_model *other, const char *pattern,
                               pairs *p) {
    for (int64_t i = 0; i < model->roles[SCULL_WEIGHT].count; i++) {
        int32_t slot = model->roles[SCULL_WEIGHT].slots[i];
        const sc_tensor *weight = &model->tensors[slot];
        if (!sc_glob_matches(pattern, weight->name)) continue;
        int64_t index = scull_find(other, SCULL_WEIGHT, weight->name);
        if (index < 0)
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "%s: the %s has no weight '%s'; give a pattern for those that both have",
                           p->call, p->other, weight->name);
        p->ours[p->count] = slot;
        p->theirs[p->count] = other->roles[SCULL_WEIGHT].slots[index];
        const sc_tensor *twin = &other->tensors[p->theirs[p->count++]];
        if (weight->sharding.kind || twin->sharding.kind)
            return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                           "%s: the weight '%s' is sharded; give a pattern for the others", p->call,
                           weight->name);
        const scull_operand *type = &twin->type;
        if (type->dtype != weight->type.dtype || !sc_same_shape(type, &weight->type))
            return sc_fail(
                model->host, type->dtype != weight->type.dtype ? SCULL_ERR_TYPE : SCULL_ERR_SHAPE,
                "%s: '%s' is %s, but the %s's is %s; build both alike", p->call, weight->name,
                sc_text_of(&weight->type).chars, p->other, sc_text_of(type).chars);
    }
    if (p->count) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "%s: '%s' matches none of the weights; scull_describe lists them", p->call,
                   pattern);
}

/* The other's weights are then ready to be read. The caller frees p->ours, whatever failed. */
static scull_status find_pairs(scull_model *model, scull_model *other, const char *pattern,
                               pairs *p) {
    if (!other)
        return sc_fail(model->host, SCULL_ERR_USAGE, "%s: the %s is NULL", p->call, p->other);
    if (!can_reach(model->context, other->context))
        return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                       "%s: this context's device '%s' cannot read the memory of the %s's, '%s'; "
                       "make both models in one context, or copy the weights",
                       p->call, model->context->device->name, p->other,
                       other->context->device->name);
    int64_t most = model->roles[SCULL_WEIGHT].count;
    if (!(p->ours = sc_alloc(model->host, 2 * (size_t)most, sizeof *p->ours)))
        return SCULL_ERR_MEMORY;
    p->theirs = p->ours + most;
    SC_TRY(pair_slots(model, other, pattern ? pattern : "*", p));
    scull_status status = sc_initialize(other, p->theirs, p->count);
    if (other->context == model->context) return status;
    if (!status) status = scull_wait(other->context);
    return status ? sc_fail(model->host, status, "%s", scull_error(other->context)) : SCULL_OK;
}

/* ---- Sharing ---- */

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
    if (model->whole || model->owners > 1)
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "share_weights: a part, and a model that has parts, keep their weights");
    pairs p = {"share_weights", .other = "owner"};
    scull_status status = find_pairs(model, owner, pattern, &p);
    for (int64_t i = 0; !status && i < p.count; i++)
        point_at(model, p.ours[i], owner->memory[p.theirs[i]]);
    sc_free(model->host, p.ours);
    return status;
}

scull_status sc_need_own_weights(scull_model *model, const char *call) {
    if (!model->shared_but_trained) return SCULL_OK;
    return sc_fail(model->host, SCULL_ERR_USAGE,
                   "%s: training changes '%s', which is shared from another model; freeze it, or "
                   "use that model",
                   call, model->shared_but_trained);
}

/* ---- Averaging: one direct call, whose plan serves for any decay ---- */

#define DECAY SC_BASE_LEARNING_RATE /* the call's own control of that number */

/* tensors: each weight of the source, and then the model's. */
static void build_average(scull_graph *g, const sc_call *call, sc_node **tensors) {
    sc_node *decay = sc_control_variable(g, DECAY), *share = sc_plus(g, scull_neg(g, decay), 1);
    for (int64_t i = 0; i < call->count; i += 2) {
        sc_node *theirs = tensors[i], *ours = tensors[i + 1], *next = theirs;
        if (sc_is_float(ours->type.dtype)) {
            sc_node *change =
                scull_mul(g, scull_sub(g, theirs, ours), scull_cast(g, share, ours->type.dtype));
            next = scull_where(g, scull_not(g, decay), theirs, scull_add(g, ours, change));
        }
        sc_assign(g, ours, next);
    }
}

static scull_tensor tensor_at(const scull_model *model, int32_t slot) {
    const scull_operand *type = &model->tensors[slot].type;
    const scull_device_facts *facts = &model->context->facts;
    return (scull_tensor){model->memory[slot].buffer,
                          facts->tensor_type,
                          facts->tensor_id,
                          type->rank,
                          type->dtype,
                          type->shape,
                          NULL,
                          (uint64_t)model->memory[slot].offset};
}

static scull_status average(scull_model *model, const scull_model *source, const pairs *p,
                            double decay) {
    for (int64_t i = 0; i < p->count; i++)
        if (sc_is_half(model->tensors[p->ours[i]].type.dtype) ||
            sc_quantization_at(model, p->ours[i]))
            return sc_fail(
                model->host, SCULL_ERR_UNSUPPORTED,
                "average_weights: '%s' is held in 16 bits or fewer, which would lose the "
                "change; give a pattern for the others",
                model->tensors[p->ours[i]].name);
    SC_TRY(sc_initialize(model, p->ours, p->count));
    for (int64_t i = 0; i < p->count; i++) SC_TRY(sc_allocate_slot(model, p->ours[i]));
    sc_call call = sc_call_begin(model->context, p->call, build_average);
    for (int64_t i = 0; i < p->count; i++) {
        scull_tensor theirs = tensor_at(source, p->theirs[i]), ours = tensor_at(model, p->ours[i]);
        sc_call_add(&call, "the source's weight", i, &theirs, SC_READ);
        sc_call_add(&call, "weight", i, &ours, SC_WRITTEN);
    }
    sc_call_write_controls(&call, DECAY, 1, &(sc_control_word){.real = decay}.integer);
    SC_TRY(sc_call_run(&call));
    return source->context == model->context ? SCULL_OK : scull_wait(model->context);
}

scull_status scull_average_weights(scull_model *model, scull_model *source, const char *pattern,
                                   double decay) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model) return SCULL_ERR_USAGE;
    if (!(decay >= 0 && decay <= 1))
        return sc_fail(model->host, SCULL_ERR_USAGE,
                       "average_weights: the decay is %g, but must be from 0 to 1", decay);
    pairs p = {"average_weights", .other = "source"};
    scull_status status = find_pairs(model, source, pattern, &p);
    if (!status) status = average(model, source, &p, decay);
    sc_free(model->host, p.ours);
    return status;
}
