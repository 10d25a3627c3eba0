/* optimizers.c: schedules and optimizers, by PyTorch's formulas. Each optimizer turns a gradient
 * into a direction, for a whole parameter or for some of its rows, and one SGD step follows it. */
#include "step/step.h"

#include <math.h>

/* f32 state that decays below this becomes 0: subnormal numbers slow many CPUs down. */
#define NEGLIGIBLE_STATE 0x1p-120

static sc_node *updates_made(scull_graph *g) {
    return scull_cast(g, sc_control_variable(g, SC_UPDATES), SCULL_F64);
}

sc_node *sc_scheduled_learning_rate(scull_graph *g, const scull_model_options *options) {
    sc_node *k = updates_made(g), *one = sc_like(g, k, 1), *factor = one;
    double warmup = (double)options->warmup_steps;
    if (options->schedule != SCULL_CONSTANT) {
        double length = (double)sc_max(options->total_steps - options->warmup_steps, 1);
        sc_node *since = sc_plus(g, k, -warmup);
        sc_node *done = scull_minimum(g, scull_div(g, since, sc_like(g, k, length)), one);
        factor = options->schedule == SCULL_LINEAR
                     ? scull_sub(g, one, done)
                     : sc_times(g, sc_plus(g, scull_cos(g, sc_times(g, done, M_PI)), 1), 0.5);
    }
    if (warmup > 0) {
        sc_node *length = sc_like(g, k, warmup), *rising = scull_div(g, sc_plus(g, k, 1), length);
        factor = scull_where(g, scull_less(g, k, length), rising, factor);
    }
    return scull_mul(g, sc_control_variable(g, SC_BASE_LEARNING_RATE), factor);
}

static double decay_of(const sc_step_spec *spec, int64_t index) {
    const sc_declaration *d = &spec->declarations[index];
    return d->has_own_decay ? d->decay : spec->options.weight_decay;
}

bool sc_may_stay_sparse(const sc_step_spec *spec, int64_t index) {
    const scull_model_options *o = &spec->options;
    const sc_declaration *d = &spec->declarations[index];
    bool moves_other_rows =
        o->optimizer == SCULL_ADAMW || o->momentum != 0 || decay_of(spec, index) != 0;
    return d->kind == SC_PARAMETER && (d->lazy || !moves_other_rows);
}

/* One parameter's update. */
typedef struct updating {
    scull_graph *g;
    const sc_step_spec *spec;
    int64_t index;
    sc_node *ids; /* the rows to update, or NULL for all */
    sc_node *skip;
} updating;

static sc_node *part_of(const updating *u, sc_node *whole) {
    return u->ids ? sc_gather(u->g, whole, u->ids, 0) : whole;
}

/* Sets the state to decay * state + factor * x, and gives that. */
static sc_node *advance(const updating *u, sc_slot_kind slot_kind, double decay, double factor,
                        sc_node *x) {
    scull_graph *g = u->g;
    sc_node *state = sc_slot_variable(g, u->spec, slot_kind, u->index);
    sc_node *kept = sc_times(g, part_of(u, state), decay);
    sc_node *next = scull_add(g, kept, sc_times(g, x, factor));
    if (decay < 1 && next->type.dtype == SCULL_F32) next = sc_shrink(g, next, NEGLIGIBLE_STATE);
    sc_assign(g, state,
              u->ids ? sc_scatter(g, state, sc_ids_unless(g, u->skip, u->ids), next, 0)
                     : scull_where(g, u->skip, state, next));
    return next;
}

/* 1 - beta^t, for the update being made. */
static sc_node *bias_correction(scull_graph *g, double beta) {
    sc_node *t = sc_plus(g, updates_made(g), 1);
    return sc_plus(g, scull_neg(g, scull_pow(g, sc_like(g, t, beta), t)), 1);
}

