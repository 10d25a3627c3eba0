/* winograd.h: a band of a 3x3 convolution with stride 1, in squares of 2x2 results. Each square
 * takes 16 products for each pair of channels, where the direct way takes 36. */
#ifndef SC_WINOGRAD_H
#define SC_WINOGRAD_H

#include "devices/cpu/bands.h"

enum { SC_MOST_SQUARES = 54 };

typedef struct sc_winograd {
    const sc_bands *bands;
    int64_t channels, columns; /* of the source, and in a block of the result */
    int64_t squares;           /* transformed at a time */
    int64_t a_rows[SC_MOST_SQUARES], c_rows[SC_MOST_SQUARES];
    int32_t *a_steps;
    int64_t weights, inputs, products; /* offsets in scratch */
} sc_winograd;

/* Whether it applies, and saves more than its transforms cost. */
bool sc_winograd_pays(const scull_kernel *kernel);
/* The bands must have a grain of 2. */
bool sc_winograd_init(sc_winograd *w, sc_region *region, const sc_bands *bands, int64_t channels,
                      int64_t columns, int64_t *scratch_used);
/* taps: [panels][9][channels][SC_PANEL], in the order of a convolution that is not transposed
 * unless `flips`; tap_panel_pitch is between its panels. */
void sc_winograd_pack(const sc_winograd *w, char *scratch, const float *taps,
                      int64_t tap_panel_pitch, int64_t panels, bool flips);
/* result: [the band's pixels + 1][columns]; the last takes what lies outside the image. */
void sc_winograd_run(const sc_winograd *w, char *scratch, const sc_band *band, const float *staged,
                     int64_t panels, float *result);

#endif
