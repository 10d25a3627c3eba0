/* buffers.c: a buffer is used as a weight is, but is not trained. This tells them apart where
 * PyTorch's exporter has not marked them. */
#include "onnx/revise/revise.h"

#include "base/list.h"

#include <stdio.h>

/* ---- The newer exporter folds both, and lists them ---- */

static bool holds_no_parameter(const sc_revision *r, const char *module) {
    return sc_onnx_has_every_parameter(r) ||
           (!sc_onnx_has_folded(r, module, SC_ONNX_PARAMETER, "") &&
            sc_onnx_has_folded(r, module, SC_ONNX_CONSTANT, ""));
}

/* torch.nn.utils.prune multiplies a weight by a buffer of zeros and ones. */
static void restore_pruning(sc_revision *r, sc_onnx_value *weight) {
    int64_t count = r->onnx->nodes.count, bytes = sc_dtype_bytes(weight->type.dtype);
    sc_onnx_value *mask = sc_onnx_constant_of(r, weight->type, weight->data);
    for (int64_t i = 0; mask && i < sc_elements(&mask->type); i++)
        sc_store_real(mask->type.dtype, (char *)mask->data + i * bytes, sc_onnx_at(weight, i) != 0);
    sc_onnx_replace_uses(r, count, weight, sc_onnx_make(r, "Mul", weight, mask));
    weight->reason = sc_onnx_format(r, "%s, whose pruned zeros stay", weight->reason);
}

static bool is_sparse(const sc_onnx_value *weight) {
    int64_t zeros = 0, count = sc_elements(&weight->type);
    for (int64_t i = 0; i < count; i++) zeros += sc_onnx_at(weight, i) == 0;
    return 20 * zeros >= count && zeros < count;
}

/* The older exporter folds the mask in. That shows where the weight would else have kept its name,
 * which it never does in a MatMul, nor after a batch norm is folded into it and its bias. */
static void find_folded_mask(sc_revision *r, sc_onnx_value *x) {
    const sc_onnx_value *bias = sc_onnx_input_of(x->layer, 2);
    if (x->kind != SC_ONNX_PARAMETER || x->is_overruled || sc_onnx_input_of(x->layer, 1) != x ||
        !sc_onnx_is(x->layer, "Gemm|MatMul|Conv|ConvTranspose") || !sc_onnx_is_nameless(r, x) ||
        (bias && sc_onnx_is_nameless(r, bias)) || !is_sparse(x))
        return;
    if (sc_onnx_is(x->layer, "MatMul"))
        x->doubt = "the export does not say whether its zeros were pruned";
    else
        restore_pruning(r, x);
}

void sc_onnx_find_folded_buffers(sc_revision *r) {
    if (sc_onnx_is_from_older_torch(r) && !r->only_guesses)
        for (int64_t i = 0, count = r->onnx->values.count; i < count; i++)
            find_folded_mask(r, r->onnx->values.items[i]);
    for (int64_t i = 0, count = r->onnx->values.count; i < count && r->has_signature; i++) {
        sc_onnx_value *x = r->onnx->values.items[i];
        if (x->kind != SC_ONNX_PARAMETER || x->marked_kind || x->origin || x->original ||
            x->is_overruled || !x->layer || sc_onnx_holds_norm(x->layer))
            continue;
        sc_entry module = sc_onnx_module_of(x->layer);
        if (holds_no_parameter(r, module.chars))
            x->kind = SC_ONNX_CONSTANT, x->reason = "it was folded from buffers or constants alone";
        else if (x->place == SC_ONNX_IN_LAYER && sc_onnx_input_of(x->layer, 1) == x &&
                 sc_onnx_has_folded(r, module.chars, SC_ONNX_CONSTANT, "weight_mask"))
            restore_pruning(r, x);
    }
}

/* ---- The older one keeps their names, and nothing else ---- */

/* "inv_std" of "net.input.inv_std", in lower case. */
static sc_entry own_name(const sc_onnx_value *tensor) {
    const char *dot = strrchr(tensor->name, '.');
    sc_entry name;
    snprintf(name.chars, sizeof name.chars, "%s", dot ? dot + 1 : tensor->name);
    for (char *c = name.chars; *c; c++) *c = sc_ascii_lower(*c);
    return name;
}

static bool has_any(const char *name, const char *words) {
    for (sc_entry word; sc_next_entry(&words, '|', &word);)
        if (strstr(name, word.chars)) return true;
    return false;
}

