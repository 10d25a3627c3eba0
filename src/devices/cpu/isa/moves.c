/* moves.c: between strided memory of any type and dense held values. */
#include "base/shape.h"
#include "devices/cpu/isa/vector.h"

/* Rows that follow one another on both sides move as one. */
static sc_patch joined(const sc_patch *patch) {
    sc_patch p = *patch;
    if (p.columns == 1) p.column_stride = p.row_stride;
    if (p.pitch == p.columns && p.row_stride == p.columns * p.column_stride)
        p.columns *= p.rows, p.rows = 1;
    return p;
}

/* A RUN converts as many leading elements of a contiguous row as it has a fast way for. */
#define NO_RUN(to, from, count) 0

INLINE int64_t widen_run(float *to, const uint16_t *from, int64_t count) {
    for (int64_t i = 0; i + 8 <= count; i += 8) widen_f16(to + i, from + i);
    return count / 8 * 8;
}

INLINE int64_t narrow_run(uint16_t *to, const float *from, int64_t count) {
    for (int64_t i = 0; i + 8 <= count; i += 8) narrow_f16(to + i, from + i);
    return count / 8 * 8;
}

/* Not a plain loop: that becomes a call of memcpy, which costs more than a short row does. */
INLINE int64_t copy_run(float *to, const float *from, int64_t count) {
    INDEPENDENT for (int64_t i = 0; i + LANES <= count; i += LANES) {
        floats x = *(const floats *)(from + i);
        OPAQUE(i);
        *(floats *)(to + i) = x;
    }
    return count / LANES * LANES;
}

#define LOAD(name, held_type, stored_type, RUN, converted)                                         \
    static void name(void *held, const void *memory, const sc_patch *patch) {                      \
        sc_patch p = joined(patch);                                                                \
        for (int64_t row = 0; row < p.rows && p.columns; row++) {                                  \
            held_type *to = (held_type *)held + row * p.pitch;                                     \
            const stored_type *from = (const stored_type *)memory + row * p.row_stride;            \
            stored_type x = *from;                                                                 \
            if (p.column_stride == 0)                                                              \
                for (int64_t i = 0; i < p.columns; i++) to[i] = (converted);                       \
            else if (p.column_stride == 1)                                                         \
                for (int64_t i = RUN(to, from, p.columns); i < p.columns; i++)                     \
                    x = from[i], to[i] = (converted);                                              \
            else                                                                                   \
                for (int64_t i = 0; i < p.columns; i++)                                            \
                    x = from[i * p.column_stride], to[i] = (converted);                            \
        }                                                                                          \
    }

#define STORE(name, held_type, stored_type, RUN, converted)                                        \
    static void name(void *memory, const void *held, const sc_patch *patch) {                      \
        sc_patch p = joined(patch);                                                                \
        for (int64_t row = 0; row < p.rows; row++) {                                               \
            const held_type *from = (const held_type *)held + row * p.pitch;                       \
            stored_type *restrict to = (stored_type *)memory + row * p.row_stride;                 \
            held_type x;                                                                           \
            if (p.column_stride == 1)                                                              \
                for (int64_t i = RUN(to, from, p.columns); i < p.columns; i++)                     \
                    x = from[i], to[i] = (converted);                                              \
            else                                                                                   \
                for (int64_t i = 0; i < p.columns; i++)                                            \
                    x = from[i], to[i * p.column_stride] = (converted);                            \
        }                                                                                          \
    }

LOAD(load_f32_by_rows, float, float, copy_run, x)
LOAD(load_f16, float, uint16_t, widen_run, sc_f16_to_f32(x))
LOAD(load_bf16, float, uint16_t, NO_RUN, sc_bf16_to_f32(x))
LOAD(load_halves, uint16_t, uint16_t, NO_RUN, x)
LOAD(load_f64, double, double, NO_RUN, x)
LOAD(load_i64, int64_t, int64_t, NO_RUN, x)
LOAD(load_i32, int64_t, int32_t, NO_RUN, x)
LOAD(load_u8, int64_t, uint8_t, NO_RUN, x)
LOAD(load_bool, int32_t, uint8_t, NO_RUN, x != 0)

