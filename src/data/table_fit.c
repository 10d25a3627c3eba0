/* table_fit.c: what a table's columns are, and their statistics over the training rows. */
#include "data/table.h"

#include "base/number.h"

#include <math.h>
#include <stdio.h>

enum { FEWEST_USES_OF_A_CATEGORY = 2 };

/* A few words among numbers are mistakes to report, and do not make the column categorical. */
static sc_column_kind apparent_kind(const sc_table_column *column) {
    if (column->forced_kind >= 0) return (sc_column_kind)column->forced_kind;
    if (5 * column->numbers.readable >= 4 * column->filled) return SC_NUMBER;
    return 5 * column->dates.readable >= 4 * column->filled ? SC_DATE : SC_CATEGORY;
}

/* How many classes there are whatever the labels, or 0. An imported head's may be words. */
static int64_t settled_classes(const sc_table *table) {
    bool are_words = apparent_kind(&table->columns[table->count - 1]) != SC_NUMBER;
    const sc_data_request *request = table->request;
    return request->table.is_raw && are_words && !request->has_class_names ? 0 : request->classes;
}

/* Whether the target is a few whole numbers that recur. */
static scull_status has_numbered_classes(const sc_table *table, sc_table_row row, bool *verdict) {
    sc_names seen = {.region.host = table->host};
    scull_status status = SCULL_OK;
    int64_t most = sc_most_numbered_classes(table->rows), number;
    *verdict = true;
    while (*verdict && !status && sc_table_next(table, &row)) {
        sc_label_room room;
        const char *label = sc_cell_label(row.cells[table->count - 1], &room);
        *verdict = sc_parse_integer(label, &number);
        status = sc_names_add(&seen, label, &number);
        *verdict = *verdict && seen.count <= most;
    }
    sc_names_free(&seen);
    return status;
}

static scull_status target_kind(const sc_table *table, sc_table_row row, sc_column_kind *kind) {
    const sc_table_column *target = &table->columns[table->count - 1];
    sc_loss loss = table->request->loss;
    bool is_classes = loss != SC_LOSS_MSE;
    if (loss == SC_LOSS_OUTPUT)
        return sc_fail(table->host, SCULL_ERR_USAGE,
                       "--loss output does not apply to a table, which has a target");
    if (loss == SC_LOSS_UNKNOWN && !table->request->classes && target->filled &&
        apparent_kind(target) == SC_NUMBER) {
        is_classes = false;
        if (target->forced_kind < 0) SC_TRY(has_numbered_classes(table, row, &is_classes));
    }
    *kind = is_classes ? SC_CATEGORY : SC_NUMBER;
    return SCULL_OK;
}

scull_status sc_table_choose_kinds(sc_table *table, sc_table_row row) {
    sc_columns *columns = &table->schema->columns;
    if (table->request->rows_per_field)
        return sc_fail(table->host, SCULL_ERR_USAGE,
                       "the model's rows=N does not apply to a table, whose categories decide it");
    if (table->settled)
        sc_names_free(&columns->items[--columns->count].categories); /* the old target goes */
    else
        SC_TRY(sc_columns_reserve(columns, table->count));
    for (int64_t i = table->settled; i < table->count; i++) {
        sc_table_column *column = &table->columns[i];
        sc_column_kind kind = apparent_kind(column);
        if (i == table->count - 1) {
            SC_TRY(target_kind(table, row, &kind));
        } else if (table->request->table.is_raw && kind != SC_NUMBER) {
            return sc_fail(table->host, SCULL_ERR_DATA,
                           "%s: the column '%s' is not numbers, which an imported model needs; "
                           "encode it as the model expects, or name it in --drop",
                           table->request->path, sc_printable_of(column->name).chars);
        } else if (!column->filled && !table->request->table.is_raw) {
            sc_notice(table->host, "%s: the column '%s' has no values, and is left out",
                      table->request->path, sc_printable_of(column->name).chars);
            continue;
        }
        column->column = &columns->items[columns->count];
        SC_TRY(sc_columns_add(columns, column->name, kind,
                              kind == SC_NUMBER && column->unit ? column->unit : ""));
    }
    if (columns->count > 1) return SCULL_OK;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: there is no column to learn from, besides the target; add or keep one",
                   table->request->path);
}

/* Welford's running mean, and the sum of squares about it. */
typedef struct moments {
    double count, mean, squares;
} moments;

