/* table.h: a CSV or TSV file, or a workbook's sheet, as a dataset.
 *
 *   table_read.c      finds the header, and the columns that are needed
 *   table_rows.c      checks the rows in one pass over the file, and table_spool.c keeps them
 *   table_survey.c    leaves out rows with no target, and notes what each column looks like
 *   table_kinds.c     decides what the columns are, with table_ids.c for row numbers
 *   table_target.c    decides whether a target of whole numbers is classes
 *   table_codes.c     finds codes that are equal only as numbers
 *   table_readings.c  decides how their numbers and dates are written
 *   table_fit.c       learns the classes, the categories and the statistics
 *   table_keys.c      reads the column that a holdout goes by, or that names the predictions
 *   table_encode.c    turns the cells into arrays, with table_values.c for numbers and dates
 *   table.c           takes those steps in order
 *
 * Spools and arrays go to temporary files when they are large, so memory holds little but the
 * categories and the spool's distinct texts. */
#ifndef SC_TABLE_H
#define SC_TABLE_H

#include "base/number.h"
#include "data/cells.h"
#include "data/reader.h"
#include "data/table_spool.h"
#include "formats/quote.h"

enum { SC_TABLE_SPOOL = 8 << 20 }; /* bytes of the cells, or of an array, that stay in memory */

/* A cell, for a message. */
typedef struct sc_cell_example {
    int64_t line; /* 0 if there is none */
    sc_printable text;
} sc_cell_example;

/* Cells or rows of one kind, for a message. */
typedef struct sc_tally {
    int64_t count;
    sc_cell_example first;
} sc_tally;

static inline void sc_tally_add_many(sc_tally *tally, int64_t count, int64_t line,
                                     const char *text) {
    if (!tally->count) tally->first = (sc_cell_example){line, sc_printable_of(text)};
    tally->count += count;
}

static inline void sc_tally_add(sc_tally *tally, int64_t line, const char *text) {
    sc_tally_add_many(tally, 1, line, text);
}

/* How well a column's cells read as numbers. */
typedef struct sc_number_evidence {
    int64_t valid[SC_DECIMAL_MARKS];               /* in each reading */
    int64_t readable;                              /* in either */
    sc_tally ambiguous;                            /* such as 1.234 */
    bool shows_groups;                             /* as 1.234,5 and 1,234,567 do */
    sc_symbol symbol;                              /* the first that is met */
    sc_tally with_symbol, with_other_symbol, bare; /* a bare 0 is the same in any unit */
    double largest;                                /* of those with the symbol, without its sign */
    int64_t measures; /* cells that are not readable only because of their unit */
} sc_number_evidence;

/* The same for dates. */
typedef struct sc_date_evidence {
    int64_t valid[SC_DATE_ORDERS];
    int64_t readable;
    sc_tally ambiguous; /* such as 03/04/2026 */
    bool has_dots;
    /* Such as 24/01/31, with the year at either end; and what those two ends range over. */
    sc_tally reversible;
    int least[2], most[2];
    int64_t at_month_ends;                /* of them, if the year is first */
    sc_tally versions;                    /* such as 1.2.10 and 10.11.12 */
    bool has_terse_version, has_late_day; /* one has a field of one digit; one begins above 12 */
    int64_t terse;                        /* such as 12-3-4, a date only with the year first */
} sc_date_evidence;

/* How a column's unsigned numbers are written. */
typedef struct sc_padding_evidence {
    int64_t whole, whole_with_point; /* such as 3 and 3.0; and the second alone */
    int64_t padded;                  /* such as 01 and 1.10 */
    bool has_hundredths;             /* such as 1.05 and 2.00 */
} sc_padding_evidence;

typedef struct sc_table_column {
    const char *name, *unit;
    char found_unit[16];
    int64_t place;  /* in the file's rows */
    int64_t filled; /* cells that are not missing */
    sc_number_evidence numbers;
    sc_date_evidence dates;
    sc_padding_evidence padding;
    bool has_point;        /* in a number that a workbook stores as one */
    bool keeps_zeros;      /* 250 and 250.0 are two of its categories */
    int64_t quoted, codes; /* of the filled cells; a code is two capitals, as EU */
    sc_tally first_word;   /* the first that is no number or date, and how often it comes */
    bool quotes_missing;   /* it has such a cell as "NA" */
    int forced_kind;       /* by an option, or -1 */
    sc_column *column;     /* what it is in the schema; NULL if it is left out */
    int reading;
    sc_names spellings;        /* while categories are learnt */
    sc_tally unknown, respelt; /* cells such as training did not meet, or met in another case */
} sc_table_column;

