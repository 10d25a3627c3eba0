/* table_encode.c: turns a table's cells into the model's inputs. For a stretch of rows, each column
 * fills its own lanes. Those are written as rows while the next stretch is filled. */
#include "data/table.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { NUMBERS, IDS, TARGETS, ARRAY_COUNT };

typedef union element {
    float real;
    int32_t integer;
} element;

/* Where a column's inputs go. */
typedef struct outlet {
    int64_t number_lane, id_lane, first_id;
} outlet;

typedef struct encoder {
    sc_table *table;
    outlet *outlets;                     /* [columns] */
    int64_t first_lane[ARRAY_COUNT + 1]; /* of each array */
    int64_t lane_size;
    element *filled, *written; /* [lanes, lane_size] */
    int64_t written_rows;
    sc_writer arrays[ARRAY_COUNT]; /* f32, i32, and f32 */
} encoder;

static void tally_cell(const sc_table *table, const sc_table_row *row, sc_tally *tally,
                       int64_t column) {
    if (!tally->count++)
        tally->first =
            (sc_cell_example){sc_line_of(row), sc_printable_of(sc_cell_text(table, row, column))};
}

/* Each field's first row in the embedding table is for the index -1. */
static void put_date_parts(const encoder *e, element *ids, int64_t first_id, double days) {
    int parts[SC_DATE_PARTS] = {-1, -1, -1};
    if (!isnan(days)) sc_date_parts(days, parts);
    for (int i = 0; i < SC_DATE_PARTS; first_id += 1 + sc_date_part_values[i++])
        ids[i * e->lane_size].integer = (int32_t)(first_id + 1 + parts[i]);
}

static scull_status encode_numbers(const encoder *e, sc_table_row *row, int64_t index) {
    const sc_table *table = e->table;
    const sc_column column = *table->columns[index].column;
    outlet out = e->outlets[index];
    element *numbers = e->filled + out.number_lane * e->lane_size;
    for (int64_t i = 0; sc_table_next(row); i++) {
        double value;
        SC_TRY(sc_table_value(table, row, index, &value));
        /* Gaps come at random, so a choice by index is faster than a branch. */
        double choices[2] = {(value - column.mean) / column.scale, 0};
        int is_missing = isnan(value) != 0;
        double standard = choices[is_missing];
        if (fabs(standard) > FLT_MAX) return sc_bad_cell(table, row, index, "too large for f32");
        numbers[i].real = (float)standard;
        if (column.has_missing)
            numbers[e->lane_size + i].real = (float)is_missing;
        else if (is_missing)
            tally_cell(table, row, &table->columns[index].unknown, index);
        if (column.kind == SC_DATE)
            put_date_parts(e, e->filled + out.id_lane * e->lane_size + i, out.first_id, value);
    }
    return SCULL_OK;
}

/* Sets found->category and is_respelt. */
static scull_status find_category(const sc_table *table, const sc_table_row *row, int64_t column,
                                  sc_names *known, sc_distinct *found) {
    const char *label = sc_cell_text(table, row, column);
    sc_label_buffer buffer;
    bool is_missing = false;
    int64_t index;
    if (known != &table->schema->classes)
        SC_TRY(sc_table_is_missing(table, label, column, known, &is_missing));
    if (is_missing) label = "";
    SC_TRY(sc_find_label(known, &label, &buffer, &index));
    found->has_category = true;
    found->category = (int32_t)index;
    found->is_respelt = index >= 0 && strcmp(label, known->items[index].text) != 0;
    return SCULL_OK;
}

static scull_status encode_categories(const encoder *e, sc_table_row *row, int64_t index) {
    const sc_table *table = e->table;
    sc_table_column *read = &table->columns[index];
    outlet out = e->outlets[index];
    for (element *id = e->filled + out.id_lane * e->lane_size; sc_table_next(row); id++) {
        sc_fetch_ahead(table, row, index);
        sc_distinct own = {0}, *found = sc_distinct_in(table, row, index);
        if (!found) found = &own;
        if (!found->has_category)
            SC_TRY(find_category(table, row, index, &read->column->categories, found));
        if (found->category < 0) tally_cell(table, row, &read->unknown, index);
        if (found->is_respelt) tally_cell(table, row, &read->respelt, index);
        id->integer = (int32_t)(out.first_id + 1 + found->category);
    }
    return SCULL_OK;
}

static scull_status write_rows(encoder *e, int array, const scull_host *host) {
    sc_writer *out = &e->arrays[array];
    int64_t lanes = e->first_lane[array + 1] - e->first_lane[array], count = 0;
    if (!lanes) return SCULL_OK;
    const element *first = e->written + e->first_lane[array] * e->lane_size;
    element chunk[2048];
    out->host = host;
    for (int64_t row = 0; row < e->written_rows; row++)
        for (int64_t lane = 0; lane < lanes; lane++) {
            chunk[count++] = first[lane * e->lane_size + row];
            if (count == SC_COUNT(chunk)) sc_writer_put(out, chunk, sizeof chunk), count = 0;
        }
    sc_writer_put(out, chunk, count * (int64_t)sizeof *chunk);
    out->host = e->table->host;
    return out->status;
}

static bool is_encoded(const sc_table *table, int64_t index) {
    const sc_table_column *read = &table->columns[index];
    bool is_target = table->request->with_target && index == table->count - 1;
    return read->column && read != table->key && !(is_target && table->schema->classes.count);
}

