/* table.h: a CSV or TSV file as a dataset.
 *
 * table_read.c parses the file once, into a spool of the cells that are needed, and notes what
 * each column looks like. table_fit.c decides what the columns are, and learns their statistics.
 * table.c turns the cells into arrays. Spools and arrays go to temporary files when they are large,
 * so memory holds only the categories. */
#ifndef SC_TABLE_H
#define SC_TABLE_H

#include "data/cells.h"
#include "data/dataset.h"
#include "formats/quote.h"

enum { SC_TABLE_SPOOL = 8 << 20 }; /* bytes of the cells, or of an array, that stay in memory */

/* A cell, for a message. */
typedef struct sc_sample {
    int64_t line; /* 0 if there is none */
    sc_printable text;
} sc_sample;

/* How well a column's cells read as numbers, or as dates. */
typedef struct sc_evidence {
    int64_t valid[2];    /* in each reading */
    int64_t readable;    /* in either */
    sc_sample ambiguous; /* the first that means another thing in each reading */
} sc_evidence;

typedef struct sc_table_column {
    const char *name, *unit;
    int64_t place;  /* in the file's rows */
    int64_t filled; /* cells that are not missing */
    sc_evidence numbers, dates;
    int forced_kind;   /* by an option, or -1 */
    sc_column *column; /* what it is in the schema; NULL if it is left out */
    int reading;
    int64_t unknown; /* cells with none of the categories */
    sc_sample first_unknown;
} sc_table_column;

typedef struct sc_table {
    const scull_host *host;
    const sc_data_request *request;
    sc_schema *schema;
    sc_region region;
    char separator;
    sc_table_column *columns; /* in the schema's order; with a target, it is last */
    int64_t count, rows;
    int64_t settled; /* how many of the columns the schema has already. It may lack the target */
    sc_blob cells;   /* for each row: its line as an int64_t, then `count` texts */
} sc_table;

scull_status sc_table_read(sc_table *table);

typedef struct sc_table_row {
    int64_t offset; /* of the next row in the cells; start at 0 */
    int64_t line;
    const char **cells; /* [count] */
} sc_table_row;
/* False after the last. */
bool sc_table_next(const sc_table *table, sc_table_row *row);

scull_status sc_table_choose_kinds(sc_table *table, sc_table_row row);
/* The loss, and the classes. They come from every row, since the holdout goes by them. */
scull_status sc_table_fit_target(sc_table *table, sc_table_row row);
/* The columns' statistics and categories, from the training rows. */
scull_status sc_table_fit(sc_table *table, sc_table_row row, const sc_holdout *holdout);

/* A number or a date, in the column's reading; NaN for a missing one. */
scull_status sc_table_value(const sc_table *table, const sc_table_row *row, int64_t column,
                            double *value);

#endif
