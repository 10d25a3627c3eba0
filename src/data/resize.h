/* resize.h: resizes an image as its rows arrive, so that it is never whole in memory. The filter
 * widens with the reduction, against aliasing. Sums are in integers, and are rounded to levels
 * after each direction, which gives the same pixels on any processor, and those that Pillow gives.
 */
#ifndef SC_RESIZE_H
#define SC_RESIZE_H

#include "base/region.h"

#define SC_FILTER_NAMES "bilinear|bicubic|nearest|lanczos|box|hamming"
typedef enum sc_filter {
    SC_BILINEAR,
    SC_BICUBIC,
    SC_NEAREST,
    SC_LANCZOS,
    SC_BOX,
    SC_HAMMING
} sc_filter;

/* Along one axis: the source from `start` on is scaled from `length` to `scaled` pixels, of which
 * `kept` are kept, from `skipped` on. A negative length runs backwards. */
typedef struct sc_axis_view {
    double start, length;
    int64_t scaled, skipped, kept;
} sc_axis_view;

typedef struct sc_taps {
    int64_t first, count;
    const int32_t *weights; /* [count], in fixed point */
} sc_taps;

typedef struct sc_resizer {
    int64_t width, height;  /* of the result */
    sc_taps *across, *down; /* [width], [height] */
    bool is_deep;           /* its levels are uint16_t, and its sums int64_t */
    void *row;              /* [width, 3] of uint8_t */
    void *sums;             /* [height, width, 3] of int32_t */
} sc_resizer;

/* Its memory is the region's. */
scull_status sc_resizer_start(sc_resizer *r, sc_region *region, sc_filter filter, bool is_deep,
                              sc_axis_view across, sc_axis_view down);
/* resizer: an sc_resizer. rgb: [the source's width, 3]. */
void sc_resizer_take_row(void *resizer, int64_t y, const void *rgb);
/* Once it has taken all rows. */
void sc_resized_pixel(const sc_resizer *r, int64_t y, int64_t x, uint32_t rgb[3]);

#endif
