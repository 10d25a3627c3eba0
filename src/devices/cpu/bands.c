#include "devices/cpu/bands.h"

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }

/* For a transposed window, output i reads (i + padding - t * dilation) / stride where that is
 * whole. */
static int64_t tap_shift(const sc_band_axis *axis, int64_t tap) {
    return -floor_div(-(axis->first_shift + tap * axis->shift_step), axis->period);
}

int64_t sc_tap_phase(const sc_band_axis *axis, int64_t tap) {
    return tap_shift(axis, tap) * axis->period - (axis->first_shift + tap * axis->shift_step);
}

static sc_band_axis axis_of(const int64_t *window, bool transposed, int64_t dim,
                            int64_t source_dim) {
    int64_t stride = window[SCULL_WINDOW_STRIDE], sign = transposed ? -1 : 1;
    sc_band_axis axis = {.dim = dim,
                         .source_dim = source_dim,
                         .taps = window[SCULL_WINDOW_KERNEL],
                         .period = transposed ? stride : 1,
                         .advance = transposed ? 1 : stride,
                         .first_shift = -sign * window[SCULL_WINDOW_PAD_BEFORE],
                         .shift_step = sign * window[SCULL_WINDOW_DILATION]};
    axis.lowest_shift = tap_shift(&axis, transposed ? axis.taps - 1 : 0);
    axis.highest_shift = tap_shift(&axis, transposed ? 0 : axis.taps - 1);
    return axis;
}

/* Source positions that `count` positions read, from a whole period on. */
static int64_t reach(const sc_band_axis *axis, int64_t count) {
    return (sc_round_up(sc_ceil_div(count, axis->period), axis->grain) - 1) * axis->advance +
           axis->highest_shift - axis->lowest_shift + 1;
}

static bool needs_padding(const sc_band_axis *axis) {
    return axis->lowest_shift < 0 || axis->lowest_shift + reach(axis, axis->dim) > axis->source_dim;
}

bool sc_bands_fit(const scull_kernel *kernel, const scull_operand *source,
                  const scull_operand *target) {
    const int64_t *w = kernel->ints;
    double elements = (double)sc_max(source->shape[1], target->shape[1]) + SC_PANEL;
    elements *= (double)sc_max(sc_narrow_width(kernel, source, target), 1);
    for (int i = 0; i < 2; i++)
        elements *= (double)(sc_max(source->shape[2 + i], target->shape[2 + i]) +
                             w[SCULL_WINDOW_PAD_BEFORE + i] + w[SCULL_WINDOW_PAD_AFTER + i] +
                             w[SCULL_WINDOW_STRIDE + i]);
    return elements < 0x1p30 && sc_elements(source) > 0 && sc_elements(target) > 0;
}

int64_t sc_narrow_width(const scull_kernel *kernel, const scull_operand *source,
                        const scull_operand *target) {
    int64_t groups = kernel->ints[SCULL_WINDOW_GROUPS], width = source->shape[1] / groups;
    bool is_narrow = groups > 1 && source->shape[1] == target->shape[1] &&
                     (width == 1 || width == 2 || width == 4) && source->dtype != SCULL_F64;
    return is_narrow ? width : 0;
}

static void choose_size(sc_bands *b, int64_t pixels) {
    const sc_band_axis *down = &b->axes[0], *across = &b->axes[1];
    int64_t periods = sc_ceil_div(down->dim, down->period);
    int64_t wanted = sc_ceil_div(pixels, sc_ceil_div(across->dim, across->period));
    int64_t batch = b->source.shape[0];
    b->per_image = sc_max((periods + wanted / 2) / wanted, 1);
    b->lines = sc_min(sc_round_up(sc_ceil_div(periods, b->per_image), down->grain) * down->period,
                      down->dim);
    b->per_image = sc_ceil_div(down->dim, b->lines);
    b->images = sc_min(sc_max(wanted / periods, 1), batch);
    b->count = sc_ceil_div(batch, b->images) * b->per_image;
}

void sc_bands_init(sc_bands *b, const sc_cpu *cpu, const scull_kernel *kernel, bool transposed,
                   const scull_operand *target, int64_t channels, int64_t pixels, int64_t grain,
                   sc_band_pairing pairing) {
    const scull_operand *source = &kernel->operands[0];
    int64_t width = sc_narrow_width(kernel, source, target);
    bool is_planar = !width && channels > 1 && channels < SC_RUN && source->strides[3] == 1 &&
                     source->strides[1] != 1;
    bool may_pair = is_planar ? pairing == SC_ANY_PAIRS
                              : pairing != SC_NO_PAIRS && !width && grain == 1 &&
                                    channels % 2 == 0 && source->strides[1] == 1;
    *b = (sc_bands){.cpu = cpu,
                    .factors = sc_factors_of(cpu, source->dtype, may_pair),
                    .source = *source,
                    .planes = sc_max(width, 1),
                    .plane_stride = width ? channels : 1,
                    .is_planar = is_planar};
    for (int i = 0; i < 2; i++)
        b->axes[i] =
            axis_of(kernel->ints + i, transposed, target->shape[2 + i], source->shape[2 + i]);
    b->axes[0].grain = b->axes[1].grain = grain;
    choose_size(b, pixels);
    bool is_channels_last = (source->strides[1] == 1 || source->shape[1] == 1) &&
                            source->strides[3] == source->shape[1] &&
                            source->strides[2] == source->strides[3] * source->shape[3] &&
                            source->strides[0] == source->strides[2] * source->shape[2];
    /* Across narrow groups, a tile reads whole panels of channels. */
    bool reads_past_pixels = channels % SC_PANEL == 0 && source->shape[1] % SC_PANEL != 0;
    b->is_staged = b->planes > 1 || reads_past_pixels || !sc_is_native(source->dtype) ||
                   !is_channels_last || needs_padding(&b->axes[0]) || needs_padding(&b->axes[1]) ||
                   b->images * source->strides[0] > INT32_MAX;
    b->image_stride = source->strides[0];
    b->line_stride = source->strides[2];
    b->pixel_stride = source->strides[3];
    if (!b->is_staged) return;
    b->staged_lines = reach(&b->axes[0], b->lines);
    b->staged_width = reach(&b->axes[1], b->axes[1].dim);
    channels = sc_words(&b->factors, channels) * b->planes;
    b->pixel_stride = channels % 128 ? channels : channels + SC_PANEL; /* spreads over cache sets */
    b->line_stride = b->staged_width * b->pixel_stride;
    if (is_planar) { /* pairs are written in whole panels */
        b->pixel_stride = 1;
        b->plane_stride = b->staged_width + SC_PANEL;
        b->line_stride = channels * b->plane_stride;
    }
    b->image_stride = b->staged_lines * b->line_stride;
    b->staged_bytes = b->images * b->image_stride * sc_class_bytes(sc_class_of(source->dtype));
}

