/* table_survey.c: what a table's cells look like, and which of them are missing. */
#include "data/table.h"

#include "base/list.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Equal cells of a column. */
typedef struct cells {
    const char *text;
    int64_t count, line; /* of the first */
} cells;

static void tally(sc_tally *t, cells c) { sc_tally_add_many(t, c.count, c.line, c.text); }

/* ---- Numbers ------------------------------------------------------------------------------- */

/* Such as 1.20.300 and 192.168.100.200, which a decimal comma would make numbers. */
static bool is_dotted_code(const char *text) {
    sc_cell_fields f = sc_cell_fields_of(text);
    bool has_thousands = true, is_address = f.count == 4 && !f.is_padded;
    for (int i = 0; i < f.count; i++) {
        has_thousands &= !i || f.digits[i] == 3;
        is_address &= f.value[i] <= UINT8_MAX && f.digits[0] > 1;
    }
    return f.count > 2 && (!has_thousands || is_address);
}

static void observe_symbol(sc_number_evidence *e, cells c, const char *unit, double value) {
    sc_symbol symbol = sc_cell_symbol(c.text, unit);
    if (!*symbol.chars) {
        if (value != 0) tally(&e->bare, c);
        return;
    }
    if (!e->with_symbol.count) e->symbol = symbol;
    tally(strcmp(symbol.chars, e->symbol.chars) ? &e->with_other_symbol : &e->with_symbol, c);
    e->largest = fmax(e->largest, fabs(value));
}

static bool observe_number(const sc_table *table, sc_table_column *column, cells c) {
    const char *text = c.text;
    sc_number_evidence *e = &column->numbers;
    double point = 0, comma;
    bool has_point = sc_cell_number(text, column->unit, SC_DECIMAL_POINT, &point),
         has_comma = has_point;
    comma = point;
    if (sc_cell_may_have_marks(text))
        has_comma = sc_cell_number(text, column->unit, SC_DECIMAL_COMMA, &comma);
    if (has_comma && !has_point && !sc_has_first_rules(table) && is_dotted_code(text))
        has_comma = false;
    if (!has_point && !has_comma) return false;
    e->valid[SC_DECIMAL_POINT] += has_point * c.count;
    e->valid[SC_DECIMAL_COMMA] += has_comma * c.count;
    e->readable += c.count;
    if (has_point && has_comma && point != comma) tally(&e->ambiguous, c);
    if (has_point != has_comma)
        e->shows_groups |= strchr(text, has_point ? ',' : '.') != NULL ||
                           strstr(text, has_point ? "，" : "．") != NULL;
    observe_symbol(e, c, column->unit, has_point ? point : comma);
    return true;
}

/* What `observe` would do, without the text. False where that is needed for a first example. */
static bool observe_plain(sc_table_column *column, sc_plain_number number) {
    sc_number_evidence *e = &column->numbers;
    bool is_ambiguous = number.decimals == 3 && number.digits >= 1000 && number.digits < 1000000;
    if (!e->bare.count || (is_ambiguous && !e->ambiguous.count)) return false;
    column->filled++;
    if (!column->column) sc_observe_plain_padding(&column->padding, number);
    e->valid[SC_DECIMAL_POINT]++;
    e->valid[SC_DECIMAL_COMMA] += is_ambiguous || !number.decimals;
    e->readable++;
    e->ambiguous.count += is_ambiguous;
    e->bare.count += number.digits != 0;
    return true;
}

/* ---- Dates --------------------------------------------------------------------------------- */

static void observe_reversible(sc_date_evidence *e, const sc_cell_fields *f, int64_t count) {
    for (int end = 0; end < 2; end++) {
        int value = f->value[2 * end];
        if (e->reversible.count == 1 || value < e->least[end]) e->least[end] = value;
        if (value > e->most[end]) e->most[end] = value;
    }
    if (f->value[2] == 1 || f->value[2] >= 28) e->at_month_ends += count;
}

/* The earlier order that must give the same as `order`, which saves parsing again; or -1. */
static int same_order(const char *text, int order) {
    if (order == SC_DAY_FIRST) return -1;
    if (strspn(text, "0123456789") > 2) return SC_DAY_FIRST;
    return order == SC_MONTH_FIRST_WITH_DOTS && !strpbrk(text, ".\xEF") ? SC_MONTH_FIRST : -1;
}

static bool observe_iso_date(sc_date_evidence *e, cells c) {
    if (!sc_cell_iso_date(c.text, &(double){0})) return false;
    for (int i = 0; i < SC_DATE_ORDERS; i++) e->valid[i] += c.count;
    e->readable += c.count;
    return true;
}

