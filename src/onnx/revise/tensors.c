/* tensors.c: what a tensor's elements and its name tell of its purpose. */
#include "onnx/revise/revise.h"

#include <math.h>
#include <stdio.h>

double sc_onnx_at(const sc_onnx_value *tensor, int64_t index) {
    scull_dtype dtype = tensor->type.dtype;
    return sc_load_real(dtype, (const char *)tensor->data + index * sc_dtype_bytes(dtype));
}

bool sc_onnx_repeats(const sc_onnx_value *tensor, int64_t run) {
    size_t bytes = (size_t)(run * sc_dtype_bytes(tensor->type.dtype));
    return !memcmp(tensor->data, (const char *)tensor->data + bytes,
                   (size_t)sc_bytes(&tensor->type) - bytes);
}

/* Zeros beside either ones or masked scores. */
bool sc_onnx_is_mask(const sc_onnx_value *tensor) {
    for (int64_t i = 0; i < sc_elements(&tensor->type); i++) {
        double x = sc_onnx_at(tensor, i);
        if (x != 0 && x != 1 && x > SC_ONNX_MASKED) return false;
    }
    return !sc_onnx_repeats(tensor, 1);
}

/* Whether each element of a is the sine or cosine to one of b. Within one tensor, the partner is
 * `step` further on. */
static bool lie_on_circle(const sc_onnx_value *a, const sc_onnx_value *b, int64_t step) {
    double tolerance = sc_is_half(a->type.dtype) ? 2e-2 : 1e-4;
    for (int64_t i = 0; i + step < sc_elements(&a->type); i++) {
        if (step && i / step % 2) continue;
        double x = sc_onnx_at(a, i), y = sc_onnx_at(b, i + step);
        if (!(fabs(x * x + y * y - 1) < tolerance)) return false;
    }
    return true;
}

bool sc_onnx_is_sinusoid(const scull_onnx *onnx, const sc_onnx_value *tensor) {
    const scull_operand *t = &tensor->type;
    if (t->rank < 2 || sc_onnx_repeats(tensor, 1)) return false;
    int64_t width = t->shape[t->rank - 1];
    if (width % 2 == 0 &&
        (lie_on_circle(tensor, tensor, 1) || lie_on_circle(tensor, tensor, width / 2)))
        return true;
    for (int64_t i = 0; i < onnx->values.count; i++) {
        const sc_onnx_value *other = onnx->values.items[i];
        if (sc_onnx_is_tensor(other) && sc_same_shape(t, &other->type) &&
            lie_on_circle(tensor, other, 0))
            return true;
    }
    return false;
}

/* That of a head, from 0: a geometric series for a power of two of them, and for the rest every
 * other term of the next such series. */
static double alibi_slope(int64_t head, int64_t heads) {
    int64_t even = 1;
    while (2 * even <= heads) even *= 2;
    double term = head < even ? (double)head + 1 : (double)(head - even) + 0.5;
    return exp2(-8 * term / (double)even);
}

static bool is_near(double a, double b) { return fabs(a - b) <= 2e-2 * fabs(b); /* as bf16 */ }

/* Whether each head's `run` elements are the first's, at its own slope, but for those masked. */
static bool follows_slopes(const sc_onnx_value *tensor, int64_t heads, int64_t run) {
    enum { LEAST_EVIDENCE = 4 }; /* fewer numbers may agree by chance */
    int64_t evidence = 0;
    for (int64_t i = run; i < sc_elements(&tensor->type); i++) {
        int64_t head = i / run % heads;
        double x = sc_onnx_at(tensor, i), first = sc_onnx_at(tensor, i - head * run);
        if (!head || (x <= SC_ONNX_MASKED && first <= SC_ONNX_MASKED)) continue;
        if (!is_near(x, first * alibi_slope(head, heads) / alibi_slope(0, heads))) return false;
        evidence += x != 0;
    }
    return evidence >= LEAST_EVIDENCE || is_near(sc_onnx_at(tensor, 0), alibi_slope(0, heads));
}

/* The slopes, or their products with distances. The heads' axis may be merged with the samples'. */
bool sc_onnx_is_alibi(const sc_onnx_value *tensor) {
    enum { MOST_HEADS = 256 };
    const scull_operand *t = &tensor->type;
    if (sc_onnx_repeats(tensor, 1) || sc_onnx_is_mask(tensor)) return false;
    for (int32_t axis = 0; axis < t->rank; axis++)
        for (int64_t heads = 2; heads <= sc_min(t->shape[axis], MOST_HEADS); heads++)
            if (t->shape[axis] % heads == 0 &&
                follows_slopes(tensor, heads, sc_dim_product(t, axis + 1, t->rank)))
                return true;
    return false;
}

bool sc_onnx_starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

bool sc_onnx_is_nameless(const sc_revision *r, const sc_onnx_value *tensor) {
    const char *name = tensor->name;
    return r->is_from_torch &&
           (*name == '/' || sc_onnx_starts_with(name, "onnx::") ||
            sc_onnx_starts_with(name, "val_") || sc_onnx_starts_with(name, "_v_"));
}

/* The last but one of "['', 'net', 'net.fc', 'linear']". */
static sc_entry from_scopes(const char *scopes) {
    sc_entry last = {""}, before = {""}, entry;
    for (bool is_quoted = false; sc_next_entry(&scopes, '\'', &entry); is_quoted = !is_quoted)
        if (is_quoted) before = last, last = entry;
    return before;
}

/* "/layers.0/body/body.1/Conv" is in layers.0.body.1: a numbered module repeats its parents. */
static sc_entry from_name(const char *name) {
    sc_entry module = {""}, part;
    size_t parent = 0; /* where the last part begins */
    for (name++; strchr(name, '/') && sc_next_entry(&name, '/', &part);) {
        size_t end = strlen(module.chars), length = end - parent;
        bool repeats =
            end && !strncmp(part.chars, module.chars + parent, length) && part.chars[length] == '.';
        if (!repeats) parent = end + (end > 0);
        if (parent + strlen(part.chars) >= sizeof module.chars) return (sc_entry){""};
        if (parent) module.chars[parent - 1] = '.';
        memcpy(module.chars + parent, part.chars, strlen(part.chars) + 1);
    }
    return module;
}

sc_entry sc_onnx_module_of(const sc_onnx_node *node) {
    const char *scopes = sc_onnx_node_metadata(node, "pkg.torch.onnx.name_scopes");
    if (scopes) return from_scopes(scopes);
    return *node->name == '/' ? from_name(node->name) : (sc_entry){""};
}