typedef struct sc_table {
    const scull_host *host;
    const sc_data_request *request;
    sc_schema *schema;
    sc_region region;
    bool is_workbook;
    char separator;             /* a tab for a workbook */
    int64_t header_line, width; /* up to the header's last cell that has a name */
    sc_table_column *columns;   /* in the schema's order; with a target, it is last */
    sc_table_column *key;       /* of table_keys.c, after the inputs; or NULL */
    sc_column time;             /* what that is, if it is a time. No schema has it */
    int64_t count, rows;
    int64_t
        known_count; /* how many of the columns the schema has already. It may lack the target */
    sc_spool spool;
    uint8_t *unlabelled; /* a bit for each row of the spool; or NULL */
    sc_tally short_rows;
} sc_table;

static inline bool sc_has_first_rules(const sc_table *table) {
    return table->schema->columns.rules == SC_FIRST_TABLE_RULES;
}

scull_status sc_table_read(sc_table *table);

/* ---- Rows ---- */

/* Start as {.table = table}, once its spool is open. */
typedef struct sc_row_spooler {
    sc_table *table;
    sc_tally empty, blank, headers, totals;
    bool ends_in_total;
    sc_tally swallowed; /* quoted cells that look like whole rows */
    bool knows_quotes;  /* the file uses them elsewhere as only a writer of CSV does */
} sc_row_spooler;
/* For each row below the header, and then once. */
scull_status sc_spool_row(sc_row_spooler *spooler, const sc_csv_row *row);
scull_status sc_finish_rows(sc_row_spooler *spooler);
void sc_notice_rows(const sc_table *table, sc_tally rows, const char *what);

/* A place among the rows. It starts before the first. */
typedef struct sc_table_row {
    const scull_host *host; /* for a failure's message: this may be another thread */
    const sc_block *block, *end;
    int64_t index, number;  /* in the block, and in the spool */
    const uint8_t *skipped; /* a bit for each row that is passed over; or NULL */
} sc_table_row;

/* Of the rows with a target, if there is one. */
sc_table_row sc_table_rows(const sc_table *table);
/* False after the last. */
static inline bool sc_table_next(sc_table_row *row) {
    do {
        if (++row->index == row->block->rows) {
            if (sc_next_block(row->block) == row->end) return false;
            row->block = sc_next_block(row->block), row->index = 0;
        }
        row->number++;
    } while (row->skipped && row->skipped[row->number / 8] >> row->number % 8 & 1);
    return true;
}

static inline sc_cell sc_cell_in(const sc_table_row *row, int64_t column) {
    return sc_block_cell(row->block, row->index, column);
}
static inline int64_t sc_line_of(const sc_table_row *row) {
    return row->block->first_line + (int64_t)sc_cell_in(row, SC_LINES);
}
/* It lasts until the next call for that column. */
static inline const char *sc_cell_text(const sc_table *table, const sc_table_row *row,
                                       int64_t column) {
    return sc_spool_text(&table->spool, row->block, column, sc_cell_in(row, column));
}
/* Of such a text. */
static inline bool sc_is_quoted(const char *text) { return text[-1]; }
/* NULL unless the cell is one of its column's distinct texts. */
static inline sc_distinct *sc_distinct_in(const sc_table *table, const sc_table_row *row,
                                          int64_t column) {
    return sc_distinct_of(&table->spool.columns[column], sc_cell_in(row, column));
}

/* For a pass over a column, most of whose distinct texts are out of the cache. */
static inline void sc_fetch_ahead(const sc_table *table, const sc_table_row *row, int64_t column) {
    enum { AHEAD = 16, MOST_CACHED = 1 << 10 };
    const sc_spooled_column *c = &table->spool.columns[column];
    if (c->count > MOST_CACHED && row->index + AHEAD < row->block->rows)
        __builtin_prefetch(
            sc_distinct_of(c, sc_block_cell(row->block, row->index + AHEAD, column)));
}

/* Goes through *row's rows for one column. Other threads have other columns meanwhile. */
typedef scull_status sc_column_task(void *user, sc_table_row *row, int64_t column);
enum { SC_STRETCH_BLOCKS = 8 };
/* Takes the next few blocks off `rest`. False at its end. */
bool sc_next_stretch(sc_table_row *rest, sc_table_row *stretch);
/* For the columns from `first` to before `end`. The error is that of the first row that has one. */
scull_status sc_for_columns(sc_table *table, sc_table_row stretch, int64_t first, int64_t end,
                            sc_column_task *task, void *user);

