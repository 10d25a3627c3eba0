/* adapt.c: adds each adapter's two thin products to the matmuls or convolutions that use its
 * weight. The sum of the weight and the adapter is never formed, so neither is a gradient of the
 * weight's size. */
#include "passes/passes.h"

static sc_node *factor(scull_graph *g, const sc_declaration *d, const sc_node *product) {
    sc_node *x = sc_variable(g, sc_slot_of(d->variable), &d->variable->type, d->variable->name);
    return scull_cast(g, x, product->type.dtype);
}

/* y: the convolution `like`, of the weight that d declares. */
static sc_node *adapted_conv(scull_graph *g, const sc_binding *binding, const sc_declaration *d,
                             sc_request like, sc_node *y) {
    like.in[1] = factor(g, &binding->declarations[d->adapter], y);
    like.type = NULL;
    sc_node *thin = sc_add_request(g, &like);
    if (d->adapter_scale != 1) thin = sc_times(g, thin, d->adapter_scale);
    sc_node *up = factor(g, &binding->declarations[d->adapter + 1], y);
    return scull_add(g, y, scull_conv(g, thin, up, &(scull_window){.size = sizeof(scull_window)}));
}

static sc_node *rule(sc_rewriting *self, const sc_node *old, sc_request *like) {
    scull_graph *g = self->to;
    const sc_binding *binding = self->user;
    sc_node *y = sc_add_request(g, like);
    int64_t kernel = sc_kernel_behind(old);
    if (kernel >= 0 && kernel < binding->declaration_count && binding->declarations[kernel].adapter)
        return adapted_conv(g, binding, &binding->declarations[kernel], *like, y);
    for (int32_t side = 0; side < 2 && old->op == &sc_op_matmul; side++) {
        bool is_flipped;
        int64_t index = sc_matrix_behind(old->in[side], &is_flipped);
        if (index < 0 || index >= binding->declaration_count) continue;
        const sc_declaration *d = &binding->declarations[index];
        if (!d->adapter) continue;
        /* The operand gains left times right: B A where it is [out, in], else their transpose. */
        sc_node *a = factor(g, &binding->declarations[d->adapter], y);
        sc_node *b = factor(g, &binding->declarations[d->adapter + 1], y);
        bool is_out_in = (d->matrix_uses == SC_OUT_IN) != is_flipped;
        sc_node *left = is_out_in ? b : sc_flipped(g, a), *right = is_out_in ? a : sc_flipped(g, b);
        sc_node *x = like->in[!side];
        if (side && (sc_is_padded_matmul(old) || binding->target->traits & SCULL_BOUND_BY_MEMORY))
            return sc_adapted_matmul(g, x, like->in[1], left, right, d->adapter_scale);
        sc_node *thin = side ? scull_matmul(g, x, left) : scull_matmul(g, right, x);
        if (d->adapter_scale != 1) thin = sc_times(g, thin, d->adapter_scale);
        y = scull_add(g, y, side ? scull_matmul(g, thin, right) : scull_matmul(g, left, thin));
    }
    return y;
}

scull_graph *sc_adapt(scull_graph *from, sc_node **values, int64_t count,
                      const sc_binding *binding) {
    bool has_adapters = false;
    for (int64_t i = 0; binding->declarations && i < binding->declaration_count; i++)
        has_adapters |= binding->declarations[i].adapter != 0;
    if (!has_adapters || sc_failed(from)) return from;
    sc_rewriting self = {scull_graph_new(from->context), from, rule, .user = (void *)binding};
    if (self.to) {
        self.to->samples = from->samples;
        sc_mark_needed(&self, values, count);
        sc_rewrite_needed(&self, values, count);
    }
    scull_graph_free(from);
    return self.to;
}
