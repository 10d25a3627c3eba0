/* update.c: the last phase of a step, which alone changes weights and state: unscale and check the
 * gradients, decide whether to skip, clip, update. With sharding, each replica does that for its
 * own parts. */
#include "graph/ops/exchange.h"
#include "step/step.h"

static sc_node *either(scull_graph *g, sc_node *a, sc_node *b) { return scull_maximum(g, a, b); }
static sc_node *both(scull_graph *g, sc_node *a, sc_node *b) { return scull_minimum(g, a, b); }

static sc_node **values_of(sc_gradient *gradient) {
    return gradient->rows.ids ? &gradient->rows.values : &gradient->dense;
}

typedef struct verdict {
    sc_node *norm;      /* f64 */
    sc_node *is_bad;    /* some gradient is not finite */
    sc_node *first_bad; /* its parameter's slot */
} verdict;

static sc_exchange begin_exchange(scull_graph *g, const sc_step_spec *spec,
                                  const sc_update *update) {
    return sc_exchange_begin(g, spec->replicas, update->bucket_bytes, spec->count + 1);
}

/* The sum of the replicas' squares, and the least of their slots. Both are exact enough in f64. */
static void pool_checks(sc_exchange e, sc_node **squares, sc_node **first_bad) {
    scull_graph *g = e.g;
    sc_node *own[] = {sc_reshape(g, *squares, 1, 1),
                      sc_reshape(g, scull_cast(g, *first_bad, SCULL_F64), 1, 1)};
    sc_node *all = scull_concat(g, 2, own, 1);
    sc_exchange_gather(&e, &all);
    sc_exchange_await(&e);
    *squares = scull_sum(g, scull_slice(g, all, 1, 0, 1, 1), 0, NULL, false);
    *first_bad =
        scull_cast(g, scull_min(g, scull_slice(g, all, 1, 1, 2, 1), 0, NULL, false), SCULL_I64);
}

/* Both sums over each gradient join the kernel that makes it. */
static verdict unscale_and_check(scull_graph *g, const sc_step_spec *spec,
                                 const sc_update *update) {
    sc_node *squares = scull_scalar(g, SCULL_F64, 0), *none = sc_integer(g, INT64_MAX),
            *first_bad = none;
    for (int64_t i = 0; i < spec->count; i++) {
        sc_gradient *gradient = &update->gradients[i];
        sc_node **values = values_of(gradient);
        if (!*values) continue;
        if (gradient->rows.ids) gradient->rows = sc_merge_rows_anyhow(g, gradient->rows);
        sc_scaled scaled = sc_scale_and_check(
            g, *values, gradient->rows.ids ? update->rows_factor : update->factor,
            sc_wide((*values)->type.dtype));
        *values = scaled.value;
        /* f32 squares overflow from 2e19 on, which is just where clipping must work. */
        sc_node *x = spec->options.clip_norm > 0 ? scull_cast(g, *values, SCULL_F64) : *values;
        sc_node *own = scull_sum(g, scull_mul(g, x, x), 0, NULL, false);
        squares = scull_add(g, squares, scull_cast(g, own, SCULL_F64));
        sc_node *slot = sc_integer(g, sc_slot(spec, SC_VALUE, i));
        first_bad =
            scull_minimum(g, first_bad, scull_where(g, sc_is_nan(g, scaled.poison), slot, none));
    }
    if (spec->holdings) pool_checks(begin_exchange(g, spec, update), &squares, &first_bad);
    sc_node *norm = scull_sqrt(g, squares);
    return (verdict){norm, scull_less(g, first_bad, none), first_bad};
}

