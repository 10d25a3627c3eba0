/* tile.c: the one register tile, which every matmul and convolution is a loop around. Its size
 * differs by instruction set, but each sum is the same chain of fused multiply-adds. */
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

enum {
    UNROLL = 4, /* a core that is shared has few slots to spare for loop counters */
    MOST_DEPTH = 320 / (TILE_PANELS > 1 ? 2 : 1), /* so that a chunk of b stays in L1 */
    /* Where a panel is one vector, six of them are too few sums to hide the latency. */
    TALL = PARTS == 1 ? 12 : 0,
    TALL_ADJACENT = PARTS == 1 ? 16 : 0,
    MOST_ROWS = PARTS == 1 ? TALL_ADJACENT : SC_TILE_ROWS
};

typedef struct tile_shape {
    int rows, panels;
    sc_step_pattern walk;
    bool in_pairs;
} tile_shape;

/* Row i has its element at a[i][*start + k]. b is volatile so that each vector is loaded once. */
INLINE void add_products(panel_row sums[][TILE_PANELS], const float *const *a, int64_t *start,
                         int64_t k, const float *b, int64_t b_pitch, const tile_shape t) {
    panel_row across[TILE_PANELS];
    UNROLLED for (int j = 0; j < t.panels * PARTS; j++) across[j / PARTS].part[j % PARTS] =
        ((const volatile floats *)(b + j / PARTS * b_pitch))[j % PARTS];
    UNROLLED for (int i = 0; i < t.rows; i++) {
        if (t.walk == SC_STEPS_IN_RUNS) OPAQUE(*start); /* so that k is part of each address */
        const float *x = t.walk == SC_ADJACENT_ROWS ? a[0] + i : a[i] + *start + k;
        UNROLLED for (int j = 0; j < t.panels; j++) {
            if (t.in_pairs)
                add_pairs(&sums[i][j], x, &across[j], t.panels == 1);
            else
                add_multiple(&sums[i][j], x, &across[j]);
        }
    }
}

/* Each offset is read a turn before its use: an address that waits for a load costs a tenth. */
INLINE void add_all_products(panel_row sums[][TILE_PANELS], const float **a, const sc_product *p,
                             const tile_shape t) {
    const int32_t *step = p->a_steps, *end = step + p->depth;
    const float *b = p->b;
    int64_t b_pitch = p->b_pitch, next[2] = {step[0], step[1]};
    OPAQUE(end);
    if (t.walk == SC_ADJACENT_ROWS) {
        int64_t left = p->depth, stride = next[1] - next[0];
        for (a[0] += next[0]; left >= UNROLL; left -= UNROLL, b += UNROLL * SC_PANEL)
            UNROLLED for (int64_t k = 0; k < UNROLL; k++, a[0] += stride) {
                OPAQUE(a[0]);
                add_products(sums, a, next, 0, b + k * SC_PANEL, b_pitch, t);
            }
        for (; left; left--, b += SC_PANEL, a[0] += stride)
            add_products(sums, a, next, 0, b, b_pitch, t);
        return;
    }
    if (t.walk == SC_STEPS_IN_RUNS)
        for (; end - step >= SC_RUN; step += SC_RUN, b += SC_RUN * SC_PANEL, next[0] = next[1])
            UNROLLED for (int64_t k = 0; k < SC_RUN; k++) {
                if (k == 1) next[1] = step[SC_RUN];
                add_products(sums, a, next, k, b + k * SC_PANEL, b_pitch, t);
            }
    else
        for (; end - step >= UNROLL; step += UNROLL, b += UNROLL * SC_PANEL)
            UNROLLED for (int64_t k = 0; k < UNROLL; k++) {
                add_products(sums, a, &next[k % 2], 0, b + k * SC_PANEL, b_pitch, t);
                next[k % 2] = ((const volatile int32_t *)step)[k + 2];
            }
    for (; step < end; step++, b += SC_PANEL)
        add_products(sums, a, &(int64_t){*step}, 0, b, b_pitch, t);
}

