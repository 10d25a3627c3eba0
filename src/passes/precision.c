/* precision.c: changes the type of the graph's f32 values. In f64 all widen, the variables too.
 * In 16 bits, matmul and convolution narrow their operands, and each op that meets a narrowed
 * value follows its record's rule. Weights stay in f32, as the masters. */
#include "passes/passes.h"

#include <math.h>

#define LARGEST_F16 65504

typedef struct narrowing {
    scull_dtype precision;
    bool narrows_rms_norms;
    bool *is_headed_narrow; /* for each old node: an op that narrows comes somewhere after it */
} narrowing;

static void mark(sc_rewriting *self, const sc_node *old) {
    bool *is_headed_narrow = ((narrowing *)self->user)->is_headed_narrow;
    for (int32_t i = 0; i < old->input_count; i++) {
        self->needed[old->in[i]->id] = true;
        if (old->op->precision == SC_NARROWS || is_headed_narrow[old->id])
            is_headed_narrow[old->in[i]->id] = true;
    }
}

static sc_node *widen_rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_operand type = old->type;
    if (type.dtype == SCULL_F32) type.dtype = SCULL_F64;
    for (int32_t i = 0; i < old->input_count; i++)
        if (like->in[i]->type.dtype == SCULL_F32)
            like->in[i] = scull_cast(self->to, like->in[i], SCULL_F64);
    sc_request wide = *like;
    if (like->type) wide.type = &type;
    /* Some ops give f32 for 16-bit inputs, and the rest of the graph now expects f64. */
    return scull_cast(self->to, sc_add_request(self->to, &wide), type.dtype);
}

/* Whether an op that mixes types stays in 16 bits. A bias does not widen what it is added to. */
static bool stays_narrow(const sc_node *old, const sc_request *like) {
    bool any_narrow = false;
    for (int32_t i = 0; i < old->input_count; i++) {
        const sc_node *x = like->in[i];
        if (old->in[i]->type.dtype != SCULL_F32) continue;
        bool full_sized = old->op->kind != SC_SCALAR || sc_same_shape(&x->type, &old->type);
        if (x->type.dtype == SCULL_F32 && full_sized && x->op != &sc_op_fill) return false;
        if (x->op == &sc_op_fill && fabs(x->attrs.real) > LARGEST_F16)
            return false; /* such as a mask */
        any_narrow = any_narrow || (x->type.dtype != SCULL_F32 && full_sized);
    }
    return any_narrow && old->type.dtype == SCULL_F32;
}

static sc_node *narrow_rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_graph *g = self->to;
    const narrowing *state = self->user;
    scull_dtype narrow = state->precision;
    sc_precision_rule rule = old->op->precision;
    /* It subtracts no mean, so nothing cancels, and its gradient has half as much to keep. */
    if (state->narrows_rms_norms && sc_is_rms_norm(old) && state->is_headed_narrow[old->id])
        rule = SC_NARROWS;
    /* What comes after the last product is on its way to the loss, and stays in f32. */
    bool mixes = rule == SC_MIXES && state->is_headed_narrow[old->id] && stays_narrow(old, like);
    /* Arithmetic is in f32 anyway. So a small operand, and its gradient's sum, can stay wide. */
    bool narrows = rule == SC_NARROWS || (mixes && old->op->kind != SC_SCALAR);
    for (int32_t i = rule == SC_FOLLOWS; i < old->input_count; i++)
        if (old->in[i]->type.dtype == SCULL_F32)
            like->in[i] = scull_cast(g, like->in[i], narrows ? narrow : SCULL_F32);
    sc_node *n = sc_add_request(g, like);
    return mixes ? scull_cast(g, n, narrow) : n;
}

void sc_choose_precisions(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                          const sc_binding *binding) {
    scull_dtype precision = binding->precision;
    narrowing state = {precision, precision == SCULL_BF16 && binding->target->device->host_memory,
                       sc_graph_alloc(to, from->nodes.count, sizeof(bool))};
    sc_rewriting self = {.to = to, .from = from, .mark = mark, .user = &state};
    self.rule = precision == SCULL_F64  ? widen_rule
                : sc_is_half(precision) ? narrow_rule
                                        : sc_same_rule;
    sc_mark_needed(&self, values, count);
    sc_rewrite_needed(&self, values, count);
}
