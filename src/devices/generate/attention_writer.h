/* attention_writer.h: what attention's kernels ask of the code that multiplies their tiles.
 *
 * A group owns SC_TILE positions from `own`, and walks over the others, `span` at a time from
 * `other`. A thread holds the scores [rows][columns], for the own positions ROW(i) and the others
 * COLUMN(j). Of a result it holds [rows][held], for the elements AT(j) of the same rows. */
#ifndef SC_ATTENTION_WRITER_H
#define SC_ATTENTION_WRITER_H

#include "devices/generate/attention.h"
#include "devices/generate/source.h"

enum { SC_TILE = 64 };

/* One of the kernel's tensors. NAME_at(position, i) is an element of the group's sample and head.
 */
typedef struct sc_tiled {
    const char *name;
    scull_dtype dtype;
    int32_t spot;
    bool has_whole_chunks; /* its rows are contiguous, and multiples of 16 bytes apart and long */
} sc_tiled;

typedef struct sc_attention_writer {
    sc_source source;
    const sc_attention *a;
    const struct sc_tile_products *products;
    bool is_gradient, owns_keys;
    int width; /* of a head */
    /* The scores are the products of pair 0, and the slopes of pair 1. A forward pass has no
     * mine[1], and its theirs[1] holds the values. */
    sc_tiled mine[2], theirs[2];

    /* `begin` sets these. */
    int rows, columns, held, span;
    int row_threads; /* neighbours that share their rows */
} sc_attention_writer;

typedef struct sc_tile_products {
    /* Sets the group's size, and declares `row`, `column` and the three macros. */
    void (*begin)(sc_attention_writer *w);
    /* Optional. At the start of each tile of the others, between two barriers. */
    void (*stage)(sc_attention_writer *w);
    /* Declares `result`, the dot products of the rows of that pair. */
    void (*dots)(sc_attention_writer *w, const char *result, int pair);
    /* Adds to each row of `result` the rows of theirs[pair], times `factors`, which are as scores.
     */
    void (*weigh)(sc_attention_writer *w, const char *result, const char *factors, int pair);
    const char *exp;
} sc_tile_products;

/* attention_fma.c, in f32, and attention_mma.c, on tensor cores. */
extern const sc_tile_products sc_fma_products, sc_mma_products;
enum { SC_WIDEST_MMA_HEAD = 128 };

#endif
