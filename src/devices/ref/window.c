/* window.c: the anchor ops that slide a window over images [N, C, H, W]. */
#include "devices/ref/ref.h"

#include <math.h>

/* Pixels, outputs and taps are each numbered row by row. */
typedef struct window {
    const int64_t *ints;
    int64_t images, channels, height, width, pixels; /* of the input */
    int64_t out_width, outputs, taps;
} window;

/* x: [N, C, H, W]; y: [..., OH, OW]. */
static window window_of(const scull_kernel *kernel, const scull_operand *x,
                        const scull_operand *y) {
    const int64_t *dims = kernel->ints + SCULL_WINDOW_KERNEL;
    return (window){.ints = kernel->ints,
                    .images = x->shape[0],
                    .channels = x->shape[1],
                    .height = x->shape[2],
                    .width = x->shape[3],
                    .pixels = x->shape[2] * x->shape[3],
                    .out_width = y->shape[y->rank - 1],
                    .outputs = y->shape[y->rank - 2] * y->shape[y->rank - 1],
                    .taps = dims[0] * dims[1]};
}

static int64_t coordinate(const window *w, int axis, int64_t output, int64_t tap) {
    return output * w->ints[SCULL_WINDOW_STRIDE + axis] +
           tap * w->ints[SCULL_WINDOW_DILATION + axis] - w->ints[SCULL_WINDOW_PAD_BEFORE + axis];
}

/* The pixel that an output reads at a tap, or -1 for padding. */
static int64_t pixel_at(const window *w, int64_t output, int64_t tap) {
    int64_t kernel_width = w->ints[SCULL_WINDOW_KERNEL + 1];
    int64_t row = coordinate(w, 0, output / w->out_width, tap / kernel_width);
    int64_t column = coordinate(w, 1, output % w->out_width, tap % kernel_width);
    bool inside = row >= 0 && row < w->height && column >= 0 && column < w->width;
    return inside ? row * w->width + column : -1;
}

/* The element of x behind element i of its unfolding [N * C, taps, outputs], or -1. */
static int64_t unfolded_from(const window *w, int64_t i) {
    int64_t pixel = pixel_at(w, i % w->outputs, i / w->outputs % w->taps);
    return pixel < 0 ? -1 : i / w->outputs / w->taps * w->pixels + pixel;
}

void sc_ref_unfold(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    window w = window_of(kernel, &kernel->operands[0], &kernel->space);
    for (int64_t i = 0; i < sc_elements(&kernel->space); i++) {
        int64_t from = unfolded_from(&w, i);
        out[i].real = from < 0 ? kernel->real : in[0][from].real;
    }
}

void sc_ref_fold(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    window w = window_of(kernel, &kernel->space, &kernel->operands[0]);
    for (int64_t i = 0; i < sc_elements(&kernel->operands[0]); i++) {
        int64_t to = unfolded_from(&w, i);
        if (to >= 0) out[to].real += in[0][i].real;
    }
}

/* A convolution is a sum of products x * weight into y. Each of its gradients visits the same
 * triples, and adds the product of the other two to the one that it is for. */
typedef enum conv_part { X, WEIGHTS, Y } conv_part;

static void convolve(const scull_kernel *kernel, const scull_operand *x, const scull_operand *y,
                     sc_number *const parts[3], conv_part wanted) {
    window w = window_of(kernel, x, y);
    int64_t groups = kernel->ints[SCULL_WINDOW_GROUPS], filters = y->shape[1];
    int64_t group_channels = w.channels / groups, group_filters = filters / groups;
    for (int64_t i = 0; i < sc_elements(y); i++) {
        int64_t image = i / w.outputs / filters, filter = i / w.outputs % filters;
        int64_t first_plane = image * w.channels + filter / group_filters * group_channels;
        for (int64_t tap = 0; tap < w.taps; tap++) {
            int64_t pixel = pixel_at(&w, i % w.outputs, tap);
            for (int64_t c = 0; pixel >= 0 && c < group_channels; c++) {
                double *input = &parts[X][(first_plane + c) * w.pixels + pixel].real;
                double *weight = &parts[WEIGHTS][(filter * group_channels + c) * w.taps + tap].real;
                double *output = &parts[Y][i].real;
                switch (wanted) {
                case X: *input += *weight * *output; break;
                case WEIGHTS: *weight += *input * *output; break;
                case Y: *output += *input * *weight; break;
                }
            }
        }
    }
}

void sc_ref_conv(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    convolve(kernel, &kernel->operands[0], &kernel->space, (sc_number *[]){in[0], in[1], out}, Y);
}

void sc_ref_conv_input_gradient(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    convolve(kernel, &kernel->space, &kernel->operands[0], (sc_number *[]){out, in[1], in[0]}, X);
}

void sc_ref_conv_weight_gradient(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    convolve(kernel, &kernel->operands[0], &kernel->operands[1], (sc_number *[]){in[0], out, in[1]},
             WEIGHTS);
}

/* The element of x that is the first maximum in the window of element i of y; -1 for padding. */
static int64_t first_maximum(const window *w, const sc_number *x, int64_t i) {
    int64_t plane = i / w->outputs * w->pixels, best = -1;
    double top = -INFINITY;
    for (int64_t tap = 0; tap < w->taps && !isnan(top); tap++) {
        int64_t pixel = pixel_at(w, i % w->outputs, tap);
        if (pixel < 0 || (tap > 0 && x[plane + pixel].real <= top)) continue;
        best = plane + pixel;
        top = x[best].real;
    }
    return best;
}

void sc_ref_max_pool(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    window w = window_of(kernel, &kernel->operands[0], &kernel->space);
    for (int64_t i = 0; i < sc_elements(&kernel->space); i++) {
        int64_t best = first_maximum(&w, in[0], i);
        out[i].real = best < 0 ? -INFINITY : in[0][best].real;
    }
}

void sc_ref_max_pool_gradient(const scull_kernel *kernel, sc_number *const *in, sc_number *out) {
    window w = window_of(kernel, &kernel->operands[0], &kernel->operands[1]);
    for (int64_t i = 0; i < sc_elements(&kernel->operands[1]); i++) {
        int64_t best = first_maximum(&w, in[0], i);
        if (best >= 0) out[best].real += in[1][i].real;
    }
}
