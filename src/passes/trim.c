/* trim.c: computes only the slice of a value that is used. A classifier that reads one token so
 * leaves the others out of most of its last layer, in both passes. */
#include "passes/passes.h"

typedef struct trimmer {
    sc_slice *used; /* for each old node, once it is needed; the whole unless it is trimmed */
    bool trims_any;
} trimmer;

static const sc_slice whole = {.axis = -1};

static void use(sc_rewriting *self, const sc_node *x, sc_slice part) {
    sc_slice *used = &((trimmer *)self->user)->used[x->id];
    bool is_same =
        used->axis == part.axis && used->start == part.start && used->count == part.count;
    *used = !self->needed[x->id] || is_same ? part : whole;
    self->needed[x->id] = true;
}

/* axes: for each input, the one that n's axis comes from, or -1. */
static bool commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    for (int32_t i = 0; i < n->input_count; i++) axes[i] = -1;
    if (axis < 0) return false;
    if (n->op->kind == SC_SCALAR) return sc_elementwise(n, axis, axes);
    return n->op->commutes && n->op->commutes(n, axis, axes);
}

static void mark(sc_rewriting *self, const sc_node *old) {
    trimmer *t = self->user;
    sc_slice *used = &t->used[old->id];
    int32_t axes[SC_MAX_INPUTS];
    if (!commutes(old, used->axis, axes)) *used = whole;
    t->trims_any = t->trims_any || (used->axis >= 0 && old->op->precision == SC_NARROWS);
    for (int32_t i = 0; i < old->input_count; i++)
        use(self, old->in[i],
            used->axis < 0 ? sc_slice_of(old) : (sc_slice){axes[i], used->start, used->count});
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const sc_slice *used = ((trimmer *)self->user)->used, own = used[old->id];
    int32_t axes[SC_MAX_INPUTS];
    if (!commutes(old, own.axis, axes)) {
        bool is_done = sc_slice_of(old).axis >= 0 && used[old->in[0]->id].axis >= 0;
        return is_done ? like->in[0] : sc_add_request(self->to, like);
    }
    for (int32_t i = 0; i < old->input_count; i++)
        if (axes[i] >= 0 && used[old->in[i]->id].axis < 0)
            like->in[i] =
                scull_slice(self->to, like->in[i], axes[i], own.start, own.start + own.count, 1);
    sc_request trimmed = *like;
    scull_operand type = old->type;
    type.shape[own.axis] = own.count;
    if (like->type) trimmed.type = &type;
    return sc_add_request(self->to, &trimmed);
}

bool sc_trim(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
             const sc_target *target) {
    if (target->flags & SCULL_NO_OPTIMIZATION) return false;
    trimmer t = {.used = sc_graph_alloc(to, from->nodes.count, sizeof *t.used)};
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .mark = mark, .user = &t};
    for (int64_t id = 0; t.used && id < from->nodes.count; id++) t.used[id] = whole;
    sc_mark_needed(&self, values, count);
    if (t.trims_any) sc_rewrite_needed(&self, values, count);
    return t.trims_any || sc_failed(to);
}
