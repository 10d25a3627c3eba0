/* table_codes.c: finds columns in which two frequent values are equal only as numbers, as the codes
 * 01 and 1 are, and the versions 1.1 and 1.10. */
#include "data/table.h"

#include "base/number.h"
#include "data/spellings.h"

#include <string.h>

#define DIGITS "0123456789"

/* A text of digits and at most one point, without the zeros that add nothing to its value. NULL for
 * any other. */
static const char *unpadded(const char *text, sc_label_buffer *buffer) {
    size_t whole = strspn(text, DIGITS), end = whole, start = 0;
    if (text[whole] == '.') end += 1 + strspn(text + whole + 1, DIGITS);
    if (!whole || text[end] || end >= sizeof buffer->chars) return NULL;
    while (start + 1 < whole && text[start] == '0') start++;
    while (end > whole && strchr("0.", text[end - 1])) end--;
    memcpy(buffer->chars, text + start, end - start);
    buffer->chars[end - start] = 0;
    return buffer->chars;
}

void sc_observe_padding(sc_padding_evidence *e, const char *text, int64_t cells) {
    sc_label_buffer buffer;
    const char *value = unpadded(text, &buffer), *point = strchr(text, '.');
    if (!value) return;
    bool is_whole = !strchr(value, '.');
    if (is_whole) e->whole += cells;
    if (is_whole && point) e->whole_with_point += cells;
    if ((*text == '0' && *value != '0') || (!is_whole && text[strlen(text) - 1] == '0'))
        e->padded += cells;
    e->has_hundredths |= point && point[1] == '0' && point[2];
}

void sc_observe_plain_padding(sc_padding_evidence *e, sc_plain_number number) {
    if (e->has_hundredths && number.decimals && number.digits % 10) return; /* as most do */
    int decimals = (int)sc_min(number.decimals, 19); /* which is more than it has digits */
    uint64_t fraction = number.digits % sc_power_of_ten(decimals);
    bool counts = !number.is_negative; /* with no branch, since signs come at random */
    e->whole += counts & !fraction;
    e->whole_with_point += counts & !fraction & (decimals > 0);
    e->padded += counts & (fraction > 0) & (fraction % 10 == 0);
    e->has_hundredths |= decimals > 1 && counts & (fraction < sc_power_of_ten(decimals - 1));
}

/* Among numbers, 3 and 3.0 are one spelling; among categories, 01 and 1 are two values already. */
static scull_status count_spellings(const sc_table *table, int64_t index, sc_column_kind kind,
                                    sc_names *spellings) {
    enum { MOST_SPELLINGS = 20000 };
    sc_table_row row = sc_table_rows(table);
    while (spellings->count < MOST_SPELLINGS && sc_table_next(&row)) {
        sc_label_buffer buffer;
        const char *text = sc_cell_text(table, &row, index);
        int64_t place;
        if (unpadded(text, &buffer))
            SC_TRY(sc_names_add(spellings, kind == SC_NUMBER ? sc_cell_label(text, &buffer) : text,
                                &place));
    }
    return SCULL_OK;
}

/* twins: two frequent spellings of one value, if there are such. commonest: [spellings], for each
 * of the `values` its commonest spelling so far. */
static scull_status find_twins(const sc_names *spellings, sc_column_kind kind, sc_names *values,
                               const sc_name **commonest, const char *twins[2]) {
    for (const sc_name *name = spellings->items; name < spellings->items + spellings->count;
         name++) {
        sc_label_buffer buffer;
        int64_t value;
        SC_TRY(sc_names_add(values,
                            kind == SC_NUMBER ? unpadded(name->text, &buffer)
                                              : sc_cell_label(name->text, &buffer),
                            &value));
        const sc_name *other = commonest[value];
        if (!other || name->uses > other->uses) commonest[value] = name;
        int64_t fewer = other ? sc_min(name->uses, other->uses) : 0;
        if (fewer < 2 || !sc_is_frequent_spelling(fewer, commonest[value]->uses)) continue;
        twins[0] = other->text;
        twins[1] = name->text;
        break;
    }
    return SCULL_OK;
}

static scull_status judge(const sc_table *table, sc_table_column *column, sc_column_kind kind,
                          const char *twins[2]) {
    const char *path = table->request->path;
    sc_printable name = sc_printable_of(column->name);
    if (kind == SC_NUMBER)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: the column '%s' has both %s and %s, which may be two codes or one "
                       "number; name it in --categorical or --numeric",
                       path, name.chars, twins[0], twins[1]);
    column->keeps_zeros = true;
    sc_notice(table->host, "%s: in '%s', codes such as %s and %s are kept apart", path, name.chars,
              twins[0], twins[1]);
    return SCULL_OK;
}

/* Numbers such as 1.05 are quantities, and whole numbers alone may have passed through floats. */
static bool may_have_twins(const sc_table_column *column, sc_column_kind kind) {
    const sc_padding_evidence *e = &column->padding;
    if (kind == SC_CATEGORY) return e->whole_with_point > 1 && e->whole < column->filled;
    return kind == SC_NUMBER && column->forced_kind < 0 && e->padded > 1 && !e->has_hundredths;
}

scull_status sc_check_codes(sc_table *table, int64_t index, sc_column_kind kind) {
    sc_table_column *column = &table->columns[index];
    if (sc_has_first_rules(table) || !may_have_twins(column, kind)) return SCULL_OK;
    sc_names spellings = {.region.host = table->host}, values = spellings;
    const sc_name **commonest = NULL;
    const char *twins[2] = {NULL, NULL};
    scull_status status = count_spellings(table, index, kind, &spellings);
    if (!status && spellings.count) {
        commonest = sc_region_alloc(&values.region, (size_t)spellings.count, sizeof *commonest);
        status =
            commonest ? find_twins(&spellings, kind, &values, commonest, twins) : SCULL_ERR_MEMORY;
    }
    if (!status && twins[0]) status = judge(table, column, kind, twins);
    sc_names_free(&values);
    sc_names_free(&spellings);
    return status;
}

const char *sc_label_to_learn(const sc_table_column *column, const char *text,
                              sc_label_buffer *buffer) {
    return column->keeps_zeros ? text : sc_cell_label(text, buffer);
}

scull_status sc_find_label(sc_names *known, const char **text, sc_label_buffer *buffer,
                           int64_t *index) {
    SC_TRY(sc_names_find(known, *text, index));
    if (*index >= 0) return SCULL_OK;
    *text = sc_cell_label(*text, buffer);
    return sc_names_find(known, *text, index);
}
