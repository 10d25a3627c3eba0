/* plumbing.c: ops that make, convert, reshape, cut and join tensors. Most give views. */
#include "onnx/translate.h"

#include <math.h>

static sc_onnx_result *result_of(const sc_onnx_call *c, const sc_onnx_value *value) {
    return &c->translation->results[value->id];
}

static sc_node *identity(scull_graph *g, sc_onnx_call *c) {
    if (c->node->detaches && c->in[0] && c->translation->training &&
        sc_is_float(c->in[0]->type.dtype) && c->in[0]->source)
        return scull_detach(g, c->in[0]);
    if (!c->in[0] && c->node->out[0])
        *result_of(c, c->node->out[0]) = *result_of(c, c->node->in[0]);
    return c->in[0];
}

static const char *unsupported_target(const sc_onnx_node *node) {
    int64_t code = sc_onnx_first_int(node, "to", 0);
    return sc_onnx_dtype(code) ? NULL : sc_onnx_type_name(code);
}

static sc_node *cast(scull_graph *g, sc_onnx_call *c) {
    return sc_as(g, c->in[0],
                 c->in[1] ? c->in[1]->type.dtype : sc_onnx_dtype(sc_onnx_int(c, "to", 0)));
}

/* ---- From shapes ---- */

static sc_node *shape_of(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type;
    sc_node *dims[SCULL_MAX_RANK];
    for (int32_t i = 0; i < x->rank; i++) dims[i] = sc_reshape(g, sc_integer(g, x->shape[i]), 1);
    sc_node *all = x->rank ? scull_concat(g, x->rank, dims, 0) : scull_iota(g, 0);
    int64_t start = sc_onnx_int(c, "start", 0);
    return scull_slice(g, all, 0, start, sc_onnx_int(c, "end", x->rank), 1);
}

static sc_node *size_of(scull_graph *g, sc_onnx_call *c) {
    return sc_integer(g, sc_elements(&c->in[0]->type));
}

static scull_operand shape_in(scull_graph *g, sc_onnx_call *c, int input, int64_t least) {
    sc_ints shape = sc_onnx_sizes(c, input, "shape", least);
    return sc_checked_type(g, "its shape", SCULL_F32, (int32_t)shape.count, shape.items, true);
}

static sc_node *constant_of_shape(scull_graph *g, sc_onnx_call *c) {
    const sc_onnx_attribute *value = sc_onnx_attribute_of(c->node, "value");
    scull_operand type = shape_in(g, c, 0, 0);
    if (!value) return sc_fill(g, &type, 0);
    if (!sc_onnx_need(c, value->tensor && sc_elements(&value->tensor->type) == 1,
                      "its value must be a tensor of one element"))
        return sc_onnx_failed(c);
    type.dtype = value->tensor->type.dtype;
    return sc_fill_with(g, &type, value->tensor->data);
}

static sc_node *range(scull_graph *g, sc_onnx_call *c) {
    double start = sc_onnx_element(c, 0, 0), limit = sc_onnx_element(c, 1, 0);
    double count = ceil((limit - start) / sc_onnx_element(c, 2, 0));
    if (!sc_onnx_need(c, count < 0x1p40 && isfinite(count), "it would never end"))
        return sc_onnx_failed(c);
    scull_dtype dtype = c->in[0]->type.dtype, wide = sc_wide(dtype);
    sc_node *steps = sc_as(g, scull_iota(g, count > 0 ? (int64_t)count : 0), wide);
    steps = scull_mul(g, steps, sc_as(g, c->in[2], wide));
    return sc_as(g, scull_add(g, steps, sc_as(g, c->in[0], wide)), dtype);
}

/* ---- Views ---- */

static sc_node *reshape(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type;
    scull_operand type = shape_in(g, c, 1, SCULL_INFER);
    for (int32_t i = 0; i < type.rank && !sc_onnx_int(c, "allowzero", 0); i++)
        if (!type.shape[i] && i < x->rank) type.shape[i] = x->shape[i];
    return scull_reshape(g, c->in[0], type.rank, type.shape);
}

