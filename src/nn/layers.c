/* layers.c: ops with their parameters, laid out and drawn as in PyTorch. */
#include "base/float_mode.h"
#include "base/unknowns.h"
#include "graph/ops/ops.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const char *member_name(scull_graph *g, const char *layer, const char *member) {
    size_t size = sc_failed(g) ? 0 : strlen(layer) + strlen(member) + 2;
    char *name = sc_graph_alloc(g, (int64_t)size, 1);
    if (name) snprintf(name, size, "%s.%s", layer, member);
    return name;
}

typedef scull_value *declarer(scull_graph *g, const char *name, scull_value *initial);

/* The weight of that name if there is one, else a new one. */
static sc_node *shared(scull_graph *g, declarer *declare, const char *name, sc_node *initial) {
    sc_node *known = scull_lookup(g, name);
    if (!known) return declare(g, name, initial);
    if (known->type.dtype != initial->type.dtype || !sc_same_shape(&known->type, &initial->type))
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s exists, but this layer needs %s; give the layer another name",
                         sc_describe(known).chars, sc_describe(initial).chars);
    return known;
}

static sc_node *drawn(scull_graph *g, const char *layer, const char *member,
                      const scull_operand *type, int64_t fan_in) {
    const char *name = member_name(g, layer, member);
    double bound = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0;
    sc_node *initial = /* a name is drawn once, and a second use needs just the type */
        scull_lookup(g, name)
            ? sc_fill(g, type, 0)
            : scull_uniform(g, name, type->dtype, type->rank, type->shape, -bound, bound);
    return shared(g, scull_parameter, name, initial);
}

/* The dimension of x that sizes a layer's weights. */
static int64_t input_width(scull_graph *g, const char *op, const char *name, sc_node *x,
                           int32_t axis, const char *what) {
    if (!sc_checked_name(g, op, name)) return 0;
    if (!sc_is_float(x->type.dtype))
        sc_refuse(g, SCULL_ERR_TYPE,
                  "%s '%s': it got %s, but a float type is needed; convert it with scull_cast", op,
                  name, sc_describe(x).chars);
    if (axis < 0 || axis >= x->type.rank || x->type.shape[axis] < 0)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': it got %s, but needs %s", op, name,
                  sc_describe(x).chars, what);
    return sc_failed(g) ? 0 : x->type.shape[axis];
}

static void need_size(scull_graph *g, const char *op, const char *name, const char *what,
                      int64_t size) {
    if (size < 0 && g && g->unknowns.count && size <= sc_unknown_dim(0) / 2)
        sc_refuse(
            g, SCULL_ERR_SHAPE,
            "%s '%s': %s depends on an unknown dimension, but weights need a size that is known",
            op, name, what);
    if (size < 0)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s '%s': %s is %" PRId64 ", but must be 0 or more", op, name,
                  what, size);
}

scull_value *scull_linear(scull_graph *g, const char *name, scull_value *x, int64_t features,
                          bool bias) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "linear", x);
    int64_t width =
        input_width(g, "linear", name, x, x->type.rank - 1, "a last axis of known size");
    need_size(g, "linear", name, "features", features);
    scull_operand type = {.dtype = x->type.dtype, .rank = 2, .shape = {features, width}};
    sc_node *weight = scull_transpose(g, drawn(g, name, "weight", &type, width), 0, 1);
    sc_node *y = x->type.rank > 1
                     ? scull_matmul(g, x, weight)
                     : sc_reshape(g, scull_matmul(g, sc_reshape(g, x, 1, width), weight), features);
    type.rank = 1;
    return bias ? scull_add(g, y, drawn(g, name, "bias", &type, width)) : y;
}

/* A vector, shaped to broadcast along axis 1 of x. */
static sc_node *by_channel(scull_graph *g, sc_node *vector, const sc_node *x) {
    scull_operand type = x->type;
    for (int32_t i = 0; i < type.rank; i++) type.shape[i] = i == 1 ? vector->type.shape[0] : 1;
    return sc_reshape_as(g, vector, &type);
}