STORE(store_f32_by_rows, float, float, copy_run, x)
STORE(store_f16, float, uint16_t, narrow_run, sc_f32_to_f16(x))
STORE(store_bf16_by_rows, float, uint16_t, NO_RUN, sc_f32_to_bf16(x))
STORE(store_halves, uint16_t, uint16_t, NO_RUN, x)
STORE(store_f64, double, double, NO_RUN, x)
STORE(store_i64, int64_t, int64_t, NO_RUN, x)
STORE(store_i32, int64_t, int32_t, NO_RUN, (int32_t)x)
STORE(store_u8, int64_t, uint8_t, NO_RUN, (uint8_t)x)
STORE(store_bool, int32_t, uint8_t, NO_RUN, (uint8_t)x)

/* to[j][i] = from[i][j] for i < lines and j < length. The last blocks overlap those before. */
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t lines, int64_t length) {
    if (lines < BLOCK || length < BLOCK) {
        for (int64_t j = 0; j < length; j++)
            for (int64_t i = 0; i < lines; i++) to[j * to_stride + i] = from[i * from_stride + j];
        return;
    }
    for (int64_t j = 0; j < length; j += BLOCK)
        for (int64_t i = 0; i < lines; i += BLOCK) {
            int64_t line = sc_min(i, lines - BLOCK), at = sc_min(j, length - BLOCK);
            transpose_block(to + at * to_stride + line, to_stride, from + line * from_stride + at,
                            from_stride);
        }
}

static bool is_transposed(const sc_patch *p) { return p->row_stride == 1 && p->column_stride > 1; }

static void load_f32(void *held, const void *memory, const sc_patch *p) {
    if (is_transposed(p))
        transpose(held, p->pitch, memory, p->column_stride, p->columns, p->rows);
    else
        load_f32_by_rows(held, memory, p);
}

static void store_f32(void *memory, const void *held, const sc_patch *p) {
    if (is_transposed(p))
        transpose(memory, p->column_stride, held, p->pitch, p->rows, p->columns);
    else
        store_f32_by_rows(memory, held, p);
}

static void store_bf16(void *memory, const void *held, const sc_patch *p) {
    enum { CHUNK = 64 };
    float turned[SC_PANEL][CHUNK];
    if (!is_transposed(p) || p->rows < BLOCK) {
        store_bf16_by_rows(memory, held, p);
        return;
    }
    for (int64_t column = 0; column < p->columns; column += SC_PANEL)
        for (int64_t row = 0; row < p->rows; row += CHUNK) {
            sc_patch part = {sc_min(SC_PANEL, p->columns - column), sc_min(CHUNK, p->rows - row),
                             p->column_stride, 1, CHUNK};
            transpose(turned[0], CHUNK, (const float *)held + row * p->pitch + column, p->pitch,
                      part.columns, part.rows);
            store_bf16_by_rows((uint16_t *)memory + column * p->column_stride + row, turned, &part);
        }
}

/* Meanwhile it fetches the same rows of the next panel. */
INLINE void transpose_halves(float *panel, const uint16_t *from, const sc_patch p,
                             scull_dtype dtype) {
    enum { CHUNK = SC_ALIGNMENT / sizeof *from };
    float wide[SC_PANEL][CHUNK];
    int64_t row = 0;
    for (; row + CHUNK <= p.rows; row += CHUNK) {
        for (int64_t i = 0; i < p.columns; i++) {
            fetch_soon(from, (i + SC_PANEL) * p.column_stride + row, dtype);
            UNROLLED for (int64_t j = 0; j < CHUNK; j += LANES) * (floats *)&wide[i][j] =
                floats_at(from, i * p.column_stride + row + j, dtype);
        }
        transpose(panel + row * SC_PANEL, SC_PANEL, wide[0], CHUNK, p.columns, CHUNK);
    }
    if (row == p.rows) return;
    sc_patch rest = {p.columns, p.rows - row, p.column_stride, 1, CHUNK};
    SC_MOVES.loads[sc_stored_as(dtype)](wide, from + row, &rest);
    transpose(panel + row * SC_PANEL, SC_PANEL, wide[0], CHUNK, p.columns, rest.columns);
}

/* Row by row, so that memory is read in order. */
INLINE void copy_panels(float *panels, const void *from, int64_t count, const sc_patch p,
                        scull_dtype dtype) {
    for (int64_t row = 0; row < p.rows; row++, panels += SC_PANEL)
        for (int64_t panel = 0; panel < count; panel++)
            UNROLLED for (int64_t j = 0; j < SC_PANEL; j += LANES) *
                (floats *)(panels + panel * p.pitch + j) =
                floats_at(from, row * p.row_stride + panel * SC_PANEL + j, dtype);
}

