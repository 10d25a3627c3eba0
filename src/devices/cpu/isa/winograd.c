/* winograd.c: the transforms of F(2x2, 3x3) (Lavin and Gray, 2016), across channels. Each is
 * one short formula applied down the columns, then along the rows. */
#include "devices/cpu/isa/vector.h"

#define AT(pointer) (*(floats *)(pointer))

INLINE void spread_weights(floats out[4], floats a, floats b, floats c) {
    out[0] = a, out[1] = (a + c + b) * 0.5f, out[2] = (a + c - b) * 0.5f, out[3] = c;
}

INLINE void mix_pixels(floats out[4], floats a, floats b, floats c, floats d) {
    out[0] = a - c, out[1] = b + c, out[2] = c - b, out[3] = b - d;
}

static void weights(float *to, const float *taps, int64_t tap_pitch, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        floats down[3][4], across[4];
        UNROLLED for (int64_t j = 0; j < 3; j++) {
            const float *column = taps + j * tap_pitch + at;
            spread_weights(down[j], AT(column), AT(column + 3 * tap_pitch),
                           AT(column + 6 * tap_pitch));
        }
        UNROLLED for (int64_t i = 0; i < 4; i++) {
            spread_weights(across, down[0][i], down[1][i], down[2][i]);
            UNROLLED for (int64_t j = 0; j < 4; j++) AT(to + (4 * i + j) * count + at) = across[j];
        }
    }
}

/* Where a square's channel goes in the first plane. */
INLINE float *place_of(const sc_squares *s, int64_t square, int64_t channel, sc_square_form form) {
    return s->planes + (form == SC_PAIRS_OF_SQUARES ? square / 2 : square) * s->pitch +
           (form == SC_PAIRS_OF_CHANNELS ? channel / 2 : channel);
}

/* Ties round away from 0, which takes two instructions. Sums of flushed factors need no flush of
 * their own, and a NaN among them has no low bits to carry from. */
INLINE void put(float *to, floats x, sc_square_form form, bool is_later) {
    uints rounded = (uints)x + 0x8000;
    if (form == SC_SQUARES_IN_F32)
        AT(to) = x;
    else if (form == SC_PAIRS_OF_CHANNELS)
        store_as_pairs(to, rounded);
    else if (is_later)
        *(uints *)to |= rounded >> 16;
    else
        *(uints *)to = rounded & 0xffff0000;
}

/* Calls the transform on each square, with the last two arguments as constants. */
#define EACH_SQUARE(transform, s, ...)                                                             \
    for (int64_t square = 0; square < (s).count; square++)                                         \
        if ((s).form == SC_SQUARES_IN_F32)                                                         \
            transform(&(s), square, __VA_ARGS__, SC_SQUARES_IN_F32, false);                        \
        else if (HAS_PAIRS && (s).form == SC_PAIRS_OF_CHANNELS)                                    \
            transform(&(s), square, __VA_ARGS__, SC_PAIRS_OF_CHANNELS, false);                     \
        else if (!HAS_PAIRS || (s).form == SC_SQUARES_ROUNDED)                                     \
            transform(&(s), square, __VA_ARGS__, SC_SQUARES_ROUNDED, false);                       \
        else if (square % 2 == 0)                                                                  \
            transform(&(s), square, __VA_ARGS__, SC_PAIRS_OF_SQUARES, false);                      \
        else                                                                                       \
            transform(&(s), square, __VA_ARGS__, SC_PAIRS_OF_SQUARES, true)

INLINE void transform_input(const sc_squares *s, int64_t square, const float *corner, int64_t line,
                            int64_t pixel, sc_square_form form, bool is_later) {
    for (int64_t at = 0; at < s->channels; at += LANES) {
        const float *from = corner + at;
        float *to = place_of(s, square, at, form);
        floats across[4][4], down[4];
        UNROLLED for (int i = 0; i < 4; i++, from += line) {
            OPAQUE(from);
            mix_pixels(across[i], AT(from), AT(from + pixel), AT(from + 2 * pixel),
                       AT(from + 3 * pixel));
        }
        UNROLLED for (int j = 0; j < 4; j++, to += s->plane_pitch) {
            OPAQUE(to);
            mix_pixels(down, across[0][j], across[1][j], across[2][j], across[3][j]);
            UNROLLED for (int64_t i = 0; i < 4; i++)
                put(to + 4 * i * s->plane_pitch, down[i], form, is_later);
        }
    }
}

static void inputs(const sc_squares *given, const float *image, const int64_t *corners,
                   int64_t line, int64_t pixel) {
    const sc_squares s = *given;
    EACH_SQUARE(transform_input, s, image + corners[square], line, pixel);
}

static void results(const sc_squares *given, float *image, const int64_t *pixels) {
    const sc_squares s = *given;
    for (int64_t square = 0; square < s.count; square++)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            const float *from = s.planes + square * s.pitch + at;
            floats across[4][2];
            UNROLLED for (int i = 0; i < 4; i++, from += 4 * s.plane_pitch) {
                OPAQUE(from);
                floats b = AT(from + s.plane_pitch), c = AT(from + 2 * s.plane_pitch);
                across[i][0] = AT(from) + (b + c),
                across[i][1] = (b - c) - AT(from + 3 * s.plane_pitch);
            }
            UNROLLED for (int j = 0; j < 2; j++) {
                AT(image + pixels[4 * square + j] + at) =
                    across[0][j] + (across[1][j] + across[2][j]);
                AT(image + pixels[4 * square + 2 + j] + at) =
                    (across[1][j] - across[2][j]) - across[3][j];
            }
        }
}

