/* parts.c: a model that trains some of another's weights, in that one's memory. */
#include "base/float_mode.h"
#include "base/os.h"
#include "model/model.h"

/* Their memory would move, or have a second copy that the others do not update. */
static scull_status need_plain_weights(const scull_model *model) {
    for (int64_t i = 0; i < model->roles[SCULL_WEIGHT].count; i++) {
        int32_t slot = model->roles[SCULL_WEIGHT].slots[i];
        const sc_tensor *weight = &model->tensors[slot];
        const char *fault = weight->is_shared ? "shared from another model"
                            : model->shards   ? "sharded"
                            : sc_is_half(weight->type.dtype) || sc_quantization_at(model, slot)
                                ? "held in 16 bits or fewer"
                                : NULL;
        if (fault)
            return sc_fail(model->host, SCULL_ERR_UNSUPPORTED,
                           "part_new: the weight '%s' is %s; a model with parts holds its own, in "
                           "f32 or f64",
                           weight->name, fault);
    }
    return SCULL_OK;
}

/* What the part leaves alone is not frozen, so its batch norms stay in their mode. */
static scull_status narrow_lists(scull_model *part, const scull_model *whole, const char *pattern) {
    size_t count = (size_t)whole->spec.count;
    sc_declaration *all =
        sc_region_copy(&part->region, whole->spec.declarations, count, sizeof *all);
    const sc_node **assigned = sc_region_alloc(&part->region, count, sizeof(sc_node *));
    if (!all || !assigned) return SCULL_ERR_MEMORY;
    bool trains_any = false;
    for (size_t i = 0; i < count; i++) {
        sc_declaration *d = &all[i];
        bool matches = sc_declaration_matches(d, pattern);
        if (matches) assigned[i] = whole->spec.assigned[i];
        if (d->kind != SC_PARAMETER) continue;
        d->takes_batch_statistics = !sc_keeps_statistics(d), d->has_own_mode = true;
        d->frozen_dtype = SCULL_DTYPE_ANY, d->quantization = SC_NOT_QUANTIZED;
        d->has_gradient &= matches;
        trains_any |= d->has_gradient;
    }
    part->spec.declarations = all, part->spec.assigned = assigned;
    part->spec.count = whole->spec.count;
    part->output_count = whole->output_count;
    part->node_count = whole->node_count;
    if (trains_any) return SCULL_OK;
    return sc_fail(part->host, SCULL_ERR_USAGE,
                   "part_new: '%s' matches no parameter that is trained; scull_describe lists them",
                   pattern);
}

static scull_status borrow_weights(scull_model *part, scull_model *whole) {
    const int32_t *slots = whole->roles[SCULL_WEIGHT].slots;
    SC_TRY(sc_initialize(whole, slots, whole->roles[SCULL_WEIGHT].count));
    for (int64_t i = 0; i < whole->roles[SCULL_WEIGHT].count; i++) {
        sc_tensor *weight = &part->tensors[slots[i]];
        if (weight->type.dtype != whole->tensors[slots[i]].type.dtype)
            return sc_fail(part->host, SCULL_ERR_TYPE,
                           "part_new: give the precision f64 to both the model and its part, or to "
                           "neither");
        part->memory[slots[i]] = whole->memory[slots[i]];
        weight->has_data = weight->is_borrowed = true;
    }
    return SCULL_OK;
}

static scull_status make_part(scull_model *whole, const char *pattern, sc_node *losses,
                              sc_node *counted, const scull_model_options *options,
                              scull_model **made) {
    scull_graph *g = whole->graph;
    for (int i = 0; i < 2; i++) {
        const sc_node *x = i && counted ? counted : losses;
        if (!x || x->graph != g || x->id >= whole->node_count)
            return sc_fail(whole->host, SCULL_ERR_USAGE,
                           "part_new: the losses must be in the graph before the model is made");
    }
    SC_TRY(need_plain_weights(whole));
    sc_loss_term term = sc_checked_loss(g, "part_new", losses, counted);
    SC_TRY(sc_begin_model(g, options, made));
    scull_model *part = *made;
    part->whole = whole, whole->owners++;
    part->losses = term.losses, part->counted = term.counted;
    if (part->spec.options.shard)
        return sc_fail(part->host, SCULL_ERR_UNSUPPORTED, "part_new: a part cannot be sharded");
    SC_TRY(narrow_lists(part, whole, pattern));
    SC_TRY(sc_finish_model(part));
    return borrow_weights(part, whole);
}

scull_status scull_part_new(scull_model *model, const char *pattern, scull_value *losses,
                            scull_value *counted, const scull_model_options *options,
                            scull_model **part) {
    SC_USE_OUR_FLOAT_MODE();
    if (part) *part = NULL;
    if (!model) return SCULL_ERR_USAGE;
    if (!part) return sc_fail(model->host, SCULL_ERR_USAGE, "part_new: `part` is NULL");
    scull_status status = make_part(model, pattern ? pattern : "*", losses, counted, options, part);
    if (status) scull_model_free(*part), *part = NULL;
    return status;
}
