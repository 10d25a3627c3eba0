/* attention.c: scaled dot-product attention, and the rotary embedding that often comes before it.
 * device.h defines the two kernels. Their decompositions hold the whole matrix of scores. */
#include "base/float_mode.h"
#include "graph/ops/ops.h"

#include <math.h>

enum { Q, K, V, MASK, DY, SUMS };

static void attention_shape(scull_graph *g, sc_node *n) {
    const scull_operand *q = &n->in[Q]->type, *k = &n->in[K]->type, *v = &n->in[V]->type;
    sc_need_float(g, n, n->in[Q]);
    sc_need_equal_types(g, n, n->in[Q], n->in[K]);
    sc_need_equal_types(g, n, n->in[Q], n->in[V]);
    bool heads_fit =
        q->shape[1] < 0 || k->shape[1] < 0 || (k->shape[1] && q->shape[1] % k->shape[1] == 0);
    if (q->rank != 4 || k->rank != 4 || !sc_shapes_fit(k, v) ||
        !sc_dims_fit(q->shape[0], k->shape[0]) || !sc_dims_fit(q->shape[3], k->shape[3]) ||
        !heads_fit)
        sc_refuse(
            g, SCULL_ERR_SHAPE,
            "attention: it got %s, %s and %s, but needs queries [samples, heads, positions, "
            "width], "
            "and keys and values [samples, key heads, key positions, width], where the key heads "
            "divide the heads",
            sc_describe(n->in[Q]).chars, sc_describe(n->in[K]).chars, sc_describe(n->in[V]).chars);
    scull_operand scores = {.rank = 4,
                            .shape = {q->shape[0], q->shape[1], q->shape[2], k->shape[2]}},
                  both = scores;
    if (!sc_broadcast_shapes(&both, &n->in[MASK]->type) || !sc_shapes_fit(&both, &scores))
        sc_refuse(
            g, SCULL_ERR_SHAPE,
            "attention: the mask is %s, but must broadcast to [samples, heads, positions, key "
            "positions], %s",
            sc_describe(n->in[MASK]).chars, strchr(sc_text_of(&scores).chars, '['));
    n->type.shape[1] = q->shape[2];
    n->type.shape[2] = q->shape[1];
}

/* Keys or values, wide, with a head for each of the queries'. */
static sc_node *for_each_head(scull_graph *g, const sc_node *n, int which) {
    const int64_t *s = n->in[which]->type.shape, heads = n->in[Q]->type.shape[1];
    sc_node *x = sc_reshape(g, sc_widen(g, n->in[which]), s[0], s[1], 1, s[2], s[3]);
    x = scull_broadcast(g, x, 5, (int64_t[]){s[0], s[1], heads / s[1], s[2], s[3]});
    return sc_reshape(g, x, s[0], heads, s[2], s[3]);
}

static double scale_of(const sc_node *n) {
    return n->attrs.real != 0 ? n->attrs.real
                              : 1 / sqrt((double)sc_max(n->in[Q]->type.shape[3], 1));
}

/* [samples, heads, positions, key positions]; a row that sees no key is zeros. */
static sc_node *weights_of(scull_graph *g, const sc_node *n) {
    sc_node *q = sc_widen(g, n->in[Q]), *never = sc_like(g, q, -INFINITY);
    sc_node *scores =
        sc_times(g, scull_matmul(g, q, sc_flipped(g, for_each_head(g, n, K))), scale_of(n));
    scores = scull_add(g, scores, scull_cast(g, n->in[MASK], q->type.dtype));
    if (n->attrs.ints[0]) {
        sc_node *key = sc_index_along(g, &scores->type, 3);
        scores = scull_where(g, scull_less_equal(g, key, sc_index_along(g, &scores->type, 2)),
                             scores, never);
    }
    sc_node *top = sc_max_over(g, scores, 1u << 3), *is_blind = scull_equal(g, top, never);
    sc_node *powers =
        scull_exp(g, scull_sub(g, scores, scull_where(g, is_blind, sc_like(g, q, 0), top)));
    sc_node *total = sc_sum_over(g, powers, 1u << 3);
    return scull_div(g, powers, scull_where(g, is_blind, sc_like(g, q, 1), total));
}

static sc_node *attention_decompose(scull_graph *g, const sc_node *n) {
    sc_node *weights = weights_of(g, n), *y = scull_matmul(g, weights, for_each_head(g, n, V));
    return scull_cast(g, scull_transpose(g, y, 1, 2), n->type.dtype);
}

/* dy: wide, [samples, heads, positions, width]. */
static sc_node *scores_gradient(scull_graph *g, const sc_node *n, sc_node *weights, sc_node *dy) {
    sc_node *by_weight = scull_matmul(g, dy, sc_flipped(g, for_each_head(g, n, V)));
    sc_node *dot = sc_sum_over(g, scull_mul(g, weights, by_weight), 1u << 3);
    return scull_mul(g, weights, scull_sub(g, by_weight, dot));
}

