/* attention_graphs.c: cuDNN knows its fused attention by the pattern of these operations, so even
 * a product with 1 must stay. Its one-node descriptors take no mask. */
#include "devices/cuda/attention.h"

#include <math.h>

enum { NONE = -1, ROWS = 2, COLUMNS = 3 };

/* A dense value that is never stored: like x, but with that many columns unless they are NONE. */
static int temporary(sc_dnn_graph *g, int type, int x, int64_t columns) {
    sc_dnn_tensor t = {SC_DNN_VIRTUAL, type, .strides[COLUMNS] = 1};
    memcpy(t.shape, g->tensors[x].shape, sizeof t.shape);
    if (columns != NONE) t.shape[COLUMNS] = columns;
    for (int i = COLUMNS; i > 0; i--) t.strides[i - 1] = t.strides[i] * t.shape[i];
    return sc_dnn_add_tensor(g, t);
}

static int scalar(sc_dnn_graph *g, float value) {
    return sc_dnn_add_tensor(
        g, (sc_dnn_tensor){
               SC_DNN_BY_VALUE, CUDNN_DATA_FLOAT, {1, 1, 1, 1}, {1, 1, 1, 1}, .value = value});
}

static int swap_last_axes(sc_dnn_graph *g, int x) {
    sc_dnn_tensor *t = &g->tensors[x], old = *t;
    t->shape[ROWS] = old.shape[COLUMNS], t->strides[ROWS] = old.strides[COLUMNS];
    t->shape[COLUMNS] = old.shape[ROWS], t->strides[COLUMNS] = old.strides[ROWS];
    return x;
}

static int pointwise(sc_dnn_graph *g, int mode, int axis, int a, int b, int c, int result) {
    return sc_dnn_add_operation(
        g, (sc_dnn_operation){
               CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, mode, axis, {a, b, c}, result});
}

static int apply_into(sc_dnn_graph *g, int mode, int a, int b, int result) {
    return pointwise(g, mode, 0, a, b, NONE, result);
}

static int apply(sc_dnn_graph *g, int mode, int a, int b) {
    return apply_into(g, mode, a, b, temporary(g, CUDNN_DATA_FLOAT, a, NONE));
}

static int reduce_rows(sc_dnn_graph *g, int mode, int x) {
    return sc_dnn_add_operation(g, (sc_dnn_operation){CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                                                      mode, .in = {x, NONE, NONE},
                                                      temporary(g, CUDNN_DATA_FLOAT, x, 1)});
}

static int multiply_into(sc_dnn_graph *g, int a, int b, int result) {
    return sc_dnn_add_operation(g, (sc_dnn_operation){CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                                                      .in = {a, b, NONE}, result});
}

static int multiply(sc_dnn_graph *g, int a, int b) {
    return multiply_into(g, a, b, temporary(g, CUDNN_DATA_FLOAT, a, g->tensors[b].shape[COLUMNS]));
}

/* It also rounds to that type. */
static int transposed(sc_dnn_graph *g, int x, int type) {
    int result = temporary(g, type, x, NONE);
    memcpy(g->tensors[result].strides, g->tensors[x].strides, sizeof g->tensors->strides);
    return sc_dnn_add_operation(g, (sc_dnn_operation){CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                                                      .in = {x, NONE, NONE},
                                                      swap_last_axes(g, result)});
}

static int scores_of(sc_dnn_graph *g, const sc_attention *a, int q, int k_t, int scale) {
    int scores = apply(g, CUDNN_POINTWISE_MUL, multiply(g, q, k_t), scale);
    return a->has_mask ? apply(g, CUDNN_POINTWISE_ADD, scores, sc_dnn_in_memory(g, &a->mask))
                       : scores;
}

static int hide_future(sc_dnn_graph *g, const sc_attention *a, int scores) {
    if (!a->is_causal) return scores;
    int places[2];
    for (int i = 0; i < 2; i++)
        places[i] = pointwise(g, CUDNN_POINTWISE_GEN_INDEX, ROWS + i, scores, NONE, NONE,
                              temporary(g, CUDNN_DATA_INT32, scores, NONE));
    int is_seen = apply_into(g, CUDNN_POINTWISE_CMP_GE, places[0], places[1],
                             temporary(g, CUDNN_DATA_BOOLEAN, scores, NONE));
    int never = scalar(g, -INFINITY);
    return pointwise(g, CUDNN_POINTWISE_BINARY_SELECT, 0, scores, never, is_seen,
                     temporary(g, CUDNN_DATA_FLOAT, scores, NONE));
}

void sc_write_attention(sc_dnn_graph *g, const sc_attention *a) {
    int q = sc_dnn_in_memory(g, &a->q), k_t = swap_last_axes(g, sc_dnn_in_memory(g, &a->k));
    int v = sc_dnn_in_memory(g, &a->v), y = sc_dnn_in_memory(g, &a->y);
    int scores = hide_future(g, a, scores_of(g, a, q, k_t, scalar(g, a->scale)));
    int top = reduce_rows(g, CUDNN_REDUCE_TENSOR_MAX, scores);
    int powers = apply(g, CUDNN_POINTWISE_EXP, apply(g, CUDNN_POINTWISE_SUB, scores, top), NONE);
    int sum = reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, powers);
    int log_sum = apply(g, CUDNN_POINTWISE_LOG, sum, NONE);
    apply_into(g, CUDNN_POINTWISE_ADD, top, log_sum, sc_dnn_in_memory(g, &a->sums));
    int weights = temporary(g, g->tensors[q].type, scores, NONE);
    multiply_into(g, apply_into(g, CUDNN_POINTWISE_DIV, powers, sum, weights), v, y);
}

/* dq comes straight from its product. By way of an f32 tensor, cuDNN would sum it with atomics,
 * and not repeat its bits, though it marks no engine so. */
void sc_write_attention_gradient(sc_dnn_graph *g, const sc_attention *a) {
    int q = sc_dnn_in_memory(g, &a->q), k_t = swap_last_axes(g, sc_dnn_in_memory(g, &a->k));
    int v_t = swap_last_axes(g, sc_dnn_in_memory(g, &a->v)), y = sc_dnn_in_memory(g, &a->y);
    int dy = sc_dnn_in_memory(g, &a->dy), dq = sc_dnn_in_memory(g, &a->dq);
    int scale = scalar(g, a->scale), narrow = g->tensors[q].type;
    int dots = reduce_rows(g, CUDNN_REDUCE_TENSOR_ADD, apply(g, CUDNN_POINTWISE_MUL, dy, y));
    int one = scalar(g, 1);
    dots = apply_into(g, CUDNN_POINTWISE_MUL, dots, one, sc_dnn_in_memory(g, &a->dots));

    int scores = scores_of(g, a, q, k_t, scale);
    scores = apply(g, CUDNN_POINTWISE_SUB, scores, sc_dnn_in_memory(g, &a->sums));
    int weights = apply(g, CUDNN_POINTWISE_EXP, hide_future(g, a, scores), NONE);
    int dv = sc_dnn_in_memory(g, &a->dv);
    multiply_into(g, transposed(g, weights, narrow), dy, dv);

    int d_scores = apply(g, CUDNN_POINTWISE_SUB, multiply(g, dy, v_t), dots);
    d_scores = apply(g, CUDNN_POINTWISE_MUL, d_scores, weights);
    d_scores = apply(g, CUDNN_POINTWISE_MUL, d_scores, scale);
    int dk = sc_dnn_in_memory(g, &a->dk);
    multiply_into(g, transposed(g, d_scores, narrow), q, dk);
    multiply_into(g, d_scores, transposed(g, k_t, narrow), dq);
}
