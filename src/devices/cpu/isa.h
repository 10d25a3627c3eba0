/* isa.h: the CPU's inner loops. The files in isa/ are compiled once for each instruction set, and
 * all give the same bits: each value comes from the same operations in the same order. */
#ifndef SC_ISA_H
#define SC_ISA_H

#include "base/dtype.h"
#include "base/quantized.h"

#include <scull/device.h>

/* How a value is held between loading and storing. A bool is an int32_t, 0 or 1. */
typedef enum sc_class { SC_F32, SC_F64, SC_I64, SC_BOOL, SC_CLASS_COUNT } sc_class;
/* Types in memory. Each class's own comes first. */
typedef enum sc_stored {
    SC_STORED_F16 = SC_CLASS_COUNT,
    SC_STORED_BF16,
    SC_STORED_I32,
    SC_STORED_U8,
    SC_STORED_COUNT
} sc_stored;

static inline int sc_stored_as(scull_dtype dtype) {
    switch (dtype) {
    case SCULL_F32: return SC_F32;
    case SCULL_F64: return SC_F64;
    case SCULL_I64: return SC_I64;
    case SCULL_F16: return SC_STORED_F16;
    case SCULL_BF16: return SC_STORED_BF16;
    case SCULL_I32: return SC_STORED_I32;
    case SCULL_U8: return SC_STORED_U8;
    default: return SC_BOOL;
    }
}
static inline sc_class sc_class_of(scull_dtype dtype) {
    return (sc_class)sc_stored_as(sc_wide(dtype));
}
static inline int64_t sc_class_bytes(sc_class c) { return c == SC_F64 || c == SC_I64 ? 8 : 4; }
/* Whether memory of this type can be used as it is. */
static inline bool sc_is_native(scull_dtype dtype) { return sc_stored_as(dtype) < SC_BOOL; }

/* ---- maps.c ---- */

/* Beyond scull_opcode: pairs of instructions that run as one. */
enum {
    SC_MULTIPLY_ADD = SCULL_OP_STORE_MIN + 1, /* a * b + c */
    SC_MULTIPLY_SUBTRACT,                     /* a * b - c */
    SC_SUBTRACT_PRODUCT,                      /* c - a * b */
    SC_IF_LESS,                               /* a < b ? c : 0 */
    SC_ROUND,                                 /* to bf16 */
    SC_WIDEN,                                 /* from bf16 as it is stored */
    SC_NARROW,                                /* back, from a value that is rounded already */
    SC_DROP,    /* random < constant ? 0 : a * constant; this and the next have no map */
    SC_ONE_HOT, /* index == operand */
    SC_MAP_COUNT
};

/* out[i] = f(a[i], b[i], c[i]) for i < count. `out` may be an input of the same class. */
typedef void sc_map(void *out, const void *a, const void *b, const void *c, int64_t count);
/* Reduces each row of values[rows][columns] into values[row]. */
typedef void sc_fold(void *values, int64_t rows, int64_t columns);

typedef struct sc_maps {
    sc_map *maps[SC_CLASS_COUNT][SC_MAP_COUNT];     /* by the class of b, or else a */
    sc_map *casts[SC_CLASS_COUNT][SC_STORED_COUNT]; /* NULL where it takes two, or none */
    sc_fold *folds[SC_CLASS_COUNT][3];              /* sum, max, min */
    /* to[i] += factor * from[i] */
    void (*add_scaled[2])(void *to, const void *from, double factor, int64_t count);
} sc_maps;

/* ---- moves.c ---- */

/* A block of memory, and of held values. All in elements. */
typedef struct sc_patch {
    int64_t rows, columns;
    int64_t row_stride, column_stride; /* in memory */
    int64_t pitch;                     /* between rows of held values */
} sc_patch;

typedef struct sc_moves {
    void (*loads[SC_STORED_COUNT])(void *held, const void *memory, const sc_patch *patch);
    void (*stores[SC_STORED_COUNT])(void *memory, const void *held, const sc_patch *patch);
    /* For 16-bit values that are held as they are stored. */
    void (*load_halves)(void *held, const void *memory, const sc_patch *patch);
    void (*store_halves)(void *memory, const void *held, const sc_patch *patch);
    /* Loads floats as panels[panel][row][SC_PANEL], padded with zeros. Here `pitch` is between
     * panels. */
    void (*pack)(void *panels, const void *memory, scull_dtype dtype, const sc_patch *patch);
    /* Likewise as [slivers][row][SC_TILE_ROWS], from adjacent f32 columns, with no zeros. It may
     * write 2 floats past each sliver. */
    void (*pack_slivers)(float *slivers, const float *memory, const sc_patch *patch);
    /* In each row, row[i * plane_stride + j] = row[j / width * width + i] for all i < width, which
     * is 2 or 4. It may write up to the end of a panel. */
    void (*spread)(float *held, const sc_patch *patch, int64_t width, int64_t plane_stride);
    /* These set values below SC_LEAST_FACTOR to 0: as they load bf16, in place, and in place after
     * rounding to bf16. */
    void (*load_flushed)(void *held, const void *memory, const sc_patch *patch);
    void (*flush)(float *held, const sc_patch *patch);
    void (*narrow)(float *held, const sc_patch *patch);
} sc_moves;