static sc_node *flatten(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type;
    int64_t given = sc_onnx_int(c, "axis", 1);
    int32_t axis = given == x->rank ? x->rank : sc_onnx_axis(c, given, x->rank);
    return sc_reshape(g, c->in[0], sc_dim_product(x, 0, axis), sc_dim_product(x, axis, x->rank));
}

static sc_node *squeeze(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type;
    sc_ints given = sc_onnx_ints(c, 1, "axes");
    uint32_t axes = sc_onnx_axes(c, given, x->rank);
    for (int32_t i = 0; i < x->rank; i++) {
        if (!given.count && x->shape[i] == 1) axes |= 1u << i;
        sc_onnx_need(c, !(axes >> i & 1) || x->shape[i] == 1, "axis %d of %s is not of size 1", i,
                     sc_text_of(x).chars);
    }
    return sc_drop_axes(g, c->in[0], axes);
}

static sc_node *unsqueeze(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    sc_ints given = sc_onnx_ints(c, 1, "axes");
    if (!sc_onnx_need(c, given.items && x->type.rank + given.count <= SCULL_MAX_RANK,
                      "it needs axes, and at most %d in its result", SCULL_MAX_RANK))
        return sc_onnx_failed(c);
    uint32_t axes = sc_onnx_axes(c, given, x->type.rank + (int32_t)given.count);
    for (int32_t i = 0; i < SCULL_MAX_RANK; i++)
        if (axes >> i & 1) x = sc_insert_axis(g, x, i);
    return x;
}

static sc_node *transpose(scull_graph *g, sc_onnx_call *c) {
    int32_t rank = c->in[0]->type.rank, order[SCULL_MAX_RANK] = {0};
    sc_ints given = sc_onnx_ints(c, -1, "perm");
    if (!sc_onnx_need(c, !given.items || given.count == rank, "its perm must have %d axes", rank))
        return sc_onnx_failed(c);
    for (int32_t i = 0; i < rank; i++)
        order[i] = given.items ? sc_onnx_axis(c, given.items[i], rank) : rank - 1 - i;
    return scull_permute(g, c->in[0], order);
}

static sc_node *expand(scull_graph *g, sc_onnx_call *c) {
    scull_operand type = shape_in(g, c, 1, 0);
    sc_broadcast_shapes(&type, &c->in[0]->type); /* else the broadcast refuses */
    return sc_broadcast_to(g, c->in[0], &type);
}

static sc_node *slice(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    int32_t rank = x->type.rank;
    sc_ints starts = sc_onnx_ints(c, 1, NULL), ends = sc_onnx_ints(c, 2, NULL);
    sc_ints axes = sc_onnx_ints(c, 3, NULL), steps = sc_onnx_ints(c, 4, NULL);
    sc_onnx_axes(c, axes, rank);
    sc_onnx_need(c,
                 ends.count == starts.count && (!axes.items || axes.count == starts.count) &&
                     (!steps.items || steps.count == starts.count),
                 "its starts, ends, axes and steps must be equally long");
    for (int64_t i = 0; i < starts.count && !sc_failed(g); i++) {
        int32_t axis = sc_onnx_axis(c, axes.items ? axes.items[i] : i, rank);
        /* Unlike in Python, a start before the first element is that element, also backwards. */
        int64_t start = sc_max(starts.items[i], -x->type.shape[axis]);
        x = scull_slice(g, x, axis, start, ends.items[i], steps.items ? steps.items[i] : 1);
    }
    return x;
}

/* ---- Parts ---- */

static sc_node *concat(scull_graph *g, sc_onnx_call *c) {
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", INT32_MAX), c->in[0]->type.rank);
    return scull_concat(g, c->node->input_count, c->in, axis);
}

/* Parts of the given sizes, or without those of size `each`, where the last may be smaller. */
static void cut(scull_graph *g, sc_onnx_call *c, int32_t axis, sc_ints sizes, int64_t each,
                int64_t count, sc_node **parts) {
    int64_t dim = c->in[0]->type.shape[axis], start = 0;
    sc_onnx_need(c, !sizes.items || sizes.count == count, "it needs a size for each output");
    for (int64_t i = 0; i < count && start <= dim && !sc_failed(g); i++) {
        int64_t size = sizes.items ? sizes.items[i] : sc_min(each, dim - start);
        parts[i] = sc_part_of(g, c->in[0], axis, start, size);
        start += size;
    }
    sc_onnx_need(c, start == dim, "its sizes must add up to %" PRId64, dim);
}

