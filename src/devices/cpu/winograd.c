#include "devices/cpu/winograd.h"

enum {
    FEWEST_SQUARES = 96,
    FEWEST_LARGE_SQUARES = 192,
    MOST_CHANNELS_OF_LARGE = 128,
    MANY_BANDS = 64
};

static bool small_squares_pay(const scull_kernel *kernel, const scull_operand *source,
                              const scull_operand *target) {
    const int64_t *window = kernel->ints, *shape = target->shape,
                  groups = window[SCULL_WINDOW_GROUPS];
    for (int i = 0; i < 2; i++)
        if (window[SCULL_WINDOW_KERNEL + i] != 3 || window[SCULL_WINDOW_STRIDE + i] != 1 ||
            window[SCULL_WINDOW_DILATION + i] != 1 || shape[2 + i] < 4)
            return false;
    return target->dtype != SCULL_F64 && source->shape[1] / groups % SC_PANEL == 0 &&
           shape[1] / groups >= SC_PANEL &&
           shape[0] * (shape[2] / 2) * (shape[3] / 2) >= FEWEST_SQUARES;
}

/* Large squares magnify rounding, which 16 bits cannot afford. Their weights take four times the
 * room, and must stay in the cache. */
int64_t sc_winograd_side(const scull_kernel *kernel, const scull_operand *source,
                         const scull_operand *target) {
    if (!small_squares_pay(kernel, source, target)) return 1;
    const int64_t *shape = target->shape;
    int64_t small = sc_ceil_div(shape[2], 2) * sc_ceil_div(shape[3], 2);
    int64_t large = sc_ceil_div(shape[2], 4) * sc_ceil_div(shape[3], 4);
    /* One costs about what three small ones do. */
    bool large_pay = target->dtype == SCULL_F32 && 3 * large <= small + 1 &&
                     shape[0] * large >= FEWEST_LARGE_SQUARES &&
                     source->shape[1] / kernel->ints[SCULL_WINDOW_GROUPS] <= MOST_CHANNELS_OF_LARGE;
    return large_pay ? 4 : 2;
}

/* A single panel leaves a band too little work to pay for starting it. So do large squares, but
 * many threads need many bands. */
int64_t sc_winograd_pixels(const scull_operand *target, int64_t pixels, int64_t side,
                           int64_t columns) {
    if (columns == SC_PANEL) pixels *= 2;
    int64_t all = target->shape[0] * target->shape[2] * target->shape[3];
    return side == 4 && all >= 2 * pixels * MANY_BANDS ? 2 * pixels : pixels;
}

static sc_winograd winograd_on(const sc_bands *bands, int64_t channels, int64_t columns,
                               sc_square_form paired) {
    sc_factors f = sc_factors_of(bands->cpu, bands->source.dtype, true);
    sc_square_form single = f.dtype == SCULL_BF16 ? SC_SQUARES_ROUNDED : SC_SQUARES_IN_F32;
    const sc_winograds *all = bands->cpu->isa.winograds;
    int64_t side = bands->axes[0].grain;
    return (sc_winograd){.bands = bands,
                         .factors = f,
                         .form = f.in_pairs ? paired : single,
                         .transforms = side == 2 ? all->small : all->large,
                         .side = side,
                         .planes = (side + 2) * (side + 2),
                         .channels = channels,
                         .columns = columns};
}

/* An odd number of cache lines apart, so that the planes spread over the sets. */
static sc_squares squares_at(const sc_winograd *w, char *memory, int64_t channels,
                             sc_square_form form) {
    int64_t words = form == SC_PAIRS_OF_CHANNELS ? channels / 2 : channels;
    int64_t rows = form == SC_PAIRS_OF_SQUARES ? sc_ceil_div(w->squares, 2) : w->squares;
    int64_t pitch = words % 128 ? words : words + SC_PANEL;
    return (sc_squares){(float *)memory,
                        0,
                        channels,
                        pitch,
                        (sc_ceil_div(rows * pitch, SC_PANEL) | 1) * SC_PANEL,
                        form};
}

static int64_t squares_in(const sc_bands *b, int64_t images, int64_t lines) {
    int64_t side = b->axes[0].grain;
    return images * sc_ceil_div(lines, side) * sc_ceil_div(b->axes[1].dim, side);
}

