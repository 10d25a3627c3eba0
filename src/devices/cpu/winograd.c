#include "devices/cpu/winograd.h"

enum { PLANES = 16, FEWEST_SQUARES = 96 };

bool sc_winograd_pays(const scull_kernel *kernel) {
    const int64_t *window = kernel->ints, *shape = kernel->space.shape,
                  groups = window[SCULL_WINDOW_GROUPS];
    for (int i = 0; i < 2; i++)
        if (window[SCULL_WINDOW_KERNEL + i] != 3 || window[SCULL_WINDOW_STRIDE + i] != 1 ||
            window[SCULL_WINDOW_DILATION + i] != 1 || shape[2 + i] < 4)
            return false;
    return kernel->space.dtype != SCULL_F64 &&
           kernel->operands[0].shape[1] / groups % SC_PANEL == 0 && shape[1] / groups >= SC_PANEL &&
           shape[0] * (shape[2] / 2) * (shape[3] / 2) >= FEWEST_SQUARES;
}

/* An odd number of cache lines apart, so that the planes spread over the sets. */
static sc_squares squares_at(const sc_winograd *w, char *memory, int64_t channels) {
    int64_t pitch = channels % 128 ? channels : channels + SC_PANEL;
    return (sc_squares){(float *)memory, 0, channels, pitch,
                        (w->squares * pitch / SC_PANEL | 1) * SC_PANEL};
}

static int64_t panel_pitch(const sc_winograd *w) { return (PLANES * w->channels + 1) * SC_PANEL; }

bool sc_winograd_init(sc_winograd *w, sc_region *region, const sc_bands *bands, int64_t channels,
                      int64_t columns, int64_t *scratch_used) {
    int64_t all = bands->images * sc_ceil_div(bands->lines, 2) *
                  sc_ceil_div(bands->axes[1].extent, 2),
            size = sizeof(float);
    *w = (sc_winograd){.bands = bands, .channels = channels, .columns = columns};
    /* With few channels the planes can stay in L1. With many, the weights must be used for longer.
     */
    w->squares = sc_even_part(all, channels + columns <= 32 ? 12 : SC_MOST_SQUARES, SC_TILE_ROWS);
    sc_squares inputs = squares_at(w, NULL, channels), products = squares_at(w, NULL, columns);
    for (int64_t i = 0; i < w->squares; i++)
        w->a_rows[i] = i * inputs.pitch, w->c_rows[i] = i * products.pitch;
    w->inputs = sc_take_scratch(scratch_used, PLANES * inputs.plane_pitch * size);
    w->products = sc_take_scratch(scratch_used, PLANES * products.plane_pitch * size);
    w->weights = sc_take_scratch(scratch_used, columns / SC_PANEL * panel_pitch(w) * size);
    w->a_steps = sc_even_steps(region, channels, 1);
    return w->a_steps != NULL;
}

void sc_winograd_pack(const sc_winograd *w, char *scratch, const float *taps,
                      int64_t tap_panel_pitch, int64_t panels, bool flips) {
    int64_t count = w->channels * SC_PANEL;
    for (int64_t panel = 0; panel < panels; panel++)
        w->bands->cpu->isa.winograds->weights(
            (float *)(scratch + w->weights) + panel * panel_pitch(w),
            taps + panel * tap_panel_pitch + (flips ? 8 * count : 0), flips ? -count : count,
            count);
}

typedef struct group {
    int64_t count, corners[SC_MOST_SQUARES], pixels[SC_MOST_SQUARES][4];
} group;

static void run_group(const sc_winograd *w, char *scratch, const group *g, const float *staged,
                      int64_t panels, float *result) {
    const sc_isa *isa = &w->bands->cpu->isa;
    sc_squares inputs = squares_at(w, scratch + w->inputs, w->channels),
               products = squares_at(w, scratch + w->products, w->columns);
    inputs.count = products.count = g->count;
    products.channels = panels * SC_PANEL;
    isa->winograds->inputs(&inputs, staged, g->corners, w->bands->line_stride,
                           w->bands->pixel_stride);
    sc_product p = {.rows = g->count,
                    .panels = panels,
                    .depth = w->channels,
                    .a_rows = w->a_rows,
                    .a_steps = w->a_steps,
                    .b_pitch = panel_pitch(w),
                    .c_rows = w->c_rows,
                    .walk = SC_STEPS_IN_RUNS};
    for (int64_t plane = 0; plane < PLANES; plane++) {
        p.a = inputs.planes + plane * inputs.plane_pitch;
        p.b = (float *)(scratch + w->weights) + plane * w->channels * SC_PANEL;
        p.c = products.planes + plane * products.plane_pitch;
        isa->tiles->multiply[SC_F32](&p);
    }
    isa->winograds->results(&products, result, g->pixels);
}

void sc_winograd_run(const sc_winograd *w, char *scratch, const sc_band *band, const float *staged,
                     int64_t panels, float *result) {
    const sc_bands *b = w->bands;
    int64_t width = b->axes[1].extent, outside = band->images * band->lines * width;
    group g;
    g.count = 0;
    for (int64_t image = 0; image < band->images; image++)
        for (int64_t y = 0; y < band->lines; y += 2)
            for (int64_t x = 0; x < width; x += 2) {
                g.corners[g.count] =
                    image * b->image_stride + y * b->line_stride + x * b->pixel_stride;
                for (int i = 0; i < 4; i++) {
                    bool is_inside = y + i / 2 < band->lines && x + i % 2 < width;
                    g.pixels[g.count][i] =
                        (is_inside ? (image * band->lines + y + i / 2) * width + x + i % 2
                                   : outside) *
                        w->columns;
                }
                if (++g.count < w->squares) continue;
                run_group(w, scratch, &g, staged, panels, result);
                g.count = 0;
            }
    if (g.count) run_group(w, scratch, &g, staged, panels, result);
}
