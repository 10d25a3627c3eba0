/* passes.c: the order of the passes. */
#include "passes/passes.h"

scull_graph *sc_bound_graph(scull_context *context, const sc_target *target) {
    scull_graph *g = scull_graph_new(context);
    if (!g) return NULL;
    g->optimizes = g->merges = !(target->flags & SCULL_NO_OPTIMIZATION);
    g->expands_macros = true;
    g->reduces_rows = target->traits & SCULL_REDUCES_ROWS;
    for (const scull_kernel_entry *const *row = target->device->kernels; *row; row++)
        if (!strcmp((*row)->op, sc_op_dropout.name)) g->keeps_dropouts = true;
    return g;
}

/* An empty graph that carries on from `from`, its error included. */
static scull_graph *successor(const scull_graph *from, const sc_target *target) {
    scull_graph *to = from ? sc_bound_graph(from->context, target) : NULL;
    if (!to) return NULL;
    to->samples = from->samples;
    if (from->status) sc_refuse(to, from->status, "%s", from->message);
    return to;
}

/* Runs a pass, and frees the graph that it does not give. */
static scull_graph *after(sc_pass *pass, scull_graph *from, sc_node **values, int64_t count,
                          const sc_target *target) {
    if (sc_failed(from)) return from;
    scull_graph *to = successor(from, target);
    bool has_changed = !to || pass(to, from, values, count, target);
    scull_graph_free(has_changed ? from : to);
    return has_changed ? to : from;
}

static bool has_lstm(const sc_binding *binding) {
    const sc_target *target = binding->target;
    return binding->precision != SCULL_F64 && !sc_is_half(binding->precision) &&
           !(target->flags & (SCULL_NO_OPTIMIZATION | SCULL_PRIMITIVES_ONLY)) &&
           sc_has_own_kernel(target, "lstm", SCULL_F32) &&
           sc_has_own_kernel(target, "lstm_gradient", SCULL_F32);
}

scull_graph *sc_prepare(const scull_graph *from, sc_node **values, int64_t count,
                        const sc_binding *binding) {
    /* Nothing is simplified yet: a constant folded in f32 would be too coarse for f64. */
    scull_graph *bound = scull_graph_new(from->context);
    if (bound) bound->merges = !(binding->target->flags & SCULL_NO_OPTIMIZATION);
    if (bound) bound->expands_composites = true;
    if (bound) bound->has_lstm = has_lstm(binding);
    if (bound) bound->is_training = binding->training;
    if (bound) sc_bind(bound, from, values, count, binding);
    bound = sc_adapt(bound, values, count, binding);
    bound = sc_chunk_head(bound, values, count, binding);

    scull_graph *typed = successor(bound, binding->target);
    if (!sc_failed(typed)) sc_choose_precisions(typed, bound, values, count, binding);
    scull_graph_free(bound);
    return after(sc_trim, typed, values, count, binding->target);
}

scull_graph *sc_finish(scull_graph *from, const sc_target *target) {
    if (sc_failed(from)) return from;
    const scull_host *host = from->host;
    int64_t count = 2 * from->assignments.count;
    sc_node **values = sc_alloc(host, (size_t)count, sizeof(sc_node *));
    if (!values) sc_adopt(from, SCULL_ERR_MEMORY);
    for (int64_t i = 0; values && i < count; i += 2) {
        values[i] = from->assignments.items[i / 2].variable;
        values[i + 1] = from->assignments.items[i / 2].value;
    }
    scull_graph *g = after(sc_trim, from, values, count, target);
    g = after(sc_dequantize_at_use, g, values, count, target);
    g = after(sc_widen_at_use, g, values, count, target);
    g = after(sc_recompute, g, values, count, target);
    g = after(sc_lower, g, values, count, target);
    g = after(sc_rematerialize, g, values, count, target);
    g = after(sc_choose_strides, g, values, count, target);
    sc_free(host, values);
    return g;
}
