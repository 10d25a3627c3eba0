/* table_values.c: a cell as a number or a date, once its column has a reading. */
#include "data/table.h"

#include <math.h>
#include <string.h>

scull_status sc_bad_cell(const sc_table *table, const sc_table_row *row, int64_t index,
                         const char *fault) {
    return sc_fail(row->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": '%s' in the column '%s' is %s; correct it or leave it "
                   "empty%s",
                   table->request->path, sc_line_of(row),
                   sc_printable_of(sc_cell_text(table, row, index)).chars,
                   sc_printable_of(table->columns[index].name).chars, fault,
                   table->schema->is_fitted ? ""
                                            : ", or name the column in --categorical or --drop");
}

bool sc_table_parse(const sc_table_column *column, const char *text, double *value) {
    if (column->column->kind == SC_DATE) return sc_cell_date(text, column->reading, value);
    return sc_cell_number(text, column->column->unit, column->reading, value);
}

/* A short year that is taken for 2050 to 2068 is as likely a year of birth. */
static bool lacks_century(const char *text, double days) {
    enum { TO_2050 = 29220, TO_2069 = 36160 };
    return days >= TO_2050 && days < TO_2069 && !strstr(text, "205") && !strstr(text, "206") &&
           !strstr(text, "２０");
}

scull_status sc_value_of_text(const sc_table *table, const sc_table_row *row, int64_t column,
                              double *value) {
    const sc_table_column *read = &table->columns[column];
    const char *text = sc_cell_text(table, row, column);
    bool is_date = read->column->kind == SC_DATE;
    bool is_target = table->request->with_target && column == table->count - 1;
    if (sc_table_parse(read, text, value))
        return is_date && !sc_has_first_rules(table) && lacks_century(text, *value)
                   ? sc_bad_cell(table, row, column,
                                 "of either century, and needs a year of four digits")
                   : SCULL_OK;
    *value = NAN;
    if (sc_cell_is_empty_or_none(text) && table->request->table.is_raw && !is_target)
        return sc_fail(row->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": the column '%s' has no value, but an imported model "
                       "takes the numbers as they are; fill it in, or drop the row",
                       table->request->path, sc_line_of(row), sc_printable_of(read->name).chars);
    if (sc_cell_is_empty_or_none(text) && !is_target) return SCULL_OK;
    return sc_bad_cell(table, row, column,
                       is_date ? "not a date like the others" : "not a number like the others");
}
