/* winograd_large.c: the transforms of F(4x4, 3x3), in f32 alone. Its points are 0, +-A, +-B and
 * infinity. These two lose fewer digits than the usual 1 and 2, and their powers are exact. */
#include "devices/cpu/isa/vector.h"

#define AT(pointer) (*(floats *)(pointer))
#define A 0.625f
#define B 1.5f
#define AA (A * A)
#define BB (B * B)
/* Of Lagrange's polynomials at 0, A and B. */
#define SCALE_0 (1 / (AA * BB))
#define SCALE_A (1 / (2 * AA * (AA - BB)))
#define SCALE_B (1 / (2 * BB * (BB - AA)))

enum { SIDE = 4, SPAN = 6 };

INLINE floats times_plus(float factor, floats x, floats term) {
    return fused(splat(factor), x, term);
}

/* A polynomial's values at a point and its opposite. */
INLINE void at_both(floats out[2], float point, floats even, floats odd) {
    out[0] = times_plus(point, odd, even), out[1] = times_plus(-point, odd, even);
}

INLINE void spread_weights(floats out[SPAN], floats a, floats b, floats c) {
    out[0] = a * SCALE_0, out[5] = c;
    at_both(out + 1, A * SCALE_A, times_plus(AA, c, a) * SCALE_A, b);
    at_both(out + 3, B * SCALE_B, times_plus(BB, c, a) * SCALE_B, b);
}

static void weights(float *to, const float *taps, int64_t tap_pitch, int64_t count) {
    for (int64_t at = 0; at < count; at += LANES) {
        floats down[3][SPAN], across[SPAN];
        UNROLLED for (int64_t j = 0; j < 3; j++) {
            const float *column = taps + j * tap_pitch + at;
            spread_weights(down[j], AT(column), AT(column + 3 * tap_pitch),
                           AT(column + 6 * tap_pitch));
        }
        UNROLLED for (int64_t i = 0; i < SPAN; i++) {
            spread_weights(across, down[0][i], down[1][i], down[2][i]);
            UNROLLED for (int64_t j = 0; j < SPAN; j++) AT(to + (SPAN * i + j) * count + at) =
                across[j];
        }
    }
}

INLINE void mix_pixels(floats out[SPAN], const floats d[SPAN]) {
    out[0] = times_plus(AA * BB, d[0], times_plus(-AA - BB, d[2], d[4]));
    at_both(out + 1, A, times_plus(-BB, d[2], d[4]), times_plus(-BB, d[1], d[3]));
    at_both(out + 3, B, times_plus(-AA, d[2], d[4]), times_plus(-AA, d[1], d[3]));
    out[5] = times_plus(AA * BB, d[1], times_plus(-AA - BB, d[3], d[5]));
}

static void inputs(const sc_squares *given, const float *image, const int64_t *corners,
                   int64_t line, int64_t pixel) {
    const sc_squares s = *given;
    for (int64_t square = 0; square < s.count; square++)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            const float *from = image + corners[square] + at;
            float *to = s.planes + square * s.pitch + at;
            floats down[SPAN][SPAN], in[SPAN], out[SPAN];
            UNROLLED for (int j = 0; j < SPAN; j++, from += pixel) {
                OPAQUE(from);
                UNROLLED for (int64_t i = 0; i < SPAN; i++) in[i] = AT(from + i * line);
                mix_pixels(down[j], in);
            }
            UNROLLED for (int i = 0; i < SPAN; i++, to += SPAN * s.plane_pitch) {
                OPAQUE(to);
                UNROLLED for (int j = 0; j < SPAN; j++) in[j] = down[j][i];
                mix_pixels(out, in);
                UNROLLED for (int64_t j = 0; j < SPAN; j++) AT(to + j * s.plane_pitch) = out[j];
            }
        }
}

INLINE void gather_results(floats out[SIDE], const floats m[SPAN]) {
    floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    out[0] = m[0] + even_a + even_b;
    out[1] = times_plus(A, odd_a, odd_b * B);
    out[2] = times_plus(AA, even_a, even_b * BB);
    out[3] = times_plus(AA * A, odd_a, times_plus(BB * B, odd_b, m[5]));
}