/* The tasks before the first column write the arrays. */
static scull_status encode_stretch(void *user, sc_table_row *row, int64_t index) {
    encoder *e = user;
    if (index < 0) return write_rows(e, (int)(index + ARRAY_COUNT), row->host);
    if (!is_encoded(e->table, index)) return SCULL_OK;
    return e->table->columns[index].column->kind == SC_CATEGORY ? encode_categories(e, row, index)
                                                                : encode_numbers(e, row, index);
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

static scull_status finish_array(sc_dataset *data, sc_writer *spool, sc_field field,
                                 scull_dtype dtype, sc_array *array) {
    sc_blob blob;
    SC_TRY(sc_arrays_finish_spool(&data->store, spool, &blob));
    *array = (sc_array){field.name, sc_element_of(dtype),
                        sc_batch_shape(data->samples, &field.sample), blob.data};
    return SCULL_OK;
}

static scull_status start_array(const sc_table *table, sc_writer *spool, int64_t width) {
    sc_writer_spool(spool, table->host,
                    sc_min(table->rows * width * (int64_t)sizeof(element), SC_TABLE_SPOOL));
    return spool->status;
}

static scull_status write_labels(const sc_table *table, sc_writer *out) {
    sc_names *classes = &table->schema->classes;
    int64_t target = table->count - 1;
    for (sc_table_row row = sc_table_rows(table); sc_table_next(&row);) {
        sc_distinct own = {0}, *found = sc_distinct_in(table, &row, target);
        if (!found) found = &own;
        if (!found->has_category) SC_TRY(find_category(table, &row, target, classes, found));
        if (found->category < 0)
            return sc_fail(table->host, SCULL_ERR_DATA, "%s: line %" PRId64 ": " SC_UNKNOWN_LABEL,
                           table->request->path, sc_line_of(&row),
                           sc_printable_of(sc_cell_text(table, &row, target)).chars,
                           sc_text_of_names(classes).chars);
        sc_writer_put(out, &found->category, sizeof found->category);
    }
    return SCULL_OK;
}

scull_status sc_table_encode_labels(sc_table *table, sc_dataset *data, sc_array *labels) {
    sc_writer out;
    scull_status status = start_array(table, &out, 1);
    if (!status) status = write_labels(table, &out);
    if (!status) status = finish_array(data, &out, table->schema->target, SCULL_I32, labels);
    sc_writer_close(&out);
    return status;
}

static scull_status lay_out_lanes(encoder *e, bool has_number) {
    sc_table *table = e->table;
    sc_input_counts all = sc_count_inputs(&table->schema->columns), before = {0};
    e->first_lane[IDS] = all.numbers;
    e->first_lane[TARGETS] = all.numbers + all.ids;
    e->first_lane[ARRAY_COUNT] = e->first_lane[TARGETS] + has_number;
    e->lane_size = sc_min(table->rows, SC_STRETCH_BLOCKS * table->spool.block_rows);
    size_t size = (size_t)(e->first_lane[ARRAY_COUNT] * e->lane_size);
    e->filled = sc_region_alloc(&table->region, size, sizeof(element));
    e->written = sc_region_alloc(&table->region, size, sizeof(element));
    e->outlets = sc_region_alloc(&table->region, (size_t)table->count, sizeof *e->outlets);
    if (!e->filled || !e->written || !e->outlets) return SCULL_ERR_MEMORY;
    for (int64_t i = 0; i < table->count; i++) {
        e->outlets[i] = (outlet){before.numbers, all.numbers + before.ids, before.id_rows};
        if (is_encoded(table, i)) sc_add_input_counts(&before, table->columns[i].column);
    }
    if (has_number) e->outlets[table->count - 1].number_lane = e->first_lane[TARGETS];
    for (int i = 0; i < ARRAY_COUNT; i++)
        SC_TRY(start_array(table, &e->arrays[i], e->first_lane[i + 1] - e->first_lane[i]));
    return SCULL_OK;
}

static scull_status encode_rows(encoder *e) {
    sc_table *table = e->table;
    sc_table_row rest = sc_table_rows(table), stretch;
    while (sc_next_stretch(&rest, &stretch)) {
        SC_TRY(sc_for_columns(table, stretch, -ARRAY_COUNT, table->count, encode_stretch, e));
        element *spent = e->written;
        e->written = e->filled, e->filled = spent;
        e->written_rows = stretch.skipped ? 0 : rest.number - stretch.number;
        while (stretch.skipped && sc_table_next(&stretch)) e->written_rows++;
    }
    return sc_for_columns(table, rest, -ARRAY_COUNT, 0, encode_stretch, e);
}

static scull_status make_features(encoder *e, sc_dataset *data, sc_array target) {
    const sc_schema *schema = e->table->schema;
    bool with_target = e->table->request->with_target, has_number = with_target && !target.data;
    SC_TRY(lay_out_lanes(e, has_number));
    SC_TRY(encode_rows(e));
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

scull_status sc_table_encode(sc_table *table, sc_dataset *data, sc_array labels) {
    encoder e = {.table = table};
    scull_status status = make_features(&e, data, labels);
    for (int i = 0; i < ARRAY_COUNT; i++) sc_writer_close(&e.arrays[i]);
    return status;
}
