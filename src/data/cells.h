/* cells.h: what the text in a table's cell means. A number or a date may have two readings, and
 * the table chooses between them for each column. */
#ifndef SC_CELLS_H
#define SC_CELLS_H

#include <stdbool.h>
#include <stdint.h>

/* Readings 0 and 1, as the options --decimal and --date-order name them. */
#define SC_DECIMAL_NAMES "point|comma"
#define SC_DATE_ORDER_NAMES "dmy|mdy"
enum { SC_UNDECIDED = -1 };
enum { SC_DECIMAL_POINT, SC_DECIMAL_COMMA, SC_DECIMAL_MARKS };
enum { SC_DAY_FIRST, SC_MONTH_FIRST, SC_DATE_ORDERS };

/* Such as "", "NA" and "null". */
bool sc_cell_is_missing(const char *text);
/* Those, and such as "-" and "none", which may also name a class. */
bool sc_cell_is_empty_or_none(const char *text);

/* Such as 1.5e3, "1,234.5", (12), 12-, $5 and 5%. `unit`, unless empty, may follow it. */
bool sc_cell_number(const char *text, const char *unit, int reading, double *value);
/* If not, its two readings as a number are the same. */
bool sc_cell_may_have_marks(const char *text);
/* The end of a text such as "12 kg", or "". */
const char *sc_cell_unit(const char *text);

/* Such as 2024-01-31T09:30Z, 31/1/24, "Jan 31, 2024 9:30 PM" and 31-Jan-2024, as days since 1970.
 * The time is taken as it is written, whatever its zone. */
bool sc_cell_date(const char *text, int reading, double *days);

/* The parts of a date that recur: the month, the day of the week and the hour, each from 0. */
enum { SC_DATE_PARTS = 3 };
extern const int sc_date_part_values[SC_DATE_PARTS]; /* how many each can have */
void sc_date_parts(double days, int parts[SC_DATE_PARTS]);

/* A label, in which 3.0 and 3.0e+00 are 3. The result is `text`, or in `room`. */
typedef struct sc_label_room {
    char chars[32];
} sc_label_room;
const char *sc_cell_label(const char *text, sc_label_room *room);
/* The same, with "" for a missing one. */
const char *sc_cell_category(const char *text, sc_label_room *room);

#endif
