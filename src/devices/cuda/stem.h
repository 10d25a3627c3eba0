/* stem.h: a strided convolution of very few channels, as one that suits tensor cores.
 *
 * Blocks of pixels become the channels of one pixel, and neighbouring outputs the channels of one
 * output, which is the same memory. The weights grow by zeros to match, and the stride becomes 1.
 */
#ifndef SC_STEM_H
#define SC_STEM_H

#include "devices/generate/generate.h"

typedef struct sc_stem {
    const int64_t *window;
    sc_placed x, w, y;         /* as given. y is dense, with its channels last */
    sc_placed wide_x, wide_w;  /* in the workspace */
    sc_placed wide_y;          /* y's memory */
    int64_t outputs, channels; /* side by side in a wide pixel; of x, with their padding */
} sc_stem;

/* Fills in the rest from the first four fields. False if the convolution is no such one. */
bool sc_plan_stem(sc_stages *stages, sc_stem *stem);
void sc_widen_input(sc_stages *stages, const sc_stem *stem);
void sc_widen_weights(sc_stages *stages, const sc_stem *stem);
/* Sets w to the gradient that wide_w holds. */
void sc_narrow_weight_gradient(sc_stages *stages, const sc_stem *stem);

#endif
