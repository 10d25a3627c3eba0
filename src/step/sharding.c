/* sharding.c: what replicas split among them, and the update of a dense parameter by parts. */
#include "graph/ops/exchange.h"
#include "step/step.h"

/* ---- The choice ---- */

typedef enum use { UNUSED, LOOKED_UP, READ_WHOLE } use;

static int64_t parameter_index(const sc_step_spec *spec, const sc_node *x) {
    int64_t index = x && x->op->kind == SC_VARIABLE ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
    return index >= 0 && spec->declarations[index].kind == SC_PARAMETER ? index : -1;
}

static void note_use(const sc_step_spec *spec, use *uses, const sc_node *x, use how) {
    int64_t index = parameter_index(spec, x);
    if (index >= 0 && uses[index] < how) uses[index] = how;
}

bool sc_is_lookup(const sc_node *n) {
    return n->op == &sc_op_gather && !n->attrs.ints[0] && n->op->range(n).ids &&
           n->in[0]->op->kind == SC_VARIABLE;
}

/* Rows are fetched before a plan runs, so their ids must come from no parameter.
 * is_learnt: [nodes]. uses: [declarations]. */
static void find_uses(const scull_graph *g, const sc_step_spec *spec, bool *is_learnt, use *uses) {
    for (int64_t id = 0; id < g->nodes.count; id++) {
        const sc_node *n = g->nodes.items[id];
        bool looks_up = sc_is_lookup(n) && !is_learnt[n->in[1]->id];
        is_learnt[id] = n->op == &sc_op_imported || parameter_index(spec, n) >= 0;
        for (int32_t i = 0; i < n->input_count; i++) {
            is_learnt[id] |= is_learnt[n->in[i]->id];
            note_use(spec, uses, n->in[i], looks_up ? LOOKED_UP : READ_WHOLE);
        }
    }
    for (int64_t i = 0; i < g->outputs.count; i++)
        note_use(spec, uses, g->outputs.items[i].value, READ_WHOLE);
    for (int64_t i = 0; i < spec->count; i++) note_use(spec, uses, spec->assigned[i], READ_WHOLE);
    note_use(spec, uses, g->losses, READ_WHOLE);
}

static scull_status choose_kinds(const scull_host *host, const sc_step_spec *spec, const use *uses,
                                 sc_sharding_kind *kinds) {
    for (int64_t i = 0; i < spec->count; i++) {
        const sc_declaration *d = &spec->declarations[i];
        if (d->kind != SC_PARAMETER || !d->has_gradient || !sc_elements(&d->variable->type))
            continue;
        kinds[i] = uses[i] == LOOKED_UP && sc_may_stay_sparse(spec, i) ? SC_BY_ROWS : SC_BY_ELEMENTS;
        if (d->lazy && kinds[i] != SC_BY_ROWS)
            return sc_fail(host, SCULL_ERR_UNSUPPORTED,
                           "'%s' is lazy, but cannot be sharded by rows: it is in an ONNX file, or "
                           "is not only looked up at ids from the inputs; leave it out of the lazy "
                           "ones, or do not shard",
                           d->variable->name);
    }
    return SCULL_OK;
}

scull_status sc_choose_sharding(const scull_graph *g, sc_step_spec *spec, sc_region *region) {
    sc_sharding_kind *kinds = sc_region_alloc(region, (size_t)spec->count, sizeof *kinds);
    use *uses = sc_region_alloc(region, (size_t)spec->count, sizeof *uses);
    bool *is_learnt = sc_region_alloc(region, (size_t)g->nodes.count, sizeof *is_learnt);
    if (!kinds || !uses || !is_learnt) return SCULL_ERR_MEMORY;
    find_uses(g, spec, is_learnt, uses);
    SC_TRY(choose_kinds(g->host, spec, uses, kinds));
    spec->sharded = kinds;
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
    sc_node *whole = sc_slot_variable(g, spec, SC_VALUE, index);
    parts = sc_reshape(g, parts, sc_elements(&parts->type));
    parts = scull_slice(g, parts, 0, 0, sc_elements(&whole->type), 1);
    sc_assign(g, whole, sc_reshape_as(g, parts, &whole->type));
}