scull_value *scull_conv_layer(scull_graph *g, const char *name, scull_value *x, int64_t channels,
                              const scull_window *window, bool bias) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "conv", x);
    int64_t width = input_width(g, "conv", name, x, x->type.rank == 4 ? 1 : -1,
                                "[samples, channels, height, width] with known channels");
    need_size(g, "conv", name, "channels", channels);
    sc_attributes attrs = sc_checked_window(g, "conv", window, NULL);
    if (sc_failed(g)) return sc_checked(g, "conv", x);
    const int64_t *kernel = attrs.ints + SCULL_WINDOW_KERNEL;
    scull_operand type = {
        .dtype = x->type.dtype,
        .rank = 4,
        .shape = {channels, width / attrs.ints[SCULL_WINDOW_GROUPS], kernel[0], kernel[1]}};
    int64_t fan_in = sc_size_is_sane(&type) ? sc_dim_product(&type, 1, 4) : 0;
    sc_node *y = scull_conv(g, x, drawn(g, name, "weight", &type, fan_in), window);
    type.rank = 1;
    return bias ? scull_add(g, y, by_channel(g, drawn(g, name, "bias", &type, fan_in), y)) : y;
}

/* For training: the bind pass takes `frozen` if the parameter is. */
static sc_node *if_trained(scull_graph *g, const sc_node *parameter, sc_node *trained,
                           sc_node *frozen) {
    return sc_add(g, &sc_op_if_training, {trained, frozen}, .attrs.ints = {sc_slot_of(parameter)});
}

/* A layer that is used twice moves its statistics twice. They never take a value that is not
 * finite, and stay as they are while the layer's weight is frozen. */
static void move_toward(scull_graph *g, const sc_node *weight, sc_node *running, sc_node *seen,
                        double momentum, sc_node *is_valid) {
    sc_node **assigned = NULL;
    for (int64_t i = 0; !sc_failed(g) && i < g->assignments.count; i++)
        if (g->assignments.items[i].variable == running) assigned = &g->assignments.items[i].value;
    sc_node *old = assigned ? *assigned : running;
    sc_node *share = sc_times(g, sc_reshape_as(g, seen, &running->type), momentum);
    sc_node *moved = scull_add(g, sc_times(g, old, 1 - momentum), share);
    sc_node *is_finite = scull_not(g, sc_times(g, share, 0));
    moved = scull_where(g, scull_minimum(g, is_valid, is_finite), moved, old);
    moved = if_trained(g, weight, moved, old);
    if (assigned)
        *assigned = moved;
    else
        scull_assign(g, running, moved);
}

scull_value *scull_batch_norm(scull_graph *g, const char *name, scull_value *x, double momentum,
                              double epsilon) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "batch_norm", x);
    int64_t channels =
        input_width(g, "batch_norm", name, x, 1, "[samples, channels, ...] with known channels");
    if (!(momentum >= 0 && momentum <= 1 && epsilon >= 0 && isfinite(epsilon)))
        sc_refuse(g, SCULL_ERR_USAGE,
                  "batch_norm '%s': momentum is %g and epsilon %g, but they must be from 0 to 1, "
                  "and 0 or more",
                  name, momentum, epsilon);
    scull_dtype dtype = sc_wide(x->type.dtype);
    sc_node *ones = scull_full(g, dtype, 1, &channels, 1),
            *zeros = scull_full(g, dtype, 1, &channels, 0);
    sc_node *weight = shared(g, scull_parameter, member_name(g, name, "weight"), ones);
    sc_node *scale = by_channel(g, weight, x);
    sc_node *bias =
        by_channel(g, shared(g, scull_parameter, member_name(g, name, "bias"), zeros), x);
    sc_node *running_mean = shared(g, scull_statistic, member_name(g, name, "running_mean"), zeros);
    sc_node *running_var = shared(g, scull_statistic, member_name(g, name, "running_var"), ones);

    uint32_t axes = sc_all_axes(x) & ~2u;
    sc_node *wide = sc_widen(g, x), *mean = sc_mean_over(g, wide, axes);
    sc_node *variance = sc_variance_over(g, x, mean, axes);
    sc_node *training =
        sc_batch_norm(g, x, mean, sc_inverse_deviation(g, variance, epsilon), scale, bias);

    sc_node *count = sc_integer(g, 1);
    for (int32_t i = 0; i < x->type.rank; i++)
        if (i != 1) count = scull_mul(g, count, scull_extent_value(g, x->type.shape[i]));
    count = scull_cast(g, count, dtype);
    sc_node *unbiased = scull_mul(g, variance, scull_div(g, count, sc_plus(g, count, -1)));
    move_toward(g, weight, running_mean, mean, momentum,
                scull_less(g, sc_like(g, count, 0), count));
    move_toward(g, weight, running_var, unbiased, momentum,
                scull_less(g, sc_like(g, count, 1), count));

    sc_node *fixed = by_channel(g, sc_inverse_deviation(g, running_var, epsilon), x);
    sc_node *centre = by_channel(g, running_mean, x);
    /* The op's gradient holds only for the batch's own statistics. */
    sc_node *frozen = scull_mul(g, scull_sub(g, wide, centre), scull_mul(g, fixed, scale));
    frozen = scull_cast(g, scull_add(g, frozen, bias), x->type.dtype);
    return scull_if_training(g, if_trained(g, weight, training, frozen),
                             sc_batch_norm(g, x, centre, fixed, scale, bias));
}

