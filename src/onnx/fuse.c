/* fuse.c: finds norms, activations, rotary embedding and attention that an export spelt out. It
 * looks at each translated result, where shapes are known and constants are worked out. */
#include "onnx/translate.h"

#include <math.h>

enum { MOST_FACTORS = 4, DEEPEST = 6 };
#define NEVER (-1e30) /* a score so low that adding another changes nothing */

static bool is(const sc_node *x, const char *op) { return !strcmp(x->op->name, op); }

static sc_node *bare(sc_node *x) {
    while (x->op == &sc_op_widen) x = x->in[0];
    return x;
}

static sc_node *unconverted(sc_node *x) {
    while ((x->op == &sc_op_widen || x->op == &sc_op_cast) && sc_is_float(x->type.dtype) &&
           sc_is_float(x->in[0]->type.dtype))
        x = x->in[0];
    return x;
}

static bool is_number(const sc_node *x) {
    return x->op == &sc_op_fill && sc_elements(&x->type) == 1;
}

static bool is_near(double a, double b) { return fabs(a - b) <= 2e-7 * fabs(b); }

/* A value as a number times other values. */
typedef struct product {
    double number;
    int count; /* more than MOST_FACTORS if they do not fit */
    sc_node *factors[MOST_FACTORS];
} product;

/* `whole`, which may be NULL, is not taken apart. */
static void add_factors(product *p, sc_node *x, const sc_node *whole, int depth) {
    x = bare(x);
    bool opens = depth && !(whole && x->id == whole->id);
    if (is_number(x)) {
        p->number *= x->attrs.real;
    } else if (opens && (is(x, "mul") || (is(x, "pow") && sc_is_filled_with(x->in[1], 2)))) {
        add_factors(p, x->in[0], whole, depth - 1);
        add_factors(p, x->in[is(x, "mul")], whole, depth - 1);
    } else if (opens && is(x, "div") && is_number(x->in[1])) {
        p->number /= x->in[1]->attrs.real;
        add_factors(p, x->in[0], whole, depth - 1);
    } else if (p->count++ < MOST_FACTORS) {
        p->factors[p->count - 1] = x;
    }
}

static product product_of(sc_node *x, const sc_node *whole) {
    product p = {.number = 1};
    add_factors(&p, x, whole, DEEPEST);
    return p;
}

/* Whether y is number * x^power. */
static bool is_power(sc_node *y, double number, const sc_node *x, int power) {
    product p = product_of(y, x);
    int found = 0;
    for (int i = 0; i < MOST_FACTORS; i++) found += i < p.count && p.factors[i] == x;
    return p.count == power && found == power && is_near(p.number, number);
}

/* Takes a number off x, if it is multiplied or divided by one. */
static sc_node *unscaled(sc_node *x, double *scale) {
    for (x = bare(x); is(x, "mul") || is(x, "div");) {
        int side = is_number(x->in[1]) ? 1 : is(x, "mul") && is_number(x->in[0]) ? 0 : -1;
        if (side < 0 || !sc_same_shape(&x->type, &x->in[!side]->type)) break;
        *scale = is(x, "mul") ? *scale * x->in[side]->attrs.real : *scale / x->in[side]->attrs.real;
        x = bare(x->in[!side]);
    }
    return x;
}

/* The other term of x + number; else NULL. */
static sc_node *beside_number(sc_node *x, double *number) {
    for (int side = 0; side < 2 && is(x, "add"); side++)
        if (is_number(x->in[side])) return *number = x->in[side]->attrs.real, bare(x->in[!side]);
    return NULL;
}

/* ---- Activations and norms ---- */

static sc_node *silu(scull_graph *g, sc_node *y) {
    for (int side = 0; side < 2; side++)
        if (is(y->in[side], "sigmoid") && y->in[side]->in[0] == y->in[!side])
            return scull_silu(g, y->in[!side]);
    return NULL;
}

static sc_node *gelu(scull_graph *g, sc_node *y) {
    product p = product_of(y, NULL);
    for (int side = 0; side < 2 && p.count == 2 && p.number == 0.5; side++) {
        double one = 0, scale = 1;
        sc_node *x = p.factors[side], *other = p.factors[!side];
        sc_node *curve = x && other ? beside_number(other, &one) : NULL;
        if (!curve || one != 1) continue;
        if (is(curve, "erf") && is_power(curve->in[0], M_SQRT1_2, x, 1)) return scull_gelu(g, x);
        if (!is(curve, "tanh")) continue;
        sc_node *sum = unscaled(curve->in[0], &scale);
        if (is(sum, "add") && is_near(scale, M_2_SQRTPI * M_SQRT1_2) && bare(sum->in[0]) == x &&
            is_power(sum->in[1], 0.044715, x, 3))
            return scull_gelu_tanh(g, x);
    }
    return NULL;
}