/* The shape is a constant here, so the sums live in registers. */
INLINE void tile(const sc_product *p, int64_t first_row, const tile_shape t) {
    const float *a[MOST_ROWS];
    panel_row sums[MOST_ROWS][TILE_PANELS];
    UNROLLED for (int i = 0; i < t.rows; i++) {
        if (!i || t.walk != SC_ADJACENT_ROWS) {
            a[i] = (const float *)p->a + p->a_rows[first_row + i];
            OPAQUE(a[i]);
        }
        UNROLLED for (int j = 0; j < t.panels * PARTS; j++) sums[i][j / PARTS].part[j % PARTS] =
            splat(0);
    }
    if (p->continues) UNROLLED for (int i = 0; i < t.rows; i++) {
            const int64_t *c_rows = p->c_rows + first_row;
            OPAQUE(c_rows);
            const floats *c = (const floats *)((float *)p->c + c_rows[i]);
            UNROLLED for (int j = 0; j < t.panels * PARTS; j++) sums[i][j / PARTS].part[j % PARTS] =
                c[j];
        }
    add_all_products(sums, a, p, t);
    float *results = p->c; /* read first: to the compiler, any store below might change *p */
    const int64_t *c_rows = p->c_rows + first_row;
    OPAQUE(c_rows);
    UNROLLED for (int i = 0; i < t.rows; i++) {
        floats *c = (floats *)(results + c_rows[i]);
        UNROLLED for (int j = 0; j < t.panels * PARTS; j++) c[j] =
            sums[i][j / PARTS].part[j % PARTS];
    }
}

INLINE tile_shape with_rows(tile_shape t, int rows) {
    return (tile_shape){rows, t.panels, rows < 4 ? SC_ANY_STEPS : t.walk, t.in_pairs};
}

/* Gives the rows that it has done. */
INLINE int64_t tall_tiles_down(const sc_product *p, int64_t lines, const tile_shape t) {
    const int rows = t.walk == SC_ADJACENT_ROWS ? TALL_ADJACENT : TALL;
    int64_t row = 0;
    if (!rows || t.panels > 1 || t.walk == SC_ANY_STEPS || p->rows < rows ||
        (t.walk == SC_ADJACENT_ROWS && p->a_rows[p->rows - 1] - p->a_rows[0] != p->rows - 1))
        return 0;
    for (; p->rows - row >= rows; row += rows) {
        OPAQUE(p);
        if (lines) fetch_ahead(p->ahead, lines * rows / SC_TILE_ROWS);
        tile(p, row, with_rows(t, rows));
    }
    return row;
}

/* Two tiles of 4 rows beat one of 6 and one of 2, which would wait on its own results. */
INLINE void tiles_down(const sc_product *p, int64_t lines, const tile_shape t) {
    int64_t row = tall_tiles_down(p, lines, t), last = p->rows - 1;
    bool ends_in_fours = (p->rows - row) % SC_TILE_ROWS == 2 && p->rows > 2 &&
                         (t.walk != SC_ADJACENT_ROWS || p->a_rows[last] - p->a_rows[last - 2] == 2);
    for (; p->rows - row >= (ends_in_fours ? 9 : SC_TILE_ROWS); row += SC_TILE_ROWS) {
        OPAQUE(p);
        if (lines) fetch_ahead(p->ahead, lines);
        tile(p, row, t);
    }
    for (; p->rows - row >= 4; row += 4) tile(p, row, with_rows(t, 4));
    for (; p->rows - row >= 3; row += 3) tile(p, row, with_rows(t, 3));
    for (; p->rows - row >= 2; row += 2) tile(p, row, with_rows(t, 2));
    for (; row < p->rows; row++) tile(p, row, with_rows(t, 1));
}

/* Apart, so that the loops around them take none of their registers. */
typedef void column_of_tiles(const sc_product *p, int64_t lines);
#define COLUMN(name, panels, walk, in_pairs)                                                       \
    static __attribute__((noinline)) void name(const sc_product *p, int64_t lines) {               \
        const int taken = (panels) < TILE_PANELS ? (panels) : TILE_PANELS;                         \
        tiles_down(p, lines, (tile_shape){SC_TILE_ROWS, taken, walk, in_pairs});                   \
    }
COLUMN(single_tiles, 1, SC_ANY_STEPS, false)
COLUMN(single_tiles_in_runs, 1, SC_STEPS_IN_RUNS, false)
COLUMN(single_tiles_adjacent, 1, SC_ADJACENT_ROWS, false)
COLUMN(double_tiles, 2, SC_ANY_STEPS, false)
COLUMN(double_tiles_in_runs, 2, SC_STEPS_IN_RUNS, false)
COLUMN(double_tiles_adjacent, 2, SC_ADJACENT_ROWS, false)
COLUMN(widest_tiles, 4, SC_ANY_STEPS, false)
COLUMN(widest_tiles_in_runs, 4, SC_STEPS_IN_RUNS, false)
COLUMN(widest_tiles_adjacent, 4, SC_ADJACENT_ROWS, false)

