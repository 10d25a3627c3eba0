/* windows.c: convolutions and pools. The graph's slide over two axes: one axis is an image of
 * height 1, and a pool over more goes two axes at a time. */
#include "onnx/translate.h"

#include <math.h>

enum { MOST_AXES = SCULL_MAX_RANK - 2, LARGEST_SETTING = 1 << 24 };
enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER };
#define AUTO_PADS "NOTSET|VALID|SAME_UPPER|SAME_LOWER"

/* Along one axis. */
typedef struct slide {
    int64_t dim, kernel, stride, dilation, before, after;
    int64_t overhang; /* padding after that, which ceil_mode adds */
} slide;

typedef struct window {
    int32_t count;
    int auto_pad;
    slide axes[MOST_AXES];
} window;

static const slide no_slide = {1, 1, 1, 1, 0, 0, 0};

static int64_t reach_of(const slide *s) { return (s->kernel - 1) * s->dilation + 1; }

static int64_t setting(sc_onnx_call *c, const char *name, int64_t count, int64_t index,
                       int64_t least, int64_t otherwise) {
    sc_ints list = sc_onnx_sizes(c, -1, name, least);
    if (!list.count || !sc_onnx_need(c, list.count == count && list.items[index] <= LARGEST_SETTING,
                                     "its %s must be %" PRId64 " numbers up to 2^24", name, count))
        return otherwise;
    return list.items[index];
}

/* `weights` is NULL for a pool. There is no axis after an error. */
static window window_of(sc_onnx_call *c, const sc_node *weights) {
    const scull_operand *x = &c->in[0]->type;
    window w = {x->rank - 2, sc_index_in(AUTO_PADS, sc_onnx_text(c, "auto_pad", "NOTSET")), {{0}}};
    bool is_sound = sc_onnx_need_rank(c, c->in[0], 3, weights ? 4 : SCULL_MAX_RANK) &&
                    (!weights || sc_onnx_need_rank(c, weights, x->rank, x->rank));
    for (int32_t i = 0; i < w.count && is_sound; i++) {
        slide *s = &w.axes[i];
        s->dim = x->shape[2 + i];
        s->kernel =
            setting(c, "kernel_shape", w.count, i, 1, weights ? weights->type.shape[2 + i] : 0);
        s->stride = setting(c, "strides", w.count, i, 1, 1);
        s->dilation = setting(c, "dilations", w.count, i, 1, 1);
        s->before = w.auto_pad ? 0 : setting(c, "pads", 2 * w.count, i, 0, 0);
        s->after = w.auto_pad ? 0 : setting(c, "pads", 2 * w.count, w.count + i, 0, 0);
        is_sound =
            sc_onnx_need(c,
                         s->kernel > 0 && s->kernel <= LARGEST_SETTING && s->dim <= INT32_MAX &&
                             (!weights || s->kernel == weights->type.shape[2 + i]),
                         "its kernel_shape is missing, or does not fit its operands");
    }
    return is_sound ? w : (window){0};
}

/* The odd one goes after, if `is_upper`. */
static void share_padding(slide *s, int64_t total, bool is_upper) {
    int64_t half = total >> 1;
    s->before = is_upper ? half : total - half;
    s->after = total - s->before;
}

static window padded_window_of(sc_onnx_call *c, const sc_node *weights) {
    window w = window_of(c, weights);
    bool rounds_up = sc_onnx_int(c, "ceil_mode", 0) && w.auto_pad == EXPLICIT;
    for (slide *s = w.axes; s < w.axes + w.count; s++) {
        int64_t span = (sc_ceil_div(s->dim, s->stride) - 1) * s->stride + reach_of(s);
        if (w.auto_pad >= SAME_UPPER)
            share_padding(s, sc_max(span - s->dim, 0), w.auto_pad == SAME_UPPER);
        int64_t slack = s->dim + s->before + s->after - reach_of(s);
        int64_t last_start = sc_round_up(sc_max(slack, 0), s->stride);
        if (rounds_up && last_start < s->dim + s->before) s->overhang = last_start - slack;
    }
    return w;
}

