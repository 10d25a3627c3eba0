/* resizing.c: Resize, an axis at a time. Each result is a weighted sum of a few gathered taps. */
#include "onnx/translate.h"

#include <math.h>

enum { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC, TF_NEAREST, CROP };
#define MAPPINGS                                                                                   \
    "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"                 \
    "tf_half_pixel_for_nn|tf_crop_and_resize"
enum { NEAREST, LINEAR, CUBIC };
#define MODES "nearest|linear|cubic"
enum { HALF_DOWN, HALF_UP, FLOOR, CEIL };
#define ROUNDINGS "round_prefer_floor|round_prefer_ceil|floor|ceil"
enum { STRETCH, NOT_LARGER, NOT_SMALLER };
#define POLICIES "stretch|not_larger|not_smaller"
enum { ROI = 1, SCALES, SIZES, MOST_TAPS = 1 << 12 };

typedef struct stretch {
    int32_t axis;
    int64_t from, to;
    double gain, loss; /* the scale is their ratio, which is kept apart so that it is exact */
    double start, end; /* of a crop, as shares of the axis */
} stretch;

/* f64 [to]: where each result lies among the input's positions. */
static sc_node *sources(scull_graph *g, const stretch *s, int mapping) {
    sc_node *at = sc_as(g, scull_iota(g, s->to), SCULL_F64);
    double last = (double)s->from - 1, length = (double)s->from * s->gain / s->loss;
    if (mapping == CROP && s->to == 1) return sc_fill(g, &at->type, (s->start + s->end) * last / 2);
    if ((mapping == CORNERS || mapping == PYTORCH) && s->to == 1) return sc_fill(g, &at->type, 0);
    if (mapping == CORNERS || mapping == CROP) {
        at = sc_times(g, at, (s->end - s->start) * last);
        return sc_plus(g, scull_div(g, at, sc_like(g, at, (double)s->to - 1)), s->start * last);
    }
    at = sc_times(g, sc_plus(g, at, mapping == ASYMMETRIC ? 0 : 0.5), s->loss);
    at = scull_div(g, at, sc_like(g, at, s->gain));
    double shift = mapping == SYMMETRIC ? (double)s->from / 2 * (1 - (double)s->to / length) : 0;
    return mapping == ASYMMETRIC || mapping == TF_NEAREST ? at : sc_plus(g, at, shift - 0.5);
}

static sc_node *taken(scull_graph *g, sc_node *x, const stretch *s, sc_node *positions) {
    sc_node *ids = sc_as(g, sc_clamp(g, positions, 0, (double)s->from - 1), SCULL_I64);
    return sc_gather(g, x, ids, s->axis);
}

static sc_node *nearest(scull_graph *g, sc_onnx_call *c, sc_node *x, const stretch *s,
                        int mapping) {
    int rounding = sc_index_in(ROUNDINGS, sc_onnx_text(c, "nearest_mode", "round_prefer_floor"));
    bool repeats = (mapping == ASYMMETRIC && rounding == FLOOR) ||
                   (mapping == HALF_PIXEL && rounding <= HALF_UP);
    if (repeats && s->to % s->from == 0 && (double)s->to * s->loss == (double)s->from * s->gain)
        return sc_repeat(g, x, s->axis, s->to / s->from, true);
    /* In f32, a scale such as 0.6f no longer moves a position just off a tie. */
    sc_node *at = sc_as(g, sc_as(g, sources(g, s, mapping), SCULL_F32), SCULL_F64);
    at = sc_plus(g, at, rounding == HALF_DOWN ? -0.5 : rounding == HALF_UP ? 0.5 : 0);
    return taken(g, x, s,
                 rounding == HALF_DOWN || rounding == CEIL ? sc_ceil(g, at) : scull_floor(g, at));
}

static sc_node *tap_weights(scull_graph *g, sc_onnx_call *c, sc_node *distance, int mode) {
    if (mode == LINEAR) return sc_clamp(g, sc_plus(g, scull_neg(g, distance), 1), 0, 1);
    double a = sc_onnx_real(c, "cubic_coeff_a", -0.75);
    sc_node *d = sc_clamp(g, distance, 0, 2), *square = scull_mul(g, d, d);
    sc_node *near = sc_plus(g, scull_mul(g, square, sc_plus(g, sc_times(g, d, a + 2), -a - 3)), 1);
    sc_node *far = scull_mul(g, square, sc_plus(g, d, -5));
    far = sc_times(g, sc_plus(g, scull_add(g, far, sc_times(g, d, 8)), -4), a);
    return scull_where(g, scull_less(g, d, sc_like(g, d, 1)), near, far);
}

static sc_node *is_inside(scull_graph *g, const stretch *s, sc_node *positions) {
    return scull_equal(g, positions, sc_clamp(g, positions, 0, (double)s->from - 1));
}

