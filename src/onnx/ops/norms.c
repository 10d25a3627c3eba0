/* norms.c: the normalizations. Their statistics are always in f32 or wider. */
#include "onnx/translate.h"

static double epsilon_of(sc_onnx_call *c) { return sc_onnx_real(c, "epsilon", 1e-5f); }

static sc_node *wide_input(scull_graph *g, sc_onnx_call *c, sc_node *x, int32_t least_rank) {
    sc_onnx_need_rank(c, x, least_rank, SCULL_MAX_RANK);
    sc_onnx_need(c, sc_is_float(x->type.dtype), "it got %s, but needs floats",
                 sc_describe(x).chars);
    return sc_as(g, x, sc_wide(x->type.dtype));
}

typedef struct moments {
    sc_node *mean, *variance;
} moments;

static moments moments_of(scull_graph *g, sc_node *x, uint32_t axes, bool centres) {
    sc_node *wide = sc_widen(g, x), *mean = sc_mean_over(g, wide, axes);
    return (moments){mean, centres ? sc_variance_over(g, x, mean, axes)
                                   : sc_mean_over(g, scull_mul(g, wide, wide), axes)};
}

/* x * scale + bias in x's type and shape. The bias may be NULL. */
static sc_node *affine(scull_graph *g, sc_node *x, sc_node *scale, sc_node *bias) {
    sc_node *y = scull_mul(g, x, sc_as(g, scale, x->type.dtype));
    return sc_broadcast_to(g, bias ? scull_add(g, y, sc_as(g, bias, x->type.dtype)) : y, &x->type);
}

/* ---- Over the last axes ---- */

enum { LAYER, RMS };

/* Also sets the outputs that are statistics. */
static sc_node *over_rows(scull_graph *g, sc_onnx_call *c, sc_node *x, double epsilon,
                          bool gives_mean) {
    bool centres = c->op->variant == LAYER;
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", -1), x->type.rank);
    if (sc_onnx_wants(c, 1) || sc_onnx_wants(c, 2)) {
        moments m = moments_of(g, x, sc_all_axes(x) >> axis << axis, centres);
        scull_dtype stash = sc_onnx_dtype(sc_onnx_int(c, "stash_type", 1));
        c->out[1] = sc_as(g, m.mean, stash);
        c->out[1 + gives_mean] = sc_as(g, sc_inverse_deviation(g, m.variance, epsilon), stash);
    }
    sc_node *rows = axis < x->type.rank - 1 ? scull_flatten(g, x, axis) : x;
    return sc_reshape_as(g, sc_normalize(g, rows, centres, epsilon), &x->type);
}

static sc_node *row_norm(scull_graph *g, sc_onnx_call *c) {
    bool centres = c->op->variant == LAYER;
    sc_node *y = over_rows(g, c, wide_input(g, c, c->in[0], 1), epsilon_of(c), centres);
    return sc_as(g, affine(g, y, c->in[1], c->in[2]), c->in[!centres]->type.dtype);
}

static sc_node *skip_norm(scull_graph *g, sc_onnx_call *c) {
    bool centres = c->op->variant == LAYER;
    sc_node *x = wide_input(g, c, c->in[0], 1), *bias = c->in[3 + centres];
    x = scull_add(g, x, sc_as(g, c->in[1], x->type.dtype));
    if (bias) x = scull_add(g, x, sc_as(g, bias, x->type.dtype));
    c->out[3] = sc_as(g, x, c->in[0]->type.dtype);
    x = over_rows(g, c, x, sc_onnx_real(c, "epsilon", 1e-12f), true);
    return sc_as(g, affine(g, x, c->in[2], centres ? c->in[3] : NULL), c->in[0]->type.dtype);
}

/* ---- By channel ---- */

/* A vector of `count` elements, each for an equal share of x's channels. */
static sc_node *by_channels(scull_graph *g, sc_onnx_call *c, int input, const sc_node *x,
                            int64_t count) {
    sc_node *vector = c->in[input];
    if (sc_onnx_need(c, vector->type.rank == 1 && vector->type.shape[0] == count,
                     "its input %d is %s, but needs %" PRId64 " elements", input,
                     sc_describe(vector).chars, count) &&
        count != x->type.shape[1])
        vector = sc_repeat(g, vector, 0, x->type.shape[1] / count, true);
    return sc_along(g, sc_as(g, vector, x->type.dtype), 1, x->type.rank);
}

