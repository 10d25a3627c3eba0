/* notes.c: what the user is told that an export has lost, or has left open. */
#include "formats/quote.h"
#include "onnx/revise/revise.h"

/* A tensor with a name from PyTorch is a parameter or a buffer, and its use may not tell which. */
static bool may_be_weight(const sc_revision *r, const sc_onnx_value *value) {
    if (!r->is_from_torch || value->kind != SC_ONNX_CONSTANT || !sc_onnx_is_tensor(value) ||
        value->is_surely_constant || value->is_overruled)
        return false;
    if (r->has_scopes) return value->marked_kind == SC_ONNX_PARAMETER;
    return !strchr("#0123456789", *value->name) && !sc_onnx_is_nameless(r, value);
}

static void note_untrained(sc_revision *r) {
    const sc_onnx_value *first = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < r->onnx->values.count; i++)
        if (may_be_weight(r, r->onnx->values.items[i]) && !count++)
            first = r->onnx->values.items[i];
    if (first)
        sc_onnx_note(
            r, sc_onnx_format(r,
                              "'%s'%s may be a weight, but is not trained; 'scull inspect' "
                              "says why, and --as-parameter overrules",
                              sc_printable_of(first->name).chars,
                              count > 1 ? sc_onnx_format(r, ", like %" PRId64 " more,", count - 1)
                                        : ""));
}

/* The newer exporter leaves the norm's call on the layer, and the older a made-up name. */
static bool has_folded_norm(const sc_revision *r, const sc_onnx_node *layer) {
    const sc_onnx_value *weight = sc_onnx_input_of(layer, 1);
    if (sc_onnx_holds_norm(layer)) return true;
    return weight && sc_onnx_is(layer, "Conv|ConvTranspose") &&
           (sc_onnx_starts_with(weight->name, "onnx::Conv") ||
            sc_onnx_has_folded(r, "", SC_ONNX_CONSTANT, "running_var"));
}

static void note_batch_norm(sc_revision *r) {
    bool has_norm = false, has_biased_conv = false, is_folded = false;
    for (int64_t n = 0; n < r->onnx->nodes.count; n++) {
        const sc_onnx_node *node = r->onnx->nodes.items[n];
        has_norm |= sc_onnx_is(node, SC_ONNX_NORMS "|" SC_ONNX_SKIP_NORMS);
        has_biased_conv |= sc_onnx_is(node, "Conv") && (node->input_count > 2 || r->has_scopes);
        if (!is_folded && sc_onnx_is(node, "Conv|ConvTranspose|Gemm|MatMul"))
            is_folded = has_folded_norm(r, node);
    }
    if (is_folded || (has_biased_conv && !has_norm && !r->has_signature))
        sc_onnx_note(r,
                     sc_onnx_format(r,
                                    "%s folded into the layers before it, which then train "
                                    "without it and may need a lower learning rate; " SC_EXACT_ROUTE
                                    " keeps it",
                                    is_folded ? "batch norm was" : "any batch norm was"));
}

static void note_losses(sc_revision *r) {
    bool has_dropout = false;
    for (int64_t n = 0; n < r->onnx->nodes.count; n++)
        has_dropout |= sc_onnx_is(r->onnx->nodes.items[n], "Dropout");
    if (r->is_from_torch)
        sc_onnx_note(r,
                     sc_onnx_format(r,
                                    "torch.onnx.export %sdoes not say what is frozen, and may "
                                    "have lost %s; " SC_EXACT_ROUTE " keeps them all",
                                    has_dropout ? "" : "has left no dropout, ",
                                    r->has_scopes ? "a detach, or small weights"
                                                  : "each detach, and which tensors are buffers"));
}

void sc_onnx_add_notes(sc_revision *r) {
    note_batch_norm(r);
    note_losses(r);
    note_untrained(r);
}
