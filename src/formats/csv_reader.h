/* csv_reader.h: the rows of a CSV or TSV file, gzipped or not, as UTF-8. It streams, so the file
 * may be of any size. */
#ifndef SC_CSV_READER_H
#define SC_CSV_READER_H

#include "base/host.h"

enum { SC_CSV_SLACK = 8 }; /* bytes that may be read from the start of any cell */

typedef struct sc_csv_row {
    int64_t line;             /* on which it starts, from 1 */
    int64_t count, filled;    /* of cells, and of those that are not empty */
    const char *const *cells; /* without the spaces around them; in order, in one buffer */
    const int64_t *lengths;   /* [count] */
    const bool *is_quoted;    /* [count] */
    bool lacks_line_end;      /* the file ends in it */
    const bool *is_number;    /* [count], in a workbook; else NULL */
} sc_csv_row;

typedef struct sc_csv_source {
    const char *path;
    const char *encoding; /* as iconv names it; NULL for UTF-8 */
    char separator;
    int64_t last_line; /* no later row is read; 0 for no limit */
    /* A quote that begins a cell always opens it, even in "Big" Jim, and it runs on to another. */
    bool has_greedy_quotes;
    bool keeps_spaces;                  /* cells are then just as they are written */
    const struct sc_workbook *workbook; /* to read in the file's place, as xlsx.h says; or NULL */
} sc_csv_source;

/* Copies a cell's bytes as the source wants them, with a zero at the end. Gives the length. */
int64_t sc_csv_copy_cell(const sc_csv_source *source, char *to, const char *from, size_t size);

typedef scull_status sc_csv_taker(void *user, const sc_csv_row *row);

/* Calls `take` for each row, until it fails. A blank line is a row of no cells. */
scull_status sc_csv_read(const scull_host *host, sc_csv_source source, sc_csv_taker *take,
                         void *user);

#endif
