/* losses.c: the counts of several losses. Each loss is a mean over its own count in the whole
 * batch, which must be known before any micro-batch or replica takes a gradient. */
#include "base/float_mode.h"
#include "model/access.h"
#include "model/model.h"

typedef struct sc_loss_counts {
    int64_t terms;
    int32_t *slots; /* this and the next three: [terms] */
    double *ahead;  /* that scull_count_losses has added up */
    double *batch;  /* whose proportions the open batch uses */
    double *own;    /* of the inputs; with room for each replica's */
    bool has_ahead, batch_is_counted;
    bool has_ratios; /* in the slots, and not zeros */
} loss_counts;

scull_status sc_open_loss_counts(scull_model *model) {
    int64_t terms = 0;
    for (int64_t i = 0; i < model->spec.count; i++)
        terms += model->spec.declarations[i].kind == SC_LOSS_RATIO;
    if (!terms || model->whole) return SCULL_OK;
    loss_counts *c = sc_region_alloc(&model->region, 1, sizeof *c);
    int32_t *slots = sc_region_alloc(&model->region, (size_t)terms, sizeof *slots);
    double *all =
        sc_region_alloc(&model->region, (size_t)(terms * (2 + model->spec.replicas)), sizeof *all);
    if (!c || !slots || !all) return SCULL_ERR_MEMORY;
    *c = (loss_counts){0, slots, all, all + terms, .own = all + 2 * terms};
    for (int64_t i = 0; i < model->spec.count; i++)
        if (model->spec.declarations[i].kind == SC_LOSS_RATIO)
            slots[c->terms++] = sc_slot(&model->spec, SC_VALUE, i);
    model->loss_counts = c;
    return SCULL_OK;
}

bool sc_has_several_losses(const scull_model *model) { return model->loss_counts; }

static double total_of(const loss_counts *c, const double *counts) {
    double total = 0;
    for (int64_t i = 0; i < c->terms; i++) total += counts[i];
    return total;
}

static scull_status count_inputs(scull_model *model) {
    loss_counts *c = model->loss_counts;
    c->has_ratios = true;
    SC_TRY(sc_run_counts(model));
    for (int64_t i = 0; i < c->terms; i++)
        SC_TRY(sc_read_elements(model, c->slots[i], (sc_range){0, 1}, SCULL_F64, &c->own[i]));
    return SCULL_OK;
}

/* With NULL, each plan takes its own counts. */
static scull_status set_ratios(scull_model *model, const double *counts) {
    loss_counts *c = model->loss_counts;
    if (!counts && !c->has_ratios) return SCULL_OK;
    c->has_ratios = true;
    SC_TRY(sc_initialize(model, c->slots, c->terms));
    for (int64_t i = 0; i < c->terms; i++) {
        double ratio = counts && counts[i] > 0 ? total_of(c, counts) / counts[i] : 0;
        SC_TRY(sc_write_elements(model, c->slots[i], (sc_range){0, 1}, SCULL_F64, &ratio));
    }
    c->has_ratios = counts != NULL;
    return SCULL_OK;
}

static bool pools_counts(const scull_model *model) {
    return model->comm && model->spec.options.reduce == SCULL_REDUCE_ITEMS;
}

static scull_status start_batch(scull_model *model, scull_plan_kind kind) {
    loss_counts *c = model->loss_counts;
    size_t bytes = (size_t)c->terms * sizeof *c->own;
    c->batch_is_counted = c->has_ahead && kind == SCULL_PLAN_BACKWARD;
    c->has_ahead = false;
    if (kind != SCULL_PLAN_BACKWARD && !pools_counts(model)) return set_ratios(model, NULL);
    if (c->batch_is_counted)
        memcpy(c->own, c->ahead, bytes);
    else if (kind == SCULL_PLAN_UPDATE) /* the caller has written the gradients */
        memset(c->own, 0, bytes);
    else
        SC_TRY(count_inputs(model));
    int64_t parts = pools_counts(model) ? model->spec.replicas : 1;
    if (parts > 1) SC_TRY(scull_serve_shards(model));
    if (parts > 1) SC_TRY(scull_gather_bytes(model->context, c->own, c->own, bytes));
    memset(c->batch, 0, bytes);
    for (int64_t i = 0; i < parts * c->terms; i++) c->batch[i % c->terms] += c->own[i];
    return set_ratios(model, c->batch);
}

static scull_status need_same_proportions(scull_model *model) {
    loss_counts *c = model->loss_counts;
    SC_TRY(count_inputs(model));
    double own = total_of(c, c->own), so_far = total_of(c, c->batch);
    if (so_far == 0 && !pools_counts(model)) /* nothing has been weighed yet */
        memcpy(c->batch, c->own, (size_t)c->terms * sizeof *c->own), so_far = own;
    for (int64_t i = 0; i < c->terms; i++)
        if (c->own[i] * so_far != c->batch[i] * own || (so_far == 0 && own > 0))
            return sc_fail(model->host, SCULL_ERR_USAGE,
                           "accumulate: this micro-batch's losses count in other proportions than "
                           "the first's; call scull_count_losses on each before the batch starts");
    return SCULL_OK;
}

scull_status sc_weigh_losses(scull_model *model, scull_plan_kind kind, bool starts_batch) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model->loss_counts || kind == SCULL_PLAN_FORWARD || kind > SCULL_PLAN_CONCLUDE)
        return SCULL_OK;
    if (kind == SCULL_PLAN_EVALUATE) return set_ratios(model, NULL);
    if (starts_batch || kind == SCULL_PLAN_STEP || model->batch == SC_BATCH_CLOSED)
        return start_batch(model, kind);
    if (kind == SCULL_PLAN_UPDATE) return SCULL_OK;
    if (!model->loss_counts->batch_is_counted) SC_TRY(need_same_proportions(model));
    return set_ratios(model, model->loss_counts->batch);
}

scull_status scull_count_losses(scull_model *model) {
    SC_USE_OUR_FLOAT_MODE();
    if (!model) return SCULL_ERR_USAGE;
    loss_counts *c = model->loss_counts;
    if (!c) return SCULL_OK;
    SC_TRY(count_inputs(model));
    for (int64_t i = 0; i < c->terms; i++)
        c->ahead[i] = c->own[i] + (c->has_ahead ? c->ahead[i] : 0);
    c->has_ahead = true;
    return SCULL_OK;
}
