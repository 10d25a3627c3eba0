/* lower.c: decomposes each op for which the device has no kernel, until only ones that it has and
 * primitives are left. */
#include "passes/passes.h"

static bool must_decompose(const void *target, const sc_node *n) {
    return sc_must_decompose(target, n);
}

static bool can_use_panels(const sc_node *n) {
    enum { FEW_ROWS = 128 };
    return n->op == &sc_op_matmul && n->type.dtype == SCULL_F32 && n->type.rank == 2 &&
           n->type.shape[0] > 1 && n->type.shape[0] <= FEW_ROWS &&
           n->type.shape[1] % SCULL_PANEL == 0 && sc_elements(&n->in[1]->type);
}

/* Whether n has enough rows to pack its b, and that is an f32 weight, rounded to bf16. */
static bool can_round_as_it_packs(const sc_node *n) {
    enum { FEWEST_ROWS = 16 };
    if (n->op != &sc_op_matmul || n->type.dtype != SCULL_BF16) return false;
    const sc_node *b = n->in[1];
    int32_t last = n->type.rank - 1;
    if (b->type.rank != 2 || n->type.shape[last] == 1 ||
        sc_dim_product(&n->type, 0, last) < FEWEST_ROWS)
        return false;
    while (b->op == &sc_op_permute) b = b->in[0];
    return b->op == &sc_op_cast && b->in[0]->op->kind == SC_VARIABLE &&
           b->in[0]->type.dtype == SCULL_F32;
}

static sc_node *unrounded(sc_rewriting *self, const sc_node *old) {
    if (old->op == &sc_op_cast) return self->counterparts[old->in[0]->id];
    sc_request like = sc_request_like(self, old);
    like.in[0] = unrounded(self, old->in[0]);
    return sc_add_request(self->to, &like);
}

typedef struct lowering {
    int32_t *sharers; /* for each old node, the products that could share its panels; or NULL */
    bool keeps_sums, narrows_b;
} lowering;

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    enum { SEVERAL = 4 };
    const lowering *l = self->user;
    if (l->sharers && can_use_panels(old) && l->sharers[old->in[1]->id] >= SEVERAL)
        return sc_matmul_by_panels(self->to, like->in[0], like->in[1]);
    if (l->narrows_b && can_round_as_it_packs(old))
        return sc_converting_matmul(self->to, old,
                                    (sc_node *[]){like->in[0], unrounded(self, old->in[1])});
    sc_node *attention = l->keeps_sums ? sc_attention_by_sums(self->to, old, like) : NULL;
    return attention ? attention : sc_add_request(self->to, like);
}

bool sc_lower(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
              const sc_target *target) {
    lowering l = {.keeps_sums = sc_has_own_kernel(target, SC_ATTENTION_WITH_SUMS, SCULL_F32),
                  .narrows_b = to->optimizes && target->traits & SCULL_NARROWS_MATMUL_B};
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = &l};
    to->must_decompose = must_decompose;
    to->must_decompose_user = target;
    to->sorts_ids = !(target->flags & SCULL_PRIMITIVES_ONLY) &&
                    sc_has_own_kernel(target, "sort_ids", SCULL_I64) &&
                    sc_has_own_kernel(target, "sum_runs", SCULL_F32);
    sc_mark_needed(&self, values, count);
    bool has_panels = to->optimizes && !(target->flags & SCULL_PRIMITIVES_ONLY) &&
                      sc_has_own_kernel(target, "matmul_by_panels", SCULL_F32);
    int32_t *sharers = l.sharers =
        has_panels ? sc_graph_alloc(to, from->nodes.count, sizeof *sharers) : NULL;
    for (int64_t id = 0; sharers && id < from->nodes.count; id++)
        if (self.needed[id] && can_use_panels(from->nodes.items[id]))
            sharers[from->nodes.items[id]->in[1]->id]++;
    sc_rewrite_needed(&self, values, count);
    return true;
}
