/* recompute.c: trades time for memory. The forward pass is cut into segments where little is alive.
 * Of the first few, only what crosses a cut is kept. The backward pass computes the rest again, a
 * segment at a time, just before it needs it. Dropout draws the same numbers both times. */
#include "passes/passes.h"

#include <math.h>

typedef struct recomputer {
    int32_t forward_count; /* the nodes before the backward pass */
    int32_t end;           /* nodes from here on are not computed again */
    int32_t *last_use;     /* [forward_count]: in the forward pass; else its own id */
    bool *is_kept;         /* [forward_count] */
    sc_node **repeats;     /* [forward_count] */
} recomputer;

static int64_t own_bytes(const sc_node *n) {
    return n->op->kind == SC_VARIABLE || n->op->kind == SC_VIEW || !n->input_count
               ? 0
               : sc_bytes(&n->type);
}

/* alive[i]: the bytes that cross a cut after node i. made[i]: the bytes made up to there. */
static void measure(recomputer *r, const sc_rewriting *self, double *alive, double *made) {
    sc_node *const *nodes = self->from->nodes.items;
    for (int32_t id = 0; id < r->forward_count; id++) {
        r->last_use[id] = id;
        for (int32_t i = 0; self->needed[id] && i < nodes[id]->input_count; i++)
            for (const sc_node *x = nodes[id]->in[i];;
                 x = x->in[0]) { /* a view keeps its base alive */
                r->last_use[x->id] = id;
                if (x->op->kind != SC_VIEW) break;
            }
    }
    for (int32_t id = 0; id < r->forward_count; id++) {
        double bytes = self->needed[id] ? (double)own_bytes(nodes[id]) : 0;
        alive[id] += bytes + (id ? alive[id - 1] : 0);
        alive[r->last_use[id]] -= bytes;
        made[id] = bytes + (id ? made[id - 1] : 0);
    }
}

/* The cut with the least alive, within half a segment of its even place. */
static int32_t best_cut(const recomputer *r, const double *alive, const double *made, int32_t after,
                        int cut, int segments) {
    double each = made[r->forward_count - 1] / segments;
    int32_t best = after;
    for (int32_t id = after + 1; id < r->forward_count; id++) {
        double distance = fabs(made[id] - cut * each);
        if (distance > each / 2) continue;
        if (best == after || alive[id] < alive[best] ||
            (alive[id] == alive[best] && distance < fabs(made[best] - cut * each)))
            best = id;
    }
    return best;
}

static void choose_cuts(recomputer *r, const sc_rewriting *self, sc_recomputation plan) {
    double *alive = sc_graph_alloc(self->to, r->forward_count, sizeof *alive);
    double *made = sc_graph_alloc(self->to, r->forward_count, sizeof *made);
    if (sc_failed(self->to)) return;
    measure(r, self, alive, made);
    for (int cut = 1; cut <= plan.repeated; cut++) {
        int32_t last = best_cut(r, alive, made, r->end - 1, cut, plan.segments);
        for (; r->end <= last; r->end++)
            r->is_kept[r->end] =
                r->last_use[r->end] > last && self->from->nodes.items[r->end]->op->kind != SC_VIEW;
    }
}

/* `old`, computed again from what was kept. Its mark stops it from merging with the first. */
static sc_node *repeat(sc_rewriting *self, const sc_node *old) {
    recomputer *r = self->user;
    if (r->is_kept[old->id] || !old->input_count) return self->counterparts[old->id];
    if (r->repeats[old->id]) return r->repeats[old->id];
    sc_request like = sc_request_like(self, old);
    for (int32_t i = 0; i < old->input_count; i++) like.in[i] = repeat(self, old->in[i]);
    like.is_repeat = true;
    return r->repeats[old->id] = sc_add_request(self->to, &like);
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const recomputer *r = self->user;
    for (int32_t i = 0; old->id >= r->forward_count && i < old->input_count; i++)
        if (old->in[i]->id < r->end) like->in[i] = repeat(self, old->in[i]);
    return sc_add_request(self->to, like);
}

bool sc_recompute(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                  const sc_target *target) {
    if (!target->recomputation.repeated) return false;
    recomputer r = {.forward_count = from->forward_count};
    r.last_use = sc_graph_alloc(to, r.forward_count, sizeof *r.last_use);
    r.is_kept = sc_graph_alloc(to, r.forward_count, sizeof *r.is_kept);
    r.repeats = sc_graph_alloc(to, r.forward_count, sizeof(sc_node *));
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = &r};
    sc_mark_needed(&self, values, count);
    if (r.forward_count) choose_cuts(&r, &self, target->recomputation);
    sc_rewrite_needed(&self, values, count);
    return true;
}
