/* sharding.c: what replicas split among them, and the update of a dense parameter by parts. */
#include "graph/ops/exchange.h"
#include "step/step.h"

/* ---- The choice ---- */

bool sc_is_lookup(const sc_node *n) {
    return n->op == &sc_op_gather && !n->attrs.ints[0] && n->op->range(n).ids &&
           n->in[0]->op->kind == SC_VARIABLE;
}

static bool is_parameter(const sc_step_spec *spec, const sc_node *x) {
    int64_t index = x->op->kind == SC_VARIABLE ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
    return index >= 0 && spec->declarations[index].kind == SC_PARAMETER;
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
    bool is_narrowed = n->op->kind == SC_VIEW ? readings[n->id] == SC_NARROWED
                                              : n->op->precision == SC_NARROWS;
    return is_narrowed ? SC_NARROWED : SC_READ_AS_IT_IS;
}

static bool find_readings(const scull_graph *g, const sc_step_spec *spec, const bool *is_learnt,
                          uint8_t *readings) {
    for (int64_t i = 0; i < g->imports.count; i++)
        if (!g->imports.items[i]->note_readings(g->imports.items[i], is_learnt, readings))
            return false;
    for (int64_t i = 0; i < g->outputs.count; i++)
        readings[g->outputs.items[i].value->id] |= SC_READ_AS_IT_IS;
    for (int64_t i = 0; i < spec->count; i++)
        if (spec->assigned[i]) readings[spec->assigned[i]->id] |= SC_READ_AS_IT_IS;
    if (g->losses) readings[g->losses->id] |= SC_READ_AS_IT_IS;
    for (int64_t id = g->nodes.count - 1; id >= 0; id--) {
        const sc_node *n = g->nodes.items[id];
        for (int32_t i = 0; i < n->input_count; i++)
            readings[n->in[i]->id] |= reading_by(n, is_learnt, readings);
    }
    return true;
}

static sc_holding holding_for(const sc_step_spec *spec, int64_t index, uint8_t readings) {
    const sc_declaration *d = &spec->declarations[index];
    const scull_operand *type = &d->variable->type;
    if (d->kind != SC_PARAMETER || !d->has_gradient || !sc_elements(type)) return SC_HOLDS_ALL;
    if (readings == SC_LOOKED_UP && sc_may_stay_sparse(spec, index)) return SC_HOLDS_ROWS;
    bool is_only_narrowed = readings == SC_NARROWED && sc_is_half(spec->options.precision) &&
                            type->dtype == SCULL_F32 && type->rank > 1 && !d->adapter;
    return is_only_narrowed ? SC_HOLDS_ROUNDED : SC_HOLDS_WEIGHT;
}

scull_status sc_choose_holdings(const scull_graph *g, sc_step_spec *spec, sc_region *region) {
    sc_holding *holdings = sc_region_alloc(region, (size_t)spec->count, sizeof *holdings);
    uint8_t *readings = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *readings);
    bool *is_learnt = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *is_learnt);
    if (!holdings || !readings || !is_learnt) return SCULL_ERR_MEMORY;
    find_learnt(g, spec, is_learnt);
    if (!find_readings(g, spec, is_learnt, readings)) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_declaration *d = &spec->declarations[i];
        holdings[i] = holding_for(spec, i, readings[d->variable->id]);
        if (d->lazy && holdings[i] && holdings[i] != SC_HOLDS_ROWS)
            return sc_fail(g->host, SCULL_ERR_UNSUPPORTED,
                           "'%s' is lazy, but cannot be sharded by rows, since the model does more "
                           "with it than look up rows at ids that no weight decides; leave it out "
                           "of the lazy ones, or do not shard",
                           d->variable->name);
    }
    spec->holdings = holdings;
    return SCULL_OK;
}

/* ---- Parts ---- */

static int64_t part_length(const sc_step_spec *spec, const sc_node *x) {
    return sc_ceil_div(sc_elements(&x->type), spec->replicas);
}

sc_node *sc_all_parts(scull_graph *g, const sc_step_spec *spec, sc_node *x) {
    int64_t length = part_length(spec, x);
    x = sc_padded_rows(g, sc_reshape(g, x, sc_elements(&x->type)), spec->replicas * length, 0);
    return sc_reshape(g, x, spec->replicas, length);
}

sc_node *sc_own_part(scull_graph *g, const sc_step_spec *spec, sc_node *x) {
    int64_t length = part_length(spec, x), first = spec->replica * length;
    x = scull_slice(g, sc_reshape(g, x, sc_elements(&x->type)), 0, first, first + length, 1);
    return sc_padded_rows(g, x, length, 0);
}

void sc_assign_joined_parts(scull_graph *g, const sc_step_spec *spec, int64_t index,
                            sc_node *parts) {
    bool is_rounded = sc_holding_at(spec, index) == SC_HOLDS_ROUNDED;
    sc_node *whole = sc_slot_variable(g, spec, is_rounded ? SC_ROUNDED : SC_VALUE, index);
    parts = sc_reshape(g, parts, sc_elements(&parts->type));
    parts = scull_slice(g, parts, 0, 0, sc_elements(&whole->type), 1);
    sc_assign(g, whole, sc_reshape_as(g, parts, &whole->type));
}