static scull_window pair_window(const slide *down, const slide *across, int64_t groups) {
    return (scull_window){sizeof(scull_window),
                          {down->kernel, across->kernel},
                          {down->stride, across->stride},
                          {down->dilation, across->dilation},
                          {down->before, across->before, down->after + down->overhang,
                           across->after + across->overhang},
                          .groups = groups};
}

/* ---- Convolutions ---- */

static const char *unsupported_rank(const sc_onnx_node *node) {
    const sc_onnx_attribute *kernel = sc_onnx_attribute_of(node, "kernel_shape");
    const sc_onnx_value *weights = sc_onnx_input_of(node, 1);
    bool is_deep = (kernel && kernel->count > 2) || (weights && weights->type.rank > 4);
    return is_deep ? "a kernel of more than 2 axes" : NULL;
}

static sc_node *as_image(scull_graph *g, sc_node *x) {
    return x->type.rank == 3 ? sc_insert_axis(g, x, 2) : x;
}

static scull_window conv_window(sc_onnx_call *c, const window *w) {
    int64_t groups = sc_onnx_int(c, "group", 1);
    sc_onnx_need(c, groups > 0 && groups <= LARGEST_SETTING, "its group must be from 1 to 2^24");
    return pair_window(w->count == 2 ? &w->axes[0] : &no_slide, &w->axes[w->count == 2], groups);
}

static sc_node *with_bias(scull_graph *g, sc_onnx_call *c, sc_node *y) {
    if (c->in[2] && sc_onnx_need(c, sc_elements(&c->in[2]->type) == y->type.shape[1],
                                 "it needs a bias for each channel of its result"))
        y = scull_add(g, y, sc_along(g, c->in[2], 1, 4));
    return sc_drop_axes(g, y, c->in[0]->type.rank == 3 ? 1u << 2 : 0);
}

static sc_node *conv(scull_graph *g, sc_onnx_call *c) {
    window w = padded_window_of(c, c->in[1]);
    scull_window both = conv_window(c, &w);
    sc_node *x = as_image(g, c->in[0]);
    return with_bias(g, c, scull_conv(g, x, as_image(g, c->in[1]), &both));
}

/* Sets the padding, which cuts the full result, and may be negative. */
static void pad_transposed(sc_onnx_call *c, window *w) {
    sc_ints shape = sc_onnx_sizes(c, -1, "output_shape", 1);
    if (!sc_onnx_need(c, !shape.count || shape.count == w->count || shape.count == w->count + 2,
                      "its output_shape must have a size for each axis of its kernel"))
        return;
    for (int32_t i = 0; i < w->count; i++) {
        slide *s = &w->axes[i];
        int64_t extra = setting(c, "output_padding", w->count, i, 0, 0);
        int64_t whole = (s->dim - 1) * s->stride + reach_of(s) + extra;
        int64_t wanted = shape.count ? shape.items[shape.count - w->count + i] : s->dim * s->stride;
        if (shape.count || w->auto_pad >= SAME_UPPER) {
            share_padding(s, sc_max(whole - wanted, 0), w->auto_pad == SAME_UPPER);
            s->after += sc_min(whole - wanted, 0);
        }
        s->after -= extra;
    }
}

