/* sharing.c: an export stores equal weights once. This splits them again. */
#include "formats/quote.h"
#include "onnx/revise/revise.h"

#include <stdio.h>

enum { MOST_MERGED = 1024 }; /* elements */

static void take_elements(sc_onnx_value *copy, const sc_onnx_value *tensor) {
    copy->kind = SC_ONNX_CONSTANT;
    copy->producer = NULL;
    copy->type = tensor->type;
    copy->data = tensor->data;
    copy->original = tensor;
}

void sc_onnx_split_copies(sc_revision *r) {
    if (!r->is_from_torch || r->has_scopes || r->options.keep & SCULL_ONNX_KEEP_MERGED) return;
    int64_t kept = 0;
    for (int64_t n = 0; n < r->onnx->nodes.count; n++) {
        sc_onnx_node *node = r->onnx->nodes.items[n];
        if (sc_onnx_is(node, "Identity") && node->input_count == 1 && sc_onnx_is_outermost(node) &&
            sc_onnx_is_tensor(node->in[0]) && node->output_count == 1)
            take_elements(node->out[0], node->in[0]);
        else
            r->onnx->nodes.items[kept++] = node;
    }
    r->onnx->nodes.count = kept;
}

/* What PyTorch would call the weight in that place; empty if the node does not tell. */
static sc_entry name_for(const sc_onnx_use *use) {
    sc_entry module = sc_onnx_module_of(use->node), name = {""};
    const char *part = "weight";
    if (use->origin && *use->origin->name) {
        snprintf(name.chars, sizeof name.chars, "%s", use->origin->name);
        return name;
    }
    if (sc_onnx_is(use->node, "Add") || use->input == 2) part = "bias";
    if (use->kind == SC_ONNX_STATISTIC) part = use->input == 3 ? "running_mean" : "running_var";
    if (sc_onnx_is(use->node, "LSTM|GRU") && use->input)
        part = use->input == 1 ? "weight_ih" : use->input == 2 ? "weight_hh" : "bias";
    if (*module.chars && use->kind != SC_ONNX_CONSTANT && sc_is_utf8(module.chars))
        snprintf(name.chars, sizeof name.chars, "%.480s.%s", module.chars, part);
    return name;
}

static bool has_modules_within(const scull_onnx *onnx, const sc_onnx_node *node) {
    sc_entry own = sc_onnx_module_of(node);
    size_t length = strlen(own.chars);
    for (int64_t n = 0; n < onnx->nodes.count; n++) {
        sc_entry other = sc_onnx_module_of(onnx->nodes.items[n]);
        if (!strncmp(other.chars, own.chars, length) && other.chars[length] == '.') return true;
    }
    return false;
}

static bool is_vector(const scull_operand *t) {
    int long_axes = 0;
    for (int32_t i = 0; i < t->rank; i++) long_axes += t->shape[i] > 1;
    return long_axes <= 1;
}

/* Whether the use may be of another weight than the owner's, or of none. PyTorch's older exporter
 * marks each merge with an Identity; the newer merges any small equal tensors. */
static bool is_apart(const sc_revision *r, const sc_onnx_value *tensor, const sc_onnx_use *use,
                     const sc_onnx_use *owner) {
    bool is_filled = sc_onnx_repeats(tensor, 1);
    if (!sc_onnx_is_outermost(use->node)) return false;
    if (use->origin && owner->origin &&
        (use->kind != tensor->kind || !(r->options.keep & SCULL_ONNX_KEEP_MERGED)))
        return use->origin != owner->origin;
    if (!use->is_direct) return false;
    if (use->kind != tensor->kind) return is_filled;
    if (r->options.keep & SCULL_ONNX_KEEP_MERGED)
        return use->kind == SC_ONNX_STATISTIC && !r->is_own;
    if (!r->has_scopes) return is_vector(&tensor->type) && is_filled && !r->is_from_torch;
    if (is_filled && is_vector(&tensor->type)) return true;
    if (sc_onnx_has_every_parameter(r)) return false;
    /* Other weights are equal because a module was cloned, so they are used alike in two. */
    if (!strcmp(sc_onnx_module_of(use->node).chars, sc_onnx_module_of(owner->node).chars))
        return false;
    return is_vector(&tensor->type) ||
           (sc_elements(&tensor->type) <= MOST_MERGED && !sc_onnx_is(use->node, "Gather") &&
            !strcmp(use->node->op, owner->node->op));
}

