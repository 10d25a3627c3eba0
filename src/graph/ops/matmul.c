/* matmul.c: the matrix product. The op broadcasts leading axes; a kernel's are equal. */
#include "graph/ops/ops.h"

static void matmul_shape(scull_graph *g, sc_node *n) {
    scull_operand a = n->in[0]->type, b = n->in[1]->type;
    sc_need_float(g, n, n->in[0]);
    sc_need_equal_types(g, n, n->in[0], n->in[1]);
    const char *fault = NULL;
    if (a.rank < 2 || b.rank < 2) {
        fault = "each needs 2 axes or more; use scull_reshape";
    } else if (!sc_dims_fit(a.shape[a.rank - 1], b.shape[b.rank - 2])) {
        fault = "the first's last dimension must equal the second's last but one";
    } else {
        n->type.shape[a.rank - 1] = 1;
        b.shape[b.rank - 2] = 1;
        if (!sc_broadcast_shapes(&n->type, &b)) fault = "leading dimensions must be equal or 1";
    }
    if (fault)
        sc_refuse(g, SCULL_ERR_SHAPE, "matmul: it got %s and %s, but %s",
                  sc_describe(n->in[0]).chars, sc_describe(n->in[1]).chars, fault);
}

sc_node *sc_flipped(scull_graph *g, sc_node *x) { return scull_transpose(g, x, -1, -2); }

static sc_node *as_matrix(scull_graph *g, sc_node *x) {
    int32_t last = x->type.rank - 1;
    return last < 1 ? x : sc_reshape(g, x, sc_dim_product(&x->type, 0, last), x->type.shape[last]);
}

static sc_node *with_gradient(scull_graph *g, sc_node *a, sc_node *b,
                              scull_gradient_operand which) {
    return sc_add(g, &sc_op_matmul, {a, b}, .attrs.ints = {which});
}

static sc_node *matrix_gradient(scull_graph *g, sc_node *a, sc_node *b, sc_node *dy) {
    if (b->type.rank == 2) { /* one long product, not one for each sample and a sum */
        a = as_matrix(g, a);
        dy = as_matrix(g, dy);
    }
    /* A weight that is used transposed gets its gradient in its own layout. A row has either. */
    if (b->op == &sc_op_permute && b->type.rank == 2 && b->type.shape[0] > 1)
        return sc_flipped(g, with_gradient(g, sc_flipped(g, dy), a, SCULL_GRADIENT_IN_A));
    return sc_sum_to(g, with_gradient(g, sc_flipped(g, a), dy, SCULL_GRADIENT_IN_B), &b->type);
}

static void matmul_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *a = n->in[0], *b = n->in[1];
    dx[0] = sc_sum_to(g, with_gradient(g, dy, sc_flipped(g, b), SCULL_GRADIENT_IN_A), &a->type);
    dx[1] = matrix_gradient(g, a, b, dy);
}

static const sc_op product_op = {.name = "matmul", .shape = matmul_shape};

/* x with the leading dims of the product n. */
static sc_node *with_leading_dims(scull_graph *g, const sc_node *n, sc_node *x) {
    scull_operand type = n->type;
    for (int back = 1; back <= 2; back++)
        type.shape[type.rank - back] = x->type.shape[x->type.rank - back];
    return sc_broadcast_to(g, x, &type);
}

static sc_node *matmul_decompose(scull_graph *g, const sc_node *n) {
    sc_node *a = with_leading_dims(g, n, n->in[0]), *b = with_leading_dims(g, n, n->in[1]);
    return sc_add(g, &product_op, {a, b}, .attrs = n->attrs);
}

static const sc_op converting_op = {.name = "matmul"};

sc_node *sc_converting_matmul(scull_graph *g, const sc_node *like, sc_node *const *inputs) {
    sc_node *a = with_leading_dims(g, like, inputs[0]), *b = with_leading_dims(g, like, inputs[1]);
    return sc_add(g, &converting_op, {a, b}, .attrs = like->attrs, .type = &like->type);
}

static bool matmul_commutes(const sc_node *n, int32_t axis, int32_t *axes) {
    int32_t side = axis - (n->type.rank - 2);
    if (side >= 0) axes[side] = n->in[side]->type.rank - 2 + side;
    return side >= 0;
}