static sc_node *adam_direction(const updating *u, sc_node *gradient) {
    scull_graph *g = u->g;
    const double *betas = u->spec->betas;
    scull_dtype dtype = gradient->type.dtype;
    sc_node *mean = advance(u, SC_FIRST_MOMENT, betas[0], 1 - betas[0], gradient);
    sc_node *squares =
        advance(u, SC_SECOND_MOMENT, betas[1], 1 - betas[1], scull_mul(g, gradient, gradient));
    /* (mean / c1) / (sqrt(squares / c2) + epsilon), with the scalars gathered. */
    sc_node *c1 = bias_correction(g, betas[0]),
            *root_c2 = scull_sqrt(g, bias_correction(g, betas[1]));
    sc_node *gain = scull_cast(g, scull_div(g, c1, root_c2), dtype);
    sc_node *least = scull_cast(g, sc_times(g, c1, u->spec->options.epsilon), dtype);
    return scull_div(g, mean, scull_add(g, scull_mul(g, scull_sqrt(g, squares), gain), least));
}

static sc_node *direction_of(const updating *u, sc_node *gradient, sc_node *weights) {
    scull_graph *g = u->g;
    const scull_model_options *o = &u->spec->options;
    double decay = decay_of(u->spec, u->index);
    if (o->optimizer == SCULL_ADAMW) gradient = adam_direction(u, gradient);
    if (decay != 0) gradient = scull_add(g, gradient, sc_times(g, part_of(u, weights), decay));
    if (o->optimizer == SCULL_ADAGRAD) {
        sc_node *squares = advance(u, SC_SECOND_MOMENT, 1, 1, scull_mul(g, gradient, gradient));
        return scull_div(g, gradient, sc_plus(g, scull_sqrt(g, squares), o->epsilon));
    }
    if (o->momentum == 0) return gradient;
    sc_node *velocity = advance(u, SC_FIRST_MOMENT, o->momentum, 1, gradient);
    return o->nesterov ? scull_add(g, gradient, sc_times(g, velocity, o->momentum)) : velocity;
}

void sc_descend(scull_graph *g, sc_weights to, sc_weights from, sc_gradient direction,
                sc_node *learning_rate, sc_node *skip) {
    sc_node *old = from.master ? from.master : from.parameter, *ids = direction.rows.ids;
    sc_node *next = ids ? sc_sparse_sgd(g, old, direction.rows, learning_rate, skip)
                        : sc_sgd(g, old, direction.dense, learning_rate, skip);
    sc_assign(g, from.master ? to.master : to.parameter, next);
    if (!from.master) return;
    scull_dtype dtype = from.parameter->type.dtype;
    if (!ids) {
        sc_assign(g, to.parameter,
                  scull_where(g, skip, from.parameter, scull_cast(g, next, dtype)));
        return;
    }
    ids = sc_merge_rows(g, direction.rows).ids;
    sc_node *rounded = scull_cast(g, sc_gather(g, next, ids, 0), dtype);
    sc_assign(g, to.parameter,
              sc_scatter(g, from.parameter, sc_ids_unless(g, skip, ids), rounded, 0));
}

void sc_optimize(scull_graph *g, const sc_step_spec *spec, int64_t index, sc_gradient gradient,
                 sc_node *learning_rate, sc_node *skip) {
    updating u = {g, spec, index, gradient.rows.ids, skip};
    sc_weights weights = {sc_slot_variable(g, spec, SC_VALUE, index), NULL};
    weights.master = sc_slot_variable(g, spec, SC_MASTER, index);
    sc_node *precise = weights.master ? weights.master : weights.parameter;
    sc_node **values = u.ids ? &gradient.rows.values : &gradient.dense;
    *values = direction_of(&u, *values, precise);
    learning_rate = sc_times(g, learning_rate, spec->declarations[index].lr_factor);
    sc_descend(g, weights, weights, gradient, scull_cast(g, learning_rate, precise->type.dtype),
               skip);
}
