/* csv_writer.h: cells of a CSV file. Text stays text in a spreadsheet or on a terminal. */
#ifndef SC_CSV_WRITER_H
#define SC_CSV_WRITER_H

#include "base/file.h"

/* Start as {.out = writer}. */
typedef struct sc_csv_writer {
    sc_writer *out;
    bool is_in_row;
} sc_csv_writer;

/* One cell: `prefix`, then `text`. */
void sc_csv_put(sc_csv_writer *csv, const char *prefix, const char *text);
/* One cell, as it is: a number that Scull has spelt, which may be "-inf". */
void sc_csv_put_number(sc_csv_writer *csv, const char *number);
/* With the digits that give the same f64 back, or the same f32. */
void sc_csv_put_real(sc_csv_writer *csv, double value, scull_dtype dtype);
void sc_csv_end_row(sc_csv_writer *csv);

#endif
