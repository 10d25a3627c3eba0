/* cells.h: what the text in a table's cell means. A number or a date may have several readings, and
 * the table chooses between them for each column. */
#ifndef SC_CELLS_H
#define SC_CELLS_H

#include <stdbool.h>
#include <stdint.h>

/* The readings, in the order in which --decimal and --date-order name them. */
#define SC_DECIMAL_NAMES "point|comma"
#define SC_DATE_ORDER_NAMES "dmy|mdy|ymd"
enum { SC_UNDECIDED = -1 };
enum { SC_DECIMAL_POINT, SC_DECIMAL_COMMA, SC_DECIMAL_MARKS };
enum {
    SC_DAY_FIRST,
    SC_MONTH_FIRST, /* but for dates with dots, which nearly everywhere have the day first */
    SC_YEAR_FIRST,  /* even where it has two digits */
    SC_MONTH_FIRST_WITH_DOTS,
    SC_DATE_ORDERS
};

/* Such as "", "NA" and "null". */
bool sc_cell_is_missing(const char *text);
/* Those, and such as "-" and "none", which may also name a class. */
bool sc_cell_is_empty_or_none(const char *text);
/* Those of the first that may also be meant as they are, as NA for North America. */
bool sc_cell_is_missing_or_word(const char *text);

/* Such as "Total" and "Sum:". */
bool sc_cell_is_total(const char *text);

/* Such as 1.5e3, "1,234.5", (12), 12-, $5 and 5%. `unit`, unless empty, may follow it. */
bool sc_cell_number(const char *text, const char *unit, int reading, double *value);
/* If not, its two readings as a number are the same. */
bool sc_cell_may_have_marks(const char *text);
/* The end of a text such as "12 kg", or "". */
const char *sc_cell_unit(const char *text);
/* What a number has beside its digits: `unit`, a currency's sign, "%" or "". */
typedef struct sc_symbol {
    char chars[16];
} sc_symbol;
sc_symbol sc_cell_symbol(const char *text, const char *unit);
/* Such as % and k: without it, the same digits would be another value. */
bool sc_symbol_is_factor(const char *symbol);
/* Such as "2 lb", "1.5M" and "EUR 5", whatever the unit. */
bool sc_cell_is_measure(const char *text);

/* Such as 2024-01-31T09:30Z, 31/1/24, "Jan 31, 2024 9:30 PM" and 31-Jan-2024, as days since 1970.
 * The time is taken as it is written, whatever its zone. */
bool sc_cell_date(const char *text, int reading, double *days);
/* The same, quickly, for 2024-01-31 and 2024-01-31 09:30:00, which every order reads alike. */
bool sc_cell_iso_date(const char *text, double *days);

/* Numbers with one kind of mark between them and nothing else, as in 24/01/31 or 192.168.0.1.
 * A time may follow. With anything else, or more than four, `count` is 0. */
typedef struct sc_cell_fields {
    int count;
    char mark;
    int value[4], digits[4];
    bool is_padded; /* one has a leading zero */
    bool has_time;
} sc_cell_fields;
sc_cell_fields sc_cell_fields_of(const char *text);

/* The parts of a date that recur: the month, the day of the week and the hour, each from 0. */
enum { SC_DATE_PARTS = 3 };
extern const int sc_date_part_values[SC_DATE_PARTS]; /* how many each can have */
void sc_date_parts(double days, int parts[SC_DATE_PARTS]);

/* A label, in which 3.0 and 3.0e+00 are 3. The result is `text`, or in `room`. */
typedef struct sc_label_buffer {
    char chars[32];
} sc_label_buffer;
const char *sc_cell_label(const char *text, sc_label_buffer *buffer);

#endif