const sc_op sc_op_matmul = {.name = "broadcast_matmul",
                            .commutes = matmul_commutes,
                            .precision = SC_NARROWS,
                            .shape = matmul_shape,
                            .gradient = matmul_gradient,
                            .decompose = matmul_decompose};

scull_value *scull_matmul(scull_graph *g, scull_value *a, scull_value *b) {
    return sc_add(g, &sc_op_matmul, {sc_checked(g, "matmul", a), sc_checked(g, "matmul", b)});
}

sc_node *sc_padded_matmul(scull_graph *g, sc_node *a, sc_node *b) {
    return with_gradient(g, a, b, SCULL_GRADIENT_IN_A);
}

bool sc_is_padded_matmul(const sc_node *n) {
    return n->op == &sc_op_matmul && n->attrs.ints[0] == SCULL_GRADIENT_IN_A;
}

/* ---- With an adapter: x w + thin right. `real` is the scale ---- */

enum { X, W, THIN, RIGHT, LEFT }; /* thin is scale x left. Only the gradient reads `left` */

static sc_node *adapted(scull_graph *g, sc_node *x, sc_node *w, sc_node *thin, sc_node *right,
                        sc_node *left, double scale) {
    return sc_add(g, &sc_op_adapted_matmul, {x, w, thin, right, left},
                  .attrs = {{SCULL_GRADIENT_IN_A}, scale});
}

static sc_node *thin_product(scull_graph *g, sc_node *x, sc_node *left, double scale) {
    sc_node *thin = sc_padded_matmul(g, x, left);
    return scale == 1 ? thin : sc_times(g, thin, scale);
}

sc_node *sc_adapted_matmul(scull_graph *g, sc_node *x, sc_node *w, sc_node *left, sc_node *right,
                           double scale) {
    return adapted(g, x, w, thin_product(g, x, left, scale), right, left, scale);
}

static void adapted_shape(scull_graph *g, sc_node *n) {
    (void)g;
    n->type.shape[n->type.rank - 1] = n->in[W]->type.shape[1];
}

static void adapted_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    sc_node *const *in = n->in, *back = sc_flipped(g, in[RIGHT]);
    sc_node *thin = thin_product(g, dy, back, n->attrs.real);
    dx[X] =
        adapted(g, dy, sc_flipped(g, in[W]), thin, sc_flipped(g, in[LEFT]), back, n->attrs.real);
    dx[W] = matrix_gradient(g, in[X], in[W], dy);
    dx[RIGHT] = matrix_gradient(g, in[THIN], in[RIGHT], dy);
    dx[LEFT] = matrix_gradient(g, in[X], in[LEFT], thin);
}

static sc_node *two_products(scull_graph *g, const sc_node *n) {
    sc_node *wide = sc_padded_matmul(g, n->in[X], scull_cast(g, n->in[W], n->type.dtype));
    return scull_add(g, wide, scull_matmul(g, n->in[THIN], n->in[RIGHT]));
}

static const sc_op sum_of_products_op = {.name = "sum_of_matmuls", .decompose = two_products};

static sc_node *adapted_decompose(scull_graph *g, const sc_node *n) {
    return sc_add(g, &sum_of_products_op,
                  {n->in[X], with_leading_dims(g, n, n->in[W]), n->in[THIN], n->in[RIGHT]},
                  .attrs.ints = {SCULL_GRADIENT_IN_A}, .type = &n->type);
}

const sc_op sc_op_adapted_matmul = {.name = "adapted_matmul",
                                    .precision = SC_NARROWS,
                                    .shape = adapted_shape,
                                    .gradient = adapted_gradient,
                                    .decompose = adapted_decompose};

/* ---- By panels ---- */

static const sc_op panels_op = {.name = "matmul_by_panels"};

sc_node *sc_matmul_by_panels(scull_graph *g, sc_node *a, sc_node *b) {
    const int64_t *shape = b->type.shape;
    scull_operand type = sc_dense(a->type.dtype, 2, (int64_t[]){a->type.shape[0], shape[1]});
    sc_node *panels = sc_reshape(g, b, shape[0], shape[1] / SCULL_PANEL, SCULL_PANEL);
    return sc_add(g, &panels_op, {a, scull_transpose(g, panels, 0, 1)}, .type = &type);
}
