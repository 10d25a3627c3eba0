/* elementwise.c: arithmetic, comparison and conversion, one element at a time. */
#include "graph/ops/ops.h"

#include <math.h>

static void broadcast_inputs(scull_graph *g, sc_node *n) {
    for (int32_t i = 1; i < n->input_count; i++) {
        for (int32_t j = 0; j < i; j++) {
            scull_operand pair = n->in[j]->type;
            if (!sc_broadcast_shapes(&pair, &n->in[i]->type))
                sc_refuse(g, SCULL_ERR_SHAPE,
                          "%s: %s and %s do not broadcast; counted from the last axis, dimensions "
                          "must be equal or 1",
                          n->op->name, sc_describe(n->in[j]).chars, sc_describe(n->in[i]).chars);
        }
        sc_broadcast_shapes(&n->type, &n->in[i]->type);
    }
}

static void any_shape(scull_graph *g, sc_node *n) {
    sc_need_equal_types(g, n, n->in[0], n->in[n->input_count - 1]);
    broadcast_inputs(g, n);
}

static void number_shape(scull_graph *g, sc_node *n) {
    sc_need_numbers(g, n, n->in[0]);
    any_shape(g, n);
}

static void float_shape(scull_graph *g, sc_node *n) {
    sc_need_float(g, n, n->in[0]);
    any_shape(g, n);
}

static void comparison_shape(scull_graph *g, sc_node *n) {
    any_shape(g, n);
    n->type.dtype = SCULL_BOOL;
}

sc_node *sc_times(scull_graph *g, sc_node *x, double factor) {
    return scull_mul(g, x, sc_like(g, x, factor));
}

sc_node *sc_plus(scull_graph *g, sc_node *x, double term) {
    return scull_add(g, x, sc_like(g, x, term));
}

sc_node *sc_zero_unless(scull_graph *g, sc_node *condition, sc_node *x) {
    return scull_where(g, condition, x, sc_like(g, x, 0));
}

/* Gradients have the result's shape here; the reverse walk sums them over broadcast axes. */
#define GRADIENT(name) static void name(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[])

/* clang-format off */
GRADIENT(no_gradient) { (void)g, (void)n, (void)dy, (void)dx; }
GRADIENT(neg_gradient) { (void)n, dx[0] = scull_neg(g, dy); }
GRADIENT(sqrt_gradient) { dx[0] = scull_div(g, dy, sc_times(g, n, 2)); }
GRADIENT(exp_gradient) { dx[0] = scull_mul(g, dy, n); }
GRADIENT(log_gradient) { dx[0] = scull_div(g, dy, n->in[0]); }
GRADIENT(log1p_gradient) { dx[0] = scull_div(g, dy, sc_plus(g, n->in[0], 1)); }
GRADIENT(sin_gradient) { dx[0] = scull_mul(g, dy, scull_cos(g, n->in[0])); }
GRADIENT(cos_gradient) { dx[0] = scull_neg(g, scull_mul(g, dy, scull_sin(g, n->in[0]))); }
GRADIENT(add_gradient) { (void)g, (void)n, dx[0] = dx[1] = dy; }
GRADIENT(sub_gradient) { (void)n, dx[0] = dy, dx[1] = scull_neg(g, dy); }
GRADIENT(cast_gradient) { dx[0] = scull_cast(g, dy, n->in[0]->type.dtype); }
/* clang-format on */

GRADIENT(abs_gradient) {
    sc_node *x = n->in[0], *zero = sc_like(g, x, 0);
    sc_node *rising = sc_zero_unless(g, scull_less(g, zero, x), dy);
    sc_node *falling = scull_neg(g, dy);
    dx[0] = scull_where(g, scull_less(g, x, zero), falling, rising);
}

GRADIENT(tanh_gradient) {
    dx[0] = scull_mul(g, dy, sc_plus(g, scull_neg(g, scull_mul(g, n, n)), 1));
}

