/* table_readings.c: how each column writes its numbers or dates, and in what unit. Where the
 * evidence is missing or at odds, the user is asked. */
#include "data/table.h"

#include <math.h>
#include <string.h>

static int favoured(int64_t first, int64_t second) {
    return first == second ? SC_UNDECIDED : first < second;
}

static bool is_of_kind(const sc_table_column *column, sc_column_kind kind) {
    return column->column && column->column->kind == kind;
}

static bool is_new(const sc_table *table, const sc_table_column *column) {
    return column - table->columns >= table->known_count;
}

static scull_status ask(const sc_table *table, const sc_table_column *column, sc_cell_example cell,
                        const char *option) {
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": '%s' in the column '%s' can be read in two ways, and the "
                   "other values do not show which; give %s",
                   table->request->path, cell.line, cell.text.chars,
                   sc_printable_of(column->name).chars, option);
}

/* ---- Decimal marks ------------------------------------------------------------------------- */

typedef struct shown_mark {
    int mark;
    bool has_groups; /* so that it also shows what the other mark is for */
} shown_mark;

static shown_mark mark_of_column(const sc_table_column *column) {
    const sc_number_evidence *e = &column->numbers;
    return (shown_mark){favoured(e->valid[SC_DECIMAL_POINT], e->valid[SC_DECIMAL_COMMA]),
                        e->shows_groups};
}

/* The mark that the columns show, if those that show one agree. With `changes`, only those count
 * that show another than they did in training. */
static shown_mark mark_of_file(const sc_table *table, bool changes) {
    bool shown[SC_DECIMAL_MARKS] = {false, false}, has_groups = false;
    for (const sc_table_column *c = table->columns; c < table->columns + table->count; c++) {
        shown_mark own = mark_of_column(c);
        if (!is_of_kind(c, SC_NUMBER) || own.mark == SC_UNDECIDED || c->has_point ||
            (changes && own.mark == c->column->decimal))
            continue;
        shown[own.mark] = true;
        has_groups |= own.has_groups;
    }
    return (shown_mark){favoured(shown[SC_DECIMAL_POINT], shown[SC_DECIMAL_COMMA]), has_groups};
}

/* of_file: [all the columns, those that have changed]. */
static int choose_mark(const sc_table *table, const sc_table_column *column,
                       const shown_mark *of_file) {
    bool is_first_rules = sc_has_first_rules(table), has_doubt = column->numbers.ambiguous.count;
    int trained = column->column->decimal;
    const char *doubtful = column->numbers.ambiguous.first.text.chars;
    bool has_comma = strchr(doubtful, ',') || strstr(doubtful, "，");
    /* The mark in the doubtful value, taken as a decimal one; and the mark that files with this
     * separator usually have. */
    int as_decimal = has_comma ? SC_DECIMAL_COMMA : SC_DECIMAL_POINT;
    int usual = table->separator == ';'                 ? SC_DECIMAL_COMMA
                : table->separator == ',' || !has_comma ? SC_DECIMAL_POINT
                                                        : SC_UNDECIDED;
    shown_mark own = mark_of_column(column),
               others = of_file[trained != SC_UNDECIDED && !is_first_rules];
    shown_mark shown = own.mark != SC_UNDECIDED ? own : others;
    /* A stray 1,5, or a list such as "1,2" in another column, is too little to go against the usual
     * mark. It is enough to show that a point, or the column's own mark, is a decimal one. */
    bool is_plain =
        shown.mark == as_decimal && (shown.mark == SC_DECIMAL_POINT || shown.mark == own.mark);
    bool is_weak = has_doubt && !is_first_rules && !is_plain && !shown.has_groups &&
                   shown.mark != trained && usual != SC_UNDECIDED && shown.mark != usual;
    if (shown.mark != SC_UNDECIDED) return is_weak ? SC_UNDECIDED : shown.mark;
    /* Another separator is a sign that another program saved the file. */
    bool is_resaved = has_doubt && table->width > 1 &&
                      table->separator != table->schema->columns.separator && usual == as_decimal &&
                      usual != trained;
    if (trained != SC_UNDECIDED && !is_resaved) return trained;
    if (trained != SC_UNDECIDED && !is_first_rules) return SC_UNDECIDED;
    return has_doubt && usual == SC_DECIMAL_POINT ? usual : SC_UNDECIDED;
}