static sc_onnx_value *new_copy(sc_revision *r, const sc_onnx_value *tensor, const char *wanted) {
    const char *name = sc_onnx_format(r, "%s", wanted);
    for (int64_t i = r->onnx->values.count; !r->status && (!*name || sc_onnx_find(r->onnx, name));)
        name = sc_onnx_format(r, "%s_%" PRId64,
                              *wanted ? wanted : sc_printable_of(tensor->name).chars, i++);
    sc_onnx_value *copy = NULL;
    if (r->status || (r->status = sc_onnx_add_value(r->onnx, name, &copy))) return NULL;
    take_elements(copy, tensor);
    return copy;
}

static void take_role(sc_onnx_value *tensor, const sc_onnx_use *use) {
    tensor->kind = use->kind, tensor->place = use->place;
    tensor->reason = use->reason;
    tensor->is_surely_constant = use->objection == SC_FIRM_OBJECTION;
    tensor->layer = use->node, tensor->origin = use->origin;
}

static void split_off(sc_revision *r, sc_onnx_value *tensor, const sc_onnx_use *use) {
    sc_entry name = name_for(use);
    sc_onnx_value *copy = *name.chars ? sc_onnx_find(r->onnx, name.chars) : NULL;
    /* A module that is called twice has one weight. One with others in it may have several. */
    bool is_same = copy && (copy == tensor || copy->original == tensor) &&
                   (use->origin && copy->origin ? use->origin == copy->origin
                                                : !(sc_onnx_is(use->node, "Add|Mul") &&
                                                    has_modules_within(r->onnx, use->node)));
    if (!is_same && !(copy = new_copy(r, tensor, name.chars))) return;
    if (copy == tensor) return;
    take_role(copy, use);
    use->node->in[use->input] = copy;
    sc_onnx_rewiring rewiring = {use->node->out[0]->name, use->input, copy};
    if (!SC_ONNX_APPEND(r->onnx, r->onnx->rewirings, rewiring)) r->status = SCULL_ERR_MEMORY;
}

/* The use that keeps the tensor: the one that it is named after, else the first as a weight. */
static const sc_onnx_use *owner_among(const sc_onnx_value *tensor, const sc_onnx_use *uses,
                                      int64_t count) {
    const sc_onnx_use *owner = uses;
    for (const sc_onnx_use *use = uses; use < uses + count; use++) {
        if (use->kind != SC_ONNX_CONSTANT && !strcmp(name_for(use).chars, tensor->name)) return use;
        if (owner->kind == SC_ONNX_CONSTANT && (use->kind != owner->kind || !owner->objection))
            owner = use;
    }
    return owner;
}

void sc_onnx_resolve_role(sc_revision *r, sc_onnx_value *tensor, const sc_onnx_use *uses,
                          int64_t count) {
    const sc_onnx_use *owner = owner_among(tensor, uses, count);
    take_role(tensor, owner);
    if (tensor->kind == SC_ONNX_CONSTANT) return;
    sc_entry name = name_for(owner);
    if (*name.chars && strcmp(name.chars, tensor->name) != 0 &&
        (sc_onnx_is_nameless(r, tensor) || !strchr(tensor->name, '.'))) {
        tensor->module_name = sc_onnx_format(r, "%s", name.chars);
        if (!r->status && !sc_onnx_find(r->onnx, name.chars))
            r->status = sc_onnx_add_alias(r->onnx, tensor->module_name, tensor);
    }
    int64_t sharers = 0;
    for (const sc_onnx_use *use = uses; use < uses + count; use++) {
        if (use != owner && is_apart(r, tensor, use, owner)) split_off(r, tensor, use);
        sharers += use->is_direct && use->node->in[use->input] == tensor;
    }
    if (sharers > 1)
        tensor->reason =
            sc_onnx_format(r, "%s, shared by %" PRId64 " nodes", owner->reason, sharers);
}
