/* step.c: from per-sample losses to their mean and its gradients, for a batch or micro-batch.
 *
 * The backward pass starts from the loss scale over the number of losses that the shapes give. How
 * many really count is data, and corrects the gradients afterward, in f32 or wider. */
#include "step/step.h"

typedef struct tally {
    sc_node *total, *counted; /* f64 and i64 */
    int64_t nominal;          /* at least 1 */
} tally;

static tally tally_of(scull_graph *g, const sc_forward *forward) {
    sc_node *losses = sc_widen(g, forward->losses);
    tally t = {.counted = sc_integer(g, sc_elements(&losses->type)),
               .nominal = sc_max(sc_elements(&losses->type), 1)};
    /* A 16-bit seed must be exact, and far from underflow. */
    if (sc_is_half(forward->losses->type.dtype))
        t.nominal = (int64_t)1 << sc_min(63 - __builtin_clzll((uint64_t)t.nominal), 12);
    if (forward->counted) {
        if (!sc_same_shape(&forward->counted->type, &losses->type))
            sc_refuse(g, SCULL_ERR_SHAPE, "minimize: `counted` is %s, but must be shaped as %s",
                      sc_describe(forward->counted).chars, sc_describe(losses).chars);
        t.counted = scull_sum(g, scull_cast(g, forward->counted, SCULL_I64), 0, NULL, false);
        losses = sc_zero_unless(g, forward->counted, losses);
    }
    t.total = scull_cast(g, scull_sum(g, losses, 0, NULL, false), SCULL_F64);
    return t;
}

sc_node *sc_per_count(scull_graph *g, sc_node *x, sc_node *count) {
    if (count->op == &sc_op_fill)
        count = sc_integer(g, sc_max(count->attrs.ints[0], 1));
    else
        count = scull_maximum(g, count, sc_integer(g, 1));
    x = scull_cast(g, x, SCULL_F64);
    return scull_div(g, x, scull_cast(g, count, SCULL_F64));
}

void sc_report_loss(scull_graph *g, sc_node *total, sc_node *counted) {
    sc_set_control(g, SC_LAST_LOSS, sc_per_count(g, total, counted));
    sc_set_control(g, SC_LAST_COUNTED, counted);
}

void sc_add_evaluation(scull_graph *g, const sc_forward *forward) {
    sc_record_fault(g, sc_find_faults(g));
    if (!forward->losses) return;
    tally t = tally_of(g, forward);
    sc_report_loss(g, t.total, t.counted);
}

static sc_node *loss_scale(scull_graph *g, const sc_step_spec *spec) {
    bool is_one = spec->options.loss_scale == 1 && spec->options.loss_scale_every < 0;
    return is_one ? scull_scalar(g, SCULL_F64, 1) : sc_control_variable(g, SC_LOSS_SCALE);
}

/* What turns the backward pass's results into gradients of the summed loss. */
static sc_node *unscaling(scull_graph *g, const sc_step_spec *spec, const tally *t) {
    sc_node *nominal = scull_scalar(g, SCULL_F64, (double)t->nominal);
    return scull_div(g, nominal, loss_scale(g, spec));
}

