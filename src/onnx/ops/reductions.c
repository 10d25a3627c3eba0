/* reductions.c: the Reduce ops, running sums, and the places of extremes. */
#include "onnx/translate.h"

#include <math.h>

enum {
    SUM,
    MEAN,
    MAX,
    MIN,
    PRODUCT,
    L1,
    SUM_SQUARE,
    L2 /* from here: in floats */,
    LOG_SUM,
    LOG_SUM_EXP
};

static sc_node *log_sum_exp(scull_graph *g, sc_node *x, uint32_t axes) {
    sc_node *top = scull_detach(g, sc_max_over(g, x, axes));
    top = sc_zero_unless(g, scull_less(g, scull_abs(g, top), sc_like(g, x, INFINITY)), top);
    return scull_add(g, scull_log(g, sc_sum_over(g, scull_exp(g, scull_sub(g, x, top)), axes)),
                     top);
}

/* Its gradient is 0 where it is 0, as in PyTorch. */
static sc_node *length(scull_graph *g, sc_node *x, uint32_t axes) {
    sc_node *squares = sc_sum_over(g, scull_mul(g, x, x), axes);
    return scull_sqrt(g, sc_zero_unless(g, scull_cast(g, squares, SCULL_BOOL), squares));
}

static sc_node *reduced(scull_graph *g, int kind, sc_node *x, uint32_t axes) {
    switch (kind) {
    case SUM: return sc_sum_over(g, x, axes);
    case MEAN:
        if (sc_is_float(x->type.dtype)) return sc_mean_over(g, x, axes);
        sc_node *sum = sc_sum_over(g, x, axes);
        return scull_div(g, sum, sc_integer(g, sc_count_over(&x->type, axes)));
    case MAX: return sc_max_over(g, x, axes);
    case MIN: return sc_min_over(g, x, axes);
    case PRODUCT: return sc_product_over(g, x, axes);
    case L1: return sc_sum_over(g, scull_abs(g, x), axes);
    case SUM_SQUARE: return sc_sum_over(g, scull_mul(g, x, x), axes);
    case L2: return length(g, x, axes);
    case LOG_SUM: return scull_log(g, sc_sum_over(g, x, axes));
    default: return log_sum_exp(g, x, axes);
    }
}

static sc_node *reduce(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    int kind = c->op->variant;
    scull_dtype dtype = x->type.dtype;
    uint32_t axes = sc_onnx_axes(c, sc_onnx_ints(c, 1, "axes"), x->type.rank);
    if (!axes && !sc_onnx_int(c, "noop_with_empty_axes", 0)) axes = sc_all_axes(x);
    if (kind != MAX && kind != MIN)
        x = sc_as(g, x, kind >= L2 && !sc_is_float(dtype) ? SCULL_F64 : sc_wide(dtype));
    x = sc_as(g, reduced(g, kind, x, axes), dtype);
    return sc_drop_axes(g, x, sc_onnx_int(c, "keepdims", 1) ? 0 : axes);
}

static sc_node *place_of_extreme(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = sc_as(g, c->in[0], sc_wide(c->in[0]->type.dtype));
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", 0), x->type.rank);
    int64_t dim = x->type.shape[axis];
    bool takes_last = sc_onnx_int(c, "select_last_index", 0);
    sc_onnx_need(c, dim > 0, "its axis is empty");
    if (c->op->variant == MIN) /* -1 - x, since the lowest integer has no negative */
        x = scull_sub(g, sc_like(g, x, sc_is_float(x->type.dtype) ? 0 : -1), x);
    sc_node *place = scull_argmax(g, takes_last ? sc_reversed(g, x, axis) : x, axis);
    if (takes_last) place = scull_sub(g, sc_integer(g, dim - 1), place);
    return sc_onnx_int(c, "keepdims", 1) ? sc_insert_axis(g, place, axis) : place;
}

static sc_node *running_sum(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    sc_ints axes = sc_onnx_ints(c, 1, NULL);
    if (!sc_onnx_need(c, axes.count == 1, "it needs one axis")) return x;
    int32_t axis = sc_onnx_axis(c, axes.items[0], x->type.rank);
    bool goes_back = sc_onnx_int(c, "reverse", 0);
    if (goes_back) x = sc_reversed(g, x, axis);
    if (sc_onnx_int(c, "exclusive", 0)) x = sc_pad(g, x, axis, 1, -1, sc_like(g, x, 0));
    x = scull_cumsum(g, x, axis);
    return goes_back ? sc_reversed(g, x, axis) : x;
}

#define REDUCE(name, kind)                                                                         \
    { name, 1, 2, "axes,keepdims,noop_with_empty_axes", .rule = reduce, .variant = kind }

const sc_onnx_op sc_onnx_reductions[] = {
    REDUCE("ReduceSum", SUM),
    REDUCE("ReduceMean", MEAN),
    REDUCE("ReduceMax", MAX),
    REDUCE("ReduceMin", MIN),
    REDUCE("ReduceProd", PRODUCT),
    REDUCE("ReduceL1", L1),
    REDUCE("ReduceL2", L2),
    REDUCE("ReduceSumSquare", SUM_SQUARE),
    REDUCE("ReduceLogSum", LOG_SUM),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP),
    {"ArgMax", 1, 1, "axis,keepdims,select_last_index", .rule = place_of_extreme, .variant = MAX},
    {"ArgMin", 1, 1, "axis,keepdims,select_last_index", .rule = place_of_extreme, .variant = MIN},
    {"CumSum", 2, 2, "exclusive,reverse", .rule = running_sum},
    {0}};
