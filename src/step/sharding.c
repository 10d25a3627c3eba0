/* sharding.c: what replicas split among them, and the update of a dense parameter by parts. */
#include "graph/ops/exchange.h"
#include "step/step.h"

/* ---- The choice ---- */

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
    const uint8_t *readings = sc_find_readings(g, g->losses, spec, region);
    if (!holdings || !readings) return SCULL_ERR_MEMORY;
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

static sc_node *joined(scull_graph *g, sc_node *parts, const scull_operand *whole) {
    parts = sc_reshape(g, parts, sc_elements(&parts->type));
    return sc_reshape_as(g, scull_slice(g, parts, 0, 0, sc_elements(whole), 1), whole);
}

sc_node *sc_gather_parts(scull_graph *g, const sc_step_spec *spec, int64_t index, sc_node *part) {
    sc_exchange e = sc_exchange_begin(g, spec->replicas, 0, 1);
    sc_exchange_join_parts(&e, &part);
    sc_exchange_await(&e);
    return joined(g, part, &spec->declarations[index].variable->type);
}

void sc_assign_joined_parts(scull_graph *g, const sc_step_spec *spec, int64_t index,
                            sc_node *parts) {
    bool is_rounded = sc_holding_at(spec, index) == SC_HOLDS_ROUNDED;
    sc_node *whole = sc_slot_variable(g, spec, is_rounded ? SC_ROUNDED : SC_VALUE, index);
    sc_assign(g, whole, joined(g, parts, &whole->type));
}
