/* table_kinds.c: whether each of a table's columns is numbers, dates or categories, or of no use.
 */
#include "data/table.h"

/* A few words among numbers are mistakes to report, and do not make the column categorical. */
static bool are_most(const sc_table_column *column, int64_t cells) {
    return 5 * cells >= 4 * column->filled;
}

/* Such as 1.2.10, in a column where no date has a leading zero, a time or a whole year. */
static bool may_be_versions(const sc_table_column *column) {
    const sc_date_evidence *dates = &column->dates;
    return are_most(column, dates->readable) && dates->versions.count == dates->readable &&
           dates->has_terse_version;
}

/* Versions seldom all pass for dates and begin with numbers as high as days do. */
static bool may_be_either(const sc_table_column *column) {
    return may_be_versions(column) && column->dates.has_late_day &&
           column->dates.valid[SC_DAY_FIRST] == column->filled;
}

sc_column_kind sc_apparent_kind(const sc_table *table, const sc_table_column *column) {
    const sc_date_evidence *dates = &column->dates;
    int order = table->request->table.date_order;
    if (column->forced_kind >= 0) return (sc_column_kind)column->forced_kind;
    if (are_most(column, column->numbers.readable)) return SC_NUMBER;
    if (may_be_versions(column)) return may_be_either(column) ? SC_DATE : SC_CATEGORY;
    bool are_codes = dates->terse == dates->readable && order != SC_YEAR_FIRST;
    return are_most(column, dates->readable) && !are_codes ? SC_DATE : SC_CATEGORY;
}

scull_status sc_check_categories(const sc_table *table, const sc_table_column *column,
                                 int64_t rare) {
    enum {
        FEWEST_VALUES = 10
    }; /* to tell a column of quantities from codes with one word among them */
    const sc_number_evidence *numbers = &column->numbers;
    int64_t values =
        sc_max(numbers->readable,
               column->dates.readable - column->dates.versions.count - column->dates.terse);
    bool has_units = numbers->measures && are_most(column, numbers->readable + numbers->measures) &&
                     2 * rare > column->filled;
    bool has_word = values >= FEWEST_VALUES &&
                    values + column->first_word.count == column->filled && 2 * rare > values;
    if (column->forced_kind >= 0 || !column->first_word.count || !(has_units || has_word))
        return SCULL_OK;
    sc_cell_example word = column->first_word.first;
    return sc_fail(
        table->host, SCULL_ERR_DATA,
        "%s: line %" PRId64 ": '%s' in the column '%s' %s, or name the column in --categorical",
        table->request->path, word.line, word.text.chars, sc_printable_of(column->name).chars,
        has_units
            ? "is one of several units, or one that is not read; write plain numbers"
            : "is its one word among numbers or dates; leave it empty if it means a missing value");
}

static scull_status target_kind(const sc_table *table, sc_column_kind *kind) {
    const sc_table_column *target = &table->columns[table->count - 1];
    sc_loss loss = table->request->loss;
    bool is_classes = loss != SC_LOSS_MSE;
    if (loss == SC_LOSS_OUTPUT)
        return sc_fail(table->host, SCULL_ERR_USAGE,
                       "--loss output does not apply to a table, which has a target");
    if (loss == SC_LOSS_UNKNOWN && !table->request->classes && target->filled &&
        sc_apparent_kind(table, target) == SC_NUMBER)
        is_classes = target->forced_kind < 0 && sc_has_numbered_classes(table);
    *kind = is_classes ? SC_CATEGORY : SC_NUMBER;
    return SCULL_OK;
}

static scull_status check_versions(const sc_table *table, const sc_table_column *column) {
    if (column->forced_kind >= 0 || !column->filled || !may_be_versions(column)) return SCULL_OK;
    const char *path = table->request->path;
    sc_cell_example first = column->dates.versions.first;
    if (!may_be_either(column))
        sc_notice(table->host,
                  "%s: values such as '%s' in the column '%s' are categories; as dates they need a "
                  "year of four digits",
                  path, first.text.chars, sc_printable_of(column->name).chars);
    else if (table->request->table.date_order == SC_UNDECIDED)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": '%s' in the column '%s' may be a date or a version; "
                       "give --date-order " SC_DATE_ORDER_NAMES
                       ", or name the column in --categorical",
                       path, first.line, first.text.chars, sc_printable_of(column->name).chars);
    return SCULL_OK;
}

static scull_status add_column(sc_table *table, sc_table_column *column, sc_column_kind kind) {
    sc_columns *columns = &table->schema->columns;
    column->column = &columns->items[columns->count];
    return sc_columns_add(columns, column->name, kind,
                          kind == SC_NUMBER && column->unit ? column->unit : "");
}

/* has_others: some other column is left to learn from. */
static scull_status choose_input(sc_table *table, int64_t index, bool has_classes,
                                 bool has_others) {
    sc_table_column *column = &table->columns[index];
    sc_column_kind kind = sc_apparent_kind(table, column);
    const char *path = table->request->path;
    sc_printable name = sc_printable_of(column->name);
    if (table->request->table.is_raw) {
        if (kind == SC_NUMBER) return add_column(table, column, kind);
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: the column '%s' is not numbers, which an imported model needs; "
                       "encode it as the model expects, or name it in --drop",
                       path, name.chars);
    }
    if (!column->filled) {
        sc_notice(table->host, "%s: the column '%s' has no values, and is left out", path,
                  name.chars);
        return SCULL_OK;
    }
    SC_TRY(check_versions(table, column));
    SC_TRY(sc_check_codes(table, index, kind));
    bool is_row_number = false;
    if (kind == SC_NUMBER && column->forced_kind < 0 && has_others)
        SC_TRY(sc_is_row_number(table, index, has_classes, &is_row_number));
    if (!is_row_number) return add_column(table, column, kind);
    sc_notice(table->host,
              "%s: the column '%s' is a row number, and is left out; --numeric keeps it", path,
              name.chars);
    return SCULL_OK;
}

scull_status sc_table_choose_kinds(sc_table *table) {
    sc_columns *columns = &table->schema->columns;
    int64_t target = table->count - 1, inputs = target - !!table->key, last_filled = inputs - 1;
    if (table->request->rows_per_field)
        return sc_fail(table->host, SCULL_ERR_USAGE,
                       "the model's rows=N does not apply to a table, whose categories decide it");
    if (table->known_count)
        sc_names_free(&columns->items[--columns->count].categories); /* the old target goes */
    else
        SC_TRY(sc_columns_reserve(columns, table->count));
    sc_column_kind kind;
    SC_TRY(target_kind(table, &kind));
    if (kind == SC_CATEGORY || table->request->loss == SC_LOSS_UNKNOWN)
        SC_TRY(sc_check_codes(table, target, kind));
    while (last_filled > 0 && !table->columns[last_filled].filled) last_filled--;
    for (int64_t i = table->known_count; i < inputs; i++)
        SC_TRY(choose_input(table, i, kind == SC_CATEGORY, columns->count || i < last_filled));
    SC_TRY(add_column(table, &table->columns[target], kind));
    if (columns->count > 1) return SCULL_OK;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: there is no column to learn from, besides the target; add or keep one",
                   table->request->path);
}