/* Moves the loss scale, and gives the fault of too many bad steps. */
static sc_fault_values note_outcome(scull_graph *g, const scull_model_options *options,
                                    const verdict *v, sc_node *is_void) {
    sc_loss_scale now = {sc_control_variable(g, SC_LOSS_SCALE), NULL, NULL};
    now.good_steps = sc_control_variable(g, SC_GOOD_STEPS);
    now.bad_steps = sc_control_variable(g, SC_BAD_STEPS);
    sc_loss_scale next = sc_next_loss_scale(g, options, now, v->is_bad);
    if (options->loss_scale_every > 0) {
        sc_set_control_unless(g, is_void, SC_LOSS_SCALE, next.scale);
        sc_set_control_unless(g, is_void, SC_GOOD_STEPS, next.good_steps);
    }
    sc_node *bad_steps = next.bad_steps;
    sc_set_control_unless(g, is_void, SC_BAD_STEPS, bad_steps);
    sc_set_control(g, SC_LAST_SCALE, now.scale);

    sc_node *too_many = scull_less_equal(g, sc_integer(g, SC_MOST_BAD_STEPS), bad_steps);
    sc_node *gives_up = both(g, too_many, scull_not(g, is_void));
    sc_node *kind = sc_zero_unless(g, gives_up, sc_integer(g, SC_DIVERGED));
    return (sc_fault_values){kind, bad_steps, bad_steps, sc_integer(g, -1), v->first_bad};
}

static sc_node *clip_factor(scull_graph *g, sc_node *norm, double most) {
    sc_node *padded = sc_plus(g, norm, 1e-6); /* as PyTorch does */
    sc_node *factor = scull_div(g, sc_like(g, norm, most), padded);
    return scull_minimum(g, factor, sc_like(g, norm, 1));
}

void sc_add_update(scull_graph *g, const sc_step_spec *spec, const sc_update *update) {
    const scull_model_options *options = &spec->options;
    verdict v = unscale_and_check(g, spec, update);
    sc_node *is_blocked = sc_is_blocked(g, update->fault);
    sc_node *is_void = either(g, is_blocked, update->is_empty),
            *skip = either(g, is_void, v.is_bad);
    sc_node *learning_rate = sc_scheduled_learning_rate(g, options);
    sc_node *clip = options->clip_norm > 0 ? clip_factor(g, v.norm, options->clip_norm) : NULL;
    /* Each new part sets out while the later ones are still being updated. But exchanges end in
     * the order that they start, and Muon waits for its own. */
    bool joins_at_once = !spec->is_hidden_matrix;
    sc_exchange e = begin_exchange(g, spec, update);
    sc_node **parts = sc_graph_alloc(g, spec->count, sizeof(sc_node *));
    if (sc_failed(g)) return;

    for (int64_t i = 0; i < spec->count; i++) {
        sc_gradient gradient = update->gradients[i];
        sc_node **values = values_of(&gradient), *statistic = update->statistics[i];
        if (*values && clip)
            *values = scull_mul(g, *values, scull_cast(g, clip, (*values)->type.dtype));
        if (*values && sc_sharding_at(spec, i) == SC_BY_ELEMENTS) {
            parts[i] = sc_optimize_part(g, spec, i, *values, learning_rate, skip);
            if (joins_at_once) sc_exchange_join_parts(&e, &parts[i]);
        } else if (*values) {
            sc_optimize(g, spec, i, gradient, learning_rate, skip);
        }
        if (!statistic) continue;
        sc_node *old = sc_slot_variable(g, spec, SC_VALUE, i);
        sc_assign(g, old, scull_where(g, skip, old, scull_cast(g, statistic, old->type.dtype)));
    }
    for (int64_t i = 0; i < spec->count && !joins_at_once; i++)
        if (parts[i]) sc_exchange_join_parts(&e, &parts[i]);
    sc_exchange_await(&e);
    for (int64_t i = 0; i < spec->count; i++)
        if (parts[i]) sc_assign_joined_parts(g, spec, i, parts[i]);

    sc_record_fault(g, sc_first_fault(g, update->fault, note_outcome(g, options, &v, is_void)));
    sc_set_control_unless(g, is_blocked, SC_STEP, sc_plus(g, sc_control_variable(g, SC_STEP), 1));
    sc_set_control_unless(g, skip, SC_UPDATES, sc_plus(g, sc_control_variable(g, SC_UPDATES), 1));
    sc_set_control_unless(g, is_blocked, SC_MICRO_BATCHES, sc_integer(g, 0));
    sc_set_control(g, SC_LAST_LEARNING_RATE, learning_rate);
    sc_set_control(g, SC_LAST_NORM, v.norm);
    sc_set_control(g, SC_LAST_SKIPPED, skip);
}
