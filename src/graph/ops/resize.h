/* resize.h: resizing, as scull_resize and ONNX's Resize share it. The enums are in ONNX's order. */
#ifndef SC_RESIZE_H
#define SC_RESIZE_H

#include "graph/ops/ops.h"

enum { SC_RESIZE_NEAREST, SC_RESIZE_LINEAR, SC_RESIZE_CUBIC };
#define SC_RESIZE_MODES "nearest|linear|cubic"
/* From a result's position to the input's. */
enum {
    SC_HALF_PIXEL,
    SC_HALF_PIXEL_SYMMETRIC,
    SC_PYTORCH_HALF_PIXEL,
    SC_ALIGN_CORNERS,
    SC_ASYMMETRIC,
    SC_TF_HALF_PIXEL,
    SC_CROP_AND_RESIZE
};
#define SC_RESIZE_MAPPINGS                                                                         \
    "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"                 \
    "tf_half_pixel_for_nn|tf_crop_and_resize"
enum { SC_HALF_DOWN, SC_HALF_UP, SC_FLOOR, SC_CEIL };
#define SC_RESIZE_ROUNDINGS "round_prefer_floor|round_prefer_ceil|floor|ceil"

typedef struct sc_resizing {
    int mode, mapping, rounding;
    bool antialiases, excludes_outside;
    double cubic_a;
    double outside; /* the value where a crop leaves the input */
} sc_resizing;

typedef struct sc_stretch {
    int32_t axis;
    int64_t from, to;
    double gain, loss; /* the scale is their ratio, which is kept apart so that it is exact */
    double start, end; /* of a crop, as shares of the axis; else 0 and 1 */
} sc_stretch;

/* Shapes are known, and x is a float unless the mode is nearest. */
sc_node *sc_resize(scull_graph *g, sc_node *x, const sc_resizing *how, const sc_stretch *stretches,
                   int64_t count);

/* How a node of scull_resize does it. Its `real` is the scale, or 0 if it has a size instead. */
sc_resizing sc_resizing_of(const sc_node *n);

#endif