static sc_node *interpolated(scull_graph *g, sc_onnx_call *c, sc_node *x, const stretch *s,
                             sc_node *at, int mode) {
    double scale = sc_onnx_int(c, "antialias", 0) ? fmin(s->gain / s->loss, 1) : 1;
    double radius = ceil((mode == LINEAR ? 1 : 2) / scale);
    if (!sc_onnx_need(c, scale > 0 && 2 * radius <= MOST_TAPS, "it shrinks too much to antialias"))
        return x;
    int64_t taps = 2 * (int64_t)radius;
    sc_node *offsets = sc_plus(g, sc_as(g, scull_iota(g, taps), SCULL_F64), 1 - radius);
    offsets = sc_insert_axis(g, offsets, 1);
    sc_node *positions = scull_add(g, offsets, scull_floor(g, at)); /* [taps, to] */
    sc_node *weights =
        tap_weights(g, c, sc_times(g, scull_abs(g, scull_sub(g, positions, at)), scale), mode);
    if (sc_onnx_int(c, "exclude_outside", 0))
        weights = sc_zero_unless(g, is_inside(g, s, positions), weights);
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

static bool is_given(const sc_onnx_call *c, int input) {
    return c->in[input] && sc_elements(&c->in[input]->type);
}

/* Gives how many axes are resized. */
static int64_t read_stretches(sc_onnx_call *c, int mapping, stretch *all) {
    const scull_operand *x = &c->in[0]->type;
    sc_ints axes = sc_onnx_ints(c, -1, "axes"), sizes = {0};
    int64_t count = axes.count ? axes.count : x->rank;
    int input = is_given(c, SIZES) ? SIZES : SCALES;
    int policy = sc_index_in(POLICIES, sc_onnx_text(c, "keep_aspect_ratio_policy", "stretch"));
    if (input == SIZES) sizes = sc_onnx_sizes(c, SIZES, NULL, 0);
    sc_onnx_axes(c, axes, x->rank);
    if (!sc_onnx_need(c, is_given(c, input) && sc_elements(&c->in[input]->type) == count,
                      "it needs a scale or a size for each axis"))
        return 0;
    const stretch *ruling = all;
    for (int64_t i = 0; i < count; i++) {
        stretch *s = &all[i];
        *s = (stretch){.axis = sc_onnx_axis(c, axes.count ? axes.items[i] : i, x->rank), .end = 1};
        s->from = x->shape[s->axis];
        s->gain = sizes.items ? (double)sizes.items[i] : sc_onnx_element(c, SCALES, i);
        s->loss = sizes.items ? (double)s->from : 1;
        if (mapping == CROP && is_given(c, ROI))
            s->start = sc_onnx_element(c, ROI, i), s->end = sc_onnx_element(c, ROI, count + i);
        if ((s->gain * ruling->loss < ruling->gain * s->loss) == (policy == NOT_LARGER)) ruling = s;
    }
    for (stretch *s = all; s < all + count; s++) {
        if (sizes.items && policy != STRETCH) s->gain = ruling->gain, s->loss = ruling->loss;
        double length = s->from ? (double)s->from * s->gain / s->loss : 0;
        length = floor(sizes.items ? length + 0.5 : (float)length);
        if (!sc_onnx_need(c, length >= 0 && length < 0x1p40, "its scales or sizes make no sense"))
            return 0;
        s->to = (int64_t)length;
    }
    return count;
}

static sc_node *resize(scull_graph *g, sc_onnx_call *c) {
    stretch all[SCULL_MAX_RANK];
    int mode = sc_index_in(MODES, sc_onnx_text(c, "mode", "nearest"));
    int mapping =
        sc_index_in(MAPPINGS, sc_onnx_text(c, "coordinate_transformation_mode", "half_pixel"));
    scull_dtype dtype = c->in[0]->type.dtype;
    sc_node *x = c->in[0], *is_within = NULL;
    if (mode != NEAREST && !sc_is_float(dtype))
        return sc_refuse(g, SCULL_ERR_UNSUPPORTED, "only floats can be interpolated; cast %s first",
                         sc_describe(x).chars);
    if (mode != NEAREST) x = sc_as(g, x, sc_wide(dtype));
    /* With the channels last, a pixel is a row to gather. */
    int32_t order[SCULL_MAX_RANK] = {0, 2, 3, 4, 5, 6, 7}, places[SCULL_MAX_RANK] = {0};
    if (x->type.rank > 1) order[x->type.rank - 1] = 1;
    for (int32_t i = 0; i < x->type.rank; i++) places[order[i]] = i;
    x = scull_permute(g, x, order);
    for (int64_t i = read_stretches(c, mapping, all) - 1; i >= 0 && !sc_failed(g); i--) {
        stretch *s = &all[i];
        s->axis = places[s->axis];
        if (!s->from || (s->gain == s->loss && s->start == 0 && s->end == 1)) continue;
        sc_node *at = sources(g, s, mapping);
        x = mode == NEAREST ? nearest(g, c, x, s, mapping) : interpolated(g, c, x, s, at, mode);
        if (mapping != CROP) continue;
        sc_node *inside =
            sc_along(g, is_inside(g, s, sc_as(g, at, SCULL_F32)), s->axis, x->type.rank);
        is_within = is_within ? scull_minimum(g, is_within, inside) : inside;
    }
    if (is_within)
        x = scull_where(g, is_within, x, sc_like(g, x, sc_onnx_real(c, "extrapolation_value", 0)));
    return sc_as(g, scull_permute(g, x, places), dtype);
}

const sc_onnx_op sc_onnx_resizing[] = {
    {"Resize", 1, 4,
     "antialias,axes,coordinate_transformation_mode=" MAPPINGS
     ",cubic_coeff_a,exclude_outside,extrapolation_value,keep_aspect_ratio_policy=" POLICIES
     ",mode=" MODES ",nearest_mode=" ROUNDINGS,
     .rule = resize},
    {0}};
