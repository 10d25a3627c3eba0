/* winograd.h: a band of a 3x3 convolution with stride 1, in squares of results. For each pair
 * of channels a result takes 4 products in a square of 2x2, 2.25 in one of 4x4, and else 9. */
#ifndef SC_WINOGRAD_H
#define SC_WINOGRAD_H

#include "devices/cpu/bands.h"
#include "devices/cpu/program.h"

enum { SC_MOST_SQUARES = 66 }; /* and no more channels in a block of the weights' gradient */

typedef struct sc_winograd {
    const sc_bands *bands;
    sc_factors factors; /* of the transformed squares and weights */
    sc_square_form form;
    const sc_square_transforms *transforms;
    int64_t side, planes;
    int64_t channels, columns; /* of the source, and in a block of the result */
    int64_t squares;           /* transformed at a time */
    bool is_short;             /* the products need no tile */
    int64_t a_rows[SC_MOST_SQUARES], c_rows[SC_MOST_SQUARES];
    int32_t *a_steps;
    /* For each square of a full band, of which a smaller one has the first: where its source
     * starts, and where its results are. What lies outside the image is the pixel after the band's
     * last. */
    int64_t *corners, *pixels;
    int64_t weights, inputs, products; /* offsets in scratch */
} sc_winograd;

/* The side of the squares that save most, or 1 if none saves more than its transforms cost. */
int64_t sc_winograd_side(const scull_kernel *kernel, const scull_operand *source,
                         const scull_operand *target);
/* For a band of the target that would else have `pixels`. */
int64_t sc_winograd_pixels(const scull_operand *target, int64_t pixels, int64_t side,
                           int64_t columns);
/* The bands' grain must be that side. */
bool sc_winograd_init(sc_winograd *w, sc_region *region, const sc_bands *bands, int64_t channels,
                      int64_t columns, int64_t *scratch_used);
/* Between the panels of transformed weights, in words. */
static inline int64_t sc_winograd_panel_pitch(const sc_winograd *w) {
    return (w->planes * w->channels + 1) * SC_PANEL;
}
/* taps: [panels][9][channels][SC_PANEL], in the order of a convolution that is not transposed
 * unless `flips`; tap_panel_pitch is between its panels. */
void sc_winograd_pack(const sc_winograd *w, float *weights, const float *taps,
                      int64_t tap_panel_pitch, int64_t panels, bool flips);
/* The result's values have room for one more pixel, which takes what lies outside the image. */
void sc_winograd_run(const sc_winograd *w, char *scratch, const float *weights, const sc_band *band,
                     const float *staged, const sc_result_block *result, sc_ahead *ahead);

/* The weights' gradient goes the same way backward, and sums over the squares. pitch: between the
 * pixels of dy. */
bool sc_winograd_gradient_init(sc_winograd *w, sc_region *region, const sc_bands *bands,
                               int64_t channels, int64_t columns, int64_t pitch,
                               int64_t *scratch_used);
/* direct: the product for the band, whose b has zeros wherever a square reaches past the image. */
void sc_winograd_add_band(const sc_winograd *w, char *scratch, const sc_band *band,
                          int64_t channels, const sc_product *direct);
/* taps: [channels][9][columns] */
void sc_winograd_finish(const sc_winograd *w, char *scratch, int64_t channels, float *taps);

#endif