static sc_node *gradient_decompose(scull_graph *g, const sc_node *n) {
    sc_node *dy = scull_transpose(g, sc_widen(g, n->in[DY]), 1, 2), *weights = weights_of(g, n);
    sc_node *scores = sc_times(g, scores_gradient(g, n, weights, dy), scale_of(n)), *parts[3];
    parts[Q] = scull_matmul(g, scores, for_each_head(g, n, K));
    parts[K] = scull_matmul(g, sc_flipped(g, scores), sc_widen(g, n->in[Q]));
    parts[V] = scull_matmul(g, sc_flipped(g, weights), dy);
    return scull_cast(g, scull_transpose(g, scull_concat(g, 3, parts, 2), 1, 2), n->type.dtype);
}

static const sc_op gradient_op = {.name = "attention_gradient", .decompose = gradient_decompose};

static void add_gradients(scull_graph *g, const sc_op *op, sc_node *n, sc_node *dy, sc_node *dx[]) {
    scull_operand type = n->type;
    const int64_t *k = n->in[K]->type.shape;
    type.shape[1] += 2 * k[2];
    sc_node *all = sc_add(g, op, {n->in[Q], n->in[K], n->in[V], n->in[MASK], dy}, .attrs = n->attrs,
                          .type = &type);
    for (int64_t i = Q, start = 0; i <= V; start += n->in[i++]->type.shape[2]) {
        sc_node *part = scull_slice(g, all, 1, start, start + n->in[i]->type.shape[2], 1);
        if (i != Q && k[1] != type.shape[2]) {
            part = sc_reshape(g, part, k[0], k[2], k[1], type.shape[2] / k[1], k[3]);
            part = sc_drop_axes(g, sc_sum_over(g, part, 1u << 3), 1u << 3);
        }
        dx[i] = scull_transpose(g, part, 1, 2);
    }
}

static void attention_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    add_gradients(g, &gradient_op, n, dy, dx);
    /* Only a mask that is trained keeps this alive. */
    sc_node *weights = weights_of(g, n);
    sc_node *scores = scores_gradient(g, n, weights, scull_transpose(g, sc_widen(g, dy), 1, 2));
    dx[MASK] = scull_cast(g, sc_sum_to(g, scores, &n->in[MASK]->type), n->in[MASK]->type.dtype);
}

static bool attention_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    const scull_operand *mask = &n->in[MASK]->type;
    axes[Q] = 2;
    if (mask->rank > 1 && mask->shape[mask->rank - 2] > 1) axes[MASK] = mask->rank - 2;
    return axis == 1 && !n->attrs.ints[0];
}

static const sc_op attention_op = {.name = "attention",
                                   .commutes = attention_commutes,
                                   .precision = SC_NARROWS,
                                   .shape = attention_shape,
                                   .gradient = attention_gradient,
                                   .decompose = attention_decompose};

/* ---- With two ranges of keys for each query, in the place of the mask ---- */

sc_node *sc_mask_of_ranges(scull_graph *g, sc_node *ranges, int64_t key_count, scull_dtype dtype) {
    sc_node *keys = scull_iota(g, key_count), *is_seen[2], *zero = scull_scalar(g, dtype, 0);
    for (int64_t i = 0; i < 2; i++)
        is_seen[i] = scull_minimum(
            g, scull_less_equal(g, scull_slice(g, ranges, 1, 2 * i, 2 * i + 1, 1), keys),
            scull_less(g, keys, scull_slice(g, ranges, 1, 2 * i + 1, 2 * i + 2, 1)));
    return scull_where(g, scull_maximum(g, is_seen[0], is_seen[1]), zero,
                       sc_like(g, zero, -INFINITY));
}

static sc_node *ranges_decompose(scull_graph *g, const sc_node *n) {
    sc_node *mask =
        sc_mask_of_ranges(g, n->in[MASK], n->in[K]->type.shape[2], sc_wide(n->type.dtype));
    if (n->input_count == DY)
        return sc_add(g, &attention_op, {n->in[Q], n->in[K], n->in[V], mask}, .attrs = n->attrs);
    return sc_add(g, &gradient_op, {n->in[Q], n->in[K], n->in[V], mask, n->in[DY]},
                  .attrs = n->attrs, .type = &n->type);
}

static const sc_op ranges_gradient_op = {.name = "attention_in_ranges_gradient",
                                         .decompose = ranges_decompose};

static void ranges_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    add_gradients(g, &ranges_gradient_op, n, dy, dx);
}

static void ranges_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type.shape[1] = n->in[Q]->type.shape[2];
    n->type.shape[2] = n->in[Q]->type.shape[1];
}