static scull_status learn_cell(sc_table *table, const sc_table_row *row, int64_t index,
                               moments *m) {
    sc_column *column = table->columns[index].column;
    if (column->kind == SC_CATEGORY) {
        const char *category = sc_cell_category(row->cells[index], &(sc_label_room){{0}});
        column->has_missing |= !*category;
        return sc_names_add(&column->categories, category, &index);
    }
    double value;
    SC_TRY(sc_table_value(table, row, index, &value));
    column->has_missing |= isnan(value);
    if (isnan(value)) return SCULL_OK;
    double step = value - m->mean;
    m->mean += step / ++m->count;
    m->squares += step * (value - m->mean);
    return SCULL_OK;
}

static scull_status learn_rows(sc_table *table, sc_table_row row, const sc_holdout *holdout,
                               moments *sums) {
    bool has_classes = table->columns[table->count - 1].column->kind == SC_CATEGORY;
    for (int64_t number = 0, held = 0; sc_table_next(table, &row); number++) {
        if (held < holdout->held && number == sc_held_row(holdout, held)) {
            held++;
            continue;
        }
        for (int64_t i = table->settled; i < table->count - has_classes; i++)
            if (table->columns[i].column) SC_TRY(learn_cell(table, &row, i, &sums[i]));
    }
    return SCULL_OK;
}

static scull_status settle_column(const sc_table *table, sc_column *column, moments m) {
    const char *path = table->request->path;
    SC_TRY(sc_names_sort(&column->categories, FEWEST_USES_OF_A_CATEGORY));
    if (table->request->table.is_raw) return SCULL_OK;
    column->mean = m.mean;
    column->scale = m.squares > 0 ? sqrt(m.squares / m.count) : 1;
    if (isfinite(m.squares) && column->scale > 0) return SCULL_OK;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: the values of '%s' are too large or too small to square; scale them", path,
                   sc_printable_of(column->name).chars);
}

scull_status sc_table_fit_target(sc_table *table, sc_table_row row) {
    const sc_data_request *request = table->request;
    sc_schema *schema = table->schema;
    const sc_column *target = &schema->columns.items[schema->columns.count - 1];
    schema->classes.ignores_case = true;
    while (target->kind == SC_CATEGORY && !settled_classes(table) &&
           schema->classes.count <= SC_MOST_CLASSES && sc_table_next(table, &row)) {
        sc_label_room room;
        int64_t index;
        SC_TRY(sc_names_add(&schema->classes, sc_cell_label(row.cells[table->count - 1], &room),
                            &index));
    }
    sc_loss loss = request->loss != SC_LOSS_UNKNOWN ? request->loss
                   : target->kind == SC_NUMBER      ? SC_LOSS_MSE
                   : schema->classes.count == 2     ? SC_LOSS_BCE
                                                    : SC_LOSS_CROSS_ENTROPY;
    sc_schema_set_target(schema, loss, 0, NULL);
    if (settled_classes(table)) return sc_schema_number_classes(schema, request->classes);
    bool are_named = false;
    if (request->name_classes && loss != SC_LOSS_MSE &&
        apparent_kind(&table->columns[table->count - 1]) != SC_NUMBER)
        SC_TRY(request->name_classes(request->user, loss == SC_LOSS_BCE ? 2 : request->classes,
                                     &are_named));
    if (are_named) return SCULL_OK;
    char where[SC_MESSAGE_SIZE];
    snprintf(where, sizeof where, "%s: the target '%s'", request->path,
             sc_printable_of(target->name).chars);
    return loss == SC_LOSS_MSE ? SCULL_OK : sc_schema_settle_classes(schema, where, table->rows);
}

scull_status sc_table_fit(sc_table *table, sc_table_row row, const sc_holdout *holdout) {
    sc_schema *schema = table->schema;
    const sc_column *target = &schema->columns.items[schema->columns.count - 1];
    moments *sums = sc_region_alloc(&table->region, (size_t)table->count, sizeof *sums);
    if (!sums) return SCULL_ERR_MEMORY;
    SC_TRY(learn_rows(table, row, holdout, sums));
    for (int64_t i = table->settled; i < table->count; i++)
        if (table->columns[i].column)
            SC_TRY(settle_column(table, table->columns[i].column, sums[i]));
    sc_schema_set_inputs_from_columns(schema);
    schema->target_mean = target->mean;
    schema->target_scale = target->scale;
    return SCULL_OK;
}
