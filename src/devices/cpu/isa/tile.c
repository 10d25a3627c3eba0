/* tile.c: the one register tile, which every matmul and convolution is a loop around. Its size
 * differs by instruction set, but each sum is the same chain of fused multiply-adds. */
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

enum {
    PARTS = SC_PANEL / LANES,
    MOST_DEPTH = 320 / (TILE_PANELS > 1 ? 2 : 1) /* so that a stretch of b stays in L1 */
};

typedef struct panel_row {
    floats part[PARTS];
} panel_row;

/* `rows` and `panels` are constants here, so the sums live in registers. */
INLINE void tile(const sc_product *p, int64_t first_row, const int rows, const int panels) {
    const float *a[SC_TILE_ROWS], *b = p->b;
    panel_row sums[SC_TILE_ROWS][TILE_PANELS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = (const float *)p->a + p->a_rows[first_row + i];
        const floats *c = (const floats *)((float *)p->c + p->c_rows[first_row + i]);
        UNROLLED for (int j = 0; j < panels * PARTS; j++) sums[i][j / PARTS].part[j % PARTS] =
            p->continues ? c[j] : splat(0);
    }
    const int32_t *step = p->a_steps, *end = step + p->depth;
    int64_t b_pitch = p->b_pitch;
#pragma GCC unroll 2
    for (; step < end; step++, b += SC_PANEL) {
        int64_t k = *step;
        panel_row across[TILE_PANELS];
        UNROLLED for (int j = 0; j < panels * PARTS; j++) across[j / PARTS].part[j % PARTS] =
            ((const floats *)(b + j / PARTS * b_pitch))[j % PARTS];
        UNROLLED for (int i = 0; i < rows; i++) {
            floats down = splat(a[i][k]);
            UNROLLED for (int j = 0; j < panels * PARTS; j++) {
                floats *sum = &sums[i][j / PARTS].part[j % PARTS];
                *sum = fused(down, across[j / PARTS].part[j % PARTS], *sum);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        floats *c = (floats *)((float *)p->c + p->c_rows[first_row + i]);
        UNROLLED for (int j = 0; j < panels * PARTS; j++) c[j] = sums[i][j / PARTS].part[j % PARTS];
    }
}

/* Two tiles of 4 rows beat one of 6 and one of 2, which would wait on its own results. */
INLINE void tiles_down(const sc_product *p, const int panels) {
    int64_t row = 0;
    for (; p->rows - row >= SC_TILE_ROWS && p->rows - row != 8; row += SC_TILE_ROWS)
        tile(p, row, SC_TILE_ROWS, panels);
    for (; p->rows - row >= 4; row += 4) tile(p, row, 4, panels);
    for (; p->rows - row >= 3; row += 3) tile(p, row, 3, panels);
    for (; p->rows - row >= 2; row += 2) tile(p, row, 2, panels);
    for (; row < p->rows; row++) tile(p, row, 1, panels);
}

static void multiply_f32(const sc_product *whole) {
    int64_t stretch = sc_ceil_div(whole->depth, sc_max(sc_ceil_div(whole->depth, MOST_DEPTH), 1));
    int64_t k = 0;
    do {
        sc_product p = *whole;
        p.depth = sc_min(stretch, whole->depth - k);
        p.a_steps += k;
        p.continues = whole->continues || k > 0;
        for (int64_t panel = 0, taken; panel < whole->panels; panel += taken) {
            p.b = (const float *)whole->b + panel * p.b_pitch + k * SC_PANEL;
            p.c = (float *)whole->c + panel * SC_PANEL;
            taken = sc_min(TILE_PANELS, whole->panels - panel);
            if (taken == TILE_PANELS)
                tiles_down(&p, TILE_PANELS);
            else if (taken >= TILE_PANELS / 2)
                tiles_down(&p, (int)(taken = sc_max(TILE_PANELS / 2, 1)));
            else
                tiles_down(&p, 1);
        }
        k += stretch;
    } while (k < whole->depth);
}

/* f64 is for checking, so one row at a time will do. */
static void multiply_f64(const sc_product *p) {
    for (int64_t panel = 0; panel < p->panels; panel++)
        for (int64_t i = 0; i < p->rows; i++) {
            const double *a = (const double *)p->a + p->a_rows[i];
            const double *b = (const double *)p->b + panel * p->b_pitch;
            double *c = (double *)p->c + p->c_rows[i] + panel * SC_PANEL, sums[SC_PANEL] = {0};
            if (p->continues) memcpy(sums, c, sizeof sums);
            for (int64_t k = 0; k < p->depth; k++, b += SC_PANEL)
                for (int j = 0; j < SC_PANEL; j++) sums[j] = fma(a[p->a_steps[k]], b[j], sums[j]);
            memcpy(c, sums, sizeof sums);
        }
}

const sc_tiles SC_TILES = {{multiply_f32, multiply_f64}};
