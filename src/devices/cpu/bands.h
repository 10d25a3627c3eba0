/* bands.h: how convolutions cut their images into bands, and see each band's source.
 *
 * A band is a few whole images, or a few lines of one. The source pixels under it are staged in
 * the thread's scratch, channels last and with their padding, so that pixel p at tap t is at
 * offset(p) + offset(t). That is the form the register tile takes: no patch matrix is made. */
#ifndef SC_BANDS_H
#define SC_BANDS_H

#include "devices/cpu/factors.h"

/* One spatial axis. Position o = j * period + phase reads the source at j * advance + shift, for
 * each tap of that phase. A convolution has one phase; its input's gradient has `stride` of them.
 */
typedef struct sc_band_axis {
    int64_t dim, source_dim, taps;
    int64_t period, advance;
    int64_t grain; /* positions are computed in groups of this many, also past the end */
    int64_t first_shift, shift_step; /* tap t lies at first_shift + t * shift_step, in periods */
    int64_t lowest_shift, highest_shift;
} sc_band_axis;

/* The phase that tap t serves. */
int64_t sc_tap_phase(const sc_band_axis *axis, int64_t tap);

typedef struct sc_bands {
    const sc_cpu *cpu;
    scull_operand source; /* [N, C, H, W] */
    sc_factors factors;   /* how it is staged: pairs are of neighbouring channels */
    sc_band_axis axes[2];
    int64_t images, lines; /* in a full band */
    int64_t per_image, count;
    bool is_staged;
    int64_t staged_lines, staged_width;
    /* Of what sc_stage_band gives, in words. Channels are adjacent, unless it is planar. */
    int64_t image_stride, line_stride, pixel_stride;
    int64_t staged_bytes;
    /* A pixel has a plane for each channel of a narrow group. In plane i, every column has its
     * group's channel i. Other convolutions have one plane. */
    int64_t planes, plane_stride;
    /* A few channels that lie apart, as an image's do, stay apart: a staged line has a row for each
     * word of a pixel, `plane_stride` from the last. */
    bool is_planar;
} sc_bands;

typedef enum sc_band_pairing { SC_NO_PAIRS, SC_PAIRS_UNLESS_PLANAR, SC_ANY_PAIRS } sc_band_pairing;

typedef struct sc_band {
    int64_t first_image, images, first_line, lines;
} sc_band;

/* Whether the source's offsets fit the tile's tables, and staging it is reasonable. */
bool sc_bands_fit(const scull_kernel *kernel, const scull_operand *source,
                  const scull_operand *target);
/* Groups of 1, 2 or 4 channels, in and out, would leave most of a tile empty. Its columns then run
 * across the groups instead. Gives that width, or 0 for any other convolution. */
int64_t sc_narrow_width(const scull_kernel *kernel, const scull_operand *source,
                        const scull_operand *target);
static inline bool sc_has_dense_taps(const scull_operand *weights) {
    return (weights->shape[3] == 1 || weights->strides[3] == 1) &&
           (weights->shape[2] == 1 || weights->strides[2] == weights->shape[3]);
}
/* target: the tensor whose pixels are cut. channels: the most that are staged at once.
 * pixels: about how many a band should have for each phase. grain: 1, or the side of
 * Winograd's squares. pairing: which bands the caller could use in pairs. */
void sc_bands_init(sc_bands *b, const sc_cpu *cpu, const scull_kernel *kernel, bool transposed,
                   const scull_operand *target, int64_t channels, int64_t pixels, int64_t grain,
                   sc_band_pairing pairing);
sc_band sc_band_at(const sc_bands *b, int64_t number);
/* The source at the band's first position and the lowest shifts: in `buffer`, or where it lies. */
const void *sc_stage_band(const sc_bands *b, const sc_band *band, const char *source,
                          int64_t first_channel, int64_t channels, char *buffer);
/* Adds the source of the band with that number, if there is one. */
void sc_look_at_band(const sc_bands *b, int64_t number, const char *source, int64_t first_channel,
                     int64_t channels, sc_ahead *ahead);
/* From that address, in words. */
int64_t sc_tap_offset(const sc_bands *b, int64_t tap_row, int64_t tap_column);

#endif
