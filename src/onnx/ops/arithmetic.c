/* arithmetic.c: arithmetic, comparison and logic, element by element. */
#include "onnx/translate.h"

#include <math.h>

static sc_node *unary(scull_graph *g, sc_onnx_call *c) { return c->op->unary(g, c->in[0]); }

static sc_node *in_turn(scull_graph *g, sc_onnx_call *c) {
    sc_node *y = c->in[0];
    for (int64_t i = 1; i < c->node->input_count && c->in[i]; i++)
        y = c->op->binary(g, y, c->in[i]);
    return y;
}

static sc_node *mean(scull_graph *g, sc_onnx_call *c) {
    sc_node *sum = in_turn(g, c);
    return scull_div(g, sum, sc_like(g, sum, (double)c->node->input_count));
}

static sc_node *greater(scull_graph *g, sc_node *a, sc_node *b) { return scull_less(g, b, a); }

static sc_node *greater_equal(scull_graph *g, sc_node *a, sc_node *b) {
    return scull_less_equal(g, b, a);
}

static sc_node *differs(scull_graph *g, sc_node *a, sc_node *b) {
    return scull_not(g, scull_equal(g, a, b));
}

static sc_node *is_nan(scull_graph *g, sc_node *x) { return differs(g, x, x); }

static sc_node *is_negative(scull_graph *g, sc_node *x) {
    return scull_less(g, x, sc_like(g, x, 0));
}

static sc_node *is_infinite(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    sc_node *low = sc_like(g, x, sc_onnx_int(c, "detect_negative", 1) ? -INFINITY : NAN);
    sc_node *high = sc_like(g, x, sc_onnx_int(c, "detect_positive", 1) ? INFINITY : NAN);
    low = scull_equal(g, x, low);
    return scull_maximum(g, low, scull_equal(g, x, high));
}

static sc_node *reciprocal(scull_graph *g, sc_node *x) { return scull_div(g, sc_like(g, x, 1), x); }

static sc_node *sign(scull_graph *g, sc_node *x) {
    sc_node *rest = scull_detach(g, x), *one = sc_like(g, x, 1); /* 0 and NaN stay */
    rest = scull_where(g, is_negative(g, x), sc_like(g, x, -1), rest);
    return scull_where(g, scull_less(g, sc_like(g, x, 0), x), one, rest);
}

/* Halves go to the even neighbour. */
static sc_node *rounded(scull_graph *g, sc_node *x) {
    sc_node *below = scull_floor(g, x), *excess = scull_sub(g, x, below);
    sc_node *half = sc_like(g, x, 0.5), *pairs = sc_times(g, below, 0.5);
    sc_node *is_odd = differs(g, pairs, scull_floor(g, pairs));
    sc_node *is_tie = scull_minimum(g, is_odd, scull_equal(g, excess, half));
    sc_node *goes_up = scull_maximum(g, is_tie, scull_less(g, half, excess));
    return scull_add(g, below, sc_as(g, goes_up, x->type.dtype));
}

static sc_node *power(scull_graph *g, sc_node *x, sc_node *exponent) {
    scull_dtype dtype = x->type.dtype;
    if (!sc_is_float(dtype)) { /* a whole result must not be truncated to the one below it */
        sc_node *y = sc_as(g, x, SCULL_F64);
        y = scull_pow(g, y, sc_as(g, exponent, SCULL_F64));
        sc_node *whole = rounded(g, y), *gap = scull_abs(g, scull_sub(g, y, whole));
        sc_node *is_whole = scull_less(g, gap, sc_times(g, scull_abs(g, y), 0x1p-40));
        return sc_as(g, scull_where(g, is_whole, whole, y), dtype);
    }
    if (exponent->type.rank <= x->type.rank && sc_elements(&exponent->type) == 1 &&
        sc_is_filled_with(exponent, 3))
        return scull_mul(g, scull_mul(g, x, x), x);
    if (exponent->type.dtype == dtype) return scull_pow(g, x, exponent);
    x = sc_as(g, x, sc_wide(dtype));
    return sc_as(g, scull_pow(g, x, sc_as(g, exponent, sc_wide(dtype))), dtype);
}

/* With a's sign. Narrower floats are divided in f64, 28 bits of the quotient at a time, which is
 * exact. */
static sc_node *real_remainder(scull_graph *g, sc_node *a, sc_node *b) {
    enum { BITS = 28, STAGES = 10 };
    scull_dtype dtype = a->type.dtype;
    sc_node *rest = scull_abs(g, sc_as(g, a, SCULL_F64));
    sc_node *divisor = scull_abs(g, sc_as(g, b, SCULL_F64));
    for (int stage = dtype == SCULL_F64 ? 0 : STAGES - 1; stage >= 0; stage--) {
        sc_node *unit = sc_times(g, divisor, ldexp(1, BITS * stage));
        sc_node *taken = scull_mul(g, scull_floor(g, scull_div(g, rest, unit)), unit);
        sc_node *less = scull_sub(g, rest, taken);
        rest = scull_where(g, scull_less(g, rest, unit), rest, less);
    }
    sc_node *wrapped = scull_add(g, rest, divisor); /* for an f64 quotient that was rounded up */
    rest = sc_as(g, scull_where(g, is_negative(g, rest), wrapped, rest), dtype);
    sc_node *negated = scull_neg(g, rest);
    return scull_where(g, is_negative(g, a), negated, rest);
}

