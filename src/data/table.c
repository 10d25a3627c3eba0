/* table.c: turns a table's cells into the model's inputs. */
#include "data/table.h"

#include "base/number.h"
#include "formats/foreign.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { NUMBERS, IDS, TARGETS, ARRAY_COUNT };

static scull_status bad_cell(const sc_table *table, const sc_table_row *row, int64_t index,
                             const char *fault) {
    return sc_fail(table->host, SCULL_ERR_DATA,
                   "%s: line %" PRId64 ": '%s' in the column '%s' is %s; correct it or leave it "
                   "empty%s",
                   table->request->path, row->head.line,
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

static scull_status value_of_text(const sc_table *table, const sc_table_row *row, int64_t column,
                                  double *value) {
    const sc_table_column *read = &table->columns[column];
    const char *text = sc_cell_text(table, row, column);
    bool is_date = read->column->kind == SC_DATE;
    bool is_target = table->request->with_target && column == table->count - 1;
    if (sc_table_parse(read, text, value))
        return is_date && !sc_has_first_rules(table) && lacks_century(text, *value)
                   ? bad_cell(table, row, column,
                              "of either century, and needs a year of four digits")
                   : SCULL_OK;
    *value = NAN;
    if (sc_cell_is_empty_or_none(text) && table->request->table.is_raw && !is_target)
        return sc_fail(table->host, SCULL_ERR_DATA,
                       "%s: line %" PRId64 ": the column '%s' has no value, but an imported model "
                       "takes the numbers as they are; fill it in, or drop the row",
                       table->request->path, row->head.line, sc_printable_of(read->name).chars);
    if (sc_cell_is_empty_or_none(text) && !is_target) return SCULL_OK;
    return bad_cell(table, row, column,
                    is_date ? "not a date like the others" : "not a number like the others");
}

scull_status sc_table_value(const sc_table *table, const sc_table_row *row, int64_t column,
                            double *value) {
    const sc_table_column *read = &table->columns[column];
    sc_distinct *distinct = sc_distinct_in(table, row, column);
    sc_plain_number plain = sc_plain_of(row->cells[column]);
    if (distinct) {
        if (!distinct->has_value) SC_TRY(value_of_text(table, row, column, &distinct->value));
        distinct->has_value = true;
        *value = distinct->value;
    } else if (sc_is_plain(row->cells[column]) && read->column->kind == SC_NUMBER &&
               (read->reading == SC_DECIMAL_POINT || !plain.decimals)) {
        *value = sc_decimal_value(plain.digits, plain.decimals) * (1 - 2 * plain.is_negative);
    } else {
        return value_of_text(table, row, column, value);
    }
    return SCULL_OK;
}

typedef union element {
    float real;
    int32_t integer;
} element;

typedef struct encoder {
    sc_table *table;
    sc_table_row row;
    sc_writer arrays[ARRAY_COUNT];                  /* f32, i32, and either */
    element *rows[ARRAY_COUNT], *ends[ARRAY_COUNT]; /* of each, until the row is whole */
    int64_t first_id;                               /* of the next field in the row */
} encoder;

static void put_real(encoder *e, int array, double value) { e->ends[array]++->real = (float)value; }

/* index: among a field's `values`, or -1 for the row before them. */
static void put_id(encoder *e, int64_t index, int64_t values) {
    e->ends[IDS]++->integer = (int32_t)(e->first_id + 1 + index);
    e->first_id += 1 + values;
}

static void end_row(encoder *e) {
    for (int i = 0; i < ARRAY_COUNT; i++) {
        if (e->ends[i] == e->rows[i]) continue;
        sc_writer_put(&e->arrays[i], e->rows[i],
                      (e->ends[i] - e->rows[i]) * (int64_t)sizeof(element));
        e->ends[i] = e->rows[i];
    }
}

static void tally_cell(const encoder *e, sc_tally *tally, int64_t column) {
    sc_tally_add(tally, e->row.head.line,
                 tally->count ? "" : sc_cell_text(e->table, &e->row, column));
}

static scull_status encode_number(encoder *e, int64_t index, int array) {
    const sc_column *column = e->table->columns[index].column;
    double value;
    SC_TRY(sc_table_value(e->table, &e->row, index, &value));
    double standard = isnan(value) ? 0 : (value - column->mean) / column->scale;
    if (fabs(standard) > FLT_MAX) return bad_cell(e->table, &e->row, index, "too large for f32");
    put_real(e, array, standard);
    if (column->has_missing)
        put_real(e, array, isnan(value) ? 1 : 0);
    else if (isnan(value))
        tally_cell(e, &e->table->columns[index].unknown, index);
    if (column->kind != SC_DATE) return SCULL_OK;
    int parts[SC_DATE_PARTS] = {-1, -1, -1};
    if (!isnan(value)) sc_date_parts(value, parts);
    for (int i = 0; i < SC_DATE_PARTS; i++) put_id(e, parts[i], sc_date_part_values[i]);
    return SCULL_OK;
}

/* Sets found->category and is_respelt. */
static scull_status find_category(const encoder *e, int64_t column, sc_names *known,
                                  sc_distinct *found) {
    sc_distinct *distinct = sc_distinct_in(e->table, &e->row, column);
    if (distinct && distinct->has_category) return *found = *distinct, SCULL_OK;
    const char *label = sc_cell_text(e->table, &e->row, column);
    sc_label_buffer buffer;
    bool is_missing = false;
    int64_t index;
    if (known != &e->table->schema->classes)
        SC_TRY(sc_table_is_missing(e->table, label, column, known, &is_missing));
    if (is_missing) label = "";
    SC_TRY(sc_find_label(known, &label, &buffer, &index));
    if (!distinct) distinct = found;
    distinct->has_category = true;
    distinct->category = (int32_t)index;
    distinct->is_respelt = index >= 0 && strcmp(label, known->items[index].text) != 0;
    *found = *distinct;
    return SCULL_OK;
}

static scull_status encode_category(encoder *e, int64_t column) {
    sc_table_column *read = &e->table->columns[column];
    sc_distinct found = {0};
    SC_TRY(find_category(e, column, &read->column->categories, &found));
    if (found.category < 0) tally_cell(e, &read->unknown, column);
    if (found.is_respelt) tally_cell(e, &read->respelt, column);
    put_id(e, found.category, read->column->categories.count);
    return SCULL_OK;
}

static void notice_cells(const sc_table *table, const sc_table_column *column, sc_tally cells,
                         const char *what) {
    if (cells.count)
        sc_notice(table->host,
                  "%s: in '%s', %s: %" PRId64 " of %" PRId64 ", the first '%s' in line %" PRId64,
                  table->request->path, sc_printable_of(column->name).chars, what, cells.count,
                  table->rows, cells.first.text.chars, cells.first.line);
}

/* So that a misspelt category, or a gap that the model has no input for, does not pass in silence.
 */
static scull_status review_columns(const sc_table *table) {
    for (int64_t i = 0; i < table->count; i++) {
        const sc_table_column *c = &table->columns[i];
        if (!c->column) continue;
        bool is_category = c->column->kind == SC_CATEGORY;
        if (is_category && i >= table->known_count)
            SC_TRY(sc_check_categories(table, c, c->unknown.count));
        notice_cells(table, c, c->unknown,
                     is_category ? "values that training met once or never count as one"
                                 : "missing values, which training never met, count as the mean");
        if (i < table->known_count)
            notice_cells(table, c, c->respelt,
                         "values are taken for training's of another letter case or Unicode form");
    }
    return SCULL_OK;
}

static scull_status encode_label(encoder *e) {
    const sc_table *table = e->table;
    sc_names *classes = &table->schema->classes;
    sc_distinct found = {0};
    SC_TRY(find_category(e, table->count - 1, classes, &found));
    if (found.category < 0)
        return sc_fail(table->host, SCULL_ERR_DATA, "%s: line %" PRId64 ": " SC_UNKNOWN_LABEL,
                       table->request->path, e->row.head.line,
                       sc_printable_of(sc_cell_text(table, &e->row, table->count - 1)).chars,
                       sc_text_of_names(classes).chars);
    e->ends[TARGETS]++->integer = found.category;
    return SCULL_OK;
}

static scull_status encode_row(encoder *e) {
    const sc_table *table = e->table;
    int64_t target = table->count - table->request->with_target;
    e->first_id = 0;
    for (int64_t i = 0; i < target - !!table->key; i++) {
        const sc_column *column = table->columns[i].column;
        if (!column) continue;
        SC_TRY(column->kind == SC_CATEGORY ? encode_category(e, i) : encode_number(e, i, NUMBERS));
    }
    bool has_number = table->request->with_target && !table->schema->classes.count;
    return has_number ? encode_number(e, target, TARGETS) : SCULL_OK;
}

static scull_status start_array(encoder *e, int array, int64_t width) {
    e->rows[array] = sc_region_alloc(&e->table->region, (size_t)width + 1, sizeof(element));
    if (!(e->ends[array] = e->rows[array])) return SCULL_ERR_MEMORY;
    sc_writer_spool(&e->arrays[array], e->table->host,
                    sc_min(e->table->rows * width * 4, SC_TABLE_SPOOL));
    return e->arrays[array].status;
}

static scull_status finish_array(sc_dataset *data, sc_writer *spool, sc_field field,
                                 scull_dtype dtype, sc_array *array) {
    sc_blob blob;
    SC_TRY(sc_arrays_finish_spool(&data->store, spool, &blob));
    *array = (sc_array){field.name, sc_element_of(dtype),
                        sc_batch_shape(data->samples, &field.sample), blob.data};
    return SCULL_OK;
}

static scull_status encode_labels(encoder *e, sc_dataset *data, sc_array *target) {
    SC_TRY(start_array(e, TARGETS, 1));
    sc_table_row start = e->row;
    e->row = sc_for_target(e->table, start);
    for (; sc_table_next(e->table, &e->row); end_row(e)) SC_TRY(encode_label(e));
    e->row = start;
    return finish_array(data, &e->arrays[TARGETS], e->table->schema->target, SCULL_I32, target);
}

/* target: the labels; or with no data, and then it is made of the numbers. */
static scull_status encode_rows(encoder *e, sc_dataset *data, sc_array target) {
    const sc_schema *schema = e->table->schema;
    bool with_target = e->table->request->with_target, has_number = with_target && !target.data;
    sc_input_counts counts = sc_count_inputs(&schema->columns);
    SC_TRY(start_array(e, NUMBERS, counts.numbers));
    SC_TRY(start_array(e, IDS, counts.ids));
    if (has_number) SC_TRY(start_array(e, TARGETS, 1));
    for (; sc_table_next(e->table, &e->row); end_row(e)) SC_TRY(encode_row(e));
    SC_TRY(review_columns(e->table));
    for (int64_t i = 0; i < schema->input_count; i++) {
        bool is_real = schema->inputs[i].sample.dtype == SCULL_F32;
        sc_array input;
        SC_TRY(finish_array(data, &e->arrays[is_real ? NUMBERS : IDS], schema->inputs[i],
                            is_real ? SCULL_F32 : SCULL_I32, &input));
        SC_TRY(sc_add_array_feature(data, schema->inputs[i], input, 1));
    }
    if (has_number)
        SC_TRY(finish_array(data, &e->arrays[TARGETS], schema->target, SCULL_F32, &target));
    return with_target ? sc_add_array_feature(data, schema->target, target, 1) : SCULL_OK;
}

/* ---- The reader ---- */

typedef struct state {
    sc_table table;
    encoder encoder;
    bool needs_fitting; /* the schema lacks the target, and perhaps all else */
} state;

static scull_status recognizes(sc_reading *reading, bool *is_recognized) {
    (void)reading;
    *is_recognized = true;
    return SCULL_OK;
}

static scull_status scan(sc_reading *reading) {
    sc_schema *schema = reading->schema;
    const scull_host *host = schema->region.host;
    SC_TRY(sc_refuse_structured_text(host, reading->request->path, &reading->head));
    state *s = reading->state = sc_region_alloc(&reading->data->store.region, 1, sizeof *s);
    if (!s) return SCULL_ERR_MEMORY;
    sc_table *table = s->encoder.table = &s->table;
    sc_table_row *row = &s->encoder.row;
    *table = (sc_table){host, reading->request, schema, .region.host = host, .is_workbook = reading->head.is_workbook};
    if (!schema->is_fitted) schema->columns.rules = SC_TABLE_RULES;
    SC_TRY(sc_table_read(table));
    if (!schema->is_fitted) schema->columns.separator = table->separator;
    s->needs_fitting = schema->loss == SC_LOSS_UNKNOWN;
    table->known_count = schema->is_fitted ? table->count - s->needs_fitting : 0;
    row->cells = sc_region_alloc(&table->region, (size_t)table->count, sizeof *row->cells);
    if (!row->cells) return SCULL_ERR_MEMORY;
    SC_TRY(sc_table_survey(table, *row));
    if (s->needs_fitting) {
        SC_TRY(sc_table_choose_kinds(table, *row));
        reading->summary.labels_are_words =
            sc_apparent_kind(table, &table->columns[table->count - 1]) != SC_NUMBER;
    }
    if (table->key && reading->request->table.time && reading->request->with_target) {
        bool is_number = sc_apparent_kind(table, table->key) == SC_NUMBER;
        table->time = (sc_column){table->key->name, is_number ? SC_NUMBER : SC_DATE, "", "",
                                  SC_UNDECIDED, SC_UNDECIDED, .scale = 1};
        table->key->column = &table->time;
    }
    reading->summary.rows = table->rows;
    return sc_table_choose_readings(table);
}

static scull_status fit_target(sc_reading *reading) {
    state *s = reading->state;
    return s->needs_fitting ? sc_table_fit_target(&s->table, s->encoder.row) : SCULL_OK;
}

static scull_status encode(sc_reading *reading) {
    state *s = reading->state;
    sc_dataset *data = reading->data;
    sc_array labels = {0};
    SC_TRY(sc_check_short_rows(&s->table, s->encoder.row));
    data->samples = s->table.rows;
    if (reading->request->with_target && reading->schema->classes.count)
        SC_TRY(encode_labels(&s->encoder, data, &labels));
    SC_TRY(sc_table_name_rows(&s->table, s->encoder.row, data));
    SC_TRY(sc_table_holdout_keys(&s->table, s->encoder.row, &reading->keys));
    SC_TRY(sc_choose_holdout(reading, labels.data ? &labels : NULL));
    if (s->needs_fitting) SC_TRY(sc_table_fit(&s->table, s->encoder.row, &data->holdout));
    return encode_rows(&s->encoder, data, labels);
}

static void close_table(sc_reading *reading) {
    state *s = reading->state;
    for (int i = 0; i < ARRAY_COUNT; i++) sc_writer_close(&s->encoder.arrays[i]);
    for (int64_t i = 0; i < s->table.count; i++) sc_names_free(&s->table.columns[i].spellings);
    sc_spool_free(&s->table.spool);
    sc_region_free(&s->table.region);
}

const sc_data_reader sc_table_reader = {SC_TABLE_DATA, recognizes, scan,
                                        fit_target,    encode,     close_table};
