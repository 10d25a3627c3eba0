/* rematerialize.c: the backward pass computes elementwise values again, where that pays.
 *
 * Where it would keep much, they come from others that it keeps anyway: a norm's scaled result, an
 * activation, a gate's product. That saves a third of a transformer's memory, for a few hundredths
 * of its time. On a GPU it would be a larger share, so there it is left for a memory limit.
 *
 * Otherwise a device that is bound by memory repeats just what saves it a store or a load: a value
 * that comes from one other, inside the kernel that reads it. */
#include "passes/passes.h"

enum { LONGEST_CHAIN = 32 /* ops */, MUCH = 256 << 20 /* bytes */ };

typedef struct rematerializer {
    int32_t forward_count;
    /* For each node of the forward pass: */
    bool *is_wanted; /* by the backward pass */
    bool *is_origin; /* of a value that is repeated to save traffic */
    int32_t *chain;  /* the ops that would repeat it; 0 if it is not repeated */
    sc_node **repeats;
    bool saves_traffic; /* and not memory */
} rematerializer;

static const sc_node *base_of(const sc_node *x) {
    while (x->op->kind == SC_VIEW) x = x->in[0];
    return x;
}

static bool is_broadcast(const sc_node *x, const sc_node *reader) {
    return sc_elements(&x->type) < sc_elements(&reader->type);
}

static int32_t chain_of(const rematerializer *l, const sc_node *n) {
    if (n->op->kind == SC_VIEW) return l->chain[n->in[0]->id];
    int32_t length = 1, large_inputs = 0;
    if (n->op->kind != SC_SCALAR || n->op->opcode == SCULL_OP_RANDOM) return 0;
    for (int32_t i = 0; i < n->input_count; i++) {
        const sc_node *x = base_of(n->in[i]);
        if (is_broadcast(x, n)) continue;
        if (!l->chain[x->id] && !l->is_wanted[x->id]) return 0;
        length += l->chain[x->id];
        large_inputs++;
    }
    return large_inputs && length <= LONGEST_CHAIN ? length : 0;
}

/* False if the backward pass keeps too little for it to be worth the time. */
static bool choose_for_memory(rematerializer *l, const sc_rewriting *self, bool is_asked) {
    sc_node *const *nodes = self->from->nodes.items;
    double bytes = 0;
    for (int64_t id = l->forward_count; id < self->from->nodes.count; id++)
        for (int32_t i = 0; self->needed[id] && i < nodes[id]->input_count; i++) {
            const sc_node *x = base_of(nodes[id]->in[i]);
            if (x->id >= l->forward_count || l->is_wanted[x->id]) continue;
            l->is_wanted[x->id] = true;
            if (x->input_count) bytes += (double)sc_bytes(&x->type);
        }
    if (!is_asked && bytes < MUCH) return false;
    for (int32_t id = 0; id < l->forward_count; id++) l->chain[id] = chain_of(l, nodes[id]);
    return true;
}

/* The planner computes those wherever they are needed. */
static bool is_drawn_or_counted(const sc_node *n) {
    return n->op->kind == SC_SCALAR && (!n->input_count || n->op->opcode == SCULL_OP_RANDOM);
}

static bool is_fused_with_inputs(const sc_node *n) {
    return n->op->kind == SC_SCALAR || n->op->kind == SC_REDUCE;
}

/* The one value in memory that n can be computed from, but for small ones; else n itself. 16-bit
 * arithmetic has none, since it rounds only where it is stored. It sets n's chain. */
static const sc_node *find_origin(rematerializer *l, const sc_node *n,
                                  const sc_node *const *origins) {
    const sc_node *origin = NULL;
    int32_t length = 0;
    scull_opcode opcode = n->op->opcode;
    bool is_exact = !sc_is_half(n->type.dtype) || opcode == SCULL_OP_CAST ||
                    opcode == SCULL_OP_MAXIMUM || opcode == SCULL_OP_MINIMUM;
    if (n->op->kind != SC_SCALAR || !is_exact) return n;
    for (int32_t i = 0; i < n->input_count; i++) {
        const sc_node *x = n->in[i], *own = l->is_wanted[x->id] ? x : origins[x->id];
        if (is_broadcast(x, n)) continue;
        if (origin && origin != own) return n;
        origin = own;
        if (own != x) length = (int32_t)sc_max(length, l->chain[x->id]);
    }
    if (!origin || is_drawn_or_counted(origin) || sc_bytes(&origin->type) > sc_bytes(&n->type) ||
        length >= LONGEST_CHAIN)
        return n;
    l->chain[n->id] = length + 1;
    return origin;
}

