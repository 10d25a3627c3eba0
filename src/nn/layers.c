/* layers.c: ops with their parameters, laid out and drawn as in PyTorch. */
#include "base/float_mode.h"
#include "nn/parameters.h"

#include <inttypes.h>
#include <math.h>

scull_value *scull_linear(scull_graph *g, const char *name, scull_value *x, int64_t features,
                          bool bias) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "linear", x);
    int64_t width =
        sc_input_width(g, "linear", name, x, x->type.rank - 1, "a last axis of known size");
    sc_need_size(g, "linear", name, "features", features);
    scull_operand type = {.dtype = x->type.dtype, .rank = 2, .shape = {features, width}};
    sc_node *weight =
        scull_transpose(g, sc_drawn_weight(g, name, "weight", &type, (double)width), 0, 1);
    sc_node *y = x->type.rank > 1
                     ? scull_matmul(g, x, weight)
                     : sc_reshape(g, scull_matmul(g, sc_reshape(g, x, 1, width), weight), features);
    type.rank = 1;
    return bias ? scull_add(g, y, sc_drawn_weight(g, name, "bias", &type, (double)width)) : y;
}

static sc_node *conv_layer(scull_graph *g, const char *name, sc_node *x, int64_t channels,
                           const scull_window *window, bool bias, bool is_transposed) {
    SC_USE_OUR_FLOAT_MODE();
    const char *op = is_transposed ? "conv_transpose" : "conv";
    x = sc_checked(g, op, x);
    int64_t width = sc_input_width(g, op, name, x, x->type.rank == 4 ? 1 : -1,
                                   "[samples, channels, height, width] with known channels");
    sc_need_size(g, op, name, "channels", channels);
    sc_attributes attrs = sc_checked_window(g, op, window, NULL);
    if (sc_failed(g)) return sc_checked(g, op, x);
    const int64_t *kernel = attrs.ints + SCULL_WINDOW_KERNEL;
    int64_t groups = attrs.ints[SCULL_WINDOW_GROUPS];
    if (is_transposed && channels % groups)
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "%s '%s': its %" PRId64 " groups must divide its %" PRId64 " channels", op,
                         name, groups, channels);
    scull_operand type = {.dtype = x->type.dtype,
                          .rank = 4,
                          .shape = {is_transposed ? width : channels,
                                    (is_transposed ? channels : width) / groups, kernel[0],
                                    kernel[1]}};
    double fan_in = sc_size_is_sane(&type) ? (double)sc_dim_product(&type, 1, 4) : 0;
    sc_node *weights = sc_drawn_weight(g, name, "weight", &type, fan_in);
    sc_node *y = (is_transposed ? scull_conv_transpose : scull_conv)(g, x, weights, window);
    if (!bias) return y;
    type = sc_dense(type.dtype, 1, &channels);
    return scull_add(g, y, sc_by_channel(g, sc_drawn_weight(g, name, "bias", &type, fan_in), y));
}

scull_value *scull_conv_layer(scull_graph *g, const char *name, scull_value *x, int64_t channels,
                              const scull_window *window, bool bias) {
    return conv_layer(g, name, x, channels, window, bias, false);
}

