/* ops.c: each op of a user's graph in ONNX's ops, for any opset from 11. What ONNX has only in its
 * later opsets is spelt out as PyTorch spells it, which runtimes and fuse.c know. */
#include "base/list.h"
#include "base/math.h"
#include "base/unknowns.h"
#include "graph/ops/recurrent.h"
#include "graph/ops/resize.h"
#include "onnx/write/draft.h"

#include <math.h>

#define OP(...) sc_onnx_draft_op(d, __VA_ARGS__)

typedef struct call {
    sc_export_stage *stage;
    const sc_node *n;
    const char *const *in;
    const char *op; /* ONNX's, for a rule that several share */
} call;

/* ---- Small builders ---- */

static const char *needs_opset(sc_onnx_draft *d, const char *what, int opset) {
    return sc_onnx_draft_refuse(d, SCULL_ERR_UNSUPPORTED,
                                "%s needs opset %d, but the file has %" PRId64, what, opset,
                                d->opset);
}

static const char *number(sc_onnx_draft *d, const call *c, double value) {
    return sc_onnx_draft_number(d, c->n->type.dtype, value);
}

static const char *as(sc_onnx_draft *d, const char *x, scull_dtype from, scull_dtype to) {
    if (from == to) return x;
    x = OP("Cast", x);
    sc_onnx_draft_int(d, "to", sc_onnx_code(to));
    return x;
}

/* That input, in the result's type. */
static const char *converted(sc_onnx_draft *d, const call *c, int input) {
    return as(d, c->in[input], c->n->in[input]->type.dtype, c->n->type.dtype);
}

static const char *along(sc_onnx_draft *d, const char *op, int64_t axis, const char *a,
                         const char *b) {
    const char *y = OP(op, a, b);
    sc_onnx_draft_int(d, "axis", axis);
    return y;
}

/* For an op whose axes were an attribute before that opset. */
static const char *over(sc_onnx_draft *d, const char *op, int64_t since, const char *x,
                        int64_t count, const int64_t *axes) {
    if (d->opset >= since) return OP(op, x, sc_onnx_draft_vector(d, count, axes));
    x = OP(op, x);
    sc_onnx_draft_ints(d, "axes", count, axes);
    return x;
}

static const char *unsqueezed(sc_onnx_draft *d, const char *x, int64_t axis) {
    return over(d, "Unsqueeze", 13, x, 1, &axis);
}

static const char *permuted(sc_onnx_draft *d, const char *x, int64_t rank, const int64_t *order) {
    x = OP("Transpose", x);
    sc_onnx_draft_ints(d, "perm", rank, order);
    return x;
}

/* The `count` axes from `axis` come first; or if `undoes`, go back there. */
static const char *fronted(sc_onnx_draft *d, const char *x, int64_t rank, int64_t axis,
                           int64_t count, bool undoes) {
    int64_t order[SCULL_MAX_RANK];
    for (int64_t i = 0; i < rank; i++) {
        int64_t from = i < count ? axis + i : i < axis + count ? i - count : i;
        order[undoes ? from : i] = undoes ? i : from;
    }
    return axis && count ? permuted(d, x, rank, order) : x;
}

static const char *sliced(sc_onnx_draft *d, const char *x, int64_t axis, int64_t start,
                          int64_t stop, int64_t step) {
    const char *in[6] = {x};
    int64_t numbers[] = {start, stop, axis, step};
    for (int i = 0; i < 4; i++) in[1 + i] = sc_onnx_draft_vector(d, 1, &numbers[i]);
    return sc_onnx_draft_compute(d, NULL, "Slice", in);
}

const char *sc_write_dim(sc_onnx_draft *d, const char *x, int64_t axis) {
    const char *shape = OP("Shape", x);
    return OP("Gather", shape, sc_onnx_draft_vector(d, 1, &axis));
}

static const char *dim_of(sc_onnx_draft *d, const call *c, int input, int32_t axis) {
    int64_t dim = c->n->in[input]->type.shape[axis];
    return dim < 0 ? sc_write_dim(d, c->in[input], axis) : sc_onnx_draft_vector(d, 1, &dim);
}

static const char *joined(sc_onnx_draft *d, int64_t axis, const char *const *parts) {
    const char *y = sc_onnx_draft_compute(d, NULL, "Concat", parts);
    sc_onnx_draft_int(d, "axis", axis);
    return y;
}