/* Gives one for each declaration, or NULL after an error. */
static sc_gradient *backward_pass(scull_graph *g, const sc_step_spec *spec,
                                  const sc_forward *forward, const tally *t, bool with_inputs) {
    int64_t slot_count = SC_CONTROL_SLOTS + spec->count;
    bool *wanted = sc_graph_alloc(g, slot_count, sizeof *wanted);
    sc_node **found = sc_graph_alloc(g, slot_count, sizeof(sc_node *));
    sc_gradient *gradients = sc_graph_alloc(g, spec->count, sizeof *gradients);
    if (sc_failed(g)) return NULL;
    for (int64_t i = 0; i < spec->count; i++)
        wanted[sc_slot(spec, SC_VALUE, i)] =
            spec->declarations[i].has_gradient &&
            (with_inputs || spec->declarations[i].kind == SC_PARAMETER);

    sc_node *losses = forward->losses;
    sc_node *scale = sc_times(g, loss_scale(g, spec), spec->options.loss_weight);
    sc_node *seed = sc_loss_gradient(g, losses->type.dtype, sc_integer(g, t->nominal), scale);
    if (forward->counted) seed = sc_zero_unless(g, forward->counted, seed);
    sc_differentiate(g, losses, sc_broadcast_to(g, seed, &losses->type), slot_count, wanted, found);

    for (int64_t i = 0; i < spec->count; i++) {
        sc_node *gradient = found[sc_slot(spec, SC_VALUE, i)];
        if (gradient && sc_may_stay_sparse(spec, i)) gradients[i].rows = sc_rows_of(g, gradient);
        if (gradient && !gradients[i].rows.ids) gradients[i].dense = gradient;
        if (gradients[i].dense && spec->declarations[i].lazy)
            sc_refuse(g, SCULL_ERR_USAGE,
                      "'%s' cannot be lazy, since the model does more with it than look up rows; "
                      "leave it out of the lazy ones",
                      spec->declarations[i].variable->name);
        if (gradients[i].dense && sc_is_sharded_table(spec, i))
            sc_refuse(g, SCULL_ERR_UNSUPPORTED,
                      "the table '%s' is sharded by rows, but its gradient is dense; do not shard",
                      spec->declarations[i].variable->name);
    }
    return sc_failed(g) ? NULL : gradients;
}

sc_micro_batch sc_add_micro_batch(scull_graph *g, const sc_step_spec *spec,
                                  const sc_forward *forward) {
    tally t = tally_of(g, forward);
    sc_micro_batch micro_batch = {t.total, t.counted, .unscaling = unscaling(g, spec, &t)};
    micro_batch.gradients = backward_pass(g, spec, forward, &t, false);
    return micro_batch;
}

int64_t sc_how_held(sc_gradient gradient) {
    return gradient.rows.ids ? gradient.rows.ids->type.shape[0]
           : gradient.dense  ? SC_DENSE_GRADIENT
                             : SC_NO_GRADIENT;
}

void sc_add_step(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward) {
    sc_update update = {.fault = sc_find_faults(g), .statistics = forward->statistics};
    tally t = tally_of(g, forward);
    update.factor = update.rows_factor = sc_per_count(g, unscaling(g, spec, &t), t.counted);
    update.is_empty = scull_not(g, t.counted);
    update.gradients = backward_pass(g, spec, forward, &t, false);
    if (!update.gradients) return;
    sc_add_update(g, spec, &update);
    sc_report_loss(g, t.total, t.counted);
}

sc_node *sc_scaled_by(scull_graph *g, sc_node *x, sc_node *factor) {
    x = sc_widen(g, x);
    return scull_mul(g, x, scull_cast(g, factor, x->type.dtype));
}

static void hold(scull_graph *g, const sc_step_spec *spec, sc_slot_kind kind, int64_t index,
                 sc_node *x) {
    sc_assign(g, sc_slot_like(g, spec, kind, index, &x->type), x);
}

