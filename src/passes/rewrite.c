/* rewrite.c: the walk that all passes share: find what is needed, then build it again by a rule. */
#include "passes/passes.h"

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