static const char *shape_of(sc_export_stage *s, const scull_operand *t) {
    const char *dims[SCULL_MAX_RANK + 1] = {0};
    bool is_constant = true;
    for (int32_t i = 0; i < t->rank; i++) is_constant &= t->shape[i] >= SCULL_INFER;
    if (is_constant) return sc_onnx_draft_vector(s->d, t->rank, t->shape);
    for (int32_t i = 0; i < t->rank; i++) dims[i] = sc_stage_dim(s, t->shape[i]);
    return joined(s->d, 0, dims);
}

/* 0, 1, 2, ... up to the element of a vector. */
static const char *range(sc_onnx_draft *d, const char *count) {
    const char *zero = sc_onnx_draft_number(d, SCULL_I64, 0),
               *one = sc_onnx_draft_number(d, SCULL_I64, 1);
    return OP("Range", zero, over(d, "Squeeze", 13, count, 1, (int64_t[]){0}), one);
}

/* ---- Element by element ---- */

static const char *plain(sc_onnx_draft *d, const call *c) {
    return sc_onnx_draft_compute(d, NULL, c->op, c->in);
}

static const char *same(sc_onnx_draft *d, const call *c) { return (void)d, c->in[0]; }

static const char *cast(sc_onnx_draft *d, const call *c) { return converted(d, c, 0); }

static const char *log_one_plus(sc_onnx_draft *d, const call *c) {
    return OP("Log", OP("Add", c->in[0], number(d, c, 1)));
}

/* A runtime may fail on an integer divisor of 0. */
static const char *divide(sc_onnx_draft *d, const call *c) {
    const sc_node *divisor = c->n->in[1];
    if (sc_is_float(c->n->type.dtype) || (divisor->op == &sc_op_fill && divisor->attrs.ints[0]))
        return plain(d, c);
    const char *zero = number(d, c, 0), *is_zero = OP("Equal", c->in[1], zero);
    return OP("Where", is_zero, zero,
              OP("Div", c->in[0], OP("Where", is_zero, number(d, c, 1), c->in[1])));
}

/* ONNX orders no bools, and chooses between none. */
static const char *orderable(sc_onnx_draft *d, const call *c, int input) {
    bool is_bool = c->n->in[input]->type.dtype == SCULL_BOOL;
    return is_bool ? as(d, c->in[input], SCULL_BOOL, SCULL_I32) : c->in[input];
}

static const char *in_own_type(sc_onnx_draft *d, const call *c, const char *y) {
    return c->n->type.dtype == SCULL_BOOL ? as(d, y, SCULL_I32, SCULL_BOOL) : y;
}

static const char *less(sc_onnx_draft *d, const call *c) {
    const char *a = orderable(d, c, 0), *b = orderable(d, c, 1);
    if (c->n->op->opcode == SCULL_OP_LESS || d->opset >= 12) return OP(c->op, a, b);
    const char *is_less = OP("Less", a, b);
    return OP("Or", is_less, OP("Equal", a, b));
}

static const char *where(sc_onnx_draft *d, const call *c) {
    const char *yes = orderable(d, c, 1);
    return in_own_type(d, c, OP("Where", c->in[0], yes, orderable(d, c, 2)));
}

/* Also a ReLU. Older opsets have these for floats alone. */
static const char *extremum(sc_onnx_draft *d, const call *c) {
    if (sc_is_float(c->n->type.dtype)) return plain(d, c);
    const char *a = orderable(d, c, 0), *b = c->in[1] ? orderable(d, c, 1) : number(d, c, 0);
    const char *first_wins = OP(strcmp(c->op, "Min") ? "Greater" : "Less", a, b);
    return in_own_type(d, c, OP("Where", first_wins, a, b));
}

static const char *silu(sc_onnx_draft *d, const call *c) {
    return OP("Mul", c->in[0], OP("Sigmoid", c->in[0]));
}

