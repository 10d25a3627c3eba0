#include "data/columns.h"

#include "base/list.h"
#include "base/number.h"
#include "data/cells.h"
#include "formats/quote.h"

#include <inttypes.h>

static const char *const kind_names[] = {"number", "category", "date"};

scull_status sc_columns_reserve(sc_columns *columns, int64_t count) {
    columns->items = sc_region_alloc(&columns->region, (size_t)count, sizeof *columns->items);
    return columns->items ? SCULL_OK : SCULL_ERR_MEMORY;
}

scull_status sc_columns_add(sc_columns *columns, const char *name, sc_column_kind kind,
                            const char *unit) {
    sc_column *column = &columns->items[columns->count++];
    *column =
        (sc_column){.name = sc_region_format(&columns->region, "%s", name),
                    .kind = kind,
                    .unit = sc_region_format(&columns->region, "%s", unit),
                    .symbol = "",
                    .decimal = SC_UNDECIDED,
                    .date_order = SC_UNDECIDED,
                    .scale = 1,
                    .categories = {.region.host = columns->region.host, .ignores_case = true}};
    return column->name && column->unit ? SCULL_OK : SCULL_ERR_MEMORY;
}

void sc_columns_free(sc_columns *columns) {
    for (int64_t i = 0; i < columns->count; i++) sc_names_free(&columns->items[i].categories);
    sc_region_free(&columns->region);
    columns->count = 0;
}

void sc_columns_follow_decimal(sc_columns *columns, int decimal) {
    for (int64_t i = 0; i < columns->count && columns->rules == SC_FIRST_TABLE_RULES; i++)
        if (columns->items[i].decimal == SC_UNDECIDED) columns->items[i].decimal = decimal;
}

void sc_add_input_counts(sc_input_counts *counts, const sc_column *column) {
    if (column->kind == SC_CATEGORY) {
        counts->ids++;
        counts->id_rows += 1 + column->categories.count;
        return;
    }
    counts->numbers += 1 + column->has_missing;
    for (int part = 0; part < SC_DATE_PARTS && column->kind == SC_DATE; part++) {
        counts->ids++;
        counts->id_rows += 1 + sc_date_part_values[part];
    }
}

sc_input_counts sc_count_inputs(const sc_columns *columns) {
    sc_input_counts counts = {0};
    for (int64_t i = 0; i < columns->count - 1; i++)
        sc_add_input_counts(&counts, &columns->items[i]);
    return counts;
}

void sc_columns_notice(const sc_columns *columns) {
    enum { SHOWN = 100 };
    const scull_host *host = columns->region.host;
    for (int64_t i = 0; i < columns->count - 1 && i < SHOWN; i++) {
        const sc_column *column = &columns->items[i];
        sc_printable name = sc_printable_of(column->name);
        const char *label = i ? "" : "columns", *gaps = column->has_missing ? ", some missing" : "";
        if (column->kind == SC_CATEGORY)
            sc_notice(host, "%-8s %-20s categorical: %" PRId64 " values that recur%s", label,
                      name.chars, column->categories.count, gaps);
        else if (column->kind == SC_DATE)
            sc_notice(host, "%-8s %-20s date%s", label, name.chars, gaps);
        else
            sc_notice(host, "%-8s %-20s numeric: mean %s, deviation %s%s", label, name.chars,
                      sc_rounded_text(column->mean, 4).chars,
                      sc_rounded_text(column->scale, 4).chars, gaps);
    }
    if (columns->count - 1 > SHOWN)
        sc_notice(host, "%8s and %" PRId64 " more", "", columns->count - 1 - SHOWN);
}

bool sc_columns_to_json(const sc_columns *columns, json_t *schema) {
    json_t *list = json_array();
    if (json_object_set_new(schema, "columns", list)) return false;
    for (int64_t i = 0; i < columns->count; i++) {
        const sc_column *c = &columns->items[i];
        json_t *entry = json_pack("{s:s, s:s, s:s, s:s, s:i, s:i, s:f, s:f, s:b, s:o}", "name",
                                  c->name, "kind", kind_names[c->kind], "unit", c->unit, "symbol",
                                  c->symbol, "decimal", c->decimal, "date_order", c->date_order,
                                  "mean", c->mean, "scale", c->scale, "has_missing", c->has_missing,
                                  "categories", sc_names_to_json(&c->categories));
        if (json_array_append_new(list, entry)) return false;
    }
    return !columns->count ||
           (!json_object_set_new(schema, "table_rules", json_integer(columns->rules)) &&
            !json_object_set_new(schema, "separator",
                                 json_string((char[]){columns->separator, 0})));
}

static scull_status add_from_json(sc_columns *columns, json_t *entry) {
    const char *name, *kind, *unit, *symbol = "";
    int decimal = SC_UNDECIDED, date_order, has_missing;
    double mean, scale;
    json_t *categories;
    if (json_unpack(entry, "{s:s, s:s, s:s, s?s, s?i, s:i, s:f, s:f, s:b, s:o}", "name", &name,
                    "kind", &kind, "unit", &unit, "symbol", &symbol, "decimal", &decimal,
                    "date_order", &date_order, "mean", &mean, "scale", &scale, "has_missing",
                    &has_missing, "categories", &categories) ||
        sc_index_in(SC_COLUMN_KIND_NAMES, kind) < 0 || scale <= 0 || decimal < SC_UNDECIDED ||
        decimal >= SC_DECIMAL_MARKS || date_order < SC_UNDECIDED || date_order >= SC_DATE_ORDERS)
        return SCULL_ERR_DATA;
    SC_TRY(sc_columns_add(columns, name, (sc_column_kind)sc_index_in(SC_COLUMN_KIND_NAMES, kind),
                          unit));
    sc_column *column = &columns->items[columns->count - 1];
    column->symbol = sc_region_format(&columns->region, "%s", symbol);
    column->decimal = decimal;
    column->date_order = date_order;
    column->mean = mean;
    column->scale = scale;
    column->has_missing = has_missing;
    return column->symbol ? sc_names_from_json(&column->categories, categories) : SCULL_ERR_MEMORY;
}

scull_status sc_columns_from_json(sc_columns *columns, json_t *schema) {
    json_t *list;
    const char *separator = "";
    columns->rules = SC_FIRST_TABLE_RULES;
    if (json_unpack(schema, "{s:o, s?i, s?s}", "columns", &list, "table_rules", &columns->rules,
                    "separator", &separator) ||
        !json_is_array(list) || json_array_size(list) == 1 || *separator & 0x80 ||
        columns->rules < SC_FIRST_TABLE_RULES || columns->rules > SC_TABLE_RULES)
        return SCULL_ERR_DATA;
    columns->separator = *separator;
    SC_TRY(sc_columns_reserve(columns, (int64_t)json_array_size(list)));
    for (size_t i = 0; i < json_array_size(list); i++)
        SC_TRY(add_from_json(columns, json_array_get(list, i)));
    return SCULL_OK;
}