INLINE void spread_pair(floats out[4], floats a, floats b) {
    out[0] = a, out[1] = a + b, out[2] = a - b, out[3] = -b;
}

INLINE void transform_gradient(const sc_squares *s, int64_t square, const float *image,
                               const int64_t *pixels, sc_square_form form, bool is_later) {
    for (int64_t at = 0; at < s->channels; at += LANES) {
        float *to = place_of(s, square, at, form);
        floats down[2][4], across[4];
        UNROLLED for (int j = 0; j < 2; j++)
            spread_pair(down[j], AT(image + pixels[j] + at), AT(image + pixels[2 + j] + at));
        UNROLLED for (int i = 0; i < 4; i++, to += 4 * s->plane_pitch) {
            OPAQUE(to);
            spread_pair(across, down[0][i], down[1][i]);
            UNROLLED for (int64_t j = 0; j < 4; j++)
                put(to + j * s->plane_pitch, across[j], form, is_later);
        }
    }
}

static void results_gradient(const sc_squares *given, const float *image, const int64_t *pixels) {
    const sc_squares s = *given;
    EACH_SQUARE(transform_gradient, s, image, pixels + 4 * square);
}

INLINE void gather_weights(floats out[3], floats a, floats b, floats c, floats d) {
    out[0] = a + (b + c) * 0.5f, out[1] = (b - c) * 0.5f, out[2] = (b + c) * 0.5f + d;
}

static void weights_gradient(const sc_squares *given, float *taps) {
    const sc_squares s = *given;
    for (int64_t row = 0; row < s.count; row++, taps += 9 * s.pitch)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            const float *from = s.planes + row * s.pitch + at;
            floats across[4][3], down[3];
            UNROLLED for (int i = 0; i < 4; i++, from += 4 * s.plane_pitch)
                gather_weights(across[i], AT(from), AT(from + s.plane_pitch),
                               AT(from + 2 * s.plane_pitch), AT(from + 3 * s.plane_pitch));
            UNROLLED for (int64_t j = 0; j < 3; j++) {
                gather_weights(down, across[0][j], across[1][j], across[2][j], across[3][j]);
                UNROLLED for (int64_t i = 0; i < 3; i++) AT(taps + (3 * i + j) * s.pitch + at) =
                    down[i];
            }
        }
}

#ifdef SC_ISA_IS_avx512
INLINE void multiply_plane(float *c, int64_t c_pitch, const float *a, const float *b,
                           const int count, const int depth, bool in_pairs) {
    panel_row weights[SC_PANEL], sums[SC_SQUARES_TOGETHER];
    UNROLLED for (int k = 0; k < depth; k++) weights[k].part[0] = ((const floats *)b)[k];
    UNROLLED for (int i = 0; i < count; i++) sums[i].part[0] = splat(0);
    UNROLLED for (int k = 0; k < depth; k++) UNROLLED for (int64_t i = 0; i < count; i++) {
        if (in_pairs)
            add_pairs(&sums[i], a + i * depth + k, &weights[k], true);
        else
            add_multiple(&sums[i], a + i * depth + k, &weights[k]);
    }
    UNROLLED for (int i = 0; i < count; i++, c += c_pitch) {
        OPAQUE(c);
        AT(c) = sums[i].part[0];
    }
}

static void short_products(const sc_squares *products, const sc_squares *inputs, int64_t planes,
                           const float *weights, int64_t panel_pitch, sc_ahead *ahead) {
    enum { ALL = SC_SQUARES_TOGETHER, HALF = ALL / 2 };
    const sc_squares to = *products, from = *inputs;
    for (int64_t plane = 0; plane < planes; plane++) {
        const float *a = from.planes + plane * from.plane_pitch,
                    *b = weights + plane * from.pitch * SC_PANEL;
        float *c = to.planes + plane * to.plane_pitch;
        fetch_ahead(ahead, ahead->lines);
        for (int64_t at = 0; at < to.channels; at += SC_PANEL, b += panel_pitch)
            if (from.form == SC_PAIRS_OF_CHANNELS && from.pitch == SC_PANEL)
                multiply_plane(c + at, to.pitch, a, b, ALL, SC_PANEL, true);
            else if (from.form == SC_PAIRS_OF_CHANNELS)
                multiply_plane(c + at, to.pitch, a, b, ALL, SC_PANEL / 2, true);
            else if (to.count > HALF)
                multiply_plane(c + at, to.pitch, a, b, ALL, SC_PANEL, false);
            else
                multiply_plane(c + at, to.pitch, a, b, HALF, SC_PANEL, false);
    }
}
#else
#define short_products NULL
#endif

static const sc_square_transforms small_squares = {weights, inputs, results, results_gradient,
                                                   weights_gradient};
const sc_winograds SC_WINOGRADS = {&small_squares, &SC_LARGE_SQUARES, short_products};