static const char *gelu(sc_onnx_draft *d, const call *c) {
    const char *x = c->in[0], *u;
    if (!strcmp(c->op, "Erf")) {
        u = OP("Div", x, number(d, c, M_SQRT2));
    } else {
        u = OP("Mul", OP("Mul", x, x), x);
        u = OP("Add", x, OP("Mul", u, number(d, c, 0.044715)));
        u = OP("Mul", u, number(d, c, M_2_SQRTPI * M_SQRT1_2));
    }
    u = OP(c->op, u);
    u = OP("Mul", x, OP("Add", u, number(d, c, 1)));
    return OP("Mul", u, number(d, c, 0.5));
}

/* ---- Sources and shapes ---- */

static const char *fill(sc_onnx_draft *d, const call *c) {
    enum { MOST_STORED = 1024 }; /* elements */
    const scull_operand *t = &c->n->type;
    scull_operand scalar = sc_dense(t->dtype, 0, NULL);
    void *element = sc_onnx_draft_alloc(d, 1, sizeof(double));
    if (element && sc_is_float(t->dtype)) sc_store_real(t->dtype, element, c->n->attrs.real);
    if (element && !sc_is_float(t->dtype)) sc_store_integer(t->dtype, element, c->n->attrs.ints[0]);
    bool is_stored = sc_shape_is_known(t) && sc_elements(t) <= MOST_STORED;
    const char *x = sc_onnx_draft_constant(d, scalar, is_stored ? *t : scalar, element);
    return is_stored ? x : OP("Expand", x, shape_of(c->stage, t));
}

static const char *index_of(sc_onnx_draft *d, const call *c) {
    const scull_operand *t = &c->n->type;
    const char *shape = shape_of(c->stage, t);
    if (t->rank == 1) return range(d, shape);
    return OP("Reshape", range(d, OP("ReduceProd", shape)), shape);
}

/* Also a flatten. A lone unknown is left for the runtime to infer. */
static const char *reshape(sc_onnx_draft *d, const call *c) {
    scull_operand t = c->n->type;
    int unknowns = 0, zeros = 0;
    for (int32_t i = 0; i < t.rank; i++) unknowns += t.shape[i] < 0, zeros += !t.shape[i];
    for (int32_t i = 0; i < t.rank; i++)
        if (t.shape[i] < 0 &&
            ((unknowns == 1 && !zeros) ||
             c->stage->g->unknowns.items[sc_unknown_index(t.shape[i])].source == c->n))
            t.shape[i] = SCULL_INFER;
    if (zeros && d->opset < 14) return needs_opset(d, "a reshape to a dimension of size 0", 14);
    const char *y = OP("Reshape", c->in[0], shape_of(c->stage, &t));
    if (zeros) sc_onnx_draft_int(d, "allowzero", 1);
    return y;
}

static const char *permute(sc_onnx_draft *d, const call *c) {
    return c->n->type.rank ? permuted(d, c->in[0], c->n->type.rank, c->n->attrs.ints) : c->in[0];
}

static const char *broadcast(sc_onnx_draft *d, const call *c) {
    return OP("Expand", c->in[0], shape_of(c->stage, &c->n->type));
}

/* Backwards from before the first element, ONNX takes that one, where Python takes none. */
static const char *slice(sc_onnx_draft *d, const call *c) {
    const int64_t *a = c->n->attrs.ints;
    return c->n->type.shape[a[0]] ? sliced(d, c->in[0], a[0], a[1], a[2], a[3])
                                  : sliced(d, c->in[0], a[0], 0, 0, 1);
}

static const char *concat(sc_onnx_draft *d, const call *c) {
    return joined(d, c->n->attrs.ints[0], c->in);
}

static const char *gather(sc_onnx_draft *d, const call *c) {
    return along(d, c->op, c->n->attrs.ints[0], c->in[0], c->in[1]);
}

static const char *scatter_add(sc_onnx_draft *d, const call *c) {
    int64_t axis = c->n->attrs.ints[0], rank = c->n->type.rank, depth = c->n->in[1]->type.rank;
    if (d->opset < 16) return needs_opset(d, "scatter_add", 16);
    const char *x = fronted(d, c->in[0], rank, axis, 1, false);
    const char *values = fronted(d, c->in[2], rank + depth - 1, axis, depth, false);
    x = OP("ScatterND", x, unsqueezed(d, c->in[1], depth), values);
    sc_onnx_draft_text(d, "reduction", "add");
    return fronted(d, x, rank, axis, 1, true);
}

