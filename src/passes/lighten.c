/* lighten.c: where the backward pass would keep much, it computes elementwise values again from
 * others that it keeps anyway: a norm's scaled result, an activation, a gate's product. That saves
 * a third of a transformer's memory, for a few hundredths of its time. */
#include "passes/passes.h"

enum { LONGEST_CHAIN = 32 /* ops */, MUCH = 256 << 20 /* bytes */ };

typedef struct lightener {
    int32_t forward_count;
    /* For each node of the forward pass: */
    bool *is_wanted; /* by the backward pass */
    int32_t *chain;  /* the ops that would repeat it; 0 if it is not repeated */
    sc_node **repeats;
} lightener;

static const sc_node *base_of(const sc_node *x) {
    while (x->op->kind == SC_VIEW) x = x->in[0];
    return x;
}

static int32_t chain_of(const lightener *l, const sc_node *n) {
    if (n->op->kind == SC_VIEW) return l->chain[n->in[0]->id];
    int32_t length = 1, large_inputs = 0;
    if (n->op->kind != SC_SCALAR || n->op->opcode == SCULL_OP_RANDOM) return 0;
    for (int32_t i = 0; i < n->input_count; i++) {
        const sc_node *x = base_of(n->in[i]);
        if (sc_elements(&x->type) < sc_elements(&n->type)) continue;
        if (!l->chain[x->id] && !l->is_wanted[x->id]) return 0;
        length += l->chain[x->id];
        large_inputs++;
    }
    return large_inputs && length <= LONGEST_CHAIN ? length : 0;
}

static sc_node *repeat(sc_rewriting *self, const sc_node *old) {
    lightener *l = self->user;
    if (!l->chain[old->id]) return self->counterparts[old->id];
    if (l->repeats[old->id]) return l->repeats[old->id];
    sc_request like = sc_request_like(self, old);
    for (int32_t i = 0; i < old->input_count; i++)
        if (sc_elements(&old->in[i]->type) >= sc_elements(&old->type))
            like.in[i] = repeat(self, old->in[i]);
    like.is_repeat = true;
    return l->repeats[old->id] = sc_add_request(self->to, &like);
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const lightener *l = self->user;
    for (int32_t i = 0; old->id >= l->forward_count && i < old->input_count; i++)
        if (old->in[i]->id < l->forward_count) like->in[i] = repeat(self, old->in[i]);
    return old->op == &sc_op_kept ? like->in[0] : sc_add_request(self->to, like);
}

bool sc_lighten(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                const sc_target *target) {
    /* A GPU would spend a larger share of its time on it, so there it is left for a memory limit.
     */
    bool is_asked = target->recomputation.lightens;
    if (!from->forward_count || !to->optimizes || (!is_asked && !target->device->host_memory))
        return false;
    sc_node *const *nodes = from->nodes.items;
    lightener l = {.forward_count = from->forward_count};
    l.is_wanted = sc_graph_alloc(to, l.forward_count, sizeof *l.is_wanted);
    l.chain = sc_graph_alloc(to, l.forward_count, sizeof *l.chain);
    l.repeats = sc_graph_alloc(to, l.forward_count, sizeof(sc_node *));
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = &l};
    sc_mark_needed(&self, values, count);
    if (sc_failed(to)) return true;
    double bytes = 0;
    for (int64_t id = l.forward_count; id < from->nodes.count; id++)
        for (int32_t i = 0; self.needed[id] && i < nodes[id]->input_count; i++) {
            const sc_node *x = base_of(nodes[id]->in[i]);
            if (x->id >= l.forward_count || l.is_wanted[x->id]) continue;
            l.is_wanted[x->id] = true;
            if (x->input_count) bytes += (double)sc_bytes(&x->type);
        }
    if (!is_asked && bytes < MUCH) return false;
    for (int32_t id = 0; id < l.forward_count; id++) l.chain[id] = chain_of(&l, nodes[id]);
    sc_rewrite_needed(&self, values, count);
    return true;
}
