/* revise.c: the order of the steps, and the user's own decisions. */
#include "onnx/revise/revise.h"

#include "formats/quote.h"
#include "onnx/wire.h"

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
            value->is_overruled = true, value->is_frozen = false, value->doubt = NULL;
        }
        if (!has_matched)
            r->status = sc_fail(r->onnx->host, SCULL_ERR_USAGE,
                                "%s: the pattern '%s' matches none of its float tensors; it must "
                                "match a whole name, as 'scull inspect' lists them",
                                r->onnx->path, sc_printable_of(pattern.chars).chars);
    }
}

/* An exporter that folds constants repeats a token or a table's row for each sample, or each
 * position too. The copies are one weight. */
static void undo_repeats(sc_revision *r, sc_onnx_value *weight) {
    scull_operand whole = weight->type, part = whole;
    bool is_filled = sc_onnx_repeats(weight, 1);
    if (!r->onnx->baked_batch || whole.rank != 3 || (whole.shape[0] != r->onnx->baked_batch))
        return;
    for (int32_t i = 0; i < (is_filled ? 1 : 2); i++) {
        if (!sc_onnx_repeats(weight, sc_dim_product(&whole, i + 1, whole.rank))) break;
        part.shape[i] = 1;
    }
    if (sc_same_shape(&part, &whole)) return;
    int64_t count = r->onnx->nodes.count;
    sc_onnx_value *all = sc_onnx_make(r, "Expand", weight, sc_onnx_vector(r, 3, whole.shape));
    sc_onnx_replace_uses(r, count, weight, all);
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

/* For a file that does not say which tensors are weights. */
static void find_weights(sc_revision *r) {
    for (int64_t i = 0; i < r->onnx->values.count && !r->only_guesses; i++)
        if (r->onnx->values.items[i]->is_attribute)
            r->onnx->values.items[i]->marked_kind = SC_ONNX_CONSTANT;
    if (!r->only_guesses) sc_onnx_read_calls(r);
    sc_onnx_split_copies(r);
    sc_onnx_choose_roles(r);
    if (r->is_own) follow_names(r);
}

static void sort(sc_revision *r) {
    if (!r->status) r->status = sc_onnx_sort(r->onnx);
}

static void take_steps(sc_revision *r) {
    sc_onnx_feed_decoder(r);
    r->onnx->baked_batch = baked_batch(r->onnx);
    sort(r);
    (r->is_marked ? sc_onnx_follow_marks : find_weights)(r);
    overrule(r, r->options.constants, SC_ONNX_CONSTANT);
    overrule(r, r->options.parameters, SC_ONNX_PARAMETER);
    if (!r->is_marked) {
        sc_onnx_tie(r);
        sc_onnx_add_notes(r);
    }
    sort(r);
    if (!r->only_guesses) sc_onnx_stop_gradients(r);
    if (!r->is_marked) {
        sc_onnx_find_folded_buffers(r);
        finish_weights(r);
    }
    sort(r);
    if (!r->status) sc_onnx_free_batch(r);
    if (!r->status) sc_onnx_find_logits(r);
    sort(r);
}

scull_status sc_onnx_revise(scull_context *context, scull_onnx *onnx,
                            const scull_onnx_options *options) {
    const char *producer = onnx->source->producer_name;
    sc_revision r = {context,
                     onnx,
                     *options,
                     .is_own = producer && !strcmp(producer, SC_ONNX_PRODUCER),
                     .is_from_torch = producer && !strcmp(producer, "pytorch"),
                     .is_marked = sc_onnx_metadata(onnx, SC_ROLES_KEY),
                     .placeholders.region.host = onnx->host};
    r.only_guesses = options->keep & SCULL_ONNX_KEEP_GUESSES && !r.is_marked;
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        const sc_onnx_node *node = onnx->nodes.items[n];
        r.has_scopes |= *node->name != '/' && *sc_onnx_module_of(node).chars;
    }
    if (r.is_own) r.options.keep |= SCULL_ONNX_KEEP_MERGED | SCULL_ONNX_KEEP_COPIES;
    onnx->fuses = !(options->keep & SCULL_ONNX_KEEP_SPELLING);
    take_steps(&r);
    sc_names_free(&r.placeholders);
    sc_free(onnx->host, r.module_tensors.items);
    return r.status;
}

const char *scull_onnx_note(const scull_onnx *onnx, int64_t index) {
    return onnx && index >= 0 && index < onnx->notes.count ? onnx->notes.items[index] : NULL;
}