static scull_status read_numbers(const sc_table *table, sc_table_column *column,
                                 const shown_mark *of_file) {
    int mark = column->has_point ? SC_DECIMAL_POINT : table->request->table.decimal;
    if (mark == SC_UNDECIDED) mark = choose_mark(table, column, of_file);
    if (is_new(table, column)) column->column->decimal = mark;
    column->reading = mark == SC_UNDECIDED ? SC_DECIMAL_POINT : mark;
    if (mark != SC_UNDECIDED || !column->numbers.ambiguous.count) return SCULL_OK;
    return ask(table, column, column->numbers.ambiguous.first, "--decimal " SC_DECIMAL_NAMES);
}

/* ---- Units --------------------------------------------------------------------------------- */

static scull_status refuse_mixed(const sc_table *table, const sc_table_column *column,
                                 sc_cell_example other) {
    sc_cell_example first = column->numbers.with_symbol.first;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: the column '%s' mixes units, with '%s' in line %" PRId64
                   " and '%s' in line %" PRId64 "; write all its values in one",
                   table->request->path, sc_printable_of(column->name).chars, first.text.chars,
                   first.line, other.text.chars, other.line);
}

static scull_status refuse_other_unit(const sc_table *table, const sc_table_column *column,
                                      sc_cell_example cell) {
    const char *trained = column->column->symbol;
    return sc_fail(
        table->host, SCULL_ERR_DATA,
        "%s: line %" PRId64 ": the column '%s' has '%s', but in training its values had %s%s%s; "
        "write them as they were then",
        table->request->path, cell.line, sc_printable_of(column->name).chars, cell.text.chars,
        *trained ? "the unit '" : "no unit", sc_printable_of(trained).chars, *trained ? "'" : "");
}

/* Whether training's bare numbers were fractions, as 0.05 for 5%, rather than the per cents
 * themselves. Of the two, they must be nearer in ratio to the fractions. */
static bool were_fractions(const sc_table *table, const sc_table_column *column) {
    double typical = fabs(column->column->mean) + column->column->scale;
    return !table->request->table.is_raw && 10 * column->numbers.largest > typical;
}

static scull_status check_unit(const sc_table *table, sc_table_column *column) {
    const sc_number_evidence *e = &column->numbers;
    const char *symbol = e->symbol.chars, *trained = column->column->symbol;
    if (e->with_other_symbol.count) return refuse_mixed(table, column, e->with_other_symbol.first);
    if (e->bare.count && sc_symbol_is_factor(symbol))
        return refuse_mixed(table, column, e->bare.first);
    if (is_new(table, column)) {
        if (*symbol)
            column->column->symbol = sc_region_format(&table->schema->columns.region, "%s", symbol);
        return column->column->symbol ? SCULL_OK : SCULL_ERR_MEMORY;
    }
    if (e->bare.count && sc_symbol_is_factor(trained))
        return refuse_other_unit(table, column, e->bare.first);
    bool is_other = *trained
                        ? *symbol && strcmp(symbol, trained) != 0
                        : !strcmp(symbol, "%") && e->largest > 0 && !were_fractions(table, column);
    return is_other ? refuse_other_unit(table, column, e->with_symbol.first) : SCULL_OK;
}

/* ---- Dates --------------------------------------------------------------------------------- */

static int64_t valid_with_year_last(const sc_date_evidence *e) {
    return sc_max(e->valid[SC_DAY_FIRST], e->valid[SC_MONTH_FIRST]);
}

/* Dates such as 31/01/24 can all be read backwards. Their days spread more than their years do,
 * unless they are each a month's first or last. */
static bool may_have_year_first(const sc_table *table, const sc_table_column *column) {
    const sc_date_evidence *e = &column->dates;
    if (sc_has_first_rules(table) || !e->reversible.count ||
        e->valid[SC_YEAR_FIRST] < valid_with_year_last(e))
        return false;
    return column->column->date_order == SC_YEAR_FIRST || e->at_month_ends == e->reversible.count ||
           e->most[0] - e->least[0] <= e->most[1] - e->least[1] + 2;
}