scull_value *scull_conv_transpose_layer(scull_graph *g, const char *name, scull_value *x,
                                        int64_t channels, const scull_window *window, bool bias) {
    return conv_layer(g, name, x, channels, window, bias, true);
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
        sc_input_width(g, "batch_norm", name, x, 1, "[samples, channels, ...] with known channels");
    if (!(momentum >= 0 && momentum <= 1 && epsilon >= 0 && isfinite(epsilon)))
        sc_refuse(g, SCULL_ERR_USAGE,
                  "batch_norm '%s': momentum is %g and epsilon %g, but they must be from 0 to 1, "
                  "and 0 or more",
                  name, momentum, epsilon);
    scull_dtype dtype = sc_wide(x->type.dtype);
    sc_node *ones = scull_full(g, dtype, 1, &channels, 1),
            *zeros = scull_full(g, dtype, 1, &channels, 0);
    sc_node *weight = sc_shared_weight(g, scull_parameter, sc_member_name(g, name, "weight"), ones);
    sc_node *scale = sc_by_channel(g, weight, x);
    sc_node *bias = sc_by_channel(
        g, sc_shared_weight(g, scull_parameter, sc_member_name(g, name, "bias"), zeros), x);
    sc_node *running_mean =
        sc_shared_weight(g, scull_statistic, sc_member_name(g, name, "running_mean"), zeros);
    sc_node *running_var =
        sc_shared_weight(g, scull_statistic, sc_member_name(g, name, "running_var"), ones);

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

    sc_node *fixed = sc_by_channel(g, sc_inverse_deviation(g, running_var, epsilon), x);
    sc_node *centre = sc_by_channel(g, running_mean, x);
    /* The op's gradient holds only for the batch's own statistics. */
    sc_node *frozen = scull_mul(g, scull_sub(g, wide, centre), scull_mul(g, fixed, scale));
    frozen = scull_cast(g, scull_add(g, frozen, bias), x->type.dtype);
    return scull_if_training(g, if_trained(g, weight, training, frozen),
                             sc_batch_norm(g, x, centre, fixed, scale, bias));
}

static void need_epsilon(scull_graph *g, const char *op, const char *name, double epsilon) {
    if (!(epsilon >= 0 && isfinite(epsilon)))
        sc_refuse(g, SCULL_ERR_USAGE, "%s '%s': epsilon is %g, but must be 0 or more", op, name,
                  epsilon);
}

scull_value *scull_group_norm(scull_graph *g, const char *name, scull_value *x, int64_t groups,
                              double epsilon) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "group_norm", x);
    int64_t channels =
        sc_input_width(g, "group_norm", name, x, 1, "[samples, channels, ...] with known channels");
    need_epsilon(g, "group_norm", name, epsilon);
    if (groups < 1 || channels % groups)
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "group_norm '%s': %" PRId64 " groups do not divide the channels of %s", name,
                  groups, sc_describe(x).chars);
    sc_node *scale = sc_filled_weight(g, name, "weight", x->type.dtype, channels, 1);
    sc_node *bias = sc_filled_weight(g, name, "bias", x->type.dtype, channels, 0);
    sc_node *y = sc_normalize_groups(g, x, groups, epsilon);
    y = scull_mul(g, y, sc_by_channel(g, scale, x));
    return scull_add(g, y, sc_by_channel(g, bias, x));
}

static sc_node *row_norm(scull_graph *g, const char *op, const char *name, sc_node *x, bool centres,
                         double epsilon) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, op, x);
    int64_t width = sc_input_width(g, op, name, x, x->type.rank - 1, "a last axis of known size");
    need_epsilon(g, op, name, epsilon);
    sc_node *scale = sc_filled_weight(g, name, "weight", x->type.dtype, width, 1);
    sc_node *y = scull_mul(g, sc_normalize(g, x, centres, epsilon), scale);
    if (!centres) return y;
    return scull_add(g, y, sc_filled_weight(g, name, "bias", x->type.dtype, width, 0));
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
    sc_need_size(g, "embedding", name, "rows", rows);
    sc_need_size(g, "embedding", name, "width", width);
    int64_t padding_id = o.padding_id ? *o.padding_id : -1;
    if (o.padding_id && (padding_id < 0 || padding_id >= rows))
        return sc_refuse(g, SCULL_ERR_USAGE,
                         "embedding '%s': the padding id is %" PRId64
                         ", but must be from 0 to %" PRId64,
                         name, padding_id, rows - 1);
    name = sc_member_name(g, name, "weight");
    int64_t shape[] = {rows, width};
    sc_node *initial = scull_lookup(g, name) ? scull_full(g, SCULL_F32, 2, shape, 0)
                                             : scull_normal(g, name, SCULL_F32, 2, shape, 0,
                                                            o.deviation != 0 ? o.deviation : 1);
    if (o.padding_id) {
        sc_node *row = sc_index_along(g, &initial->type, 0);
        initial = sc_zero_unless(g, scull_not(g, scull_equal(g, row, sc_integer(g, padding_id))),
                                 initial);
    }
    return sc_look_up_rows(g, sc_shared_weight(g, scull_parameter, name, initial), ids, padding_id);
}