GRADIENT(erf_gradient) {
    sc_node *bell = scull_exp(g, scull_neg(g, scull_mul(g, n->in[0], n->in[0])));
    dx[0] = scull_mul(g, dy, sc_times(g, bell, M_2_SQRTPI));
}

GRADIENT(mul_gradient) {
    dx[0] = scull_mul(g, dy, n->in[1]);
    dx[1] = scull_mul(g, dy, n->in[0]);
}

GRADIENT(div_gradient) {
    dx[0] = scull_div(g, dy, n->in[1]);
    dx[1] = scull_neg(g, scull_mul(g, dx[0], n));
}

/* Zero where the formula would give 0 times infinity, as in PyTorch. */
GRADIENT(pow_gradient) {
    sc_node *a = n->in[0], *b = n->in[1], *zero = sc_like(g, a, 0);
    sc_node *by_a = scull_mul(g, b, scull_pow(g, a, sc_plus(g, b, -1)));
    sc_node *by_b = scull_mul(g, n, scull_log(g, a));
    sc_node *a_is_zero = scull_equal(g, a, zero);
    sc_node *flat_in_b = scull_minimum(g, a_is_zero, scull_less_equal(g, zero, b));
    dx[0] = scull_mul(g, dy, scull_where(g, scull_equal(g, b, zero), zero, by_a));
    dx[1] = scull_mul(g, dy, scull_where(g, flat_in_b, zero, by_b));
}

GRADIENT(extremum_gradient) {
    sc_node *half = sc_times(g, dy, 0.5);
    sc_node *share = scull_where(g, scull_equal(g, n->in[0], n->in[1]), half, dy);
    int first_wins_above = n->op->opcode == SCULL_OP_MAXIMUM;
    for (int i = 0; i < 2; i++) {
        sc_node *loses = scull_less(g, n->in[i == first_wins_above], n->in[i != first_wins_above]);
        dx[i] = scull_where(g, loses, sc_like(g, dy, 0), share);
    }
}

GRADIENT(where_gradient) {
    dx[1] = sc_zero_unless(g, n->in[0], dy);
    dx[2] = scull_where(g, n->in[0], sc_like(g, dy, 0), dy);
}

static sc_node *fold_constants(scull_graph *g, const sc_node *n) {
    if (n->in[0]->op != &sc_op_fill || n->in[1]->op != &sc_op_fill) return NULL;
    const sc_attributes *a = &n->in[0]->attrs, *b = &n->in[1]->attrs;
    uint64_t i = (uint64_t)a->ints[0], j = (uint64_t)b->ints[0];
    scull_opcode code = n->op->opcode;
    if (n->type.dtype == SCULL_I64 && code != SCULL_OP_DIV) {
        uint64_t result = code == SCULL_OP_ADD ? i + j : code == SCULL_OP_SUB ? i - j : i * j;
        return sc_add(g, &sc_op_fill, .attrs.ints = {(int64_t)result}, .type = &n->type);
    }
    if (!sc_is_float(n->type.dtype)) return NULL;
    double x = n->type.dtype == SCULL_F64 ? a->real : (float)a->real;
    double y = n->type.dtype == SCULL_F64 ? b->real : (float)b->real;
    return sc_fill(g, &n->type,
                   code == SCULL_OP_ADD   ? x + y
                   : code == SCULL_OP_SUB ? x - y
                   : code == SCULL_OP_MUL ? x * y
                                          : x / y);
}

/* Only what holds for every value, NaN and infinity included; the sign of a zero may change. */
static sc_node *arithmetic_simplify(scull_graph *g, const sc_node *n) {
    scull_opcode code = n->op->opcode;
    double neutral = code == SCULL_OP_ADD || code == SCULL_OP_SUB ? 0 : 1;
    bool commutes = code == SCULL_OP_ADD || code == SCULL_OP_MUL;
    if (sc_is_filled_with(n->in[1], neutral)) return sc_broadcast_to(g, n->in[0], &n->type);
    if (commutes && sc_is_filled_with(n->in[0], neutral))
        return sc_broadcast_to(g, n->in[1], &n->type);
    return fold_constants(g, n);
}