/* One impossible date, as 31/02/24, is too little to turn a whole column round. */
static bool shows_year_first(const sc_date_evidence *e) {
    int64_t all = e->valid[SC_YEAR_FIRST], only_so = all - valid_with_year_last(e);
    return all && (only_so == all || (only_so > 1 && 10 * only_so >= all));
}

static int order_of_column(const sc_table *table, const sc_table_column *column) {
    const sc_date_evidence *e = &column->dates;
    if (!sc_has_first_rules(table)) {
        if (e->valid[SC_MONTH_FIRST_WITH_DOTS] >
            sc_max(valid_with_year_last(e), e->valid[SC_YEAR_FIRST]))
            return SC_MONTH_FIRST_WITH_DOTS;
        if (shows_year_first(e)) return SC_YEAR_FIRST;
    }
    if (may_have_year_first(table, column)) return SC_UNDECIDED;
    return favoured(e->valid[SC_DAY_FIRST], e->valid[SC_MONTH_FIRST]);
}

/* As mark_of_file. */
static int order_of_file(const sc_table *table, bool changes) {
    int order = SC_UNDECIDED;
    for (const sc_table_column *c = table->columns; c < table->columns + table->count; c++) {
        int own = is_of_kind(c, SC_DATE) ? order_of_column(table, c) : SC_UNDECIDED;
        if (own == SC_UNDECIDED || (changes && own == c->column->date_order)) continue;
        if (order != SC_UNDECIDED && order != own) return SC_UNDECIDED;
        order = own;
    }
    return order;
}

static int given_order(const sc_table *table, const sc_date_evidence *e) {
    int order = table->request->table.date_order;
    if (order == SC_YEAR_FIRST && !e->valid[order])
        return SC_UNDECIDED; /* it is for other columns */
    bool with_dots = order == SC_MONTH_FIRST && e->has_dots && !sc_has_first_rules(table) &&
                     e->valid[SC_MONTH_FIRST_WITH_DOTS] >= e->valid[SC_MONTH_FIRST];
    return with_dots ? SC_MONTH_FIRST_WITH_DOTS : order;
}

static scull_status read_dates(const sc_table *table, sc_table_column *column, const int *of_file) {
    const sc_date_evidence *e = &column->dates;
    int order = given_order(table, e), trained = column->column->date_order;
    int elsewhere[] = {of_file[trained != SC_UNDECIDED && !sc_has_first_rules(table)], trained};
    if (order == SC_UNDECIDED) order = order_of_column(table, column);
    for (int i = 0; i < SC_COUNT(elsewhere) && order == SC_UNDECIDED; i++)
        if (elsewhere[i] != SC_UNDECIDED && e->valid[elsewhere[i]] >= valid_with_year_last(e))
            order = elsewhere[i];
    bool is_reversible = may_have_year_first(table, column);
    /* Later files may be too short to show that the year is last. */
    if (order == SC_UNDECIDED && e->reversible.count && !is_reversible && !e->ambiguous.count)
        order = SC_DAY_FIRST;
    if (is_new(table, column)) column->column->date_order = order;
    column->reading = order == SC_UNDECIDED ? SC_DAY_FIRST : order;
    if (order != SC_UNDECIDED || !(e->ambiguous.count || is_reversible)) return SCULL_OK;
    return ask(table, column, (e->ambiguous.count ? e->ambiguous : e->reversible).first,
               "--date-order " SC_DATE_ORDER_NAMES);
}

scull_status sc_table_choose_readings(sc_table *table) {
    shown_mark marks[] = {mark_of_file(table, false), mark_of_file(table, true)};
    int orders[] = {order_of_file(table, false), order_of_file(table, true)};
    for (sc_table_column *c = table->columns; c < table->columns + table->count; c++) {
        if (is_of_kind(c, SC_DATE)) SC_TRY(read_dates(table, c, orders));
        if (!is_of_kind(c, SC_NUMBER)) continue;
        SC_TRY(read_numbers(table, c, marks));
        if (!sc_has_first_rules(table)) SC_TRY(check_unit(table, c));
    }
    return SCULL_OK;
}
