/* resize.c: resizing, an axis at a time. Each result is a weighted sum of a few gathered taps. */
#include "graph/ops/resize.h"

#include "base/float_mode.h"
#include "base/list.h"

#include <math.h>

enum { MOST_TAPS = 1 << 12 };

/* f64 [to]: where each result lies among the input's positions. */
static sc_node *sources(scull_graph *g, const sc_stretch *s, int mapping) {
    sc_node *at = sc_as(g, scull_iota(g, s->to), SCULL_F64);
    double last = (double)s->from - 1, length = (double)s->from * s->gain / s->loss;
    if (mapping == SC_CROP_AND_RESIZE && s->to == 1)
        return sc_fill(g, &at->type, (s->start + s->end) * last / 2);
    if ((mapping == SC_ALIGN_CORNERS || mapping == SC_PYTORCH_HALF_PIXEL) && s->to == 1)
        return sc_fill(g, &at->type, 0);
    if (mapping == SC_ALIGN_CORNERS || mapping == SC_CROP_AND_RESIZE) {
        at = sc_times(g, at, (s->end - s->start) * last);
        return sc_plus(g, scull_div(g, at, sc_like(g, at, (double)s->to - 1)), s->start * last);
    }
    at = sc_times(g, sc_plus(g, at, mapping == SC_ASYMMETRIC ? 0 : 0.5), s->loss);
    at = scull_div(g, at, sc_like(g, at, s->gain));
    double shift =
        mapping == SC_HALF_PIXEL_SYMMETRIC ? (double)s->from / 2 * (1 - (double)s->to / length) : 0;
    return mapping == SC_ASYMMETRIC || mapping == SC_TF_HALF_PIXEL ? at
                                                                   : sc_plus(g, at, shift - 0.5);
}

static sc_node *taken(scull_graph *g, sc_node *x, const sc_stretch *s, sc_node *positions) {
    sc_node *ids = sc_as(g, sc_clamp(g, positions, 0, (double)s->from - 1), SCULL_I64);
    return sc_gather(g, x, ids, s->axis);
}

static sc_node *nearest(scull_graph *g, const sc_resizing *how, sc_node *x, const sc_stretch *s) {
    int rounding = how->rounding, mapping = how->mapping;
    bool repeats = (mapping == SC_ASYMMETRIC && rounding == SC_FLOOR) ||
                   (mapping == SC_HALF_PIXEL && rounding <= SC_HALF_UP);
    if (repeats && s->to % s->from == 0 && (double)s->to * s->loss == (double)s->from * s->gain)
        return sc_repeat(g, x, s->axis, s->to / s->from, true);
    /* In f32, a scale such as 0.6f no longer moves a position just off a tie. */
    sc_node *at = sc_as(g, sc_as(g, sources(g, s, mapping), SCULL_F32), SCULL_F64);
    at = sc_plus(g, at, rounding == SC_HALF_DOWN ? -0.5 : rounding == SC_HALF_UP ? 0.5 : 0);
    return taken(g, x, s,
                 rounding == SC_HALF_DOWN || rounding == SC_CEIL ? sc_ceil(g, at)
                                                                 : scull_floor(g, at));
}

static sc_node *tap_weights(scull_graph *g, const sc_resizing *how, sc_node *distance) {
    if (how->mode == SC_RESIZE_LINEAR)
        return sc_clamp(g, sc_plus(g, scull_neg(g, distance), 1), 0, 1);
    double a = how->cubic_a;
    sc_node *d = sc_clamp(g, distance, 0, 2), *square = scull_mul(g, d, d);
    sc_node *near = sc_plus(g, scull_mul(g, square, sc_plus(g, sc_times(g, d, a + 2), -a - 3)), 1);
    sc_node *far = scull_mul(g, square, sc_plus(g, d, -5));
    far = sc_times(g, sc_plus(g, scull_add(g, far, sc_times(g, d, 8)), -4), a);
    return scull_where(g, scull_less(g, d, sc_like(g, d, 1)), near, far);
}

static sc_node *is_inside(scull_graph *g, const sc_stretch *s, sc_node *positions) {
    return scull_equal(g, positions, sc_clamp(g, positions, 0, (double)s->from - 1));
}

static sc_node *interpolated(scull_graph *g, const sc_resizing *how, sc_node *x,
                             const sc_stretch *s, sc_node *at) {
    double scale = how->antialiases ? fmin(s->gain / s->loss, 1) : 1;
    double radius = ceil((how->mode == SC_RESIZE_LINEAR ? 1 : 2) / scale);
    if (!(scale > 0 && 2 * radius <= MOST_TAPS))
        return sc_refuse(g, SCULL_ERR_SHAPE, "it shrinks too much to antialias");
    int64_t taps = 2 * (int64_t)radius;
    sc_node *offsets = sc_plus(g, sc_as(g, scull_iota(g, taps), SCULL_F64), 1 - radius);
    offsets = sc_insert_axis(g, offsets, 1);
    sc_node *positions = scull_add(g, offsets, scull_floor(g, at)); /* [taps, to] */
    sc_node *weights =
        tap_weights(g, how, sc_times(g, scull_abs(g, scull_sub(g, positions, at)), scale));
    if (how->excludes_outside) weights = sc_zero_unless(g, is_inside(g, s, positions), weights);
    weights = sc_as(g, scull_div(g, weights, sc_sum_over(g, weights, 1)), x->type.dtype);
    sc_node *sum = NULL;
    for (int64_t tap = 0; tap < taps; tap++) {
        sc_node *term = taken(g, x, s, sc_reshape(g, sc_part_of(g, positions, 0, tap, 1), s->to));
        term = scull_mul(g, term,
                         sc_along(g, sc_part_of(g, weights, 0, tap, 1), s->axis, x->type.rank));
        sum = sum ? scull_add(g, sum, term) : term;
    }
    return sum;
}

