/* conv.c: two-dimensional convolution and its two gradients, each a matmul over unfolded patches.
 */
#include "graph/ops/ops.h"

#include <inttypes.h>

static int64_t groups_of(const sc_node *n) { return n->attrs.ints[SCULL_WINDOW_GROUPS]; }

/* [N, groups, C / groups * KH * KW, OH * OW] */
static sc_node *patch_matrices(scull_graph *g, const sc_node *n, sc_node *x) {
    sc_node *patches = sc_unfold(g, x, &n->attrs, 0);
    const scull_operand *t = &patches->type;
    return sc_reshape(g, patches, t->shape[0], groups_of(n), sc_dim_product(t, 1, 4) / groups_of(n),
                      sc_dim_product(t, 4, 6));
}

/* [groups, O / groups, C / groups * KH * KW] */
static sc_node *weight_matrices(scull_graph *g, const sc_node *n, sc_node *w) {
    return sc_reshape(g, w, groups_of(n), w->type.shape[0] / groups_of(n),
                      sc_dim_product(&w->type, 1, 4));
}

/* [N, groups, O / groups, OH * OW] */
static sc_node *output_matrices(scull_graph *g, const sc_node *n, sc_node *y) {
    const int64_t *shape = y->type.shape;
    return sc_reshape(g, y, shape[0], groups_of(n), shape[1] / groups_of(n), shape[2] * shape[3]);
}

static sc_node *conv_decompose(scull_graph *g, const sc_node *n) {
    sc_node *w = weight_matrices(g, n, n->in[1]);
    return sc_reshape_as(g, scull_matmul(g, w, patch_matrices(g, n, n->in[0])), &n->type);
}

/* Both gradients are sums of products, so their parts stay wide. */
static sc_node *input_gradient_decompose(scull_graph *g, const sc_node *n) {
    const int64_t *out = n->in[0]->type.shape, *kernel = n->in[1]->type.shape + 2;
    sc_node *w = sc_flipped(g, weight_matrices(g, n, sc_widen(g, n->in[1])));
    sc_node *patches = scull_matmul(g, w, output_matrices(g, n, sc_widen(g, n->in[0])));
    patches =
        sc_reshape(g, patches, out[0], n->type.shape[1], kernel[0], kernel[1], out[2], out[3]);
    return scull_cast(g, sc_fold(g, patches, &n->attrs, &n->type), n->type.dtype);
}

static sc_node *weight_gradient_decompose(scull_graph *g, const sc_node *n) {
    sc_node *patches = sc_flipped(g, patch_matrices(g, n, sc_widen(g, n->in[0])));
    sc_node *by_sample = scull_matmul(g, output_matrices(g, n, sc_widen(g, n->in[1])), patches);
    return scull_cast(g, sc_reshape_as(g, sc_sum_over(g, by_sample, 1), &n->type), n->type.dtype);
}

static const sc_op weight_gradient_op = {.name = "conv_weight_gradient",
                                         .decompose = weight_gradient_decompose};

static void transpose_shape(scull_graph *g, sc_node *n) {
    sc_need_float(g, n, n->in[0]);
    sc_need_equal_types(g, n, n->in[0], n->in[1]);
    n->type.dtype = n->in[0]->type.dtype;
}

static void transpose_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *w = n->in[1];
    dx[1] = sc_add(g, &weight_gradient_op, {dy, n->in[0]}, .attrs = n->attrs, .type = &w->type);
    dx[0] = sc_add(g, &sc_op_conv, {dy, w}, .attrs = n->attrs);
}

static const sc_op input_gradient_op = {.name = "conv_input_gradient",
                                        .precision = SC_NARROWS,
                                        .shape = transpose_shape,
                                        .gradient = transpose_gradient,
                                        .decompose = input_gradient_decompose};

sc_node *sc_conv_transpose(scull_graph *g, sc_node *y, sc_node *weights,
                           const sc_attributes *window, const scull_operand *image) {
    return sc_add(g, &input_gradient_op, {y, weights}, .attrs = *window, .type = image);
}

/* The weights' gradient comes first: x may be free before its own gradient needs room. */
static void conv_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *x = n->in[0], *w = n->in[1];
    dx[1] = sc_add(g, &weight_gradient_op, {x, dy}, .attrs = n->attrs, .type = &w->type);
    dx[0] = sc_conv_transpose(g, dy, w, &n->attrs, &x->type);
}

static void conv_shape(scull_graph *g, sc_node *n) {
    sc_node *x = n->in[0], *w = n->in[1];
    sc_window_shape(g, n);
    sc_need_equal_types(g, n, x, w);
    int64_t channels = x->type.shape[1], groups = groups_of(n);
    if (w->type.shape[0] % groups ||
        (channels >= 0 && (channels % groups || channels / groups != w->type.shape[1])))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "conv: the input is %s and the weights %s, in %" PRId64
                  " group(s); the groups must divide the weights' first dimension, and the input's "
                  "channels must be the groups times their second",
                  sc_describe(x).chars, sc_describe(w).chars, groups);
    n->type.shape[1] = w->type.shape[0];
}

