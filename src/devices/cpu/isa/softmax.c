/* softmax.c: the rows of attention's weights. A row is whole panels, and its sums go lane by lane.
 */
#include "base/math.h"
#include "devices/cpu/isa/vector.h"

/* A NaN is passed over here, but reaches the whole row through the sum. */
INLINE float larger(float a, float b) { return a > b ? a : b; }

static void softmax(float *restrict row, const float *restrict mask, float scale, int64_t count) {
    float tops[SC_PANEL];
    EACH_LANE tops[i] = -INFINITY;
    for (int64_t at = 0; at < count; at += SC_PANEL) EACH_LANE {
            float score = fmaf(row[at + i], scale, mask[at + i]);
            row[at + i] = mask[at + i] == -INFINITY ? -INFINITY : score;
            tops[i] = larger(row[at + i], tops[i]);
        }
    UNROLLED for (int half = SC_PANEL / 2; half; half /= 2) for (int i = 0; i < half; i++) tops[i] =
        larger(tops[i], tops[i + half]);
    float top = tops[0] == -INFINITY ? 0 : tops[0];
    for (int64_t at = 0; at < count; at++) {
        float x = row[at] - top, power = sc_moderate_exp_f32(x);
        row[at] = x > -SC_MODERATE_F32 ? power : x == x ? 0 : x;
    }
    panel_row sums = {0};
    for (int64_t at = 0; at < count; at += SC_PANEL)
        UNROLLED for (int j = 0; j < PARTS; j++) sums.part[j] += ((floats *)(row + at))[j];
    float total = total_of(sums), share = total == 0 ? 0 : 1 / total;
    for (int64_t at = 0; at < count; at++) row[at] *= share;
}

static void softmax_gradient(float *restrict row, const float *restrict weights, float scale,
                             int64_t count) {
    panel_row sums = {0};
    for (int64_t at = 0; at < count; at += SC_PANEL)
        UNROLLED for (int j = 0; j < PARTS; j++) sums.part[j] =
            fused(((floats *)(row + at))[j], ((const floats *)(weights + at))[j], sums.part[j]);
    float dot = total_of(sums);
    for (int64_t at = 0; at < count; at++) row[at] = (row[at] - dot) * weights[at] * scale;
}

const sc_softmaxes SC_SOFTMAXES = {softmax, softmax_gradient};
