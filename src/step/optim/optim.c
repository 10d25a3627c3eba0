/* optim.c: the table of optimizers, and all that they have in common. */
#include "step/optim/optim.h"

/* f32 state that decays below this becomes 0: subnormal numbers slow many CPUs down. */
#define NEGLIGIBLE_STATE 0x1p-120

#define ADDRESS_OF(type) &(type),
static const sc_optimizer_type *const optimizers[] = {SC_OPTIMIZERS(ADDRESS_OF)};

const sc_optimizer_type *sc_optimizer_of(scull_optimizer optimizer) {
    return (unsigned)optimizer < SC_COUNT(optimizers) ? optimizers[optimizer] : NULL;
}

static const sc_optimizer_type *optimizer_at(const sc_step_spec *spec, int64_t index) {
    const sc_optimizer_type *others = spec->optimizer->others;
    return others && !spec->is_hidden_matrix[index] ? others : spec->optimizer;
}

const char *sc_state_name(const sc_step_spec *spec, sc_slot_kind kind, int64_t index) {
    if (kind == SC_MASTER) return "master";
    int state = (int)kind - SC_OPTIMIZER_STATE;
    if (state < 0 || state >= SC_MOST_OPTIMIZER_STATES) return NULL;
    return optimizer_at(spec, index)->state(&spec->options).names[state];
}

static double decay_of(const sc_step_spec *spec, int64_t index) {
    const sc_declaration *d = &spec->declarations[index];
    return d->has_own_decay ? d->decay : spec->options.weight_decay;
}

bool sc_may_stay_sparse(const sc_step_spec *spec, int64_t index) {
    const sc_optimizer_type *optimizer = optimizer_at(spec, index);
    const sc_declaration *d = &spec->declarations[index];
    bool other_rows_stay = optimizer->keeps_rows_sparse &&
                           optimizer->keeps_rows_sparse(&spec->options) &&
                           decay_of(spec, index) == 0;
    return d->kind == SC_PARAMETER && sc_sharding_at(spec, index) != SC_BY_ELEMENTS &&
           (d->lazy || other_rows_stay);
}

sc_node *sc_updates_made(scull_graph *g) {
    return scull_cast(g, sc_control_variable(g, SC_UPDATES), SCULL_F64);
}

static sc_node *updated_rows(const sc_parameter_update *u, sc_node *whole) {
    return u->ids ? sc_gather(u->g, whole, u->ids, 0) : whole;
}

sc_node *sc_update_state(const sc_parameter_update *u, int state, double decay, double factor,
                         sc_node *x) {
    scull_graph *g = u->g;
    sc_slot_kind kind = (sc_slot_kind)(SC_OPTIMIZER_STATE + state);
    sc_node *old = sc_slot_variable(g, u->spec, kind, u->index);
    sc_node *kept = sc_times(g, updated_rows(u, old), decay);
    sc_node *next = scull_add(g, kept, sc_times(g, x, factor));
    if (decay < 1 && next->type.dtype == SCULL_F32) next = sc_shrink(g, next, NEGLIGIBLE_STATE);
    sc_assign(g, old,
              u->ids ? sc_scatter(g, old, sc_ids_unless(g, u->skip, u->ids), next, 0)
                     : scull_where(g, u->skip, old, next));
    return next;
}

sc_node *sc_add_weight_decay(const sc_parameter_update *u, sc_node *x) {
    double decay = decay_of(u->spec, u->index);
    if (decay == 0) return x;
    return scull_add(u->g, x, sc_times(u->g, updated_rows(u, u->weights), decay));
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

static sc_node *rate_for(const sc_parameter_update *u, sc_node *learning_rate) {
    learning_rate = sc_times(u->g, learning_rate, u->spec->declarations[u->index].lr_factor);
    return scull_cast(u->g, learning_rate, u->weights->type.dtype);
}

void sc_optimize(scull_graph *g, const sc_step_spec *spec, int64_t index, sc_gradient gradient,
                 sc_node *learning_rate, sc_node *skip) {
    sc_weights weights = {sc_slot_variable(g, spec, SC_VALUE, index), NULL};
    weights.master = sc_slot_variable(g, spec, SC_MASTER, index);
    sc_node *precise = weights.master ? weights.master : weights.parameter;
    sc_parameter_update u = {g, spec, index, precise, gradient.rows.ids, skip};
    sc_node **values = u.ids ? &gradient.rows.values : &gradient.dense;
    *values = optimizer_at(spec, index)->direction(&u, *values);
    sc_descend(g, weights, weights, gradient, rate_for(&u, learning_rate), skip);
}

sc_node *sc_optimize_part(scull_graph *g, const sc_step_spec *spec, int64_t index,
                          sc_node *gradient, sc_node *learning_rate, sc_node *skip) {
    bool is_rounded = sc_holding_at(spec, index) == SC_HOLDS_ROUNDED;
    sc_node *whole = sc_slot_variable(g, spec, is_rounded ? SC_ROUNDED : SC_VALUE, index);
    sc_node *master = sc_slot_variable(g, spec, is_rounded ? SC_VALUE : SC_MASTER, index);
    sc_node *old = sc_own_part(g, spec, whole);
    sc_parameter_update u = {g, spec, index, master ? master : old, NULL, skip};
    sc_node *direction = optimizer_at(spec, index)->direction(&u, gradient);
    sc_node *next = sc_sgd(g, u.weights, direction, rate_for(&u, learning_rate), skip);
    if (!master) return next;
    sc_assign(g, master, next);
    return scull_where(g, skip, old, scull_cast(g, next, old->type.dtype));
}
