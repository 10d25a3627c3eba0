/* table_fit.c: a table's classes, and its columns' statistics and categories. */
#include "data/table.h"

#include "data/spellings.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { FEWEST_USES_OF_A_CATEGORY = 2 };

/* An imported head's classes may be words. */
int64_t sc_fixed_classes(const sc_table *table) {
    bool are_words = sc_apparent_kind(table, &table->columns[table->count - 1]) != SC_NUMBER;
    const sc_data_request *request = table->request;
    return request->table.is_raw && are_words && !request->has_class_names ? 0 : request->classes;
}

/* Welford's running mean, and the sum of squares about it. */
typedef struct moments {
    double count, mean, squares;
} moments;

/* The target's categories are the classes. */
static scull_status learn_category(sc_table *table, int64_t index, const char *text, int64_t uses) {
    sc_table_column *read = &table->columns[index];
    bool is_target = index == table->count - 1, is_missing = false;
    sc_label_buffer buffer;
    if (!is_target) SC_TRY(sc_table_is_missing(table, text, index, NULL, &is_missing));
    read->column->has_missing |= is_missing;
    return sc_count_spelling(is_target ? &table->schema->classes : &read->column->categories,
                             &read->spellings,
                             is_missing ? "" : sc_label_to_learn(read, text, &buffer), uses);
}

/* A distinct text is learnt where it first comes, and its repeats by `learn_repeats`. */
static inline scull_status learn_first(sc_table *table, const sc_table_row *row, int64_t index) {
    sc_fetch_ahead(table, row, index);
    sc_distinct *distinct = sc_distinct_in(table, row, index);
    if (distinct && distinct->uses++) return SCULL_OK;
    return learn_category(table, index, sc_cell_text(table, row, index), 1);
}

static scull_status learn_repeats(sc_table *table, int64_t index) {
    const sc_spooled_column *c = &table->spool.columns[index];
    for (int64_t i = 0; i < c->count; c->distinct[i++].uses = 0)
        if (c->distinct[i].uses > 1)
            SC_TRY(learn_category(table, index, c->distinct[i].text, c->distinct[i].uses - 1));
    return SCULL_OK;
}

static bool is_learnt(const sc_table *table, int64_t index) {
    return table->columns[index].column && &table->columns[index] != table->key;
}

typedef struct fitting {
    sc_table *table;
    moments *sums; /* [columns] */
} fitting;

static scull_status learn_stretch(void *user, sc_table_row *row, int64_t index) {
    const fitting *f = user;
    sc_column *column = f->table->columns[index].column;
    if (!is_learnt(f->table, index)) return SCULL_OK;
    if (column->kind == SC_CATEGORY) {
        while (sc_table_next(row)) SC_TRY(learn_first(f->table, row, index));
        return SCULL_OK;
    }
    moments m = f->sums[index];
    bool has_missing = false;
    for (double value; sc_table_next(row);) {
        SC_TRY(sc_table_value(f->table, row, index, &value));
        has_missing |= isnan(value);
        if (isnan(value)) continue;
        double step = value - m.mean;
        m.mean += step * (1 / ++m.count); /* so that no division waits for the last mean */
        m.squares += step * (value - m.mean);
    }
    f->sums[index] = m;
    column->has_missing |= has_missing;
    return SCULL_OK;
}

static scull_status finish_learning(void *user, sc_table_row *row, int64_t index) {
    (void)row;
    return learn_repeats(((fitting *)user)->table, index);
}

/* The holdout numbers only the rows that have a target. */
static scull_status skip_held_rows(sc_table *table, const sc_holdout *holdout, sc_table_row *rows) {
    int64_t count = 0;
    for (const sc_block *b = rows->block; b != rows->end; b = sc_next_block(b)) count += b->rows;
    uint8_t *bits = sc_region_alloc(&table->region, (size_t)count / 8 + 1, 1);
    if (!bits) return SCULL_ERR_MEMORY;
    if (rows->skipped) memcpy(bits, rows->skipped, (size_t)count / 8 + 1);
    sc_table_row row = *rows;
    for (int64_t held = 0, number = -1; held < holdout->held; held++) {
        for (int64_t next = sc_held_row(holdout, held); number < next; number++)
            sc_table_next(&row);
        bits[row.number / 8] |= (uint8_t)(1 << row.number % 8);
    }
    rows->skipped = bits;
    return SCULL_OK;
}

