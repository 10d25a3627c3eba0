/* tile.c: the one register tile, which every matmul and convolution is a loop around. Its size
 * differs by instruction set, but each sum is the same chain of fused multiply-adds. */
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

enum {
    PARTS = SC_PANEL / LANES,
    UNROLL = 4, /* a core that is shared has few slots to spare for loop counters */
    MOST_DEPTH = 320 / (TILE_PANELS > 1 ? 2 : 1) /* so that a stretch of b stays in L1 */
};

typedef struct panel_row {
    floats part[PARTS];
} panel_row;

INLINE void add_products(panel_row sums[][TILE_PANELS], const float *const *a, int64_t step,
                         const float *b, int64_t b_pitch, const int rows, const int panels) {
    panel_row across[TILE_PANELS];
    UNROLLED for (int j = 0; j < panels * PARTS; j++) across[j / PARTS].part[j % PARTS] =
        ((const floats *)(b + j / PARTS * b_pitch))[j % PARTS];
    UNROLLED for (int i = 0; i < rows; i++) {
        floats down = splat(a[i][step]);
        UNROLLED for (int j = 0; j < panels * PARTS; j++) {
            floats *sum = &sums[i][j / PARTS].part[j % PARTS];
            *sum = fused_in_place(down, across[j / PARTS].part[j % PARTS], *sum);
        }
    }
}

/* `rows` and `panels` are constants here, so the sums live in registers. */
INLINE void tile(const sc_product *p, int64_t first_row, const int rows, const int panels) {
    const float *a[SC_TILE_ROWS], *b = p->b;
    panel_row sums[SC_TILE_ROWS][TILE_PANELS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = (const float *)p->a + p->a_rows[first_row + i];
        OPAQUE(a[i]);
        UNROLLED for (int j = 0; j < panels * PARTS; j++) sums[i][j / PARTS].part[j % PARTS] =
            splat(0);
    }
    if (p->continues) UNROLLED for (int i = 0; i < rows; i++) {
            const int64_t *c_rows = p->c_rows + first_row;
            OPAQUE(c_rows);
            const floats *c = (const floats *)((float *)p->c + c_rows[i]);
            UNROLLED for (int j = 0; j < panels * PARTS; j++) sums[i][j / PARTS].part[j % PARTS] =
                c[j];
        }
    const int32_t *step = p->a_steps, *end = step + p->depth;
    int64_t b_pitch = p->b_pitch;
    for (; step < end - (UNROLL - 1); step += UNROLL, b += UNROLL * SC_PANEL)
        UNROLLED for (int64_t k = 0; k < UNROLL; k++)
            add_products(sums, a, step[k], b + k * SC_PANEL, b_pitch, rows, panels);
    for (; step < end; step++, b += SC_PANEL)
        add_products(sums, a, *step, b, b_pitch, rows, panels);
    float *results = p->c; /* read first: to the compiler, any store below might change *p */
    const int64_t *c_rows = p->c_rows + first_row;
    OPAQUE(c_rows);
    UNROLLED for (int i = 0; i < rows; i++) {
        floats *c = (floats *)(results + c_rows[i]);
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

/* Apart, so that the loops around them take none of their registers. */
#define APART static __attribute__((noinline))
APART void widest_tiles(const sc_product *p) { tiles_down(p, TILE_PANELS); }
APART void double_tiles(const sc_product *p) { tiles_down(p, TILE_PANELS > 1 ? 2 : 1); }
APART void single_tiles(const sc_product *p) { tiles_down(p, 1); }

static void multiply_f32(const sc_product *whole) {
    int64_t stretch = whole->depth <= MOST_DEPTH
                          ? MOST_DEPTH
                          : sc_ceil_div(whole->depth, sc_ceil_div(whole->depth, MOST_DEPTH));
    for (int64_t i = 0; !whole->depth && !whole->continues && i < whole->rows; i++)
        for (int64_t j = 0; j < whole->panels * PARTS; j++)
            ((floats *)((float *)whole->c + whole->c_rows[i]))[j] = splat(0);
    for (int64_t k = 0; k < whole->depth; k += stretch) {
        sc_product p = *whole;
        p.depth = sc_min(stretch, whole->depth - k);
        p.a_steps += k;
        p.continues = whole->continues || k > 0;
        for (int64_t panel = 0, taken; panel < whole->panels; panel += taken) {
            p.b = (const float *)whole->b + panel * p.b_pitch + k * SC_PANEL;
            p.c = (float *)whole->c + panel * SC_PANEL;
            taken = sc_min(TILE_PANELS, whole->panels - panel);
            if (taken == TILE_PANELS)
                widest_tiles(&p);
            else if (taken >= 2)
                double_tiles(&p), taken = 2;
            else
                single_tiles(&p);
        }
    }
}

INLINE void tile_apart(const sc_product *p, int64_t panel, int64_t first_row, const int rows) {
    const floats *b = (const floats *)((const float *)p->b + panel * p->b_pitch);
    const float *a[SC_TILE_ROWS];
    floats *c[SC_TILE_ROWS];
    panel_row sums[SC_TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = (const float *)p->a + p->a_rows[first_row + i] + panel * SC_PANEL;
        c[i] = (floats *)((float *)p->c + p->c_rows[first_row + i] + panel * SC_PANEL);
        UNROLLED for (int j = 0; j < PARTS; j++) sums[i].part[j] =
            p->continues ? c[i][j] : splat(0);
    }
    for (const int32_t *step = p->a_steps; step < p->a_steps + p->depth; step++, b += PARTS)
        UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < PARTS; j++) sums[i]
            .part[j] = fused(((const floats *)(a[i] + *step))[j], b[j], sums[i].part[j]);
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < PARTS; j++) c[i][j] =
        sums[i].part[j];
}

static void multiply_apart(const sc_product *whole) {
    const sc_product p = *whole;
    for (int64_t panel = 0; panel < p.panels; panel++) {
        int64_t row = 0;
        for (; p.rows - row >= 5; row += 5) tile_apart(&p, panel, row, 5);
        for (; p.rows - row >= 4; row += 4) tile_apart(&p, panel, row, 4);
        for (; row < p.rows; row++) tile_apart(&p, panel, row, 1);
    }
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

const sc_tiles SC_TILES = {{multiply_f32, multiply_f64}, multiply_apart};
