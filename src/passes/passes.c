/* passes.c: the order of the passes, and the walk that they share. */
#include "passes/passes.h"

scull_graph *sc_bound_graph(scull_context *context, const sc_target *target) {
    scull_graph *g = scull_graph_new(context);
    if (!g) return NULL;
    g->optimizes = g->merges = !(target->flags & SCULL_NO_OPTIMIZATION);
    g->expands_macros = true;
    for (const scull_kernel_entry *const *row = target->device->kernels; *row; row++)
        if (!strcmp((*row)->op, sc_op_dropout.name)) g->keeps_dropouts = true;
    return g;
}

/* An empty graph that carries on from `from`, its error included. */
static scull_graph *successor(const scull_graph *from, const sc_target *target) {
    scull_graph *to = from ? sc_bound_graph(from->context, target) : NULL;
    if (!to) return NULL;
    to->items = from->items;
    if (from->status) sc_refuse(to, from->status, "%s", from->message);
    return to;
}

/* Runs a pass, and frees the graph that it does not give. */
static scull_graph *after(sc_pass *pass, scull_graph *from, sc_node **values, int64_t count,
                          const sc_target *target) {
    if (sc_failed(from)) return from;
    scull_graph *to = successor(from, target);
    bool has_changed = !to || pass(to, from, values, count, target);
    scull_graph_free(has_changed ? from : to);
    return has_changed ? to : from;
}

scull_graph *sc_prepare(const scull_graph *from, sc_node **values, int64_t count,
                        const sc_binding *binding) {
    /* Nothing is simplified yet: a constant folded in f32 would be too coarse for f64. */
    scull_graph *bound = scull_graph_new(from->context);
    if (bound) bound->merges = !(binding->target->flags & SCULL_NO_OPTIMIZATION);
    if (bound) sc_bind(bound, from, values, count, binding);
    bound = sc_adapt(bound, values, count, binding);

    scull_graph *typed = successor(bound, binding->target);
    if (!sc_failed(typed)) sc_choose_precisions(typed, bound, values, count, binding->precision);
    scull_graph_free(bound);
    return after(sc_trim, typed, values, count, binding->target);
}

scull_graph *sc_finish(scull_graph *from, const sc_target *target) {
    if (sc_failed(from)) return from;
    const scull_host *host = from->host;
    int64_t count = 2 * from->assignments.count;
    sc_node **values = sc_alloc(host, (size_t)count, sizeof(sc_node *));
    if (!values) sc_adopt(from, SCULL_ERR_MEMORY);
    for (int64_t i = 0; values && i < count; i += 2) {
        values[i] = from->assignments.items[i / 2].variable;
        values[i + 1] = from->assignments.items[i / 2].value;
    }
    scull_graph *g = after(sc_trim, from, values, count, target);
    g = after(sc_recompute, g, values, count, target);
    g = after(sc_lower, g, values, count, target);
    g = after(sc_lighten, g, values, count, target);
    g = after(sc_choose_strides, g, values, count, target);
    sc_free(host, values);
    return g;
}

void sc_mark_needed(sc_rewriting *self, sc_node *const *values, int64_t count) {
    const scull_graph *from = self->from;
    self->needed = sc_graph_alloc(self->to, from->nodes.count, sizeof(bool));
    self->counterparts = sc_graph_alloc(self->to, from->nodes.count, sizeof(sc_node *));
    if (sc_failed(self->to)) return;
    for (int64_t i = 0; i < count; i++)
        if (values[i]) self->needed[values[i]->id] = true;
    for (int64_t id = from->nodes.count - 1; id >= 0; id--) {
        const sc_node *old = from->nodes.items[id];
        if (!self->needed[id]) continue;
        if (self->mark)
            self->mark(self, old);
        else
            for (int32_t i = 0; i < old->input_count; i++) self->needed[old->in[i]->id] = true;
    }
}

sc_request sc_request_like(const sc_rewriting *self, const sc_node *old) {
    sc_request like = {.op = old->op,
                       .attrs = old->attrs,
                       .type = old->type_requested ? &old->type : NULL,
                       .name = old->name,
                       .is_repeat = old->is_repeat};
    for (int32_t i = 0; i < old->input_count; i++) like.in[i] = self->counterparts[old->in[i]->id];
    return like;
}

void sc_rewrite_needed(sc_rewriting *self, sc_node **values, int64_t count) {
    for (int64_t id = 0; id < self->from->nodes.count && !sc_failed(self->to); id++) {
        if (id == self->from->forward_count)
            self->to->forward_count = (int32_t)self->to->nodes.count;
        if (!self->needed[id]) continue;
        const sc_node *old = self->from->nodes.items[id];
        sc_request like = sc_request_like(self, old);
        self->counterparts[id] = self->rule(self, old, &like);
    }
    for (int64_t i = 0; i < count && !sc_failed(self->to); i++)
        if (values[i]) values[i] = self->counterparts[values[i]->id];
}

sc_node *sc_same_rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    (void)old;
    return sc_add_request(self->to, like);
}
