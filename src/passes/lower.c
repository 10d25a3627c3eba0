/* lower.c: decomposes each op for which the device has no kernel, until only ones that it has and
 * primitives are left. */
#include "passes/passes.h"

static bool must_decompose(const void *target, const sc_node *n) {
    return sc_must_decompose(target, n);
}

static bool suits_panels(const sc_node *n) {
    enum { FEW_ROWS = 128 };
    return n->op == &sc_op_matmul && n->type.dtype == SCULL_F32 && n->type.rank == 2 &&
           n->type.shape[0] > 1 && n->type.shape[0] <= FEW_ROWS &&
           n->type.shape[1] % SCULL_PANEL == 0 && sc_elements(&n->in[1]->type);
}

/* user: for each old node, the products that could share its panels. */
static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    enum { SEVERAL = 4 };
    const int32_t *sharers = self->user;
    if (sharers && suits_panels(old) && sharers[old->in[1]->id] >= SEVERAL)
        return sc_matmul_by_panels(self->to, like->in[0], like->in[1]);
    return sc_add_request(self->to, like);
}

bool sc_lower(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
              const sc_target *target) {
    sc_rewriting self = {.to = to, .from = from, .rule = rule};
    to->must_decompose = must_decompose;
    to->must_decompose_user = target;
    sc_mark_needed(&self, values, count);
    bool has_panels = to->optimizes && !(target->flags & SCULL_PRIMITIVES_ONLY) &&
                      sc_has_own_kernel(target, "matmul_by_panels", SCULL_F32);
    int32_t *sharers = self.user =
        has_panels ? sc_graph_alloc(to, from->nodes.count, sizeof *sharers) : NULL;
    for (int64_t id = 0; sharers && id < from->nodes.count; id++)
        if (self.needed[id] && suits_panels(from->nodes.items[id]))
            sharers[from->nodes.items[id]->in[1]->id]++;
    sc_rewrite_needed(&self, values, count);
    return true;
}
