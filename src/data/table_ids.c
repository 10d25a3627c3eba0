/* table_ids.c: finds the columns that only number the rows. In a file that is sorted by its target,
 * one would give the answer away, both in training and on the rows that are held out. */
#include "data/table.h"

#include "base/list.h"
#include "base/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum name_kind { ANY_NAME, COUNTER_NAME, ID_NAME } name_kind;

static bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_small(char c) { return c >= 'a' && c <= 'z'; }

sc_name_ends sc_ends_of_name(const char *name) {
    sc_name_ends ends = {"", ""};
    size_t length = 0;
    for (const char *at = name; *at; at++) {
        if (!is_capital(*at) && !is_small(*at)) continue;
        if (at > name && !is_small(at[-1]) && !is_capital(at[-1])) length = 0;
        if (at > name && is_small(at[-1]) && is_capital(*at)) length = 0;
        if (!length && !*ends.first) memcpy(ends.first, ends.last, sizeof ends.last);
        if (length == sizeof ends.last - 1) continue;
        ends.last[length++] = (char)(*at | ' ');
        ends.last[length] = 0;
    }
    return ends;
}

/* As in Id, PassengerId, id_user and "Row No.". */
static name_kind kind_of_name(const char *name) {
    sc_name_ends ends = sc_ends_of_name(name);
    /* The names that pandas and R give a column that had none. */
    if (sc_index_in("X|...1|#|№", name) >= 0 || !strncmp(name, "Unnamed: 0", 10))
        return COUNTER_NAME;
    if (!strcmp(ends.first, "id") ||
        sc_index_in("id|rowid|userid|customerid|identifier", ends.last) >= 0)
        return ID_NAME;
    return sc_index_in("index|idx|row|rownum|rownames|no|nr|num|number|serial|key", ends.last) >= 0
               ? COUNTER_NAME
               : ANY_NAME;
}

typedef struct integers {
    bool are_all, rise;
    int64_t least, most;
} integers;

/* A spreadsheet may have given it a separator of thousands. */
static bool integer_in(const char *text, int64_t *value) {
    if (sc_parse_integer(sc_cell_label(text, &(sc_label_buffer){{0}}), value)) return true;
    double real;
    int mark = strchr(text, '.') ? SC_DECIMAL_COMMA : SC_DECIMAL_POINT;
    bool is_whole =
        sc_cell_number(text, "", mark, &real) && real == floor(real) && fabs(real) < 0x1p53;
    *value = is_whole ? (int64_t)real : 0;
    return is_whole && !*sc_cell_symbol(text, "").chars;
}

static integers scan(const sc_table *table, int64_t column, bool must_rise) {
    integers found = {true, true, INT64_MAX, INT64_MIN};
    sc_table_row row = sc_table_rows(table);
    for (int64_t value; sc_table_next(&row);) {
        if (sc_cell_is_empty_or_none(sc_cell_text(table, &row, column))) continue;
        if (!integer_in(sc_cell_text(table, &row, column), &value)) return (integers){0};
        found.rise &= value > found.most;
        if (must_rise && !found.rise) return (integers){0};
        found.least = sc_min(found.least, value);
        found.most = sc_max(found.most, value);
    }
    return found;
}

static int by_value(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

/* A few may recur, as where a row was entered twice, or be missing. */
static scull_status are_distinct(const sc_table *table, int64_t column, bool *verdict) {
    int64_t *values = sc_alloc(table->host, (size_t)table->rows, sizeof *values), repeats = 0;
    if (!values) return SCULL_ERR_MEMORY;
    sc_table_row row = sc_table_rows(table);
    for (int64_t i = 0; sc_table_next(&row); i++)
        integer_in(sc_cell_text(table, &row, column), &values[i]);
    qsort(values, (size_t)table->rows, sizeof *values, by_value);
    for (int64_t i = 1; i < table->rows; i++) repeats += values[i] == values[i - 1];
    sc_free(table->host, values);
    *verdict = 10 * repeats <= table->rows;
    return SCULL_OK;
}

/* Each class comes in one stretch, or nearly. */
static scull_status is_sorted_by_class(const sc_table *table, bool *verdict) {
    sc_names seen = {.region.host = table->host, .ignores_case = true};
    scull_status status = SCULL_OK;
    int64_t stretches = 0, previous = -1, index = 0;
    sc_table_row row = sc_table_rows(table);
    while (!status && sc_table_next(&row)) {
        status = sc_names_add(&seen, sc_cell_text(table, &row, table->count - 1), &index);
        stretches += index != previous;
        previous = index;
    }
    *verdict = stretches <= sc_max(seen.count, sc_min(2 * seen.count, table->rows / 10));
    sc_names_free(&seen);
    return status;
}

static bool is_sorted_by_target(const sc_table *table) {
    int64_t target = table->count - 1;
    const sc_table_column *column = &table->columns[target];
    int mark = column->numbers.valid[SC_DECIMAL_COMMA] > column->numbers.valid[SC_DECIMAL_POINT];
    bool rises = false, falls = false;
    double value, previous = NAN;
    sc_table_row row = sc_table_rows(table);
    while (sc_table_next(&row)) {
        if (!sc_cell_number(sc_cell_text(table, &row, target), column->unit ? column->unit : "",
                            mark, &value))
            return false;
        rises |= !isnan(previous) && value > previous;
        falls |= !isnan(previous) && value < previous;
        previous = value;
    }
    return rises != falls;
}

scull_status sc_is_row_number(const sc_table *table, int64_t column, bool has_classes,
                              bool *verdict) {
    enum { FEWEST_ROWS = 4, FIRST_YEAR = 1800, LAST_YEAR = 2100 };
    name_kind name = kind_of_name(table->columns[column].name);
    *verdict = false;
    if (table->rows < FEWEST_ROWS || 10 * table->columns[column].filled < 9 * table->rows)
        return SCULL_OK;
    integers found = scan(table, column, name == ANY_NAME);
    bool is_dense = (uint64_t)found.most - (uint64_t)found.least < 2 * (uint64_t)table->rows;
    if (!found.are_all || (name != ID_NAME && !is_dense)) return SCULL_OK;
    *verdict = found.rise;
    if (name != ANY_NAME) return found.rise ? SCULL_OK : are_distinct(table, column, verdict);
    /* Under another name it may be an age, a year or a day, and is left out only where it leaks.
     * A regression target may be meant to follow it, if there is next to nothing else. */
    bool is_year = found.least >= FIRST_YEAR && found.most <= LAST_YEAR;
    *verdict &= found.least == 0 || found.least == 1 || (found.least >= 100 && !is_year);
    if (*verdict && has_classes) return is_sorted_by_class(table, verdict);
    *verdict = *verdict && table->count > 3 && is_sorted_by_target(table);
    return SCULL_OK;
}