static sc_node *split(scull_graph *g, sc_onnx_call *c) {
    const scull_operand *x = &c->in[0]->type;
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", 0), x->rank);
    int64_t count = c->node->output_count;
    sc_onnx_need(c, sc_onnx_int(c, "num_outputs", count) == count,
                 "its num_outputs is not the number of its outputs");
    cut(g, c, axis, sc_onnx_sizes(c, 1, "split", 0), sc_ceil_div(x->shape[axis], count), count,
        c->out);
    return c->out[0];
}

static sc_node *split_to_sequence(scull_graph *g, sc_onnx_call *c) {
    enum { LONGEST = 1 << 16 };
    const scull_operand *x = &c->in[0]->type;
    int32_t axis = sc_onnx_axis(c, sc_onnx_int(c, "axis", 0), x->rank);
    bool is_list = c->in[1] && c->in[1]->type.rank;
    sc_ints sizes = sc_onnx_sizes(c, 1, NULL, !is_list);
    int64_t each = sizes.count && !is_list ? sizes.items[0] : 1;
    int64_t count = is_list ? sizes.count : sc_ceil_div(x->shape[axis], each);
    sc_onnx_need(c, count <= LONGEST && c->node->out[0], "it must give at most %d parts", LONGEST);
    sc_node **parts = sc_graph_alloc(g, count, sizeof(sc_node *));
    if (!parts) return sc_onnx_failed(c);
    cut(g, c, axis, is_list ? sizes : (sc_ints){0}, each, count, parts);
    for (int64_t i = 0; i < count && !c->in[1] && !sc_onnx_int(c, "keepdims", 1) && !sc_failed(g);
         i++)
        parts[i] = sc_drop_axes(g, parts[i], 1u << axis);
    *result_of(c, c->node->out[0]) = (sc_onnx_result){.items = parts, .count = count};
    return NULL;
}

static sc_node *sequence_at(scull_graph *g, sc_onnx_call *c) {
    (void)g;
    const sc_onnx_result *sequence = result_of(c, c->node->in[0]);
    double count = (double)sequence->count, at = sc_onnx_element(c, 1, 0);
    if (!sc_onnx_need(c, at >= -count && at < count, "the sequence has no place %.0f", at))
        return sc_onnx_failed(c);
    return sequence->items[(int64_t)(at < 0 ? at + count : at)];
}

/* ---- Growing ---- */

static sc_node *tile(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    sc_ints repeats = sc_onnx_sizes(c, 1, "repeats", 0);
    sc_onnx_need(c, repeats.count == x->type.rank, "it needs a repeat for each axis");
    for (int32_t i = 0; i < repeats.count && !sc_failed(g); i++)
        x = sc_repeat(g, x, i, repeats.items[i], false);
    return x;
}

enum { CONSTANT, EDGE, REFLECT, WRAP };
#define PAD_MODES "constant|edge|reflect|wrap"

static sc_node *pad_from_within(scull_graph *g, sc_node *x, int32_t axis, int64_t before,
                                int64_t after, int mode) {
    int64_t dim = x->type.shape[axis];
    sc_node *ids = sc_plus(g, scull_iota(g, dim + before + after), (double)-before);
    if (mode == EDGE) return sc_gather(g, x, sc_clamp(g, ids, 0, (double)dim - 1), axis);
    int64_t length = mode == WRAP ? dim : sc_max(2 * dim - 2, 1);
    sc_node *period = sc_integer(g, length);
    ids = scull_add(g, ids, sc_integer(g, sc_round_up(before, length)));
    ids = scull_sub(g, ids, scull_mul(g, scull_div(g, ids, period), period));
    if (mode == REFLECT) ids = scull_minimum(g, ids, scull_sub(g, period, ids));
    return sc_gather(g, x, ids, axis);
}