/* columns: by half their panels, and by walk. */
static void multiply_words(const sc_product *whole, column_of_tiles *const columns[3][3]) {
    int64_t chunks = whole->depth <= MOST_DEPTH ? 1 : sc_ceil_div(whole->depth, MOST_DEPTH);
    int64_t chunk =
        chunks == 1 ? MOST_DEPTH : sc_round_up(sc_ceil_div(whole->depth, chunks), SC_RUN);
    int64_t lines = 0; /* for each tile of one panel; more would hold up the tile's own loads */
    if (whole->ahead && whole->rows >= SC_TILE_ROWS && whole->depth)
        lines = sc_min(
            sc_ceil_div(whole->ahead->lines, chunks * whole->panels * (whole->rows / SC_TILE_ROWS)),
            sc_min(chunk, whole->depth) / SC_RUN + 16);
    for (int64_t i = 0; !whole->depth && !whole->continues && i < whole->rows; i++)
        for (int64_t j = 0; j < whole->panels * PARTS; j++)
            ((floats *)((float *)whole->c + whole->c_rows[i]))[j] = splat(0);
    sc_product p = *whole;
    for (int64_t k = 0; k < whole->depth; k += p.depth) {
        p.depth = sc_min(chunk, whole->depth - k);
        p.a_steps = whole->a_steps + k;
        p.continues = whole->continues || k > 0;
        for (int64_t panel = 0, taken; panel < whole->panels; panel += taken) {
            p.b = (const float *)whole->b + panel * p.b_pitch + k * SC_PANEL;
            p.c = (float *)whole->c + panel * SC_PANEL;
            taken = sc_min(TILE_PANELS, whole->panels - panel);
            if (taken == 3) taken = 2;
            columns[taken / 2][p.walk](&p, lines * taken);
        }
    }
}

static void multiply_f32(const sc_product *p) {
    static column_of_tiles *const columns[][3] = {
        {single_tiles, single_tiles_in_runs, single_tiles_adjacent},
        {double_tiles, double_tiles_in_runs, double_tiles_adjacent},
        {widest_tiles, widest_tiles_in_runs, widest_tiles_adjacent}};
    multiply_words(p, columns);
}

#ifdef SC_ISA_IS_avx512
COLUMN(single_pairs, 1, SC_ANY_STEPS, true)
COLUMN(single_pairs_in_runs, 1, SC_STEPS_IN_RUNS, true)
COLUMN(single_pairs_adjacent, 1, SC_ADJACENT_ROWS, true)
COLUMN(double_pairs, 2, SC_ANY_STEPS, true)
COLUMN(double_pairs_in_runs, 2, SC_STEPS_IN_RUNS, true)
COLUMN(double_pairs_adjacent, 2, SC_ADJACENT_ROWS, true)
COLUMN(widest_pairs, 4, SC_ANY_STEPS, true)
COLUMN(widest_pairs_in_runs, 4, SC_STEPS_IN_RUNS, true)
COLUMN(widest_pairs_adjacent, 4, SC_ADJACENT_ROWS, true)

static void multiply_pairs(const sc_product *p) {
    static column_of_tiles *const columns[][3] = {
        {single_pairs, single_pairs_in_runs, single_pairs_adjacent},
        {double_pairs, double_pairs_in_runs, double_pairs_adjacent},
        {widest_pairs, widest_pairs_in_runs, widest_pairs_adjacent}};
    multiply_words(p, columns);
}
#else
#define multiply_pairs NULL
#endif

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

/* A few rows at a time across all panels, so that memory is read and written in order. */
static void multiply_apart(const sc_product *whole) {
    enum { ROWS = 5 };
    const sc_product p = *whole;
    int64_t lines =
        p.ahead ? sc_ceil_div(p.ahead->lines, sc_max(p.rows / 4 * p.panels, 1)) * 5 / 4 : 0;
    for (int64_t row = 0, rows; row < p.rows; row += rows) {
        rows = p.rows - row >= ROWS ? ROWS : p.rows - row >= 4 ? 4 : 1;
        for (int64_t panel = 0; panel < p.panels; panel++) {
            if (lines) fetch_ahead(p.ahead, lines);
            if (rows == ROWS)
                tile_apart(&p, panel, row, ROWS);
            else if (rows == 4)
                tile_apart(&p, panel, row, 4);
            else
                tile_apart(&p, panel, row, 1);
        }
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

const sc_tiles SC_TILES = {{multiply_f32, multiply_f64}, multiply_apart, multiply_pairs};