/* pitch: between the band's pixels. */
static bool list_squares(sc_winograd *w, sc_region *region, int64_t pitch) {
    const sc_bands *b = w->bands;
    size_t count = (size_t)squares_in(b, b->images, b->lines);
    int64_t side = w->side, width = b->axes[1].dim, outside = b->images * b->lines * width;
    w->corners = sc_region_alloc(region, count, sizeof *w->corners);
    w->pixels = sc_region_alloc(region, count * (size_t)(side * side), sizeof *w->pixels);
    if (!w->corners || !w->pixels) return false;
    for (int64_t image = 0, at = 0; image < b->images; image++)
        for (int64_t y = 0; y < b->lines; y += side)
            for (int64_t x = 0; x < width; x += side, at++) {
                int64_t first = (image * b->lines + y) * width + x;
                w->corners[at] = image * b->image_stride + y * b->line_stride + x * b->pixel_stride;
                for (int64_t i = 0; i < side * side; i++) {
                    bool is_inside = y + i / side < b->lines && x + i % side < width;
                    w->pixels[at * side * side + i] =
                        (is_inside ? first + i / side * width + i % side : outside) * pitch;
                }
            }
    return true;
}

bool sc_winograd_init(sc_winograd *w, sc_region *region, const sc_bands *bands, int64_t channels,
                      int64_t columns, int64_t *scratch_used) {
    int64_t all = squares_in(bands, bands->images, bands->lines), size = sizeof(float);
    *w = winograd_on(bands, channels, columns, SC_PAIRS_OF_CHANNELS);
    /* With few channels the planes can stay in L1. With many, the weights must be used for longer.
     */
    w->is_short =
        bands->cpu->isa.winograds->short_products && sc_words(&w->factors, channels) <= SC_PANEL;
    w->squares = w->is_short ? SC_SQUARES_TOGETHER
                             : sc_even_part(all, channels + columns <= 32 ? 12 : 54, SC_TILE_ROWS);
    sc_squares inputs = squares_at(w, NULL, channels, w->form),
               products = squares_at(w, NULL, columns, SC_SQUARES_IN_F32);
    for (int64_t i = 0; i < w->squares; i++)
        w->a_rows[i] = i * inputs.pitch, w->c_rows[i] = i * products.pitch;
    w->inputs = sc_take_scratch(scratch_used, w->planes * inputs.plane_pitch * size);
    w->products = w->is_short && columns == SC_PANEL && inputs.pitch == SC_PANEL
                      ? w->inputs
                      : sc_take_scratch(scratch_used, w->planes * products.plane_pitch * size);
    w->weights =
        sc_take_scratch(scratch_used, columns / SC_PANEL * sc_winograd_panel_pitch(w) * size);
    w->a_steps = sc_even_steps(region, channels, 1);
    return w->a_steps && list_squares(w, region, columns);
}

void sc_winograd_pack(const sc_winograd *w, float *weights, const float *taps,
                      int64_t tap_panel_pitch, int64_t panels, bool flips) {
    int64_t count = w->channels * SC_PANEL;
    for (int64_t panel = 0; panel < panels; panel++)
        w->transforms->weights(weights + panel * sc_winograd_panel_pitch(w),
                               taps + panel * tap_panel_pitch + (flips ? 8 * count : 0),
                               flips ? -count : count, count);
    sc_narrow_panels(&w->factors, weights, panels, w->planes * w->channels,
                     sc_winograd_panel_pitch(w));
}

/* Some of a band's squares. */
typedef struct group {
    int64_t first, count, end; /* the last: of all */
} group;

/* False after the last. */
static bool next_group(const sc_winograd *w, group *g) {
    g->first += g->count;
    g->count = sc_min(w->squares, g->end - g->first);
    return g->count > 0;
}

/* Gives the group before the first, and shares what is to be fetched among all groups' products. */
static group start_groups(const sc_winograd *w, const sc_band *band, sc_ahead *ahead) {
    int64_t squares = squares_in(w->bands, band->images, band->lines);
    ahead->lines = sc_ceil_div(ahead->lines, sc_ceil_div(squares, w->squares) * w->planes);
    return (group){.end = squares};
}

static sc_squares transform_inputs(const sc_winograd *w, char *scratch, const group *g,
                                   const float *staged, int64_t channels) {
    sc_squares inputs = squares_at(w, scratch + w->inputs, w->channels, w->form);
    inputs.count = g->count;
    inputs.channels = channels;
    w->transforms->inputs(&inputs, staged, w->corners + g->first, w->bands->line_stride,
                          w->bands->pixel_stride);
    return inputs;
}