static sc_node *pad(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    bool has_value = c->in[2] && sc_elements(&c->in[2]->type);
    sc_node *value = has_value ? scull_reshape(g, c->in[2], 0, NULL) : sc_like(g, x, 0);
    sc_ints pads = sc_onnx_sizes(c, 1, "pads", INT64_MIN), axes = sc_onnx_ints(c, 3, NULL);
    int64_t count = axes.items ? axes.count : x->type.rank;
    int mode = sc_index_in(PAD_MODES, sc_onnx_text(c, "mode", "constant"));
    sc_onnx_axes(c, axes, x->type.rank);
    sc_onnx_need(c, pads.count == 2 * count, "it needs two pads for each axis");
    for (int64_t i = 0; i < count && !sc_failed(g); i++) {
        int32_t axis = sc_onnx_axis(c, axes.items ? axes.items[i] : i, x->type.rank);
        int64_t before = pads.items[i], after = pads.items[count + i];
        int64_t kept = x->type.shape[axis] + sc_min(before, 0) + sc_min(after, 0);
        bool copies = mode != CONSTANT && (before > 0 || after > 0);
        if (!sc_onnx_need(c, copies ? kept > 0 : x->type.shape[axis] + before + after >= 0,
                          "its pads leave too little of axis %d", axis))
            break;
        x = sc_pad(g, x, axis, copies ? sc_min(before, 0) : before,
                   copies ? sc_min(after, 0) : after, value);
        if (copies && !sc_failed(g))
            x = pad_from_within(g, x, axis, sc_max(before, 0), sc_max(after, 0), mode);
    }
    return x;
}

/* ---- Choosing ---- */

static sc_node *trilu(scull_graph *g, sc_onnx_call *c) {
    sc_node *x = c->in[0];
    if (!sc_onnx_need_rank(c, x, 2, SCULL_MAX_RANK)) return x;
    sc_node *column = sc_index_along(g, &x->type, x->type.rank - 1);
    sc_node *diagonal = scull_sub(g, column, sc_index_along(g, &x->type, x->type.rank - 2));
    sc_node *k = c->in[1] ? scull_reshape(g, c->in[1], 0, NULL) : sc_integer(g, 0);
    sc_node *is_kept = sc_onnx_int(c, "upper", 1) ? scull_less_equal(g, k, diagonal)
                                                  : scull_less_equal(g, diagonal, k);
    return sc_zero_unless(g, is_kept, x);
}

static sc_node *where(scull_graph *g, sc_onnx_call *c) {
    return scull_where(g, c->in[0], c->in[1], c->in[2]);
}

const sc_onnx_op sc_onnx_plumbing[] = {
    {"Identity", 1, 1, .rule = identity},
    {"If", 1, SC_MANY, .rule = NULL}, /* translate.c chooses the branch */
    {"Cast", 1, 1, "to,saturate,round_mode", .rule = cast, .unsupported = unsupported_target},
    {"CastLike", 2, 2, "saturate,round_mode", .rule = cast},
    {"Shape", 1, 1, "start,end", .rule = shape_of},
    {"Size", 1, 1, .rule = size_of},
    {"ConstantOfShape", 1, 1, "value", .rule = constant_of_shape},
    {"Range", 3, 3, "stash_type=1", .rule = range},
    {"Reshape", 2, 2, "allowzero", .rule = reshape},
    {"Flatten", 1, 1, "axis", .rule = flatten},
    {"Squeeze", 1, 2, "axes", .rule = squeeze},
    {"Unsqueeze", 1, 2, "axes", .rule = unsqueeze},
    {"Transpose", 1, 1, "perm", .rule = transpose},
    {"Expand", 2, 2, .rule = expand},
    {"Slice", 3, 5, .rule = slice},
    {"Concat", 1, SC_MANY, "axis", .rule = concat},
    {"Split", 1, 2, "axis,split,num_outputs", .rule = split},
    {"SplitToSequence", 1, 2, "axis,keepdims", .rule = split_to_sequence},
    {"SequenceAt", 2, 2, .rule = sequence_at},
    {"Tile", 2, 2, .rule = tile},
    {"Pad", 2, 4, "mode=" PAD_MODES, .rule = pad},
    {"Trilu", 1, 2, "upper", .rule = trilu},
    {"Where", 3, 3, .rule = where},
    {0}};