/* Instance norm has a group for each channel. In opset 18, scales are for groups, not channels. */
static sc_node *group_norm(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = wide_input(g, c, c->in[0], 2);
    const scull_operand *type = &x->type;
    int64_t groups = sc_onnx_int(c, "num_groups", c->op->variant ? 0 : sc_max(type->shape[1], 1));
    if (!sc_onnx_need(c, groups > 0 && type->shape[1] % groups == 0,
                      "its num_groups must divide the channels of %s", sc_describe(x).chars))
        return x;
    /* Exports spell a group norm as an instance norm of reshaped images. Those keep their layout.
     */
    sc_node *images = c->in[0]->op == &sc_op_reshape ? c->in[0]->in[0] : x;
    if (images->type.rank <= type->rank || images->type.shape[0] != type->shape[0] ||
        !sc_elements(type) || images->type.shape[1] % sc_max(type->shape[1], 1))
        images = x;
    sc_node *y = sc_normalize_groups(g, sc_as(g, images, type->dtype), groups, epsilon_of(c));
    int64_t count = c->op->variant && c->node->version < 21 ? groups : type->shape[1];
    sc_node *scale = by_channels(g, c, 1, y, count);
    y = affine(g, y, scale, by_channels(g, c, 2, y, count));
    return sc_as(g, sc_reshape_as(g, y, type), c->in[0]->type.dtype);
}

enum { X, SCALE, BIAS, MEAN, VARIANCE };

/* It never takes a value that is not finite. */
static sc_node *moved(scull_graph *g, sc_onnx_call *c, int input, sc_node *seen) {
    double kept = sc_onnx_real(c, "momentum", SC_MOMENTUM);
    sc_node *old = sc_as(g, c->in[input], seen->type.dtype);
    sc_node *share = sc_times(g, sc_reshape_as(g, seen, &old->type), 1 - kept);
    sc_node *sum = scull_add(g, sc_times(g, old, kept), share);
    sum = scull_where(g, scull_not(g, sc_times(g, share, 0)), sum, old);
    return sc_as(g, sum, c->in[input]->type.dtype);
}

/* A layer follows the model's mode, and keeps the unbiased variance, as in PyTorch. A node whose
 * statistics come from inputs or go to outputs is in the mode that it says. */
static sc_node *batch_norm(scull_graph *g, sc_onnx_call *c) {
    const sc_onnx_node *node = c->node;
    sc_node *x = wide_input(g, c, c->in[X], 1), *in[VARIANCE + 1];
    if (x->type.rank == 1) x = sc_insert_axis(g, x, 1);
    for (int i = SCALE; i <= VARIANCE; i++) in[i] = by_channels(g, c, i, x, x->type.shape[1]);
    bool is_layer = node->in[MEAN]->kind == SC_ONNX_STATISTIC;
    bool says_training =
        sc_onnx_int(c, "training_mode", node->output_count > 3) &&
        (node->in[MEAN]->kind == SC_ONNX_INPUT || (sc_onnx_wants(c, 1) && node->out[1]->is_output));
    c->out[1] = c->in[MEAN], c->out[2] = c->in[VARIANCE];
    if (is_layer ? !c->translation->training || sc_onnx_is_frozen(c, SCALE) : !says_training) {
        sc_node *gain =
            scull_mul(g, sc_inverse_deviation(g, in[VARIANCE], epsilon_of(c)), in[SCALE]);
        x = affine(g, scull_sub(g, x, in[MEAN]), gain, in[BIAS]);
    } else {
        const scull_onnx *onnx = c->translation->onnx;
        sc_onnx_need(c, !is_layer || !onnx->splits_unasked,
                     "the file takes %" PRId64 " samples at a time, so this would see only those; "
                     "export it with a dynamic batch, or accept that with --micro-batch %" PRId64,
                     onnx->fixed_batch, onnx->fixed_batch);
        uint32_t axes = sc_all_axes(x) & ~2u;
        double count = (double)sc_count_over(&x->type, axes);
        moments m = moments_of(g, x, axes, true);
        x = sc_batch_norm(g, x, m.mean, sc_inverse_deviation(g, m.variance, epsilon_of(c)),
                          in[SCALE], in[BIAS]);
        c->out[1] = moved(g, c, MEAN, m.mean);
        if (!is_layer || count > 1)
            c->out[2] =
                moved(g, c, VARIANCE, sc_times(g, m.variance, is_layer ? count / (count - 1) : 1));
    }
    return sc_as(g, sc_reshape_as(g, x, &c->in[X]->type), c->in[X]->type.dtype);
}

#define ROWS "axis,epsilon,stash_type=1|10|11|16"

const sc_onnx_op sc_onnx_norms[] = {
    {"BatchNormalization", 5, 5, "epsilon,momentum,training_mode", .rule = batch_norm},
    {"InstanceNormalization", 3, 3, "epsilon", .rule = group_norm},
    {"GroupNormalization", 3, 3, "epsilon,num_groups,stash_type", .rule = group_norm, .variant = 1},
    {"LayerNormalization", 2, 3, ROWS, .rule = row_norm, .variant = LAYER},
    {"RMSNormalization", 2, 2, ROWS, .rule = row_norm, .variant = RMS},
    {"SimplifiedLayerNormalization", 2, 2, ROWS, .rule = row_norm, .variant = RMS},
    {"com.microsoft:SkipLayerNormalization", 3, 5, "epsilon", .rule = skip_norm, .variant = LAYER},
    {"com.microsoft:SkipSimplifiedLayerNormalization", 3, 4, "epsilon", .rule = skip_norm,
     .variant = RMS},
    {0}};
