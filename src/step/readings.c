/* readings.c: how a user's graph reads its parameters: as rows of a table, in products, or
 * otherwise.
 */
#include "step/step.h"

bool sc_is_lookup(const sc_node *n) {
    return n->op == &sc_op_gather && !n->attrs.ints[0] && n->op->range(n).ids &&
           n->in[0]->op->kind == SC_VARIABLE;
}

static bool is_parameter(const sc_step_spec *spec, const sc_node *x) {
    int64_t index = x->op->kind == SC_VARIABLE ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
    return index >= 0 && index < spec->count && spec->declarations[index].kind == SC_PARAMETER;
}

/* Both lists are [nodes], here and below. */
static void find_learnt(const scull_graph *g, const sc_step_spec *spec, bool *is_learnt) {
    for (int64_t id = 0; id < g->nodes.count; id++) {
        const sc_node *n = g->nodes.items[id];
        is_learnt[id] = n->op == &sc_op_imported || is_parameter(spec, n);
        for (int32_t i = 0; i < n->input_count; i++) is_learnt[id] |= is_learnt[n->in[i]->id];
    }
}

/* Rows are fetched before a plan runs, so their ids must come from no parameter. */
static uint8_t reading_by(const sc_node *n, const bool *is_learnt, const uint8_t *readings) {
    if (sc_is_lookup(n) && !is_learnt[n->in[1]->id]) return SC_LOOKED_UP;
    bool is_narrowed =
        n->op->kind == SC_VIEW ? readings[n->id] == SC_NARROWED : n->op->precision == SC_NARROWS;
    return is_narrowed ? SC_NARROWED : SC_READ_AS_IT_IS;
}

const uint8_t *sc_find_readings(const scull_graph *g, const sc_node *losses,
                                const sc_step_spec *spec, sc_region *region) {
    uint8_t *readings = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *readings);
    bool *is_learnt = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *is_learnt);
    if (!readings || !is_learnt) return NULL;
    find_learnt(g, spec, is_learnt);
    for (int64_t i = 0; i < g->imports.count; i++)
        if (!g->imports.items[i]->note_readings(g->imports.items[i], is_learnt, readings))
            return NULL;
    for (int64_t i = 0; i < g->outputs.count; i++)
        readings[g->outputs.items[i].value->id] |= SC_READ_AS_IT_IS;
    for (int64_t i = 0; i < spec->count; i++)
        if (spec->assigned[i]) readings[spec->assigned[i]->id] |= SC_READ_AS_IT_IS;
    if (losses) readings[losses->id] |= SC_READ_AS_IT_IS;
    for (int64_t id = g->nodes.count - 1; id >= 0; id--) {
        const sc_node *n = g->nodes.items[id];
        for (int32_t i = 0; i < n->input_count; i++)
            readings[n->in[i]->id] |= reading_by(n, is_learnt, readings);
    }
    return readings;
}

/* ---- Hidden matrices ---- */

/* The declaration of the parameter that x is a view of; or -1. */
static int64_t parameter_behind(const sc_step_spec *spec, const sc_node *x) {
    while (x && x->op->kind == SC_VIEW) x = x->in[0];
    return x && is_parameter(spec, x) ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
}

/* A head's product reaches the losses through no other product with weights. */
static void leave_heads_out(const scull_graph *g, const sc_step_spec *spec, bool *is_reached,
                            bool *is_hidden) {
    for (int64_t id = g->nodes.count - 1; id >= 0; id--) {
        const sc_node *n = g->nodes.items[id];
        if (!is_reached[id]) continue;
        const sc_import *import =
            n->op == &sc_op_imported ? g->imports.items[n->attrs.ints[0]] : NULL;
        int64_t head = import ? parameter_behind(spec, import->head(import)) : -1;
        if (head >= 0) is_hidden[head] = false;
        for (int32_t i = 0; n->op->precision == SC_NARROWS && i < n->input_count; i++)
            if (parameter_behind(spec, n->in[i]) >= 0)
                is_hidden[head = parameter_behind(spec, n->in[i])] = false;
        for (int32_t i = 0; head < 0 && i < n->input_count; i++) is_reached[n->in[i]->id] = true;
    }
}

scull_status sc_find_hidden_matrices(const scull_graph *g, const sc_node *losses,
                                     sc_step_spec *spec, sc_region *region) {
    const uint8_t *readings = sc_find_readings(g, losses, spec, region);
    bool *is_hidden = sc_region_alloc(region, (size_t)spec->count, sizeof *is_hidden);
    bool *is_reached = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *is_reached);
    if (!readings || !is_hidden || !is_reached) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_node *x = spec->declarations[i].variable;
        is_hidden[i] = readings[x->id] == SC_NARROWED && x->type.rank > 1 && x->type.shape[0] > 1 &&
                       sc_elements(&x->type) > x->type.shape[0];
    }
    if (losses) is_reached[losses->id] = true;
    for (int64_t i = 0; !losses && i < g->outputs.count; i++)
        is_reached[g->outputs.items[i].value->id] = true;
    leave_heads_out(g, spec, is_reached, is_hidden);
    for (int64_t i = 0; i < spec->count;
         i++) { /* the factors of an adapter go as its weight does */
        int64_t down = spec->declarations[i].adapter;
        if (down) is_hidden[down] = is_hidden[down + 1] = is_hidden[i];
    }
    spec->is_hidden_matrix = is_hidden;
    return SCULL_OK;
}