static sc_node *conv_transpose(scull_graph *g, sc_onnx_call *c) {
    window w = window_of(c, c->in[1]);
    pad_transposed(c, &w);
    sc_node *x = as_image(g, c->in[0]), *weights = as_image(g, c->in[1]);
    scull_operand image = x->type;
    int64_t missing[2] = {0, 0}; /* positions at the end that no window reaches */
    for (int32_t i = 0, axis = 4 - w.count; i < w.count; i++, axis++) {
        slide *s = &w.axes[i];
        if (s->after <= -s->stride) missing[axis - 2] = -s->after, s->after = 0;
        image.shape[axis] = (s->dim - 1) * s->stride + reach_of(s) - s->before - s->after;
        s->after = sc_max(s->after, 0);
        sc_onnx_need(c, image.shape[axis] > 0 && s->dim > 0, "its result would be empty");
    }
    scull_window both = conv_window(c, &w);
    if (sc_failed(g) || !sc_onnx_need(c,
                                      x->type.shape[1] == weights->type.shape[0] &&
                                          x->type.shape[1] % both.groups == 0 &&
                                          weights->type.shape[1] <= INT32_MAX,
                                      "its weights, %s, do not fit the channels of %s",
                                      sc_describe(c->in[1]).chars, sc_describe(c->in[0]).chars))
        return sc_onnx_failed(c);
    image.shape[1] = weights->type.shape[1] * both.groups;
    sc_attributes attrs = sc_checked_window(g, "conv", &both, NULL);
    sc_node *y = sc_conv_transpose(g, x, weights, &attrs, &image);
    for (int32_t i = 0; i < 2; i++) y = sc_pad(g, y, 2 + i, 0, missing[i], sc_like(g, y, 0));
    return with_bias(g, c, y);
}

/* ---- Pools ---- */

/* One or two axes from `first` on, and x as an image that has them last. */
typedef struct stage {
    int32_t first, count;
    scull_window window;
    scull_operand shape; /* x's */
} stage;

static stage stage_at(const window *w, int32_t end, const sc_node *x) {
    int32_t count = end == w->count && end > 1 ? 2 : 1;
    const slide *last = &w->axes[end - 1];
    return (stage){2 + end - count, count,
                   count == 2        ? pair_window(last - 1, last, 1)
                   : end == w->count ? pair_window(&no_slide, last, 1)
                                     : pair_window(last, &no_slide, 1),
                   x->type};
}

static sc_node *staged(scull_graph *g, const stage *s, sc_node *x) {
    const scull_operand *t = &s->shape;
    if (t->rank == 3) return as_image(g, x);
    return sc_reshape(g, x, t->shape[0], sc_dim_product(t, 1, s->first), t->shape[s->first],
                      sc_dim_product(t, s->first + 1, t->rank));
}

static sc_node *unstaged(scull_graph *g, const stage *s, sc_node *image) {
    scull_operand t = s->shape;
    for (int32_t i = 0; i < s->count; i++)
        t.shape[s->first + i] = image->type.shape[t.rank == 3 ? 3 : 2 + i];
    return sc_reshape_as(g, image, &t);
}

/* Carries each maximum's place along, where `places` is not NULL. The first of equals wins. */
static sc_node *maxima(scull_graph *g, const window *w, sc_node *x, sc_node **places) {
    enum { TAPS = 1 << 2 | 1 << 3 };
    for (int32_t end = w->count; end > 0 && !sc_failed(g);) {
        stage s = stage_at(w, end, x);
        sc_node *image = staged(g, &s, x), *y = scull_max_pool(g, image, &s.window);
        if (places) {
            sc_attributes attrs = sc_checked_window(g, "max_pool", &s.window, NULL);
            sc_node *taps = sc_unfold(g, image, &attrs, -INFINITY);
            sc_node *wins = scull_not(g, scull_less(g, taps, sc_max_over(g, taps, TAPS)));
            taps = sc_unfold(g, staged(g, &s, *places), &attrs, INFINITY);
            taps = scull_where(g, wins, taps, sc_like(g, taps, INFINITY));
            *places = unstaged(g, &s, sc_drop_axes(g, sc_min_over(g, taps, TAPS), TAPS));
        }
        x = unstaged(g, &s, y);
        end -= s.count;
    }
    return x;
}

/* Each element's offset if the axes after the channels were stored in reverse order. */
static sc_node *column_major_offsets(scull_graph *g, const scull_operand *x) {
    scull_operand stored = *x;
    int32_t order[SCULL_MAX_RANK] = {0, 1};
    for (int32_t i = 2; i < x->rank; i++) stored.shape[i] = x->shape[order[i] = x->rank + 1 - i];
    sc_node *offsets = sc_reshape_as(g, scull_iota(g, sc_elements(x)), &stored);
    return sc_reshape(g, scull_permute(g, offsets, order), sc_elements(x));
}