static sc_node *pow_simplify(scull_graph *g, const sc_node *n) {
    bool squares = sc_is_filled_with(n->in[1], 2);
    if (!squares && !sc_is_filled_with(n->in[1], 1)) return NULL;
    return sc_broadcast_to(g, squares ? scull_mul(g, n->in[0], n->in[0]) : n->in[0], &n->type);
}

#define SCALAR_OP(text, code, ...)                                                                 \
    { .name = text, .kind = SC_SCALAR, .opcode = code, __VA_ARGS__ }
#define CHEAP .cheap = true, .precision = SC_MIXES

/* clang-format off */
static const sc_op
    neg_op = SCALAR_OP("neg", SCULL_OP_NEG, CHEAP, .shape = number_shape, .gradient = neg_gradient),
    abs_op = SCALAR_OP("abs", SCULL_OP_ABS, CHEAP, .shape = number_shape, .gradient = abs_gradient),
    sqrt_op = SCALAR_OP("sqrt", SCULL_OP_SQRT, .shape = float_shape, .gradient = sqrt_gradient),
    exp_op = SCALAR_OP("exp", SCULL_OP_EXP, .shape = float_shape, .gradient = exp_gradient),
    log_op = SCALAR_OP("log", SCULL_OP_LOG, .shape = float_shape, .gradient = log_gradient),
    log1p_op = SCALAR_OP("log1p", SCULL_OP_LOG1P, .shape = float_shape, .gradient = log1p_gradient),
    tanh_op = SCALAR_OP("tanh", SCULL_OP_TANH, .precision = SC_MIXES, .shape = float_shape,
                        .gradient = tanh_gradient),
    erf_op = SCALAR_OP("erf", SCULL_OP_ERF, .precision = SC_MIXES, .shape = float_shape,
                       .gradient = erf_gradient),
    sin_op = SCALAR_OP("sin", SCULL_OP_SIN, .shape = float_shape, .gradient = sin_gradient),
    cos_op = SCALAR_OP("cos", SCULL_OP_COS, .shape = float_shape, .gradient = cos_gradient),
    floor_op = SCALAR_OP("floor", SCULL_OP_FLOOR, .shape = float_shape, .gradient = no_gradient),
    add_op = SCALAR_OP("add", SCULL_OP_ADD, CHEAP, .shape = number_shape, .gradient = add_gradient,
                       .simplify = arithmetic_simplify),
    sub_op = SCALAR_OP("sub", SCULL_OP_SUB, CHEAP, .shape = number_shape, .gradient = sub_gradient,
                       .simplify = arithmetic_simplify),
    mul_op = SCALAR_OP("mul", SCULL_OP_MUL, CHEAP, .shape = number_shape, .gradient = mul_gradient,
                       .simplify = arithmetic_simplify),
    div_op = SCALAR_OP("div", SCULL_OP_DIV, .shape = number_shape, .gradient = div_gradient,
                       .simplify = arithmetic_simplify),
    pow_op = SCALAR_OP("pow", SCULL_OP_POW, .shape = float_shape, .gradient = pow_gradient,
                       .simplify = pow_simplify),
    shrink_op = SCALAR_OP("shrink", SCULL_OP_SHRINK, CHEAP, .shape = float_shape),
    maximum_op = SCALAR_OP("maximum", SCULL_OP_MAXIMUM, CHEAP, .shape = any_shape,
                           .gradient = extremum_gradient),
    minimum_op = SCALAR_OP("minimum", SCULL_OP_MINIMUM, CHEAP, .shape = any_shape,
                           .gradient = extremum_gradient),
    equal_op = SCALAR_OP("equal", SCULL_OP_EQUAL, CHEAP, .shape = comparison_shape),
    less_op = SCALAR_OP("less", SCULL_OP_LESS, CHEAP, .shape = comparison_shape),
    less_equal_op = SCALAR_OP("less_equal", SCULL_OP_LESS_EQUAL, CHEAP, .shape = comparison_shape);