static bool is_row_mean(const sc_node *x) {
    return is(x, "mean") && x->type.rank && x->attrs.ints[0] == 1 << (x->type.rank - 1);
}

/* x / deviation, if that is the root of its mean square. */
static sc_node *norm(scull_graph *g, sc_node *x, sc_node *deviation) {
    double epsilon;
    x = bare(x);
    sc_node *mean = is(deviation, "sqrt") ? beside_number(deviation->in[0], &epsilon) : NULL;
    if (!mean || !is_row_mean(mean) || !is_power(mean->in[0], 1, x, 2)) return NULL;
    bool centres = is(x, "sub") && is_row_mean(bare(x->in[1])) &&
                   bare(bare(x->in[1])->in[0]) == bare(x->in[0]);
    return sc_normalize(g, centres ? x->in[0] : x, centres, epsilon);
}

static sc_node *norm_by_inverse(scull_graph *g, sc_node *y) {
    for (int side = 0; side < 2; side++)
        if (is(y->in[side], "div") && sc_is_filled_with(y->in[side]->in[0], 1))
            return norm(g, y->in[!side], y->in[side]->in[1]);
    return NULL;
}

/* ---- Rotary embedding: x * cosines + swapped(x) * sines, on [..., 2, pairs] ---- */

static sc_node *swapped(scull_graph *g, sc_node *x) { return sc_reversed(g, x, -2); }

static sc_node *turn_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = sc_widen(g, n->in[0]), *straight = scull_mul(g, x, n->in[1]);
    return scull_cast(g, scull_add(g, straight, scull_mul(g, swapped(g, x), n->in[2])),
                      n->type.dtype);
}

static void turn_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *x = sc_widen(g, n->in[0]);
    dx[0] = sc_add(g, n->op, {dy, n->in[1], swapped(g, n->in[2])});
    dx[1] = sc_sum_to(g, scull_mul(g, sc_widen(g, dy), x), &n->in[1]->type);
    dx[2] = sc_sum_to(g, scull_mul(g, sc_widen(g, dy), swapped(g, x)), &n->in[2]->type);
}

static const sc_op turn_op = {.name = "turn",
                              .precision = SC_FOLLOWS,
                              .gradient = turn_gradient,
                              .decompose = turn_decompose};

static sc_node *in_halves(scull_graph *g, sc_node *x) {
    scull_operand type = x->type;
    type.shape[type.rank] = type.shape[type.rank - 1] / 2;
    type.shape[type.rank++ - 1] = 2;
    return sc_reshape_as(g, x, &type);
}

static bool is_half_of(const sc_node *part, const sc_node *x, int64_t which) {
    scull_operand seen = part->type;
    int64_t offset = 0, last = x->type.rank - 1;
    return is(part, "slice") && part->in[0] == x && 2 * seen.shape[last] == x->type.shape[last] &&
           part->op->view(part, &x->type, seen.strides, &offset) && seen.strides[last] == 1 &&
           offset == which * seen.shape[last];
}

static sc_node *rotary(scull_graph *g, sc_node *y) {
    if (!is(y->in[0], "mul") || !is(y->in[1], "mul") || y->type.rank != 4) return NULL;
    sc_node *x = y->in[0]->in[0], *other = y->in[1]->in[0];
    sc_node *tables[2] = {y->in[0]->in[1], y->in[1]->in[1]};
    if (!is(other, "concat") || other->input_count != 2 || !is(other->in[0], "neg") ||
        !sc_same_shape(&x->type, &y->type) || !sc_same_shape(&other->type, &y->type) ||
        !is_half_of(other->in[0]->in[0], x, 1) || !is_half_of(other->in[1], x, 0))
        return NULL;
    for (int i = 0; i < 2; i++) {
        const scull_operand *t = &tables[i]->type;
        if (!t->rank || t->shape[t->rank - 1] != x->type.shape[3]) return NULL;
        tables[i] = in_halves(g, tables[i]);
    }
    sc_node *side = sc_index_along(g, &tables[1]->type, tables[1]->type.rank - 2);
    sc_node *negated = scull_neg(g, tables[1]);
    tables[1] = scull_where(g, scull_not(g, side), negated, tables[1]);
    return sc_reshape_as(g, sc_add(g, &turn_op, {in_halves(g, x), tables[0], tables[1]}), &y->type);
}

/* ---- Attention ---- */

static sc_node *unshaped(sc_node *x) {
    while (is(x, "reshape") || x->op == &sc_op_widen) x = x->in[0];
    return x;
}