/* The bits of 2^-56. A smaller bf16 factor counts as 0, so every product, and so every sum, is a
 * multiple of 2^-126. None is then subnormal, which x86's dot product alone would flush. */
enum { SC_LEAST_FACTOR = (127 - 56) << 23 };

/* ---- pairs.c ---- */

/* From bf16, or from f32, which is rounded. A last factor with no partner gets a 0. Each patch's
 * pitch is in words, and the first two need adjacent columns. */
typedef struct sc_pairs {
    /* to[row][column / 2] */
    void (*across)(uint32_t *to, const void *from, scull_dtype dtype, const sc_patch *patch);
    /* to[row / 2][column], in panels that are padded with zeros. `rows` is NULL, or their offsets.
     */
    void (*down)(uint32_t *to, int64_t panel_pitch, const void *from, scull_dtype dtype,
                 const sc_patch *patch, const int32_t *rows);
    /* [panel][row / 2][SC_PANEL], from adjacent rows. The pitch is between panels. */
    void (*transposed)(uint32_t *panels, const void *from, scull_dtype dtype,
                       const sc_patch *patch);
} sc_pairs;

/* ---- tile.c ---- */

enum {
    SC_PANEL = SCULL_PANEL,
    SC_TILE_ROWS = 6,
    SC_RUN = 8,
    SC_SPARE_STEPS = 2,
    SC_MOST_AHEAD = 8
};

/* What is known of a's tables. Each spares the tile some loads, and changes no result. */
typedef enum sc_step_pattern {
    SC_ANY_STEPS,
    SC_STEPS_IN_RUNS, /* within each SC_RUN steps, the elements are adjacent */
    SC_ADJACENT_ROWS  /* within each SC_TILE_ROWS rows, they are; and the steps are even */
} sc_step_pattern;

/* Memory that will be needed soon. A few lines of it are fetched after each tile, so that the
 * memory works while the multipliers do. */
typedef struct sc_ahead {
    struct sc_ahead_rows {
        const char *start;
        int64_t count, bytes, stride;
    } parts[SC_MOST_AHEAD]; /* the last is fetched first */
    int part_count;
    int64_t lines; /* that each product should fetch: at first, all */
    int64_t done;  /* bytes of the row at hand */
} sc_ahead;

/* c[i][j] = a[i][k] * b[k][j], summed by one fused multiply-add for each k, in order.
 * a[i][k] is a[a_rows[i] + a_steps[k]]: tables let one kernel serve strided matrices and the
 * overlapping windows of a convolution alike. All offsets are in elements. */
typedef struct sc_product {
    int64_t rows, panels, depth;
    const void *a;
    const int64_t *a_rows;  /* [rows] */
    const int32_t *a_steps; /* [depth + SC_SPARE_STEPS]; the spare ones are read, but not used */
    const void *b;          /* [panels][depth][SC_PANEL] */
    int64_t b_pitch;        /* between panels */
    void *c;                /* row i: panels * SC_PANEL values from c_rows[i] */
    const int64_t *c_rows;
    bool continues; /* the sums start from c, not from 0 */
    sc_step_pattern walk;
    sc_ahead *ahead; /* may be NULL */
} sc_product;

typedef struct sc_tiles {
    void (*multiply[2])(const sc_product *product); /* f32, f64 */
    /* f32, where each column has its own a, as in a depthwise convolution: that of column j is
     * j elements further on. */
    void (*multiply_apart)(const sc_product *product);
    /* Each element of a and b is a word with two steps of the sum, in bf16. It needs AVX512-BF16.
     */
    void (*multiply_pairs)(const sc_product *product);
} sc_tiles;

/* ---- thin.c ---- */

typedef struct sc_thin {
    int64_t count, depth;
    const void *matrix;
    const float *vector; /* [depth] */
    int64_t stride;
    float *result; /* [count] */
    int64_t result_stride;
    scull_dtype dtype; /* of the matrix: f32, f16 or bf16 */
} sc_thin;

typedef struct sc_thins {
    void (*dots)(const sc_thin *given);          /* the matrix is [count][stride] */
    void (*weighted_rows)(const sc_thin *given); /* [depth][stride], and the result is dense */
} sc_thins;

/* ---- quantized.c and quantized_dots.c. A patch's row_stride is in bytes ---- */

