/* revise.c: the order of the steps, the user's own decisions, and what an export has lost. */
#include "onnx/revise/revise.h"

#include "formats/quote.h"
#include "onnx/wire.h"

#define WHOLE_EXPORT                                                                               \
    "torch.onnx.export keeps %s with dynamo=False, training=TrainingMode.TRAINING and "            \
    "do_constant_folding=False"

static int64_t baked_batch(const scull_onnx *onnx) {
    int64_t batch = 0;
    for (int64_t i = 0; i < onnx->inputs.count; i++) {
        const scull_operand *t = &onnx->inputs.items[i]->type;
        if (t->rank < 1) continue;
        if (t->shape[0] < 1 || (batch && t->shape[0] != batch)) return 0;
        batch = t->shape[0];
    }
    return batch;
}

static void overrule(sc_revision *r, const char *patterns, sc_onnx_kind kind) {
    for (sc_entry pattern; !r->status && sc_next_entry(&patterns, ',', &pattern);) {
        bool has_matched = false;
        for (int64_t i = 0; i < r->onnx->values.count; i++) {
            sc_onnx_value *value = r->onnx->values.items[i];
            if (!sc_onnx_is_tensor(value) || !*value->name ||
                !sc_onnx_matches(pattern.chars, value))
                continue;
            has_matched = true;
            value->kind = kind;
            value->reason = "as asked";
        }
        if (!has_matched)
            r->status = sc_fail(r->onnx->host, SCULL_ERR_USAGE,
                                "%s: the pattern '%s' matches none of its float tensors; it must "
                                "match a whole name, as 'scull inspect' lists them",
                                r->onnx->path, sc_printable_of(pattern.chars).chars);
    }
}

/* An exporter that folds constants repeats a token or a table's row for each item, or each
 * position too. The copies are one weight. */
static void undo_repeats(sc_revision *r, sc_onnx_value *weight) {
    scull_operand whole = weight->type, part = whole;
    bool is_filled = sc_onnx_repeats(weight, 1);
    if (!r->onnx->baked_batch || whole.rank != 3 || (whole.shape[0] != r->onnx->baked_batch))
        return;
    for (int32_t i = 0; i < (is_filled ? 1 : 2); i++) {
        if (!sc_onnx_repeats(weight, sc_extent_product(&whole, i + 1, whole.rank))) break;
        part.shape[i] = 1;
    }
    if (sc_same_shape(&part, &whole)) return;
    int64_t count = r->onnx->nodes.count;
    sc_onnx_value *all = sc_onnx_make(r, "Expand", weight, sc_onnx_vector(r, 3, whole.shape));
    if (!all) return;
    for (int64_t n = 0; n < count; n++)
        for (int64_t i = 0; i < r->onnx->nodes.items[n]->input_count; i++)
            if (r->onnx->nodes.items[n]->in[i] == weight) r->onnx->nodes.items[n]->in[i] = all;
    weight->type = sc_dense(part.dtype, part.rank, part.shape);
    weight->stored_type = whole;
    weight->reason =
        sc_onnx_format(r, "%s, and was repeated to %s", weight->reason, sc_text_of(&whole).chars);
}

/* A file that Scull wrote says by its names which tensors are weights. */
static void follow_names(sc_revision *r) {
    for (int64_t i = 0; i < r->onnx->values.count; i++) {
        sc_onnx_value *value = r->onnx->values.items[i];
        bool is_weight = *value->name && *value->name != '/';
        if (!sc_onnx_is_tensor(value) || is_weight == (value->kind != SC_ONNX_CONSTANT)) continue;
        value->kind = is_weight ? SC_ONNX_PARAMETER : SC_ONNX_CONSTANT;
        value->reason = "as it was when Scull exported it";
    }
}

static void finish_weights(sc_revision *r) {
    for (int64_t i = 0, count = r->onnx->values.count; i < count && !r->status; i++) {
        sc_onnx_value *value = r->onnx->values.items[i];
        if (value->kind < SC_ONNX_PARAMETER) continue;
        if (value->place == SC_ONNX_OPERAND || value->place == SC_ONNX_JOINED)
            undo_repeats(r, value);
        if (value->original)
            value->reason = sc_onnx_format(r, "%s, split from '%s'", value->reason,
                                           sc_printable_of(value->original->name).chars);
    }
}