/* ---- Along axes ---- */

static const char *reduce(sc_onnx_draft *d, const call *c) {
    int64_t axes[SCULL_MAX_RANK], count = 0, since = strcmp(c->op, "ReduceSum") ? 18 : 13;
    for (int32_t i = 0; i < c->n->type.rank; i++)
        if (c->n->attrs.ints[0] >> i & 1) axes[count++] = i;
    return count ? in_own_type(d, c, over(d, c->op, since, orderable(d, c, 0), count, axes))
                 : c->in[0];
}

static const char *cumsum(sc_onnx_draft *d, const call *c) {
    return OP("CumSum", c->in[0], sc_onnx_draft_number(d, SCULL_I64, (double)c->n->attrs.ints[0]));
}

/* Before opset 13, it works on all axes from the one that it is given. */
static const char *softmax_of(sc_onnx_draft *d, const char *op, const char *x, int64_t rank,
                              int64_t axis) {
    if (d->opset >= 13 || axis == rank - 1) return along(d, op, axis, x, NULL);
    int64_t order[SCULL_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    order[axis] = rank - 1, order[rank - 1] = axis;
    return permuted(d, along(d, op, rank - 1, permuted(d, x, rank, order), NULL), rank, order);
}

static const char *softmax(sc_onnx_draft *d, const call *c) {
    return softmax_of(d, c->op, c->in[0], c->n->type.rank, c->n->attrs.ints[0]);
}

/* ---- Layers ---- */

static const char *window(sc_onnx_draft *d, const call *c) {
    const int64_t *w = c->n->attrs.ints, *dilations = w + SCULL_WINDOW_DILATION;
    bool is_dilated = dilations[0] > 1 || dilations[1] > 1;
    bool averages = !strcmp(c->op, "AveragePool");
    if (averages && is_dilated && d->opset < 19)
        return needs_opset(d, "a dilated average_pool", 19);
    const char *y = plain(d, c);
    sc_onnx_draft_ints(d, "kernel_shape", 2, w + SCULL_WINDOW_KERNEL);
    sc_onnx_draft_ints(d, "strides", 2, w + SCULL_WINDOW_STRIDE);
    sc_onnx_draft_ints(d, "pads", 4, w + SCULL_WINDOW_PAD_BEFORE);
    if (is_dilated) sc_onnx_draft_ints(d, "dilations", 2, dilations);
    if (averages) sc_onnx_draft_int(d, "count_include_pad", 1);
    if (c->in[1]) sc_onnx_draft_int(d, "group", w[SCULL_WINDOW_GROUPS]);
    if (!strcmp(c->op, "ConvTranspose"))
        sc_onnx_draft_ints(d, "output_padding", 2,
                           (int64_t[]){sc_output_padding(c->n, 0), sc_output_padding(c->n, 1)});
    return y;
}

static const char *resize(sc_onnx_draft *d, const call *c) {
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    sc_resizing how = sc_resizing_of(c->n);
    float *scales = sc_onnx_draft_alloc(d, 4, sizeof *scales);
    for (int i = 0; scales && i < 4; i++) scales[i] = i < 2 ? 1 : (float)c->n->attrs.real;
    bool has_size = c->n->attrs.real == 0;
    scull_operand none = sc_dense(SCULL_F32, 1, (int64_t[]){0}),
                  four = sc_dense(SCULL_F32, 1, (int64_t[]){4});
    const char *empty = d->opset < 13 ? sc_onnx_draft_constant(d, none, none, scales) : "";
    const char *y =
        has_size ? OP("Resize", c->in[0], empty, empty, shape_of(c->stage, &c->n->type))
                 : OP("Resize", c->in[0], empty, sc_onnx_draft_constant(d, four, four, scales));
    sc_onnx_draft_text(d, "mode", modes[how.mode]);
    sc_onnx_draft_text(d, "nearest_mode", "floor");
    sc_onnx_draft_text(d, "coordinate_transformation_mode",
                       how.mapping == SC_ASYMMETRIC      ? "asymmetric"
                       : how.mapping == SC_ALIGN_CORNERS ? "align_corners"
                                                         : "half_pixel");
    return y;
}

/* That input with its gates in ONNX's order, behind an axis for the one direction. */
static const char *by_onnx_gates(sc_onnx_draft *d, const call *c, int input) {
    sc_cell_kind kind = (sc_cell_kind)c->n->attrs.ints[SC_CELL_KIND];
    int64_t width = c->n->in[SC_CELL_WEIGHTS]->type.shape[1];
    const char *parts[SC_LSTM + 1] = {0};
    for (int gate = 0; gate < (int)kind; gate++) {
        int64_t first = sc_pytorchs_gate(kind, gate) * width;
        parts[gate] = sliced(d, c->in[input], 0, first, first + width, 1);
    }
    return unsqueezed(d, joined(d, 0, parts), 0);
}

static const char *recurrent(sc_onnx_draft *d, const call *c) {
    const int64_t *ints = c->n->attrs.ints, swapped[] = {1, 0, 2};
    bool is_lstm = ints[SC_CELL_KIND] == SC_LSTM;
    const char *in[7] = {permuted(d, c->in[SC_CELL_X], 3, swapped)}, *biases[3] = {0};
    for (int i = 0; i < 2; i++) in[1 + i] = by_onnx_gates(d, c, SC_CELL_INPUT_WEIGHTS + i);
    for (int i = 0; i < 2; i++) biases[i] = by_onnx_gates(d, c, SC_CELL_INPUT_BIAS + i);
    in[3] = joined(d, 1, biases);
    in[4] = c->in[SC_CELL_LENGTHS] ? as(d, c->in[SC_CELL_LENGTHS], SCULL_I64, SCULL_I32) : "";
    for (int i = 0; i <= is_lstm; i++) in[5 + i] = unsqueezed(d, converted(d, c, SC_CELL_H + i), 0);
    int64_t result = ints[SC_CELL_RESULT], direction_axis = result == SC_ALL_STEPS;
    const char *op = is_lstm ? "LSTM" : "GRU", *y = "";
    Pb__Node *node = sc_onnx_draft_node(d, op, 6 + is_lstm, result + 1);
    if (!node) return y;
    memcpy(node->input, in, node->n_input * sizeof *in);
    for (int64_t i = 0; i <= result; i++)
        y = node->output[i] = (char *)sc_onnx_draft_name(d, "/", op);
    sc_onnx_draft_int(d, "hidden_size", c->n->in[SC_CELL_WEIGHTS]->type.shape[1]);
    sc_onnx_draft_text(d, "direction", ints[SC_CELL_GOES_BACK] ? "reverse" : "forward");
    if (!is_lstm) sc_onnx_draft_int(d, "linear_before_reset", 1);
    y = over(d, "Squeeze", 13, y, 1, &direction_axis);
    return result == SC_ALL_STEPS ? permuted(d, y, 3, swapped) : y;
}

static const char *normalize(sc_onnx_draft *d, const call *c) {
    scull_dtype dtype = c->n->type.dtype, wide = sc_wide(dtype);
    int64_t groups = c->n->attrs.ints[2], last = groups ? 2 : c->n->type.rank - 1;
    const char *x = as(d, c->in[0], dtype, wide);
    if (groups) x = OP("Reshape", x, sc_onnx_draft_vector(d, 3, (int64_t[]){0, groups, -1}));
    if (c->n->attrs.ints[0]) x = OP("Sub", x, over(d, "ReduceMean", 18, x, 1, &last));
    const char *mean =
        over(d, "ReduceMean", 18, OP("Pow", x, sc_onnx_draft_number(d, wide, 2)), 1, &last);
    const char *deviation =
        OP("Sqrt", OP("Add", mean, sc_onnx_draft_number(d, wide, c->n->attrs.real)));
    x = OP("Div", x, deviation);
    return as(d, groups ? OP("Reshape", x, OP("Shape", c->in[0])) : x, wide, dtype);
}

/* The first with that op, going back from x along last inputs. */
static const sc_node *behind(const sc_node *x, const char *op) {
    while (x && strcmp(x->op->name, op) != 0) x = x->input_count ? x->in[x->input_count - 1] : NULL;
    return x;
}

/* scull_batch_norm spells 1 / sqrt(variance + epsilon). */
static const sc_node *padded_variance(const sc_node *norm) { return behind(norm->in[2], "add"); }

/* ONNX's momentum is the share that is kept. Unless it is frozen, scull_batch_norm assigns
 * where(..., old * kept + ...). */
static double kept_share(const scull_graph *g, const sc_node *mean) {
    for (int64_t i = 0; i < g->assignments.count; i++)
        if (g->assignments.items[i].variable == mean &&
            g->assignments.items[i].value->op == &sc_op_if_training)
            return g->assignments.items[i].value->in[0]->in[1]->in[0]->in[1]->attrs.real;
    return 1;
}

static const char *batch_norm(sc_onnx_draft *d, const call *c) {
    scull_dtype dtype = c->n->type.dtype, wide = sc_wide(dtype);
    const char *y = OP(c->op, as(d, c->in[0], dtype, wide), c->in[1], c->in[2], c->in[3], c->in[4]);
    sc_onnx_draft_real(d, "epsilon", padded_variance(c->n)->in[1]->attrs.real);
    sc_onnx_draft_real(d, "momentum", kept_share(c->stage->g, behind(c->n->in[1], "variable")));
    return as(d, y, wide, dtype);
}

/* Keys or values, with a head for each of the queries'. */
static const char *for_each_head(sc_onnx_draft *d, const call *c, int input) {
    if (c->n->in[0]->type.shape[1] == c->n->in[1]->type.shape[1]) return c->in[input];
    const char *heads = dim_of(d, c, 0, 1), *one = sc_stage_dim(c->stage, 1), *shape[5] = {0};
    const char *group = OP("Div", heads, dim_of(d, c, input, 1));
    const char *x = unsqueezed(d, c->in[input], 2);
    x = OP("Expand", x, joined(d, 0, (const char *[]){group, one, one, NULL}));
    for (int32_t i = 0; i < 4; i++) shape[i] = i == 1 ? heads : dim_of(d, c, input, i);
    return OP("Reshape", x, joined(d, 0, shape));
}

static const char *scale_of(sc_onnx_draft *d, const call *c) {
    int64_t width = c->n->in[0]->type.shape[3];
    if (c->n->attrs.real != 0) return number(d, c, c->n->attrs.real);
    if (width >= 0) return number(d, c, 1 / sqrt((double)sc_max(width, 1)));
    return OP("Reciprocal", OP("Sqrt", as(d, dim_of(d, c, 0, 3), SCULL_I64, c->n->type.dtype)));
}

static const char *attention(sc_onnx_draft *d, const call *c) {
    bool is_causal = c->n->attrs.ints[0], has_mask = c->n->attrs.ints[1];
    const char *x = permuted(d, for_each_head(d, c, 1), 4, (int64_t[]){0, 1, 3, 2});
    x = OP("MatMul", c->in[0], x);
    x = OP("Mul", x, scale_of(d, c));
    if (has_mask) x = OP("Add", x, converted(d, c, 3));
    if (is_causal) {
        const char *query = unsqueezed(d, range(d, dim_of(d, c, 0, 2)), 1);
        const char *is_later = OP("Less", query, range(d, dim_of(d, c, 1, 2)));
        const char *never = number(d, c, -INFINITY);
        x = OP("Add", x, OP("Where", is_later, never, number(d, c, 0)));
    }
    x = along(d, "Softmax", 3, x, NULL);
    if (has_mask) { /* a query that sees no key */
        const char *is_blind = OP("IsNaN", x);
        x = OP("Where", is_blind, number(d, c, 0), x);
    }
    return permuted(d, OP("MatMul", x, for_each_head(d, c, 2)), 4, (int64_t[]){0, 2, 1, 3});
}

/* x * cos + partner(x) * sin, where the first of each pair turns the other way. Angles are in f64
 * until they are less than a turn. */
static const char *rotary(sc_onnx_draft *d, const call *c) {
    int32_t last = c->n->type.rank - 1;
    int64_t width = c->n->type.shape[last], pairs = width / 2;
    if (width < 0)
        return sc_onnx_draft_refuse(d, SCULL_ERR_UNSUPPORTED,
                                    "rotary needs a known last dimension");
    int64_t *partners = sc_onnx_draft_alloc(d, width, sizeof *partners);
    double *frequencies = sc_onnx_draft_alloc(d, width, sizeof *frequencies);
    for (int64_t i = 0; frequencies && i < width; i++) {
        partners[i] = c->n->attrs.ints[0] ? i ^ 1 : (i + pairs) % width;
        int64_t pair = c->n->attrs.ints[0] ? i / 2 : i % pairs;
        frequencies[i] = sc_pow_f64(c->n->attrs.real, -(double)pair / (double)pairs);
        if (i < partners[i]) frequencies[i] = -frequencies[i];
    }
    scull_operand type = sc_dense(SCULL_F64, 1, &width);
    const char *angle = as(d, unsqueezed(d, c->in[1], -1), SCULL_I64, SCULL_F64);
    angle = OP("Mul", angle, sc_onnx_draft_constant(d, type, type, frequencies));
    const char *turn = sc_onnx_draft_number(d, SCULL_F64, 2 * M_PI);
    angle = OP("Sub", angle, OP("Mul", OP("Round", OP("Div", angle, turn)), turn));
    angle = as(d, angle, SCULL_F64, c->n->type.dtype);
    const char *straight = OP("Mul", c->in[0], OP("Cos", angle));
    const char *swapped =
        along(d, "Gather", last, c->in[0], sc_onnx_draft_vector(d, width, partners));
    return OP("Add", straight, OP("Mul", swapped, OP("Sin", angle)));
}

/* The same, from the cosines and sines of half the width. */
static const char *rotate(sc_onnx_draft *d, const call *c) {
    int32_t last = c->n->type.rank - 1;
    int64_t width = c->n->type.shape[last], side = c->n->in[1]->type.rank - 2;
    int64_t *partners = sc_onnx_draft_alloc(d, width, sizeof *partners);
    for (int64_t i = 0; partners && i < width; i++) partners[i] = (i + width / 2) % width;
    const char *cosine = over(d, "Squeeze", 13, converted(d, c, 1), 1, &side);
    const char *sine = over(d, "Squeeze", 13, converted(d, c, 2), 1, &side);
    cosine = along(d, "Concat", side, cosine, cosine);
    sine = along(d, "Concat", side, OP("Neg", sine), sine);
    const char *straight = OP("Mul", c->in[0], cosine);
    const char *swapped =
        along(d, "Gather", last, c->in[0], sc_onnx_draft_vector(d, width, partners));
    return OP("Add", straight, OP("Mul", swapped, sine));
}

/* ---- Losses ---- */

static const char *cross_entropy(sc_onnx_draft *d, const call *c) {
    int64_t axis = c->n->attrs.ints[0];
    const char *x = softmax_of(d, "LogSoftmax", converted(d, c, 0), c->n->type.rank + 1, axis);
    const char *is_ignored =
        OP("Equal", c->in[1], sc_onnx_draft_number(d, SCULL_I64, SCULL_IGNORED_LABEL));
    const char *labels = OP("Where", is_ignored, sc_onnx_draft_number(d, SCULL_I64, 0), c->in[1]);
    x = along(d, "GatherElements", axis, x, unsqueezed(d, labels, axis));
    x = OP("Neg", over(d, "Squeeze", 13, x, 1, &axis));
    return OP("Where", is_ignored, number(d, c, 0), x);
}

static const char *target_of(sc_onnx_draft *d, const call *c) {
    const char *target = converted(d, c, 1);
    return c->n->in[1]->type.rank == c->n->type.rank ? target
                                                     : OP("Reshape", target, OP("Shape", c->in[0]));
}

static const char *squared_error(sc_onnx_draft *d, const call *c) {
    const char *x = converted(d, c, 0), *error = OP("Sub", x, target_of(d, c));
    return OP("Mul", error, error);
}

static const char *binary_cross_entropy(sc_onnx_draft *d, const call *c) {
    const char *x = converted(d, c, 0), *product = OP("Mul", x, target_of(d, c));
    return OP("Sub", OP("Softplus", x), product);
}

/* ---- The table ---- */

int32_t sc_operands_to_write(const sc_node *n, const sc_node **in) {
    static const int onnx_order[] = {0, 3, 4, 1, 2}; /* of a batch norm's inputs */
    bool is_norm = !strcmp(n->op->name, "batch_norm");
    if (n->op == &sc_op_if_training) return in[0] = n->in[1], 1;
    for (int32_t i = 0; i < n->input_count; i++)
        in[i] = !is_norm || !i ? n->in[i]
                : i == 4       ? padded_variance(n)->in[0]
                               : behind(n->in[onnx_order[i]], "variable");
    bool lacks_mask = !strcmp(n->op->name, "attention") && !n->attrs.ints[1];
    return n->input_count - lacks_mask;
}

const char *sc_write_node(sc_export_stage *s, const sc_node *n, const char *const *in) {
    /* clang-format off */
    static const struct {
        const char *name;
        const char *(*rule)(sc_onnx_draft *d, const call *c);
        const char *op;
    } rules[] = {
        {"neg", plain, "Neg"}, {"abs", plain, "Abs"}, {"sqrt", plain, "Sqrt"},
        {"exp", plain, "Exp"}, {"log", plain, "Log"}, {"tanh", plain, "Tanh"},
        {"erf", plain, "Erf"}, {"sin", plain, "Sin"}, {"cos", plain, "Cos"},
        {"floor", plain, "Floor"}, {"sigmoid", plain, "Sigmoid"}, {"add", plain, "Add"},
        {"sub", plain, "Sub"}, {"mul", plain, "Mul"}, {"div", divide, "Div"}, {"pow", plain, "Pow"},
        {"equal", plain, "Equal"}, {"less", less, "Less"}, {"less_equal", less, "LessOrEqual"},
        {"maximum", extremum, "Max"}, {"minimum", extremum, "Min"}, {"relu", extremum, "Relu"},
        {"gelu", gelu, "Erf"}, {"gelu_tanh", gelu, "Tanh"}, {"silu", silu, NULL},
        {"log1p", log_one_plus, NULL}, {"where", where, NULL}, {"cast", cast, NULL},
        {"widen", cast, NULL}, {"detach", same, NULL}, {"if_training", same, NULL},
        {"fill", fill, NULL}, {"index", index_of, NULL}, {"extent", plain, "Size"},
        {"reshape", reshape, NULL}, {"flatten", reshape, NULL}, {"permute", permute, NULL},
        {"broadcast", broadcast, NULL}, {"slice", slice, NULL}, {"concat", concat, NULL},
        {"gather", gather, "Gather"}, {"take_along_axis", gather, "GatherElements"},
        {"scatter_add", scatter_add, NULL},
        {"sum", reduce, "ReduceSum"}, {"mean", reduce, "ReduceMean"}, {"max", reduce, "ReduceMax"},
        {"min", reduce, "ReduceMin"}, {"cumsum", cumsum, NULL}, {"softmax", softmax, "Softmax"},
        {"log_softmax", softmax, "LogSoftmax"}, {"broadcast_matmul", plain, "MatMul"},
        {"conv", window, "Conv"}, {"conv_transpose", window, "ConvTranspose"},
        {"resize", resize, NULL}, {"recurrent", recurrent, NULL}, {"max_pool", window, "MaxPool"},
        {"average_pool", window, "AveragePool"}, {"normalize", normalize, NULL},
        {"batch_norm", batch_norm, "BatchNormalization"}, {"attention", attention, NULL},
        {"rotary", rotary, NULL}, {"rotate", rotate, NULL}, {"cross_entropy", cross_entropy, NULL},
        {"squared_error", squared_error, NULL}, {"binary_cross_entropy", binary_cross_entropy, NULL}};
    /* clang-format on */
    bool has_bf16 = n->type.dtype == SCULL_BF16;
    for (int32_t i = 0; i < n->input_count; i++) has_bf16 |= n->in[i]->type.dtype == SCULL_BF16;
    if (has_bf16 && s->d->opset < 13) return needs_opset(s->d, "bf16", 13);
    for (int i = 0; i < SC_COUNT(rules); i++)
        if (!strcmp(rules[i].name, n->op->name)) {
            /* What scales a run's pixels suits older files too. */
            int least = sc_index_in("sub|div|mul|add|fill", n->op->name) < 0 ? 11 : 8;
            if (s->d->opset < least) return needs_opset(s->d, n->op->name, least);
            return rules[i].rule(s->d, &(call){s, n, in, rules[i].op});
        }
    return sc_onnx_draft_refuse(s->d, SCULL_ERR_UNSUPPORTED,
                                "ONNX has nothing for %s, which gives %s", n->op->name,
                                sc_describe(n).chars);
}