/* Spectral norm has the buffers u and v; in weight norm, v is a parameter. */
static bool is_singular_vector(const sc_revision *r, const sc_onnx_value *tensor) {
    sc_entry u;
    int length = snprintf(u.chars, sizeof u.chars, "%s", tensor->name);
    if (sc_index_in("weight_u|weight_v|_u|_v", own_name(tensor).chars) < 0 ||
        length >= (int)sizeof u.chars)
        return false;
    u.chars[length - 1] = 'u';
    return sc_onnx_find(r->onnx, u.chars);
}

static bool has_buffers_name(const sc_onnx_value *tensor) {
    sc_entry name = own_name(tensor);
    const char *last = strrchr(name.chars, '_') ? strrchr(name.chars, '_') + 1 : name.chars;
    return sc_index_in("mask|masks|eps|epsilon|buffer|buf", last) >= 0 ||
           (sc_index_in("mean|means|std|stds|var|variance|avg|ema|freq|freqs|pe", last) >= 0 &&
            !has_any(name.chars, "log|weight|bias"));
}

static bool has_parameters_name(const sc_onnx_value *tensor) {
    sc_entry name = own_name(tensor);
    for (char *c = name.chars + strlen(name.chars); c > name.chars && strchr("0123456789_", c[-1]);)
        *--c = 0;
    return sc_index_in("|w|b|g", name.chars) >= 0 ||
           has_any(name.chars, "weight|bias|gamma|beta|alpha|lambda|gain|gate|token|cls|emb|pos|"
                               "quer|latent|table|param|temperature|layer_scale|logit_scale|log") ||
           (!strcmp(name.chars, "scale") && has_any(tensor->name, "norm|ln"));
}

static bool starts_as_parameter(const sc_onnx_value *tensor) {
    return sc_onnx_repeats(tensor, 1) && (sc_onnx_at(tensor, 0) == 0 || sc_onnx_at(tensor, 0) == 1);
}

/* Whether the node works on the model's input before any layer has. */
static bool prepares_input(const sc_onnx_node *node) {
    while (sc_onnx_is(node, "Add|Sub|Mul|Div|Cast|Clip|Reshape|Flatten|Transpose|Unsqueeze")) {
        const sc_onnx_value *x = sc_onnx_input_of(node, 0);
        if (sc_onnx_is_tensor(x)) x = sc_onnx_input_of(node, 1);
        if (!x || !x->producer) return x && x->kind == SC_ONNX_INPUT;
        node = x->producer;
    }
    return false;
}

/* By its use alone, a scalar, or a tensor that is subtracted or divided by, is no weight. */
static bool is_passed_over(const sc_onnx_value *tensor, const sc_onnx_use *use) {
    if (use->kind != SC_ONNX_CONSTANT || sc_onnx_at(tensor, 0) <= SC_ONNX_MASKED) return false;
    return use->objection ? use->objection == SC_ONLY_A_SCALAR
                          : use->is_direct && sc_onnx_is(use->node, "Sub|Div|Pow");
}

void sc_onnx_tell_buffer(const sc_revision *r, sc_onnx_value *tensor, sc_onnx_use *use,
                         bool is_mixed) {
    static const char doubt[] = "the export does not say whether it is a parameter or a buffer";
    bool is_weight = use->kind == SC_ONNX_PARAMETER;
    if (r->only_guesses || !sc_onnx_is_from_older_torch(r) || sc_onnx_is_nameless(r, tensor) ||
        strchr("#0123456789", *own_name(tensor).chars) ||
        !(is_weight || is_passed_over(tensor, use)))
        return;
    if (has_buffers_name(tensor) || is_singular_vector(r, tensor)) {
        use->kind = SC_ONNX_CONSTANT, use->objection = SC_WEAK_OBJECTION;
        use->reason = "it is named as a buffer";
    } else if (!is_weight) {
        if (!has_parameters_name(tensor) && prepares_input(use->node)) return;
        if (!has_parameters_name(tensor)) tensor->doubt = doubt;
        use->kind = SC_ONNX_PARAMETER, use->place = SC_ONNX_OPERAND;
        use->objection = SC_NO_OBJECTION, use->reason = "it has a name from PyTorch";
    } else if (is_mixed && sc_onnx_is(use->node, "Mul|Cast") && tensor->type.rank > 1 &&
               sc_onnx_is_mask(tensor)) {
        use->kind = SC_ONNX_CONSTANT, use->objection = SC_FIRM_OBJECTION;
        use->reason = "a mask";
    } else if (use->place == SC_ONNX_OPERAND && !has_parameters_name(tensor) &&
               !starts_as_parameter(tensor)) {
        tensor->doubt = doubt;
    }
}