/* clang-format on */

scull_value *scull_neg(scull_graph *g, scull_value *x) { return sc_unary(g, &neg_op, x); }
scull_value *scull_abs(scull_graph *g, scull_value *x) { return sc_unary(g, &abs_op, x); }
scull_value *scull_sqrt(scull_graph *g, scull_value *x) { return sc_unary(g, &sqrt_op, x); }
scull_value *scull_exp(scull_graph *g, scull_value *x) { return sc_unary(g, &exp_op, x); }
scull_value *scull_log(scull_graph *g, scull_value *x) { return sc_unary(g, &log_op, x); }
scull_value *scull_log1p(scull_graph *g, scull_value *x) { return sc_unary(g, &log1p_op, x); }
scull_value *scull_tanh(scull_graph *g, scull_value *x) { return sc_unary(g, &tanh_op, x); }
scull_value *scull_erf(scull_graph *g, scull_value *x) { return sc_unary(g, &erf_op, x); }
scull_value *scull_sin(scull_graph *g, scull_value *x) { return sc_unary(g, &sin_op, x); }
scull_value *scull_cos(scull_graph *g, scull_value *x) { return sc_unary(g, &cos_op, x); }
scull_value *scull_floor(scull_graph *g, scull_value *x) { return sc_unary(g, &floor_op, x); }
scull_value *scull_add(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &add_op, a, b);
}
scull_value *scull_sub(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &sub_op, a, b);
}
scull_value *scull_mul(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &mul_op, a, b);
}
scull_value *scull_div(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &div_op, a, b);
}
scull_value *scull_pow(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &pow_op, a, b);
}
scull_value *scull_maximum(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &maximum_op, a, b);
}
scull_value *scull_minimum(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &minimum_op, a, b);
}
scull_value *scull_equal(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &equal_op, a, b);
}
scull_value *scull_less(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &less_op, a, b);
}
scull_value *scull_less_equal(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_binary(g, &less_equal_op, a, b);
}

sc_node *sc_shrink(scull_graph *g, sc_node *x, double below) {
    return sc_binary(g, &shrink_op, x, sc_like(g, x, below));
}

scull_value *scull_not(scull_graph *g, scull_value *x) {
    x = sc_checked(g, "not", x);
    return scull_equal(g, x, sc_like(g, x, 0));
}

static void where_shape(scull_graph *g, sc_node *n) {
    if (n->in[0]->type.dtype != SCULL_BOOL)
        sc_refuse(g, SCULL_ERR_TYPE, "where: the condition is %s, but must be a bool",
                  sc_describe(n->in[0]).chars);
    sc_need_equal_types(g, n, n->in[1], n->in[2]);
    broadcast_inputs(g, n);
    n->type.dtype = n->in[1]->type.dtype;
}

static sc_node *where_simplify(scull_graph *g, const sc_node *n) {
    if (n->in[0]->op != &sc_op_fill) return NULL;
    return sc_broadcast_to(g, n->in[n->in[0]->attrs.ints[0] ? 1 : 2], &n->type);
}

static const sc_op where_op = SCALAR_OP("where", SCULL_OP_SELECT, CHEAP, .shape = where_shape,
                                        .gradient = where_gradient, .simplify = where_simplify);

scull_value *scull_where(scull_graph *g, scull_value *condition, scull_value *yes,
                         scull_value *no) {
    return sc_add(g, &where_op,
                  {sc_checked(g, "where", condition), sc_checked(g, "where", yes),
                   sc_checked(g, "where", no)});
}

static void cast_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type = sc_dense(n->type.dtype, n->in[0]->type.rank, n->in[0]->type.shape);
}