const sc_op sc_op_conv = {.name = "conv",
                          .precision = SC_NARROWS,
                          .shape = conv_shape,
                          .gradient = conv_gradient,
                          .decompose = conv_decompose};

scull_value *scull_conv(scull_graph *g, scull_value *x, scull_value *weights,
                        const scull_window *window) {
    x = sc_checked(g, "conv", x);
    weights = sc_checked(g, "conv", weights);
    if (weights->type.rank != 4 || !sc_shape_is_known(&weights->type))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "conv: the weights are %s, but must be [out channels, in channels / groups, "
                  "height, width], with no unknown",
                  sc_describe(weights).chars);
    return sc_add(g, &sc_op_conv, {x, weights},
                  .attrs = sc_checked_window(g, "conv", window, weights->type.shape + 2));
}

/* ---- Transposed, where the result's size follows from the input's ---- */

/* The last of `ints` holds both output paddings. */
enum { OUTPUT_PADDINGS = SCULL_WINDOW_GROUPS + 1, PADDING_BITS = 32 };

int64_t sc_output_padding(const sc_node *n, int axis) {
    return n->attrs.ints[OUTPUT_PADDINGS] >> (axis * PADDING_BITS) & INT32_MAX;
}

static void transposed_shape(scull_graph *g, sc_node *n) {
    sc_node *x = n->in[0], *w = n->in[1];
    transpose_shape(g, n);
    if (x->type.rank != 4 || !sc_dims_fit(x->type.shape[1], w->type.shape[0]) ||
        w->type.shape[0] % groups_of(n) || w->type.shape[1] > INT32_MAX)
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "conv_transpose: the input is %s and the weights %s, in %" PRId64
                  " group(s); the input must be [samples, channels, height, width], and its "
                  "channels the weights' first dimension, which the groups divide",
                  sc_describe(x).chars, sc_describe(w).chars, groups_of(n));
    if (sc_failed(g)) return;
    n->type.shape[1] = w->type.shape[1] * groups_of(n);
    for (int i = 0; i < 2; i++) {
        const int64_t *ints = n->attrs.ints + i;
        int64_t *dim = &n->type.shape[2 + i], given = *dim;
        *dim = SCULL_INFER;
        if (given < 0) continue;
        if (given && given <= INT32_MAX)
            *dim = (given - 1) * ints[SCULL_WINDOW_STRIDE] + sc_output_padding(n, i) +
                   (ints[SCULL_WINDOW_KERNEL] - 1) * ints[SCULL_WINDOW_DILATION] + 1 -
                   ints[SCULL_WINDOW_PAD_BEFORE] - ints[SCULL_WINDOW_PAD_AFTER];
        if (*dim < 1)
            sc_refuse(g, SCULL_ERR_SHAPE,
                      "conv_transpose: %s would give a result with no %s; use less padding",
                      sc_describe(x).chars, i ? "width" : "height");
    }
}

static sc_node *transposed_decompose(scull_graph *g, const sc_node *n) {
    sc_attributes window = n->attrs;
    window.ints[OUTPUT_PADDINGS] = 0;
    return sc_conv_transpose(g, n->in[0], n->in[1], &window, &n->type);
}

static const sc_op transposed_op = {.name = "conv_transpose",
                                    .kind = SC_COMPOSITE,
                                    .precision = SC_NARROWS,
                                    .shape = transposed_shape,
                                    .decompose = transposed_decompose};

scull_value *scull_conv_transpose(scull_graph *g, scull_value *x, scull_value *weights,
                                  const scull_window *window) {
    const char *op = transposed_op.name;
    x = sc_checked(g, op, x);
    weights = sc_checked(g, op, weights);
    if (weights->type.rank != 4 || !sc_shape_is_known(&weights->type))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "conv_transpose: the weights are %s, but must be [in channels, out channels / "
                  "groups, height, width], with no unknown",
                  sc_describe(weights).chars);
    sc_attributes attrs = sc_checked_window(g, op, window, weights->type.shape + 2);
    scull_window w = {0};
    if (!sc_failed(g)) sc_adopt(g, sc_read_sized(g->host, "scull_window", &w, sizeof w, window));
    for (int i = 0; i < 2; i++) {
        int64_t padding = w.output_padding[i];
        if (padding < 0 || padding >= attrs.ints[SCULL_WINDOW_STRIDE + i])
            return sc_refuse(g, SCULL_ERR_USAGE,
                             "conv_transpose: the output padding is %" PRId64
                             ", but must be 0 or more, and below the stride",
                             padding);
        attrs.ints[OUTPUT_PADDINGS] |= padding << (i * PADDING_BITS);
    }
    return sc_add(g, &transposed_op, {x, weights}, .attrs = attrs);
}
