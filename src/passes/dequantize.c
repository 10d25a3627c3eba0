/* dequantize.c: a quantized weight is unpacked only where it is read. A product takes the blocks as
 * they are, and a gather unpacks the rows that it took. */
#include "passes/passes.h"

/* The unpacked matrix that x is, but for transposes and casts; or NULL. */
static const sc_node *values_behind(const sc_node *x, bool *is_transposed) {
    for (*is_transposed = false; x->op == &sc_op_permute || x->op == &sc_op_cast; x = x->in[0])
        *is_transposed ^= x->op == &sc_op_permute && x->attrs.ints[0];
    return x->op == &sc_op_dequantize && x->type.rank == 2 ? x : NULL;
}

/* Generation's single tokens are rounded to 8 bits anyway, so a prompt may take bf16, which some
 * processors multiply twice as fast. All CPUs take it, so that they give the same bits. */
static bool may_narrow(const sc_target *target, const sc_node *product) {
    enum { FEWEST_ROWS = 16 };
    return target->generates && product->type.dtype == SCULL_F32 &&
           sc_dim_product(&product->type, 0, product->type.rank - 1) >= FEWEST_ROWS &&
           (target->device->host_memory || target->traits & SCULL_FASTER_IN_BF16) &&
           sc_has_own_kernel(target, "quantized_matmul", SCULL_BF16);
}

static sc_node *narrow_product(scull_graph *g, const sc_node *old, sc_node *const *inputs,
                               const sc_node *values, bool is_transposed) {
    sc_node plain = {.op = &sc_op_matmul, .type = old->type};
    plain.type.dtype = SCULL_BF16;
    sc_node *a = scull_cast(g, inputs[0], SCULL_BF16);
    sc_node *y =
        scull_cast(g, sc_quantized_matmul(g, &plain, &a, values, is_transposed, true), SCULL_F32);
    return old->op == &sc_op_matmul ? y : scull_add(g, y, scull_matmul(g, inputs[2], inputs[3]));
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_graph *g = self->to;
    const sc_target *target = self->user;
    if (old->op == &sc_op_gather && !old->attrs.ints[0] && like->in[0]->op == &sc_op_dequantize) {
        sc_quantized_type type = (sc_quantized_type)like->in[0]->attrs.ints[0];
        like->in[0] = like->in[0]->in[0];
        return sc_dequantized(g, sc_add_request(g, like), type);
    }
    bool is_product = old->op == &sc_op_matmul || old->op == &sc_op_adapted_matmul, is_transposed;
    const sc_node *values = is_product ? values_behind(like->in[1], &is_transposed) : NULL;
    if (!values) return sc_add_request(g, like);
    if (may_narrow(target, old)) return narrow_product(g, old, like->in, values, is_transposed);
    /* Where a device needs a copy, the backward pass makes its own, and keeps none. */
    g->repeats = self->from->forward_count && old->id >= self->from->forward_count;
    sc_node *y = sc_quantized_matmul(g, old, like->in, values, is_transposed, target->generates);
    g->repeats = false;
    return y;
}

bool sc_dequantize_at_use(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                          const sc_target *target) {
    int64_t id = 0;
    while (id < from->nodes.count && from->nodes.items[id]->op != &sc_op_dequantize) id++;
    if (id == from->nodes.count) return false;
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = (void *)target};
    sc_mark_needed(&self, values, count);
    sc_rewrite_needed(&self, values, count);
    return true;
}