/* Refuses a short row that is a note, or lacks other cells than its last. The columns must have
 * their readings, and the target its classes. */
scull_status sc_check_short_rows(const sc_table *table);

/* ---- Columns ---- */

scull_status sc_table_survey(sc_table *table);
/* Whether a cell of a column of words is missing. It is not where it is one of the `known` values,
 * such as NA, and is written as one. With NULL for those, how the file writes it decides alone. */
scull_status sc_table_is_missing(const sc_table *table, const char *text, int64_t column,
                                 sc_names *known, bool *is_missing);

sc_column_kind sc_apparent_kind(const sc_table *table, const sc_table_column *column);
/* For a column of categories of which `rare` cells do not recur: refuses one that is really numbers
 * or dates, but for its units or a word such as "unknown". */
scull_status sc_check_categories(const sc_table *table, const sc_table_column *column,
                                 int64_t rare);
scull_status sc_table_choose_kinds(sc_table *table);
/* A name's first and last words, in lower case. With one word, `first` is "". */
typedef struct sc_name_ends {
    char first[16], last[16];
} sc_name_ends;
sc_name_ends sc_ends_of_name(const char *name);
bool sc_has_numbered_classes(const sc_table *table);
/* Whether a column of numbers only tells the rows apart. */
scull_status sc_is_row_number(const sc_table *table, int64_t column, bool has_classes,
                              bool *verdict);
scull_status sc_table_choose_readings(sc_table *table);

void sc_observe_padding(sc_padding_evidence *evidence, const char *text, int64_t cells);
void sc_observe_plain_padding(sc_padding_evidence *evidence, sc_plain_number number);
/* Where two frequent values are equal only as numbers, refuses a column that would be numeric, and
 * keeps them apart in one of categories. */
scull_status sc_check_codes(sc_table *table, int64_t index, sc_column_kind kind);
const char *sc_label_to_learn(const sc_table_column *column, const char *text,
                              sc_label_buffer *buffer);
/* Looks for *text as it is written, and then as its sc_cell_label, which it becomes. */
scull_status sc_find_label(sc_names *known, const char **text, sc_label_buffer *buffer,
                           int64_t *index);

/* Whether the text is a number or a date in the column's reading. */
bool sc_table_parse(const sc_table_column *column, const char *text, double *value);
/* "...is `fault`". */
scull_status sc_bad_cell(const sc_table *table, const sc_table_row *row, int64_t index,
                         const char *fault);
/* That value; NaN for a missing one. */
scull_status sc_value_of_text(const sc_table *table, const sc_table_row *row, int64_t column,
                              double *value);
/* The same, but mostly without the text. */
static inline scull_status sc_table_value(const sc_table *table, const sc_table_row *row,
                                          int64_t column, double *value) {
    const sc_table_column *read = &table->columns[column];
    sc_cell cell = sc_cell_in(row, column);
    sc_distinct *distinct = sc_distinct_of(&table->spool.columns[column], cell);
    sc_plain_number plain = sc_plain_of(cell);
    if (distinct) {
        if (!distinct->has_value) {
            SC_TRY(sc_value_of_text(table, row, column, &distinct->value));
            distinct->has_value = true;
        }
        *value = distinct->value;
    } else if (sc_is_plain(cell) && read->column->kind == SC_NUMBER &&
               (read->reading == SC_DECIMAL_POINT || !plain.decimals)) {
        *value = sc_decimal_value(plain.digits, plain.decimals) * (1 - 2 * plain.is_negative);
    } else {
        return sc_value_of_text(table, row, column, value);
    }
    return SCULL_OK;
}

/* How many classes there are whatever the labels, or 0. */
int64_t sc_fixed_classes(const sc_table *table);
/* The loss, and the classes. They come from every row, since the holdout goes by them. */
scull_status sc_table_fit_target(sc_table *table);
/* The columns' statistics and categories, from the training rows. */
scull_status sc_table_fit(sc_table *table, const sc_holdout *holdout);

/* Each does nothing without a key of its kind. *keys: as in sc_reading. */
scull_status sc_table_holdout_keys(sc_table *table, const double **keys);
scull_status sc_table_name_rows(const sc_table *table, sc_dataset *data);

/* *labels: [rows], of i32. */
scull_status sc_table_encode_labels(sc_table *table, sc_dataset *data, sc_array *labels);
/* Makes the features. `labels` has no data unless there are classes. */
scull_status sc_table_encode(sc_table *table, sc_dataset *data, sc_array labels);

#endif
