/* source.c: values that come from no other: variables, constants, indexes and random numbers. */
#include "base/float_mode.h"
#include "base/random.h"
#include "graph/ops/ops.h"

#include <math.h>

static const sc_op variable_op = {.name = "variable", .kind = SC_VARIABLE};

sc_node *sc_variable(scull_graph *g, int32_t slot, const scull_operand *type, const char *name) {
    return sc_add(g, &variable_op, .attrs.ints = {slot}, .type = type, .name = name);
}

/* ints[1] is where it starts, in elements from the slot's address. */
sc_node *sc_span_of(scull_graph *g, const sc_node *variable, int64_t *first) {
    scull_operand span = {.dtype = variable->type.dtype, .rank = 1, .shape = {1}, .strides = {1}};
    *first = 0;
    for (int32_t i = 0; i < variable->type.rank; i++) {
        int64_t reach = (variable->type.shape[i] - 1) * variable->type.strides[i];
        span.shape[0] += reach < 0 ? -reach : reach;
        *first -= sc_min(reach, 0);
    }
    return sc_add(g, &variable_op, .attrs.ints = {sc_slot_of(variable), -*first}, .type = &span,
                  .name = variable->name);
}

sc_node *sc_scalar_variable(scull_graph *g, int32_t slot, scull_dtype dtype) {
    return sc_variable(g, slot, &(scull_operand){.dtype = dtype}, NULL);
}

/* Floats are in `real`, unrounded so that f64 precision gets all their digits; others in ints[0].
 */
const sc_op sc_op_fill = {.name = "fill", .kind = SC_SCALAR, .opcode = SCULL_OP_CONSTANT};

sc_node *sc_fill(scull_graph *g, const scull_operand *type, double value) {
    if (sc_is_float(type->dtype)) return sc_add(g, &sc_op_fill, .attrs.real = value, .type = type);
    int64_t element;
    sc_store_real(type->dtype, &element, value);
    return sc_add(g, &sc_op_fill, .attrs.ints = {sc_load_integer(type->dtype, &element)},
                  .type = type);
}

sc_node *sc_integer(scull_graph *g, int64_t value) {
    return sc_add(g, &sc_op_fill, .attrs.ints = {value},
                  .type = &(scull_operand){.dtype = SCULL_I64});
}

sc_node *sc_like(scull_graph *g, const sc_node *x, double value) {
    return sc_fill(g, &(scull_operand){.dtype = x->type.dtype}, value);
}

bool sc_is_filled_with(const sc_node *x, double value) {
    return x->op == &sc_op_fill &&
           (sc_is_float(x->type.dtype) ? x->attrs.real : (double)x->attrs.ints[0]) == value;
}

scull_value *scull_full(scull_graph *g, scull_dtype dtype, int32_t rank, const int64_t *shape,
                        double value) {
    SC_USE_OUR_FLOAT_MODE();
    scull_operand type = sc_checked_type(g, "full", dtype, rank, shape, false);
    return sc_fill(g, &type, value);
}

scull_value *scull_scalar(scull_graph *g, scull_dtype dtype, double value) {
    return scull_full(g, dtype, 0, NULL, value);
}

/* Each element's row-major offset. */
static const sc_op index_op = {.name = "index", .kind = SC_SCALAR, .opcode = SCULL_OP_INDEX};

scull_value *scull_iota(scull_graph *g, int64_t dim) {
    scull_operand type = sc_checked_type(g, "iota", SCULL_I64, 1, &dim, false);
    return sc_add(g, &index_op, .type = &type);
}

sc_node *sc_index_along(scull_graph *g, const scull_operand *t, int32_t axis) {
    scull_operand type = {.dtype = SCULL_I64, .rank = t->rank};
    for (int32_t i = 0; i < t->rank; i++) type.shape[i] = i == axis ? t->shape[i] : 1;
    return sc_add(g, &index_op, .type = &type);
}

static void dim_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type = (scull_operand){.dtype = SCULL_I64};
}

static sc_node *dim_decompose(scull_graph *g, const sc_node *n) {
    return sc_integer(g, n->in[0]->type.shape[0]);
}

static const sc_op dim_op = {
    .name = "extent", .kind = SC_MACRO, .shape = dim_shape, .decompose = dim_decompose};

scull_value *scull_extent_value(scull_graph *g, int64_t dim) {
    return sc_add(g, &dim_op, {scull_iota(g, dim)});
}

/* ints[0] is the stream. */
static const sc_op random_op = {.name = "random", .kind = SC_SCALAR, .opcode = SCULL_OP_RANDOM};

