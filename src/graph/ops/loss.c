/* loss.c: losses for each label or element. Their results are f32 or wider. */
#include "graph/ops/ops.h"

/* ---- cross-entropy: ints[0] is the class axis ---- */

static int32_t class_axis_of(const sc_node *n) { return (int32_t)n->attrs.ints[0]; }

static void cross_entropy_shape(scull_graph *g, sc_node *n) {
    const scull_operand *logits = &n->in[0]->type;
    sc_need_float(g, n, n->in[0]);
    n->type = (scull_operand){.dtype = sc_wide(logits->dtype)};
    for (int32_t i = 0; i < logits->rank; i++)
        if (i != class_axis_of(n)) n->type.shape[n->type.rank++] = logits->shape[i];
    scull_operand wanted = sc_dense(SCULL_I64, n->type.rank, n->type.shape);
    if (!sc_shapes_fit(&wanted, &n->in[1]->type))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "cross_entropy: the labels are %s, but the logits %s, with their classes on axis "
                  "%d, need %s: one class number for each",
                  sc_describe(n->in[1]).chars, sc_describe(n->in[0]).chars, class_axis_of(n),
                  sc_text_of(&wanted).chars);
}

static sc_node *is_counted(scull_graph *g, sc_node *labels) {
    return scull_not(g, scull_equal(g, labels, sc_integer(g, SCULL_IGNORED_LABEL)));
}

/* With the logits' shape. */
static sc_node *is_the_label(scull_graph *g, const sc_node *n, sc_node *labels) {
    return scull_equal(g, sc_index_along(g, &n->in[0]->type, class_axis_of(n)), labels);
}

/* The logit at each label. Among many classes it is picked out, which takes no pass over them. */
static sc_node *own_logits(scull_graph *g, const sc_node *n, sc_node *labels) {
    enum { MANY_CLASSES = 256 };
    sc_node *logits = n->in[0];
    int32_t axis = class_axis_of(n);
    int64_t classes = logits->type.shape[axis], rows = sc_elements(&labels->type);
    if (classes < MANY_CLASSES || g->reduces_rows || axis != logits->type.rank - 1)
        return sc_sum_over(g, sc_zero_unless(g, is_the_label(g, n, labels), sc_widen(g, logits)),
                           1u << axis);
    sc_node *starts = scull_mul(g, scull_iota(g, rows), sc_integer(g, classes));
    sc_node *places = scull_add(g, starts, sc_reshape(g, labels, rows));
    sc_node *own = sc_gather(g, sc_reshape(g, logits, rows * classes), places, 0);
    return sc_reshape_as(g, sc_widen(g, own), &labels->type);
}

static sc_node *cross_entropy_decompose(scull_graph *g, const sc_node *n) {
    uint32_t classes = 1u << class_axis_of(n);
    scull_operand rows = n->in[0]->type;
    rows.shape[class_axis_of(n)] = 1;
    /* This comes first, so that the powers are the logits' last reader, and take their memory. */
    sc_node *labels = sc_reshape_as(g, n->in[1], &rows), *own = own_logits(g, n, labels);
    sc_softmax_parts parts = sc_softmax_parts_of(g, n->in[0], class_axis_of(n));
    sc_node *lead = scull_sub(g, parts.top, own),
            *losses = scull_add(g, scull_log(g, parts.total), lead);
    return sc_drop_axes(g, sc_zero_unless(g, is_counted(g, labels), losses), classes);
}

/* The parts are built again, and merge with the decomposition's. */
static void cross_entropy_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_softmax_parts parts = sc_softmax_parts_of(g, n->in[0], class_axis_of(n));
    sc_node *labels = sc_reshape_as(g, n->in[1], &parts.total->type);
    dy = sc_reshape_as(g, dy, &parts.total->type);
    /* Kept powers could not take the memory of 16-bit logits, and would need twice as much. */
    g->repeats = sc_is_half(n->in[0]->type.dtype);
    sc_node *powers = scull_exp(g, parts.shifted);
    g->repeats = false;
    sc_node *raised = scull_mul(g, powers, scull_div(g, dy, parts.total));
    sc_node *all = scull_sub(g, raised, sc_zero_unless(g, is_the_label(g, n, labels), dy));
    dx[0] = scull_cast(g, sc_zero_unless(g, is_counted(g, labels), all), n->in[0]->type.dtype);
}

static sc_range_check labels_range(const sc_node *n) {
    return (sc_range_check){n->in[1], n->in[0]->type.shape[class_axis_of(n)], .are_labels = true};
}

static const sc_op cross_entropy_op = {.name = "cross_entropy",
                                       .precision = SC_FOLLOWS,
                                       .shape = cross_entropy_shape,
                                       .gradient = cross_entropy_gradient,
                                       .decompose = cross_entropy_decompose,
                                       .range = labels_range};

scull_value *scull_cross_entropy(scull_graph *g, scull_value *logits, scull_value *labels,
                                 int32_t class_axis) {
    logits = sc_checked(g, "cross_entropy", logits);
    labels = sc_checked_integers(g, "cross_entropy", "labels", labels);
    class_axis = sc_checked_axis(g, "cross_entropy", logits, class_axis);
    return sc_add(g, &cross_entropy_op, {logits, labels}, .attrs.ints = {class_axis});
}

