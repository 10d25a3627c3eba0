#include "devices/cuda/stem.h"

#include "devices/generate/source.h"

enum { SAMPLES, CHANNELS, ROWS, COLUMNS };
enum { MOST_CHANNELS = 4, WIDE_CHANNELS = 64, LANES = 8 };

static const int32_t channels_last[] = {0, 2, 3, 1};

static int block_height(const sc_stem *stem) { return (int)stem->window[SCULL_WINDOW_STRIDE]; }
static int column_stride(const sc_stem *stem) { return (int)stem->window[SCULL_WINDOW_STRIDE + 1]; }
static int block_width(const sc_stem *stem) { return (int)stem->outputs * column_stride(stem); }

bool sc_plan_stem(sc_stages *stages, sc_stem *stem) {
    const int64_t *window = stem->window, *y = stem->y.type.shape, *w = stem->w.type.shape;
    scull_dtype dtype = stem->x.type.dtype;
    if (!sc_is_half(dtype) || stem->x.type.shape[CHANNELS] > MOST_CHANNELS ||
        window[SCULL_WINDOW_GROUPS] != 1)
        return false;
    for (int i = 0; i < 2; i++)
        if (window[SCULL_WINDOW_DILATION + i] != 1 || window[SCULL_WINDOW_STRIDE + i] % 2 ||
            window[SCULL_WINDOW_STRIDE + i] > w[ROWS + i])
            return false;
    stem->channels = MOST_CHANNELS;
    int64_t block = stem->channels * block_height(stem) * column_stride(stem);
    for (stem->outputs = 1;
         y[COLUMNS] % (2 * stem->outputs) == 0 && 2 * stem->outputs * block <= WIDE_CHANNELS;)
        stem->outputs *= 2;
    int64_t channels = block * stem->outputs,
            reach = block_width(stem) - column_stride(stem) + w[COLUMNS];
    int64_t taps[] = {sc_ceil_div(w[ROWS], block_height(stem)),
                      sc_ceil_div(reach, block_width(stem))};
    scull_operand wide_y = {
        dtype,
        4,
        {y[SAMPLES], y[CHANNELS] * stem->outputs, y[ROWS], y[COLUMNS] / stem->outputs},
        {0}};
    scull_operand wide_w = {dtype, 4, {wide_y.shape[CHANNELS], channels, taps[0], taps[1]}, {0}};
    scull_operand wide_x = {
        dtype,
        4,
        {y[SAMPLES], channels, y[ROWS] + taps[0] - 1, wide_y.shape[COLUMNS] + taps[1] - 1},
        {0}};
    sc_lay_out(&wide_y, channels_last);
    stem->wide_y = (sc_placed){wide_y, stem->y.spot};
    stem->wide_x = sc_new_placed(stages, wide_x, channels_last);
    stem->wide_w = sc_new_placed(stages, wide_w, channels_last);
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
 * are [block row][block column][channel]. `first` is a sample or an output channel of the source,
 * and the block starts there at (row, column). */
static void write_widening(sc_source *s, const sc_stem *stem, const sc_placed *to,
                           const sc_placed *from) {
    const int64_t *shape = from->type.shape;
    sc_line(s, "union { uint4 chunk; u16 lane[%d]; } pack;", LANES);
    sc_line(s, "EACH_LANE(%d) {", LANES);
    sc_line(s, "const index pixel = i1 / %d + lane / %d, channel = lane %% %d;",
            (int)stem->channels, (int)stem->channels, (int)stem->channels);
    sc_line(s, "const index y = row + pixel / %d, x = column + pixel %% %d;", block_width(stem),
            block_width(stem));
    sc_line(s, "const bool is_inside = channel < %d && (uindex)y < %s && (uindex)x < %s;",
            (int)shape[CHANNELS], sc_number_in(s, shape[ROWS]).chars,
            sc_number_in(s, shape[COLUMNS]).chars);
    sc_line(s, "pack.lane[lane] = is_inside ? from[%s] : 0;",
            sc_offset_at(s, &from->type, "first", "channel", "y", "x").chars);
    sc_line(s, "}");
    sc_line(s, "*(uint4 *)(to + %s) = pack.chunk;",
            sc_offset_at(s, &to->type, "i0", "i1", "i2", "i3").chars);
}

void sc_widen_input(sc_stages *stages, const sc_stem *stem) {
    const int64_t *padding = stem->window + SCULL_WINDOW_PAD_BEFORE;
    sc_source s;
    int64_t groups = begin(&s, stages, &stem->wide_x, &stem->x, LANES);
    sc_line(&s, "const index first = i0, row = i2 * %d - %d, column = i3 * %d - %d;",
            block_height(stem), (int)padding[0], block_width(stem), (int)padding[1]);
    write_widening(&s, stem, &stem->wide_x, &stem->x);
    sc_source_end(&s, groups);
}

/* Wide output channel i0 is [output][channel], and each output's taps lie a stride further on. */
void sc_widen_weights(sc_stages *stages, const sc_stem *stem) {
    int count = (int)stem->w.type.shape[0];
    sc_source s;
    int64_t groups = begin(&s, stages, &stem->wide_w, &stem->w, LANES);
    sc_line(&s, "const index first = i0 %% %d, row = i2 * %d, column = i3 * %d - i0 / %d * %d;",
            count, block_height(stem), block_width(stem), count, column_stride(stem));
    write_widening(&s, stem, &stem->wide_w, &stem->w);
    sc_source_end(&s, groups);
}

void sc_narrow_weight_gradient(sc_stages *stages, const sc_stem *stem) {
    scull_dtype dtype = stem->w.type.dtype;
    sc_source s;
    int64_t groups = begin(&s, stages, &stem->w, &stem->wide_w, 1);
    sc_line(&s, "float sum = 0;");
    sc_line(&s, "EACH_LANE(%d) {", (int)stem->outputs);
    sc_line(&s, "const index first = lane * %d + i0, along = i3 + lane * %d;",
            (int)stem->w.type.shape[0], column_stride(stem));
    sc_line(&s, "const index y = i2 / %d, x = along / %d;", block_height(stem), block_width(stem));
    sc_line(&s, "const index channel = (i2 %% %d * %d + along %% %d) * %d + i1;",
            block_height(stem), block_width(stem), block_width(stem), (int)stem->channels);
    sc_phrase term = sc_say(
        "from[%s]", sc_offset_at(&s, &stem->wide_w.type, "first", "channel", "y", "x").chars);
    sc_line(&s, "sum += %s;", sc_loaded(dtype, term.chars).chars);
    sc_line(&s, "}");
    sc_line(&s, "to[%s] = %s;", sc_offset_at(&s, &stem->w.type, "i0", "i1", "i2", "i3").chars,
            sc_stored(dtype, SCULL_F32, "sum").chars);
    sc_source_end(&s, groups);
}