/* origins: for each node of the forward pass, the narrowest value that it can be computed from. */
static void choose_for_traffic(rematerializer *l, const sc_rewriting *self,
                               const sc_node **origins) {
    const scull_graph *from = self->from;
    for (int fused = 0; fused < 2; fused++) {
        for (int64_t id = l->forward_count; id < from->nodes.count; id++) {
            const sc_node *n = from->nodes.items[id];
            for (int32_t i = 0; self->needed[id] && i < n->input_count; i++) {
                const sc_node *x = n->in[i];
                if (x->id >= l->forward_count || is_fused_with_inputs(n) != fused) continue;
                if (fused && !l->is_wanted[x->id] && !is_broadcast(x, n)) x = origins[x->id];
                l->is_wanted[base_of(x)->id] = true;
            }
        }
        for (int32_t id = 0; !fused && id < l->forward_count; id++)
            origins[id] = find_origin(l, from->nodes.items[id], origins);
    }
    for (int32_t id = 0; id < l->forward_count; id++) {
        const sc_node *origin = base_of(origins[id]);
        if (!l->is_wanted[origin->id] || origin->op->kind == SC_REDUCE) l->chain[id] = 0;
        if (l->chain[id]) l->is_origin[origins[id]->id] = true;
    }
}

static sc_node *repeat(sc_rewriting *self, const sc_node *old) {
    rematerializer *l = self->user;
    if (!l->chain[old->id]) return self->counterparts[old->id];
    if (l->repeats[old->id]) return l->repeats[old->id];
    sc_request like = sc_request_like(self, old);
    for (int32_t i = 0; i < old->input_count; i++)
        if (!is_broadcast(old->in[i], old) && !(l->saves_traffic && l->is_wanted[old->in[i]->id]))
            like.in[i] = repeat(self, old->in[i]);
    like.is_repeat = true;
    return l->repeats[old->id] = sc_add_request(self->to, &like);
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const rematerializer *l = self->user;
    bool is_backward = old->id >= l->forward_count;
    bool repeats = is_backward && (!l->saves_traffic || is_fused_with_inputs(old));
    for (int32_t i = 0; repeats && i < old->input_count; i++)
        if (old->in[i]->id < l->forward_count &&
            !(l->saves_traffic && is_broadcast(old->in[i], old)))
            like->in[i] = repeat(self, old->in[i]);
    sc_node *n = old->op == &sc_op_kept ? like->in[0] : sc_add_request(self->to, like);
    /* The planner then knows that it is in memory, and that what comes from it need not be. */
    bool is_kept = !is_backward && l->is_origin[old->id] && n->op->kind == SC_SCALAR;
    return is_kept ? sc_add(self->to, &sc_op_kept, {n}) : n;
}

bool sc_rematerialize(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                      const sc_target *target) {
    bool is_asked = target->recomputation.rematerializes;
    rematerializer l = {.forward_count = from->forward_count,
                        .saves_traffic = !is_asked && target->traits & SCULL_BOUND_BY_MEMORY};
    if (!l.forward_count || !to->optimizes ||
        !(is_asked || l.saves_traffic || target->device->host_memory))
        return false;
    l.is_wanted = sc_graph_alloc(to, l.forward_count, sizeof *l.is_wanted);
    l.is_origin = sc_graph_alloc(to, l.forward_count, sizeof *l.is_origin);
    l.chain = sc_graph_alloc(to, l.forward_count, sizeof *l.chain);
    l.repeats = sc_graph_alloc(to, l.forward_count, sizeof(sc_node *));
    const sc_node **origins =
        l.saves_traffic ? sc_graph_alloc(to, l.forward_count, sizeof(sc_node *)) : NULL;
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = &l};
    sc_mark_needed(&self, values, count);
    if (sc_failed(to)) return true;
    if (origins)
        choose_for_traffic(&l, &self, origins);
    else if (!choose_for_memory(&l, &self, is_asked))
        return false;
    sc_rewrite_needed(&self, values, count);
    return true;
}