sc_band sc_band_at(const sc_bands *b, int64_t number) {
    sc_band band = {.first_image = number / b->per_image * b->images,
                    .first_line = number % b->per_image * b->lines};
    band.images = sc_min(b->images, b->source.shape[0] - band.first_image);
    band.lines = sc_min(b->lines, b->axes[0].dim - band.first_line);
    return band;
}

int64_t sc_tap_offset(const sc_bands *b, int64_t tap_row, int64_t tap_column) {
    return (tap_shift(&b->axes[0], tap_row) - b->axes[0].lowest_shift) * b->line_stride +
           (tap_shift(&b->axes[1], tap_column) - b->axes[1].lowest_shift) * b->pixel_stride;
}

static int64_t top_line(const sc_bands *b, const sc_band *band) {
    return band->first_line / b->axes[0].period * b->axes[0].advance + b->axes[0].lowest_shift;
}

void sc_look_at_band(const sc_bands *b, int64_t number, const char *source, int64_t first_channel,
                     int64_t channels, sc_ahead *ahead) {
    const int64_t *shape = b->source.shape, *strides = b->source.strides;
    if (number >= b->count || strides[2] != shape[3] * strides[3]) return;
    sc_band band = sc_band_at(b, number);
    int64_t size = sc_dtype_bytes(b->source.dtype), top = top_line(b, &band),
            first = sc_max(top, 0);
    int64_t lines = sc_min(top + reach(&b->axes[0], band.lines), shape[2]) - first;
    if (strides[0] == shape[2] * strides[2]) lines += (band.images - 1) * shape[2];
    sc_patch used = {lines * shape[3], channels, strides[3], strides[1], 0};
    int64_t advance = b->axes[0].advance;
    if (b->axes[0].taps < advance) { /* some lines are never read */
        if (b->axes[0].taps > 1 || channels != strides[3] || strides[1] != 1) return;
        used = (sc_patch){sc_ceil_div(lines, advance), strides[2], advance * strides[2], 1, 0};
    }
    source +=
        (band.first_image * strides[0] + first_channel * strides[1] + first * strides[2]) * size;
    sc_look_ahead(ahead, source, size, used);
}

const void *sc_stage_band(const sc_bands *b, const sc_band *band, const char *source,
                          int64_t first_channel, int64_t channels, char *buffer) {
    const int64_t *strides = b->source.strides;
    int64_t size = sc_dtype_bytes(b->source.dtype),
            held_size = sc_class_bytes(sc_class_of(b->source.dtype));
    int64_t top = top_line(b, band), left = b->axes[1].lowest_shift;
    source += (band->first_image * strides[0] + first_channel * strides[1]) * size;
    if (!b->is_staged) return source + (top * strides[2] + left * strides[3]) * size;

    int64_t before = sc_min(sc_max(-left, 0), b->staged_width),
            pixel_bytes = b->pixel_stride * held_size;
    int64_t inside = sc_max(sc_min(b->staged_width, b->source.shape[3] - left) - before, 0);
    sc_patch pixels = {inside, channels, strides[3], strides[1], b->pixel_stride};
    sc_patch planes = {channels, inside, strides[1], 1, b->plane_stride};
    int64_t lines = reach(&b->axes[0], band->lines);
    for (int64_t image = 0; image < band->images; image++)
        for (int64_t line = 0; line < lines; line++) {
            if (b->axes[0].taps == 1 && line % b->axes[0].advance) continue; /* never read */
            char *to = buffer + (image * b->image_stride + line * b->line_stride) * held_size;
            bool is_padding = top + line < 0 || top + line >= b->source.shape[2] || !inside;
            if (is_padding || b->is_planar) memset(to, 0, (size_t)(b->line_stride * held_size));
            if (is_padding) continue;
            int64_t from =
                image * strides[0] + (top + line) * strides[2] + (left + before) * strides[3];
            if (b->is_planar) {
                sc_copy_by_steps(&b->factors, to + before * pixel_bytes, source + from * size,
                                 &planes);
                continue;
            }
            memset(to, 0, (size_t)(before * pixel_bytes));
            sc_copy_by_rows(&b->factors, to + before * pixel_bytes, source + from * size, &pixels);
            if (b->planes > 1)
                b->cpu->isa.moves->spread((float *)(to + before * pixel_bytes), &pixels, b->planes,
                                          b->plane_stride);
            memset(to + (before + inside) * pixel_bytes, 0,
                   (size_t)((b->staged_width - before - inside) * pixel_bytes));
        }
    return buffer;
}
