/* held.c: a sharded plan, on what a replica holds.
 *
 * Up to here the graph has each weight whole and as declared, so its checks and gradients are the
 * usual ones. Now a rounded weight is read from its 16 bits. Each lookup in a table reads rows that
 * the host has fetched, and what computes the ids is copied into a graph that runs first. */
#include "step/step.h"

typedef struct table {
    int64_t id_count; /* of all its lookups */
    int64_t placed;   /* of those, in the lookups rewritten so far */
    sc_node *ids;     /* of those too */
} table;

typedef struct cutter {
    const sc_step_spec *spec;
    table *tables; /* [declarations] */
} cutter;

/* The declaration that x is the value of, if it is held so; else -1. */
static int64_t index_if_held(const sc_step_spec *spec, const sc_node *x, sc_holding holding) {
    int64_t index = x->op->kind == SC_VARIABLE ? sc_slot_of(x) - SC_CONTROL_SLOTS : -1;
    return index >= 0 && index < spec->count && sc_holding_at(spec, index) == holding ? index : -1;
}

static int64_t looked_up_by(const sc_step_spec *spec, const sc_node *n) {
    return sc_is_lookup(n) ? index_if_held(spec, n->in[0], SC_HOLDS_ROWS) : -1;
}

static void mark(sc_rewriting *self, const sc_node *old) {
    const cutter *c = self->user;
    int64_t index = looked_up_by(c->spec, old);
    if (index >= 0) c->tables[index].id_count += sc_elements(&old->in[1]->type);
    for (int32_t i = 0; index < 0 && i < old->input_count; i++) self->needed[old->in[i]->id] = true;
}

/* The update reads parts, which are told from whole weights by their shapes. */
static sc_node *with_rounded_weights(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const sc_step_spec *spec = ((const cutter *)self->user)->spec;
    scull_graph *g = self->to;
    scull_operand part;
    int64_t index =
        sc_max(index_if_held(spec, old, SC_HOLDS_ROUNDED), index_if_held(spec, old, SC_HOLDS_ROWS));
    if (index < 0 ||
        (sc_held_type(spec, SC_VALUE, index, &part) && sc_same_shape(&part, &old->type)))
        return sc_add_request(g, like);
    if (!sc_is_sharded_table(spec, index))
        return sc_widened_weight(g, sc_slot_variable(g, spec, SC_ROUNDED, index));
    return sc_refuse(
        g, SCULL_ERR_UNSUPPORTED,
        "the table '%s' is sharded by rows, but this plan reads it whole; do not shard", old->name);
}

static sc_node *with_fetched_rows(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const cutter *c = self->user;
    scull_graph *g = self->to;
    int64_t index = looked_up_by(c->spec, old);
    if (index < 0) return with_rounded_weights(self, old, like);
    table *t = &c->tables[index];
    scull_operand rows = old->in[0]->type;
    rows.shape[0] = t->id_count;
    sc_node *places = sc_ids_slot(g, c->spec, SC_WANTED_PLACES, index, t->id_count);
    int64_t first = t->placed;
    t->placed += sc_elements(&old->in[1]->type);
    places = sc_reshape_as(g, scull_slice(g, places, 0, first, t->placed, 1), &old->in[1]->type);
    return sc_gather(g, sc_slot_like(g, c->spec, SC_FETCHED_ROWS, index, &rows), places, 0);
}

static bool is_for_host(const sc_step_spec *spec, const sc_node *variable) {
    int32_t slot = sc_slot_of(variable), first = sc_slot(spec, SC_SENT_IDS, 0);
    return (slot >= first && slot < first + spec->count) ||
           (slot >= sc_slot(spec, SC_WANTED_IDS, 0) &&
            slot < sc_slot(spec, SC_WANTED_IDS, spec->count));
}

/* Rebuilds the assignments that the host reads, or else all others. */
static void rewrite(sc_rewriting *self, bool are_for_host) {
    const scull_graph *from = self->from;
    sc_node **values = sc_graph_alloc(self->to, 2 * from->assignments.count, sizeof(sc_node *));
    int64_t count = 0;
    if (!values) return;
    for (int64_t i = 0; i < from->assignments.count; i++) {
        const sc_assignment *a = &from->assignments.items[i];
        if (is_for_host(((const cutter *)self->user)->spec, a->variable) != are_for_host) continue;
        values[count++] = a->variable;
        values[count++] = a->value;
    }
    self->to->samples = from->samples;
    sc_mark_needed(self, values, count);
    sc_rewrite_needed(self, values, count);
    for (int64_t i = 0; i < count; i += 2) sc_assign(self->to, values[i], values[i + 1]);
}

/* needed: [the nodes that `g` has now]. */
static void assign_wanted_ids(scull_graph *g, const cutter *c, const bool *needed) {
    for (int64_t id = 0, count = g->nodes.count; id < count; id++) {
        const sc_node *n = g->nodes.items[id];
        int64_t index = needed[id] ? looked_up_by(c->spec, n) : -1;
        if (index < 0) continue;
        sc_node *ids = sc_reshape(g, n->in[1], sc_elements(&n->in[1]->type));
        table *t = &c->tables[index];
        t->ids = t->ids ? scull_concat(g, 2, (sc_node *[]){t->ids, ids}, 0) : ids;
    }
    for (int64_t i = 0; i < c->spec->count; i++)
        if (c->tables[i].ids)
            sc_assign(g, sc_ids_slot(g, c->spec, SC_WANTED_IDS, i, c->tables[i].id_count),
                      c->tables[i].ids);
}

/* `rest` has rewritten the other assignments. NULL when there is no memory. */
static scull_graph *ids_graph(scull_graph *from, const sc_rewriting *rest,
                              const sc_target *target) {
    assign_wanted_ids(from, rest->user, rest->needed);
    scull_graph *g = sc_bound_graph(from->context, target);
    if (g && sc_adopt(g, scull_graph_status(from)))
        rewrite(&(sc_rewriting){g, from, with_rounded_weights, .user = rest->user}, true);
    return g;
}

scull_graph *sc_with_held_weights(scull_graph *from, const sc_step_spec *spec,
                                  const sc_target *target, scull_graph **ids) {
    if (ids) *ids = NULL;
    if (sc_failed(from)) return from;
    scull_graph *g = sc_bound_graph(from->context, target);
    cutter c = {spec, g ? sc_graph_alloc(g, spec->count, sizeof *c.tables) : NULL};
    sc_rewriting self = {g, from, with_fetched_rows, mark, .user = &c};
    if (c.tables) rewrite(&self, false);
    if (ids && self.needed && !sc_failed(g)) *ids = ids_graph(from, &self, target);
    scull_graph_free(from);
    return g;
}