/* Keys from their transpose, which one exporter makes by way of three axes. */
static sc_node *keys_of(scull_graph *g, sc_node *x) {
    sc_node *inner = unshaped(x);
    const int64_t *s = x->type.shape, *order = inner->attrs.ints;
    if (inner->op != &sc_op_permute) return sc_flipped(g, x);
    if (inner == x && order[0] == 0 && order[1] == 1 && order[2] == 3) return inner->in[0];
    bool is_flipped = inner->type.rank == 3 && order[0] == 0 && order[1] == 2 &&
                      inner->type.shape[1] == s[2] && inner->type.shape[2] == s[3];
    return is_flipped ? sc_reshape(g, unshaped(inner->in[0]), s[0], s[1], s[3], s[2])
                      : sc_flipped(g, x);
}

/* Keys or values, from before each head was repeated for a group of the queries'. */
static sc_node *ungrouped(scull_graph *g, sc_node *x) {
    const sc_node *all = unshaped(x);
    if (!is(all, "broadcast") || all->in[0]->type.rank != 5 || all->type.rank != 5) return x;
    const int64_t *s = x->type.shape, *one = all->in[0]->type.shape;
    if (one[0] != s[0] || one[1] * all->type.shape[2] != s[1] || one[2] != 1 || one[3] != s[2] ||
        one[4] != s[3])
        return x;
    return sc_reshape(g, unshaped(all->in[0]), s[0], one[1], s[2], s[3]);
}

/* Whether the mask is known, and hides just the keys after each query; or none, if not `causal`. */
static bool is_plain(sc_onnx_call *c, sc_node *mask, const scull_operand *scores, bool causal) {
    const scull_operand *t = &mask->type;
    int64_t rows = scores->shape[2], keys = scores->shape[3];
    if (causal && (t->rank < 2 || t->shape[t->rank - 2] != rows || t->shape[t->rank - 1] != keys))
        return false;
    const char *data = sc_onnx_constant(c, mask);
    for (int64_t i = 0; data && i < sc_elements(t); i++) {
        double x = sc_load_real(t->dtype, data + i * sc_dtype_bytes(t->dtype));
        if (causal && i % keys > i / keys % rows ? !(x < NEVER) : x != 0) return false;
    }
    return data != NULL;
}

static bool is_product(sc_node *x) { return is(unscaled(x, &(double){1}), "broadcast_matmul"); }

/* Parts the scores from what is added to them or put in their place. */
static sc_node *unmasked(scull_graph *g, sc_onnx_call *c, sc_node *x, sc_node **mask, int depth) {
    x = bare(x);
    if (is_product(x)) return x;
    for (int side = 0; side < 2 && depth && (is(x, "add") || is(x, "where")); side++) {
        sc_node **pair = x->in + is(x, "where"), *term = pair[!side], *earlier = NULL;
        if (is(x, "where")) {
            if (!is_number(term) || !(term->attrs.real < NEVER)) continue;
            bool is_exact = isinf(term->attrs.real);
            sc_node *zero = sc_like(g, term, 0);
            term = scull_where(g, x->in[0], side ? term : zero, side ? zero : term);
            if (!is_exact && !is_plain(c, term, &x->type, true)) continue;
        }
        sc_node *scores = unmasked(g, c, pair[side], &earlier, depth - 1);
        if (!scores || !sc_same_shape(&scores->type, &x->type)) continue;
        *mask = earlier ? scull_add(g, earlier, term) : term;
        return scores;
    }
    return NULL;
}

static sc_node *attention(scull_graph *g, sc_onnx_call *c, sc_node *y) {
    sc_node *weights = bare(y->in[0]), *v = y->in[1], *mask = NULL;
    if (is(weights, "where") && sc_is_filled_with(weights->in[1], 0)) { /* zeros for NaN */
        const sc_node *test = weights->in[0], *same = is(test, "equal") ? test->in[0] : test;
        weights = weights->in[2];
        if (same == test || !sc_is_filled_with(test->in[1], 0) || !is(same, "equal") ||
            same->in[0] != weights || same->in[1] != weights)
            return NULL;
    }
    if (!is(weights, "softmax") || weights->type.rank != 4 || weights->attrs.ints[0] != 3)
        return NULL;
    scull_attention_options options = {sizeof options, .scale = 1};
    sc_node *scores = unmasked(g, c, weights->in[0], &mask, 2);
    if (!scores) return NULL;
    scores = unscaled(scores, &options.scale);
    sc_node *q = unscaled(scores->in[0], &options.scale),
            *k = unscaled(scores->in[1], &options.scale);
    if (k->type.rank != 4 || !sc_same_shape(&q->type, &y->type) || !isnormal(options.scale))
        return NULL;
    k = keys_of(g, k);
    if (!sc_same_shape(&k->type, &v->type) || k->type.shape[0] != y->type.shape[0] ||
        k->type.shape[1] != y->type.shape[1])
        return NULL;
    sc_node *few_keys = ungrouped(g, k), *few_values = ungrouped(g, v);
    if (sc_same_shape(&few_keys->type, &few_values->type)) k = few_keys, v = few_values;
    options.causal = mask && is_plain(c, mask, &scores->type, true);
    if (options.causal || (mask && is_plain(c, mask, &scores->type, false))) mask = NULL;
    return scull_attention(g, q, k, v, mask, &options);
}