static void results(const sc_squares *given, float *image, const int64_t *pixels) {
    const sc_squares s = *given;
    for (int64_t square = 0; square < s.count; square++, pixels += (int64_t)SIDE * SIDE)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            const float *from = s.planes + square * s.pitch + at;
            floats across[SPAN][SIDE], in[SPAN], out[SIDE];
            UNROLLED for (int i = 0; i < SPAN; i++, from += SPAN * s.plane_pitch) {
                OPAQUE(from);
                UNROLLED for (int64_t j = 0; j < SPAN; j++) in[j] = AT(from + j * s.plane_pitch);
                gather_results(across[i], in);
            }
            UNROLLED for (int j = 0; j < SIDE; j++) {
                UNROLLED for (int i = 0; i < SPAN; i++) in[i] = across[i][j];
                gather_results(out, in);
                UNROLLED for (int i = 0; i < SIDE; i++) AT(image + pixels[SIDE * i + j] + at) =
                    out[i];
            }
        }
}

INLINE void spread_results(floats out[SPAN], floats a, floats b, floats c, floats d) {
    out[0] = a, out[5] = d;
    at_both(out + 1, A, times_plus(AA, c, a), times_plus(AA, d, b));
    at_both(out + 3, B, times_plus(BB, c, a), times_plus(BB, d, b));
}

static void results_gradient(const sc_squares *given, const float *image, const int64_t *pixels) {
    const sc_squares s = *given;
    for (int64_t square = 0; square < s.count; square++, pixels += (int64_t)SIDE * SIDE)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            float *to = s.planes + square * s.pitch + at;
            floats down[SIDE][SPAN], in[SIDE], out[SPAN];
            UNROLLED for (int j = 0; j < SIDE; j++) {
                UNROLLED for (int i = 0; i < SIDE; i++) in[i] =
                    AT(image + pixels[SIDE * i + j] + at);
                spread_results(down[j], in[0], in[1], in[2], in[3]);
            }
            UNROLLED for (int i = 0; i < SPAN; i++, to += SPAN * s.plane_pitch) {
                OPAQUE(to);
                spread_results(out, down[0][i], down[1][i], down[2][i], down[3][i]);
                UNROLLED for (int64_t j = 0; j < SPAN; j++) AT(to + j * s.plane_pitch) = out[j];
            }
        }
}

INLINE void gather_weights(floats out[3], const floats m[SPAN]) {
    floats even_a = (m[1] + m[2]) * SCALE_A, even_b = (m[3] + m[4]) * SCALE_B;
    out[0] = times_plus(SCALE_0, m[0], even_a + even_b);
    out[1] = times_plus(A * SCALE_A, m[1] - m[2], (m[3] - m[4]) * (B * SCALE_B));
    out[2] = times_plus(AA, even_a, times_plus(BB, even_b, m[5]));
}

static void weights_gradient(const sc_squares *given, float *taps) {
    const sc_squares s = *given;
    for (int64_t row = 0; row < s.count; row++, taps += 9 * s.pitch)
        for (int64_t at = 0; at < s.channels; at += LANES) {
            const float *from = s.planes + row * s.pitch + at;
            floats across[SPAN][3], in[SPAN], out[3];
            UNROLLED for (int i = 0; i < SPAN; i++, from += SPAN * s.plane_pitch) {
                UNROLLED for (int64_t j = 0; j < SPAN; j++) in[j] = AT(from + j * s.plane_pitch);
                gather_weights(across[i], in);
            }
            UNROLLED for (int64_t j = 0; j < 3; j++) {
                UNROLLED for (int i = 0; i < SPAN; i++) in[i] = across[i][j];
                gather_weights(out, in);
                UNROLLED for (int64_t i = 0; i < 3; i++) AT(taps + (3 * i + j) * s.pitch + at) =
                    out[i];
            }
        }
}

const sc_square_transforms SC_LARGE_SQUARES = {weights, inputs, results, results_gradient,
                                               weights_gradient};
