#include "data/resize.h"

#include "base/shape.h"

#include <math.h>

/* The rest of an int32_t holds a byte, the sign and a cubic's overshoot. */
enum { FRACTION_BITS = 22 };

static uint8_t to_byte(int32_t sum) {
    sum += 1 << (FRACTION_BITS - 1);
    return sum < 0 ? 0 : (uint8_t)sc_min(sum >> FRACTION_BITS, UINT8_MAX);
}

/* A triangle, or Catmull and Rom's cubic. */
static double weight_at(sc_filter filter, double distance) {
    double x = fabs(distance);
    if (filter == SC_BILINEAR) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static sc_taps *taps_of(sc_region *region, sc_filter filter, sc_axis_view s) {
    double step = s.length / (double)s.scaled, width = fmax(fabs(step), 1);
    double reach = width * (filter == SC_BILINEAR ? 1 : 2), end = s.start + s.length;
    int64_t low = (int64_t)floor(fmin(s.start, end)), high = (int64_t)ceil(fmax(s.start, end));
    size_t most = (size_t)(2 * reach) + 2;
    sc_taps *all = sc_region_alloc(region, (size_t)s.kept, sizeof *all);
    int32_t *weights = sc_region_alloc(region, (size_t)s.kept * most, sizeof *weights);
    if (!all || !weights) return NULL;
    for (int64_t i = 0; i < s.kept; i++, weights += most) {
        double centre = s.start + ((double)(s.skipped + i) + 0.5) * step, total = 0;
        int64_t first = sc_max((int64_t)(centre - reach + 0.5), low);
        int64_t count = sc_min((int64_t)(centre + reach + 0.5), high) - first;
        double offset = (double)first - centre + 0.5;
        for (int64_t k = 0; k < count; k++)
            total += weight_at(filter, (offset + (double)k) / width);
        for (int64_t k = 0; k < count; k++)
            weights[k] = (int32_t)round(weight_at(filter, (offset + (double)k) / width) / total *
                                        (1 << FRACTION_BITS));
        all[i] = (sc_taps){first, count, weights};
    }
    return all;
}

scull_status sc_resizer_start(sc_resizer *r, sc_region *region, sc_filter filter,
                              sc_axis_view across, sc_axis_view down) {
    *r = (sc_resizer){across.kept, down.kept, .across = taps_of(region, filter, across)};
    r->down = taps_of(region, filter, down);
    r->row = sc_region_alloc(region, (size_t)r->width, 3);
    r->sums = sc_region_alloc(region, (size_t)(r->height * r->width), 3 * sizeof *r->sums);
    return r->across && r->down && r->row && r->sums ? SCULL_OK : SCULL_ERR_MEMORY;
}

static void resize_across(const sc_resizer *r, const uint8_t *rgb) {
    for (int64_t x = 0; x < r->width; x++) {
        sc_taps taps = r->across[x];
        const uint8_t *pixel = rgb + 3 * taps.first;
        int32_t sum[3] = {0};
        for (int64_t k = 0; k < taps.count; k++, pixel += 3)
            for (int c = 0; c < 3; c++) sum[c] += pixel[c] * taps.weights[k];
        for (int c = 0; c < 3; c++) r->row[3 * x + c] = to_byte(sum[c]);
    }
}

void sc_resizer_take_row(void *resizer, int64_t y, const uint8_t *rgb) {
    const sc_resizer *r = resizer;
    const uint8_t *row = NULL;
    for (int64_t i = 0, count = 3 * r->width; i < r->height; i++) {
        int64_t k = y - r->down[i].first;
        if (k < 0 || k >= r->down[i].count) continue;
        if (!row) resize_across(r, rgb);
        row = r->row;
        int32_t weight = r->down[i].weights[k], *sums = r->sums + i * count;
        for (int64_t x = 0; x < count; x++) sums[x] += row[x] * weight;
    }
}

void sc_resized_pixel(const sc_resizer *r, int64_t y, int64_t x, uint8_t rgb[3]) {
    for (int c = 0; c < 3; c++) rgb[c] = to_byte(r->sums[3 * (y * r->width + x) + c]);
}