/* A mask of the lowest f32 is infinite in 16 bits, and a row of those would give NaN. */
static sc_node *summed_wide(scull_graph *g, sc_node *x, int depth) {
    if (!depth || !is(x, "add")) return sc_widen(g, x);
    sc_node *first = summed_wide(g, x->in[0], depth - 1);
    return scull_add(g, first, summed_wide(g, x->in[1], depth - 1));
}

/* x - log(sum(exp(x))), where x has had its maximum taken off. As it is spelt, a result near 0
 * loses all its digits. */
static sc_node *log_softmax(scull_graph *g, sc_node *y) {
    static const char *const steps[] = {"log", "sum", "exp"};
    sc_node *shifted = y->in[0], *x = y->in[1];
    int64_t axes = 0;
    for (int i = 0; i < SC_COUNT(steps); i++, x = x->in[0]) {
        if (!is(x = unconverted(x), steps[i])) return NULL;
        axes |= x->attrs.ints[0];
    }
    if (x != shifted || !is(x, "sub")) return NULL;
    sc_node *top = unconverted(x->in[1]);
    if (!is(top, "max") || top->attrs.ints[0] != axes ||
        unconverted(top->in[0]) != unconverted(x->in[0]))
        return NULL;
    for (int32_t axis = 0; axis < y->type.rank; axis++)
        if (axes == 1 << axis) return scull_log_softmax(g, x->in[0], axis);
    return NULL;
}

/* A 16-bit softmax in f32, also behind the zeros of rows that see no key; else NULL. */
static sc_node *unrounded(scull_graph *g, sc_node *x) {
    if (is(x, "softmax")) return scull_softmax(g, sc_widen(g, x->in[0]), (int32_t)x->attrs.ints[0]);
    if (!is(x, "where") || !is(x->in[2], "softmax")) return NULL;
    return scull_where(g, x->in[0], sc_widen(g, x->in[1]), unrounded(g, x->in[2]));
}

/* Attention does not round its weights to 16 bits, and in evaluation nor does its spelling. */
static sc_node *weighted_wide(scull_graph *g, sc_node *y) {
    sc_node *weights = unrounded(g, y->in[0]);
    if (!weights) return y;
    return scull_cast(g, scull_matmul(g, weights, sc_widen(g, y->in[1])), y->type.dtype);
}

static sc_node *found_in(scull_graph *g, sc_onnx_call *c, sc_node *y, const char **name) {
    if (is(y, "broadcast_matmul")) return *name = "attention", attention(g, c, y);
    if (is(y, "add")) return *name = "rotary embedding", rotary(g, y);
    sc_node *fused = is(y, "div") ? norm(g, y->in[0], y->in[1]) : NULL;
    if (is(y, "mul")) {
        if ((fused = silu(g, y))) return *name = "SiLU", fused;
        if ((fused = gelu(g, y))) return *name = "GELU", fused;
        fused = norm_by_inverse(g, y);
    }
    *name = fused && fused->attrs.ints[0] ? "layer norm" : "RMS norm";
    return fused;
}

sc_node *sc_onnx_fused(sc_onnx_call *c, sc_node *y) {
    const sc_onnx_translation *t = c->translation;
    scull_graph *g = t->evaluator.g;
    const char *name = "log softmax";
    if (!y || sc_failed(g) || !sc_is_float(y->type.dtype) || !sc_elements(&y->type)) return y;
    if (is(y, "broadcast_matmul") && sc_is_half(y->type.dtype) && !t->training)
        return weighted_wide(g, y);
    bool is_f32 = y->type.dtype == SCULL_F32;
    if (is_f32 && is(y, "softmax") && y->type.rank > 2 && is(y->in[0], "add"))
        return scull_softmax(g, summed_wide(g, y->in[0], 2), (int32_t)y->attrs.ints[0]);
    sc_node *fused = is(y, "sub")                               ? log_softmax(g, y)
                     : is_f32 && t->onnx->fuses && !t->is_trial ? found_in(g, c, y, &name)
                                                                : NULL;
    if (fused && !sc_same_shape(&fused->type, &y->type)) fused = NULL;
    if (t->training && c->node->out[0]) c->node->out[0]->fusion = fused ? name : NULL;
    return fused ? fused : y;
}