typedef struct sc_unpackings {
    /* From value `first` of each row on. That and the columns are multiples of SC_SMALL_BLOCK. */
    void (*unpack)(float *to, const uint8_t *rows, sc_quantized_type type, int64_t first,
                   const sc_patch *patch);
} sc_unpackings;

/* A piece of a vector, with a scale for each SC_SMALL_BLOCK values. */
typedef struct sc_rounded {
    int8_t codes[SC_LARGE_BLOCK];
    /* For each 4 values: what the matrix's zero takes from their products, their scale, and their
     * sum. Then the last two for each 16. */
    int32_t corrections[SC_LARGE_BLOCK / 4];
    float lane_scales[SC_LARGE_BLOCK / 4], lane_sums[SC_LARGE_BLOCK / 4];
    float scales[SC_LARGE_BLOCK / 16], sums[SC_LARGE_BLOCK / 16];
} sc_rounded;

typedef struct sc_quantized_dots {
    /* For a matrix of that type. */
    void (*round)(sc_rounded *to, const float *x, int64_t count, sc_quantized_type type);
    /* Of each whole row with x. */
    void (*dots)(float *result, const uint8_t *rows, sc_quantized_type type, const sc_rounded *x,
                 const sc_patch *patch);
} sc_quantized_dots;

/* ---- softmax.c ---- */

/* On `count` values, a multiple of SC_PANEL. */
typedef struct sc_softmaxes {
    /* row = softmax(scale * row + mask), or zeros if the mask hides all of it */
    void (*softmax)(float *row, const float *mask, float scale, int64_t count);
    /* From the gradient of those weights to that of the row before. */
    void (*gradient)(float *row, const float *weights, float scale, int64_t count);
} sc_softmaxes;

/* ---- winograd.c and winograd_large.c ---- */

/* What a transform makes of its f32 results. All but the first are rounded to bf16. */
typedef enum sc_square_form {
    SC_SQUARES_IN_F32,
    SC_SQUARES_ROUNDED,
    SC_PAIRS_OF_CHANNELS,
    SC_PAIRS_OF_SQUARES
} sc_square_form;

/* Transformed squares: planes[][count][channels], with these pitches, in words. A square of side s
 * has (s + 2)^2 planes. */
typedef struct sc_squares {
    float *planes;
    int64_t count, channels, pitch, plane_pitch;
    sc_square_form form;
} sc_squares;

enum { SC_SQUARES_TOGETHER = 14 };

/* Counts of channels are multiples of SC_PANEL. */
typedef struct sc_square_transforms {
    /* to: [planes][count], from 9 taps that are `tap_pitch` apart */
    void (*weights)(float *to, const float *taps, int64_t tap_pitch, int64_t count);
    /* from the pixels at each corner; `line` and `pixel` are strides */
    void (*inputs)(const sc_squares *given, const float *image, const int64_t *corners,
                   int64_t line, int64_t pixel);
    /* to each square's pixels, which are listed by rows */
    void (*results)(const sc_squares *given, float *image, const int64_t *pixels);
    /* The gradients of the last and of the first. taps: [count][9][pitch] */
    void (*results_gradient)(const sc_squares *given, const float *image, const int64_t *pixels);
    void (*weights_gradient)(const sc_squares *given, float *taps);
} sc_square_transforms;

typedef struct sc_winograds {
    const sc_square_transforms *small, *large; /* for sides of 2 and 4 */
    /* What the tile gives for each plane, where a square has at most SC_PANEL words, and so a
     * panel's weights fit the registers. It takes up to SC_SQUARES_TOGETHER, and may write
     * them all. With one panel, the products may be where the inputs are. Or NULL. */
    void (*short_products)(const sc_squares *products, const sc_squares *inputs, int64_t planes,
                           const float *weights, int64_t panel_pitch, sc_ahead *ahead);
} sc_winograds;

/* ---- windows.c ---- */

/* `count` windows in lines of [pixels][channels] floats. Offsets are in floats. */
typedef struct sc_window_line {
    int64_t count, step;
    int64_t channels; /* a multiple of SC_PANEL */
    int64_t tap_count;
    const int64_t *taps;
} sc_window_line;

typedef struct sc_windows {
    /* y: [count][channels], like dy. The gradient adds to dx, which is laid out as x is. */
    void (*maximum)(const sc_window_line *line, const float *x, float *y);
    void (*maximum_gradient)(const sc_window_line *line, const float *x, const float *dy,
                             float *dx);
} sc_windows;

/* ---- cells.c ---- */

typedef struct sc_lstm_step {
    int64_t width;
    int64_t places[4]; /* where the input, forget, candidate and output gates start in a row */
} sc_lstm_step;

