/* gradients.c: where the source framework lets no gradient through: at a detach, and into an
 * embedding's padding row. */
#include "base/number.h"
#include "formats/quote.h"
#include "onnx/revise/revise.h"

#include <stdlib.h>

static void detach_input(sc_revision *r, sc_onnx_node *node, int64_t input) {
    sc_onnx_value *detached = sc_onnx_make(r, "Identity", node->in[input], NULL);
    if (!detached) return;
    detached->producer->detaches = true;
    detached->producer->branch = node->branch;
    node->in[input] = detached;
}

/* ---- Padding rows ---- */

/* The one row that is all zeros, as a padding row starts; else -1. */
static int64_t lone_zero_row(const sc_onnx_value *table) {
    int64_t width = table->type.shape[1], found = -1;
    for (int64_t row = 0; row < table->type.shape[0]; row++) {
        int64_t zeros = 0;
        while (zeros < width && sc_onnx_at(table, row * width + zeros) == 0) zeros++;
        if (zeros == width && found >= 0) return -1;
        if (zeros == width) found = row;
    }
    return found;
}

/* The older exporter leaves no word of it. */
static int64_t guess_padding_row(sc_revision *r, const sc_onnx_node *node) {
    sc_onnx_value *table = sc_onnx_input_of(node, 0);
    if (!sc_onnx_is_from_older_torch(r) || !table || table->kind != SC_ONNX_PARAMETER ||
        table->is_overruled || table->type.rank != 2 || table->type.shape[0] < 2)
        return -1;
    int64_t row = lone_zero_row(table);
    if (row < 0 || table->has_guessed_padding) return row;
    table->has_guessed_padding = true;
    table->reason = sc_onnx_format(r, "%s, whose row %" PRId64 " of zeros is taken for padding",
                                   table->reason, row);
    return row;
}

static int64_t padding_row_of(sc_revision *r, const sc_onnx_node *node) {
    const char *marked = sc_onnx_node_metadata(node, "scull.padding_row");
    const char *at = sc_onnx_arguments_to(node, "embedding."); /* "%weight, %ids, 0)" */
    int64_t row;
    if (marked) return sc_parse_integer(marked, &row) ? row : -1;
    if (!at) return guess_padding_row(r, node);
    for (int i = 0; i < 2; i++) {
        at += strcspn(at, ",)");
        if (*at++ != ',') return -1;
    }
    return strtoll(at, NULL, 10);
}

static void mark_node(sc_revision *r, sc_onnx_node *node) {
    if (sc_onnx_is(node, "Identity"))
        node->detaches =
            sc_onnx_node_metadata(node, "scull.detach") || sc_onnx_arguments_to(node, "detach.");
    if (!sc_onnx_is(node, "Gather")) return;
    node->padding_row = padding_row_of(r, node);
    node->has_padding_row = node->padding_row >= 0;
}

/* ---- Straight-through estimators, of whose detach the older exporter leaves no word ---- */

/* Whether x comes, within that many steps and not by way of h, from an op with no gradient. */
static bool is_quantized(const sc_onnx_value *x, const sc_onnx_value *h, int steps) {
    const sc_onnx_node *node = x && x != h && steps ? x->producer : NULL;
    if (sc_onnx_is(node, "Round|Floor|Ceil|Sign|ArgMax|ArgMin|Less|LessOrEqual|Greater|"
                         "GreaterOrEqual|Bernoulli"))
        return true;
    return node && (is_quantized(sc_onnx_input_of(node, 0), h, steps - 1) ||
                    (sc_onnx_is(node, "Add|Sub|Mul|MatMul|Gather|ScatterElements") &&
                     is_quantized(sc_onnx_input_of(node, 1), h, steps - 1)));
}

/* h + (q - h) is just q, unless the difference was detached. */
static bool restore_estimator(sc_revision *r, sc_onnx_node *node) {
    enum { MOST_STEPS = 8 };
    for (int i = 0; i < 2 && sc_onnx_is(node, "Add") && node->input_count == 2; i++) {
        const sc_onnx_value *h = node->in[!i];
        const sc_onnx_node *difference = node->in[i] ? node->in[i]->producer : NULL;
        if (sc_onnx_is(difference, "Sub") && sc_onnx_input_of(difference, 1) == h &&
            is_quantized(sc_onnx_input_of(difference, 0), h, MOST_STEPS))
            return detach_input(r, node, i), true;
    }
    return false;
}