static const sc_op ranges_op = {.name = "attention_in_ranges",
                                .precision = SC_NARROWS,
                                .shape = ranges_shape,
                                .gradient = ranges_gradient,
                                .decompose = ranges_decompose};

sc_node *sc_attention_in_ranges(scull_graph *g, sc_node *queries, sc_node *keys, sc_node *values,
                                sc_node *ranges, double scale) {
    sc_node *y =
        sc_add(g, &ranges_op, {queries, keys, values, ranges}, .attrs = {{false, true}, scale});
    return scull_transpose(g, y, 1, 2);
}

/* ---- For a device that keeps each row's sum for the gradient ---- */

static const sc_op with_sums_op = {.name = SC_ATTENTION_WITH_SUMS},
                   from_sums_op = {.name = "attention_gradient_from_sums"};

/* NULL if the device declines it. */
static sc_node *add_if_taken(scull_graph *g, sc_request *request, int32_t input_count) {
    sc_node draft = {.op = request->op,
                     .input_count = input_count,
                     .in = request->in,
                     .type = *request->type,
                     .attrs = request->attrs};
    return g->must_decompose(g->must_decompose_user, &draft) ? NULL : sc_add_request(g, request);
}

/* The gradient's is the twin of the forward pass's, or of its repeat. */
static sc_node *with_sums(scull_graph *g, const sc_request *like) {
    const scull_operand *q = &like->in[Q]->type;
    int64_t bytes = sc_round_up(sc_bytes(q), 16) + 8 * sc_dim_product(q, 0, 3);
    scull_operand type = sc_dense(q->dtype, 1, &(int64_t){bytes / sc_dtype_bytes(q->dtype)});
    sc_request request = {&with_sums_op, .attrs = like->attrs, &type,
                          .is_repeat = like->in[Q]->is_repeat};
    memcpy(request.in, like->in, DY * sizeof(sc_node *));
    return add_if_taken(g, &request, DY);
}

static sc_node *from_sums(scull_graph *g, const sc_node *old, const sc_request *like) {
    scull_operand type = old->type;
    sc_request request = *like;
    if (old->in[K]->type.shape[2] == old->in[Q]->type.shape[2])
        type.shape[1] /= 3, type.shape[2] *= 3;
    type = sc_dense(type.dtype, type.rank, type.shape);
    request.op = &from_sums_op, request.type = &type;
    request.in[SUMS] = with_sums(g, like);
    return request.in[SUMS] ? add_if_taken(g, &request, SUMS + 1) : NULL;
}

sc_node *sc_attention_by_sums(scull_graph *g, const sc_node *old, const sc_request *like) {
    bool has_ranges = old->op == &ranges_op || old->op == &ranges_gradient_op;
    if (has_ranges && g->must_decompose(g->must_decompose_user, old)) return NULL;
    if (old->op == &gradient_op || old->op == &ranges_gradient_op) return from_sums(g, old, like);
    if (old->op == &attention_op || old->op == &ranges_op) {
        sc_node *all = with_sums(g, like);
        if (!all) return NULL;
        return sc_reshape_as(g, scull_slice(g, all, 0, 0, sc_elements(&old->type), 1), &old->type);
    }
    /* Only slices read the gradient. */
    if (!old->input_count || like->in[0]->op != &from_sums_op ||
        sc_same_shape(&like->in[0]->type, &old->in[0]->type))
        return NULL;
    int64_t heads = old->type.shape[2], part = sc_slice_of(old).start / old->type.shape[1];
    return scull_slice(g, like->in[0], 2, part * heads, (part + 1) * heads, 1);
}

scull_value *scull_attention(scull_graph *g, scull_value *queries, scull_value *keys,
                             scull_value *values, scull_value *mask,
                             const scull_attention_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    scull_attention_options o = {0};
    if (!sc_failed(g))
        sc_adopt(g, sc_read_sized(g->host, "scull_attention_options", &o, sizeof o, options));
    if (!isfinite(o.scale))
        sc_refuse(g, SCULL_ERR_USAGE, "attention: the scale is %g, but must be finite", o.scale);
    sc_node *q = sc_checked(g, "attention", queries),
            *zero = scull_scalar(g, sc_wide(q->type.dtype), 0);
    bool has_mask = mask != NULL;
    mask = mask ? sc_checked(g, "attention", mask) : zero;
    if (mask->type.dtype == SCULL_BOOL)
        mask = scull_where(g, mask, zero, sc_like(g, zero, -INFINITY));
    if (!sc_is_float(mask->type.dtype) && sc_is_float(q->type.dtype))
        sc_refuse(
            g, SCULL_ERR_TYPE,
            "attention: the mask is %s, but must be a bool or a float; convert it with scull_cast",
            sc_describe(mask).chars);
    sc_node *y =
        sc_add(g, &attention_op,
               {q, sc_checked(g, "attention", keys), sc_checked(g, "attention", values), mask},
               .attrs = {{o.causal, has_mask}, o.scale});
    return scull_transpose(g, y, 1, 2);
}