sc_node *sc_random(scull_graph *g, const scull_operand *t, uint32_t stream, sc_node *seed,
                   sc_node *step, sc_node *start) {
    scull_operand type = sc_dense(SCULL_F32, t->rank, t->shape);
    return sc_add(g, &random_op, {seed, step, start}, .attrs.ints = {stream}, .type = &type);
}

sc_node *sc_random_start(scull_graph *g, const scull_operand *t) {
    if (sc_failed(g) || !g->samples) return sc_integer(g, 0);
    sc_node *first_sample = sc_scalar_variable(g, SC_SLOT_FIRST_SAMPLE, SCULL_I64);
    return scull_mul(g, first_sample, sc_integer(g, sc_elements(t) / g->samples));
}

/* 24 random bits as an f32 in [0, 1): 16 from one stream, and 8 from the next. */
static sc_node *uniform_decompose(scull_graph *g, const sc_node *n) {
    uint32_t stream = (uint32_t)n->attrs.ints[0];
    int32_t axis = (int32_t)n->attrs.ints[SC_SAMPLE_AXIS];
    scull_operand type = n->type; /* with the samples first */
    if (axis > 0) type.shape[0] = n->type.shape[axis], type.shape[axis] = n->type.shape[0];
    sc_node *start = axis < 0 ? sc_integer(g, 0) : sc_random_start(g, &type);
    sc_node *high = sc_random(g, &type, stream, n->in[0], n->in[1], start);
    sc_node *low = sc_random(g, &type, stream + 1, n->in[0], n->in[1], start);
    low = sc_times(g, scull_floor(g, sc_times(g, low, 0x1p8)), 0x1p-24);
    sc_node *unit = scull_cast(g, scull_add(g, high, low), n->type.dtype);
    return axis > 0 ? scull_transpose(g, unit, 0, axis) : unit;
}

static const sc_op uniform_op = {
    .name = "uniform", .is_per_sample = true, .kind = SC_MACRO, .decompose = uniform_decompose};

static void refuse_second_use(scull_graph *g, const char *op, const char *name, uint32_t stream) {
    for (int64_t i = 0; !sc_failed(g) && i < g->dropouts.count; i++) {
        const sc_node *earlier = g->dropouts.items[i];
        if (earlier->attrs.ints[0] == stream && earlier->name && !strcmp(earlier->name, name))
            sc_refuse(g, SCULL_ERR_USAGE,
                      "%s '%s': it would draw the same numbers as the earlier value of that name; "
                      "give it another name, or use that value again",
                      op, name);
    }
}

/* In the wide form of `dtype`. Each `draw` of one name is independent of the others. */
static sc_node *unit_uniform(scull_graph *g, const char *op, const char *name, uint32_t draw,
                             scull_dtype dtype, int32_t rank, const int64_t *shape) {
    uint32_t stream = sc_checked_name(g, op, name) ? sc_stream_of(name) + 2 * draw : 0;
    scull_operand type = sc_checked_type(g, op, dtype, rank, shape, false);
    if (!sc_is_float(type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE, "%s '%s': it is %s, but a float type is needed", op, name,
                  scull_dtype_name(dtype));
    type.dtype = sc_wide(type.dtype);
    sc_node *seed = sc_scalar_variable(g, SC_SLOT_SEED, SCULL_I64);
    sc_node *step = sc_scalar_variable(g, SC_SLOT_STEP, SCULL_I64);
    if (!draw) refuse_second_use(g, op, name, stream);
    sc_node *unit =
        sc_add(g, &uniform_op, {seed, step}, .attrs.ints = {stream}, .type = &type, .name = name);
    if (!draw && !sc_failed(g)) (void)SC_APPEND(g, g->dropouts, unit);
    return unit;
}

scull_value *scull_uniform(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                           const int64_t *shape, double low, double high) {
    SC_USE_OUR_FLOAT_MODE();
    sc_node *unit = unit_uniform(g, "uniform", name, 0, dtype, rank, shape);
    return scull_cast(g, sc_plus(g, sc_times(g, unit, high - low), low), dtype);
}

/* Box and Muller's method. */
scull_value *scull_normal(scull_graph *g, const char *name, scull_dtype dtype, int32_t rank,
                          const int64_t *shape, double mean, double deviation) {
    sc_node *u = unit_uniform(g, "normal", name, 0, dtype, rank, shape);
    sc_node *v = unit_uniform(g, "normal", name, 1, dtype, rank, shape);
    sc_node *radius = scull_sqrt(g, sc_times(g, scull_log(g, sc_plus(g, u, 0x1p-24)), -2));
    sc_node *unit = scull_mul(g, radius, scull_cos(g, sc_times(g, v, 2 * M_PI)));
    return scull_cast(g, sc_plus(g, sc_times(g, unit, deviation), mean), dtype);
}