/* For one sample. Rows of gates have 4 * width values, and the others `width`. */
typedef struct sc_cells {
    /* Sets the gates, which may be where the products are, then h and the memory. */
    void (*forward)(const sc_lstm_step *step, const float *products, const float *shares,
                    float *gates, float *h, float *memory);
    /* Sets dshares, and takes dmemory back to the old memory. */
    void (*gradient)(const sc_lstm_step *step, const float *gates, const float *old_memory,
                     const float *dh, float *dmemory, float *dshares);
} sc_cells;

/* ---- chain.c ---- */

/* x is the value in registers; p and q are in memory. */
typedef enum sc_link_code {
    SC_LINK_LOAD,          /* p */
    SC_LINK_ADD,           /* x + p */
    SC_LINK_SUB,           /* x - p */
    SC_LINK_SUB_FROM,      /* p - x */
    SC_LINK_MUL,           /* x * p */
    SC_LINK_DIV,           /* x / p */
    SC_LINK_DIV_INTO,      /* p / x */
    SC_LINK_NEG,           /* -x */
    SC_LINK_SQRT,          /* of x */
    SC_LINK_MAXIMUM,       /* of x and p */
    SC_LINK_SHRINK,        /* |x| < p ? 0 : x */
    SC_LINK_TIMES_PLUS,    /* x * p + q */
    SC_LINK_TIMES_MINUS,   /* x * p - q */
    SC_LINK_TIMES_FROM,    /* q - x * p */
    SC_LINK_PLUS_PRODUCT,  /* x + p * q */
    SC_LINK_MINUS_PRODUCT, /* x - p * q */
    SC_LINK_IF_LESS,       /* p < q ? x : 0 */
    SC_LINK_IF_ABOVE,      /* p < x ? q : 0 */
    SC_LINK_ROUND,         /* x to bf16 */
    SC_LINK_WIDEN,         /* p, which is bf16 */
    /* These leave x as it is. */
    SC_LINK_NARROW,      /* p = x, where p is bf16 and x is rounded */
    SC_LINK_STORE,       /* p = x */
    SC_LINK_SUM,         /* p += x */
    SC_LINK_SUM_SQUARE,  /* p += x * x */
    SC_LINK_SUM_PRODUCT, /* p += x * q */
    SC_LINK_PREFETCH,    /* what follows p */
    SC_LINK_PREFETCH_BF16,
    SC_LINK_END
} sc_link_code;

typedef struct sc_link {
    sc_link_code code;
    int16_t p, q; /* places in `values` */

} sc_link;

enum { SC_MOST_LINKS = 256, SC_WAYS = 4, SC_MOST_LINKS_IN_A_WAY = 16, SC_LARGEST_CHUNK = 128 };

typedef struct sc_chains {
    /* Works on as many of the `count` elements as make whole vectors, and says how many that is. */
    int64_t (*run)(const sc_link *links, int64_t link_count, const void *const *values,
                   int64_t count);
    /* The same on SC_WAYS strips by turns, of which each next has value i `leaps[i]` bytes on.
     * `count` is a multiple of SC_LARGEST_CHUNK. A core reads memory faster from several places. */
    void (*run_ways)(const sc_link *links, int64_t link_count, const void *const *values,
                     const int64_t *leaps, int64_t count);
} sc_chains;

/* ---- random.c ---- */

typedef struct sc_random_key {
    uint64_t seed;
    uint32_t step, stream;
} sc_random_key;

typedef struct sc_drop {
    uint16_t threshold; /* of the random bits */
    float factor;       /* finite */
} sc_drop;

/* Element i has the random number at offset first + i. */
typedef struct sc_randoms {
    void (*draw)(float *out, const sc_random_key *key, uint64_t first, int64_t count);
    /* out = bits >= threshold ? x * factor : 0, on f32, or on f16 or bf16 as they are stored */
    void (*drop[SC_STORED_COUNT])(void *out, const void *x, sc_drop rule, const sc_random_key *key,
                                  uint64_t first, int64_t count);
} sc_randoms;

/* ---- table.c ---- */

typedef struct sc_isa {
    const sc_maps *maps;
    const sc_moves *moves;
    const sc_tiles *tiles;
    const sc_thins *thins;
    const sc_softmaxes *softmaxes;
    const sc_winograds *winograds;
    const sc_windows *windows;
    const sc_cells *cells;
    const sc_chains *chains;
    const sc_randoms *randoms;
    const sc_unpackings *unpackings;
    const sc_quantized_dots *quantized_dots;
    const sc_pairs *pairs; /* NULL unless the path multiplies bf16 in pairs */
} sc_isa;

extern const sc_isa sc_isa_scalar, sc_isa_avx2, sc_isa_avx512, sc_isa_neon;
extern const sc_pairs sc_pairs_avx512;

#endif
