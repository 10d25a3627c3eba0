/* unfold.c: sliding windows: their checks, and the two primitives that all of them come down to. */
#include "graph/ops/ops.h"

#include <inttypes.h>

enum { LARGEST_SETTING = 1 << 24 }; /* keeps window arithmetic far from overflow */

static int64_t checked_setting(scull_graph *g, const char *op, const char *what, int64_t value,
                               int64_t least) {
    if (value < least || value > LARGEST_SETTING)
        sc_refuse(g, SCULL_ERR_USAGE, "%s: the %s is %" PRId64 ", but must be from %d to %d", op,
                  what, value, (int)least, LARGEST_SETTING);
    return value;
}

static int64_t or_one(int64_t value) { return value ? value : 1; }

sc_attributes sc_checked_window(scull_graph *g, const char *op, const scull_window *window,
                                const int64_t *kernel) {
    sc_attributes attrs = {0};
    scull_window w;
    if (sc_failed(g) || !sc_adopt(g, sc_read_sized(g->host, "scull_window", &w, sizeof w, window)))
        return attrs;
    for (int i = 0; i < 2; i++) {
        int64_t *ints = attrs.ints + i;
        ints[SCULL_WINDOW_KERNEL] =
            checked_setting(g, op, "kernel size", kernel ? kernel[i] : w.kernel[i], 1);
        ints[SCULL_WINDOW_STRIDE] = checked_setting(g, op, "stride", or_one(w.stride[i]), 1);
        ints[SCULL_WINDOW_DILATION] = checked_setting(g, op, "dilation", or_one(w.dilation[i]), 1);
        ints[SCULL_WINDOW_PAD_BEFORE] = checked_setting(g, op, "padding", w.padding[i], 0);
        ints[SCULL_WINDOW_PAD_AFTER] = checked_setting(g, op, "padding", w.padding[2 + i], 0);
    }
    attrs.ints[SCULL_WINDOW_GROUPS] =
        checked_setting(g, op, "number of groups", or_one(w.groups), 1);
    return attrs;
}

void sc_window_shape(scull_graph *g, sc_node *n) {
    sc_node *x = n->in[0];
    sc_need_float(g, n, x);
    if (x->type.rank != 4)
        sc_refuse(g, SCULL_ERR_SHAPE, "%s: it got %s, but needs [samples, channels, height, width]",
                  n->op->name, sc_describe(x).chars);
    for (int i = 0; i < 2 && !sc_failed(g); i++) {
        const int64_t *ints = n->attrs.ints + i;
        int64_t dim = x->type.shape[2 + i];
        int64_t padded = dim + ints[SCULL_WINDOW_PAD_BEFORE] + ints[SCULL_WINDOW_PAD_AFTER];
        int64_t reach = (ints[SCULL_WINDOW_KERNEL] - 1) * ints[SCULL_WINDOW_DILATION] + 1;
        if (dim >= 0 && padded < reach)
            sc_refuse(g, SCULL_ERR_SHAPE,
                      "%s: the window's %s is %" PRId64 ", but that of %s is %" PRId64
                      " with padding; use a larger input or more padding",
                      n->op->name, i ? "width" : "height", reach, sc_describe(x).chars, padded);
        n->type.shape[n->type.rank - 2 + i] =
            dim < 0 ? SCULL_INFER : (padded - reach) / ints[SCULL_WINDOW_STRIDE] + 1;
    }
}

static void unfold_shape(scull_graph *g, sc_node *n) {
    n->type.rank = 6;
    for (int i = 0; i < 2; i++) n->type.shape[2 + i] = n->attrs.ints[SCULL_WINDOW_KERNEL + i];
    sc_window_shape(g, n);
}

static void unfold_gradient(scull_graph *g, sc_node *n, sc_node *dy, sc_node *dx[]) {
    dx[0] = sc_fold(g, dy, &n->attrs, &n->in[0]->type);
}

static const sc_op unfold_op = {
    .name = "unfold", .shape = unfold_shape, .gradient = unfold_gradient};
static const sc_op fold_op = {.name = "fold"};

sc_node *sc_unfold(scull_graph *g, sc_node *x, const sc_attributes *window, double padding) {
    sc_attributes attrs = *window;
    attrs.real = padding;
    return sc_add(g, &unfold_op, {x}, .attrs = attrs);
}

sc_node *sc_fold(scull_graph *g, sc_node *patches, const sc_attributes *window,
                 const scull_operand *image) {
    sc_node *wide = sc_widen(g, patches);
    scull_operand type = sc_dense(wide->type.dtype, image->rank, image->shape);
    return scull_cast(g, sc_add(g, &fold_op, {wide}, .attrs = *window, .type = &type),
                      patches->type.dtype);
}