sc_node *sc_resize(scull_graph *g, sc_node *x, const sc_resizing *how, const sc_stretch *stretches,
                   int64_t count) {
    scull_dtype dtype = x->type.dtype;
    bool interpolates = how->mode != SC_RESIZE_NEAREST;
    sc_node *is_within = NULL;
    if (interpolates) x = sc_as(g, x, sc_wide(dtype));
    /* With the channels last, a pixel is a row to gather. */
    int32_t order[SCULL_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7}, places[SCULL_MAX_RANK] = {0};
    if (x->type.rank > 1) order[x->type.rank - 1] = 1;
    for (int32_t i = 0; i < x->type.rank; i++) places[order[i]] = i;
    x = scull_permute(g, x, order);
    for (int64_t i = count - 1; i >= 0 && !sc_failed(g); i--) {
        sc_stretch s = stretches[i];
        s.axis = places[s.axis];
        if (!s.from || (s.gain == s.loss && s.start == 0 && s.end == 1)) continue;
        sc_node *at = sources(g, &s, how->mapping);
        x = interpolates ? interpolated(g, how, x, &s, at) : nearest(g, how, x, &s);
        if (how->mapping != SC_CROP_AND_RESIZE) continue;
        sc_node *inside =
            sc_along(g, is_inside(g, &s, sc_as(g, at, SCULL_F32)), s.axis, x->type.rank);
        is_within = is_within ? scull_minimum(g, is_within, inside) : inside;
    }
    if (is_within) x = scull_where(g, is_within, x, sc_like(g, x, how->outside));
    return sc_as(g, scull_permute(g, x, places), dtype);
}

/* ---- Of images, as in PyTorch's interpolate ---- */

enum { MODE, ALIGNS_CORNERS };

sc_resizing sc_resizing_of(const sc_node *n) {
    int mode = (int)n->attrs.ints[MODE];
    int mapping = mode == SC_RESIZE_NEAREST       ? SC_ASYMMETRIC
                  : n->attrs.ints[ALIGNS_CORNERS] ? SC_ALIGN_CORNERS
                                                  : SC_HALF_PIXEL;
    return (sc_resizing){mode, mapping, SC_FLOOR, .cubic_a = -0.75};
}

static void resize_shape(scull_graph *g, sc_node *n) {
    const sc_node *x = n->in[0];
    sc_need_float(g, n, x);
    n->type.dtype = x->type.dtype;
    for (int32_t i = 2; i < 4; i++) {
        int64_t from = x->type.shape[i], *to = &n->type.shape[i];
        if (n->attrs.real != 0)
            *to = from < 0 ? SCULL_INFER : (int64_t)fmin((double)from * n->attrs.real, 0x1p60);
        if (!from || !*to)
            sc_refuse(g, SCULL_ERR_SHAPE,
                      "resize: %s would become %s, but both need a height and a width above 0",
                      sc_describe(x).chars, sc_text_of(&n->type).chars);
    }
}

static sc_node *resize_decompose(scull_graph *g, const sc_node *n) {
    sc_resizing how = sc_resizing_of(n);
    sc_stretch both[2];
    for (int32_t i = 0; i < 2; i++) {
        int64_t from = n->in[0]->type.shape[2 + i], to = n->type.shape[2 + i];
        both[i] = (sc_stretch){2 + i, from, to, (double)to, (double)from, .end = 1};
        if (n->attrs.real != 0) both[i].gain = n->attrs.real, both[i].loss = 1;
    }
    return sc_resize(g, n->in[0], &how, both, 2);
}

static const sc_op resize_op = {
    .name = "resize", .kind = SC_COMPOSITE, .shape = resize_shape, .decompose = resize_decompose};

scull_value *scull_resize(scull_graph *g, scull_value *x, const scull_resize_options *options) {
    SC_USE_OUR_FLOAT_MODE();
    x = sc_checked(g, "resize", x);
    scull_resize_options o;
    if (sc_failed(g) ||
        !sc_adopt(g, sc_read_sized(g->host, "scull_resize_options", &o, sizeof o, options)))
        return sc_checked(g, "resize", x);
    int mode = sc_index_in("nearest|bilinear|bicubic", o.mode ? o.mode : "nearest");
    bool has_size = o.height || o.width;
    const char *fault = mode < 0                   ? "the mode must be nearest, bilinear or bicubic"
                        : o.align_corners && !mode ? "align_corners needs bilinear or bicubic"
                        : (has_size ? o.scale != 0 : !(o.scale > 0 && isfinite(o.scale)))
                            ? "give either a height and a width, or a scale above 0"
                            : NULL;
    if (fault) return sc_refuse(g, SCULL_ERR_USAGE, "resize: %s", fault);
    if (x->type.rank != 4)
        return sc_refuse(g, SCULL_ERR_SHAPE,
                         "resize: it got %s, but needs [samples, channels, height, width]",
                         sc_describe(x).chars);
    int64_t shape[] = {x->type.shape[0], x->type.shape[1], o.height, o.width};
    scull_operand type = sc_checked_type(g, "resize", x->type.dtype, 4, shape, false);
    return sc_add(g, &resize_op, {x}, .attrs = {{mode, o.align_corners}, o.scale},
                  .type = has_size ? &type : NULL);
}