void sc_winograd_run(const sc_winograd *w, char *scratch, const float *weights, const sc_band *band,
                     const float *staged, const sc_result_block *result, sc_ahead *ahead) {
    const sc_isa *isa = &w->bands->cpu->isa;
    sc_squares products = squares_at(w, scratch + w->products, w->columns, SC_SQUARES_IN_F32);
    sc_product p = {.panels = sc_ceil_div(result->columns, SC_PANEL),
                    .depth = sc_words(&w->factors, w->channels),
                    .a_rows = w->a_rows,
                    .a_steps = w->a_steps,
                    .b_pitch = sc_winograd_panel_pitch(w),
                    .c_rows = w->c_rows,
                    .walk = SC_STEPS_IN_RUNS,
                    .ahead = ahead};
    products.channels = p.panels * SC_PANEL;
    for (group g = start_groups(w, band, ahead); next_group(w, &g);) {
        sc_squares inputs = transform_inputs(w, scratch, &g, staged, w->channels);
        p.rows = products.count = g.count;
        if (w->is_short)
            isa->winograds->short_products(&products, &inputs, w->planes, weights, p.b_pitch,
                                           ahead);
        for (int64_t plane = 0; plane < w->planes && !w->is_short; plane++) {
            p.a = inputs.planes + plane * inputs.plane_pitch;
            p.b = weights + plane * p.depth * SC_PANEL;
            p.c = products.planes + plane * products.plane_pitch;
            sc_multiply(&w->factors, &p);
        }
        w->transforms->results(&products, (float *)result->values,
                               w->pixels + g.first * w->side * w->side);
    }
}

/* The gradient's `products` hold dy as [panels][planes][squares][SC_PANEL], and its `weights` the
 * sums, as [planes][channels][columns]. */
static sc_squares sums_at(const sc_winograd *w, char *scratch, int64_t channels) {
    return (sc_squares){
        (float *)(scratch + w->weights),     channels,         w->columns, w->columns,
        w->channels * w->columns + SC_PANEL, SC_SQUARES_IN_F32};
}

bool sc_winograd_gradient_init(sc_winograd *w, sc_region *region, const sc_bands *bands,
                               int64_t channels, int64_t columns, int64_t pitch,
                               int64_t *scratch_used) {
    int64_t size = sizeof(float);
    *w = winograd_on(bands, channels, columns, SC_PAIRS_OF_SQUARES);
    w->squares = sc_even_part(squares_in(bands, bands->images, bands->lines), SC_MOST_SQUARES, 1);
    sc_squares inputs = squares_at(w, NULL, channels, w->form);
    for (int64_t i = 0; i < channels; i++) w->a_rows[i] = i, w->c_rows[i] = i * columns;
    w->inputs = sc_take_scratch(scratch_used, w->planes * inputs.plane_pitch * size);
    w->products =
        sc_take_scratch(scratch_used, columns * (w->planes * (w->squares | 1) + 1) * size);
    w->weights = sc_take_scratch(scratch_used, w->planes * (channels * columns + SC_PANEL) * size);
    w->a_steps = sc_even_steps(region, w->squares, inputs.pitch);
    return w->a_steps && list_squares(w, region, pitch);
}

void sc_winograd_add_band(const sc_winograd *w, char *scratch, const sc_band *band,
                          int64_t channels, const sc_product *direct) {
    float *panels = (float *)(scratch + w->products);
    sc_squares dy = squares_at(w, NULL, SC_PANEL, w->form), sums = sums_at(w, scratch, channels);
    sc_product p = {.rows = channels,
                    .panels = direct->panels,
                    .a_rows = w->a_rows,
                    .a_steps = w->a_steps,
                    .b_pitch = w->planes * dy.plane_pitch + SC_PANEL,
                    .c_rows = w->c_rows,
                    .continues = direct->continues,
                    .walk = SC_ADJACENT_ROWS,
                    .ahead = direct->ahead};
    for (group g = start_groups(w, band, p.ahead); next_group(w, &g); p.continues = true) {
        sc_squares inputs = transform_inputs(w, scratch, &g, direct->a, channels);
        p.depth = sc_words(&w->factors, dy.count = g.count);
        for (int64_t panel = 0; panel < p.panels; panel++) {
            dy.planes = panels + panel * p.b_pitch;
            w->transforms->results_gradient(&dy, (const float *)direct->b + panel * direct->b_pitch,
                                            w->pixels + g.first * w->side * w->side);
        }
        for (int64_t plane = 0; plane < w->planes; plane++) {
            p.a = inputs.planes + plane * inputs.plane_pitch;
            p.b = panels + plane * dy.plane_pitch;
            p.c = sums.planes + plane * sums.plane_pitch;
            sc_multiply(&w->factors, &p);
        }
    }
}

void sc_winograd_finish(const sc_winograd *w, char *scratch, int64_t channels, float *taps) {
    sc_squares sums = sums_at(w, scratch, channels);
    w->transforms->weights_gradient(&sums, taps);
}