void sc_add_backward(scull_graph *g, const sc_step_spec *spec, const sc_forward *forward,
                     int64_t *held) {
    sc_fault_values fault = sc_find_faults(g);
    tally t = tally_of(g, forward);
    sc_node *micro_batches = sc_control_variable(g, SC_MICRO_BATCHES),
            *is_first = scull_not(g, micro_batches);
    sc_node *earlier = sc_control_variable(g, SC_BATCH_COUNTED),
            *counted = scull_add(g, earlier, t.counted);
    sc_node *to_sum = unscaling(g, spec, &t), *to_mean = sc_per_count(g, to_sum, counted);
    sc_node *earlier_fraction = sc_per_count(g, earlier, counted);
    sc_gradient *gradients = backward_pass(g, spec, forward, &t, true);

    for (int64_t i = 0; gradients && i < spec->count; i++) {
        sc_rows rows = gradients[i].rows;
        sc_node *dense = gradients[i].dense, *staged = sc_slot_variable(g, spec, SC_STAGED, i);
        held[i] = sc_how_held(gradients[i]);
        if (staged) sc_assign(g, staged, scull_cast(g, forward->statistics[i], staged->type.dtype));
        if (rows.ids) {
            hold(g, spec, SC_ROW_IDS, i, rows.ids);
            hold(g, spec, SC_ROW_VALUES, i, sc_scaled_by(g, rows.values, to_sum));
        }
        if (!dense) continue;
        dense = sc_scaled_by(g, dense, to_mean);
        if (spec->declarations[i].kind == SC_PARAMETER) {
            sc_node *so_far =
                sc_scaled_by(g, sc_slot_variable(g, spec, SC_GRADIENT, i), earlier_fraction);
            dense = scull_where(g, is_first, dense, scull_add(g, so_far, dense));
        }
        hold(g, spec, SC_GRADIENT, i, dense);
    }

    sc_node *total = scull_add(g, sc_control_variable(g, SC_BATCH_LOSS), t.total);
    sc_node *samples = sc_control_variable(g, SC_BATCH_SAMPLES);
    sc_record_fault(g, fault);
    sc_set_control(g, SC_BATCH_SAMPLES, sc_plus(g, samples, g ? (double)g->samples : 0));
    sc_set_control(g, SC_MICRO_BATCHES, sc_plus(g, micro_batches, 1));
    sc_set_control(g, SC_BATCH_COUNTED, counted);
    sc_set_control(g, SC_BATCH_LOSS, total);
    sc_report_loss(g, total, counted);
}

sc_rows sc_held_rows(scull_graph *g, const sc_step_spec *spec, int64_t index, int64_t count) {
    scull_operand values;
    sc_slot_type(spec, SC_GRADIENT, index, &values);
    values.shape[0] = count;
    sc_rows rows = {sc_ids_slot(g, spec, SC_ROW_IDS, index, count), NULL};
    rows.values = sc_slot_like(g, spec, SC_ROW_VALUES, index, &values);
    return rows;
}

sc_node *sc_has_micro_batches(scull_graph *g) {
    return scull_cast(g, sc_control_variable(g, SC_MICRO_BATCHES), SCULL_BOOL);
}

sc_node *sc_held_statistic(scull_graph *g, const sc_step_spec *spec, int64_t index) {
    sc_node *staged = sc_slot_variable(g, spec, SC_STAGED, index);
    if (!staged) return NULL;
    sc_node *has_micro_batches = sc_has_micro_batches(g);
    return scull_where(g, has_micro_batches, staged, sc_slot_variable(g, spec, SC_VALUE, index));
}

void sc_add_held_update(scull_graph *g, const sc_step_spec *spec, const int64_t *held) {
    sc_node *counted = sc_control_variable(g, SC_BATCH_COUNTED);
    /* With no micro-batches, the caller has written the gradients. */
    sc_node *has_micro_batches = sc_has_micro_batches(g);
    sc_update update = {.fault = sc_no_fault(g)};
    update.rows_factor = sc_per_count(g, sc_integer(g, 1), counted);
    update.is_empty = scull_minimum(g, has_micro_batches, scull_not(g, counted));
    update.gradients = sc_graph_alloc(g, spec->count, sizeof *update.gradients);
    update.statistics = sc_graph_alloc(g, spec->count, sizeof(sc_node *));
    if (sc_failed(g)) return;
    for (int64_t i = 0; i < spec->count; i++) {
        update.statistics[i] = sc_held_statistic(g, spec, i);
        if (spec->declarations[i].kind != SC_PARAMETER) continue;
        if (held[i] >= 0) update.gradients[i].rows = sc_held_rows(g, spec, i, held[i]);
        if (held[i] == SC_DENSE_GRADIENT)
            update.gradients[i].dense = sc_slot_variable(g, spec, SC_GRADIENT, i);
    }
    sc_add_update(g, spec, &update);
    sc_report_loss(g, sc_control_variable(g, SC_BATCH_LOSS), counted);
}