static bool observe_date(sc_date_evidence *e, cells c) {
    const char *text = c.text;
    bool valid[SC_DATE_ORDERS] = {false}, is_any = false;
    double days[SC_DATE_ORDERS] = {0};
    if (!strpbrk(text, "0123456789\xEF")) return false; /* full-width digits begin with that byte */
    sc_cell_fields f = sc_cell_fields_of(text);
    for (int i = 0; i < SC_DATE_ORDERS; i++) {
        int same = same_order(text, i);
        if (same >= 0)
            valid[i] = valid[same], days[i] = days[same];
        else if (i != SC_YEAR_FIRST || f.digits[2] != 4)
            valid[i] = sc_cell_date(text, i, &days[i]);
        e->valid[i] += valid[i] * c.count;
        is_any |= valid[i];
    }
    if (!is_any) return false;
    e->readable += c.count;
    if (valid[SC_DAY_FIRST] && valid[SC_MONTH_FIRST] && days[SC_DAY_FIRST] != days[SC_MONTH_FIRST])
        tally(&e->ambiguous, c);
    if (f.count != 3 || f.digits[0] > 2) return true;
    e->has_dots |= f.mark == '.';
    if (f.digits[2] == 1 && !f.has_time) e->terse += c.count;
    if (valid[SC_DAY_FIRST] && valid[SC_YEAR_FIRST] && days[SC_DAY_FIRST] != days[SC_YEAR_FIRST]) {
        tally(&e->reversible, c);
        observe_reversible(e, &f, c.count);
    }
    if (f.mark == '.' && f.digits[2] <= 2 && !f.is_padded && !f.has_time) {
        tally(&e->versions, c);
        e->has_terse_version |= f.digits[0] == 1 || f.digits[1] == 1 || f.digits[2] == 1;
        e->has_late_day |= f.value[0] > 12;
    }
    return true;
}

/* ---- Words --------------------------------------------------------------------------------- */

static bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }

static void observe(const sc_table *table, sc_table_column *column, cells c) {
    const char *text = c.text;
    if (sc_cell_is_empty_or_none(text)) {
        column->quotes_missing |= sc_is_quoted(text) && sc_cell_is_missing_or_word(text);
        return;
    }
    column->filled += c.count;
    if (sc_is_quoted(text)) column->quoted += c.count;
    if (is_capital(text[0]) && is_capital(text[1]) && !text[2]) column->codes += c.count;
    if (column->column && column->column->kind == SC_CATEGORY) return;
    if (!column->unit) {
        snprintf(column->found_unit, sizeof column->found_unit, "%s", sc_cell_unit(text));
        column->unit = column->found_unit;
    }
    if (observe_iso_date(&column->dates, c)) return;
    if (!column->column) sc_observe_padding(&column->padding, text, c.count);
    if (observe_number(table, column, c) || observe_date(&column->dates, c)) return;
    if (sc_cell_is_measure(text)) column->numbers.measures += c.count;
    if (!column->first_word.count || !strcmp(text, column->first_word.first.text.chars))
        tally(&column->first_word, c);
}

/* A distinct text is observed where it first comes, and at the end once for all its repeats. */
static scull_status observe_stretch(void *user, sc_table_row *row, int64_t index) {
    const sc_table *table = user;
    sc_table_column *column = &table->columns[index];
    while (sc_table_next(row)) {
        sc_fetch_ahead(table, row, index);
        sc_cell cell = sc_cell_in(row, index);
        sc_distinct *distinct = sc_distinct_of(&table->spool.columns[index], cell);
        if (distinct ? distinct->uses++
                     : sc_is_plain(cell) && observe_plain(column, sc_plain_of(cell)))
            continue;
        observe(table, column, (cells){sc_cell_text(table, row, index), 1, sc_line_of(row)});
    }
    return SCULL_OK;
}

static scull_status observe_repeats(void *user, sc_table_row *row, int64_t index) {
    const sc_table *table = user;
    const sc_spooled_column *c = &table->spool.columns[index];
    (void)row;
    for (int64_t i = 0; i < c->count; c->distinct[i++].uses = 0)
        if (c->distinct[i].uses > 1)
            observe(table, &table->columns[index],
                    (cells){c->distinct[i].text, c->distinct[i].uses - 1, 0});
    return SCULL_OK;
}

static scull_status observe_columns(sc_table *table, int64_t first, int64_t end) {
    sc_table_row rest = sc_table_rows(table), stretch;
    while (sc_next_stretch(&rest, &stretch))
        SC_TRY(sc_for_columns(table, stretch, first, end, observe_stretch, table));
    return sc_for_columns(table, rest, first, end, observe_repeats, table);
}