/* The width is seen as [2, pairs], or as [pairs, 2]; swapping a pair is then a view. */
static sc_node *turned(scull_graph *g, sc_node *x, const scull_operand *paired, int32_t side,
                       sc_node *cosine, sc_node *sine) {
    sc_node *minus_sine = scull_neg(g, sine);
    sine = scull_where(g, scull_not(g, sc_index_along(g, paired, side)), minus_sine, sine);
    sc_node *pairs = sc_reshape_as(g, x, paired);
    sc_node *straight = scull_mul(g, sc_widen(g, pairs), cosine);
    sc_node *swapped = sc_widen(g, sc_reversed(g, pairs, side));
    sc_node *y = scull_add(g, straight, scull_mul(g, swapped, sine));
    return sc_reshape_as(g, scull_cast(g, y, x->type.dtype), &x->type);
}

static sc_node *rotary_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = n->in[0];
    scull_dtype wide = sc_wide(x->type.dtype);
    int32_t last = x->type.rank - 1, side = last + (int32_t)n->attrs.ints[0],
            pair = 2 * last + 1 - side;
    scull_operand paired = x->type, places = n->in[1]->type;
    int64_t pairs = x->type.shape[last] / 2;
    paired.rank++;
    paired.shape[side] = 2;
    paired.shape[pair] = pairs;
    places.shape[places.rank++] = 1;
    places.shape[places.rank++] = 1;

    /* In f64: at position 100,000 an f32 angle would be off by 0.01. */
    sc_node *index = scull_cast(g, sc_index_along(g, &paired, pair), SCULL_F64);
    sc_node *frequency = scull_pow(g, sc_like(g, index, n->attrs.real),
                                   sc_times(g, index, -1 / (double)sc_max(pairs, 1)));
    sc_node *angle =
        scull_mul(g, scull_cast(g, sc_reshape_as(g, n->in[1], &places), SCULL_F64), frequency);
    sc_node *cosine = scull_cast(g, scull_cos(g, angle), wide);
    return turned(g, x, &paired, side, cosine, scull_cast(g, scull_sin(g, angle), wide));
}

static void rotary_shape(scull_graph *g, sc_node *n) {
    scull_operand rows = n->type;
    int64_t width = rows.rank ? rows.shape[--rows.rank] : 1;
    scull_operand both = rows;
    sc_need_float(g, n, n->in[0]);
    if (width % 2 == 1 || n->type.rank == SCULL_MAX_RANK ||
        !sc_broadcast_shapes(&both, &n->in[1]->type) || !sc_shapes_fit(&both, &rows))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "rotary: it got %s at the positions %s, but needs a rank below %d, an even last "
                  "dimension, and positions that broadcast to the other axes",
                  sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars, SCULL_MAX_RANK);
}

static void rotary_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_add(g, n->op, {dy, scull_neg(g, n->in[1])}, .attrs = n->attrs);
}

static const sc_op rotary_op = {.name = "rotary",
                                .precision = SC_FOLLOWS,
                                .shape = rotary_shape,
                                .gradient = rotary_gradient,
                                .decompose = rotary_decompose};

scull_value *scull_rotary(scull_graph *g, scull_value *x, scull_value *positions, double base,
                          bool interleaved) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "rotary", x);
    positions = sc_checked_integers(g, "rotary", "positions", positions);
    if (!(base > 0 && isfinite(base)))
        sc_refuse(g, SCULL_ERR_USAGE, "rotary: the base is %g, but must be above 0, such as 10000",
                  base);
    return sc_add(g, &rotary_op, {x, positions}, .attrs = {{interleaved}, base});
}

/* ---- The same with the caller's own angles ---- */

static sc_node *rotate_decompose(scull_graph *g, const sc_node *n) {
    scull_operand paired = n->type;
    int32_t side = paired.rank++ - 1;
    paired.shape[side + 1] = paired.shape[side] / 2;
    paired.shape[side] = 2;
    return turned(g, n->in[0], &paired, side, n->in[1], n->in[2]);
}

static void rotate_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_rotate(g, dy, n->in[1], scull_neg(g, n->in[2]));
}

static const sc_op rotate_op = {.name = "rotate",
                                .precision = SC_FOLLOWS,
                                .gradient = rotate_gradient,
                                .decompose = rotate_decompose};

sc_node *sc_rotate(scull_graph *g, sc_node *x, sc_node *cosine, sc_node *sine) {
    return sc_add(g, &rotate_op, {x, cosine, sine});
}
