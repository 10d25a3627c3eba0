/* layout.c: chooses each value's strides. Anchors get the order that their kernels prefer, such as
 * channels last; elementwise values and reductions follow their inputs; views follow from the
 * rest. A copy is added where strides cannot express a view, or a kernel needs dense operands. */
#include "passes/passes.h"

typedef struct chooser {
    const sc_target *target;
    /* For each old node: */
    bool *has_order; /* its strides come from memory that exists, so others should follow them */
    sc_node **dense_copies;
} chooser;

static sc_node *densely(sc_rewriting *self, const sc_node *old) {
    chooser *c = self->user;
    sc_node *x = self->counterparts[old->id];
    if (sc_is_dense(&x->type)) return x;
    if (!c->dense_copies[old->id]) c->dense_copies[old->id] = sc_add(self->to, &sc_op_copy, {x});
    return c->dense_copies[old->id];
}

static bool repeats_elements(const scull_operand *t) {
    for (int32_t i = 0; i < t->rank; i++)
        if (t->shape[i] > 1 && t->strides[i] == 0) return true;
    return false;
}

/* The input whose order `old` takes, or NULL. One that is not row-major wins: a kernel chose it. */
static const sc_node *leader_of(sc_rewriting *self, const sc_node *old) {
    const chooser *c = self->user;
    const sc_node *leader = NULL;
    for (int32_t i = 0; i < old->input_count; i++) {
        const sc_node *x = self->counterparts[old->in[i]->id];
        bool comparable = old->op->kind == SC_REDUCE || sc_same_shape(&x->type, &old->type);
        if (comparable && c->has_order[old->in[i]->id] && (!leader || sc_is_dense(&leader->type)))
            leader = x;
    }
    return leader;
}

static sc_node *lay_out_view(sc_rewriting *self, const sc_node *old, sc_request *like) {
    int64_t strides[SCULL_MAX_RANK] = {0}, offset = 0;
    if (!old->op->view(old, &like->in[0]->type, strides, &offset)) {
        like->in[0] = densely(self, old->in[0]);
        if (sc_failed(self->to)) return like->in[0];
        old->op->view(old, &like->in[0]->type, strides, &offset);
    }
    sc_node *n = sc_add_request(self->to, like);
    if (!sc_failed(self->to)) memcpy(n->type.strides, strides, sizeof strides);
    return n;
}

static bool joins_channels_last(const sc_request *like) {
    for (int32_t i = 0; like->op == &sc_op_concat && i < SC_MAX_INPUTS && like->in[i]; i++) {
        const scull_operand *t = &like->in[i]->type;
        if (t->rank > 2 && t->shape[1] > 1 && t->strides[1] == 1 && !sc_is_dense(t)) return true;
    }
    return false;
}

static sc_node *lay_out_anchor(sc_rewriting *self, const sc_node *old, sc_request *like) {
    const sc_target *target = ((chooser *)self->user)->target;
    const scull_kernel_entry *entry = sc_find_kernel(target, old, old->type.dtype);
    if (!entry)
        return sc_refuse(self->to, SCULL_ERR_UNSUPPORTED,
                         "the device '%s' has no kernel for %s in %s; use the device 'cpu'",
                         target->device->name, old->op->name, scull_dtype_name(old->type.dtype));
    bool needs_dense = sc_needs_dense(target, entry, old, like->in);
    for (int32_t i = 0; needs_dense && i < old->input_count; i++)
        like->in[i] = densely(self, old->in[i]);
    sc_node *n = sc_add_request(self->to, like);
    bool wants_channels_last =
        entry->layout == SCULL_LAYOUT_CHANNELS_LAST &&
        !(target->traits & SCULL_CHANNELS_FIRST_IN_F32 && old->type.dtype == SCULL_F32);
    if ((wants_channels_last || joins_channels_last(like)) && n->type.rank > 2) {
        int32_t order[SCULL_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7};
        order[n->type.rank - 1] = 1;
        sc_lay_out(&n->type, order);
    }
    return n;
}

/* A node's strides are set here, between its making and its first use. */
static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    bool *has_order = ((chooser *)self->user)->has_order;
    if (old->op->kind == SC_VIEW) {
        sc_node *view = lay_out_view(self, old, like);
        has_order[old->id] = has_order[old->in[0]->id] && !repeats_elements(&view->type);
        return view;
    }
    has_order[old->id] = true;
    if (old->op->kind == SC_ANCHOR) return lay_out_anchor(self, old, like);
    sc_node *n = sc_add_request(self->to, like);
    if (old->op->kind == SC_VARIABLE || sc_failed(self->to)) return n;
    const sc_node *leader = leader_of(self, old);
    has_order[old->id] = leader != NULL;
    if (leader) {
        int32_t order[SCULL_MAX_RANK];
        sc_stride_order(&leader->type, order);
        sc_lay_out(&n->type, order);
    }
    return n;
}

static void add_store(scull_graph *g, const sc_node *variable, sc_node *value) {
    if (value->type.dtype != variable->type.dtype || !sc_same_shape(&value->type, &variable->type))
        sc_refuse(g, SCULL_ERR_SHAPE, "assign: %s cannot take %s; their types must be equal",
                  sc_describe(variable).chars, sc_describe(value).chars);
    /* The value may have to be set aside before any variable changes. A view cannot be. */
    if (value->op->kind == SC_VARIABLE || value->op->kind == SC_VIEW)
        value = sc_add(g, &sc_op_copy, {value});
    sc_node *store =
        sc_add(g, &sc_op_store, {value}, .attrs = variable->attrs, .name = variable->name);
    if (!sc_failed(g)) store->type = variable->type;
}

bool sc_choose_strides(scull_graph *to, const scull_graph *from, sc_node **values, int64_t count,
                       const sc_target *target) {
    chooser c = {target, sc_graph_alloc(to, from->nodes.count, sizeof(bool)),
                 sc_graph_alloc(to, from->nodes.count, sizeof(sc_node *))};
    sc_rewriting self = {.to = to, .from = from, .rule = rule, .user = &c};
    to->optimizes = to->merges = false; /* twins with other strides must stay apart */
    sc_mark_needed(&self, values, count);
    sc_rewrite_needed(&self, values, count);
    for (int64_t i = 0; i < count && !sc_failed(to); i += 2)
        if (values[i] != values[i + 1]) add_store(to, values[i], values[i + 1]);
    return true;
}