static void pack(void *panels, const void *memory, scull_dtype dtype, const sc_patch *p) {
    int64_t held_size = sc_class_bytes(sc_class_of(dtype));
    int64_t copied = p->column_stride == 1 ? p->columns / SC_PANEL : 0;
    switch (copied ? dtype : SCULL_DTYPE_ANY) {
    case SCULL_F32: copy_panels(panels, memory, copied, *p, SCULL_F32); break;
    case SCULL_F16: copy_panels(panels, memory, copied, *p, SCULL_F16); break;
    case SCULL_BF16: copy_panels(panels, memory, copied, *p, SCULL_BF16); break;
    default: copied = 0;
    }
    for (int64_t panel = copied; panel * SC_PANEL < p->columns && p->rows; panel++) {
        void *to = (char *)panels + panel * p->pitch * held_size;
        const void *from =
            (const char *)memory + panel * SC_PANEL * p->column_stride * sc_dtype_bytes(dtype);
        sc_patch one = {p->rows, sc_min(SC_PANEL, p->columns - panel * SC_PANEL), p->row_stride,
                        p->column_stride, SC_PANEL};

        if (one.columns < SC_PANEL) memset(to, 0, (size_t)(p->rows * SC_PANEL * held_size));
        if (dtype == SCULL_F16 && is_transposed(&one))
            transpose_halves(to, from, one, SCULL_F16);
        else if (dtype == SCULL_BF16 && is_transposed(&one))
            transpose_halves(to, from, one, SCULL_BF16);
        else
            SC_MOVES.loads[sc_stored_as(dtype)](to, from, &one);
    }
}

/* Each store spills into the next row's place, which is written later. */
static void pack_slivers(float *slivers, const float *from, const sc_patch *patch) {
    enum { MOVED = 8 };
    const sc_patch p = *patch;
    for (int64_t row = 0; row < p.rows; row++, from += p.row_stride, slivers += SC_TILE_ROWS) {
        float *to = slivers;
        int64_t at = 0;
        for (; at + MOVED <= p.columns; at += SC_TILE_ROWS, to += p.pitch)
            memcpy(to, from + at, MOVED * sizeof *to);
        for (; at + SC_TILE_ROWS <= p.columns; at += SC_TILE_ROWS, to += p.pitch)
            memcpy(to, from + at, SC_TILE_ROWS * sizeof *to);
        for (; at < p.columns; at++) *to++ = from[at];
    }
}

INLINE void spread_groups(float *row, const sc_patch p, const int width, int64_t plane_stride) {
    for (int64_t left = p.rows; left; left--, row += p.pitch)
        for (int64_t at = 0; at < p.columns; at += LANES) {
            floats x = *(floats *)(row + at), plane;
            UNROLLED for (int i = 0; i < width; i++) {
                UNROLLED for (int j = 0; j < LANES; j++) plane[j] = x[j / width * width + i];
                *(floats *)(row + i * plane_stride + at) = plane;
            }
        }
}

static void spread(float *held, const sc_patch *patch, int64_t width, int64_t plane_stride) {
    if (width == 2)
        spread_groups(held, *patch, 2, plane_stride);
    else
        spread_groups(held, *patch, 4, plane_stride);
}

INLINE float flushed(float x) { return fabsf(x) < sc_f32_from_bits(SC_LEAST_FACTOR) ? 0 : x; }
LOAD(load_flushed, float, uint16_t, NO_RUN, flushed(sc_bf16_to_f32(x)))

#define IN_PLACE(name, converted)                                                                  \
    static void name(float *x, const sc_patch *patch) {                                            \
        sc_patch p = *patch;                                                                       \
        if (p.pitch == p.columns) p.columns *= p.rows, p.rows = 1;                                 \
        for (; p.rows; p.rows--, x += p.pitch)                                                     \
            for (int64_t i = 0; i < p.columns; i++) x[i] = (converted);                            \
    }
IN_PLACE(flush, flushed(x[i]))
IN_PLACE(narrow, flushed(sc_bf16_to_f32(sc_f32_to_bf16(x[i]))))

const sc_moves SC_MOVES = {
    .loads = {load_f32, load_f64, load_i64, load_bool, load_f16, load_bf16, load_i32, load_u8},
    .stores = {store_f32, store_f64, store_i64, store_bool, store_f16, store_bf16, store_i32,
               store_u8},
    .load_halves = load_halves,
    .store_halves = store_halves,
    .pack = pack,
    .pack_slivers = pack_slivers,
    .spread = spread,
    .load_flushed = load_flushed,
    .flush = flush,
    .narrow = narrow};
