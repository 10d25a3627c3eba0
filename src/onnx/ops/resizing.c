/* resizing.c: Resize's inputs and attributes, for graph/ops/resize.h. */
#include "graph/ops/resize.h"
#include "onnx/translate.h"

#include <math.h>

enum { STRETCH, NOT_LARGER, NOT_SMALLER };
#define POLICIES "stretch|not_larger|not_smaller"
enum { ROI = 1, SCALES, SIZES };

static bool is_given(const sc_onnx_call *c, int input) {
    return c->in[input] && sc_elements(&c->in[input]->type);
}

/* Gives how many axes are resized. */
static int64_t read_stretches(sc_onnx_call *c, int mapping, sc_stretch *all) {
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
    const sc_stretch *ruling = all;
    for (int64_t i = 0; i < count; i++) {
        sc_stretch *s = &all[i];
        *s = (sc_stretch){.axis = sc_onnx_axis(c, axes.count ? axes.items[i] : i, x->rank),
                          .end = 1};
        s->from = x->shape[s->axis];
        s->gain = sizes.items ? (double)sizes.items[i] : sc_onnx_element(c, SCALES, i);
        s->loss = sizes.items ? (double)s->from : 1;
        if (mapping == SC_CROP_AND_RESIZE && is_given(c, ROI))
            s->start = sc_onnx_element(c, ROI, i), s->end = sc_onnx_element(c, ROI, count + i);
        if ((s->gain * ruling->loss < ruling->gain * s->loss) == (policy == NOT_LARGER)) ruling = s;
    }
    for (sc_stretch *s = all; s < all + count; s++) {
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
    const char *mapping = sc_onnx_text(c, "coordinate_transformation_mode", "half_pixel");
    sc_resizing how = {
        sc_index_in(SC_RESIZE_MODES, sc_onnx_text(c, "mode", "nearest")),
        sc_index_in(SC_RESIZE_MAPPINGS, mapping),
        sc_index_in(SC_RESIZE_ROUNDINGS, sc_onnx_text(c, "nearest_mode", "round_prefer_floor")),
        .antialiases = sc_onnx_int(c, "antialias", 0),
        .excludes_outside = sc_onnx_int(c, "exclude_outside", 0),
        .cubic_a = sc_onnx_real(c, "cubic_coeff_a", -0.75),
        .outside = sc_onnx_real(c, "extrapolation_value", 0)};
    if (how.mode != SC_RESIZE_NEAREST && !sc_is_float(c->in[0]->type.dtype))
        return sc_refuse(g, SCULL_ERR_UNSUPPORTED, "only floats can be interpolated; cast %s first",
                         sc_describe(c->in[0]).chars);
    sc_stretch all[SCULL_MAX_RANK];
    return sc_resize(g, c->in[0], &how, all, read_stretches(c, how.mapping, all));
}

const sc_onnx_op sc_onnx_resizing[] = {
    {"Resize", 1, 4,
     "antialias,axes,coordinate_transformation_mode=" SC_RESIZE_MAPPINGS
     ",cubic_coeff_a,exclude_outside,extrapolation_value,keep_aspect_ratio_policy=" POLICIES
     ",mode=" SC_RESIZE_MODES ",nearest_mode=" SC_RESIZE_ROUNDINGS,
     .rule = resize},
    {0}};
