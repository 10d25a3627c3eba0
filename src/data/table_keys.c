/* table_keys.c: the columns that say which row is which, and are not learnt from: a group or a time
 * for the holdout, and an id for predictions. */
#include "data/table.h"

#include <stdio.h>

static scull_status bad_key(const sc_table *table, const sc_table_row *row, const char *what) {
    int64_t key = table->key - table->columns;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": the holdout goes by the column '%s', but '%s' is no %s; "
                   "fill it in, or remove the row",
                   table->request->path, sc_line_of(row), sc_printable_of(table->key->name).chars,
                   sc_printable_of(sc_cell_text(table, row, key)).chars, what);
}

/* Each row gets its group's place in a random order. */
static scull_status rank_groups(const sc_table *table, sc_names *groups, double *keys) {
    sc_table_row row = sc_table_rows(table);
    for (int64_t i = 0, group; sc_table_next(&row); i++) {
        const char *text = sc_cell_text(table, &row, table->key - table->columns);
        if (!*text) return bad_key(table, &row, "group");
        SC_TRY(sc_names_add(groups, sc_cell_label(text, &(sc_label_buffer){{0}}), &group));
        keys[i] = (double)group;
    }
    for (int64_t i = 0; i < table->rows; i++)
        keys[i] = (double)sc_shuffled((int64_t)keys[i], groups->count, table->request->seed, 0);
    return SCULL_OK;
}

/* A month such as 2024-01 is a time too, though the model takes it for a category. */
static scull_status read_times(const sc_table *table, double *keys) {
    sc_table_row row = sc_table_rows(table);
    for (int64_t i = 0; sc_table_next(&row); i++) {
        const char *text = sc_cell_text(table, &row, table->key - table->columns);
        char day[sizeof "2024-01-01 "];
        if (sc_table_parse(table->key, text, &keys[i])) continue;
        snprintf(day, sizeof day, "%.8s-01", text);
        if (table->key->column->kind != SC_DATE || !sc_cell_iso_date(day, &keys[i]))
            return bad_key(table, &row, "date or number like the others");
    }
    return SCULL_OK;
}

scull_status sc_table_holdout_keys(sc_table *table, const double **keys) {
    const sc_data_request *request = table->request;
    if (!table->key || !request->with_target) return SCULL_OK;
    double *values = sc_region_alloc(&table->region, (size_t)table->rows, sizeof *values);
    if (!(*keys = values)) return SCULL_ERR_MEMORY;
    if (request->table.time) return read_times(table, values);
    sc_names groups = {.region.host = table->host, .ignores_case = true};
    scull_status status = rank_groups(table, &groups, values);
    sc_names_free(&groups);
    return status;
}

scull_status sc_table_name_rows(const sc_table *table, sc_dataset *data) {
    if (!table->key || table->request->with_target) return SCULL_OK;
    sc_region *region = &data->store.region;
    data->id_column = sc_region_format(region, "%s", table->key->name);
    data->file_names = sc_region_alloc(region, (size_t)table->rows, sizeof *data->file_names);
    if (!data->id_column || !data->file_names) return SCULL_ERR_MEMORY;
    sc_table_row row = sc_table_rows(table);
    for (int64_t i = 0; sc_table_next(&row); i++) {
        data->file_names[i] =
            sc_region_format(region, "%s", sc_cell_text(table, &row, table->key - table->columns));
        if (!data->file_names[i]) return SCULL_ERR_MEMORY;
    }
    return SCULL_OK;
}
