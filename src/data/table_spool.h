/* table_spool.h: a table's cells between its passes, in a form that spares them most of their work.
 *
 * A column keeps the first distinct texts that it meets, and a pass judges each of those once. A
 * plain number, such as -12.50, is kept as its digits. Any other text lies in the spool itself.
 * Rows are kept in blocks, and within a block by columns, so that threads can each take a column.
 */
#ifndef SC_TABLE_SPOOL_H
#define SC_TABLE_SPOOL_H

#include "base/file.h"
#include "base/region.h"
#include "data/crew.h"
#include "formats/csv_reader.h"

#include <string.h>

/* Of a plain number: 1, its sign, 5 bits for the count of its decimals, and all its digits. Of a
 * distinct text: 2, and from bit 2 its index. Else 0, and from bit 2 where in its block the text
 * is. */
typedef uint64_t sc_cell;

typedef struct sc_plain_number {
    uint64_t digits;
    int decimals;
    bool is_negative;
} sc_plain_number;

static inline bool sc_is_plain(sc_cell cell) { return cell & 1; }
static inline sc_plain_number sc_plain_of(sc_cell cell) {
    return (sc_plain_number){cell >> 7, (int)(cell >> 2 & 31), cell >> 1 & 1};
}

/* A text, and what the passes have found out about it. */
typedef struct sc_distinct {
    const char *text; /* the byte before it says whether it was quoted */
    int64_t uses;     /* in the current pass, which leaves it 0 */
    double value;
    int32_t category; /* or -1 */
    bool has_value, has_category, is_respelt;
} sc_distinct;

typedef struct sc_slot {
    uint64_t key;   /* up to 8 bytes themselves, else their hash */
    uint32_t form;  /* twice the length, and 1 for quotes */
    uint32_t place; /* the index plus one */
} sc_slot;

typedef struct sc_spooled_column {
    sc_distinct *distinct;
    int64_t count, capacity;
    sc_slot *slots;
    int64_t slot_count;
    int64_t debt;       /* how far looking up has failed to pay, since it had no more room */
    bool has_fractions; /* such as 1.5 */
    char text[32];      /* of its last plain number that was asked for */
} sc_spooled_column;

static inline sc_distinct *sc_distinct_of(const sc_spooled_column *column, sc_cell cell) {
    return (cell & 3) == 2 ? &column->distinct[cell >> 2] : NULL;
}

typedef struct sc_row_head {
    int64_t line, width; /* the cells that it has in the file; the rest are empty */
} sc_row_head;

/* The cells of one column, each cut to as many bytes as the largest needs. */
typedef struct sc_strip {
    uint32_t offset, bytes;
} sc_strip;

/* The texts and the strips follow it. */
typedef struct sc_block {
    int64_t size, rows, first_line;
    sc_strip strips[]; /* the rows' lines and widths, and then the columns */
} sc_block;
enum { SC_LINES = -2, SC_WIDTHS = -1, SC_HEAD_STRIPS = 2 };

static inline sc_cell sc_block_cell(const sc_block *block, int64_t row, int64_t column) {
    sc_strip strip = block->strips[SC_HEAD_STRIPS + column];
    sc_cell cell;
    memcpy(&cell, (const char *)block + strip.offset + row * strip.bytes, sizeof cell);
    return cell & UINT64_MAX >> (64 - 8 * strip.bytes);
}

static inline const sc_block *sc_next_block(const sc_block *block) {
    return (const sc_block *)((const char *)block + block->size);
}

/* A block on its way: the caller fills it, the crew looks its cells up, and then writes it. */
typedef struct sc_staged_block {
    sc_cell *cells; /* [SC_HEAD_STRIPS + columns, block_rows] */
    char *text;
    int64_t rows, first_line, text_size, text_capacity;
} sc_staged_block;

/* Start as {0}. */
typedef struct sc_spool {
    const scull_host *host;
    sc_crew crew;
    int64_t threads;
    sc_region regions[SC_LARGEST_CREW]; /* each worker's distinct texts */
    sc_spooled_column *columns;
    int64_t *places;           /* of each, in the file's rows */
    int64_t count, block_rows; /* the most in one */
    sc_staged_block filled, looked_up, written;
    bool is_full; /* of distinct texts */
    sc_writer writer;
    char *packed; /* the block that is written */
    int64_t packed_capacity;
    sc_blob bytes; /* the blocks, once it is finished */
} sc_spool;

/* Then set each column's place. `in_memory`: the bytes from which it goes to a file. The crew gets
 * its threads once there is a second block. */
scull_status sc_spool_open(sc_spool *spool, const scull_host *host, int64_t columns,
                           int64_t in_memory, int64_t threads);
scull_status sc_spool_add(sc_spool *spool, const sc_csv_row *row, sc_row_head head);
scull_status sc_spool_finish(sc_spool *spool);
void sc_spool_free(sc_spool *spool);

/* As the file has it, with the byte before it as in sc_distinct. It lasts until the next call for
 * that column. */
const char *sc_spool_text(const sc_spool *spool, const sc_block *block, int64_t column,
                          sc_cell cell);

#endif