/* ---- Which weights the gradient reaches ---- */

typedef struct reach {
    bool is_read;      /* in training */
    bool has_gradient; /* or may have */
    const char *doubt; /* about a way that the gradient takes to it, or NULL */
} reach;

/* The exporter makes a graph of its own for such a block, and then keeps only this trace of it. */
static bool was_in_block(const sc_onnx_node *node) {
    const char *trace = sc_onnx_node_metadata(node, "pkg.torch.onnx.stack_trace");
    return trace && !node->branch && sc_onnx_starts_with(trace, "File \"<eval_with_key>") &&
           strstr(trace, " = torch.ops.");
}

static const char *doubt_about(const sc_onnx_node *node, int64_t input) {
    if (was_in_block(node))
        return "its gradient would cross a block of torch.no_grad or of autocast, and the export "
               "does not say which";
    if (sc_onnx_origin_of(node, input).may_be_detached)
        return "the export has lost which way to it is detached";
    return NULL;
}

static void reach_inputs(reach *all, const sc_onnx_node *node) {
    reach result = {0};
    for (int64_t i = 0; i < node->output_count; i++) {
        const reach *out = node->out[i] ? &all[node->out[i]->id] : &result;
        result.is_read |= out->is_read, result.has_gradient |= out->has_gradient;
        if (out->doubt) result.doubt = out->doubt;
    }
    bool stops = node->detaches ||
                 sc_onnx_is(node, "ArgMax|ArgMin|Equal|Less|LessOrEqual|Greater|GreaterOrEqual");
    for (int64_t i = node->follows_mode; i < node->input_count && result.is_read; i++) {
        if (!node->in[i]) continue;
        reach *own = &all[node->in[i]->id];
        own->is_read = true;
        if (!result.has_gradient || stops || !sc_onnx_reads(node, i) ||
            sc_onnx_origin_of(node, i).is_detached)
            continue;
        own->has_gradient = true;
        if (!own->doubt) own->doubt = result.doubt ? result.doubt : doubt_about(node, i);
    }
}

/* PyTorch's optimizers pass over a weight that has no gradient, so it does not decay either. */
static void freeze_unreached(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    reach *all = sc_onnx_kept(r, onnx->values.count, sizeof *all);
    if (!all) return;
    for (int64_t i = 0; i < onnx->values.count; i++)
        if (onnx->values.items[i]->next) all[onnx->values.items[i]->next->id].is_read = true;
    for (int64_t i = 0; i < onnx->outputs.count; i++)
        all[onnx->outputs.items[i]->id] = (reach){true, true, NULL};
    for (int64_t n = onnx->nodes.count - 1; n >= 0; n--) reach_inputs(all, onnx->nodes.items[n]);
    for (int64_t i = 0; i < onnx->values.count; i++) {
        sc_onnx_value *value = onnx->values.items[i];
        value->is_for_evaluation = !all[i].is_read && r->is_marked;
        if (value->kind != SC_ONNX_PARAMETER || value->is_frozen || value->is_overruled) continue;
        if (all[i].doubt) value->doubt = all[i].doubt;
        if (!all[i].is_read || all[i].has_gradient) continue;
        value->is_frozen = true;
        value->reason = sc_onnx_format(r, "%s, but no gradient reaches it", value->reason);
    }
}

static void restore_detaches(sc_revision *r, sc_onnx_node *node) {
    for (int64_t i = 0; i < node->input_count && !node->first_branch; i++)
        if (sc_onnx_origin_of(node, i).is_detached) detach_input(r, node, i);
}

void sc_onnx_stop_gradients(sc_revision *r) {
    scull_onnx *onnx = r->onnx;
    int64_t count = onnx->nodes.count;
    for (int64_t n = 0; n < count && !r->status; n++) mark_node(r, onnx->nodes.items[n]);
    if (r->is_marked || r->has_scopes) freeze_unreached(r);
    for (int64_t n = 0; n < count; n++) restore_detaches(r, onnx->nodes.items[n]);
    bool has_estimator = false;
    for (int64_t n = 0; n < count && sc_onnx_is_from_older_torch(r); n++)
        has_estimator |= restore_estimator(r, onnx->nodes.items[n]);
    if (has_estimator)
        sc_onnx_note(r, "h + (q - h), where q is quantized, is taken for a straight-through "
                        "estimator, and its difference is detached");
}
