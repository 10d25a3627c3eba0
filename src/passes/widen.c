/* widen.c: a frozen weight that is held in 16 bits becomes f32 only where it is read, so the model
 * never has an f32 copy of all its weights. A gather widens the rows that it took. A matmul widens
 * as it goes if the device can; else each pass has a copy of that one weight for a moment. */
#include "passes/passes.h"

enum { IS_OF_WEIGHT }; /* among a cast's ints */

sc_node *sc_widened_weight(scull_graph *g, sc_node *variable) {
    scull_operand wide = {.dtype = SCULL_F32};
    return sc_add(g, &sc_op_cast, {variable}, .attrs.ints = {[IS_OF_WEIGHT] = true}, .type = &wide);
}

static bool is_widened_weight(const sc_node *x) {
    return x->op == &sc_op_cast && x->attrs.ints[IS_OF_WEIGHT];
}

static bool widens_by_itself(const sc_target *target, const sc_node *old, int32_t input) {
    /* With one column, the weight would be the vector of a matrix-vector product. */
    return (old->op == &sc_op_matmul || old->op == &sc_op_adapted_matmul) && input == 1 &&
           old->type.shape[old->type.rank - 1] > 1 && old->type.dtype == SCULL_F32 &&
           target->traits & SCULL_WIDENS_MATMUL_B;
}

/* The counterpart of such a cast, and of each view of it, is left in 16 bits. */
static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_graph *g = self->to;
    if (is_widened_weight(old)) return like->in[0];
    if (old->op->kind == SC_VIEW) return sc_add_request(g, like);
    if (old->op == &sc_op_gather) return scull_cast(g, sc_add_request(g, like), old->type.dtype);
    for (int32_t i = 0; i < old->input_count; i++) {
        if (like->in[i]->type.dtype == old->in[i]->type.dtype) continue;
        if (old->op == &sc_op_adapted_matmul && widens_by_itself(self->user, old, i)) continue;
        if (widens_by_itself(self->user, old, i)) return sc_converting_matmul(g, old, like->in);
        g->repeats = self->from->forward_count && old->id >= self->from->forward_count;
        like->in[i] = scull_cast(g, like->in[i], old->in[i]->type.dtype);
        g->repeats = false;
    }
    return sc_add_request(g, like);
}

bool sc_widen_at_use(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                     const sc_target *target) {
    int64_t id = 0;
    while (id < from->nodes.count && !is_widened_weight(from->nodes.items[id])) id++;
    if (id == from->nodes.count) return false;
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = (void *)target};
    sc_mark_needed(&self, values, count);
    sc_rewrite_needed(&self, values, count);
    for (int64_t i = 0; i < count && !sc_failed(to); i += 2)
        if (values[i]->type.dtype != values[i + 1]->type.dtype) /* an output is a weight */
            values[i + 1] = scull_cast(to, values[i + 1], values[i]->type.dtype);
    return true;
}