static scull_status learn_rows(sc_table *table, const sc_holdout *holdout, moments *sums) {
    int64_t end = table->count - (table->columns[table->count - 1].column->kind == SC_CATEGORY);
    sc_table_row rest = sc_table_rows(table), stretch;
    fitting f = {table, sums};
    if (holdout->held) SC_TRY(skip_held_rows(table, holdout, &rest));
    while (sc_next_stretch(&rest, &stretch))
        SC_TRY(sc_for_columns(table, stretch, table->known_count, end, learn_stretch, &f));
    return sc_for_columns(table, rest, table->known_count, end, finish_learning, &f);
}

static scull_status finish_column(const sc_table *table, sc_table_column *read, moments m) {
    sc_column *column = read->column;
    const char *path = table->request->path;
    char where[SC_MESSAGE_SIZE];
    snprintf(where, sizeof where, "%s: in '%s'", path, sc_printable_of(column->name).chars);
    SC_TRY(sc_part_spellings(&column->categories, &read->spellings, where));
    if (table->request->table.is_raw) return SCULL_OK;
    column->mean = m.mean;
    column->scale = m.squares > 0 ? sqrt(m.squares / m.count) : 1;
    if (isfinite(m.squares) && column->scale > 0) return SCULL_OK;
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: the values of '%s' are too large or too small to square; scale them", path,
                   sc_printable_of(column->name).chars);
}

static scull_status sort_categories(void *user, sc_table_row *row, int64_t index) {
    const sc_table *table = user;
    (void)row;
    if (!is_learnt(table, index)) return SCULL_OK;
    return sc_names_sort(&table->columns[index].column->categories, FEWEST_USES_OF_A_CATEGORY);
}

static scull_status learn_classes(sc_table *table, const char *where) {
    sc_table_column *target = &table->columns[table->count - 1];
    sc_names *classes = &table->schema->classes, *spellings = &target->spellings;
    sc_table_row row = sc_table_rows(table);
    while (classes->count <= SC_MOST_CLASSES && sc_table_next(&row))
        SC_TRY(learn_first(table, &row, table->count - 1));
    SC_TRY(learn_repeats(table, table->count - 1));
    SC_TRY(sc_part_spellings(classes, spellings, where));
    sc_names_free(spellings);
    int64_t rare = 0;
    for (int64_t i = 0; i < classes->count; i++) rare += classes->items[i].uses == 1;
    bool is_chosen = table->request->loss != SC_LOSS_UNKNOWN;
    return is_chosen ? SCULL_OK : sc_check_categories(table, target, rare);
}

scull_status sc_table_fit_target(sc_table *table) {
    const sc_data_request *request = table->request;
    sc_schema *schema = table->schema;
    const sc_column *target = &schema->columns.items[schema->columns.count - 1];
    char where[SC_MESSAGE_SIZE];
    snprintf(where, sizeof where, "%s: the target '%s'", request->path,
             sc_printable_of(target->name).chars);
    schema->classes.ignores_case = true;
    if (target->kind == SC_CATEGORY && !sc_fixed_classes(table))
        SC_TRY(learn_classes(table, where));
    sc_loss loss = request->loss != SC_LOSS_UNKNOWN ? request->loss
                   : target->kind == SC_NUMBER      ? SC_LOSS_MSE
                   : schema->classes.count == 2     ? SC_LOSS_BCE
                                                    : SC_LOSS_CROSS_ENTROPY;
    sc_schema_set_target(schema, loss, 0, NULL);
    if (sc_fixed_classes(table)) return sc_schema_number_classes(schema, request->classes);
    bool are_named = false;
    int64_t outputs = loss == SC_LOSS_BCE ? 2
                      : request->classes  ? request->classes
                                          : request->labels.outputs;
    if (loss != SC_LOSS_MSE)
        SC_TRY(sc_adopt_labels(&schema->classes, &request->labels, outputs, &are_named));
    if (are_named) return SCULL_OK;
    return loss == SC_LOSS_MSE ? SCULL_OK : sc_schema_sort_classes(schema, where, table->rows);
}

scull_status sc_table_fit(sc_table *table, const sc_holdout *holdout) {
    sc_schema *schema = table->schema;
    const sc_column *target = &schema->columns.items[schema->columns.count - 1];
    moments *sums = sc_region_alloc(&table->region, (size_t)table->count, sizeof *sums);
    if (!sums) return SCULL_ERR_MEMORY;
    SC_TRY(learn_rows(table, holdout, sums));
    for (int64_t i = table->known_count; i < table->count; i++)
        if (is_learnt(table, i)) SC_TRY(finish_column(table, &table->columns[i], sums[i]));
    SC_TRY(sc_for_columns(table, sc_table_rows(table), table->known_count, table->count,
                          sort_categories, table));
    sc_schema_set_inputs_from_columns(schema);
    schema->target_mean = target->mean;
    schema->target_scale = target->scale;
    return SCULL_OK;
}