/* As R does, so that a bare NA can only be a missing value. */
static bool quotes_words(const sc_table_column *column) {
    return column->quotes_missing || (column->filled && column->quoted == column->filled);
}

/* As continents, countries and states have. NA may then be one of them. */
static bool has_codes(const sc_table_column *column) {
    return column->filled && column->codes == column->filled;
}

scull_status sc_table_is_missing(const sc_table *table, const char *text, int64_t column,
                                 sc_names *known, bool *is_missing) {
    const sc_table_column *read = &table->columns[column];
    bool is_quoted = sc_is_quoted(text);
    *is_missing = sc_cell_is_missing(text);
    if (!*is_missing || sc_has_first_rules(table) || !sc_cell_is_missing_or_word(text) ||
        (!is_quoted && quotes_words(read)))
        return SCULL_OK;
    if (!known) { /* sodium and two names, as no program spells a missing value */
        *is_missing = !is_quoted && sc_index_in("Na|Nan|Nat", text) < 0 &&
                      !(has_codes(read) && !strcmp(text, "NA"));
        return SCULL_OK;
    }
    int64_t index;
    SC_TRY(sc_names_find(known, text, &index));
    *is_missing = index < 0 || (!is_quoted && strcmp(known->items[index].text, text) != 0);
    return SCULL_OK;
}

/* ---- The target ---------------------------------------------------------------------------- */

/* kept: tallies the labels that might have been missing. */
static scull_status lacks_label(const sc_table *table, const sc_table_row *row, sc_tally *kept,
                                bool *lacks) {
    int64_t target = table->count - 1;
    const sc_table_column *read = &table->columns[target];
    const char *text = sc_cell_text(table, row, target);
    *lacks = sc_cell_is_missing(text);
    if (!*lacks) return SCULL_OK;
    if (table->schema->loss != SC_LOSS_UNKNOWN || sc_fixed_classes(table))
        return sc_table_is_missing(table, text, target, &table->schema->classes, lacks);
    if (!read->filled || 5 * read->numbers.readable >= 4 * read->filled) return SCULL_OK;
    SC_TRY(sc_table_is_missing(table, text, target, NULL, lacks));
    if (*lacks) return SCULL_OK;
    sc_tally_add(kept, sc_line_of(row), text);
    if (sc_is_quoted(text) || strcmp(text, "NA") != 0) return SCULL_OK;
    return sc_fail(
        table->host, SCULL_ERR_DATA,
        "%s: line %" PRId64 ": NA in the column '%s' may be a code like the others, or a "
        "missing value; write a code as \"NA\", in quotes, and leave a missing one empty",
        table->request->path, sc_line_of(row), sc_printable_of(read->name).chars);
}

static scull_status leave_out_unlabelled(sc_table *table) {
    sc_printable name = sc_printable_of(table->columns[table->count - 1].name);
    sc_tally unlabelled = {0}, kept = {0};
    uint8_t *bits = sc_region_alloc(&table->region, (size_t)table->rows / 8 + 1, 1);
    if (!bits) return SCULL_ERR_MEMORY;
    sc_table_row row = sc_table_rows(table);
    for (int64_t i = 0; sc_table_next(&row); i++) {
        bool lacks;
        SC_TRY(lacks_label(table, &row, &kept, &lacks));
        if (lacks) sc_tally_add(&unlabelled, sc_line_of(&row), "");
        bits[i / 8] |= (uint8_t)(lacks << i % 8);
    }
    table->unlabelled = bits;
    table->rows -= unlabelled.count;
    if (!table->rows)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: no row below the header in line %" PRId64
                       " has a target; export the table again",
                       table->request->path, table->header_line);
    char what[SC_MESSAGE_SIZE];
    snprintf(what, sizeof what, "rows with no '%s' are left out", name.chars);
    sc_notice_rows(table, unlabelled, what);
    snprintf(what, sizeof what, "rows whose '%s' is a word such as '%s' have that class",
             name.chars, kept.first.text.chars);
    sc_notice_rows(table, kept, what);
    return SCULL_OK;
}

scull_status sc_table_survey(sc_table *table) {
    int64_t inputs = table->count - table->request->with_target;
    if (table->request->with_target) {
        SC_TRY(observe_columns(table, inputs, table->count));
        if (table->columns[inputs].filled < table->rows) SC_TRY(leave_out_unlabelled(table));
    }
    return observe_columns(table, 0, inputs);
}