static sc_node *row_norm(scull_graph *g, const char *op, const char *name, sc_node *x, bool centres,
                         double epsilon) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, op, x);
    int64_t width = input_width(g, op, name, x, x->type.rank - 1, "a last axis of known size");
    if (!(epsilon >= 0 && isfinite(epsilon)))
        sc_refuse(g, SCULL_ERR_USAGE, "%s '%s': epsilon is %g, but must be 0 or more", op, name,
                  epsilon);
    sc_node *ones = scull_full(g, x->type.dtype, 1, &width, 1);
    sc_node *scale = shared(g, scull_parameter, member_name(g, name, "weight"), ones);
    sc_node *y = scull_mul(g, sc_normalize(g, x, centres, epsilon), scale);
    if (!centres) return y;
    sc_node *zeros = scull_full(g, x->type.dtype, 1, &width, 0);
    return scull_add(g, y, shared(g, scull_parameter, member_name(g, name, "bias"), zeros));
}

scull_value *scull_layer_norm(scull_graph *g, const char *name, scull_value *x, double epsilon) {
    return row_norm(g, "layer_norm", name, x, true, epsilon);
}

scull_value *scull_rms_norm(scull_graph *g, const char *name, scull_value *x, double epsilon) {
    return row_norm(g, "rms_norm", name, x, false, epsilon);
}

scull_value *scull_embedding(scull_graph *g, const char *name, scull_value *ids, int64_t rows,
                             int64_t width, const scull_embedding_options *options) {
    scull_embedding_options o;
    if (!sc_checked_name(g, "embedding", name) ||
        !sc_adopt(g, sc_read_sized(g->host, "scull_embedding_options", &o, sizeof o, options)))
        return sc_checked(g, "embedding", ids);
    need_size(g, "embedding", name, "rows", rows);
    need_size(g, "embedding", name, "width", width);
    int64_t padding_id = o.padding_id ? *o.padding_id : -1;
    if (o.padding_id && (padding_id < 0 || padding_id >= rows))
        return sc_refuse(g, SCULL_ERR_USAGE,
                         "embedding '%s': the padding id is %" PRId64
                         ", but must be from 0 to %" PRId64,
                         name, padding_id, rows - 1);
    name = member_name(g, name, "weight");
    int64_t shape[] = {rows, width};
    sc_node *initial = scull_lookup(g, name) ? scull_full(g, SCULL_F32, 2, shape, 0)
                                             : scull_normal(g, name, SCULL_F32, 2, shape, 0,
                                                            o.deviation != 0 ? o.deviation : 1);
    if (o.padding_id) {
        sc_node *row = sc_index_along(g, &initial->type, 0);
        initial = sc_zero_unless(g, scull_not(g, scull_equal(g, row, sc_integer(g, padding_id))),
                                 initial);
    }
    return sc_look_up_rows(g, shared(g, scull_parameter, name, initial), ids, padding_id);
}