scull_value *scull_ignore_label(scull_graph *g, scull_value *labels, int64_t label) {
    labels = sc_checked_integers(g, "ignore_label", "labels", labels);
    sc_node *is_it = scull_equal(g, labels, sc_integer(g, label));
    return scull_where(g, is_it, sc_integer(g, SCULL_IGNORED_LABEL), labels);
}

bool sc_is_cross_entropy_of_rows(const sc_node *n) {
    return n->op == &cross_entropy_op && class_axis_of(n) == n->type.rank;
}

sc_node *sc_labels_counted(scull_graph *g, sc_node *losses) {
    bool *is_part = sc_graph_alloc(g, losses->id + 1, sizeof *is_part);
    sc_node *counted = NULL;
    for (int32_t id = losses->id; is_part && id >= 0 && !sc_failed(g); id--) {
        sc_node *n = g->nodes.items[id];
        if ((n != losses && !is_part[id]) || !sc_shapes_fit(&n->type, &losses->type)) continue;
        if (n->op == &cross_entropy_op) {
            sc_node *own = is_counted(g, n->in[1]);
            counted = counted ? scull_maximum(g, counted, own) : own;
        }
        for (int32_t i = 0;
             i < n->input_count && (n->op->kind == SC_SCALAR || n->op == &sc_op_widen); i++)
            is_part[n->in[i]->id] = true;
    }
    return counted;
}

/* ---- losses between two values of one shape ---- */

static bool is_column(const scull_operand *t) { return t->rank == 2 && t->shape[1] == 1; }

static void pair_shape(scull_graph *g, sc_node *n) {
    scull_operand a = n->in[0]->type, b = n->in[1]->type;
    sc_need_float(g, n, n->in[0]);
    if (is_column(&a) && b.rank == 1) a.rank = 1;
    if (is_column(&b) && a.rank == 1) b.rank = 1;
    if (!sc_shapes_fit(&a, &b))
        sc_refuse(g, SCULL_ERR_SHAPE,
                  "%s: the model gives %s and the target is %s, but their shapes must be equal",
                  n->op->name, sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars);
    n->type.dtype = sc_wide(n->type.dtype);
}

static sc_node *target_of(scull_graph *g, const sc_node *n) {
    return scull_cast(g, sc_reshape_as(g, n->in[1], &n->type), n->type.dtype);
}

/* dy * slope, in x's type and shape. A loss that does not count may have a NaN target. */
static sc_node *pair_gradient(scull_graph *g, const sc_node *x, sc_node *dy, sc_node *slope) {
    sc_node *product = scull_mul(g, dy, slope);
    product = sc_zero_unless(g, scull_cast(g, dy, SCULL_BOOL), product);
    return scull_cast(g, sc_reshape_as(g, product, &x->type), x->type.dtype);
}

static sc_node *error_of(scull_graph *g, const sc_node *n) {
    sc_node *prediction = sc_widen(g, n->in[0]);
    return scull_sub(g, prediction, target_of(g, n));
}

static sc_node *squared_error_decompose(scull_graph *g, const sc_node *n) {
    sc_node *error = error_of(g, n);
    return scull_mul(g, error, error);
}

static void squared_error_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    for (int i = 0; i < 2; i++)
        dx[i] = pair_gradient(g, n->in[i], dy, sc_times(g, error_of(g, n), i ? -2 : 2));
}

static const sc_op squared_error_op = {.name = "squared_error",
                                       .shape = pair_shape,
                                       .gradient = squared_error_gradient,
                                       .decompose = squared_error_decompose};

/* max(x, 0) - x t + log(1 + exp(-|x|)), which overflows nowhere. */
static sc_node *binary_cross_entropy_decompose(scull_graph *g, const sc_node *n) {
    sc_node *x = sc_widen(g, n->in[0]), *target = target_of(g, n);
    sc_node *weight =
        scull_sub(g, scull_cast(g, scull_less(g, sc_like(g, x, 0), x), x->type.dtype), target);
    /* An infinite logit on the right side costs nothing. */
    sc_node *product = scull_mul(g, x, weight);
    sc_node *linear = scull_where(g, scull_not(g, weight), weight, product);
    return scull_add(g, linear, scull_log1p(g, scull_exp(g, scull_neg(g, scull_abs(g, x)))));
}

static void binary_cross_entropy_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *x = sc_widen(g, n->in[0]), *chance = scull_sigmoid(g, x);
    dx[0] = pair_gradient(g, n->in[0], dy, scull_sub(g, chance, target_of(g, n)));
    dx[1] = pair_gradient(g, n->in[1], dy, scull_neg(g, x));
}

static const sc_op binary_cross_entropy_op = {.name = "binary_cross_entropy",
                                              .shape = pair_shape,
                                              .gradient = binary_cross_entropy_gradient,
                                              .decompose = binary_cross_entropy_decompose};

scull_value *scull_squared_error(scull_graph *g, scull_value *prediction, scull_value *target) {
    return sc_binary(g, &squared_error_op, prediction, target);
}

scull_value *scull_binary_cross_entropy(scull_graph *g, scull_value *logits, scull_value *target) {
    return sc_binary(g, &binary_cross_entropy_op, logits, target);
}
