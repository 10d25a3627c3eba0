/* translate.c: the walk that applies each node's rule. It builds only what is asked for, so the
 * branch of an If that is not taken is never looked at. */
#include "onnx/translate.h"

#include "formats/quote.h"

#include <stdio.h>

const sc_onnx_op *sc_onnx_op_of(const sc_onnx_node *node) {
    static const sc_onnx_op *const families[] = {
        sc_onnx_plumbing,    sc_onnx_arithmetic, sc_onnx_indexing,  sc_onnx_reductions,
        sc_onnx_activations, sc_onnx_products,   sc_onnx_windows,   sc_onnx_resizing,
        sc_onnx_norms,       sc_onnx_attention,  sc_onnx_recurrent, sc_onnx_losses,
        sc_onnx_random};
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", node->domain, *node->domain ? ":" : "", node->op);
    for (int i = 0; i < SC_COUNT(families); i++)
        for (const sc_onnx_op *op = families[i]; op->name; op++)
            if (!strcmp(op->name, name)) return op;
    return NULL;
}

/* A small constant with equal elements becomes a fill, which costs a step nothing. */
static sc_node *folded(sc_onnx_call *c, sc_node *x) {
    enum { MOST_FOLDED = 64 };
    if (!x || x->op == &sc_op_fill || sc_elements(&x->type) > MOST_FOLDED) return x;
    const void *data = sc_onnx_constant(c, x);
    sc_node *fill = data ? sc_fill_if_uniform(c->translation->evaluator.g, &x->type, data) : NULL;
    return fill ? fill : x;
}

static void name_the_node(scull_graph *g, const scull_onnx *onnx, const sc_onnx_node *node) {
    char fault[SC_MESSAGE_SIZE];
    scull_status status = g->status;
    memcpy(fault, g->message, sizeof fault);
    g->status = SCULL_OK;
    sc_refuse(g, status, "%s: %s: %s", onnx->path, sc_onnx_describe(node).chars, fault);
}

static void gather_inputs(sc_onnx_call *c, int64_t count) {
    const sc_onnx_node *node = c->node;
    bool takes_sequence = sc_onnx_is(node, "SequenceAt|Identity");
    for (int64_t i = 0; i < count; i++) {
        const sc_onnx_result *input =
            node->in[i] ? &c->translation->results[node->in[i]->id] : NULL;
        c->in[i] = input ? input->node : NULL;
        sc_onnx_need(c, !input || input->node || (takes_sequence && !i),
                     "its input %" PRId64 " is a sequence, but must be a tensor", i);
    }
}

/* An output that the rule does not give is an error only when it is the one that is needed. */
static void apply_rule(sc_onnx_call *c, const sc_onnx_value *needed) {
    sc_onnx_translation *t = c->translation;
    scull_graph *g = t->evaluator.g;
    const sc_onnx_node *node = c->node;
    gather_inputs(c, node->input_count);
    if (sc_failed(g)) return;
    c->out[0] = sc_onnx_fused(c, c->op->rule(g, c));
    for (int64_t i = 0; i < node->output_count; i++) {
        sc_onnx_result *result = node->out[i] ? &t->results[node->out[i]->id] : NULL;
        if (!result || t->given[node->out[i]->id]) continue;
        result->node = folded(c, c->out[i]);
        result->is_done = result->node || result->items;
        sc_onnx_need(c, result->is_done || node->out[i] != needed, "it has no output %" PRId64, i);
    }
}

static const sc_onnx_value *first_missing(const sc_onnx_translation *t,
                                          sc_onnx_value *const *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (values[i] && !t->results[values[i]->id].is_done) return values[i];
    return NULL;
}