static sc_node *cast_simplify(scull_graph *g, const sc_node *n) {
    sc_node *x = n->in[0];
    scull_dtype from = x->type.dtype, to = n->type.dtype;
    if (from == to) return x;
    if (x->op == &sc_op_fill && !sc_is_half(from)) {
        int64_t element;
        if (sc_is_float(from))
            sc_store_real(to, &element, from == SCULL_F32 ? (float)x->attrs.real : x->attrs.real);
        else
            sc_store_integer(to, &element, x->attrs.ints[0]);
        if (sc_is_float(to)) return sc_fill(g, &n->type, sc_load_real(to, &element));
        return sc_add(g, &sc_op_fill, .attrs.ints = {sc_load_integer(to, &element)},
                      .type = &n->type);
    }
    if (x->op == &sc_op_permute) /* so a weight and its gradient are converted as they lie */
        return sc_add(g, x->op, {scull_cast(g, x->in[0], n->type.dtype)}, .attrs = x->attrs);
    bool undoes_widening = x->op == &sc_op_cast && x->in[0]->type.dtype == to && sc_is_float(to) &&
                           sc_is_float(from) && sc_dtype_bytes(from) > sc_dtype_bytes(to);
    return undoes_widening ? x->in[0] : NULL;
}

const sc_op sc_op_cast =
    SCALAR_OP("cast", SCULL_OP_CAST, .cheap = true, .precision = SC_FOLLOWS, .shape = cast_shape,
              .gradient = cast_gradient, .simplify = cast_simplify);

scull_value *scull_cast(scull_graph *g, scull_value *x, scull_dtype dtype) {
    x = sc_checked(g, "cast", x);
    scull_operand type = sc_checked_type(g, "cast", dtype, 0, NULL, false);
    /* In the user's graph, an f32 may yet be narrowed, and then this must undo that. */
    if (dtype == SCULL_F32 && x->type.dtype == dtype && !sc_failed(g) && !g->expands_macros)
        return sc_widen(g, x);
    return x->type.dtype == dtype ? x : sc_add(g, &sc_op_cast, {x}, .type = &type);
}

/* These add no instruction to a program. The layout pass makes copies, which have other strides
 * than their inputs, and stores: copies in the memory of the variable in slot ints[0]. */
const sc_op sc_op_copy = SCALAR_OP("copy", SCULL_OP_STORE, .cheap = true);
const sc_op sc_op_store = SCALAR_OP("store", SCULL_OP_STORE, .cheap = false);

/* A value in memory, computed as soon as that frees what it comes from. */
const sc_op sc_op_kept = SCALAR_OP("kept", SCULL_OP_STORE, .cheap = false);

static sc_node *widen_decompose(scull_graph *g, const sc_node *n) {
    return scull_cast(g, n->in[0], n->type.dtype);
}

static void widen_shape(scull_graph *g, sc_node *n) {
    (void)g;
    if (sc_is_half(n->type.dtype)) n->type.dtype = SCULL_F32;
}

const sc_op sc_op_widen = {
    .name = "widen", .kind = SC_MACRO, .shape = widen_shape, .decompose = widen_decompose};

sc_node *sc_widen(scull_graph *g, sc_node *x) { return sc_add(g, &sc_op_widen, {x}); }

static sc_node *first_input(scull_graph *g, const sc_node *n) {
    (void)g;
    return n->in[0];
}

static const sc_op detach_op = {
    .name = "detach", .precision = SC_FOLLOWS, .gradient = no_gradient, .decompose = first_input};

scull_value *scull_detach(scull_graph *g, scull_value *x) { return sc_unary(g, &detach_op, x); }

static void if_training_shape(scull_graph *g, sc_node *n) {
    sc_need_equal_types(g, n, n->in[0], n->in[1]);
    if (!sc_shapes_fit(&n->in[0]->type, &n->in[1]->type))
        sc_refuse(g, SCULL_ERR_SHAPE, "if_training: it got %s and %s, but needs one shape",
                  sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars);
}

/* The bind pass makes the choice. ints[0] is 0, or the slot of a parameter that must be trained
 * too. */
const sc_op sc_op_if_training = {.name = "if_training", .shape = if_training_shape};

scull_value *scull_if_training(scull_graph *g, scull_value *training, scull_value *evaluating) {
    return sc_binary(g, &sc_op_if_training, training, evaluating);
}
