#include "data/resize.h"

#include "base/math.h"
#include "base/shape.h"

/* The rest of an int32_t holds a byte, the sign and a filter's overshoot. */
enum { FRACTION_BITS = 22 };

static uint32_t to_level(int64_t sum, int64_t top) {
    sum += 1 << (FRACTION_BITS - 1);
    return sum < 0 ? 0 : (uint32_t)sc_min(sum >> FRACTION_BITS, top);
}

static double sinc(double x) { return x == 0 ? 1 : sc_sin_f64(M_PI * x) / (M_PI * x); }

static const double supports[] = {[SC_BILINEAR] = 1, [SC_BICUBIC] = 2, [SC_NEAREST] = 0,
                                  [SC_LANCZOS] = 3,  [SC_BOX] = 0.5,   [SC_HAMMING] = 1};

static double weight_at(sc_filter filter, double distance) {
    double x = fabs(distance);
    if (filter == SC_BOX || filter == SC_NEAREST) return 1;
    if (x >= supports[filter]) return 0;
    if (filter == SC_BILINEAR) return 1 - x;
    if (filter == SC_LANCZOS) return sinc(x) * sinc(x / 3);
    if (filter == SC_HAMMING) return sinc(x) * (0.54 + 0.46 * sc_cos_f64(M_PI * x));
    /* Catmull and Rom's cubic. */
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

static sc_taps *taps_of(sc_region *region, sc_filter filter, sc_axis_view s) {
    double step = s.length / (double)s.scaled, width = fmax(fabs(step), 1);
    double reach = width * supports[filter], end = s.start + s.length;
    int64_t low = (int64_t)floor(fmin(s.start, end)), high = (int64_t)ceil(fmax(s.start, end));
    size_t most = (size_t)(2 * reach) + 2;
    sc_taps *all = sc_region_alloc(region, (size_t)s.kept, sizeof *all);
    int32_t *weights = sc_region_alloc(region, (size_t)s.kept * most, sizeof *weights);
    if (!all || !weights) return NULL;
    for (int64_t i = 0; i < s.kept; i++, weights += most) {
        double centre = s.start + ((double)(s.skipped + i) + 0.5) * step, total = 0;
        int64_t first = sc_max((int64_t)(centre - reach + 0.5), low);
        int64_t count = sc_min((int64_t)(centre + reach + 0.5), high) - first;
        if (count < 1) { /* the nearest pixel */
            first = (int64_t)(step < 0 ? ceil(centre) - 1 : centre);
            first = sc_min(sc_max(first, low), high - 1), count = 1;
        }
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

scull_status sc_resizer_start(sc_resizer *r, sc_region *region, sc_filter filter, bool is_deep,
                              sc_axis_view across, sc_axis_view down) {
    *r = (sc_resizer){across.kept, down.kept, .across = taps_of(region, filter, across),
                      .is_deep = is_deep};
    r->down = taps_of(region, filter, down);
    r->row = sc_region_alloc(region, (size_t)r->width, 3 * sizeof(uint16_t));
    r->sums = sc_region_alloc(region, (size_t)(r->height * r->width),
                              3 * (is_deep ? sizeof(int64_t) : sizeof(int32_t)));
    return r->across && r->down && r->row && r->sums ? SCULL_OK : SCULL_ERR_MEMORY;
}

static void resize_bytes_across(const sc_resizer *r, const uint8_t *rgb) {
    uint8_t *row = r->row;
    for (int64_t x = 0; x < r->width; x++) {
        sc_taps taps = r->across[x];
        const uint8_t *pixel = rgb + 3 * taps.first;
        int32_t sum[3] = {0};
        for (int64_t k = 0; k < taps.count; k++, pixel += 3)
            for (int c = 0; c < 3; c++) sum[c] += pixel[c] * taps.weights[k];
        for (int c = 0; c < 3; c++) row[3 * x + c] = (uint8_t)to_level(sum[c], UINT8_MAX);
    }
}

static void resize_words_across(const sc_resizer *r, const uint16_t *rgb) {
    uint16_t *row = r->row;
    for (int64_t x = 0; x < r->width; x++) {
        sc_taps taps = r->across[x];
        const uint16_t *pixel = rgb + 3 * taps.first;
        int64_t sum[3] = {0};
        for (int64_t k = 0; k < taps.count; k++, pixel += 3)
            for (int c = 0; c < 3; c++) sum[c] += pixel[c] * (int64_t)taps.weights[k];
        for (int c = 0; c < 3; c++) row[3 * x + c] = (uint16_t)to_level(sum[c], UINT16_MAX);
    }
}

static void add_row(const sc_resizer *r, int64_t y, int32_t weight) {
    int64_t count = 3 * r->width;
    if (r->is_deep) {
        const uint16_t *row = r->row;
        int64_t *sums = (int64_t *)r->sums + y * count;
        for (int64_t x = 0; x < count; x++) sums[x] += row[x] * (int64_t)weight;
    } else {
        const uint8_t *row = r->row;
        int32_t *sums = (int32_t *)r->sums + y * count;
        for (int64_t x = 0; x < count; x++) sums[x] += row[x] * weight;
    }
}

void sc_resizer_take_row(void *resizer, int64_t y, const void *rgb) {
    const sc_resizer *r = resizer;
    bool is_resized = false;
    for (int64_t i = 0; i < r->height; i++) {
        int64_t k = y - r->down[i].first;
        if (k < 0 || k >= r->down[i].count) continue;
        if (!is_resized && r->is_deep) resize_words_across(r, rgb);
        if (!is_resized && !r->is_deep) resize_bytes_across(r, rgb);
        is_resized = true;
        add_row(r, i, r->down[i].weights[k]);
    }
}

void sc_resized_pixel(const sc_resizer *r, int64_t y, int64_t x, uint32_t rgb[3]) {
    for (int64_t c = 0, at = 3 * (y * r->width + x); c < 3; c++, at++)
        rgb[c] = r->is_deep ? to_level(((const int64_t *)r->sums)[at], UINT16_MAX)
                            : to_level(((const int32_t *)r->sums)[at], UINT8_MAX);
}