/* Gives the chosen branch's result if that must be built first. */
static const sc_onnx_value *choose_branch(sc_onnx_call *c, const sc_onnx_value *value) {
    const sc_onnx_node *node = c->node;
    sc_onnx_result *results = c->translation->results;
    int64_t place = 0;
    while (node->out[place] != value) place++;
    gather_inputs(c, 1);
    if (!sc_onnx_need(c, node->input_count == 1 + 2 * node->output_count, "it has no branches"))
        return NULL;
    bool is_taken = sc_onnx_element(c, 0, 0) != 0;
    const sc_onnx_value *chosen = node->in[1 + place + (is_taken ? 0 : node->output_count)];
    if (!sc_onnx_need(c, chosen, "its branch lacks a result")) return NULL;
    results[value->id] = results[chosen->id];
    return results[chosen->id].is_done ? NULL : chosen;
}

static const sc_onnx_value *choose_by_mode(sc_onnx_translation *t, const sc_onnx_value *value) {
    const sc_onnx_value *chosen = value->producer->in[t->training];
    t->results[value->id] = t->results[chosen->id];
    return t->results[chosen->id].is_done ? NULL : chosen;
}

static void refuse_doubt(const sc_onnx_translation *t, const sc_onnx_value *weight) {
    const sc_node *given = t->given[weight->id];
    if (!t->training || t->onnx->ignores_doubts || weight->kind != SC_ONNX_PARAMETER ||
        given->op->kind != SC_VARIABLE ||
        !t->declarations[sc_slot_of(given) - SC_CONTROL_SLOTS].has_gradient)
        return;
    sc_refuse(t->evaluator.g, SCULL_ERR_DATA,
              "%s: '%s' might not train as in PyTorch: %s. " SC_EXACT_ROUTE " writes a file that "
              "does. Or name it in --as-parameter to train it as it stands, or in --freeze",
              t->onnx->path,
              sc_printable_of(weight->module_name ? weight->module_name : weight->name).chars,
              weight->doubt);
}

/* Builds the value, or gives one that must come first. */
static const sc_onnx_value *advance(sc_onnx_translation *t, const sc_onnx_value *value) {
    scull_graph *g = t->evaluator.g;
    const sc_onnx_node *node = value->producer;
    if (t->given[value->id]) {
        if (value->doubt) refuse_doubt(t, value);
        t->results[value->id] =
            (sc_onnx_result){t->counterpart(t, t->given[value->id]), .is_done = true};
        return NULL;
    }
    if (node->follows_mode) return choose_by_mode(t, value);
    bool is_if = !strcmp(node->op, "If");
    const sc_onnx_value *missing = first_missing(t, node->in, is_if ? 1 : node->input_count);
    if (missing) return missing;
    sc_onnx_call call = {t, node, sc_onnx_op_of(node), NULL, NULL};
    call.in = sc_graph_alloc(g, sc_max(node->input_count, SC_MAX_INPUTS), sizeof(sc_node *));
    call.out = sc_graph_alloc(g, sc_max(node->output_count, SC_MAX_INPUTS), sizeof(sc_node *));
    if (sc_failed(g)) return NULL;
    if (is_if)
        missing = choose_branch(&call, value);
    else
        apply_rule(&call, value);
    if (sc_failed(g)) name_the_node(g, t->onnx, node);
    return missing;
}

sc_node *sc_onnx_translate(sc_onnx_translation *t, const sc_onnx_value *value) {
    scull_graph *g = t->evaluator.g;
    if (!t->results) {
        t->stack = sc_graph_alloc(g, t->onnx->values.count, sizeof(sc_onnx_value *));
        t->results = sc_graph_alloc(g, t->onnx->values.count, sizeof *t->results);
    }
    if (sc_failed(g)) return sc_checked(g, "onnx", NULL);
    t->stack[0] = value;
    for (int64_t depth = !t->results[value->id].is_done; depth && !sc_failed(g);) {
        const sc_onnx_value *first = advance(t, t->stack[depth - 1]);
        if (first)
            t->stack[depth++] = first;
        else
            depth--;
    }
    if (!sc_failed(g) && t->results[value->id].node) return t->results[value->id].node;
    return sc_refuse(g, SCULL_ERR_UNSUPPORTED,
                     "%s: '%s' is a sequence, but only tensors can be results", t->onnx->path,
                     sc_printable_of(value->name).chars);
}
