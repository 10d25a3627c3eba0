/* table_spool.h: a table's cells between its passes, in a form that spares them most of their work.
 *
 * A column keeps the first distinct texts that it meets, and a pass judges each of those once. A
 * plain number, such as -12.50, is kept as its digits. Any other text lies in the spool itself. */
#ifndef SC_TABLE_SPOOL_H
#define SC_TABLE_SPOOL_H

#include "base/file.h"
#include "base/region.h"
#include "formats/csv_reader.h"

/* Of a plain number: 1, its sign, 5 bits for the count of its decimals, and all its digits. Of a
 * distinct text: 2, and from bit 2 its index. Else 0, and from bit 2 where its text is. */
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
    int64_t place; /* in the file's rows */
    sc_distinct *distinct;
    int64_t count, capacity;
    sc_slot *slots, sought;
    sc_cell cell; /* of the row in the making */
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

/* Start as {0}. */
typedef struct sc_spool {
    sc_region region;
    sc_spooled_column *columns;
    int64_t count, distinct_count;
    sc_writer writer;
    char *row; /* in the making */
    int64_t row_capacity;
    sc_blob bytes; /* once it is finished */
} sc_spool;

/* Then set each column's place. `in_memory`: the bytes from which it goes to a file. */
scull_status sc_spool_open(sc_spool *spool, const scull_host *host, int64_t columns,
                           int64_t in_memory);
scull_status sc_spool_add(sc_spool *spool, const sc_csv_row *row, sc_row_head head);
scull_status sc_spool_finish(sc_spool *spool);
void sc_spool_free(sc_spool *spool);

/* Reads the row at *offset, and moves that to the next. cells: [count], of which those from `first`
 * on are set. False after the last. */
bool sc_spool_next(const sc_spool *spool, int64_t *offset, sc_row_head *head, sc_cell *cells,
                   int64_t first);
/* As the file has it, with the byte before it as in sc_distinct. It lasts until the next call for
 * that column. */
const char *sc_spool_text(const sc_spool *spool, int64_t column, sc_cell cell);

#endif