/* A tensor with a name from PyTorch is a parameter or a buffer, and its use may not tell which. */
static bool is_doubtful(const sc_revision *r, const sc_onnx_value *value) {
    if (!r->is_from_torch || value->kind != SC_ONNX_CONSTANT || !sc_onnx_is_tensor(value) ||
        (value->reason &&
         sc_index_in("a scalar|padding|a first state|ALiBi's biases", value->reason) < 0))
        return false;
    if (r->has_scopes) return value->marked_kind == SC_ONNX_PARAMETER;
    return !strchr("#0123456789", *value->name) && !sc_onnx_is_nameless(r, value);
}

static void note_doubts(sc_revision *r) {
    const sc_onnx_value *first = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < r->onnx->values.count; i++)
        if (is_doubtful(r, r->onnx->values.items[i]) && !count++) first = r->onnx->values.items[i];
    if (first)
        sc_onnx_note(
            r, sc_onnx_format(r,
                              "'%s'%s may be a weight, but is not trained; 'scull inspect' "
                              "says why, and --as-parameter overrules",
                              sc_printable_of(first->name).chars,
                              count > 1 ? sc_onnx_format(r, ", like %" PRId64 " more,", count - 1)
                                        : ""));
}

static void note_losses(sc_revision *r) {
    bool has_norm = false, has_dropout = false, has_biased_conv = false, is_folded = false;
    for (int64_t n = 0; n < r->onnx->nodes.count; n++) {
        const sc_onnx_node *node = r->onnx->nodes.items[n];
        has_norm |= strstr(node->op, "Normalization") != NULL;
        has_dropout |= sc_onnx_is(node, "Dropout");
        if (!sc_onnx_is(node, "Conv") || !sc_onnx_input_of(node, 1)) continue;
        has_biased_conv |= node->input_count > 2 || r->has_scopes;
        is_folded |= !strncmp(node->in[1]->name, "onnx::Conv", strlen("onnx::Conv"));
    }
    if (is_folded || (has_biased_conv && !has_norm))
        sc_onnx_note(r, sc_onnx_format(r,
                                       "%s folded into the convolutions, which then train without "
                                       "it and may need a lower rate; torch.onnx.export keeps it "
                                       "with optimize=False",
                                       is_folded ? "batch norm was" : "any batch norm was"));
    if (r->is_from_torch && !has_dropout)
        sc_onnx_note(r, sc_onnx_format(r, "it has no dropout%s; " WHOLE_EXPORT,
                                       r->has_scopes ? ", and the export may have dropped biases "
                                                       "that were zero"
                                                     : "",
                                       r->has_scopes ? "both" : "any"));
}

scull_status sc_onnx_revise(scull_context *context, scull_onnx *onnx,
                            const scull_onnx_options *options) {
    const char *producer = onnx->source->producer_name;
    sc_revision r = {context, onnx, *options,
                     .is_own = producer && !strcmp(producer, SC_ONNX_PRODUCER),
                     .is_from_torch = producer && !strcmp(producer, "pytorch")};
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        const sc_onnx_node *node = onnx->nodes.items[n];
        r.has_scopes |= *node->name != '/' && *sc_onnx_module_of(node).chars;
    }
    if (r.is_own) r.options.keep |= SCULL_ONNX_KEEP_MERGED | SCULL_ONNX_KEEP_COPIES;
    onnx->fuses = !(options->keep & SCULL_ONNX_KEEP_SPELLING);
    sc_onnx_feed_decoder(&r);
    onnx->baked_batch = baked_batch(onnx);
    SC_TRY(r.status ? r.status : sc_onnx_sort(onnx));
    sc_onnx_split_copies(&r);
    sc_onnx_choose_roles(&r);
    if (r.is_own) follow_names(&r);
    overrule(&r, options->constants, SC_ONNX_CONSTANT);
    overrule(&r, options->parameters, SC_ONNX_PARAMETER);
    sc_onnx_tie(&r);
    finish_weights(&r);
    note_losses(&r);
    note_doubts(&r);
    SC_TRY(r.status ? r.status : sc_onnx_sort(onnx));
    sc_onnx_free_batch(&r);
    sc_onnx_find_logits(&r);
    return r.status ? r.status : sc_onnx_sort(onnx);
}

const char *scull_onnx_note(const scull_onnx *onnx, int64_t index) {
    return onnx && index >= 0 && index < onnx->notes.count ? onnx->notes.items[index] : NULL;
}