static sc_node *max_pool(scull_graph *g, sc_onnx_call *c) {
    window w = padded_window_of(c, NULL);
    const scull_operand *type = &c->in[0]->type;
    sc_node *x = sc_as(g, c->in[0], sc_is_float(type->dtype) ? type->dtype : SCULL_F32);
    if (!sc_onnx_wants(c, 1)) return sc_as(g, maxima(g, &w, x, NULL), type->dtype);
    sc_node *places = sc_reshape_as(g, sc_as(g, scull_iota(g, sc_elements(type)), SCULL_F64), type);
    x = maxima(g, &w, x, &places);
    c->out[1] = sc_as(g, places, SCULL_I64);
    if (sc_onnx_int(c, "storage_order", 0))
        c->out[1] = sc_gather(g, column_major_offsets(g, type), c->out[1], 0);
    return sc_as(g, x, type->dtype);
}

/* The share of each window's taps that count. */
static sc_node *counted_share(scull_graph *g, const slide *s, bool counts_padding) {
    slide over_ones = *s;
    if (counts_padding)
        over_ones.dim += s->before + s->after, over_ones.before = over_ones.after = 0;
    scull_window w = pair_window(&no_slide, &over_ones, 1);
    return scull_average_pool(
        g, scull_full(g, SCULL_F64, 4, (int64_t[]){1, 1, 1, over_ones.dim}, 1), &w);
}

static sc_node *average_pool(scull_graph *g, sc_onnx_call *c) {
    window w = padded_window_of(c, NULL);
    scull_dtype dtype = c->in[0]->type.dtype;
    sc_node *x = sc_as(g, c->in[0], sc_wide(dtype));
    bool counts_padding = sc_onnx_int(c, "count_include_pad", 0);
    for (int32_t end = w.count; end > 0 && !sc_failed(g);) {
        stage s = stage_at(&w, end, x);
        x = unstaged(g, &s, scull_average_pool(g, staged(g, &s, x), &s.window));
        end -= s.count;
    }
    for (int32_t i = 0; i < w.count; i++) {
        const slide *s = &w.axes[i];
        sc_onnx_need(c, !s->overhang || !counts_padding || s->dilation == 1,
                     "ONNX and its runtime disagree on the divisor where a dilated window passes "
                     "the padding; export it without ceil_mode or count_include_pad");
        if (!s->overhang && (counts_padding || !(s->before + s->after))) continue;
        sc_node *share = sc_as(g, counted_share(g, s, counts_padding), sc_wide(dtype));
        x = scull_div(g, x, sc_along(g, share, 2 + i, 2 + w.count));
    }
    return sc_as(g, x, dtype);
}

static sc_node *global_pool(scull_graph *g, sc_onnx_call *c) {
    sc_onnx_need_rank(c, c->in[0], 2, SCULL_MAX_RANK);
    return (c->op->variant ? sc_max_over : sc_mean_over)(g, c->in[0], sc_all_axes(c->in[0]) & ~3u);
}

#define WINDOW "auto_pad=" AUTO_PADS ",dilations,kernel_shape,pads,strides,"

const sc_onnx_op sc_onnx_windows[] = {
    {"Conv", 2, 3, WINDOW "group", .rule = conv, .unsupported = unsupported_rank},
    {"ConvTranspose", 2, 3, WINDOW "group,output_padding,output_shape", .rule = conv_transpose,
     .unsupported = unsupported_rank},
    {"MaxPool", 1, 1, WINDOW "ceil_mode,storage_order", .rule = max_pool},
    {"AveragePool", 1, 1, WINDOW "ceil_mode,count_include_pad", .rule = average_pool},
    {"GlobalAveragePool", 1, 1, .rule = global_pool},
    {"GlobalMaxPool", 1, 1, .rule = global_pool, .variant = 1},
    {0}};