static sc_node *modulo(scull_graph *g, sc_onnx_call *c) {
    sc_node *a = c->in[0], *b = c->in[1];
    sc_node *rest = sc_is_float(a->type.dtype)
                        ? real_remainder(g, a, b)
                        : scull_sub(g, a, scull_mul(g, scull_div(g, a, b), b));
    if (sc_onnx_int(c, "fmod", 0)) return rest;
    sc_node *below = is_negative(g, rest), *opposes = differs(g, below, is_negative(g, b));
    opposes = scull_minimum(g, opposes, scull_cast(g, rest, SCULL_BOOL));
    rest = scull_where(g, opposes, scull_add(g, rest, b), rest);
    if (!sc_is_float(a->type.dtype)) return rest;
    sc_node *size = scull_abs(g, rest), *negated = scull_neg(g, size); /* a zero has b's sign too */
    return scull_where(g, scull_cast(g, rest, SCULL_BOOL), rest,
                       scull_where(g, is_negative(g, b), negated, size));
}

/* At a bound the gradient goes to x, as in PyTorch. */
static sc_node *clip(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0], *low = c->in[1], *high = c->in[2];
    if (low) x = scull_where(g, scull_less(g, x, low), low, x);
    return high ? scull_where(g, scull_less(g, high, x), high, x) : x;
}

const sc_onnx_op sc_onnx_arithmetic[] = {
    {"Add", 2, 2, .rule = in_turn, .binary = scull_add},
    {"Sub", 2, 2, .rule = in_turn, .binary = scull_sub},
    {"Mul", 2, 2, .rule = in_turn, .binary = scull_mul},
    {"Div", 2, 2, .rule = in_turn, .binary = scull_div},
    {"Pow", 2, 2, .rule = in_turn, .binary = power},
    {"Mod", 2, 2, "fmod=0|1", .rule = modulo},
    {"Min", 1, SC_MANY, .rule = in_turn, .binary = scull_minimum},
    {"Max", 1, SC_MANY, .rule = in_turn, .binary = scull_maximum},
    {"Sum", 1, SC_MANY, .rule = in_turn, .binary = scull_add},
    {"Mean", 1, SC_MANY, .rule = mean, .binary = scull_add},
    {"Clip", 1, 3, .rule = clip},
    {"Neg", 1, 1, .rule = unary, .unary = scull_neg},
    {"Abs", 1, 1, .rule = unary, .unary = scull_abs},
    {"Sign", 1, 1, .rule = unary, .unary = sign},
    {"Sqrt", 1, 1, .rule = unary, .unary = scull_sqrt},
    {"Reciprocal", 1, 1, .rule = unary, .unary = reciprocal},
    {"Exp", 1, 1, .rule = unary, .unary = scull_exp},
    {"Log", 1, 1, .rule = unary, .unary = scull_log},
    {"Log1p", 1, 1, .rule = unary, .unary = scull_log1p},
    {"Sin", 1, 1, .rule = unary, .unary = scull_sin},
    {"Cos", 1, 1, .rule = unary, .unary = scull_cos},
    {"Erf", 1, 1, .rule = unary, .unary = scull_erf},
    {"Tanh", 1, 1, .rule = unary, .unary = scull_tanh},
    {"Floor", 1, 1, .rule = unary, .unary = scull_floor},
    {"Ceil", 1, 1, .rule = unary, .unary = sc_ceil},
    {"Round", 1, 1, .rule = unary, .unary = rounded},
    {"Equal", 2, 2, .rule = in_turn, .binary = scull_equal},
    {"Less", 2, 2, .rule = in_turn, .binary = scull_less},
    {"LessOrEqual", 2, 2, .rule = in_turn, .binary = scull_less_equal},
    {"Greater", 2, 2, .rule = in_turn, .binary = greater},
    {"GreaterOrEqual", 2, 2, .rule = in_turn, .binary = greater_equal},
    {"And", 2, 2, .rule = in_turn, .binary = scull_minimum},
    {"Or", 2, 2, .rule = in_turn, .binary = scull_maximum},
    {"Xor", 2, 2, .rule = in_turn, .binary = differs},
    {"Not", 1, 1, .rule = unary, .unary = scull_not},
    {"IsNaN", 1, 1, .rule = unary, .unary = is_nan},
    {"IsInf", 1, 1, "detect_negative,detect_positive", .rule = is_infinite},
    {0}};
