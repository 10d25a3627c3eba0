#include "devices/cuda/stem.h"

#include "devices/generate/source.h"

enum { ITEMS, CHANNELS, ROWS, COLUMNS };
enum { MOST_CHANNELS = 4, WIDE_CHANNELS = 64, LANES = 8 };

static const int32_t channels_last[] = {0, 2, 3, 1};

static int block_height(const sc_stem *t) { return (int)t->window[SCULL_WINDOW_STRIDE]; }
static int column_stride(const sc_stem *t) { return (int)t->window[SCULL_WINDOW_STRIDE + 1]; }
static int block_width(const sc_stem *t) { return (int)t->outputs * column_stride(t); }

bool sc_plan_stem(sc_stages *stages, sc_stem *t) {
    const int64_t *window = t->window, *y = t->y.type.shape, *w = t->w.type.shape;
    scull_dtype dtype = t->x.type.dtype;
    if (!sc_is_half(dtype) || t->x.type.shape[CHANNELS] > MOST_CHANNELS ||
        window[SCULL_WINDOW_GROUPS] != 1)
        return false;
    for (int i = 0; i < 2; i++)
        if (window[SCULL_WINDOW_DILATION + i] != 1 || window[SCULL_WINDOW_STRIDE + i] % 2 ||
            window[SCULL_WINDOW_STRIDE + i] > w[ROWS + i])
            return false;
    t->channels = MOST_CHANNELS;
    int64_t block = t->channels * block_height(t) * column_stride(t);
    for (t->outputs = 1;
         y[COLUMNS] % (2 * t->outputs) == 0 && 2 * t->outputs * block <= WIDE_CHANNELS;)
        t->outputs *= 2;
    int64_t channels = block * t->outputs, reach = block_width(t) - column_stride(t) + w[COLUMNS];
    int64_t taps[] = {sc_ceil_div(w[ROWS], block_height(t)), sc_ceil_div(reach, block_width(t))};
    scull_operand wide_y = {
        dtype, 4, {y[ITEMS], y[CHANNELS] * t->outputs, y[ROWS], y[COLUMNS] / t->outputs}, {0}};
    scull_operand wide_w = {dtype, 4, {wide_y.shape[CHANNELS], channels, taps[0], taps[1]}, {0}};
    scull_operand wide_x = {
        dtype,
        4,
        {y[ITEMS], channels, y[ROWS] + taps[0] - 1, wide_y.shape[COLUMNS] + taps[1] - 1},
        {0}};
    sc_lay_out(&wide_y, channels_last);
    t->wide_y = (sc_placed){wide_y, t->y.spot};
    t->wide_x = sc_new_placed(stages, wide_x, channels_last);
    t->wide_w = sc_new_placed(stages, wide_w, channels_last);
    return true;
}

/* A thread for each `lanes` channels of `to`, which start at (i0, i1, i2, i3). Gives the groups. */
static int64_t begin(sc_source *s, sc_stages *stages, const sc_placed *to, const sc_placed *from,
                     int lanes) {
    int64_t tasks = sc_elements(&to->type) / lanes;
    sc_source_begin(s, stages);
    s->has_long_index = sc_is_long(&to->type) || sc_is_long(&from->type);
    sc_pointer(s, "to", to->type.dtype, to->spot);
    sc_pointer(s, "from", from->type.dtype, from->spot);
    sc_write_pixel_task(s, &to->type, lanes);
    return sc_ceil_div(tasks, s->stage.group_size);
}

/* Each thread stores a pack of the wide tensor, which is aligned as the workspace is. Its channels
 * are [block row][block column][channel]. `first` is an item or an output channel of the source,
 * and the block starts there at (row, column). */
static void write_widening(sc_source *s, const sc_stem *t, const sc_placed *to,
                           const sc_placed *from) {
    const int64_t *shape = from->type.shape;
    sc_line(s, "union { uint4 chunk; u16 lane[%d]; } pack;", LANES);
    sc_line(s, "EACH_LANE(%d) {", LANES);
    sc_line(s, "const index pixel = i1 / %d + lane / %d, channel = lane %% %d;", (int)t->channels,
            (int)t->channels, (int)t->channels);
    sc_line(s, "const index y = row + pixel / %d, x = column + pixel %% %d;", block_width(t),
            block_width(t));
    sc_line(s, "const bool is_inside = channel < %d && (uindex)y < %s && (uindex)x < %s;",
            (int)shape[CHANNELS], sc_number_in(s, shape[ROWS]).chars,
            sc_number_in(s, shape[COLUMNS]).chars);
    sc_line(s, "pack.lane[lane] = is_inside ? from[%s] : 0;",
            sc_offset_at(s, &from->type, "first", "channel", "y", "x").chars);
    sc_line(s, "}");
    sc_line(s, "*(uint4 *)(to + %s) = pack.chunk;",
            sc_offset_at(s, &to->type, "i0", "i1", "i2", "i3").chars);
}

void sc_widen_input(sc_stages *stages, const sc_stem *t) {
    const int64_t *padding = t->window + SCULL_WINDOW_PAD_BEFORE;
    sc_source s;
    int64_t groups = begin(&s, stages, &t->wide_x, &t->x, LANES);
    sc_line(&s, "const index first = i0, row = i2 * %d - %d, column = i3 * %d - %d;",
            block_height(t), (int)padding[0], block_width(t), (int)padding[1]);
    write_widening(&s, t, &t->wide_x, &t->x);
    sc_source_end(&s, groups);
}

/* Wide output channel i0 is [output][channel], and each output's taps lie a stride further on. */
void sc_widen_weights(sc_stages *stages, const sc_stem *t) {
    int count = (int)t->w.type.shape[0];
    sc_source s;
    int64_t groups = begin(&s, stages, &t->wide_w, &t->w, LANES);
    sc_line(&s, "const index first = i0 %% %d, row = i2 * %d, column = i3 * %d - i0 / %d * %d;",
            count, block_height(t), block_width(t), count, column_stride(t));
    write_widening(&s, t, &t->wide_w, &t->w);
    sc_source_end(&s, groups);
}

void sc_narrow_weight_gradient(sc_stages *stages, const sc_stem *t) {
    scull_dtype dtype = t->w.type.dtype;
    sc_source s;
    int64_t groups = begin(&s, stages, &t->w, &t->wide_w, 1);
    sc_line(&s, "float sum = 0;");
    sc_line(&s, "EACH_LANE(%d) {", (int)t->outputs);
    sc_line(&s, "const index first = lane * %d + i0, along = i3 + lane * %d;",
            (int)t->w.type.shape[0], column_stride(t));
    sc_line(&s, "const index y = i2 / %d, x = along / %d;", block_height(t), block_width(t));
    sc_line(&s, "const index channel = (i2 %% %d * %d + along %% %d) * %d + i1;", block_height(t),
            block_width(t), block_width(t), (int)t->channels);
    sc_phrase term =
        sc_say("from[%s]", sc_offset_at(&s, &t->wide_w.type, "first", "channel", "y", "x").chars);
    sc_line(&s, "sum += %s;", sc_loaded(dtype, term.chars).chars);
    sc_line(&s, "}");
    sc_line(&s, "to[%s] = %s;", sc_offset_at(&s, &t->w.type, "i0", "i1", "i2", "i3").chars,
            sc_stored(dtype, SCULL_F32, "sum").chars);
    sc_source_end(&s, groups);
}
